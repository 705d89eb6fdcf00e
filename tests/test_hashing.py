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
        (lambda keys: list(set(keys) - {1}), "order of this set"),
        (lambda keys: print(set(keys).copy()), "order of this set"),
        (lambda keys: len(set(keys * 1j)), "cannot be in a set"),
        (lambda keys: np.array(set(keys)), "array|here"),
    ],
)
def test_what_would_differ_is_refused(f, cause):
    with pytest.raises(vt.CompileError, match=cause):
        vt.jit(f)(KEYS)


def a_view_that_is_kept(x):
    table = {"a": x, "b": 2 * x}
    keys, values = table.keys(), table.values()
    table["b"], table["c"] = x + 1, 3.0
    return len(keys), "c" in keys, sum(values), sum(values)


def a_comprehension_that_changes_what_is_to_come(x):
    table = {"a": x, "b": 2 * x}

    def take(value):
        table["b"] += 1
        return value

    return [take(value) for value in table.values()]


def a_numbered_loop_that_changes_what_is_to_come(x):
    table, total = {"a": x, "b": 2 * x}, 0.0
    for k, (_, value) in enumerate(table.items()):
        table["b"] += 1
        total += k * value
    return total


def views_that_are_used_at_once(x):
    table = {"b": x, "a": 2 * x}
    first, second = table.values()
    return (
        (first, second, max(*table.values()), min(table.values()), x in table.values()),
        (np.array(list(table.values())), dict(table.items()), dict(zip(table.keys(), (x, x)))),
        ([table[key] for key in sorted(table.keys())], list(reversed(table.values())), bool(table.keys())),
        (next(iter(table.values())), table.keys() == {"a": 1, "b": 2}.keys(), table.keys() != {"a"}),
    )


@pytest.mark.parametrize(
    "f",
    [
        a_view_that_is_kept,
        a_comprehension_that_changes_what_is_to_come,
        a_numbered_loop_that_changes_what_is_to_come,
        views_that_are_used_at_once,
    ],
)
def test_views_of_a_dict_with_constant_keys_follow_it(f):
    agrees(f, 1.5, compiler=interpreted)


COLLIDING = frozenset([7, 15])


@pytest.mark.parametrize(
    "f",
    [
        lambda keys: list({int(key) * 8 for key in keys}),
        lambda keys: list({(key % 3, key % 2) for key in keys}),
        lambda keys: list(set(keys[:9].astype(np.uint64))),
        lambda keys: (list({7, 15}), [key for key in {7, 1}], [key for key in {keys[0], keys[1], 8}]),
        lambda keys: list({3, *keys[:9], 11}),
    ],
)
def test_a_set_is_looped_over_in_the_order_of_python(f):
    assert interpreted(f)(KEYS) == f(KEYS)


def over_colliding_constants(total):
    for key in {7, 15}:
        total = 2 * total + key
    return total


@pytest.mark.parametrize(
    "f",
    [
        over_colliding_constants,
        lambda x: [key for key in {7, 15}],
        lambda x: [key for _ in range(2) for key in {7, 15}],
        lambda x: list({7, 15, 23}),
        lambda x: list({*COLLIDING}),
    ],
)
def test_a_display_that_python_rebuilds_is_not_looped_over(f):
    with pytest.raises(vt.CompileError, match="order of this set"):
        interpreted(f)(1)


def test_a_set_equals_a_frozenset_or_keys_with_the_same_members():
    def f(x):
        members = {7, x}
        return members == COLLIDING, members != COLLIDING, members == {7: 0, 15: 1}.keys(), members == [7, 15]

    for x in (15, 16):
        assert interpreted(f)(x) == f(x)


def replaces_members(keys):
    members = set(keys)
    for key in members:
        if key < 100:
            members.remove(key)
            members.add(key + 1000)
    return len(members)


def replaces_keys(keys):
    table = dict.fromkeys(keys, 1)
    for key, _ in table.items():
        table[key + 1000] = table.pop(key)
    return len(table)


@pytest.mark.parametrize("f", [replaces_members, replaces_keys])
@pytest.mark.parametrize("count", [1, 9])
def test_a_loop_notices_that_a_key_was_replaced(f, count):
    with pytest.raises(RuntimeError, match="during iteration"):
        interpreted(f)(KEYS[:count])
