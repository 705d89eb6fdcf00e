"""A fault in the compiler is an error that says so. The user's own errors are not taken for one."""

import dataclasses
import functools
import operator

import numpy as np
import pytest

import volte as vt
from volte import pipeline
from volte.frontend import operators

REPORT = r"(?s)internal error in Volte: .*Please report it.*Versions: volte"


def doubled(x):
    return 2 * x


@pytest.mark.parametrize(
    ("module", "name"), [(operators, "operate"), (pipeline, "demote"), (pipeline, "generate")]
)
def test_a_fault_in_any_stage_says_so_and_the_next_compile_works(module, name, monkeypatch):
    function = vt.jit(doubled)
    with monkeypatch.context() as patch:
        # A builtin has no frame, so this looks like a slip in the compiler's own code.
        patch.setattr(module, name, functools.partial(operator.getitem, {}))
        with pytest.raises(RuntimeError, match=REPORT) as caught:
            function(1.0)
    assert isinstance(caught.value.__cause__, KeyError | TypeError)
    assert ("return 2 * x" in str(caught.value)) == (module is operators)
    assert function(1.0) == 2


@pytest.mark.parametrize(
    "text",
    [
        "this is not LLVM",
        "define i32 @other() {\n %a = add i32 %b, 1\n %b = add i32 1, 1\n ret i32 %a\n}",
        "declare void @nowhere_at_all()\n@keep = global ptr @nowhere_at_all",
    ],
    ids=["unparsed", "unverified", "unlinked"],
)
def test_bad_generated_code_does_not_abort_the_process(text, monkeypatch):
    generate = pipeline.generate

    def faulty(*arguments):
        kernel = generate(*arguments)
        return dataclasses.replace(kernel, llvm=f"{kernel.llvm}\n{text}")

    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match=REPORT):
        patch.setattr(pipeline, "generate", faulty)
        vt.jit(doubled)(1.0)
    assert vt.jit(doubled)(1.0) == 2


def test_the_users_errors_while_compiling_stay_as_they_are():
    class Unloaded:
        def __getattribute__(self, name):
            raise LookupError("not loaded yet")

    def imports(x):
        import a_module_that_is_not_there

        return a_module_that_is_not_there.scale * x

    settings = Unloaded()
    with pytest.raises(LookupError, match="not loaded yet"):
        vt.jit(lambda x: x * settings.scale)(1.0)
    with pytest.raises(ModuleNotFoundError):
        vt.jit(imports)(1.0)
    with pytest.raises(ValueError, match="is empty"):
        vt.inverse(np.exp, domain=(2.0, 1.0))(1.0)
