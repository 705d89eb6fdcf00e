"""Turns IR into forms. Branches become choices, maps are read through, and short loops are unrolled.

Other loops, reductions and scatters are summarised. An op that has no rule here may do anything, so its
results may change with x whatever its operands do.
"""

from __future__ import annotations

import functools
import itertools
import math
from collections import ChainMap
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from volte.analysis import intervals
from volte.analysis.intervals import Span
from volte.analysis.slopes.changes import Stretch
from volte.analysis.slopes.forms import ONE, ZERO, Form, choice, number, product, select, symbol
from volte.analysis.slopes.operations import Arithmetic, Number, choose, floor_quotient, is_zero
from volte.analysis.slopes.summaries import Array, Layout, Summariser, Summary, Value
from volte.ir import nodes, table
from volte.ir.index import Atom, Index
from volte.ir.nodes import Op, Region
from volte.ir.types import ArrayType, Operand, element_of
from volte.ir.values import BOOL, INT64, SIZE_RANGE, Constant, Scalar, Var

MOST_UNROLLED = 16
MOST_ADDED_IN_ORDER = 7
"""Longer float reductions are grouped in a way that is not known, so their roundings cannot be followed."""
MOST_OPS = 5000
"""That are looked at in all, loops counting each time. The results of any more are unknown."""
DEEPEST_FORM = 24
LONGEST_FORM = 40
MOST_CONDITIONS = 8

Scope = ChainMap[Var, Value]
Step = Callable[[Sequence[Form], Sequence[Value]], tuple[Form, Sequence[Value]]]
"""From indices and carries to whether a loop goes on, and the next carries."""


class Specialised(Exception):
    """The code was compiled for only some of the inputs in question."""


