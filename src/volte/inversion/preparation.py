"""Puts a program into the form that the scheduler needs, without changing what it computes.

    yield 3*%x + 1                               %a = multiply %x, 3;  %b = add %a, 1;  yield %b
    select %c, (exp %x), (add %x, 1)             branch %c: exp %x, else: add %x, 1

Afterwards an integer that depends on the unknowns is a plain variable wherever it is a value, and every array
that depends on them has a shape that does not.
"""

from __future__ import annotations

import itertools
from collections import defaultdict
from collections.abc import Sequence

from volte.analysis.accesses import copied_array, has_loops
from volte.errors import CompileError, Failure, NoSolution
from volte.inversion.dependence import Dependents, dependents
from volte.inversion.nests import NestsAsMaps, updates_behind
from volte.inversion.totality import Selection
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.index import Atom, Compound, Index
from volte.ir.nodes import Function, Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import (
    Operand,
    Shape,
    StackType,
    as_indices,
    element_of,
    fresh,
    is_array,
    open_axes,
    shape_of,
    variables_of,
)
from volte.ir.values import INT64, TRUE, Var
from volte.optimise.inlining import inline_calls
from volte.optimise.silencing import silenced
from volte.optimise.simplify import rebuild, simplify_region

LONGEST_CHAIN = 24
"""Of maps that are merged into a select."""
MOST_BITS, MOST_UNROLLED_OPS = 64, 600
SHAPE_CHANGES = Failure(
    NoSolution, "a loop can be inverted only if its arrays keep their size, but {} becomes {}"
)


def normalise(region: Region, facts: Facts) -> Region:
    """Simplify, fix the shapes of loop states, and bring what feeds a select into its map."""
    region = inline_calls(silenced(region, "an inverse cannot undo that"), facts)
    region = simplify_region(region, facts)
    region = rebuild(Function("", region), _Normaliser(Builder(facts), region)).body
    if any(isinstance(op, nodes.Update) for op in region.walk()):
        region = rebuild(Function("", region), NestsAsMaps(Builder(facts), region)).body
    varying = dependents(region.ops, region.parameters)
    for op in region.walk():
        if isinstance(op, nodes.Call) and op in varying:
            raise CompileError("cannot invert a recursive function", "write it as a loop", op.location)
        for var in op.results:
            if isinstance(var.type, StackType) and var in varying:
                raise CompileError(
                    "cannot invert code that grows a list", "fill an array instead", op.location
                )
            if (var in varying and var.sizes) or not varying.isdisjoint(variables_of(shape_of(var))):
                cause = "cannot invert this: the size of its result is not known beforehand"
                raise CompileError(cause, "keep the arrays that depend on unknowns at one size", op.location)
    return region


def with_loops_over_bits_unrolled(region: Region, facts: Facts) -> Region | None:
    """None if there is no such loop. Their steps may lose bits that the loop as a whole does not."""
    varying = dependents(region.ops, region.parameters)
    loops = {op for op in region.walk() if _is_loop_over_bits(op) and not varying.isdisjoint(op.results)}
    return rebuild(Function("", region), _Unroller(Builder(facts), loops)).body if loops else None


def _is_loop_over_bits(op: Op) -> bool:
    if not isinstance(op, nodes.Loop) or op.exits_early or op.count.value not in range(MOST_BITS + 1):
        return False
    is_in_integers = all(not is_array(carry) and element_of(carry).is_integer for carry in op.carries)
    return (
        is_in_integers
        and not has_loops(op.body)
        and op.count.constant * len(list(op.body.walk())) <= MOST_UNROLLED_OPS
    )


class _Unroller(Rewriter):
    def __init__(self, builder: Builder, loops: set[Op]) -> None:
        super().__init__(builder)
        self._loops = loops

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if not isinstance(op, nodes.Loop) or op not in self._loops:
            return super().rewrite(op)
        return self.unroll(op, op.count.constant)


def _is_select(op: Op) -> bool:
    return isinstance(op, nodes.Apply) and op.name == "select"


def _selects_between_unknowns(op: Op, varying: Dependents) -> bool:
    return _is_select(op) and not any(varying.isdisjoint(operand.variables) for operand in op.operands[1:])


