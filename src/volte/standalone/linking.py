"""The object file and the shared library.

The object holds the adapter, the kernels and a copy of the runtime. Only the header's functions are visible
outside it, so any number of exports can be linked into one program.
"""

from __future__ import annotations

import shutil
import subprocess
import sys
from pathlib import Path

from volte.errors import CompileError
from volte.runtime import toolchain
from volte.runtime.cache.programs import holds_an_address
from volte.runtime.core import STANDALONE_MODULES
from volte.runtime.native import standalone
from volte.runtime.processor import Processor, host_processor
from volte.runtime.translator import translate
from volte.standalone.adapter import SUFFIXES, adapter, kernel_symbol
from volte.standalone.interface import Interface


def object_code(interface: Interface, processor: Processor) -> bytes:
    runtime = translate((*STANDALONE_MODULES, standalone), processor.architecture)
    kernels = [variant.kernel for variant in interface.variants]
    if any(map(holds_an_address, kernels)):
        raise CompileError(
            "this function cannot run without Python: it prints, draws random numbers or calls a `ctypes` function",
            "do those things in the calling program, and pass the results in",
        )
    parts: list[tuple[str, dict[str, str]]] = [(adapter(interface, processor.target), {}), (runtime, {})]
    parts += [(kernel.llvm, {kernel.symbol: kernel_symbol(k)}) for k, kernel in enumerate(kernels)]
    return toolchain.joined_object(parts, [interface.name + suffix for suffix in SUFFIXES], processor)


def link_library(source: Path, library: Path, processor: Processor) -> bool:
    """Whether there is a linker for this processor."""
    is_native = processor.architecture == host_processor().architecture
    drivers = ("cc", "gcc", "clang") if is_native else (f"{processor.architecture}-linux-gnu-gcc",)
    if (driver := next(filter(None, map(shutil.which, drivers)), None)) is None:
        return False
    if sys.platform == "darwin":
        options = [f"-Wl,-install_name,@rpath/{library.name}"]
    else:
        # Workers sleep in the library's code, so it must never be unloaded.
        options = [f"-Wl,-soname,{library.name},-z,nodelete,-Bsymbolic,--no-undefined"]
    command = [driver, "-shared", *options, str(source), "-lm", "-lpthread", "-o", str(library)]
    finished = subprocess.run(command, capture_output=True, text=True, errors="replace")
    if finished.returncode:
        raise RuntimeError(f"{driver} could not link {library.name}:\n{finished.stderr}")
    return True
