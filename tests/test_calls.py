"""Calls that stay calls: `noinline`, and large helpers."""

import dataclasses
import functools
import traceback
from typing import NamedTuple

import numpy as np
import pytest
from calls_support import agrees_everywhere, callees, native_calls
from support import agrees, assert_same, normal

import volte as vt


class Spring(NamedTuple):
    stiffness: float
    rest: float


@dataclasses.dataclass
class State:
    position: np.ndarray
    velocity: np.ndarray


@dataclasses.dataclass
class Body:
    state: State
    spring: Spring

    @vt.noinline
    def energy(self):
        return 0.5 * np.sum(self.state.velocity**2)


@vt.noinline
def advance(body):
    state, spring = body.state, body.spring
    velocity = state.velocity - 0.1 * spring.stiffness * (state.position - spring.rest)
    return Body(State(state.position + 0.1 * velocity, velocity), spring)


def three_steps(body):
    return advance(advance(advance(body)))


def a_body(n=9):
    return Body(State(normal(n), 2 * normal(n)), Spring(1.5, 0.25))


def test_three_calls_share_one_symbol():
    def run(x):
        return three_steps(Body(State(x, 2 * x), Spring(1.5, 0.25)))

    agrees_everywhere(run, normal(9))
    symbols = native_calls(three_steps, a_body())
    assert len(symbols) == 3 and len(set(symbols)) == 1 and "advance" in symbols[0]


def test_guards_of_the_callee_reach_the_entry():
    compiled = vt.jit(three_steps)
    for body in (a_body(9), a_body(12), Body(State(normal(7), normal(1)), Spring(1.0, 0.0))):
        assert_same(compiled(body), three_steps(body))
    with pytest.raises(ValueError):
        compiled(Body(State(normal(7), normal(6)), Spring(1.0, 0.0)))
    assert "minimum" not in vt.lower(three_steps, a_body()).ir["fuse"]


def test_methods_keywords_and_defaults():
    @vt.noinline
    def scaled(x, *more, by=2.0, **named):
        return x * by + sum(more) + named.get("shift", 0)

    agrees_everywhere(lambda b: b.energy() + scaled(1.0) + scaled(2.0, 3, 4, by=0.5, shift=7), a_body())
    assert a_body().energy() == vt.jit(Body.energy)(a_body())


def test_each_type_signature_has_its_own_symbol():
    twice = vt.noinline(lambda x: x + x)

    def run(x, k):
        return twice(x[0]), twice(x[1]), twice(3.0 * x[2]), twice(k), twice(7), twice(x)

    agrees_everywhere(run, normal(9), 4)
    assert len(callees(run, normal(9), 4)) == 3


@pytest.mark.parametrize(
    "value", [(), None, 1.5, ((), (None,)), {"b": 1, "a": (2.0, "text")}, [1j, np.int8(3)]]
)
def test_trees_go_in_and_come_out(value):
    same = vt.noinline(lambda tree: tree)
    assert vt.jit(lambda tree: same(same(tree)))(value) == value


def test_no_arguments_and_no_results():
    nothing, seven = vt.noinline(lambda: None), vt.noinline(lambda: 7)
    assert vt.jit(lambda: (nothing(), seven()))() == (None, 7)


@vt.noinline
def smooth(x, weight):
    for i in range(1, len(x)):
        x[i] += weight * x[i - 1]


VIEWS = [
    lambda a: a[0],
    lambda a: a[:, 1],
    lambda a: a[2, ::-2],
    lambda a: a.T[1, 1:],
    lambda a: a.reshape(-1)[3:20:3],
]


@pytest.mark.parametrize("view", VIEWS)
def test_a_callee_writes_through_views(view):
    def run(a):
        smooth(view(a), 0.5)
        return a.sum()

    agrees_everywhere(run, normal(6, 7))
    agrees(run, normal(12, 7)[::2])


def test_writes_cost_no_copies():
    @vt.noinline
    def put(x, i, value):
        x[i] = value + x[i - 1]

    def run(x):
        for i in range(len(x)):
            put(x, i, 1.0)
        smooth(x, 0.5)

    agrees_everywhere(run, normal(50))
    assert vt.profile(run, normal(5000)).allocations == 0


