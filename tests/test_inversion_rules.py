"""The laws of inversion on scalar IR: for each rule alone, and for seeded random programs."""

import itertools
import random

import numpy as np
import pytest

from volte.errors import CompileError
from volte.inversion.float_rules import FLOAT_RULES
from volte.inversion.integer_rules import INTEGER_RULES
from volte.inversion.rules import SHARED_RULES, WITHOUT_RULE
from volte.inversion.transform import Inversion, Options
from volte.ir.builder import Builder
from volte.ir.interpreter import interpret
from volte.ir.nodes import Function
from volte.ir.table import CONVERSIONS, OPERATIONS
from volte.ir.types import constant
from volte.ir.values import BOOL, FLOAT32, FLOAT64, INT8, INT64, Var, scalar_type
from volte.ir.verifier import verify
from volte.optimise.simplify import simplify

UINT8, INT16 = scalar_type("u1"), scalar_type("i2")
BYTES = {type: np.arange(256).astype(type.dtype) for type in (INT8, UINT8)} | {BOOL: np.array([False, True])}


class Program:
    """`body(builder, *unknowns, *known)` with its inverse. The replay is off, so the guards alone are tested."""

    def __init__(self, body, unknown, known=()):
        self._body, self._unknown, self._known = body, unknown, known
        self.forward = self._function(unknown, lambda builder, region, x, k: body(builder, *x, *k))
        self.record = self._function(unknown, self._record)
        self.solve = self._function([*self._results, *self._slots], self._solve)
        self.principal = self._function(self._results, self._solve)

    def _function(self, leading, emit):
        builder = Builder()
        first, known = (
            [builder.current.parameter(Var(t)) for t in types] for types in (leading, self._known)
        )
        with builder.inside(builder.scope()) as scope:
            region = scope.close(
                self._body(builder, *(scope.parameter(Var(t)) for t in self._unknown), *known)
            )
        self._results = [result.type for result in region.results]
        function = Function("f", builder.current.close(emit(builder, region, first, known)))
        verify(function, "inversion")
        function = simplify(function)
        return lambda *arguments: interpret(function, arguments)

    def _record(self, builder, region, x, known):
        values = list(Inversion(builder, region).record(x).values())
        self._slots = [value.type for value in values]
        return values

    def _solve(self, builder, region, given, known):
        inversion, count = Inversion(builder, region, options=Options(check=False)), len(region.results)
        chooser = inversion.given(dict(zip(inversion.slots, given[count:]))) if given[count:] else None
        solution = inversion.solve(given[:count], chooser)
        return *solution.values, solution.verdict.ok, solution.verdict.loss

    def assert_complete(self, x, known=()):
        y = self.forward(*x, *known)
        if np.all(np.isfinite(y)):
            *back, ok, loss = self.solve(*y, *self.record(*x, *known), *known)
            assert ok and loss == 0, (x, known)
            assert same(back, x), (x, known, back)

    def is_solved(self, y, known=(), parameters=None):
        """Asserts soundness too."""
        *x, ok, loss = self.solve(*y, *parameters, *known) if parameters else self.principal(*y, *known)
        assert loss >= 0 and (loss == 0) == ok, (y, known)
        assert not ok or same(self.forward(*x, *known), y), (y, known, x)
        return ok

    def random_parameters(self, rng):
        return [sample(rng, type) for type in self._slots]


def same(got, want):
    return all(
        np.isclose(a, b, rtol=1e-4 if a.itemsize == 4 else 1e-6, atol=1e-6) if a.dtype.kind == "f" else a == b
        for a, b in zip(got, want, strict=True)
    )


def sample(rng, type):
    if type.is_float:
        return type.dtype.type(rng.choice([rng.uniform(-1, 1), rng.uniform(-5, 5), rng.randint(-3, 3)]))
    return np.array(
        rng.randint(-9, 9) if type is INT64 else rng.getrandbits(type.bits - (type is BOOL) * 7)
    ).astype(type.dtype)[()]


def one_op(name, positions, type, fixed=None):
    arity = OPERATIONS[name].arity
    types = [BOOL if (name, k) == ("select", 0) else type for k in range(arity)]
    others = [types[k] for k in range(arity) if k not in positions]

    def body(builder, x, *known):
        known = iter(known if fixed is None else [constant(fixed, type)])
        return [builder.apply(name, *(x if k in positions else next(known) for k in range(arity)))]

    return Program(body, [types[positions[0]]], others if fixed is None else ()), types[positions[0]], others


def test_every_op_has_a_rule_or_is_listed():
    ruled = {name for name, _ in (*FLOAT_RULES, *INTEGER_RULES, *SHARED_RULES)}
    assert ruled.isdisjoint(WITHOUT_RULE)
    assert ruled | WITHOUT_RULE == set(OPERATIONS)


@pytest.mark.parametrize(
    ("name", "positions"), [key for key in FLOAT_RULES | SHARED_RULES if key[0] not in CONVERSIONS]
)
def test_float_rule(name, positions):
    (program, unknown, others), rng = one_op(name, positions, FLOAT64), random.Random(0)
    for _ in range(60):
        x, known = [sample(rng, unknown)], [sample(rng, type) for type in others]
        y = program.forward(*x, *known)
        # An unknown exponent is recovered only from a positive base.
        if (name, positions) != ("power", (1,)) or known[0] > 0:
            program.assert_complete(x, known)
            assert not np.isfinite(y[0]) or program.is_solved(y, known), (x, known)
        target = [sample(rng, scalar_type(y[0].dtype))]
        program.is_solved(target, known)
        program.is_solved(target, known, program.random_parameters(rng))


