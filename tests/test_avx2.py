"""What is generated in place of the gathers, scatters and conversions that only AVX-512 has.

Each check runs in a process that compiles for AVX2, so that a better processor tests this code too.
"""

import platform
import re

import numpy as np
import pytest
from support import agrees
from test_runtime_support import run_script

import volte as vt
from volte.runtime import host_target

RANDOM = np.random.default_rng(0)


def instructions(name, f, *args):
    return len(re.findall(rf"^\s+(?:{name})", vt.lower(f, *args).asm, re.MULTILINE))


def conversions_round_as_numpy_does():
    powers = [2**bits for bits in range(63)]
    near = [sign * power + step for power in powers for sign in (1, -1) for step in (-3, -1, 0, 1, 3)]
    whole = np.array([*near, -(2**63), 2**63 - 1, *RANDOM.integers(-(2**63), 2**63, 1000)])
    assert vt.jit(lambda k: k.astype(float))(whole).tobytes() == whole.astype(float).tobytes()
    assert instructions("vcvtsi2sd", lambda k: k.astype(float), whole) == 0
    fitting = np.array([k + part for k in near for part in (-0.75, -0.5, -0.0, 0.5)])
    for floats in (fitting, RANDOM.permutation(fitting), np.array([1.5, np.nan, np.inf, -np.inf, 1e19] * 9)):
        with np.errstate(invalid="ignore"):
            assert np.array_equal(vt.jit(lambda x: x.astype(np.int64))(floats), floats.astype(np.int64))


def quotients_are_exact_on_both_sides_of_what_floats_hold():
    divide = vt.jit(lambda a, b: (a // b, a % b))
    for bits in (10, 49, 50, 51, 52, 53, 62):
        for dtype, low in ((np.int64, -(2**bits)), (np.uint64, 0)):
            a = RANDOM.integers(low, 2**bits, 403, dtype)
            for b in (RANDOM.integers(1, 9, 403, dtype), a // 3 + (a // 3 == 0), a + (a == 0)):
                np.testing.assert_array_equal(divide(a, b), (a // b, a % b))


def loaded_indices_never_pass_through_vectors():
    def pick(x, index):
        return x[index, 0] * x[index, 1] + x[index, 2]

    x, index = RANDOM.normal(size=(50, 3)), RANDOM.integers(-50, 50, 67)
    for dtype in (np.int8, np.int32, np.int64):
        agrees(pick, x, index.astype(dtype))
    agrees(lambda x, index: x[index[index]] + 1, x.ravel(), index)
    # The masked tail is the only vector whose lanes are taken apart.
    assert 0 < instructions("vpextrq", lambda x, index: x[index] + 1, x.ravel(), index) <= 2
    for place in (0, 5, 66):
        with pytest.raises(IndexError, match="index -51 is out of bounds"):
            vt.jit(pick)(x, np.where(np.arange(67) == place, -51, index))


def an_index_is_not_loaded_again_once_it_is_overwritten():
    def follow(x, index):
        out = np.empty(len(index))
        for i in range(len(index)):
            k = index[i]
            index[i] = 0
            out[i] = x[k]
        return out

    agrees(follow, RANDOM.normal(size=50), RANDOM.integers(-50, 50, 67))


def scatters_leave_alone_what_no_lane_wants():
    def mark(table, x):
        for i in range(len(x)):
            if x[i] > 0:
                table[i, 2] = np.exp(x[i])

    agrees(mark, RANDOM.normal(size=(67, 9)), RANDOM.normal(size=67))


def an_arm_that_no_lane_takes_does_not_divide():
    def share(x, total, count):
        out = np.zeros(len(x), np.int64)
        for i in range(len(x)):
            if x[i] > 9:
                out[i] = total // count
        return out

    agrees(share, RANDOM.normal(size=67), np.int64(7), np.int64(0))


def a_cheap_arm_costs_no_jump():
    def energy(x):
        total = 0.0
        for i in range(len(x)):
            if x[i] > 1:
                s = 1 / x[i] ** 3
                total += 2 * (s * s - s)
        return total

    x = RANDOM.normal(size=67)
    agrees(energy, x)
    assert instructions("vtestpd|vmovmskpd|vpmovmskb", energy, x) == 0


CHECKS = [
    conversions_round_as_numpy_does,
    quotients_are_exact_on_both_sides_of_what_floats_hold,
    loaded_indices_never_pass_through_vectors,
    an_index_is_not_loaded_again_once_it_is_overwritten,
    scatters_leave_alone_what_no_lane_wants,
    an_arm_that_no_lane_takes_does_not_divide,
    a_cheap_arm_costs_no_jump,
]


def test_code_for_avx2():
    if platform.machine() != "x86_64" or host_target().vector_bytes < 32:
        pytest.skip("this machine cannot run that code")
    script = "import test_avx2\nfor check in test_avx2.CHECKS: check()\nprint('done')"
    assert run_script(script, VOLTE_CPU="x86-64-v3", VOLTE_CACHE="off") == "done"
