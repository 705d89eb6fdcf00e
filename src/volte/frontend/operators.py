"""Python's operators, subscripts and attributes, on every kind of value."""

from __future__ import annotations

import difflib
import enum
import functools
import inspect
import operator
import types
from collections.abc import Sequence
from typing import Any, NoReturn

import numpy as np

from volte.errors import CompileError
from volte.frontend import (
    arrays,
    budget,
    heaps,
    indexing,
    keyed,
    lists,
    numbers,
    records,
    registry,
    reshaping,
    texts,
    ufuncs,
    unions,
)
from volte.frontend.context import Context
from volte.frontend.unions import distributing
from volte.frontend.values import (
    COMPLEX128,
    Array,
    Complex,
    Container,
    Either,
    Memory,
    Method,
    Number,
    Primitive,
    Range,
    Root,
    Rows,
    Shared,
    Super,
    Text,
    Value,
    from_parts,
    is_constant,
    is_number,
    is_sequence,
    is_static,
    is_weak,
    number,
    operand_of,
    parts_of,
    plain,
    python_type,
    sequence_items,
    type_of,
)
from volte.ir.index import ONE, ZERO, Index
from volte.ir.types import Operand
from volte.ir.values import BOOL, FALSE, TRUE
from volte.signature import MISSING, PARTS, Source, is_generator

UFUNCS: dict[str, Any] = {
    "add": np.add,
    "sub": np.subtract,
    "mul": np.multiply,
    "truediv": np.divide,
    "pow": np.power,
    "floordiv": np.floor_divide,
    "mod": np.remainder,
    "lshift": np.left_shift,
    "rshift": np.right_shift,
    "and": np.bitwise_and,
    "or": np.bitwise_or,
    "xor": np.bitwise_xor,
    "matmul": np.matmul,
    "lt": np.less,
    "le": np.less_equal,
    "gt": np.greater,
    "ge": np.greater_equal,
    "eq": np.equal,
    "ne": np.not_equal,
    "neg": np.negative,
    "pos": np.positive,
    "invert": np.invert,
    "abs": np.absolute,
}
"""By the name of the operator's special method."""

LONGEST_REPEATED_LIST = 64
"""A longer `[x] * n` keeps its items in rows."""

FIXED_PACKAGES = (
    "numpy",
    "scipy",
    "math",
    "cmath",
    "operator",
    "functools",
    "itertools",
    "builtins",
    "volte",
)
"""Their attributes are taken never to change."""


def is_numeric(value: Value) -> bool:
    return isinstance(value, Array) or is_number(value)


def is_fixed(thing: Any) -> bool:
    """Whether a module, function or object belongs to one of the packages that are not watched."""
    owner = thing if isinstance(thing, type | types.FunctionType) else type(thing)
    module = thing.__name__ if isinstance(thing, types.ModuleType) else owner.__module__
    return str(module).partition(".")[0] in FIXED_PACKAGES and not isinstance(thing, types.FunctionType)


def special_method(context: Context, value: Value, name: str) -> Value:
    """The user's own method of this name, bound to the value; else None."""
    kind = python_type(value)
    if (kind is np.flatiter or kind in keyed.STANDS_FOR) and (kind, name) in registry.METHODS:
        return Method(registry.METHODS[kind, name], value)
    if not isinstance(getattr(kind, name, None), types.FunctionType) or is_fixed(kind):
        return None
    return Method(context.capture(Source(kind, name)), value)


@distributing
def operate(context: Context, name: str, values: Sequence[Value], products: Sequence[bool] = ()) -> Value:
    if not all(map(is_numeric, values)):
        for receiver, others, method in (
            (values[0], values[1:], name),
            (values[-1], values[:-1], f"r{name}"),
        ):
            if function := special_method(context, receiver, f"__{method}__"):
                return context.call(function, *others)
    if all(map(is_constant, values)):
        return context.compute(getattr(operator, f"__{name}__"), *values)
    values = list(map(plain, values))
    if _is_for_python_complex(name, values):
        if (function := registry.METHODS.get((complex, f"__{name}__"))) is None:
            context.fail(TypeError, f"the operator `{name}` is not defined for complex numbers")
        result = context.call(function, *(numbers.promote(context, value, COMPLEX128) for value in values))
        return from_parts(parts_of(result), weak=True)
    if all(map(is_weak, values)) and name != "matmul":
        ufunc = UFUNCS[name].__name__
        if ufunc in ufuncs.MIRRORED:
            ufunc, values = ufuncs.MIRRORED[ufunc], values[::-1]
        return numbers.python_operation(context, ufunc, values, products)
    if name == "pow" and (shortcut := _power_shortcut(*values)):
        return ufuncs.call(context, shortcut, values[:1], {})
    is_repetition = name == "mul" and not any(isinstance(value, Array) for value in values)
    numeric = [is_numeric(value) and not is_weak(value) for value in values]
    like_arrays = all(
        is_numeric(value) or is_sequence(value) or isinstance(value, range | Range) for value in values
    )
    if all(map(is_numeric, values)) or (any(numeric) and like_arrays and not is_repetition):
        return (
            context.call(np.matmul, *values)
            if name == "matmul"
            else ufuncs.call(context, UFUNCS[name], values, {}, products)
        )
    return _operate_on_objects(context, name, values[0], values[-1])


