"""Lets a loop in which most iterations do nothing skip them a block at a time.

    for i in range(n):                      for each block:
        if x[i] > best:                       if any(x[block] > best):          in vectors
            best, where = x[i], i               the loop as it was, over the block

An *event* is an iteration that changes a carry or leaves the loop. Until the first one in a block, the carries
are what they were at its start, so all the block's iterations can be asked at once. That covers the place of a
maximum, and a search that stops at its first find.
"""

from __future__ import annotations

from volte.analysis.accesses import Access, accesses
from volte.analysis.dependence import dependents
from volte.analysis.independence import independence
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.facts import Facts
from volte.ir.folding import applied
from volte.ir.index import ZERO, Compound, Index, ceiling, minimum
from volte.ir.nodes import IN_ORDER, Schedule
from volte.ir.types import Carries, Operand, constant, element_of, shape_of, use, variables_of
from volte.ir.values import BOOL, FALSE, TRUE, Scalar, Var
from volte.optimise.reshaping import OutermostReshaper

BLOCK_STEPS = 256
MOST_OPS = 40


class Searches(OutermostReshaper):
    takes_early_exits = True

    @staticmethod
    def may_suit(loop: nodes.Loop) -> bool:
        if loop.independent or loop.schedule.obstacle is not None or loop.count == nodes.FOREVER:
            return False
        if loop.count.interval[1] < 2 * BLOCK_STEPS or not all(
            isinstance(c.type, Scalar) for c in loop.carries
        ):
            return False
        ops = list(loop.body.walk())
        # Without checks and calls, only a read can go wrong in asking an iteration that is never reached.
        if len(ops) > MOST_OPS or not all(
            isinstance(op, nodes.Apply | nodes.Read | nodes.Branch) for op in ops
        ):
            return False
        return all(map(_may_stay, loop.following, loop.carries, loop.initial))

    def reshape(self, loop: nodes.Loop) -> Carries | None:
        builder = self.builder
        if self.depth or not isinstance(independence(loop, builder.facts, self.exact), str):
            return None
        if not _may_read_ahead(loop, builder.facts):
            return None
        builder.note(loop.location, "blocks in which nothing changes are skipped")
        steps = self.iterations(loop)

        def block(number: Index, *before: Operand) -> Carries:
            first = number * BLOCK_STEPS
            count = builder.name(minimum(steps - first, BLOCK_STEPS))

            def ask(offset: Index, found: Operand) -> Carries:
                proceed, *after = self.copier().inline(loop.body, (first + offset, *before))
                stays = builder.all(
                    [proceed, *(_is_same(builder, *pair) for pair in zip(after, before, strict=True))]
                )
                return (builder.apply("bitwise_or", found, builder.apply("invert", stays)),)

            def run(offset: Index, _: Operand, *carries: Operand) -> Carries:
                proceed, *following = self.copier().inline(loop.body, (first + offset, *carries))
                return proceed, proceed, *following

            # A running extreme changes early on, and a search often ends there.
            (is_eventful,) = builder.branch(
                builder.apply("equal", number, ZERO),
                lambda: (TRUE,),
                lambda: builder.loop(count, (FALSE,), ask, Schedule(("bitwise_or",))),
            )
            return builder.branch(
                is_eventful,
                lambda: builder.stoppable_loop(count, (TRUE, *before), run, IN_ORDER),
                lambda: (TRUE, *before),
            )

        return builder.stoppable_loop(ceiling(steps, BLOCK_STEPS), loop.initial, block, IN_ORDER)


def _may_read_ahead(loop: nodes.Loop, facts: Facts) -> bool:
    """A derivative repeats a search without its checks, so its reads may be in bounds only as far as it gets."""
    changing = dependents(loop.body, loop.carries)

    def is_safe(read: Access) -> bool:
        deciding = variables_of((*read.indices, *(condition for condition, _ in read.conditions)))
        is_made_anyway = not loop.exits_early and changing.isdisjoint(deciding)
        return is_made_anyway or all(map(read.facts(facts).inside, read.indices, shape_of(read.array)))

    return all(map(is_safe, accesses((loop,))))


def _may_stay(value: Operand, carry: Var, initial: Operand) -> bool:
    """Whether there is a way through the body that leaves the carry alone. A flag for the loop's exit has one."""
    atom = value.atom if isinstance(value, Index) else value
    op = atom.definition if isinstance(atom, Var) else None
    if value in (use(carry), initial) or carry.type is BOOL:
        return True
    if isinstance(op, nodes.Branch):
        position = [use(result) for result in op.results].index(value)
        return any(_may_stay(arm.results[position], carry, initial) for arm in op.regions)
    if isinstance(op, nodes.Apply) and op.name in ("select", "larger", "smaller"):
        return any(_may_stay(operand, carry, initial) for operand in op.operands[-2:])
    return (
        isinstance(atom, Compound) and atom.kind != "floor_divide" and use(carry) in (atom.left, atom.right)
    )


def _is_same(builder: Builder, new: Operand, old: Operand) -> Operand:
    """True only if the two have the same bits. It asks the condition of a choice, which spares making it."""
    if (choice := applied(new, "select")) and old in choice[1:]:
        return builder.select(choice[0], *(constant(side == old, BOOL) for side in choice[1:]))
    for name, order in (("larger", 1), ("smaller", -1)):
        if (pair := applied(new, name)) and pair[0] == old:
            return builder.apply("invert", builder.apply("less", *pair[::order]))
    equal = builder.apply("equal", new, old)
    if not element_of(new).is_float:
        return equal
    signs = (builder.apply("copysign", constant(1, element_of(new)), value) for value in (new, old))
    return builder.all([equal, builder.apply("equal", *signs)])
