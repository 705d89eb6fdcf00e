"""What is known about index expressions at one point of a program, and what follows from it.

Each fact `e >= 0` is filed as a bound on the newest atom of `e`. A proof replaces the newest atom of
its goal by a bound, again and again, until plain intervals settle it:

    known: 0 <= j, j <= i - 1, i <= n - 1        goal: n - 2 - j >= 0
    j's upper bound gives n - 1 - i >= 0, and i's gives 0 >= 0

Bounds mention only older atoms, so this ends. A proof can be missed, but none is ever wrong.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Sequence

from volte.ir.index import ONE, Atom, Compound, Index, combine, ravel
from volte.ir.nodes import Apply, Branch
from volte.ir.types import Operand
from volte.ir.values import BOOL, FALSE, INT64_RANGE, TRUE, Constant, Interval, Var

MOST_STEPS = 80
"""Per proof, so that passes stay linear in the size of the program."""
MOST_BOUNDS = 6
"""Per atom and side; the latest are kept."""

DEEPEST_CONDITION = 32
"""Levels of `and`, `or` and `not` to learn from. After many a `return`, whether to go on is one long chain of them."""

Bound = tuple[Index, Index]
"""`(scale, limit)`: `scale * atom` lies on one side of `limit`, and `scale` is positive."""


class Facts:
    """Facts hold from where they are assumed to the end of their region. A region's own start as a `child`."""

    def __init__(self, parent: Facts | None = None) -> None:
        self._parent = parent
        self._bounds: dict[tuple[Atom, bool], list[Bound]] = {}
        self._conditions: dict[Var, bool] = {}
        self._equal: dict[Var, Index] = parent._equal if parent else {}
        self._proved: set[Index] = set()
        self._answers: dict[Index, bool] = {}
        """What `nonnegative` has said since the last fact was added."""
        self._simpler: dict[Atom, Index | None] = {}
        self._steps = 0

    def child(self) -> Facts:
        return Facts(self)

    def _chain(self) -> Iterator[Facts]:
        facts: Facts | None = self
        while facts is not None:
            yield facts
            facts = facts._parent

    # Learning

    def assume_nonnegative(self, index: Index) -> None:
        index = self.resolve(index)
        if not index.terms or index.interval[0] >= 0:
            return
        self._answers, self._simpler = {}, {}
        atom = index.newest
        coefficient, rest = index.split(atom)
        if coefficient.terms:
            self._assume_product(index)
            return
        below = coefficient.constant > 0
        bound = (coefficient, -rest) if below else (-coefficient, rest)
        bounds = self._bounds.setdefault((atom, below), [])
        if bound not in bounds:
            bounds.insert(0, bound)
            del bounds[MOST_BOUNDS:]
        if isinstance(atom, Compound):
            self._assume_operands(atom, coefficient, rest)

    def _assume_product(self, index: Index) -> None:
        """A positive product of sizes has no zero among them."""
        (monomial, coefficient), *others = index.terms
        sizes = all(atom.interval[0] >= 0 for atom in monomial)
        if sizes and not others and coefficient > 0 > index.constant:
            for atom in monomial:
                self.assume_nonnegative(Index.of(atom) - 1)

    def _assume_operands(self, atom: Compound, coefficient: Index, rest: Index) -> None:
        """Pass `coefficient * atom + rest >= 0` on to the atom's operands."""
        below = coefficient.constant > 0
        if atom.kind == "floor_divide":
            for scale, limit in self._quotient_bounds(atom, not below):
                self.assume_nonnegative(coefficient * limit + scale * rest)
            return
        left, right = coefficient * atom.left + rest, coefficient * atom.right + rest
        both = below == (atom.kind == "minimum")
        if both or self.nonnegative(-right - 1):
            self.assume_nonnegative(left)
        if both or self.nonnegative(-left - 1):
            self.assume_nonnegative(right)

    def assume_equal(self, left: Index, right: Index) -> None:
        difference = self.resolve(left - right)
        self.assume_nonnegative(difference)
        self.assume_nonnegative(-difference)
        if not difference.terms or not isinstance(var := difference.newest, Var):
            return
        slope = difference.slope(var)
        if slope is None or slope.value not in (1, -1):
            return
        value = Index.of(var) - slope * difference
        known = [(below, bound) for below in (True, False) for bound in self.bounds(var, below)]
        self._answers, self._simpler = {}, {}
        # A new dict, since the old one is shared with the enclosing regions.
        self._equal = {old: new.substitute({var: value}) for old, new in self._equal.items()} | {var: value}
        for below, (scale, limit) in known:
            self.assume_nonnegative(scale * value - limit if below else limit - scale * value)

    def assume_below(self, var: Var, extent: Index) -> None:
        """`var` counts from 0 up to `extent`, exclusive."""
        self.assume_nonnegative(extent - 1)
        self.assume_nonnegative(extent - 1 - Index.of(var))

    def assume(self, condition: Operand, truth: bool = True, depth: int = 0) -> None:
        if not isinstance(condition, Var) or depth > DEEPEST_CONDITION:
            return
        self._conditions[condition] = truth
        op = condition.definition
        if isinstance(op, Branch):
            # `a and b` is a branch on `a` whose other side is false.
            for side, arm in zip((True, False), op.regions, strict=True):
                if arm.results[op.results.index(condition)] == (FALSE if truth else TRUE):
                    self.assume(op.condition, not side)
        if not isinstance(op, Apply):
            return
        if op.name == "invert":
            self.assume(op.operands[0], not truth, depth + 1)
        elif op.name == ("bitwise_and" if truth else "bitwise_or"):
            for part in op.operands:
                self.assume(part, truth, depth + 1)
        elif op.name in ("less", "less_equal", "equal", "not_equal"):
            left, right = op.operands
            if isinstance(left, Index) and isinstance(right, Index):
                self._assume_comparison(op.name, left, right, truth)

    def _assume_comparison(self, name: str, left: Index, right: Index, truth: bool) -> None:
        if name in ("less", "less_equal"):
            gap = right - left - (name == "less")
            self.assume_nonnegative(gap if truth else -gap - 1)
        elif truth == (name == "equal"):
            self.assume_equal(left, right)
        else:
            for gap in (left - right, right - left):
                if self.nonnegative(gap):
                    self.assume_nonnegative(gap - 1)

    # Proving

    def truth(self, condition: Operand) -> bool | None:
        if isinstance(condition, Constant):
            return bool(condition.value)
        assert isinstance(condition, Var) and condition.type is BOOL
        return next(
            (facts._conditions[condition] for facts in self._chain() if condition in facts._conditions), None
        )

    def nonnegative(self, index: Index) -> bool:
        if (answer := self._answers.get(index)) is None:
            self._steps = MOST_STEPS
            answer = self._answers[index] = self._prove(self.resolve(index))
        return answer

    def equal(self, left: Index, right: Index) -> bool:
        return left == right or (self.nonnegative(left - right) and self.nonnegative(right - left))

    def differ(self, left: Index, right: Index) -> bool:
        return self.nonnegative(left - right - 1) or self.nonnegative(right - left - 1)

    def same_shape(self, left: Sequence[Index], right: Sequence[Index]) -> bool:
        return len(left) == len(right) and all(map(self.equal, left, right))

    def inside(self, index: Index, size: Index) -> bool:
        return self.nonnegative(index) and self.nonnegative(size - 1 - index)

    def within(self, index: Index, limits: Interval = INT64_RANGE) -> bool:
        return index.within(limits) or (
            self.nonnegative(index - limits[0]) and self.nonnegative(limits[1] - index)
        )

    def bounds(self, atom: Atom, below: bool) -> Iterator[Bound]:
        for facts in self._chain():
            yield from facts._bounds.get((atom, below), ())
        if isinstance(atom, Compound) and atom.kind == "floor_divide":
            yield from self._quotient_bounds(atom, below)
        yield ONE, Index(atom.interval[0 if below else 1])

    def _quotient_bounds(self, atom: Compound, below: bool) -> Iterator[Bound]:
        steps = self._steps
        positive = self.nonnegative(atom.right - 1)
        self._steps = steps - 1
        if positive:
            yield atom.right, atom.left - atom.right + 1 if below else atom.left

    def _prove(self, goal: Index) -> bool:
        low, high = goal.interval
        if low >= 0 or any(goal in facts._proved for facts in self._chain()):
            return True
        if high < 0 or self._steps <= 0:
            return False
        self._steps -= 1
        proved = self._eliminate(goal, self._prove)
        if proved:
            self._proved.add(goal)
        return proved

    def _eliminate(self, goal: Index, settle: Callable[[Index], bool]) -> bool:
        """Whether `settle` accepts goals without the newest atom that together imply this one."""
        atom = goal.newest
        coefficient, rest = goal.split(atom)
        if atom in coefficient.atoms():
            return self._prove(Index.of(atom)) and self._prove(coefficient) and settle(rest)
        below = self._prove(coefficient)
        if not below and not self._prove(-coefficient):
            return False
        if isinstance(atom, Compound) and atom.kind != "floor_divide":
            needed = all if below == (atom.kind == "minimum") else any
            if needed(settle(self.resolve(coefficient * side + rest)) for side in (atom.left, atom.right)):
                return True
        for scale, limit in self.bounds(atom, below):
            factor, remainder = (coefficient, None) if scale == 1 else coefficient.multiples_of(scale)
            if remainder is None or remainder == 0:
                weaker = factor * limit + rest
            else:
                # An integer whose multiple by `scale` exceeds `-scale` is not negative.
                weaker = coefficient * limit + scale * rest + scale - 1
            if settle(self.resolve(weaker)):
                return True
        return False

    def sufficient(self, goal: Index, over: frozenset[Var], accept: Callable[[Index], bool]) -> bool:
        """Look for expressions in the variables `over` whose being non-negative makes `goal` so.

        `accept` is offered candidates, and says whether each may be taken for granted.
        """
        remaining = MOST_STEPS

        def settle(candidate: Index) -> bool:
            if candidate.variables <= over:
                return self.nonnegative(candidate) or accept(candidate)
            nonlocal remaining
            remaining -= 1
            self._steps = MOST_STEPS
            return remaining > 0 and self._eliminate(candidate, settle)

        return settle(self.resolve(goal))

    # Rewriting

    def resolve(self, index: Index) -> Index:
        """The expression with variables that are known to be equal spelled alike."""
        if self._equal and not self._equal.keys().isdisjoint(index.variables):
            return index.substitute(self._equal)
        return index

    def simplify(self, index: Index) -> Index:
        """An equal expression, without the quotients and clamps that the facts decide."""
        index = self.resolve(index)
        return index.rebuild(self._simplify_atom) if index.terms else index

    def _simplify_atom(self, atom: Atom) -> Index | None:
        if isinstance(atom, Compound) and atom not in self._simpler:
            simpler = self._simplify_compound(atom)
            self._simpler[atom] = simpler
        return self._simpler.get(atom)

    def _simplify_compound(self, atom: Compound) -> Index | None:
        left, right = self.simplify(atom.left), self.simplify(atom.right)
        if atom.kind == "floor_divide":
            whole, rest = left.multiples_of(right)
            if self.inside(rest, right):
                return whole
        elif self.nonnegative(right - left):
            return left if atom.kind == "minimum" else right
        elif self.nonnegative(left - right):
            return right if atom.kind == "minimum" else left
        return None if left is atom.left and right is atom.right else combine(atom.kind, left, right)

    def address(self, indices: Sequence[Index], shape: Sequence[Index]) -> Index:
        return self.resolve(ravel(indices, shape))

    def injective(
        self, indices: Sequence[Index], shape: Sequence[Index], space: Sequence[tuple[Var, Index]]
    ) -> bool:
        """Whether distinct points of `space` (variables with their extents) name distinct elements.

        Every other variable in `indices` must be the same for all points.
        """
        unknown = {var: extent for var, extent in space if extent != 1}
        expressions = [*indices, self.address(indices, shape)]
        while unknown:
            found = next(filter(None, (self._recoverable(index, unknown) for index in expressions)), None)
            if found is None:
                return False
            unknown = {var: extent for var, extent in unknown.items() if var not in found}
        return True

    def _recoverable(self, index: Index, unknown: dict[Var, Index]) -> list[Var]:
        """The unknowns in `index`, if its value determines them all, as a numeral does its digits."""
        strides = {}
        for var in index.variables & unknown.keys():
            slope = index.slope(var)
            if slope is None or not slope.variables.isdisjoint(unknown):
                return []
            strides[var] = -slope if self.nonnegative(-slope) else slope
        inner = self.child()
        for extent in unknown.values():
            inner.assume_nonnegative(extent - 1)
        # Sort by stride as far as is provable; the test below is sound in any order.
        digits = sorted(strides, key=lambda var: var.order, reverse=True)
        digits.sort(key=functools.cmp_to_key(lambda a, b: -inner.nonnegative(strides[b] - strides[a] - 1)))
        span = Index(0)
        for var in digits:
            if not inner.nonnegative(strides[var] - span - 1):
                return []
            span = span + strides[var] * (unknown[var] - 1)
        return digits