@pytest.mark.parametrize("exponent", [2, 3, 4, -1, -2, 0.5, 2.4, -0.5, 0])
def test_constant_powers(exponent):
    program, _, _ = one_op("power", (0,), FLOAT64, exponent)
    for x in map(np.float64, (-2.5, -1, 0, 0.3, 7)):
        program.assert_complete([x])
        program.is_solved([x])
    assert len(program.record(np.float64(1))) == (exponent % 2 == 0)


INTEGER_CASES = [
    (name, positions, type)
    for name, positions in INTEGER_RULES | SHARED_RULES
    for type in BYTES
    if name != "cast" and type.kind in OPERATIONS[name].kinds
]


@pytest.mark.parametrize(("name", "positions", "type"), INTEGER_CASES, ids=str)
def test_integer_rule_exhaustively(name, positions, type):
    """Every x comes back, and the default finds a preimage of exactly those targets that have one."""
    (program, unknown, others), rng = one_op(name, positions, type), random.Random(0)
    bijective = name in ("add", "subtract", "bitwise_xor")
    for edge in ((3,) if bijective else (0, 6, -3, -128)) if others else (0,):
        known = [np.array(edge + k).astype(other.dtype)[()] for k, other in enumerate(others)]
        image = {program.forward(x, *known)[0] for x in BYTES[unknown]}
        for x in (
            BYTES[unknown][rng.randrange(3) :: 3] if len(image) == 2 < len(BYTES[unknown]) else BYTES[unknown]
        ):
            program.assert_complete([x], known)
        for y in BYTES[scalar_type(next(iter(image)).dtype)]:
            assert program.is_solved([y], known) == (y in image), (y, known)
        program.is_solved([y], known, program.random_parameters(rng))


@pytest.mark.parametrize(
    ("source", "target"),
    list(itertools.permutations((BOOL, INT8, UINT8, INT16, INT64, FLOAT32, FLOAT64), 2)),
    ids=str,
)
def test_casts(source, target):
    program, rng = Program(lambda builder, x: [builder.cast(x, target)], [source]), random.Random(0)
    for _ in range(30):
        x = sample(rng, source)
        program.assert_complete([abs(x) if source.is_float and target is UINT8 else x])
        program.is_solved([sample(rng, target)])


def random_body(seed, type, names, unknowns):
    """Each step changes one variable by the others, by itself or by a constant, perhaps in a loop or a branch."""

    def body(builder, *values):
        rng, known = random.Random(seed), values[unknowns]

        def block(state, length, depth):
            state = list(state)
            for _ in range(length):
                k, form = rng.randrange(unknowns), rng.random()
                if depth and form < 0.12:
                    condition = builder.apply("less", known, constant(rng.randint(-1, 3), type))
                    state = list(
                        builder.branch(condition, lambda: block(state, 1, 0), lambda: block(state, 2, 0))
                    )
                    continue
                name = rng.choice(names)
                other = rng.choice([known, constant(rng.randint(1, 6), type), *state[:k], *state[k + 1 :]])
                if form > 0.8:
                    other = builder.apply("multiply", other, other)
                operands = [state[k], state[k] if form > 0.97 else other][: OPERATIONS[name].arity]
                state[k] = builder.apply(name, *operands[:: -1 if name == "subtract" and form < 0.5 else 1])
            return state

        return block(values[:unknowns], 5, 1)

    return body


def random_program(seed, type, names, unknowns):
    try:
        return Program(random_body(seed, type, names, unknowns), [type] * unknowns, [type])
    except CompileError:
        return None


INTEGER_NAMES = ["add", "subtract", "bitwise_xor", "multiply"] * 2 + [
    *("negative", "invert", "absolute", "maximum", "minimum", "bitwise_and", "bitwise_or"),
    *("floor_divide", "remainder", "left_shift", "right_shift"),
]


@pytest.mark.parametrize("type", [INT8, UINT8], ids=str)
@pytest.mark.sampled(one_in=2)
def test_random_byte_programs_exhaustively(type):
    programs = [random_program(seed, type, INTEGER_NAMES, 1) for seed in range(12)]
    assert programs.count(None) <= 3
    for seed, program in enumerate(programs):
        rng = random.Random(seed)
        known = [sample(rng, type)]
        for x in BYTES[type] if program else ():
            program.assert_complete([x], known)
            program.is_solved([x], known, program.random_parameters(rng) if x % 2 else None)


@pytest.mark.parametrize("type", [INT8, INT64, FLOAT64], ids=str)
@pytest.mark.sampled(one_in=3)
def test_random_programs_of_several_unknowns(type):
    floats = [
        "add",
        "subtract",
        "multiply",
        "negative",
        "absolute",
        "maximum",
        "arcsinh",
        "floor",
        "sin",
        "arctan",
    ]
    programs = [
        random_program(seed, type, floats if type.is_float else INTEGER_NAMES, 3) for seed in range(40)
    ]
    assert programs.count(None) <= 8
    for seed, program in enumerate(programs):
        rng = random.Random(seed)
        for _ in range(10 if program else 0):
            # Floats stay off the edges of pieces, where rounding may pick the neighbour.
            *x, known = (
                np.float64(rng.uniform(-2, 2)) if type.is_float else sample(rng, type) for _ in range(4)
            )
            program.assert_complete(x, [known])
            program.is_solved(x, [known], program.random_parameters(rng))
