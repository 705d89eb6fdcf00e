"""The processor that code is compiled for: this machine's, a lesser one named by `VOLTE_CPU`, or an export's."""

from __future__ import annotations

import functools
import os
from dataclasses import dataclass, replace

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
_AARCH64_PROCESSORS = ("aarch64", "cortex-a53", "cortex-a72", "cortex-a76", "neoverse-n1", "apple-m1")


@dataclass(frozen=True, slots=True)
class Processor:
    """Everything about the machine that object code depends on."""

    triple: str
    name: str
    features: str
    target: Target

    @property
    def architecture(self) -> str:
        return _architecture(self.triple)

    @property
    def description(self) -> str:
        return f"{self.triple} ({self.name})"


OLDEST_GPU = Processor("nvptx64-nvidia-cuda", "sm_70", "+ptx78", Target(0, True, "cuda"))


@functools.cache
def host_processor() -> Processor:
    import llvmlite.binding as llvm

    triple = llvm.get_process_triple()
    architecture = _architecture(triple)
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


def named_processor(name: str) -> Processor:
    """Any that code can be generated for, under this machine's operating system."""
    x86 = _LESSER_PROCESSORS["x86_64"]
    if name not in (*x86, *_AARCH64_PROCESSORS):
        raise ValueError(f"`cpu` is {name!r}, but it can be {', '.join((*x86, *_AARCH64_PROCESSORS))}")
    architecture, system = "x86_64" if name in x86 else "aarch64", host_processor().triple.partition("-")[2]
    target = _target(architecture, x86.get(name, frozenset()))
    return Processor(f"{architecture}-{system}", "generic" if name == "aarch64" else name, "", target)


def host_target(device: str = "cpu") -> Target:
    return replace(host_processor().target, device=device)


def _architecture(triple: str) -> str:
    return triple.split("-")[0].replace("arm64", "aarch64")


def _target(architecture: str, features: frozenset[str]) -> Target:
    vector_bytes = 64 if features >= _AVX512 else 32 if "avx2" in features else 16
    return Target(vector_bytes, fused_multiply_add=architecture == "aarch64" or "fma" in features)
