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


def reversed_bits(x):
    width = int(x.max())
    return [
        (int(format(k, f"0{width}b")[::-1], 2), int(bin(k)[2:].zfill(width)[::-1], 2), int(f"{k:b}"[::-1], 2))
        for k in range(len(x))
    ]


def test_bits_are_reversed_as_text():
    agrees(reversed_bits, np.full(70, 5), compiler=interpreted)


def test_a_format_is_computed(capsys):
    def show(x):
        text = f"{x[1]:{int(x[0])}.{int(x[1])}f}|{2.5:{int(x[0])}}|{x[0]}"
        print(text)
        return text

    x = np.array([9.0, 2.125])
    assert vt.jit(show)(x) == show(x)
    assert len(set(capsys.readouterr().out.splitlines())) == 1


class Doubled:
    """Gives copies, so an update in place reaches it only by being assigned back."""

    def __init__(self, half):
        self.half = half

    def __getitem__(self, key):
        return 2 * self.half[key]

    def __setitem__(self, key, value):
        self.half[key] = value / 2

    @property
    def whole(self):
        return 2 * self.half

    @whole.setter
    def whole(self, value):
        self.half[...] = value / 2


def updated(a):
    a.flat[:: len(a) + 1] -= 1
    doubled = Doubled(a)
    doubled[1:] += 3
    doubled.whole *= 5


def test_an_updated_copy_is_assigned_back():
    agrees(updated, np.ones((5, 5)), compiler=interpreted)


def test_jit_is_called_in_compiled_code():
    agrees(lambda x: vt.jit(np.sin)(x) + vt.jit(exact=True)(lambda y: y * x)(2.0), 1.0)
