"""Compiles kernels, and links them to the runtime."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass

from volte.codegen.kernel import Kernel
from volte.runtime import toolchain
from volte.runtime.core import core
from volte.runtime.threads import thread_count

_compiles = 0
_cache_hits = 0


@dataclass(frozen=True, slots=True)
class LoadedKernel:
    address: int
    library: toolchain.Library
    """The code is unloaded when this is dropped."""
    foreign: tuple[object, ...] = ()


def object_code(kernel: Kernel) -> tuple[bytes, ...]:
    """The objects, and then the PTX if there is any. Raises `RuntimeError` if the text is invalid."""
    global _compiles
    with toolchain.COMPILE_LOCK:
        code = toolchain.optimised_objects(kernel.llvm, thread_count())
        code += (toolchain.ptx(kernel.device.llvm).encode(),) if kernel.device else ()
        _compiles += 1
    return code


def load(
    kernel: Kernel, code: tuple[bytes, ...], more_services: Mapping[str, int] | None = None
) -> LoadedKernel:
    """Raises `RuntimeError` if the code uses a symbol that does not exist."""
    library = toolchain.link(code, {**core().services, **(more_services or {})}, [kernel.symbol])
    return LoadedKernel(library[kernel.symbol], library, kernel.foreign)


def listing(kernel: Kernel) -> tuple[str, str]:
    """The optimised LLVM text, and the assembly."""
    return toolchain.optimised_listing(kernel.llvm)


def compiles() -> int:
    """How many kernels this process has compiled to native code."""
    return _compiles


def count_cache_hit() -> None:
    global _cache_hits
    with toolchain.COMPILE_LOCK:
        _cache_hits += 1


def cache_hits() -> int:
    """How many kernels from the disk cache have taken a call."""
    return _cache_hits
