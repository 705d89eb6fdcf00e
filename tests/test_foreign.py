"""Calls of `ctypes` functions."""

import ctypes
import ctypes.util

import numpy as np
import pytest
from calls_support import agrees_everywhere
from support import agrees, normal

import volte as vt

DOUBLES = ctypes.POINTER(ctypes.c_double)


def declared(library, name, result, *arguments):
    function = ctypes.CDLL(ctypes.util.find_library(library))[name]
    function.restype, function.argtypes = result, arguments
    return function


ldexp = declared("m", "ldexp", ctypes.c_double, ctypes.c_double, ctypes.c_int)
fmaxf = declared("m", "fmaxf", ctypes.c_float, ctypes.c_float, ctypes.c_float)
modf = declared("m", "modf", ctypes.c_double, ctypes.c_double, DOUBLES)
memmove = declared("c", "memmove", None, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
strlen = declared("c", "strlen", ctypes.c_size_t, ctypes.c_char_p)
zero = declared("c", "bzero", None, np.ctypeslib.ndpointer(np.float64, 1, flags="C"), ctypes.c_size_t)


def test_numbers_are_converted_as_ctypes_converts_them():
    agrees_everywhere(
        lambda x, k: (ldexp(x[0], k), ldexp(k, 2**32 + 1), fmaxf(x[1], -9), strlen(b"four")), normal(9), 3
    )
    agrees(lambda x: ldexp(1.0, x), 2.0)
    agrees(lambda x: ldexp(x), 2.0)


def test_a_function_keeps_its_prototype():
    text = vt.lower(lambda x, k: ldexp(x, k) + fmaxf(x, x), 1.0, 3).llvm
    assert "double (double, i32, ...)" in text and "float (float, float, ...)" in text


def test_narrow_integers_and_order():
    seen = []

    @ctypes.CFUNCTYPE(ctypes.c_int8, ctypes.c_int8, ctypes.c_uint16, ctypes.c_bool)
    def note(*values):
        seen.append(values)
        return -len(seen)

    def run(note, n):
        for i in range(n):
            note(-i, 65535 - i, i)
        return note(0, 0, 0) + note(0, 0, 0)

    assert vt.jit(run)(note, 3) == -9
    assert seen == [(0, 65535, False), (-1, 65534, True), (-2, 65533, True), (0, 0, False), (0, 0, False)]


def test_c_reads_and_writes_arrays():
    def run(x):
        before, scratch = x * 1, np.ones(3)
        fraction = modf(7.25, scratch[1:].ctypes.data_as(ctypes.POINTER(ctypes.c_double)))
        memmove(x[1, 1:].ctypes, x[1].ctypes.data, 24)
        zero(x[3], 16)
        return before, scratch, fraction, x.sum()

    agrees_everywhere(run, normal(5, 6))


def test_wrong_arrays_raise_as_in_ctypes():
    agrees(lambda x: zero(x, 0), np.zeros(9, np.float32))
    agrees(lambda x: zero(x, 0), np.zeros((5, 5)))
    agrees(lambda x: modf(1.0, x.ctypes.data_as(ctypes.POINTER(ctypes.c_int))), normal(9))


def test_a_change_of_the_declaration_is_seen():
    absolute = declared("c", "labs", ctypes.c_long, ctypes.c_long)
    compiled = vt.jit(lambda n: absolute(n))
    assert compiled(-300) == 300
    absolute.restype = ctypes.c_uint8
    assert compiled(-300) == 44


def test_refusals():
    undeclared = ctypes.CDLL(ctypes.util.find_library("m"))["cos"]
    text = declared("c", "getenv", ctypes.c_char_p, ctypes.c_char_p)
    cases = {
        "argtypes": lambda x: undeclared(x[0]),
        "restype": lambda x: text(b"A"),
        "contiguous": lambda x: zero(x[::2], 8),
        "interpreter": lambda x: ctypes.pythonapi.Py_IsInitialized(),
    }
    for remedy, f in cases.items():
        with pytest.raises(vt.CompileError, match=remedy):
            vt.jit(f)(normal(9))
