"""The parallel operators, while compiling: from the evaluator's values to `volte.parallel`, and back.

mapping.py    `vmap`
combining.py  `reduce`, `scan` and `scatter`
bodies.py     stages the function that an operator calls many times
trees.py      walks trees of values
"""
