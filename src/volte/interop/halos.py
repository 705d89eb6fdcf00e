"""How many cells of its neighbours a chunk needs, so that a function gives the whole array's answer on it.

A chunk with its halo is the array with ends cut off, one at a time. So each end of each axis is a question of its
own, in the terms of `margins.py`: how far from the cut can a result differ? An end that is not cut needs nothing,
which is why borders come out as they do for the whole array, whatever the function does there.

Whatever cannot be shown to agree gets a margin that never holds. That only matters if it reaches a result or a
check further than a fixed distance from the cut: `out[0] = x[0]` is part of many a stencil.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from volte.analysis.accesses import guard_facts
from volte.errors import CompileError, Location
from volte.interop.margins import NEVER, Agreement, Margin, Margins, Prover, carried, merged
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.index import Atom, Index, combine
from volte.ir.nodes import Function, Op, Region
from volte.ir.types import Operand, shape_of
from volte.ir.values import Var

MOST_STEPS = 4096
"""Of a loop whose halo grows with each."""
MOST_ROUNDS = 16
"""For the halo of a loop of unknown length to stop growing."""

POSITION = "uses a position along the axis, or the axis's length, as a value"
FAR_READ = "reads cells that are not within a fixed distance of the one that it computes"
FAR_WRITE = "writes cells that are not within a fixed distance of those that it reads"
CHOICE = "depends on the position along the axis, or on the axis's length, and not only near the ends"
WHOLE_AXIS = "combines cells from the whole axis"
RESIZED = "makes an array whose size is not the axis's length plus a constant, or has that axis twice"
RECURRENCE = "carries values from one iteration to the next, so they may spread along the whole axis"
OPAQUE = "passes the whole axis to something that cannot be looked into"
REMEDY = (
    "give the array one chunk along that axis, or compute this outside the function and pass it in "
    "(positions as a Dask array, a total as a number)"
)


class Halo(NamedTuple):
    before: int
    after: int
    shortest: int
    """The function must be given at least so many cells."""
    places: list[tuple[int, int]]
    """For each result, which of its axes is this one, and how much longer it is."""


def halo(function: Function, size: Var, length: int, title: str) -> Halo:
    """`size` is the parameter for the axis's `length`, and `title` names the axis in messages."""
    start, end = (_Cut(function, size, length, title, drift) for drift in (1, 0))
    places = [start.place(result) for result in function.body.results]
    before = [start.final_reach(result) for result in function.body.results]
    after = [
        end.final_reach(result) - growth
        for result, (_, growth) in zip(function.body.results, places, strict=True)
    ]
    shortest = max(start.shortest, end.shortest)
    return Halo(max([start.checked, *before]), max([end.checked, *after]), shortest, places)


class _Resolved(NamedTuple):
    plain: Index
    """Equal to the original if the margins hold, and with the same drift everywhere."""
    drift: int
    margins: Margins


@dataclass(frozen=True)
class _Site:
    facts: Facts
    location: Location | None
    control: Margins
    """Under which both runs get here."""
    positions: tuple[Var, ...]
    """The enclosing indices that run along the axis."""

    def margin(self, index: Index, drift: int, cause: str, least: int = 0) -> Margins:
        return {Margin(index, drift, self.facts, cause, self.location, bool(self.positions)): least}

    def never(self, cause: str) -> Margins:
        return self.margin(NEVER, 1, cause)

    def adopted(self, margins: Margins) -> Margins:
        """Of a value that is used here. If it comes from outside, then only now is it known where it matters."""
        if not self.positions or all(margin.has_position for margin in margins):
            return margins
        return merged(
            *(
                {key if key.has_position else replace(key, facts=self.facts, has_position=True): least}
                for key, least in margins.items()
            )
        )


