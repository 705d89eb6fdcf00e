"""Minima and maxima, whose derivatives visit only their winners."""

import numpy as np
import pytest
from derivative_checks import check_derivatives, check_second_derivatives, interpreted
from support import normal

import volte as vt

INDEX = np.array([2, 0, 2, 9, 2, 0, 1, 9, 9, 4, 4])


def nearest(x):
    return np.min(np.sum((x[:, None] - np.sin(x[:7])) ** 2, axis=2), axis=1) ** 2


def by_index(x):
    best = x[:, 0] * x[:, 1]
    np.minimum.at(best, INDEX, np.sin(x[:, 2]))
    return best * best


def rescaled(x):
    for k in range(len(x)):
        x[k] /= np.max(np.abs(x[:, 1:] * x[:, :-1]))
    return x


def best_row(x):
    best = -np.inf
    for row in x:
        best = np.maximum(best, np.sum(row * np.cos(row)))
    return best * best


@pytest.mark.parametrize("f", [nearest, by_index, rescaled, best_row])
@pytest.mark.sampled(one_in=3)
def test_to_second_order(f):
    check_derivatives(f, normal(11, 7))
    check_second_derivatives(f, normal(11, 7))


def test_ties_and_nans_have_one_winner():
    points = np.zeros((7, 8))
    gradient = interpreted(vt.grad(lambda x: np.sum(np.max(np.sum(x[:, None] + points, axis=2), axis=0))))
    assert gradient(np.ones((9, 8))).sum(axis=0).tolist() == [7] * 8
    x = normal(9, 8)
    x[4, 2] = np.nan
    assert gradient(x)[:, 0].tolist() == [0, 0, 0, 0, 7, 0, 0, 0, 0]


def test_an_empty_search_has_no_winner():
    gradient = vt.grad(lambda x: np.max(x[x > 5] ** 2, initial=-1.0) + x[0])
    np.testing.assert_array_equal(gradient(normal(11)), np.eye(11)[0])
