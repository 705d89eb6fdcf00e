"""Runs compiled code with every array beside a page that cannot be touched, so that a stray access is a crash.

This replaces the allocator for the rest of the process, and so belongs in one of its own.
"""

import copy
import ctypes
import mmap

import numpy as np
from support import assert_same

from volte.runtime.core import core
from volte.runtime.native.heap import MOST_CACHED_BYTES, SIZE_CLASSES, Block

_protect = ctypes.CDLL(None).mprotect
_protect.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
_blocks = {}


def fenced_bytes(size, at_end):
    """Bytes that touch a fence at their end, or else at their start. They read as NaN or -1 until written."""
    pages = -(-size // mmap.PAGESIZE) * mmap.PAGESIZE
    whole = np.frombuffer(mmap.mmap(-1, pages + 2 * mmap.PAGESIZE), np.uint8)
    whole[:] = 255
    for start in (0, mmap.PAGESIZE + pages):
        assert _protect(whole.ctypes.data + start, mmap.PAGESIZE, 0) == 0
    start = mmap.PAGESIZE + (pages - size if at_end else 0)
    return whole[start : start + size]


def fenced(value, at_end):
    if type(value) in (tuple, list):
        return type(value)(fenced(item, at_end) for item in value)
    if not isinstance(value, np.ndarray):
        return copy.deepcopy(value)
    array = fenced_bytes(value.nbytes, at_end).view(value.dtype).reshape(value.shape)
    array[...] = value
    return array


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
def _allocate(context, size):
    memory = fenced_bytes(Block.BYTES + size, at_end=True)
    # For a result, the runtime needs a header. This one is in no list, and is too large to be cached.
    block = Block(memory.ctypes.data)
    block.next = block.previous = block
    block.size_class, block.capacity, block.requested, block.origin = SIZE_CLASSES, MOST_CACHED_BYTES, size, 0
    _blocks[block.address + Block.BYTES] = memory[Block.BYTES :]
    return block.address + Block.BYTES


@ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)
def _release(context, data):
    _blocks.pop(data, None)


@ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_size_t)
def _resize(context, data, size):
    moved = _allocate(context, size)
    if data:
        kept = _blocks.pop(data)[:size]
        _blocks[moved][: len(kept)] = kept
    return moved


def fence_temporaries():
    """For whatever is compiled from now on."""
    for name, function in {"allocate": _allocate, "release": _release, "resize": _resize}.items():
        core().services[f"volte_{name}"] = ctypes.cast(function, ctypes.c_void_p).value


def agrees_between_fences(function, plain, *args):
    theirs = copy.deepcopy(args)
    want = plain(*theirs)
    for at_end in (True, False):
        mine = fenced(args, at_end)
        assert_same((function(*mine), mine), (want, theirs))
