"""The methods that every framework's CT loss has, and the NumPy loss."""

import os
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np

from .backends.numpy import NUMPY
from .backends.ops import Array, Arrays, Ops
from .backends.tree import map_leaves
from .config.spec import CTSpec, GameSpec
from .config.training import GENERATOR
from .critic.inference import Layers
from .geometry.costs import Cost
from .geometry.pairwise import wrap_closure
from .geometry.registry import COSTS, CUSTOM, check_registered
from .io.spec_files import load_spec, save_spec
from .kernels.records import Loss, Plans
from .objective.batch import Batch, create_batch
from .objective.draws import compute_draw_loss, create_draw_batch
from .objective.estimator import Estimate
from .objective.metadata import SampleMetadata
from .objective.navigators import (
    BoundNavigator,
    NavigatorHolder,
    bind_registered,
    check_parameters,
    initialize_parameters,
)
from .objective.objective import Objective
from .objective.shapes import has_draw_axis
from .objective.surrogates import lacks_pairs
from .training.game import CriticRunner, Game
from .training.resolution import CriticRole
from .training.step import compute_loss

T = TypeVar("T", bound="Interface")
Path = str | os.PathLike[str]
CostLike = str | Callable[[Array, Array], Array] | None

MAX_SINGLETON_BATCH_COUNT = 10
SINGLETON_ERROR = (
    "No class has two fake samples in the batch, or no two fakes have similar conditions, so CT "
    "cannot train. Generate at least 2 samples for each label or condition, and use a batch size "
    "of 2 or more."
)


def check_no_loss_settings(**settings: object) -> None:
    """Reject non-default arguments of a loss that are passed beside a loss object."""
    defaults = {"global_batch": True, "paper": False, "batch_dims": 0}
    if names := [name for name, value in settings.items() if value is not defaults.get(name)]:
        raise ValueError(f"{names} cannot be combined with a CTLoss object. Pass them to CTLoss.")


