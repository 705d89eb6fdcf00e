"""Compiles kernels, and links them to the runtime."""

from __future__ import annotations

from dataclasses import dataclass

from volte.codegen.kernel import Kernel
from volte.runtime import toolchain
from volte.runtime.core import core

_compiles = 0


@dataclass(frozen=True, slots=True)
class LoadedKernel:
    address: int
    library: toolchain.Library
    """The code is unloaded when this is dropped."""


def load(kernel: Kernel) -> LoadedKernel:
    """Raises `RuntimeError` if the text is invalid, or uses a symbol that does not exist."""
    global _compiles
    with toolchain.COMPILE_LOCK:
        library = toolchain.link(toolchain.optimised_object(kernel.llvm), core().services, [kernel.symbol])
        _compiles += 1
    return LoadedKernel(library[kernel.symbol], library)


def listing(kernel: Kernel) -> tuple[str, str]:
    """The optimised LLVM text, and the assembly."""
    return toolchain.optimised_listing(kernel.llvm)


def compiles() -> int:
    """How many kernels this process has compiled to native code."""
    return _compiles
