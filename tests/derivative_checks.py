"""Both modes of differentiation as functions of a direction, and checks of one against the other."""

import copy

import numpy as np
import support

from volte import autodiff
from volte.api.compiled import Compiled
from volte.frontend.staging import flatten, stage
from volte.optimise.derivative_hints import simplify_for_running


def interpreted(f):
    """Without the models of custom rules, which have no values."""
    return support.interpreted(f, (simplify_for_running,))


class Directional(Compiled):
    """Called with `(x, direction, *rest)`, where `x` is one array or float and so is the function's result."""

    def _evaluate(self, context, arguments, keywords):
        x, direction, *rest = arguments
        (primals, tree), (seeds, _) = flatten(context, x), flatten(context, direction)
        region, result = stage(
            context, primals, lambda leaves: context.call(self._function, tree.rebuild(iter(leaves)), *rest)
        )
        return self.derivative(context.builder, region, primals, seeds, tree, result)


class Forward(Directional):
    """The Jacobian times the direction."""

    def derivative(self, builder, region, primals, seeds, argument_tree, result_tree):
        (result,), (tangent,) = autodiff.jvp(builder, region, primals, seeds)
        return result_tree.rebuild(iter((tangent or builder.zeros_like(result),)))


class Reverse(Directional):
    """The transposed Jacobian times the direction."""

    def derivative(self, builder, region, primals, seeds, argument_tree, result_tree):
        (adjoint,) = autodiff.vjp(builder, region, primals)[1](seeds)
        return argument_tree.rebuild(iter((adjoint or builder.zeros_like(primals[0]),)))


def direction_like(value, seed):
    return np.random.default_rng(seed).normal(size=np.shape(value) or None)


def difference(f, x, direction, *rest, step=1e-6):
    ahead, behind = (f(x + sign * step * direction, *copy.deepcopy(rest)) for sign in (1, -1))
    return (ahead - behind) / (2 * step)


def assert_close(got, want, tolerance):
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * max(np.abs(want).max(), 1e-3))


def check_derivatives(f, x, *rest, compiler=interpreted):
    """`J v` matches finite differences, `<J v, w> == <v, J' w>`, and the argument stays as it was."""
    original, v = copy.copy(x), direction_like(x, 1)
    tangent = compiler(Forward(f))(x, v, *rest)
    assert_close(tangent, difference(f, x, v, *rest), 1e-6)
    w = direction_like(tangent, 2)
    adjoint = compiler(Reverse(f))(x, w, *rest)
    assert np.shape(adjoint) == np.shape(x)
    assert_close(np.vdot(v, adjoint), np.vdot(tangent, w), 1e-10)
    np.testing.assert_array_equal(x, original)


def check_second_derivatives(f, x, compiler=interpreted):
    """All four nestings of the two modes agree on `w' H[u, v]`, and with finite differences."""
    u, v, w = direction_like(x, 1), direction_like(x, 2), direction_like(f(copy.copy(x)), 3)
    forward, reverse = Forward(f), Reverse(f)
    forward_over_reverse = compiler(Forward(reverse))(x, u, w)
    assert_close(compiler(Reverse(reverse))(x, u, w), forward_over_reverse, 1e-10)
    assert_close(compiler(Reverse(forward))(x, w, u), forward_over_reverse, 1e-10)
    curvature = compiler(Forward(forward))(x, u, v)
    assert_close(np.vdot(curvature, w), np.vdot(forward_over_reverse, v), 1e-10)
    slope = lambda point: difference(f, point, v, step=1e-5)
    assert_close(curvature, difference(slope, x, u, step=1e-5), 1e-3)
