"""What all object code depends on. It is part of every key, so another version's entries are never seen."""

from __future__ import annotations

import functools
import hashlib
import importlib.machinery
import os
import sys
from collections.abc import Iterator

import numpy as np

from volte.runtime.cache import folder
from volte.runtime.processor import host_processor

_PACKAGE = os.path.dirname(os.path.dirname(os.path.dirname(os.path.abspath(__file__))))
_SETTINGS_THAT_CHANGE_NO_CODE = ("VOLTE_CACHE", "VOLTE_THREADS")


def key(subject: bytes) -> str:
    settings = sorted(
        (name, value)
        for name, value in os.environ.items()
        if name.startswith("VOLTE_") and not name.startswith(_SETTINGS_THAT_CHANGE_NO_CODE)
    )
    return hashlib.sha256(_versions() + ascii(settings).encode() + subject).hexdigest()[: folder.NAME_DIGITS]


def is_as_imported() -> bool:
    """Whether Volte's files are unchanged. After an upgrade, a running process is a mixture of two versions."""
    return bool(_STAMPS_AT_IMPORT) and _stamps() == _STAMPS_AT_IMPORT


@functools.cache
def _versions() -> bytes:
    import llvmlite
    import llvmlite.binding as llvm

    versions = (
        sys.version,
        sys.flags.optimize,
        np.__version__,
        llvmlite.__version__,
        llvm.llvm_version_info,
        _installation("scipy"),
        host_processor(),
    )
    digest = hashlib.sha256(ascii(versions).encode())
    for path, *_ in _STAMPS_AT_IMPORT:
        with open(path, "rb") as file:
            digest.update(os.fsencode(path.removeprefix(_PACKAGE)) + hashlib.sha256(file.read()).digest())
    return digest.digest()


def _installation(package: str) -> tuple[str, int] | None:
    """Stands for the version of a package that is too slow to import."""
    found = importlib.machinery.PathFinder.find_spec(package)
    return (found.origin, os.stat(found.origin).st_mtime_ns) if found and found.origin else None


def _sources(path: str) -> Iterator[os.DirEntry[str]]:
    with os.scandir(path) as listed:
        for entry in listed:
            if entry.name.endswith((".py", ".ll")) and entry.is_file():
                yield entry
            elif entry.name != "__pycache__" and entry.is_dir():
                yield from _sources(entry.path)


def _stamps() -> list[tuple[str, int, int]]:
    try:
        return sorted(
            (file.path, file.stat().st_size, file.stat().st_mtime_ns) for file in _sources(_PACKAGE)
        )
    except OSError:
        return []


_STAMPS_AT_IMPORT = _stamps()
