"""`jvp`, `vjp`, `jacobian`, `hessian`, custom rules and `check_grads`, as users call them."""

import functools
import itertools
import pickle

import numpy as np
import pytest
from support import assert_same, interpreted, normal, traced

import volte as vt
from volte.ir import nodes
from volte.lowering.contractions import as_contraction

MODES = ["forward", "reverse"]


def close(got, want):
    np.testing.assert_allclose(got, want, rtol=1e-9, atol=1e-12)


def layer(model, x):
    return {"y": np.tanh(model["w"] @ x + model["b"]), "size": len(x)}


def cube_root(v):
    y = 1.0 + v
    while abs(y**3 - v) > 1e-13:
        y -= (y**3 - v) / (3 * y * y)
    return y


def settle(x):
    while np.sum(x * x) > 0.5:
        x = 0.8 * np.sin(x)
    return x


def test_jvp_of_trees():
    model, x = {"w": normal(5, 6), "b": 0.3}, normal(6)
    value, tangent = vt.jvp(layer, (model, x), ({"b": 2, "w": None}, np.ones(6, np.float32)))
    assert_same(value, layer(model, x))
    close(tangent["y"], (1 - value["y"] ** 2) * (2 + model["w"].sum(axis=1)))
    assert tangent["size"] == 0


def test_jvp_compiles_once_and_holds_integers_fixed():
    power = lambda x, n: (x**n, "aux")
    assert vt.jvp(power, (2.0, 3), (1.0, None), has_aux=True) == (8.0, 12.0, "aux")
    before = vt.stats().compiles
    assert vt.jvp(power, (3.0, 2), (1.0, None), has_aux=True)[1] == 6.0
    assert vt.stats().compiles == before


def test_a_pullback_keeps_its_point_and_can_be_used_again():
    x, weight = normal(6), 2.0
    want = weight * np.cos(x)
    value, pullback = vt.vjp(lambda x, n: weight * np.sin(x) + n, x, 3)
    close(value, 2 * np.sin(x) + 3)
    x[:], weight = 0, 5.0
    for scale in (1.0, 3.0):
        gradient, nothing = pullback(np.full(6, scale))
        close(gradient, scale * want)
        assert nothing is None


def test_a_pullback_from_plain_python_compiles_and_maps():
    x = normal(7)
    _, pullback = vt.vjp(np.sin, x)
    close(vt.jit(pullback)(x)[0], x * np.cos(x))
    close(vt.vmap(pullback)(np.eye(7))[0], np.diag(np.cos(x)))


def test_the_function_prints_once(capsys):
    def f(x, steps):
        for k in range(steps):
            print("step", k)
            x = np.sin(x)
        return np.sum(x)

    x = normal(11)
    for derivative in (vt.grad(f, memory=0), vt.hessian(f), lambda *args: vt.vjp(f, *args)[1](1.0)):
        derivative(x, 2)
        assert capsys.readouterr().out == "step 0\nstep 1\n"


def test_a_pullback_through_a_loop_without_a_bound():
    x = normal(6)
    _, pullback = vt.vjp(settle, x)
    close([pullback(row)[0] for row in np.eye(6)], vt.jacobian(settle, mode="forward")(x))


def test_derivatives_of_closures_in_compiled_code():
    def f(x, w):
        inner = lambda y: np.sin(y * w)
        _, pullback = vt.vjp(inner, x)
        total = vt.jvp(inner, (x,), (x,))[1] + np.diag(vt.jacobian(inner)(x))
        for k in range(len(x)):
            total += pullback(x * k)[0]
        return total + vt.hessian(lambda y: np.sum(inner(y)))(x).sum(axis=0)

    x, w = normal(6), 0.7
    close(vt.jit(f)(x, w), w * np.cos(x * w) * (16 * x + 1) - w * w * np.sin(x * w))
    vt.check_grads(f, (x, w))


@pytest.mark.parametrize("mode", [*MODES, "auto"])
def test_jacobian_blocks(mode):
    def f(a, pair):
        return {"outer": np.outer(a, pair[0]) * pair[1], "sum": a.sum()}, len(a)

    a, b = normal(5), normal(6).astype(np.float32)
    blocks, aux = vt.jacobian(f, (0, 1), mode, has_aux=True)(a, (b, 2.0))
    by_a, by_b = 2 * np.einsum("ik,j->ijk", np.eye(5), b), 2 * np.einsum("i,jk->ijk", a, np.eye(6))
    assert_same(blocks["outer"], (by_a, (by_b.astype(np.float32), np.outer(a, b))))
    assert_same(blocks["sum"], (np.ones(5), (np.zeros(6, np.float32), 0.0)))
    assert aux == 5


