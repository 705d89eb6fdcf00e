"""Deques, counters, memos, `itertools`, `match`, strings and masked integers, against CPython."""

import bisect
import collections
import copy
import dataclasses
import functools
import heapq
import itertools
import types
import warnings

import numpy as np
import pytest
from scipy import linalg
from support import agrees, interpreted, normal, traced

import volte as vt
from volte.analysis.cost import size

PICKS = np.random.default_rng(1).integers(0, 9, 14)
GENE = "GATTACAGTTCA"


def queues(x):
    both, recent = collections.deque([1]), collections.deque(maxlen=3)
    for value in x.tolist():
        (both.appendleft(value) if value % 2 else both.append(value))
        if value > 6:
            both[-1] += both.popleft()
        recent.append(value)
    both.rotate(2)
    return both, recent, sum(recent), both.pop()


def ordered(x):
    kept = [4]
    for value in x.tolist():
        bisect.insort(kept, value)
    return kept, bisect.bisect_left(x, 3, 2), heapq.nlargest(2, kept), heapq.heappushpop(kept, 5)


def counted(x):
    counts = collections.Counter(x.tolist())
    return counts, counts[77], counts.most_common(2), len(counts)


def tools(x):
    items = x.tolist()
    return (
        list(itertools.accumulate(items, max)),
        list(itertools.islice(itertools.cycle(items), 3, 40, 5)),
        list(itertools.permutations(items[:5], 2)),
        list(itertools.combinations_with_replacement(items[:5], 2)),
        list(itertools.zip_longest(items, items[9:], fillvalue=0)),
        list(itertools.chain.from_iterable(range(k) for k in items)),
    )


@functools.cache
def fibonacci(n):
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def remembered(x):
    return fibonacci(60 + int(x[0]))


@dataclasses.dataclass
class Point:
    x: int
    y: int


def matched(x):
    found = []
    for k in range(len(x) - 1):
        match int(x[k]), Point(int(x[k + 1]), k):
            case 0 | 1, _:
                found.append(-1)
            case a, Point(b, y=c) if a < b:
                found.append(b * c)
            case first, *rest:
                found.append(first + len(rest))
    return found


def hashed(x):
    state = 0x811C9DC5
    for value in x.tolist():
        state = ((state ^ value) * 0xC2B2AE3D27D4EB4F - (state << 40)) & 0xFFFFFFFFFF
        state = (state * 25214903917 + 11) % 2**48
    return state


def spelled(x):
    partner, word, letters = {"A": "T", "T": "A", "G": "C", "C": "G"}, "", []
    for k in x:
        word = (partner[GENE[k]] if k % 3 else "-") + word
        letters.append(chr(ord(GENE[k]) + 32))
    return word, ".".join(letters), word.count("A"), "ACGT".index(GENE[x[0]]), f"{word[2:5]}!"


def namespaces(x):
    state = types.SimpleNamespace(total=0, seen=[[1], [2]])
    before = copy.deepcopy(state)
    state.seen[0].append(3)
    for value in x.tolist():
        state.total += value
    return state, before


def set_order(x):
    numbers = {int(a) * 37 - int(b) ** 3 * 8 for a in x for b in x[:5]}
    return list(numbers), list(set(zip(x.tolist(), x[1:].tolist(), strict=False)))


def long_tuples(x):
    items = [value for value in x.tolist() if value % 2]
    return tuple(items), [c[1:] for r in range(len(items) % 3, 4) for c in itertools.combinations(items, r)]


def octets(x):
    message = bytearray(x.astype(np.uint8).tobytes())
    message.append(128)
    message += (8 * len(x)).to_bytes(3, "big") + b"!"
    message[1] ^= 255
    return message, bytes(message[2:5]), int.from_bytes(message[-4:], "little"), message == b"no"


def numerals(x):
    number = int(x[0]) * 9071 + 17
    return (
        [int(digit) for digit in str(number)],
        list(f"{-number:08x}"),
        np.binary_repr(-x[1], 6),
        len(str(number)),
    )


