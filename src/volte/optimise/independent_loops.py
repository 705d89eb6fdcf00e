"""Turns plain `for` nests into reductions and scatters, where their iterations are proved not to depend on each other.

    %b = loop %i < %n carrying %a                %b = scatter unique over %a for %i < %n, %j < %m
      %c = loop %j < %m carrying %d = %a           yield f(%i, %j) at %j, %i
        yield (update %d[%j, %i] = f(%i, %j))

From then on a loop is treated as the same thing spelled with slices would be: it fuses, its axes are ordered
by stride, and its derivative is parallel. A loop that is independent but has no such form stays a loop.
"""

from __future__ import annotations

from collections.abc import Sequence

from volte.analysis.accesses import has_loops, taken_whole
from volte.analysis.accumulations import accumulations
from volte.analysis.cost import cost
from volte.analysis.independence import independence
from volte.analysis.reductions import REGROUPED
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.index import Index, maximum
from volte.ir.nodes import Function, Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.table import REDUCTIONS, exact_identity
from volte.ir.types import Operand, as_var, element_of, is_array, use, variables_of
from volte.ir.values import FALSE, TRUE, Scalar
from volte.optimise.cells import in_scalars, rewritten_cells
from volte.optimise.counters import needless_overflow_tests
from volte.optimise.dead_code import remove_dead_code
from volte.optimise.reshaping import OutermostReshaper
from volte.optimise.simplify import rebuild

MOST_REPEATED_COST = 4
"""Of what stands before an inner loop, for it to move inside."""


def parallelise_loops(function: Function, exact: bool, facts: Facts | None = None) -> Function:
    """The function's body may have free variables; `facts` are those that hold around it."""
    if not any(isinstance(op, nodes.Loop) for op in function.body.walk()):
        return function
    return rebuild(function, _Parallelising(Builder(facts), exact, needless_overflow_tests(function.body)))


class _Parallelising(OutermostReshaper):
    def __init__(self, builder: Builder, exact: bool, never_true: set[Op]) -> None:
        super().__init__(exact, builder)
        self._never_true = never_true

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        return (FALSE,) if op in self._never_true else super().rewrite(op)

    @staticmethod
    def may_suit(loop: nodes.Loop) -> bool:
        return bool(loop.carries)

    def is_independent(self, loop: nodes.Loop) -> bool:
        return loop.independent or loop.schedule.promised

    def reshape(self, loop: nodes.Loop) -> Sequence[Operand] | None:
        loop = loop.replace(regions=[remove_dead_code(loop.body)])
        replaced = self._as_scatter(loop) if is_array(loop.carries[0]) else self._as_reduction(loop)
        if replaced is not None or loop.independent:
            return replaced
        cells = rewritten_cells(loop, self.builder.facts, is_shared=self.depth > 0)
        then = _Parallelising(self.builder, self.exact, set())
        then.depth = self.depth
        return in_scalars(loop, cells, then) if cells else None

    def _verdict(self, loop: nodes.Loop) -> Sequence[str | None] | None:
        verdict = loop.schedule.reductions or independence(loop, self.builder.facts, self.exact)
        return None if isinstance(verdict, str) else verdict

    def _as_reduction(self, loop: nodes.Loop) -> Sequence[Operand] | None:
        builder, scalars = self.builder, all(isinstance(carry.type, Scalar) for carry in loop.carries)
        operators = [str(operator) for operator in self._verdict(loop) or ()] if scalars else []
        if not operators or not set(operators) <= set(REDUCTIONS):
            return None
        # Adding -0 folds away, where adding 0 would not.
        starts = list(map(exact_identity, operators, map(element_of, loop.carries)))
        extents: tuple[Index, ...] = (maximum(loop.count, 0),)
        body = builder.parallel_body(
            extents, lambda index: Rewriter(builder).inline(loop.body, (index, *starts))[1:]
        )
        body = remove_dead_code(body)
        inner = body.ops[-1] if body.ops else None
        if (
            isinstance(inner, nodes.Reduce)
            and (inner.operators, tuple(map(use, inner.results))) == (tuple(operators), body.results)
            and _can_merge(body, inner)
        ):
            extents += inner.extents
            body = Region(
                body.parameters + inner.body.parameters, body.ops[:-1] + inner.body.ops, inner.body.results
            )
        return list(
            map(builder.apply, operators, loop.initial, builder.emit_reduce(operators, extents, body))
        )

    def _as_scatter(self, loop: nodes.Loop) -> Sequence[Operand] | None:
        carry, last = loop.carries[0], loop.body.ops[-1] if loop.body.ops else None
        if len(loop.carries) > 1 or carry.sizes or not isinstance(last, nodes.Update | nodes.Scatter):
            return None
        if last.array is not carry or last.result is not loop.following[0]:
            return None
        if any(carry in taken_whole(op) for op in loop.body.ops[:-1]):
            return None
        if isinstance(last, nodes.Scatter) and not _can_merge(loop.body, last):
            return None

        accumulation = accumulations(loop.body).get(last) if isinstance(last, nodes.Update) else None
        operator = (
            last.operator
            if isinstance(last, nodes.Scatter)
            else accumulation.operator
            if accumulation
            else None
        )
        ops = [
            op
            for op in loop.body.ops[:-1]
            if not accumulation or op not in (accumulation.read, accumulation.combine)
        ]
        reads = any(carry in op.uses for op in ops) or any(carry in region.free for region in last.regions)
        regroups = self.exact and operator in REGROUPED and element_of(carry).is_float
        # A loop that only writes means what a scatter means, collisions and all.
        apart = self._verdict(loop) is not None
        if not apart and (reads or regroups):
            return None

        builder = self.builder

        def write(index: Index, *inner: Index) -> Sequence[Operand]:
            rewriter = Rewriter(builder)
            rewriter.bind(loop.body.parameters, (index, loop.initial[0]))
            rewriter.run(ops)
            if isinstance(last, nodes.Scatter):
                return rewriter.inline(last.body, inner)
            name, operands = accumulation.term if accumulation else (None, (last.value,))
            value = (
                builder.apply(name, *rewriter.operands(operands)) if name else rewriter.operand(operands[0])
            )
            return TRUE, value, *rewriter.indices(last.indices)

        extents = (maximum(loop.count, 0), *(last.extents if isinstance(last, nodes.Scatter) else ()))
        unique = apart and (not isinstance(last, nodes.Scatter) or last.unique)
        body = builder.parallel_body(extents, write)
        return (builder.emit_scatter(as_var(loop.initial[0]), extents, body, operator, unique),)


def _can_merge(body: Region, inner: nodes.Parallel) -> bool:
    """Whether a body's last op can take the rest of the body into its own, with its axes after the outer one."""
    before = Region((), body.ops[:-1], ())
    if has_loops(before) or any(op.can_fail for op in before.ops) or cost(before) > MOST_REPEATED_COST:
        return False
    scalar = all(isinstance(op, nodes.Apply | nodes.Read) for op in before.ops)
    return scalar and body.defined.isdisjoint(variables_of(inner.extents))
