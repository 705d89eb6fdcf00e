"""The order in which CPython loops over a set of integers, or of tuples of them.

It follows from the order of insertion, if members were only ever added one at a time. So the insertions are made
again, in a table that is probed and grown as CPython's is.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.library import core

_MODULUS = 2**61 - 1
_PRIMES = np.uint64(11400714785074694791), np.uint64(14029467366897019727), np.uint64(2870177450012600261)
_LINEAR_PROBES = 9


def _hash(key: Any) -> Any:
    if isinstance(key, tuple):
        total = _PRIMES[2]
        for part in key:
            total += _hash(part) * _PRIMES[1]
            total = (total << 31 | total >> 33) * _PRIMES[0]
        total += np.uint64(len(key)) ^ _PRIMES[2] ^ 3527539
        return np.uint64(1546275796) if total == 2**64 - 1 else total
    if not isinstance(key, int | np.integer):
        refuse()
    if isinstance(key, np.uint64):
        return key % _MODULUS
    reduced = np.fmod(np.int64(int(key)), _MODULUS)
    return core.cast(np.int64(-2) if reduced == -1 else reduced, np.uint64)


def refuse() -> None:
    core.refuse(
        "the order of this set is Python's own, and cannot be compiled", "loop over `sorted(...)` of it"
    )


def _insert(table: Any, entry: Any, code: Any) -> None:
    mask, perturbation = len(table) - 1, code
    start = place = core.cast(code, np.int64) & mask
    while table[place] >= 0:
        place += 1
        if place > start + _LINEAR_PROBES or start + _LINEAR_PROBES > mask:
            perturbation >>= 5
            start = place = (start * 5 + 1 + core.cast(perturbation, np.int64)) & mask
    table[place] = entry


def positions(members: Any) -> Any:
    """Those in the list of members, in the order of the loop."""
    codes, table = np.array([_hash(member) for member in members], np.uint64), np.full(8, -1)
    for entry in range(len(codes)):
        _insert(table, entry, codes[entry])
        if (entry + 1) * 5 >= (len(table) - 1) * 3:
            older, table = table, np.full(1 << ((entry + 1) * (2 if entry >= 50_000 else 4)).bit_length(), -1)
            for earlier in older:
                if earlier >= 0:
                    _insert(table, earlier, codes[earlier])
    return table[table >= 0]
