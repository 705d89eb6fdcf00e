"""`volte.jax`: one primitive, whose derivatives and transposes are that primitive on other operations.

Outside `jax.jit` it calls the compiled code directly. Inside, XLA calls it back.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import Primitive
from jax.interpreters import ad, batching, mlir

from volte.errors import CompileError
from volte.interop.operations import Adapted, Derivative, derivative, require_real
from volte.interop.outlines import Outline, outline, stand_in
from volte.interop.readings import Readings, require_unchanged
from volte.interop.trees import Skeleton, join, leaves_of
from volte.interop.wrapped import Wrapped
from volte.ir.types import shape_of
from volte.signature import COMPLEX_NUMBERS, Fixed, Node


def wrap(f: Callable[..., Any]) -> Callable[..., Any]:
    """`f`, compiled, as a function of JAX arrays that works under `jit`, `vmap` and derivatives of any order.

    JAX arrays may stand wherever `f` takes arrays or numbers, and each of those in its result becomes one.
    If `f` writes to an argument, it writes to a copy. Under a transformation, the shapes of the result must follow
    from those of the arguments and from Python numbers.
    """
    return _Wrapped(f)


class _Wrapped(Wrapped):
    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        operation, leaves = self._operations.of_call(args, kwargs)
        arrays = {name: leaf for name, leaf in leaves.items() if isinstance(leaf, jax.Array | np.ndarray)}
        for name, array in arrays.items():
            _require_usable(name, array)
        call = _Call(operation, tuple(None if name in arrays else Fixed(leaves[name]) for name in leaves))
        if not any(isinstance(array, jax.core.Tracer) for array in arrays.values()):
            skeleton, results = call.run(list(arrays.values()))
            return join(skeleton, map(jax.device_put, results))
        operands = [
            jnp.asarray(_narrowed(name, array)) if isinstance(array, np.ndarray) else array
            for name, array in arrays.items()
        ]
        skeleton, types = call.outline(operands)
        return join(skeleton, iter(call.bind(operands, types)))

    @staticmethod
    def _is_foreign(value: Any) -> bool:
        return isinstance(value, jax.Array)


def _require_usable(name: str, array: Any) -> None:
    require_real(name, array.dtype if isinstance(array.dtype, np.dtype) else None, array.dtype)
    if not isinstance(array, jax.core.Tracer | np.ndarray):
        for device in array.devices():
            if device.platform != "cpu":
                raise ValueError(f"`{name}` is on the device {device}, but must be on the CPU")


@dataclass(frozen=True)
class _Call:
    operation: Adapted
    numbers: tuple[Fixed | None, ...]
    """For each leaf, its value if that is a plain number. The others are the operands."""
    readings: Readings | None = None
    """Of a derivative: what the function read when JAX differentiated it."""

    @property
    def positions(self) -> list[int]:
        """Of the operands among the leaves."""
        return [k for k, number in enumerate(self.numbers) if number is None]

    def leaves(self, operands: Sequence[Any]) -> list[Any]:
        arrays = (np.asarray(operand)[()] for operand in operands)
        return [join(number, arrays) for number in self.numbers]

    def run(self, operands: Sequence[Any]) -> tuple[Skeleton, list[Any]]:
        require_unchanged(self.readings)
        skeleton, results = leaves_of(self.operation(*self.leaves(operands)))
        return skeleton, [_narrowed("result", result) for result in results]

    def _current_outline(self, operands: Sequence[Any]) -> Outline:
        shapes = tuple((type.shape, type.dtype) for type in map(jax.typeof, operands))
        if _outline(self, shapes).readings.changed():
            _outline.cache_clear()
        return _outline(self, shapes)

    def watched(self, operands: Sequence[Any]) -> _Call:
        """The same call, tied to what the function reads now."""
        if self.readings:
            return self
        sources = self._current_outline(operands).readings.sources
        return _Call(self.operation, self.numbers, Readings(sources, of_elements=True))

    def outline(self, operands: Sequence[Any]) -> tuple[Skeleton, list[Any]]:
        """The tree of the result, and the types of its leaves."""
        found = self._current_outline(operands)
        _require_no_complex_number(found.result)
        types = []
        for leaf, output in zip(found.leaves, found.outputs, strict=True):
            value = None if output is None else found.function.body.results[output]
            shape = [size.value for size in shape_of(value)] if value else []
            if None in shape:
                definition = getattr(value, "definition", None)
                raise CompileError(
                    "JAX must know the shape of each result beforehand, but this one's depends on an array's values",
                    "pass sizes as Python integers (`static_argnums` under `jax.jit`), or pad the result",
                    definition and definition.location,
                )
            types.append(ShapedArray(tuple(shape), _dtype(leaf.dtype)))
        return found.result, types

    def bind(self, operands: Sequence[Any], results: Sequence[Any]) -> Any:
        """`results` are anything with the right shapes and dtypes."""
        types = tuple(ShapedArray(result.shape, result.dtype) for result in results)
        return _primitive.bind(*operands, call=self, types=types)

    def derivative(self, active: Sequence[int], wanted: Sequence[int], is_forward: bool) -> _Call:
        """`active` counts operands."""
        leaves = tuple(self.positions[k] for k in active)
        seeds = (None,) * len(active if is_forward else wanted)
        operation = derivative(self.operation, leaves, tuple(wanted), is_forward)
        return _Call(operation, self.numbers + seeds, self.readings)


@functools.lru_cache(maxsize=256)
def _outline(call: _Call, shapes: tuple[tuple[tuple[int, ...], Any], ...]) -> Outline:
    return outline(call.operation, call.leaves([stand_in(*type) for type in shapes]), call.positions)


def _dtype(dtype: Any) -> Any:
    """Without `jax_enable_x64`, JAX has only 32 bits for a result."""
    require_real("result", dtype, dtype)
    return jax.dtypes.canonicalize_dtype(dtype)


def _narrowed(name: str, value: Any) -> Any:
    """As JAX holds it. A float is rounded, but an integer must keep its value."""
    wide = np.asarray(value)
    narrow = np.asarray(wide, _dtype(wide.dtype))
    if narrow.dtype != wide.dtype and wide.dtype.kind in "iu" and not np.array_equal(narrow, wide):
        raise OverflowError(f"`{name}` does not fit {narrow.dtype}: turn on `jax_enable_x64`")
    return narrow


def _require_no_complex_number(skeleton: Skeleton) -> None:
    if isinstance(skeleton, Node):
        if skeleton.type in COMPLEX_NUMBERS:
            _dtype(np.dtype(skeleton.type))
        for child in skeleton.children:
            _require_no_complex_number(child)


def _evaluate(*operands: Any, call: _Call, types: Sequence[Any]) -> list[Any]:
    return list(map(jax.device_put, call.run(operands)[1]))


def _lower(context: Any, *values: Any, call: _Call, types: Sequence[Any]) -> Any:
    shapes = [jax.ShapeDtypeStruct(type.shape, type.dtype) for type in types]

    def called_back(*operands: Any) -> Any:
        return jax.pure_callback(lambda *arrays: call.run(arrays)[1], shapes, *operands)

    return mlir.lower_fun(called_back, multiple_results=True)(context, *values)


def _jvp(operands: Sequence[Any], tangents: Sequence[Any], *, call: _Call, types: Sequence[Any]) -> Any:
    results = call.bind(operands, types)
    active = [k for k, tangent in enumerate(tangents) if _is_seed(tangent)]
    wanted = [k for k, result in enumerate(results) if jnp.issubdtype(result.dtype, jnp.floating)]
    found = {}
    if active and wanted:
        forward = call.watched(operands).derivative(active, wanted, is_forward=True)
        moved = forward.bind([*operands, *(tangents[k] for k in active)], [types[k] for k in wanted])
        found = dict(zip(wanted, moved, strict=True))
    zeros = (ad.Zero(jax.typeof(result).to_tangent_aval()) for result in results)
    return results, [found.get(k, zero) for k, zero in enumerate(zeros)]


def _is_seed(value: Any) -> bool:
    return not isinstance(value, ad.Zero) and jax.typeof(value).dtype != jax.dtypes.float0


def _transpose(cotangents: Sequence[Any], *operands: Any, call: _Call, types: Sequence[Any]) -> list[Any]:
    """JAX only asks this of what is linear in the undefined operands, so a gradient at zero is the transpose."""
    linear = [k for k, operand in enumerate(operands) if ad.is_undefined_primal(operand)]
    given = [k for k, cotangent in enumerate(cotangents) if _is_seed(cotangent)]
    if not given:
        return [None] * len(operands)
    point = [jnp.zeros(x.aval.shape, x.aval.dtype) if k in linear else x for k, x in enumerate(operands)]
    operation, active, wanted = call.operation, linear, given
    if isinstance(operation, Derivative) and operation.is_forward:
        seeds = len(operation.active)
        if (first := len(operands) - seeds) <= linear[0]:
            # The transpose of a tangent is a plain gradient, which takes less than the gradient of that tangent.
            call, point = _Call(operation.primal, call.numbers[:-seeds], call.readings), point[:first]
            active = [call.positions.index(operation.active[k - first]) for k in linear]
            wanted = [operation.wanted[k] for k in given]
    backward = call.derivative(active, wanted, is_forward=False)
    gradients = backward.bind([*point, *(cotangents[k] for k in given)], [operands[k].aval for k in linear])
    found = dict(zip(linear, gradients, strict=True))
    return [found.get(k) for k in range(len(operands))]


def _batch(operands: Sequence[Any], axes: Sequence[int | None], *, call: _Call, types: Sequence[Any]) -> Any:
    def one(rows: dict[int, Any]) -> Any:
        return call.bind([rows.get(k, operand) for k, operand in enumerate(operands)], types)

    mapped = {k: jnp.moveaxis(operands[k], axis, 0) for k, axis in enumerate(axes) if axis is not None}
    results = jax.lax.map(one, mapped)
    return results, [0] * len(results)


_primitive = Primitive("volte")
_primitive.multiple_results = True
_primitive.def_impl(_evaluate)
_primitive.def_abstract_eval(lambda *operands, call, types: types)
mlir.register_lowering(_primitive, _lower)
ad.primitive_jvps[_primitive] = _jvp
ad.primitive_transposes[_primitive] = _transpose
batching.primitive_batchers[_primitive] = _batch
