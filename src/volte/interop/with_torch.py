"""`volte.torch`. Each derivative is applied as an operation in its turn, so there are derivatives of any order."""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from volte.interop.operations import Adapted, Operations, derivative, require_real
from volte.interop.trees import join, leaves_of
from volte.signature import DTYPES

_DTYPES = {getattr(torch, dtype.name): dtype for dtype in DTYPES}


def wrap(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, compiled, as a function of CPU tensors that autograd can differentiate in both modes, to any order.

    Tensors may stand wherever `f` takes arrays or numbers, and each of those in its result becomes a tensor.
    Memory is shared with PyTorch both ways. If `f` writes to an argument, it writes to a copy.
    """
    operations = Operations(f, torch.is_tensor)

    @functools.wraps(f, updated=())
    def wrapped(*args: Any, **kwargs: Any) -> Any:
        operation, leaves = operations.of_call(args, kwargs)
        for name, leaf in leaves.items():
            if torch.is_tensor(leaf):
                _require_usable(name, leaf)
        call = _Call(operation)
        results = call.apply(list(leaves.values()))
        return join(call.skeleton, iter(results))

    # `torch.compile` cannot look into native code, so it must leave the call as it is.
    opaque: Callable[..., Any] = torch.compiler.disable(wrapped)
    return opaque


def _require_usable(name: str, tensor: torch.Tensor) -> None:
    if tensor.device.type != "cpu":
        raise ValueError(f"`{name}` is on the device {tensor.device}, but must be on the CPU")
    if tensor.layout != torch.strided:
        raise TypeError(f"`{name}` has the layout {tensor.layout}, but must be dense")
    require_real(name, _DTYPES.get(tensor.dtype), tensor.dtype)


class _Call:
    """Brings the tree of the result past PyTorch, which passes only tensors."""

    def __init__(self, operation: Adapted) -> None:
        self.operation = operation
        self.skeleton: Any = None

    def apply(self, leaves: Sequence[Any]) -> tuple[torch.Tensor, ...]:
        results: tuple[torch.Tensor, ...] = _Function.apply(self, *leaves)
        return results


class _Function(torch.autograd.Function):  # type: ignore[misc]
    @staticmethod
    def forward(call: _Call, *leaves: Any) -> tuple[torch.Tensor, ...]:
        values = [leaf.numpy(force=True)[()] if torch.is_tensor(leaf) else leaf for leaf in leaves]
        call.skeleton, results = leaves_of(call.operation(*values))
        arrays = list(map(np.asarray, results))
        for array in arrays:
            require_real("result", array.dtype, array.dtype)
        return tuple(map(torch.from_numpy, arrays))

    @staticmethod
    def setup_context(ctx: Any, inputs: tuple[Any, ...], output: tuple[torch.Tensor, ...]) -> None:
        call, *leaves = inputs
        tensors = [leaf if torch.is_tensor(leaf) else None for leaf in leaves]
        ctx.save_for_backward(*tensors)
        ctx.save_for_forward(*tensors)
        ctx.set_materialize_grads(False)
        ctx.mark_non_differentiable(*(result for result in output if not result.is_floating_point()))
        ctx.operation = call.operation
        ctx.constants = [None if torch.is_tensor(leaf) else leaf for leaf in leaves]
        ctx.are_floats = [result.is_floating_point() for result in output]

    @staticmethod
    def backward(ctx: Any, *cotangents: Any) -> Any:
        gradients = _derived(ctx, cotangents, ctx.needs_input_grad[1:], is_forward=False)
        return None, *gradients

    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> Any:
        return _derived(ctx, tangents[1:], ctx.are_floats, is_forward=True)

    @staticmethod
    def vmap(info: Any, in_dims: Sequence[int | None], call: _Call, *leaves: Any) -> Any:
        def row(k: int) -> list[Any]:
            pairs = zip(leaves, in_dims[1:], strict=True)
            return [leaf if axis is None else leaf.select(axis, k) for leaf, axis in pairs]

        rows = [call.apply(row(k)) for k in range(info.batch_size)]
        results = tuple(map(torch.stack, zip(*rows, strict=True)))
        return results, (0,) * len(results)


def _derived(ctx: Any, seeds: Sequence[Any], needed: Sequence[bool], is_forward: bool) -> tuple[Any, ...]:
    """What comes of the seeds that are not None, wherever it is `needed`."""
    given = tuple(k for k, seed in enumerate(seeds) if seed is not None)
    asked = tuple(k for k, is_needed in enumerate(needed) if is_needed)
    found = {}
    if given and asked:
        pairs = zip(ctx.saved_tensors, ctx.constants, strict=True)
        leaves = [constant if tensor is None else tensor for tensor, constant in pairs]
        active, wanted = (given, asked) if is_forward else (asked, given)
        call = _Call(derivative(ctx.operation, active, wanted, is_forward))
        found = dict(zip(asked, call.apply([*leaves, *(seeds[k] for k in given)]), strict=True))
    return tuple(found.get(k) for k in range(len(needed)))
