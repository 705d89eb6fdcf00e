"""`import volte` stays light, and still offers every public name."""

import pytest
from test_runtime_support import run_script

import volte as vt

HEAVY = ("llvmlite", "volte.ir", "volte.frontend", "volte.library", "volte.pipeline", "scipy")


def test_importing_and_decorating_load_no_compiler():
    script = f"""
import sys, volte as vt
vt.jit(lambda x: x), vt.stats()
print([name for name in {HEAVY} if name in sys.modules])
"""
    assert run_script(script) == "[]"


def test_every_public_name_exists():
    assert all(getattr(vt, name) for name in vt.__all__)
    assert {name for names in vt._NAMES_BY_MODULE.values() for name in names} <= set(dir(vt))
    with pytest.raises(AttributeError, match="no_such_name"):
        vt.no_such_name  # noqa: B018
