"""Values that are known only by their ranges and slopes: the elements of arrays, and what loops carry.

A loop's carries start from the summaries of their first values, which are widened until one more trip keeps
within them. A carry that is accumulated is also bounded by its increment times the number of trips.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

from volte.analysis.intervals import EVERYTHING, INFINITY, UNIT, ZERO, Impossible, Span
from volte.analysis.slopes import forms
from volte.analysis.slopes.changes import Stretch
from volte.analysis.slopes.forms import Form, symbol
from volte.analysis.slopes.operations import Number, limits
from volte.analysis.slopes.search import Effort, Search
from volte.ir.values import BOOL, Scalar

MOST_WIDENINGS = 6
MOST_SPLITS = 8
"""For each summary."""


class Array:
    """An array, as a function from indices to elements. It has a value outside its bounds too."""

    def __init__(self, read: Callable[[tuple[Form, ...]], Number]) -> None:
        self.read = functools.cache(read)


Value = Number | Array


class Summary(NamedTuple):
    """For an array, of each of its cells."""

    range: Span
    slope: Span
    nan_range: Span = ZERO
    nan_slope: Span = ZERO

    @staticmethod
    def anything(type: Scalar, moves: bool) -> Summary:
        slope = EVERYTHING if moves else ZERO
        return Summary(limits(type), slope, UNIT if type.is_float else ZERO, slope)

    def unsteady(self) -> Summary:
        """With the same values, in any order."""
        return self._replace(slope=EVERYTHING, nan_slope=EVERYTHING)

    def number(self, type: Scalar) -> Number:
        value = symbol(self.range.clamp(UNIT) if type is BOOL else self.range, not type.is_float, self.slope)
        return Number(value).nan_also_if(symbol(self.nan_range.clamp(UNIT), True, self.nan_slope))

    def array(self, type: Scalar) -> Array:
        return Array(lambda at: (self.unsteady() if any(index.moves for index in at) else self).number(type))


class Layout(NamedTuple):
    type: Scalar
    rank: int | None
    """None for a scalar."""

    def value(self, summary: Summary) -> Value:
        return summary.number(self.type) if self.rank is None else summary.array(self.type)


Trip = Callable[[Sequence[Value]], tuple[Form, Sequence[Value]]]
"""From the carries to whether the loop goes on, and the next carries."""


class Summariser:
    def __init__(self, stretch: Stretch) -> None:
        self._stretch = stretch

    def bounds(self, form: Form) -> tuple[Span, Span]:
        """Its range and its slope."""
        values = Search(Effort(MOST_SPLITS, 0), 0).values(form, self._stretch.throughout)
        if values is None:
            raise Impossible
        slope = Search(Effort(MOST_SPLITS, 0), 0).slope(form, self._stretch) if form.moves else ZERO
        return values, slope or ZERO

    def summary(self, value: Value, layout: Layout) -> Summary:
        if isinstance(value, Array):
            value = value.read(tuple(symbol(Span(0, INFINITY), True) for _ in range(layout.rank or 0)))
        return Summary(*self.bounds(value.form), *self.bounds(value.is_nan))

    def loop(
        self, count: Form, initial: Sequence[Value], layouts: Sequence[Layout], trip: Trip, in_step: bool
    ) -> list[Value]:
        """The last carries. `in_step` says that each trip has the same indices in all runs that make it."""
        starts = summaries = list(map(self.summary, initial, layouts))
        for widenings in range(MOST_WIDENINGS):
            carries = list(map(Layout.value, layouts, summaries))
            proceed, following = trip(carries)
            found = list(map(self.summary, following, layouts))
            widen = _widened if widenings else Span.__or__
            wider = [Summary(*map(widen, old, new)) for old, new in zip(summaries, found, strict=True)]
            if wider == summaries:
                break
            summaries = wider
        else:
            return [layout.value(Summary.anything(layout.type, moves=True)) for layout in layouts]
        trips, extra_trips = self.bounds(forms.choice(count, count, forms.ZERO))
        exits = proceed != forms.ONE
        in_step = in_step and not (exits and (extra_trips != ZERO or self.bounds(proceed)[1] != ZERO))
        results = []
        for layout, start, summary, old, new in zip(
            layouts, starts, summaries, carries, following, strict=True
        ):
            if not in_step or extra_trips != ZERO:
                summary = summary.unsteady()
            if isinstance(old, Number) and isinstance(new, Number):
                gain, growth = self.bounds(new.form - old.form)
                made = trips | ZERO if exits else trips
                slope = start.slope + made * growth + extra_trips * gain if in_step else EVERYTHING
                summary = summary._replace(
                    range=summary.range & (start.range + made * gain), slope=summary.slope & slope
                )
            results.append(layout.value(summary))
        return results


def _widened(old: Span, new: Span) -> Span:
    """An end that moves goes to 0, and from there to infinity."""
    low = old.low if new.low >= old.low else 0 if new.low >= 0 else -INFINITY
    high = old.high if new.high <= old.high else 0 if new.high <= 0 else INFINITY
    return Span(low, high)