def _power_shortcut(base: Value, exponent: Value) -> np.ufunc | None:
    """What NumPy's operator calls in place of `power`, where that makes a difference."""
    if not isinstance(base, Array) or type(exponent) not in (int, float):
        return None
    shortcuts: dict[tuple[type, float], np.ufunc] = {
        (int, 2): np.square,
        (int, -1): np.reciprocal,
        (float, 0.5): np.sqrt,
    }
    is_taken = base.element.kind == "c" or (base.element is BOOL and exponent == 2)
    return shortcuts.get((type(exponent), exponent)) if is_taken else None


def _is_for_python_complex(name: str, values: Sequence[Value]) -> bool:
    """A float64 is a Python float too, so a Python complex on its left takes it for one."""
    kinds = list(map(python_type, values))
    if kinds == [complex, np.float64]:
        return (complex, f"__{name}__") in registry.METHODS
    return complex in kinds and all(map(is_weak, values))


def _operate_on_objects(context: Context, name: str, left: Value, right: Value) -> Value:
    if name == "mod" and isinstance(left, str):
        return texts.with_percent(context, left, right)
    if name == "add" and python_type(left) is python_type(right) is str:
        return texts.join([left, right])
    if name == "mul" and {type(left), type(right)} == {str, Number}:
        text, times = (left, right) if isinstance(left, str) else (right, left)
        return operate(context, name, (records.as_string(context, text), times))
    if name == "or" and python_type(left) is python_type(right) is dict:
        return keyed.new_dict(context, [*left.items.items(), *right.items.items()])
    if (left is None or right is None) and name not in ("eq", "ne"):
        context.reject(right if left is None else left, f"the operator `{name}` is not defined for None")
    if is_sequence(left) and is_sequence(right) and isinstance(left, tuple) != isinstance(right, tuple):
        if name in ("eq", "ne"):
            return name == "ne"
        context.fail(TypeError, f"the operator `{name}` is not defined between a list and a tuple")
    if name == "mul" and is_sequence(right):
        left, right = right, left
    first, second = sequence_items(left), sequence_items(right)

    def like(items: tuple[Value, ...]) -> Value:
        return items if isinstance(left, tuple) else Container(list, items)

    if name == "add" and first is not None and second is not None:
        budget.require_few_items(len(first) + len(second))
        return like(first + second)
    is_short = isinstance(left, tuple) or (isinstance(right, int) and right <= LONGEST_REPEATED_LIST)
    if name == "mul" and first is not None and is_number(right) and is_short:
        repeats = context.compute(operator.index, context.static(right, "the number of repeats"))
        budget.require_few_items(len(first) * repeats)
        return like(tuple(first) * repeats)
    function = registry.METHODS.get((list, f"__{name}__"))
    if function and is_sequence(left) and (is_number(right) if name == "mul" else is_sequence(right)):
        return context.call(function, left, right)
    if (
        name in ("eq", "ne")
        and all(is_number(value) or is_sequence(value) or is_constant(value) for value in (left, right))
        and any(value is None or isinstance(value, str) for value in (left, right))
    ):
        return name == "ne"
    kinds = " and ".join(python_type(value).__name__ for value in (left, right))
    raise CompileError(f"the operator `{name}` cannot be compiled for {kinds}", "use numbers or arrays")


@distributing
def operate_in_place(
    context: Context, name: str, target: Value, value: Value, products: Sequence[bool]
) -> Value:
    if isinstance(target, Array):
        if name == "matmul":
            arrays.assign(context, target, context.call(np.matmul, target, value))
            return target
        return ufuncs.call(context, UFUNCS[name], (target, value, target), {}, products)
    if function := special_method(context, target, f"__i{name}__"):
        return context.call(function, value)
    if python_type(target) is list and name == "add":
        context.call(registry.METHODS[list, "extend"], target, value)
        return target
    if python_type(target) is dict and name == "or":
        context.call(registry.METHODS[dict, "update"], target, value)
        return target
    if python_type(target) is list and name == "mul":
        context.replace_contents(target, operate(context, name, (target, value)).items)
        return target
    return operate(context, name, (target, value), products)


