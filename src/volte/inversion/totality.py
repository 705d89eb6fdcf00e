"""Makes the forward program safe to run on values that no input would have produced.

A check that depends on the unknowns is *soft*: that it fails means only that a candidate is no solution.
Planning sees the program without them, and the replay sees them as one more result:

    check %x >= 0 else ValueError          %code = minimum %code, (select %x >= 0, FINE, 7)

With its checks gone, the program's accesses are no longer known to be in bounds, so `Cautious` guards those
that it cannot prove. Checks on known values and on shapes stay, and raise what the function would.
"""

from __future__ import annotations

import copy
import string
from collections import ChainMap
from collections.abc import Callable, Collection, Sequence
from typing import Self, cast

from volte.errors import Failure, NoSolution
from volte.inversion.dependence import Dependents
from volte.inversion.shortcuts import Shortcut
from volte.inversion.verdict import FINE, Reasons
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import ZERO, Index, maximum
from volte.ir.nodes import Op, Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, Shape, as_indices, constant, element_of, fresh, shape_of
from volte.ir.values import BOOL, INT32, INT64, TRUE, Scalar, Var
from volte.optimise.dead_code import remove_dead_code

CONDITION = Failure(NoSolution, "no branch that can give this value is taken for the input that it needs")
"""Of the checks that planning adds, for the condition under which an arm or a step of a loop runs."""
MOST_STEPS = 2**24
"""Of a `while` loop that runs on a candidate, for which it might never end."""


def is_condition(op: Op) -> bool:
    return isinstance(op, nodes.Check) and op.failure is CONDITION


def has_soft_checks(op: Op, varying: Dependents) -> bool:
    if isinstance(op, nodes.Check):
        return op in varying
    return op.can_fail and any(
        has_soft_checks(inner, varying) for region in op.regions for inner in region.ops
    )


def needs_caution(region: Region, varying: Dependents) -> bool:
    """Without soft checks, only an integer or a condition can lead an access astray."""
    steering = any(isinstance(item, Var) and item.type in (BOOL, INT64) for item in varying)
    return steering or any(has_soft_checks(op, varying) for op in region.ops)


def without_soft_checks(region: Region, varying: Dependents) -> Region:
    ops = []
    for op in region.ops:
        if not has_soft_checks(op, varying):
            ops.append(op)
        elif not isinstance(op, nodes.Check):
            ops.append(op.replace(regions=[without_soft_checks(inner, varying) for inner in op.regions]))
    return Region(region.parameters, tuple(ops), region.results)


def with_failure_code(region: Region, varying: Dependents, reasons: Reasons) -> Region:
    """The region with a last result: the code of a soft check that failed, or `FINE`.

    A parallel body is repeated with the same variables, so the result is fit only to be inlined.
    """
    ops: list[Op] = []
    code: Operand = FINE

    def apply(name: str, *operands: Operand, type: Scalar = INT32) -> Var:
        ops.append(nodes.Apply(name, operands, Var(type)))
        return ops[-1].result

    for op in region.ops:
        if not has_soft_checks(op, varying):
            ops.append(op)
            continue
        inner = [with_failure_code(part, varying, reasons) for part in op.regions]
        found = Var(INT32)
        if isinstance(op, nodes.Check):
            found = apply("select", op.condition, FINE, reasons.code(_complaint(op), op.location))
        elif isinstance(op, nodes.Loop):
            ops.append(_loop_with_code(op, inner[0], found, op in varying))
        elif isinstance(op, nodes.Parallel):
            codes = Region(inner[0].parameters, inner[0].ops, inner[0].results[-1:])
            ops.append(nodes.Reduce(("minimum",), op.extents, (found,), codes))
            ops.append(op.replace(regions=[without_soft_checks(op.body, varying)]))
        else:
            ops.append(op.replace(results=(*op.results, found), regions=inner))
        code = apply("minimum", code, found)
    return Region(region.parameters, tuple(ops), (*region.results, code))


def _loop_with_code(op: nodes.Loop, body: Region, result: Var, may_stop: bool) -> Op:
    earlier = Var(INT32)
    code = nodes.Apply("minimum", (earlier, body.results[-1]), Var(INT32))
    ops, proceed = [*body.ops, code], op.proceed
    if may_stop:
        # The check may be all that would have ended the loop.
        fine = nodes.Apply("equal", (code.result, FINE), Var(BOOL))
        ops += [fine, nodes.Apply("bitwise_and", (proceed, fine.result), Var(BOOL))]
        proceed = ops[-1].result
    body = Region((*body.parameters, earlier), tuple(ops), (proceed, *op.following, code.result))
    return op.replace((*op.operands, FINE), (*op.results, result), [body], schedule=nodes.SEQUENTIAL)


