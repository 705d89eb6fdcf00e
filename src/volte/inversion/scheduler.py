"""Orders the equations of a region, so that every value is defined once.

It repeats the first of these that applies, taking forward steps in source order and backward ones in reverse:

1. Forward: an op whose operands are known is evaluated. So the inner function of a coupling is never inverted.
2. Backward: an op whose result is known is solved for its unknown. Steps without slots go first.
3. Presume: cells that known index arrays pick are taken for all cells, under a guard.
4. Untangle: a block with as many equations as unknowns gets a method of its own, from `untangling.py`.
5. Assume: the condition of the arm or the step that is being solved serves as an equation.
6. Choose: a value that no equation fixes becomes a slot.

    %m = multiply %a, %b          Given %z; Choose %a;  Solve %m from %z and %a;
    %z = add %m, %a               Solve %b from %m and %a

A choice that leaves an equation over was not free. The region is then planned again, with a numerical search
in place of the choice or, where there can be none, with the equation as a guard. An op is examined again only
when one of its variables changes.
"""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Sequence

from volte.inversion import plan, untangling
from volte.inversion.backward import backward_step, entangled, written_cells
from volte.inversion.blocks import Block, ancestors, groups
from volte.inversion.dependence import dependents, sliced
from volte.inversion.footprints import Footprint, Knowledge, contains, covered, disjoint, whole
from volte.inversion.guesses import Guess
from volte.inversion.plan import Piece, Plan, Step, Stuck
from volte.inversion.setting import Setting
from volte.inversion.slots import Kind, Slot
from volte.inversion.state import State, variable
from volte.inversion.sweeps import fills
from volte.inversion.systems import System
from volte.inversion.totality import is_condition
from volte.ir import nodes
from volte.ir.facts import Facts
from volte.ir.index import ZERO, product
from volte.ir.nodes import Op, Region
from volte.ir.types import element_of, is_array, shape_of, value_of
from volte.ir.values import Var

FORWARD, BACKWARD, WITH_DORMANT_SLOTS, WITH_SLOTS = range(4)
Write = nodes.Update | nodes.Scatter


def schedule(
    region: Region, targets: Sequence[Var], facts: Facts, setting: Setting, may_choose: bool = True
) -> Plan:
    """Plan how to find the targets from the region's results. All that it does not define is known."""
    try:
        return _Scheduler(region, targets, facts, setting, insists=False).run(may_choose)
    except _NotFree:
        planned = _Scheduler(region, targets, facts, setting, insists=True).run(may_choose)
    chosen = (step.var for step in planned.steps if isinstance(step, plan.Choose))
    is_wide = any(isinstance(step, System) and step.excess == -1 for step in planned.steps)
    if planned.overdetermined and (is_wide or any(element_of(var).is_float for var in chosen)):
        return _Scheduler(region, targets, facts, setting, insists=True).run_as_one_block() or planned
    return planned


class _NotFree(Exception):
    """An equation was left over after a choice."""


