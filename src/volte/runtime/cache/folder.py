"""The cache's files: `<key>-<tag>.volte`, all in one private folder. A key may have several entries.

An entry holds machine code and a pickle, so whoever can write one can run code as this user. The folder is
therefore checked once it is open, and used only through that descriptor: nobody can swap it meanwhile.

Processes take no locks. An entry appears by a rename, and begins with a digest of its key and contents,
so a reader gets a whole one or none. Its modification time says when it was last used.
"""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
import stat
import sys
from collections.abc import Iterator
from typing import NamedTuple

DEFAULT_MEGABYTES = 256
MOST_ENTRIES = 4096
"""Every lookup lists the folder."""
MOST_ENTRIES_PER_KEY = 32
"""A lookup may have to read them all."""

NAME_DIGITS = 32
# The folder may hold other things too, which must be left alone. Unfinished files age and go like the rest.
_OURS = re.compile(rf"[0-9a-f]{{{NAME_DIGITS}}}-[0-9a-f]{{{NAME_DIGITS}}}\.(volte|partial)")
_DIGEST_BYTES = hashlib.sha256().digest_size


class File(NamedTuple):
    used: int
    name: str
    size: int


def location() -> str:
    if chosen := os.environ.get("VOLTE_CACHE_DIR"):
        return os.path.abspath(os.path.expanduser(chosen))
    caches = os.environ.get("XDG_CACHE_HOME", "")
    if not os.path.isabs(caches):
        caches = os.path.expanduser("~/Library/Caches" if sys.platform == "darwin" else "~/.cache")
    return os.path.join(caches, "volte")


def is_on() -> bool:
    text = os.environ.get("VOLTE_CACHE", "").strip().lower()
    if text not in ("", "on", "1", "off", "0"):
        raise ValueError(f"VOLTE_CACHE must be on or off, not {text!r}")
    return text not in ("off", "0") and most_bytes() > 0


def most_bytes() -> int:
    text = os.environ.get("VOLTE_CACHE_MEGABYTES", "").strip() or str(DEFAULT_MEGABYTES)
    if not re.fullmatch(r"[0-9]+(\.[0-9]*)?", text):
        raise ValueError(f"VOLTE_CACHE_MEGABYTES must be a number, not {text!r}")
    return int(float(text) * 10**6)


def entries(key: str) -> Iterator[tuple[str, bytes]]:
    """The names and contents of the key's intact entries, most recently used first."""
    found: list[File] = []
    with contextlib.suppress(OSError), _opened() as folder:
        found = _files(folder, key)
    for file in found:
        if file.name.endswith(".volte") and (contents := _read(key, file.name)) is not None:
            yield file.name, contents


def note_use(name: str) -> None:
    with contextlib.suppress(OSError), _opened() as folder:
        os.utime(name, dir_fd=folder, follow_symlinks=False)


def write(key: str, contents: bytes) -> None:
    digest = _digest(key, contents)
    if len(digest + contents) > most_bytes():
        return
    unfinished = f"{key}-{os.urandom(NAME_DIGITS // 2).hex()}.partial"
    with contextlib.suppress(OSError), _opened(create=True) as folder:
        try:
            with open(
                os.open(unfinished, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600, dir_fd=folder), "wb"
            ) as file:
                file.write(digest + contents)
            name = f"{key}-{digest.hex()[:NAME_DIGITS]}.volte"
            os.replace(unfinished, name, src_dir_fd=folder, dst_dir_fd=folder)
        finally:
            _remove(folder, unfinished)
        _trim(folder, name)


def listing() -> list[File]:
    """Raises `OSError` if the folder exists and cannot be used."""
    with contextlib.suppress(FileNotFoundError), _opened() as folder:
        return _files(folder)
    return []


def clear() -> None:
    """Raises `OSError` if something that should go has to stay."""
    with contextlib.suppress(FileNotFoundError), _opened() as folder:
        for file in _files(folder):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(file.name, dir_fd=folder)


@contextlib.contextmanager
def _opened(create: bool = False) -> Iterator[int]:
    path = location()
    if not os.path.isabs(path):
        raise FileNotFoundError("this user has no home folder")
    if create:
        os.makedirs(path, 0o700, exist_ok=True)
    folder = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
    try:
        if not _is_private(os.fstat(folder)):
            _warn_once(path)
            raise PermissionError(f"other users can write to {path}")
        yield folder
    finally:
        os.close(folder)


def _is_private(status: os.stat_result) -> bool:
    return status.st_uid == os.geteuid() and not status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


@functools.cache
def _warn_once(path: str) -> None:
    # Not `warnings`, which users turn into errors.
    import logging

    logging.getLogger("volte").warning(
        "Volte is not using its cache, since other users can write to %s. "
        "Run `chmod go-w` on it, or set VOLTE_CACHE_DIR to a folder of your own.",
        path,
    )


def _files(folder: int, key: str = "") -> list[File]:
    """Most recently used first."""
    found = []
    for name in os.listdir(folder):
        if name.startswith(key) and _OURS.fullmatch(name):
            with contextlib.suppress(FileNotFoundError):
                status = os.stat(name, dir_fd=folder, follow_symlinks=False)
                if stat.S_ISREG(status.st_mode):
                    found.append(File(status.st_mtime_ns, name, status.st_size))
    return sorted(found, reverse=True)


def _digest(key: str, contents: bytes) -> bytes:
    return hashlib.sha256(key.encode() + contents).digest()


def _read(key: str, name: str) -> bytes | None:
    with contextlib.suppress(OSError), _opened() as folder:
        with open(os.open(name, os.O_RDONLY | os.O_NOFOLLOW, dir_fd=folder), "rb") as file:
            # It may date from a time when the folder was open to others.
            whole = file.read() if _is_private(os.fstat(file.fileno())) else b""
        if whole[:_DIGEST_BYTES] == _digest(key, whole[_DIGEST_BYTES:]):
            return whole[_DIGEST_BYTES:]
        _remove(folder, name)
    return None


def _trim(folder: int, newest: str) -> None:
    room, places, places_of_key = most_bytes(), MOST_ENTRIES, MOST_ENTRIES_PER_KEY
    for file in sorted(_files(folder), key=lambda file: file.name != newest):
        is_sibling = file.name.startswith(newest[:NAME_DIGITS])
        if file.size > room or not places or (is_sibling and not places_of_key):
            _remove(folder, file.name)
        else:
            room, places, places_of_key = room - file.size, places - 1, places_of_key - is_sibling


def _remove(folder: int, name: str) -> None:
    with contextlib.suppress(OSError):
        os.unlink(name, dir_fd=folder)
