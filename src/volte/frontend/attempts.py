"""Evaluates a program in ever more general ways, until one compiles.

A refused evaluation leaves wishes: for dicts to be hash tables (`keyed`), and for values to live in heaps (`heaps`).
Writing loops out often does as well and gives better code, so it gets its turn before they are granted, but only
for as long as the code stays small.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Hashable, Sequence
from typing import Generic, NamedTuple, TypeVar

from volte.errors import CompileError
from volte.frontend import outlining
from volte.frontend.sharing import Sharing
from volte.frontend.values import NeedsUnrolling
from volte.ir.values import now

Result = TypeVar("Result")

MOST_REFUSALS = 40
UNROLLING_BUDGET = 30_000
"""In variables and expressions, where a wish would do instead."""
LAST_BUDGET = 600_000
"""The same, once the wishes have not helped."""


class Way(NamedTuple):
    specialises: bool
    unites: bool


PLAIN = Way(False, False)
SPECIALISED = Way(True, False)
"""Perhaps a flag or a size chooses between values of different types. Then each choice is a variant."""
UNITED = Way(True, True)
"""The data choose, so the code must. This comes last, since each use of such a value is a branch."""
ONLY_UNITED = Way(False, True)


class Attempts(Generic[Result]):
    def __init__(self, evaluate: Callable[[outlining.Program, Way], Result]) -> None:
        self._evaluate = evaluate
        self._large: dict[Hashable, bool] = {}
        self._tables: frozenset[Hashable] = frozenset()
        self._wanted_tables: set[Hashable] = set()
        self._sharing = Sharing()
        self._makes_strings = True
        self._has_strings = False
        self._was_over_budget = False
        self._errors: list[CompileError] = []
        self._start = now()

    def least_general(self) -> Result:
        """If nothing compiles, the user sees the refusal of the most general attempt."""
        result = self._first_of([PLAIN])
        if result is None and self._has_wishes():
            result = self._first_of([SPECIALISED, UNITED], UNROLLING_BUDGET)
        elif result is None and isinstance(self._errors[-1], NeedsUnrolling):
            result = self._specialised()
        if result is None and self._grant(last_resorts=True):
            result = self._first_of([PLAIN, SPECIALISED, UNITED], last_resorts=True)
        if result is not None:
            return result
        if self._sharing.groups or self._tables or self._has_strings:
            # What a heap or a table cannot hold may still be written out, and then characters are constants too.
            self._sharing, self._tables, self._makes_strings = Sharing(), frozenset(), False
            for way in (SPECIALISED, UNITED):
                with contextlib.suppress(CompileError, outlining.OverBudget):
                    return self._attempt(way, LAST_BUDGET)
        raise self._errors[-1]

    def _specialised(self) -> Result | None:
        """If that writes out too much, the data may have been choosing all along."""
        result = self._first_of([SPECIALISED, UNITED], 3 * UNROLLING_BUDGET)
        if result is None and self._was_over_budget:
            with contextlib.suppress(CompileError):
                return self._attempt(ONLY_UNITED, math.inf)
            return None if self._has_wishes() else self._first_of([SPECIALISED, UNITED])
        return result

    def _has_wishes(self) -> bool:
        return self._sharing.has_last_resort or not self._wanted_tables <= self._tables | {None}

    def _grant(self, last_resorts: bool) -> bool:
        tables = self._tables
        if last_resorts:
            self._tables = frozenset(self._wanted_tables - {None})
        return self._sharing.grant(last_resorts) or self._tables != tables

    def _first_of(
        self, ways: Sequence[Way], budget: float = math.inf, last_resorts: bool = False
    ) -> Result | None:
        """Begins again whenever a refusal has taught something."""
        position = 0
        while position < len(ways) and len(self._errors) < MOST_REFUSALS:
            had_strings = self._has_strings
            try:
                return self._attempt(ways[position], budget)
            except outlining.OverBudget:
                self._was_over_budget = True
                break
            except CompileError as error:
                self._errors.append(error)
            if self._grant(last_resorts) or self._has_strings != had_strings:
                position = 0
            elif isinstance(self._errors[-1], NeedsUnrolling):
                position += 1
            else:
                break
        return None

    def _attempt(self, way: Way, budget: float) -> Result:
        while True:
            program = outlining.Program(
                self._large,
                self._tables,
                self._wanted_tables,
                self._sharing,
                now() + budget,
                start=self._start,
            )
            # Known from the start, that lets constants which come first join the strings that are made later.
            program.makes_strings, program.has_strings = (
                self._makes_strings,
                self._has_strings and self._makes_strings,
            )
            try:
                with contextlib.suppress(outlining.Restart):
                    return self._evaluate(program, way)
            finally:
                self._has_strings |= program.has_strings