def runs(x):
    return [(key, len(list(group))) for key, group in itertools.groupby(x.tolist(), lambda value: value // 4)]


def unzipped(x):
    places, values = zip(*[(k, value / 2) for k, value in enumerate(x.tolist()) if value > 3])
    return places, sum(values), "#" * len(places), {"a": 1, "b": 2} | {"a": max(values)}


def values_still_to_come(x):
    amounts, seen = {"a": 1, "b": 2, "c": 3}, []
    for name, amount in amounts.items():
        amounts["c"] += amount * int(x[0])
        seen.append((name, amount))
    return seen


def list_or_tuple(x):
    total = 0
    for value in x.tolist():
        for item in [value, 1] if value % 2 else ():
            total += item
    return total


def flags(x):
    views = x, x[::2], x[:1], x.reshape(2, -1), x.reshape(2, -1).T
    return [(view.flags.c_contiguous, view.flags["F_CONTIGUOUS"], view.flags.writeable) for view in views]


@pytest.mark.parametrize(
    "f",
    [
        queues,
        ordered,
        counted,
        tools,
        remembered,
        matched,
        hashed,
        spelled,
        namespaces,
        set_order,
        long_tuples,
        octets,
        numerals,
        runs,
        unzipped,
        values_still_to_come,
        list_or_tuple,
        flags,
    ],
)
def test_it_agrees_with_python(f):
    assert interpreted(f)(PICKS) == f(PICKS)


def test_growing_a_dict_in_the_last_iteration_raises():
    def f(x):
        squares = {int(x[0]): 1}
        for key in squares:
            squares[key + 1] = 2

    with pytest.raises(RuntimeError, match="changed size"):
        interpreted(f)(PICKS)


def test_a_warning_is_given_when_it_is_reached():
    @vt.jit
    def f(n):
        if n > 3:
            warnings.warn(f"{n} is large", FutureWarning, stacklevel=1)
        return n

    with warnings.catch_warnings(action="error"):
        assert f(1) == 1
    with pytest.warns(FutureWarning, match="5 is large"):
        f(5)


def test_a_failed_assertion_of_numpy_raises():
    f = interpreted(lambda x, y: np.testing.assert_allclose(x, y, rtol=1e-3))
    f(PICKS, PICKS * 1.0001)
    with pytest.raises(AssertionError):
        f(PICKS, PICKS * 1.01)


@pytest.mark.parametrize("rule", ["auto", "fd", "scott", "sqrt", "sturges", "rice"])
def test_bins_by_rule(rule):
    x = np.random.default_rng(2).normal(size=30) ** 3
    np.testing.assert_allclose(
        interpreted(lambda x: np.histogram_bin_edges(x, rule))(x), np.histogram_bin_edges(x, rule)
    )


def test_the_bits_of_floats():
    def f(x):
        halved = (x.view(np.int64) - (1 << 52)).view(np.float64)
        return halved, x.view(np.uint8), x[3].view(np.uint64), np.frombuffer(x.tobytes(), np.float32)

    agrees(f, np.array([0.0, -0.0, np.inf, 1e-310, np.nan, *range(1, 30)]))


@pytest.mark.parametrize(
    "f",
    [
        lambda x: linalg.solve_banded((2, 1), np.array([x, x**2 - 1, np.cos(x), -x]), np.c_[x, x + 1]),
        lambda x: (linalg.toeplitz(x, x[:5]), linalg.circulant(x), linalg.block_diag(x, np.eye(2))),
        lambda x: (np.polydiv(x, x[:5]), np.emath.sqrt(x), np.real_if_close(x + 1e-20j)),
    ],
)
def test_conveniences(f):
    agrees(f, normal(9), compiler=interpreted)


def test_a_small_determinant_writes_no_loop_out():
    def f(a, n):
        found = []
        for k in range(n):
            found.append(np.linalg.det(a + k))
        return found

    assert size(traced(f, normal(3, 3), 5).body) == size(traced(f, normal(3, 3), 9).body)
