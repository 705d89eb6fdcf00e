"""Jacobians whose entries lie near the diagonal: those of filters, stencils and batches of independent rows.

    y[i] = x[i - 1] - 3 * x[i] + x[i + 1]           a few directional derivatives give all the entries

Nothing is proved about the program. The band is widened as it runs, until it accounts for the derivative along one
more direction, in which every unknown moves. The work is then linear in the number of equations.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from volte.autodiff.custom import with_slope_of
from volte.autodiff.jacobians import linearise
from volte.autodiff.settings import PLAIN
from volte.inversion.setting import Host
from volte.inversion.terms import Term, repeat
from volte.ir.builder import Builder
from volte.ir.index import Index
from volte.ir.nodes import Region, Schedule
from volte.ir.types import Operand, as_index, constant, shape_of
from volte.ir.values import BOOL, FLOAT64

MOST_DENSE_UNKNOWNS = 256
"""With no more than these, looking for a band is not worth the code."""
MOST_ENTRIES = 2**26
WIDENINGS = 12


def is_worthwhile(host: Host, unknowns: Index) -> bool:
    return not host.require(MOST_DENSE_UNKNOWNS - unknowns)


def factored(
    builder: Builder,
    host: Host,
    function: Region,
    x: Operand,
    bits: int,
    problem: tuple[Callable[[Operand], Operand], Term] | None = None,
) -> Sequence[Term]:
    """For a function on vectors: a solution, the log-determinant, and whether its Jacobian at x has a narrow band.

    The `problem` is a right-hand side, from the function's values, and a damping.
    """
    linear, zero = linearise(builder, function, (x,), (0,), PLAIN), Term(builder, constant(0, FLOAT64))
    (values,), (columns,) = linear.results, shape_of(x)
    right, damping = (problem[0](values), problem[1]) if problem else (values, zero)
    (rows,), precision = shape_of(right), zero.like(float(np.finfo(f"f{bits // 8}").eps))

    def attempt(number: Term, *_: Term) -> Sequence[Term]:
        width = builder.name(as_index(number.like(8).apply("left_shift", number).operand) + 1, least=1)

        def fill(probe: Index, images: Operand) -> Sequence[Operand]:
            (image,) = linear.derivative.apply(builder, linear.residuals, host.run("probe", x, width, probe))
            return (builder.scatter(images, (rows,), lambda i: ((probe, i), builder.read(image, (i,)))),)

        empty = builder.empty(FLOAT64, (width + 1, rows))
        (images,) = builder.loop(width + 1, (empty,), fill, Schedule((None,)))
        if problem and host.order < 2:
            # At a solution, the Jacobian's own change is multiplied by a residual that is zero.
            images = with_slope_of(builder, images, zero.operand)
        found = host.run("banded_solution", images, right, x, damping.operand, precision.operand)
        solution, logarithm, fits = (Term(builder, value) for value in found)
        wider = Term(builder, width) * 2
        is_affordable = (wider * 4 <= Term(builder, columns)) & (wider * Term(builder, rows) <= MOST_ENTRIES)
        return ~fits & is_affordable, solution, logarithm, fits

    start = Term(builder, builder.zeros_like(x))
    return repeat(WIDENINGS, (start, zero, zero.like(False, BOOL)), attempt)
