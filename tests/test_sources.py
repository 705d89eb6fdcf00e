"""What is compiled is what Python would run: however the source was saved, and never after it was edited."""

import ast
import linecache

import pytest
from support import interpreted

import volte as vt


def loaded(path, content):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    scope = {}
    exec(compile(path.read_bytes(), str(path), "exec"), scope)
    return scope["f"]


SOURCE = (
    "def f(x):\n    # température\n    é = [x * k\n         for k in (1, 2)]\n    return (lambda: é[1])()\n"
)


@pytest.mark.parametrize(
    "content",
    [
        SOURCE.replace("\n", "\r\n").encode("utf-8-sig"),
        ("# coding: latin-1\n" + SOURCE).encode("latin-1"),
        ("\f\n" + SOURCE.replace("    ", "\t").rstrip()).encode(),
        SOURCE.replace("\n", "\r").encode(),
    ],
)
def test_source_files_as_editors_save_them(content, tmp_path):
    assert interpreted(loaded(tmp_path / "saved.py", content))(1.5) == 3


def test_a_function_without_source_is_refused():
    with pytest.raises(vt.CompileError, match="source of `<lambda>` is not available"):
        vt.jit(eval("lambda x: x"))(1.0)


LAMBDAS = "g, f, h = lambda x: x + 1, lambda x: x + 2, lambda x: x + 3\n"
PRIVATE = """
__offset, _Model__offset = 100, 1
class Model:
    def __init__(self):
        self.__scale = 2
        setattr(self, "__scale", 9)
    def __scaled(self, __x):
        def __inner():
            return self.__scale * __x
        return __inner()
    def run(self, x):
        return self.__scaled(x) + __offset
f = Model().run
"""
SPELLINGS = {
    "names that Python respells": "def f(\N{MICRO SIGN}): return \N{GREEK SMALL LETTER MU} * 2",
    "Shift JIS": "# -*- coding: shift_jis -*-\ndef f(速度):\n    return 速度 * len('表')\n".encode(
        "shift_jis"
    ),
    "lambdas after a BOM": LAMBDAS.encode("utf-8-sig"),
    "lambdas after wide characters": f"# coding: cp1252\né = '€€€€€€€€€€€€'; {LAMBDAS}".encode("cp1252"),
    "constant lambdas": "g, f, h = lambda x: 1, lambda x: 2, lambda x: 3\n",
    "inner lambda": "f = (lambda a: lambda x: x + a)(2)\n",
    "outer lambda": "f = lambda x, g=lambda y: y * 5: g(x) + (lambda z: -z)(x)\n",
    "lambdas over lines": "g, f = (lambda x:\n x + 1), (lambda x:\n  x\n *7)\n",
    "other line separators": "def f(x):\n    # a\u2028b\x0c\x85\n    return x * len('a\u2028\x85b')\n",
    "CRLF in a string": 'def f(x):\r\n    return x * len("""a\r\nb""") + \\\r\n 1\r\n',
    "odd indentation": "if 0:\n def f(x): return 1\nelse:\n   def f(x):\n             y = x; return (y\n*2)\n   ",
    "decorators": "@lambda g: g\n\n# remark\n@(\n lambda g: lambda x: g(x) + 1\n)\ndef f(x): return x * 2",
    "private names": PRIVATE,
}


@pytest.mark.parametrize("name", SPELLINGS)
def test_a_spelling_means_what_it_does_in_python(name, tmp_path):
    f = loaded(tmp_path / "spelled.py", SPELLINGS[name])
    assert interpreted(f)(3.0) == f(3.0)


EDITS = {
    "constant": ("def f(x): return x * 2", "2", "3"),
    "position": ("def f(x): return x * 2", "def", "\n\ndef"),
    "syntax": ("def f(x): return x * 2", "2", "("),
    "indentation": ("def f(x):\n  if x < 0:\n    x *= 2\n    x += 1\n  return x", "    x +=", "  x +="),
    "parameters": ("def f(x, y=1): return x - y", "x, y", "y, x"),
    "star": ("def f(*x): return x", "*", ""),
    "keywords": ("def f(x): return (lambda a, b: a - b)(a=x, b=1)", "a=x, b=1", "b=x, a=1"),
    "inner parameters": ("def f(x): return (lambda a, b: a - b)(x, 1)", "a, b", "b, a"),
}


@pytest.mark.parametrize("name", EDITS)
def test_an_edit_since_the_import_is_refused_until_the_next(name, tmp_path):
    text, old, new = EDITS[name]
    f = loaded(path := tmp_path / "edited.py", text)
    path.write_text(text.replace(old, new))
    with pytest.raises(vt.CompileError, match=r"(?s)`f` has changed since it was imported.*import it again"):
        vt.jit(f)(3.0)
    # Python still holds the lines of the edited file, which must not be taken for those of this import.
    f = loaded(path, text + "\n" * 9)
    assert interpreted(f)(3.0) == f(3.0)


def test_lambdas_that_have_changed_places_keep_their_meaning(tmp_path):
    f = loaded(tmp_path / "swapped.py", "f, g = lambda x: x * 2, lambda x: x * 3")
    (tmp_path / "swapped.py").write_text("g, f = lambda x: x * 3, lambda x: x * 2")
    assert interpreted(f)(3.0) == 6


def test_a_notebook_cell_with_branches_and_keywords_is_not_taken_for_edited():
    """IPython compiles each statement alone, which changes how the functions of a module are called."""
    text = "import numpy as np\ndef f(x):\n    while x < 9:\n        x += np.sum(np.ones(2), axis=0)\n    return x\n"
    scope, linecache.cache["<cell>"] = {}, (len(text), None, text.splitlines(True), "<cell>")
    for statement in ast.parse(text).body:
        exec(compile(ast.Module([statement], []), "<cell>", "exec"), scope)
    assert interpreted(scope["f"])(0.0) == 10
