"""`slope_bounds` and `monotonicity`.

The function is traced with as few guards as the front end can do with. A guard that remains must follow from
the domain, since the answer is for all values of the other arguments; otherwise nothing is known.
"""

from __future__ import annotations

import enum
import math
import numbers
import operator
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from volte.analysis.intervals import Span, float_above, float_below
from volte.analysis.slopes import Question, region_slope
from volte.api.compiled import Compiled, compiling
from volte.errors import CompileError
from volte.frontend.context import MOST_EAGER_VARIANTS, MOST_GUARDED_VARIANTS, Context, Raised
from volte.frontend.trace import Traced
from volte.frontend.values import Array, Number, Value, is_huge, operand_of, python_type
from volte.ir import nodes
from volte.ir.grouping import group
from volte.ir.values import Scalar, Var, scalar_type
from volte.optimise.inlining import inline_calls
from volte.signature import DTYPES, ArrayLeaf, Fixed, Node, NumberLeaf, Pattern, entries

Bounds = tuple[float, float]


class Monotonicity(enum.Enum):
    """Neither `INCREASING` nor `DECREASING` is strict."""

    __module__ = "volte"

    CONSTANT = "constant"
    INCREASING = "increasing"
    DECREASING = "decreasing"
    UNKNOWN = "unknown"


def slope_bounds(
    f: Callable[..., Any],
    *args: Any,
    argnum: int = 0,
    domain: Bounds | None = None,
    slopes: Mapping[int, Bounds] | None = None,
) -> Bounds:
    """`(lo, hi)`, possibly infinite, containing `f(x + 1) - f(x)` for an integer `x`, or `df/dx` for a float.

    The bounds hold for all `x` in the domain and all values of the other arguments, so `args` give only types.
    Inputs on which `f` raises do not count, a bool is 0 or 1, and for a float a jump is an infinite slope.

    Args:
        argnum: the position of `x`.
        domain: the least and the greatest `x`.
        slopes: by position, the slopes of other arguments that move with `x`.
    """

    question = _question(f, args, argnum, domain, slopes)
    with compiling():
        slope = region_slope(question)
    types = (question.x.type, question.region.results[0].type)
    if any(isinstance(type, Scalar) and type.is_float for type in types):
        return float_below(slope.low), float_above(slope.high)
    return (
        slope.low if isinstance(slope.low, float) else math.ceil(slope.low),
        slope.high if isinstance(slope.high, float) else math.floor(slope.high),
    )


def monotonicity(
    f: Callable[..., Any],
    *args: Any,
    argnum: int = 0,
    domain: Bounds | None = None,
    slopes: Mapping[int, Bounds] | None = None,
) -> Monotonicity:
    """What `slope_bounds`, with the same arguments, proves about the direction of `f`."""
    low, high = slope_bounds(f, *args, argnum=argnum, domain=domain, slopes=slopes)
    if low >= 0:
        return Monotonicity.CONSTANT if high <= 0 else Monotonicity.INCREASING
    return Monotonicity.DECREASING if high <= 0 else Monotonicity.UNKNOWN


