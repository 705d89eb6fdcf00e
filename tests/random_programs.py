"""Seeded random programs: loops, branches, jumps, views, writes, masks, lists, helpers, errors and mixed dtypes.

    program = generate(seed)            # or generate(seed, smooth=True), for derivatives
    program.function(*program.arguments())

The writer keeps an example of each variable, and tries out what it writes on those. So programs are well typed, and
each variable keeps one type, which leaves out the one case in which compiled code may promote and Python does not.
A *smooth* program takes float64 values and the count `n`, raises nothing, and returns one float that is
differentiable except where a condition flips.
"""

import copy
import dataclasses
import functools
import linecache
import math
import random
import warnings
from collections.abc import Callable

import numpy as np

DTYPES = (
    ["float64"] * 5
    + ["int64"] * 2
    + "float32 int32 int8 uint8 int16 uint32 uint64 bool complex128 complex64".split()
)
STATEMENTS = {
    "definition": 2,
    "assignment": 3,
    "write": 4,
    "masked": 1,
    "scattered": 1,
    "rebinding": 3,
    "growth": 3,
    "call": 1,
    "jump": 2,
    "branch": 4,
    "loop": 5,
}
SCOPE = {"np": np, "math": math}


@dataclasses.dataclass(frozen=True)
class Program:
    source: str
    function: Callable
    arguments: Callable
    """Makes them afresh. Some are strided, and some overlap."""


class Unsuitable(Exception):
    """What was written does not work on the examples."""


def generate(seed, smooth=False, statements=6, large=False):
    """A `large` program has arrays that fill several vectors."""
    rng = random.Random(seed)
    sizes = rng.sample([3, 9, 16, 37, 70] if large else [2, 3, 5, 6, 7], 2)
    arguments = functools.partial(_arguments, seed, sizes, smooth)
    writer = _Writer(rng, sizes, smooth, dict(zip("abcdnx", arguments(), strict=True)), statements)
    main = writer.function("program", is_main=True)
    source = "\n".join([*writer.helpers, *main, ""])
    # As a notebook does with a cell.
    name = f"<random program {seed}, {smooth}, {statements}, {large}>"
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    scope = dict(SCOPE, __name__="random_program")
    exec(compile(source, name, "exec"), scope)
    return Program(source, scope["program"], arguments)


def _arguments(seed, sizes, smooth):
    rng, (rows, columns) = np.random.default_rng(seed), sizes

    def array(shape, dtype):
        values = rng.normal(size=(2, *shape)) * (2 if dtype.kind in "fc" else 9)
        values = values[0] + 1j * values[1] if dtype.kind == "c" else values[0]
        values = values > 0 if dtype.kind == "b" else values if dtype.kind in "fc" else values.astype(int)
        values, layout = values.astype(dtype), rng.integers(10)
        if layout == 0:
            return np.asfortranarray(values)
        return np.repeat(values, 2, axis=-1)[..., ::-2] if layout == 1 else values

    is_plain = smooth or rng.random() < 0.3
    first, second = (np.dtype("float64" if is_plain else rng.choice(DTYPES)) for _ in range(2))
    a, b = array((rows, columns), first), array((columns,), second)
    c, d = array((rows, columns), first), array((columns,), np.dtype("float64"))
    overlap = 9 if smooth else rng.integers(30)
    c, b = a if overlap == 0 else a[::-1] if overlap == 1 else c, a[1] if overlap == 2 else b
    return a, b, c, d, int(rng.integers(0, 6)), float(rng.normal())


def _kind(value):
    return np.asarray(value).dtype.kind


def _type(value):
    return (value.dtype, value.shape) if isinstance(value, np.ndarray) else type(value)


