"""Taking dataclasses apart, viewing bytes, and grids of negative size."""

import dataclasses

import numpy as np
import pytest
from support import agrees, interpreted

import volte as vt


@dataclasses.dataclass
class Pair:
    left: object
    right: object


def taken_apart(x):
    pair = Pair(x, [Pair(1.5, (x[0], None)), {"a": x}])
    items, entries = dataclasses.astuple(pair), dataclasses.asdict(pair)
    items[0][0] = 7
    return items, entries


def test_dataclasses_are_copied_all_the_way_down():
    agrees(taken_apart, np.arange(5.0), compiler=interpreted)


@pytest.mark.parametrize(
    ("old", "new"), [("u1", "<u2"), ("i1", "i8"), ("i4", "u1"), ("u8", "i2"), ("?", "u4")]
)
@pytest.mark.parametrize("length", [16, 7])
def test_integers_are_viewed_at_other_widths(old, new, length):
    a = np.random.default_rng(0).integers(-(2**62), 2**62, (2, length)).astype(old)
    agrees(lambda a: a.view(new), a, compiler=interpreted)


@pytest.mark.parametrize(
    "f",
    [
        lambda n: np.tri(n),
        lambda n: np.tri(3, n),
        lambda n: np.ogrid[0:n, 0:3],
        lambda n: np.mgrid[0:n, 0:3],
        lambda n: np.indices((n, 3), sparse=True),
        lambda n: np.indices((n, 3)),
    ],
)
def test_negative_sizes(f):
    agrees(f, -2, compiler=interpreted)


def unpacked(a, offset):
    data = a.T.tobytes()
    words = np.frombuffer(data, "<u4", offset=offset)
    return words, len(data), data[-1], sum(data[::2]), int.from_bytes(data[1:4], "little")


def overwritten(a, offset):
    np.frombuffer(a.tobytes(), np.uint8)[offset] = 1


def counted(a, offset):
    return bin(a[0, offset]).count("1"), np.frombuffer(b"abcdef", np.uint8, 2, offset), "aba".count("a")


@pytest.mark.parametrize("f", [unpacked, overwritten, counted])
@pytest.mark.parametrize("offset", [4, 3])
def test_bytes(f, offset):
    agrees(f, np.arange(-900, 900, 60, dtype=np.int16).reshape(5, 6), offset, compiler=interpreted)


def test_jit_is_called_in_compiled_code():
    agrees(lambda x: vt.jit(np.sin)(x) + vt.jit(exact=True)(lambda y: y * x)(2.0), 1.0)
