"""`all`, `sample` and `solve`: loops in Python around compiled runs of the inverse. Each has a budget."""

from __future__ import annotations

import contextlib
import dataclasses
import inspect
import itertools
import math
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from volte.api.inverting import descent
from volte.errors import NoSolution

MOST_RUNS = 2**20
"""Of a search through discrete choices."""
MOST_ELEMENTS = 2**28
"""That those runs may return in all, so that the budget is smaller for large unknowns."""
MOST_STEPS = 2**26
"""That those runs may take in all through `while` loops, since each run may be longer than the last."""
DRAWS, RESTARTS = 200, 24
MOST_DESCENTS = 256
"""From different solutions in floats, of which a periodic function has no end."""


class Candidate(NamedTuple):
    answer: Any
    ok: bool
    vector: descent.Vector | None


@dataclasses.dataclass(frozen=True)
class Search:
    """For one target. The functions are those of `solvers.py`, with the caller's arguments bound."""

    principal: Callable[..., Any]
    explore: Callable[..., Any]
    draw: Callable[..., Any]
    verify: Callable[..., Any]
    linearise: Callable[..., Any]

    def _runs(self) -> Iterator[tuple[Candidate, bool]]:
        """Depth first: each candidate, and whether it stands for a continuum that may hold other solutions."""
        tape, budget, steps = np.zeros(64, np.int64), MOST_RUNS, 0
        for run in itertools.count(1):
            found, pivot, endless, is_open, counts = self.explore(tape)
            yield Candidate(*found), endless and (found[1] or is_open)
            if pivot < 0:
                return
            if run == 1:
                budget = min(budget, MOST_ELEMENTS // (1 + sum(leaf.size for leaf in _leaves(found[0]))))
            steps += int(tape.sum()) if counts else 0
            if run >= budget or steps >= MOST_STEPS:
                raise NoSolution(f"the search has spent its budget of {run} tries: narrow it with `domain=`")
            if pivot >= len(tape):
                tape = np.concatenate([tape, np.zeros(pivot + 1, np.int64)])
            tape[pivot] += 1
            tape[pivot + 1 :] = 0

    def all(self, limit: int) -> list[Any]:
        found: dict[Hashable, Any] = {}
        for candidate, endless in self._runs():
            if endless:
                raise ValueError(
                    "the preimages cannot be listed, since they depend on a continuous parameter or on where "
                    "a numerical search starts: use `sample` or `solve`, or promise `monotone=True`"
                )
            if candidate.ok:
                found.setdefault(_identity(candidate.answer), candidate.answer)
            if len(found) > limit:
                raise ValueError(f"there are more than {limit} preimages: raise `limit`, or pass a `domain`")
        return list(found.values())

    def _draws(self, rng: np.random.Generator, count: int) -> Iterator[Candidate]:
        """The later ones keep ever closer to the principal parameters."""
        for number in range(count):
            boldness = min(1.0, 2 - 2 * number / (count - 1)) ** 4
            found, has_slots = self.draw(int(rng.integers(2**63)), boldness)
            yield Candidate(*found)
            if not has_slots:
                return

    def sample(self, rng: np.random.Generator) -> Any:
        found = next((candidate for candidate in self._draws(rng, DRAWS) if candidate.ok), None)
        return self._first(self._starts(None, rng)) if found is None else found.answer

    def solve(self, guess: Any, objective: Callable[..., Any] | None) -> Any:
        rng = np.random.default_rng(0)
        starts = self._starts(guess, rng)
        if objective is None:
            return self._first(starts)
        if (first := next((start for start in starts if start.ok), None)) is None:
            return self._give_up()
        objective, best = _taking_one(objective, first.answer), dict[Hashable, Any]()

        def descend_from(candidates: Iterable[Candidate], most: float = math.inf) -> None:
            for start in candidates:
                if start.ok and (key := _identity(start.answer)) not in best:
                    best[key] = self._improved(start, objective).answer
                    if len(best) >= most:
                        return

        descend_from(itertools.chain([first], starts), math.inf if first.vector is None else MOST_DESCENTS)
        if first.vector is not None:
            # Those in order may all differ only in the period of one angle.
            descend_from(self._draws(rng, RESTARTS))
            descend_from([self._nearest_to_ideal(first.vector, objective)])
        return min(best.values(), key=objective)

    def _nearest_to_ideal(self, start: descent.Vector, objective: Callable[..., Any]) -> Candidate:
        """Minimise the objective as if there were no equations, and move from there onto the solutions."""
        evaluate = self._evaluator(objective)

        def freely(x: descent.Vector) -> descent.Point:
            return evaluate(x)._replace(misses=np.zeros(1), slopes=np.zeros((1, len(x))))

        with np.errstate(all="ignore"):
            ideal = descent.minimise(freely, freely(start), lambda _: True).x
        return self._restored(Candidate(*self.verify(None, ideal)))

    def _first(self, candidates: Iterator[Candidate]) -> Any:
        found = next((candidate for candidate in candidates if candidate.ok), None)
        return self._give_up() if found is None else found.answer

    def _give_up(self) -> Any:
        try:
            return self.principal()
        except NoSolution as error:
            reason = str(error).partition(": ")[2]
            raise NoSolution(
                f"the search found no solution. The principal choice fails here: {reason}"
            ) from None

    def _starts(self, guess: Any, rng: np.random.Generator) -> Iterator[Candidate]:
        """The guess, the discrete choices, and random parameters; each moved onto the solutions if need be."""
        if guess is not None:
            yield self._restored(Candidate(*self.verify(guess, None)))
        repairs = 0
        for candidate, endless in self._runs():
            repairs += endless
            yield self._restored(candidate) if endless else candidate
            if repairs >= RESTARTS:
                break
        if repairs:
            yield from map(self._restored, self._draws(rng, RESTARTS))

    def _evaluator(self, objective: Callable[..., Any] | None) -> descent.Evaluate:
        return lambda x: descent.Point(x, *self.linearise(objective, x))

    def _restored(self, candidate: Candidate) -> Candidate:
        if candidate.ok or candidate.vector is None:
            return candidate
        evaluate = self._evaluator(None)
        with np.errstate(all="ignore"):
            return Candidate(*self.verify(None, descent.restore(evaluate, evaluate(candidate.vector)).x))

    def _improved(self, start: Candidate, objective: Callable[..., Any]) -> Candidate:
        if start.vector is None:
            return start
        evaluate = self._evaluator(objective)
        with np.errstate(all="ignore"):
            point = descent.minimise(
                evaluate, evaluate(start.vector), lambda x: bool(self.verify(None, x)[1])
            )
        found = Candidate(*self.verify(None, point.x))
        return found if found.ok else start


def _taking_one(objective: Callable[..., Any], answer: Any) -> Callable[..., Any]:
    """An objective may take the entries of a tuple of unknowns one by one."""
    with contextlib.suppress(ValueError):
        try:
            inspect.signature(objective).bind(answer)
        except TypeError:
            return lambda entries: objective(*entries)
    return objective


def _leaves(tree: Any) -> list[descent.Vector]:
    if isinstance(tree, np.ndarray | np.generic | int | float | complex):
        return [np.asarray(tree)]
    items = (
        tree
        if isinstance(tree, tuple | list)
        else (tree if isinstance(tree, dict) else getattr(tree, "__dict__", {})).values()
    )
    if dataclasses.is_dataclass(tree):
        items = [getattr(tree, field.name) for field in dataclasses.fields(tree)]
    return [leaf for item in items for leaf in _leaves(item)]


def _identity(answer: Any) -> Hashable:
    """Two branches that meet give the same preimage, but for rounding."""

    def rounded(leaf: descent.Vector) -> descent.Vector:
        if leaf.dtype.kind != "f":
            return leaf
        fraction, exponent = np.frexp(leaf)
        kept = np.finfo(leaf.dtype).nmant - leaf.itemsize
        return np.asarray(np.ldexp(np.rint(np.ldexp(fraction, kept)), exponent - kept) + 0.0)

    return tuple(rounded(leaf).tobytes() for leaf in _leaves(answer))
