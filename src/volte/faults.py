"""Tells a fault of the compiler from an error of the user's, and says how to report it.

A bare `KeyError` from a pass would look like one that the function raised, and the caller might even catch it.
"""

from __future__ import annotations

import contextlib
import dis
import platform
import sys
import traceback
from collections.abc import Iterator
from types import FrameType

from volte.errors import CompileError, Location

_PASSED_ON = (CompileError, ImportError, MemoryError, OSError, Warning)
"""These speak of the user's program, machine or settings, wherever they are raised."""
_REFUSALS = (TypeError, ValueError, RuntimeError)
"""What Volte raises itself for a bad option or setting."""


class InternalError(RuntimeError):
    """Not a `CompileError`, since nothing is wrong with the program."""

    def __str__(self) -> str:
        versions = ", ".join(f"{name} {_version(name)}" for name in ("volte", "numpy", "llvmlite"))
        return (
            f"internal error in Volte: {self.args[0]}\n"
            "This is a fault in the compiler, not in your program. Please report it on the issue tracker of the "
            "repository that you got Volte from, with the function, the types and shapes of its arguments, and "
            f"this whole traceback.\nVersions: {versions}, Python {platform.python_version()}, on {platform.machine()}"
        )


def _version(name: str) -> str:
    # Not at the top, since it is slow to import.
    import importlib.metadata

    try:
        return importlib.metadata.version(name)
    except importlib.metadata.PackageNotFoundError:
        return "(not installed)"


@contextlib.contextmanager
def reporting_faults() -> Iterator[None]:
    try:
        yield
    except (InternalError, *_PASSED_ON):
        raise
    except RecursionError as error:
        raise CompileError(
            "this function is nested too deeply to compile",
            "split long chains of operators, conditions or calls into several statements, or use a loop",
            _location(error),
        ) from None
    except Exception as error:
        if _is_meant(error):
            raise
        summary = "".join(traceback.format_exception_only(error)).strip()
        location = _location(error)
        raise InternalError(f"{summary}\n{location.traceback()}" if location else summary) from error


def locate(error: Exception, location: Location | None) -> None:
    """Remember the user's line, in case this turns out to be a fault. The innermost line stays."""
    vars(error).setdefault("_volte_location", location)


def _location(error: Exception) -> Location | None:
    location: Location | None = vars(error).get("_volte_location")
    return location


def _is_meant(error: Exception) -> bool:
    """Whether the user's own code raised it, as a property or a signal handler may, or a check of an option did."""
    last = error.__traceback__
    assert last is not None
    if any(_is_users(frame) for frame, _ in traceback.walk_tb(last)):
        return True
    while last.tb_next:
        last = last.tb_next
    is_raise = last.tb_frame.f_code.co_code[last.tb_lasti] == dis.opmap["RAISE_VARARGS"]
    is_refusal = isinstance(error, _REFUSALS) and not isinstance(error, NotImplementedError)
    return is_raise and is_refusal and _package(last.tb_frame) == "volte"


def _is_users(frame: FrameType) -> bool:
    package = _package(frame)
    return package not in ("volte", "numpy", "llvmlite") and package not in sys.stdlib_module_names


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]