def truth(context: Context, value: Value) -> Operand:
    if type(value) is bool:
        return TRUE if value else FALSE
    if isinstance(value, Number):
        return numbers.nonzero(context.builder, value.operand)
    if isinstance(value, Either):
        return truth(
            context, unions.each(context, value, lambda option: number(truth(context, option), weak=True))
        )
    if isinstance(value, Complex):
        return operand_of(numbers.cast(context, value, BOOL))
    if isinstance(value, Array):
        message = "The truth value of an array with {} elements is ambiguous. Use a.any() or a.all()"
        arrays.check_equal(context, arrays.size_of(value), ONE, message)
        return truth(context, arrays.item(context, value, [ZERO] * len(value.shape)))
    if function := special_method(context, value, "__bool__") or special_method(context, value, "__len__"):
        return truth(context, context.call(function))
    if isinstance(value, Range) or python_type(value) in (list, dict):
        return truth(context, context.call(len, value))
    may_vary = isinstance(value, Text) or hasattr(type(value), "__len__") or hasattr(type(value), "__bool__")
    if may_vary and not (is_constant(value) or isinstance(value, tuple)):
        raise CompileError(
            f"the truth of a {python_type(value).__name__} cannot be compiled", "test it outside"
        )
    return TRUE if value else FALSE


def identical(context: Context, left: Value, right: Value) -> Value:
    if isinstance(left, Either) and right is None:
        flags = [flag for flag, option in zip(left.flags, left.options, strict=True) if option is None]
        return number(flags[0], weak=True) if flags else False
    return _identical(context, left, right)


@distributing
def _identical(context: Context, left: Value, right: Value) -> Value:
    if left is right and not is_number(left):
        return True
    if python_type(left) is not python_type(right):
        return False
    if isinstance(left, Shared) and isinstance(right, Shared):
        return left.group == right.group and operate(context, "eq", (left.handle, right.handle))
    if python_type(left) in (bool, np.bool):
        return context.call(bool, operate(context, "eq", (left, right)))
    if isinstance(left, Array) and any(
        _is_private(one.root, other.root) for one, other in ((left, right), (right, left))
    ):
        return False
    if any(
        isinstance(value, Array | Number | Complex | tuple) or _may_be_shared(value)
        for value in (left, right)
    ):
        if isinstance(left, Container):
            context.want_shared(left, right)
        raise CompileError(
            "whether these two are the same object is not known when compiling", "compare them with `==`"
        )
    return bool(left == right) if is_number(left) else left is right


def _is_private(root: Root, other: Root) -> bool:
    """Whether the root is new memory, which the other cannot be."""
    return root is not other and root.leaf is None and not _may_be_shared(root) and root not in other.links


def _may_be_shared(value: Value) -> bool:
    return isinstance(value, Memory) and bool(value.links or value.seal.content)


@distributing
def contains(context: Context, collection: Value, item: Value) -> Value:
    if is_constant((collection, item)):
        return context.compute(operator.contains, collection, item)
    if isinstance(collection, Container) and collection.kind is dict:
        if (key := keyed.known_key(context, collection, item, only_reads=True)) is keyed.UNKNOWN:
            return context.call(registry.METHODS[dict, "__contains__"], collection, item)
        return key in collection.lookup
    if isinstance(collection, str):
        return contains(context, records.as_string(context, collection), item)
    if isinstance(collection, Array):
        return context.call(bool, context.call(np.any, operate(context, "eq", (collection, item))))
    if function := special_method(context, collection, "__contains__"):
        return context.call(bool, context.call(function, item))
    kind = (
        range if python_type(collection) is range and is_number(item) and type_of(item).is_integer else list
    )
    return context.call(registry.METHODS[kind, "__contains__"], collection, item)


# Subscripts


