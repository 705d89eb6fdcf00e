"""Loading and calling native code, and what that code calls.

    dispatch     picks or compiles a variant; `binding` and `overlap` are its rules, `planning` its tables
    cache        keeps variants on disk for other processes
    loader       compiles and links kernels, through `toolchain`, for the `processor`
    core         compiles `native`: the allocator, the thread pool and the Python entry
    dialect      the subset of Python that `native` is written in, and `translator` its compiler
    threads      how many threads to use

Importing this package neither imports llvmlite nor compiles anything.
"""

from volte.runtime.dispatch import Dispatcher, Measurement, Program
from volte.runtime.loader import cache_hits, compiles, listing
from volte.runtime.processor import host_target
from volte.runtime.threads import set_threads, thread_count

__all__ = [
    "Dispatcher",
    "Measurement",
    "Program",
    "cache_hits",
    "compiles",
    "host_target",
    "listing",
    "set_threads",
    "thread_count",
]
