"""Closed forms for floats whose unknowns are used more than once.

    z = p / (1 - p)             a ratio of polynomials: (1 + z) p - z = 0
    z = b * x * (1 - x)         the same, of degree two: one bit says which root
    a + b, a - b                a linear system
    r * cos a, r * sin a        a pair that belongs together

Whatever does not depend on the unknowns is a coefficient.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from functools import partial

from volte.inversion import dense
from volte.inversion.blocks import Block
from volte.inversion.domains import Domain
from volte.inversion.equation import SLACK, Equation, is_near, is_nonzero
from volte.inversion.float_rules import periodic, quotient
from volte.inversion.formulas import Formula, Site, Solver
from volte.inversion.slots import Kind
from volte.inversion.state import State, variable
from volte.inversion.terms import Term
from volte.inversion.verdict import NOT_FOUND
from volte.ir import nodes
from volte.ir.folding import applied
from volte.ir.nodes import Op
from volte.ir.types import Operand, element_of, value_of
from volte.ir.values import TRUE

Polynomial = tuple[Term | None, ...]
"""Coefficients from the constant one upwards. None is a zero that the program's shape shows."""
Ratio = tuple[Polynomial, Polynomial]

MOST_UNKNOWNS = 8
"""Of a linear system that is solved in scalars."""


class _NotRational(Exception):
    pass


def _sum(left: Polynomial, right: Polynomial) -> Polynomial:
    return tuple(b if a is None else a if b is None else a + b for a, b in itertools.zip_longest(left, right))


def _product(left: Polynomial, right: Polynomial) -> Polynomial:
    if len(left) + len(right) > 4:
        raise _NotRational
    total: Polynomial = ()
    for degree, a in enumerate(left):
        total = _sum(
            total, (None,) * degree + tuple(None if a is None or b is None else a * b for b in right)
        )
    return total


def _negated(polynomial: Polynomial) -> Polynomial:
    return tuple(None if a is None else -a for a in polynomial)


def _combined(name: str, *parts: Ratio) -> Ratio:
    (p, q), (r, s) = parts[0], parts[-1]
    match name:
        case "add":
            return (_sum(p, r), q) if q == s else (_sum(_product(p, s), _product(r, q)), _product(q, s))
        case "subtract":
            return _combined("add", (p, q), (_negated(r), s))
        case "negative":
            return _negated(p), q
        case "multiply" | "scale":
            return _product(p, r), _product(q, s)
        case "divide":
            return (p, r) if q == s else (_product(p, s), _product(q, r))
        case "fma":
            return _combined("add", _combined("multiply", *parts[:2]), parts[2])
        case "with_slope_of":
            return p, q
    raise _NotRational


def _ratio(site: Site) -> Ratio:
    one = site.given[0].like(1)
    ratios: dict[Operand, Ratio] = {site.block.sources[0]: ((None, one), (one,))}
    for op in site.block.region.ops:
        if not isinstance(op, nodes.Apply) or any(element_of(v) is not one.type for v in op.operands):
            raise _NotRational
        parts = (ratios.get(operand) or ((site.known(operand),), (one,)) for operand in op.operands)
        ratios[op.result] = _combined(op.name, *parts)
    return ratios[site.block.equations[0]]


def _rational(is_safe: bool, site: Site) -> Sequence[Term]:
    numerator, denominator = _ratio(site)
    equation = site.equation()
    z = equation.z
    c, b, *higher = (z.like(0) if t is None else t for t in _sum(numerator, _product((-z,), denominator)))
    x = _quadratic(equation, higher[0], b, c) if higher else quotient(equation, -c, b, is_safe)
    if len(denominator) > 1:
        value = z.like(0)
        for coefficient in reversed(denominator):
            value = value * x if coefficient is None else value * x + coefficient
        equation.require(value.differs(0), "the divisor is zero")
    return (x,)


