"""Fusion, small arrays, borders, products and buffers: each keeps the meaning, and is counted so that it stays."""

import math

import numpy as np
import pytest
from back_end import after, agrees_both_ways, count, final_loops, through_every_pass
from numpy.lib.stride_tricks import sliding_window_view
from support import agrees, normal
from workloads import WORKLOADS

import volte as vt
from volte.ir import nodes

# Fusion


def test_an_expression_is_one_loop_with_no_temporary():
    def f(x, y):
        return np.sum(np.exp(-((x[1:] - y[:-1]) ** 2)) * x[:-1])

    assert count(nodes.Parallel, after("fuse", f, normal(9), normal(9))) == 1
    assert vt.profile(f, normal(99), normal(99)).allocations == 0


def test_what_is_costly_is_not_computed_again_for_each_row():
    ops = after("fuse", lambda x, y: np.exp(x) * y[:, None], normal(9), normal(8))
    (holder,) = (op for op in ops if isinstance(op, nodes.Map) and count("exp", op.body.ops))
    assert len(holder.extents) == 1


def test_a_table_of_pairs_is_never_stored():
    def f(x):
        pairs = np.exp(-((x[:, None] - 2 * x) ** 2))
        return pairs.sum(axis=0) - pairs.sum(axis=1)

    x = normal(500)
    assert vt.profile(f, x).peak_bytes < 8 * x.nbytes
    assert (
        vt.profile(vt.grad(lambda x: np.sum(np.exp(-((x[:, None] - x) ** 2)))), x).peak_bytes < 8 * x.nbytes
    )
    agrees(f, x)


def test_a_long_chain_of_stencils_stays_linear_in_size():
    def chain(steps):
        def f(x):
            for _ in [None] * steps:
                x = x[1:] + x[:-1]
            return x

        return len(after("fuse", f, normal(99)))

    assert chain(40) < 3 * chain(20)


def test_the_last_step_of_an_inverse_is_not_a_copy():
    def curve(x):
        return np.where(x <= 0.04, x / 13, (x + 0.05) ** 2.4)

    maps = [
        op for op in after("fuse", vt.inverse(curve, check=False), normal(99)) if isinstance(op, nodes.Map)
    ]
    assert len(maps) == 1


def test_a_short_axis_stays_inside_when_it_is_too_much_to_unroll():
    def f(pixels, gains):
        for _ in [None] * 40:
            pixels = pixels * gains + np.abs(pixels)
        return pixels

    pixels, gains = normal(99, 3), normal(3)
    (threaded,) = (loop for loop in final_loops(f, pixels, gains) if loop.schedule.threaded)
    assert threaded.count.value is None and threaded.schedule.lanes > 1
    agrees(f, pixels, gains)


def test_a_read_is_not_moved_past_a_write():
    def f(x):
        old = 2 * x
        x[3] = 7.0
        return old + x

    agrees_both_ways(f, normal(9))
    assert count(nodes.Copy, after("buffers", f, normal(9))) == 0


def gathered_before_other_work(x, at):
    y, z = x[at], x * 2 + 1
    return y.sum() + (z * z[::-1] + at).sum()


def gathered_by_a_formula(x, at):
    return x[1:][np.arange(len(at))][::-1] + 1


@pytest.mark.parametrize("f", [gathered_before_other_work, gathered_by_a_formula])
def test_no_gather_runs_ahead_of_the_check_of_its_indices(f):
    agrees(f, normal(12), np.arange(12) + 5, compiler=through_every_pass)


def gathered_in_a_loop(x, at):
    y = np.empty(len(at))
    for i in range(len(at)):
        y[i] = np.sin(x[at[i]])
    return y


def with_its_tangent(x, at):
    y, tangent = vt.jvp(lambda x: gathered_in_a_loop(x, at), (x,), (x,))
    return tangent.sum(), y * 2


