"""Lets a peer run a program's own code with other globals, leaving the program's module as it is."""

import types


def rebound(function, wrap=lambda helper: helper, **replacements):
    """A copy of `function` that sees the replaced globals, and its module's functions copied alike and wrapped."""
    scope = function.__globals__ | replacements
    for name, value in function.__globals__.items():
        if isinstance(value, types.FunctionType) and value.__module__ == function.__module__:
            scope[name] = wrap(types.FunctionType(value.__code__, scope, name, value.__defaults__))
    return scope[function.__name__]
