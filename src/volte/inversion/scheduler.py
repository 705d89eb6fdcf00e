"""Orders the equations of a region, so that every value is defined once.

It repeats the first of these that applies, taking forward steps in source order and backward ones in reverse:

1. Forward: an op whose operands are known is evaluated. So the inner function of a coupling is never inverted.
2. Backward: an op whose result is known is solved for its unknown. Steps without slots go first.
3. Presume: cells that known index arrays pick are taken for all cells, under a guard.
4. Choose: a value that no equation fixes becomes a slot.

    %m = multiply %a, %b          Given %z; Choose %a;  Solve %m from %z and %a;
    %z = add %m, %a               Solve %b from %m and %a

A choice that leaves an equation over was not free, so the region is refused at the op that was stuck. An op is
examined again only when one of its variables changes.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence

from volte.inversion import plan
from volte.inversion.backward import backward_step, entangled, written_cells
from volte.inversion.dependence import dependents, sliced
from volte.inversion.footprints import Footprint, Knowledge, contains, covered, disjoint, whole
from volte.inversion.plan import Piece, Plan, Step, Stuck
from volte.inversion.slots import Kind, Slot
from volte.inversion.state import State, variable
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.index import ZERO, product
from volte.ir.nodes import Op, Region
from volte.ir.types import element_of, is_array, shape_of
from volte.ir.values import Var

FORWARD, BACKWARD, WITH_DORMANT_SLOTS, WITH_SLOTS = range(4)
Write = nodes.Update | nodes.Scatter


def schedule(region: Region, targets: Sequence[Var], facts: Facts, may_choose: bool = True) -> Plan:
    """Plan how to find the targets from the region's results. All that it does not define is known."""
    return _Scheduler(region, targets, facts).run(may_choose)


