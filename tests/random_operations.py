"""Random chains of the IR's integer operations, those that no Python spelling reaches included, by brute force."""

import random

import numpy as np

from volte.analysis.intervals import Span
from volte.analysis.slopes import Effort, Question, region_slope
from volte.ir import table
from volte.ir.nodes import Apply, Region
from volte.ir.printer import text
from volte.ir.types import constant, use
from volte.ir.values import BOOL, INT64, Var, scalar_type

NAMES = [
    name for name, operation in table.OPERATIONS.items() if "i" in operation.kinds and name != "reinterpret"
]
NAMES += ["add", "subtract", "minimum", "maximum", "select", "less"] * 2


def near_an_edge(rng, type):
    low, high = type.range
    return min(max(rng.choice([0, 0, 0, 0, low, high]) + rng.randint(-8, 8), low), high)


class Chain:
    """Operations as they stand, without the builder's folding, and their values on a grid of x and y."""

    def __init__(self, rng, type, xs, ys):
        self.rng, self.type, self.ops = rng, type, []
        self.x, self.y = Var(type), Var(type)
        grid = [(type.dtype.type(x), type.dtype.type(y)) for y in ys for x in xs]
        self.numbers = [(use(self.y), [y for _, y in grid]), (use(self.x), [x for x, _ in grid])]
        self.size = len(grid)

    def constant(self, value):
        return constant(value, self.type), [self.type.dtype.type(value)] * self.size

    def operand(self):
        if self.rng.random() < 0.4:
            return self.constant(near_an_edge(self.rng, self.type))
        return self.rng.choice(self.numbers)

    def apply(self, name, operands, type):
        self.ops.append(Apply(name, [operand for operand, _ in operands], Var(type)))
        points = zip(*(values for _, values in operands))
        return use(self.ops[-1].result), [table.evaluate(name, list(point), type) for point in points]

    def extend(self, name):
        rng, operation = self.rng, table.OPERATIONS[name]
        operands = [self.numbers[-1], self.operand()][: operation.arity]
        rng.shuffle(operands)
        if name == "quotient" or name.startswith("plain"):
            operands = [self.numbers[-1], self.constant(rng.randint(1, 7))]
        elif name == "select":
            operands.insert(
                0, self.apply(rng.choice(["less", "equal"]), [self.operand(), self.operand()], BOOL)
            )
        elif name == "cast":
            operands = [self.apply(name, operands, scalar_type(rng.choice(["?", "i1", "u1", "u8"])))]
        if operation.is_predicate:
            name, operands = "cast", [self.apply(name, operands, BOOL)]
        self.numbers.append(self.apply(name, operands, self.type))


def check(seed, bisect=True):
    """`(outcome, report)`, where the outcome is "decided", "unknown" or "unsound"."""
    rng = random.Random(seed)
    type = scalar_type(rng.choice(["i1", "u1", "i4", "i8", "i8", "u8"]))
    start = min(near_an_edge(rng, type), type.range[1] - 9)
    xs = range(start, start + rng.randint(2, 10))
    chain = Chain(rng, type, xs, [near_an_edge(rng, type) for _ in range(4)])
    names = [name for name in NAMES if type is INT64 or not name.endswith("overflows")]
    with np.errstate(all="ignore"):
        for name in rng.choices(names, k=rng.randint(1, 3)):
            chain.extend(name)
    result, values = chain.numbers[-1]
    region = Region((chain.x, chain.y), tuple(chain.ops), (result,))
    domain = Span(xs[0], xs[-2]) if rng.random() < 0.8 else Span(*type.range)
    slope = region_slope(Question(region, chain.x, domain, effort=Effort() if bisect else Effort(12, 0)))
    steps = np.diff(np.array(list(map(int, values)), object).reshape(-1, len(xs)))
    if not (steps.min() in slope and steps.max() in slope):
        return (
            "unsound",
            f"seed {seed}: {slope} on {domain}, but steps of {steps.tolist()} in\n{text(region)}",
        )
    return "decided" if slope.low >= 0 or slope.high <= 0 else "unknown", ""
