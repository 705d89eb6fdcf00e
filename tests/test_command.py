"""The `volte` command."""

import os
import subprocess
import sys

import numpy as np
import pytest

import volte as vt
from volte.api.command import main

MODEL = """
import numpy
SIZE = 50
def loss(x, scale):
    return scale * numpy.sum(x * x)
def unsupported(x):
    return open(x)
if __name__ == "__main__":
    raise SystemExit("not to be run")
"""


@pytest.fixture(autouse=True)
def model(tmp_path, monkeypatch):
    (tmp_path / "model.py").write_text(MODEL)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield
    sys.modules.pop("model", None)


def test_info_as_a_module(cache_folder):
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path), "VOLTE_THREADS": "3"}
    shown = subprocess.check_output([sys.executable, "-m", "volte", "info"], env=environment, text=True)
    rows = dict(line.split(maxsplit=1) for line in shown.splitlines())
    assert (rows["NumPy"], rows["threads"], rows["cache"]) == (np.__version__, "3", str(cache_folder))


def test_the_cache_is_shown_and_cleared(cache_folder, capsys):
    assert main(["cache"]) == 0 and "entries    0" in capsys.readouterr().out
    vt.jit(np.negative)(1.0)
    assert main(["cache"]) == 0 and f"entries    {len(os.listdir(cache_folder))}" in capsys.readouterr().out
    assert os.listdir(cache_folder) and main(["cache", "clear"]) == 0 and not os.listdir(cache_folder)
    cache_folder.chmod(0o777)
    assert main(["cache"]) == 1 and "other users can write" in capsys.readouterr().err


def test_explain(capsys):
    assert main(["explain", "model:loss", "np.ones(SIZE)", "2.0"]) == 0
    expected = vt.explain(sys.modules["model"].loss, np.ones(50), 2.0)
    assert capsys.readouterr().out == f"{expected}\n" and "numpy.sum(x * x)" in str(expected)
    assert main(["explain", "model.py:vt.grad(loss)", "np.ones(SIZE)", "2.0", "--html"]) == 0
    assert "</" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("words", "header"),
    [
        (["model:loss", "np.ones(SIZE)", "-2.0"], "loss.h"),
        (
            ["model.py:vt.grad(loss)", "np.ones(9)", "1.0", "--name", "slope", "--path", "out/c"],
            "out/c/slope.h",
        ),
    ],
)
def test_export(words, header, tmp_path, capsys):
    assert main(["export", *words]) == 0
    assert capsys.readouterr().out.splitlines()[0] == str(tmp_path / header)
    assert "volte_const_float64_1d x;\n    double scale;" in (tmp_path / header).read_text()


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["model.py"], "expected `file.py:function`"),
        (["absent.py:f"], "no file absent.py"),
        (["absent:f"], "No module named 'absent'"),
        (["model.py:absent"], "NameError"),
        (["model.py:SIZE"], "not a function"),
        (["model.py:loss", "np.ones(", "1"], "SyntaxError"),
        (["model.py:loss", "1.0"], "missing a required argument"),
        (["model.py:lambda x: x", "1"], "--name"),
        (["model.py:loss", "1", "1", "--name", "a b"], "cannot name"),
        (["model.py:loss", "1", "1", "--cpu", "z80"], "it can be"),
        (["model.py:unsupported", "1"], "return open(x)"),
    ],
)
def test_a_mistake_gives_a_message_and_no_traceback(words, message, capsys):
    assert main(["export", *words]) == 1
    assert message in capsys.readouterr().err


@pytest.mark.parametrize("words", [[], ["compile"], ["cache", "burn"], ["export"]])
def test_a_wrong_command_shows_the_usage(words, capsys):
    with pytest.raises(SystemExit, match="2"):
        main(words)
    assert "usage: volte" in capsys.readouterr().err
