"""Notices a change in what a function reads besides the other library's arrays.

A derivative runs the function again, perhaps much later. With other globals it would be another function's.
"""

from __future__ import annotations

import zlib
from collections.abc import Iterable
from typing import Any

import numpy as np

from volte.signature import COMPLEX_NUMBERS, DEEPEST_TREE, Fixed, Source, entries


class Readings:
    """What some globals, cells and attributes held when this was made."""

    def __init__(self, sources: Iterable[Source], of_elements: bool) -> None:
        """Without `of_elements`, only an array's type and shape count."""
        self.sources = list({(id(source.holder), source.name): source for source in sources}.values())
        self._of_elements = of_elements
        self._summaries = [(source, self._summary(source.read())) for source in self.sources]

    def changed(self) -> list[str]:
        return [source.name for source, summary in self._summaries if self._summary(source.read()) != summary]

    def _summary(self, value: Any, depth: int = 0) -> Any:
        if isinstance(value, np.ndarray):
            return value.dtype, value.shape, _checksum(value) if self._of_elements else None
        if type(value) in COMPLEX_NUMBERS or depth > DEEPEST_TREE or (inner := entries(value)) is None:
            return Fixed(value)
        return type(value), Fixed(inner[0]), [self._summary(child, depth + 1) for child in inner[1]]


def _checksum(array: np.ndarray[Any, Any]) -> Any:
    """Of an array that cannot be written, its identity will do, and costs nothing however large it is."""
    owner = array.base if isinstance(array.base, np.ndarray) else array
    if not (array.flags.writeable or owner.flags.writeable):
        return Fixed(array)
    return zlib.crc32(array.ravel("K").data)


def require_unchanged(readings: Readings | None) -> None:
    if readings and (names := readings.changed()):
        raise RuntimeError(
            f"{', '.join(f'`{name}`' for name in names)} changed between a call and its derivative, which runs the "
            "function again. Pass what changes as an argument: a number, a tensor or a JAX array."
        )