class Interface:
    """The base class of every CT loss.

    An adapter sets `ops`, calls `configure`, and implements `create_navigator`. Every method that
    compares two batches takes these arguments:

        real: (N, ...) samples, after `batch_dims` leading axes.
        fake: (M, ...) samples, likewise. A call and `terms` also take (N, K, ...): K draws for each
            real row, which then learn that row's conditional distribution.
        real_weights, fake_weights: (N,) and (M,) masses or booleans. 0 removes a point.
        real_labels, fake_labels: (N,) and (M,) classes, or one-hot rows. Mass moves within a
            class, and a point whose class is absent from the other batch is left out.
        real_condition, fake_condition: (N, ...) and (M, ...) numbers in any units. Each fake must
            have the condition of a real sample; two fakes for each are best.
    """

    ops: Ops
    spec: CTSpec
    navigator: NavigatorHolder
    critic: Any = None
    cost: CostLike = None
    batch_dims = 0
    global_batch = False
    _singleton_batch_count = 0

    def configure(
        self,
        rho: float,
        cost: CostLike,
        navigator: NavigatorHolder,
        debias: bool | None,
        paper: bool,
        game: GameSpec | None,
    ) -> None:
        """Validate the arguments of a loss's constructor, and set `spec` and `navigator`."""
        if isinstance(cost, str):
            check_registered("cost", cost, COSTS)
        self.navigator = navigator
        vars(self)["cost"] = cost  # bypasses a framework's tracking: a cost is never trained
        self.spec = replace(
            CTSpec.from_navigator_options(navigator.options),
            rho=rho,
            cost=CUSTOM if callable(cost) else cost,
            debias=not paper if debias is None else debias,
            paper=paper,
            game=GameSpec() if game is None else game,
        )

    def get_layers(self, layers: Layers) -> Layers:
        """Resolve `layers=None`: the published method reads the critic's last stage only."""
        return 1 if self.spec.paper and layers is None else layers

    def bind_navigator(self, points: Array, is_collective: bool) -> BoundNavigator:
        """Bind the navigator to (..., N, D) points. `is_collective`: every process calls this."""
        return self.navigator.bind(points)

    def navigator_weights(self) -> Arrays:
        """Return NumPy copies of the navigator's parameters. Empty before the first batch."""
        return self.navigator.get_numpy_parameters()

    def create_objective(self, batch: Batch, is_collective: bool = True) -> Objective:
        spec, function, has_critic = self.spec, self.cost, batch.scaling is None
        navigator = self.bind_navigator(batch.real.points, is_collective)
        if callable(function):
            cost = Cost(lambda points: wrap_closure(points, function))
        else:
            cost = COSTS[spec.get_cost_name(has_critic)]
        standardize = spec.cost is None and not has_critic and navigator.scale_invariant
        sharpness = spec.get_sharpness()
        return Objective(self.ops, spec.rho, sharpness, spec.debias, cost, navigator, standardize)

    def check_pairs(self, batch: Batch) -> None:
        """Allow single batches without a gradient, such as a short last one, but not a series."""
        self.count_singleton_batch(lacks_pairs(self.ops, batch))

    def count_singleton_batch(self, is_singleton: Array) -> None:
        if (
            is_singleton
            if isinstance(is_singleton, bool)
            else self.ops.any_if_readable(is_singleton)
        ):
            self._singleton_batch_count += 1
            if self._singleton_batch_count >= MAX_SINGLETON_BATCH_COUNT:
                raise ValueError(SINGLETON_ERROR)
        elif self._singleton_batch_count:
            self._singleton_batch_count = 0

    def compute_batch_loss(self, batch: Batch) -> Loss:
        if self.spec.debias:
            self.check_pairs(batch)
        return self.create_objective(batch).compute_loss(batch)

    def compute_value(
        self,
        real: Array,
        fake: Array,
        metadata: SampleMetadata,
        run_critic: CriticRunner | None,
        channel_axis: int,
        same_size: bool = False,
    ) -> Array:
        """Return the result of calling the loss. With an encoder, it compares feature sets."""
        if run_critic is None or self.batch_dims or has_draw_axis(real, fake):
            return self._compute_terms(real, fake, metadata, same_size).value
        role = CriticRole(is_trainable=False)
        game = Game(self, channel_axis, role=role, run_critic=run_critic, same_size=same_size)
        return compute_loss(game, GENERATOR, real, fake, metadata).loss

    def compute_draw_loss(self, real: Array, fake: Array, metadata: SampleMetadata) -> Loss:
        """Compare each of (N, ...) real samples with its own (N, K, ...) draws."""
        batch = create_draw_batch(
            self.ops,
            real,
            fake,
            metadata,
            batch_dims=self.batch_dims,
            critic=self.critic,
            gather=self.global_batch,
        )
        sharpness = self.spec.get_sharpness(has_draws=True)
        objective = replace(self.create_objective(batch.rows), sharpness=sharpness)
        return compute_draw_loss(objective, batch)

    def _compute_terms(
        self, real: Array, fake: Array, metadata: SampleMetadata, same_size: bool = False
    ) -> Loss:
        if has_draw_axis(real, fake, self.batch_dims):
            return self.compute_draw_loss(real, fake, metadata)
        batch = self._create_batch(real, fake, metadata, self.global_batch, same_size)
        return self.compute_batch_loss(batch)

    def _create_batch(
        self,
        real: Array,
        fake: Array,
        metadata: SampleMetadata,
        gather: bool = False,
        same_size: bool = False,
    ) -> Batch:
        return create_batch(
            self.ops,
            real,
            fake,
            metadata,
            batch_dims=self.batch_dims,
            critic=self.critic,
            gather=gather,
            same_size=same_size,
        )

    def terms(
        self,
        real: Array,
        fake: Array,
        real_weights: Array | None = None,
        fake_weights: Array | None = None,
        real_labels: Array | None = None,
        fake_labels: Array | None = None,
        real_condition: Array | None = None,
        fake_condition: Array | None = None,
    ) -> Loss:
        """Return the objective as `.value`, with the costs `.forward` and `.backward`.

        With a critic, this compares its unit features. See `Interface` for the arguments.
        """
        metadata = SampleMetadata(
            real_weights, fake_weights, real_labels, fake_labels, real_condition, fake_condition
        )
        return self._compute_terms(real, fake, metadata)

    def estimate(
        self,
        real: Array,
        fake: Array,
        real_weights: Array | None = None,
        fake_weights: Array | None = None,
        real_labels: Array | None = None,
        fake_labels: Array | None = None,
        real_condition: Array | None = None,
        fake_condition: Array | None = None,
    ) -> Estimate:
        """Return the published estimator, `.total = rho * .forward + (1 - rho) * .backward`.

        Each field has the shape of the `batch_dims` leading axes. See `Interface` for the
        arguments.
        """
        metadata = SampleMetadata(
            real_weights, fake_weights, real_labels, fake_labels, real_condition, fake_condition
        )
        batch = self._create_batch(real, fake, metadata)
        return self.create_objective(batch, is_collective=False).compute_estimate(batch)

    def plans(
        self,
        real: Array,
        fake: Array,
        real_weights: Array | None = None,
        fake_weights: Array | None = None,
        real_labels: Array | None = None,
        fake_labels: Array | None = None,
        real_condition: Array | None = None,
        fake_condition: Array | None = None,
    ) -> Plans:
        """Return the (..., N, M) plans `.forward` and `.backward`, without gradients.

        See `Interface` for the arguments.
        """
        metadata = SampleMetadata(
            real_weights, fake_weights, real_labels, fake_labels, real_condition, fake_condition
        )
        batch, detach = self._create_batch(real, fake, metadata), self.ops.stop_gradient
        batch = batch.replace_points(
            detach(batch.real.points), detach(batch.fake.points), batch.scaling
        )
        objective = self.create_objective(batch, is_collective=False).detach_navigator()
        return map_leaves(detach, objective.compute_plans(batch))

    def save_spec(self, path: Path) -> None:
        """Write the spec and the navigator's parameters, for `from_spec` in any framework."""
        save_spec(path, self.spec, self.navigator_weights())

    @classmethod
    def from_spec(
        cls: type[T],
        spec: CTSpec | Path,
        weights: Arrays | None = None,
        *,
        critic: Callable[[Array], Array] | None = None,
        layers: Layers = None,
        batch_dims: int = 0,
        global_batch: bool = True,
    ) -> T:
        """Create the loss from a spec and navigator weights, or from a file by `save_spec`.

        The keyword arguments are the constructor's that a spec does not store.
        """
        if not isinstance(spec, CTSpec):
            if weights is not None:
                raise ValueError("A spec file contains the navigator's weights. Omit weights=.")
            spec, weights = load_spec(spec)
        spec.check_portable()
        navigator = cls.create_navigator(spec, weights or {})
        return cls(  # type: ignore[call-arg]
            spec.rho,
            spec.cost,
            navigator,
            spec.debias,
            critic,
            layers=layers,
            batch_dims=batch_dims,
            global_batch=global_batch,
            paper=spec.paper,
            game=spec.game,
        )

    @classmethod
    def create_navigator(cls, spec: CTSpec, weights: Arrays) -> NavigatorHolder:
        raise NotImplementedError