class _Normaliser(Rewriter):
    def __init__(self, builder: Builder, region: Region) -> None:
        super().__init__(builder)
        self._varying = dependents(region.ops, region.parameters)
        self._merged: dict[Var, nodes.Map] = {}
        for inner in (region, *(part for op in region.walk() for part in op.regions)):
            self._find_merged(inner)

    def _find_merged(self, region: Region) -> None:
        """The maps that only selects use, directly or through other such maps."""
        depths: defaultdict[Var, int] = defaultdict(int)
        depths.update(dict.fromkeys(variables_of(region.results), LONGEST_CHAIN))
        for op in reversed(region.ops):
            depth = LONGEST_CHAIN
            if isinstance(op, nodes.Map) and len(op.results) == 1 and op.result in self._varying:
                plain = not op.can_fail and not any(inner.regions for inner in op.body.ops)
                if plain and depths[op.result] < LONGEST_CHAIN:
                    self._merged[op.result], depth = op, depths[op.result] + 1
                elif any(_selects_between_unknowns(inner, self._varying) for inner in op.body.ops):
                    depth = 0
            for var in op.uses:
                depths[var] = max(depths[var], depth)

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Map) and not self._merged.keys().isdisjoint(op.results):
            return None
        if isinstance(op, nodes.Read) and op.array in self._merged:
            key = (op.array, self.indices(op.indices))
            values: Sequence[Operand] = self.builder.recall(key) or self.inline(
                self._merged[op.array].body, key[1]
            )
            self.builder.remember(key, values)
            return values
        if (original := copied_array(op)) and original in self._varying and original not in self._merged:
            # What is learned of a part of the copy then holds for the original too.
            return (self.operand(original),)
        if isinstance(op, nodes.Scatter) and op.result in self._varying and self._is_masked(op):
            return (self._as_map(op),)
        if isinstance(op, nodes.Scatter) and self._broadcasts(op):
            return (self._with_values_first(op),)
        if isinstance(op, nodes.Branch) and (sunk := self._with_writes_after(op)):
            return sunk
        if isinstance(op, nodes.Loop) and op not in self._varying:
            fixed = [
                k for k, carry in enumerate(op.carries) if carry in self._varying and self._settles(op, k)
            ]
            if fixed:
                return self._with_fixed_shapes(op, fixed)
        if isinstance(op, nodes.Branch) and op not in self._varying:
            sides = zip(op.results, op.regions[0].results, op.regions[1].results, strict=True)
            shapes = {
                var: (shape_of(a), shape_of(b)) for var, a, b in sides if var.sizes and var in self._varying
            }
            sizes = variables_of(size for pair in shapes.values() for shape in pair for size in shape)
            if shapes and all(arm.defined.isdisjoint(sizes) for arm in op.regions):
                return self._with_selected_shapes(op, shapes)
        return super().rewrite(op)

    def _is_masked(self, op: nodes.Scatter) -> bool:
        is_whole = op.indices == tuple(map(Index.of, op.body.parameters)) and self.builder.facts.same_shape(
            self.indices(op.extents), self.indices(shape_of(op.array))
        )
        return is_whole and op.enabled != TRUE

    def _as_map(self, op: nodes.Scatter) -> Operand:
        builder, array = self.builder, self.operand(op.array)

        def element(*point: Index) -> Operand:
            old = builder.read(array, point)
            enabled, value = self.inline(op.body, point)[:2]
            return builder.select(
                enabled, builder.apply(op.operator, old, value) if op.operator else value, old
            )

        return builder.map(shape_of(array), element)

    def _broadcasts(self, op: nodes.Scatter) -> bool:
        """Whether a plain write repeats the unknowns that it reads along one of its axes."""
        reads = [read for read in op.body.ops if isinstance(read, nodes.Read) and read.array in self._varying]
        is_plain = (
            op.unique
            and op.enabled == TRUE
            and op.body.defined & variables_of(op.indices) == set(op.body.parameters)
        )
        mentioned = variables_of(index for read in reads for index in read.indices)
        return bool(is_plain and reads and mentioned & op.body.defined < set(op.body.parameters))

    def _with_values_first(self, op: nodes.Scatter) -> Operand:
        builder, extents = self.builder, self.indices(op.extents)
        values = builder.map(extents, lambda *point: self.inline(op.body, point)[1])

        def write(*point: Index) -> tuple[Shape, Operand]:
            self.bind(op.body.parameters, point)
            return self.indices(op.indices), builder.read(values, point)

        return builder.scatter(self.operand(op.array), extents, write, op.operator, unique=True)

    def _with_writes_after(self, op: nodes.Branch) -> Sequence[Operand] | None:
        """Where both arms write the same cells, the branch yields the values, and they are written after it."""
        writes = [[updates_behind(result, arm) for result in arm.results] for arm in op.regions]
        cells = [[(base, [write.indices for write in chain]) for base, chain in side] for side in writes]
        inner = frozenset().union(*(arm.defined for arm in op.regions))
        moved = [
            k
            for k, (base, places) in enumerate(cells[0])
            if places
            and op.results[k] in self._varying
            and cells[1][k] == (base, places)
            and inner.isdisjoint(variables_of((base, *itertools.chain(*places))))
        ]
        if not moved:
            return None

        def arm(side: int) -> Sequence[Operand]:
            results = self.inline(op.regions[side])
            written = self.operands(write.value for k in moved for write in writes[side][k][1])
            return *written, *(result for k, result in enumerate(results) if k not in moved)

        values = iter(self.builder.branch(self.operand(op.condition), lambda: arm(0), lambda: arm(1)))
        arrays = {k: self.operand(cells[0][k][0]) for k in moved}
        for k in moved:
            for place in cells[0][k][1]:
                arrays[k] = self.builder.update(arrays[k], self.indices(place), next(values))
        return [arrays[k] if k in moved else next(values) for k in range(len(op.results))]

    def _with_selected_shapes(
        self, op: nodes.Branch, shapes: dict[Var, tuple[Shape, Shape]]
    ) -> Sequence[Operand]:
        """Compute the sizes before the branch, where a backward step can know them."""
        builder, condition = self.builder, self.operand(op.condition)
        selected = {
            var: as_indices(
                builder.select(condition, *pair) for pair in zip(*map(self.indices, sides), strict=True)
            )
            for var, sides in shapes.items()
        }

        def arm(region: Region) -> Sequence[Operand]:
            results = dict(zip(op.results, self.inline(region), strict=True))
            copies = {
                var: builder.map(selected[var], lambda *at: builder.read(results[var], at))
                for var in selected
            }
            for var, shape in selected.items():
                # These always hold. They tell the scheduler so.
                for size, actual in zip(shape, shape_of(results[var]), strict=True):
                    builder.check(builder.apply("equal", size, actual), SHAPE_CHANGES, size, actual)
            return list((results | copies).values())

        return builder.branch(condition, lambda: arm(op.regions[0]), lambda: arm(op.regions[1]))

    def _settles(self, op: nodes.Loop, position: int) -> bool:
        """Whether an open carry gets the same shape from every step, and so may well start with that shape."""
        carry = op.carries[position]
        return bool(carry.sizes) and variables_of(shape_of(op.following[position])).isdisjoint(
            op.body.defined
        )

    def _with_fixed_shapes(self, op: nodes.Loop, fixed: Sequence[int]) -> Sequence[Operand]:
        builder = self.builder
        count, initial = self.indices((op.count,))[0], self.operands(op.initial)
        with builder.inside(builder.scope((count,))) as scope:
            carries = [
                scope.parameter(fresh(value.type, () if k in fixed else open_axes(op.carries[k])))
                for k, value in enumerate(initial)
            ]
            results = self.inline(op.body, (Index.of(scope.parameters[0]), *carries))
            for k in fixed:
                for before, after in zip(shape_of(initial[k]), shape_of(results[k + 1]), strict=True):
                    builder.check(builder.apply("equal", before, after), SHAPE_CHANGES, before, after)
            body = scope.close(results)
        return builder.emit_loop(count, initial, body)


