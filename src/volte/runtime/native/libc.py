"""The functions of the C library that the runtime calls, and a lock for short critical sections."""

from __future__ import annotations

import sys

from volte.runtime.dialect import (
    CInt,
    External,
    Record,
    atomic_exchange,
    atomic_load,
    pause,
    store_release,
)

posix_memalign = External("posix_memalign", CInt)
free = External("free", int)
madvise = External("madvise", CInt)
memcpy = External("memcpy", int)
memset = External("memset", int)
sched_yield = External("sched_yield", CInt)
clock_gettime = External("clock_gettime", CInt)
pthread_self = External("pthread_self", int)
usleep = External("usleep", CInt)
pthread_attr_init = External("pthread_attr_init", CInt)
pthread_attr_setstacksize = External("pthread_attr_setstacksize", CInt)
pthread_attr_destroy = External("pthread_attr_destroy", CInt)
pthread_create = External("pthread_create", CInt)
pthread_mutex_init = External("pthread_mutex_init", CInt)
pthread_mutex_lock = External("pthread_mutex_lock", CInt)
pthread_mutex_unlock = External("pthread_mutex_unlock", CInt)
pthread_cond_init = External("pthread_cond_init", CInt)
pthread_cond_wait = External("pthread_cond_wait", CInt)
pthread_cond_signal = External("pthread_cond_signal", CInt)

PTHREAD_OBJECT_BYTES = 64
"""Enough for a mutex, a condition variable or thread attributes on every supported system."""
MADV_HUGEPAGE = 14 if sys.platform == "linux" else 0

SPINS_PER_YIELD = 256


class Lock(Record):
    held: int


def relax(spins: int) -> None:
    """One turn of a busy wait. The awaited thread may need this very core, so offer it now and then."""
    if spins % SPINS_PER_YIELD == SPINS_PER_YIELD - 1:
        sched_yield()
    else:
        pause()


def acquire(lock: Lock) -> None:
    spins = 0
    while atomic_load(lock.held) or atomic_exchange(lock.held, 1):
        relax(spins)
        spins += 1


def unlock(lock: Lock) -> None:
    store_release(lock.held, 0)
