"""Finds how far the stack of the running thread may grow, so that runaway recursion is an error and no crash."""

from __future__ import annotations

import sys

from volte.runtime.dialect import (
    WORD,
    CInt,
    External,
    Record,
    Words,
    atomic_load,
    stack_bytes,
    static,
    store_release,
)
from volte.runtime.native.context import Context
from volte.runtime.native.libc import PTHREAD_OBJECT_BYTES, pthread_attr_destroy

MARGIN_BYTES = 256 << 10
"""Left for what the innermost call does: other subroutines, C functions, and the interpreter if it prints."""
MOST_BYTES = 1 << 30
"""An unlimited stack would end only with the machine's memory."""
FALLBACK_BYTES = 256 << 10
"""For a stack of which the system tells nothing."""

pthread_self = External("pthread_self", int)
# Only Linux has this. Elsewhere a stand-in gives a number that is not zero, as a refusal would.
pthread_getattr_np = External("pthread_getattr_np" if sys.platform == "linux" else "getpid", CInt)
pthread_attr_getstack = External("pthread_attr_getstack", CInt)


class Stack(Record):
    low: int
    high: int


MAIN_STACK = static("volte_main_stack", Stack)
"""Asking about this one means reading a file, but it never moves."""


def volte_find_stack_floor(context: Context) -> int:
    if not context.stack_floor:
        stack = Stack(stack_bytes(Stack.BYTES))
        here = stack.address
        stack.high = atomic_load(MAIN_STACK.high)
        stack.low = MAIN_STACK.low
        if here < stack.low or here >= stack.high:
            ask_system(stack)
        if here < stack.low or here >= stack.high:
            context.stack_floor = here - FALLBACK_BYTES
        else:
            size = min(stack.high - stack.low, MOST_BYTES)
            context.stack_floor = stack.high - size + min(MARGIN_BYTES, size // 2)
    return context.stack_floor


def ask_system(stack: Stack) -> None:
    attributes = stack_bytes(PTHREAD_OBJECT_BYTES)
    answer = Words(stack_bytes(2 * WORD))
    if pthread_getattr_np(pthread_self(), attributes):
        return
    pthread_attr_getstack(attributes, answer, answer.address + WORD)
    pthread_attr_destroy(attributes)
    stack.low = answer[0]
    stack.high = answer[0] + answer[1]
    # The descriptor of every other thread lies at the top of its own stack.
    if pthread_self() < stack.low:
        MAIN_STACK.low = stack.low
        store_release(MAIN_STACK.high, stack.high)
