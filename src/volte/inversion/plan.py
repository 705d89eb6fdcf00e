"""A plan: the order in which the ops of a region are solved. It is data, and emits nothing itself.

    %a = exp %k                  Forward  %a
    %b = multiply %x, %a         Given    %b
    yield %b                     Solve    %x from %b and %a

Steps speak of the forward program's variables. `emission.py` turns a plan into the inverse, and
`parameters.py` into the function that computes its parameters.
"""

from __future__ import annotations

from dataclasses import dataclass, field

from volte.errors import CompileError
from volte.inversion.equation import Rule
from volte.inversion.footprints import Footprint
from volte.inversion.slots import Slot
from volte.ir import nodes
from volte.ir.nodes import Op, Region
from volte.ir.types import Shape
from volte.ir.values import Var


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
