"""For SciPy's C loops: a function of a few doubles as a C function that runs no Python unless it fails.

It is an export, linked into this process, behind the two signatures that SciPy calls.
"""

from __future__ import annotations

import ctypes
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from volte.api.interfaces import c_interface
from volte.frontend.context import Context
from volte.frontend.values import Value
from volte.interop.operations import Adapted, copied
from volte.runtime import toolchain
from volte.runtime.dialect import WORD
from volte.runtime.processor import host_processor
from volte.signature import Source
from volte.standalone import linking
from volte.standalone.interface import MESSAGE_BYTES, RESERVED_WORDS

_SETTINGS = WORD * (1 + RESERVED_WORDS)

# A failure leaves its exception set for SciPy's caller. `quad` cannot be stopped, so the first one is kept.
_SIGNATURES = f"""
declare i32 @callback_flat(ptr, ptr, i64, ptr)
declare ptr @exception_of(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyErr_Occurred()
declare ptr @PyObject_Type(ptr)
declare void @PyErr_SetObject(ptr, ptr)
declare void @Py_DecRef(ptr)

define i32 @window(ptr %values, i64 %count, ptr %result, ptr %data) {{
  %context = alloca [{_SETTINGS + MESSAGE_BYTES} x i8], align {WORD}
  store [{_SETTINGS // WORD} x i64] zeroinitializer, ptr %context
  %status = call i32 @callback_flat(ptr %context, ptr %values, i64 %count, ptr %result)
  %is_fine = icmp eq i32 %status, 0
  br i1 %is_fine, label %fine, label %failed
fine:
  ret i32 1
failed:
  store double 0x7FF8000000000000, ptr %result
  %state = call i32 @PyGILState_Ensure()
  %earlier = call ptr @PyErr_Occurred()
  %is_first = icmp eq ptr %earlier, null
  br i1 %is_first, label %raise, label %done
raise:
  %message = getelementptr i8, ptr %context, i64 {_SETTINGS}
  %error = call ptr @exception_of(ptr %message)
  %kind = call ptr @PyObject_Type(ptr %error)
  call void @PyErr_SetObject(ptr %kind, ptr %error)
  call void @Py_DecRef(ptr %kind)
  call void @Py_DecRef(ptr %error)
  br label %done
done:
  call void @PyGILState_Release(i32 %state)
  ret i32 0
}}

define double @integrand(i32 %count, ptr %values) {{
  %result = alloca double
  %wide = sext i32 %count to i64
  call i32 @window(ptr %values, i64 %wide, ptr %result, ptr null)
  %value = load double, ptr %result
  ret double %value
}}
"""
_DOUBLES = ctypes.POINTER(ctypes.c_double)
_PROTOTYPES = {
    "window": ctypes.CFUNCTYPE(ctypes.c_int, _DOUBLES, ctypes.c_ssize_t, _DOUBLES, ctypes.c_void_p),
    "integrand": ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int, _DOUBLES),
}

# The code starts no threads, so it has nothing to do at a fork. A handler would outlive it.
_NO_FORK_HANDLER = ctypes.CFUNCTYPE(ctypes.c_int)(lambda: 0)


def _taken(values: Any, count: int, are_numbers: bool) -> Any:
    """Compiled code evaluates this."""
    if len(values) != count:
        raise ValueError(f"SciPy passes {len(values)} values, but the callable was made for {count}")
    return tuple([float(values[k]) for k in range(count)]) if are_numbers else (values[:count].copy(),)


class _OfValues(Adapted):
    def __init__(self, f: Callable[..., Any], args: Sequence[Any], count: int, are_numbers: bool) -> None:
        super().__init__(f, ("values",))
        self._args, self._count, self._are_numbers = args, count, are_numbers

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        first = context.call(_taken, arguments[0], self._count, self._are_numbers)
        further = copied(context, context.capture(Source({"args": self._args}, "args")))
        result = super()._evaluate(context, (*first, *further), {})
        return context.call(_number, result)


def _number(result: Any) -> Any:
    if np.iscomplexobj(result):
        raise TypeError("SciPy takes a real number here: make one callable for `.real` and one for `.imag`")
    return np.float64(float(result))


def callback(f: Callable[..., Any], args: Sequence[Any], count: int, kind: str) -> Any:
    """A `ctypes` function, which keeps its code alive."""
    function = _OfValues(f, tuple(args), count, kind == "integrand")
    interface = c_interface(function, (np.zeros(count),), "callback", host_processor())
    sites = (site for variant in interface.variants for site in variant.kernel.sites)
    errors = {site.failure.error.__name__: site.failure.error for site in sites}
    errors.setdefault("MemoryError", MemoryError)

    def exception_of(message: bytes) -> BaseException:
        text = message.decode(errors="replace")
        name = text.partition(" ")[0].rstrip(":")
        try:
            return errors[name](text.removeprefix(name).lstrip(": "))
        except Exception:
            # Native code is waiting for an object, whatever a user's class makes of the message.
            return RuntimeError(text)

    reporter = ctypes.PYFUNCTYPE(ctypes.py_object, ctypes.c_char_p)(exception_of)
    code = linking.object_code(interface, host_processor())
    export = toolchain.link([code], {"pthread_atfork": _address(_NO_FORK_HANDLER)}, ["callback_flat"])
    imports = {"callback_flat": export["callback_flat"], "exception_of": _address(reporter)}
    signatures = toolchain.link([toolchain.optimised_object(_SIGNATURES)], imports, [kind])
    pointer: Any = _PROTOTYPES[kind](signatures[kind])
    pointer.kept = export, signatures, reporter
    return pointer


def _address(function: Any) -> int:
    return ctypes.cast(function, ctypes.c_void_p).value or 0
