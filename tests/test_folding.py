"""What the builder makes of an operation equals the operation, at the edges of every type too."""

import itertools
import random

import numpy as np
import pytest

from volte.ir import table
from volte.ir.builder import Builder
from volte.ir.index import Index
from volte.ir.interpreter import interpret
from volte.ir.nodes import Function
from volte.ir.types import constant
from volte.ir.values import BOOL, INT64, INT64_RANGE, Var, scalar_type
from volte.signature import DTYPES

TYPES = sorted(map(scalar_type, DTYPES), key=repr)


def edges(type):
    if type.is_float:
        limits = np.finfo(type.dtype)
        values = [
            0.0,
            -0.0,
            1,
            -1,
            0.25,
            -4,
            3,
            2.0**127,
            limits.max,
            limits.smallest_subnormal,
            -np.inf,
            np.nan,
        ]
    else:
        low, high = type.range
        values = sorted({v for v in (low, low + 1, -3, -1, 0, 1, 2, 62, 63, high) if low <= v <= high})
    return [type.dtype.type(value) for value in values]


def evaluate(name, values, type):
    with np.errstate(all="ignore"):
        return table.evaluate(name, list(values), type)


def run(builder, result, values):
    return interpret(Function("f", builder.current.close((result,))), values)[0]


def is_defined(name, values):
    if name == "quotient":
        return int(values[1]) not in (0, -1)
    return not name.startswith("plain") or 0 <= values[1] < 8 * values[0].itemsize


def cases():
    for name, operation in table.OPERATIONS.items():
        for type in map(scalar_type, ("?", "i1", "u8", "i8", "f4", "f8")):
            if (
                type.kind in operation.kinds
                and name not in table.CONVERSIONS
                and (type is INT64 or "overflows" not in name)
            ):
                yield name, type


@pytest.mark.parametrize(("name", "type"), list(cases()), ids=str)
def test_an_operation_with_constant_or_repeated_operands(name, type):
    operation = table.OPERATIONS[name]
    types = [BOOL, type, type] if name == "select" else [type] * operation.arity
    result_type = BOOL if operation.is_predicate else type
    points = list(itertools.product(*map(edges, types)))
    for values in random.Random(0).sample(points, min(len(points), 150)):
        if not is_defined(name, values):
            continue
        want = evaluate(name, values, result_type)
        for fixed in itertools.product((False, True), repeat=len(values)):
            builder = Builder()
            given = {repr(value): value for value, known in zip(values, fixed) if not known}
            variables = {
                key: builder.current.parameter(Var(scalar_type(v.dtype))) for key, v in given.items()
            }
            operands = [
                constant(value, scalar_type(value.dtype)) if known else variables[repr(value)]
                for value, known in zip(values, fixed)
            ]
            got = run(builder, builder.apply(name, *operands), list(given.values()))
            assert repr(got) == repr(want) or (name == "scale" and got == want), (values, fixed)


@pytest.mark.parametrize("first", TYPES, ids=str)
def test_a_cast_of_a_cast(first):
    for second, third in itertools.product(TYPES, TYPES):
        builder = Builder()
        result = builder.cast(builder.cast(builder.current.parameter(Var(first)), second), third)
        for value in edges(first):
            between = evaluate("cast", [value], second)
            # What a float outside an integer type becomes is up to the processor.
            steps = ((value, second), (between, third))
            if all(
                v.dtype.kind != "f" or not t.is_integer or t.range[0] <= float(v) <= t.range[1]
                for v, t in steps
            ):
                assert repr(run(builder, result, [value])) == repr(evaluate("cast", [between], third))


@pytest.mark.parametrize("type", TYPES, ids=str)
def test_an_operation_that_undoes_itself(type):
    name = "negative" if type.is_float else "invert"
    builder = Builder()
    parameter = builder.current.parameter(Var(type))
    assert builder.apply(name, builder.apply(name, parameter)) == parameter


@pytest.mark.parametrize("seed", range(4))
def test_chains_of_int64_operations_under_facts(seed):
    rng = random.Random(seed)
    names = [name for name, type in cases() if type is INT64] + ["add", "subtract", "multiply", "minimum"] * 2
    low, high = INT64_RANGE
    intervals = [INT64_RANGE, (0, high), (low, 0), (0, 2**53), (-8, 8), (0, 5), (1, 2**32), (low, low + 3)]
    for _ in range(250):
        builder, integers, truths, arguments = Builder(), [], [], []
        for interval in rng.choices(intervals, k=3):
            arguments.append(
                np.int64(rng.choice([*interval, min(max(rng.randint(-9, 9), interval[0]), interval[1])]))
            )
            integers.append((builder.current.parameter(Var(INT64, interval)), arguments[-1]))
        integers += [(Index(int(value)), value) for value in rng.sample(edges(INT64), 2)]
        for name in rng.choices(names, k=10):
            operation = table.OPERATIONS[name]
            chosen = rng.choices(integers, k=operation.arity)
            if name == "select" and truths:
                chosen[0] = rng.choice(truths)
            operands, values = zip(*chosen)
            if (name == "select" and not truths) or not is_defined(name, values):
                continue
            result = builder.apply(name, *operands)
            want = evaluate(name, values, result.type)
            assert run(builder, result, arguments) == want, (name, operands, values)
            if result.type is INT64:
                assert result.interval[0] <= want <= result.interval[1], (name, operands, values)
                integers.append((result, want))
            else:
                if rng.random() < 0.7:
                    builder.facts.assume(result, bool(want))
                truths.append((builder.apply("invert", result), ~want))
