"""Recognising a library's model that has not been trained."""

from collections.abc import Sequence

from ..backends.ops import Array, Ops

UNTRAINED_ENCODER = (
    "The critic is a library's model with more than one output, so it would be frozen as a "
    "pretrained encoder, but its weights are still at their initial values. Load pretrained "
    "weights; or give it one output, or wrap it in CosineCritic(net, frozen=False), to train it; "
    "or pass CosineCritic(net, frozen=True) to use random features."
)


def is_untrained(ops: Ops, parameters: Sequence[Array]) -> bool:
    """Return whether most bias and gain vectors are constant, or lie in torch's initial range."""
    flags, bound = [], 0.0
    for x in parameters:
        if len(x.shape) > 1:
            bound = ops.reshape(x[0], (-1,)).shape[0] ** -0.5
        elif len(x.shape) == 1 and x.shape[0] > 1:
            low, high = float(ops.min(x, 0)), float(ops.max(x, 0))
            flags.append(low == high or 0.9 * bound < min(-low, high) <= max(-low, high) <= bound)
    return 2 * sum(flags) > len(flags)
