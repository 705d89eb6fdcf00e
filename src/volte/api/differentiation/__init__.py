"""What the public derivatives do while a function is being compiled, in the evaluator's values.

requests.py     `grad`, `jacobian`, `jvp` and `vjp`
trees.py        their arguments, results and seeds, and what is wrong with those
rules.py        `stop_gradient`, `custom_jvp` and `custom_vjp`
local_rules.py  the last two, where compiled code applies them itself
"""
