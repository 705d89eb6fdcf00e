"""A plan: the order in which the ops of a region are solved. It is data, and emits nothing itself.

    %a = exp %k                  Forward  %a
    %b = multiply %x, %a         Given    %b
    yield %b                     Solve    %x from %b and %a

Steps speak of the forward program's variables. `emission.py` turns a plan into the inverse, and
`parameters.py` into the function that computes its parameters.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, ClassVar

from volte.errors import CompileError
from volte.inversion.blocks import Block
from volte.inversion.equation import Rule
from volte.inversion.footprints import Footprint
from volte.inversion.slots import Kind, Slot
from volte.ir import nodes
from volte.ir.nodes import Op, Region
from volte.ir.types import Operand, Shape
from volte.ir.values import Var

if TYPE_CHECKING:
    from volte.inversion.emission import Emitter
    from volte.inversion.totality import Cautious


class Stuck(CompileError):
    """An op cannot be run backwards from what is known so far. It is an error only if no other way is found."""


@dataclass(frozen=True, eq=False)
class Step:
    op: Op | None
    slots: dict[Slot, Shape] = field(default_factory=dict, kw_only=True)
    """Those of the plans within too, each with its shape as seen from this step's region."""

    @property
    def plans(self) -> tuple[Plan, ...]:
        return ()

    @property
    def is_numeric(self) -> bool:
        return any(inner.is_numeric for inner in self.plans)

    @property
    def chooses(self) -> bool:
        return any(inner.chooses for inner in self.plans)

    @property
    def overdetermined(self) -> bool:
        return any(inner.overdetermined for inner in self.plans)


@dataclass(frozen=True, eq=False)
class Plan:
    region: Region
    steps: tuple[Step, ...]
    targets: tuple[Var, ...]
    overdetermined: bool
    """Whether some equation was left over, so that only a replay shows that it holds."""
    chooses: bool
    """Whether some value had no equation, and became a slot."""

    @property
    def slots(self) -> dict[Slot, Shape]:
        return {slot: shape for step in self.steps for slot, shape in step.slots.items()}

    @property
    def is_numeric(self) -> bool:
        return any(step.is_numeric for step in self.steps)

    def walk(self) -> Iterator[Step]:
        for step in self.steps:
            yield step
            for inner in step.plans:
                yield from inner.walk()


@dataclass(frozen=True, eq=False)
class Forward(Step):
    """Evaluate the op for these of its results."""

    op: Op
    results: tuple[Var, ...]


@dataclass(frozen=True, eq=False)
class Given(Step):
    """The region's result at this position is supplied from outside."""

    position: int
    var: Var


@dataclass(frozen=True, eq=False)
class Solve(Step):
    op: nodes.Apply
    positions: tuple[int, ...]
    unknown: Var
    rule: Rule


@dataclass(frozen=True, eq=False)
class Piece:
    """The cells of an array that a read takes its value from."""

    value: Var
    array: Var
    cells: Footprint


@dataclass(frozen=True, eq=False)
class Unread(Step):
    """Put the result of a read into its array."""

    piece: Piece


@dataclass(frozen=True, eq=False)
class Unwrite(Step):
    """Take the value that an update wrote from its result."""

    op: nodes.Update
    unknown: Var


@dataclass(frozen=True, eq=False)
class Inherit(Step):
    """What a write leaves alone is the same before and after it. The array keeps the pieces that it had."""

    op: nodes.Update | nodes.Scatter
    pieces: tuple[Footprint, ...]


@dataclass(frozen=True, eq=False)
class Retract(Step):
    """Take known contributions out of a scatter that accumulates."""

    op: nodes.Scatter


@dataclass(frozen=True, eq=False)
class Elementwise(Step):
    """Solve the body of a map or a scatter at every point, and put the values where they were read."""

    op: nodes.Map | nodes.Scatter
    body: Plan
    pieces: tuple[Piece, ...]
    written: Footprint | None

    @property
    def plans(self) -> tuple[Plan, ...]:
        return (self.body,)


@dataclass(frozen=True, eq=False)
class Rewind(Step):
    """Run a loop backwards. The carries at the positions `unknown` are solved; the others run forwards."""

    op: nodes.Loop
    body: Plan
    unknown: tuple[int, ...]
    initial: tuple[Var | None, ...]
    """For each of those, the variable that the loop starts from, unless that is known already."""

    @property
    def plans(self) -> tuple[Plan, ...]:
        return (self.body,)


@dataclass(frozen=True, eq=False)
class Fork(Step):
    """Solve whichever arm a known condition selects. Both arms have the same targets."""

    op: nodes.Branch
    arms: tuple[Plan, ...]

    @property
    def plans(self) -> tuple[Plan, ...]:
        return self.arms


@dataclass(frozen=True, eq=False)
class Presume(Step):
    """Take pieces whose cells depend on data for a permutation of the array, under a guard."""

    array: Var
    pieces: tuple[Footprint, ...]


@dataclass(frozen=True, eq=False)
class Choose(Step):
    """Fill what is unknown of a variable from slots: one for a scalar, or one for each hole of an array."""

    var: Var
    holes: tuple[Footprint, ...]
    pieces: tuple[Footprint, ...]
    default: int
    kind: Kind = Kind.VALUE


@dataclass(frozen=True, eq=False)
class Assume(Step):
    """Take a condition that must hold for an equation, since nothing else fixes what it tests."""

    var: Var


@dataclass(frozen=True, eq=False)
class Require(Step):
    """Guard that a condition holds."""

    op: nodes.Check


@dataclass(frozen=True, eq=False)
class Confirm(Step):
    """Guard that the op gives the discrete values which these of its results are known to have."""

    op: Op
    results: tuple[Var, ...]


@dataclass(frozen=True, eq=False)
class Method(Step):
    """Solves a block in a way of its own. Each kind lives in the module that plans it."""

    op: Op
    block: Block
    checks_slots: ClassVar[bool] = False
    """Whether the shapes of its slots are known only within it."""

    @property
    def text(self) -> str:
        """For `explain`."""
        raise NotImplementedError

    @property
    def learned(self) -> Sequence[Var | Piece]:
        return self.block.sources

    @property
    def needs_replay(self) -> bool:
        """Whether it gives a mere candidate, although no equation is left over."""
        return False

    def solve(self, emitter: Emitter) -> None:
        """Bind what is learned."""
        raise NotImplementedError

    def record(self, forward: Cautious) -> Sequence[Operand]:
        """The values of the slots, where the forward program has run."""
        raise NotImplementedError
