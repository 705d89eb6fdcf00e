"""Seeded random programs to invert, with fan-out, branches, loops, arrays and writes in place.

    def program(unknowns, known, count):
        x, y, = unknowns
        for i in range(count):
            x = x ^ (y >> 3)
        y = ~y if x > 17 else y + known
        return x, y,

Many steps are one-to-one, since a program that loses much has few ways to be inverted wrongly.
"""

import linecache
import random
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

# In a form, `a` is the value that is replaced, `b` and `c` are any values, and `k` is a constant.
BYTES = """{a} + {b}; {a} - {b}; {b} - {a}; {a} ^ {b}; {a} * {k}; {a} ^ ({a} >> {s}); {a} + ({a} << {s}); ~{a}; -{a}
    {a} ^ ({a} << {s}); {a} + {k}; {a} ^ ({b} & {c}); {a} + {b} * {c}; {a} - ({b} >> {s}); ({a} >> 1) | ({a} << 7)
    {a} & {k}; {a} | {b}; {a} // {k}; {a} % {k}; {a} * {b}; {a} >> {s}; {a} << {s}; np.abs({a}); np.maximum({a}, {b})
    np.minimum({a}, {k}); np.where({b} > {k}, ~{a}, {a} + {k}); ({a} * {k} + {b}) & 63; {a} + ({b} < {c})
    ({a} & 15) | ({b} << 4); {a} // 4 + {a} % 4 * 32; TABLE[{a}]; {a} ^ TABLE[{b}]"""
FLOATS = """{a} + {b}; {a} - 0.3 * {b}; {k} * {a} + {b}; {a} * {b}; np.tanh({a}) + {k}; np.abs({a}) + {b}; -{a}
    {a} / (2 + {b} * {b}); np.maximum({a}, 0.2 * {b}); np.where({b} > {k}, 2 * {a}, {a} - {k}); {a} + np.sin({b}) / 2
    np.exp({a} / 4); {a} * np.exp(np.tanh({b})) + {c}; {a} * {a} + {k}; np.arcsinh({a}); np.sqrt({a} * {a} + 1)
    np.cos({a}); {a} ** 3 / 4; np.log(np.abs({a}) + 1); np.hypot({a}, {b}); np.arctan2({a}, {b}); {a} % 1.5
    np.clip({a}, -1, 1); 1 / (1 + np.exp(-{a})); np.logaddexp({a}, {b}); {a} / (1 + np.abs({a})); {a} + {b} * {c}"""
LAYOUTS = """{a} = {a}[::-1].copy(); {a} = np.roll({a}, {s}); {a} = {a}[ORDER]; {a}[ORDER] = {a}.copy()
    {a} = np.concatenate(({a}[1::2], {a}[::2])); {a} = {a}.reshape(2, -1).T.ravel()
    {a} = np.cumsum({a}, dtype={a}.dtype)
    {a}[1:] -= {a}[:-1].copy(); {a}[0], {a}[-1] = {a}[-1], {a}[0]; {a} = np.sort({a}); {a}[{s}] = known
    {a} = np.diff({a}, prepend=known); {a}[MASK] += known; {a} = np.where(MASK, {a}, {a}[::-1]); {a}[:2] = {a}[2:4]
    {a} = np.cumsum({a}.reshape(2, -1), {s} % 2, {a}.dtype).ravel(); {a}[1:] += {a}[0]"""
LINEAR = """{a} = MATRIX @ {a}; {a} = {a} @ SINGULAR; {a} = {a} - {a}.mean(); {a} = {a} / np.sqrt(np.sum({a} * {a}))
    {a} = np.convolve({a}, KERNEL)[:6]; {a} = np.convolve({a}, KERNEL[::-1], "same"); {a} = {a} + {a}.sum()
    {a} = np.fft.irfft(np.fft.rfft({a}) * (1.5 + MATRIX[0, :4] / 9))
    {a} = ({a}.reshape(3, 2) @ MATRIX[:2, :2]).ravel()
    {a} = ({a}.reshape(3, 2) * (1 + np.sum({a}.reshape(3, 2) ** 2, 1, keepdims=True) / 9)).ravel()"""
SLICES = [
    ("[:3]", "[3:]"),
    ("[3:]", "[:3]"),
    ("[::2]", "[1::2]"),
    ("[1::2]", "[::2]"),
    ("[1:]", "[:-1]"),
    ("[2]", "[4]"),
]
LENGTH = 6
"""Of every array."""


@dataclass(frozen=True)
class Program:
    source: str
    function: Callable
    dtype: np.dtype
    unknowns: int
    has_arrays: bool


