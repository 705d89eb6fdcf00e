"""A loop that saves some of its values in each iteration, and the loop that takes them back.

    loop %i < %n carrying %y, %tape             loop %j < %n
      %tape[%i] = %y                              %y = read %tape[%n - 1 - %j]

Where the number of iterations is known beforehand, values of one shape go into the rows of one array. All
others go on stacks. The tapes of an inner loop are values that the outer loop saves in turn.
"""

from __future__ import annotations

import dataclasses
from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import ZERO, Index, maximum
from volte.ir.nodes import FOREVER, SEQUENTIAL, Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import (
    ArrayType,
    Operand,
    Shape,
    StackType,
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

MOST_STREAMS = 4
"""More scalars than this share their rows, since each tape takes a register and a stream of the prefetcher."""

Load = Callable[[Var], Operand]
Step = Callable[[Load, Sequence[Operand]], Sequence[Operand]]
"""One backward iteration: from the saved values and the carries to the next carries."""


def is_counted(loop: nodes.Loop) -> bool:
    return not loop.exits_early and loop.count != FOREVER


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
    ) -> None:
        """`ops` take the place of the body's own. With `in_order`, the backward loop need not count down."""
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

        local = Region(loop.body.parameters, tuple(ops), ()).defined
        scalars: defaultdict[Scalar, list[Var]] = defaultdict(list)
        for var in saved:
            is_ragged = not local.isdisjoint(variables_of(shape_of(var)))
            if not is_counted(loop) or isinstance(var.type, StackType) or is_ragged:
                self._add_stack(var)
            elif isinstance(var.type, Scalar):
                scalars[var.type].append(var)
            else:
                self._add_rows(var)
        for group in scalars.values():
            # Vectors want each value on a tape of its own, and so does a carry that may turn out to be dead.
            is_packed = len(group) > MOST_STREAMS and not in_order and not prunable
            for columns in [group] if is_packed else ([var] for var in group):
                self._add_columns(columns)
        self.trips = loop.count
        if not is_counted(loop):
            self.trips = Index.of(self._add(ZERO, counter(), Index.of(loop.index) + 1, counter()))
        self.stacks = [tape for tape in self._results if isinstance(tape.type, StackType)]
        self.recording = (*self._before.current.ops, self._recording(ops))
        """The ops that run the loop and fill the tapes."""

    def _add(self, initial: Operand, carry: Var, following: Operand, result: Var | None = None) -> Var:
        self._initial.append(initial)
        self._carries.append(carry)
        self._following.append(following)
        self._results.append(result or fresh(carry.type))
        return self._results[-1]

    def _add_stack(self, var: Var) -> None:
        assert isinstance(var.type, Scalar | StackType | ArrayType)
        empty = self._before.new_stack(StackType(None if isinstance(var.type, ArrayType) else var.type))
        carry = fresh(empty.type)
        self._slots[var] = _Slot(self._add(empty, carry, self._last.push(carry, use(var))))

    def _empty(self, var: Var, row: Shape) -> Var:
        return self._before.empty(element_of(var), (maximum(self._loop.count, 0), *row))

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
