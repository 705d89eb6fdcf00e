"""A loop that saves some of its values in each iteration, and the loop that takes them back.

    loop %i < %n carrying %y, %tape             loop %j < %n
      %tape[%i] = %y                              %y = read %tape[%n - 1 - %j]

Where the number of iterations is known beforehand, values of one shape go into the rows of one array. All
others go on stacks. A vector has no stack for each lane, so within an independent loop a scalar `while` loop first
runs once to count. The tapes of an inner loop are values that the outer loop saves in turn.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from volte.analysis.accesses import has_loops
from volte.autodiff.replay import is_repeatable
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import ZERO, Index, maximum
from volte.ir.nodes import FOREVER, SEQUENTIAL, Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import (
    TAPE,
    ArrayType,
    Operand,
    Shape,
    StackType,
    as_index,
    counter,
    element_of,
    fresh,
    is_array,
    open_axes,
    shape_of,
    use,
    variables_of,
)
from volte.ir.values import TRUE, Scalar, Var
from volte.optimise.dead_code import remove_dead_code

MOST_STREAMS = 4
"""More scalars than this share their rows, since each tape takes a register and a stream of the prefetcher."""
MOST_SPARE_ROWS = 1024
"""A loop that may stop before so many steps gets a row for each, and need not be counted."""

Load = Callable[[Var], Operand]
Step = Callable[[Load, Sequence[Operand]], Sequence[Operand]]
"""One backward iteration: from the saved values and the carries to the next carries."""


def is_counted(loop: nodes.Loop) -> bool:
    return not loop.exits_early and loop.count != FOREVER


def _is_scalar_code(loop: nodes.Loop, saved: Sequence[Var]) -> bool:
    """If so, a second run is cheap, and takes exactly as many steps."""
    are_scalars = all(isinstance(var.type, Scalar) for var in (*loop.carries, *saved))
    return are_scalars and not has_loops(loop.body) and all(map(is_repeatable, loop.body.ops))


@dataclass(frozen=True, slots=True)
class _Slot:
    tape: Var
    column: Shape = ()


class Tapes:
    def __init__(
        self,
        loop: nodes.Loop,
        ops: Sequence[Op],
        saved: Sequence[Var],
        in_order: bool,
        prunable: bool = False,
        is_in_lanes: bool = False,
        is_brief: bool = False,
    ) -> None:
        """`ops` take the place of the body's own. With `in_order`, the backward loop need not count down.

        If the loop `is_brief`, allocating is what takes the time, so all values share one stack.
        """
        self._loop = loop
        self._in_order = in_order
        self._slots: dict[Var, _Slot] = {}
        self._initial: list[Operand] = []
        self._carries: list[Var] = []
        self._following: list[Operand] = []
        self._results: list[Var] = []
        self._before, self._last = Builder(), Builder()
        self._before.location = self._last.location = loop.location
        self._writes: dict[Var, list[Op]] = {}
        """What follows the definition of each array: an array must be saved before it is overwritten."""
        self._renamed: dict[Var, Var] = {}

        self._rows = maximum(loop.count, 0) if is_counted(loop) else None
        if self._rows is None and is_in_lanes and saved and _is_scalar_code(loop, saved):
            self._rows = self._most_trips()
        local = Region(loop.body.parameters, tuple(ops), ()).defined
        scalars: defaultdict[Scalar, list[Var]] = defaultdict(list)
        if is_brief and len(saved) > 1 and (self._rows is None or any(var.type is TAPE for var in saved)):
            self._add_stack(TAPE, saved)
            saved = ()
        for var in saved:
            is_ragged = not local.isdisjoint(variables_of(shape_of(var)))
            if self._rows is None or isinstance(var.type, StackType) or is_ragged:
                assert isinstance(var.type, Scalar | StackType | ArrayType)
                self._add_stack(StackType(None if isinstance(var.type, ArrayType) else var.type), (var,))
            elif isinstance(var.type, Scalar):
                scalars[var.type].append(var)
            else:
                self._add_rows(var)
        for group in scalars.values():
            # Vectors want each value on a tape of its own, and so does a carry that may turn out to be dead.
            is_packed = len(group) > MOST_STREAMS and not (in_order or prunable)
            for columns in [group] if is_packed else ([var] for var in group):
                self._add_columns(columns)
        self.trips = loop.count
        if not is_counted(loop):
            self.trips = Index.of(self._add(ZERO, counter(), Index.of(loop.index) + 1, counter()))
        self.stacks = [tape for tape in self._results if isinstance(tape.type, StackType)]
        self.recording = (*self._before.current.ops, self._recording(ops))
        """The ops that run the loop and fill the tapes."""

    def _most_trips(self) -> Index:
        loop = self._loop
        if loop.count.interval[1] <= MOST_SPARE_ROWS:
            return maximum(loop.count, 0)
        body = Region(
            (*loop.body.parameters, counter()), loop.body.ops, (*loop.body.results, Index.of(loop.index) + 1)
        )
        results = [*(fresh(carry.type) for carry in loop.carries), counter()]
        counting = loop.replace((*loop.operands, ZERO), results, (body,), schedule=SEQUENTIAL)
        (trips,) = Rewriter(self._before).inline(
            remove_dead_code(Region((), (counting,), (use(results[-1]),)))
        )
        return maximum(as_index(trips), 0)

    def _add(self, initial: Operand, carry: Var, following: Operand, result: Var | None = None) -> Var:
        self._initial.append(initial)
        self._carries.append(carry)
        self._following.append(following)
        self._results.append(result or fresh(carry.type))
        return self._results[-1]

    def _add_stack(self, type: StackType, values: Sequence[Var]) -> None:
        """The values must be loaded in this order."""
        filled = carry = fresh(type)
        for var in reversed(values):
            filled = self._last.push(filled, use(var))
        self._slots.update(
            dict.fromkeys(values, _Slot(self._add(self._before.new_stack(type), carry, filled)))
        )

    def _empty(self, var: Var, row: Shape) -> Var:
        assert self._rows is not None
        return self._before.empty(element_of(var), (self._rows, *row))

    def _add_rows(self, array: Var) -> None:
        builder, index = Builder(), Index.of(self._loop.index)
        builder.location = self._loop.location
        empty = self._empty(array, shape_of(array))
        carry = fresh(empty.type)
        # A map is computed straight into its row, and its readers read that.
        source = fresh(array.type) if isinstance(array.definition, nodes.Map) else array
        filled = builder.scatter(
            carry, shape_of(array), lambda *at: ((index, *at), builder.read(source, at)), unique=True
        )
        self._writes[array] = builder.current.ops
        if source is not array:
            self._renamed[array] = source
            builder.map(shape_of(array), lambda *at: builder.read(filled, (index, *at)))
            self._writes[array].append(self._writes[array].pop().replace(results=(array,)))
        self._slots[array] = _Slot(self._add(empty, carry, filled))

    def _add_columns(self, scalars: Sequence[Var]) -> None:
        columns = [(Index(k),) if len(scalars) > 1 else () for k in range(len(scalars))]
        empty = self._empty(scalars[0], (Index(len(scalars)),) if len(scalars) > 1 else ())
        filled = carry = fresh(empty.type)
        for var, column in zip(scalars, columns, strict=True):
            filled = self._last.update(filled, (Index.of(self._loop.index), *column), use(var))
        tape = self._add(empty, carry, filled)
        self._slots.update((var, _Slot(tape, column)) for var, column in zip(scalars, columns, strict=True))

    def _recording(self, ops: Sequence[Op]) -> nodes.Loop:
        loop = self._loop
        body = [write for carry in loop.carries for write in self._writes.get(carry, ())]
        for op in ops:
            results = tuple(self._renamed.get(result, result) for result in op.results)
            body.append(op if results == op.results else op.replace(results=results))
            body += (write for result in op.results for write in self._writes.get(result, ()))
        region = Region(
            (*loop.body.parameters, *self._carries),
            (*body, *self._last.current.ops),
            (*loop.body.results, *self._following),
        )
        schedule = SEQUENTIAL
        if loop.schedule.reductions is not None and self._in_order and not self.stacks:
            reductions = loop.schedule.reductions + (None,) * len(self._carries)
            schedule = dataclasses.replace(loop.schedule, reductions=reductions)
        operands = (*loop.operands, *self._initial)
        return loop.replace(operands, (*loop.results, *self._results), (region,), schedule=schedule)

    def unwind(
        self, names: Rewriter, initial: Sequence[Operand], models: Sequence[Var], step: Step
    ) -> Sequence[Operand]:
        """Emit the backward loop, whose carries are open where the models are.

        `names` knows the results of the recording, and learns the index.
        """
        builder, (trips,) = names.builder, names.indices((self.trips,))
        with builder.inside(builder.scope((trips,))) as scope:
            (turn,) = scope.indices
            names.bound[self._loop.index] = index = (
                turn if self._in_order and not self.stacks else trips - 1 - turn
            )
            carries = [
                scope.parameter(fresh(value.type, open_axes(model)))
                for value, model in zip(initial, models, strict=True)
            ]
            stacks = {tape: scope.parameter(fresh(tape.type)) for tape in self.stacks}

            def load(var: Var) -> Operand:
                slot = self._slots[var]
                if slot.tape in stacks:
                    stacks[slot.tape], item = builder.pop(stacks[slot.tape], names.type(var.type))
                    return item
                tape = names.operand(slot.tape)
                if is_array(var):
                    return builder.map(
                        names.indices(shape_of(var)), lambda *at: builder.read(tape, (index, *at))
                    )
                return builder.read(tape, (index, *slot.column))

            body = scope.close((TRUE, *step(load, carries), *stacks.values()))
        return builder.emit_loop(trips, [*initial, *names.operands(self.stacks)], body)[: len(initial)]
