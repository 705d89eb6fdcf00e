"""The IR arrays behind a list of run-time length.

An item is a few operands, like the `prototypes`, and each has a *store* with one more axis in front. An operand
that is an array of open shape also has a store for each such size, which comes first; its own is padded. Stores have
room to spare, and grow by doubling.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from volte.ir.builder import Builder
from volte.ir.index import ZERO, Index, maximum, minimum
from volte.ir.types import (
    ArrayType,
    Operand,
    Shape,
    as_index,
    as_var,
    constant,
    element_of,
    fresh,
    is_array,
    open_axes,
    shape_of,
)
from volte.ir.values import INT64, SIZE_RANGE, Var


def _types(prototypes: Sequence[Var], capacity: Index) -> Iterator[ArrayType]:
    for prototype in prototypes:
        yield from (ArrayType(INT64, (capacity,)) for _ in prototype.sizes)
        shape = (ZERO if size.value is None else size for size in shape_of(prototype))
        yield ArrayType(element_of(prototype), (capacity, *shape))


def variables(prototypes: Sequence[Var]) -> list[Var]:
    """New variables for the stores."""
    growing = [
        [True, *(size.value is None for size in shape_of(var))]
        for var in prototypes
        for var in (*var.sizes, var)
    ]
    return [
        fresh(type, [axis for axis, grows in enumerate(axes) if grows])
        for type, axes in zip(_types(prototypes, ZERO), growing, strict=True)
    ]


def allocate(builder: Builder, prototypes: Sequence[Var], capacity: Index) -> tuple[Var, ...]:
    return tuple(builder.empty(type.element, type.shape) for type in _types(prototypes, capacity))


def load(builder: Builder, prototypes: Sequence[Var], stores: Sequence[Var], index: Index) -> list[Operand]:
    remaining, operands = iter(stores), []
    for prototype in prototypes:
        shape = list(shape_of(prototype))
        for axis in open_axes(prototype):
            shape[axis] = as_size(as_index(builder.read(next(remaining), (index,))))
        store = next(remaining)
        operands.append(
            builder.map(shape, lambda *at: builder.read(store, (index, *at)))
            if is_array(prototype)
            else builder.read(store, (index,))
        )
    return operands


def as_size(index: Index) -> Index:
    """An index that is a size, spelled so that every later pass can see its range."""
    return minimum(maximum(index, 0), SIZE_RANGE[1])


def save(
    builder: Builder,
    prototypes: Sequence[Var],
    stores: Sequence[Var],
    index: Index,
    operands: Sequence[Operand],
    has_room: bool,
) -> tuple[Var, ...]:
    """The stores with an item at the index. `has_room` says that they are long enough."""
    values: list[Operand] = []
    for prototype, operand in zip(prototypes, operands, strict=True):
        values += [*(shape_of(operand)[axis] for axis in open_axes(prototype)), operand]
    result = []
    for store, value in zip(stores, values, strict=True):
        shape = shape_of(value)
        store = grown(builder, store, (ZERO if has_room else index + 1, *shape))
        result.append(
            builder.scatter(store, shape, lambda *at: ((index, *at), builder.read(value, at)), unique=True)
            if is_array(value)
            else builder.update(store, (index,), value)
        )
    return tuple(result)


def window(builder: Builder, stores: Sequence[Var], start: Index, length: Index) -> tuple[Var, ...]:
    return tuple(
        builder.map((length, *shape_of(store)[1:]), lambda k, *at: builder.read(store, (start + k, *at)))
        for store in stores
    )


def pasted(
    builder: Builder, stores: Sequence[Var], start: Index, others: Sequence[Var], length: Index, room: Index
) -> tuple[Var, ...]:
    """The stores with the first items of others from `start` on. Zeros, which suit any form, fill the room."""
    result = []
    for store, other in zip(stores, others, strict=True):
        inner, zero = shape_of(other)[1:], constant(0, element_of(store))
        store = grown(builder, store, (start + room, *inner))
        store = builder.scatter(
            store,
            (length, *inner),
            lambda k, *at: ((start + k, *at), builder.read(other, (k, *at))),
            unique=True,
        )
        if room != length:
            rest = (maximum(room - length, 0), *shape_of(store)[1:])
            store = builder.scatter(
                store, rest, lambda k, *at: ((start + length + k, *at), zero), unique=True
            )
        result.append(store)
    return tuple(result)


def grown(builder: Builder, store: Var, needed: Shape) -> Var:
    shape = shape_of(store)
    fits = [builder.apply("less_equal", least, size) for least, size in zip(needed, shape, strict=True)]

    def grow() -> tuple[Operand]:
        sizes = [
            size
            if builder.facts.truth(fit)
            else as_size(as_index(builder.select(fit, size, maximum(least, 2 * size))))
            for fit, least, size in zip(fits, needed, shape, strict=True)
        ]
        larger = builder.empty(element_of(store), sizes)
        return (builder.scatter(larger, shape, lambda *at: (at, builder.read(store, at)), unique=True),)

    return as_var(builder.branch(builder.all(fits), lambda: (store,), grow)[0])
