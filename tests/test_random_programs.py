"""A quick run of the random programs. `tools/fuzz.py` makes long ones."""

import numpy as np
import pytest
from fuzzing import AGREES, FINE, judge
from random_programs import generate
from support import agrees

import volte as vt


@pytest.mark.parametrize(("first", "count", "natively"), [(0, 30, False), (30, 30, False), (60, 10, True)])
def test_compiled_programs_agree_with_cpython(first, count, natively):
    verdicts = []
    for seed in range(first, first + count):
        verdict, program = judge(seed, natively)
        assert verdict in FINE, f"seed {seed}:\n{program.source}"
        verdicts.append(verdict)
    assert verdicts.count(AGREES) >= 0.8 * count


@pytest.mark.parametrize(
    ("seed", "statements"), [(10427, 6), (20161, 12), (20287, 12), (20368, 12), (22181, 14)]
)
def test_programs_that_merge_lists_and_aliases_in_nested_loops(seed, statements):
    assert judge(seed, statements=statements)[0] == AGREES


def test_smooth_programs_give_one_float_and_repeat():
    for seed in range(20):
        program = generate(seed, smooth=True)
        assert program.source == generate(seed, smooth=True).source
        assert type(program.function(*program.arguments())) is np.float64


def test_a_row_that_crosses_the_column_it_is_assigned_to_is_read_first():
    def f(a):
        a[:, 4] = a[1, ::2]
        return a[:, 4]

    assert vt.jit(f)(np.arange(18).reshape(3, 6)).tolist() == [6, 8, 10]


@pytest.mark.parametrize("n", [0, 1, 4, -1])
def test_the_borders_of_a_loop_whose_count_has_no_tight_interval(n):
    def f(a, b, n):
        for i in range(n % 7):
            a[i] = b[i - 1]
        return a

    agrees(f, np.zeros(6), np.arange(1.0, 7), n)
