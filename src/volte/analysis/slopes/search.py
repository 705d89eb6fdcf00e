"""Sharpens bounds by splitting into cases: on each choice, and then on the domain of x.

    x if x > 2 else x - 1       slope 1 where x > 2, slope 1 where x <= 2, and a step of 2 where x crosses over

The work is limited, and whatever is left over keeps the bound that `changes.py` gives it.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from fractions import Fraction

from volte.analysis import intervals
from volte.analysis.intervals import INFINITY, ZERO, Exact, Impossible, Span, absolute, exact, point
from volte.analysis.slopes import forms
from volte.analysis.slopes.changes import Derivatives, Stretch, change
from volte.analysis.slopes.forms import Form, Substitution, Symbol
from volte.analysis.slopes.ranges import Knowledge, hull

TOLERANCE = Fraction(1, 200)
"""Bisection ends when a bound is this near a slope that was seen, as a share of the steepest seen."""
MOST_BISECTIONS = 32
"""For each end of the bound of each case."""
LONGEST_LEAP = 2**8
"""The most that a cut in an unbounded piece multiplies its finite end by."""
MOST_WHEN_UNBOUNDED = 5
"""Of those, the most that go to an infinite end whose sign is settled."""


@dataclass(slots=True)
class Effort:
    """What is left to spend."""

    splits: int = 200
    bisections: int = 200


class Search:
    def __init__(self, effort: Effort, rounding: Exact) -> None:
        self._effort = effort
        self._rounding = rounding
        """The relative error below which two sides of a choice count as meeting."""
        self.cases: list[tuple[Form, Stretch, Span]] = []
        """The forms at which the splitting ended, with their slopes. They cover all but single points."""

    def slope(self, form: Form, stretch: Stretch, conditions: Sequence[Form] = ()) -> Span | None:
        """The slope where all the conditions hold, or None if x has no room to move there."""
        try:
            stretch, conditions = _requiring(stretch, conditions)
            if stretch.throughout.range(Form.of(stretch.x)).value is not None:
                return None
            form = _moving_part(stretch.throughout.simplify(form))
            rough = change(form, stretch)
            if stretch.discrete and rough.value is None and not form.has_choice:
                rough &= stretch.first.range(stretch.following(form) - form)
            if rough.value is None and (gap := self._next_gap(form)) is not None:
                sharp = self._split(form, gap, stretch, conditions)
                return None if sharp is None else sharp & rough
            slope = rough if rough.value is not None else self._bisect(form, stretch, rough)
        except Impossible:
            return None
        self.cases.append((form, stretch, slope))
        return slope

    def values(self, form: Form, known: Knowledge) -> Span | None:
        """The range, or None if the facts contradict each other."""
        try:
            form = known.simplify(form)
            rough = known.range(form)
            if rough.value is not None or (gap := self._next_gap(form)) is None:
                return rough
            sides = (_supposing(known, gap, positive) for positive in (True, False))
            sharp = hull(*(self.values(form, case) for case in sides if case))
            return None if sharp is None else sharp & rough
        except Impossible:
            return None

    def _next_gap(self, form: Form) -> Form | None:
        """A gap to split on, which has no choices of its own."""
        if self._effort.splits <= 0 or not form.has_choice:
            return None
        self._effort.splits -= 1
        while True:
            atom = max((atom for atom in form.atoms if atom.has_choice), key=lambda a: (a.moves, -a.serial))
            form = atom.operands[0]
            if not form.has_choice:
                return form

    def _split(self, form: Form, gap: Form, stretch: Stretch, conditions: Sequence[Form]) -> Span | None:
        sides, result = [], None
        for positive in (True, False):
            try:
                known = _supposing(stretch.throughout, gap, positive)
                if known is None:
                    continue
                sides.append(known.simplify(form))
                staying = stretch.copy()
                staying.suppose(gap, positive)
            except Impossible:
                continue
            result = hull(result, self.slope(sides[-1], staying, conditions))
        if len(sides) < 2 or not gap.moves or result == intervals.EVERYTHING:
            return result
        if stretch.discrete:
            return hull(result, self._step_across(gap, sides[0], sides[1], stretch))
        return (result or ZERO) + self._jump_across(gap, sides[0], sides[1], stretch).signs

    def _step_across(self, gap: Form, then: Form, otherwise: Form, stretch: Stretch) -> Span | None:
        result, step = None, change(gap, stretch)
        for rises, before, after in ((True, otherwise, then), (False, then, otherwise)):
            if step.high <= 0 if rises else step.low >= 0:
                continue
            known = _supposing(stretch.first, gap, not rises)
            known = known and _supposing(known, stretch.following(gap), rises)
            if known:
                result = hull(result, self.values(stretch.following(after) - before, known))
        return result

    def _jump_across(self, gap: Form, then: Form, otherwise: Form, stretch: Stretch) -> Span:
        """Only the signs count."""
        derivatives = Derivatives(stretch.throughout)
        if derivatives.jumps(gap) != ZERO:
            # The gap may leap over 0, and either side may jump at that same point.
            return derivatives.jumps(forms.choice(gap, then, otherwise))
        joint, difference = stretch.throughout.copy(), then - otherwise
        try:
            joint.assume(gap, ZERO)
        except Impossible:
            return ZERO
        jump = self.values(_at_root(gap)(difference), joint)
        if jump is None or self._is_rounding(jump, difference, joint):
            return ZERO
        return jump * derivatives.of(gap)

    def _is_rounding(self, jump: Span, difference: Form, joint: Knowledge) -> bool:
        """Whether the sides differ by less than the error in their terms, as `0.1 * x` and `0.3` do at 3."""
        if jump == ZERO or jump.magnitude == INFINITY:
            return jump == ZERO
        terms = (joint.box(Form({monomial: c})) for monomial, c in difference.terms.items())
        return jump.magnitude <= self._rounding * max(max(term.low, -term.high, 0) for term in terms)

    def _bisect(self, form: Form, stretch: Stretch, rough: Span) -> Span:
        if self._effort.bisections <= 0:
            return rough
        pieces = {stretch.first.range(Form.of(stretch.x)): rough}
        seen: list[Span] = []

        @functools.cache
        def slope_on(piece: Span) -> Span | None:
            try:
                part = stretch.part(piece)
                is_point = piece.value is not None and not stretch.discrete
                simple = form if is_point else part.throughout.simplify(form)
                slope = change(simple, part)
                if stretch.discrete and slope.value is None:
                    slope &= part.first.range(part.first.simplify(part.following(simple) - simple))
                return slope & rough
            except Impossible:
                return None

        for sign in (1, -1):
            for tries in range(min(MOST_BISECTIONS, self._effort.bisections)):
                piece = min(pieces, key=lambda piece: pieces[piece].scale(sign).low)
                if piece.value is not None:
                    break
                cut = middle(piece, stretch.discrete)
                seen += filter(None, [slope_on(point(cut))])
                if _is_settled(pieces[piece].scale(sign), [slope.scale(sign) for slope in seen], tries):
                    break
                self._effort.bisections -= 1
                halves = Span(piece.low, cut), Span(cut + stretch.discrete, piece.high)
                del pieces[piece]
                pieces.update((half, slope) for half in halves if (slope := slope_on(half)))
                if not pieces:
                    raise Impossible
        return functools.reduce(Span.__or__, pieces.values())


def _requiring(stretch: Stretch, conditions: Sequence[Form]) -> tuple[Stretch, list[Form]]:
    """The stretch with what can be learnt from the conditions, and what is left of them."""
    stretch = stretch.copy() if conditions else stretch
    return stretch, [left for left in map(stretch.require, conditions) if left != forms.ONE]


def _supposing(known: Knowledge, gap: Form, positive: bool) -> Knowledge | None:
    case = known.copy()
    try:
        case.suppose(gap, positive)
        return None if case.decide(gap) is (not positive) else case
    except Impossible:
        return None


def _moving_part(form: Form) -> Form:
    return Form({monomial: c for monomial, c in form.terms.items() if any(atom.moves for atom in monomial)})


def _at_root(gap: Form) -> Substitution:
    """Rewrites forms for where the gap is 0, by solving for one of its atoms."""
    alone = [monomial[0] for monomial in gap.terms if len(monomial) == 1]
    if not alone:
        return Substitution({})
    atom = max(alone, key=lambda atom: (isinstance(atom, Symbol), atom.moves))
    return Substitution({atom: Form.of(atom) - gap.scale(forms.ratio(1, gap.terms[atom,]))})


def _is_settled(bound: Span, seen: Sequence[Span], tries: int) -> bool:
    """Whether more bisection is unlikely to raise the lower bound by much."""
    least = min((slope.low for slope in seen), default=INFINITY)
    if bound.low >= least:
        return True
    if not seen or bound.low < 0 <= least:
        return False
    if bound.low == -INFINITY:
        return tries >= MOST_WHEN_UNBOUNDED
    steepest = max(
        absolute(end) for slope in seen for end in (slope.low, slope.high) if absolute(end) < INFINITY
    )
    return least - bound.low <= TOLERANCE * steepest


def middle(piece: Span, discrete: bool) -> Exact:
    """Long spans are cut near their small end, where most functions do what is of interest."""
    if piece.low < 0 < piece.high:
        return 0
    near, far, sign = (piece.low, piece.high, 1) if piece.low >= 0 else (-piece.high, -piece.low, -1)
    leap = max(exact(near) * min(max(exact(near) // 16, 4), LONGEST_LEAP), 1)
    cut = sign * (leap if far > 16 * leap else exact(Fraction(exact(near) + exact(far), 2)))
    return exact(intervals.floor(cut)) if discrete else cut