class Reader:
    def __init__(self, stretch: Stretch) -> None:
        self.stretch = stretch
        self.arithmetic = Arithmetic(stretch)
        self.summariser = Summariser(stretch)
        self.conditions: list[Form] = []
        """What passed checks say, beyond what the stretch has learnt from them."""
        self._remaining = MOST_OPS
        self._may_wrap = True

    def read(self, region: Region, given: dict[Var, Value], trust_checks: bool) -> list[Value]:
        """The region's results. Parameters and free variables that are not given may be anything that is fixed."""
        scope: Scope = ChainMap({})
        for var in sorted({*region.parameters, *region.free}, key=lambda var: var.order):
            self._bind(scope, var, given.get(var) or self.anything(var, moves=False), sizes_move=False)
        scope.update(given)
        self._may_wrap = any(map(_may_wrap, region.walk()))
        return self._run(region, scope, ONE if trust_checks else None)

    def anything(self, var: Var, moves: bool) -> Value:
        if var.type is INT64:
            return self.arithmetic.unknown(INT64, moves, Span(*var.interval))
        layout = _layout(var)
        return layout.value(Summary.anything(layout.type, moves))

    def known(self, value: Any, type: Scalar) -> Value:
        """A number, or an array whose elements are at hand."""
        if not isinstance(value, np.ndarray):
            return self.arithmetic.constant(value.item() if isinstance(value, np.generic) else value, type)
        if not value.size or not np.isfinite(value).all():
            return Summary.anything(type, moves=False).array(type)
        values = Span.of(value.min().item(), value.max().item())

        def read(at: tuple[Form, ...]) -> Number:
            fixed = [index.value for index in at]
            if all(isinstance(k, int) and 0 <= k < size for k, size in zip(fixed, value.shape, strict=True)):
                return self.arithmetic.constant(
                    value[tuple(int(index.constant) for index in at)].item(), type
                )
            slope = intervals.ZERO
            for axis, index in enumerate(at):
                if index.moves:
                    places, step = self.summariser.bounds(index)
                    slope += _neighbours(value, axis, places) * step
            return Summary(values, slope).number(type)

        return Array(read)

    # Regions and operands

    def _run(self, region: Region, scope: Scope, path: Form | None) -> list[Value]:
        """`path` is 1 where the region runs, or None if its checks say nothing."""
        for op in region.ops:
            self._remaining -= 1
            results = self._op(op, scope, path) if self._remaining > 0 else None
            for k, var in enumerate(op.results):
                value = self.anything(var, moves=True) if results is None else results[k]
                self._bind(scope, var, self._shortened(value, var))
        return [self._value(result, scope) for result in region.results]

    def _call(self, region: Region, scope: Scope, indices: Sequence[Form], *carries: Value) -> list[Value]:
        inner = scope.new_child()
        for var, value in zip(region.parameters, (*map(Number, indices), *carries), strict=True):
            self._bind(inner, var, value)
        return self._run(region, inner, None)

    def _bind(self, scope: Scope, var: Var, value: Value, sizes_move: bool = True) -> None:
        scope[var] = value
        for size in var.sizes:
            scope[size] = self.anything(size, sizes_move)

    def _shortened(self, value: Value, var: Var) -> Value:
        if isinstance(value, Number):
            parts = (value.form, *value.nan_if)
            if (
                max(part.depth for part in parts) > DEEPEST_FORM
                or len(value.form.terms) + len(parts) > LONGEST_FORM
            ):
                return self.summariser.summary(value, _layout(var)).number(element_of(var))
        return value

    def _value(self, operand: Operand, scope: Scope) -> Value:
        if isinstance(operand, Constant):
            return self.arithmetic.constant(operand.value, operand.type)
        return Number(self._index(operand, scope)) if isinstance(operand, Index) else scope[operand]

    def _index(self, index: Index, scope: Scope) -> Form:
        def of_atom(atom: Atom) -> Form:
            if isinstance(atom, Var):
                return _number(scope[atom]).form
            left, right = self._index(atom.left, scope), self._index(atom.right, scope)
            if atom.kind == "floor_divide":
                return floor_quotient(left, right)
            return choice(left - right, *((left, right) if atom.kind == "maximum" else (right, left)))

        atoms = {atom: of_atom(atom) for atom in dict.fromkeys(index.atoms())}
        total = number(index.constant)
        for monomial, coefficient in index.terms:
            total += functools.reduce(product, map(atoms.__getitem__, monomial)).scale(coefficient)
        return total

    # Ops

    def _op(self, op: Op, scope: Scope, path: Form | None) -> Sequence[Value] | None:
        if isinstance(op, nodes.Check):
            self._check(op, scope, path)
            return ()
        operands = [self._value(operand, scope) for operand in op.operands]
        forms = [self.stretch.throughout.simplify(v.form) for v in operands if isinstance(v, Number)]
        match op:
            case nodes.Apply():
                types = element_of(op.operands[-1]), element_of(op.result)
                return (self.arithmetic.apply(op.name, list(map(_number, operands)), *types),)
            case nodes.Read():
                return (_array(operands[0]).read(tuple(forms)),)
            case nodes.Update():
                return (_updated(_array(operands[0]), ONE, forms[1:], _number(operands[1])),)
            case nodes.Table():
                return (self.known(op.values, element_of(op.result)),)
            case nodes.Copy():
                return operands
            case nodes.Call() if not op.has_effect:
                moves = not all(isinstance(value, Number) and not value.moves for value in operands)
                return [self.anything(var, moves) for var in op.results]
            case nodes.Map():
                elements = functools.cache(lambda at: self._call(op.body, scope, at))
                return [_column(elements, k) for k in range(len(op.results))]
            case nodes.Branch():
                return self._branch(op, scope, path, forms[0])
            case nodes.Reduce():
                return self._reduce(op, scope, forms)
            case nodes.Scatter():
                return self._scatter(op, scope, forms, _array(operands[0]))
            case nodes.Loop():

                def step(indices: Sequence[Form], carries: Sequence[Value]) -> tuple[Form, Sequence[Value]]:
                    proceed, *following = self._call(op.body, scope, indices, *carries)
                    return _number(proceed).form, following

                return self._iterate(op, forms[:1], operands[1:], step)
        return None

    def _check(self, op: nodes.Check, scope: Scope, path: Form | None) -> None:
        condition = _number(self._value(op.condition, scope)).form
        if op.is_guard:
            if self.summariser.bounds(condition)[0].low < 1:
                raise Specialised
        elif path is not None and (self._may_wrap or op.failure.error is not OverflowError):
            left = self.stretch.require(select(path, condition, ONE))
            if left != ONE and len(self.conditions) < MOST_CONDITIONS:
                self.conditions.append(left)

    def _branch(self, op: nodes.Branch, scope: Scope, path: Form | None, condition: Form) -> Sequence[Value]:
        if condition.value is not None:
            return self._run(op.regions[condition != ONE], scope, path)
        paths = (
            (None, None) if path is None else (select(condition, path, ZERO), select(condition, ZERO, path))
        )
        then, otherwise = (
            self._run(region, scope, inner) for region, inner in zip(op.regions, paths, strict=True)
        )
        return [_either(condition, *sides) for sides in zip(then, otherwise, strict=True)]

    def _reduce(self, op: nodes.Reduce, scope: Scope, extents: Sequence[Form]) -> Sequence[Value]:
        types = list(map(element_of, op.results))

        def combine(name: str, total: Number, term: Number, type: Scalar) -> Number:
            # Wrapping a sum once, at the end, gives the same value, and keeps the range of a count in view.
            if name == "add" and type.is_integer:
                return Number(total.form + term.form)
            return self.arithmetic.apply(name, (total, term), type, type)

        def step(indices: Sequence[Form], totals: Sequence[Value]) -> tuple[Form, Sequence[Value]]:
            terms = zip(op.operators, totals, self._call(op.body, scope, indices), types, strict=True)
            return ONE, [combine(name, _number(a), _number(b), type) for name, a, b, type in terms]

        initial = [self._value(start, scope) for start in map(table.neutral, op.operators, types)]
        rounds = self.stretch.discrete and any(type.is_float for type in types)
        totals = self._iterate(op, extents, initial, step, MOST_ADDED_IN_ORDER if rounds else MOST_UNROLLED)
        return [
            self.arithmetic.apply("add", (_number(total), Number(ZERO)), type, type)
            if type.is_integer
            else total
            for total, type in zip(totals, types, strict=True)
        ]

    def _scatter(
        self, op: nodes.Scatter, scope: Scope, extents: Sequence[Form], array: Array
    ) -> Sequence[Value]:
        type = element_of(op.result)

        def step(indices: Sequence[Form], carries: Sequence[Value]) -> tuple[Form, Sequence[Value]]:
            enabled, value, *place = map(_number, self._call(op.body, scope, indices))
            before, at = _array(carries[0]), tuple(index.form for index in place)
            if op.operator is not None:
                value = self.arithmetic.apply(op.operator, (before.read(at), value), type, type)
            return ONE, (_updated(before, enabled.form, at, value),)

        return self._iterate(op, extents, (array,), step)

    def _iterate(
        self, op: Op, extents: Sequence[Form], carries: Sequence[Value], step: Step, most: int = MOST_UNROLLED
    ) -> Sequence[Value]:
        count = functools.reduce(product, extents, ONE)
        if all(extent.value is not None for extent in extents) and count.constant <= most:
            running = ONE
            for point in itertools.product(*(range(min(int(extent.constant), most)) for extent in extents)):
                proceed, following = step(list(map(number, point)), carries)
                merged = (_either(running, *sides) for sides in zip(following, carries, strict=True))
                carries, running = (
                    list(map(self._shortened, merged, op.results)),
                    select(running, proceed, ZERO),
                )
            return carries
        ends = (self.stretch.throughout.range(extent - 1).clamp(Span(*SIZE_RANGE)).high for extent in extents)
        indices = [symbol(Span(0, end), True) for end in ends]
        in_step = not any(extent.moves for extent in extents[1:])
        layouts = list(map(_layout, op.results))
        return self.summariser.loop(count, carries, layouts, functools.partial(step, indices), in_step)


