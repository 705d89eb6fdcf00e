"""How a form changes with x, in one pass over its atoms. `search.py` sharpens this by splitting into cases.

For an integer x, the change is the difference between two runs, at x and at x + 1. For a float it is a
derivative, and the directions in which the value may jump.
"""

from __future__ import annotations

import copy

from volte.analysis import intervals
from volte.analysis.intervals import EVERYTHING, INFINITY, ZERO, Impossible, Span, point
from volte.analysis.slopes import elementary, forms
from volte.analysis.slopes.forms import ROUNDINGS, Atom, Form, Substitution, Symbol, symbol
from volte.analysis.slopes.ranges import Knowledge, hull, side

LONGEST_DERIVATIVE = 16
"""In terms. Of a longer one inside another function, only the range is kept."""


class Stretch:
    """What is known to hold while x moves."""

    def __init__(self, x: Symbol) -> None:
        self.x = x
        self.discrete = x.is_integer
        self.throughout = Knowledge()
        """Holds in each run, and for a float at every point between."""
        self.first = Knowledge() if self.discrete else self.throughout
        """Holds in the first run. Unlike the above, it knows that a second follows."""
        self.following = Substitution(_following)
        """Gives the form's value in the second run."""
        if self.discrete:
            self.first.assume(Form.of(x) + 1, x.range)

    def copy(self) -> Stretch:
        other = copy.copy(self)
        other.throughout = self.throughout.copy()
        other.first = self.first.copy() if self.discrete else other.throughout
        return other

    def suppose(self, gap: Form, positive: bool) -> None:
        # A stretch of floats includes its ends, where a gap that is positive inside may have reached 0.
        self.throughout.suppose(gap, positive, closed=gap.moves and not self.discrete)
        if self.discrete:
            self.first.suppose(gap, positive)
            if gap.moves:
                self.first.suppose(self.following(gap), positive)

    def part(self, span: Span) -> Stretch:
        """The stretch on which x starts in this span."""
        other = self.copy()
        other.first.assume(Form.of(self.x), span)
        if self.discrete:
            other.throughout.assume(Form.of(self.x), span + intervals.UNIT)
        return other

    def require(self, condition: Form) -> Form:
        """Learn from a condition that holds, and give what is left of it."""
        condition = forms.select(condition, forms.ONE, forms.ZERO)
        while (atom := (condition := self.throughout.simplify(condition)).atom) and atom.kind == "choice":
            gap, then, otherwise = atom.operands
            if forms.ZERO not in (then, otherwise):
                break
            self.suppose(gap, otherwise == forms.ZERO)
            condition = then + otherwise
        if condition == forms.ZERO:
            raise Impossible
        return condition


def _following(atom: Atom) -> Form | None:
    if isinstance(atom, Symbol):
        return Form.of(atom) + atom.step
    return None if atom.moves else Form.of(atom)


def change(form: Form, stretch: Stretch) -> Span:
    """For a float, a jump is an infinite slope."""
    return Differences(stretch).of(form) if stretch.discrete else Derivatives(stretch.throughout).of(form)


def _steepness(atom: Atom, operand: Span) -> Span:
    """The slopes of a smooth atom between any two values of its operand."""
    if atom.kind == "reciprocal":
        return EVERYTHING if _has_pole(atom, operand) else -(operand.reciprocal() ** 2)
    if _has_pole(atom, operand):
        return EVERYTHING
    function = elementary.function_of(atom)
    inside = symbol(operand.clamp(function.domain))
    slope = Knowledge().range(function.derivative(inside, forms.node(atom.kind, inside, *atom.operands[1:])))
    return slope if operand.within(function.domain) else slope | ZERO


def _has_pole(atom: Atom, operand: Span) -> bool:
    if atom.kind == "reciprocal":
        return 0 in operand and (operand.low < 0 or operand.high == 0)
    return atom.kind == "tan" and elementary.has_pole(operand)


