"""The simulated GPU is worth only what it catches, so here the compiler is made to write faulty kernels."""

import ctypes
import re
from pathlib import Path

import numpy as np
import pytest
from gpu_support import gpu, on_gpu, simulated_only  # noqa: F401
from simulated_gpu.driver import PROTOTYPES
from support import normal

from volte.runtime import toolchain

HEADERS = sorted(Path("/usr/local").glob("cuda*/include/cudaTypedefs.h"))


def count(x):
    return np.add.at(x[:9], np.arange(2000) % 9, x[1000:])


@simulated_only
@pytest.mark.parametrize(
    ("f", "old", "new", "complaint"),
    [
        (np.sum, r"barrier\.sync\s+0;", "", "races with a write"),
        (np.sum, r"fence\.acq_rel\.gpu;", "", "races with a write"),
        (np.sum, r"(barrier\.sync)", r"setp.eq.u32 %p1, %tid.x, 5; @%p1 ret; \1", "not all threads reach"),
        (count, r"atom\.(\w+)\.add\.f64\s+%\w+,", r"st.\1.b64", "races with another"),
        (np.negative, r"(ld\.global\.nc\.b64\s+%\w+, \[%\w+)\]", r"\1+4]", "misaligned"),
        (
            np.negative,
            r"(ld\.global\.nc\.b64\s+%\w+, \[%\w+)\]",
            r"\1+1000000]",
            "outside the device's memory",
        ),
        (np.square, r"mul\.rn", "mul", "may fuse"),
    ],
)
def test_a_fault_is_caught(gpu, monkeypatch, f, old, new, complaint):
    right = toolchain.ptx
    monkeypatch.setattr(toolchain, "ptx", lambda text: re.sub(old, new, right(text)))
    with pytest.raises(RuntimeError, match="CUDA driver reported"):
        on_gpu(f)(normal(3000))
    gpu.loaded.clear()
    assert complaint in gpu.complaints.pop()


@pytest.mark.skipif(not HEADERS, reason="it needs the headers of a CUDA toolkit")
def test_the_prototypes_are_the_drivers():
    narrow = {"unsigned char": 1, "int": 4, "unsigned int": 4, "CUdevice_v1": 4, "CUresult": 4}
    narrow |= {"CUdevice_attribute": 4, "CUpointer_attribute": 4}
    text = HEADERS[-1].read_text()
    for name, (since, until, types, _) in PROTOTYPES.items():
        versions = {
            int(version): listed for version, listed in re.findall(rf"PFN_{name}_v(\d+)\)\((.*)\)", text)
        }
        assert not any(since < version <= until for version in versions), name
        parameters = [] if versions[since] == "void" else versions[since].split(", ")
        sizes = [
            8 if "*" in parameter else narrow.get(parameter.rpartition(" ")[0], 8) for parameter in parameters
        ]
        assert sizes == list(map(ctypes.sizeof, types)), name
