"""What passes and users can ask about a region."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from volte.analysis.intervals import EVERYTHING, UNIT, ZERO, Impossible, Span, float_above, float_below, point
from volte.analysis.slopes import elementary, forms
from volte.analysis.slopes.changes import Derivatives, Stretch
from volte.analysis.slopes.forms import Atom, Form, Symbol
from volte.analysis.slopes.operations import Number, limits
from volte.analysis.slopes.ranges import Knowledge
from volte.analysis.slopes.regions import Reader, Specialised
from volte.analysis.slopes.search import Effort, Search, middle
from volte.analysis.slopes.summaries import Summary, Value
from volte.ir.index import Index
from volte.ir.nodes import Region
from volte.ir.types import element_of, shape_of
from volte.ir.values import INT64, Var


@dataclass(frozen=True, slots=True)
class Question:
    """About one scalar result of a region. The inputs that are not mentioned may have any fixed value."""

    region: Region
    x: Var
    """A scalar parameter or free variable."""
    domain: Span = EVERYTHING
    result: int = 0
    slopes: Mapping[Var, Span] = field(default_factory=dict)
    """Of the other scalar inputs that move with x."""
    known: Mapping[Var, Any] = field(default_factory=dict)
    """The numbers and arrays that some inputs hold."""
    effort: Effort = field(default_factory=Effort)


def region_slope(question: Question) -> Span:
    """Contains `f(x + 1) - f(x)` for an integer x, or `df/dx` for a float, where no check fails."""
    try:
        return _answer(question, trust_checks=True)[0]
    except Impossible:
        return ZERO


def strict_direction(question: Question) -> int:
    """1 if the result strictly increases over the whole domain, -1 if it strictly decreases, else 0.

    So where this is not 0, `f(x) = y` has at most one root, but for rounding. Checks are not relied on.
    """
    try:
        slope, search = _answer(question, trust_checks=False)
        direction = 1 if slope.low >= 0 else -1 if slope.high <= 0 else 0
        if search is None or not direction or not search.cases:
            return 0
        if element_of(question.x).is_float:
            is_strict = all(
                0 not in slope or _is_never_flat(form, case) for form, case, slope in search.cases
            )
            return direction if is_strict else 0
        return 0 if 0 in slope else direction
    except Impossible:
        return 0


def _answer(question: Question, trust_checks: bool) -> tuple[Span, Search | None]:
    type = element_of(question.x)
    stretch = Stretch(Symbol(_reach(question), not type.is_float, point(1)))
    reader = Reader(stretch)
    given: dict[Var, Value] = {question.x: Number(Form.of(stretch.x))}
    for var, slope in question.slopes.items():
        other = element_of(var)
        if stretch.discrete and not other.is_float:
            slope = slope.integers()
        given[var] = Summary(limits(other), slope, UNIT if other.is_float else ZERO).number(other)
    for var, value in question.known.items():
        given[var] = reader.known(value, element_of(var))
        for size in var.sizes:
            given[size] = reader.known(value.shape[shape_of(var).index(Index.of(size))], INT64)
    try:
        result = reader.read(question.region, given, trust_checks)[question.result]
    except Specialised:
        return EVERYTHING, None
    assert isinstance(result, Number)
    rounding = elementary.RELATIVE_ERROR[type.dtype.name] if type.is_float else 0
    is_number = forms.select(result.is_nan, forms.ZERO, forms.ONE)
    if is_number.moves:
        # To become NaN is to jump, but a result that is NaN for every x has no slope to bound.
        search = Search(dataclasses.replace(question.effort), rounding)
        if search.slope(is_number, stretch, reader.conditions) not in (ZERO, None):
            return EVERYTHING, None
    search = Search(dataclasses.replace(question.effort), rounding)
    return search.slope(result.form, stretch, [is_number, *reader.conditions]) or ZERO, search


def _reach(question: Question) -> Span:
    """The values that x takes, the one after the domain's last included."""
    domain, type = question.domain, element_of(question.x)
    if not type.is_float:
        values = Span(*question.x.interval) if type is INT64 else limits(type)
        return (domain.integers() + UNIT) & values
    if domain.value is None:
        return domain
    # A derivative at one point needs its surroundings.
    return Span.of(
        math.nextafter(float_below(domain.low), -math.inf), math.nextafter(float_above(domain.high), math.inf)
    )


def _is_never_flat(form: Form, stretch: Stretch) -> bool:
    """A function that has a power series around each point is flat on no interval unless it is constant."""
    x = Form.of(stretch.x)
    known, values = Knowledge(), stretch.throughout.range(x)
    known.assume(x, values)
    if Derivatives(known).jumps(form) != ZERO:
        return False
    if not all(_is_analytic(atom, stretch.x, known) for atom in form.walk() if atom.moves):
        return False
    # Two points, since the first is often the 0 at which `x**3` is level.
    first = middle(values, discrete=False)
    for sample in (first, middle(Span(first, values.high), discrete=False)):
        at_sample = known.copy()
        at_sample.assume(x, point(sample))
        if 0 not in Derivatives(at_sample).of(form):
            return True
    return False


def _is_analytic(atom: Atom, x: Symbol, known: Knowledge) -> bool:
    """Between the ends of the range of x."""
    if atom is x or atom.kind == "group":
        return True
    if atom.kind not in ("reciprocal", "power", *elementary.FUNCTIONS):
        return False
    operand = atom.operands[0]
    values = known.range(operand)
    function = None if atom.kind == "reciprocal" else elementary.function_of(atom)
    if function and not values.within(function.domain):
        return False
    singular = function.steep_at if function else (0,)
    # A linear operand reaches the ends of its range only where x does.
    if all(other is x or not other.moves for other in operand.atoms) and operand.partial(x).value:
        return not any(values.low < place < values.high for place in singular)
    return not any(place in values for place in singular)