class Differences:
    def __init__(self, stretch: Stretch) -> None:
        self._stretch = stretch
        self._known = stretch.throughout
        self._atoms: dict[Atom, Span] = {}
        self._steps: dict[Atom, Form] = {}

    def of(self, form: Form) -> Span:
        if not form.moves:
            return ZERO
        moving = [atom for atom in form.atoms if atom.moves]
        if all(len(monomial) <= 1 for monomial in form.terms):
            return sum((self._atom(atom).scale(form.terms[atom,]) for atom in moving), ZERO)
        by_mean_value = sum((self._known.relaxed(form.partial(a)) * self._atom(a) for a in moving), ZERO)
        stepped = form.rebuild(lambda atom: Form.of(atom) + self._step(atom))
        return by_mean_value & self._stretch.first.range(stepped - form)

    def _step(self, atom: Atom) -> Form:
        if isinstance(atom, Symbol):
            return atom.step
        if atom not in self._steps:
            self._steps[atom] = symbol(self._atom(atom), atom.is_integer) if atom.moves else forms.ZERO
        return self._steps[atom]

    def _atom(self, atom: Atom) -> Span:
        if (span := self._atoms.get(atom)) is None:
            values = self._known.range(Form.of(atom))
            span = self._rule(atom) & (values - values)
            span = self._atoms[atom] = (span.integers() if atom.is_integer else span).shortened()
        return span

    def _rule(self, atom: Atom) -> Span:
        if isinstance(atom, Symbol):
            return atom.slope
        if atom.kind == "choice":
            return self._choice(*atom.operands)
        step, operand = self.of(atom.operands[0]), self._known.range(atom.operands[0])
        if atom.kind == "group":
            return step
        if atom.kind == "floor":
            return Span(intervals.floor(step.low), intervals.ceil(step.high))
        if atom.kind == "rint":
            return (step + Span(-1, 1)) & step.signs
        if atom.kind in ROUNDINGS:
            return (step + elementary.rounding_error(atom.kind, operand.magnitude).scale(2)) & step.signs
        return _steepness(atom, operand) * step

    def _choice(self, gap: Form, then: Form, otherwise: Form) -> Span:
        step, above, below = self.of(gap), self.of(then), self.of(otherwise)
        result = above | below
        least = intervals.exact(side(gap, True).low)
        for sign, reach in ((1, step.high), (-1, -step.low)):
            if reach <= 0 or reach < least:
                continue
            # The gap changes sign between the runs, so in both it is within one step of 0.
            before = self._known.range_where(
                then - otherwise, gap, Span((point(least) - Span(0, reach)).low, 0)
            )
            after = self._known.range_where(then - otherwise, gap, Span(least, reach))
            if before is not None and after is not None:
                first, second = before.scale(sign) + above, after.scale(sign) + below
                if first.low <= second.high and second.low <= first.high:
                    result |= first & second
        return result


class Derivatives:
    def __init__(self, known: Knowledge) -> None:
        self._known = known
        self._derivatives: dict[Atom, Form] = {}
        self._jumps: dict[Atom, Span] = {}

    def of(self, form: Form) -> Span:
        return self._known.range(self.derivative(form)) + self.jumps(form)

    def derivative(self, form: Form) -> Form:
        """Wherever the form does not jump."""
        total = forms.ZERO
        for atom in form.atoms:
            if atom.moves:
                if atom not in self._derivatives:
                    self._derivatives[atom] = self._derivative(atom)
                total += form.partial(atom) * self._derivatives[atom]
        return total

    def _derivative(self, atom: Atom) -> Form:
        known, this = self._known, Form.of(atom)
        if atom.is_integer:
            return forms.ZERO
        if isinstance(atom, Symbol):
            return atom.step
        if atom.kind == "choice":
            gap, then, otherwise = atom.operands[0], *map(self.derivative, atom.operands[1:])
            if then == otherwise:
                return then
            sides = (known.range_where(form, gap, side(gap, form is then)) for form in (then, otherwise))
            return symbol(hull(*sides) or ZERO)
        operand = atom.operands[0]
        inner = self.derivative(operand)
        if len(inner.terms) > LONGEST_DERIVATIVE:
            inner = symbol(known.range(inner))
        if atom.kind == "group":
            return inner
        if atom.kind == "reciprocal":
            return -(this * this) * inner
        function = elementary.function_of(atom)
        if known.range(operand).within(function.domain):
            return forms.product(function.derivative(operand, this), inner)
        return symbol(_steepness(atom, known.range(operand))) * inner

    def jumps(self, form: Form) -> Span:
        """Reaches infinity in each direction in which the form may jump."""
        total = ZERO
        for atom in form.atoms:
            if atom.moves:
                if atom not in self._jumps:
                    is_fixed = self._known.range(Form.of(atom)).value is not None
                    self._jumps[atom] = ZERO if is_fixed else self._jump(atom).signs
                if self._jumps[atom] != ZERO:
                    total += self._known.relaxed(form.partial(atom)) * self._jumps[atom]
        return total

    def _jump(self, atom: Atom) -> Span:
        if isinstance(atom, Symbol):
            slope = atom.slope
            return slope if atom.is_integer else Span(-(slope.low == -INFINITY), int(slope.high == INFINITY))
        first = atom.operands[0]
        if atom.kind == "choice":
            return self.crossing(*atom.operands) + self.jumps(atom.operands[1]) + self.jumps(atom.operands[2])
        if atom.kind in ("floor", "rint"):
            return self.of(first)
        operand, jumps = self._known.range(first), self.jumps(first)
        if _has_pole(atom, operand):
            return EVERYTHING
        return jumps if atom.kind == "group" or jumps == ZERO else _steepness(atom, operand) * jumps

    def crossing(self, gap: Form, then: Form, otherwise: Form) -> Span:
        """The directions in which a choice may jump because its gap changes sign."""
        difference, direction = then - otherwise, self.of(gap)
        if direction == ZERO or difference.normal in (gap.normal, -gap.normal):
            # A minimum or a maximum jumps only when one of its sides does.
            return ZERO
        where = point(0) if self.jumps(gap) == ZERO else EVERYTHING
        return (self._known.range_where(difference, gap, where) or ZERO).signs * direction
