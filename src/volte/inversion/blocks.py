"""Blocks: the part of a region between some unknowns and the equations that are stuck on them.

    %s = sin %x                         cuts for the equation on %z:  {%x, %m}, {%x, %s}, {%x}
    %m = multiply %e, %s
    %z = subtract %x, %m

A block's region keeps the program's variables, and may mention any that are known.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

from volte.inversion.state import State
from volte.ir import nodes
from volte.ir.builder import AnyOp
from volte.ir.index import ZERO, Index, product
from volte.ir.nodes import Op, Region
from volte.ir.types import Operand, element_of, is_array, shape_of, use
from volte.ir.values import Var
from volte.optimise.dead_code import remove_dead_code


@dataclass(frozen=True, eq=False)
class Block:
    sources: tuple[Var, ...]
    """The unknowns."""
    ops: tuple[Op, ...]
    equations: tuple[Var, ...]
    """The results, whose values are known."""

    @cached_property
    def region(self) -> Region:
        return remove_dead_code(Region(self.sources, self.ops, tuple(map(use, self.equations))))

    @property
    def is_scalar(self) -> bool:
        return not any(map(is_array, (*self.sources, *self.equations)))

    @property
    def is_real(self) -> bool:
        return all(element_of(var).is_float for var in (*self.sources, *self.equations))

    @property
    def is_discrete(self) -> bool:
        return not any(element_of(var).is_float for var in (*self.sources, *self.equations))

    @property
    def is_single(self) -> bool:
        """One scalar equation in one scalar."""
        return self.is_scalar and len(self.sources) == len(self.equations) == 1


def total_size(values: Iterable[Operand]) -> Index:
    return sum((product(shape_of(value)) for value in values), ZERO)


def cuts(state: State, stuck: Sequence[Op], equations: Sequence[Var]) -> Iterator[Block]:
    """Ever larger blocks that end in these ops. The elements of arrays stay unknowns for as long as possible."""
    inner = set(stuck)
    frontier = {var for op in stuck for var in state.missing(op)}

    def is_element(op: Op) -> bool:
        return isinstance(op, nodes.Read) and state.knows(*op.indices)

    while frontier := {var for var in frontier if state.definition.get(var) not in inner}:
        sources = tuple(sorted(frontier, key=state.rank))
        yield Block(sources, tuple(sorted(inner, key=state.position.__getitem__)), tuple(equations))
        makers = [op for var in sources if (op := state.definition.get(var)) and var not in state.partial]
        if not makers:
            return
        op = max(makers, key=lambda op: (not is_element(op), state.position[op]))
        inner.add(op)
        frontier.update(state.missing(op))


def groups(state: State, op: Op, blocked: Sequence[Op]) -> Iterator[list[Op]]:
    """The op with those that share its unknown operands, and then with those that share any unknown."""
    found = [op]
    for unknowns in (lambda op: set(state.missing(op)), lambda op: ancestors(state, state.missing(op))):
        group = _connected(op, blocked, unknowns)
        if len(group) > len(found):
            yield (found := group)


def _connected(first: Op, ops: Sequence[Op], unknowns: Callable[[Op], set[Var]]) -> list[Op]:
    group, shared = [first], unknowns(first)
    others = {op: unknowns(op) for op in ops if op is not first}
    while joining := [op for op, theirs in others.items() if not shared.isdisjoint(theirs)]:
        group += joining
        shared = shared.union(*map(others.pop, joining))
    return group


def ancestors(state: State, unknowns: Iterable[Var]) -> set[Var]:
    """These, and the unknowns that they are computed from."""
    found: set[Var] = set()
    pending = list(unknowns)
    while pending:
        if (var := pending.pop()) not in found:
            found.add(var)
            pending += state.missing(state.definition[var]) if var in state.definition else []
    return found


def stand_in(results: Sequence[Var], make: Callable[[], AnyOp], model: Op) -> AnyOp:
    """A further op with these results, which go on naming the op that defines them in the program."""
    definitions = [var.definition for var in results]
    op = make()
    op.location = model.location
    for var, definition in zip(results, definitions, strict=True):
        var.definition = definition
    return op
