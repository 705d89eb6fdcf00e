"""Decides which independent loops run in vectors, how wide, and which are shared among threads.

    independent loop %i                             loop %i, threaded
      independent loop %j: %y[%i, %j] = ...           loop %j, 16 lanes: %y[%i, %j] = ...

Of each nest, the loop that is cheapest to vectorise is chosen, inner or outer, by estimating the cost of
each choice. The outermost independent loop is threaded, if its work turns out large enough at run time.
"""

from __future__ import annotations

import dataclasses
import math

from volte.analysis.accesses import accesses, guard_facts, has_loops
from volte.analysis.cost import iterations, own_cost, size, usual, work
from volte.analysis.dependence import versions
from volte.analysis.lanes import diverges, lane_stride, varying_variables
from volte.ir import nodes
from volte.ir.index import Index, maximum
from volte.ir.nodes import Function, Op, Region, Schedule
from volte.ir.table import OPERATIONS
from volte.ir.types import element_of, is_array, shape_of
from volte.ir.values import BOOL, INT64, Scalar, Var

LEAST_THREADED_WORK = 1_500_000
"""In additions, for work in vectors: some tens of microseconds, which repays moving its data to another core."""
LEAST_THREADED_ITERATIONS = 30_000
"""Light loops all start to be threaded at this size. One that was not would pull its neighbours' data back."""
WIDEST_SHUFFLED_STRIDE = 4
"""Loads up to this stride are one wide load and a shuffle."""
MOST_SCATTERED_LANES = 32
"""LLVM 22 never finishes choosing instructions for some shuffles of 64 bytes, such as that of a strided store."""
MOST_OPS_GATHERED_TWICE = 60

# Costs, in additions that overlap: about three to a cycle.
LATENCY = 10
ENTERING_VECTORS = 12
LANE_BY_LANE = 2
ACCUMULATING = 3


def schedule_loops(function: Function, vector_bytes: int) -> Function:
    scheduler = _Scheduler(function, vector_bytes)
    scheduler.cheapest(function.body)
    return Function(function.name, scheduler.apply(function.body, sequential_depth=0, may_thread=True))


