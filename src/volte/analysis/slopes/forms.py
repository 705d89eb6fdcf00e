"""The expressions that slopes are found for: polynomials with exact coefficients over shared atoms.

They differ from `Index` in standing for real numbers, and for everything that a scalar can be:

    abs(x)                  choice(x, x, -x)
    x // 4                  floor(x/4)
    uint8(x) + 200          x + 200 - 256*floor((x + 200)/256)
    a < b                   choice(b - a, 1, 0)

Every form has a value everywhere. Outside a function's domain it has the value at the nearest edge, and
the reciprocal and the logarithm of 0 are numbers beyond all others.
"""

from __future__ import annotations

import itertools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from fractions import Fraction
from functools import cached_property

from volte.analysis import intervals
from volte.analysis.intervals import Exact, Span, exact

ROUNDINGS = ("float32", "float64")
"""The kinds of atom that round their operand to a type."""

_serials = itertools.count()


class Atom:
    """`kind` applied to forms. Equal ones are identical.

    choice(gap, a, b)   `a` if `gap > 0`, else `b`
    group(a)            `a`, kept as one factor so that the signs of a product's factors stay visible
    power(a, p)         for a constant `p` that is positive and not whole
    floor, rint, reciprocal, the roundings, and the functions of `elementary.py`
    """

    __slots__ = ("__weakref__", "depth", "has_choice", "is_integer", "kind", "moves", "operands", "serial")

    def __init__(self, kind: str, operands: tuple[Form, ...]) -> None:
        self.kind = kind
        self.operands = operands
        self.serial = next(_serials)
        self.moves: bool = any(operand.moves for operand in operands)
        """Whether it may change with x."""
        self.depth: int = 1 + max((operand.depth for operand in operands), default=0)
        self.has_choice: bool = kind == "choice" or any(operand.has_choice for operand in operands)
        self.is_integer: bool = kind in ("floor", "rint") or (
            kind in ("choice", "group", *ROUNDINGS)
            and all(operand.is_integer for operand in operands[kind == "choice" :])
        )

    def __repr__(self) -> str:
        return f"{self.kind}({', '.join(map(repr, self.operands))})"


class Symbol(Atom):
    """A number of which only a range and a slope are known."""

    __slots__ = ("range", "slope", "step")

    def __init__(self, range: Span, is_integer: bool, slope: Span) -> None:
        super().__init__("symbol", ())
        self.range = range
        self.slope = slope
        self.is_integer = is_integer
        self.moves = slope != intervals.ZERO
        self.step: Form = symbol(slope, is_integer) if self.moves else ZERO
        """The slope as a form, so that it cancels where it should."""

    def __repr__(self) -> str:
        return f"s{self.serial}"


Monomial = tuple[Atom, ...]
"""Newest atom first. The empty one holds the constant."""


