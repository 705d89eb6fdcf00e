"""Basic, integer-array and boolean indexing, read and written."""

import numpy as np
import pytest
from support import agrees, interpreted, normal, traced

import volte as vt
from volte.ir import nodes


def same(f, *args):
    agrees(f, *args, compiler=interpreted)


def random_key(rng, shape):
    parts = []
    for size in shape[: rng.integers(1, len(shape) + 1)]:
        bounds = [None if rng.random() < 0.3 else int(rng.integers(-size - 2, size + 2)) for _ in range(2)]
        choices = [
            int(rng.integers(-size, size + (rng.random() < 0.1))),
            slice(*bounds, [None, 2, -1, -2][rng.integers(4)]),
            rng.integers(-size, size, [(2,), (1,), (3, 1), ()][rng.integers(4)]),
            rng.integers(size, size=2).tolist(),
            rng.random(size) < 0.4,
        ]
        parts.append(choices[rng.integers(len(choices))])
    for extra in (None, Ellipsis, True):
        if rng.random() < 0.2:
            parts.insert(rng.integers(len(parts) + 1), extra)
    return tuple(parts)


def read_and_write(a, key):
    picked = a[key] + 1
    a[key] = picked * 2
    a[key] -= 0.5
    return picked


@pytest.mark.parametrize("seed", range(8))
def test_every_mix_of_indices(seed):
    rng = np.random.default_rng(seed)
    for _ in range(12):
        same(read_and_write, normal(5, 3, 6), random_key(rng, (5, 3, 6)))


def transform(a):
    a[a > 0] = np.sqrt(a[a > 0]) + np.where(a[a > 0] > 1, 1, a[a > 0])


def augment(a):
    mask = a < 0.3
    a[mask] += 2
    a[~mask] *= a[~mask]


def rows(a):
    keep = a[:, 0] > 0
    a[keep] = a[keep] * a[keep, :1] + a[0]


def look_up(a):
    """The index is in bounds only where the mask holds."""
    table, index = np.arange(3.0), (a * 4).astype(int)
    inside = (index >= 0) & (index < 3)
    a[inside] = table[index[inside]]


def earlier_values(a):
    mask = a > 0
    before = a[mask]
    a[0] = 9
    mask[1] = True
    a[a < 0] = 1
    return before, a[mask]


def reverse(a):
    a[a > 0] = a[a > 0][::-1]


def mismatch(a):
    a[a > 0] = a[a > 0.5]


MASKED = [
    transform,
    augment,
    rows,
    look_up,
    earlier_values,
    reverse,
    mismatch,
    lambda a: (a[a > 0].mean(), a[a > 0].max(), (a[a > 0] ** 2).sum(), a[a[:, 0] > 0].sum(axis=0)),
    lambda a: a[a > 9].max(),
    lambda a: a[a[0] > 0],
    lambda a: a[:, a[0] > 0][a[:, 0] > 0, ::-1],
    lambda a: (a[a[0, 0] > 0], a[1, False], a[..., True]),
    lambda a: a[:0][a[:0] > 0],
]


@pytest.mark.parametrize("f", MASKED)
def test_masks(f):
    same(f, normal(6, 7))


@pytest.mark.parametrize("f", [transform, augment, rows, lambda a: (a[a > 0] ** 2).sum()])
def test_masked_work_is_not_compacted(f):
    ops = list(traced(f, normal(6, 7)).body.walk())
    assert not any(isinstance(op, nodes.Loop) for op in ops)
    assert all(op.unique for op in ops if isinstance(op, nodes.Scatter))


def test_flat_indices_are_not_checked_for_overflow_in_their_loop():
    def f(a, rows, width):
        for i in range(rows):
            for j in range(width):
                a[i * width + j] += 1

    ops = traced(f, normal(42), 6, 7).body.walk()
    assert not any(isinstance(op, nodes.Apply) and op.name.endswith("overflows") for op in ops)
    compiled = vt.jit(lambda n, scale: sum(i * scale for i in range(n)))
    assert [compiled(3, scale) for scale in (2, -2, 2**40)] == [6, -6, 3 * 2**40]
    with pytest.raises(OverflowError):
        compiled(3, 2**62)


def test_gradient_through_masks():
    def f(a):
        a[a > 0] = np.log(a[a > 0])
        return a[a < -0.1].sum() + (a[a > -1][::2] ** 2).sum()

    a, step = normal(9), 1e-6
    want = [(f(a + step * e) - f(a - step * e)) / (2 * step) for e in np.eye(9)]
    np.testing.assert_allclose(interpreted(vt.grad(f))(a), want, rtol=1e-6, atol=1e-8)