@pytest.mark.parametrize(
    "f", [vt.grad(lambda x, at: (gathered_in_a_loop(x, at) ** 2).sum()), with_its_tangent]
)
def test_no_derivative_runs_ahead_of_the_checks_of_its_function(f):
    with pytest.raises(IndexError):
        through_every_pass(f)(normal(10), np.arange(12))


def test_a_search_that_a_derivative_repeats_does_not_look_past_its_find():
    def f(table, x, most):
        total = 0.0
        for value in x:
            place = 0
            for i in range(most):
                if table[i] > value:
                    place = i
                    break
            total += np.sin(value * table[place])
        return total

    table, x = np.where(np.arange(300) == 290, 5.0, -5.0), normal(5)
    slope = through_every_pass(vt.grad(f))(table, x, 1000)
    np.testing.assert_allclose(slope, (table > 0) * (x * np.cos(5 * x)).sum())


def test_a_loop_with_checks_still_fuses():
    def f(x, at):
        return (gathered_in_a_loop(x, at) * at).sum()

    assert count(nodes.Empty, after("schedule", f, normal(30), np.arange(10))) == 0


def test_a_gather_shares_its_loop_with_the_check_of_its_indices():
    def f(x, at):
        return x[at + np.arange(len(at))] + 1

    assert len(final_loops(f, normal(30), np.arange(10))) == 1


def test_an_unread_element_is_still_checked():
    agrees_both_ways(lambda x, at: x[at][:2].sum(), normal(9), np.array([0, 1, 2, 3, 99]))


def test_sums_over_one_array_share_a_loop():
    assert count(nodes.Reduce, after("siblings", lambda x: (x.sum(), (x * x).sum(), x.max()), normal(9))) == 1


# Small arrays


@pytest.mark.parametrize("name", ["kalman", "lennard_jones"])
def test_small_arrays_are_scalars(name):
    f, make = WORKLOADS[name]
    assert count(nodes.Empty | nodes.Copy, after("buffers", f, *make(False))) == 0
    agrees(f, *make(False))


def test_a_small_array_may_be_indexed_at_run_time():
    def f(x):
        tally, pair = np.zeros(3), np.ones(2)
        for value in x:
            tally[int(abs(value)) % 3] += pair[0]
            pair = pair[::-1] + value if value > 0 else pair
        return tally, pair[len(x) % 2]

    agrees_both_ways(f, normal(12))


# Borders


def clamped(x):
    out = np.empty_like(x)
    for i in range(len(x)):
        out[i] = x[max(i - 2, 0)] + x[min(i + 1, len(x) - 1)] + x[i - 1] + x[(i + 1) % len(x)]
    return out


