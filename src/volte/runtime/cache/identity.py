"""What a Python object is, in terms that hold in another process.

Within a process, compiled code recognises an object by its address. Here that becomes a digest of all that
the front end can learn from the object *without* recording a read:

    function            its code, defaults and attributes, but not its globals or what its cells hold
    class               its bases and all its members
    plain instance      its class and the names of its attributes
    NumPy's, Volte's and the standard library's functions, classes and modules        their names
    anything else       all its contents, or `Unidentifiable`

Some of the user's code is not evaluated but *run* while compiling, and records nothing: `__hash__` for a key,
`__str__` for a message. So for a class with any such method the digest also takes in the values of its
instances' attributes, and every global and cell that its methods name.

Objects are numbered as they are met, and one that is met again enters the digest as its number. Equal
digests therefore mean that the two lists of objects correspond, one to one.
"""

from __future__ import annotations

import abc
import builtins
import dataclasses
import enum
import functools
import hashlib
import marshal
import math
import os
import sys
import types
import typing
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np

from volte.signature import MISSING, Fixed, Node, NumberLeaf, Pattern, describe, leaves

MOST_STEPS = 100_000
MOST_ARRAY_BYTES = 32 << 20
"""Beyond these, identifying could take longer than compiling."""

_ATOMS = (types.NoneType, types.EllipsisType, types.NotImplementedType, bool, str, bytes, range)
_MODULES_WITH_ADDRESSES = ("ctypes", "_ctypes", "numpy.random")
_UNWATCHED_MODULES = (builtins, math, np, np.linalg)
_EVALUATED_METHODS = ("__init__", "__post_init__", "__call__")
_STATELESS_BASES = (object, abc.ABC, typing.Generic)
_REMARKS = frozenset(
    f"__{name}__"
    for name in ("doc", "annotations", "orig_bases", "orig_class", "parameters", "type_params", "slotnames")
)
"""Attributes that no computation depends on."""
_PARTS: dict[type, tuple[str, ...]] = {
    slice: ("start", "stop", "step"),
    property: ("fget", "fset", "fdel"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    functools.cached_property: ("func",),
    dataclasses.Field: ("name", "default", "default_factory", "init", "compare", "kw_only", "_field_type"),
    **dict.fromkeys(
        (
            types.MemberDescriptorType,
            types.GetSetDescriptorType,
            types.MethodDescriptorType,
            types.WrapperDescriptorType,
        ),
        ("__objclass__", "__name__"),
    ),
}
_STANDARD_LIBRARY = os.path.dirname(os.__file__)
_IS_HEAP_TYPE, _IS_IMMUTABLE_TYPE = 1 << 9, 1 << 8


class Unidentifiable(Exception):
    """No digest could tell this object from one that compiles to other code."""


class Identity:
    """A running digest, and the objects that have gone into it."""

    def __init__(self) -> None:
        self.objects: list[Any] = [MISSING]
        self.numbers: dict[int, int] = {id(MISSING): 0}
        self._opened: set[tuple[int, bool]] = set()
        self._hash = hashlib.sha256()
        self._steps = 0

    def copy(self) -> Identity:
        other = Identity()
        other.objects, other.numbers, other._opened = [*self.objects], {**self.numbers}, {*self._opened}
        other._hash = self._hash.copy()
        return other

    def digest(self) -> bytes:
        return self._hash.digest()

    def note(self, *facts: object) -> None:
        """For plain data, whose `repr` says everything."""
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise Unidentifiable("too much is reachable")
        self._hash.update(ascii(facts).encode())

    def meet(self, value: object) -> int:
        """Numbers an object, without looking inside it."""
        if id(value) not in self.numbers:
            self.numbers[id(value)] = len(self.objects)
            self.objects.append(value)
        self.note("object", self.numbers[id(value)])
        return self.numbers[id(value)]

    def add_pattern(self, pattern: Pattern) -> None:
        """Leaves are run-time values, and the layout's own patterns check their types."""
        if isinstance(pattern, Node):
            self.note("node")
            self._add_all((pattern.type, pattern.keys), False)
            for child in pattern.children:
                self.add_pattern(child)
        elif isinstance(pattern, Fixed):
            self.add(pattern.value)
        else:
            self.note("leaf")

    def add(self, value: Any, is_run: bool = False) -> None:
        """`is_run` says that code which records nothing can reach the value."""
        kind = type(value)
        if kind in _ATOMS:
            self.note(value)
        elif kind is int:
            self.note("int", hex(value))
        elif kind in (float, complex) or (isinstance(value, np.generic) and is_named(kind)):
            self._add_array(kind.__name__, np.asarray(value))
        elif isinstance(value, np.dtype):
            self.note("dtype", value, value.char)
        elif kind is tuple:
            self._add_all(value, is_run)
        elif (place := (self.meet(value), is_run)) not in self._opened:
            self._opened.add(place)
            self._add_object(value, is_run)

    def _add_all(self, values: Iterable[Any], is_run: bool) -> None:
        self.note("(")
        for value in values:
            self.add(value, is_run)
        self.note(")")

    def _add_attributes(self, attributes: Any, is_run: bool) -> None:
        self._add_all((item for item in [*attributes.items()] if item[0] not in _REMARKS), is_run)

    def _add_captured(self, value: Any, is_run: bool, with_numbers: bool) -> None:
        """For what the front end reads as it reads an argument. `inspect.signature` shows defaults unrecorded."""
        if is_run:
            self.add(value, is_run)
            return
        pattern = describe(value, "", {})
        self.add_pattern(pattern)
        if with_numbers:
            self._add_all(
                (item for leaf, item in leaves(pattern, value) if isinstance(leaf, NumberLeaf)), False
            )

    def _add_array(self, kind: str, array: np.ndarray[Any, Any]) -> None:
        if array.dtype.hasobject or array.nbytes > MOST_ARRAY_BYTES:
            raise Unidentifiable("an array is too large, or holds objects")
        self.note(kind, array.dtype.descr, array.shape, array.strides, array.flags.writeable)
        self._hash.update(array.tobytes())

    def _add_object(self, value: Any, is_run: bool) -> None:
        kind = type(value)
        if name := _library_name(value):
            self.note("named", name)
            if isinstance(value, types.ModuleType):
                self.meet(vars(value))
            return
        self.add(kind, is_run)
        if kind is types.ModuleType and not is_run:
            self.note(value.__name__)
            self.meet(vars(value))
        elif kind is types.CodeType:
            # Later formats mark shared objects, and so depend on reference counts.
            self._hash.update(marshal.dumps(value, 2))
        elif kind is types.FunctionType:
            self._add_function(value, is_run or _is_generated(value))
        elif kind is types.BuiltinMethodType and not isinstance(value.__self__, types.ModuleType | None):
            self._add_all((value.__name__, value.__self__), True)
        elif isinstance(value, type):
            self._add_class(value, is_run or _has_run_methods(value))
        elif kind in _PARTS:
            self._add_all((getattr(value, part) for part in _PARTS[kind]), is_run)
        elif kind is types.MethodType:
            self.add(value.__func__, is_run)
            self._add_captured(value.__self__, is_run, with_numbers=False)
        elif kind is functools.partial:
            self._add_captured((value.func, value.args, value.keywords), is_run, with_numbers=True)
        else:
            self._add_instance(value, is_run or _has_run_methods(kind))

    def _add_function(self, function: types.FunctionType, is_run: bool) -> None:
        code, scope, cells = function.__code__, function.__globals__, function.__closure__ or ()
        self.note(function.__name__, function.__qualname__, function.__module__, scope.get("__name__"))
        self.add(code)
        self._add_attributes(vars(function), is_run)
        self._add_captured((function.__defaults__, function.__kwdefaults__), is_run, with_numbers=True)
        for holder in (scope, *cells):
            self.meet(holder)
        # The front end does not watch the cells of a library's functions.
        is_libraries = _is_library(scope.get("__name__")) and not _is_generated(function)
        if is_run or is_libraries:
            self._add_all(map(_contents, cells), is_run)
        if not is_libraries:
            names = dict.fromkeys(_names(code))
            self._add_all(_patches(names), False)
            if is_run:
                self._add_all(((name, scope[name]) for name in names if name in scope), True)

    def _add_class(self, kind: type, is_run: bool) -> None:
        if not _is_written_in_python(kind):
            raise Unidentifiable(f"{kind.__name__} is written in C")
        members = dict(vars(kind))
        if members.pop("_abc_impl", None) is not None and abc._get_dump(kind)[0]:  # type: ignore[attr-defined]
            raise Unidentifiable(f"{kind.__name__} has virtual subclasses")
        self.note(kind.__name__, kind.__qualname__)
        self._add_all(kind.__bases__, is_run)
        self._add_attributes(members, is_run)

    def _add_instance(self, value: Any, is_run: bool) -> None:
        kind = type(value)
        if holds_addresses(kind):
            raise Unidentifiable(f"a {kind.__name__} stands for memory of this process")
        is_ours = is_named(kind) and kind.__module__.partition(".")[0] == "volte"
        if hasattr(kind, "_evaluate") and not is_ours:
            raise Unidentifiable("a transform from outside Volte may read anything")
        if is_ours and any("__reduce__" in vars(base) for base in kind.__mro__[:-1]):
            raise Unidentifiable(f"a {kind.__name__} says that its attributes are not plain data")
        base: Any = next(base for base in kind.__mro__ if not _is_written_in_python(base))
        if base is np.ndarray:
            self._add_array("array", value)
        elif base in (dict, types.MappingProxyType):
            self._add_all([*base.items(value)], is_run)
        elif base in (list, tuple, set, frozenset):
            self._add_all([*base.__iter__(value)], is_run)
        elif base in (int, float, complex, str, bytes):
            self._add_all(base.__getnewargs__(value), is_run)
        elif base is not object:
            self._add_reduced(value)
        attributes = _attributes(value) if _is_written_in_python(kind) else {}
        if is_ours:
            # Sets of strings come in another order in each process, and to Volte the order means nothing.
            attributes = {
                name: tuple(sorted(item, key=repr)) if type(item) is frozenset else item
                for name, item in attributes.items()
                if name != "_variants"
            }
        if is_run or _shows_its_state(kind):
            self._add_attributes(attributes, is_run)
        else:
            self.note(*attributes)

    def _add_reduced(self, value: Any) -> None:
        """An object written in C has its contents where only `pickle` can ask for them."""
        recipe = value.__reduce_ex__(4) if is_named(type(value)) else None
        if not isinstance(recipe, tuple):
            raise Unidentifiable(f"a {type(value).__name__} has hidden contents")
        self._add_all((tuple(part) if isinstance(part, Iterator) else part for part in recipe), True)


def is_named(value: Any) -> bool:
    """Whether it is a library's own, which its name and the library's version identify."""
    return _library_name(value) is not None


def holds_addresses(kind: type) -> bool:
    return any(str(base.__module__).startswith(_MODULES_WITH_ADDRESSES) for base in kind.__mro__)


def _library_name(value: Any) -> tuple[str, str] | None:
    if isinstance(value, types.ModuleType):
        name = vars(value).get("__name__", "")
        return (name, "") if _is_library(name) and sys.modules.get(name) is value else None
    if not callable(value) or not (isinstance(value, type) or _is_library(type(value).__module__)):
        return None
    name = getattr(value, "__qualname__", None) or getattr(value, "__name__", "")
    if isinstance(value, np.ufunc):
        homes = ["numpy", "scipy.special"]
    elif isinstance(value, types.FunctionType) and not _is_library(value.__globals__.get("__name__")):
        # A wrapper takes the name of what it wraps, and may have taken its place too.
        return None
    else:
        homes = [str(getattr(value, "__module__", None))]
    for home in filter(_is_library, homes):
        is_builtin_type = isinstance(value, type) and not _is_written_in_python(value)
        is_transform = not isinstance(value, type) and hasattr(type(value), "_evaluate")
        if is_builtin_type or (find(home, name) is value and not is_transform):
            return home, name
    return None


def find(module: str, qualified_name: str) -> Any:
    """What a module that is already imported has under a dotted name, or None."""
    found: Any = sys.modules.get(module)
    for name in str(qualified_name).split("."):
        found = getattr(found, name, None)
    return found


def _is_library(module: object) -> bool:
    package = str(module).partition(".")[0]
    if package not in sys.stdlib_module_names:
        return package in ("numpy", "scipy", "volte")
    # The user may have a `wave.py` too.
    file = getattr(sys.modules.get(package), "__file__", None) or _STANDARD_LIBRARY
    return package != "__main__" and file.startswith(_STANDARD_LIBRARY) and "-packages" not in file


def _is_written_in_python(kind: type) -> bool:
    is_mutable = kind.__flags__ & (_IS_HEAP_TYPE | _IS_IMMUTABLE_TYPE) == _IS_HEAP_TYPE
    constructor = vars(kind).get("__new__")
    return is_mutable and getattr(constructor, "__self__", None) is not kind


def _is_generated(function: types.FunctionType) -> bool:
    """As the methods of dataclasses and named tuples are."""
    return function.__code__.co_filename == "<string>"


def _special_methods(kind: type) -> Iterator[Any]:
    """Those that Python may call without being asked, in the user's own classes."""
    for base in kind.__mro__:
        for name, member in () if is_named(base) else [*vars(base).items()]:
            is_special = name.startswith("__") and name.endswith("__") and name not in _EVALUATED_METHODS
            if is_special and (callable(member) or isinstance(member, classmethod)):
                yield getattr(member, "__func__", member)


def _has_run_methods(kind: type) -> bool:
    def is_the_users(method: Any) -> bool:
        if not isinstance(method, types.FunctionType):
            return True
        return not (_is_generated(method) or _is_library(method.__globals__.get("__name__")))

    # The front end asks a member of an enumeration itself for its attributes.
    return issubclass(kind, enum.Enum) or any(map(is_the_users, _special_methods(kind)))


def _shows_its_state(kind: type) -> bool:
    """Whether instances have methods, not written by the user, that read their attributes."""
    has_library_base = any(is_named(base) and base not in _STATELESS_BASES for base in kind.__mro__)
    return has_library_base or any(True for _ in _special_methods(kind))


def _attributes(value: Any) -> dict[str, Any]:
    found = dict(object.__getattribute__(value, "__dict__")) if type(value).__dictoffset__ else {}
    for base in type(value).__mro__:
        for name, member in vars(base).items():
            if isinstance(member, types.MemberDescriptorType) and "__slots__" in vars(base):
                found[name] = getattr(value, name, MISSING)
    return found


def _contents(cell: types.CellType) -> Any:
    try:
        return cell.cell_contents
    except ValueError:
        return MISSING


def _names(code: types.CodeType) -> Iterator[str]:
    """Of all the globals and attributes that the code mentions."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, types.CodeType):
            yield from _names(constant)


def _patches(names: Iterable[str]) -> Iterator[tuple[str, str, Any]]:
    """The front end trusts these modules. Code made while `math.pi` was patched must not outlive the patch."""
    for name in names:
        for module in () if name.startswith("__") else _UNWATCHED_MODULES:
            value = vars(module).get(name)
            # Submodules turn up as they are imported.
            if not (value is None or (isinstance(value, types.ModuleType) and is_named(value))):
                yield module.__name__, name, value
