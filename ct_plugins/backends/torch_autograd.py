"""Custom gradients on records of torch tensors.

Eager code uses `autograd.Function`. Under `torch.compile` and `torch.func`, ordinary operations
give the same derivatives.
"""

from collections.abc import Callable
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from .ops import VJP, Backward, Forward, ValueAndGradients
from .torch_internals import is_tracing, is_transforming
from .tree import Tree, flatten, flatten_like, get_structure, map_leaves, unflatten


def is_autocast_enabled(x: Tensor) -> bool:
    return not x.is_meta and torch.is_autocast_enabled(x.device.type)


def _compute_vjp(outputs: Tree, inputs: Tree, cotangents: Tree, create_graph: bool = False) -> Tree:
    pairs = zip(flatten(outputs), flatten_like(outputs, cotangents), strict=True)
    active = [(y, cotangent) for y, cotangent in pairs if cotangent is not None and y.requires_grad]
    if not active:
        return None
    ys, weights = zip(*active, strict=True)
    gradients = torch.autograd.grad(
        ys, flatten(inputs), weights, allow_unused=True, create_graph=create_graph
    )
    return unflatten(inputs, gradients)


def vjp(function: Callable[[Tree], Tree], inputs: Tree) -> tuple[Tree, VJP]:
    """See `Ops.vjp`."""
    if is_tracing():
        outputs, compute_vjp = torch.func.vjp(function, inputs)[:2]
        return outputs, lambda cotangents: compute_vjp(cotangents)[0]
    leaves = map_leaves(lambda x: x.detach().requires_grad_(), inputs)
    with torch.enable_grad():
        outputs = function(leaves)
    detached = map_leaves(Tensor.detach, outputs)
    return detached, lambda cotangents: _compute_vjp(outputs, leaves, cotangents)


@dataclass
class _Call:
    """The functions and record structures of one `_CustomGradient` call."""

    forward: Forward
    backward: Backward
    inputs: Tree
    outputs: Tree = None
    residuals: Tree = None


class _CustomGradient(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, call: _Call, *tensors: Tensor) -> tuple[Tensor, ...]:
        outputs, residuals = call.forward(unflatten(call.inputs, tensors))
        call.outputs, call.residuals = get_structure((outputs, residuals))
        ctx.call, device = call, tensors[0].device.type
        ctx.autocast = is_autocast_enabled(tensors[0]) and (
            device,
            torch.get_autocast_dtype(device),
        )
        ctx.save_for_backward(*tensors, *flatten(residuals))
        return tuple(flatten(outputs))

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor | None, ...]:
        call, needs_grad = ctx.call, ctx.needs_input_grad[1:]
        inputs, residuals = unflatten((call.inputs, call.residuals), ctx.saved_tensors)
        cotangents = unflatten(call.outputs, output_gradients)
        requires_grad = unflatten(call.inputs, needs_grad)
        with torch.autocast(*ctx.autocast) if ctx.autocast else nullcontext():
            if torch.is_grad_enabled():  # double backward: autograd differentiates `forward`
                inputs = map_leaves(lambda x: x.view_as(x), inputs)
                leaves = map_leaves(lambda x, flag: x if flag else None, inputs, requires_grad)
                gradients = _compute_vjp(call.forward(inputs)[0], leaves, cotangents, True)
            else:
                gradients = call.backward(inputs, residuals, cotangents, requires_grad)
        pairs = zip(flatten_like(call.inputs, gradients), needs_grad, strict=True)
        return None, *(gradient if flag else None for gradient, flag in pairs)


def apply_custom_gradient(forward: Forward, backward: Backward, inputs: Tree) -> Tree:
    """See `Ops.custom_gradient`."""
    if is_tracing():
        return forward(inputs)[0]
    call = _Call(forward, backward, get_structure(inputs))
    outputs = _CustomGradient.apply(call, *flatten(inputs))
    return unflatten(call.outputs, outputs)


class _WithGradients(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, function: ValueAndGradients, inputs: Tree, results: list[Tree], *tensors: Tensor
    ) -> Tensor:
        ctx.function, ctx.grad_flags = function, unflatten(inputs, ctx.needs_input_grad[3:])
        scalars, ctx.gradients = function(inputs, ctx.grad_flags)
        ctx.save_for_backward(*tensors)
        results.append(scalars)
        return scalars[0]

    @staticmethod
    def backward(ctx: Any, cotangent: Tensor) -> tuple[Tensor | None, ...]:
        gradients, requires_grad = ctx.gradients, ctx.grad_flags
        if torch.is_grad_enabled():  # double backward: recompute the gradients with a graph
            gradients = ctx.function(unflatten(requires_grad, ctx.saved_tensors), requires_grad)[1]
        leaves = flatten_like(requires_grad, gradients)
        return None, None, None, *(None if x is None else x * cotangent for x in leaves)


def attach_gradients(function: ValueAndGradients, inputs: Tree) -> Tree:
    """See `Ops.with_gradients`."""
    if not is_tracing():
        tensors = flatten(inputs)
        if not (torch.is_grad_enabled() and any(x.requires_grad for x in tensors)):
            return function(inputs, map_leaves(lambda _: False, inputs))[0]
        results: list[Tree] = []
        value = _WithGradients.apply(function, inputs, results, *tensors)
        return type(results[0])(value, *results[0][1:])

    # Add a Taylor term that is zero at `inputs` and has the required derivatives there.
    if is_transforming():  # a tangent does not set requires_grad, and transforms may be nested
        scalars, gradients = function(inputs, map_leaves(lambda _: True, inputs))
        scalars = map_leaves(Tensor.detach, scalars)
        gradients = map_leaves(lambda x: (x + x.detach()) / 2, gradients)
    else:
        requires_grad = map_leaves(lambda x: x.requires_grad and torch.is_grad_enabled(), inputs)
        scalars, gradients = function(map_leaves(lambda x: x.detach(), inputs), requires_grad)
    terms = map_leaves(lambda gradient, x: (gradient * (x - x.detach())).sum(), gradients, inputs)
    return type(scalars)(scalars[0] + sum(flatten(terms)), *scalars[1:])