@pytest.mark.parametrize("mode", MODES)
def test_jacobian_of_a_result_whose_size_depends_on_the_data(mode):
    f, x = vt.jacobian(lambda x: x[x > 0] ** 2, mode=mode), normal(7)
    close(f(x), np.diag(2 * x)[x > 0])
    assert f(-np.ones(7)).shape == (0, 7)


@pytest.mark.parametrize("mode", MODES)
def test_the_seeds_of_a_jacobian_share_the_primal_work_and_are_independent(mode):
    f = vt.jacobian(lambda x, a: np.exp(x * np.sum(a[0] * np.sin(x[::-1])))[::-1], mode=mode)
    (loop,) = (op for op in traced(f, normal(6), normal(6, 6)).body.ops if isinstance(op, nodes.Loop))
    assert loop.independent
    assert sum(isinstance(op, nodes.Reduce) for op in loop.body.walk()) == 1


@pytest.mark.parametrize("mode", MODES)
def test_a_unit_seed_picks_its_term_out_of_a_sum(mode):
    f, x, a = vt.jacobian(lambda x, a: np.exp(a @ (2 * x)), mode=mode), normal(6), normal(7, 6)
    loop = [op for op in traced(f, x, a).body.ops if isinstance(op, nodes.Loop)][-1]
    assert not any(isinstance(op, nodes.Reduce) for op in loop.body.walk())
    close(interpreted(f)(x, a), 2 * np.exp(a @ (2 * x))[:, None] * a)


@pytest.mark.parametrize("mode", MODES)
def test_seeds_that_multiply_one_matrix_go_in_batches(mode):
    f = vt.jacobian(lambda x, a, b: b @ np.sin(a @ x), mode=mode)
    x, a, b = normal(131), normal(9, 131), normal(130, 9)
    close(f(x, a, b), b * np.cos(a @ x) @ a)
    (loop,) = (op for op in traced(f, x, a, b).body.ops if isinstance(op, nodes.Loop))
    assert any(map(as_contraction, loop.body.ops))


def test_what_follows_a_loop_is_shared_too():
    def f(x, a):
        for k in range(1, len(x)):
            x[k] *= np.sin(x[k - 1])
        return np.exp(a @ x)

    arguments = normal(11), normal(12, 11)
    jacobian = vt.jacobian(f, mode="forward")
    loop = [op for op in traced(jacobian, *arguments).body.ops if isinstance(op, nodes.Loop)][-1]
    assert sum(isinstance(op, nodes.Reduce) for op in loop.body.walk()) == 1
    close(jacobian(*arguments), vt.jacobian(f, mode="reverse")(*arguments))


def test_auto_mode_follows_the_sizes_of_each_call():
    f = vt.jacobian(lambda x, a: np.sin(a @ x))
    for rows, columns in ((5, 9), (9, 5)):
        x, a = normal(columns), normal(rows, columns)
        close(f(x, a), np.cos(a @ x)[:, None] * a)
    assert len(f._variants) == 2


@pytest.mark.parametrize(("outer", "inner"), list(itertools.product(MODES, MODES)))
def test_every_nesting_through_while(outer, inner):
    second = vt.jacobian(vt.jacobian(cube_root, mode=inner), mode=outer)
    np.testing.assert_allclose(second(8.0), -1 / 144, 1e-7)


def test_hessian_blocks():
    x = normal(5)
    ((xx, xs), (sx, ss)), aux = vt.hessian(lambda x, s: (s**2 * np.sum(x**3), s), (0, 1), True)(x, 2.0)
    assert_same((xx, xs, sx, ss, aux), (np.diag(24 * x), 12 * x * x, 12 * x * x, 2 * np.sum(x**3), 2.0))


def test_stop_gradient_at_every_order():
    f = lambda x: x * x * vt.stop_gradient({"x": x, "n": 2})["x"]
    assert [f(3.0), vt.jit(f)(3.0), vt.grad(f)(3.0), vt.hessian(f)(3.0)] == [27, 27, 18, 6]


@vt.custom_jvp
def doubled_exp(x):
    """Its rule is wrong on purpose, so that each use of it shows."""
    return np.exp(x)


@doubled_exp.defjvp
def _(primals, tangents):
    y = doubled_exp(*primals)
    return y, 2 * y * tangents[0]


