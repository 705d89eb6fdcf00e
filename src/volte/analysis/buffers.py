"""Which memory each array may occupy, once buffers are placed."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from volte.analysis.accesses import in_memory
from volte.ir import nodes
from volte.ir.nodes import Function, Op
from volte.ir.types import Operand, as_var, is_array
from volte.ir.values import Var


class Buffers:
    """Arrays that may pass memory to each other form a *pool*. Arrays of different pools never share any."""

    def __init__(self, function: Function) -> None:
        self._parents: dict[Var, Var] = {}
        body = function.body
        sources = list(filter(is_array, body.parameters))
        leaving: list[Operand] = [*in_memory(body.results)]
        self._taken_over = {body.parameters[k] for k in function.taken_over}
        for op in body.walk():
            for first, second in _handovers(op):
                if is_array(first):
                    self._parents[self.pool(as_var(first))] = self.pool(as_var(second))
            if isinstance(op, nodes.Empty | nodes.Copy | nodes.Table):
                sources.append(op.result)
            elif isinstance(op, nodes.Push | nodes.Commit):
                leaving += filter(is_array, op.operands[1:])
            elif isinstance(op, nodes.Pop):
                sources += filter(is_array, op.results)
            elif isinstance(op, nodes.Call):
                leaving += (op.operands[k] for k in op.callee.function.taken_over)
                sources += (
                    var for k, var in enumerate(op.results) if is_array(var) and k not in op.callee.in_place
                )
        self._sources: defaultdict[Var, list[Var]] = defaultdict(list)
        for source in sources:
            self._sources[self.pool(source)].append(source)
        self._leaving = {self.pool(as_var(array)) for array in leaving}

    def pool(self, array: Var) -> Var:
        """The array that stands for all of its pool."""
        root = array
        while (parent := self._parents.get(root, root)) is not root:
            root = parent
        while array is not root:
            self._parents[array], array = root, self._parents[array]
        return root

    def sources(self, array: Var) -> list[Var]:
        """The parameters and new arrays whose memory this one may be in."""
        return self._sources[self.pool(array)]

    def arguments(self, array: Var) -> list[Var]:
        """Those of the sources that belong to the caller."""
        return [
            source
            for source in self.sources(array)
            if source.definition is None and source not in self._taken_over
        ]

    def is_confined(self, array: Var) -> bool:
        """Whether a new array's memory ends with the region that made it."""
        return len(self.sources(array)) == 1 and self.pool(array) not in self._leaving


def _handovers(op: Op) -> Iterator[tuple[Operand, Operand]]:
    if isinstance(op, nodes.Update | nodes.Scatter):
        yield op.result, op.array
    elif isinstance(op, nodes.Invocation):
        yield from op.handovers
    elif isinstance(op, nodes.Loop):
        for others in (op.initial, op.following, op.results):
            yield from zip(op.carries, others, strict=True)
    elif isinstance(op, nodes.Branch):
        for arm in op.regions:
            yield from zip(op.results, arm.results, strict=True)
