"""`export`: a compiled function as a C header, an object file and a shared library."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from volte.api.compiled import compiled, compiling
from volte.api.interfaces import c_interface
from volte.runtime.processor import host_processor, named_processor
from volte.standalone import linking, names
from volte.standalone.header import header


def export(
    f: Callable[..., Any], /, *args: Any, path: str | os.PathLike[str], name: str, cpu: str | None = None
) -> tuple[Path, ...]:
    """Write `name.h`, `name.o` and, if there is a linker, `libname.so` in the folder `path`; give their paths.

    They need no Python, only `-lm -lpthread`. The arguments are examples, which give the types. Sizes stay
    run-time values: the header lists any that were fixed, and the function checks them. Globals and closure
    variables keep their present values.

    Args:
        cpu: the processor to compile for, such as "x86-64-v3" or "aarch64". By default it is this machine's,
            and the code may not run on an older one.
    """
    names.check_function_name(name)
    processor = host_processor() if cpu is None else named_processor(cpu)
    function, folder = compiled(f), Path(path).absolute()
    interface = c_interface(function, args, name, processor)
    with compiling():
        code = linking.object_code(interface, processor)
    folder.mkdir(parents=True, exist_ok=True)
    # The files appear together, so that a failure leaves no new header beside old code.
    with tempfile.TemporaryDirectory(prefix=f".{name}-", dir=folder) as scratch:
        files = [Path(scratch, file) for file in (f"{name}.h", f"{name}.o", f"lib{name}.so")]
        files[0].write_text(header(interface, repr(function).strip("<>"), processor.description))
        files[1].write_bytes(code)
        if not linking.link_library(files[1], files[2], processor):
            (folder / files.pop().name).unlink(missing_ok=True)
        return tuple(file.replace(folder / file.name) for file in files)