class _Writer:
    def __init__(self, rng, sizes, smooth, examples, budget, helpers=None):
        self.rng, self.sizes, self.smooth, self.budget = rng, sizes, smooth, budget
        self.examples = examples
        self.helpers = [] if helpers is None else helpers
        self.counters = {}
        """For each loop variable, a length that it is less than."""
        self.ragged = []
        """The lists, the arrays whose lengths change, and the floats that may be None."""
        self.depth = self.loops = self.names = 0
        # One class of error at most, since of two errors either may be raised.
        self.error = (
            None
            if smooth or helpers is not None
            else self.pick(IndexError, AssertionError, KeyError, *[None] * 7)
        )
        self.result = ""
        # Each program dwells on a few kinds of statement, since faults hide where one kind meets itself.
        self.weights = {kind: weight * self.pick(0.1, 1, 4) for kind, weight in STATEMENTS.items()}
        self.deepest = self.pick(0, 0, 1, 2)

    # Choosing and trying

    def pick(self, *options):
        return self.rng.choice(options)

    def chance(self, probability):
        return self.rng.random() < probability

    def name(self, prefix):
        self.names += 1
        return f"{prefix}{self.names}"

    def variable(self, wanted):
        names = [name for name, value in self.examples.items() if name not in self.ragged and wanted(value)]
        if not names:
            raise Unsuitable
        return self.rng.choice(names)

    def value(self, source, run=eval):
        try:
            with warnings.catch_warnings(action="ignore"):
                value = run(source, SCOPE | (self.examples if run is eval else copy.deepcopy(self.examples)))
        except (TypeError, ValueError, IndexError, ArithmeticError):
            raise Unsuitable from None
        if getattr(value, "dtype", None) == np.float16:
            raise Unsuitable
        return value

    def attempt(self, write, tries=60):
        for _ in range(tries):
            try:
                return write()
            except Unsuitable:
                pass
        raise Unsuitable

    # Expressions

    def converted(self, source, model):
        """With the model's type. No float is cast that the integers cannot hold, as NumPy leaves that undefined."""
        value, dtype = self.value(source), np.asarray(model).dtype
        if _type(value) == _type(model):
            return source
        if _kind(value) == "c" and dtype.kind != "c":
            source = f"({source}).real"
        if _kind(value) in "fc" and dtype.kind in "iu":
            source = f"np.fmin(np.fmax({source}, -99.0), 99.0).astype(np.int64)"
        if type(model) is int:
            return f"int(({source}) % 101)" if _kind(value) != "b" else f"int({source})"
        if isinstance(model, np.ndarray):
            return f"({source}).astype(np.{dtype})"
        return (
            f"{type(model).__name__}({source})"
            if type(model) in (bool, float, complex)
            else f"np.array({source}).astype(np.{dtype})[()]"
        )

    def integer(self):
        names = [name for name, value in self.examples.items() if type(value) is int]
        first, second = (self.rng.choice([*names, *self.counters, "1", "2"]) for _ in range(2))
        if self.chance(0.15) and not self.smooth:
            return self.converted(self.expression((), 1), 0)
        return self.pick(
            first, first, f"({first} + {second})", f"({first} - {second})", f"({first} * 3 // 2)"
        )

    def index(self, size):
        counters = [name for name, limit in self.counters.items() if limit <= size]
        if self.error is IndexError and self.chance(0.2):
            return f"{self.integer()} * 2"
        if counters and self.chance(0.7):
            counter = self.rng.choice(counters)
            return self.pick(counter, counter, f"{counter} - 1", f"-1 - {counter}")
        return self.pick(str(self.rng.randrange(-size, size)), f"{self.integer()} % {size}")

    def part(self, size, length):
        """A slice of an axis, with this length."""
        spare = size - length
        if spare < 0:
            raise Unsuitable
        if spare == 0:
            return self.pick(":", ":", "::-1")
        start = f"{self.integer()} % {spare + 1}"
        options = [f"{spare}:", f":-{spare}", f"{start}:{start} + {length}", f"{length - 1}::-1"]
        return self.rng.choice(options + [f":{2 * length}:2"] * (2 * length - 1 <= size))

    def view(self, shape):
        name = self.variable(lambda value: isinstance(value, np.ndarray) and value.ndim >= max(len(shape), 1))
        own = self.examples[name].shape
        if own == shape and self.chance(0.6):
            return name
        if len(own) == 2 and self.chance(0.2):
            name, own = f"{name}.T", own[::-1]
        if self.chance(0.2) and _kind(self.value(name)) == "c":
            name += self.pick(".real", ".imag")
        kept = dict(zip(sorted(self.rng.sample(range(len(own)), len(shape))), shape, strict=True))
        keys = [
            self.part(size, kept[axis]) if axis in kept else self.index(size) for axis, size in enumerate(own)
        ]
        return f"{name}[{', '.join(keys)}]"

    def shape(self):
        rows, columns = self.sizes
        return self.pick(
            (columns,), (columns,), (rows,), (columns - 1,), (rows, columns), (rows - 1, columns)
        )

    def condition(self, shape=()):
        if shape == () and self.chance(0.4):
            return f"{self.integer()} {self.pick('% 2 == 0', '< 2', '!= 1', '>= n')}"
        left, right = self.expression(shape, self.pick(0, 0, 1)), self.pick("0.3", "-0.7", "x", "1.5")
        test = f"({self.real(left)} {self.pick('<', '>', '>=')} {right})"
        if self.chance(0.2):
            joint = self.pick("&", "|", "^") if shape else self.pick("and", "or", "and not")
            return f"({test} {joint} ({self.condition(shape)}))"
        return test

    def real(self, source):
        return f"({source}).real" if _kind(self.value(source)) == "c" else source

    def expression(self, shape, depth=None):
        depth = self.rng.randint(0, self.deepest) if depth is None else min(depth, self.deepest)

        def write():
            forms = [self.binary] * 4 + [self.unary, self.choice, self.reduction, self.rearranged]
            source = (
                self.leaf(shape)
                if depth == 0 or self.chance(0.2)
                else self.rng.choice(forms)(shape, depth - 1)
            )
            if np.shape(self.value(source)) != shape:
                raise Unsuitable
            return source

        return self.attempt(write, 4)

    def leaf(self, shape):
        if self.ragged and self.chance(0.2):
            name = self.rng.choice(self.ragged)
            if self.examples[name] is None:
                return f"(x if {name} is None else {name})"
            return f"({name}[{self.integer()} % len({name})] * 1)"
        if shape or self.chance(0.5):
            return self.view(shape)
        if self.chance(0.25):
            return self.pick("2", "0.5", "(-1.25)", "3")
        return self.variable(lambda value: np.isscalar(value))

    def binary(self, shape, depth):
        smaller = self.pick(shape, shape, (), shape[1:])
        left, right = self.rng.sample([self.expression(shape, depth), self.expression(smaller, depth)], 2)
        kinds = {_kind(self.value(side)) for side in (left, right)}
        forms = ["({} + {})", "({} - {})", "({} * {})"] * 2 + ["({} / (abs({}) ** 2 + 1.5))"]
        forms += ["np.maximum({}, {})", "np.minimum({}, {})"] * ("c" not in kinds)
        if kinds <= set("biu") and not self.smooth:
            forms += [
                "({} & {})",
                "({} ^ {})",
                "({} // ({} | 1))",
                "({} % ({} | 1))",
                "({} >> ({} & 3))",
                "({} << ({} & 3))",
            ]
            forms += ["({} < {})", "({} == {})"]
        return self.rng.choice(forms).format(left, right)

    def unary(self, shape, depth):
        source = self.expression(shape, depth)
        forms = ["(-{})", "np.tanh({} * 0.5)", "np.sin({} * 0.5)", "np.sqrt(abs({}) * 0.5 + 1)", "({} ** 2)"]
        if not self.smooth and self.chance(0.5):
            dtype = np.dtype(self.rng.choice(DTYPES))
            return self.converted(source, np.zeros(shape, dtype)[()])
        if _kind(self.value(source)) in "biu":
            # The sine of a large number depends on its last bits.
            forms = ["(-{})", "abs({})", "({} * 0.25)"] + ["(~{})"] * (type(self.value(source)) is not bool)
        return self.rng.choice(forms).format(source)

    def choice(self, shape, depth):
        first, second = self.expression(shape, depth), self.expression(shape, depth)
        if shape and self.chance(0.6):
            return f"np.where({self.condition(shape)}, {first}, {second})"
        second = self.converted(second, self.value(first))
        if not shape and _kind(self.value(first)) != "c" and self.chance(0.3):
            return f"{self.pick('min', 'max')}({first}, {second})"
        return f"({first} if {self.condition()} else {second})"

    def reduction(self, shape, depth):
        name = self.pick("sum", "sum", "max", "min", "mean")
        if shape:
            axis = self.rng.randrange(2)
            whole = (*shape[:axis], self.pick(*self.sizes), *shape[axis:])
            if len(whole) > 2:
                raise Unsuitable
            return f"({self.expression(whole, depth)}).{name}(axis={axis})"
        whole = self.shape()
        array, form = f"({self.expression(whole, depth)})", self.rng.randrange(6)
        if form == 0:
            return f"{array}[{self.condition(whole)}].sum()"
        if form == 1:
            return f"{array}[{self.pick('{}:', ':{}', '{}::-2').format(self.integer())}].sum()"
        if form == 2 and len(whole) == 1:
            return f"sum(({self.pick('v', 'v * 0.5')} for v in {array} if v.real > 0), ({array}[0] * 0.5))"
        if form == 3 and len(whole) == 1:
            return f"({array} @ {self.expression(whole, 0)})"
        return f"{array}.{name}()"

    def positions(self, size, length):
        return f"(np.arange({length}) * {self.integer()} + 1) % {size} - {self.pick(0, 1)}"

    def rearranged(self, shape, depth):
        if not shape:
            raise Unsuitable
        array, form = f"({self.expression(shape, depth)})", self.rng.randrange(6)
        if form == 0:
            return f"{array}[{self.positions(shape[0], shape[0])}]"
        if form == 1:
            return f"np.roll({array}, {self.integer()}, axis=-1)"
        if form == 2:
            cut = self.integer()
            return f"np.concatenate([{array}[{cut}:], {array}[:{cut}]])"
        if form == 3:
            return f"np.array([v * 2 for v in {array}])"
        return f"{array}.T.reshape{shape}.copy()" if form == 4 else f"{array}.cumsum(axis=0)"

    def like(self, model, shape=None):
        """An expression with the model's dtype."""
        shape = np.shape(model) if shape is None else shape
        model = np.zeros(shape, model.dtype)[()] if isinstance(model, np.ndarray) else model
        source = self.converted(self.expression(shape), model)
        return f"({source}) % 101" if type(model) is int else source

    # Statements. Each gives its lines.

    def statement(self):
        self.budget -= 1
        kinds = [
            kind
            for kind in self.weights
            if kind not in ("branch", "loop") or (self.depth < 3 and self.budget > 0)
        ]
        weights = [self.weights[kind] for kind in kinds]
        return self.attempt(lambda: getattr(self, self.rng.choices(kinds, weights)[0])())

    def checked(self, line):
        self.value(line, exec)
        return [line]

    def block(self):
        known = dict(self.examples), list(self.ragged)
        self.depth += 1
        try:
            lines = self.statement()
            while self.budget > 0 and self.chance(0.55):
                lines += self.statement()
        finally:
            self.depth -= 1
            self.examples, self.ragged = known
        return [f"    {line}" for line in lines]

    def definition(self, source=None):
        source = source or self.pick(self.view, self.expression)(self.pick((), self.shape(), self.shape()))
        name = self.name("v")
        self.examples[name] = self.value(source)
        return [f"{name} = {source}"]

    def assignment(self):
        name = self.variable(lambda value: True)
        model = self.examples[name]
        if name in self.counters or name[0] in "nw":
            raise Unsuitable
        if self.chance(0.5) and type(model) not in (int, bool):
            return self.checked(f"{name} {self.pick('+=', '-=', '*=')} {self.like(model)}")
        return self.checked(f"{name} = {self.like(model)}")

    def write(self):
        shape = self.pick((), (), self.shape())
        target = self.view(shape)
        model = np.asarray(self.value(target))
        target += "[...]" * (not target.endswith("]"))
        source = self.like(model, self.pick(shape, shape, ()))
        if len(shape) == 1 and np.shape(self.value(source)) and self.chance(0.25):
            cut = self.pick("{}:", ":{}").format(self.integer())
            target, source = f"{target}[{cut}]", f"({source})[{cut}]"
        elif shape and self.chance(0.15):
            return self.checked(
                f"np.{self.pick('add', 'multiply')}({self.view(shape)}, {source}, out={target})"
            )
        return self.checked(f"{target} {self.pick('=', '=', '+=', '-=')} {source}")

    def masked(self):
        shape = self.shape()
        target, mask = self.view(shape), self.condition(self.pick(shape, shape, shape[:1]))
        model = self.value(target)
        own = f"{target}[{mask}] * {target}[{mask}]{self.pick('', '', '[::-1]')}"
        source = (
            own
            if self.chance(0.3)
            else self.like(model, ())
            if self.chance(0.4)
            else f"({self.like(model)})[{mask}]"
        )
        return self.checked(f"{target}[{mask}] {self.pick('=', '+=')} {source}")

    def scattered(self):
        shape = self.shape()
        target, places = self.view(shape), self.positions(shape[0], shape[0])
        source = self.like(self.value(target))
        # NumPy reads a value that overlaps the target as it goes, which it does not promise.
        forms = ["{}[{}] = ({}).copy()", "{}[{}] += {}", "np.add.at({}, {}, {})"]
        return self.checked(self.rng.choice(forms).format(target, places, source))

    def rebinding(self):
        return self.attempt(self.other_array, 6)

    def other_array(self):
        name = self.variable(lambda value: isinstance(value, np.ndarray))
        model = self.examples[name]
        other = (
            self.variable(lambda value: _type(value) == _type(model))
            if self.chance(0.5)
            else self.view(model.shape)
        )
        if _type(self.value(other)) != _type(model) or other == name:
            raise Unsuitable
        if other.isidentifier() and self.chance(0.6):
            return [f"{name}, {other} = {other}, {name}"]
        if self.chance(0.4):
            return self.definition(
                self.pick(f"{name} if {self.condition()} else {other}", f"({name}, {other})[{self.index(2)}]")
            )
        return [f"{name} = {other}"]

    def growth(self):
        if not self.ragged:
            raise Unsuitable
        name = self.rng.choice(self.ragged)
        if self.examples[name] is None:
            return [f"{name} = {'None' if self.chance(0.2) else self.like(0.5)}"]
        item = self.like(self.examples[name][0])
        item = f"({item}).copy()" if np.ndim(self.examples[name][0]) else item
        if isinstance(self.examples[name], list):
            forms = ["{0}.append({1})"] * 3 + [
                "{0}[{2} % len({0})] = {1}",
                "{0} = {0}[{2} % len({0}):] + [{1}]",
                "{0} = [1 - item for item in reversed({0})]",
                "{0}.append({0}.pop() + {0}[0] if len({0}) > 1 else {1})",
            ]
        else:
            forms = [
                "{0} = np.append({0}, {1})",
                "{0} = {0}[{2} % len({0}):]",
                "{0} = {0}[{0} >= {0}[0]] * 0.5",
                "{0}[-1] = {1}",
            ]
        return [self.rng.choice(forms).format(name, item, self.integer())]

    def call(self):
        if self.result == "" or len(self.helpers) > 12 or self.budget < 1:
            raise Unsuitable
        given = {"p": self.view(self.shape()), "q": self.expression(self.shape(), 1), "n": "n", "x": "x"}
        examples = {name: self.value(source) for name, source in given.items()}
        writer = _Writer(self.rng, self.sizes, self.smooth, examples, 2, self.helpers)
        name = f"helper{self.rng.randrange(10**6)}"
        lines = writer.function(name, is_main=False)
        self.helpers += [*lines, ""]
        self.budget -= 1
        result = self.name("v")
        self.examples[result] = writer.examples[writer.result]
        return [f"{result} = {name}({', '.join(given.values())})"]

    def jump(self):
        if self.error is AssertionError and self.chance(0.7):
            return [f"assert {self.condition()}"]
        if self.error is KeyError and self.chance(0.7):
            return [f"if {self.condition()}:", "    raise KeyError(f'{n}')"]
        action = self.pick(f"return {self.result}", *["break", "continue"] * 2 * bool(self.loops))
        return [f"if {self.condition()}:", f"    {action}"]

    def branch(self):
        lines = [f"if {self.condition()}:", *self.block()]
        return lines + (
            [self.pick("else:", f"elif {self.condition()}:"), *self.block()] if self.chance(0.5) else []
        )

    def loop(self):
        counter, known, size = (
            self.name("i"),
            (dict(self.examples), dict(self.counters)),
            self.pick(*self.sizes),
        )
        form, before = self.rng.randrange(4), []
        if form == 0:
            counter = self.name("w")
            before = [f"{counter} = -1"]
            head = [
                f"while {counter} < {size - 1} and ({counter} < 1 or {self.condition()}):",
                f"    {counter} += 1",
            ]
        elif form == 1:
            array, item = self.view(self.shape()), self.name("v")
            head = [f"for {counter}, {item} in enumerate({array}):"]
            size, self.examples[item] = len(self.value(array)), self.value(array)[0]
        else:
            length = self.pick(
                f"len({self.attempt(lambda: self.view((size,)))})",
                f"min(n, {size})",
                f"{self.integer()} % {size + 1}",
            )
            steps = self.pick(
                "range({})", "range({})", "range(1, {}, 2)", "range({} - 1, -1, -1)", "reversed(range({}))"
            )
            head = [f"for {counter} in {steps.format(length)}:"]
        self.examples[counter], self.counters[counter] = 0, size
        self.loops += 1
        try:
            body = self.block()
        finally:
            self.loops -= 1
            self.examples, self.counters = known
        return before + head + body + (["else:", *self.block()] if self.chance(0.12) else [])

    def function(self, name, is_main):
        head, lines = f"def {name}({', '.join(self.examples)}):", []
        for _ in range(self.rng.randint(0, 2) if is_main else 0):
            lines += self.attempt(self.definition)
        if is_main:
            lines += self.definition("x * 2") + self.definition("1")
        if is_main and self.weights["growth"] > 3:
            lines += self.definition(
                self.pick("[d[0]]", "[n]", "[d * 2]", "d * 2", *["None"] * (not self.smooth))
            )
            self.ragged.append(list(self.examples)[-1])
        if not is_main:
            self.result = self.pick("p", "q", "x")
        elif self.smooth:
            self.result = " + ".join(f"np.sin(np.asarray({name}) * 1.0).sum()" for name in self.examples)
        else:
            self.result = ", ".join(self.examples)
        while self.budget > 0:
            lines += self.statement()
        return [head, *(f"    {line}" for line in [*lines, f"return {self.result}"])]
