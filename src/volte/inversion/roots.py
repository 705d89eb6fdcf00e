"""One equation in one float that has no closed form: Newton's method, kept safe by a bracket.

The first run starts from the seed, and brackets the root as soon as it steps over it. If that run fails, a
scan of the domain looks for a change of sign, and a second run starts there. All of it is scalar code with bounded
loops, so it vectorises within a map.

The iterations are never differentiated. The root takes its derivatives from further Newton steps that are
never computed, which is the implicit function rule.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from volte.inversion import dense
from volte.inversion.blocks import Block
from volte.inversion.choosers import Choice
from volte.inversion.equation import TOLERANCE
from volte.inversion.plan import Method
from volte.inversion.slots import Kind, Slot
from volte.inversion.terms import Term, clamp, repeat
from volte.inversion.totality import Cautious
from volte.ir.nodes import Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, element_of
from volte.ir.values import BOOL

if TYPE_CHECKING:
    from volte.inversion.emission import Emitter

MOST_STEPS = 300
MOST_OPEN_STEPS = 24
"""Before a bracket is found."""
FLAT_ROUNDINGS = 64
SCANNED = 256
"""Pieces of the domain."""
FARTHEST_SEED = 8
"""The default seed is the target itself, which suits a function near the identity, but only this far from zero."""


@dataclass(frozen=True, eq=False)
class Root(Method):
    @staticmethod
    def of(block: Block, is_unique: bool) -> Root:
        op = block.ops[-1]
        return Root(
            op,
            block,
            slots={} if is_unique else {Slot(Kind.SEED, element_of(block.sources[0]), op.location): ()},
        )

    @property
    def text(self) -> str:
        return "a root is found numerically" + (
            ", and may not be the only one" if self.slots else "; it is the only one"
        )

    @property
    def is_numeric(self) -> bool:
        return True

    def record(self, forward: Cautious) -> Sequence[Operand]:
        return forward.operands(self.block.sources)

    def solve(self, emitter: Emitter) -> None:
        (source,), z = self.block.sources, emitter.term(self.block.equations[0])
        like = z.like(0, element_of(source))
        low, high = emitter.domain(source) or (like.like(-math.inf), like.like(math.inf))
        search = _Search(emitter.forward.localised(self.block.region), z, low, high)
        seed = search.default_seed()
        for slot in self.slots:
            seed = emitter.slot(slot, Choice(Kind.SEED, seed, domain=(low, high)))
        x, miss = search.run(clamp(seed, low, high))
        reason = (
            "no root was found" if self.slots else "this is monotone, and was not found to reach the value"
        )
        emitter.verdict.require(miss.equals(0), reason, miss.apply("with_slope_of", 0))
        model = x = x.apply("with_slope_of", 0)
        for _ in range(dense.newton_steps(emitter.host)):
            residual, slope = search.linearised(model)
            model = x.apply("with_slope_of", model - residual / slope)
        emitter.bind(source, model.operand)
        dense.measure(emitter, self.block)


@dataclass(frozen=True)
class _Search:
    function: Region
    z: Term
    low: Term
    high: Term

    @property
    def _epsilon(self) -> float:
        return max(float(np.finfo(term.type.dtype).eps) for term in (self.z, self.low))

    @property
    def _is_bounded(self) -> Term:
        return self.high - self.low < math.inf

    def default_seed(self) -> Term:
        z = self.z.cast(self.low.type)
        near = clamp(z, z.like(-FARTHEST_SEED), z.like(FARTHEST_SEED))
        inward = (near <= self.low).select(self.low + 1, (near >= self.high).select(self.high - 1, near))
        return self._is_bounded.select(self.low * 0.5 + self.high * 0.5, inward)

    def linearised(self, x: Term) -> tuple[Term, Term]:
        (value,), ((slope,),) = dense.small_jacobian(self.function, (x,))
        return (value - self.z).cast(x.type), slope.cast(x.type)

    def _residual(self, x: Term) -> Term:
        (value,) = Rewriter(x.builder).inline(self.function, (x.operand,))
        return (Term(x.builder, value) - self.z).cast(x.type)

    def run(self, seed: Term) -> Sequence[Term]:
        """The root, and 0; or the last point that was tried, and by how much it misses."""
        builder, nan = seed.builder, seed.like(math.nan)
        x, miss = self._newton(seed, nan, nan)

        def again() -> Sequence[Operand]:
            found, other_miss = self._newton(*self._scan())
            return [(other_miss <= miss).select(*pair).operand for pair in ((found, x), (other_miss, miss))]

        values = builder.branch(miss.equals(0).operand, lambda: (x.operand, miss.operand), again)
        return [Term(builder, value) for value in values]

    def _newton(self, start: Term, partner: Term, side: Term) -> Sequence[Term]:
        """`partner` is NaN, or the other end of a bracket. `side` is NaN, or the sign of the residual at `start`."""
        epsilon, size = self._epsilon, abs(self.z).cast(start.type)
        tolerance = (size + 1) * TOLERANCE[min(self.z.type.bits, start.type.bits)]

        def step(
            count: Term, x: Term, last: Term, other: Term, side: Term, stride: Term, _: Term
        ) -> Sequence[Term]:
            # `last` is the point before, where the residual had the sign `side`. NaN counts as the other sign.
            residual, slope = self.linearised(x)
            stays = (residual * side > 0) | side.differs(side)
            other = stays.select(other, last)
            side = stays.select(side.like(1).apply("copysign", residual), -side)
            change = residual / slope
            newton, length, scale = clamp(x - change, self.low, self.high), abs(change), abs(x) * epsilon
            bracketed = other.equals(other)
            fits = ((x - change - x) * (x - change - other) < 0) & (length <= abs(stride) * 0.5)
            following = (bracketed & ~fits).select(_between(x, other), newton)
            # A negative stride was no Newton step. After two of those, the next error is about length^3 / stride^2.
            ratio = length / stride
            settled = (
                (stride > 0)
                & (ratio <= 1e-3)
                & (length * ratio * ratio <= scale * 0.25)
                & (length * length <= scale * abs(x))
            )
            settled = settled & (fits | ~bracketed) & (abs(slope) < math.inf) & newton.equals(x - change)
            # On a flat piece no step can take off what rounding has left.
            roundings = slope.equals(0).select(x.like(FLAT_ROUNDINGS), 0.5)
            exact = abs(residual) <= size.apply("minimum", 1e30) * roundings * epsilon
            stuck = (abs(following - x) <= scale) | ((length <= scale) & (abs(residual) <= tolerance))
            lost = ~bracketed & (~(length < math.inf) | (count >= MOST_OPEN_STEPS))
            stops = exact | stuck | lost | (count >= MOST_STEPS - 1)
            miss = (residual.equals(residual)).select(abs(residual), math.inf)
            miss = (settled | (miss <= tolerance) & (miss < math.inf) & (exact | stuck | ~lost)).select(
                miss.like(0), miss
            )
            stride = (bracketed & ~fits).select(-abs(other - x), length)
            following = (settled & ~exact).select(newton, stops.select(x, following))
            return ~(settled | stops), following, x, other, side, stride, miss

        found = repeat(
            MOST_STEPS, (start, start, partner, side, start.like(-math.inf), start.like(math.inf)), step
        )
        return found[0], found[-1]

    def _point(self, number: Term) -> Term:
        """Evenly spaced in a bounded domain. Otherwise dense near zero or the one end, and ever sparser."""
        low, high = self.low, self.high
        share = number.cast(low.type) / SCANNED
        reach = math.asinh(math.log(float(np.finfo(low.type.dtype).max)) - 1)
        place = (low > -math.inf).select(share, (high < math.inf).select(share - 1, share * 2 - 1))
        origin = (low > -math.inf).select(low, (high < math.inf).select(high, 0))
        spread = origin + (place * reach).apply("sinh").apply("sinh")
        return clamp(self._is_bounded.select(low + (high - low) * share, spread), low, high)

    def _scan(self) -> Sequence[Term]:
        """The best piece: one with a change of sign, else one at the edge of where the function is defined."""

        def visit(number: Term, before: Term, earlier: Term, best: Term, *piece: Term) -> Sequence[Term]:
            x = self._point(number)
            residual = self._residual(x)
            is_nearer = (abs(residual) <= abs(earlier)) | earlier.differs(earlier)
            near, far = is_nearer.select(x, before), is_nearer.select(before, x)
            least, most = is_nearer.select(residual, earlier), is_nearer.select(earlier, residual)
            crosses = (
                (least.apply("copysign", most) * least < 0)
                | ((least < 0) & (most > 0))
                | ((least > 0) & (most < 0))
            )
            crosses = (crosses & most.equals(most)) | least.equals(0)
            rank = crosses.select(x.like(0), (most.differs(most) & (number > 0)).select(x.like(1), 2))
            size = abs(crosses.select(least.equals(0).select(least, most), least)).apply("minimum", 1e30)
            score = rank * 100 + size.apply("log1p")
            better = score < best
            found = (score, near, (rank < 2).select(far, math.nan), x.like(1).apply("copysign", least))
            return x.like(True, BOOL), x, residual, *map(better.select, found, (best, *piece))

        nan = self.low.like(math.nan)
        return repeat(SCANNED + 1, (nan, nan, nan.like(math.inf), self.default_seed(), nan, nan), visit)[3:]


def _between(a: Term, b: Term) -> Term:
    """The middle of a bracket. Where its ends differ by orders of magnitude, that goes for the exponent too."""
    is_first = abs(a) > abs(b)
    large, small = is_first.select(a, b), abs(is_first.select(b, a))
    geometric = large * (small / abs(large)).apply("maximum", 1e-8).apply("sqrt")
    middle = (abs(large) > small * 1024).select(geometric, a * 0.5 + b * 0.5)
    return (((a < 0) & (b > 0)) | ((a > 0) & (b < 0))).select(a.like(0), middle)
