"""What a gradient saves and how many passes it makes, counted on its IR."""

import numpy as np
import pytest
from support import normal, traced
from workloads import WORKLOADS

import volte as vt
from volte.autodiff import jvp, vjp
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.index import Index
from volte.ir.types import ArrayType, as_var, constant, fresh, is_array, shape_of
from volte.ir.values import FLOAT64


def gradient_of(f, *args):
    return traced(vt.grad(f), *args).body


def workload_gradient(name):
    f, make = WORKLOADS[name]
    return gradient_of(f, *make(False))


def every(region, kind):
    return [op for op in region.walk() if isinstance(op, kind)]


def loops(region):
    return [op for op in region.ops if isinstance(op, nodes.Loop)]


def pushed(region):
    return [op.operands[1] for op in every(region, nodes.Push)]


def rows(region):
    """The shape of what each iteration puts on each dense tape."""
    return [shape_of(op.result)[1:] for op in every(region, nodes.Empty)]


def saves_nothing(region):
    return not pushed(region) and not rows(region)


def neighbour_update(x):
    for i in range(1, len(x)):
        x[i] += 0.5 * np.sin(x[i - 1])
    return x[-1]


def guarded_update(x):
    for i in range(1, len(x)):
        if x[i] > 0:
            x[i] = np.sin(x[i - 1]) * np.cos(x[i - 1])
    return x[-1]


def windowed_update(x):
    for i in range(3, len(x)):
        total = 0.0
        for j in range(i - 3, i):
            total += np.sin(x[j])
        x[i] = total
    return x[-1]


@pytest.mark.parametrize("f", [neighbour_update, guarded_update, windowed_update])
def test_element_writes_cost_no_pass_over_the_array(f):
    gradient = gradient_of(f, normal(9))
    whole = shape_of(gradient.parameters[0])
    for loop in loops(gradient):
        assert not every(loop.body, nodes.Parallel)
    assert all(shape_of(item) != whole for item in pushed(gradient))


def test_an_accumulating_write_saves_nothing_that_stays_and_clears_nothing():
    gradient = gradient_of(neighbour_update, normal(9))
    assert saves_nothing(gradient)
    assert len(every(loops(gradient)[-1].body, nodes.Update)) == 1


def test_short_slices_are_saved_instead_of_their_array():
    def f(x, width):
        for i in range(len(x) - 2 * width):
            x[i : i + width] += x[i + 1 : i + width + 1] * x[i + width : i + 2 * width]
        return np.sum(x)

    gradient = gradient_of(f, normal(30), 5)
    assert len(rows(gradient)) == 2 and shape_of(gradient.parameters[0]) not in rows(gradient)


def test_an_array_is_saved_instead_of_many_slices_that_cover_it():
    def f(x, steps):
        for _ in range(steps):
            x[1:-1] = x[2:] * x[:-2] * x[1:-1]
        return np.sum(x)

    gradient = gradient_of(f, normal(9), 3)
    assert rows(gradient) == [shape_of(gradient.parameters[0])]


def test_an_array_that_a_rare_branch_needs_is_saved_only_there():
    def f(x):
        total = 0.0
        for i in range(1, len(x)):
            x[i] += x[i - 1]
            if i % 1000 == 0:
                total += np.sum(x * x)
        return total

    (item,) = filter(is_array, pushed(gradient_of(f, normal(9))))
    assert isinstance(as_var(item).definition, nodes.Branch)


def test_a_step_of_an_integrator_saves_its_state_and_recomputes_its_stages():
    def f(rate, y, steps):
        for _ in range(steps):
            first = np.sin(rate * y)
            second = np.sin(rate * (y + 0.05 * first))
            third = np.sin(rate * (y + 0.05 * second))
            y = y + 0.1 * np.sin(rate * (y + 0.1 * third))
        return np.sum(y)

    gradient = gradient_of(f, normal(9), np.ones(9), 3)
    assert rows(gradient) == [shape_of(gradient.parameters[0])] and not pushed(gradient)