def _quadratic(equation: Equation, a: Term, b: Term, c: Term) -> Term:
    """Neither formula subtracts like from like. The first root is the one that remains when `a` is zero."""
    discriminant = b * b - a * c * 4
    inside = (discriminant >= 0).select(discriminant, 0)
    holds = discriminant >= b * b * -SLACK[a.type.bits]
    equation.require(holds, "the value lies beyond the turning point of this quadratic", discriminant)
    half = (b + (b <= 0).select(-inside.apply("sqrt"), inside.apply("sqrt"))) * -0.5
    flat, linear = half.equals(0), a.equals(0)
    equation.require(~flat | equation.is_near(c, c.like(0)), "this polynomial is constant here", c)
    first = flat.select(c.like(0), c / flat.select(c.like(1), half))
    second = linear.select(first, half / linear.select(a.like(1), a))
    admitted = equation.admits(first), equation.admits(second)
    # Of two roots of one size, the principal one is positive, as for a square.
    default = admitted[1] & (~admitted[0] | (b.equals(0) & (second > 0)))
    both = admitted[0] & admitted[1] & (inside > 0) & ~linear
    is_second = equation.slot(Kind.BIT, default, lambda x: abs(x - second) < abs(x - first), live=both)
    return is_second.select(second, first)


def rational(block: Block) -> Formula | None:
    try:
        numerator, denominator = _ratio(Site.for_planning(block))
    except _NotRational:
        return _softplus(block)
    degree, slope = max(len(numerator), len(denominator)) - 1, numerator[-1]
    is_safe = len(denominator) > 1 or (slope is not None and is_nonzero(slope.operand))
    text = "solved as a quadratic equation" if degree == 2 else "collected into one linear equation"
    return Formula.of(block, partial(_rational, is_safe), text)


def _softplus(block: Block) -> Formula | None:
    """`x + log1p(exp(-x))`, the half of `logaddexp` that does not overflow."""
    (x,), (z,) = block.sources, block.equations
    terms = list(applied(z, "add") or ())
    if x not in terms:
        return None
    terms.remove(x)
    power = applied(terms[0], "log1p")
    exponent = power and applied(power[0], "exp")
    gap = exponent and (applied(exponent[0], "subtract") or applied(exponent[0], "negative"))
    if (
        not gap
        or gap[-1] is not x
        or (len(gap) == 2 and not gap[0].variables.isdisjoint(block.region.defined))
    ):
        return None

    def solver(site: Site) -> Sequence[Term]:
        equation = site.equation()
        excess = equation.z - site.known(gap[0]) if len(gap) == 2 else equation.z
        excess = equation.strictly_within(excess, 0, math.inf, "`logaddexp` exceeds both of its operands")
        return (equation.z + (-(-excess).apply("expm1")).apply("log"),)

    return Formula.of(block, solver, "solved as a softplus")


def pinned(block: Block, domain: Domain | None) -> Formula | None:
    """Conditions may leave an unknown one value at most, as in the last branch of `sign`."""
    low, high = map(value_of, domain) if domain else (None, None)
    if low is None or high is None or low < high:
        return None
    type = element_of(block.sources[0])
    return Formula.of(
        block, lambda site: site.confirmed(site.given[0].like(low, type)), "only one value is left here"
    )


def linear_system(block: Block) -> Formula | None:
    count, types = len(block.sources), {var.type for var in (*block.sources, *block.equations)}
    if count != len(block.equations) or count > MOST_UNKNOWNS or len(types) > 1:
        return None
    if not dense.is_affine(block.region):
        return None

    def eliminated(site: Site) -> tuple[list[Term], list[Term]]:
        zeros = [site.given[0].like(0)] * count
        offsets, rows = dense.small_jacobian(site.forward.localised(block.region), zeros)
        return dense.eliminate(rows, [z - offset for z, offset in zip(site.given, offsets, strict=True)])

    def solver(site: Site) -> Sequence[Term]:
        values, pivots = eliminated(site)
        builder, reasons = site.forward.builder, site.verdict.reasons
        is_regular = builder.all([pivot.differs(0).operand for pivot in pivots])
        # A singular system leaves some unknowns at zero, which may do.
        fits = builder.all(
            [is_near(*pair).operand for pair in zip(site.run(*values), site.given, strict=True)]
        )
        doubt, reasons.doubt = reasons.doubt, NOT_FOUND
        site.verdict.require(
            Term(builder, builder.select(is_regular, TRUE, fits)), "these linear equations are singular"
        )
        reasons.doubt = doubt
        return values

    if any(value_of(pivot.operand) == 0 for pivot in eliminated(Site.for_planning(block))[1]):
        return None
    return Formula.of(block, solver, f"solved as {count} linear equations")


# Pairs of equations


def pair(state: State, ops: Sequence[Op]) -> Formula | None:
    if len(ops) != 2:
        return None
    for first, second in itertools.permutations((op for op in ops if isinstance(op, nodes.Apply)), 2):
        for recognise in _PAIRS:
            if found := recognise(state, first, second):
                return found
    return None