def _forms(text):
    return [form.strip() for line in text.splitlines() for form in line.split(";")]


class _Writer:
    def __init__(self, rng, dtype, names, has_arrays):
        self._rng, self._is_float, self._names, self._has_arrays = rng, dtype.kind == "f", names, has_arrays

    def _filled(self, form, target, others):
        rng = self._rng
        constant = round(rng.uniform(-1, 1), 2) or 0.5 if self._is_float else rng.randint(1, 99)
        b, c = (rng.choice([*others, *others, "known"]) for _ in range(2))
        return form.format(a=target, b=b, c=c, k=constant, s=rng.randint(1, 5))

    def _assignment(self, target, others):
        form = self._rng.choice(_forms(FLOATS if self._is_float else BYTES))
        value = self._filled(form, target, others)
        # Of scalars, `np.where` would give an array.
        return f"{target} = {value}" + ("[()]" if value.startswith("np.where") else "")

    def _on_array(self, name):
        rng = self._rng
        match rng.randrange(6):
            case 0 | 1:
                forms = _forms(LAYOUTS) + (_forms(LINEAR) if self._is_float else [])
                return [self._filled(rng.choice(forms), name, self._names)]
            case 2 | 3:
                written, read = rng.choice(SLICES)
                return [self._assignment(name + written, [other + read for other in self._names])]
            case 4:
                steps = rng.choice([f"range(1, len({name}))", f"range(len({name}) - 1, 0, -1)"])
                body = self._assignment(f"{name}[j]", [f"{other}[j - 1]" for other in self._names])
                return [f"for j in {steps}:", f"    {body}"]
        return [self._assignment(name, self._names)]

    def _condition(self):
        name = self._rng.choice(self._names) + ("[1]" if self._has_arrays else "")
        return self._filled(
            self._rng.choice(["{a} > {k}", "{a} <= known", "count > 1", "count > 2"]), name, []
        )

    def statement(self, depth=0):
        rng, name = self._rng, self._rng.choice(self._names)
        kind = rng.randrange(12) if depth < 2 else 11

        def block():
            return [f"    {line}" for _ in range(rng.choice([1, 1, 2])) for line in self.statement(depth + 1)]

        if kind == 0 or (kind == 1 and not depth):
            return ["for _ in range(count):", *block()]
        if kind == 2:
            return [
                f"if {self._condition()}:",
                *block(),
                *(["else:", *block()] if rng.random() < 0.5 else []),
            ]
        if kind == 3 and not depth and not self._has_arrays:
            return (
                [f"while {name} > 1:", f"    {name} = {name} / 2 - 0.25"]
                if self._is_float
                else [f"while {name} > 100:", f"    {name} = {name} - 30"]
            )
        if kind == 4 and len(self._names) > 1 and not depth:
            return [rng.choice(["x, y = y, x", "x, y = x + y, x - y", "x, y = y, x + y"])]
        return self._on_array(name) if self._has_arrays else [self._assignment(name, self._names)]


def _constants(dtype):
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(LENGTH, LENGTH)) / 4 + np.eye(LENGTH)
    return {
        "TABLE": rng.permutation(256).astype(dtype),
        "ORDER": rng.permutation(LENGTH),
        "MASK": np.arange(LENGTH) % 3 != 1,
        "MATRIX": matrix,
        "SINGULAR": matrix[:, :4] @ matrix[:4],
        "KERNEL": np.array([1.0, 0.4, -0.2]),
    }


def generate(seed, statements=3):
    """The seed's last bits say whether it has floats, arrays and two unknowns, so that any eight cover all kinds."""
    rng = random.Random(seed)
    dtype = np.dtype("float64" if seed & 1 else rng.choice(["uint8", "int8"]))
    names, has_arrays = ["x", "y"][: 1 + (seed >> 2 & 1)], bool(seed & 2)
    writer, listed = _Writer(rng, dtype, names, has_arrays), ", ".join(names)
    lines = [f"{listed}, = unknowns", *(f"{name} = {name}.copy()" for name in names if has_arrays)]
    lines += [line for _ in range(rng.randint(1, statements)) for line in writer.statement()]
    body = "".join(f"    {line}\n" for line in [*lines, f"return {listed},"])
    source, name = (
        f"def program(unknowns, known, count):\n{body}",
        f"<program to invert {seed}, {statements}>",
    )
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    scope = dict(_constants(dtype), np=np, __name__="program_to_invert")
    exec(compile(source, name, "exec"), scope)
    return Program(source, scope["program"], dtype, len(names), has_arrays)
