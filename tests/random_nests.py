"""Seeded random loop nests that work in place, as factorisations, tables and sweeps do.

They take the arguments of `random_programs`, and aim at the decisions about what a gradient saves.
"""

import functools
import linecache
import random

import numpy as np
from random_programs import Program

SIZE = 5


def generate(seed, statements=6):
    writer = _Writer(random.Random(seed), statements)
    lines = [
        "def program(a, b, c, d, n, x):",
        "    m, s, t = len(a), 0.0, x",
        *(f"    {line}" for line in writer.program()),
        "    return s + t + np.sum(a * c) + np.sum(b * d)",
    ]
    source, name = "\n".join([*lines, ""]), f"<random nest {seed}, {statements}>"
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    scope = {"np": np, "__name__": "random_nest"}
    exec(compile(source, name, "exec"), scope)
    return Program(source, scope["program"], functools.partial(_arguments, seed))


def _arguments(seed):
    rng = np.random.default_rng(seed)
    a, c = 0.5 * rng.normal(size=(2, SIZE, SIZE))
    b, d = 0.5 * rng.normal(size=(2, SIZE))
    return a, b, c, d, int(rng.integers(0, 4)), float(rng.normal())


class _Writer:
    def __init__(self, rng, budget):
        self.rng, self.budget = rng, budget
        self.indices = []
        """Expressions that are in bounds here."""
        self.counters = []

    def pick(self, *choices):
        return self.rng.choice(choices)

    def program(self):
        start = self.pick([], [], ["a = np.zeros((m, m))"], ["b = np.ones(m)"])
        repeats = self.rng.random() < 0.35
        body = self.loop()
        while self.budget > 0:
            body += self.pick(self.loop, self.statement)()
        if not repeats:
            return start + body
        first = self.pick([], ["a = a * 0.5 + c"], ["b = np.sin(b)"], ["c *= 0.9"])
        return [*start, "for _ in range(n):", *(f"    {line}" for line in first + body)]

    def index(self):
        if self.indices and self.rng.random() < 0.85:
            return self.pick(*self.indices, *self.counters, *self.counters)
        return self.pick("0", "m - 1", "n", "int(d[n] > 0)")

    def element(self):
        return self.pick(*["a[{}, {}]"] * 4, "b[{}]", "b[{}]", "c[{}, {}]", "d[{}]").format(
            self.index(), self.index()
        )

    def window(self):
        edge = self.index()
        return self.pick(":", f":{edge}", f"{edge} + 1:")

    def line(self, window):
        return self.pick("a[{0}, {1}]", "a[{1}, {0}]", "b[{1}]", "c[{0}, {1}]").format(self.index(), window)

    def term(self):
        window = self.window()
        return self.pick(
            f"{self.element()} * {self.element()}",
            f"{self.element()} * {self.element()}",
            f"{self.element()} * t",
            f"np.cos({self.element()})",
            f"{self.line(window)} @ {self.line(window)}",
            f"np.max({self.line(':')} * {self.line(':')})",
        )

    def statement(self):
        self.budget -= 1
        window, value = self.window(), f"0.5 * np.sin({self.term()})"
        assign = self.pick("=", "=", "+=", "-=", "*=")
        line = self.pick(
            *[f"{self.element()} {assign} {value}"] * 5,
            f"{self.line(window)} {assign} 0.5 * np.sin({self.line(window)} * {self.element()})",
            f"s += {value}",
            f"t {assign} {value}",
        )
        if self.rng.random() < 0.8:
            return [line]
        condition = self.pick(f"{self.element()} > 0.05", f"{self.index()} != {self.index()}")
        return [f"if {condition}:", f"    {line}"]

    def loop(self):
        name, edge = "ijk"[len(self.counters)], self.pick("0", *self.counters, *self.counters)
        steps, others = self.pick(
            ("range(m)", [f"m - 1 - {name}", f"(2 * {name}) % m"]),
            ("range(1, m)", [f"{name} - 1"] * 2),
            ("range(m - 2, -1, -1)", [f"{name} + 1"] * 2),
            (f"range({edge} + 1, m)", [f"{name} - 1"]),
            (f"range({edge if self.counters else 'n'})", [f"{name} + 1"]),
        )
        outer = self.indices, self.counters
        self.indices, self.counters = [*self.indices, *others, name], [*self.counters, name]
        body = []
        for _ in range(self.pick(1, 1, 2)):
            body += self.loop() if len(self.counters) < 3 and self.rng.random() < 0.55 else self.statement()
        if self.rng.random() < 0.07:
            body += [f"if {self.element()} > 0.4:", "    break"]
        self.indices, self.counters = outer
        return [f"for {name} in {steps}:", *(f"    {line}" for line in body)]