def _complaint(check: nodes.Check) -> str:
    parts = string.Formatter().parse(check.failure.message)
    message = "".join(text + ("" if name is None else "...") for text, name, _, _ in parts)
    return f"the function would raise {check.failure.error.__name__}" + (f" ({message})" if message else "")


class Selection(nodes.Branch):
    """A select, with the ops that feed only one side as that side's region. Forwards, both sides run."""


class Cautious(Rewriter):
    """Emits forward ops. If it is `wary`, a read out of bounds gives 0 and such a write does nothing."""

    def __init__(self, builder: Builder, wary: bool, varying: Collection[Var | Op] = ()) -> None:
        super().__init__(builder)
        self.wary = wary
        self._varying = varying
        self.plausible: Operand = TRUE
        """Whether the guards so far hold. If not, the values may be ones on which a `while` loop never ends."""

    def fork(self) -> Self:
        """One that sees these bindings, and keeps its own to itself."""
        other = copy.copy(self)
        other.bound = cast(dict[Var, Operand], ChainMap({}, self.bound))
        return other

    def localised(self, region: Region) -> Region:
        """A region of the forward program as one of the new program."""
        builder, inner = self.builder, self.fork()
        with builder.inside(builder.scope()) as scope:
            arguments = [scope.parameter(fresh(inner.type(var.type))) for var in region.parameters]
            return remove_dead_code(scope.close(inner.inline(region, arguments)))

    def sizes(self, sizes: Sequence[Index]) -> Shape:
        """Extents of the forward program, in terms of the new one."""
        sizes = self.indices(sizes)
        return self.builder.tidy([maximum(size, 0) for size in sizes] if self.wary else sizes)

    def load(self, array: Operand, indices: Shape) -> Operand:
        builder = self.builder
        zero = constant(0, element_of(array))
        return builder.branch(
            self._inside(array, indices), lambda: [builder.read(array, indices)], lambda: [zero]
        )[0]

    def store(self, array: Operand, indices: Shape, value: Operand) -> Operand:
        builder = self.builder
        inside = self._inside(array, indices)
        return builder.branch(inside, lambda: [builder.update(array, indices, value)], lambda: [array])[0]

    def scatter(
        self,
        array: Operand,
        extents: Shape,
        write: Callable[..., Sequence[Operand]],
        operator: str | None = None,
        unique: bool = False,
    ) -> Operand:
        """`write` gives `(enabled, value, *indices)` for a point."""

        def guarded(*point: Index) -> Sequence[Operand]:
            enabled, value, *indices = write(*point)
            return self.builder.all((enabled, self._inside(array, as_indices(indices)))), value, *indices

        body = self.builder.parallel_body(extents, guarded)
        return self.builder.emit_scatter(array, extents, body, operator, unique and not self.wary)

    def _inside(self, array: Operand, indices: Shape) -> Operand:
        if not self.wary:
            return TRUE
        conditions = []
        for index, size in zip(indices, shape_of(array), strict=True):
            conditions += [
                self.builder.apply("less_equal", ZERO, index),
                self.builder.apply("less", index, size),
            ]
        return self.builder.all(conditions)

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        builder = self.builder
        if is_condition(op):
            return ()
        if isinstance(op, Shortcut):
            return op.expand(self)
        if isinstance(op, Selection):
            sides = zip(*map(self.inline, op.regions), strict=True)
            return [builder.select(self.operand(op.condition), *pair) for pair in sides]
        match op if self.wary else None:
            case nodes.Read() as read:
                return (self.load(self.operand(read.array), self.indices(read.indices)),)
            case nodes.Update() as update:
                array, value = self.operands((update.array, update.value))
                return (self.store(array, self.indices(update.indices), value),)
            case nodes.Scatter() as scatter:
                array, extents = self.operand(scatter.array), self.sizes(scatter.extents)
                return (
                    self.scatter(array, extents, lambda *at: self.inline(scatter.body, at), scatter.operator),
                )
            case nodes.Parallel() | nodes.Empty():
                op = op.replace([maximum(size, 0) for size in as_indices(op.operands)])
            case nodes.Loop() as loop if loop.index in self._varying:
                count = Index(MOST_STEPS) if loop.count == nodes.FOREVER else self.operand(loop.count)
                op = op.replace((builder.select(self.plausible, count, ZERO), *loop.initial))
        return super().rewrite(op)