def _number(value: Value) -> Number:
    assert isinstance(value, Number)
    return value


def _array(value: Value) -> Array:
    assert isinstance(value, Array)
    return value


def _layout(var: Var) -> Layout:
    """Stacks and records count as arrays that nothing reads."""
    if isinstance(var.type, Scalar):
        return Layout(var.type, None)
    return (
        Layout(var.type.element, len(var.type.shape)) if isinstance(var.type, ArrayType) else Layout(BOOL, 0)
    )


def _may_wrap(op: Op) -> bool:
    """Index expressions never wrap, so without such ops the checks for overflow would only take time."""
    return isinstance(op, nodes.Apply) and element_of(op.result).is_integer and op.name != "select"


def _either(condition: Form, then: Value, otherwise: Value) -> Value:
    if condition == ONE:
        return then
    if isinstance(then, Number):
        return choose(condition, then, _number(otherwise))
    return Array(lambda at: choose(condition, then.read(at), _array(otherwise).read(at)))


def _column(elements: Callable[[tuple[Form, ...]], Sequence[Value]], position: int) -> Array:
    return Array(lambda at: _number(elements(at)[position]))


def _updated(array: Array, enabled: Form, place: Sequence[Form], value: Number) -> Array:
    def read(at: tuple[Form, ...]) -> Number:
        same = enabled
        for written, wanted in zip(place, at, strict=True):
            same = select(same, is_zero(written - wanted), ZERO)
        return value if same == ONE else choose(same, value, array.read(at))

    return Array(read)


def _neighbours(values: np.ndarray[Any, Any], axis: int, places: Span) -> Span:
    """The differences between neighbours along an axis. Beyond its ends, the array repeats them."""
    inside = Span(0, values.shape[axis] - 1)
    reached = places.clamp(inside)
    part = np.moveaxis(values, axis, 0)[math.floor(reached.low) : math.ceil(reached.high) + 1]
    if len(part) < 2:
        return intervals.ZERO
    with np.errstate(over="ignore"):
        steps = np.diff(part.astype(float if part.dtype.kind == "f" else object), axis=0)
    low, high = steps.min(), steps.max()
    if part.dtype.kind == "f":
        # A difference of floats is rounded, but keeps its sign.
        low, high = (
            math.nextafter(end, way) if end else 0 for end, way in ((low, -math.inf), (high, math.inf))
        )
    span = Span.of(low, high)
    return span if places.within(inside) else span | intervals.ZERO
