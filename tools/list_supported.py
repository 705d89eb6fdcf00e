"""Rewrites docs/supported.md from the registry of the library. Run it with no arguments."""

from __future__ import annotations

import inspect
import sys
import textwrap
from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np

import volte.library  # noqa: F401  (importing it fills the registry)
from volte.frontend import keyed, registry, ufuncs
from volte.frontend.values import Primitive

PAGE = Path(__file__).parent.parent / "docs" / "supported.md"

INTRODUCTION = """\
# What is supported

These functions can be called in compiled code, with the parameters shown. Any other function or keyword is refused
with a `CompileError`, as are the few combinations that cannot be compiled. Every function of `math` and `cmath`
also works on constants. `tools/list_supported.py` writes this page.

## Where NumPy leaves room
- Every sort is stable, whatever `kind` says. `partition` gives a valid arrangement, which may not be NumPy's.
- `eig`, `eigvals` and `roots` may give their values in another order than NumPy.
- A reduction's `out=` must have the result's dtype. `order="K"` and `"A"` are refused where they would decide values.
- `strides` and `as_strided` need a contiguous array, and the view must stay inside it. Strides that NumPy calls
  arbitrary (of an axis of length one, or of an empty array) may differ.
- With `exact=True`, float `sum`, `mean`, `var` and `std` add in the order that NumPy uses for a C-contiguous array
  of the result's dtype, and so give its bits. Inside a derivative or an inverse, they use another order.
"""

MODULES = ("numpy", "numpy.linalg", "numpy.lib.stride_tricks", "math", "cmath", "builtins", "operator")
"""Where a function's name is looked for, since its own `__module__` is often private."""


def parameters(implementation: Any, skipped: int = 0) -> str:
    if isinstance(implementation, Primitive):
        implementation, skipped = implementation.function, skipped + 1
    stars = {inspect.Parameter.VAR_POSITIONAL: "*", inspect.Parameter.VAR_KEYWORD: "**"}
    listed = list(inspect.signature(implementation).parameters.values())[skipped:]
    return "(" + ", ".join(stars.get(parameter.kind, "") + parameter.name for parameter in listed) + ")"


def home(function: Any) -> tuple[str, str]:
    name = function.__name__
    for module in filter(sys.modules.__contains__, MODULES):
        names = [key for key, value in vars(sys.modules[module]).items() if value is function]
        if names:
            return module, name if name in names else names[0]
    return str(getattr(function, "__module__", "")).partition("._")[0].lstrip("_"), name


def sections() -> dict[str, set[str]]:
    found: dict[str, set[str]] = defaultdict(set)
    named = [implementation for _, implementation in registry.BY_NAME.values()]
    for path, (table, implementation) in registry.BY_NAME.items():
        module, _, name = path.rpartition(".")
        found[module].add(name + (parameters(implementation) if table is registry.FUNCTIONS else ""))
    for function, implementation in registry.FUNCTIONS.items():
        if implementation not in named or function is getattr(np, function.__name__, None):
            module, name = home(function)
            found[module].add(name + parameters(implementation))
    for name, value in vars(np).items():
        if isinstance(value, np.ufunc) and value not in registry.FUNCTIONS and ufuncs.is_supported(value):
            found["numpy: ufuncs, with `out=`, `where=` and `dtype=`"].add(name)
    for function in registry.PURE.difference(registry.FUNCTIONS):
        module, name = home(function)
        # The introduction covers these two, whose contents depend on Python's version.
        if module not in ("math", "cmath"):
            found[f"{module}: of values that are known when compiling"].add(name)
    for (kind, name), implementation in registry.METHODS.items():
        if name in ("defjvp", "defvjp"):  # They are entered on first use, and have their own page.
            continue
        if not name.startswith("__"):
            if kind not in (keyed.Table, keyed.DefaultTable):
                title = f"{keyed.STANDS_FOR.get(kind, kind).__name__}: methods and attributes"
                found[title].add(name + parameters(implementation, 1))
        elif name == "__getitem__":
            found["numpy"].update(f"{key}[...]" for key, value in vars(np).items() if type(value) is kind)
    for kind, name in registry.PROPERTIES:
        found[f"{kind.__name__}: methods and attributes"].add(name)
    return {title: names for title, names in found.items() if names and not title.startswith("volte")}


def page() -> str:
    def order(title: str) -> tuple[bool, bool, str]:
        return (
            not title.startswith(("numpy", "ndarray", "ufunc")),
            not title.startswith("numpy"),
            title.lower(),
        )

    parts, found = [INTRODUCTION], sections()
    for title in sorted(found, key=order):
        names = sorted(found[title])
        calls = "".join(f"- `{name}`\n" for name in names if "(" in name)
        plain = textwrap.fill(", ".join(f"`{name}`" for name in names if "(" not in name), 116)
        parts += [f"## {title}\n" + "\n".join(filter(None, (plain and plain + "\n", calls)))]
    return "\n".join(parts)


if __name__ == "__main__":
    PAGE.write_text(page())
