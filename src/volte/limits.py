"""The interpreter's settings that compiled code obeys. Like globals, they are looked at on every call.

recursion       what `sys.getrecursionlimit` gives
"""

import sys


def __getattr__(name: str) -> int:
    if name != "recursion":
        raise AttributeError(name)
    return sys.getrecursionlimit()
