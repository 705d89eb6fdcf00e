"""The flat form of signatures, which is all that code generation accepts: `(token, leaves) -> (token, leaves)`.

    subroutine f(%v: f64[3], %unused: i64)          subroutine f(%t: token, %x: f64, %y: f64, %z: f64)
      print (read %v[0])                              %u = print %t, %x
      yield                                           yield %u

The entry keeps every leaf of its layout record. Between subroutines, a tiny array travels as its elements, and
a leaf that nothing reads stays behind.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.grouping import group
from volte.ir.index import Index, product
from volte.ir.nodes import Function, Op, Region, Subroutine
from volte.ir.programs import subroutines
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, element_of, is_array, shape_of, use, variables_of
from volte.ir.values import Var
from volte.lowering.tokens import thread_tokens
from volte.optimise.dead_code import remove_dead_code

MOST_SPLIT_ELEMENTS = 4


def flatten_signature(function: Function) -> Function:
    """Of the function and of all that it calls."""
    body = group(function.body)
    changes = {callee: _Change(callee) for callee in subroutines(body)}
    if any(change.is_needed for change in changes.values()):
        for change in changes.values():
            change.new.body = change.definition(_Calls(changes))
        body = _Calls(changes).function(Function("", body)).body
    return thread_tokens(Function(function.name, body))


def _points(var: Var) -> list[tuple[Index, ...]]:
    return list(itertools.product(*(map(Index, range(size.constant)) for size in shape_of(var))))


def _is_tiny(var: Var) -> bool:
    is_constant = is_array(var) and not variables_of(shape_of(var))
    return is_constant and product(shape_of(var)).constant <= MOST_SPLIT_ELEMENTS


class _Side:
    """The parameters or the results of a subroutine: which are split, and which are dropped."""

    def __init__(self, leaves: Sequence[Var], whole: set[int], dropped: set[int]) -> None:
        self._leaves = leaves
        self._dropped = dropped
        self._split = {k for k, var in enumerate(leaves) if _is_tiny(var)} - whole - dropped
        self.is_changed = bool(self._split or dropped)
        self.flat: list[Var] = []
        self.positions: dict[int, int] = {}
        for k, var in enumerate(leaves):
            self.positions[k] = len(self.flat)
            if k not in dropped:
                self.flat += [Var(element_of(var)) for _ in _points(var)] if k in self._split else [var]

    def take_apart(self, builder: Builder, values: Sequence[Operand]) -> Iterator[Operand]:
        for k, (var, value) in enumerate(zip(self._leaves, values, strict=True)):
            if k in self._split:
                yield from (builder.read(value, point) for point in _points(var))
            elif k not in self._dropped:
                yield value

    def put_together(self, builder: Builder, flat: Sequence[Operand]) -> Iterator[Operand]:
        """A leaf that was dropped stands for itself."""
        values = iter(flat)
        for k, var in enumerate(self._leaves):
            if k in self._split:
                array = builder.empty(element_of(var), shape_of(var))
                for point in _points(var):
                    array = builder.update(array, point, next(values))
                yield array
            else:
                yield use(var) if k in self._dropped else next(values)


class _Change:
    def __init__(self, old: Subroutine) -> None:
        self._body = body = remove_dead_code(old.body)
        written = set(old.in_place.values())
        read = Region((), body.ops, body.results).free
        read |= variables_of(size for var in body.parameters if var in read for size in shape_of(var))
        promised = variables_of(size for var in old.results for size in shape_of(var))
        unread = {
            k
            for k, (var, declared) in enumerate(zip(body.parameters, old.parameters, strict=True))
            if read.isdisjoint((var, *var.sizes)) and declared not in promised
        }
        # A size must stay for as long as an array that it describes.
        sizes = variables_of(
            size
            for k, var in enumerate(old.parameters)
            if k not in unread - written
            for size in shape_of(var)
        )
        dropped = {k for k in unread - written if old.parameters[k] not in sizes}
        self.parameters = _Side(old.parameters, written, dropped)
        self.results = _Side(old.results, set(old.in_place), set())
        self.is_needed = self.parameters.is_changed or self.results.is_changed
        self.new = old.but(
            parameters=tuple(self.parameters.flat),
            results=tuple(self.results.flat),
            in_place={
                self.results.positions[result]: self.parameters.positions[parameter]
                for result, parameter in old.in_place.items()
            },
        )

    def definition(self, rewriter: Rewriter) -> Region:
        builder, namer = rewriter.builder, Rewriter()
        flat = [builder.current.parameter(namer.renew(var)) for var in self.new.parameters]
        results = rewriter.inline(self._body, list(self.parameters.put_together(builder, flat)))
        return builder.current.close(list(self.results.take_apart(builder, results)))


class _Calls(Rewriter):
    def __init__(self, changes: dict[Subroutine, _Change]) -> None:
        super().__init__()
        self._changes = changes

    def rewrite(self, op: Op) -> Sequence[Operand] | None:
        if not isinstance(op, nodes.Call):
            return super().rewrite(op)
        builder, change = self.builder, self._changes[op.callee]
        arguments = list(change.parameters.take_apart(builder, self.operands(op.operands)))
        return list(change.results.put_together(builder, builder.call(change.new, arguments)))