class _Scheduler:
    def __init__(
        self, region: Region, targets: Sequence[Var], facts: Facts, setting: Setting, insists: bool
    ) -> None:
        self._region = region
        self._targets = tuple(targets)
        self._state = State(region, targets, facts, setting)
        self._insists = insists
        """Whether a choice is known not to be free."""
        self._facts = self._state.facts
        self._position = self._state.position
        self._definition = self._state.definition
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
        self._chooses = False

    def _start(self) -> None:
        self._drain()
        for position, result in enumerate(self._region.results):
            var = variable(result)
            if var is not None and var in self._state.unknown:
                self._steps.append(plan.Given(None, position, var))
            self._learn(var, None)

    def run_as_one_block(self) -> Plan | None:
        """The last resort: a numerical search for all targets at once."""
        self._start()
        ops = tuple(op for op in self._region.ops if op not in self._done and not is_condition(op))
        block = Block(self._targets, ops, tuple(sorted(self._unused, key=self._state.rank)))
        if not (ops and block.is_real and self._adopt(untangling.system(self._state, block))):
            return None
        return self._finish(may_choose=False)

    def run(self, may_choose: bool) -> Plan:
        self._start()
        return self._finish(may_choose)

    def _finish(self, may_choose: bool) -> Plan:
        self._drain()
        while not self._state.unknown.isdisjoint(self._targets):
            if not (self._presume() or self._untangle() or self._assume()):
                self._resort(may_choose)
            self._drain()
        return Plan(self._region, tuple(self._steps), self._targets, self._overdetermined, self._chooses)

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
            elif op in self._waiting and not (priority == WITH_SLOTS and self._has_rival(op)):
                self._take(op, self._waiting.pop(op))

    def _has_rival(self, op: Op) -> bool:
        """Whether another equation on the same unknown may tell what this one would leave to a slot."""
        # The digits of an integer are not all taken straight from it.
        is_integral = isinstance(op, nodes.Apply | nodes.Map) and element_of(op.results[0]).is_integer
        if is_integral and any(groups(self._state, op, list(self._equations()))):
            return True
        users = (other for var in self._state.missing(op) for other in self._users[var] if other is not op)
        return any(not self._unused.isdisjoint(other.results) for other in users)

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
        again = [var for var in ready if var in self._unused and not isinstance(op, nodes.Empty)]
        if discrete := tuple(var for var in again if not is_array(var) and not element_of(var).is_float):
            self._steps.append(plan.Confirm(part, discrete))
        if len(again) > len(discrete):
            self._surplus(op)
        self._unused.difference_update(ready)
        new = tuple(var for var in ready if var in self._state.unknown)
        if isinstance(op, nodes.Check) and is_condition(op):
            self._steps.append(plan.Require(op))
        elif new or op.can_fail:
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
            step = untangling.peephole(op, self._state) or backward_step(op, self._state)
        except Stuck as stuck:
            self._stuck[op] = stuck
            return
        if step.chooses or step.is_numeric:
            self._waiting[op] = step
        elif step.slots:
            self._waiting[op] = step
            self._push(WITH_DORMANT_SLOTS if all(slot.dormant for slot in step.slots) else WITH_SLOTS, op)
        else:
            self._take(op, step)

    def _take(self, op: Op, step: Step) -> None:
        self._steps.append(step)
        self._stuck.pop(op, None)
        if step.overdetermined:
            self._surplus(op)
        self._chooses |= step.chooses
        assert step.op is not None
        if isinstance(step, plan.Unwrite | plan.Elementwise) and isinstance(op, Write):
            self._unwritten.add(op)
        self._unused.difference_update(
            step.block.equations if isinstance(step, plan.Method) else step.op.results
        )
        match step:
            case Guess():
                self._know(step.block.sources[0])
            case plan.Method():
                for item in step.learned:
                    self._learn_piece(item, op) if isinstance(item, Piece) else self._learn(item, op)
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
        holes = (hole for hole in after.holes if not hole.cell or hole.cell != written.cell)
        before = Knowledge(after.shape, (*holes, written), pieces)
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
        if self._chooses and not self._insists:
            raise _NotFree

    # When nothing else applies

    def _equations(self) -> dict[Op, list[Var]]:
        """The known results of each op that is blocked."""
        unknown = self._state.unknown
        found = {
            op: [v for v in op.results if v in self._unused and v not in unknown] for op in self._blocked()
        }
        return {op: known for op, known in found.items() if known}

    def _untangle(self) -> bool:
        """A closed form comes first, then a step that has waited, then a numerical search."""
        equations = self._equations()
        for op in equations:
            if isinstance(op, nodes.Loop) and op not in self._waiting and self._pass_over(op, equations[op]):
                return True
        step = untangling.closed_form(self._state, equations, self._waiting.keys())
        if step is None or step.is_numeric:
            ready = sorted(
                self._waiting.items(), key=lambda item: (item[1].chooses, -self._position[item[0]])
            )
            steps = [waiting for _, waiting in ready if not (self._insists and waiting.chooses)]
            step = min(
                filter(None, [*steps, step]), key=lambda step: (step.chooses, step.is_numeric), default=None
            )
        if step is None or step.chooses:
            step = untangling.search(self._state, equations, wide=False) or step
        return self._adopt(step)

    def _adopt(self, step: Step | None) -> bool:
        if step is not None:
            assert step.op is not None
            for var in step.block.equations if isinstance(step, plan.Method) else step.op.results:
                self._waiting.pop(self._definition.get(var, step.op), None)
            self._take(step.op, step)
        return step is not None

    def _pass_over(self, op: nodes.Loop, known: Sequence[Var]) -> bool:
        """What a loop leaves alone in an array that it fills is known before it. Says whether that is news."""
        count = len(self._steps)
        for write, written in fills(op, known, self._state):
            if write.array in self._state.unknown and write.array not in self._inherited:
                self._inherit(write, written, self._state.knowledge(write.result))
        return len(self._steps) > count

    def _assume(self) -> bool:
        for op in reversed(self._region.ops):
            var = variable(op.operands[0]) if is_condition(op) else None
            if var is not None and var in self._state.unknown:
                self._steps.append(plan.Assume(op, var))
                self._done.add(op)
                self._learn(var, op)
                return True
        return False

    def _resort(self, may_choose: bool) -> None:
        if not may_choose:
            raise self._obstacle()
        equations = self._equations()
        if self._insists and self._adopt(untangling.search(self._state, equations, wide=True)):
            return
        if self._adopt(next(iter(self._waiting.values()), None)):
            return
        if not self._adopt(untangling.free_choice(self._state, equations)):
            self._choose()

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
        var, op, default = self._candidate()
        var = self._bounded(var)
        location = op.location if op else None
        known = self._state.knowledge(var) if is_array(var) else Knowledge((), ())
        holes = known.open_holes(self._facts)
        # An index array may pick a cell twice, and the two values must then agree.
        self._overdetermined |= any(piece.computed for piece in known.pieces)
        shapes = [hole.extents for hole in holes] if is_array(var) else [()]
        kind = Kind.STEPS if var in self._state.setting.counts else Kind.VALUE
        slots = {Slot(kind, element_of(var), location): shape for shape in shapes}
        default = 0 if kind is Kind.STEPS else default
        self._chooses |= kind is Kind.VALUE
        self._steps.append(plan.Choose(op, var, holes, known.pieces, default, kind, slots=slots))
        self._unused.add(var)
        self._know(var)

    def _candidate(self) -> tuple[Var, Op | None, int]:
        """What to choose, the op that calls for it, and its default: 1 where 0 is apt to be degenerate."""
        blocked = self._blocked()
        for op in blocked:
            missing = self._state.missing(op)
            if counts := [var for var in missing if var in self._state.setting.counts]:
                return counts[0], op, 0
            if isinstance(op, nodes.Apply | nodes.Map) and op in self._stuck and len(missing) > 1:
                origins = [self._origin(var) for var in missing]
                return max(origins, key=lambda origin: (len(self._users[origin[0]]), origin[1]))[0], op, 1
        for op in blocked:
            if partial := [var for var in op.results if var in self._state.partial]:
                return partial[0], op, 1
        for op in blocked:
            if isinstance(op, nodes.Loop) and op in self._stuck and not self._insists:
                varying = dependents((op,), self._state.missing(op))
                if lost := [var for var in op.results if var in varying and var in self._state.unknown]:
                    return lost[0], op, 0
        target = next(var for var in self._targets if var in self._state.unknown)
        return target, next(reversed(self._users[target]), None), 0

    def _bounded(self, var: Var) -> Var:
        """For an integer without a domain, the narrowest target behind it that has one, so that a search ends."""
        state, domains = self._state, self._state.setting.domains
        if var in domains or var in state.setting.counts or is_array(var) or not element_of(var).is_integer:
            return var
        behind, widths = ancestors(state, [var]), {}
        for target in self._targets:
            if target in behind and target in domains and not is_array(target):
                low, high = map(value_of, domains[target])
                if element_of(target).is_integer and low is not None and high is not None:
                    widths[target] = high - low
        return min(widths, key=widths.__getitem__, default=var)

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
