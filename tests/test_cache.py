"""The disk cache never gives code that was compiled for something else, and does give it otherwise.

Importing a file afresh makes new functions, classes and cells, just as another process would.
"""

import copy
import importlib
import linecache
import math
import sys
import textwrap

import numpy as np
import pytest
from support import assert_same, normal
from test_runtime_support import run_script

import volte as vt
from volte.codegen.kernel import Kernel
from volte.runtime.cache.programs import holds_an_address

HEADING = """
import abc, collections, dataclasses, enum, functools, math, threading, types, typing
import numpy as np, volte as vt
"""
HIT, COMPILE = (0, 1), (1, 0)
X = normal(9)


@pytest.fixture
def fresh(tmp_path, monkeypatch):
    """Writes the module `program`, and `helpers` beside it, and imports them anew."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)

    def forget():
        for name in ("program", "helpers"):
            sys.modules.pop(name, None)
        linecache.clearcache()
        importlib.invalidate_caches()

    def load(text, helpers=""):
        (tmp_path / "program.py").write_text(HEADING + textwrap.dedent(text))
        (tmp_path / "helpers.py").write_text(HEADING + textwrap.dedent(helpers))
        forget()
        importlib.import_module("helpers")
        return importlib.import_module("program")

    yield load
    forget()


def counted(function, *args, **kwargs):
    """The result, and how many compiles and hits it took."""
    before = vt.stats()
    result = function(*args, **kwargs)
    return result, (vt.stats().compiles - before.compiles, vt.stats().cache_hits - before.cache_hits)


def checked(f, *args, **options):
    mine, theirs = copy.deepcopy(args), copy.deepcopy(args)
    result, counts = counted(vt.jit(f, **options), *mine)
    assert_same((result, mine), (f(*theirs), theirs))
    return counts


# In each, `$` stands for one of two texts that give different results.
EDITS = {
    "constant": ("def f(x): return x * $", "2", "3"),
    "sign of zero": ("def f(x): return np.copysign(x, $)", "0.0", "-0.0"),
    "helper": ("def g(x): return x $ 2\ndef h(x): return g(x)\ndef f(x): return h(x)", "+", "-"),
    "nested function": ("def f(x):\n    def g(): return x $ 2\n    return g()", "+", "-"),
    "rebound function": ("def a(x): return x\ndef b(x): return -x\ng = $\ndef f(x): return g(x)", "a", "b"),
    "rebound ufunc": ("g = np.$\ndef f(x): return g(x)", "sin", "cos"),
    "shadowed builtin": ("$ = np.negative\ndef f(x): return abs(x)", "other", "abs"),
    "type of a global": ("K = $\ndef f(x): return np.full(2, K) * 2**62", "2", "2.0"),
    "string": ("MODE = '$'\ndef f(x): return x if MODE == 'a' else -x", "a", "b"),
    "dtype": ("T = np.dtype('$')\ndef f(x): return x.astype(T)", "f4", "i8"),
    "slice": ("PART = slice($)\ndef f(x): return x[PART] + 1", "2", "3"),
    "axis": ("AXIS = $\ndef f(x): return x.reshape(3, 3).sum(axis=AXIS)", "0", "1"),
    "table of functions": ("T = {'a': [np.$]}\ndef f(x): return T['a'][0](x)", "sin", "cos"),
    "set": ("S = frozenset({$})\ndef f(x): return x if 2 in S else -x", "2", "3"),
    "closure": ("def make(g): return lambda x: g(x)\nf = make(np.$)", "sin", "cos"),
    "default": ("def g(x, h=np.$): return h(x)\ndef f(x): return g(x)", "sin", "cos"),
    "keyword default": ("def f(x, *, h=np.$): return h(x)", "sin", "cos"),
    "partial": ("def g(h, x): return h(x)\nf = functools.partial(g, np.$)", "sin", "cos"),
    "attribute of a function": ("def f(x): return f.g(x)\nf.g = np.$", "sin", "cos"),
    "decorator": (
        """
        def wrap(g):
            @functools.wraps(g)
            def inner(x): return g(x) $ 1
            return inner
        f = wrap(np.sum)
        """,
        "+",
        "-",
    ),
    "same object or not": (
        "a = object()\nb = $\ndef f(x): return x if a is b else -x",
        "a",
        "object()",
    ),
    "shared cell or not": (
        """
        def make(k): return (lambda x: x * k), (lambda x: x + k)
        one, two = make(2.0), make(3.0)
        g, h = one[0], $[1]
        def f(x): return h(g(x))
        """,
        "one",
        "two",
    ),
    "method": ("class A:\n    def m(self, x): return x $ 2\nf = A().m", "+", "-"),
    "callable object": ("class A:\n    def __call__(self, x): return x $ 2\nf = A()", "+", "-"),
    "attribute": (
        "class A: pass\na = A()\na.g = np.$\ndef f(x): return a.g(x)",
        "sin",
        "cos",
    ),
    "namespace": ("a = types.SimpleNamespace(g=np.$)\ndef f(x): return a.g(x)", "sin", "cos"),
    "property": (
        "class A:\n    @property\n    def k(self): return $\na = A()\ndef f(x): return x * a.k",
        "2",
        "3",
    ),
    "setter": (
        """
        class A:
            k = property(lambda self: self.v)
            @k.setter
            def k(self, v): self.v = v $ 1
        def f(x):
            a = A()
            a.k = x
            return a.v
        """,
        "+",
        "-",
    ),
    "override": (
        """
        class A(abc.ABC):
            def m(self, x): return x
        class B(A):
            def $(self, x): return -x
        def f(x): return B().m(x)
        """,
        "other",
        "m",
    ),
    "base class": ("class A: pass\nclass B($): pass\ndef f(x): return x * isinstance(B(), A)", "A", "object"),
    "new special method": (
        """
        @dataclasses.dataclass
        class A:
            v: float
            def $(self): self.v = -self.v
        def f(x): return A(x).v
        """,
        "other",
        "__post_init__",
    ),
    "order of fields": (
        "@dataclasses.dataclass\nclass A: $\ndef f(x): return A(x, -x).a",
        "a: float; b: float",
        "b: float; a: float",
    ),
    "factory of a field": (
        """
        @dataclasses.dataclass(frozen=True, slots=True)
        class A:
            v: float = dataclasses.field(default_factory=lambda: $)
        def f(x): return x * A().v
        """,
        "2",
        "3",
    ),
    "default of a named tuple": (
        "class A(typing.NamedTuple):\n    v: float\n    k: int = $\ndef f(x): return x * A(x).k",
        "2",
        "3",
    ),
    "enumeration": ("class E(enum.Enum): A = $\ndef f(x): return x * E.A.value", "2", "3"),
    "global read by a property of an enumeration": (
        """
        K = $
        class E(enum.Enum):
            A = 1
            @property
            def k(self): return K
        member = E.A
        def f(x): return x * member.k
        """,
        "2",
        "3",
    ),
    "global read by a method that is run": (
        """
        WANTED = $
        def wanted(): return WANTED
        class Key:
            def __hash__(self): return wanted()
            def __eq__(self, other): return other == wanted()
        key = Key()
        def f(x): return {1: x, 2: -x}[key]
        """,
        "1",
        "2",
    ),
    "state read by a method that is run": (
        """
        class Key:
            def __init__(self, k): self.k = k
            def __hash__(self): return self.k
            def __eq__(self, other): return self.k == other.k
        one, two, wanted = Key(1), Key(2), Key($)
        def f(x): return {one: x, two: -x}[wanted]
        """,
        "1",
        "2",
    ),
    "compiled helper": ("g = vt.jit(lambda x: x $ 2)\ndef f(x): return g(x)", "+", "-"),
    "default of a function with a rule": (
        """
        @vt.custom_jvp
        def g(x, k=$): return x * k
        g.defjvp(lambda primals, tangents: (g(*primals), tangents[0] * primals[1]))
        def f(x): return vt.grad(lambda x: g(x).sum())(x)
        """,
        "2.0",
        "3.0",
    ),
    "rule": (
        """
        g = vt.custom_jvp(lambda x: x)
        g.defjvp(lambda primals, tangents: (primals[0], $ * tangents[0]))
        def f(x): return vt.grad(lambda x: g(x).sum())(x)
        """,
        "2.0",
        "3.0",
    ),
    "call": ("@vt.noinline\ndef g(x): return x $ 2\ndef f(x): return g(x)", "+", "-"),
    "recursion": ("def g(x, n): return g(x $ 2, n - 1) if n else x\ndef f(x): return g(x, len(x))", "+", "-"),
    "argnums": (
        "g = vt.grad(lambda a, b: np.sum(a * b * b), $)\ndef f(x): return g(x, x + 1)",
        "0",
        "1",
    ),
    "kind of transform": ("g = vt.$(lambda x: 2 * x + 1)\ndef f(x): return g(x)", "jit", "inverse"),
    "domain": (
        "g = vt.inverse(lambda x: x * x, domain=($))\ndef f(x): return g(abs(x[0]))",
        "0, 9",
        "-9, 0",
    ),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_is_seen_and_no_edit_is_a_hit(name, fresh, monkeypatch):
    template, *choices = EDITS[name]
    results = []
    for choice in choices:
        with monkeypatch.context() as patch:
            # Where `f` calls compiled functions, its own result must not come from the cache.
            patch.setenv("VOLTE_CACHE", "off")
            results.append(fresh(template.replace("$", choice)).f(X))
    assert not np.array_equal(*results)
    for k, expected in ((0, COMPILE), (1, COMPILE), (0, HIT), (1, HIT)):
        result, counts = counted(vt.jit(fresh(template.replace("$", choices[k])).f), X)
        assert_same(result, results[k])
        assert counts == expected


@pytest.mark.parametrize(
    "program",
    [
        "import helpers\ndef f(x): return helpers.g(x)",
        "from helpers import g\ndef f(x): return g(x)",
        "def f(x):\n    import helpers\n    return helpers.g(x)",
        "def f(x):\n    from helpers import g\n    return g(x)",
    ],
)
def test_an_edited_module_is_seen(program, fresh):
    for sign, expected in (("+", COMPILE), ("-", COMPILE), ("+", HIT)):
        assert checked(fresh(program, f"def h(x): return x {sign} 1\ndef g(x): return h(x)").f, X) == expected


def test_a_module_named_like_a_standard_one_is_the_users(fresh, tmp_path, monkeypatch):
    for default in (2, 30):
        (tmp_path / "colorsys.py").write_text(
            f"import collections\nA = collections.namedtuple('A', 'k', defaults=[{default}])"
        )
        monkeypatch.delitem(sys.modules, "colorsys", raising=False)
        assert checked(fresh("from colorsys import A\ndef f(x): return x * A().k").f, X) == COMPILE
    del sys.modules["colorsys"]


def test_captured_numbers_and_arrays_are_read_anew(fresh):
    template = """
        SCALE, TABLE = $, np.arange($.0)
        class Model:
            def __init__(self): self.weights = np.full(9, SCALE)
            def apply(self, x): return self.weights * x * SCALE + TABLE.sum()
        f = Model().apply
        """
    assert checked(fresh(template.replace("$", "6")).f, X) == COMPILE
    assert checked(fresh(template.replace("$", "7")).f, X) == HIT


def test_a_loaded_variant_watches_this_process_objects(fresh):
    text = "K = 2.0\ndef g(x): return x * K\ndef f(x): return g(x)"
    checked(fresh(text).f, X)
    program = fresh(text)
    function = vt.jit(program.f)
    assert counted(function, X)[1] == HIT
    program.K = 3.0
    assert_same(function(X), 3 * X)
    program.g = np.negative
    assert_same(function(X), -X)


def test_results_and_errors_are_of_this_process_classes(fresh):
    text = """
        class Negative(ValueError): pass
        Pair = collections.namedtuple('Pair', 'view total')
        def f(x):
            if x[0] < 0:
                raise Negative(f'{x[0]} is negative')
            return Pair(x[1:], x + 1)
        """
    vt.jit(fresh(text).f)(np.ones(9))
    program = fresh(text)
    function, x = vt.jit(program.f), np.ones(9)
    result, counts = counted(function, x)
    assert counts == HIT and type(result) is program.Pair and np.shares_memory(result.view, x)
    assert result.total.dtype is x.dtype
    with pytest.raises(program.Negative, match=r"-1\.0 is negative") as caught:
        function(-x)
    assert "raise Negative" in caught.value.__notes__[0]


def test_a_moved_function_reports_its_new_line(fresh):
    for blank_lines in (0, 5):
        with pytest.raises(IndexError) as caught:
            vt.jit(fresh("pass\n" * blank_lines + "def f(x): return x[20]").f)(X)
        assert f"line {4 + blank_lines}" in caught.value.__notes__[0]


def test_code_made_under_a_patch_does_not_outlive_it(monkeypatch):
    def f(x):
        return np.sin(x) * math.pi

    for module, name, value in ((math, "pi", 3.0), (np, "sin", np.cos)):
        with monkeypatch.context() as patch:
            patch.setattr(module, name, value)
            assert checked(f, X) == COMPILE
    assert checked(f, X) == COMPILE


def test_options_are_in_the_key():
    def f(x, n):
        return (x * n).sum()

    settings = [{}, {"exact": True}, {"boundscheck": False}, {"static": "n"}]
    assert [checked(f, X, 2, **options) for options in settings * 2] == [COMPILE] * 4 + [HIT] * 4
    assert (checked(f, X, 3), checked(f, X, 3, static="n")) == (HIT, COMPILE)


def test_types_are_in_the_key_and_sizes_are_not():
    def f(x):
        return x * 2

    kinds = [X, X.astype("f4"), X[::2], X.reshape(3, 3), X + 1j, 2.0, np.float64(2), 2, True]
    assert [checked(f, x) for x in kinds[:2] + kinds[3:]] == [COMPILE] * 8
    assert counted(vt.jit(f), X[::2])[1] == COMPILE
    assert checked(f, normal(1000)) == HIT


def test_keywords_are_in_the_key():
    def f(a, b):
        return a - b

    assert counted(vt.jit(f), a=1, b=3) == (-2, COMPILE)
    assert counted(vt.jit(f), b=1, a=3) == (2, COMPILE)
    assert counted(vt.jit(f), a=5, b=3) == (2, HIT)


def test_guards_choose_among_entries():
    def f(x, axis):
        return x.sum(axis=axis)

    counts = [checked(f, normal(5, 6), axis) for axis in (0, 1, 0, 1)]
    assert counts == [COMPILE, COMPILE, HIT, HIT]


def test_overlapping_arguments_have_their_own_entry():
    def shift(a, b):
        for i in range(len(a)):
            a[i] = b[i] + 1

    for expected in (COMPILE, HIT):
        assert checked(shift, normal(8), normal(8)) == expected
        mine, theirs = np.zeros(9), np.zeros(9)
        shift(theirs[1:], theirs[:-1])
        assert counted(vt.jit(shift), mine[1:], mine[:-1])[1] == expected
        assert_same(mine, theirs)


@pytest.mark.parametrize(
    "text",
    [
        "class A:\n    lock = threading.Lock()\n    k = 2\ndef f(x): return x * A().k",
        "class A(abc.ABC): pass\nA.register(float)\ndef f(x): return x * isinstance(2.0, A)",
        "def f(x): print(x[0])",
        "rng = np.random.default_rng(0)\ndef f(x): return x * rng.normal()",
        """
        import ctypes
        g = ctypes.CFUNCTYPE(ctypes.c_double)(lambda: 2.0)
        def f(x): return x * g()
        """,
        "import ctypes\nk = ctypes.c_double(2)\ndef f(x): return x * k.value",
        """
        from volte.api.compiled import Compiled
        class Mine(Compiled): pass
        f = Mine(lambda x: -x)
        """,
    ],
)
def test_what_cannot_be_identified_is_not_cached(text, fresh):
    assert [counted(vt.jit(fresh(text).f), X)[1] for _ in range(2)] == [COMPILE, COMPILE]


def test_a_kernel_with_an_address_is_recognised():
    assert holds_an_address(Kernel("f", "call void inttoptr (i64 140234 to ptr)()", ()))
    assert not holds_an_address(Kernel("f", "%p = inttoptr i64 %word to ptr", ()))


def test_a_second_process_needs_no_compiler(fresh, tmp_path):
    fresh("""
        @dataclasses.dataclass
        class Body:
            position: np.ndarray
        def power(x, n): return x * power(x, n - 1) if n > 1 else x
        def energy(body, mode='square', scale=2.0): return scale * np.sum(power(body.position, 2))
        forward = vt.jit(energy, static=('mode', 'scale'))
        """)
    script = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
import numpy as np, volte as vt, program
body = program.Body(np.arange(6.0))
value = program.forward(body)
imported = [name for name in ("volte.frontend", "volte.runtime.translator") if name in sys.modules]
slope, root = vt.grad(program.forward)(body), vt.inverse(np.exp)(1.0)
print(value, slope.position[1], root, vt.stats().compiles, vt.stats().cache_hits, len(imported))
"""
    assert run_script(script, PYTHONHASHSEED="1") == "110.0 4.0 0.0 3 0 2"
    assert run_script(script, PYTHONHASHSEED="2") == "110.0 4.0 0.0 0 3 0"
