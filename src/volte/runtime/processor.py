"""The processor that code is compiled for: this machine's, or a lesser one named by `VOLTE_CPU`."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass

from volte.codegen.kernel import Target

_SSE4 = frozenset({"sse4.2", "popcnt"})
_AVX2 = _SSE4 | {"avx", "avx2", "fma", "bmi2"}
_AVX512 = _AVX2 | {"avx512f", "avx512vl", "avx512bw", "avx512dq"}
# Only listed names reach LLVM, which aborts the process on some that it does not know.
_LESSER_PROCESSORS: dict[str, dict[str, frozenset[str]]] = {
    "x86_64": {
        "x86-64": frozenset(),
        "x86-64-v2": _SSE4,
        "nehalem": _SSE4,
        "x86-64-v3": _AVX2,
        "haswell": _AVX2,
        "x86-64-v4": _AVX512,
        "skylake-avx512": _AVX512,
    },
    "aarch64": {"generic": frozenset()},
}


@dataclass(frozen=True, slots=True)
class Processor:
    """Everything about the machine that object code depends on."""

    triple: str
    name: str
    features: str
    target: Target


@functools.cache
def host_processor() -> Processor:
    import llvmlite.binding as llvm

    triple = llvm.get_process_triple()
    architecture = triple.split("-")[0].replace("arm64", "aarch64")
    if architecture not in _LESSER_PROCESSORS or os.name != "posix":
        raise RuntimeError(f"Volte runs on x86-64 and AArch64 under Linux or macOS, not on {triple}")
    features = llvm.get_host_cpu_features()
    present = frozenset(name for name, enabled in features.items() if enabled)
    name = os.environ.get("VOLTE_CPU")
    if not name:
        return Processor(triple, llvm.get_host_cpu_name(), features.flatten(), _target(architecture, present))
    possible = {key: needed for key, needed in _LESSER_PROCESSORS[architecture].items() if needed <= present}
    if name not in possible:
        raise ValueError(f"VOLTE_CPU is {name!r}, but on this machine it can be {', '.join(possible)}")
    return Processor(triple, name, "", _target(architecture, possible[name]))


def host_target() -> Target:
    return host_processor().target


def _target(architecture: str, features: frozenset[str]) -> Target:
    vector_bytes = 64 if features >= _AVX512 else 32 if "avx2" in features else 16
    return Target(vector_bytes, fused_multiply_add=architecture == "aarch64" or "fma" in features)
