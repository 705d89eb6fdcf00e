"""Whole programs in both modes: against finite differences, against each other, and at second order."""

import numpy as np
import pytest
from derivative_checks import check_derivatives, check_second_derivatives
from workloads import WORKLOADS

INDICES = np.array([2, 0, 2, 4, 2, 0, 1])


def element_writes(x):
    for i in range(1, len(x)):
        x[i] += 0.5 * np.sin(x[i - 1])
        x[i - 1] = x[i] * x[0]
    return x


def slice_writes(x):
    x[1:-1] = x[2:] * x[:-2]
    x[::2] += np.sin(x[::2])
    x[::-1] *= x[1]
    x[:2] = 3.0
    x[2:5] += x[3:6] ** 2
    return x


def whole_write(x):
    y = np.sin(x)
    z = y * y
    y[:] = x * x
    return y + z


def old_value_is_used_after_the_write(x):
    y = x.copy()
    x[2] = x[3] * x[2]
    x[:2] = x[4:6] ** 2
    return x * y


def writes_through_views(x):
    a = np.outer(x, x[:5])
    row, column = a[1], a.T[2]
    row *= column[3]
    column += np.sin(a[:, 0])
    flat = a.reshape(-1)
    flat[7] = flat[8] * row[2]
    return a


def colliding_writes(x):
    out = np.cos(x)
    out[INDICES] = x * x
    return out


def colliding_sums(x):
    out = x * x
    np.add.at(out, INDICES, np.sin(x))
    return out * x[INDICES]


def broadcasting(x):
    table = x[:, None] * np.sin(x[None, :5]) + x[0]
    return table / table.sum(axis=0) - table.max(axis=1, keepdims=True) * table.min()


def products(x):
    return np.prod(x) + np.prod(x[:, None] + x[None, :5], axis=1)


def reshapes(x):
    a = np.outer(x[:6], np.sin(x))
    return a.reshape(7, 6) * a.T + a.ravel()[3:9]


def matrix_products(x):
    a = np.sin(np.outer(x, x[:5]))
    return (a @ a.T) @ x + x @ x


def stencil_in_place(x):
    for _ in range(len(x) - 4):
        x[1:-1] += 0.2 * np.sin(x[2:] - 2 * x[1:-1] + x[:-2]) * x[2:]
    return x


def swapped_buffers(x):
    now, before = x, np.cos(x)
    for _ in range(len(x) - 4):
        before[1:] = now[1:] * now[:-1] - before[1:]
        now, before = before, now
    return now


def replaced_state(x):
    y = x
    for _ in range(len(x) - 4):
        first = np.sin(y) * x
        second = np.sin(y + 0.1 * first) * x
        y = y + 0.2 * second / np.sum(y * y)
    return y


def triangular_loops(x):
    for i in range(len(x)):
        total = 0.0
        for j in range(i):
            total += np.sin(x[j]) * x[i]
        x[i] -= total
    return x


def growing_slices(x):
    for i in range(1, len(x)):
        x[i] += 0.3 * np.sum(np.sin(x[:i]) * x[1 : i + 1])
    return x


def while_loop(x):
    y = 1.0 + np.sum(x * x)
    target = y
    while abs(y**3 - target) > 1e-13:
        y -= (y**3 - target) / (3 * y * y)
    return y


def while_within_for(x):
    for i in range(len(x)):
        y = 1.5 + x[i] ** 2 + x[i - 1] ** 2
        while y > 1.1:
            y = np.sqrt(y)
        x[i] = y
    return x


def break_and_continue(x):
    total = x[0]
    for i in range(len(x)):
        if i == 1:
            continue
        total = np.sin(total) * x[i] + x[i - 1]
        x[i] = total
        if i * i > 12:
            break
    return total * x


def early_return(x):
    total = x[0]
    for i in range(len(x)):
        for j in range(len(x)):
            total = np.cos(total * x[j])
            if i + j == 8:
                return total * x[i]
    return total


def writes_within_branches(x):
    for i in range(1, len(x)):
        if x[i] > 0:
            x[i - 1] = np.sin(x[i - 1] * x[i])
        elif x[i - 1] > 0:
            x[:i] *= np.sum(x[i:] ** 2)
    return x


def loop_within_a_branch(x):
    total = 0.0
    for value in x:
        if value > 0:
            y = value
            while y < 5:
                y = y * (1.5 + value * value)
            total += y
        else:
            total *= value
    return total


def shape_changes_in_a_loop(x):
    y = x
    for i in range(len(x) - 3):
        y = np.sin(y[1:]) * y[:-1] + x[i]
    return np.sum(y * y)


def shape_changes_in_a_branch(x):
    total = 0.0
    for value in x:
        y = np.sin(x[2:] * value) if value > 0 else x * x
        total += np.sum(y * y) * y[0]
    return total


def loops_that_do_not_run(x):
    y = x[0]
    for i in range(len(x) - 9):
        y = y * np.sin(y) * x[i]
    return y * y + np.sum(x[7:] ** 2)


def carries_that_take_turns(x):
    a, b, c = 1.0, 2.0, x[0]
    for value in x:
        a, b, c = b * value, np.sin(c), a
    return a + b


def one_array_in_two_carries(x):
    y = np.sin(x)
    a, b = y, y
    for i in range(len(x)):
        a, b = a * b * 0.5 + y, b + x[i]
    return a


def selections(x):
    return np.where(x > 0, np.sqrt(np.abs(x)), x * x) + np.maximum(x, x[::-1] * 0.5) + min(x[0], x[1], x[2])


def mixed_with_integers(x):
    cell = np.floor(2 * np.abs(x)).astype(np.int64)
    return x[cell % len(x)] * (x - cell)


def joins(x):
    padded = np.pad(x, 2, mode="edge") * np.pad(x, (1, 3))
    return np.concatenate([padded, np.roll(x, 2) * x, np.diff(x**2), np.stack([x, x * x])[1]])


def running_totals(x):
    return np.cumsum(x) * np.cumprod(x) + x.std() * np.linalg.norm(x)


def masks(x):
    x[x < 0] *= x[0]
    return np.sum(x[x > 0.5] ** 3) * np.clip(x, -0.3, 0.7) + x[np.argmax(x)]


PROGRAMS = [
    element_writes,
    slice_writes,
    whole_write,
    old_value_is_used_after_the_write,
    writes_through_views,
    colliding_writes,
    colliding_sums,
    broadcasting,
    products,
    reshapes,
    matrix_products,
    stencil_in_place,
    swapped_buffers,
    replaced_state,
    triangular_loops,
    growing_slices,
    while_loop,
    while_within_for,
    break_and_continue,
    early_return,
    writes_within_branches,
    loop_within_a_branch,
    shape_changes_in_a_loop,
    shape_changes_in_a_branch,
    loops_that_do_not_run,
    carries_that_take_turns,
    one_array_in_two_carries,
    selections,
    mixed_with_integers,
    joins,
    running_totals,
    masks,
]
POINT = np.array([0.6, -0.9, 0.35, 1.1, -0.45, -0.2, 0.8])


@pytest.mark.parametrize("program", PROGRAMS)
def test_first_derivatives(program):
    check_derivatives(program, POINT)


@pytest.mark.parametrize("program", PROGRAMS)
@pytest.mark.sampled(one_in=3)
def test_second_derivatives(program):
    check_second_derivatives(program, POINT)


@pytest.mark.parametrize(
    "name", ["wave", "soft_dtw", "lennard_jones", "garch", "mixture", "lu_logdet", "corner_energy", "deposit"]
)
def test_workload(name):
    function, make = WORKLOADS[name]
    check_derivatives(function, *make(False))
