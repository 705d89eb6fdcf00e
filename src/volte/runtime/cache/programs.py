"""Compiled variants on disk.

The *key* covers what is known without the front end: the compiled function with its options, and the
arguments' types. Each entry under it has a *manifest*: the reads that the front end recorded, in order.

    key         jit(f), f's code, (f64[:],)              objects so far: 1 jit(f), 2 f, 3 f's globals, ...
    manifest    (3, "helper", digest)                    adds 7 helper, 8 its code, 9 its globals
                (7, "__code__", digest)
                (9, "SCALE", digest)                     a number, and so a run-time value

A lookup repeats the reads. If every digest agrees, the objects of this process correspond to those of the
one that compiled, and the layout is unpickled with each object replaced by its counterpart. From there on
the entry is a variant like any other: its patterns and guards still decide whether it takes a call.
"""

from __future__ import annotations

import contextlib
import dataclasses
import importlib
import io
import pickle
import re
import sys
import types
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from volte.codegen.kernel import Kernel
from volte.runtime.cache import folder, versions
from volte.runtime.cache.identity import Identity, Unidentifiable, holds_addresses, is_named
from volte.signature import ArrayLeaf, Layout, Source, describe, leaves

SHORT_AXIS = 4
VARIANTS_PER_STAGE = 4
"""The front end specialises on short axes, and less as variants pile up. These two only protect speed."""

_ADDRESS = re.compile(r"inttoptr \(?i64 -?\d")


class Entry(NamedTuple):
    kernel: Kernel
    """Without its text."""
    layout: Layout
    code: tuple[bytes, ...]


class Read(NamedTuple):
    holder: int | tuple[str, bool]
    """The number of an object; or the name of a module that was imported, and whether its globals are meant."""
    name: str
    digest: bytes


class Lookup:
    """The cache, as one call sees it. It is empty if the function or an argument cannot be identified.

    Identifying looks into arbitrary objects, which may raise anything, so every error counts as a miss.
    """

    def __init__(self, function: object, arguments: Iterable[tuple[Any, str, bool]], earlier: int) -> None:
        """Each argument comes with its name, and whether it is static."""
        self._identity = Identity()
        self._key: str | None = None
        self._latest = ""
        if folder.is_on():
            with contextlib.suppress(Exception):
                self._identity.add(function)
                self._identity.note(earlier // VARIANTS_PER_STAGE)
                _add_arguments(self._identity, arguments)
                self._key = versions.key(self._identity.digest())
        self.entries = self._entries()
        """Those whose manifests hold. Each is given once."""

    def _entries(self) -> Iterator[Entry]:
        for name, contents in folder.entries(self._key) if self._key else ():
            entry = None
            with contextlib.suppress(Exception):
                entry = _restore(self._identity.copy(), contents)
            if entry is not None:
                self._latest = name
                yield entry

    def note_use(self) -> None:
        """Of the entry that was given last."""
        folder.note_use(self._latest)

    def store(self, kernel: Kernel, layout: Layout, code: tuple[bytes, ...]) -> None:
        if self._key and not holds_an_address(kernel) and versions.is_as_imported():
            with contextlib.suppress(Exception):
                device = kernel.device and dataclasses.replace(kernel.device, llvm="")
                entry = Entry(dataclasses.replace(kernel, llvm="", device=device), layout, code)
                folder.write(self._key, _preserve(self._identity.copy(), entry))


def holds_an_address(kernel: Kernel) -> bool:
    return bool(kernel.foreign or _ADDRESS.search(kernel.llvm))


def _add_arguments(identity: Identity, arguments: Iterable[tuple[Any, str, bool]]) -> None:
    """Sizes that differ would do no harm, but code made for them could be slower than this call's own."""
    sizes: dict[int, int] = {}
    for value, name, is_static in arguments:
        pattern = describe(value, name, {})
        identity.note(name, is_static)
        identity.add_pattern(pattern)
        for leaf, item in leaves(pattern, value):
            identity.note(leaf)
            if isinstance(leaf, ArrayLeaf):
                identity.note(
                    *(n if n <= SHORT_AXIS else ~sizes.setdefault(n, len(sizes)) for n in item.shape)
                )
            elif is_static:
                identity.add(item)


def _preserve(identity: Identity, entry: Entry) -> bytes:
    manifest = []
    for capture in entry.layout.captures:
        holder = _holder_reference(identity, capture.source.holder)
        identity.meet(capture.source.holder)
        identity.add_pattern(capture.pattern)
        manifest.append(Read(holder, capture.source.name, identity.digest()))
    stream = io.BytesIO()
    pickle.dump(manifest, stream)
    _Pickler(stream, identity).dump(entry)
    return stream.getvalue()


def _restore(identity: Identity, contents: bytes) -> Entry | None:
    stream = io.BytesIO(contents)
    for reference, name, digest in pickle.load(stream):
        holder = identity.objects[reference] if isinstance(reference, int) else _imported(*reference)
        identity.meet(holder)
        identity.add_pattern(describe(Source(holder, name).read(), name, {}))
        if identity.digest() != digest:
            return None
    entry: Entry = _Unpickler(stream, identity).load()
    return entry


def _holder_reference(identity: Identity, holder: Any) -> int | tuple[str, bool]:
    if id(holder) in identity.numbers:
        return identity.numbers[id(holder)]
    reference = (holder["__name__"], True) if type(holder) is dict else (holder.__name__, False)
    if _imported(*reference) is not holder:
        raise Unidentifiable("the front end read from an object that no recorded read leads to")
    return reference


def _imported(name: str, wants_globals: bool) -> Any:
    """Importing one of the user's modules could do anything, so that is left to the front end."""
    module = importlib.import_module(name) if name.startswith("volte.") else sys.modules[name]
    return vars(module) if wants_globals else module


class _Pickler(pickle.Pickler):
    """The user's objects go by number. One that has none would come back unchecked, and is refused."""

    def __init__(self, stream: io.BytesIO, identity: Identity) -> None:
        super().__init__(stream)
        self._numbers = identity.numbers

    def persistent_id(self, value: object) -> int | None:
        return self._numbers.get(id(value))

    def reducer_override(self, value: Any) -> Any:
        kind = type(value)
        if isinstance(value, np.dtype) and value.kind in "biufc" and value.isnative:
            # NumPy's own object, which the native entry recognises soonest.
            return np.dtype, (value.char,)
        if isinstance(value, type | types.FunctionType):
            is_known = is_named(value)
        else:
            is_known = is_named(kind) and kind is not object and not holds_addresses(kind)
        if not is_known or (hasattr(kind, "_evaluate") and not isinstance(value, type)):
            raise Unidentifiable(f"the layout holds a {kind.__name__} that no recorded read leads to")
        return NotImplemented


class _Unpickler(pickle.Unpickler):
    def __init__(self, stream: io.BytesIO, identity: Identity) -> None:
        super().__init__(stream)
        self._objects = identity.objects

    def persistent_load(self, number: int) -> Any:
        return self._objects[number]