@distributing
def get_item(context: Context, value: Value, key: Value) -> Value:
    if isinstance(value, Array):
        return indexing.get_item(context, value, key)
    if function := special_method(context, value, "__getitem__"):
        return context.call(function, key)
    if (content := lists.content_of(value)) is not None:
        if not isinstance(key, slice):
            return heaps.item(context, value, _position(context, content, key))
        if isinstance(value, Container) and (isinstance(content, Rows) or not is_static(key)):
            return context.call(registry.METHODS[list, "__getitem__"], value, key)
        found = context.compute(operator.getitem, content, _static_key(context, key))
        return found if isinstance(value, tuple) else Container(list, found)
    if isinstance(value, Container) and value.kind is dict:
        if (known := keyed.known_key(context, value, key, only_reads=True)) is keyed.UNKNOWN:
            return context.call(registry.METHODS[dict, "__getitem__"], value, key)
        return context.compute(operator.getitem, value.lookup, known)
    if is_number(value) and not is_weak(value):
        return indexing.get_item(context, arrays.as_array(context, value), key)
    if isinstance(value, str | bytes) and not is_static(key) and records.may_make_strings(context):
        made = (
            records.as_string(context, value) if isinstance(value, str) else records.as_bytes(context, value)
        )
        return get_item(context, made, key)
    if (function := registry.METHODS.get((python_type(value), "__getitem__"))) and not (
        isinstance(value, range) and is_static(key)
    ):
        return context.call(function, value, key)
    if value is None or is_number(value):
        context.fail(TypeError, f"'{python_type(value).__name__}' object is not subscriptable")
    if isinstance(value, str | bytes | range):
        return context.compute(operator.getitem, value, _static_key(context, key))
    raise CompileError(
        f"a {python_type(value).__name__} cannot be subscripted in compiled code",
        "use an array, a tuple, a list or a dict",
    )


def _static_key(context: Context, key: Value) -> Value:
    if isinstance(key, slice):
        return slice(*context.static((key.start, key.stop, key.step), "a slice of a tuple or list"))
    return context.static(key, "an index into a tuple, list or dict")


def _position(context: Context, content: lists.Content, key: Value) -> Index:
    index, length = numbers.to_index(context, key), lists.length(content)
    if index.value is not None and length.value is not None:
        return Index(context.compute(operator.getitem, range(length.value), index.value))
    return indexing.checked_position(context, index, length, "a sequence")


@distributing
def delete_item(context: Context, target: Value, key: Value) -> None:
    if (function := registry.METHODS.get((python_type(target), "__delitem__"))) is None:
        raise CompileError(
            f"compiled code cannot delete from a {python_type(target).__name__}", "use a list or a dict"
        )
    context.call(function, target, key)


@distributing
def set_item(context: Context, target: Value, key: Value, value: Value) -> None:
    if isinstance(target, Array):
        indexing.set_item(context, target, key, value)
    elif function := special_method(context, target, "__setitem__"):
        context.call(function, key, value)
    elif python_type(target) is dict:
        context.replace_contents(target, {**target.items, keyed.known_key(context, target, key): value})
    elif python_type(target) is list and isinstance(key, slice):
        context.call(registry.METHODS[list, "__setitem__"], target, key, value)
    elif python_type(target) is list and isinstance(target, Shared):
        heaps.set_item(target, _position(context, target.items, key), value)
    elif python_type(target) is list:
        position = _position(context, target.items, key)
        context.replace_contents(target, lists.replaced(context, target.items, position, value))
    elif isinstance(target, tuple) or is_number(target):
        context.fail(TypeError, f"'{python_type(target).__name__}' object does not support item assignment")
    else:
        raise CompileError(
            f"compiled code cannot assign to an item of a {python_type(target).__name__}", "use an array"
        )


# Attributes


@distributing
def get_attribute(context: Context, value: Value, name: str) -> Value:
    if type(value) is types.ModuleType and name in vars(value) and is_fixed(value):
        return getattr(value, name)
    if isinstance(value, Complex) and name in PARTS:
        return number(parts_of(value)[name == "imag"], value.weak)
    if isinstance(value, Super):
        return _inherited(context, value, name)
    if value is None and not hasattr(None, name):
        context.fail(AttributeError, f"'NoneType' object has no attribute '{name}'")
    kind = python_type(value)
    owner = np.ndarray if is_number(value) and not is_weak(value) else kind
    if isinstance(value, tuple) and hasattr(kind, name) and _is_tuple_method(getattr(kind, name)):
        owner = tuple
    if is_generator(kind):
        owner = registry.Generator
    if (function := registry.PROPERTIES.get((owner, name))) is not None:
        return context.call(function, value)
    if (function := registry.METHODS.get((owner, name))) is not None:
        return Method(function, value)
    if isinstance(value, Range) or (isinstance(value, tuple) and name in getattr(value, "_fields", ())):
        return _present(getattr(value, name, MISSING), kind, name)
    if isinstance(value, Container | tuple) and not is_fixed(kind):
        return _object_attribute(context, value, kind, name)
    if not (is_static(value) or isinstance(value, slice)):
        return _present(MISSING, kind, name)
    if isinstance(value, types.ModuleType) and not is_fixed(value):
        return _present(context.capture(Source(vars(value), name)), kind, name)
    # A sparse matrix is SciPy's too, but what it holds may change.
    is_watched = not (
        is_constant(value)
        or isinstance(value, types.ModuleType | slice)
        or callable(getattr(value, name, None))
    )
    is_given_by_enum = isinstance(value, enum.Enum) and not _is_added_to_enum(value, name)
    if (is_fixed(value) and not is_watched) or is_given_by_enum or hasattr(value, "_evaluate"):
        return _present(getattr(value, name, MISSING), kind, name)
    return _object_attribute(context, value, kind, name)


