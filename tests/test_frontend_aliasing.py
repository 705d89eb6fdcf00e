"""Views, and names that may mean one of several arrays."""

import random
import runpy

import numpy as np
import pytest
from support import agrees, assert_same, interpreted, normal, traced

import volte as vt
from volte.frontend import control
from volte.ir import nodes


def one_of_two(a, b):
    chosen = a if a[0, 0].real > 0 else b
    chosen[1] = 5
    a[2] += 1
    return chosen.sum(), chosen


def one_of_two_views(a, b):
    line = a[1] if a[0, 0].real > 0 else b[:, 2]
    line *= 2
    b[3] = 7
    return line.sum(), line[1:]


def a_view_that_moves(a, b):
    previous = np.zeros(len(a), a.dtype)
    for k in range(len(a)):
        previous += k
        previous = (a[k] if a[k, 0].real > 0 else b[::-1, k])[::-1]
    return previous


def swapping(a, b):
    old, new = a, b
    for _ in range(len(a) - 1):
        for i in range(1, len(a)):
            new[i, 0] = old[i - 1, 0] + old[i, 1]
        old, new = new, old
    return old


def swapping_until(a, b):
    count = 0
    while count < len(a):
        for i in range(len(a)):
            b[i, 0] = a[i, 0] / 2
        if count == 4:
            break
        a, b, count = b, a, count + 1
    return a


def written_then_replaced(a, b):
    for _ in range(len(a)):
        a[0] = b[1]
        a = a * 0.5
    return a


PROGRAMS = [one_of_two, one_of_two_views, a_view_that_moves, swapping, swapping_until, written_then_replaced]
LAYOUTS = {
    "dense": lambda a, b: (a, b),
    "negated": lambda a, b: (-a, b),
    "strided": lambda a, b: (a.T, b[::-1]),
    "complex": lambda a, b: (a + 1j * b, b - 1j),
    "same": lambda a, b: (a, a),
    "overlapping": lambda a, b: (a, a.T),
}


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("f", PROGRAMS)
def test_writes_and_results_alias_as_in_numpy(f, layout):
    outcomes = []
    for run in (f, interpreted(f)):
        arguments = LAYOUTS[layout](normal(6, 6), normal(6, 6, 1)[..., 0].copy())
        result = run(*arguments)
        last = result[-1] if isinstance(result, tuple) else result
        outcomes.append(((result, arguments), [np.shares_memory(last, given) for given in arguments]))
    assert_same(outcomes[1][0], outcomes[0][0])
    assert outcomes[1][1] == outcomes[0][1]


@pytest.mark.parametrize("f", [a_view_that_moves, swapping_until])
def test_natively(f):
    agrees(f, normal(6, 6), -normal(6, 6))


@pytest.mark.parametrize("f", [swapping, swapping_until])
def test_swapped_arguments_are_not_copied_in_the_loop(f):
    loops = [op for op in traced(f, normal(6, 6), normal(6, 6)).body.ops if isinstance(op, nodes.Loop)]
    assert loops
    assert not any(isinstance(op, nodes.Map) for loop in loops for op in loop.body.walk())


@pytest.mark.parametrize("steps", [0, 3, 4])
def test_swapped_arguments_need_no_memory(steps):
    def f(u, v, steps):
        for _ in range(steps):
            v[1:-1] = 0.5 * (u[2:] + u[:-2])
            u, v = v, u
        return u

    u, v = normal(5000), -normal(5000)
    agrees(f, u, v, steps)
    assert vt.profile(f, u, v, steps).peak_bytes < u.nbytes / 2


STEPS = [
    *["u, v = v, u", "v[1:] = u[:-1] + 1"] * 3,
    *("u[k % 6] += v[0]", "v, w = w, v", "w[k % 6] += a[1]", "b[0] += 1", "u = u * 2"),
    *("if u[0] > 0: u, v = v, u", "if v[1] > 2: break", "for _ in range(k): u, v = v, u; v[2] += u[3]"),
]


