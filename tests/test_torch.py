"""`volte.torch`, judged by PyTorch's own checks."""

import copy
import pickle

import numpy as np
import pytest
from workloads import soft_dtw, wave

import volte as vt

torch = pytest.importorskip("torch")

from volte.torch import wrap  # noqa: E402


def tensor(*shape, seed=0):
    return torch.tensor(np.random.default_rng(seed).uniform(0.5, 1.5, shape), requires_grad=True)


def test_gradcheck_passes_on_wave():
    assert torch.autograd.gradcheck(
        wrap(wave), (tensor(7, 7), tensor(6), tensor(6, 7)), check_forward_ad=True
    )


def test_gradcheck_passes_on_soft_dtw():
    distance, x, y = wrap(soft_dtw), tensor(5), tensor(6, seed=1)
    assert torch.autograd.gradcheck(distance, (x, y, tensor()), check_forward_ad=True)


def test_second_derivatives_and_function_transforms():
    cubed, x = wrap(lambda x: np.cumsum(x) ** 3), tensor(5)
    assert torch.autograd.gradgradcheck(cubed, (x,), check_fwd_over_rev=True)
    for transform in (torch.func.jacrev, torch.func.jacfwd):
        torch.testing.assert_close(transform(cubed)(x), transform(lambda x: x.cumsum(0) ** 3)(x))


def test_an_inverse_is_an_operation():
    undo, y, scale = wrap(vt.inverse(lambda x, a: a * np.exp(x))), tensor(5), tensor()
    torch.testing.assert_close(undo(y, scale), torch.log(y / scale))
    assert torch.autograd.gradcheck(undo, (y, scale))


def layer(weights, x, *, power, mode):
    x *= 2
    y = (weights["matrix"] @ x + weights["bias"]) ** power
    return {"y": y, "again": y, "best": np.argmax(y), "x": x, "mode": mode}


def test_trees_keywords_integers_and_writes():
    matrix, bias, x = tensor(6, 5).float().T, tensor(5).float(), torch.ones(6)
    found = wrap(layer)({"matrix": matrix, "bias": bias}, x, power=2, mode="kept")
    expected = (matrix @ (2 * x) + bias) ** 2
    torch.testing.assert_close(found["y"], expected)
    assert (x == 1).all() and (found["x"] == 2).all() and found["mode"] == "kept"
    assert found["best"] == expected.argmax() and not found["best"].requires_grad
    gradients = (
        torch.autograd.grad(y.sum(), (matrix, bias)) for y in (found["y"] + found["again"], 2 * expected)
    )
    torch.testing.assert_close(*gradients)


def test_a_result_never_shares_an_argument_and_an_argument_is_not_copied():
    from volte.interop.operations import Operations

    x = torch.ones(100_000, dtype=torch.float64)
    assert wrap(lambda x: x)(x).data_ptr() != x.data_ptr()
    operation, _ = Operations(lambda x: np.sum(x * x), torch.is_tensor).of_call((x,), {})
    assert vt.profile(operation, x.numpy()).peak_bytes < 10_000


def test_bad_tensors_are_refused_by_name():
    wrapped = wrap(lambda x, rest: x + rest[0])
    with pytest.raises(ValueError, match=r"`rest\[0\]` is on the device meta"):
        wrapped(tensor(2), [torch.ones(2, device="meta")])
    with pytest.raises(TypeError, match=r"`x` has dtype torch\.bfloat16"):
        wrapped(torch.ones(2, dtype=torch.bfloat16), [1.0])
    with pytest.raises(TypeError, match="`x` has the layout"):
        wrapped(torch.ones(2).to_sparse(), [1.0])


def test_errors_reach_the_caller():
    with pytest.raises(IndexError):
        wrap(lambda x, k: x[k])(tensor(5), torch.tensor(5))


def test_a_gradient_never_comes_from_other_random_numbers():
    rng = np.random.default_rng(0)
    noisy = wrap(lambda x: x * rng.normal())(tensor())
    with pytest.raises(vt.CompileError, match="random numbers"):
        noisy.backward()
    with pytest.raises(TypeError, match="`rng` is a random generator"):
        wrap(lambda x, rng: x * rng.normal())(tensor(), rng)


def test_a_gradient_never_comes_from_other_globals_or_arrays():
    scale, table, weights = 2.0, np.arange(3.0), np.arange(3.0)
    wrapped, x = wrap(lambda x, weights: np.sum(x * x * weights * table) * scale), tensor(3)
    result, (_, pull) = wrapped(x, weights), torch.func.vjp(lambda x: wrapped(x, weights), x.detach())
    (slope,) = torch.autograd.grad(result, x, create_graph=True)
    later = (result.backward, slope.sum().backward, lambda: pull(torch.ones_like(result)))
    scale = 3.0
    for step in later:
        with pytest.raises(RuntimeError, match="`scale` changed between a call and its derivative"):
            step()
    scale = 2.0
    for name, array in (("table", table), ("weights", weights)):
        array[:] = array[::-1]
        with pytest.raises(RuntimeError, match=f"^`{name}` changed"):
            result.backward()
        array[:] = array[::-1]
    result.backward()
    assert torch.allclose(x.grad, 4 * x * torch.tensor([0, 1, 4]))


def test_a_function_that_writes_to_a_global_has_no_gradient():
    total = np.zeros(3)

    def accumulated(x):
        total[:] += x
        return np.sum(total**2)

    with pytest.raises(vt.CompileError, match="writes to a global"):
        wrap(accumulated)(tensor(3)).backward()


def cubes(x):
    return np.cumsum(x**3)


@wrap
def doubled(x):
    return 2 * x


def test_a_module_that_holds_an_operation_can_be_saved_and_copied():
    module, x = torch.nn.Module(), tensor(3)
    module.first, module.second = wrap(cubes), doubled
    for other in (pickle.loads(pickle.dumps(module)), copy.deepcopy(module)):
        assert other.second is doubled and torch.allclose(other.first(x), torch.cumsum(x**3, 0))


def test_vectorised_jacobians_and_hessians():
    functional, x = torch.autograd.functional, tensor(3)

    def derivatives(f):
        return (
            functional.jacobian(f, x, vectorize=True),
            functional.jacobian(f, x, vectorize=True, strategy="forward-mode"),
            functional.hessian(lambda x: f(x)[1], x, vectorize=True),
        )

    assert all(map(torch.allclose, derivatives(wrap(cubes)), derivatives(lambda x: torch.cumsum(x**3, 0))))


def test_vmap_over_no_rows():
    assert torch.vmap(wrap(lambda x: x[1:] * 2))(torch.ones(0, 3)).shape == (0, 2)
