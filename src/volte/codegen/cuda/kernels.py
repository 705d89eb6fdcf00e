"""A `Launch`: the kernel, and the host's code that sizes and starts it.

    every thread    unless an earlier kernel has failed: the prologue, and its points of the grid
    every block     joins its threads' totals, and counts itself as finished
    the last block  joins all blocks' totals in their order, and one thread runs the epilogue

So a reduction is one launch, and repeats its bits on one device. The points are numbered in C order, and a thread
takes every so-many-th. Light ones it takes four at a time, op by op, so that their loads wait for memory together.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from volte.analysis.dependence import versions
from volte.codegen import control, elements, memory, stacks
from volte.codegen.cuda import services, together
from volte.codegen.cuda.collisions import Collisions
from volte.codegen.cuda.points import Points
from volte.codegen.cuda.threads import MOST_PARAMETERS, DeviceModule, Thread, ThreadCode, ThreadHeap, stepping
from volte.codegen.cuda.together import Totals, barrier, register
from volte.codegen.emitter import Emitter, Rule
from volte.codegen.generate import RULES
from volte.codegen.text import CONTEXT, Code, Value, Variable, literal, word
from volte.ir import nodes
from volte.ir.index import product
from volte.ir.nodes import Op, Region
from volte.ir.types import as_var, element_of, is_array, shape_of
from volte.ir.values import BOOL, Var
from volte.lowering.cuda.nodes import BLOCK, WARP, Barrier, Grid, Launch, Shared, Team

AT_ONCE = 4
WAVES = 32
"""How many times a kernel's blocks may fill the device. More blocks share the work out more evenly."""
WAVES_WITH_AN_ENDING = 4
MOST_PRIVATE_BYTES = 32 << 10

STATUS = literal(0, "i32")
TRUE = literal(True, "i1")


def setting(code: Code, slot: int, element: str = "i64") -> Value:
    settings = code.call("volte_device_settings", memory.POINTER, CONTEXT)
    return code.load(element, code.offset(settings, "i64", word(slot)))


def service(code: Code, name: str, *arguments: Value) -> None:
    code.pass_on_failure(code.call(f"volte_device_{name}", STATUS, CONTEXT, *arguments))


