"""Takes an operation to Dask's workers, and sees that it means there what it means here.

A worker compiles from source, so the source of whatever goes by value goes along. What goes by reference reads the
worker's own globals, on which the answer and the halo may hang, so each task compares them with the caller's.
"""

from __future__ import annotations

import functools
import hashlib
import io
import linecache
import marshal
import os
import pickle
import types
import uuid
import weakref
from collections.abc import Mapping, Sequence
from typing import Any

import cloudpickle
import distributed
import numpy as np
from distributed.comm import get_address_host
from distributed.utils import sync

from volte.api.compiled import Compiled
from volte.api.custom_derivatives import Custom
from volte.interop.outlines import stand_in
from volte.interop.trees import is_plain
from volte.runtime import binding, set_threads
from volte.runtime.native.pool import MOST_THREADS
from volte.runtime.threads import usable_processors
from volte.signature import Layout, entries, is_generator

_layouts: weakref.WeakKeyDictionary[Compiled, Layout] = weakref.WeakKeyDictionary()


class Job:
    """One call, with the chunks left open. Later changes to its other arguments do not reach it."""

    def __init__(self, operation: Compiled, leaves: Sequence[Any], chunked: Sequence[int]) -> None:
        self.name = f"{operation._name.strip('<>')}-{uuid.uuid4().hex}"
        self._types = {k: (leaves[k].shape, leaves[k].dtype) for k in chunked}
        self._constants = [
            None if k in chunked else leaf.copy() if isinstance(leaf, np.ndarray) else leaf
            for k, leaf in enumerate(leaves)
        ]
        self._globals = _globals(operation, self.examples())
        self._code = _pickled(operation)

    def examples(self) -> list[Any]:
        return self._leaves([stand_in(*type) for type in self._types.values()])

    def _leaves(self, chunks: Sequence[Any]) -> list[Any]:
        given = dict(zip(self._types, chunks, strict=True))
        return [given.get(k, constant) for k, constant in enumerate(self._constants)]

    def run(self, *chunks: Any) -> Any:
        _share_cores(self.name)
        operation = _unpickled(self._code)
        if (found := _globals(operation, self.examples())) != self._globals:
            names = sorted({name for name, _ in set(found) ^ set(self._globals)})
            raise RuntimeError(
                f"`{operation._name}` reads {', '.join(f'`{name}`' for name in names)}, whose value in this task is "
                "not what it was at the call. Pass it as an argument, and give workers the same code."
            )
        return operation(*self._leaves(chunks))


def _globals(operation: Compiled, examples: Sequence[Any]) -> list[tuple[str, str]]:
    """The name and a digest of each global, cell, attribute and piece of code that the operation reads."""
    layout = _layouts.get(operation)
    if layout is None or binding.match_call(layout, tuple(examples)) is None:
        layout = _layouts[operation] = operation._trace(tuple(examples), {}, 0).layout
    return [(capture.source.name, _digest(capture.source.read())) for capture in layout.captures]


def _digest(value: Any) -> str:
    """Alike in every process."""
    parts: Sequence[Any] = ()
    if isinstance(value, np.ndarray):
        parts = value.shape, value.dtype.str, hashlib.sha256(np.ascontiguousarray(value).data).hexdigest()
    elif is_plain(value) or isinstance(value, str | bytes | slice | range | np.dtype):
        parts = (value,)
    elif isinstance(value, types.CodeType):
        parts = value.co_code, value.co_names, _digest(value.co_consts)
    elif is_generator(type(value)):
        raise TypeError(
            "a random generator cannot be shared between chunks: draw first, and pass the numbers in"
        )
    elif found := entries(value):
        parts = [*map(_digest, found[0]), *map(_digest, found[1])]
    return hashlib.sha256(repr((type(value).__name__, parts)).encode()).hexdigest()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.sources: dict[str, list[str]] = {}

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, Compiled | Custom) and value.__module__ == "__main__":
            # It may have taken its function's name, under which a worker has nothing.
            return object.__reduce_ex__(value, 2)
        if isinstance(value, types.CodeType):
            self.sources[value.co_filename] = linecache.getlines(value.co_filename)
            # `cloudpickle` would drop the file's name.
            return marshal.loads, (marshal.dumps(value),)
        return super().reducer_override(value)


def _pickled(operation: Compiled) -> bytes:
    pickler = _Pickler(file := io.BytesIO())
    pickler.dump(operation)
    return pickle.dumps((pickler.sources, file.getvalue()))


@functools.lru_cache(maxsize=16)
def _unpickled(code: bytes) -> Compiled:
    sources: Mapping[str, list[str]]
    sources, pickled = pickle.loads(code)
    for name, lines in sources.items():
        if lines and linecache.getlines(name) != lines:
            # Without a time of modification, the entry is never compared with a file.
            linecache.cache[name] = (sum(map(len, lines)), None, lines, name)
    operation: Compiled = pickle.loads(pickled)
    return operation


@functools.lru_cache(maxsize=16)
def _share_cores(job: str) -> None:
    """Once for each job, since workers come and go: each task that this host may run gets its share of the cores."""
    try:
        worker = distributed.get_worker()
    except ValueError:
        return
    # Workers in the caller's own process share its pool already.
    if os.environ.get("VOLTE_THREADS", "").strip() or worker.address.startswith("inproc"):
        return
    counts, host = sync(worker.loop, worker.scheduler.ncores), get_address_host(worker.address)
    tasks = sum(count for address, count in counts.items() if get_address_host(address) == host)
    set_threads(min(max(1, usable_processors() // max(tasks, 1)), MOST_THREADS))
