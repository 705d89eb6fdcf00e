"""Gradients of loops in constant memory: the way back rebuilds each state with the inverse of the loop's body.

    %y = loop carrying %x: step %x              %y = the same loop, with a rule for its derivative:
                                                    loop backwards carrying %y, %dy
                                                        %x = step's inverse of %y;  %dx = step's transpose at %x

Rounding may drive the rebuilt states away from the true ones. So the first state is compared with the one that
the loop started from, and if they differ the ordinary derivative is computed instead, with its checkpoints.
A loop whose body has no unique inverse is left as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from volte.autodiff import LinearMap, Settings, vjp
from volte.autodiff.custom import CustomRule, with_slope_of
from volte.errors import CompileError
from volte.inversion import dense
from volte.inversion.comparing import Options, conform, largest_of
from volte.inversion.dependence import dependents
from volte.inversion.setting import Host
from volte.inversion.terms import Term
from volte.inversion.totality import Cautious, needs_caution, without_soft_checks
from volte.inversion.transform import Inversion
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import Index
from volte.ir.nodes import Function, Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import ArrayType, Operand, counter, element_of, fresh, is_array, shape_of, use
from volte.ir.values import TRUE, Scalar
from volte.optimise.dead_code import remove_dead_code
from volte.optimise.simplify import rebuild

Run = Callable[[Sequence[Operand], Sequence[Operand]], Sequence[Operand]]

MOST_DRIFT = {32: 1e-4, 64: 1e-9}
"""By float width, relative to the largest value in the first and the last state."""


def with_reversible_loops(builder: Builder, region: Region, settings: Settings, host: Host) -> Region:
    """The same function. `host` must emit with this builder."""
    with builder.inside(builder.scope()):
        return rebuild(Function("", region), _Marker(builder, region, settings, host)).body


def _is_float(value: Operand) -> bool:
    return isinstance(value.type, Scalar | ArrayType) and element_of(value).is_float


class _Marker(Rewriter):
    def __init__(self, builder: Builder, region: Region, settings: Settings, host: Host) -> None:
        super().__init__(builder)
        self._varying = dependents(region.ops, region.parameters)
        self._settings, self._host = settings, host

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if not isinstance(op, nodes.Loop) or not any(_is_float(v) and v in self._varying for v in op.results):
            return super().rewrite(op)
        builder = self.builder
        try:
            with builder.inside(builder.scope()) as scope:
                results = self._with_rule(op)
        except CompileError as error:
            builder.note(op.location, f"its states are saved, not rebuilt: {error.args[0]}")
            return super().rewrite(op)
        builder.note(op.location, "its states are rebuilt by its inverse, unless they drift")
        return Rewriter(builder).inline(scope.close(results))

    def _with_rule(self, op: nodes.Loop) -> Sequence[Operand]:
        builder, count = self.builder, self.indices((op.count,))[0]
        if op.exits_early or op.has_effect:
            raise CompileError("it may stop early, or has effects")
        if any(var.sizes or not isinstance(var.type, Scalar | ArrayType) for var in op.carries):
            raise CompileError("what it carries may change its size")
        moving = [k for k, carry in enumerate(op.carries) if _is_float(carry) and carry in self._varying]
        outside = sorted(
            (v for v in op.body.free if _is_float(v) and v in self._varying), key=lambda v: v.order
        )
        with builder.inside(builder.scope()) as scope:
            plain = Rewriter(builder)
            plain.bound = dict(self.bound)
            arguments = [scope.parameter(fresh(self.type(var.type))) for var in op.carries]
            index = scope.parameter(counter())
            scope.facts.assume_below(scope.parameters[-1], count)
            plain.bind(outside, [scope.parameter(fresh(self.type(var.type))) for var in outside])
            step = scope.close(plain.inline(op.body, (index, *arguments))[1:])
        way = _WayBack(
            builder, step, count, self.operands(op.initial), self.operands(outside), moving, self._settings
        )
        finals = list(way.forwards(way.initial, way.shared))
        with builder.inside(builder.scope()) as scope:
            seeds = [scope.parameter(fresh(finals[k].type)) for k in moving]
            rule = LinearMap.of(scope.close(way.adjoints(finals, seeds, self._host)))
        operands = (way.inputs, (), list(map(use, rule.captured)))
        models = builder.emit(CustomRule(rule, False, operands, [finals[k] for k in moving])).results
        for k, model in zip(moving, models, strict=True):
            finals[k] = with_slope_of(builder, finals[k], model)
        return finals


class _WayBack:
    def __init__(
        self,
        builder: Builder,
        step: Region,
        count: Index,
        initial: Sequence[Operand],
        shared: Sequence[Operand],
        moving: Sequence[int],
        settings: Settings,
    ) -> None:
        """`step` takes the carries, the index, and the floats from outside that are `shared` by all steps."""
        self._builder, self._step, self._count, self._moving, self._settings = (
            builder,
            step,
            count,
            moving,
            settings,
        )
        self.initial, self.shared = initial, shared
        self.inputs = [*(initial[k] for k in moving), *shared]

    def forwards(self, initial: Sequence[Operand], shared: Sequence[Operand]) -> Sequence[Operand]:
        def advance(index: Index, *carries: Operand) -> Sequence[Operand]:
            return Rewriter(self._builder).inline(self._step, (*carries, index, *shared))

        return self._builder.loop(self._count, initial, advance)

    def _pulled_back(self, run: Run, state: Sequence[Operand], seeds: Sequence[Operand]) -> list[Operand]:
        """The adjoints of the moving part of a state and of what is shared, through `run(state, shared)`."""
        builder, primals = self._builder, [*(state[k] for k in self._moving), *self.shared]
        with builder.inside(builder.scope()) as scope:
            parameters = [scope.parameter(fresh(value.type)) for value in primals]
            results = run(_replaced(state, self._moving, parameters), parameters[len(self._moving) :])
            region = scope.close([results[k] for k in self._moving])
        found = vjp(builder, region, primals, None, self._settings)[1](seeds)
        return [adjoint or builder.zeros_like(primal) for adjoint, primal in zip(found, primals, strict=True)]

    def _through_step(
        self, index: Index, state: Sequence[Operand], seeds: Sequence[Operand]
    ) -> list[Operand]:
        """The checks have passed for the true state, and must not fail for one that has drifted."""
        varying = dependents(self._step.ops, self._step.parameters[: len(state)])
        forward = Cautious(self._builder, needs_caution(self._step, varying), varying)
        step = without_soft_checks(self._step, varying)
        return self._pulled_back(
            lambda carries, shared: forward.inline(step, (*carries, index, *shared)), state, seeds
        )

    def _needed(self, seeds: Sequence[Operand]) -> list[int]:
        """The carries that the transpose reads, and those that they are computed from. A running total is neither."""
        builder, step = self._builder, self._step
        with builder.inside(builder.scope((self._count,))) as scope:
            (index,) = scope.indices
            state = [fresh(value.type) for value in self.initial]
            used = remove_dead_code(scope.close(self._through_step(index, list(map(use, state)), seeds))).free
        needed = [k for k, var in enumerate(state) if var in used]
        while True:
            used = remove_dead_code(Region((), step.ops, tuple(step.results[k] for k in needed))).free
            if needed == (
                needed := [k for k in range(len(state)) if k in needed or step.parameters[k] in used]
            ):
                return needed

    def adjoints(self, finals: Sequence[Operand], seeds: Sequence[Operand], host: Host) -> Sequence[Operand]:
        builder, needed, count = self._builder, self._needed(seeds), len(seeds)

        def back(done: Index, ok: Operand, *carries: Operand) -> Sequence[Operand]:
            index, later, adjoints = self._count - 1 - done, carries[: len(needed)], carries[len(needed) :]
            with builder.inside(builder.scope()) as scope:
                state = _replaced(
                    self.initial, needed, [scope.parameter(fresh(value.type)) for value in later]
                )
                results = Rewriter(builder).inline(self._step, (*state, index, *self.shared))
                region = scope.close([results[k] for k in needed])
            inversion = Inversion(builder, region, options=Options(check=False), host=host)
            if inversion.plan.is_numeric or not all(slot.dormant for slot in inversion.slots.values()):
                raise CompileError("its body has no unique inverse in closed form")
            solution = inversion.solve(later)
            earlier = [
                conform(solution.verdict, v, shape_of(like))
                for v, like in zip(solution.values, later, strict=True)
            ]
            found = self._through_step(index, _replaced(self.initial, needed, earlier), adjoints[:count])
            sums = (_added(builder, *pair) for pair in zip(adjoints[count:], found[count:], strict=True))
            return builder.all((ok, solution.verdict.ok)), *earlier, *found[:count], *sums

        last = [finals[k] for k in needed]
        ok, *carries = builder.loop(
            self._count, (TRUE, *last, *seeds, *map(builder.zeros_like, self.shared)), back
        )
        first = [self.initial[k] for k in needed]
        scale = largest_of(builder, [*first, *last])
        agrees = builder.all([ok, *(_agree(scale, *pair) for pair in zip(carries, first, strict=False))])
        return builder.branch(
            agrees,
            lambda: carries[len(needed) :],
            lambda: self._pulled_back(self.forwards, self.initial, seeds),
        )


def _replaced(
    values: Sequence[Operand], positions: Sequence[int], others: Sequence[Operand]
) -> list[Operand]:
    replacements = dict(zip(positions, others, strict=False))
    return [replacements.get(k, value) for k, value in enumerate(values)]


def _added(builder: Builder, left: Operand, right: Operand) -> Operand:
    def element(*at: Index) -> Term:
        return dense.element(builder, left, *at) + dense.element(builder, right, *at)

    return dense.array(builder, shape_of(left), element) if is_array(left) else element().operand


def _agree(scale: Term, rebuilt: Operand, true: Operand) -> Operand:
    def element(*at: Index) -> Term:
        a, b = (dense.element(scale.builder, value, *at) for value in (rebuilt, true))
        return abs(a - b) <= scale.cast(a.type) * MOST_DRIFT[a.type.bits] if a.type.is_float else a.equals(b)

    return dense.total(scale.builder, shape_of(true), element, "bitwise_and").operand
