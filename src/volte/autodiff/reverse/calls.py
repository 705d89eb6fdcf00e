"""The transpose of a call: two subroutines, and a tape that goes from the one to the other.

    %y = call f %x, %n                  %y, %tape = call f_forward %x, %n
                                        %dx' = call f_backward %x, %n, %tape, %dy, %dx

The forward one does all that `f` does, effects included, and puts on a new tape what the backward one cannot
compute again, the tapes of its own calls among it. So a gradient costs a constant factor however deep the calls
go. The backward one gets the sizes, and the arrays that nothing overwrites, a second time. It adds to the
adjoints of the arrays in place, so a call that reads one element of a long array stays cheap.
"""

from __future__ import annotations

from collections.abc import Callable, Collection, Sequence

from volte.analysis.cost import USUAL_COUNT
from volte.autodiff.activity import active_variables
from volte.autodiff.calls import Positions, active_leaves, for_callee
from volte.autodiff.nests import as_nest
from volte.autodiff.prepare import prepare
from volte.autodiff.replay import Replay
from volte.autodiff.reverse.checkpoints import bytes_of
from volte.autodiff.reverse.recursion import with_checkpoints
from volte.autodiff.reverse.saving import plan_saving
from volte.autodiff.reverse.sweep import Sweep
from volte.autodiff.settings import Settings
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.index import ZERO, Index
from volte.ir.nodes import Op, Region, Subroutine
from volte.ir.programs import is_recursive
from volte.ir.rewriter import Rewriter
from volte.ir.types import TAPE, Operand, as_var, counter, fresh, is_array, shape_of, use, variables_of
from volte.ir.values import Var
from volte.optimise.dead_code import remove_dead_code

Rule = Callable[[Sweep, Op], Sequence[Op]]


def transpose(sweep: Sweep, call: nodes.Call, rule: Rule) -> Sequence[Op]:
    """`rule` transposes any op."""
    callee, adjoints = call.callee, sweep.adjoints
    inputs, outputs = active_leaves(call, sweep.active)
    lost = tuple(
        k
        for k, operand in enumerate(call.operands)
        if is_array(operand) and (k in callee.in_place.values() or sweep.is_overwritten(as_var(operand)))
    )
    key = ("adjoints", inputs, outputs, lost, for_callee(sweep.settings))
    if key not in callee.derived:
        callee.derived[key] = _Pair(callee, inputs, outputs, lost)
        callee.derived[key].define(key[-1], rule)
    pair: _Pair = callee.derived[key]

    operands = [*call.operands, *(sweep.level for _ in pair.levels)]
    if call in sweep.calls_to_repeat:
        forward, tape = _taped_later(sweep.builder, call, pair.forward, operands, lost)
    else:
        tape = Var(TAPE)
        forward = (call.replace(operands, (*call.results, tape), callee=pair.forward),)
        sweep.stack_bytes[tape] = pair.tape_bytes(call.operands)
    seeds = [adjoints.take(call.results[k]) for k in outputs]
    totals = [adjoints.take(call.operands[k]) for k in pair.gathering]
    found = sweep.builder.call(
        pair.backward, (*(call.operands[k] for k in pair.repeated), tape, *seeds, *totals)
    )
    # The buffers that were lent come back first, so that they stay the ones that are added to.
    for k, adjoint in sorted(
        zip(inputs, found, strict=True), key=lambda entry: entry[0] not in pair.gathering
    ):
        adjoints.add(call.operands[k], adjoint)
    return forward


def _taped_later(
    builder: Builder, call: nodes.Call, taping: Subroutine, operands: Sequence[Operand], lost: Positions
) -> tuple[Sequence[Op], Var]:
    """Emit a second run, with a tape. The first keeps the lost arrays on one too, which costs nothing if empty."""
    writer, again = Builder(), list(operands)
    kept = writer.new_stack(TAPE)
    for k in reversed(lost):
        kept = writer.push(kept, operands[k])
    for k in lost:
        kept, again[k] = builder.pop(kept, operands[k].type)
    return (*writer.current.ops, call), as_var(builder.call(taping, again)[-1])