class _RealValued(Compiled):
    """The function with every number as a run-time value, and with its result as one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._static = frozenset()

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        try:
            result = super()._evaluate(context, arguments, keywords)
        except Raised as raised:
            error, message = raised.failure.error, raised.failure.message
            refusal = TypeError if issubclass(error, TypeError) else ValueError
            raise refusal(
                f"`{self._name}` always raises {error.__name__}: {message}".removesuffix(": ")
            ) from None
        kind = python_type(result)
        if isinstance(result, Array) and not result.shape and result.imaginary is None:
            return Number(context.builder.read(context.contents(result.root), result.place), weak=False)
        if not _is_real(kind):
            raise TypeError(
                f"`{self._name}` must return one real number, but its result has type {kind.__name__}"
            )
        return Number(operand_of(0 if is_huge(result) else result), weak=False)


def _question(f: Callable[..., Any], args: Sequence[Any], argnum: Any, domain: Any, slopes: Any) -> Question:

    function = _RealValued(f)
    position = _position(argnum, args, "`argnum`")
    low, high = _pair((-math.inf, math.inf) if domain is None else domain, "`domain`")
    if not isinstance(slopes, Mapping | None):
        raise TypeError(f"`slopes` must be a dict from positions to pairs, not {slopes!r}")
    moving = {
        _position(key, args, "a key of `slopes`"): _pair(pair, f"`slopes[{key}]`")
        for key, pair in (slopes or {}).items()
    }
    if position in moving:
        raise ValueError(f"`slopes` names argument {position}, which is x itself")
    # An integer beyond 64 bits would be compiled as a constant.
    examples = [0 if type(value) is int and is_huge(value) else value for value in args]
    if _is_integer(args[position]):
        examples[position] = _example(args[position], low, high)
        for key, (least, most) in moving.items():
            if _is_integer(args[key]) and math.isfinite(least) and math.ceil(least) > most:
                raise ValueError(f"`slopes[{key}]` holds no integer, but argument {key} is one")
    traced = _trace(function, tuple(examples))
    parameters = iter(traced.function.body.parameters)
    variables = [
        None if isinstance(pattern, Fixed) else next(parameters) for pattern in traced.layout.arguments
    ]
    scalars = {k: var for k, var in enumerate(variables) if var is not None}
    fields = {op.operands[0]: op.results for op in traced.function.body.ops if isinstance(op, nodes.Unpack)}
    captures = (capture for capture in traced.layout.captures if not isinstance(capture.pattern, Fixed))
    known = {
        leaf: value
        for capture, var in zip(captures, parameters, strict=True)
        for leaf, value in _leaves(capture.pattern, capture.source.read(), var, fields)
    }
    return Question(
        inline_calls(group(traced.function.body)),
        scalars[position],
        Span.of(low, high),
        slopes={scalars[key]: Span.of(*pair) for key, pair in moving.items()},
        known=known,
    )


def _trace(function: Compiled, examples: tuple[Any, ...]) -> Traced:
    """The more variants there are said to be, the less the front end assumes."""
    for earlier in (MOST_GUARDED_VARIANTS, MOST_EAGER_VARIANTS):
        try:
            return function._trace(examples, {}, earlier)
        except CompileError:
            continue
    return function._trace(examples, {}, 0)


def _leaves(
    pattern: Pattern, value: Any, var: Var, fields: Mapping[Any, Sequence[Var]]
) -> Iterator[tuple[Var, Any]]:
    """The variables that stand for the numbers and the dense real arrays in a captured value."""
    if isinstance(pattern, Node):
        _, children = entries(value) or ((), ())
        pairs = [
            pair for pair in zip(pattern.children, children, strict=True) if not isinstance(pair[0], Fixed)
        ]
        for (inner, child), field in zip(pairs, fields[var], strict=True):
            yield from _leaves(inner, child, field, fields)
    elif isinstance(pattern, NumberLeaf) or (
        isinstance(pattern, ArrayLeaf) and pattern.unit_strides is None and pattern.dtype in DTYPES
    ):
        yield var, value


def _is_real(kind: type) -> bool:
    return kind in (bool, int, float) or (issubclass(kind, np.generic) and np.dtype(kind) in DTYPES)


def _is_integer(value: Any) -> bool:
    return not isinstance(value, float | np.floating)


def _position(position: Any, args: Sequence[Any], role: str) -> int:
    try:
        index = operator.index(position)
    except TypeError:
        raise TypeError(f"{role} must be an integer, not {position!r}") from None
    if not -len(args) <= index < len(args):
        raise ValueError(f"{role} is {index}, but the number of example arguments is {len(args)}")
    if not _is_real(kind := type(args[index])):
        raise TypeError(
            f"{role} names argument {index}, which must be a real number, but has type {kind.__name__}"
        )
    return index % len(args)


def _pair(pair: Any, role: str) -> Bounds:
    ends = list(pair) if isinstance(pair, tuple | list) or np.ndim(pair) == 1 else []
    ends = [end.item() if isinstance(end, np.generic) else end for end in ends]
    if len(ends) != 2 or isinstance(pair, range) or not all(isinstance(end, numbers.Real) for end in ends):
        raise TypeError(f"{role} must be a pair of numbers `(lo, hi)`, not {pair!r}")
    low, high = ends
    if not low <= high or low == math.inf or high == -math.inf:
        raise ValueError(f"{role} is empty: no number lies from {low} up to {high}")
    return low, high


def _example(x: Any, low: float, high: float) -> Any:
    """An integer like `x` in the domain, so that the guards that it leads to may hold for all of that."""
    least, most = scalar_type(type(x)).range
    if low <= most and high >= least:
        least, most = math.ceil(max(low, least)), math.floor(min(high, most))
        if least <= most:
            return type(x)(min(max(1, least), most))
    raise ValueError(f"`domain` is empty: no {np.dtype(type(x))} lies from {low} up to {high}")
