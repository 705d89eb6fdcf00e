"""Making, viewing, joining and selecting, compared with NumPy."""

import numpy as np
from library_cases import check, check_raises, check_refused, table
from numpy.lib.stride_tricks import as_strided, sliding_window_view


def written(function, *arguments):
    """The first argument after the function has changed it."""
    function(*arguments)
    return arguments[0]


@table(
    lambda n: (np.zeros((n, 2), order="F"), np.ones(n, np.int8), np.full((2, n), 1.5), np.ndarray((n, 0))),
    lambda v: (
        np.full((2, 7), v),
        np.full_like(v, 2, int),
        np.zeros_like(v, shape=(2, 2)),
        np.ones_like(v, bool),
    ),
    lambda a: (np.array(a, ndmin=3), np.array(a, np.float32, order="F"), a.copy("F"), np.copy(a)),
    lambda a: (np.ascontiguousarray(a.T), np.asfortranarray(a), np.ascontiguousarray(2.0)),
    lambda a: (a.astype(int), a.astype(np.float32, casting="same_kind"), np.astype(a, complex)),
    lambda a, x: (a.item(7), a.item(-1, 2), a.item((1, 1)), np.isscalar(x), np.isscalar(a), np.size(a, 1)),
    lambda a, mask: written(np.copyto, a, a[0] * 2, "same_kind", mask),
    lambda single: written(np.copyto, single, 2.5),
    lambda a: written(lambda m: np.asarray(m).fill(1), a),
    lambda a: written(lambda m: np.array(m).fill(1), a),
    lambda a: written(lambda m: np.ascontiguousarray(m[1:]).fill(1), a),
    lambda n, x: (
        np.arange(n),
        np.arange(1, 9, n),
        np.arange(0, 2, x),
        np.arange(n, dtype=float),
        np.arange(5, 0, -2),
    ),
    lambda n: (np.arange(n, 1), np.arange(stop=n), np.arange(n, dtype=np.uint8), np.arange(n, dtype=complex)),
    lambda n, x: (
        np.linspace(0, x, n),
        np.linspace(0, 1, 1),
        np.linspace(0, 1, 0),
        np.linspace(0, 9, 5, dtype=int),
    ),
    lambda n: (np.linspace(0, 1, n, False, True), np.linspace(2, 3, 1, retstep=True), np.linspace(0, 1j, n)),
    lambda v, n: (np.linspace(v, 2, n), np.linspace(0, v, n, axis=1), np.linspace(np.float32(0), 1, n)),
    lambda n: (
        np.logspace(0, 2, n),
        np.logspace(0, 3, 4, base=2),
        np.geomspace(1, 50, n),
        np.geomspace(-1, -8, 4, False),
    ),
    lambda v, even: (
        np.meshgrid(v, even),
        np.meshgrid(v, even, [1, 2], indexing="ij"),
        np.meshgrid(v, v, sparse=True),
    ),
    lambda n: (
        np.mgrid[:n, 1:5],
        np.mgrid[0:1:5j, 0:1:0.4],
        np.mgrid[:n],
        np.mgrid[0:1:4j],
        np.ogrid[:n, 0:1:3j],
    ),
    lambda n: (
        np.indices((n, 2, 2)),
        np.indices((n, 2), float, True),
        np.fromfunction(lambda i, j: i * j, (n, 2)),
    ),
    lambda a, k: a[np.ix_(k, [True, False, True, False, False, True])],
    lambda v, single: (
        np.r_[0, v, 1:4],
        np.r_[single[0], 1.5],
        np.r_[0:1:3j],
        np.c_[v, v],
        np.c_[single, single[:, 0]],
    ),
    lambda a: (a[np.s_[1:, ::2]], a[np.index_exp[1]]),
    lambda a, k: (np.unravel_index(np.argmax(a), a.shape), np.unravel_index(k, (2, 3), order="F")),
    lambda k: (
        np.ravel_multi_index((k, k), (5, 6)),
        np.ravel_multi_index((k, 9), (2, 3), ("wrap", "clip"), "F"),
    ),
    lambda single: (np.finfo(single.dtype).eps, np.iinfo(np.int16).max, np.finfo(float).tiny),
)
def test_creation(case):
    check(case)


