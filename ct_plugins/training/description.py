"""The text of `describe()`."""

from .game import Game
from .loss_terms import TERMS
from .resolution import REFERENCE_BATCH_SIZE, Mode, Term, list_unused_settings
from .step import Setup, resolve_game

NO_BATCH_NOTE = (
    "No batch has been seen. This assumes images or signals, and that only a trainable critic "
    "returns scores."
)


def _format_term(term: Term) -> str:
    sharpness = f" Sharpness {', '.join(f'{k:g}' for k in term.sharpness)}." * bool(term.sharpness)
    factor = f" Times sqrt(min(1, N / {REFERENCE_BATCH_SIZE}))." * term.scales_with_batch
    return f"  {term.weight:g} x {term.name}: {TERMS[term.name].__doc__}{sharpness}{factor}"


def format_setup(game: Game, setup: Setup | None) -> str:
    """List the mode, the critic's scores and features, and each player's weighted terms."""
    if setup is None:
        assumed = Setup(resolve_game(game, None, None), ("...",), [], [])
        lines = format_setup(game, assumed).splitlines()
        return "\n".join([NO_BATCH_NOTE, *lines[:2], *lines[5:]])
    spec, resolution = game.loss.spec, setup.resolution
    lines = [
        f"mode: {resolution.mode.value}",
        f"rho: {spec.rho:g}",
        f"sample: {setup.sample_shape}",
    ]
    for name, shapes in (("scores", setup.score_shapes), ("features", setup.feature_shapes)):
        lines.append(f"{name}: {', '.join(map(str, shapes)) or 'none'}")
    if any(term.name in ("samples", "draws", "unit_features") for term in resolution.generator):
        cost = spec.get_cost_name(has_critic=resolution.mode is not Mode.RAW)
        sharpness = spec.get_sharpness(has_draws=game.draw_count > 0)
        lines += [f"cost: {cost}", f"navigator: {spec.navigator}, sharpness {sharpness}"]
        lines.append(f"debias: {spec.debias}")
    lines += ["generator loss:", *map(_format_term, resolution.generator)]
    lines.append("critic loss:" if resolution.critic else "critic loss: none")
    lines += map(_format_term, resolution.critic)
    if resolution.noise:
        lines.append(f"instance noise: {resolution.noise:g} x std(real)")
    if unused := list_unused_settings(spec, resolution):
        lines.append(f"unused settings: {', '.join(unused)}")
    return "\n".join(lines)