def test_whole_arrays_are_rewritten_and_swapped_in_place():
    @vt.noinline
    def churn(a, b, steps):
        for _ in range(steps):
            a, b = b, a
            a[:] = np.roll(b, 1) + a[::-1]

    def run(a, b, steps):
        small = np.arange(6.0)
        for _ in range(20):
            churn(small, small * 2, steps)
            churn(a, b, steps)
        return small

    agrees_everywhere(run, normal(8), normal(8) + 1, 3)
    assert vt.profile(run, normal(1000), normal(1000), 3).peak_bytes < 8 * 8000


def test_a_result_may_be_either_argument():
    @vt.noinline
    def relax(a, b, steps):
        for _ in range(steps):
            b[1:-1] = 0.5 * (a[2:] + a[:-2])
            a, b = b, a
        return a, b

    def run(a, b, steps):
        new, old = a, b
        for _ in range(steps):
            new, old = relax(new, old, steps)
            new[0] += old[1]
        return new

    for steps in (3, 4):
        agrees_everywhere(run, normal(9), normal(9) + 1, steps)
    a, b = normal(9), normal(9)
    assert vt.jit(relax)(a, b, 3)[0] is b


def test_arguments_that_share_memory():
    @vt.noinline
    def shift(target, source):
        for i in range(len(target)):
            target[i] = 2 * source[i]

    def run(x):
        before = x.copy()
        shift(x[1:], x[:-1])
        shift(x, x)
        shift(before, x)
        return before

    agrees_everywhere(run, normal(9))


def test_a_result_may_be_a_view_of_an_argument():
    tail = vt.noinline(lambda x, k: x[k:])

    def run(x):
        tail(tail(x, 2), 1)[0] = 5.0
        return tail(x, 1)

    agrees_everywhere(run, normal(9))
    x = normal(9)
    assert np.shares_memory(vt.jit(run)(x), x)


def test_results_of_run_time_shape():
    @vt.noinline
    def positive(x):
        kept = x[x > 0]
        return kept, np.ones((len(kept), 2))

    def run(x):
        kept, ones = positive(x)
        return positive(kept - 0.5)[0], kept[:, None] * ones

    agrees_everywhere(run, normal(20))


def test_complex_values():
    @vt.noinline
    def turn(z, by):
        z[1:] *= by
        return z * 2, by * by

    agrees_everywhere(lambda z: (turn(z, 1j), turn(z + 1, z[0])), normal(7) + 1j)


SCALE, TABLE = 2.0, np.arange(6.0)


def test_globals_are_looked_at_on_every_call(monkeypatch):
    look_up = vt.noinline(lambda i: SCALE * TABLE[i])
    outer = vt.noinline(lambda i: look_up(i) + 1)
    compiled = vt.jit(lambda i: outer(i) + look_up(1))
    assert compiled(2) == 7
    monkeypatch.setitem(globals(), "SCALE", 3.0)
    assert compiled(2) == 10


def test_a_global_that_is_also_an_argument():
    counts = np.zeros(6)

    @vt.noinline
    def bump(x):
        x[0] += 1
        counts[0] *= 3
        return x[0]

    assert vt.jit(lambda: (bump(counts), bump(np.zeros(6))))() == (3, 1)
    assert counts[0] == 9


def test_callbacks_bring_what_they_capture():
    @vt.noinline
    def integrate(f, n):
        total = 0.0
        for i in range(n):
            total += f(i / n)
        return total / n

    def run(x, n):
        calls = 0

        def term(t):
            nonlocal calls
            calls += 1
            x[0] += 1
            return np.sum(x * t)

        first = integrate(term, n) + integrate(term, 2 * n)
        return first, integrate(functools.partial(np.hypot, x[1]), n), integrate(np.sin, n), calls

    agrees_everywhere(run, normal(9), 12)
    assert len(callees(run, normal(9), 12)) == 3


def test_a_function_chosen_at_run_time():
    stiff = vt.noinline(lambda spring, x: spring.stiffness * x)
    slack = vt.noinline(lambda spring, x: x - spring.rest)
    apply = vt.noinline(lambda f, x: f(Spring(2.0, 0.5), x))

    def run(x):
        chosen = stiff if x[0] > 0 else slack
        return chosen(Spring(x[1], x[2]), x), apply(chosen, x)

    for sign in (1, -1):
        agrees_everywhere(run, sign * normal(9))


