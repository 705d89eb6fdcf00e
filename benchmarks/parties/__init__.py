"""Everything that is timed: Volte and its peers. Making a peer faster is welcome; making one slower is not.

Each party is a module `with_<name>` that defines:

    prepare(case)   the function to call and the arguments to call it with; compiling waits for the first call
    REFUSALS        the exception classes by which that call says that the program cannot be compiled
"""

import importlib


def load(name):
    """Parties are imported on demand, so that a run needs only the libraries that it uses."""
    return importlib.import_module(f"parties.with_{name.lower()}")