@pytest.mark.parametrize("seed", range(40))
@pytest.mark.sampled(one_in=2)
def test_random_turns_of_buffers(seed, tmp_path):
    rng = random.Random(seed)
    lines = ["u, v, w = a, b, a * 3"]
    for _ in range(rng.randint(1, 2)):
        lines += ["for k in range(n):", *(f"    {step}" for step in rng.choices(STEPS, k=rng.randint(2, 4)))]
        lines.append(rng.choice(["pass", "u[0] += a[1]", "b[2] = v[3]"]))
    source = "\n    ".join(
        ["def f(a, b, n):", *lines, f"return {rng.choice(['u', 'u, v', 'v[1:], w', 'None'])}"]
    )
    (tmp_path / "turns.py").write_text(source)
    f = runpy.run_path(str(tmp_path / "turns.py"))["f"]
    agrees(f, normal(6), -normal(6) / 2, rng.randint(0, 5), compiler=interpreted if seed % 8 else vt.jit)


def test_overlapping_slices_read_the_old_values():
    def f(a):
        a[1:] += a[:-1]
        a[:] = a.T
        a.reshape(-1)[::2] = a.ravel()[1::2]

    agrees(f, normal(6, 6), compiler=interpreted)


def test_a_write_that_hangs_on_memory_order_is_refused():
    def f(a):
        b = a.T * 2
        b.reshape(-1)[0] = 1
        return b

    with pytest.raises(vt.CompileError, match="may or may not share memory"):
        interpreted(f)(normal(5, 6))


@pytest.mark.parametrize(
    "f",
    [
        lambda a: (a.view(np.complex128), (a * 1j).view(float), a.view()),
        lambda a: ((a * 9).astype(np.int8).view(np.uint8), (a > 0).view(np.int8)),
    ],
)
def test_views_of_another_type(f):
    agrees(f, normal(5, 6), compiler=interpreted)


def test_nested_loops_are_not_evaluated_exponentially_often(monkeypatch):
    def f(x):
        total = 0.0
        for i in range(len(x)):
            first = 0.0
            for j in range(i):
                second = 0.0
                for k in range(j):
                    third = 0.0
                    for m in range(k):
                        third += x[m]
                    second += third
                first += second
            total += first
        return total

    attempts, attempt = [], control._Loop._attempt
    monkeypatch.setattr(control._Loop, "_attempt", lambda loop: attempts.append(loop) or attempt(loop))
    traced(f, normal(9))
    assert len(attempts) <= 2 + 3 + 4 + 5


def test_the_result_of_many_merges_does_not_double_with_each():
    def f(a, c, n):
        for i in range(7):
            for _ in range(n + i):
                c, a = a, c
                c = c[::-1, :]
        return a, c

    arguments = normal(7, 6), normal(7, 6) + 1, 2
    assert len(vt.jit(f)._trace(arguments, {}, 0).layout.outputs) < 500
    for got, want in zip(interpreted(f)(*arguments), f(*arguments)):
        assert got.__array_interface__ == want.__array_interface__


def a_view_before_its_base(a, n):
    if n > 5:
        return a, a[::-1]
    base = a * 2
    return base[::-1], base


def two_overlapping_views(a, n):
    if n > 5:
        base = a + 1
        first, second = base[1:], base[:-1]
    else:
        base = a * 2
        first, second = base[::2], base[2:]
    if n > 7:
        return second * 1, first
    return first, second


def a_view_from_a_loop_before_its_base(a, n):
    if n > 5:
        return a, a[::-1]
    base = a * 2
    for _ in range(n):
        a = base[::-1]
    return a, base


def the_same_only_after_a_loop(a, n):
    other = a[::-1] if n < 1 else -a
    for _ in range(n):
        a = other
    return a, other


def the_same_only_in_a_branch_before_another(a, n):
    other = a[::-1] if n < 1 else -a
    if n > 1:
        a = other
    if n > 7:
        a = a[1:]
    return a, other


@pytest.mark.parametrize(
    "f",
    [
        a_view_before_its_base,
        two_overlapping_views,
        a_view_from_a_loop_before_its_base,
        the_same_only_after_a_loop,
        the_same_only_in_a_branch_before_another,
    ],
)
@pytest.mark.parametrize("unit", [1, 1j])
def test_results_that_overlap_on_one_path_see_each_others_writes(f, unit):
    for n in (0, 2, 6, 8):
        outcomes = []
        for run in (f, interpreted(f)):
            first, second = run(a := unit * normal(7), n)
            first[:] = np.arange(len(first))
            outcomes.append((a, first, second))
        assert_same(*outcomes)
