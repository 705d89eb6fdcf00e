"""Names for C. The header must also compile as C++, and after any of the standard headers."""

from __future__ import annotations

import ctypes
import re
import sys
import unicodedata

LONGEST_NAME = 100

_WORDS = """
    alignas alignof and and_eq asm auto bitand bitor bool break case catch char char8_t char16_t char32_t class
    co_await co_return co_yield compl concept const const_cast consteval constexpr constinit continue decltype
    default delete do double dynamic_cast else enum explicit export extern false float for friend goto if inline
    int long mutable namespace new noexcept not not_eq nullptr operator or or_eq private protected public register
    reinterpret_cast requires restrict return short signed sizeof static static_assert static_cast struct switch
    template this thread_local throw true try typedef typeid typename typeof typeof_unqual union unsigned using
    virtual void volatile wchar_t while xor xor_eq
    I assert complex errno i386 imaginary linux math_errhandling noreturn offsetof stderr stdin stdout unix
    """
_RESERVED = frozenset(_WORDS.split())
# The types of <stdint.h>, the header's own names, and whatever is spelled as macros are.
_RESERVED_FORMS = re.compile(r"u?int\w*_t|volte_\w*|[A-Z][A-Z0-9_]{2,}\w*")
_C_LIBRARY = "libSystem.dylib" if sys.platform == "darwin" else "libm.so.6"
"""Its symbols include those of the libraries that it needs."""


def check_function_name(name: str) -> None:
    if not isinstance(name, str):
        raise TypeError(f"`name` must be a string, not {type(name).__name__}")
    if not re.fullmatch(rf"[A-Za-z][A-Za-z0-9_]{{0,{LONGEST_NAME - 1}}}", name):
        raise ValueError(
            f"{name!r} cannot name a C function: use at most {LONGEST_NAME} ASCII letters, digits and "
            "underscores, beginning with a letter"
        )
    is_ours = name.lower() == "volte" or name.lower().startswith("volte_")
    if is_ours or name in _RESERVED or name in ("main", "std", "NULL") or re.fullmatch(r"u?int\w*_t", name):
        raise ValueError(f"{name!r} cannot name an exported function: C, C++ or the header reserves it")
    # It would replace the library's function in the whole program, the exported code included.
    if hasattr(ctypes.CDLL(_C_LIBRARY), name):
        raise ValueError(f"{name!r} cannot name an exported function: the C library has one of that name")


class Scope:
    """Gives distinct identifiers, each as near to its wish as C allows."""

    def __init__(self, *taken: str) -> None:
        self._taken = set(taken)

    def claim(self, wish: str) -> str:
        plain = unicodedata.normalize("NFKD", wish).encode("ascii", "ignore").decode()
        stem = "_".join(re.findall(r"[A-Za-z0-9]+", plain))[:LONGEST_NAME].rstrip("_")
        stem = stem if stem[:1].isalpha() else f"item{stem}"
        name, count = stem + "_" * bool(stem in _RESERVED or _RESERVED_FORMS.fullmatch(stem)), 1
        while name in self._taken:
            count += 1
            name = f"{stem}_{count}"
        self._taken.add(name)
        return name
