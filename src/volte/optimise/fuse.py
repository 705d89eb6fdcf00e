"""Fusion: computes the elements of a map where they are read, so that its array never exists.

    %a = map %i < %n: exp (read %x[%i])             %s = reduce add for %j < %n
    %s = reduce add for %j < %n: read %a[%j]          yield exp (read %x[%j])

Each region is surveyed backwards, so that when a map comes up, every *site* at which it would finally be
computed is known. It is inlined if computing it there costs less than storing it and loading it again.
"""

from __future__ import annotations

import dataclasses
import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from volte.analysis.accesses import Space, Takings, copied_array, space_of, users_in
from volte.analysis.cost import USUAL_COUNT, cost, size, usual
from volte.analysis.reliance import reliant_ops
from volte.ir import nodes
from volte.ir.index import Compound, Index
from volte.ir.nodes import Function, Op, Region
from volte.ir.notes import FUSED, note
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, Shape, shape_of
from volte.ir.values import Var
from volte.optimise.check_loops import join_checks
from volte.optimise.simplify import rebuild

STORING_COST = 5
"""Of an element of a temporary, beyond loading it. Most end up in cache, as rings or tiles."""
MOST_COPIED_OPS = 400
"""What inlining one map may add to the program."""
MOST_REPEATS_OF_A_TABLE = 4
LONGEST_CHAIN = 100
"""Of maps inlined into each other, each of which takes several Python frames."""
MOST_QUOTIENTS_AND_CLAMPS = 100
"""In the indices of one read, written out. Each reshape in a chain can double them."""
SHORT_LOOP = 4
"""A loop that is no longer counts as straight-line code."""


def fuse(function: Function) -> Function:
    """First what costs nothing, so that the second round weighs whole expressions and not single operations."""
    for may_repeat in (False, True):
        inlined: set[Op] = set()
        _Survey(function.body, inlined, reliant_ops(function.body), may_repeat)
        function = rebuild(function, _Inliner(inlined)) if inlined else function
        function = function if may_repeat else join_checks(function)
    moves = dict(_moves(function.body))
    return rebuild(function, _Moving(moves)) if moves else function


@dataclass(frozen=True, slots=True)
class _Site:
    """A place where an element is needed. Equal sites share one computation."""

    indices: Shape
    path: tuple[tuple[Op, int], ...] = ()
    """The ops around it, each with the number of its region."""
    space: Space = ()
    host: int = 0
    """The position, in the region being surveyed, of the op that holds it."""
    chain: int = dataclasses.field(default=0, compare=False)


class _Survey:
    """Decides about the maps of one region, and lists the sites of the arrays that are free in it."""

    def __init__(self, region: Region, inlined: set[Op], reliant: set[Op], may_repeat: bool) -> None:
        self._reliant = reliant
        self._may_repeat = may_repeat
        self._ops = region.ops
        self.sites: defaultdict[Var, dict[_Site, None]] = defaultdict(dict)
        self._taken = Takings(region)
        for position, op in reversed(list(enumerate(region.ops))):
            if isinstance(op, nodes.Read):
                self.sites[op.array][_Site(op.indices, host=position)] = None
            own = list({site: None for result in op.results for site in self.sites.pop(result, ())})
            inner = [_Survey(part, inlined, reliant, may_repeat).sites for part in op.regions]
            if isinstance(op, nodes.Map) and self._should_inline(op, position, own):
                inlined.add(op)
                self._pass_on(op, inner[0], own)
            else:
                self._host(op, position, inner)

    def _host(self, op: Op, position: int, inner: Sequence[dict[Var, dict[_Site, None]]]) -> None:
        for side, found in enumerate(inner):
            for array, sites in found.items():
                for site in sites:
                    path, space = ((op, side), *site.path), space_of(op) + site.space
                    self.sites[array][_Site(site.indices, path, space, position, site.chain)] = None

    def _pass_on(self, op: nodes.Map, inner: dict[Var, dict[_Site, None]], own: Sequence[_Site]) -> None:
        for outer in own:
            point = dict(zip(op.body.parameters, outer.indices, strict=True))
            for array, sites in inner.items():
                for site in sites:
                    indices = tuple(index.substitute(point) for index in site.indices)
                    path, space = outer.path + site.path, outer.space + site.space
                    self.sites[array][_Site(indices, path, space, outer.host, outer.chain + 1)] = None

    def _should_inline(self, op: nodes.Map, position: int, sites: Sequence[_Site]) -> bool:
        if not sites or any(result in self._taken for result in op.results):
            return False
        obstacle = self._obstacle(op, position, sites)
        if obstacle is not None and self._may_repeat:
            note(op.location, f"one intermediate is stored, because {obstacle}")
        elif obstacle is None and any(not isinstance(inner, nodes.Read) for inner in op.body.ops):
            note(op.location, FUSED)
        return obstacle is None

    def _obstacle(self, op: nodes.Map, position: int, sites: Sequence[_Site]) -> str | None:
        if max(site.chain for site in sites) >= LONGEST_CHAIN:
            return "the chain of them is too long"
        if any(_quotients_and_clamps(site.indices) > MOST_QUOTIENTS_AND_CLAMPS for site in sites):
            return "its positions would take too long to compute"
        if (len(sites) - 1) * max(size(op.body), 1) > MOST_COPIED_OPS:
            return "it is read in too many places"
        if op.can_fail and (obstacle := self._obstacle_to_checks(op, position, sites)):
            return obstacle
        if any(self._is_overwritten(array, position, site) for array in op.uses for site in sites):
            return "what it reads is overwritten before it is used"
        repeats, each = sum(_repeats(op, site) for site in sites), cost(op.body)
        if _has_long_loops(op.body):
            # On its own it is easier to schedule, and its array is small beside its work.
            return None if repeats < 0.5 else "each element is a loop of its own"
        if repeats > USUAL_COUNT and any(isinstance(inner, nodes.Branch) for inner in op.body.ops):
            # Loops over a window are too short to be split, so the tests of a border would not be free.
            return "its borders would be tested again and again"
        if self._may_repeat and repeats * each <= each + STORING_COST + repeats:
            return None
        if self._may_repeat and repeats <= MOST_REPEATS_OF_A_TABLE and _is_table_of_pairs(op, sites):
            return None
        return None if repeats <= 1 or each <= 1 else "its elements are read several times"

    def _obstacle_to_checks(self, op: nodes.Map, position: int, sites: Sequence[_Site]) -> str | None:
        complete = [site.host for site in sites if _meets_every_element(op, site)]
        if not complete:
            return "it has checks to make for elements that may not be read"
        if any(other.has_effect for other in self._ops[position : max(site.host for site in sites)]):
            return "its checks must come before an effect"
        if not self._reliant.isdisjoint(self._ops[position + 1 : min(complete) + 1]):
            return "its checks must come before an access that may rely on them"
        return None

    def _is_overwritten(self, array: Var, position: int, site: _Site) -> bool:
        """Whether reading the array as late as the site would take a copy of it."""
        taken = self._taken.next_after(array, position)
        # A scatter reads the array as it was, and finds its own way to do that.
        return taken < site.host or (
            taken == site.host and not isinstance(self._ops[site.host], nodes.Scatter)
        )


