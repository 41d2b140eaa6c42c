"""The settings of a CT loss, shared by every framework."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields
from typing import TypeVar

from ..geometry.navigators import NavigatorOptions
from ..geometry.registry import COSTS, CUSTOM, NAVIGATORS, check_registered
from ..validation import (
    check_boolean,
    check_non_negative,
    check_positive,
    check_rho,
    check_sharpness,
    check_widths,
)
from .migrations import FORMAT_VERSION, migrate_spec

T = TypeVar("T", "GameSpec", "CTSpec")

DRAW_SHARPNESS = (2.0,)  # a row has few points, so sharper plans mostly add gradient noise


@dataclass(frozen=True)
class GameSpec:
    """The weights and options of the loss terms that a critic brings.

    Attributes:
        score: The weight of the score term, and of a frozen encoder's heads, in the generator's
            loss. With 0, CT alone trains the generator.
        transport: The weight of CT beside the score term.
        margin: The critic's target for mean D(real) - mean D(fake).
        sharpness: The navigator's multiples on images, signals and feature maps. An encoder's
            feature sets use four times these values.
        features: Whether CT compares a discriminator's features, besides the samples.
        pixels: The weight of CT on the samples, beside CT on a frozen encoder's features.
        adversarial: Whether a critic with scores maximises CT, as one without scores does.
        noise: The standard deviation of the instance noise on the critic's images and signals, as
            a multiple of that of the real batch.
    """

    score: float = 1.0
    transport: float = 20.0
    margin: float = 1.0
    sharpness: tuple[float, ...] = (4.0, 16.0)
    features: bool = True
    pixels: float = 2.0
    adversarial: bool = False
    noise: float = 0.2

    def __post_init__(self) -> None:
        for name in ("score", "transport", "pixels", "noise"):
            object.__setattr__(self, name, check_non_negative(name, getattr(self, name)))
        if not (self.score or self.transport):
            raise ValueError("score and transport are both 0. At least one must be positive.")
        object.__setattr__(self, "margin", check_positive("margin", self.margin))
        object.__setattr__(self, "sharpness", check_sharpness(self.sharpness))
        check_boolean("adversarial", self.adversarial)
        check_boolean("features", self.features)


@dataclass(frozen=True)
class CTSpec:
    """Everything that defines a CT loss, except parameters.

    Attributes:
        rho: The weight of the forward, mode-covering direction, in [0, 1].
        cost: A registered name. None is "cosine" with a critic. Without one it is "euclidean" on
            standardised data, or "sqeuclidean" if `paper`.
        navigator: A registered name.
        debias: Whether to train on the debiased objective instead of the published estimator.
        sharpness: The multiples of the navigator to average over. None is the navigator's default,
            and `game.sharpness` on images, signals and feature maps.
        temperature: The divisor of the fixed navigator.
        hidden: The pair navigator's hidden widths. None selects the paper's.
        paper: Whether to use the published conventions: its cost, one critic layer, and an
            adversarial critic.
        game: The settings for training with a critic.

    >>> CTSpec.from_json(CTSpec(rho=0.3).to_json()).rho
    0.3
    """

    rho: float = 0.5
    cost: str | None = None
    navigator: str = "scaled"
    debias: bool = True
    sharpness: tuple[float, ...] | None = None
    temperature: float = 1.0
    hidden: tuple[int, ...] | None = None
    paper: bool = False
    game: GameSpec = GameSpec()

    def __post_init__(self) -> None:
        object.__setattr__(self, "rho", check_rho(self.rho))
        object.__setattr__(self, "temperature", check_positive("temperature", self.temperature))
        if self.cost not in (None, CUSTOM):
            check_registered("cost", self.cost, COSTS)
        if self.navigator != CUSTOM:
            check_registered("navigator", self.navigator, NAVIGATORS)
        check_boolean("debias", self.debias)
        check_boolean("paper", self.paper)
        if isinstance(self.game, Mapping):
            object.__setattr__(self, "game", _create_from_mapping(GameSpec, self.game))
        if not isinstance(self.game, GameSpec):
            raise ValueError(f"game must be a ct_plugins.GameSpec. Received: {self.game!r}.")
        if self.sharpness is not None:
            object.__setattr__(self, "sharpness", check_sharpness(self.sharpness))
        if self.hidden is not None:
            object.__setattr__(self, "hidden", check_widths("hidden", self.hidden))

    @property
    def navigator_options(self) -> NavigatorOptions:
        return NavigatorOptions(self.navigator, self.sharpness, self.temperature, self.hidden)

    @classmethod
    def from_navigator_options(cls, options: NavigatorOptions) -> "CTSpec":
        name, sharpness, temperature, hidden = options
        return cls(navigator=name, sharpness=sharpness, temperature=temperature, hidden=hidden)

    def get_sharpness(self, has_draws: bool = False) -> tuple[float, ...]:
        """Resolve `sharpness=None` to the navigator's default."""
        if has_draws and self.navigator == "scaled":
            return self.sharpness or DRAW_SHARPNESS
        is_custom = self.navigator == CUSTOM
        return self.sharpness or ((1.0,) if is_custom else NAVIGATORS[self.navigator].sharpness)

    def get_cost_name(self, has_critic: bool) -> str:
        """Resolve `cost=None`."""
        on_samples = "sqeuclidean" if self.paper else "euclidean"
        return self.cost or ("cosine" if has_critic else on_samples)

    def check_portable(self) -> None:
        """Reject a spec that refers to an unregistered function or object."""
        for role in ("cost", "navigator"):
            if getattr(self, role) == CUSTOM:
                raise ValueError(
                    f"A {role} passed as a function or object cannot be restored from a spec. "
                    f"Register it with ct_plugins.register_{role}."
                )

    def to_dict(self) -> dict[str, object]:
        return {"version": FORMAT_VERSION} | asdict(self)

    @classmethod
    def from_dict(cls, config: Mapping[str, object]) -> "CTSpec":
        return _create_from_mapping(CTSpec, migrate_spec(config))

    def to_json(self) -> str:
        return json.dumps(self.to_dict())

    @classmethod
    def from_json(cls, text: str) -> "CTSpec":
        return cls.from_dict(json.loads(text))


def _create_from_mapping(cls: type[T], settings: Mapping[str, object]) -> T:
    names = [field.name for field in fields(cls)]
    if unknown := sorted(settings.keys() - set(names)):
        raise ValueError(f"{cls.__name__} has unknown settings {unknown}. Expected: {names}.")
    return cls(**settings)  # type: ignore[arg-type]
