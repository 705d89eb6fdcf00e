"""NumPy's ufuncs: promotion (which NumPy itself is asked for), broadcasting, `out=` and `where=`."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.frontend import arrays, numbers, registry
from volte.frontend.context import Context
from volte.frontend.values import (
    Array,
    Value,
    is_number,
    is_weak,
    number,
    operand_of,
    promotion_key,
    supported_type,
    type_of,
)
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import Index
from volte.ir.rewriter import Rewriter
from volte.ir.table import OPERATIONS
from volte.ir.types import Operand, Shape, constant, element_of, value_of
from volte.ir.values import BOOL, Scalar

MIRRORED = {"greater": "less", "greater_equal": "less_equal"}
ON_BOOLS = {"add": "bitwise_or", "maximum": "bitwise_or", "multiply": "bitwise_and", "minimum": "bitwise_and"}
_IDENTITY_ON_INTEGERS = ("floor", "ceil", "trunc")


def is_supported(ufunc: np.ufunc) -> bool:
    name = ufunc.__name__
    return ufunc in registry.ELEMENTWISE or (
        getattr(np, name, None) is ufunc and (name in OPERATIONS or name in MIRRORED)
    )


def call(
    context: Context,
    ufunc: np.ufunc,
    arguments: Sequence[Value],
    keywords: dict[str, Value],
    products: Sequence[bool] = (),
) -> Value:
    """`products` says which arguments were spelled as a product, and so may be fused into a sum."""
    if unknown := keywords.keys() - {"out", "where", "dtype", "casting"}:
        raise CompileError(
            f"the keyword `{min(unknown)}` of `{ufunc.__name__}` is not supported", "leave it out"
        )
    if len(arguments) not in (ufunc.nin, ufunc.nin + 1):
        context.fail(
            TypeError, f"{ufunc.__name__}() takes {ufunc.nin} arguments but {len(arguments)} were given"
        )
    out = arguments[ufunc.nin] if len(arguments) > ufunc.nin else keywords.get("out")
    if isinstance(out, tuple) and len(out) == 1:
        (out,) = out
    if out is not None and not isinstance(out, Array):
        context.fail(TypeError, "return arrays must be of ArrayType")
    inputs = [
        value if is_number(value) else arrays.as_array(context, value) for value in arguments[: ufunc.nin]
    ]
    dtype = None if keywords.get("dtype") is None else context.compute(np.dtype, keywords["dtype"])
    keys = tuple(map(promotion_key, inputs))
    casting = keywords.get("casting", "same_kind")
    if _compares_integers(ufunc, inputs) and casting in ("same_kind", "unsafe"):
        types = [*map(type_of, inputs), BOOL]
    else:
        types = list(map(supported_type, context.compute(_resolve, ufunc, keys, dtype, casting)))
    result = _Elementwise(context, ufunc, inputs, types, products).result()
    where = keywords.get("where", True)
    if out is None:
        if where is not True:
            raise CompileError(
                "`where=` without `out=` leaves elements undefined", "pass `out=`, or use `np.where`"
            )
        return result
    if not np.can_cast(types[-1].dtype, out.element.dtype, casting):
        context.fail(
            TypeError,
            f"Cannot cast ufunc '{ufunc.__name__}' output from {types[-1].dtype!r} to {out.element.dtype!r} "
            f"with casting rule {casting!r}",
        )
    _write(context, out, result, where)
    return out


@functools.cache
def _resolve_by_name(
    ufunc: np.ufunc, keys: tuple[Any, ...], _: str, dtype: Any, casting: Any
) -> tuple[np.dtype[Any], ...]:
    signature = {} if dtype is None else {"signature": (None,) * ufunc.nin + (dtype,)}
    return ufunc.resolve_dtypes((*keys, None), casting=casting, **signature)  # type: ignore[arg-type]


def _resolve(ufunc: np.ufunc, keys: tuple[Any, ...], dtype: Any, casting: str) -> tuple[np.dtype[Any], ...]:
    # `float` and `np.dtype(float)` compare equal but promote differently, so the cache key spells them out.
    return _resolve_by_name(ufunc, keys, repr([isinstance(key, type) for key in keys]), dtype, casting)


def _compares_integers(ufunc: np.ufunc, inputs: Sequence[Value]) -> bool:
    name = MIRRORED.get(ufunc.__name__, ufunc.__name__)
    return name in numbers.COMPARISONS and all(type_of(value).kind in "biu" for value in inputs)


def _write(context: Context, out: Array, result: Value, where: Value) -> None:
    result = result if isinstance(result, Array) else arrays.holding(context, result)
    message = "non-broadcastable output operand: shape {} does not fit into shape {}"
    arrays.check_broadcast(context, result.shape, out.shape, message)
    values = arrays.assigned_values(context, result, out.shape, out.element)
    mask = arrays.assigned_values(context, where, out.shape, BOOL)
    arrays.scatter(context, out, out.shape, lambda *at: (operand_of(mask(at)), values(at), at), unique=True)


class _Elementwise:
    def __init__(
        self,
        context: Context,
        ufunc: np.ufunc,
        inputs: Sequence[Value],
        types: Sequence[Scalar],
        products: Sequence[bool],
    ) -> None:
        self.context = context
        self.ufunc = ufunc
        self.types = types
        self.products = products if types[0].is_float and any(products) else [False] * len(inputs)
        self.exact_comparison = _compares_integers(ufunc, inputs)
        # Numbers are converted once, outside the map, since that may raise.
        self.inputs = [
            value
            if isinstance(value, Array) or self.exact_comparison
            else numbers.promote(context, value, type)
            for value, type in zip(inputs, types, strict=False)
        ]
        self.shapes = [value.shape for value in inputs if isinstance(value, Array)]
        self.shape: Shape = arrays.broadcast_shapes(context, self.shapes)

    def result(self) -> Value:
        if self.ufunc is np.power and self.types[-1].kind == "i":
            self._check_exponents()
        if not self.shape:
            return self._element()
        return arrays.build(self.context, self.shape, self._element)

    def _check_exponents(self) -> None:
        context, exponent = self.context, self.inputs[1]

        def check(value: Operand) -> None:
            natural = context.builder.apply("less_equal", constant(0, element_of(value)), value)
            context.check(natural, ValueError, "Integers to negative integer powers are not allowed.")

        if isinstance(exponent, Array):
            if exponent.element.kind == "i":
                arrays.check_everywhere(
                    context, exponent.shape, lambda *at: check(arrays.element(context, exponent, at))
                )
        else:
            check(operand_of(exponent))

    def _input(self, position: int, at: Shape) -> Value:
        context, value = self.context, self.inputs[position]
        if not isinstance(value, Array):
            return value
        indices = arrays.stretched(context, value.shape, self.shape, at)
        source = context.contents(value.root).definition if self.products[position] else None
        if (
            isinstance(source, nodes.Map)
            and len(source.results) == 1
            and value.whole
            and context.builder.facts.same_shape(value.shape, self.shape)
        ):
            context.saw_disorder |= not value.root.ordered
            (found,) = Rewriter(context.builder).inline(source.body, indices)
        else:
            found = arrays.item(context, value, indices)
        return numbers.cast(context, found, self.types[position])

    def _element(self, *at: Index) -> Value:
        values = [self._input(position, at) for position in range(len(self.inputs))]
        is_complex = any(type.kind == "c" for type in self.types)
        function = (registry.COMPLEX if is_complex else registry.ELEMENTWISE).get(self.ufunc)
        if function is not None:
            result = self.context.call(function, *values)
            return (numbers.promote if is_weak(result) else numbers.cast)(
                self.context, result, self.types[-1]
            )
        if is_complex:
            raise CompileError(
                f"`{self.ufunc.__name__}` of complex numbers is not supported", "work on `.real` and `.imag`"
            )
        return number(self._apply(values))

    def _apply(self, values: list[Value]) -> Operand:
        context, builder, name = self.context, self.context.builder, self.ufunc.__name__
        if name in MIRRORED:
            name, values = MIRRORED[name], values[::-1]
        if self.exact_comparison:
            return numbers.compare(context, name, *values)
        operands = [operand_of(value) for value in values]
        type = self.types[0]
        if any(self.products):
            return numbers.add_products(builder, name, operands, self.products)
        if name == "power":
            return _power(
                builder, operands[0], operands[1], bool(self.shapes) and not isinstance(self.inputs[1], Array)
            )
        if (name in _IDENTITY_ON_INTEGERS and not type.is_float) or (
            name == "absolute" and type.kind in "bu"
        ):
            return operands[0]
        if name == "fmod" and type.is_integer:
            raise CompileError("`fmod` of integers is not supported", "use `%`, or convert to floats")
        return builder.apply(ON_BOOLS.get(name, name) if type is BOOL else name, *operands)


def _power(builder: Builder, base: Operand, exponent: Operand, takes_root: bool) -> Operand:
    """NumPy takes a square root for a scalar exponent of 0.5 on an array. That differs at -0 and -inf."""
    known, type = value_of(exponent), element_of(base)
    if known == 2:
        return builder.apply("multiply", base, base)
    if known == 0.5 and takes_root:
        return builder.apply("sqrt", base)
    result = builder.apply("power", base, exponent)
    if known is not None or not takes_root or not type.is_float:
        return result
    half = builder.apply("equal", exponent, constant(0.5, type))
    for edge, root in ((-math.inf, constant(math.nan, type)), (0.0, builder.apply("sqrt", base))):
        result = builder.select(
            builder.all([half, builder.apply("equal", base, constant(edge, type))]), root, result
        )
    return result
