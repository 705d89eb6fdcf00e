"""How much an index expression can change when one variable steps by 1.

min(max(i - 1, 0), n - 1)       (0, 1)
(i + 3) // 2                    (0, 1)
i % 4                           (-3, 1)
i * n                           (1, 2**53), where the facts say that n >= 1
"""

from __future__ import annotations

from collections.abc import Callable
from functools import cache

from volte.analysis.intervals import EVERYTHING, INFINITY, ZERO, End, Span, ceil, floor, point
from volte.ir.facts import Facts
from volte.ir.index import Atom, Index
from volte.ir.values import Var


def index_slope(index: Index, var: Var, facts: Facts) -> tuple[int | float, int | float]:
    """Bounds on `index` at `var + 1` minus `index` at `var`, wherever the facts hold at both.

    Every other variable is taken to stay as it is, so the caller must substitute or rule out those that are
    computed from `var`. The only floats are the infinities.
    """

    @cache
    def of_atom(atom: Atom) -> Span:
        if isinstance(atom, Var):
            return point(1)
        left, right = _slope(atom.left, var, facts, of_atom), _slope(atom.right, var, facts, of_atom)
        if atom.kind != "floor_divide":
            if facts.nonnegative(atom.right - atom.left):
                return left if atom.kind == "minimum" else right
            if facts.nonnegative(atom.left - atom.right):
                return right if atom.kind == "minimum" else left
            return left | right
        divisor = _range(atom.right, facts)
        if right != ZERO:
            if divisor.low < 1:
                return EVERYTHING
            left -= _range(atom.left, facts) * divisor.reciprocal() * right
        # Dividing by 0 gives 0.
        step = left * divisor.clamp(Span(1, INFINITY)).reciprocal()
        step = Span(floor(step.low), ceil(step.high))
        return step | ZERO if divisor.low < 1 else step

    slope = _slope(index, var, facts, of_atom)
    return _plain(slope.low), _plain(slope.high)


def _slope(index: Index, var: Var, facts: Facts, of_atom: Callable[[Atom], Span]) -> Span:
    moving = next((atom for atom in index.atoms() if var in atom.variables), None)
    if moving is None:
        return ZERO
    coefficient, rest = index.split(moving)
    # c'a' - ca = c'(a' - a) + (c' - c)a
    slope = _range(coefficient, facts) * of_atom(moving) + _slope(rest, var, facts, of_atom)
    if var in coefficient.variables:
        slope += _slope(coefficient, var, facts, of_atom) * _range(Index.of(moving), facts)
    return slope


def _range(index: Index, facts: Facts) -> Span:
    """The expression's interval, with what the facts say about its sign."""
    low, high = index.interval
    low = next((end for end in (1, 0) if end > low and facts.nonnegative(index - end)), low)
    high = next((end for end in (-1, 0) if end < high and facts.nonnegative(end - index)), high)
    # The ends cross only in code that cannot run.
    return Span(low, max(low, high))


def _plain(end: End) -> int | float:
    return end if isinstance(end, float) else int(end)