class Form:
    def __init__(self, terms: dict[Monomial, Exact]) -> None:
        self.terms = terms
        """No coefficient is zero."""

    @staticmethod
    def of(atom: Atom) -> Form:
        return Form({(atom,): 1})

    @staticmethod
    def sum(terms: Iterable[tuple[Monomial, Exact]]) -> Form:
        sums: dict[Monomial, Exact] = {}
        for monomial, coefficient in terms:
            sums[monomial] = exact(sums[monomial] + coefficient) if monomial in sums else coefficient
        return Form({monomial: coefficient for monomial, coefficient in sums.items() if coefficient})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Form) and self.terms == other.terms

    def __hash__(self) -> int:
        return self._hash

    def __repr__(self) -> str:
        return " + ".join("*".join(map(str, (c, *monomial))) for monomial, c in self.terms.items()) or "0"

    @cached_property
    def _hash(self) -> int:
        return hash(frozenset((monomial, c.numerator) for monomial, c in self.terms.items()))

    @cached_property
    def atoms(self) -> tuple[Atom, ...]:
        return tuple({atom: None for monomial in self.terms for atom in monomial})

    @cached_property
    def moves(self) -> bool:
        return any(atom.moves for atom in self.atoms)

    @property
    def has_choice(self) -> bool:
        return any(atom.has_choice for atom in self.atoms)

    @property
    def depth(self) -> int:
        return max((atom.depth for atom in self.atoms), default=0)

    @property
    def is_integer(self) -> bool:
        return all(c.denominator == 1 for c in self.terms.values()) and self.is_discrete

    @cached_property
    def is_discrete(self) -> bool:
        """Whether its values are evenly spaced."""
        return all(atom.is_integer for atom in self.atoms)

    @property
    def constant(self) -> Exact:
        return self.terms.get((), 0)

    @property
    def value(self) -> Exact | None:
        return None if self.atoms else self.constant

    @property
    def atom(self) -> Atom | None:
        """The atom, if the form is nothing else."""
        if len(self.terms) != 1:
            return None
        ((monomial, coefficient),) = self.terms.items()
        return monomial[0] if len(monomial) == 1 and coefficient == 1 else None

    @cached_property
    def leading(self) -> Monomial:
        return max(self.terms, key=order)

    @cached_property
    def spacing(self) -> Exact:
        """The greatest number of which all coefficients but the constant are whole multiples."""
        coefficients = [c for monomial, c in self.terms.items() if monomial]
        numerator = math.gcd(*(c.numerator for c in coefficients))
        return ratio(numerator, math.lcm(*(c.denominator for c in coefficients)))

    @cached_property
    def normal(self) -> Form:
        """The same form for all of its positive multiples."""
        return self.scale(ratio(1, self.spacing)) if self.atoms else self

    def scale(self, factor: Exact) -> Form:
        if factor == 1:
            return self
        return Form({monomial: exact(c * factor) for monomial, c in self.terms.items()}) if factor else ZERO

    def __add__(self, other: Form | Exact) -> Form:
        terms = other.terms if isinstance(other, Form) else {(): other}
        return Form.sum(itertools.chain(self.terms.items(), terms.items())) if terms else self

    def __neg__(self) -> Form:
        return Form({monomial: -c for monomial, c in self.terms.items()})

    def __sub__(self, other: Form | Exact) -> Form:
        return self + -other

    def __mul__(self, other: Form) -> Form:
        """Multiplied out. `product` keeps the factors."""
        if not other.atoms:
            return self.scale(other.constant)
        if not self.atoms:
            return other.scale(self.constant)
        return Form.sum(
            (tuple(sorted(first + second, key=lambda atom: -atom.serial)), exact(a * b))
            for first, a in self.terms.items()
            for second, b in other.terms.items()
        )

    def partial(self, atom: Atom) -> Form:
        """The derivative by one atom."""
        return Form(
            {
                without(monomial, (atom,)): c * monomial.count(atom)
                for monomial, c in self.terms.items()
                if atom in monomial
            }
        )

    def rebuild(self, replace: Callable[[Atom], Form]) -> Form:
        replaced = {atom: new for atom in self.atoms if (new := replace(atom)).atom is not atom}
        if not replaced:
            return self
        terms: list[tuple[Monomial, Exact]] = []
        for monomial, coefficient in self.terms.items():
            term = Form({tuple(atom for atom in monomial if atom not in replaced): coefficient})
            for atom in filter(replaced.__contains__, monomial):
                term = (product if len(term.terms) > MOST_MULTIPLIED_OUT else Form.__mul__)(
                    term, replaced[atom]
                )
            terms += term.terms.items()
        return Form.sum(terms)

    def walk(self) -> Iterator[Atom]:
        """Every atom at every depth, once."""
        pending, seen = list(self.atoms), set(self.atoms)
        while pending:
            yield (atom := pending.pop())
            for inner in (inner for operand in atom.operands for inner in operand.atoms):
                if inner not in seen:
                    seen.add(inner)
                    pending.append(inner)