@vt.custom_vjp
def tripled_exp(x):
    return np.exp(x)


tripled_exp.defvjp(lambda x: (tripled_exp(x), tripled_exp(x)), lambda y, g: (3 * y * g,))


@pytest.mark.parametrize(("f", "factor"), [(doubled_exp, 2), (tripled_exp, 3)])
def test_a_rule_holds_in_both_modes_and_at_every_order(f, factor):
    assert f(0.0) == vt.jit(f)(0.0) == pickle.loads(pickle.dumps(f))(0.0) == 1
    for modes in (*itertools.product(MODES, repeat=2), ["forward"], ["reverse"], ["reverse"] * 3):
        derivative = functools.reduce(lambda g, mode: vt.jacobian(g, mode=mode), modes, f)
        close(derivative(0.0), factor ** len(modes))


@pytest.mark.parametrize(("f", "factor"), [(doubled_exp, 2), (tripled_exp, 3)])
def test_a_rule_on_arrays_in_loops_and_branches(f, factor):
    def chain(x, steps):
        for k in range(steps):
            x = f(-x) if k % 2 == 0 else x * x
        return np.sum(x)

    x = normal(6)
    squared = np.exp(-2 * x)
    close(vt.grad(chain)(x, 3), 2 * factor**2 * squared * np.exp(-squared))


def test_a_backward_rule_need_not_be_linear_and_sees_the_whole_adjoint():
    @functools.partial(vt.custom_vjp, nondiff_argnums=(0,))
    def clipped(limit, x, label=1):
        return x

    clipped.defvjp(lambda limit, x, label: (x, None), lambda limit, _, g: (np.clip(g, -limit, limit), None))

    def f(x):
        y = clipped(1.5, x=x)
        return np.sum(y * np.arange(5)) + y[1]

    close(vt.grad(f)(normal(5)), [0, 1.5, 1.5, 1.5, 1.5])


def test_a_rule_replaces_the_derivative_of_an_iteration():
    root = vt.custom_jvp(cube_root)
    root.defjvp(lambda primals, tangents: ((y := root(*primals)), tangents[0] / (3 * y * y)))
    close(vt.hessian(root)(8.0), -1 / 144)
    assert not any(isinstance(op, nodes.Pop) for op in traced(vt.grad(root), 8.0).body.walk())


def test_a_backward_rule_keeps_its_checks_in_a_loop():
    table, looked_up = np.ones(5), vt.custom_vjp(lambda x: x)
    looked_up.defvjp(lambda x: (x, None), lambda _, g: (table[int(g)],))

    def f(x, n):
        for _ in range(n):
            x = 9 * looked_up(x)
        return x

    with pytest.raises(IndexError):
        vt.grad(f)(1.0, 3)


def test_a_rule_that_is_defined_again_is_seen():
    f = vt.custom_jvp(lambda x: x)
    slope = vt.grad(f)
    with pytest.raises(vt.CompileError, match="defjvp"):
        slope(1.0)
    f.defjvp(lambda p, t: (p[0], 2 * t[0]))
    assert slope(1.0) == 2
    f.defjvp(lambda p, t: (p[0], 3 * t[0]))
    assert slope(1.0) == 3


def test_what_a_rule_cannot_cover_is_refused():
    scaled = vt.custom_jvp(lambda w, x: w * x, nondiff_argnums=(0,))
    scaled.defjvp(lambda w, p, t: (w * p[0], w * t[0]))
    assert vt.grad(scaled, 1)(2.0, 3.0) == 2
    with pytest.raises(vt.CompileError, match="nondiff_argnums"):
        vt.grad(scaled, 0)(2.0, 3.0)

    def halve(x):
        x *= 0.5
        return x.sum(), None

    writer = vt.custom_vjp(halve)
    writer.defvjp(halve, lambda _, g: (None,))
    with pytest.raises(vt.CompileError, match="writes to an array"):
        vt.grad(writer)(normal(5))


def test_check_grads():
    vt.check_grads(layer, ({"w": normal(5, 6), "b": 0.3}, normal(6)), order=2)
    vt.check_grads(lambda z, n: z**n, (0.3 + 1j, 2))
    vt.check_grads(np.sin, (normal(5).astype(np.float32),))
    for mode in MODES:
        with pytest.raises(AssertionError, match=mode):
            vt.check_grads(doubled_exp, (0.5,), modes=[mode])

    right_once = vt.custom_jvp(np.sin)
    right_once.defjvp(lambda p, t: (np.sin(p[0]), vt.stop_gradient(np.cos(p[0])) * t[0]))
    vt.check_grads(lambda x: right_once(x), (0.5,))
    with pytest.raises(AssertionError, match="over"):
        vt.check_grads(lambda x: right_once(x), (0.5,), order=2)


