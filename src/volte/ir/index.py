"""The index algebra: canonical integer expressions for sizes, indices and trip counts.

An `Index` is a polynomial over *atoms*: int64 variables, and floor division, min and max of other
expressions. Equal polynomials are equal objects, so `(i + 1) + (n - 1)` is `i + n`. A remainder is
`x - m * (x // m)`; that makes the quotients of a reshape cancel when its address is formed.

An expression denotes a mathematical integer. Whoever puts one into the IR must know that it fits in 64
bits there; the same holds for the operands of its atoms. Native code then gets the right value from
wrapping arithmetic, whatever the partial sums do.

Nothing here depends on where in a program an expression stands; `facts.py` adds that.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Literal

from volte.ir.values import INT64, INT64_RANGE, Interval, Var

Kind = Literal["floor_divide", "minimum", "maximum"]


class Compound:
    """An atom that is not a variable. Equal ones are identical.

    `x // 0` is 0. A divisor is negative only where a pass has moved the quotient out of the branch that rules that
    out; it then counts as 1, which keeps the value inside the atom's interval.
    """

    __slots__ = ("__weakref__", "interval", "kind", "left", "order", "right", "variables")
    _serials = itertools.count(1)

    def __init__(self, kind: Kind, left: Index, right: Index) -> None:
        self.kind = kind
        self.left = left
        self.right = right
        self.variables = left.variables | right.variables
        self.order: tuple[int, int] = (max(var.order[0] for var in self.variables), next(self._serials))
        self.interval = _compound_interval(kind, left.interval, right.interval)

    def __repr__(self) -> str:
        return _atom_text(self, repr)


Atom = Var | Compound
Monomial = tuple[Atom, ...]
Terms = tuple[tuple[Monomial, int], ...]
_NO_VARIABLES: frozenset[Var] = frozenset()
_compounds: weakref.WeakValueDictionary[tuple[Kind, Index, Index], Compound] = weakref.WeakValueDictionary()


class Index:
    __slots__ = ("_hash", "_interval", "constant", "terms", "variables")
    type = INT64

    def __init__(self, constant: int, terms: Terms = (), variables: frozenset[Var] | None = None) -> None:
        """Whoever knows the `variables` already may say so."""
        self.constant = constant
        self.terms = terms
        """Newest atom first, both among the terms and within each."""
        self._hash: int | None = None
        self._interval: Interval | None = None
        if variables is None:
            variables = _NO_VARIABLES
            for monomial, _ in terms:
                for atom in monomial:
                    variables = variables | atom.variables if variables else atom.variables
        self.variables: frozenset[Var] = variables

    @staticmethod
    def of(value: Index | Atom | int) -> Index:
        if isinstance(value, Index):
            return value
        return Index(value) if isinstance(value, int) else Index(0, (((value,), 1),))

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Index):
            return self.constant == other.constant and self.terms == other.terms
        return isinstance(other, int) and not self.terms and self.constant == other

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash((self.constant, self.terms))
        return self._hash

    def __repr__(self) -> str:
        return self.text(repr)

    def text(self, name: Callable[[Var], str]) -> str:
        parts = []
        for monomial, coefficient in self.terms:
            factors = "*".join(_atom_text(atom, name) for atom in monomial)
            parts.append({1: factors, -1: f"-{factors}"}.get(coefficient, f"{coefficient}*{factors}"))
        if self.constant or not parts:
            parts.append(str(self.constant))
        return " + ".join(parts).replace("+ -", "- ")

    # Questions

    @property
    def value(self) -> int | None:
        """The value of a constant expression."""
        return None if self.terms else self.constant

    @property
    def atom(self) -> Atom | None:
        """The atom, if the expression is nothing else."""
        if self.constant == 0 and len(self.terms) == 1:
            monomial, coefficient = self.terms[0]
            if coefficient == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    @property
    def newest(self) -> Atom:
        return self.terms[0][0][0]

    def atoms(self) -> Iterator[Atom]:
        return (atom for monomial, _ in self.terms for atom in monomial)

    @property
    def interval(self) -> Interval:
        if self._interval is None:
            low = high = self.constant
            for monomial, coefficient in self.terms:
                least, most = monomial[0].interval
                for atom in monomial[1:]:
                    products = [a * b for a in (least, most) for b in atom.interval]
                    least, most = min(products), max(products)
                if coefficient < 0:
                    least, most = most, least
                low, high = low + coefficient * least, high + coefficient * most
            self._interval = (low, high)
        return self._interval

    def within(self, limits: Interval) -> bool:
        low, high = self.interval
        return limits[0] <= low and high <= limits[1]

    def split(self, atom: Atom) -> tuple[Index, Index]:
        """`(coefficient, rest)` such that this is `coefficient * atom + rest`, with no such factor in `rest`."""
        coefficient: dict[Monomial, int] = {}
        rest = []
        for monomial, factor in self.terms:
            if atom in monomial:
                position = monomial.index(atom)
                coefficient[monomial[:position] + monomial[position + 1 :]] = factor
            else:
                rest.append((monomial, factor))
        return _collect(coefficient), Index(self.constant, tuple(rest))

    def slope(self, var: Var) -> Index | None:
        """By how much the expression grows with each step of `var`, if that does not depend on `var`."""
        if var not in self.variables:
            return ZERO
        coefficient, rest = self.split(var)
        return None if var in coefficient.variables or var in rest.variables else coefficient

    def multiples_of(self, divisor: Index) -> tuple[Index, Index]:
        """`(quotient, rest)` with this equal to `quotient * divisor + rest`, by polynomial division."""
        quotient, rest = ZERO, self
        leading, factor = divisor.terms[0] if divisor.terms else ((), divisor.constant)
        for monomial, _ in (*self.terms, ((), 0)) if factor else ():
            coefficient = dict(rest.terms).get(monomial, 0) if monomial else rest.constant
            remaining = _without(monomial, leading)
            if remaining is not None and coefficient % factor == 0:
                term = _collect({remaining: coefficient // factor})
                quotient, rest = quotient + term, rest - term * divisor
        return quotient, rest

    def evaluate(self, values: Mapping[Var, int]) -> int:
        total = self.constant
        for monomial, coefficient in self.terms:
            for atom in monomial:
                if isinstance(atom, Var):
                    coefficient *= int(values[atom])
                else:
                    left, right = atom.left.evaluate(values), atom.right.evaluate(values)
                    is_ahead_of_its_guard = atom.kind == "floor_divide" and right < 0
                    coefficient *= left if is_ahead_of_its_guard else _apply(atom.kind, left, right)
            total += coefficient
        return total

    # Arithmetic

    def __add__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            return Index(self.constant + other, self.terms, self.variables) if other else self
        return self._plus(other, 1) if self.terms else other + self.constant

    __radd__ = __add__

    def _plus(self, other: Index, factor: int) -> Index:
        if not other.terms:
            return self + factor * other.constant
        sums = dict(self.terms)
        for monomial, coefficient in other.terms:
            sums[monomial] = sums.get(monomial, 0) + factor * coefficient
        sums[()] = self.constant + factor * other.constant
        return _collect(sums)

    def __neg__(self) -> Index:
        return self * -1

    def __sub__(self, other: Index | int) -> Index:
        return self + -other if isinstance(other, int) else self._plus(other, -1)

    def __rsub__(self, other: int) -> Index:
        return -self + other

    def __mul__(self, other: Index | int) -> Index:
        if isinstance(other, int):
            if other in (0, 1):
                return self if other else ZERO
            terms = tuple([(monomial, coefficient * other) for monomial, coefficient in self.terms])
            return Index(self.constant * other, terms, self.variables)
        if not other.terms:
            return self * other.constant
        if not self.terms:
            return other * self.constant
        sums: dict[Monomial, int] = {}
        for first, a in (*self.terms, ((), self.constant)):
            for second, b in (*other.terms, ((), other.constant)):
                monomial = tuple(sorted(first + second, key=lambda atom: atom.order, reverse=True))
                sums[monomial] = sums.get(monomial, 0) + a * b
        return _collect(sums)

    __rmul__ = __mul__

    def __floordiv__(self, other: Index | int) -> Index:
        return combine("floor_divide", self, Index.of(other))

    def __mod__(self, other: Index | int) -> Index:
        return self - (self // other) * other

    def rebuild(self, replace: Callable[[Atom], Index | None]) -> Index:
        """This expression with its atoms replaced; None keeps one."""
        if len(self.terms) == 1 and len(self.terms[0][0]) == 1:
            (((only,), coefficient),) = self.terms
            return self if (new := replace(only)) is None else new * coefficient + self.constant
        replaced = {atom: new for atom in set(self.atoms()) if (new := replace(atom)) is not None}
        if not replaced:
            return self
        total = Index(self.constant)
        for monomial, coefficient in self.terms:
            term = Index(coefficient)
            for atom in monomial:
                term = term * (replaced.get(atom) or Index.of(atom))
            total = total + term
        return total

    def substitute(self, values: Mapping[Var, object]) -> Index:
        """This expression with the variables in `values` replaced; those that it mentions map to expressions."""

        def replace(atom: Atom) -> Index | None:
            if isinstance(atom, Var):
                new = values.get(atom)
                assert new is None or isinstance(new, Index)
                return new
            if not any(var in values for var in atom.variables):
                return None
            return combine(atom.kind, atom.left.substitute(values), atom.right.substitute(values))

        return self.rebuild(replace) if self.terms else self


ZERO, ONE = Index(0), Index(1)


def combine(kind: Kind, left: Index, right: Index) -> Index:
    """The canonical form of `kind(left, right)`."""
    if not left.terms and not right.terms:
        return Index(_apply(kind, left.constant, right.constant))
    if kind == "floor_divide":
        return _quotient(left, right)
    for bound, other in ((left, right), (right, left)):
        # A bound taken from a loose interval may not fit, and native code would wrap it. The other operand fits.
        if not bound.terms and not bound.within(INT64_RANGE):
            return other if (bound.constant > 0) == (kind == "minimum") else bound
    low, high = (left - right).interval
    if low >= 0 or high <= 0:
        return left if (high <= 0) == (kind == "minimum") else right
    left, right = sorted((left, right), key=_sort_key)
    return _intern(kind, left, right)


def minimum(left: Index | int, right: Index | int) -> Index:
    return combine("minimum", Index.of(left), Index.of(right))


def maximum(left: Index | int, right: Index | int) -> Index:
    return combine("maximum", Index.of(left), Index.of(right))


def ceiling(dividend: Index | int, divisor: Index | int) -> Index:
    """The quotient rounded up."""
    return (Index.of(dividend) + divisor - 1) // divisor


def product(factors: Iterable[Index]) -> Index:
    return math.prod(factors, start=ONE)


def ravel(indices: Sequence[Index], shape: Sequence[Index]) -> Index:
    """The position of an element in C order."""
    position = ZERO
    for index, size in zip(indices, shape, strict=True):
        position = position * size + index
    return position


def unravel(position: Index, shape: Sequence[Index]) -> tuple[Index, ...]:
    """The inverse of `ravel`, for a position inside the array."""
    indices = []
    for size in reversed(shape[1:]):
        indices.append(position % size)
        position = position // size
    return (position, *reversed(indices)) if shape else ()


def _quotient(left: Index, right: Index) -> Index:
    if right == 0 or left == 0:
        return ZERO
    if right.terms:
        return _intern("floor_divide", left, right)
    divisor = right.constant
    whole, rest = (left - left.constant).multiples_of(right)
    whole, rest = whole + left.constant // divisor, rest + left.constant % divisor
    if not rest.within(INT64_RANGE):
        return _intern("floor_divide", left, right)
    low, high = rest.interval
    if low // divisor == high // divisor:
        return whole + low // divisor
    return whole + _intern("floor_divide", rest, right)


def _intern(kind: Kind, left: Index, right: Index) -> Index:
    atom = _compounds.get((kind, left, right))
    if atom is None:
        atom = _compounds[kind, left, right] = Compound(kind, left, right)
    return Index.of(atom)


def _apply(kind: Kind, left: int, right: int) -> int:
    if kind == "floor_divide":
        return left // right if right else 0
    return min(left, right) if kind == "minimum" else max(left, right)


def _compound_interval(kind: Kind, left: Interval, right: Interval) -> Interval:
    if kind == "floor_divide":
        divisors = (max(right[0], 0), max(right[0], 1), max(right[1], 1))
        ends = [_apply(kind, end, divisor) for end in left for divisor in divisors]
    else:
        ends = [_apply(kind, left[0], right[0]), _apply(kind, left[1], right[1])]
    return max(min(ends), INT64_RANGE[0]), min(max(ends), INT64_RANGE[1])


def _without(monomial: Monomial, factors: Monomial) -> Monomial | None:
    remaining = list(monomial)
    for atom in factors:
        if atom not in remaining:
            return None
        remaining.remove(atom)
    return tuple(remaining)


def _monomial_key(term: tuple[Monomial, int]) -> list[tuple[int, int]]:
    return [atom.order for atom in term[0]]


def _sort_key(index: Index) -> tuple[list[tuple[list[tuple[int, int]], int]], int]:
    return [(_monomial_key(term), term[1]) for term in index.terms], index.constant


def _collect(sums: dict[Monomial, int]) -> Index:
    constant = sums.pop((), 0)
    terms = [term for term in sums.items() if term[1]]
    if len(terms) > 1:
        terms.sort(key=_monomial_key, reverse=True)
    return Index(constant, tuple(terms))


def _atom_text(atom: Atom, name: Callable[[Var], str]) -> str:
    if isinstance(atom, Var):
        return name(atom)
    function = {"floor_divide": "div", "minimum": "min", "maximum": "max"}[atom.kind]
    return f"{function}({atom.left.text(name)}, {atom.right.text(name)})"
