"""What may be passed to compiled code or read from around it, and what is refused."""

import array
import ast
import collections
import linecache
import types

import numpy as np
import pytest
import scipy.sparse
from support import agrees, assert_same, interpreted, normal

import volte as vt


class Column:
    """Like a pandas column."""

    def __array__(self, dtype=None, copy=None):
        return np.arange(3.0)


class Tensor:
    def __dlpack__(self, **options):
        return np.arange(3.0).__dlpack__(**options)


@pytest.mark.parametrize(
    ("value", "remedy"),
    [
        (np.array([None]), "convert it"),
        (np.array(["text"]), "convert it"),
        (np.zeros(3, np.float16), "convert it"),
        (np.ma.masked_array([1.0]), "np.asarray"),
        (np.eye(2).view(np.matrix), "np.asarray"),
        (Column(), "np.asarray"),
        (array.array("d", [1.0]), "np.asarray"),
        (memoryview(b"12"), "np.asarray"),
        (Tensor(), "np.from_dlpack"),
        ([0.0] * 100_000, "np.asarray"),
    ],
)
def test_other_arrays_are_refused_by_name(value, remedy):
    with pytest.raises(vt.CompileError, match=rf"(?s)`data\['x'\]`.*Remedy: .*{remedy}"):
        vt.jit(lambda data: np.sum(data["x"]))({"x": value})


@pytest.mark.parametrize("value", [collections.deque([1]), {1}, collections.OrderedDict({1: 2})])
@pytest.mark.parametrize("f", [lambda c: len(c), lambda c: 1 in c, lambda c: bool(c), lambda c: np.array(c)])
def test_nothing_is_computed_from_an_object_that_could_change_unseen(f, value):
    with pytest.raises(vt.CompileError):
        vt.jit(f)(value)


def test_lists_and_memory_maps_work_as_in_python(tmp_path):
    agrees(
        lambda items, x: (items * 2, x * items, np.sum(items), items[len(x) - 1]), [1.0, 2.0, 4.0], normal(3)
    )
    mapped = np.memmap(tmp_path / "data", np.float64, "w+", shape=(5,))
    vt.jit(lambda a: a.fill(2))(mapped)
    assert list(mapped) == [2] * 5


def store(target):
    target[0] = 1.0


def set_attribute(target):
    target.size = 1.0


@pytest.mark.parametrize(
    ("f", "target"),
    [
        (store, [0.0]),
        (store, {0: 0.0}),
        (lambda items: items.append(1), []),
        (set_attribute, types.SimpleNamespace()),
    ],
)
def test_changes_to_the_callers_containers_are_refused(f, target):
    with pytest.raises(vt.CompileError, match="cannot"):
        vt.jit(f)(target)


def test_arrays_inside_the_callers_objects_are_written_and_watched():
    def f(model, matrix):
        model.weights *= matrix.data[0]
        return model.weights.sum() + model.bias

    model, matrix = types.SimpleNamespace(weights=np.ones(5), bias=1.0), scipy.sparse.csr_array(2 * np.eye(5))
    compiled = vt.jit(f)
    assert compiled(model, matrix) == 11
    model.bias, matrix.data[0] = 2.0, 3
    assert compiled(model, matrix) == 32


@pytest.mark.parametrize("dtype", [np.complex64, np.complex128])
def test_complex_values_cross_the_native_entry(dtype):
    def f(z, w, v):
        z[0] *= w
        return z * v, z.sum(), v * 2

    compiled = vt.jit(f)
    for view in (lambda z: z, lambda z: z[::-1, ::2]):
        # The first call is matched in Python, and the second natively.
        for _ in range(2):
            mine, theirs = (view((normal(5, 12) * (1 + 2j)).astype(dtype)) for _ in range(2))
            assert_same((compiled(mine, dtype(1 - 1j), 2j), mine), (f(theirs, dtype(1 - 1j), 2j), theirs))


def test_read_only_and_empty_arrays():
    frozen = normal(5)
    frozen.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        interpreted(store)(frozen)
    agrees(lambda a: (a.sum(axis=0), a.T * 2, a[a > 0]), np.zeros((0, 6)), compiler=interpreted)


def cell(name, text, scope):
    """Runs source as IPython does: known only to `linecache`, and compiled one statement at a time."""
    linecache.cache[name] = (len(text), None, text.splitlines(True), name)
    for statement in ast.parse(text).body:
        exec(compile(ast.Module([statement], []), name, "exec"), scope)


def test_functions_from_notebook_cells():
    scope = {"__name__": "__main__"}
    cell("<ipython-input-1>", "import numpy as np\ndef helper(x):\n    return np.sin(x)\n", scope)
    cell("<ipython-input-2>", "import math\nf = lambda x: helper(x) * math.cos(x)\n", scope)
    compiled = vt.jit(scope["f"])
    assert compiled(1.0) == pytest.approx(scope["f"](1.0))
    cell("<ipython-input-3>", "def helper(x):\n    return 2 * x\n", scope)
    assert compiled(1.0) == pytest.approx(scope["f"](1.0))
