"""NumPy, `math` and the builtins, written in the language that the front end compiles.

Only `core` builds IR. Everything else is ordinary Python over it, and so gets fusion, derivatives and
inverses like the user's own code. Importing the package registers it all with the front end.
"""

from volte.library import (
    calculus,
    complex_maths,
    complex_numbers,
    creation,
    diagonals,
    digits,
    einsum,
    elementwise,
    grids,
    histograms,
    joining,
    layout,
    linalg,
    padding,
    polynomials,
    products,
    python,
    quantiles,
    reductions,
    scalar_maths,
    selection,
    sorting,
    statistics,
)

__all__ = [
    "calculus",
    "complex_maths",
    "complex_numbers",
    "creation",
    "diagonals",
    "digits",
    "einsum",
    "elementwise",
    "grids",
    "histograms",
    "joining",
    "layout",
    "linalg",
    "padding",
    "polynomials",
    "products",
    "python",
    "quantiles",
    "reductions",
    "scalar_maths",
    "selection",
    "sorting",
    "statistics",
]
