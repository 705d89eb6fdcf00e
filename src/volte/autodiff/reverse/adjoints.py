"""The adjoints that the backward code of one region has gathered so far.

A variable without an entry has adjoint zero. The adjoint of an array is one buffer, handed on from each
version of the array to the one before it, and what is still to be done to it: a box to clear, and patches
to add. Putting those off lets them combine:

    %b = %a with [s] = %a[s] + %e           %de = %db[s]
                                            %da = %db       (clearing s and adding %db[s] there cancel)
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from volte.autodiff.reverse.patches import Box, Patch, add_patches, write
from volte.ir.builder import Builder
from volte.ir.types import Operand, as_var, is_array, shape_of
from volte.ir.values import Var

MOST_PATCHES = 32
"""Per array. Each keeps its source alive while it waits."""


@dataclass(slots=True)
class _Adjoint:
    """`base`, with zeros in `cleared`, plus `patches`."""

    base: Operand | None = None
    cleared: Box | None = None
    patches: list[Patch] = field(default_factory=list)


class Adjoints:
    """Whatever is added to a constant or to an inactive variable is dropped."""

    def __init__(self, builder: Builder, active: frozenset[Var]) -> None:
        self._builder = builder
        self._active = active
        self._entries: dict[Operand, _Adjoint] = {}

    def __contains__(self, primal: Operand) -> bool:
        return primal in self._entries

    def add(self, primal: Operand, adjoint: Operand) -> None:
        if primal not in self._active:
            return
        entry = self._entries.setdefault(primal, _Adjoint())
        if entry.base is None:
            entry.base = adjoint
        elif is_array(primal):
            self.add_patch(primal, Patch(Box.whole(shape_of(primal)), adjoint))
        else:
            entry.base = self._builder.apply("add", entry.base, adjoint)

    def add_patch(self, array: Operand, patch: Patch) -> None:
        if array not in self._active:
            return
        patches = self._entries.setdefault(array, _Adjoint()).patches
        patches.append(patch)
        if len(patches) >= MOST_PATCHES:
            self.add(array, self.take(array))

    def add_except(self, array: Operand, adjoint: Operand, box: Box) -> None:
        """Add all but one box of `adjoint`."""
        if array not in self._active or box.same(Box.whole(shape_of(array)), self._builder.facts):
            return
        entry = self._entries.setdefault(array, _Adjoint())
        if entry.base is None:
            entry.base, entry.cleared = adjoint, box
        else:
            self.add(array, write(self._builder, adjoint, box, (), None))

    def take(self, primal: Operand) -> Operand:
        """Remove the adjoint and give it as one value, with zeros spelled out."""
        entry = self._entries.pop(primal, _Adjoint())
        if entry.cleared is not None:
            self._clear(entry, entry.cleared)
        if entry.patches:
            return add_patches(self._builder, as_var(primal), entry.base, entry.patches)
        return entry.base or self._builder.zeros_like(primal)

    def take_all(self, primals: Sequence[Var]) -> list[Operand]:
        """Buffers with a box to clear go last: the patches of the others often read that very box."""

        def is_overwritten(primal: Var) -> bool:
            return primal in self._entries and self._entries[primal].cleared is not None

        taken = {primal: self.take(primal) for primal in sorted(primals, key=is_overwritten)}
        return [taken[primal] for primal in primals]

    def _clear(self, entry: _Adjoint, box: Box) -> None:
        assert entry.base is not None
        refill = [patch for patch in entry.patches if patch.box.same(box, self._builder.facts)]
        if (restoring := next((patch for patch in refill if patch.copies(entry.base)), None)) is not None:
            entry.patches.remove(restoring)
        else:
            entry.base = write(self._builder, entry.base, box, refill, None)
            entry.patches = [patch for patch in entry.patches if patch not in refill]
