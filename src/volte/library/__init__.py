"""NumPy, `math` and the builtins, written in the language that the front end compiles.

Only `core` builds IR. Everything else is ordinary Python over it, and so gets fusion, derivatives and
inverses like the user's own code. Importing the package registers it all with the front end.
"""

from volte.library import (
    complex_maths,
    complex_numbers,
    creation,
    einsum,
    elementwise,
    layout,
    linalg,
    products,
    python,
    reductions,
    scalar_maths,
)

__all__ = [
    "complex_maths",
    "complex_numbers",
    "creation",
    "einsum",
    "elementwise",
    "layout",
    "linalg",
    "products",
    "python",
    "reductions",
    "scalar_maths",
]