MOST_MULTIPLIED_OUT = 16
HIGHEST_DEGREE = 16
ZERO, ONE = Form({}), Form({(): 1})
_atoms: weakref.WeakValueDictionary[tuple[str, tuple[Form, ...]], Atom] = weakref.WeakValueDictionary()


def order(monomial: Monomial) -> list[int]:
    return [atom.serial for atom in monomial]


def without(monomial: Monomial, factors: Monomial) -> Monomial:
    remaining = list(monomial)
    for atom in factors:
        if atom in remaining:
            remaining.remove(atom)
    return tuple(remaining)


def ratio(numerator: Exact, denominator: Exact) -> Exact:
    return numerator if denominator == 1 else exact(Fraction(numerator, denominator))


def number(value: Exact | float) -> Form:
    return Form({(): exact(value)}) if value else ZERO


def symbol(range: Span, is_integer: bool = False, slope: Span = intervals.ZERO) -> Form:
    return Form.of(Symbol(range, is_integer, slope)) if range.value is None else number(range.value)


def node(kind: str, *operands: Form) -> Form:
    """The canonical form of an atom."""
    first = operands[0]
    match kind:
        case "choice":
            if not first.atoms or operands[1] == operands[2]:
                return operands[1 if first.constant > 0 else 2]
            return _intern(kind, first.normal, *operands[1:])
        case "group" if len(first.terms) <= 1 and all(len(m) <= HIGHEST_DEGREE for m in first.terms):
            return first
        case "group":
            factor = first.spacing if first.terms[first.leading] > 0 else -first.spacing
            return _intern(kind, first.scale(ratio(1, factor))).scale(factor)
        case "floor":
            whole = Form({m: c for m, c in first.terms.items() if m and Form({m: c}).is_integer})
            whole += math.floor(first.constant)
            rest = first - whole
            return whole + _intern(kind, rest) if rest.atoms else whole
        case "rint" if first.is_integer:
            return first
        case "reciprocal" if first.value:
            return number(ratio(1, first.constant))
        case "reciprocal" if first.atoms:
            return _intern(kind, first.normal).scale(ratio(1, first.spacing))
    return _intern(kind, *operands)


def _intern(kind: str, *operands: Form) -> Form:
    atom = _atoms.get((kind, operands))
    if atom is None:
        atom = _atoms[kind, operands] = Atom(kind, operands)
    return Form.of(atom)


def choice(gap: Form, then: Form, otherwise: Form) -> Form:
    return node("choice", gap, then, otherwise)


def product(left: Form, right: Form) -> Form:
    return node("group", left) * node("group", right) if left.atoms and right.atoms else left * right


def select(condition: Form, then: Form, otherwise: Form) -> Form:
    """`condition` is 0 or 1. Its own choices become the result's, which shows what each side may assume."""
    done: dict[Form, Form] = {}

    def visit(part: Form) -> Form:
        if part not in done:
            if (atom := part.atom) is not None and atom.kind == "choice":
                gap, first, second = atom.operands
                done[part] = choice(gap, visit(first), visit(second))
            else:
                done[part] = choice(part, then, otherwise)
        return done[part]

    return then if then == otherwise else visit(condition)


class Substitution:
    """Replaces atoms at every depth. `replace` gives None for those that it leaves alone."""

    def __init__(self, replace: Callable[[Atom], Form | None] | Mapping[Atom, Form]) -> None:
        self._replace = replace.get if isinstance(replace, Mapping) else replace
        self._done: dict[Atom, Form] = {}

    def __call__(self, form: Form) -> Form:
        return form.rebuild(self._atom)

    def _atom(self, atom: Atom) -> Form:
        if atom not in self._done:
            new = self._replace(atom)
            if new is None:
                new = node(atom.kind, *map(self, atom.operands)) if atom.operands else Form.of(atom)
            self._done[atom] = new
        return self._done[atom]