BAD_INPUT = [
    (lambda: vt.jvp(np.sin, 1.0, 1.0), TypeError, r"jvp\(f, \(x,\), \(v,\)\)"),
    (lambda: vt.jvp(np.sin, (1.0,), (1.0, 2.0)), vt.CompileError, "tuple of length 2, but `primals`"),
    (lambda: vt.jvp(np.sin, (normal(5),), (1.0,)), vt.CompileError, r"`tangents\[0\]` is a number"),
    (lambda: vt.jvp(np.sin, (normal(5),), (normal(6),)), ValueError, "length 6 along axis 0"),
    (lambda: vt.jvp(np.sin, (1,), (1.0,)), vt.CompileError, "not a float but int64"),
    (lambda: vt.jvp(lambda d: d["a"], ({"a": 1.0},), ({"b": 1.0},)), vt.CompileError, "keys"),
    (lambda: vt.vjp(np.sin, normal(5))[1](normal(6)), ValueError, "`cotangent` has length 6"),
    (lambda: vt.vjp(np.sin, 1.0)[1]((1.0,)), vt.CompileError, "`cotangent` is a tuple"),
    (lambda: vt.vjp(np.sin, 1.0)[1](1.0, 2.0), TypeError, "one positional argument"),
    (lambda: vt.jacobian(np.sin, mode="sideways"), ValueError, "forward"),
    (lambda: vt.jacobian(np.sin)(np.arange(5)), vt.CompileError, "not a float"),
    (lambda: vt.jacobian(np.argmax)(normal(5)), vt.CompileError, "has_aux"),
    (lambda: vt.jacobian(lambda x: 1j * x)(1.0), vt.CompileError, "real"),
    (lambda: vt.grad(np.sin, memory="1GB"), ValueError, "bytes"),
    (lambda: vt.check_grads(np.sin, (3,)), TypeError, "no float"),
]


@pytest.mark.parametrize(("call", "error", "message"), BAD_INPUT)
def test_bad_input(call, error, message):
    with pytest.raises(error, match=message):
        call()


def single_or_double(k):
    if k > 1:
        return np.full(3, 2.0) * k
    return np.full(3, k * k)


@pytest.mark.parametrize("k, value, slope", [(0.5, 0.75, 3), (2, 12, 6)])
def test_a_float_whose_type_depends_on_the_path_is_promoted(k, value, slope):
    def total(k):
        return np.sum(single_or_double(k))

    k = np.float32(k)
    assert_same(vt.value_and_grad(total)(k), (np.float64(value), np.float32(slope)))
    assert_same(vt.jacobian(lambda k: {"total": total(k)})(k), {"total": np.float32(slope)})
    assert_same(vt.vmap(total)(np.full(2, k)), np.full(2, float(value)))


@pytest.mark.parametrize("transform", [vt.jacobian, vt.vmap])
def test_a_result_with_two_dtypes_is_refused_by_them(transform):
    with pytest.raises(vt.CompileError, match=r"(?s)array of float64 or a 1-D array of float32.*if k > 1"):
        transform(single_or_double)(np.ones(1, np.float32))


def test_a_result_that_is_a_growing_list_is_refused_with_the_remedy():
    def powers(k):
        found = [k]
        while found[-1] > 0.2:
            found.append(found[-1] * k)
        return found

    with pytest.raises(vt.CompileError, match=r"(?s)return found.*np\.array"):
        vt.jacobian(powers)(0.5)
    close(vt.jacobian(lambda k: np.array(powers(k)))(0.5), [1, 1, 0.75])


def test_an_infinite_slope_at_a_value_that_does_not_move():
    t = np.array([0, 0.5, 2])
    close(vt.jacobian(lambda d: np.sum(np.sqrt(d * t)), mode="forward")(0.5), 1.5)
    assert np.isnan(vt.grad(lambda d: np.sum(np.sqrt(d * t)))(0.5))
    close(vt.grad(lambda d: np.sum(np.sqrt(d) * np.sqrt(t)))(0.5), 1.5)
    close(vt.grad(lambda d: np.sum(np.where(t > 0, np.sqrt(d * t), 0)))(0.5), 1.5)