def test_a_linear_loop_saves_nothing():
    def f(x, steps):
        for _ in range(steps):
            x[1:-1] += 0.1 * (x[2:] - 2 * x[1:-1] + x[:-2])
        return x[3]

    gradient = gradient_of(f, normal(9), 3)
    assert saves_nothing(gradient)


def test_what_does_not_vary_is_not_differentiated():
    def f(x, y):
        total = 0.0
        for value in y:
            total = np.cos(total * value)
        return x * total * np.prod(y)

    gradient = gradient_of(f, 1.0, normal(9))
    assert len(loops(gradient)) == 1 and saves_nothing(gradient)


def test_a_wave_step_saves_one_grid_and_transposes_in_three_passes():
    gradient = workload_gradient("wave")
    assert sorted(map(len, rows(gradient))) == [1, 2]
    writes = every(loops(gradient)[-1].body, nodes.Scatter)
    assert sum(1 not in op.extents for op in writes) == 3
    assert all(op.unique for op in writes)


def test_a_recurrence_saves_only_what_it_reads():
    assert rows(workload_gradient("garch")) == [()]


def test_a_small_filter_saves_one_row_of_scalars():
    gradient = workload_gradient("kalman")
    assert not pushed(gradient) and not every(loops(gradient)[-1].body, nodes.Parallel | nodes.Empty)


@pytest.mark.parametrize("name", ["lu_logdet", "lennard_jones"])
def test_cells_that_stay_and_plain_sums_need_no_tape(name):
    assert saves_nothing(workload_gradient(name))


def test_the_transpose_of_a_concatenation_writes_nothing():
    gradient = gradient_of(lambda x: np.sum(np.concatenate((x[:1], x * x, np.sin(x))) * 3), normal(11))
    assert all(op.operator == "add" for op in every(gradient, nodes.Scatter))


def test_contributions_share_their_work():
    assert (
        len([op for op in every(workload_gradient("lennard_jones"), nodes.Apply) if op.name == "rint"]) == 3
    )


def test_a_sum_of_recurrences_keeps_the_tape_of_one_at_a_time():
    def f(x, steps):
        total = 0.0
        for start in x:
            y = start
            for _ in range(steps):
                y = y / (1 + y * y)
            total += y
        return total

    (backward,) = loops(gradient_of(f, normal(9), 3))
    assert rows(backward.body) == [()] and not pushed(backward.body)


def test_only_the_nearest_centre_is_visited():
    def f(centres, points):
        return np.sum(np.min(np.sum((points[:, None] - centres) ** 2, axis=2), axis=1))

    centres, points = normal(8, 7), normal(19, 7)
    nearest = np.argmin(np.sum((points[:, None] - centres) ** 2, axis=2), axis=1)
    want = np.zeros((8, 7))
    np.add.at(want, nearest, 2 * (centres[nearest] - points))
    np.testing.assert_allclose(vt.grad(f)(centres, points), want)
    backward = loops(gradient_of(f, centres, points))[-1]
    count = shape_of(backward.results[0])[0]
    assert all(count not in op.extents for op in every(backward.body, nodes.Parallel))


def test_a_maximum_by_index_needs_no_loop_and_no_tape():
    def f(x, index):
        best = np.zeros(12)
        np.maximum.at(best, index, x)
        return np.sum(best * best)

    x, index = np.array([3.0, 1, -2, 4, 4, 2, 0.5]), np.array([0, 0, 1, 2, 2, 11, 11])
    np.testing.assert_array_equal(vt.grad(f)(x, index), [6, 0, 0, 8, 0, 4, 0])
    assert not every(gradient_of(f, x, index), nodes.Loop)