def _is_added_to_enum(member: enum.Enum, name: str) -> bool:
    """Whether it is the user's own attribute or property, which may change as the name and the value cannot."""
    is_property = isinstance(inspect.getattr_static(type(member), name, None), property)
    return is_property or (name in vars(member) and name not in ("_name_", "_value_"))


def _is_tuple_method(member: Any) -> bool:
    """Whether it is one that every tuple or named tuple has."""
    module = member.__globals__["__name__"] if isinstance(member, types.FunctionType) else None
    return module == "collections" or getattr(member, "__objclass__", None) is tuple


def _inherited(context: Context, start: Super, name: str) -> Value:
    order = python_type(start.receiver).__mro__
    owner = next((kind for kind in order[order.index(start.kind) + 1 :] if name in vars(kind)), object)
    member = vars(owner).get(name)
    if member is object.__init__:
        return Primitive(lambda _: None)
    if not isinstance(member, types.FunctionType):
        _refuse_attribute(owner, name)
    return Method(context.capture(Source(owner, name)), start.receiver)


def _object_attribute(context: Context, value: Value, kind: type, name: str) -> Value:
    if isinstance(value, Container) and name in value.items:
        return value.items[name]
    member = inspect.getattr_static(kind, name, None)
    if isinstance(member, property):
        return context.call(context.capture(Source(context.capture(Source(kind, name)), "fget")), value)
    if isinstance(value, Container | tuple):
        if isinstance(member, functools.cached_property) and isinstance(value, Container):
            computed = context.call(context.capture(Source(member, "func")), value)
            context.replace_contents(value, {**value.items, name: computed})
            return computed
        found = _present(context.capture(Source(kind, name)), kind, name)
        return Method(found, value) if isinstance(member, types.FunctionType) else found
    return _present(context.capture(Source(value, name)), kind, name)


def _present(found: Value, kind: type, name: str) -> Value:
    if found is MISSING:
        _refuse_attribute(kind, name)
    return found


def _refuse_attribute(kind: type, name: str) -> NoReturn:
    known = [member for owner, member in (*registry.METHODS, *registry.PROPERTIES) if owner is kind]
    similar = difflib.get_close_matches(name, known, n=1, cutoff=0.7)
    similar += filter(None, [registry.nearest(name)] if kind is types.ModuleType else [])
    raise CompileError(
        f"this {kind.__name__} has no attribute `{name}` that compiled code can use",
        "check the spelling, and the list of what is supported"
        + "".join(f"; the nearest supported name is `{member}`" for member in similar),
    )


def set_attribute(context: Context, target: Value, name: str, value: Value) -> None:
    if isinstance(target, Array) and name == "shape":
        reshaping.set_shape(context, target, value)
        return
    if isinstance(target, Array) and name == "flat":
        set_item(context, get_attribute(context, target, name), slice(None), value)
        return
    if isinstance(target, Array) and name in ("real", "imag"):
        if name == "imag" and target.imaginary is None:
            context.fail(TypeError, "array does not have imaginary part to set")
        arrays.assign(context, target.parts[name == "imag"], value)
        return
    if not isinstance(target, Container) or is_fixed(target.kind) or target.kind in keyed.STANDS_FOR:
        raise CompileError(
            f"compiled code cannot set `{name}` on this {python_type(target).__name__}",
            "return the new value instead",
        )
    if isinstance(member := inspect.getattr_static(target.kind, name, None), property):
        if member.fset is None:
            context.fail(AttributeError, f"property '{name}' has no setter")
        context.call(member.fset, target, value)
    elif function := special_method(context, target, "__setattr__"):
        context.call(function, name, value)
    else:
        context.replace_contents(target, {**target.items, name: value})