def test_a_closure_may_leave():
    @vt.noinline
    def counter(step):
        count = 0

        def tick():
            nonlocal count
            count += step
            return count

        return tick

    def run(step):
        tick = counter(step)
        return tick(), tick()

    agrees_everywhere(run, 3)


def test_objects_and_lists_are_changed_for_the_caller():
    @vt.noinline
    def move(state, log):
        state.position = state.position + state.velocity
        log.append(state.position[0])

    def run(x, n):
        state, log = State(x, x * 2), []
        for _ in range(n):
            move(state, log)
        return state, np.array(log)

    agrees_everywhere(run, normal(9), 11)


def test_axes_and_flags_are_specialised_on():
    @vt.noinline
    def total(x, axis, keep):
        return x.sum(axis=axis, keepdims=keep)

    agrees_everywhere(lambda x, k: (total(x, 0, True), total(x, k, False)), normal(5, 6), 1)


def test_noinline_within_compiled_code_and_in_a_parallel_loop():
    def run(x):
        cube = vt.noinline(lambda t: t**3 + x[0])
        out = np.empty_like(x)
        for i in range(len(x)):
            out[i] = cube(x[i])
        return out

    agrees_everywhere(run, normal(20))
    agrees(run, normal(100_000))


@vt.noinline
def pick(x, i):
    return x[i]


@vt.noinline
def pick_twice(x, i):
    first = pick(x, 0)
    return first + pick(x, i)


def test_a_failure_names_the_calls_that_led_to_it():
    def run(x, i, j):
        fine = pick_twice(x * 2, i)
        return fine + pick_twice(x * 3, j)

    with pytest.raises(IndexError, match="index 11") as caught:
        vt.jit(run)(normal(9), 1, 11)
    lines = [line.strip() for line in "".join(traceback.format_exception_only(caught.value)).splitlines()]
    assert lines[-5::2] == ["return fine + pick_twice(x * 3, j)", "return first + pick(x, i)", "return x[i]"]


def test_a_callee_that_always_raises():
    @vt.noinline
    def complain(n):
        raise KeyError(f"no {n}")

    def run(n):
        return complain(n) if n > 2 else n

    for n in (1, 5):
        agrees_everywhere(run, n)


def test_refusals_name_the_whole_chain():
    @vt.noinline
    def inner(x):
        return open(x)

    def outer(x):
        return inner(x)

    with pytest.raises(vt.CompileError, match=r"(?s)return inner\(x\).*return open\(x\)"):
        vt.jit(outer)(1.0)


def test_what_cannot_cross_is_refused():
    first = vt.noinline(lambda items: sum(items))

    @vt.noinline
    def flatten(x):
        x.shape = (-1,)

    with pytest.raises(vt.CompileError, match="not inlined"):
        vt.jit(lambda x: first(reversed(x)))(normal(9))
    with pytest.raises(vt.CompileError, match="shape"):
        vt.jit(lambda x: flatten(x + 1))(normal(5, 6))
    with pytest.raises(TypeError):
        vt.noinline(3)


def large(x, a):
    for k in (1, 2, 3, 4, 5, 6, 7, 8):
        for power in (1, 2, 3, 4):
            x = np.sin(x * a + k) + x[::-1] / power
    return x


def test_a_large_helper_is_compiled_once():
    def often(x):
        x = large(x, 0.1)
        x = large(x + 1, 0.2)
        x = large(x + 2, 0.3)
        x = large(x + 3, 0.4)
        x = large(x + 4, 0.5)
        x = large(x + 5, 0.6)
        return large(x + 6, 0.7)

    assert callees(often, normal(9)) == ["large"]
    assert vt.lower(often, normal(9)).ir["simplify"].count("sin") == 32
    agrees(often, normal(9))
    assert not callees(lambda x: large(large(x, 0.1), 0.2), normal(9))


def test_small_helpers_are_inlined_however_often():
    def square(x):
        return x * x

    assert not callees(lambda x: sum(square(x + k) for k in (1, 2, 3, 4, 5, 6, 7, 8.0)), normal(9))
