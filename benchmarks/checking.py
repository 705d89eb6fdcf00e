"""Compares results, which may be nested, from different libraries."""

import numpy as np

# Parties sum in different orders, and rounding errors build up over a long simulation.
TOLERANCE_BY_BITS = {32: 2e-3, 64: 1e-8}


class WrongResult(Exception):
    pass


def leaves(tree):
    if isinstance(tree, dict):
        tree = [tree[key] for key in sorted(tree)]
    if isinstance(tree, tuple | list):
        return [leaf for item in tree for leaf in leaves(item)]
    return [] if tree is None else [np.asarray(tree.cpu() if hasattr(tree, "cpu") else tree)]


def identical(first, second):
    return all(map(np.array_equal, leaves(first), leaves(second)))


def check(got, want, what):
    """Raises `WrongResult` unless integers are equal and floats are close in the Euclidean norm."""
    got, want = leaves(got), leaves(want)
    if len(got) != len(want):
        raise WrongResult(f"{what}: {len(got)} values instead of {len(want)}")
    for position, (mine, theirs) in enumerate(zip(got, want)):
        if fault := difference(mine, theirs):
            raise WrongResult(f"{what}: value {position} {fault}")


def difference(got, want):
    if got.shape != want.shape:
        return f"has shape {got.shape} instead of {want.shape}"
    if want.dtype.kind not in "fc":
        wrong = np.count_nonzero(got != want)
        return f"differs in {wrong} of {want.size} elements" if wrong else None
    finite = np.isfinite(want)
    if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
        return "differs in its infinities or NaNs"
    error, size = np.linalg.norm(got[finite] - want[finite]), np.linalg.norm(want[finite])
    if error <= TOLERANCE_BY_BITS[np.finfo(want.dtype).bits] * size:
        return None
    return f"is off by {error:.3g}, in a norm of {size:.3g}"