class _Pair:
    def __init__(self, callee: Subroutine, inputs: Positions, outputs: Positions, lost: Positions) -> None:
        """`lost` are the array parameters that will not be there for the way back."""
        self._callee, self._inputs, self._outputs, self._lost = callee, inputs, outputs, lost
        self._passed_back = {
            parameter: result for result, parameter in callee.in_place.items() if result in outputs
        }
        self.gathering = [k for k in inputs if is_array(callee.parameters[k]) and k not in self._passed_back]
        """The parameters whose adjoints so far go into the backward call."""
        self.levels = (counter(),) if is_recursive(callee) else ()
        """A further parameter of the forward call, if it needs to know how deep it is."""
        self.forward = callee.but(
            name=f"{callee.name}_forward",
            parameters=(*callee.parameters, *self.levels),
            results=(*callee.results, Var(TAPE)),
        )
        self._sizes = variables_of(
            size for var in (*callee.parameters, *callee.results) for size in shape_of(var)
        )
        self._declare(range(len(callee.parameters)))
        self._tape: tuple[Sequence[Var], Index] = callee.parameters, ZERO
        """Parameters, and in their terms an estimate of what one call saves."""

    def tape_bytes(self, operands: Sequence[Operand]) -> Index:
        parameters, size = self._tape
        sizes = dict.fromkeys(size.variables, Index(USUAL_COUNT))
        for parameter, operand in zip(parameters, operands, strict=True):
            if isinstance(operand, Index):
                sizes[parameter] = operand
            for own, given in zip(shape_of(parameter), shape_of(operand), strict=True):
                if isinstance(own.atom, Var):
                    sizes[own.atom] = given
        return size.substitute(sizes)

    def _declare(self, needed: Collection[int]) -> None:
        callee = self._callee
        self.repeated = [
            k
            for k, var in enumerate(callee.parameters)
            if var in self._sizes or (is_array(var) and k in needed and k not in self._lost)
        ]
        """The parameters that the backward call gets too."""
        known = variables_of(callee.parameters[k] for k in self.repeated).union(
            *(callee.parameters[k].sizes for k in self.repeated)
        )

        def adjoint(var: Var) -> Var:
            """It brings with it whichever sizes are not known."""
            return fresh(
                var.type, [axis for axis, size in enumerate(shape_of(var)) if not size.variables <= known]
            )

        seeds = [adjoint(callee.results[k]) for k in self._outputs]
        totals = [adjoint(callee.parameters[k]) for k in self.gathering]
        first = len(self.repeated) + 1
        homes = {k: first + self._outputs.index(result) for k, result in self._passed_back.items()}
        homes |= {k: first + len(seeds) + position for position, k in enumerate(self.gathering)}
        self.backward = Subroutine(
            f"{callee.name}_backward",
            (*(callee.parameters[k] for k in self.repeated), Var(TAPE), *seeds, *totals),
            tuple(adjoint(callee.parameters[k]) for k in self._inputs),
            {self._inputs.index(k): position for k, position in homes.items()},
            has_effect=False,
            can_fail=False,
        )

    def define(self, settings: Settings, rule: Rule) -> None:
        region, active = prepare(
            self._callee.body,
            Facts(),
            self._inputs,
            self._outputs,
            settings,
            lambda op, active: as_nest(op, active) is None,
        )
        parameters, levels = region.parameters, [counter() for _ in self.levels]
        level, repeated = ZERO, frozenset[Op]()
        if levels:
            level = Index.of(levels[0]) + 1
            region, repeated = with_checkpoints(region, self._callee, level)
            inputs, outputs = (
                (parameters[k] for k in self._inputs),
                (region.results[k] for k in self._outputs),
            )
            active = active_variables(region, inputs, outputs)
        sweep = Sweep(Builder(), region, active, settings, rule, [parameters[k] for k in self._lost])
        sweep.level, sweep.calls_to_repeat = level, repeated
        scope = sweep.builder.current
        seeds = [scope.parameter(fresh(region.results[k].type)) for k in self._outputs]
        for k in self.gathering:
            sweep.adjoints.add(parameters[k], scope.parameter(fresh(parameters[k].type)))
        for k, seed in zip(self._outputs, seeds, strict=True):
            sweep.adjoints.add(region.results[k], seed)
        ops = sweep.run(region.ops)
        untouched = dict(zip(self.gathering, scope.parameters[len(seeds) :], strict=True))
        found = sweep.adjoints.take_all(
            [parameters[k] for k in self._inputs if parameters[k] in active or k not in untouched]
        )
        adjoints = [
            untouched[k] if k in untouched and parameters[k] not in active else found.pop(0)
            for k in self._inputs
        ]
        backward = remove_dead_code(scope.close(adjoints))

        gone = tuple(var for k, var in enumerate(parameters) if k not in self.repeated)
        plan = plan_saving(sweep, Region((*gone, *levels), ops, region.results), backward.free)
        frames = USUAL_COUNT if is_recursive(self._callee) else 1
        self._tape = parameters, bytes_of(sweep, plan.saved) * frames
        if not is_recursive(self._callee):
            needed = backward.free.union(*(step.uses for step in plan.steps if isinstance(step, Op)))
            self._declare([k for k, var in enumerate(parameters) if not needed.isdisjoint((var, *var.sizes))])

        writer = Builder()
        tape = writer.new_stack(TAPE)
        for var in reversed(plan.saved):
            tape = writer.push(tape, use(var))
        self.forward.body = Region(
            (*parameters, *levels), (*ops, *writer.current.ops), (*region.results, tape)
        )

        replay, namer = Replay(Builder()), Rewriter()
        builder, count = replay.builder, len(self.repeated)
        given = [builder.current.parameter(namer.renew(var)) for var in self.backward.parameters]
        replay.bind([parameters[k] for k in self.repeated], given[:count])

        def load(var: Var) -> Operand:
            given[count], item = builder.pop(given[count], replay.type(var.type))
            return item

        plan.restore(replay, load)
        self.backward.body = builder.current.close(replay.inline(backward, given[count + 1 :]))
