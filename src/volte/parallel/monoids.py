"""An associative operator on rows, and the parts of it that the IR has a reduction for.

    (a, b, c), (d, e, f) -> (a + d, max(b, e), c * f + c)        add, maximum, and a general operator on the third

Those parts are found in the staged code, so `np.add`, `operator.add` and `lambda a, b: b + a` are all the same.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from volte.analysis.cost import work
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import ONE, Index, minimum
from volte.ir.nodes import Region
from volte.ir.rewriter import Rewriter
from volte.ir.table import OPERATIONS, REDUCTIONS
from volte.ir.types import Operand, element_of, fresh, is_array, shape_of, use
from volte.ir.values import TRUE
from volte.optimise.dead_code import remove_dead_code
from volte.parallel.lanes import element

LEAST_SHARED_WORK = 100_000
"""In additions. A block with less is not worth a thread."""


@dataclass(frozen=True, slots=True)
class Mode:
    exact: bool
    """Whether the rows must be combined one after another."""
    is_transformed: bool
    """Whether the code will be differentiated."""
    is_wide: bool = False
    """Whether it runs on a GPU, whose many threads each want little work."""


@dataclass(frozen=True, slots=True)
class Monoid:
    region: Region
    """Takes the leaves of the left row and then those of the right one, and yields leaves of the same types."""

    def __call__(
        self, builder: Builder, left: Sequence[Operand], right: Sequence[Operand]
    ) -> Sequence[Operand]:
        return Rewriter(builder).inline(self.region, (*left, *right))

    @property
    def is_scalar(self) -> bool:
        return not any(map(is_array, self.region.results))

    @property
    def work(self) -> Index:
        """Of one call."""
        return sum((work(op, self.region.free) for op in self.region.ops), ONE)

    def shares(self, builder: Builder, calls: Index, most: Index, overhead: int = 0) -> Index:
        """Among how many threads it pays to divide so many calls, if each costs `overhead` more that way."""
        worthwhile = calls * (self.work - overhead) // LEAST_SHARED_WORK
        return builder.name(minimum(minimum(worthwhile, most), builder.threads()), least=1)

    def with_empty_rows(self, builder: Builder) -> Monoid:
        """With a last leaf that says whether the row is there at all. One that is not is neutral."""
        count = len(self.region.results)
        with builder.inside(builder.scope()) as scope:
            left, right = (
                [scope.parameter(fresh(leaf.type)) for leaf in (*self.region.results, TRUE)] for _ in range(2)
            )

            def joined() -> Sequence[Operand]:
                return builder.branch(
                    left[-1], lambda: self(builder, left[:count], right[:count]), lambda: right[:count]
                )

            leaves = builder.branch(right[-1], joined, lambda: left[:count])
            return Monoid(scope.close((*leaves, builder.apply("bitwise_or", left[-1], right[-1]))))

    def in_segments(self, builder: Builder) -> Monoid:
        """With a last leaf that says whether a new segment starts in the row. Then nothing before it counts."""
        with builder.inside(builder.scope()) as scope:
            left, right = (
                [scope.parameter(fresh(leaf.type)) for leaf in (*self.region.results, TRUE)] for _ in range(2)
            )
            leaves = builder.branch(
                right[-1], lambda: right[:-1], lambda: self(builder, left[:-1], right[:-1])
            )
            return Monoid(scope.close((*leaves, builder.apply("bitwise_or", left[-1], right[-1]))))

    def split(
        self, builder: Builder, unwanted: Collection[str] = ()
    ) -> tuple[dict[int, str], list[int], Monoid]:
        """The IR's operator for each leaf that has one and that no other leaf needs; the other leaves, and theirs."""
        count = len(self.region.results)
        known = {
            k: name for k in range(count) if (name := self._operator(builder, k)) and name not in unwanted
        }
        while True:
            others = [k for k in range(count) if k not in known]
            rest = remove_dead_code(
                Region((), self.region.ops, tuple(self.region.results[k] for k in others))
            )
            needed = {k for k in known if not rest.free.isdisjoint(self.region.parameters[k::count])}
            if not needed:
                break
            known = {k: name for k, name in known.items() if k not in needed}
        if known and not others and rest.ops:
            return {}, list(range(count)), self  # Its checks must still be made.
        parameters = tuple(self.region.parameters[side + k] for side in (0, count) for k in others)
        return known, others, Monoid(Region(parameters, rest.ops, rest.results))

    def _operator(self, builder: Builder, position: int) -> str | None:
        """Equal scalars are shared, so the leaf is `left + right` if building that again gives the same operand."""
        region, result = self.region, self.region.results[position]
        sides = list(map(use, region.parameters[position :: len(region.results)]))
        source = getattr(result, "definition", None)
        with builder.inside(builder.scope(shape_of(result))) as scope:
            if not is_array(result):
                code = Region((), region.ops, (result,))
            elif isinstance(source, nodes.Map) and len(source.results) == 1:
                code = source.body
            else:
                return None
            (value,) = Rewriter(builder).inline(code, scope.indices)
            left, right = (element(builder, side, scope.indices) for side in sides)
            for name in REDUCTIONS:
                fits = element_of(result).kind in OPERATIONS[name].kinds
                if fits and value in (builder.apply(name, left, right), builder.apply(name, right, left)):
                    return name
        return None


def picked(leaves: Sequence[Operand], positions: Sequence[int]) -> list[Operand]:
    return [leaves[k] for k in positions]
