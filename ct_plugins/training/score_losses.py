"""Losses on a critic's scores and features, other than CT."""

from collections.abc import Callable, Sequence

from ..backends.ops import Array, Ops
from ..geometry.distances import compute_squared_distances
from ..geometry.weights import compute_mean, compute_weighted_mean, normalize_weights
from ..objective.shapes import flatten_samples

ANCHOR_WEIGHT = 0.1  # the gap alone leaves the scores' offset free, and it drifts in long runs
MMD_BANDWIDTHS = (0.125, 0.25, 0.5, 1.0, 2.0)  # squared distances of unit features are in [0, 4]


def average_terms(values: Sequence[Array]) -> Array:
    """Average a list of scalars, with no operation for a single one."""
    first, *others = values
    return sum(others, first) / len(values) if others else first


def compute_squared_gap(
    ops: Ops, real: Array, fake: Array, p: Array | None, q: Array | None, margin: float | None
) -> tuple[Array, Array]:
    """Return a player's loss on (positions, N) scores, and the mean gap at each position.

    generator (margin=None):  mean_ij (real_i - fake_j)^2
    critic:                   mean_ij (real_i - fake_j - margin)^2
                              + ANCHOR_WEIGHT (mean real + mean fake - margin)^2
    """
    real_mean, fake_mean = compute_weighted_mean(ops, real, p), compute_weighted_mean(ops, fake, q)
    real_error = real - real_mean[:, None]
    fake_error = fake - (real_mean - margin if margin else real_mean)[:, None]
    loss = compute_weighted_mean(ops, real_error * real_error, p)
    loss = loss + compute_weighted_mean(ops, fake_error * fake_error, q)
    if margin is not None:
        offset = real_mean + fake_mean - margin
        loss = loss + ANCHOR_WEIGHT * offset * offset
    return ops.mean(loss, 0), ops.stop_gradient(real_mean - fake_mean)


def _softplus(ops: Ops, x: Array) -> Array:
    shift = ops.stop_gradient(ops.clamp_min(x, 0.0))
    return shift + ops.log(ops.exp(-shift) + ops.exp(x - shift))


# Each GAN loss as the loss of a logit whose target is "real".
_CRITIC_LOSSES: dict[str, Callable[[Ops, Array], Array]] = {
    "bce": lambda ops, logit: _softplus(ops, -logit),
    "hinge": lambda ops, logit: ops.clamp_min(1 - logit, 0.0),
    "wasserstein": lambda ops, logit: -logit,
}
_GENERATOR_LOSSES = _CRITIC_LOSSES | {"hinge": _CRITIC_LOSSES["wasserstein"]}


def compute_gan_critic_loss(ops: Ops, name: str, real: list[Array], fake: list[Array]) -> Array:
    logits = (*real, *(-x for x in fake))
    return sum(compute_mean(ops, _CRITIC_LOSSES[name](ops, x)) for x in logits) / len(real)


def compute_gan_generator_loss(ops: Ops, name: str, fake: list[Array]) -> Array:
    return average_terms([compute_mean(ops, _GENERATOR_LOSSES[name](ops, x)) for x in fake])


def compute_gradient_penalty(ops: Ops, gradients: Array) -> Array:
    """Return mean (|g| - 1)^2, where g is the score's gradient at each sample."""
    norms = ops.sqrt(ops.sum(flatten_samples(ops, gradients) ** 2, -1) + 1e-12)
    return ops.mean((ops.all_gather(norms) - 1) ** 2, 0)


def average_sample_errors(ops: Ops, errors: Array, weights: Array | None) -> Array:
    """Average (N, ...) errors over the global batch, with a weight for each sample."""
    errors = ops.all_gather(ops.mean(flatten_samples(ops, ops.to_float(errors)), -1))
    if weights is not None:
        weights = normalize_weights(ops, ops.all_gather(ops.reshape(weights, (-1,))))
    return compute_weighted_mean(ops, errors, weights)


def compute_mmd(ops: Ops, real: Array, fake: Array) -> Array:
    """Return the biased estimate of MMD^2 between unit features, under five Gaussian kernels."""

    def compute_kernel_mean(a: Array, b: Array) -> Array:
        squared = compute_squared_distances(ops, a, b)
        return sum(compute_mean(ops, ops.exp(squared / -width)) for width in MMD_BANDWIDTHS)

    within = compute_kernel_mean(real, real) + compute_kernel_mean(fake, fake)
    return (within - 2 * compute_kernel_mean(real, fake)) / len(MMD_BANDWIDTHS)
