"""What code generation hands to the runtime, and what generated code may call.

A kernel is `i32 @symbol(ptr %context, ptr %parameters, ptr %outputs)`; `volte.signature` lays out the
two blocks. It returns 0, or a non-zero status at once when a check or a runtime call fails: the
context owns every allocation, so there is nothing to unwind.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

import numpy as np

from volte.errors import MOST_REPORTED_VALUES as MOST_REPORTED_VALUES
from volte.errors import Failure, Location

FAILED = 1
"""The context holds the error."""
GUARD_FAILED = 2
"""The arguments do not suit this variant. Nothing has been allocated or written."""

STACK_FLOOR_SLOT = 1
"""The word of the context that holds what `volte_find_stack_floor` gave, or zero."""
WORK_SLOT = 2
"""The word of the context in which generated code counts its work since the last `volte_poll`."""

RUNTIME_DECLARATIONS = """
; A block of at least this many bytes, aligned to 64, or null with a MemoryError recorded.
; The size is unsigned, and may be zero or absurd.
declare noalias ptr @volte_allocate(ptr, i64)
; As `realloc`: (context, block or null, bytes).
declare noalias ptr @volte_resize(ptr, ptr, i64)
; (context, block or null). Any thread of the call may release any block of the call.
declare void @volte_release(ptr, ptr)
; (context, number of the failure site, its values in 8-byte slots, how many).
declare void @volte_fail(ptr, i64, ptr, i64) cold
; Whether the call may go on (0), or was interrupted or has failed in another thread. It resets the count of work.
declare i32 @volte_poll(ptr) cold nounwind memory(argmem: readwrite, inaccessiblemem: readwrite)
; The number of threads that `set_threads` asked for.
declare i64 @volte_threads(ptr)
; (context, task, environment, chunks) runs `i32 task(context, environment, i64 chunk)` for every chunk,
; giving each thread a context of its own, and returns 0 or the status of a task that failed.
declare i32 @volte_parallel(ptr, ptr, ptr, i64)
"""


@dataclass(frozen=True, slots=True)
class Target:
    """What code generation must know about the processor."""

    vector_bytes: int
    fused_multiply_add: bool
    device: str = "cpu"
    """With "cuda", the processor only launches kernels, and the arrays are on a GPU."""

    @property
    def has_avx512(self) -> bool:
        """Masked stores, gathers and scatters are cheap only there."""
        return self.vector_bytes == 64


@dataclass(frozen=True, slots=True)
class FailureSite:
    failure: Failure
    dtypes: tuple[np.dtype[Any], ...]
    """Of the values that fill in the message."""
    location: Location | None


@dataclass(frozen=True, slots=True)
class DeviceCode:
    """What a kernel needs on the GPU. It names entries and tables by their positions."""

    llvm: str
    entries: tuple[str, ...]
    tables: tuple[bytes, ...]
    needs_scratch: bool
    """Whether threads allocate."""


@dataclass(frozen=True, slots=True)
class Kernel:
    symbol: str
    llvm: str
    """A whole module, with no target triple or data layout."""
    sites: tuple[FailureSite, ...]
    foreign: tuple[object, ...] = ()
    """The `ctypes` functions that the code calls by address. They must outlive it, and tie it to this process."""
    device: DeviceCode | None = None
