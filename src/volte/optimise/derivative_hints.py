"""The first simplification once no derivative is left to take, which frees it from keeping slopes.

with_slope_of %value, %model                    %value
select (less %best, %x), %x, %best              larger %best, %x
scatter over %a: yield %a[%i] at %i             %a
"""

from __future__ import annotations

from collections.abc import Sequence

from volte.ir import nodes
from volte.ir.folding import applied
from volte.ir.nodes import Function, Op
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, element_of, variable_of
from volte.optimise.dead_code import remove_dead_code
from volte.optimise.simplify import rebuild


def simplify_for_running(function: Function) -> Function:
    return rebuild(Function(function.name, remove_dead_code(function.body)), _WithoutHints())


class _WithoutHints(Rewriter):
    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if isinstance(op, nodes.Apply) and op.name == "with_slope_of":
            return (self.operand(op.operands[0]),)
        if isinstance(op, nodes.Apply) and op.name == "select" and (extreme := _as_extreme(op)):
            return (self.builder.apply(extreme, *self.operands(reversed(op.operands[1:]))),)
        if isinstance(op, nodes.Scatter) and _writes_back(op):
            return (self.operand(op.array),)
        return super().rewrite(op)


def _writes_back(op: nodes.Scatter) -> bool:
    """`a[i] += x` ends by assigning the row to itself."""
    view = _read_behind(op.value)
    if op.operator is not None or op.can_fail or view is None:
        return False
    array, indices = view.array, view.indices
    if isinstance(source := array.definition, nodes.Map) and array is not op.array:
        inner = _read_behind(source.body.results[source.results.index(array)])
        if inner is None:
            return False
        point = dict(zip(source.body.parameters, indices, strict=True))
        array, indices = inner.array, tuple(index.substitute(point) for index in inner.indices)
    return array is op.array and indices == op.indices


def _read_behind(value: Operand) -> nodes.Read | None:
    var = variable_of(value)
    return var.definition if var and isinstance(var.definition, nodes.Read) else None


def _as_extreme(select: nodes.Apply) -> str | None:
    """`if x > best: best = x` is a running maximum, though its derivative treats a tie differently."""
    condition, new, old = select.operands
    larger, smaller = ("larger", "smaller") if element_of(new).is_float else ("maximum", "minimum")
    compared = applied(condition, "less")
    return larger if compared == (old, new) else smaller if compared == (new, old) else None
