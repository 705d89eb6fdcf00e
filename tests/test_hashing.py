"""Sets, and dicts whose keys are computed at run time."""

import collections
import copy

import numpy as np
import pytest
from support import agrees, interpreted

import volte as vt

KEYS = np.random.default_rng(0).integers(-20, 20, 90)
WEIGHTS = {1: 0.5, 7: 2.0, -3: 4.0}


def totals(keys):
    found = {}
    for k, key in enumerate(keys):
        found[key] = found.get(key, 0.0) + k
    return [(key, found[key]) for key in sorted(found)], list(found.items()), sum(found.values()), len(found)


def toggled(keys):
    found = {}
    for k, key in enumerate(keys):
        if key in found:
            del found[key]
        else:
            found[key] = k
    return found, list(found), type(found) is dict, bool(found)


def pairs(keys):
    counts = collections.defaultdict(int)
    for k in range(1, len(keys)):
        counts[keys[k - 1] % 3, keys[k] % 4] += 1
    return list(counts.items()), dict(counts)


def inverted(keys):
    places = {key: k for k, key in enumerate(keys)}
    other = copy.copy(places)
    return other.pop(keys[0]), places[keys[0]], len(other), len(places)


def missing(keys):
    return {key: 1 for key in keys}[keys.max() + 1]


def weighted(keys):
    return sum(WEIGHTS.get(key, 0.0) for key in keys)


def distinct(keys):
    seen = set()
    for key in keys:
        seen.discard(key + 1)
        seen.add(key)
    return sorted(seen), len({key % 5 for key in keys}), max(seen), 3 in seen


@pytest.mark.parametrize("f", [totals, toggled, pairs, inverted, missing, weighted, distinct])
def test_they_agree_with_python(f):
    agrees(f, KEYS, compiler=interpreted)


def test_machine_code_serves_any_length():
    compiled = vt.jit(toggled)
    for length in (90, 30):
        assert compiled(KEYS[:length]) == toggled(KEYS[:length])


@pytest.mark.parametrize(
    ("f", "cause"),
    [
        (lambda keys: list(set(keys)), "order of a set"),
        (lambda keys: set(keys), "cannot be used here"),
        (lambda keys: print(set(keys)), "cannot be used here"),
        (lambda keys: len(set(keys / 2)), "cannot be in a set"),
        (lambda keys: set(keys) == set(keys), "cannot be compiled"),
        (lambda keys: np.array(set(keys)), "array|here"),
    ],
)
def test_what_would_differ_is_refused(f, cause):
    with pytest.raises(vt.CompileError, match=cause):
        vt.jit(f)(KEYS)