class _Scheduler:
    def __init__(self, function: Function, vector_bytes: int) -> None:
        self._facts = guard_facts(function)
        self._vector_bytes = vector_bytes
        self._vectorised: dict[Op, Schedule] = {}

    def cheapest(self, region: Region) -> float:
        """The cost of a region with its best choice of vector loops, which is recorded."""
        total = 0.0
        for op in region.ops:
            if isinstance(op, nodes.Loop):
                total += self._cheapest_loop(op)
            else:
                own = ACCUMULATING if isinstance(op, nodes.Accumulate) else max(own_cost(op), 1)
                total += own + max(map(self.cheapest, op.regions), default=0)
        return total

    def _cheapest_loop(self, loop: nodes.Loop) -> float:
        count = usual(loop.count)
        scalar = count * max(self.cheapest(loop.body) + 1, _latency(loop))
        may_overlap = loop.schedule.in_step is not None or _runs_in_place(loop)
        if _is_brief(loop) or not may_overlap or not all(map(has_vector_form, loop.body.walk())):
            return scalar
        varying = varying_variables(loop)
        schedule = loop.schedule if loop.schedule.lanes > 1 else self._widths(loop, varying)
        native = max(schedule.tail_lanes, self._native_lanes(loop, varying))
        each = self._vector_cost(loop.body, loop.index, varying, native, schedule.lanes // native)
        totals = sum(isinstance(carry.type, Scalar) for carry in loop.carries)
        vector = ENTERING_VECTORS * (1 + totals) + math.ceil(count / native) * (each + 1)
        if vector >= scalar and loop.schedule.lanes == 1:
            return scalar
        self._vectorised[loop] = schedule
        return vector

    def _native_lanes(self, loop: nodes.Loop, varying: frozenset[Var]) -> int:
        """As many as fill a register with the widest data. Indices seldom need to be held in vectors."""
        types = [element_of(var) for var in varying if var.type is not BOOL and var is not loop.index]
        types += [element_of(access.array) for access in accesses(loop.body.ops) if access.writes]
        data = [type.bits for type in types if type is not INT64] or [type.bits for type in types]
        lanes = 8 * self._vector_bytes // max(data, default=64)
        is_capped = lanes > MOST_SCATTERED_LANES and self._is_scattered(loop, varying)
        return MOST_SCATTERED_LANES if is_capped else lanes

    def _widths(self, loop: nodes.Loop, varying: frozenset[Var]) -> Schedule:
        native = self._native_lanes(loop, varying)
        is_scattered = self._is_scattered(loop, varying)
        copies = self._scattered_vectors_at_once(loop) if is_scattered else _vectors_at_once(loop)
        while copies > 1 and (native * copies > max(loop.count.interval[1], 1) or native * copies > 64):
            copies //= 2
        # Without AVX-512, a masked access to bytes or shorts is a branch per lane.
        narrow = any(element_of(access.array).bits < 32 for access in accesses(loop.body.ops))
        tail = 1 if narrow and self._vector_bytes < 64 else native
        return dataclasses.replace(loop.schedule, lanes=native * copies, tail_lanes=tail)

    def _scattered_vectors_at_once(self, loop: nodes.Loop) -> int:
        """With AVX2 the lanes arrive one by one, and a second vector fills the wait."""
        is_light = not has_loops(loop.body) and size(loop.body) <= MOST_OPS_GATHERED_TWICE
        return 2 if self._vector_bytes == 32 and is_light else 1

    def _is_scattered(self, loop: nodes.Loop, varying: frozenset[Var]) -> bool:
        addresses = (access.address(self._facts) for access in accesses(loop.body.ops))
        strides = (lane_stride(address, loop.index, varying) for address in addresses)
        return any(stride is None or stride.value not in (-1, 0, 1) for stride in strides)

    def _vector_cost(
        self, region: Region, index: Var, varying: frozenset[Var], lanes: int, copies: int
    ) -> float:
        total = 0.0
        for op in region.ops:
            inner = [self._vector_cost(part, index, varying, lanes, copies) for part in op.regions]
            if isinstance(op, nodes.Loop):
                masking = 3 + len(op.carries) if diverges(op, varying) else 0
                spread = 1.5 if masking else 1
                total += spread * usual(op.count) * max(inner[0] + 1 + masking, _latency(op) / copies)
            elif isinstance(op, nodes.Branch):
                total += 4 + sum(inner) if diverges(op, varying) else 1 + max(inner)
            elif varying.isdisjoint(op.uses) and not isinstance(op, nodes.Accumulate):
                total += own_cost(op) / copies
            elif isinstance(op, nodes.Read | nodes.Update):
                total += self._access_cost(op, index, varying, lanes)
            else:
                repeats = lanes if self._vector_bytes < 64 and _goes_lane_by_lane(op) else 1
                total += repeats * max(own_cost(op), 1)
        return total

    def _access_cost(
        self, op: nodes.Read | nodes.Update, index: Var, varying: frozenset[Var], lanes: int
    ) -> float:
        stride = lane_stride(self._facts.address(op.indices, shape_of(op.array)), index, varying)
        step = None if stride is None else stride.value
        if isinstance(op, nodes.Accumulate):
            return ACCUMULATING if step in (1, -1) else LATENCY if step == 0 else lanes * (ACCUMULATING + 1)
        can_shuffle = isinstance(op, nodes.Read) or self._vector_bytes == 64
        if step is not None and -1 <= step <= (WIDEST_SHUFFLED_STRIDE if can_shuffle else 1):
            return max(2 * abs(step) - 1, 1)
        return lanes * (LANE_BY_LANE if stride is not None else LANE_BY_LANE + 0.5)

    def apply(self, region: Region, sequential_depth: int, may_thread: bool) -> Region:
        ops = []
        for op in region.ops:
            if isinstance(op, nodes.Loop):
                threaded = may_thread and _is_worth_threading(op, sequential_depth)
                schedule = dataclasses.replace(self._vectorised.get(op, op.schedule), threaded=threaded)
                # A loop that needs a copy of an array per thread may find at run time that it cannot afford them.
                is_shared = threaded and not _accumulates(op)
                inner = self.apply(op.body, sequential_depth + 1, may_thread and not is_shared)
                op = op.replace(regions=[op.body if op in self._vectorised else inner], schedule=schedule)
            elif op.regions:
                op = op.replace(regions=[self.apply(arm, sequential_depth, may_thread) for arm in op.regions])
            ops.append(op)
        return Region(region.parameters, tuple(ops), region.results)


def _vectors_at_once(loop: nodes.Loop) -> int:
    """Several hide the latency of a chain and the loop's own overhead, until they run out of registers."""
    applied = (op for op in loop.body.walk() if isinstance(op, nodes.Apply))
    functions = sum(OPERATIONS[op.name].cost >= 20 for op in applied)
    pressure = size(loop.body) + 8 * functions
    if has_loops(loop.body) or any(isinstance(carry.type, Scalar) for carry in loop.carries):
        return 4 if pressure <= 16 and not functions else 2 if pressure <= 60 else 1
    return 2 if pressure <= 30 else 1


def _latency(loop: nodes.Loop) -> float:
    """The least time between iterations: that of the longest chain of float operations through a carry."""
    longest = 0.0
    for carry, following in zip(loop.carries, loop.following, strict=True):
        if not is_array(carry) and isinstance(carry.type, Scalar) and carry.type.is_float:
            delays = {carry: 0.0}
            for op in loop.body.ops:
                if earlier := [delays[var] for var in op.uses if var in delays]:
                    delays.update(dict.fromkeys(op.results, max(earlier) + max(LATENCY, 4 * own_cost(op))))
            longest = max(longest, *(delays.get(var, 0) for var in following.variables), 0)
    return longest


def _runs_in_place(loop: nodes.Loop) -> bool:
    """Whether the loop is independent, and all its iterations write to the same memory."""
    return loop.independent and all(
        versions(loop.body, carry, following) is not None
        for carry, following in zip(loop.carries, loop.following, strict=True)
        if is_array(carry)
    )


def _is_brief(loop: nodes.Loop) -> bool:
    """A border of an element or two is not worth the code of a vector loop."""
    return loop.count.interval[1] <= (4 if loop.schedule.is_border else 1)


def _accumulates(loop: nodes.Loop) -> bool:
    return any(
        operator and is_array(carry)
        for operator, carry in zip(loop.schedule.reductions or (), loop.carries, strict=False)
    )


def has_vector_form(op: Op) -> bool:
    return isinstance(op, nodes.Apply | nodes.Read | nodes.Update | nodes.Check | nodes.Branch | nodes.Loop)


def _goes_lane_by_lane(op: Op) -> bool:
    if not isinstance(op, nodes.Apply):
        return False
    types = {element_of(op.result), element_of(op.operands[0])}
    wide_conversion = (
        op.name == "cast"
        and any(t.is_float for t in types)
        and any(t.is_integer and t.bits == 64 for t in types)
    )
    return wide_conversion or op.name == "multiply_overflows"


def threading_work(loop: nodes.Loop) -> Index:
    """What to compare with `LEAST_THREADED_WORK`, from what is known before the loop."""
    inner = (op for op in loop.body.walk() if isinstance(op, nodes.Loop))
    # Scalar code takes several times as long over the same work.
    slowness = 6 if all(op.schedule.lanes == 1 for op in (loop, *inner)) else 1
    by_size = iterations(loop, loop.uses) * (LEAST_THREADED_WORK // LEAST_THREADED_ITERATIONS)
    return maximum(work(loop, loop.uses) * slowness, by_size)


def _is_worth_threading(loop: nodes.Loop, sequential_depth: int) -> bool:
    if not _runs_in_place(loop) or loop.count.interval[1] < 2:
        return False
    if threading_work(loop).interval[1] < LEAST_THREADED_WORK:
        return False
    # Deep in a sequential nest a flat loop is hardly ever long, and asking would cost as much as running it.
    return sequential_depth < 2 or has_loops(loop.body)