def _emit_shared(emitter: Emitter, op: Shared) -> None:
    length = product(shape_of(op.result)).constant
    emitter.values[op.result] = together.shared_memory(emitter.code, length * element_of(op.result).bits // 8)


def _emit_release(emitter: Emitter, op: nodes.Release) -> None:
    var = as_var(op.operands[0])
    if not is_array(var) or not isinstance(emitter.unit.buffers.sources(var)[0].definition, Shared):
        memory.emit_release(emitter, op)


_RULES: dict[type[Op], Rule] = {
    **RULES,
    nodes.Pop: stacks.pop_or_zeros,
    nodes.Release: _emit_release,
    nodes.Threads: lambda emitter, op: emitter.bind(op.results, [word(1)]),
    Shared: _emit_shared,
    Barrier: lambda emitter, op: barrier(emitter.code),
}


class KernelWriter:
    def __init__(self, host: Emitter, launch: Launch, module: DeviceModule, any_can_fail: bool) -> None:
        self._host, self._launch, self._any_can_fail = host, launch, any_can_fail
        self._code = ThreadCode(module)
        self._written = dict(zip(launch.carries, map(host.operand, launch.initial), strict=True))
        rules = {**_RULES, nodes.Accumulate: self._emit_accumulate}
        self._unit = dataclasses.replace(host.unit, module=module, rules=rules, heap=ThreadHeap())
        self._borrowed: list[Value] = []
        """Device memory for this launch alone."""
        self._colliding: dict[Var, Collisions] = {}
        """By each version of an array that several threads accumulate into."""

    def write(self, symbol: str, number: int) -> bool:
        """Gives whether the kernel needs scratch memory."""
        code, host, ops = self._code, self._host.code, self._launch.body.ops
        position = next((k for k, op in enumerate(ops) if isinstance(op, Grid)), None)
        if position is None:
            with self._thread(TRUE, ops):
                blocks, threads, shared = word(1), 1, word(0)
        else:
            self._prologue, self._epilogue = ops[:position], ops[position + 1 :]
            threads, (blocks, shared) = BLOCK, self._spread(ops[position])
        context = [self._status] if code.can_fail else []
        if code.allocates:
            room = setting(host, services.SCRATCH_BYTES)
            area = self._borrow(room)
            service(host, "clear", area, word(8))
            context += [code.argument(area), code.argument(room)]
            most = host.binary("udiv", setting(host, services.SCRATCH_THREADS), BLOCK)
            blocks = host.intrinsic("umin", blocks, host.intrinsic("umax", most, word(1)))
        allocates, can_fail = code.allocates, code.can_fail
        code.module.globals[symbol] = code.define(symbol, context, threads)
        parameters, count = self._parameters(list(code.arguments))
        service(
            host, "launch", word(number), blocks, word(threads), shared, parameters, count, word(can_fail)
        )
        for block in self._borrowed:
            self._host.unit.heap.release(host, block)
        return allocates

    # The host's side

    def _borrow(self, size: Value) -> Value:
        self._borrowed.append(self._host.unit.heap.allocate(self._host.code, size))
        return self._borrowed[-1]

    def _slots(self, values: Sequence[Value]) -> Value:
        host = self._host.code
        slots = host.reserve(f"[{len(values)} x i64]")
        for k, value in enumerate(values):
            stored = host.convert("zext", value, "i8") if value.element == "i1" else value
            host.line(f"store {stored}, {host.offset(slots, 'i64', word(k))}")
        return slots

    def _parameters(self, values: list[Value]) -> tuple[Value, Value]:
        if overflow := values[MOST_PARAMETERS:]:
            values = [*values[:MOST_PARAMETERS], self._borrow(word(8 * len(overflow)))]
            service(self._host.code, "upload", values[-1], self._slots(overflow), word(8 * len(overflow)))
        return self._slots(values), word(len(values))

    @functools.cached_property
    def _status(self) -> Value:
        return self._code.argument(setting(self._host.code, services.STATUS, "ptr"))

    def _from_host(self, var: Var) -> Value:
        if var in self._written:
            return self._code.argument(self._written[var])
        return self._code.argument(self._host.values[var], is_constant_memory=is_array(var))

    # The device's side

    @contextmanager
    def _thread(self, condition: Value, ops: Sequence[Op], manner: str = "") -> Iterator[Thread]:
        """Code that may fail, for the threads in which the condition holds. It starts with these ops."""
        code = self._code
        if self._any_can_fail:
            # Later kernels rely on the checks of earlier ones.
            failure = code.assign("i64", 1, f"load {manner}i64, {self._status}")
            condition = code.binary("and", condition, code.binary("icmp eq", failure, 0))
        with code.attempt(condition):
            thread = Thread(self._unit, code, self._from_host)
            thread.run(Region((), tuple(ops), ()))
            yield thread

    def _spread(self, grid: Op) -> tuple[Value, Value]:
        """Gives the number of blocks, and the bytes of shared memory to ask for."""
        assert isinstance(grid, Grid)
        code, host, points = self._code, self._host.code, Points(self._host, self._code, grid)
        team = next((op for op in points.body.ops if isinstance(op, Team)), None)
        has_ending = bool(self._epilogue or points.kinds)
        resident = host.binary("udiv", setting(host, services.RESIDENT_THREADS), BLOCK)
        most = host.binary("mul", resident, WAVES_WITH_AN_ENDING if has_ending else WAVES)

        # Below two rounds of the whole device, more threads hide more latency than more work for each would.
        is_large = host.binary("icmp sge", points.count, host.binary("mul", resident, 2 * BLOCK))
        tiles = host.select(is_large, host.binary("udiv", points.count, BLOCK * AT_ONCE), word(0))
        slots = host.binary("mul", points.count, self._host.index(team.count)) if team else points.count
        blocks = host.binary("udiv", host.binary("add", slots, BLOCK - 1), BLOCK)
        if points.is_light:
            blocks = host.select(is_large, host.intrinsic("umax", tiles, word(1)), blocks)
        blocks = host.intrinsic("umin", blocks, most)
        if has_ending or any(op.can_fail for op in self._prologue):
            blocks = host.intrinsic("umax", blocks, word(1))
        blocks, shared, collisions = self._plan_collisions(points, blocks, resident)

        for array in collisions:
            array.open()
        if collisions:
            barrier(code)
        totals = Totals(code, points.kinds)
        if team:
            self._in_teams(points, team, code.argument(slots))
        else:
            self._one_by_one(points, totals, code.argument(tiles) if points.is_light else None)
        if collisions:
            barrier(code)
        for array in collisions:
            array.close()
        self._colliding = {}
        if has_ending:
            self._end(points, totals, blocks)
        return blocks, shared

    def _one_by_one(self, points: Points, totals: Totals, tiles: Value | None) -> None:
        code = self._code
        block, blocks, own = (register(code, name) for name in ("ctaid", "nctaid", "tid"))
        with self._thread(TRUE, self._prologue) as outer:
            first = code.binary("add", code.binary("mul", block, BLOCK), own)
            if tiles is not None:
                several = [totals, *(Totals(code, points.kinds) for _ in range(AT_ONCE - 1))]
                with stepping(code, block, tiles, blocks) as tile:
                    start = code.binary("add nuw nsw", code.binary("mul nuw nsw", tile, BLOCK * AT_ONCE), own)
                    numbers = [code.binary("add nuw nsw", start, k * BLOCK) for k in range(AT_ONCE)]
                    points.run(outer, numbers, several)
                for other in several[1:]:
                    totals.add(other.get())
                first = code.binary("add", first, code.binary("mul", tiles, BLOCK * AT_ONCE))
            with stepping(
                code, first, code.argument(points.count), code.binary("mul", blocks, BLOCK)
            ) as number:
                points.run(outer, [number], [totals])

    def _in_teams(self, points: Points, team: Team, slots: Value) -> None:
        code, ops = self._code, points.body.ops
        before, after = (
            Region((), part, ()) for part in (ops[: ops.index(team)], ops[ops.index(team) + 1 :])
        )
        width, kinds = (
            code.argument(self._host.index(team.count)),
            list(control.Totals(code, team).kinds.values()),
        )
        start, step = (code.binary("mul", register(code, name), BLOCK) for name in ("ctaid", "nctaid"))
        # The rounds are the same for all of a block, so that every thread takes part in every exchange.
        with stepping(code, start, slots, step) as first:
            slot, totals = code.binary("add", first, register(code, "tid")), Totals(code, kinds)
            shift = code.intrinsic("cttz", width, flags=[TRUE])
            number, member = (
                code.binary("lshr", slot, shift),
                code.binary("and", slot, code.binary("sub", width, 1)),
            )
            has_work = code.binary("icmp slt", slot, slots)
            with self._thread(has_work, self._prologue) as outer:
                (thread,) = points.enter(outer, [number], [()])
                thread.run(before)
                thread.values[team.index] = member
                thread.bind(team.carries, totals.get())
                thread.run(team.body)
                totals.set(list(map(thread.operand, team.following)))
            totals.join_in_teams(width)
            with self._thread(
                code.binary("and", has_work, code.binary("icmp eq", member, 0)), self._prologue
            ) as outer:
                (thread,) = points.enter(outer, [number], [()])
                thread.run(before)
                initial = list(map(thread.operand, team.initial))
                thread.bind(team.results, together.combined(code, kinds, initial, totals.get()))
                thread.run(after)

    def _end(self, points: Points, totals: Totals, blocks: Value) -> None:
        code, grid, row_bytes = self._code, points.levels[0], 8 * len(points.kinds)
        is_first = code.binary("icmp eq", register(code, "tid"), 0)
        if points.kinds:
            partials = code.argument(self._borrow(self._host.code.binary("mul", blocks, row_bytes)))
            rows = together.shared_memory(code, min(row_bytes, 8 * together.LONGEST_ROW) * BLOCK // WARP)
            totals.join_in_block(rows)
        else:
            barrier(code)
        is_last = Variable(code, literal(False, "i1"))
        with code.when(is_first):
            if points.kinds:
                totals.store(totals.row(partials, register(code, "ctaid")))
            counter = code.offset(self._status, "i64", word(services.FINISHED_BLOCKS))
            together.fence(code)
            is_last.set(code.binary("icmp eq", together.count_up(code, counter), register(code, "nctaid")))
            with code.when(is_last.get()):
                together.fence(code)
                code.line(f"store volatile i64 0, {counter}")
        if points.kinds:
            totals = self._of_all_blocks(points, is_first, is_last.get(), partials, rows)
        with self._thread(is_last.get(), self._prologue, "volatile ") as thread:
            initial = list(map(thread.operand, grid.initial))
            starts = [initial[k] for k in points.totals]
            finals = dict(
                zip(points.totals, together.combined(code, points.kinds, starts, totals.get()), strict=True)
            )
            thread.bind(grid.results, [finals.get(k, value) for k, value in enumerate(initial)])
            thread.run(Region((), self._epilogue, ()))

    def _of_all_blocks(
        self, points: Points, is_first: Value, is_last: Value, partials: Value, rows: Value
    ) -> Totals:
        code, totals = self._code, Totals(self._code, points.kinds)
        news = together.shared_memory(code, 1)
        with code.when(is_first):
            code.line(f"store volatile {code.convert('zext', is_last, 'i8')}, {news}")
        barrier(code)
        with code.when(code.binary("icmp ne", code.assign("i8", 1, f"load volatile i8, {news}"), 0)):
            with stepping(code, register(code, "tid"), register(code, "nctaid"), word(BLOCK)) as block:
                totals.add_stored(partials, block)
            totals.join_in_block(rows)
        return totals

    # Colliding updates

    def _plan_collisions(
        self, points: Points, blocks: Value, resident: Value
    ) -> tuple[Value, Value, list[Collisions]]:
        """Gives the blocks and the shared bytes to launch with, and the arrays."""
        code, host, grid = self._code, self._host.code, points.levels[0]
        operators = {
            k: operator
            for level in points.levels
            for k, operator in enumerate(level.schedule.reductions or ())
            if operator and is_array(grid.carries[k])
        }
        if not operators:
            return blocks, word(0), []
        starts, length = [word(0)], word(0)
        for k in operators:
            rounded = host.binary(
                "and", host.binary("add", memory.byte_size(self._host, grid.carries[k]), 7), -8
            )
            starts.append(host.binary("add", starts[-1], rounded))
            length = host.binary("add", length, self._host.index(product(shape_of(grid.carries[k]))))
        # Each block fills and merges its own copy, so there are few, and each must have more updates than elements.
        few = host.intrinsic(
            "umin", blocks, host.intrinsic("umax", host.binary("lshr", resident, 1), word(1))
        )
        is_small = host.binary("icmp ule", starts[-1], MOST_PRIVATE_BYTES)
        is_private = host.binary(
            "and", is_small, host.binary("icmp ule", host.binary("mul", length, few), points.count)
        )
        found = []
        for start, (k, operator) in zip(starts, operators.items(), strict=False):
            array = grid.carries[k]
            private = code.offset(together.shared_memory(code, None), "i8", code.argument(start))
            given = (is_private, self._host.index(product(shape_of(array))))
            whole = self._from_host(as_var(grid.initial[k]))
            found.append(
                Collisions(code, operator, element_of(array), whole, private, *map(code.argument, given))
            )
            self._colliding |= dict.fromkeys(versions(grid.body, array, grid.following[k]) or (), found[-1])
        return host.select(is_private, few, blocks), host.select(is_private, starts[-1], word(0)), found

    def _emit_accumulate(self, thread: Emitter, op: nodes.Accumulate) -> None:
        if op.array not in self._colliding:
            elements.emit_accumulate(thread, op)
            return
        value, address = thread.operand(op.value), thread.unit.facts.address(op.indices, shape_of(op.array))
        stored = thread.code.convert("zext", value, "i8") if op.value.type is BOOL else value
        self._colliding[op.array].accumulate(thread.index(address), stored)
        thread.values[op.result] = thread.values[op.array]
