"""Writes the tables from which the native entry matches calls to a variant and builds its results.

Plans hold bare addresses, so the list that comes with a plan must outlive every use of it.
"""

from __future__ import annotations

import ctypes
import dataclasses
import functools
import itertools
import sys
import types
from collections.abc import Iterable
from typing import Any, NoReturn

import numpy as np

from volte import signature
from volte.codegen.kernel import FailureSite
from volte.faults import InternalError
from volte.runtime.dialect import NULL, WORD, Record
from volte.runtime.loader import LoadedKernel
from volte.runtime.native import context, cpython
from volte.runtime.native import plan as kinds
from volte.runtime.native.plan import Plan, Step
from volte.signature import ArrayLeaf, Fixed, Layout, Leaf, Node, NumberLeaf, Pattern, Recipe, Source

MOST_NATIVE_SLOTS = 4096
"""The native entry keeps its blocks on the stack; larger calls are matched in Python."""

_NUMBER_KINDS = {float: kinds.FLOAT, int: kinds.INT, bool: kinds.BOOL}


def make_plan(
    layout: Layout, sites: tuple[FailureSite, ...], code: LoadedKernel
) -> tuple[Plan, list[object]]:
    """The plan, and everything that it points to."""
    planner = _Planner(layout.written)
    arguments = _chain([planner.pattern(pattern) for pattern in layout.arguments])
    captures = _chain([planner.read(capture.source, capture.pattern) for capture in layout.captures])
    starts = [0, *itertools.accumulate(map(slot_count, layout.outputs))]
    outputs = _chain([planner.leaf(leaf, slot) for leaf, slot in zip(layout.outputs, starts, strict=False)])
    written = (ctypes.c_int64 * len(layout.written))(*layout.written)
    is_native = planner.is_native and planner.slots + starts[-1] <= MOST_NATIVE_SLOTS
    plan = Plan.new(
        kernel=code.address,
        argument_count=len(layout.arguments) if is_native else -1,
        arguments=arguments,
        captures=captures,
        leaf_count=planner.leaf_count,
        written=ctypes.addressof(written),
        written_count=len(written),
        parameter_slots=planner.slots,
        output_slots=starts[-1],
        outputs=outputs,
        output_count=len(layout.outputs),
        result=planner.recipe(layout.result),
        raise_failure=planner.keep(functools.partial(raise_failure, sites)),
    )
    return plan, [*planner.kept, written, code]


def slot_count(leaf: Leaf) -> int:
    if isinstance(leaf, NumberLeaf):
        return 1
    return len(leaf.part_axes) + (1 + leaf.rank if leaf.unit_strides is None else 3 + 2 * leaf.rank)


def raise_failure(sites: tuple[FailureSite, ...], address: int) -> NoReturn:
    call = context.Call(address)
    values = ctypes.string_at(address + call.FIELDS["values"].offset, context.VALUES_BYTES)
    if call.failure == context.OUT_OF_MEMORY:
        size = int.from_bytes(values[:WORD], sys.byteorder)
        raise MemoryError(f"Unable to allocate {size:,} bytes in compiled code")
    if call.failure == context.NO_FAILURE:
        raise InternalError("a kernel failed without saying why")
    site = sites[call.site]
    numbers = (
        np.frombuffer(values, dtype, 1, WORD * index).item() for index, dtype in enumerate(site.dtypes)
    )
    raise site.failure.exception(tuple(numbers), site.location)


def _chain(steps: list[Step]) -> Step:
    for step, following in itertools.pairwise(steps):
        step.next = following
    return steps[0] if steps else Step(NULL)


