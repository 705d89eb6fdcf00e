"""Local searches among the unknowns themselves: onto the set of solutions, and then downhill along it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

Vector = np.ndarray[Any, Any]

MOST_STEPS = 200
MOST_HALVINGS = 30


class Point(NamedTuple):
    x: Vector
    misses: Vector
    slopes: Vector
    objective: float
    gradient: Vector
    low: Vector
    high: Vector

    @property
    def cost(self) -> float:
        is_finite = np.all(np.isfinite(self.slopes)) and np.all(np.isfinite(self.misses))
        return float(np.linalg.norm(self.misses)) if is_finite else np.inf

    def moved(self, evaluate: Evaluate, step: Vector) -> Point:
        return evaluate(np.clip(self.x + step, self.low, self.high))

    def feasible_step(self, propose: Callable[[Vector], Vector]) -> Vector:
        """`propose(free)` moves the unknowns in a mask. Those that it would push out of the domain are held."""
        free, step = np.ones(len(self.x), bool), np.zeros(len(self.x))
        while free.any():
            step[free] = propose(free)
            outward = ((self.x <= self.low) & (step < 0)) | ((self.x >= self.high) & (step > 0))
            if not outward.any():
                break
            free, step = free & ~outward, np.zeros(len(self.x))
        return step


Evaluate = Callable[[Vector], Point]


def restore(evaluate: Evaluate, point: Point) -> Point:
    """Levenberg and Marquardt's method, until no step helps."""
    damping = 0.0

    def propose(free: Vector) -> Vector:
        left, values, right = np.linalg.svd(point.slopes[:, free], full_matrices=False)
        floor = (damping + 1e-28) * values.max(initial=0) ** 2 + 1e-300
        step: Vector = -right.T @ (values / (values**2 + floor) * (left.T @ point.misses))
        return step

    for _ in range(MOST_STEPS):
        if point.cost in (0, np.inf) or damping > 1e6:
            break
        step = point.feasible_step(propose)
        trial = point.moved(evaluate, step)
        if trial.cost < point.cost:
            point, damping = trial, damping / 10
        else:
            damping = max(damping * 10, 1e-8)
        if np.all(np.abs(step) <= 1e-14 * np.abs(point.x).max()):
            break
    return point


def minimise(evaluate: Evaluate, point: Point, is_solution: Callable[[Vector], bool]) -> Point:
    """From a solution, quasi-Newton steps along the tangent space, each restored to a solution."""
    curvature = np.eye(len(point.x))

    def propose(free: Vector) -> Vector:
        _, values, right = np.linalg.svd(point.slopes[:, free])
        tangents = right[np.sum(values > 1e-10 * values.max(initial=0)) :]
        reduced = tangents @ curvature[np.ix_(free, free)] @ tangents.T
        step: Vector = -tangents.T @ np.linalg.lstsq(reduced, tangents @ point.gradient[free])[0]
        return step

    for _ in range(MOST_STEPS):
        if point.cost == np.inf or not np.all(np.isfinite(point.gradient)):
            break
        step = point.feasible_step(propose)
        if np.all(np.abs(step) <= 1e-12 * (1 + np.abs(point.x))):
            break
        trials = (restore(evaluate, point.moved(evaluate, step * 0.5**k)) for k in range(MOST_HALVINGS))
        better = (t for t in trials if t.objective < point.objective and t.cost < np.inf and is_solution(t.x))
        if (trial := next(better, None)) is None:
            break
        # The update of Broyden, Fletcher, Goldfarb and Shanno, for the Lagrangian.
        inside = (trial.x > trial.low) & (trial.x < trial.high)
        multipliers = np.linalg.lstsq(trial.slopes[:, inside].T, trial.gradient[inside])[0]
        move, change = (
            trial.x - point.x,
            trial.gradient - point.gradient - (trial.slopes - point.slopes).T @ multipliers,
        )
        if move @ change > 1e-10 * np.linalg.norm(move) * np.linalg.norm(change):
            bent = curvature @ move
            curvature = (
                curvature + np.outer(change, change) / (move @ change) - np.outer(bent, bent) / (move @ bent)
            )
        else:
            curvature = curvature / 2
        point = trial
    return point