def _block(state: State, sources: Sequence[Operand], *last: nodes.Apply) -> Block | None:
    """From the sources to the results of these ops, if the sources are distinct unknowns."""
    unknowns = tuple(var for var in map(variable, sources) if var is not None and var in state.unknown)
    if len(set(unknowns)) < len(sources):
        return None
    ops, pending = set[Op](), list[Op](last)
    while pending:
        ops.add(op := pending.pop())
        pending += [state.definition[var] for var in state.missing(op) if var not in unknowns]
    return Block(
        unknowns, tuple(sorted(ops, key=state.position.__getitem__)), tuple(op.result for op in last)
    )


def _formula(
    block: Block | None, solver: Solver, text: str, leaves_equations: bool = False
) -> Formula | None:
    return None if block is None else Formula.of(block, solver, text, leaves_equations)


def _turned(equation: Equation, angle: Term) -> Term:
    return periodic(
        equation, lambda n: angle + n * math.tau, lambda x: ((x - angle) / math.tau).apply("rint")
    )


def _polar(state: State, across: nodes.Apply, up: nodes.Apply) -> Formula | None:
    def solver(site: Site) -> Sequence[Term]:
        (x, y), turning = site.given, site.equation(1)
        radius = site.equation(0).with_either_sign(x.apply("hypot", y))
        angle = (radius < 0).select(-y, y).apply("arctan2", (radius < 0).select(-x, x))
        centre = radius.equals(0)
        return radius, centre.select(turning.any_value(0, centre, dormant=True), _turned(turning, angle))

    if across.name == up.name == "multiply":
        for (radius, cosine), (other, sine) in itertools.product(
            itertools.permutations(across.operands), itertools.permutations(up.operands)
        ):
            angle = applied(cosine, "cos")
            is_pair = radius == other and angle and angle == applied(sine, "sin")
            if is_pair and angle and state.unknown.issuperset((cosine, sine)):
                block = _block(state, (radius, *angle), across, up)
                return _formula(block, solver, "solved as polar coordinates")
    return None


def _is_sum_of_squares(op: nodes.Apply, legs: Sequence[Operand]) -> bool:
    squares = [op.operands[:2], applied(op.operands[2], "multiply")] if op.name == "fma" else []
    squares += [applied(term, "multiply") for term in op.operands] if op.name == "add" else []
    return set(squares) == {(leg, leg) for leg in legs}


def _cartesian(state: State, length: nodes.Apply, angle: nodes.Apply) -> Formula | None:
    def solver(site: Site) -> Sequence[Term]:
        (size, direction), equation = site.given, site.equation()
        size = equation.within(size, 0, None, "a length is never negative")
        size = size if length.name == "hypot" else size.apply("sqrt")
        direction = equation.within(direction, -math.pi, math.pi, "`arctan2` lies from -pi to pi")
        equation.require((size > 0) | direction.equals(0), "the angle of the origin is zero", direction)
        return size * direction.apply("sin"), size * direction.apply("cos")

    is_length = length.name == "hypot" and set(length.operands) == set(angle.operands)
    if angle.name != "arctan2" or not (is_length or _is_sum_of_squares(length, angle.operands)):
        return None
    block = _block(state, angle.operands, length, angle)
    return _formula(block, solver, "solved as Cartesian coordinates")


def _direction(state: State, cosine: nodes.Apply, sine: nodes.Apply) -> Formula | None:
    def solver(site: Site) -> Sequence[Term]:
        x, y = site.given
        return (_turned(site.equation(), y.apply("arctan2", x)),)

    if (cosine.name, sine.name) != ("cos", "sin") or cosine.operands != sine.operands:
        return None
    block = _block(state, sine.operands, cosine, sine)
    return _formula(block, solver, "solved as the angle of a direction", leaves_equations=True)


def _divided(state: State, whole: nodes.Apply, rest: nodes.Apply) -> Formula | None:
    def solver(site: Site) -> Sequence[Term]:
        times, remainder = site.given
        return site.confirmed(times * site.known(whole.operands[1]) + remainder)

    if (whole.name, rest.name) != ("floor_divide", "remainder") or whole.operands != rest.operands:
        return None
    block = _block(state, whole.operands[:1], whole, rest) if state.knows(whole.operands[1]) else None
    return _formula(block, solver, "put together from its quotient and its remainder")


_PAIRS: tuple[Callable[[State, nodes.Apply, nodes.Apply], Formula | None], ...] = (
    _polar,
    _cartesian,
    _direction,
    _divided,
)