class _Cut:
    def __init__(self, function: Function, size: Var, length: int, title: str, drift: int) -> None:
        """`drift` is that of a position: 1 to cut the start, and 0 to cut the end."""
        self._size, self._length, self._title, self._drift = size, length, title, drift
        self._drifts = {size: 1}
        self._agreements: dict[Var, Agreement] = {}
        self._facts: dict[Region, Facts] = {}
        self._prover = Prover()
        self._top = _Site(guard_facts(function), None, {}, ())
        self.shortest = 1
        self.checked = 0
        """The reach that lets some chunk make each check as the whole array would."""
        self._run(function.body, self._top)

    # Answers

    def final_reach(self, result: Operand) -> int:
        agreement = self._of(result, self._top)
        self._require_length(agreement.margins, self._top)
        return agreement.reach

    def place(self, result: Operand) -> tuple[int, int]:
        self.final_reach(result)
        definition = result.definition if isinstance(result, Var) else None
        site = replace(self._top, location=definition.location if definition else None)
        axis, margins = self._axis(shape_of(result), site)
        self._require_length(margins, site)
        if axis is not None:
            growth = self._resolve(shape_of(result)[axis], site).plain - Index.of(self._size)
            if growth.value is not None:
                return axis, growth.value
        raise self._refusal("gives a result that does not lie along the axis", site.location)

    def _refusal(self, cause: str, location: Location | None) -> CompileError:
        return CompileError(f"this is no stencil along {self._title}: it {cause}", REMEDY, location)

    def _require_length(self, margins: Margins, site: _Site) -> None:
        """These margins belong to no cell, so they must hold for any chunk that is long enough."""
        for margin, least in margins.items():
            length = self._prover.reach(margin, least, Index.of(self._size), site.facts)
            if length is None or length > self._length:
                raise self._refusal(margin.cause, margin.location)
            self.shortest = max(self.shortest, length)

    # Integers

    def _resolve(self, index: Index, site: _Site) -> _Resolved:
        total, drift, margins = Index(index.constant), 0, []
        for monomial, coefficient in index.terms:
            term = Index(coefficient)
            for atom in monomial:
                factor = self._resolve_atom(atom, site)
                term, drift = term * factor.plain, drift + coefficient * factor.drift
                margins.append(factor.margins)
                if factor.drift and len(monomial) > 1:
                    return _Resolved(index, 0, site.never(POSITION))
            total += term
        return _Resolved(total, drift, merged(*margins))

    def _resolve_atom(self, atom: Atom, site: _Site) -> _Resolved:
        if isinstance(atom, Var):
            return _Resolved(Index.of(atom), self._drifts.get(atom, 0), self._known(atom).margins)
        left, right = self._resolve(atom.left, site), self._resolve(atom.right, site)
        margins = merged(left.margins, right.margins)
        if atom.kind == "floor_divide" and (left.drift or right.drift):
            return _Resolved(Index.of(atom), 0, site.never(POSITION))
        if left.drift == right.drift:
            return _Resolved(combine(atom.kind, left.plain, right.plain), left.drift, margins)
        low, high = sorted((left, right), key=lambda side: side.drift)
        chosen = low if atom.kind == "minimum" else high
        order = site.margin(high.plain - low.plain, high.drift - low.drift, FAR_READ)
        return _Resolved(chosen.plain, chosen.drift, merged(margins, order))

    def _comparison(self, name: str, difference: Index, site: _Site) -> Margins:
        """Far enough from the cut, the side that drifts more is the greater in both runs."""
        gap, drift, margins = self._resolve(difference, site)
        if not drift:
            return margins
        is_strict = name != ("less_equal" if drift > 0 else "less")
        return merged(margins, site.margin(gap if drift > 0 else -gap, abs(drift), CHOICE, is_strict))

    def _distance(self, place: Index, size: Index) -> Index:
        return place if self._drift else size - 1 - place

    # Values

    def _known(self, var: Var) -> Agreement:
        return self._agreements.get(var) or Agreement()

    def _of(self, operand: Operand, site: _Site) -> Agreement:
        if isinstance(operand, Index):
            _, drift, margins = self._resolve(operand, site)
            return Agreement(site.never(POSITION) if drift else margins)
        known = self._known(operand) if isinstance(operand, Var) else Agreement()
        return Agreement(site.adopted(known.margins), known.reach)

    def _margins(self, operands: Iterable[Operand], site: _Site) -> Margins:
        return merged(*(self._of(operand, site).margins for operand in operands))

    def _define(self, var: Var, agreement: Agreement) -> None:
        self._agreements.update(dict.fromkeys((var, *var.sizes), agreement))

    def _axis(self, shape: Sequence[Index], site: _Site) -> tuple[int | None, Margins]:
        """Which of these sizes is the axis's, and when the others agree."""
        sizes = [self._resolve(size, site) for size in shape]
        drifting = [axis for axis, size in enumerate(sizes) if size.drift]
        if len(drifting) > 1 or any(sizes[axis].drift != 1 for axis in drifting):
            return None, site.never(RESIZED)
        return (drifting[0] if drifting else None), merged(*(size.margins for size in sizes))

    def _passed(self, value: Operand, var: Var, site: _Site) -> Agreement:
        """For a variable that takes the value, perhaps with sizes of its own."""
        if var.sizes and self._axis(shape_of(value), site)[0] != self._axis(shape_of(var), site)[0]:
            return Agreement(site.never(RESIZED))
        return self._of(value, site) | Agreement(self._axis(shape_of(value), site)[1])

    def _cell(
        self, array: Var, indices: Sequence[Index], site: _Site, cause: str
    ) -> tuple[int | None, Margins]:
        """The array's axis, and when both runs mean the same cell."""
        axis, margins = self._axis(shape_of(array), site)
        for k, index in enumerate(indices):
            place = self._resolve(index, site)
            is_aligned = place.drift == (self._drift if k == axis else 0)
            margins = merged(margins, place.margins if is_aligned else site.never(cause))
        return axis, margins

    def _covered(self, margins: Margins, distance: Index, site: _Site) -> Agreement:
        """Of an array, one of whose cells agrees under these margins."""
        reach = 0
        for margin, least in margins.items():
            if (needed := self._prover.reach(margin, least, distance, site.facts)) is None:
                return Agreement(replace(self._top, location=margin.location).never(margin.cause))
            reach = max(reach, needed)
        return Agreement({}, reach)

    def _written(self, array: Var, indices: Sequence[Index], value: Operand, site: _Site) -> Agreement:
        axis, margins = self._cell(array, indices, site, FAR_WRITE)
        margins = merged(self._of(value, site).margins, margins)
        if axis is None:
            return self._known(array) | Agreement(margins)
        distance = self._distance(indices[axis], shape_of(array)[axis])
        return self._known(array) | self._covered(merged(margins, site.control), distance, site)

    # Ops

    def _run(self, region: Region, outer: _Site) -> None:
        for op in region.ops:
            site = replace(outer, location=op.location or outer.location)
            for var, agreement in zip(op.results, self._results(op, site), strict=True):
                self._define(var, agreement)

    def _results(self, op: Op, site: _Site) -> Sequence[Agreement]:
        match op:
            case nodes.Apply():
                return [Agreement(self._apply(op, site))]
            case nodes.Read():
                return [Agreement(self._read(op, site))]
            case nodes.Update():
                return [self._written(op.array, op.indices, op.value, site)]
            case nodes.Empty():
                return [Agreement(self._axis(shape_of(op.result), site)[1])]
            case nodes.Check():
                if not (op.is_guard and self._suits_any_shorter(op.condition, site)):
                    self._check(self._of(op.condition, site).margins, site)
                return []
            case nodes.Parallel():
                return self._parallel(op, site)
            case nodes.Branch():
                return self._branch(op, site)
            case nodes.Loop():
                return self._loop(op, site)
        if op.has_effect or isinstance(op, nodes.Commit):
            raise CompileError(
                "a stencil runs once for each chunk, and so cannot print, draw random numbers, call C or write "
                "to a global array",
                "do that outside the function, and pass the results in",
                site.location,
            )
        margins = self._margins(op.operands, site)
        for value in (*op.operands, *op.results):
            axis, shaped = self._axis(shape_of(value), site)
            margins = merged(margins, shaped if axis is None else site.never(OPAQUE))
        if op.can_fail:
            self._check(margins, site)
        return [Agreement(margins)] * len(op.results)

    def _apply(self, op: nodes.Apply, site: _Site) -> Margins:
        if op.name in ("less", "less_equal", "equal", "not_equal"):
            left, right = op.operands
            if isinstance(left, Index) and isinstance(right, Index):
                return self._comparison(op.name, right - left, site)
        return self._margins(op.operands, site)

    def _read(self, op: nodes.Read, site: _Site) -> Margins:
        array = self._of(op.array, site)
        axis, margins = self._cell(op.array, op.indices, site, FAR_READ)
        if axis is not None:
            place, size = (self._resolve(part[axis], site).plain for part in (op.indices, shape_of(op.array)))
            margins = merged(margins, site.margin(self._distance(place, size), 1, FAR_READ, array.reach))
        return merged(array.margins, margins)

    def _suits_any_shorter(self, condition: Operand, site: _Site) -> bool:
        """For a guard, which the whole array is known to pass."""
        op = condition.definition if isinstance(condition, Var) else None
        if not isinstance(op, nodes.Apply) or op.name not in ("less", "less_equal"):
            return False
        left, right = op.operands
        if not isinstance(left, Index) or not isinstance(right, Index):
            return False
        _, drift, margins = self._resolve(right - left, site)
        return drift < 0 and not margins

    def _check(self, margins: Margins, site: _Site) -> None:
        margins = merged(margins, site.control)
        for position in reversed(site.positions):
            agreement = self._covered(margins, self._distance(Index.of(position), Index.of(self._size)), site)
            if not agreement.margins:
                self.checked = max(self.checked, agreement.reach)
                return
        self._require_length(margins, site)

    def _inside(self, region: Region, space: Sequence[tuple[Var, Index]], site: _Site) -> _Site:
        if region not in self._facts:
            self._facts[region] = site.facts.child()
            for var, extent in space:
                self._facts[region].assume_below(var, extent)
        facts, control, positions = self._facts[region], site.control, site.positions
        for var, extent in space:
            count, drift, margins = self._resolve(extent, site)
            control = merged(control, margins if drift in (0, 1) else site.never(RESIZED))
            if drift == 1:
                # The whole array has further iterations, beyond the cut.
                self._drifts[var], positions = self._drift, (*positions, var)
                exists = replace(site, facts=facts).margin(self._distance(Index.of(var), count), 1, FAR_WRITE)
                control = merged(control, exists)
        return _Site(facts, site.location, control, positions)

    def _parallel(self, op: nodes.Parallel, site: _Site) -> Sequence[Agreement]:
        inside = self._inside(op.body, op.space, site)
        self._run(op.body, inside)
        axis, shaped = self._axis(op.extents, site)
        extents = Agreement(shaped)
        if isinstance(op, nodes.Scatter):
            enabled = self._of(op.enabled, inside).margins
            inside = replace(inside, control=merged(inside.control, enabled))
            written = self._written(op.array, op.indices, op.value, inside)
            if self._axis(shape_of(op.array), site)[0] is not None:
                return [written]
            return [written | extents | Agreement(enabled if axis is None else site.never(WHOLE_AXIS))]
        elements = [self._of(result, inside) for result in op.body.results]
        if axis is None:
            return [extents | element for element in elements]
        if isinstance(op, nodes.Reduce):
            return [Agreement(site.never(WHOLE_AXIS))] * len(elements)
        distance = self._distance(Index.of(op.body.parameters[axis]), op.extents[axis])
        return [extents | self._covered(element.margins, distance, inside) for element in elements]

    def _branch(self, op: nodes.Branch, site: _Site) -> Sequence[Agreement]:
        condition = self._of(op.condition, site)
        results = [Agreement()] * len(op.results)
        for truth, region in zip((True, False), op.regions, strict=True):
            if region not in self._facts:
                self._facts[region] = site.facts.child()
                self._facts[region].assume(op.condition, truth)
            inside = replace(site, facts=self._facts[region], control=merged(site.control, condition.margins))
            self._run(region, inside)
            triples = zip(results, region.results, op.results, strict=True)
            results = [other | self._passed(value, var, inside) for other, value, var in triples]
        # The writes to an array along the axis have each been covered, with the conditions that led to them.
        return [
            agreement if self._lies_along(var, site) and _updated(op, k) else agreement | condition
            for k, (var, agreement) in enumerate(zip(op.results, results, strict=True))
        ]

    def _lies_along(self, var: Var, site: _Site) -> bool:
        return self._axis(shape_of(var), site)[0] is not None

    def _loop(self, op: nodes.Loop, site: _Site) -> Sequence[Agreement]:
        inside = self._inside(op.body, [(op.index, op.count)], site)
        count, drift, margins = self._resolve(op.count, site)
        regions = [op.body, *(region for inner in op.body.walk() for region in inner.regions)]
        variables = frozenset[Var]().union(*(region.defined for region in regions))
        in_place = [self._lies_along(var, site) and bool(_updated(op, k)) for k, var in enumerate(op.carries)]
        counted = Agreement(site.never(RECURRENCE) if drift else margins)
        states = [self._passed(value, var, site) for value, var in zip(op.initial, op.carries, strict=True)]
        exits = site.never(RECURRENCE) if drift and op.exits_early else {}
        # A loop that is empty far from the cut may still write near it.
        steps = max(count.value, 1) if count.value is not None and count.value <= MOST_STEPS else None
        for step in range(MOST_ROUNDS + 2 if steps is None else steps):
            if steps is None and step == MOST_ROUNDS:
                spread = Agreement(replace(self._top, location=site.location).never(RECURRENCE))
                states = [state | spread for state in states]
            # An iteration sees what those before it left, and the whole array may have had more of them.
            seen = [state if kept else state | counted for state, kept in zip(states, in_place, strict=True)]
            for var, state in zip(op.carries, seen, strict=True):
                self._define(var, state)
            self._run(op.body, replace(inside, control=merged(inside.control, exits)))
            following = [self._passed(*pair, inside) for pair in zip(op.following, op.carries, strict=True)]
            before = states, exits
            exits = merged(exits, carried(self._of(op.proceed, inside).margins, variables))
            states = [
                state | Agreement(carried(new.margins, variables), new.reach)
                for state, new in zip(seen, following, strict=True)
            ]
            if (states, exits) == before:
                break
        ended = counted | Agreement(exits)
        return [state if kept else state | ended for state, kept in zip(states, in_place, strict=True)]


def _updated(op: Op, position: int) -> Operand | None:
    """The array from before the op that this result is, after writes in place."""
    if isinstance(op, nodes.Update | nodes.Scatter):
        return op.array
    if isinstance(op, nodes.Branch):
        first, second = (_origin(region.results[position], region) for region in op.regions)
        return first if first is second else None
    if isinstance(op, nodes.Loop) and _origin(op.following[position], op.body) is op.carries[position]:
        return op.initial[position]
    return None


def _origin(value: Operand | None, region: Region) -> Operand | None:
    while isinstance(value, Var) and value in region.defined and value not in region.parameters:
        assert value.definition is not None
        value = _updated(value.definition, value.definition.results.index(value))
    return value
