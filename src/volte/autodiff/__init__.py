"""Derivatives, as transforms from IR to IR. What they emit is ordinary IR, so they nest in any order.

Both take a builder and a region, and emit where the builder stands. The region's free variables are
constants to the transform, which keeps nested derivatives apart. None stands for a derivative that is zero.

    partials.py     the derivative of each scalar operation, for both modes
    activity.py     which variables have a derivative at all
    nests.py        the parallel ops that have a parallel derivative
    winners.py      minima and maxima whose derivative visits only the winner
    regrouping.py   products and colliding writes, restated as such ops
    prepare.py      turns the other parallel ops into loops
    forward.py      `jvp`
    reverse/        `vjp`, with one module per construct
    linear_maps.py  a derivative at one point, to be applied many times
    jacobians.py    whole Jacobians
    unit_seeds.py   what a seed of zeros and one 1 saves them
    custom.py       the op for a user's own rule
"""

from volte.autodiff.forward import jvp
from volte.autodiff.jacobians import jacobian, linearise_backwards
from volte.autodiff.linear_maps import LinearMap
from volte.autodiff.reverse import vjp
from volte.autodiff.settings import Settings

__all__ = ["LinearMap", "Settings", "jacobian", "jvp", "linearise_backwards", "vjp"]