class _Scheduler:
    def __init__(self, region: Region, targets: Sequence[Var], facts: Facts) -> None:
        self._region = region
        self._targets = tuple(targets)
        self._state = State(region, targets, facts)
        self._facts = self._state.facts
        self._position = {op: k for k, op in enumerate(region.ops)}
        self._definition = {var: op for op in region.ops for var in op.results}
        self._users: defaultdict[Var, list[Op]] = defaultdict(list)
        for op in region.ops:
            for var in op.uses:
                self._users[var].append(op)
        self._steps: list[Step] = []
        self._queue = [(FORWARD, k) for k in range(len(region.ops))]
        self._queued = set(self._queue)
        self._waiting: dict[Op, Step] = {}
        """Backward steps that are possible, and give way to cheaper ones."""
        self._done: set[Op] = set()
        self._unused: set[Var] = set()
        """Results that something was learned about from their users, and that their op has yet to pass on."""
        self._stuck: dict[Op, Stuck] = {}
        self._inherited: dict[Var, tuple[Op, Knowledge]] = {}
        """For an array, the write that passed knowledge to it, and what was known of the write's result."""
        self._own: defaultdict[Var, list[Footprint]] = defaultdict(list)
        """For an array, the pieces that came from its reads."""
        self._unwritten: set[Op] = set()
        self._straddled: dict[Op, bool] = {}
        """Whether a piece of a write's result was dropped, since it lies on both sides of what was written."""
        self._overdetermined = False
        self._choice: Stuck | None = None
        """What to report if the first choice turns out not to have been free."""

    def run(self, may_choose: bool) -> Plan:
        self._drain()
        for position, result in enumerate(self._region.results):
            var = variable(result)
            if var is not None and var in self._state.unknown:
                self._steps.append(plan.Given(None, position, var))
            self._learn(var, None)
        self._drain()
        while not self._state.unknown.isdisjoint(self._targets):
            if self._presume():
                pass
            elif self._waiting:
                # Only steps that choose within their regions wait this long.
                op = max(self._waiting, key=self._position.__getitem__)
                self._take(op, self._waiting.pop(op))
            elif may_choose:
                self._choose()
            else:
                raise self._obstacle()
            self._drain()
        return Plan(self._region, tuple(self._steps), self._targets, self._overdetermined, bool(self._choice))

    # The work list

    def _push(self, priority: int, op: Op) -> None:
        entry = (priority, self._position[op] if priority == FORWARD else ~self._position[op])
        if op not in self._done and entry not in self._queued:
            self._queued.add(entry)
            heapq.heappush(self._queue, entry)

    def _changed(self, var: Var) -> None:
        definition = self._definition.get(var)
        for op in self._users[var] + ([definition] if definition else []):
            self._waiting.pop(op, None)
            self._push(FORWARD, op)

    def _drain(self) -> None:
        while self._queue:
            priority, position = entry = heapq.heappop(self._queue)
            self._queued.remove(entry)
            op = self._region.ops[max(position, ~position)]
            if op in self._done:
                continue
            if priority == FORWARD:
                self._try_forward(op)
            elif priority == BACKWARD:
                self._try_backward(op)
            elif op in self._waiting:
                self._take(op, self._waiting.pop(op))

    # Steps

    def _try_forward(self, op: Op) -> None:
        missing = self._state.missing(op)
        ready, part = op.results, op
        if not missing:
            self._done.add(op)
            if self._straddled.get(op):
                self._surplus(op)
        else:
            if not self._unused.isdisjoint(op.results):
                self._push(BACKWARD, op)
            if len(op.results) < 2:
                return
            varying = dependents((op,), missing)
            pending = (var for var in op.results if var in self._state.unknown or var in self._unused)
            if not (ready := tuple(var for var in pending if var not in varying)):
                return
            part = sliced(op, ready)
        for var in ready:
            if var in self._unused and not isinstance(op, nodes.Empty):
                self._surplus(op)
            self._unused.discard(var)
        new = tuple(var for var in ready if var in self._state.unknown)
        if new or op.can_fail:
            self._steps.append(plan.Forward(part, new))
        for var in new:
            for each in (var, *var.sizes):
                self._know(each)

    def _try_backward(self, op: Op) -> None:
        if self._unused.isdisjoint(op.results):
            return
        try:
            if isinstance(op, Write) and (isinstance(op, nodes.Update) or op.operator is None):
                if not self._undo_write(op):
                    return
            elif not any(var in self._unused and var not in self._state.unknown for var in op.results):
                return
            step = backward_step(op, self._state, schedule)
        except Stuck as stuck:
            self._stuck[op] = stuck
            return
        if any(inner.chooses for inner in step.plans):
            self._waiting[op] = step
        elif step.slots:
            self._waiting[op] = step
            self._push(WITH_DORMANT_SLOTS if all(slot.dormant for slot in step.slots) else WITH_SLOTS, op)
        else:
            self._take(op, step)

    def _take(self, op: Op, step: Step) -> None:
        self._steps.append(step)
        self._stuck.pop(op, None)
        if any(inner.overdetermined for inner in step.plans):
            self._surplus(op)
        if any(inner.chooses for inner in step.plans):
            self._choice = self._choice or entangled(op)
        assert step.op is not None
        if isinstance(step, plan.Unwrite | plan.Elementwise) and isinstance(op, Write):
            self._unwritten.add(op)
        self._unused.difference_update(step.op.results)
        match step:
            case plan.Solve() | plan.Unwrite():
                self._learn(step.unknown, op)
            case plan.Retract():
                self._learn(step.op.array, op)
            case plan.Unread():
                self._learn_piece(step.piece, op)
            case plan.Elementwise():
                for piece in step.pieces:
                    self._learn_piece(piece, op)
            case plan.Rewind():
                for var in step.initial:
                    self._learn(var, op)
            case plan.Fork():
                for var in step.arms[0].targets:
                    self._learn(var, op)

    def _undo_write(self, op: Write) -> bool:
        """Pass on what the write left alone, and say whether the value that it wrote can be solved now."""
        state = self._state
        written, after = written_cells(op, state), state.knowledge(op.result)
        readable = state.knows_cells(op.result, written)
        if readable and op not in self._unwritten:
            sources = op.value.variables if isinstance(op, nodes.Update) else op.body.free
            if not sources.isdisjoint(state.missing(op)):
                self._inherit(op, written, after)
                return True
            self._surplus(op)
            self._unwritten.add(op)
        self._inherit(op, written, after)
        untouched = any(contains(self._facts, after.shape, hole, written) for hole in after.holes) and all(
            disjoint(self._facts, piece, written) for piece in after.pieces
        )
        if op in self._unwritten or untouched:
            self._unused.discard(op.result)
        return False

    def _inherit(self, op: Write, written: Footprint, after: Knowledge) -> None:
        state, array = self._state, op.array
        source, earlier = self._inherited.get(array, (op, None))
        if earlier == after:
            return
        pieces = tuple(piece for piece in after.pieces if disjoint(self._facts, piece, written))
        before = Knowledge(after.shape, (*after.holes, written), pieces)
        others = (piece for piece in after.pieces if piece not in pieces)
        self._straddled[op] = not all(
            not piece.computed and contains(self._facts, after.shape, written, piece) for piece in others
        )
        if array not in state.unknown or source is not op:
            # Known forwards or through another write, so the cells that are left must agree.
            nothing_left = not pieces and covered(self._facts, after.shape, whole(after.shape), before.holes)
            if not (nothing_left or isinstance(array.definition, nodes.Empty)):
                self._surplus(op)
            return
        own = tuple(self._own[array])
        if not all(before.excludes(self._facts, piece) for piece in own):
            self._surplus(op)
        self._inherited[array] = (op, after)
        self._steps.append(plan.Inherit(op, own))
        self._improve(array, Knowledge(before.shape, before.holes, before.pieces + own))

    # Knowledge

    def _know(self, var: Var) -> None:
        self._state.unknown.discard(var)
        self._state.partial.pop(var, None)
        self._changed(var)

    def _learn(self, var: Var | None, op: Op | None) -> None:
        """The op's equation gives the whole of a variable, or of some value that is known anyway."""
        if var is None or var not in self._state.unknown or var in self._state.partial:
            self._surplus(op)
        if var is not None and var in self._state.unknown:
            self._unused.add(var)
            self._know(var)

    def _learn_piece(self, piece: Piece, op: Op) -> None:
        array, cells = piece.array, piece.cells
        known = self._state.knowledge(array)
        # Whether computed cells overlap is settled when the array is completed.
        computed = any(other.computed for other in (cells, *known.pieces))
        deferred = computed and array in self._state.unknown and array not in self._inherited
        if not deferred and not known.excludes(self._facts, cells):
            self._surplus(op)
        if array in self._state.unknown:
            self._own[array].append(cells)
            self._improve(array, Knowledge(known.shape, known.holes, (*known.pieces, cells)))

    def _improve(self, array: Var, knowledge: Knowledge) -> None:
        self._unused.add(array)
        if knowledge.open_holes(self._facts):
            self._state.partial[array] = knowledge
            self._changed(array)
        else:
            self._overdetermined |= any(piece.computed for piece in knowledge.pieces)
            self._know(array)

    def _surplus(self, op: Op | None) -> None:
        self._overdetermined = True
        if self._choice is not None:
            raise self._stuck.get(op, self._choice) if op else self._choice

    # When nothing else applies

    def _presume(self) -> bool:
        for array, known in self._state.partial.items():
            if array in self._inherited or not any(piece.computed for piece in known.pieces):
                continue
            if not self._facts.differ(
                sum((piece.size for piece in known.pieces), ZERO), product(known.shape)
            ):
                reader = max(self._users[array], key=self._position.__getitem__)
                self._steps.append(plan.Presume(reader, array, known.pieces))
                self._know(array)
                return True
        return False

    def _blocked(self) -> list[Op]:
        """The ops with an equation that they could not use, the latest first."""
        ops = (self._definition.get(var) for var in self._unused)
        return sorted({op for op in ops if op and op not in self._done}, key=lambda op: -self._position[op])

    def _obstacle(self) -> Stuck:
        blocked = self._blocked()
        found = next((self._stuck[op] for op in blocked if op in self._stuck), None)
        return found or entangled(blocked[0] if blocked else Op((), ()))

    def _choose(self) -> None:
        self._choice = self._choice or self._obstacle()
        var, op, default = self._candidate()
        location = op.location if op else None
        known = self._state.knowledge(var) if is_array(var) else Knowledge((), ())
        holes = known.open_holes(self._facts)
        # An index array may pick a cell twice, and the two values must then agree.
        self._overdetermined |= any(piece.computed for piece in known.pieces)
        shapes = [hole.extents for hole in holes] if is_array(var) else [()]
        slots = {Slot(Kind.VALUE, element_of(var), location): shape for shape in shapes}
        self._steps.append(plan.Choose(op, var, holes, known.pieces, default, slots=slots))
        self._unused.add(var)
        self._know(var)

    def _candidate(self) -> tuple[Var, Op | None, int]:
        """What to choose, the op that calls for it, and its default: 1 where 0 is apt to be degenerate."""
        blocked = self._blocked()
        for op in blocked:
            missing = self._state.missing(op)
            if isinstance(op, nodes.Apply | nodes.Map) and op in self._stuck and len(missing) > 1:
                origins = [self._origin(var) for var in missing]
                return max(origins, key=lambda origin: (len(self._users[origin[0]]), origin[1]))[0], op, 1
        for op in blocked:
            if partial := [var for var in op.results if var in self._state.partial]:
                return partial[0], op, 1
        target = next(var for var in self._targets if var in self._state.unknown)
        return target, next(reversed(self._users[target]), None), 0

    def _origin(self, var: Var) -> tuple[Var, int]:
        """Where a chain of one-operand ops starts, and its length. Choosing there spares the chain's guards."""
        length = 0
        while isinstance(op := self._definition.get(var), nodes.Apply | nodes.Map):
            missing = self._state.missing(op)
            if (
                len(missing) != 1
                or missing[0] in self._state.partial
                or shape_of(missing[0]) != shape_of(var)
            ):
                break
            var, length = missing[0], length + 1
        return var, length
