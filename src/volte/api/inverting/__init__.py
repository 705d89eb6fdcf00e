"""What stands between `api/inverses.py` and `volte.inversion`.

trees.py        matches the user's values with the leaves of regions
problems.py     stages a function for `inverse`
places.py       stages one for `reorient`
custom.py       stages a call of a function with a `custom_inverse`
host.py         lends the library's linear algebra to the transform
matrices.py     the part of that which NumPy does not have
solvers.py      the compiled functions
searches.py     `all`, `sample` and `solve`, which call those again and again
descent.py      the numerical part of `solve`
"""
