"""Copying and inspecting objects; `.view` and `.flat`."""

from __future__ import annotations

import copy
import dataclasses
import functools
import inspect
import operator
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.frontend import arrays, iteration, operators, registry
from volte.frontend.context import Context
from volte.frontend.forms import NumberForm
from volte.frontend.frames import Closure
from volte.frontend.registry import attribute, implements, method
from volte.frontend.values import (
    Array,
    Container,
    Method,
    NeedsUnrolling,
    Rows,
    Shared,
    Value,
    is_constant,
    is_number,
    number,
    operand_of,
    python_type,
    supported_type,
)
from volte.library import core
from volte.library.core import primitive
from volte.signature import MISSING, Source, assemble, is_generator


@implements(hasattr)
@primitive
def has_attribute(context: Context, value: Value, name: str, /) -> bool:
    kind = python_type(value)
    if isinstance(value, Container) and kind not in (list, dict) and name in value.items:
        return True
    holder = value if type(value) is kind else kind
    if operators.is_fixed(holder):
        return hasattr(holder, name)
    if operators.special_method(context, value, "__getattr__"):
        raise CompileError("`hasattr` of an object with `__getattr__` is not supported", "test it outside")
    is_property = isinstance(inspect.getattr_static(kind, name, None), property)
    return is_property or context.capture(Source(holder, name)) is not MISSING


@implements(getattr)
@primitive
def get_attribute(context: Context, value: Value, name: str, default: Value = MISSING, /) -> Value:
    if default is not MISSING and not context.call(has_attribute, value, name):
        return default
    return operators.get_attribute(context, value, name)


implements(setattr)(
    primitive(lambda context, value, name, new, /: operators.set_attribute(context, value, name, new))
)
implements(operator.getitem)(lambda value, key, /: value[key])
implements(operator.not_)(lambda value, /: not value)
implements(operator.itemgetter)(
    lambda key, /, *others: lambda value: tuple(value[k] for k in (key, *others)) if others else value[key]
)
implements(operator.attrgetter)(
    lambda name, /: lambda value: functools.reduce(getattr, name.split("."), value)
)


@implements(callable)
@primitive
def is_callable(context: Context, value: Value, /) -> bool:
    return isinstance(value, Closure | Method) or "__call__" in dir(python_type(value))


@implements(copy.copy)
@primitive
def shallow_copy(context: Context, x: Value) -> Value:
    if function := operators.special_method(context, x, "__copy__"):
        return context.call(function)
    if isinstance(x, Container):
        return Container(x.kind, x.items)
    if not (isinstance(x, Array | tuple) or is_number(x) or is_constant(x)):
        raise CompileError(f"compiled code cannot copy a {python_type(x).__name__}", "copy its arrays")
    return context.call(np.copy, x) if isinstance(x, Array) else x


@implements(copy.deepcopy)
@primitive
def deep_copy(context: Context, x: Value) -> Value:
    return _deep_copy(context, x, {})


def _deep_copy(context: Context, value: Value, made: dict[int, Value]) -> Value:
    """What is there twice is copied once, which is known only of values whose number is."""
    if operators.special_method(context, value, "__deepcopy__") or is_generator(python_type(value)):
        raise CompileError(
            f"compiled code cannot copy a {python_type(value).__name__} deeply", "copy its arrays"
        )
    if id(value) in made:
        return made[id(value)][1]
    if isinstance(value, Container):
        if isinstance(value, Shared) or value.links:
            raise NeedsUnrolling(
                "which parts of this value are the same is not known", "copy them one by one"
            )
        copied: Value = Container(value.kind, _deep_copy(context, value.items, made))
    elif isinstance(value, tuple | dict):
        parts = value.values() if isinstance(value, dict) else value
        copied = assemble(type(value), tuple(value), *(_deep_copy(context, part, made) for part in parts))
    elif isinstance(value, Rows) and isinstance(value.form, NumberForm):
        copied = value
    elif isinstance(value, Rows):
        raise NeedsUnrolling(
            "`deepcopy` of a list of run-time length needs numbers as its items",
            "write `[row[:] for row in rows]`",
        )
    else:
        copied = context.call(shallow_copy, value)
    made[id(value)] = value, copied
    return copied


