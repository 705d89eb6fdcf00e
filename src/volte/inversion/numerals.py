"""Integers as the digits of one integer, in any mixed radix.

s // 3600, s // 60 % 60, s % 60             s = 3600 * h + 60 * m + the last
row * width + column                        the principal preimage is `divmod(z, width)`
"""

from __future__ import annotations

from collections.abc import Sequence

from volte.inversion.blocks import Block
from volte.inversion.formulas import Formula, Site
from volte.inversion.integer_rules import INTEGER_RULES
from volte.inversion.slots import Kind
from volte.inversion.terms import Term
from volte.ir import nodes
from volte.ir.types import Operand, element_of, use, value_of

Quotients = dict[int, int]
"""A sum of multiples of `x // divisor`, by divisor. The index algebra spells a remainder as one."""
Digit = tuple[int, int | None]
"""`x // unit % radix`. The leading one has no radix."""


def _digit(terms: Quotients) -> Digit | None:
    match sorted(item for item in terms.items() if item[1]):
        case [(unit, 1)]:
            return unit, None
        case [(unit, 1), (above, factor)] if above == unit * -factor:
            return unit, -factor
    return None


def _traced(op: nodes.Apply, known: dict[Operand, Quotients]) -> Quotients | None:
    first, last = op.operands[0], op.operands[-1]
    if op.name in ("add", "subtract") and first in known and last in known:
        left, right, sign = known[first], known[last], 1 if op.name == "add" else -1
        return {unit: left.get(unit, 0) + sign * right.get(unit, 0) for unit in {*left, *right}}
    if op.name in ("multiply", "bitwise_and") and last in known:
        first, last = last, first
    if first not in known or (number := value_of(last)) is None:
        return None
    if op.name == "multiply":
        return {unit: factor * number for unit, factor in known[first].items()}
    if (digit := _digit(known[first])) is None or number < 0:
        return None
    size = {"right_shift": 2 ** min(number, 64), "bitwise_and": number + 1}.get(op.name, number)
    unit, radix = digit
    if size < 2 or (radix or size) % size or (op.name == "bitwise_and" and size & number):
        return None
    if op.name in ("remainder", "bitwise_and"):
        return {unit: 1, unit * size: -size}
    if op.name in ("floor_divide", "right_shift") and radix != size:
        return {unit * size: 1} | ({unit * radix: -(radix // size)} if radix else {})
    return None


def from_digits(block: Block) -> Formula | None:
    """For one unknown, whose equations give its digits from the lowest up."""
    (source, *others), type = block.sources, element_of(block.sources[0])
    if others or len(block.equations) < 2:
        return None
    known = {use(source): {1: 1}}
    for op in block.region.ops:
        if not isinstance(op, nodes.Apply) or (terms := _traced(op, known)) is None:
            return None
        known[use(op.result)] = terms
    digits = [(digit, k) for k, var in enumerate(block.equations) if (digit := _digit(known[use(var)]))]
    chain: list[tuple[int, int]] = []
    period: int | None = 1
    for (unit, radix), position in sorted(digits, key=lambda item: item[0][0]):
        if period and period % unit == 0 and (radix is None or unit * radix > period):
            chain.append((unit, position))
            period = radix and unit * radix
    if len(chain) < 2 or max(period or 0, chain[-1][0]) > type.range[1]:
        return None

    def solver(site: Site) -> Sequence[Term]:
        x = site.given[0].like(0)
        for unit, position in chain:
            x = site.given[position] * unit + x.apply("remainder", unit)
        if period:
            x = INTEGER_RULES["remainder", (0,)](site.equation(0, "remainder", x, x.like(period)))
        return site.confirmed(x)

    return Formula.of(block, solver, "put together from its digits")


def _weights(block: Block) -> list[tuple[int, int]] | None:
    """If the block is linear: for each unknown, how many run-time factors it has, and the size of its constant."""
    rows = {use(var): {var: (0, 1)} for var in block.sources}
    for op in block.region.ops:
        moving = [rows[operand] for operand in op.operands if operand in rows]
        if not isinstance(op, nodes.Apply) or op.result.type is not block.sources[0].type:
            return None
        if op.name in ("add", "subtract") and len(merged := moving[0] | moving[-1]) == sum(map(len, moving)):
            rows[use(op.result)] = merged
        elif op.name == "multiply" and len(moving) == 1:
            factor = value_of(next(operand for operand in op.operands if operand not in rows))
            rows[use(op.result)] = {
                var: (degree + 1, size) if factor is None else (degree, size * abs(factor))
                for var, (degree, size) in moving[0].items()
            }
        else:
            return None
    return [rows[use(block.equations[0])][var] for var in block.sources]


def into_digits(block: Block) -> Formula | None:
    """For one linear equation in several unknowns. Each is a slot, whose default leaves the least for the lighter."""
    weights = _weights(block) if len(block.equations) == 1 < len(block.sources) else None
    if weights is None or len(set(weights)) < len(weights) or min(weights) != (0, 1):
        return None
    *heavier, lightest = sorted(range(len(weights)), key=weights.__getitem__, reverse=True)

    def solver(site: Site) -> Sequence[Term]:
        (z,), zero = site.given, site.given[0].like(0)
        values = [(site.domain(var) or (zero,))[0] for var in block.sources]
        # A domain that reaches below zero would put its digit far from it.
        values = [low.apply("maximum", 0) for low in values]
        for k in (*heavier, lightest):
            (reached,), (further,) = site.run(*values), site.run(*values[:k], values[k] + 1, *values[k + 1 :])
            if k == lightest:
                values[k] += (z - reached) * (further - reached)
            else:
                default = site.equation(k).into_domain(values[k] + (z - reached) // (further - reached))
                values[k] = site.equation(k).slot(Kind.VALUE, default, lambda x: x)
        return values

    return Formula.of(block, solver, "taken apart into digits")
