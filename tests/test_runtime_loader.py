"""Compiling and linking kernels, and the dialect that the runtime itself is written in."""

import ctypes
import platform
import runpy
import shutil
import subprocess
import sys
import weakref

import pytest
from test_runtime_support import ADD, Compiled, kernel, run_script

from volte.runtime import compiles, host_target, listing, toolchain
from volte.runtime.core import STANDALONE_MODULES
from volte.runtime.processor import host_processor
from volte.runtime.translator import translate
from volte.signature import NumberLeaf


def constant(number):
    return Compiled(kernel(f"store i64 {number}, ptr %o0\nret i32 0"), [NumberLeaf(int)])


def test_importing_and_choosing_threads_do_not_load_llvm():
    assert (
        run_script("import sys, volte.runtime as r; r.set_threads(2); print('llvmlite' in sys.modules)")
        == "False"
    )


def test_symbols_may_repeat_and_only_kernels_count_as_compiles():
    before = compiles()
    one, two = constant(1), constant(2)
    assert (one(), two(), one(), two()) == (1, 2, 1, 2)
    listing(one._program((), {}).kernel)
    assert compiles() == before + 2


def test_code_is_freed_with_its_function():
    function = constant(1)
    function()
    library = weakref.ref(function._variants[0].kept[-1].library)
    del function
    assert library() is None


@pytest.mark.parametrize(
    "code",
    [
        kernel("this is not LLVM"),
        kernel("%a = add i32 %b, 1\n%b = add i32 %a, 1\nret i32 %b"),
        kernel("%status = call i32 @no_such_function()\nret i32 %status", "declare i32 @no_such_function()"),
    ],
)
def test_an_invalid_kernel_is_an_exception(code):
    with pytest.raises(RuntimeError):
        Compiled(code)()
    assert constant(3)() == 3


def test_kernels_reach_the_maths_library():
    code = kernel("%x = load double, ptr %s0\n%y = frem double %x, 2.0\nstore double %y, ptr %o0\nret i32 0")
    assert Compiled(code, [NumberLeaf(float)])(5.5) == 1.5


def test_listing():
    optimised, assembly = listing(ADD)
    assert "fadd" in optimised and "= alloca" not in optimised and "volte_allocate" in assembly
    assert host_target().vector_bytes in (16, 32, 64)


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names x86 processors")
def test_a_lesser_processor_can_be_chosen(monkeypatch):
    script = """
import numpy as np, volte.runtime as runtime
from test_runtime_support import ADD, VECTOR, Compiled
print(runtime.host_target(), "vadd" in runtime.listing(ADD)[1], Compiled(ADD, [VECTOR])(np.ones(1), np.ones(1)))
"""
    expected = "Target(vector_bytes=16, fused_multiply_add=False, device='cpu') False [2.]"
    assert run_script(script, VOLTE_CPU="x86-64") == expected
    monkeypatch.setenv("VOLTE_CPU", "pentium")
    with pytest.raises(ValueError, match="it can be x86-64"):
        host_processor.__wrapped__()


@pytest.mark.skipif(not shutil.which("cc") or sys.platform != "linux", reason="needs a linker")
def test_the_allocator_and_pool_link_without_python(tmp_path):
    (tmp_path / "runtime.o").write_bytes(toolchain.optimised_object(translate(STANDALONE_MODULES)))
    command = ["cc", "-shared", "-Wl,--no-undefined", "runtime.o", "-lpthread", "-o", "libruntime.so"]
    subprocess.run(command, cwd=tmp_path, check=True)


SAMPLE = """
def volte_sample(low: int, high: int) -> int:
    total = 0
    for i in range(low, high):
        if i % 3 == 0 and not i > 9 or i == 1:
            continue
        while True:
            total += (max(i, 4) << 2) // 3 if i & 1 else -i
            if total != 5:
                break
    return total * 2 + (low < high)
"""


def test_the_dialect_computes_as_python_does(tmp_path):
    (tmp_path / "sample.py").write_text(SAMPLE)
    module = type(sys)("sample")
    vars(module).update(runpy.run_path(str(tmp_path / "sample.py")))
    library = toolchain.link([toolchain.quick_object(translate([module]))], {}, ["volte_sample"])
    native = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64, ctypes.c_int64)(library["volte_sample"])
    assert all(native(low, high) == module.volte_sample(low, high) for low in range(8) for high in range(20))
