"""Random index expressions over small ranges, each with its values at every point, found without the algebra."""

import itertools
import operator

import numpy as np

from volte.ir.index import Index, maximum, minimum
from volte.ir.values import INT64, Var


def floor_divide(left, right):
    return np.where(right == 0, 0, left // np.where(right == 0, 1, right))


class Space:
    """Variables, oldest first, and every point of the box that their intervals span."""

    def __init__(self, rng, intervals=None):
        self.rng = rng
        choices = [(0, 4), (0, 6), (1, 4), (-3, 3), (-4, 1)]
        intervals = intervals or [rng.choice(choices) for _ in range(3)]
        self.variables = [Var(INT64, interval) for interval in intervals]
        points = np.array(list(itertools.product(*(range(low, high + 1) for low, high in intervals))))
        self.columns = dict(zip(self.variables, points.T))
        self.size = len(points)

    def values(self, index):
        """What the algebra's expression denotes at each point."""
        total = np.full(self.size, index.constant)
        for monomial, coefficient in index.terms:
            total = total + coefficient * np.prod([self._atom(atom) for atom in monomial], axis=0)
        return total

    def _atom(self, atom):
        if isinstance(atom, Var):
            return self.columns[atom]
        apply = {"floor_divide": floor_divide, "minimum": np.minimum, "maximum": np.maximum}[atom.kind]
        return apply(self.values(atom.left), self.values(atom.right))

    def point(self, number):
        return {var: int(column[number]) for var, column in self.columns.items()}

    def constant(self, low, high):
        value = self.rng.randint(low, high)
        return Index(value), np.full(self.size, value)

    def expression(self, depth):
        rng = self.rng
        if depth == 0:
            var = rng.choice(self.variables)
            return self.constant(-4, 4) if rng.random() < 0.25 else (Index.of(var), self.columns[var])
        kind = rng.choice(["+", "+", "-", "-", "*", "scale", "//", "%", "min", "max"])
        left, a = self.expression(depth - 1)
        right, b = self.constant(-3, 4) if kind == "scale" else self.expression(rng.randrange(depth))
        if kind in ("//", "%"):
            if b.min() < 0 or rng.random() < 0.5:
                right, b = self.constant(0, 4)
            return (
                (left // right, floor_divide(a, b))
                if kind == "//"
                else (left % right, a - floor_divide(a, b) * b)
            )
        if kind in ("min", "max"):
            return (
                (minimum(left, right), np.minimum(a, b))
                if kind == "min"
                else (maximum(left, right), np.maximum(a, b))
            )
        apply = {"+": operator.add, "-": operator.sub}.get(kind, operator.mul)
        return apply(left, right), apply(a, b)
