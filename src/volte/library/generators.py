"""A NumPy `Generator` in compiled code: the address of its bit generator, which NumPy's own C functions draw from.

So the stream is NumPy's, and the generator is left as NumPy would leave it. `draws.py` has the methods.
"""

from __future__ import annotations

import ctypes
import functools
import struct
from typing import Any

import numpy as np

from volte.frontend import foreign, numbers
from volte.frontend.context import Context
from volte.frontend.registry import implements
from volte.frontend.values import (
    Array,
    Container,
    Value,
    number,
    operand_of,
    python_type,
    sequence_items,
    supported_type,
)
from volte.ir.index import ZERO
from volte.ir.values import INT64
from volte.library.core import primitive
from volte.signature import GENERATOR_ADDRESS, is_generator

# NumPy's `bitgen_t` is a pointer to the state and four functions. The state of PCG64 is a pointer to its
# two 128-bit numbers, and a spare half of a draw.
_BIT_GENERATOR_BYTES, _STATE_AT, _NUMBERS_AT, _NUMBERS_BYTES = 40, 48, 64, 32


@functools.cache
def _c_function(name: str) -> Any:
    return getattr(ctypes.CDLL(np.random._generator.__file__), f"random_{name}")


@primitive
def draw(context: Context, generator: Container, name: str, dtype: Value, *arguments: Value) -> Value:
    """Call a function of NumPy's `distributions.h`. The numbers must have its types; `dtype` may be None."""
    given = [value if isinstance(value, Array) else operand_of(value) for value in arguments]
    address = operand_of(generator.items[GENERATOR_ADDRESS])
    result = foreign.emit(
        context, _c_function(name), (address, *given), dtype and supported_type(np.dtype(dtype))
    )
    return result and number(result)


@implements("numpy.random.default_rng")
@primitive
def default_rng(context: Context, seed: Value = None) -> Value:
    if is_generator(python_type(seed)):
        return seed
    parts = () if seed is None else sequence_items(seed) or (seed,)
    words = [numbers.to_index(context, part) for part in parts]
    for word in words:
        context.check(
            context.builder.apply("less_equal", ZERO, word), ValueError, "expected non-negative integer"
        )
    address = foreign.emit(context, _seeder(len(words)), words, INT64, keepsake=_NUMBERS_AT + _NUMBERS_BYTES)
    assert address is not None
    generator = Container(np.random.Generator, {GENERATOR_ADDRESS: number(address, weak=True)})
    generator.seal.content = frozenset(["it is NumPy's"])
    return generator


@functools.cache
def _seeder(words: int) -> Any:
    return ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_void_p, *[ctypes.c_int64] * words)(_seed_in_place)


def _seed_in_place(block: int, *words: int) -> int:
    """Copy a new bit generator into memory of the kernel's, so that no Python object need stay alive."""
    model = np.random.PCG64(words or None)
    interface: Any = model.ctypes
    state = ctypes.string_at(ctypes.c_void_p.from_address(interface.state_address).value or 0, _NUMBERS_BYTES)
    functions = ctypes.string_at(interface.bit_generator, _BIT_GENERATOR_BYTES)[8:]
    contents = struct.pack("P32s8xP8x32s", block + _STATE_AT, functions, block + _NUMBERS_AT, state)
    ctypes.memmove(block, contents, len(contents))
    return block