def _repeats(op: nodes.Map, site: _Site) -> float:
    """How often the site would compute the average element."""
    mentioned = frozenset().union(*(index.variables for index in site.indices))
    repeats = float(math.prod(usual(extent) for var, extent in site.space if var not in mentioned))
    oldest = min((var.order for var, _ in site.space), default=(math.inf, 0))
    for index, extent in zip(site.indices, op.extents, strict=True):
        if all(var.order < oldest for var in index.variables):
            repeats /= max(usual(extent), 1)
        repeats *= _overlap(index, dict(site.space))
    return repeats


def _overlap(index: Index, space: dict[Var, Index]) -> float:
    """How often the index takes each of its values: `i // 2` twice, `i + k` many times, `2 * i` half the time."""
    steps = [
        (monomial[0], coefficient)
        for monomial, coefficient in index.terms
        if len(monomial) == 1 and not monomial[0].variables.isdisjoint(space)
    ]
    if len(steps) == 1:
        atom, coefficient = steps[0]
        if isinstance(atom, Compound) and atom.kind == "floor_divide":
            return usual(atom.right)
        return 1 / abs(coefficient) if len(index.terms) == 1 else 1
    windows = sorted(usual(space[atom]) for atom, step in steps if isinstance(atom, Var) and abs(step) == 1)
    return math.prod(windows[:-1])


def _meets_every_element(op: nodes.Map, site: _Site) -> bool:
    """Whether the site would make every check that the map makes."""
    if not all(isinstance(host, nodes.Parallel) for host, _ in site.path):
        return False
    needed = [
        (index.atom, extent) for index, extent in zip(site.indices, op.extents, strict=True) if extent != 1
    ]
    present = [axis for axis in site.space if axis[1] != 1]
    return len(needed) == len(present) and set(needed) == set(present)


def _is_table_of_pairs(op: nodes.Map, sites: Sequence[_Site]) -> bool:
    """Whether the map is far larger than what it reads, and is read along both axes, so that no tile would do."""

    def long_axes(shape: Shape) -> int:
        return sum(usual(size) > SHORT_LOOP for size in shape)

    if any(long_axes(shape_of(var)) >= long_axes(op.extents) for var in op.uses) or long_axes(op.extents) < 2:
        return False
    return any(site.space and site.space[0][0] not in site.indices[0].variables for site in sites)


def _quotients_and_clamps(indices: Shape) -> int:
    compounds = (atom for index in indices for atom in index.atoms() if isinstance(atom, Compound))
    return sum(1 + _quotients_and_clamps((atom.left, atom.right)) for atom in compounds)


def _has_long_loops(region: Region) -> bool:
    return any(math.prod(usual(extent) for _, extent in space_of(op)) > SHORT_LOOP for op in region.walk())


class _Inliner(Rewriter):
    def __init__(self, inlined: set[Op]) -> None:
        super().__init__()
        self._inlined = inlined
        self._visits: dict[Op, object] = {}
        """A map inside an inlined one comes up again and again, each time with other free variables."""

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if op in self._inlined:
            self._visits[op] = object()
            return None
        source = op.array.definition if isinstance(op, nodes.Read) else None
        if not isinstance(source, nodes.Map) or source not in self._inlined:
            return super().rewrite(op)
        assert isinstance(op, nodes.Read)
        point = self.builder.tidy(self.indices(op.indices))
        key = (self._visits[source], point)
        values = self.builder.recall(key)
        if values is None:
            values = self.inline(source.body, point)
            self.builder.remember(key, values)
        return (values[source.results.index(op.array)],)


def _moves(region: Region) -> Iterator[tuple[Op, Var]]:
    """The maps that only copy a stored map's array, which nothing else wants, each with that array."""
    copies = {op: array for op in region.ops if (array := copied_array(op))}
    users = users_in(region) if copies else {}
    for op, array in copies.items():
        if (
            users[array] == {op}
            and isinstance(array.definition, nodes.Map)
            and array.definition in region.ops
        ):
            yield op, array
    for op in region.ops:
        for inner in op.regions:
            yield from _moves(inner)


class _Moving(Rewriter):
    def __init__(self, moves: dict[Op, Var]) -> None:
        super().__init__()
        self._moves = moves

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        return (self.operand(self._moves[op]),) if op in self._moves else super().rewrite(op)
