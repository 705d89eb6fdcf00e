"""What passes and transforms have to say about the user's lines. It is kept only while `explain` listens."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from volte.errors import Location

Note = tuple[Location, str]
FUSED = "fused into its readers, with no temporary"

_listening: ContextVar[list[Note] | None] = ContextVar("notes", default=None)


def note(location: Location | None, text: str) -> None:
    if location is not None and (notes := _listening.get()) is not None:
        notes.append((location, text))


@contextlib.contextmanager
def listening() -> Iterator[list[Note]]:
    notes: list[Note] = []
    token = _listening.set(notes)
    try:
        yield notes
    finally:
        _listening.reset(token)
