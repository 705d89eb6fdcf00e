"""Gathers the ops that touch arrays into kernels, and keeps the numbers that they give on the device.

    loop carrying %loss                     loop carrying %box                  on the host
      %a = read %source[%t]                   %next = empty
      %s = grid ... f(%a) ...                 launch carrying %next
      yield (add %loss, %s)                     %loss = read %box[], %a = read %source[%t]
                                                %s = grid ... f(%a) ...
                                                yield (update %next[] = add %loss, %s)

A number that a kernel gives is *remote*. It goes into a *box*, an array without axes, from which later kernels
read it. So the host runs ahead of the device, and waits only when it needs a number itself: for a size, a
condition, a tape or a result. Afterwards a `Read` outside a kernel is just such a wait, and no `Update` is there.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence

from volte.analysis.accesses import has_loops
from volte.analysis.cost import size
from volte.ir import nodes
from volte.ir.index import ONE
from volte.ir.nodes import SEQUENTIAL, Function, Op, Region
from volte.ir.types import (
    ArrayType,
    Operand,
    counter,
    element_of,
    is_array,
    shape_of,
    use,
    variable_of,
    variables_of,
)
from volte.ir.values import TRUE, Scalar, Var
from volte.lowering.cuda.nodes import AnyLoop, Grid, Launch, Team, writes_in_place

LONGEST_PROLOGUE = 40
"""In ops, which every thread repeats."""
LONGEST_EPILOGUE = 100
"""In ops. More would cost the whole kernel registers."""

_NEEDS_NO_ORDER = (nodes.Empty, nodes.Table, nodes.NewStack, nodes.Pop, nodes.Threads)


def gather_launches(function: Function) -> Function:
    host = _Host(function.body, {})
    return Function(function.name, host.close(function.body.parameters, function.body.results, ()))


def _is_light(op: Op) -> bool:
    return isinstance(op, nodes.Apply | nodes.Name | nodes.Check | nodes.Read)


def _new_box(value: Operand) -> Var:
    return Var(ArrayType(element_of(value), ()))


class _Host:
    """One region that the host runs."""

    def __init__(self, region: Region, boxes: dict[Var, Var]) -> None:
        self._boxes = dict(boxes)
        """Of the remote numbers that have one."""
        self._ops: list[Op] = []
        self._pending: list[Op] = []
        """The body of the next kernel."""
        self._firsts: dict[Var, Var] = {}
        """For the latest version of each array that it writes, the one that it starts from."""
        self._taken: set[Var] = set()
        self._made: set[Var] = set()
        """The numbers that it computes."""
        self._last_use = {var: position for position, op in enumerate(region.ops) for var in op.uses}
        self._last_use.update(dict.fromkeys(variables_of(region.results), len(region.ops)))
        for self._position, op in enumerate(region.ops):
            self._place(op)
        self._position = len(region.ops)

    def is_remote(self, operand: Operand) -> bool:
        return self._any_remote(operand.variables)

    def _any_remote(self, variables: Iterable[Var]) -> bool:
        return any(var in self._boxes or var in self._made for var in variables)

    def close(self, parameters: Sequence[Var], results: Sequence[Operand], boxed: Collection[int]) -> Region:
        """The results at these positions are given in boxes."""
        given = [self._box(result) if k in boxed else result for k, result in enumerate(results)]
        self._last_use = dict.fromkeys(variables_of(given), self._position)
        self._fetch(self._last_use)
        self._launch()
        return Region(tuple(parameters), tuple(self._ops), tuple(given))

    def _place(self, op: Op) -> None:
        if isinstance(op, Grid):
            self._grid(op)
        elif self._suits_one_thread(op):
            self._serial(op)
        elif isinstance(op, nodes.Loop):
            self._loop(op)
        elif isinstance(op, nodes.Branch):
            self._branch(op)
        else:
            self._fetch(op.uses.union(*(variables_of(shape_of(result)) for result in op.results)))
            if not _is_light(op) and not isinstance(op, _NEEDS_NO_ORDER):
                self._launch()
            self._ops.append(op)

    def _suits_one_thread(self, op: Op) -> bool:
        if not _is_light(op) and not isinstance(op, nodes.Update | nodes.Loop | nodes.Branch):
            return False
        inner = list(Region((), (op,), ()).walk())
        if any(isinstance(part, Grid) for part in inner) or writes_in_place(op) is None:
            return False
        return self._any_remote(op.uses) or any(isinstance(part, nodes.Read | nodes.Update) for part in inner)

    # Kernels

    def _has_grid(self) -> bool:
        return any(isinstance(op, Grid) for op in self._pending)

    def _grid(self, op: Grid) -> None:
        levels = op.levels
        teams = [inner for inner in levels[-1].body.ops if isinstance(inner, Team)]
        self._fetch(variables_of(loop.count for loop in (*levels, *teams)))
        written = {array for array, _ in writes_in_place(op) or ()}
        prologue: list[Op] = []
        while self._pending and _is_light(self._pending[-1]) and written.isdisjoint(self._pending[-1].uses):
            prologue.insert(0, self._pending.pop())
        has_totals = any(
            isinstance(inner, Grid) and not all(map(is_array, inner.results)) for inner in self._pending
        )
        if len(prologue) > LONGEST_PROLOGUE or has_totals or (self._pending and not self._has_grid()):
            self._pending, prologue = self._pending + prologue, []
        self._made -= {result for inner in prologue for result in inner.results}
        self._launch(also_needed=Region((), tuple(prologue), ()).free)
        op = self._on_own_arrays(op)
        for inner in (*prologue, op):
            self._add(inner)

    def _serial(self, op: Op) -> None:
        region = Region((), (op,), ())
        if self._has_grid():
            after = self._pending[[isinstance(inner, Grid) for inner in self._pending].index(True) + 1 :]
            if has_loops(region) or size(Region((), (*after, op), ())) > LONGEST_EPILOGUE:
                self._launch()
        outlives = any(
            array in self._firsts and self._last_use[array] > self._position
            for array, _ in writes_in_place(op) or ()
        )
        if outlives or not self._taken.isdisjoint(op.uses):
            self._launch()
        self._add(self._on_own_arrays(op) if isinstance(op, nodes.Loop) else op)

    def _on_own_arrays(self, loop: AnyLoop) -> AnyLoop:
        """A loop that also needs an array as it was gets a copy, which only the host can make."""
        operands = list(loop.operands)
        for k, operand in enumerate(loop.operands):
            if is_array(operand) and (operand in loop.body.free or operand in operands[k + 1 :]):
                self._launch()
                self._ops.append(nodes.Copy((operand,), (Var(operand.type),)))
                self._ops[-1].location, operands[k] = loop.location, self._ops[-1].result
        return loop.replace(operands)

    def _add(self, op: Op) -> None:
        self._pending.append(op)
        self._made.update(result for result in op.results if isinstance(result.type, Scalar))
        for array, result in writes_in_place(op) or ():
            self._taken.add(array)
            self._firsts[result] = self._firsts.pop(array, array)

    def _box(self, value: Operand) -> Var:
        var = variable_of(value)
        if var in self._boxes:
            return self._boxes[var]
        self._ops.append(nodes.Empty((), (_new_box(value),)))
        self._add(nodes.Update((self._ops[-1].result, value), (_new_box(value),)))
        if var in self._made:
            self._boxes[var] = self._pending[-1].result
        return self._pending[-1].result

    def _launch(self, also_needed: Collection[Var] = ()) -> None:
        if not self._pending:
            return
        for var in sorted(self._made, key=lambda var: var.order):
            if self._last_use.get(var, -1) >= self._position or var in also_needed:
                self._box(use(var))
        ops = (*map(self._unboxing, self._boxed_inputs()), *self._pending)
        firsts, lasts = tuple(self._firsts.values()), tuple(self._firsts)
        launch = Launch(SEQUENTIAL, (ONE, *firsts), lasts, Region((counter(), *firsts), ops, (TRUE, *lasts)))
        ranked = sorted(self._pending, key=lambda op: (not isinstance(op, Grid), not op.regions))
        launch.location = next((op.location for op in ranked if op.location), None)
        self._ops.append(launch)
        self._pending, self._firsts, self._taken, self._made = [], {}, set(), set()

    def _boxed_inputs(self) -> list[Var]:
        free = Region((), tuple(self._pending), ()).free
        return sorted((var for var in free if var in self._boxes), key=lambda var: var.order)

    def _unboxing(self, var: Var) -> Op:
        return nodes.Read((self._boxes[var],), (var,))

    def _fetch(self, variables: Iterable[Var]) -> None:
        """Bring these numbers to the host, after the checks that it may rely on."""
        wanted = sorted((var for var in variables if self._any_remote((var,))), key=lambda var: var.order)
        if not self._made.isdisjoint(wanted) or (wanted and any(op.can_fail for op in self._pending)):
            inputs = self._boxed_inputs()
            waits = len(inputs) + sum(isinstance(op, nodes.Read) for op in self._pending)
            if all(map(_is_light, self._pending)) and waits <= len(wanted):
                self._wait_for(inputs)
                self._ops += self._pending
                self._pending, self._made = [], set()
            self._launch(also_needed=wanted)
        self._wait_for(var for var in wanted if var in self._boxes)

    def _wait_for(self, variables: Iterable[Var]) -> None:
        for var in variables:
            self._ops.append(self._unboxing(var))
            self._ops[-1].location = var.definition.location if var.definition else None
            del self._boxes[var]

    # Control flow

    def _loop(self, op: nodes.Loop) -> None:
        self._fetch(op.count.variables)
        boxed = {k for k, initial in enumerate(op.initial) if self.is_remote(initial)}
        self._launch()
        while True:
            boxes = {k: _new_box(op.carries[k]) for k in boxed}
            body = _Host(op.body, self._boxes | {op.carries[k]: box for k, box in boxes.items()})
            remote = {k for k, following in enumerate(op.following) if body.is_remote(following)}
            if remote <= boxed:
                break
            boxed |= remote
        initial = [self._box(value) if k in boxed else value for k, value in enumerate(op.initial)]
        self._launch()
        carries = [boxes.get(k, carry) for k, carry in enumerate(op.carries)]
        region = body.close((op.index, *carries), op.body.results, {k + 1 for k in boxed})
        self._ops.append(op.replace((op.count, *initial), self._results(op, boxed), [region]))

    def _branch(self, op: nodes.Branch) -> None:
        self._fetch(op.condition.variables)
        self._launch()
        arms = [(_Host(arm, self._boxes), arm.results) for arm in op.regions]
        boxed = {k for host, results in arms for k, result in enumerate(results) if host.is_remote(result)}
        regions = [host.close((), results, boxed) for host, results in arms]
        self._ops.append(op.replace(None, self._results(op, boxed), regions))

    def _results(self, op: Op, boxed: Collection[int]) -> list[Var]:
        self._boxes.update({op.results[k]: _new_box(op.results[k]) for k in boxed})
        return [self._boxes[result] if k in boxed else result for k, result in enumerate(op.results)]
