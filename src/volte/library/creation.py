"""New arrays, conversions, and what an array says about itself.

Arrays are held in C order. One in Fortran order is the transpose of such an array.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from volte.frontend import registry
from volte.frontend.registry import attribute, implements, method
from volte.library import core
from volte.library.common import flag, require_option, unwrapped
from volte.signature import COMPLEX_DTYPES, DTYPES


@attribute(np.ndarray, "shape")
@implements(np.shape)
def shape(a: Any) -> Any:
    return core.shape_of(a if np.isscalar(a) else np.asarray(a))


@attribute(np.ndarray, "ndim")
@implements(np.ndim)
def ndim(a: Any) -> Any:
    return len(shape(a))


@attribute(np.ndarray, "size")
@implements(np.size)
def size(a: Any, axis: Any = None) -> Any:
    return core.count(core.pick(shape(a), core.axes(axis, ndim(a))))


@attribute(np.ndarray, "dtype")
def dtype_(a: Any) -> Any:
    return core.dtype_of(a)


@attribute(np.ndarray, "itemsize")
def itemsize(a: Any) -> Any:
    return a.dtype.itemsize


@attribute(np.ndarray, "nbytes")
def nbytes(a: Any) -> Any:
    return a.size * a.itemsize


@implements(np.result_type)
def result_type(*arrays_and_dtypes: Any) -> Any:
    return core.result_type(*arrays_and_dtypes)


@implements(np.isscalar)
def isscalar(element: Any) -> Any:
    return isinstance(element, (int, float, complex, str, bytes, np.generic))


# Conversions


def _copy(a: Any, dtype: Any, order: Any) -> Any:
    require_option(order, ("C", "F", "A", "K", None), "order")
    if order == "F":
        return _copy(a.T, dtype, "C").T
    made = core.build(a.shape, lambda *at: core.cast(core.element(a, at), dtype))
    return core.ordered_like(made) if order == "C" else made


@implements(np.array)
def array(object: Any, dtype: Any = None, *, copy: Any = True, order: Any = "K", ndmin: Any = 0) -> Any:
    require_option(order, ("C", "F", "A", "K", None), "order")
    if copy is not None and not flag(copy, "copy"):
        if not core.is_array(object) or (dtype is not None and object.dtype != np.dtype(dtype)):
            raise ValueError("Unable to avoid copy while creating an array as requested.")
        if order in ("C", "F"):
            core.refuse("`copy=False` with an `order` is not supported", "use `copy=None`")
    if core.is_array(object) and copy is not None and flag(copy, "copy"):
        made = _copy(object, object.dtype if dtype is None else dtype, order)
    else:
        made = core.asarray(object, dtype)
        if order in ("C", "F") and made.ndim > 0:
            made = core.contiguous(made) if order == "C" else core.contiguous(made.T).T
    missing = core.static(ndmin, "`ndmin`") - made.ndim
    return made[(None,) * missing] if missing > 0 else made


@implements(np.asarray, np.asanyarray)
def asarray(a: Any, dtype: Any = None, order: Any = None, *, copy: Any = None) -> Any:
    if order is None and copy is None:
        return core.asarray(a, dtype)
    return array(a, dtype, copy=copy, order=order)


@implements(np.ascontiguousarray)
def ascontiguousarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="C", ndmin=1)


@implements(np.asfortranarray)
def asfortranarray(a: Any, dtype: Any = None) -> Any:
    return array(a, dtype, copy=None, order="F", ndmin=1)


def require_cast(source: Any, target: Any, casting: Any) -> None:
    if not np.can_cast(source, target, casting):
        raise TypeError(f"Cannot cast array data from {source} to {target} according to the rule '{casting}'")


@implements(np.astype)
@method(np.ndarray, "astype")
def astype(a: Any, dtype: Any, order: Any = "K", casting: Any = "unsafe", *, copy: Any = True) -> Any:
    require_cast(a.dtype, np.dtype(dtype), casting)
    if not core.is_array(a):
        return core.cast(a, dtype)
    return _copy(a, dtype, order) if flag(copy, "copy") else asarray(a, dtype, order)


@implements(np.copy)
def copy_(a: Any, order: Any = "K") -> Any:
    return array(a, order=order)


@method(np.ndarray, "copy")
def copy(a: Any, order: Any = "C") -> Any:
    return _copy(a, a.dtype, order) if core.is_array(a) else a


@implements(np.copyto)
def copyto(dst: Any, src: Any, casting: Any = "same_kind", where: Any = None) -> None:
    if not core.is_array(dst):
        raise TypeError("copyto() argument 1 must be a numpy.ndarray")
    is_python_number = type(src) in (int, float, complex)
    require_cast(np.result_type(dst, src) if is_python_number else core.dtype_of(src), dst.dtype, casting)
    values = np.asarray(src, dst.dtype) if is_python_number else np.asarray(src).astype(dst.dtype, copy=False)
    if where is None:
        dst[...] = values
        return
    require_cast(core.dtype_of(where), np.dtype(bool), "safe")
    dst[...] = np.where(np.broadcast_to(where, dst.shape), values, dst)


@method(np.ndarray, "item")
def item(a: Any, *position: Any) -> Any:
    at = position[0] if len(position) == 1 and core.is_sequence(position[0]) else position
    if len(at) == 0:
        core.same_size(a.size, 1, "can only convert an array of size 1 to a Python scalar")
        return core.to_python(core.element(a, (0,) * a.ndim))
    if len(at) not in (1, a.ndim):
        raise ValueError("incorrect number of indices for array")
    return core.to_python(np.ravel(a)[at[0]] if len(at) == 1 else a[tuple(at)])


@method(np.ndarray, "fill")
def fill(a: Any, value: Any) -> None:
    if np.ndim(value):
        raise ValueError("setting an array element with a sequence.")
    a[...] = value


def _register_conversion(kind: type) -> None:
    def convert(value: Any = 0, /) -> Any:
        if core.is_array(value) or core.is_sequence(value):
            return unwrapped(np.asarray(value, kind))
        return core.convert(value, kind) if type(value) in (int, float, complex) else core.cast(value, kind)

    registry.FUNCTIONS[kind] = convert
    registry.PURE.add(kind)


for _dtype in (*DTYPES, *COMPLEX_DTYPES, np.dtype(np.longlong), np.dtype(np.ulonglong)):
    _register_conversion(_dtype.type)


# Constructors


def _in_order(shape: Any, order: Any, make: Any) -> Any:
    require_option(order, ("C", "F", None), "order")
    sizes = core.new_shape(unwrapped(shape))
    return make(sizes[::-1]).T if order == "F" else make(sizes)


@implements(np.empty)
def empty(shape: Any, dtype: Any = float, order: Any = "C") -> Any:
    return _in_order(shape, order, lambda sizes: core.empty(sizes, dtype))


@implements(np.ndarray)
def ndarray(shape: Any, dtype: Any = float, *, order: Any = None) -> Any:
    return empty(shape, dtype, order)


@implements(np.full)
def full(shape: Any, fill_value: Any, dtype: Any = None, order: Any = "C") -> Any:
    dtype = core.dtype_of(fill_value) if dtype is None else dtype
    if not np.isscalar(fill_value):
        require_option(order, ("C", "F", None), "order")
        return _copy(np.broadcast_to(fill_value, shape), dtype, order or "C")
    value = core.convert(fill_value, dtype) if type(fill_value) is int else core.cast(fill_value, dtype)
    return _in_order(shape, order, lambda sizes: core.build(sizes, lambda *_: value))


@implements(np.zeros)
def zeros(shape: Any, dtype: Any = float, order: Any = "C") -> Any:
    return full(shape, 0, np.dtype(dtype), order)


@implements(np.ones)
def ones(shape: Any, dtype: Any = float, order: Any = "C") -> Any:
    return full(shape, 1, np.dtype(dtype), order)


def _like(prototype: Any, dtype: Any, order: Any, shape: Any, make: Any) -> Any:
    a, follows = np.asarray(prototype), order in ("K", "A")
    made = make(
        a.shape if shape is None else shape, a.dtype if dtype is None else dtype, "C" if follows else order
    )
    return core.ordered_like(made, a) if follows else made


@implements(np.empty_like)
def empty_like(prototype: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    return _like(prototype, dtype, order, shape, empty)


@implements(np.full_like)
def full_like(a: Any, fill_value: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    return _like(a, dtype, order, shape, lambda sizes, *options: full(sizes, fill_value, *options))


@implements(np.zeros_like)
def zeros_like(a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    return _like(a, dtype, order, shape, zeros)


@implements(np.ones_like)
def ones_like(a: Any, dtype: Any = None, order: Any = "K", *, shape: Any = None) -> Any:
    return _like(a, dtype, order, shape, ones)
