"""Large programs compile, and those beyond the stated limits are refused soon, with the line."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support import agrees, interpreted
from test_runtime_support import run_script
from test_sources import loaded

import volte as vt
from volte.frontend import budget, iteration
from volte.runtime import dispatch
from volte.signature import DEEPEST_TREE, LONGEST_SEQUENCE

X = np.linspace(0, 1, 9)


def function_of(*lines):
    return "def f(x, s):\n" + "".join(f"    {line}\n" for line in lines)


def nested_calls(depth):
    helpers = "".join(f"def g{k + 1}(s): return g{k}(s) + 1\n" for k in range(depth - 2))
    return f"def g0(s): return s\n{helpers}" + function_of(f"return g{depth - 2}(s)")


LARGE = {
    "5,000 statements": function_of(*(f"s = s * 0.999 + {k % 7}" for k in range(5000)), "return s"),
    "500 stores": function_of(
        "out = x.repeat(60)",
        *(f"out[{k}] = x[{k % 9}] * s + out[{k // 2}]" for k in range(500)),
        "return out",
    ),
    "1,000 terms": function_of("return " + " + ".join(f"x[{k % 9}] * {k}" for k in range(1000))),
    "500 elifs": function_of(
        "if s < -500: s = 0.0", *(f"elif s < {k}: s *= {k}" for k in range(-490, 9)), "return s"
    ),
    "1,000 conditions": function_of("return " + " and ".join(f"s < {k + 2}" for k in range(1000))),
    "90 ifs within each other": function_of(
        *(f"{' ' * k}if x[{k % 9}] < {k + 1}:" for k in range(90)), " " * 90 + "s += 1", "return s"
    ),
    "18 loops within each other": function_of(
        *(f"{' ' * k}for _ in range(int(x[{k % 9}]) + 1):" for k in range(18)),
        " " * 18 + "s += 1",
        "return s",
    ),
    "30 reshapes": function_of(*["x = x.reshape(-1, 3).T.reshape(-1)[::-1]"] * 30, "return x"),
    "the deepest calls": nested_calls(budget.DEEPEST_CALL),
}


@pytest.mark.parametrize("name", LARGE)
def test_a_large_program_compiles(name, tmp_path):
    limit = sys.getrecursionlimit()
    agrees(loaded(tmp_path / "large.py", LARGE[name]), X, 1.5)
    assert sys.getrecursionlimit() == limit


@pytest.mark.parametrize("word", ["and", "or"])
@pytest.mark.parametrize("deciding", [0, 24, 25, 49, 50])
def test_a_long_chain_of_conditions_stops_where_python_does(word, deciding, tmp_path):
    chain = f" {word} ".join(f"x[{k}]" for k in range(50))
    x = np.arange(1.0, min(deciding + 2, 51)) * (word == "and")
    x[deciding:] = word == "or"
    agrees(loaded(tmp_path / "chain.py", function_of(f"return {chain}")), x, 0, compiler=interpreted)


TOO_LARGE = {
    "calls are nested more than 120 deep": nested_calls(budget.DEEPEST_CALL + 1),
    "written out 1,000,000 times": function_of(
        "for a in (1, 2.0) * 500:", "    for b in (1, 2.0) * 500: s += a * b", "return s"
    ),
    "131,072 separate items": function_of("t = (s,)", *["t = t + t"] * 40, "return t"),
    "1,000,000,000 separate items": function_of("return (s,) * 10**9"),
    "at most 1024": function_of("return max(*range(10**9))"),
}


def test_beyond_a_limit_is_a_refusal_under_caps_on_memory_and_time(tmp_path):
    for number, text in enumerate(TOO_LARGE.values()):
        (tmp_path / f"{number}.py").write_text(text)
    script = f"""
import resource, runpy, numpy as np, volte as vt
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
resource.setrlimit(resource.RLIMIT_DATA, (2 << 30, 2 << 30))
for number in range({len(TOO_LARGE)}):
    try:
        vt.jit(runpy.run_path(f"{tmp_path}/{{number}}.py")["f"])(np.ones(9), 1.5)
    except vt.CompileError as error:
        print(repr(str(error)))
"""
    lines = run_script(script, OPENBLAS_NUM_THREADS="1").splitlines()
    for cause, message in zip(TOO_LARGE, lines, strict=True):
        assert cause in message and '.py", line' in message and "Remedy" in message


def test_derivatives_that_grow_without_end_are_refused(monkeypatch):
    monkeypatch.setattr(budget, "MOST_VALUES", 5000)
    function = np.tanh
    for _ in range(30):
        function = vt.grad(function)
    with pytest.raises(vt.CompileError, match="more than 5,000 values"):
        function(1.0)


def test_running_out_of_frames_is_a_refusal(tmp_path, monkeypatch):
    monkeypatch.setattr(sys.modules["volte.api.compiled"], "RECURSION_ALLOWANCE", 0)
    with pytest.raises(vt.CompileError, match=r"(?s)nested too deeply.*if s <"):
        vt.jit(loaded(tmp_path / "deep.py", LARGE["500 elifs"]))(X, 1.5)


def test_a_constant_that_fits_no_memory_fails_only_where_it_is_reached():
    function = interpreted(lambda s: len("a" * 2**60) if s < 0 else 1)
    assert function(1.0) == 1
    with pytest.raises(MemoryError):
        function(-1.0)


def test_the_oldest_variants_make_room_for_new_ones(monkeypatch):
    monkeypatch.setattr(dispatch, "MOST_VARIANTS", 2)
    function = vt.jit(lambda x, k: x * k, static="k")
    assert [function(2.0, k) for k in (1, 2, 3, 1)] == [2, 4, 6, 2] and len(function._variants) == 2


def test_the_manual_states_the_limits():
    page = (Path(__file__).parents[1] / "docs" / "limits.md").read_text()
    limits = [
        budget.DEEPEST_CALL,
        budget.MOST_COPIES,
        budget.MOST_ITEMS,
        budget.MOST_VALUES,
        iteration.MOST_UNROLLED,
    ]
    for limit in (*limits, dispatch.MOST_VARIANTS, DEEPEST_TREE, LONGEST_SEQUENCE):
        assert f"| {limit:,} |" in page