class NumpyCT(Interface):
    """CT on NumPy arrays, for evaluation without a framework.

    Args:
        spec: The settings. None is `CTSpec()`.
        weights: The navigator's parameters. None is their initial values.
        critic: Maps (N, ...) samples to (N, D) unit features.
        batch_dims: The number of leading axes that index separate problems.

    >>> points = np.array([[0.0], [1.0]])
    >>> round(float(NumpyCT().estimate(points, points + 10).total))
    10
    """

    ops = NUMPY

    def __init__(
        self,
        spec: CTSpec | None = None,
        weights: Arrays | None = None,
        critic: Callable[[Array], Array] | None = None,
        batch_dims: int = 0,
    ) -> None:
        self.spec, self.weights = spec or CTSpec(), weights or {}
        self.critic, self.batch_dims = critic, batch_dims
        self.spec.check_portable()

    def __call__(
        self,
        real: Array,
        fake: Array,
        real_weights: Array | None = None,
        fake_weights: Array | None = None,
        real_labels: Array | None = None,
        fake_labels: Array | None = None,
        real_condition: Array | None = None,
        fake_condition: Array | None = None,
    ) -> Array:
        """Return the training objective, a scalar. See `Interface` for the arguments."""
        metadata = SampleMetadata(
            real_weights, fake_weights, real_labels, fake_labels, real_condition, fake_condition
        )
        return self.terms(real, fake, *metadata).value

    def navigator_weights(self) -> Arrays:
        return {name: np.array(w) for name, w in self.weights.items()}

    def bind_navigator(self, points: Array, is_collective: bool) -> BoundNavigator:
        options, feature_count = self.spec.navigator_options, points.shape[-1]
        if self.weights:
            check_parameters(options, self.weights, feature_count)
        return bind_registered(
            options, self.weights or initialize_parameters(options, feature_count)
        )

    @classmethod
    def from_spec(  # type: ignore[override]
        cls,
        spec: CTSpec | Path,
        weights: Arrays | None = None,
        *,
        critic: Callable[[Array], Array] | None = None,
        batch_dims: int = 0,
    ) -> "NumpyCT":
        """Create the loss from a spec and navigator weights, or from a file by `save_spec`."""
        spec, weights = (spec, weights) if isinstance(spec, CTSpec) else load_spec(spec)
        return cls(spec, weights, critic, batch_dims)