class _Planner:
    def __init__(self, written: frozenset[int]) -> None:
        self.written = written
        self.kept: list[object] = []
        self.leaf_count = 0
        self.slots = 0
        self.is_native = True

    def keep(self, value: object) -> cpython.Object:
        self.kept.append(value)
        return cpython.Object(id(value))

    def step(self, kind: int, parts: Iterable[Step] = (), **fields: int | Record) -> Step:
        step = Step.new(kind=kind, parts=_chain(list(parts)), **fields)
        self.kept.append(step)
        return step

    def leaf(self, leaf: Leaf, slot: int) -> Step:
        dtype = self.keep(leaf.dtype)
        if isinstance(leaf, NumberLeaf):
            kind = _NUMBER_KINDS.get(leaf.type, kinds.SCALAR)
            return self.step(kind, type=self.keep(leaf.type), object=dtype, slot=slot)
        return self.step(
            kinds.DENSE if leaf.unit_strides is None else kinds.STRIDED,
            type=id(np.ndarray),
            object=dtype,
            slot=slot,
            length=leaf.rank,
            item_size=leaf.dtype.itemsize,
            is_complex=len(leaf.part_axes),
            unit_strides=sum(unit << axis for axis, unit in enumerate(leaf.unit_strides or ())),
        )

    def pattern(self, pattern: Pattern) -> Step:
        if isinstance(pattern, Fixed):
            kind = type(pattern.value)
            return self.step(
                kinds.EQUAL if kind in (str, bytes, int, bool) else kinds.ACCEPTED,
                type=self.keep(kind),
                object=self.keep(pattern.value),
                accepts=self.keep(pattern.accepts),
            )
        if isinstance(pattern, Node):
            return self.node(pattern)
        step = self.leaf(pattern, self.slots)
        if isinstance(pattern, ArrayLeaf):
            self.constrain_array(step, pattern, self.leaf_count in self.written)
        self.leaf_count += 1
        self.slots += slot_count(pattern)
        return step

    def constrain_array(self, step: Step, leaf: ArrayLeaf, is_written: bool) -> None:
        step.flags_mask = cpython.ALIGNED | cpython.C_CONTIGUOUS
        step.flags = cpython.ALIGNED | (cpython.C_CONTIGUOUS if leaf.unit_strides is None else 0)
        if is_written or not leaf.writable:
            step.flags_mask |= cpython.WRITABLE
            step.flags |= cpython.WRITABLE if leaf.writable else 0
        step.is_written = is_written
        if leaf.group is not None:
            self.is_native = False

    def node(self, node: Node) -> Step:
        keyed = list(zip(node.keys, node.children, strict=True))
        if node.type is dict:
            kind, parts = (
                kinds.DICT,
                [self.pattern(part) for key, child in keyed for part in (Fixed(key), child)],
            )
        elif node.type is list or issubclass(node.type, tuple):
            kind, parts = (
                kinds.LIST if node.type is list else kinds.TUPLE,
                [*map(self.pattern, node.children)],
            )
        else:
            kind, parts = kinds.INSTANCE, self.attributes(node)
        return self.step(kind, parts, type=self.keep(node.type), length=len(keyed))

    def attributes(self, node: Node) -> list[Step]:
        """A dataclass is matched by its `__dict__` if it has one, so that an added attribute is noticed."""
        kind: Any = node.type
        if dataclasses.is_dataclass(kind) and any(
            field.name not in node.keys for field in dataclasses.fields(kind)
        ):
            self.is_native = False
        if not kind.__dictoffset__:
            return [*map(self.attribute, node.keys, node.children)]
        is_computed = any(hasattr(getattr(kind, key, None), "__set__") for key in node.keys)
        if is_computed or kind.__getattribute__ is not object.__getattribute__:
            self.is_native = False
        return [self.attribute("__dict__", Node(dict, node.keys, node.children))]

    def attribute(self, name: str, pattern: Pattern) -> Step:
        name, _, rest = name.partition(".")
        inner = self.attribute(rest, pattern) if rest else self.pattern(pattern)
        return self.step(kinds.ATTRIBUTE, [inner], object=self.keep(sys.intern(name)))

    def read(self, source: Source, pattern: Pattern) -> Step:
        step = self.attribute(source.name, pattern)
        step.kind = {dict: kinds.GLOBAL, types.CellType: kinds.CELL}.get(type(source.holder), kinds.ATTRIBUTE)
        step.holder = self.keep(source.holder)
        return step

    def recipe(self, recipe: Recipe) -> Step:
        match recipe:
            case signature.Output(number):
                return self.step(kinds.OUTPUT, number=number)
            case signature.Input(number):
                return self.step(kinds.INPUT, number=number)
            case Fixed(value):
                return self.step(kinds.CONSTANT, object=self.keep(value))
            case signature.Call(function, parts):
                kind = kinds.TUPLE if function is None else kinds.CALL
                return self.step(kind, map(self.recipe, parts), object=self.keep(function), length=len(parts))
