"""Runs LLVM on several threads at once.

llvmlite takes one lock around every call, to protect LLVM's global context. Modules that each have a
context and a target machine of their own share nothing, so the two long calls may skip it. Any other user
of llvmlite in the process, such as Numba, keeps the lock. If llvmlite's private names change, the lock
simply stays, and the threads take turns.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Result = TypeVar("Result")

LONG_CALLS = ("LLVMPY_RunNewModulePassManager", "LLVMPY_TargetMachineEmitToMemory")

_exempt: set[int] = set()


class _LockForOthers:
    def __init__(self, lock: Any) -> None:
        self._lock = lock

    def __enter__(self) -> None:
        if threading.get_ident() not in _exempt:
            self._lock.__enter__()

    def __exit__(self, *error: object) -> None:
        if threading.get_ident() not in _exempt:
            self._lock.__exit__(*error)


def side_by_side(jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """The jobs' results. None is still running when this returns or raises."""
    _exempt_long_calls()
    pending = list(enumerate(jobs))
    results: dict[int, Result] = {}
    errors: list[BaseException] = []

    def work() -> None:
        _exempt.add(threading.get_ident())
        try:
            while (taken := _take(pending)) is not None:
                results[taken[0]] = taken[1]()
        except BaseException as error:
            errors.append(error)
        finally:
            _exempt.discard(threading.get_ident())

    # This thread works too, so the jobs are done even where no other can be started.
    finished = []
    with contextlib.suppress(RuntimeError):
        for _ in jobs[1:]:
            finished.append(_start(work))
    work()
    for event in finished:
        # The caller frees what the jobs use, so Ctrl-C has to wait for them.
        while not event.is_set():
            try:
                event.wait()
            except BaseException as error:
                errors.append(error)
    if errors:
        raise errors[0]
    return [results[number] for number in range(len(jobs))]


def _take(pending: list[Result]) -> Result | None:
    try:
        return pending.pop()
    except IndexError:
        return None


def _start(work: Callable[[], None]) -> threading.Event:
    finished = threading.Event()

    def run() -> None:
        try:
            work()
        finally:
            finished.set()

    threading.Thread(target=run, name="volte-compile").start()
    return finished


@functools.cache
def _exempt_long_calls() -> None:
    from llvmlite.binding import ffi

    for name in LONG_CALLS:
        with contextlib.suppress(AttributeError):
            function = getattr(ffi.lib, name)
            function._lock = _LockForOthers(function._lock)
