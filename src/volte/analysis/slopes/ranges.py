"""The ranges of forms, under what is known of them: the domain, branch conditions and passed checks.

Facts about one monomial narrow it. Facts about several relate them: with `x - y` in [1, 5], the range of
`2*x - y` is that of `y` plus [2, 10]. Anything here may raise `Impossible`, if the facts contradict each other.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Iterator
from fractions import Fraction

from volte.analysis import intervals
from volte.analysis.intervals import (
    EVERYTHING,
    INFINITY,
    NONPOSITIVE,
    UNIT,
    Impossible,
    Span,
    absolute,
    point,
)
from volte.analysis.slopes import elementary
from volte.analysis.slopes.forms import ROUNDINGS, Atom, Form, Monomial, Symbol, node, number, order, ratio
from volte.analysis.slopes.polynomials import factored_range, respellings

DEEPEST_ELIMINATION = 3
MOST_RELATIONS = 3
"""That are tried at each step of an elimination."""
NEAREST = Span(-elementary.HALF, elementary.HALF)

Relation = tuple[Form, Span]


def attainable(form: Form, span: Span) -> Span:
    """The part of a span in which a form with evenly spaced values can lie."""
    if not form.atoms or not form.is_discrete:
        return span
    if form.spacing == 1 and isinstance(form.constant, int):
        return span.integers()
    offset = point(form.constant)
    return (span - offset).scale(ratio(1, form.spacing)).integers().scale(form.spacing) + offset


def side(gap: Form, positive: bool) -> Span:
    """Where a gap lies if it is positive, or if it is not. For a real number, both include 0."""
    if not positive:
        return NONPOSITIVE
    if gap.atoms and gap.is_discrete:
        return Span(gap.constant % gap.spacing or gap.spacing, INFINITY)
    return intervals.NONNEGATIVE


class Knowledge:
    def __init__(self) -> None:
        self._bounds: dict[Monomial, Span] = {}
        self._relations: dict[Monomial, tuple[Relation, ...]] = {}
        """By their leading monomial, the latest first."""
        self._positive: frozenset[Form] = frozenset()
        """What a closed span cannot say."""
        self._forget()

    def _forget(self) -> None:
        self._ranges: dict[Form, Span] = {}
        self._monomials: dict[Monomial, Span] = {(): point(1)}
        self._simplified: dict[Atom, Form] = {}

    def copy(self) -> Knowledge:
        other = Knowledge()
        other._bounds, other._relations = dict(self._bounds), dict(self._relations)
        other._positive = self._positive
        return other

    # Learning

    def suppose(self, gap: Form, positive: bool, closed: bool = False) -> None:
        """With `closed`, a positive gap is only taken not to be negative."""
        if not gap.atoms and (gap.constant > 0) != positive and not (closed and gap.constant == 0):
            raise Impossible
        self.assume(gap, side(gap, positive))
        if positive and not closed:
            self._positive |= {gap.normal}
            self._forget()

    def assume(self, form: Form, span: Span) -> None:
        known = self.box(form)
        if (narrowed := attainable(form, span & known)) == known:
            return
        lead, core = form.terms[form.leading], form - form.constant
        if len(core.terms) == 1:
            narrowed = (narrowed - point(form.constant)).scale(ratio(1, lead))
            self._bounds[form.leading] = narrowed
            self._forget()
            if len(form.leading) == 1:
                self._assume_operand(form.leading[0], narrowed)
            elif form.leading == form.leading[:1] * 2:
                self._assume_square(Form.of(form.leading[0]), narrowed)
            return
        relation = core.scale(ratio(1, lead)), (narrowed - point(form.constant)).scale(ratio(1, lead))
        others = dict(self._relations.get(form.leading, ()))
        relation = relation[0], relation[1] & others.pop(relation[0], EVERYTHING)
        self._relations[form.leading] = (relation, *others.items())
        self._forget()
        for monomial, coefficient in core.terms.items():
            term = Form({monomial: coefficient})
            self.assume(term, narrowed - self.box(form - term))

    def _assume_square(self, form: Form, span: Span) -> None:
        root, known = elementary.root(span), self.box(form)
        self.assume(form, root if known.low > -root.low else -root if known.high < root.low else root | -root)

    def _assume_operand(self, atom: Atom, span: Span) -> None:
        if atom.kind in ROUNDINGS:
            below, above = (
                elementary.rounding_error(atom.kind, absolute(end)) for end in (span.low, span.high)
            )
            self.assume(atom.operands[0], span + Span(below.low, above.high).scale(2))
        elif (error := self._discarded(atom)) is not None:
            self.assume(atom.operands[0], span + error)

    def _discarded(self, atom: Atom) -> Span | None:
        """The operand minus the result, for atoms that stay near their operand."""
        if atom.kind == "floor":
            operand = atom.operands[0]
            steps = math.lcm(*(c.denominator for c in operand.terms.values()))
            return Span(0, 1 - Fraction(1, steps)) if operand.is_discrete else UNIT
        if atom.kind in ROUNDINGS:
            return elementary.rounding_error(atom.kind, self.range(atom.operands[0]).magnitude)
        return NEAREST if atom.kind == "rint" else intervals.ZERO if atom.kind == "group" else None

    # Ranges

    def range(self, form: Form) -> Span:
        if len(form.terms) == 1 and (atom := form.atom) is not None:
            return self._monomial((atom,))
        if (span := self._ranges.get(form)) is None:
            span = self._eliminate(form, DEEPEST_ELIMINATION)
            if span.value is None and sum(map(len, form.terms)) > 1:
                for first, second in respellings(form, self.range):
                    span &= self._eliminate(first, 1) * self.box(second)
            span = self._ranges[form] = attainable(form, span)
        return span

    def box(self, form: Form) -> Span:
        """The range if nothing related the monomials."""
        total = intervals.ZERO
        for monomial, coefficient in form.terms.items():
            total += self._monomial(monomial).scale(coefficient)
        return total

    def relaxed(self, form: Form) -> Span:
        """The range if each atom could be any real number in its own range, whatever the others are."""
        return factored_range(form, self._independent)

    def range_where(self, form: Form, gap: Form, span: Span) -> Span | None:
        """The range where a gap lies in a span, if it can."""
        try:
            span = attainable(gap, span & self.range(gap))
            result = self.range(form)
            for factor in {ratio(form.terms[m], c) for m, c in gap.terms.items() if m and m in form.terms}:
                result &= span.scale(factor) + self.range(form - gap.scale(factor))
            return result
        except Impossible:
            return None

    def _eliminate(self, form: Form, depth: int) -> Span:
        span = self.box(form)
        if span.value is not None or not form.atoms:
            return span
        if len(form.terms) > 1 and any(len(monomial) > 1 for monomial in form.terms):
            span &= factored_range(form, self._monomial)
        if depth and len(form.terms) - (() in form.terms) > 1:
            for relation, values in itertools.islice(self._relations_for(form), MOST_RELATIONS):
                factor = ratio(form.terms[relation.leading], relation.terms[relation.leading])
                span &= values.scale(factor) + self._eliminate(form - relation.scale(factor), depth - 1)
        return span

    def _relations_for(self, form: Form) -> Iterator[Relation]:
        for monomial in sorted(form.terms, key=order, reverse=True):
            yield from self._relations.get(monomial, ())
            error = self._discarded(monomial[0]) if len(monomial) == 1 else None
            if error is not None and error != EVERYTHING:
                yield monomial[0].operands[0] - Form.of(monomial[0]), error

    def _independent(self, monomial: Monomial) -> Span:
        span = point(1)
        for atom, repeats in itertools.groupby(monomial):
            span *= self._monomial((atom,)) ** len(list(repeats))
        return span

    def _monomial(self, monomial: Monomial) -> Span:
        if (span := self._monomials.get(monomial)) is None:
            span = self._atom(monomial[0]) if len(monomial) == 1 else self._independent(monomial)
            if monomial in self._bounds:
                span &= self._bounds[monomial]
            span = self._monomials[monomial] = span.shortened()
        return span

    def _atom(self, atom: Atom) -> Span:
        if isinstance(atom, Symbol):
            return atom.range
        first = atom.operands[0]
        operand = self.range(first)
        match atom.kind:
            case "choice":
                if (truth := self.decide(first)) is not None:
                    return self.range(atom.operands[1 if truth else 2])
                then = self.range_where(atom.operands[1], first, side(first, True))
                otherwise = self.range_where(atom.operands[2], first, side(first, False))
                if (either := hull(then, otherwise)) is None:
                    raise Impossible
                return either
            case "group":
                return operand
            case "floor":
                return Span(intervals.floor(operand.low), intervals.floor(operand.high))
            case "rint":
                return (operand + NEAREST).integers()
            case "reciprocal":
                has_pole = operand.high == 0 and -first not in self._positive
                return EVERYTHING if has_pole else operand.reciprocal()
            case kind if kind in ROUNDINGS:
                return elementary.rounded(kind, operand)
        return elementary.image(atom, operand)

    # Rewriting

    def decide(self, gap: Form) -> bool | None:
        """Whether a gap is positive."""
        span = self.range(gap)
        if span.high <= 0:
            return False
        is_positive = span.low > 0 or gap.normal in self._positive or _is_sum_of_exponentials(gap)
        return True if is_positive else None

    def simplify(self, form: Form) -> Form:
        """A form that is equal wherever the facts hold, without the choices that they decide."""
        return form.rebuild(self._simplify_atom)

    def _simplify_atom(self, atom: Atom) -> Form:
        if (form := self._simplified.get(atom)) is None:
            form = self._simplified[atom] = self._simpler(atom)
        return form

    def _simpler(self, atom: Atom) -> Form:
        if atom.kind == "choice":
            truth = self.decide(atom.operands[0])
            if truth is None and (gap := self.simplify(atom.operands[0])) != atom.operands[0]:
                truth = self.decide(gap)
            if truth is not None:
                return self.simplify(atom.operands[1 if truth else 2])
        elif (value := self._monomial((atom,)).value) is not None:
            return number(value)
        operands = tuple(map(self.simplify, atom.operands))
        if atom.kind in ROUNDINGS and self._is_representable(atom.kind, operands[0]):
            return operands[0]
        if operands == atom.operands:
            return Form.of(atom)
        form = node(atom.kind, *operands)
        value = None if atom.kind == "choice" else self.box(form).value
        return form if value is None else number(value)

    def _is_representable(self, kind: str, form: Form) -> bool:
        steps = math.lcm(*(c.denominator for c in form.terms.values()))
        if not form.is_discrete or steps.bit_count() != 1 or steps > 2**100:
            return False
        return self.range(form).magnitude <= 1 / (steps * elementary.RELATIVE_ERROR[kind])


def _is_sum_of_exponentials(form: Form) -> bool:
    """Such a sum is positive, though its closed range may include 0."""
    return all(c > 0 for c in form.terms.values()) and all(atom.kind == "exp" for atom in form.atoms)


def hull(*spans: Span | None) -> Span | None:
    """None stands for a case that cannot occur."""
    result = None
    for span in spans:
        if span is not None:
            result = span if result is None else result | span
    return result
