"""`volte.torch`. Each derivative is applied as an operation in its turn, so there are derivatives of any order."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch

from volte.interop.operations import Adapted, derivative, require_real
from volte.interop.readings import Readings, require_unchanged
from volte.interop.trees import join, leaves_of
from volte.interop.wrapped import Wrapped
from volte.signature import DTYPES, Source

_DTYPES = {getattr(torch, dtype.name): dtype for dtype in DTYPES}


def wrap(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, compiled, as a function of CPU tensors that autograd can differentiate in both modes, to any order.

    Tensors may stand wherever `f` takes arrays or numbers, and each of those in its result becomes a tensor.
    Memory is shared with PyTorch both ways. If `f` writes to an argument, it writes to a copy.
    """
    return _Wrapped(f)


class _Wrapped(Wrapped):
    _is_foreign = staticmethod(torch.is_tensor)

    # `torch.compile` cannot look into native code, so it must leave the call as it is.
    @torch.compiler.disable  # type: ignore[untyped-decorator]
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        operation, leaves = self._operations.of_call(args, kwargs)
        for name, leaf in leaves.items():
            if torch.is_tensor(leaf):
                _require_usable(name, leaf)
        call = _Call(operation)
        results = call.apply(list(leaves.values()))
        if any(result.requires_grad for result in results) or torch._C._are_functorch_transforms_active():
            call.watch(leaves)
        return join(call.skeleton, iter(results))


def _require_usable(name: str, tensor: torch.Tensor) -> None:
    if tensor.device.type != "cpu":
        raise ValueError(f"`{name}` is on the device {tensor.device}, but must be on the CPU")
    if tensor.layout != torch.strided:
        raise TypeError(f"`{name}` has the layout {tensor.layout}, but must be dense")
    require_real(name, _DTYPES.get(tensor.dtype), tensor.dtype)


class _Call:
    """Brings the tree of the result past PyTorch, which passes only tensors."""

    def __init__(self, operation: Adapted, readings: Readings | None = None) -> None:
        self.operation = operation
        self.readings = readings
        self.skeleton: Any = None

    def watch(self, leaves: dict[str, Any]) -> None:
        """Once it has run. PyTorch itself watches the tensors."""
        arrays = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, np.ndarray)}
        captures = (capture for variant in self.operation._variants for capture in variant.layout.captures)
        sources = [*(capture.source for capture in captures), *(Source(arrays, name) for name in arrays)]
        self.readings = Readings(sources, of_elements=True)

    def apply(self, leaves: Sequence[Any]) -> tuple[torch.Tensor, ...]:
        if any(map(_has_old_batch_axis, leaves)):
            return self._apply_to_old_batch(leaves)
        results: tuple[torch.Tensor, ...] = _Function.apply(self, *leaves)
        return results

    def apply_to_rows(self, leaves: Sequence[Any], axes: Sequence[int | None], count: int) -> tuple[Any, ...]:
        def row(k: int) -> list[Any]:
            pairs = zip(leaves, axes, strict=True)
            return [leaf if axis is None else leaf.select(axis, k) for leaf, axis in pairs]

        if not count:
            # Only a call tells the shapes of the results. A sum over no rows is a row of zeros.
            pairs = zip(leaves, axes, strict=True)
            zeros = [leaf if axis is None else leaf.sum(axis, dtype=leaf.dtype) for leaf, axis in pairs]
            return tuple(result[None][:0] for result in self.apply(zeros))
        rows = [self.apply(row(k)) for k in range(count)]
        return tuple(map(torch.stack, zip(*rows, strict=True)))

    def _apply_to_old_batch(self, leaves: Sequence[Any]) -> tuple[torch.Tensor, ...]:
        """`vectorize=True` and `is_grads_batched=True` use an older `vmap`, which asks no function for its rule."""
        level = torch._C._vmapmode_decrement_nesting() + 1
        axes = [0 if _has_old_batch_axis(leaf) else None for leaf in leaves]
        try:
            # What is batched only at an outer level gets one row here, which then serves for all.
            batches = {
                k: torch._remove_batch_dim(leaves[k], level, 1, 0) for k, axis in enumerate(axes) if axis == 0
            }
            count = max(map(len, batches.values()))
            whole = {k: batch.expand(count, *batch.shape[1:]) for k, batch in batches.items()}
            results = self.apply_to_rows([whole.get(k, leaf) for k, leaf in enumerate(leaves)], axes, count)
        finally:
            torch._C._vmapmode_increment_nesting()
        return tuple(torch._add_batch_dim(result, 0, level) for result in results)


def _has_old_batch_axis(leaf: Any) -> bool:
    return bool(torch.is_tensor(leaf) and torch._C._functorch.is_legacy_batchedtensor(leaf))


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
        ctx.call = call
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
        results = call.apply_to_rows(leaves, in_dims[1:], info.batch_size)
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
        require_unchanged(ctx.call.readings)
        call = _Call(derivative(ctx.call.operation, active, wanted, is_forward), ctx.call.readings)
        found = dict(zip(asked, call.apply([*leaves, *(seeds[k] for k in given)]), strict=True))
    return tuple(found.get(k) for k in range(len(needed)))
