"""What the adapters for SciPy, PyTorch, JAX and Dask are made of. Nothing here is public."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


@contextlib.contextmanager
def needing(extra: str) -> Iterator[None]:
    """Around the imports of an adapter."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f'`volte.{extra}` needs `{error.name}`. In a checkout of Volte, run `pip install ".[{extra}]"`.',
            name=error.name,
        ) from error