@table(
    lambda cube: (
        cube.transpose(1, 2, 0),
        cube.mT,
        np.moveaxis(cube, 0, -1),
        np.rollaxis(cube, 2),
        np.rollaxis(cube, 0, 3),
    ),
    lambda a: (a.reshape(3, -1, order="F"), a.ravel("F"), a.flatten("F"), a.T.ravel(), np.reshape(a, 30)),
    lambda v, x: (np.atleast_1d(x, v), np.atleast_2d(x, v), np.atleast_3d(x, v, v[None])),
    lambda a, even: (np.broadcast_arrays(a, even, 1), np.broadcast_shapes(a.shape, (2, 1, 1))),
    lambda a: (np.flip(a), np.fliplr(a), np.flipud(a), [np.rot90(a, k) for k in range(-1, 4)]),
    lambda cube, n: np.rot90(cube, n, (2, 0)),
    lambda a, n: (
        sliding_window_view(a, (n, 2)),
        sliding_window_view(a, n, 1),
        sliding_window_view(a, (2, 2), (0, 0)),
    ),
    lambda a, n: (
        np.split(a, n, 1),
        np.array_split(a, n),
        np.split(a, [1, 4, 9]),
        np.hsplit(a, 2),
        np.vsplit(a, [-1]),
    ),
    lambda cube: (np.dsplit(cube, [2]), np.unstack(cube, axis=1), np.squeeze(cube[:1])),
    lambda a: written(lambda m: np.split(m, 2, 1)[1].fill(0), a),
    lambda a: written(lambda m: np.rot90(m)[0].fill(0), a),
    lambda k: (np.trim_zeros(k[1:-1]), np.trim_zeros(k[1:-1], "b"), np.trim_zeros(k * 0)),
    lambda a, n: (
        a.strides,
        as_strided(a, (len(a) - n + 1, n, 6), a.strides[:1] + a.strides),
        as_strided(a, (2, 9)),
    ),
    lambda z, v: (as_strided(z, (3, 2), (32, 0), writeable=False), np.meshgrid(v, v, copy=False)),
    lambda long, rising, k: (
        np.split(long, np.cumsum(k)),
        np.array_split(long, k[2]),
        np.split(long, len(long) // 5),
    ),
    lambda a, n: written(lambda m: np.split(m, n, 1)[1].fill(0), a),
    lambda a, n: (lambda first, second, third: first + second * third)(*np.split(a, n, 1)),
)
def test_views(case):
    check(case)


@table(
    lambda a, table: (
        np.concatenate([a, table], 1),
        np.concatenate((a, table[0]), None),
        np.concatenate([a] * 5),
    ),
    lambda v, nothing: (np.concatenate(([0], v, nothing)), np.concatenate([v, v], dtype=np.float32)),
    lambda v, w: np.concatenate([v[:3], v[3:]], out=w),
    lambda cube: (
        np.concatenate(cube),
        np.concatenate(cube, 1),
        np.stack(cube, 2),
        np.hstack(cube),
        np.dstack(cube),
    ),
    lambda a: (np.vstack(a), np.hstack(a), np.column_stack(a), np.dstack(a)),
    lambda v, z: (np.stack([v, v], -1), np.vstack([z, v[1:]]), np.hstack([v, 1]), np.dstack([v, v])),
    lambda a: (
        np.column_stack([a, a[:, 0]]),
        np.block([[a, a], [a[0], a[1]]]),
        np.block([1, a[0]]),
        np.append(a, 1),
    ),
    lambda a, n: (np.roll(a, n), np.roll(a, -n, 0), np.roll(a, (1, 20), (0, 1)), np.roll(a, 1, (0, 1))),
    lambda v, k, nothing: (np.roll(v, k[0]), np.roll(v, 0), np.roll(nothing, 2)),
    lambda a, n: (np.repeat(a, n), a.repeat(2, 0), np.repeat(1.5, n), np.repeat(a, 0, 1)),
    lambda v, k, a: (np.repeat(v, k), np.repeat(v, [2]), np.repeat(a, k[:6], axis=1)),
    lambda v, a, n: (np.tile(v, n), np.tile(v, (2, 1)), np.tile(a, 2), np.tile(v, 0), np.resize(v, (n, 4))),
    lambda a, n: (
        np.delete(a, n),
        np.delete(a, -1, 0),
        np.delete(a, [0, 0, -1], 1),
        np.delete(a, np.s_[::2], 1),
    ),
    lambda v, flags: (np.delete(v, flags), np.delete(v, []), np.delete(v, range(2))),
    lambda a, n: (
        np.insert(a, n, 9),
        np.insert(a, -1, a[0], 0),
        np.insert(a, 6, a[:, 0], 1),
        np.insert(a, [1], a[:, :2], 1),
    ),
    lambda v, k: (np.insert(v, k, v), np.insert(k, 0, [1.5, 2]), np.insert(v, [-1, 7], 0)),
    lambda a, k: (
        np.concatenate([a[:i] for i in k]),
        np.hstack([a[0, :i] for i in k]),
        np.hstack([i for i in k]),
    ),
    lambda a, k: (
        np.stack([a[i] for i in k], 1),
        np.vstack([a[i] for i in k]),
        np.column_stack([a[i] for i in k]),
    ),
)
def test_joining(case):
    check(case)


@table(
    lambda a, n: (
        np.pad(a, 1),
        np.pad(a, ((0, n), (1, 0)), constant_values=((1, 2), (3, 4))),
        np.pad(a, [1, 2]),
    ),
    lambda table, z: (
        np.pad(table, 1, constant_values=7.5),
        np.pad(z, 2, constant_values=1j),
        np.pad(z[:0], 1),
    ),
    lambda a: [np.pad(a, (2, 1), mode) for mode in ("edge", "wrap", "reflect", "symmetric")],
    lambda v: [np.pad(v, (17, 9), mode) for mode in ("edge", "wrap", "reflect", "symmetric")],
    lambda v: [np.pad(v[:1], 3, mode) for mode in ("edge", "wrap", "reflect", "symmetric")],
    lambda v, k: [np.pad(v, k[0], mode) for mode in ("constant", "edge", "wrap", "reflect", "symmetric")],
    lambda a: [np.pad(a, (2, 1), mode, reflect_type="odd") for mode in ("reflect", "symmetric")],
    lambda a: (np.pad(a, 1, "mean"), np.pad(a, 1, "maximum", stat_length=2), np.pad(a[0], (0, 2), "median")),
    lambda a, k: (
        np.pad(a, 2, "linear_ramp", end_values=(1, 2)),
        np.pad(k, 3, "linear_ramp"),
        np.pad(k, 1, "mean"),
    ),
)
def test_padding(case):
    check(case)


@table(
    lambda n: (
        np.eye(n),
        np.eye(n, 5, 1, int),
        np.eye(n, k=-9),
        np.identity(n),
        np.tri(n),
        np.tri(n, 4, -1, bool),
    ),
    lambda a, v, cube, n: (np.tril(a), np.triu(a, n), np.triu(cube, -1), np.tril(v)),
    lambda a, n: (
        np.triu_indices(n, 1),
        np.tril_indices(n, -1, 5),
        np.triu_indices_from(a, -2),
        np.tril_indices_from(a, 9),
    ),
    lambda a, v, n: (
        np.diag(a),
        np.diag(a, n),
        np.diag(a, -9),
        np.diag(v),
        np.diag(v, -1),
        np.diagflat(a[:2, :2], n),
    ),
    lambda a, cube: (
        np.diagonal(cube, 1, 2, 1),
        a.T.diagonal(-2),
        np.trace(a),
        np.trace(cube, 0, 1, 2),
        a.trace(1),
    ),
    lambda square: (square[np.diag_indices(5)], np.diag_indices_from(square)),
    lambda a: written(np.fill_diagonal, a, 0),
    lambda a: written(np.fill_diagonal, a.T, a[0, :2]),
    lambda table: written(np.fill_diagonal, table, 2.5),
)
def test_diagonals(case):
    check(case)


@table(
    lambda a, single: (
        np.where(a > 0, single, 0),
        np.where(a > 0, 1, 2.5),
        np.where(a > 0),
        np.where(True, 1, 2),
    ),
    lambda a, single: (np.select([a > 1, a > 0], [a, 2], -1), np.select([a > 0], [single])),
    lambda v: (np.piecewise(v, [v < 0, v > 1], [-1, lambda t: t * t, np.cos]), np.piecewise(v, v < 0, [2])),
    lambda table, a: (
        np.choose(table, [a, 1, a[0]]),
        table[0].choose(a),
        np.choose(table - 1, [1, 2], mode="wrap"),
    ),
    lambda mask, odd, point: (np.nonzero(mask), np.flatnonzero(odd), np.argwhere(mask), np.argwhere(point)),
    lambda a, k: (np.take(a, k), a.take(k, 1), np.take(a, -1), np.take(a, 2, 0), np.take(a, [], 0)),
    lambda a, k: (np.take(a, k * 3 - 5, 0, mode="wrap"), np.take(a, k * 3 - 5, 1, mode="clip")),
    lambda a, table, k: (
        np.take_along_axis(a, table, 0),
        np.take_along_axis(a, table[:, :1], 1),
        np.take_along_axis(a, k, None),
    ),
    lambda a, table: written(np.put_along_axis, a, table[:, :1], 9, 1),
    lambda a, k: written(np.put, a.T, k * 5 - 3, [1, 2]),
    lambda v, k: written(lambda u: u.put(k * 3, 1, mode="clip"), v),
    lambda a, mask, v: written(np.putmask, a, mask, v),
    lambda a, mask, v: written(np.place, a, mask, v),
    lambda a, mask: (np.compress([True, False, True], a, 0), a.compress(mask[0]), np.extract(mask, a)),
    lambda cube: (
        np.apply_along_axis(np.sum, 1, cube),
        np.apply_along_axis(lambda r, s: r[:2] * s, 0, cube, 2),
    ),
    lambda single, even: (
        np.vectorize(lambda s, t: max(s, t))(single, even),
        np.vectorize(abs, [int])(even * 3),
    ),
)
def test_selection(case):
    check(case)


@table(
    lambda a: np.array(a, np.float32, copy=False),
    lambda a: a.astype(int, casting="safe"),
    lambda table: np.copyto(table, 1.5),
    lambda v: np.zeros(-len(v)),
    lambda v: np.linspace(0, 1, -len(v)),
    lambda v: np.geomspace(0, 1, len(v)),
    lambda k: np.unravel_index(k, (2, 2)),
    lambda k: np.ravel_multi_index((k, k), (2, 9)),
    lambda a: np.split(a, 4),
    lambda v: sliding_window_view(v, 8),
    lambda v: sliding_window_view(v, 2).fill(0),
    lambda a: a.diagonal().fill(0),
    lambda a: np.concatenate([a, a.T]),
    lambda a: np.concatenate([a, a], 2),
    lambda a: np.stack([a, a[1:]]),
    lambda v: np.concatenate([v], dtype=int),
    lambda v, k: np.repeat(v, k - 1),
    lambda v: np.delete(v, 7),
    lambda v: np.insert(v, 8, 0),
    lambda v: np.pad(v, -1),
    lambda v: np.pad(v, 1.5),
    lambda v: np.pad(v, 1, "edge", constant_values=1),
    lambda nothing: np.pad(nothing, 1, "wrap"),
    lambda v, k: np.take(v, k + 3),
    lambda v, k: np.put(v, k + 3, 0),
    lambda k: np.choose(k, [1, 2]),
    lambda v: np.select([v], [v]),
    lambda a, k: np.concatenate([a[i] for i in k if i > 9]),
    lambda a, k: np.concatenate([a[:i] for i in k], 1),
    lambda a, k: np.stack([a[:i] for i in k]),
)
def test_errors(case):
    check_raises(case)


@table(
    lambda a: a.ravel("K"),
    lambda a: np.zeros(3, like=a),
    lambda a: np.fill_diagonal(a, 0, wrap=True),
    lambda v: np.r_["0,2", v, v],
    lambda v: np.pad(v, 9, "reflect", reflect_type="odd"),
    lambda a: a.T.strides,
    lambda v: as_strided(v, (2, 2), (8, 8)).fill(0),
    lambda a: np.broadcast_arrays(a, a[0])[1].fill(0),
)
def test_refusals(case):
    check_refused(case)