@pytest.mark.parametrize("name", ["mixture", "corner_energy"])
def test_array_expressions_have_gradients_without_loops_or_writes(name):
    assert not every(workload_gradient(name), nodes.Loop | nodes.Scatter)


def test_the_transposes_of_a_matrix_product_are_matrix_products():
    gradient = traced(vt.grad(lambda a, b, w: np.sum((a @ b) * w), (0, 1)), *[normal(5, 5)] * 3).body
    bodies = [[getattr(op, "name", "read") for op in sums.body.ops] for sums in every(gradient, nodes.Reduce)]
    assert bodies == [["read", "read", "multiply"]] * 2


def test_a_layer_written_in_loops_has_the_transposes_of_a_matrix_product():
    def f(w, x):
        y = np.empty((len(x), w.shape[1]))
        for i in range(len(x)):
            for j in range(w.shape[1]):
                total = 0.0
                for k in range(len(w)):
                    total += x[i, k] * w[k, j]
                y[i, j] = np.tanh(total)
        return np.sum(y * y)

    arguments = normal(8, 9), normal(7, 8)
    assert not every(gradient_of(f, *arguments), nodes.Loop)
    vt.check_grads(f, arguments, modes=["reverse"])


def test_explain_says_what_is_saved():
    f, make = WORKLOADS["garch"]
    assert "saved 1 number per iteration" in str(vt.explain(vt.grad(f), *make(False)))
    assert "checkpointed" in str(vt.explain(vt.grad(f, memory=0), *make(False)))


def test_the_backward_code_repeats_no_check():
    def f(x, order):
        total = 0.0
        for k in order:
            total = np.sin(total + x[k]) + np.sum(x[order] ** 2 * total)
        return total

    arguments = normal(9), np.arange(7)
    plain, gradient = traced(f, *arguments).body, gradient_of(f, *arguments)
    checks = [sum(not op.is_guard for op in every(region, nodes.Check)) for region in (plain, gradient)]
    assert checks[0] == checks[1]


def test_long_bodies_need_no_recursion_and_grow_in_proportion():
    statements = 1100
    builder = Builder()
    x = builder.current.parameter(fresh(ArrayType(FLOAT64, (Index(7),))))

    def body(_, array):
        for k in range(statements):
            value = builder.apply("sin", builder.read(array, (Index(k % 7),)))
            array = builder.update(array, (Index((k + 3) % 7),), value)
        return (array,)

    (final,) = builder.loop(Index(3), (x,), body)
    region = builder.current.close((builder.read(final, (Index(0),)),))
    for transform in (
        lambda builder, x: jvp(builder, region, (x,), (x,)),
        lambda builder, x: vjp(builder, region, (x,))[1]((constant(1, FLOAT64),)),
    ):
        target = Builder()
        transform(target, target.current.parameter(fresh(x.type)))
        assert len(list(target.current.close(()).walk())) < 15 * statements


def settled(rate):
    x = 1.0
    while x < 50:
        x += np.sin(rate * x) + 2
    return x * x


def test_a_forward_jacobian_with_one_seed_runs_a_loop_once():
    slope = vt.jacobian(settled, mode="forward")
    assert len(every(traced(slope, 0.3).body, nodes.Loop)) == 1
    assert slope(0.3) == pytest.approx(vt.grad(settled)(0.3), rel=1e-12)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_one_seed_gives_the_blocks_of_reverse_mode(dtype):
    def f(t, x):
        wave = np.sin(t * x)
        return wave, wave, x, t, np.array(t * t), np.sum(wave[:0])

    forwards, backwards = (
        vt.jacobian(f, mode=mode)(dtype(0.5), normal(3, 4)) for mode in ("forward", "reverse")
    )
    assert not np.shares_memory(*forwards[:2])
    for got, want in zip(forwards, backwards, strict=True):
        assert (type(got), got.dtype, got.shape) == (type(want), want.dtype, want.shape)
        np.testing.assert_allclose(got, want, rtol=1e-5)