def halves(x):
    return np.concatenate((x[: len(x) // 3] * 2, np.sin(x)))


def in_order(x):
    for i in range(len(x)):
        x[i] += 0.5 * x[i - 1] + (x[i + 1] if i + 1 < len(x) else 0)


@pytest.mark.parametrize("f", [clamped, halves, in_order])
def test_an_interior_has_no_tests(f):
    interiors = [
        loop
        for loop in final_loops(f, normal(9))
        if not loop.schedule.is_border and count(nodes.Read, loop.body.ops)
    ]
    assert interiors
    for loop in interiors:
        assert count(nodes.Branch | nodes.Check, loop.body.ops) + count("select", loop.body.ops) == 0
        reads = (op for op in loop.body.ops if isinstance(op, nodes.Read))
        assert all(op.indices[0].slope(loop.index) == 1 for op in reads)
    for n in (1, 2, 3, 5, 6, 40):
        agrees_both_ways(f, normal(n))


def one_ahead(x):
    y = np.zeros(len(x))
    for i in range(len(x)):
        y[i + 1] = x[i]
    return y


def one_column_too_many(x):
    y = np.empty((len(x), len(x)))
    for i in range(len(x)):
        for j in range(len(x) + 1):
            y[i, j] = x[i]
    return y


@pytest.mark.parametrize("f", [one_ahead, one_column_too_many])
def test_a_loop_that_overfills_a_new_array_raises(f):
    agrees_both_ways(f, normal(40))


def test_a_loop_is_split_at_a_quotient_whose_divisor_may_be_negative():
    def f(x, d):
        total = 0.0
        for i in range(len(x)):
            total += x[i + len(x) // d] if d > 0 and i + len(x) // d < len(x) else 1.0
        return total

    agrees_both_ways(f, normal(100), -2)


def test_a_loop_that_runs_off_the_end_raises_there():
    def f(x, y, start, stop):
        for i in range(start, stop):
            y[0] = y[0] * 0.5 + x[i]

    compiled = vt.jit(f)
    for start, stop in [
        (0, 9),
        (0, 10),
        (-9, 4),
        (-10, 4),
        (12, 3),
        (9, 9),
        (9, 10),
        (-(2**62), 0),
        (0, 2**63 - 1),
    ]:
        agrees(f, normal(9), normal(5), start, stop, compiler=lambda _: compiled)


# Products

PRODUCTS = [
    lambda a, b: a @ b,
    lambda a, b: (a @ a.T, b.T @ b),
    lambda a, b: np.tanh(b.T @ a.T + 1),
    lambda a, b: np.min(a[:, :, None] + b, axis=1),
    lambda a, b: np.sum((a[:, None, :] - np.sin(b.T)) ** 2, axis=2),
    lambda a, b: (a + 1j) @ (b * (1 - 2j)),
    lambda a, b: (9 * a).astype(np.int32) @ (9 * b).astype(np.int32),
    lambda a, b: np.sum(a[:, :, None] * np.abs(b - np.cos(a[:, :1] * b[0])[:, None, :]), axis=1),
    lambda a, b: np.stack([a, -a, a, a, 2 * a]) @ b,
]


@pytest.mark.usefixtures("several_threads")
@pytest.mark.parametrize("f", PRODUCTS)
@pytest.mark.sampled(one_in=2)
def test_products_at_awkward_sizes(f):
    compiled = vt.jit(f)
    assert "matrix product" in str(vt.explain(compiled, normal(9, 7), normal(7, 6)))
    for m, k, n in [(5, 5, 5), (17, 9, 33), (131, 270, 50), (6, 600, 190), (9, 5, 4200)][
        : 4 if f is PRODUCTS[1] else 5
    ]:
        agrees(f, normal(m, k), normal(k, n), compiler=lambda _: compiled)


def test_a_product_stays_in_bounds():
    agrees_both_ways(PRODUCTS[0], normal(9, 5), normal(5, 6))
    agrees_both_ways(PRODUCTS[1], normal(19, 5), normal(5, 6))


def test_a_product_packs_blocks_and_never_a_whole_side():
    a, b = normal(8, 1000), normal(1000, 1000)
    assert vt.profile(PRODUCTS[0], a, b).peak_bytes < b.nbytes / 4


def test_the_gradient_of_squared_distances_is_tiled():
    def f(centres, x):
        return np.sum(np.exp(-np.sum((x[:, None] - centres) ** 2, axis=2)))

    assert count(nodes.Reduce, after("contractions", vt.grad(f), normal(9, 7), normal(11, 7))) == 0


def test_a_padded_array_is_stored_before_a_window_slides_over_it():
    def f(x, weights):
        return sliding_window_view(np.pad(x, 5), len(weights)) @ np.outer(weights, x)

    sums = [op for op in after("fuse", f, normal(30), normal(9)) if isinstance(op, nodes.Reduce)]
    assert sums and not any(count(nodes.Branch, op.body.walk()) for op in sums)


def test_a_masked_complex_update_copies_nothing():
    def f(c, steps):
        z = np.zeros(c.shape, complex)
        for _ in range(steps):
            live = abs(z) < 2
            z[live] = z[live] ** 2 + c[live]
        return abs(z)

    c = normal(9, 7) + 0.5j
    assert count(nodes.Copy, after("buffers", f, c, 5)) == 0
    agrees(f, c, 5)


def test_adding_to_a_row_writes_it_once():
    def f(a, x, i):
        a[i] += x

    assert count(nodes.Update, after("loops", f, normal(9, 7), normal(7), 3)) == 1


COLUMN_SUMS = [
    lambda a, x: np.tanh(a @ x) @ a,
    lambda a, x: (a.max(axis=0, keepdims=True) - x, (a > 0).sum(axis=0)),
    lambda a, x: a.astype(np.float32).mean(axis=0),
]


@pytest.mark.usefixtures("several_threads")
@pytest.mark.parametrize("f", COLUMN_SUMS)
def test_columns_are_reduced_in_bands_of_rows(f):
    compiled = vt.jit(f)
    assert "in bands" in str(vt.explain(compiled, normal(9, 7), normal(7)))
    agrees_both_ways(f, normal(35, 7), normal(7))
    for rows, columns in [(5, 5), (16, 33), (3001, 130), (6, 40_000)]:
        agrees(f, 3 + normal(rows, columns), normal(columns) / columns, compiler=lambda _: compiled)


@pytest.mark.usefixtures("several_threads")
def test_a_product_with_a_vector_and_its_reader_share_rows_among_threads():
    a, x = normal(900, 900), normal(900)
    assert vt.profile(lambda a, x: np.tanh(a @ x), a, x).threads > 1
    outermost = [op for op in final_loops(COLUMN_SUMS[0], a, x) if count("fma", op.body.walk()) == 2]
    assert len(outermost) == 1


# Buffers


def test_arguments_that_trade_places():
    def f(a, b, steps):
        for _ in range(steps):
            a[1:] += b[:-1]
            a, b = b, a
        return a + 0, b

    for steps in range(4):
        agrees_both_ways(f, normal(9), normal(9) + 1, steps)
    few, many = (vt.profile(f, normal(900), normal(900), steps).allocations for steps in (1, 71))
    assert few == many


def test_an_update_that_reads_its_neighbours_sees_the_old_ones():
    def f(a, steps):
        for _ in range(steps):
            a[1:-1] += a[2:] - a[:-2]
            a[: len(a) // 2] = a[1 : len(a) // 2 + 1]

    for steps in range(3):
        agrees_both_ways(f, normal(40), steps)


def test_temporaries_in_a_loop_are_given_back():
    def f(x, steps):
        for _ in range(steps):
            x = np.sin(x[::-1]) if x[0] > 0 else x + 1
        return x

    x = normal(5000)
    assert vt.profile(f, x, 200).peak_bytes <= 2 * x.nbytes


def test_an_impossible_size_is_a_memory_error():
    with pytest.raises((MemoryError, ValueError)):
        vt.jit(lambda n: np.ones((n, n, n)))(2**22)


# Recurrences


def relaxed(t):
    worst = 0.0
    for i in range(1, len(t) - 1):
        for j in range(1, t.shape[1] - 1):
            new = 0.2 * (t[i - 1, j] + t[i + 1, j] + t[i, j - 1] + t[i, j + 1]) + 0.1
            worst = max(worst, abs(new - t[i, j]))
            t[i, j] = new
    return worst


def nine_point(t):
    for i in range(1, len(t) - 1):
        for j in range(1, t.shape[1] - 1):
            t[i, j] = (
                np.sin(t[i - 1, j + 1] + t[i + 1, j - 1]) * 0.5 + 0.3 * t[i, j - 1] - t[i - 1, j - 1] / 7
            )


def from_the_corner(t):
    for i in range(len(t) - 2, -1, -1):
        for j in range(t.shape[1] - 2, -1, -1):
            t[i, j] += np.tanh(t[i + 1, j] * 0.5 + t[i, j + 1] * 0.25) / 3


def far_ahead(t):
    for i in range(1, len(t)):
        for j in range(1, t.shape[1] - 3):
            t[i, j] += np.tanh(t[i - 1, j + 3] * 0.5 + t[i, j - 1] * 0.25) / 3


@pytest.mark.parametrize("f", [relaxed, nine_point, from_the_corner, far_ahead])
def test_wavefronts_keep_the_order_that_matters(f):
    compiled = vt.jit(f)
    assert ("wavefronts" in str(vt.explain(compiled, normal(9, 9)))) == (f is not far_ahead)
    for shape in [(5, 5), (18, 5), (6, 40), (19, 19), (51, 67)]:
        agrees(f, normal(*shape), compiler=lambda _: compiled)
    agrees_both_ways(f, normal(20, 7))


def asserting(x, y):
    level = total = 0.0
    for t in range(len(x)):
        assert t < len(y) and np.exp(x[t]) > 0
        level = 0.5 * level + y[t]
        total += np.log(1 + level * level)
    return total


def raising_with_a_message(x, y):
    level = total = 0.0
    for t in range(len(x)):
        if t >= len(y):
            raise ValueError(f"nothing to go with {x[t]}")
        level = 0.5 * level + y[t]
        total += np.log(1 + level * level)
    return total


@pytest.mark.parametrize("f", [asserting, raising_with_a_message])
def test_a_recurrence_does_not_run_ahead_of_a_check_that_keeps_it_in_bounds(f):
    agrees(f, normal(40), normal(20), compiler=through_every_pass)


def filtered(x, out):
    level, total = 1.0, 0.0
    for t in range(len(x)):
        level = 0.9 * level + math.exp(x[t]) - x[t] - 1.2
        out[t] = math.log(level + 1)
        total += x[t] / level
    return total, level


def through_memory(x, out):
    for t in range(1, len(x)):
        x[t] += 0.5 * x[t - 1] + np.cos(t)
        out[t] = np.exp(x[t]) + x[t - 1]


@pytest.mark.parametrize("f", [filtered, through_memory])
def test_the_work_around_a_recurrence_runs_in_vectors(f):
    vector = [
        op for loop in final_loops(f, normal(9), normal(9)) if loop.schedule.lanes > 1 for op in loop.body.ops
    ]
    assert count("exp", vector) == 1
    compiled = vt.jit(f)
    for n in (5, 127, 128, 129, 700):
        agrees(f, normal(n), normal(n), compiler=lambda _: compiled)
    agrees(f, np.zeros(300), np.zeros(300), compiler=lambda _: compiled)


# Statements that share a loop


def turned(z, w):
    z *= w


def relaxed_in_place(u, w):
    step = np.sin(u) - w
    u += step
    w[:] = np.where(step > 0, u, -w)
    return np.abs(step).max()


def traded(u, w):
    u[:], w[:] = u + w, u - w


@pytest.mark.parametrize("f", [turned, relaxed_in_place, traded])
def test_writes_over_one_box_are_one_loop(f):
    u, w = normal(30), normal(31)[1:]
    arguments = (u + 1j * w, w - 2j) if f is turned else (u, w)
    assert len(final_loops(f, *arguments)) == 1
    agrees_both_ways(f, *arguments)


def test_writes_that_see_each_others_neighbours_stay_apart():
    def f(u, w):
        u[1:] += w[1:]
        w[1:] += u[:-1]
        kept = u * 2
        u[:] = 0
        u[:] += kept[::-1]
        return kept

    agrees_both_ways(f, normal(30), normal(31)[1:])


def test_sizes_may_come_as_arguments():
    def f(t, n, m):
        for i in range(1, n):
            for j in range(1, m):
                t[i, j] += np.tanh(t[i - 1, j] * 0.5 + t[i, j - 1] * 0.25) / 3

    compiled = vt.jit(f)
    assert "wavefronts" in str(vt.explain(compiled, normal(40, 30), 40, 30))
    for n, m in [(40, 30), (17, 2), (-5, 9), (9, -(2**62)), (41, 30), (2**62, 30)]:
        agrees(f, normal(40, 30), n, m, compiler=lambda _: compiled)
