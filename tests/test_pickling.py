"""Compiled functions pickle wherever the plain ones would."""

import copy
import dataclasses
import pickle

import numpy as np
import pytest
from support import assert_same, normal
from test_runtime_support import run_script

import volte as vt


def plain(x, n=2):
    return np.sum(x**n)


@vt.jit(static="n", exact=True)
def decorated(x: (lambda: None), n=2):
    return np.sum(x**n)


@vt.grad
@vt.jit
def decorated_twice(x):
    return np.sum(np.sin(x))


def stretch(x):
    return 2 * x + 1


@dataclasses.dataclass
class Model:
    scale: float

    @vt.jit
    def apply(self, x):
        return self.scale * x

    def loss(self, x):
        return np.sum(self.scale * x)


@pytest.mark.parametrize("function", [decorated, decorated_twice, Model.apply])
@pytest.mark.parametrize("protocol", [2, pickle.HIGHEST_PROTOCOL])
def test_a_function_decorated_in_place_goes_by_reference(function, protocol):
    assert pickle.loads(pickle.dumps(function, protocol)) is function


FUNCTIONS = {
    "jit": lambda: vt.jit(plain, static="n"),
    "ufunc": lambda: vt.jit(np.sin),
    "gradient": lambda: vt.value_and_grad(plain),
    "gradient of a decorated function": lambda: vt.grad(decorated),
    "bound method": lambda: Model(3.0).apply,
    "gradient of a method": lambda: vt.grad(Model(3.0).loss),
    "inverse": lambda: vt.inverse(stretch, like=np.zeros(7), domain=(-9, 9)),
    "attempt": lambda: vt.inverse(stretch).attempt,
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_copy_gives_the_same_results(name):
    function = FUNCTIONS[name]()
    expected = function(normal(7))
    for other in (pickle.loads(pickle.dumps(function)), copy.deepcopy(function)):
        assert_same(other(normal(7)), expected)


def test_options_survive():
    restored = pickle.loads(pickle.dumps(vt.jit(plain, static="n", exact=True)))
    assert restored._options.exact and restored._static == {"n"} and restored.__name__ == "plain"


def test_a_lambda_fails_as_it_does_uncompiled():
    with pytest.raises((pickle.PicklingError, AttributeError), match="lambda"):
        pickle.dumps(vt.jit(lambda x: x))


def test_another_process_can_load_it():
    data = pickle.dumps(vt.grad(decorated))
    assert run_script(f"import pickle, numpy; print(pickle.loads({data!r})(numpy.ones(2)))") == "[2. 2.]"