@implements(dataclasses.replace)
@primitive
def replace_fields(context: Context, instance: Value, /, **changes: Value) -> Value:
    kind = python_type(instance)
    names = [field.name for field in context.compute(dataclasses.fields, kind) if field.init]
    return context.call(
        kind, **{name: operators.get_attribute(context, instance, name) for name in names} | changes
    )


@implements(dataclasses.astuple)
def as_tuple(obj: Any) -> Any:
    return _converted(obj, lambda names, values: tuple(values), _field_names(obj, required=True))


@implements(dataclasses.asdict)
def as_dict(obj: Any) -> Any:
    return _converted(
        obj, lambda names, values: dict(zip(names, values, strict=True)), _field_names(obj, required=True)
    )


@primitive
def _field_names(context: Context, value: Value, required: bool = False) -> tuple[str, ...] | None:
    if dataclasses.is_dataclass(python_type(value)):
        return tuple(field.name for field in dataclasses.fields(python_type(value)))
    if required:
        context.fail(TypeError, "this should be called on dataclass instances")
    return None


def _converted(value: Any, make: Any, names: Any) -> Any:
    """A copy all the way down, in which `make` replaces each dataclass. The names are this value's fields."""

    def inner(item: Any) -> Any:
        return _converted(item, make, _field_names(item))

    if names is not None:
        return make(names, [inner(getattr(value, name)) for name in names])
    if isinstance(value, dict):
        return {key: inner(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        items = [inner(item) for item in value]
        return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)
    if hasattr(type(value), "__weakref__"):
        core.refuse("an object in a dataclass cannot be copied with it", "read the fields one by one")
    return copy.copy(value)


@method(tuple, "_replace")
@primitive
def replace_items(context: Context, items: Value, /, **changes: Value) -> Value:
    if unknown := changes.keys() - set(items._fields):
        context.fail(ValueError, f"Got unexpected field names: {sorted(unknown)}")
    return assemble(type(items), (), *(changes.get(name, getattr(items, name)) for name in items._fields))


method(tuple, "_asdict")(lambda items, /: dict(zip(type(items)._fields, items, strict=True)))


# Other ways to see an array


@primitive
def _is_contiguous(context: Context, array: Array) -> bool:
    return arrays.is_contiguous(array)


@method(np.ndarray, "view")
def view(a: Any, dtype: Any = None) -> Any:
    if dtype is None or np.dtype(dtype) == a.dtype:
        return a[...] if core.is_array(a) else a
    old, new = a.dtype, np.dtype(dtype)
    if old.kind in "biu" and new.kind in "iu" and old.itemsize == new.itemsize:
        return core.standing_for(a.astype(new), a) if core.is_array(a) else a.astype(new)
    if "f" in old.kind + new.kind and "c" not in old.kind + new.kind and new.kind != "b" and new.isnative:
        if old.itemsize != new.itemsize and not (core.is_array(a) and _is_contiguous(a)):
            core.refuse("only a contiguous array can be viewed with another item size", "view a `.copy()`")
        bits = _same_bits(a, np.dtype(f"u{old.itemsize}")) if old.kind == "f" else a
        if new.kind != "f":
            return core.standing_for(bits.view(new), a) if core.is_array(a) else bits.view(new)
        floats = _same_bits(bits.view(f"u{new.itemsize}"), new)
        return core.standing_for(floats, a) if core.is_array(a) else floats
    are_integers = old.kind in "biu" and new.kind in "iu" and new.isnative
    if a.ndim > 0 and are_integers and _is_contiguous(a):
        return core.standing_for(_regrouped(a, new), a)
    if a.ndim > 0 and are_integers:
        core.refuse("only a contiguous array can be viewed with another item size", "view a `.copy()`")
    if a.ndim == 0 or old.kind + new.kind not in ("cf", "fc") or np.finfo(old).bits != np.finfo(new).bits:
        core.refuse(f"the bytes of {old} cannot be viewed as {new}", "use `astype`, `np.frexp` or shifts")
    if not _is_contiguous(a):
        core.refuse("only a contiguous array can be viewed with another item size", "view a `.copy()`")
    if old.kind == "c":
        return core.standing_for(np.stack([a.real, a.imag], -1).reshape(*a.shape[:-1], 2 * a.shape[-1]), a)
    pairs = a.reshape(*a.shape[:-1], a.shape[-1] // 2, 2)
    joined = core.build(pairs.shape[:-1], lambda *at: core.make_complex(pairs[*at, 0], pairs[*at, 1]))
    return core.standing_for(joined, a)


@primitive
def _reinterpreted(context: Context, value: Value, dtype: np.dtype[Any]) -> Value:
    return number(context.builder.apply("reinterpret", operand_of(value), type=supported_type(dtype)))


def _same_bits(a: Any, dtype: Any) -> Any:
    if core.is_array(a):
        return core.build(a.shape, lambda *at: _reinterpreted(core.element(a, at), dtype))
    return _reinterpreted(a, dtype)


def _regrouped(a: Any, dtype: Any) -> Any:
    """The integers of another width that have the same bytes, the least significant first."""
    old, new = a.dtype.itemsize, dtype.itemsize
    if a.shape[-1] * old % new:
        raise ValueError("the size of the new dtype must divide the size in bytes of the last axis")

    def piece(*at: Any) -> Any:
        whole = core.element(a, (*at[:-1], at[-1] // (old // new)))
        return core.cast(whole >> core.cast(at[-1] % (old // new) * 8 * new, a.dtype), dtype)

    def joined(*at: Any) -> Any:
        whole = core.cast(0, dtype)
        for k in range(new // old):
            part = core.cast(core.element(a, (*at[:-1], at[-1] * (new // old) + k)), f"u{old}")
            whole |= core.cast(part, dtype) << core.cast(8 * old * k, dtype)
        return whole

    if new < old:
        return core.build((*a.shape[:-1], a.shape[-1] * (old // new)), piece)
    return core.build((*a.shape[:-1], a.shape[-1] // (new // old)), joined)


@attribute(np.ndarray, "flat")
@primitive
def flat(context: Context, a: Value) -> Container:
    array = context.call(np.asarray, a)
    return Container(np.flatiter, {"view": context.call(core.flat_view, array), "is_used": False})


@primitive
def _view(context: Context, iterator: Container) -> Value:
    return iterator.items["view"]


@method(np.flatiter, "__iter__")
@primitive
def _iterate_flat(context: Context, iterator: Container) -> iteration.Iteration:
    if iterator.items["is_used"] is not False:
        raise CompileError("this iterator is used more than once", "write `.flat` again")
    context.set(iterator, iterator.items | {"is_used": True})
    return iteration.iterate(context, iterator.items["view"])


@method(np.flatiter, "__getitem__")
def _get_flat(iterator: Any, key: Any) -> Any:
    return _view(iterator)[key].copy()


@method(np.flatiter, "__setitem__")
def _set_flat(iterator: Any, key: Any, values: Any) -> None:
    """Too few values are repeated, and too many ignored."""
    view = _view(iterator)
    if np.ndim(values) == 0:
        view[key] = values
    elif np.size(values) > 0:
        view[key] = np.resize(np.asarray(values, view.dtype), view[key].shape)


for _name in ("copy", "__array__"):
    registry.METHODS[np.flatiter, _name] = lambda iterator, dtype=None: np.array(_view(iterator), dtype)
method(np.flatiter, "__len__")(lambda iterator: len(_view(iterator)))
