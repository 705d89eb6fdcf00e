"""How many threads parallel loops use. Choosing a number compiles nothing and starts no thread."""

from __future__ import annotations

import math
import operator
import os
from pathlib import Path

from volte.runtime.native.pool import MOST_THREADS, Pool
from volte.runtime.toolchain import COMPILE_LOCK

_chosen: int | None = None
_pool: Pool | None = None


def set_threads(n: int) -> None:
    """Use `n` threads, the caller included, in calls that start from now on."""
    global _chosen
    if isinstance(n, bool) or not hasattr(n, "__index__"):
        raise TypeError(f"the number of threads must be an integer, not {type(n).__name__}")
    if not 1 <= operator.index(n) <= MOST_THREADS:
        raise ValueError(f"the number of threads must be from 1 to {MOST_THREADS}, not {n}")
    with COMPILE_LOCK:
        _chosen = operator.index(n)
        if _pool is not None:
            _pool.threads = _chosen


def thread_count() -> int:
    return _chosen or _from_environment() or min(usable_processors(), MOST_THREADS)


def publish_threads(pool: Pool) -> None:
    """Tells the newly compiled pool the number, now and whenever it changes."""
    global _pool
    _pool = pool
    set_threads(thread_count())


def usable_processors(root: Path = Path("/")) -> int:
    """The CPUs that this process may run on, or fewer if its control groups ration its time."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return min([allowed, *(math.ceil(quota) for quota in _quotas(root))])


def _from_environment() -> int | None:
    text = os.environ.get("VOLTE_THREADS", "").strip()
    if text and not (text.isdecimal() and 1 <= int(text) <= MOST_THREADS):
        raise ValueError(f"VOLTE_THREADS must be a whole number from 1 to {MOST_THREADS}, not {text!r}")
    return int(text) if text else None


def _quotas(root: Path) -> list[float]:
    """The limits, in CPUs, of this process's control groups and their ancestors, in both cgroup versions."""
    quotas = []
    for line in _read(root / "proc/self/cgroup").splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers and "cpu" not in controllers.split(","):
            continue
        mount = root / "sys/fs/cgroup" / ("cpu" if controllers else "")
        names = ("cpu.cfs_quota_us", "cpu.cfs_period_us") if controllers else ("cpu.max",)
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            words = " ".join(_read(mount / folder / name) for name in names).split()
            if len(words) == 2 and all(word.isdecimal() and int(word) > 0 for word in words):
                quotas.append(int(words[0]) / int(words[1]))
    return quotas


def _read(path: Path) -> str:
    try:
        return path.read_text(errors="replace")
    except OSError:
        return ""
