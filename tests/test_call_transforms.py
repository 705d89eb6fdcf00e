"""Derivatives and inverses through calls, recursion and effects."""

import contextlib
import io
import itertools

import numpy as np
import pytest
from calls_support import callees, verified
from support import assert_same, interpreted, normal
from test_calls import Body, Spring, State, a_body, advance, large, smooth
from test_foreign import ldexp
from test_recursion import determinant, extent, fourier, merge_sort, ping, quicksort, simpson, v_cycle

import volte as vt


def halves(x, low, high):
    if high - low == 1:
        return x[low], x[low] ** 2
    (a, b), (c, d) = halves(x, low, (low + high) // 2), halves(x, (low + high) // 2, high)
    return np.tanh(a + c), b * d + a


@vt.noinline
def neighbours(x, i):
    return np.sin(x[i - 1]) * x[i] if x[i] > 0 else x[i - 2] ** 2


def sweep(x):
    for i in range(len(x)):
        x[i] += neighbours(x, i)
    return np.sum(x**2)


def smoothed(x):
    smooth(x[::2], x[1])
    smooth(x, 0.3)
    return np.sum(np.sin(x))


def in_order(x):
    quicksort(x, 0, len(x) - 1)
    return np.sum(x**3 * np.arange(len(x)))


def cycled(x):
    u = x**2
    v_cycle(u, np.sin(x))
    return np.sum(u**2)


@vt.noinline
def settle(x):
    steps = 0
    while np.sum(x**2) > 0.5:
        x, steps = np.sin(x) * 0.8, steps + 1
    return x[x > 0] * steps


def stepped(x):
    body = Body(State(x, 0 * x), Spring(x[0], 1.0))
    for _ in range(len(x)):
        body = advance(body)
    return body.energy()


product = vt.noinline(lambda a, b, unused: np.sum(a * b[::-1]))

PROGRAMS = {
    "halves": lambda x: halves(x, 0, len(x))[1],
    "reads of an array that is overwritten": sweep,
    "writes through views": smoothed,
    "in place": in_order,
    "new arrays": lambda x: np.sum(merge_sort(x) ** 3 * np.arange(len(x))),
    "recursion in a loop": lambda x: determinant(x.reshape(3, -1)[:, : len(x) // 3]),
    "complex": lambda x: np.sum(np.abs(fourier(x[1:])) ** 3),
    "ever shorter": cycled,
    "records": lambda x: extent(x).low * extent(x).high,
    "mutual": lambda x: ping(len(x), x[0]) ** 2,
    "a callback": lambda x: simpson(lambda t: np.sin(x[0] * t) * x[1], 0.0, x[2], 1e-2),
    "run-time shapes": lambda x: np.sum(settle(x) ** 2),
    "in a loop": stepped,
    "one array twice": lambda x: product(x, x, x) * product(x, np.ones(len(x)), 2 * x),
    "in a reduction": lambda x: sum(neighbours(x, i) for i in range(len(x))),
}


def difference(f, x, direction, step=1e-6):
    return (f(x + step * direction) - f(x - step * direction)) / (2 * step)


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-5, atol=1e-6)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.sampled(one_in=3)
def test_first_derivatives(name):
    f, x = PROGRAMS[name], normal(9)
    want = [difference(f, x, unit) for unit in np.eye(9)]
    verified(vt.grad(f), x)
    close(vt.grad(f)(x), want)
    close(interpreted(lambda x, v: vt.jvp(f, (x,), (v,))[1])(x, np.cos(x)), want @ np.cos(x))


def along(f, v):
    return lambda x: vt.jvp(f, (x,), (v,))[1]


SECOND_ORDERS = {
    "forward over reverse": lambda f, x, v: along(vt.grad(f), v)(x),
    "reverse over forward": lambda f, x, v: vt.grad(along(f, v))(x),
    "reverse over reverse": lambda f, x, v: vt.grad(lambda y: np.sum(vt.grad(f)(y) * v))(x),
}


@pytest.mark.parametrize(("name", "order"), list(zip(PROGRAMS, itertools.cycle(reversed(SECOND_ORDERS)))))
@pytest.mark.sampled(one_in=3)
def test_second_derivatives(name, order):
    f, x, v = PROGRAMS[name], normal(9), np.cos(np.arange(9.0))
    got = interpreted(lambda x, v: SECOND_ORDERS[order](f, x, v))(x, v)
    close(got, difference(interpreted(vt.grad(f)), x, v))


def test_whole_second_derivatives_natively():
    f, x = PROGRAMS["halves"], normal(5)
    gradient = vt.grad(f)
    want = np.array([difference(gradient, x, unit) for unit in np.eye(5)])
    close(vt.hessian(f)(x), want)
    close(vt.jacobian(gradient, mode="reverse")(x), want)


def test_a_gradient_equals_the_inlined_one_and_keeps_the_nesting():
    def loss(step):
        return lambda body: np.sum(step(step(step(body))).state.position ** 2)

    got = vt.grad(loss(advance))(a_body())
    assert isinstance(got.state, State) and isinstance(got.spring, Spring)
    assert_same(got, vt.grad(loss(advance.__wrapped__))(a_body()))


@pytest.mark.parametrize("name", ["halves", "reads of an array that is overwritten", "in a reduction"])
def test_a_call_that_touches_few_elements_costs_no_whole_array(name):
    gradient, n = vt.grad(PROGRAMS[name]), 4000
    assert vt.profile(gradient, normal(n)).peak_bytes < 1000 * n


def test_a_large_helper_is_differentiated_once():
    def often(x):
        x = large(large(large(x, 0.1), 0.2), 0.3)
        x = large(large(x, 0.4), 0.5)
        return large(large(x, 0.6), 0.7).sum()

    assert sorted(callees(vt.grad(often), normal(9))) == ["large_backward", "large_forward"]


@vt.noinline
def noisy_square(x):
    print("square", x)
    return x * x


def noisy(x):
    total = 0.0
    for i in range(len(x)):
        print(i)
        total = np.sin(total) + noisy_square(x[i])
    return total


def printed(f, *args):
    with contextlib.redirect_stdout(io.StringIO()) as stream:
        f(*args)
    return stream.getvalue()


@pytest.mark.parametrize("transform", [vt.grad, vt.hessian, lambda f: vt.jacobian(f, mode="forward")])
def test_a_derivative_prints_once(transform):
    assert printed(transform(noisy), normal(9)) == printed(noisy, normal(9))


def test_a_gradient_draws_once():
    def walk(rates, rng):
        x = 1.0
        for _ in range(50):
            x = np.sin(x) + rng.normal(rates[0] * x, rates[1]) + rng.exponential(rates[1], 3).sum()
        return x

    rates, mine, theirs = np.array([0.3, 0.2]), np.random.default_rng(1), np.random.default_rng(1)
    want = [difference(lambda r: walk(r, np.random.default_rng(1)), rates, unit) for unit in np.eye(2)]
    close(vt.grad(walk)(rates, mine), want)
    walk(rates, theirs)
    assert mine.random() == theirs.random()


def test_c_functions_have_no_derivative_of_their_own():
    with pytest.raises(vt.CompileError, match="custom_jvp"):
        vt.grad(lambda x: ldexp(x, 2))(1.0)
    assert vt.grad(lambda x: x * ldexp(vt.stop_gradient(x), 2))(3.0) == 12


def test_an_inverse_equals_the_inlined_one():
    def step(state):
        print("forwards only")
        velocity = state.velocity - 0.1 * np.sin(state.position)
        return State(state.position + 0.1 * velocity, velocity)

    def run(step):
        return lambda state: step(step(step(state)))

    end = State(normal(9), 2 * normal(9))
    start = vt.inverse(run(vt.noinline(step)))(end)
    assert isinstance(start, State)
    assert_same(start, vt.inverse(run(step))(end))
    assert printed(vt.inverse(run(step)), end) == ""


def test_what_cannot_be_inverted_is_refused():
    with pytest.raises(vt.CompileError, match="recursive"):
        vt.inverse(lambda x, n: ping(n, x))(1.0, 3)
    with pytest.raises(vt.CompileError, match="random"):
        vt.inverse(lambda x, rng: x + rng.random())(1.0, np.random.default_rng(0))
    assert vt.inverse(lambda x, n: x + ping(n, 1.0))(10.0, 2) == 6


def test_slopes_are_bounded_through_calls():
    triple = vt.noinline(lambda x: 3 * x)
    assert vt.slope_bounds(lambda x: triple(x) + x, 1.0) == (4, 4)
    assert vt.slope_bounds(lambda x, n: ping(n, x), 1.0, 3) == (-np.inf, np.inf)
    assert vt.slope_bounds(lambda x: ldexp(x, 1), 1.0) == (-np.inf, np.inf)


def test_vmap_equals_the_inlined_one_and_keeps_the_nesting():
    bodies = Body(State(normal(20, 9), 2 * normal(20, 9)), Spring(normal(20), normal(20)))
    got = vt.vmap(lambda body: advance(advance(body)))(bodies)
    assert isinstance(got.state, State) and isinstance(got.spring, Spring)
    assert_same(got, vt.vmap(lambda body: advance.__wrapped__(advance.__wrapped__(body)))(bodies))


def test_vmap_of_recursion_and_its_gradient():
    f, rows = PROGRAMS["halves"], normal(7, 5)
    close(vt.vmap(f)(rows), list(map(f, rows)))
    close(vt.grad(lambda x: vt.vmap(f)(x).sum())(rows), vt.vmap(vt.grad(f))(rows))


def test_a_third_derivative_through_tapes_that_are_left_unread():
    x, v = normal(9), np.cos(np.arange(9.0))

    def curvature(y):
        return np.sum(SECOND_ORDERS["reverse over reverse"](PROGRAMS["run-time shapes"], y, v) * v)

    close(vt.grad(curvature)(x) @ v, difference(interpreted(curvature), x, v))


def test_a_third_derivative():
    def power(x, n):
        return 1.0 if n == 0 else x * power(x, n - 1)

    assert vt.grad(vt.grad(vt.grad(power)))(2.0, 6) == 6 * 5 * 4 * 2.0**3