def expose_equations(region: Region, unknowns: Sequence[Var]) -> Region:
    """Give each integer operation on unknowns its own op, and each arm of a select its own region.

    The builder would undo both, so this works on the ops themselves and keeps their variables.
    """
    varying = dependents(region.ops, unknowns)
    return _Unfolder(varying).region(region, len(region.results))


class _Unfolder:
    def __init__(self, varying: Dependents) -> None:
        self._varying = varying
        self._unfolded: dict[Index, Index] = {}
        self._ops: list[Op] = []
        self._at: Op = Op((), ())

    def region(self, region: Region, values: int) -> Region:
        """Only the first `values` results are values; the others are places."""
        for op in region.ops:
            self._at = op
            count = 2 if isinstance(op, nodes.Scatter) else None
            regions = [
                _Unfolder(self._varying).region(part, count or len(part.results)) for part in op.regions
            ]
            places = len(op.operands)
            if isinstance(op, nodes.Update) or (isinstance(op, nodes.Read) and op.array in self._varying):
                places -= len(op.indices)
            operands = (*map(self._value, op.operands[:places]), *op.operands[places:])
            self._ops.append(
                op.replace(operands, None, regions) if regions or operands != op.operands else op
            )
        results = (*map(self._value, region.results[:values]), *region.results[values:])
        return _with_arms(Region(region.parameters, tuple(self._ops), results), self._varying)

    def _value(self, operand: Operand) -> Operand:
        return self._index(operand) if isinstance(operand, Index) else operand

    def _index(self, index: Index) -> Index:
        if self._varying.isdisjoint(index.variables) or isinstance(index.atom, Var):
            return index
        if index not in self._unfolded:
            self._unfolded[index] = self._unfold(index)
        return self._unfolded[index]

    def _unfold(self, index: Index) -> Index:
        atoms = [atom for atom in index.atoms() if not self._varying.isdisjoint(atom.variables)]
        atom = max(atoms, key=lambda atom: atom.order)
        factor, rest = index.split(atom)
        term = None
        if isinstance(atom, Compound) and atom.kind == "floor_divide":
            # The algebra spells a remainder as `x - m * (x // m)`, which uses x twice.
            times, left_over = (-factor).multiples_of(atom.right)
            others = rest - times * atom.left
            if left_over == 0 and self._varying.isdisjoint(others.variables & atom.variables):
                term, factor, rest = self._apply("remainder", atom.left, atom.right), times, others
        term = term or self._atom(atom)
        term = term if factor == 1 else self._apply("multiply", term, factor)
        return term if rest == 0 else self._apply("add", term, rest)

    def _atom(self, atom: Atom) -> Index:
        if isinstance(atom, Var):
            return Index.of(atom)
        if Index.of(atom) not in self._unfolded:
            self._unfolded[Index.of(atom)] = self._apply(atom.kind, atom.left, atom.right)
        return self._unfolded[Index.of(atom)]

    def _apply(self, name: str, *operands: Index) -> Index:
        op = nodes.Apply(name, [self._index(operand) for operand in operands], Var(INT64))
        op.location = self._at.location
        self._ops.append(op)
        self._varying.add(op.result)
        return Index.of(op.result)


