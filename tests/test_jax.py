"""`volte.jax`, judged by JAX's own checks."""

import numpy as np
import pytest
from workloads import soft_dtw, wave

import volte as vt

jax = pytest.importorskip("jax")

import jax.numpy as jnp  # noqa: E402
from jax.test_util import check_grads  # noqa: E402

from volte.jax import wrap  # noqa: E402


@pytest.fixture(autouse=True)
def double_precision():
    """Not by the context manager, which the threads of XLA's callbacks would not see."""
    before = jax.config.jax_enable_x64
    jax.config.update("jax_enable_x64", True)
    yield
    jax.config.update("jax_enable_x64", before)


def array(*shape, seed=0):
    return jnp.asarray(np.random.default_rng(seed).uniform(0.5, 1.5, shape))


def test_check_grads_passes_on_wave():
    misfit, args = wrap(wave), (array(7, 7), array(6), array(6, 7))
    np.testing.assert_allclose(misfit(*args), wave(*map(np.asarray, args)))
    check_grads(misfit, args, order=1)
    check_grads(jax.jit(misfit), args, order=1)


def test_check_grads_passes_on_soft_dtw():
    distance, x, y = wrap(soft_dtw), array(5), array(6, seed=1)
    check_grads(lambda x, y: distance(x, y, 0.5), (x, y), order=1)
    check_grads(jax.jit(distance), (x, y, array()), order=1)


def test_second_derivatives_and_vmap():
    cubed, x = wrap(lambda x, power: np.sum(np.cumsum(x) ** power)), array(5)
    check_grads(lambda x: cubed(x, 3), (x,), order=2)
    expected = jax.hessian(lambda x: jnp.sum(jnp.cumsum(x) ** 3))(x)
    np.testing.assert_allclose(jax.jit(jax.hessian(lambda x: cubed(x, 3)))(x), expected)
    rows = array(5, 3)
    np.testing.assert_allclose(jax.vmap(cubed, (1, None))(rows, 2), (rows.cumsum(0) ** 2).sum(0))


def test_an_inverse_is_an_operation():
    undo, y = wrap(vt.inverse(lambda x, a: a * np.exp(x))), array(5)
    np.testing.assert_allclose(jax.jit(undo)(y, 2.0), np.log(y / 2))
    check_grads(undo, (y, array()), order=1)


def summary(tree, *, count):
    x = tree["x"]
    x *= 2
    return {"head": x[:count], "best": np.argmax(x), "total": x.sum() * tree["times"], "unit": 1.0}


def test_trees_integers_and_shapes_from_numbers():
    wrapped, x = wrap(summary), array(8)
    for count in (2, 6):
        found = jax.jit(wrapped, static_argnames="count")({"x": x, "times": 3}, count=count)
        jax.tree.map(np.testing.assert_allclose, found, summary({"x": np.array(x), "times": 3}, count=count))
    slope = jax.jit(jax.grad(lambda x, times: wrapped({"x": x, "times": times}, count=2)["total"]))(x, 3)
    np.testing.assert_allclose(slope, 6)


def test_results_have_32_bits_where_jax_has_no_more():
    jax.config.update("jax_enable_x64", False)
    wrapped = wrap(lambda x: np.sum(x * np.arange(3.0)))
    value, slope = jax.jit(jax.value_and_grad(wrapped))(jnp.ones(3))
    assert value == 3 and value.dtype == slope.dtype == np.float32 and slope.tolist() == [0, 1, 2]


def test_a_changed_global_changes_the_shape():
    size = 2
    wrapped = wrap(lambda x: x[:size])
    for size in (2, 3):
        assert jax.jvp(wrapped, (array(6),), (array(6),))[1].shape == (size,)
        assert jax.eval_shape(lambda x: wrapped(x), array(6)).shape == (size,)


def test_a_shape_that_depends_on_values_needs_a_plain_call():
    large = wrap(lambda x: x[x > 1])
    assert large(jnp.arange(4.0)).tolist() == [2, 3]
    with pytest.raises(vt.CompileError, match=r"(?s)shape of each result.*x\[x > 1\]"):
        jax.jit(large)(jnp.arange(4.0))


def test_a_bad_dtype_is_refused_by_name():
    with pytest.raises(TypeError, match="`x` has dtype bfloat16"):
        wrap(lambda x: x)(jnp.ones(2, jnp.bfloat16))


def test_errors_reach_the_caller():
    pick = wrap(lambda x, k: x[k])
    with pytest.raises(IndexError):
        pick(array(5), 5)
    with pytest.raises(jax.errors.JaxRuntimeError, match="IndexError"):
        jax.jit(pick)(array(5), 5).block_until_ready()


@pytest.mark.parametrize("transform", [lambda f: f, jax.jit], ids=["plain", "jit"])
def test_a_gradient_never_comes_from_other_globals(transform):
    scale = 2.0
    wrapped = transform(wrap(lambda x: x * scale))
    result, pull = jax.vjp(wrapped, array(3))
    assert pull(jnp.ones_like(result))[0].tolist() == [2] * 3
    scale = 3.0
    with pytest.raises(Exception, match="`scale` changed between a call and its derivative"):
        pull(result)[0].block_until_ready()


def test_a_result_that_is_built_from_a_list_has_its_shape():
    doubled = wrap(lambda x, n: np.array([2 * x[k] for k in range(n)]))
    x = jnp.arange(5.0)
    assert jax.eval_shape(lambda x: doubled(x, 4), x).shape == (4,)
    assert jax.jit(jax.grad(lambda x: doubled(x, 4).sum()))(x).tolist() == [2, 2, 2, 2, 0]


def test_a_derivative_at_a_python_float():
    cube = wrap(lambda x: x**3)
    assert (jax.grad(cube)(2.0), jax.hessian(cube)(2.0), jax.jvp(cube, (2.0,), (1.0,))[1]) == (12, 12, 12)
