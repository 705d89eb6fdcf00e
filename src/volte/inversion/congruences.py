"""Blocks of integers: linear ones with constant factors, which wrap, and a search for any other in one unknown.

z = x + (x << 3)                x = z * (the inverse of 9)
z = (5 * x + 8) % 26            x = 21 * (z - 8) % 26, plus a multiple of 26
a + b, a - b                    row operations leave a + b and 2 * b, each for the rule of a product
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from volte.inversion.blocks import Block
from volte.inversion.formulas import Formula, Site
from volte.inversion.integer_rules import INTEGER_RULES
from volte.inversion.slots import Kind
from volte.inversion.terms import Term
from volte.ir import nodes
from volte.ir.index import Index
from volte.ir.nodes import Op
from volte.ir.types import Operand, element_of, fresh, use, value_of
from volte.ir.values import BOOL, INT64, Var

MOST_CANDIDATES = 2**22
"""That a search for one integer tries."""


def _factors(sources: Sequence[Var], ops: Sequence[Op]) -> dict[Operand, list[int]] | None:
    """For each value, by how much it grows with each source."""
    rows = {use(var): [int(var is other) for other in sources] for var in sources}
    for op in ops:
        if not isinstance(op, nodes.Apply) or op.result.type is not sources[0].type:
            return None
        left, right = value_of(op.operands[0]), value_of(op.operands[-1])
        weights = {"add": (1, 1), "subtract": (1, -1), "negative": (-1,), "invert": (-1,)}.get(op.name)
        if op.name == "multiply" and (left, right) != (None, None):
            weights = (right or 0, left or 0)
        elif op.name == "left_shift" and right in range(64):
            weights = (1 << right, 0)
        if weights is None:
            return None
        parts = [(weight, rows[v]) for weight, v in zip(weights, op.operands, strict=True) if v in rows]
        rows[use(op.result)] = [sum(weight * row[k] for weight, row in parts) for k in range(len(sources))]
    return rows


def _wrapped(like: Term, value: int) -> Term:
    low = like.type.range[0]
    return like.like((value - low) % 2**like.type.bits + low)


def linear_in_words(block: Block) -> Formula | None:
    count, type = len(block.sources), element_of(block.sources[0])
    if count != len(block.equations) or type is BOOL or any(var.type is not type for var in block.sources):
        return None
    if (factors := _factors(block.sources, block.region.ops)) is None:
        return None
    rows = [factors[use(var)] + [int(k == j) for j in range(count)] for k, var in enumerate(block.equations)]
    for k in range(count):
        for j in range(k + 1, count):
            while rows[j][k]:
                times = rows[k][k] // rows[j][k]
                rows[k], rows[j] = rows[j], [a - times * b for a, b in zip(rows[k], rows[j], strict=True)]
        if rows[k][k] % 2**type.bits == 0:
            return None

    def solver(site: Site) -> Sequence[Term]:
        zero = site.given[0].like(0)
        values = [zero] * count + list(map(Term.__sub__, site.given, site.run(*[zero] * count)))
        for k in reversed(range(count)):
            terms = (
                values[j] * _wrapped(zero, -a if j < count else a) for j, a in enumerate(rows[k]) if j > k
            )
            equation = site.equation(k, "multiply", sum(terms, zero), _wrapped(zero, rows[k][k]))
            values[k] = INTEGER_RULES["multiply", (0,)](equation)
        return values[:count]

    return Formula.of(block, solver, "solved as linear equations in integers that wrap")


def modulus_of(op: Op) -> int | None:
    """If the op reduces an integer by a constant modulus that products can be taken under."""
    if not isinstance(op, nodes.Apply) or op.name not in ("remainder", "bitwise_and"):
        return None
    type, value = element_of(op.result), value_of(op.operands[1])
    if value is None or not type.is_integer:
        return None
    modulus: int = value + (op.name == "bitwise_and")
    is_small = op.name == "remainder" and type is INT64 and modulus < 2**31
    return modulus if 1 < modulus <= type.range[1] and (is_small or not modulus & (modulus - 1)) else None


def congruence(block: Block, modulus: int) -> Formula | None:
    """The block is linear in one unknown, up to its last op, which reduces by the modulus."""
    *ops, last = block.ops
    factors = _factors(block.sources, ops)
    if factors is None or block.sources[0].type is not last.result.type:
        return None
    (factor,) = factors[last.operands[0]]
    if abs(factor) == 1 or math.gcd(factor, modulus) > 1:
        return None

    def solver(site: Site) -> Sequence[Term]:
        (z,) = site.given
        shifted = (z - site.run(z.like(0))[0]).apply("remainder", modulus)
        least = (shifted * pow(factor, -1, modulus)).apply("remainder", modulus)
        return site.confirmed(
            INTEGER_RULES["remainder", (0,)](site.equation(0, "remainder", least, z.like(modulus)))
        )

    return Formula.of(block, solver, f"solved as a linear equation modulo {modulus}")


def searched(block: Block, direction: int) -> Formula:
    """Bisects if the block rises or falls with its one integer, and otherwise tries those nearest to zero."""

    def solver(site: Site) -> Sequence[Term]:
        equation = site.equation()
        low, high = equation.domain or map(equation.number, equation.type.range)
        if direction:
            return site.confirmed(_bisected(site, low, high, direction))
        start = equation.into_domain(equation.number(0))
        default = _first_match(site, start, low, high)
        return site.confirmed(equation.slot(Kind.VALUE, default, lambda x: x))

    return Formula.of(
        block, solver, "found by bisection" if direction else "found by trying one integer after another"
    )


def _bisected(site: Site, low: Term, high: Term, direction: int) -> Term:
    builder, (z,) = low.builder, site.given

    def halve(_: Index, *ends: Operand) -> Sequence[Operand]:
        low, high = (Term(builder, end) for end in ends)
        middle = (low & high) + (low ^ high).apply("right_shift", 1)
        (value,) = site.run(middle)
        short = (value < z if direction > 0 else value > z) & (low < high)
        return short.select(middle + 1, low).operand, short.select(high, middle).operand

    return Term(builder, builder.loop(Index(low.type.bits), (low.operand, high.operand), halve)[0])


def _first_match(site: Site, start: Term, low: Term, high: Term) -> Term:
    builder, count = start.builder, Index(min(2**start.type.bits, MOST_CANDIDATES))
    with builder.inside(builder.scope((count,))) as scope:
        distance = Term(builder, scope.indices[0]).cast(start.type)
        found, done = Term(builder, scope.parameter(fresh(start.type))), start.like(False, BOOL)
        inside = done
        for x in (start - distance, start + distance):
            admitted = (x >= low) & (x <= high)
            matches = admitted & site.equation().is_near(site.run(x)[0], site.given[0])
            found, done, inside = matches.select(x, found), done | matches, inside | admitted
        body = scope.close(((inside & ~done).operand, found.operand))
    return Term(builder, builder.emit_loop(count, (start.operand,), body)[0])