def _with_arms(region: Region, varying: Dependents) -> Region:
    """Turn selects between unknowns into branches, each arm with the scalar ops that only it uses."""
    if not any(isinstance(op, Selection) or _selects_between_unknowns(op, varying) for op in region.ops):
        return region
    main: list[Op] = []
    homes: dict[Var, list[Op]] = dict.fromkeys(variables_of(region.results), main)
    arms: dict[Op, tuple[list[Op], list[Op]]] = {}

    def used_in(home: list[Op], variables: frozenset[Var]) -> None:
        for var in variables:
            if homes.setdefault(var, home) is not home:
                homes[var] = main

    for op in reversed(_group_selects(region.ops, varying)):
        movable = isinstance(op, nodes.Apply | Selection) and not varying.isdisjoint(op.results)
        wanted = [homes.get(var, main) for var in op.results] if movable else [main]
        home = wanted[0] if all(other is wanted[0] for other in wanted) else main
        home.append(op)
        if home is main and isinstance(op, Selection):
            arms[op] = ([], [])
            used_in(main, op.condition.variables)
            for arm, side in zip(arms[op], op.regions, strict=True):
                used_in(arm, side.free)
        else:
            used_in(home, op.uses)

    def filled(op: Op) -> Op:
        sides = zip(arms[op], op.regions, strict=True)
        regions = [Region((), (*reversed(ops), *side.ops), side.results) for ops, side in sides]
        return op.replace(regions=[_with_arms(side, varying) for side in regions])

    return Region(
        region.parameters, tuple(filled(op) if op in arms else op for op in reversed(main)), region.results
    )


def _group_selects(ops: Sequence[Op], varying: Dependents) -> list[Op]:
    """Neighbouring selects on one condition were one `if`, and may share what feeds them."""
    groups: list[list[Op]] = []
    for op in ops:
        last = groups[-1] if groups else []
        joins = last and _is_select(last[0]) and _is_select(op) and op.operands[0] == last[0].operands[0]
        if joins and op.uses.isdisjoint(other.result for other in last):
            last.append(op)
        else:
            groups.append([op])
    grouped: list[Op] = []
    for group in groups:
        if any(_selects_between_unknowns(op, varying) for op in group):
            sides = (Region((), (), tuple(op.operands[side] for op in group)) for side in (1, 2))
            grouped.append(Selection(group[0].operands[:1], [op.result for op in group], *sides))
            grouped[-1].location = group[0].location
        else:
            grouped += group
    return grouped
