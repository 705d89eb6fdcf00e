"""Runs a region once for each index, whole, and stacks its results.

    %y = map %i < %n                  %y = independent loop %i < %n carrying %a = (empty %n, %m)
      ...                               ...
      yield %scalar                     yield True, (scatter over %a for %j < %m: %row[%j] at %i, %j)

A *lane* is one such run. A *row* is what an array holds at one index of its first axis: an array or a scalar.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from volte.errors import CompileError, Failure
from volte.ir.builder import Builder
from volte.ir.index import ZERO, Index, maximum
from volte.ir.nodes import SEQUENTIAL, Region, Schedule
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, Shape, as_indices, element_of, is_array, shape_of
from volte.optimise.dead_code import remove_dead_code

RAGGED = Failure(ValueError, "the results cannot be stacked: an axis has length {} in one and {} in another")


def element(builder: Builder, value: Operand, point: Sequence[Index]) -> Operand:
    """Of an array. A scalar is its own element everywhere."""
    return builder.read(value, point) if is_array(value) else value


def read_row(builder: Builder, array: Operand, *place: Index) -> Operand:
    if shape := shape_of(array)[len(place) :]:
        return builder.map(shape, lambda *at: builder.read(array, place + at))
    return element(builder, array, place)


def read_rows(builder: Builder, arrays: Sequence[Operand], *place: Index) -> list[Operand]:
    return [read_row(builder, array, *place) for array in arrays]


def write_rows(
    builder: Builder, arrays: Sequence[Operand], rows: Sequence[Operand], *place: Index
) -> list[Operand]:
    def write(array: Operand, row: Operand) -> Operand:
        if shape := shape_of(array)[len(place) :]:
            return builder.scatter(array, shape, lambda *at: (place + at, builder.read(row, at)), unique=True)
        return builder.update(array, place, element(builder, row, ()))

    return [write(array, row) for array, row in zip(arrays, rows, strict=True)]


def repeated(builder: Builder, count: Index, value: Operand) -> Operand:
    """An array in which every row is the value."""
    return builder.map((count, *shape_of(value)), lambda _, *at: element(builder, value, at))


def independent(carries: Sequence[Operand]) -> Schedule:
    """For a loop whose iterations each write their own part of these arrays."""
    return Schedule((None,) * len(carries))


def stacked(builder: Builder, count: Index, body: Callable[[Index], Sequence[Operand]]) -> Sequence[Operand]:
    """An array for each result of `body(index)`. Lanes with effects run in order."""
    region = remove_dead_code(builder.parallel_body((count,), body))
    has_effect = any(op.has_effect for op in region.ops)
    if not has_effect and not any(map(is_array, region.results)):
        return builder.emit_map((count,), region)
    shapes = _row_shapes(builder, count, region, has_effect)
    arrays = [
        builder.empty(element_of(result), (count, *shape))
        for result, shape in zip(region.results, shapes, strict=True)
    ]

    def lane(index: Index, *current: Operand) -> Sequence[Operand]:
        rows = Rewriter(builder).inline(region, (index,))
        for row, shape in zip(rows, shapes, strict=True):
            for wanted, found in zip(shape, shape_of(row), strict=True):
                builder.check(builder.apply("equal", wanted, found), RAGGED, wanted, found)
        return write_rows(builder, current, rows, index)

    return builder.loop(count, arrays, lane, SEQUENTIAL if has_effect else independent(arrays))


def _row_shapes(builder: Builder, count: Index, region: Region, has_effect: bool) -> list[Shape]:
    """A size that only a lane knows is taken from an extra run of the first one. Without lanes it is 0."""
    shapes = [builder.tidy(shape_of(result)) for result in region.results]
    sizes = dict.fromkeys(size for shape in shapes for size in shape)
    unknown = tuple(size for size in sizes if not region.defined.isdisjoint(size.variables))
    if not unknown:
        return shapes
    if has_effect:
        raise CompileError(
            "this mapped function has effects, and computes the shape of its result as it runs",
            "write the result into an array whose shape is the same for all calls",
        )
    probe = remove_dead_code(Region(region.parameters, region.ops, unknown))
    found = builder.branch(
        builder.apply("less", ZERO, count),
        lambda: Rewriter(builder).inline(probe, (ZERO,)),
        lambda: (ZERO,) * len(unknown),
    )
    known = {
        size: builder.name(maximum(new, 0)) for size, new in zip(unknown, as_indices(found), strict=True)
    }
    return [tuple(known.get(size, size) for size in shape) for shape in shapes]
