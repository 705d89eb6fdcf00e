"""Derivatives, as transforms from IR to IR. What they emit is ordinary IR, so they nest in any order.

Both take a builder and a region, and emit where the builder stands. The region's free variables are
constants to the transform, which keeps nested derivatives apart. None stands for a derivative that is zero.

    partials.py     the derivative of each scalar operation, for both modes
    activity.py     which variables have a derivative at all
    nests.py        the parallel ops that have a parallel derivative
    prepare.py      turns the other parallel ops into loops
    forward.py      `jvp`
    reverse/        `vjp`, with one module per construct
"""

from volte.autodiff.forward import jvp
from volte.autodiff.reverse import vjp

__all__ = ["jvp", "vjp"]
