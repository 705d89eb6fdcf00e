"""`all`, `sample` and `solve`; `reorient` and `custom_inverse`; and gradients that run loops backwards."""

import math
import pickle

import numpy as np
import pytest
from inverse_checks import close, fails, interpreted, laws, plan_of
from support import normal

import volte as vt


def test_all():
    assert len(vt.inverse(np.abs).all(np.array([1.0, 0, 2, 3, 0, 0]))) == 8
    close(sorted(vt.inverse(np.sin, domain=(0, 10)).all(0.5)), [k * math.pi / 6 for k in (1, 5, 13, 17)])
    assert sorted(vt.inverse(lambda n: n % 7, domain=(-10, 20)).all(3)) == [-4, 3, 10, 17]
    assert sorted(vt.inverse(lambda n: n // 3).all(-2)) == [-6, -5, -4]
    assert len(vt.inverse(np.sort).all(np.array([1.0, 1, 2, 2, 3]))) == 30
    assert vt.inverse(lambda x: np.maximum(x, 0)).all(2.0) == [2.0]
    for f, y, message in ((np.sin, 0.5, "more than 50"), (np.floor, 2.0, "continuous")):
        with pytest.raises(ValueError, match=message):
            vt.inverse(f).all(y, limit=50)


def test_samples_differ_and_repeat():
    g, y = vt.inverse(lambda x: np.floor(np.abs(x)), domain=(-9, 2.5)), np.arange(200.0) % 9
    first, again = (g.sample(y, rng=np.random.default_rng(1)) for _ in range(2))
    close((np.floor(np.abs(first)), first), (y, again), 0)
    assert first.max() <= 2.5 and len(set(first)) > 150
    with pytest.raises(vt.NoSolution):
        g.sample(-y, rng=np.random.default_rng(1))


def test_solve():
    g = vt.inverse(lambda a, b: a * b, argnums=(0, 1), like=(0.0, 0.0), domain=((0.1, 9), (0.1, 9)))
    close(g.solve(4.0, objective=lambda x: x[0] + x[1]), (2.0, 2.0), 1e-6)
    close(g.solve(4.0, objective=lambda a, b: -a), (9.0, 4 / 9), 1e-6)
    close(np.prod(g.solve(80.0)), 80.0)
    close(vt.inverse(np.sin).solve(0.0, objective=lambda x: (x - 9) ** 2), 3 * math.pi)
    square = vt.inverse(lambda x: x * x)
    close((square.solve(4.0, guess=-1.5), square.solve(4.0, objective=lambda x: x)), (-2.0, -2.0))


def loan(principal, rate, years=2.0):
    growth = (1 + rate) ** years
    owed = principal * growth
    return owed, owed - principal


def test_reorient():
    def ask(given, find, *values, **options):
        return interpreted(vt.reorient(loan, given, find, **options))(*values)

    close(ask(["return"], ["principal", "rate"], (121.0, 21.0)), (100.0, 0.1))
    close(ask(["principal", "rate"], ["growth", "return[1]"], 100.0, 0.1), (1.21, 21.0))
    close(ask(["growth", "rate"], ["years"], 1.21, 0.1), (2.0,))
    close(ask(["growth", "return[1]"], ["principal", "owed"], 1.21, 21), (100.0, 121.0))
    close(
        ask(["owed", "rate"], ["principal"], np.full(6, 121.0), 0.1, like={"principal": np.zeros(6)}),
        (np.full(6, 100.0),),
    )
    g = vt.reorient(loan, ["growth"], ["rate"])
    close(sorted(g.all(4.0)), [(-3.0,), (1.0,)])
    close(g(4.0, params=g.params(100.0, -3.0)), (-3.0,))
    close(vt.grad(lambda y: vt.reorient(loan, ["growth"], ["rate"])(y)[0])(4.0), 0.25)
    with pytest.raises(vt.NoSolution):
        ask(["growth", "rate", "principal"], ["owed"], 1.5, 0.1, 100.0)


def test_what_is_no_place():
    def f(x):
        y = x + 1
        y *= 2
        return y

    with pytest.raises(vt.CompileError, match="assigned once"):
        vt.reorient(f, ["y"], ["x"])
    for given in (["z"], ["x"]):
        with pytest.raises(ValueError):
            vt.reorient(f, given, ["x"])


def squash(x, scale):
    return x / np.sqrt(scale + x * x)


def unsquash(y, scale):
    return y * np.sqrt(scale / (1 - y * y))


def test_custom_inverse():
    custom, x = vt.custom_inverse(squash, unsquash), normal(6)

    def layers(x):
        for k in range(12):
            x = 3 * custom(x, k + 9.0) + 0.1
        return x

    g = laws(custom, x, 2.0, slots=0)
    assert "custom_inverse" in plan_of(g, x, 2.0)
    close(interpreted(g.logdet)(squash(x, 2.0), 2.0), -np.log(2 / (2 + x * x) ** 1.5).sum())
    laws(layers, x, slots=0, tolerance=1e-6)
    laws(lambda x: vt.vmap(lambda v: custom(v, 2.0))(x), x)
    close(interpreted(vt.inverse(custom, argnums=1))(squash(1.0, 3.0), 1.0), 3.0)
    close(interpreted(vt.grad(custom))(0.0, 4.0), 0.5)
    close(pickle.loads(pickle.dumps(vt.inverse(custom)))(squash(x, 2.0), 2.0), x)
    fails(vt.inverse(vt.custom_inverse(squash, lambda y, scale: y)), 0.5, 2.0, match="reproduce")


def pendulum(q, stiffness, damping, steps):
    p, total = 0 * q, 0.0
    for step in range(steps):
        p = damping * p - 0.05 * stiffness * np.sin(q) + 0.01 * math.cos(step)
        q = q + 0.05 * p
        total += np.sum(q * q)
    return total / steps + np.sum(p)


def test_reversible_gradients_need_no_tape_unless_they_drift():
    q = np.linspace(0.1, 2, 500)
    plain, reversible = (vt.grad(pendulum, argnums=(0, 1, 2), reversible=flag) for flag in (False, True))
    peaks = []
    for damping, steps in ((1.0, 100), (1.0, 1000), (0.9, 1000)):
        run = vt.profile(reversible, q, 1.5, damping, steps)
        close(run.result, plain(q, 1.5, damping, steps), 1e-7)
        peaks.append(run.peak_bytes)
    assert peaks[0] == peaks[1] < 40 * q.nbytes < peaks[2]


def test_reversible_derivatives_of_other_kinds():
    def lossy(x):
        for _ in range(20):
            x = np.sin(x) ** 2 + 0.3
        return x

    close(interpreted(vt.grad(lossy, reversible=True))(0.4), interpreted(vt.grad(lossy))(0.4))
    first, second = (
        interpreted(vt.hessian(pendulum, reversible=flag))(0.4, 1.5, 1.0, 12) for flag in (False, True)
    )
    close(first, second)


def test_an_objective_finds_the_nearest_pose_among_periodic_ones():
    def arm(q):
        reach = np.cos(q[1]) + 0.8 * np.cos(q[1] + q[2])
        return np.array(
            [reach * np.cos(q[0]), reach * np.sin(q[0]), np.sin(q[1]) + 0.8 * np.sin(q[1] + q[2])]
        )

    rest = np.array([0.4, 0.7, -1.1])
    close(vt.inverse(arm).solve(arm(rest), objective=lambda q: np.sum((q - rest) ** 2)), rest, 1e-6)
