"""Which arrays of a call share memory in a way that the kernel must know about.

A kernel treats its array leaves as separate, except for those of one group, which it sees as views of
one span. Two leaves *conflict*, and so must be in one group, if

- one is written and they share a byte, or
- both are written and one's elements lie within the other's span, which a kernel may write back whole.

Arrays that are only read never conflict.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from volte.errors import CompileError
from volte.signature import ArrayLeaf, Leaf, needs_copy

MOST_SHARING_WORK = 10_000
"""For `np.shares_memory`, whose exact answer can take exponential time."""
MOST_ENUMERATED_ELEMENTS = 1 << 20

Span = tuple[int, int]


class BoundLeaf(NamedTuple):
    leaf: Leaf
    value: Any
    path: str
    is_written: bool

    @property
    def group(self) -> int | None:
        return self.leaf.group if isinstance(self.leaf, ArrayLeaf) else None


def grouping_suits(leaves: Sequence[BoundLeaf]) -> bool:
    """Whether the groups that a variant was compiled for are right for these arrays."""
    groups = _members(leaves).values()
    return all(map(_form_one_span, groups)) and next(_ungrouped_conflicts(leaves), None) is None


def regroup(leaves: Sequence[BoundLeaf]) -> dict[int, int]:
    """By `id`, the groups that these leaves are in, grown until they cover every conflict."""
    pairs = [(members[0], other) for members in _members(leaves).values() for other in members]
    for first, second in _ungrouped_conflicts(leaves):
        _require_groupable(first, second)
        pairs.append((first, second))
    together: dict[int, set[int]] = {}
    for pair in pairs:
        joined = set().union(*(together.get(id(bound.value), {id(bound.value)}) for bound in pair))
        together.update(dict.fromkeys(joined, joined))
    numbers: dict[int, int] = {}
    keys = (id(bound.value) for bound in leaves if id(bound.value) in together)
    return {key: numbers.setdefault(min(together[key]), len(numbers)) for key in keys}


def group_spans(leaves: Sequence[BoundLeaf]) -> dict[int, Span]:
    spans = {}
    for group, members in _members(leaves).items():
        lows, highs = zip(*(byte_bounds(bound.value) for bound in members), strict=True)
        spans[group] = min(lows), max(highs)
    return spans


def refuse_self_overlap(leaves: Sequence[BoundLeaf]) -> None:
    for bound in leaves:
        if bound.is_written and bound.value.flags.writeable and _overlaps_itself(bound.value):
            raise CompileError(
                f"`{bound.path}` is written, but several of its elements may be at one place in memory "
                f"(shape {bound.value.shape}, strides {bound.value.strides})",
                "pass a copy of it",
            )


def _members(leaves: Sequence[BoundLeaf]) -> dict[int, list[BoundLeaf]]:
    members: dict[int, list[BoundLeaf]] = {}
    for bound in leaves:
        if bound.group is not None:
            members.setdefault(bound.group, []).append(bound)
    return members


def _form_one_span(members: list[BoundLeaf]) -> bool:
    """Whether the arrays cover one stretch of memory without a gap, on one grid of elements."""
    if not all(bound.value.size for bound in members):
        return False
    (start, end), *others = sorted(byte_bounds(bound.value) for bound in members)
    for low, high in others:
        if low >= end or (low - start) % members[0].value.itemsize:
            return False
        end = max(end, high)
    return True


def _ungrouped_conflicts(leaves: Sequence[BoundLeaf]) -> Iterator[tuple[BoundLeaf, BoundLeaf]]:
    arrays = [bound for bound in leaves if isinstance(bound.leaf, ArrayLeaf) and bound.value.size]
    if len(arrays) < 2 or not any(bound.is_written for bound in arrays):
        return
    spans = group_spans(arrays)
    placed = [
        (byte_bounds(bound.value) if bound.group is None else spans[bound.group], bound) for bound in arrays
    ]
    # A sweep in order of address, since a tree may hold thousands of arrays.
    reaching: list[tuple[int, BoundLeaf]] = []
    for (low, high), bound in sorted(placed, key=lambda pair: pair[0]):
        reaching = [(end, earlier) for end, earlier in reaching if end > low]
        for _, earlier in reaching:
            if (bound.group is None or bound.group != earlier.group) and _conflict(earlier, bound):
                yield earlier, bound
        reaching.append((high, bound))


def _conflict(first: BoundLeaf, second: BoundLeaf) -> bool:
    """For two leaves whose spans meet. A dense copy is written back by element, so its span is harmless."""
    if not (first.is_written or second.is_written):
        return False
    if first.is_written and second.is_written and not (needs_copy(first.value) or needs_copy(second.value)):
        return True
    try:
        return bool(np.shares_memory(first.value, second.value, max_work=MOST_SHARING_WORK))  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True


def _require_groupable(first: BoundLeaf, second: BoundLeaf) -> None:
    if needs_copy(first.value) or needs_copy(second.value):
        cause = "one is misaligned or byte-swapped"
    elif first.value.dtype != second.value.dtype:
        cause = f"their dtypes differ ({first.value.dtype} and {second.value.dtype})"
    elif (first.value.ctypes.data - second.value.ctypes.data) % first.value.itemsize:
        cause = "their elements straddle each other"
    else:
        return
    raise CompileError(
        f"`{first.path}` and `{second.path}` overlap in memory and at least one is written, but {cause}",
        "pass a copy of one of them",
    )


def _overlaps_itself(array: np.ndarray[Any, Any]) -> bool:
    """Errs towards yes, for large arrays whose axes interleave."""
    if array.flags.forc:
        return False
    axes = sorted(
        (abs(stride), size) for stride, size in zip(array.strides, array.shape, strict=True) if size > 1
    )
    extent = array.itemsize
    for stride, size in axes:
        if stride < extent:
            break
        extent += stride * (size - 1)
    else:
        return False
    if array.size > MOST_ENUMERATED_ELEMENTS:
        return True
    offsets = np.zeros(1, np.int64)
    for stride, size in axes:
        offsets = np.add.outer(offsets, stride * np.arange(size)).ravel()
    return bool(np.diff(np.sort(offsets)).min() < array.itemsize)
