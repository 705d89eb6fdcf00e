"""Each adapter names its missing extra, and has an example that runs."""

import subprocess
import sys
from pathlib import Path

import pytest
from test_runtime_support import run_script

EXTRAS = ("scipy", "torch", "jax", "dask")


@pytest.mark.parametrize("extra", EXTRAS)
def test_a_missing_extra_names_its_install_command(extra):
    script = f"""
import sys
sys.modules["{extra}"] = None
try:
    import volte.{extra}
except ImportError as error:
    print(error)
"""
    assert f'pip install ".[{extra}]"' in run_script(script)


@pytest.mark.parametrize("extra", EXTRAS)
def test_the_example_runs(extra):
    pytest.importorskip("distributed" if extra == "dask" else extra)
    example = Path(__file__).parents[1] / "examples" / f"with_{extra}.py"
    finished = subprocess.run([sys.executable, example], capture_output=True, text=True)
    assert finished.returncode == 0 and finished.stdout, finished.stderr
