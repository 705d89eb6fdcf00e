"""Parameter slots: the places where an inverse is told which of several preimages to give.

    y = np.abs(x)        one slot of kind BIT, a bool with the shape of x

Each map or loop around a slot adds leading axes to it. Plans are made in source order, so the same program
has the same slots at the same addresses whenever it is planned.
"""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

from volte.errors import Location
from volte.ir.values import Scalar


class Kind(enum.Enum):
    VALUE = "value"
    """Stands for a value of the program itself."""
    GAP = "gap"
    """A distance, so not negative."""
    OFFSET = "offset"
    """What rounding took away; it lies in a short interval."""
    BIT = "bit"
    INTEGER = "integer"
    MASK = "mask"
    """Only the bits that the operation lost are read."""
    SEED = "seed"
    """Where a numerical search starts."""
    STEPS = "steps"
    """How often a loop ran."""
    PERMUTATION = "permutation"


@dataclass(frozen=True, slots=True, eq=False)
class Slot:
    kind: Kind
    element: Scalar
    location: Location | None
    dormant: bool = False
    """Read only in a degenerate case, such as a factor that is zero."""

    @property
    def is_continuous(self) -> bool:
        """Whether it adds a dimension to the set of preimages."""
        return self.element.is_float and not self.dormant and self.kind is not Kind.SEED


def addresses(slots: Iterable[Slot], call: Location | None) -> dict[str, Slot]:
    """Each slot under its call path, its line and its kind. Where the inverse itself is called is left out."""
    seen: Counter[str] = Counter()
    found = {}
    for slot in slots:
        name = f"{_path(slot.location, call)}{slot.kind.value}"
        seen[name] += 1
        found[name if seen[name] == 1 else f"{name}{seen[name]}"] = slot
    return found


def _path(location: Location | None, call: Location | None) -> str:
    path = ""
    while location is not None and location != call:
        path = f"{location.function}:{location.line}/{path}"
        location = location.caller
    return path
