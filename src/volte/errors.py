"""Source positions, and the errors that users see."""

from __future__ import annotations

import linecache
from dataclasses import dataclass, replace

MOST_REPORTED_VALUES = 16
"""Of one failed check."""


@dataclass(frozen=True, slots=True)
class Location:
    """A line of the user's source, and the chain of calls that led to it."""

    file: str
    line: int
    function: str
    caller: Location | None = None

    @property
    def text(self) -> str:
        return linecache.getline(self.file, self.line).strip()

    def called_from(self, caller: Location | None) -> Location:
        """The same chain, continued beyond its outermost call."""
        return replace(self, caller=self.caller.called_from(caller) if self.caller else caller)

    def traceback(self) -> str:
        """The call chain, outermost first, laid out as Python lays out its own."""
        entries = []
        location: Location | None = self
        while location is not None:
            heading = f'  File "{location.file}", line {location.line}, in {location.function}'
            entries.append(f"{heading}\n    {location.text}" if location.text else heading)
            location = location.caller
        return "\n".join(reversed(entries))


class CompileError(Exception):
    """The function cannot be compiled so that it means what it means in Python. Nothing has run."""

    __module__ = "volte"

    def __init__(self, cause: str, remedy: str = "", location: Location | None = None) -> None:
        super().__init__(cause, remedy, location)
        self._cause = cause
        self._remedy = remedy
        self._location = location

    def _locate(self, location: Location | None) -> None:
        """Supply the line, unless code nearer to the fault already has."""
        self._location = self._location or location

    def __str__(self) -> str:
        where = self._location.traceback() if self._location else ""
        remedy = f"Remedy: {self._remedy}" if self._remedy else ""
        return "\n".join(part for part in (self._cause, where, remedy) if part)


class NoSolution(ValueError):
    """An inverse found no input that gives the requested output."""

    __module__ = "volte"


class GuardFailed(Exception):
    """The arguments break an assumption of one compiled variant, so another must take the call."""


@dataclass(frozen=True, slots=True)
class Failure:
    """What a failed run-time check raises. `message` is a `str.format` template over the check's values."""

    error: type[BaseException]
    message: str = ""

    def exception(self, values: tuple[object, ...], location: Location | None) -> BaseException:
        error = self.error(self.message.format(*values)) if self.message else self.error()
        if location is not None:
            error.add_note(f"In compiled code:\n{location.traceback()}")
        return error


@dataclass(frozen=True, slots=True)
class FailureInCall(Failure):
    """A failure in a subroutine. Its last value is the trail of `lowering/call_chains.py`."""

    original: Failure | None = None
    lines: tuple[Location | None, ...] = ()
    """Of all the calls in the program, by their digit in a trail."""

    def exception(self, values: tuple[object, ...], location: Location | None) -> BaseException:
        *given, trail = values
        assert isinstance(trail, int) and self.original is not None
        bits = len(self.lines).bit_length()
        digits = (trail >> shift & (1 << bits) - 1 for shift in range(0, 65 - bits, bits))
        for line in (self.lines[digit - 1] for digit in digits if digit):
            location = location.called_from(line) if location else line
        return self.original.exception(tuple(given), location)
