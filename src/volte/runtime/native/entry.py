"""The native `__call__` of compiled functions: one routine for all of them, driven by their plans.

A dispatcher's variants are an immutable tuple, each variant a tuple that starts with its plan's address.
A call holds a reference to the tuple that it found, so a variant that is dropped meanwhile keeps its code.
Functions here return a new reference, which may be to `KNOWN.declined`, or null with an error set.
"""

from __future__ import annotations

from volte.codegen.kernel import GUARD_FAILED
from volte.runtime.dialect import NULL, WORD, Words, address_of, call_generated, stack_bytes
from volte.runtime.native.allocator import volte_end_call
from volte.runtime.native.context import INTERRUPTED, Call
from volte.runtime.native.cpython import (
    KNOWN,
    Object,
    Tuple,
    call_with_one,
    call_with_vector,
    check_signals,
    decref,
    error_occurred,
    get_attribute,
    incref,
    int_address,
    new_int,
    release_gil,
    restore_gil,
)
from volte.runtime.native.libc import memset, pthread_self
from volte.runtime.native.matching import Found, Frame, leaf_at, match_call
from volte.runtime.native.plan import Plan
from volte.runtime.native.pool import volte_begin_call
from volte.runtime.native.results import box_outputs, build


def volte_call(dispatcher: Object, arguments: Words, count: int, keywords: Object) -> Object:
    if not keywords:
        result = volte_try_variants(dispatcher, arguments, count)
        if result != KNOWN.declined:
            return result
        decref(result)
    fallback = get_attribute(dispatcher, KNOWN.fallback_name)
    if not fallback:
        return fallback
    result = call_with_vector(fallback, arguments, count, keywords)
    decref(fallback)
    return result


def volte_try_variants(dispatcher: Object, arguments: Words, count: int) -> Object:
    variants = Tuple(get_attribute(dispatcher, KNOWN.variants_name).address)
    if not variants:
        return variants
    result = decline()
    for index in range(variants.length):
        plan = Plan(int_address(Tuple(variants.items[index]).items[0]))
        if plan.argument_count == count:
            decref(result)
            result = try_variant(plan, arguments)
            if result != KNOWN.declined:
                break
    decref(variants)
    return result


def decline() -> Object:
    incref(KNOWN.declined)
    return KNOWN.declined


def try_variant(plan: Plan, arguments: Words) -> Object:
    frame = Frame(stack_bytes(Frame.BYTES))
    call = Call(stack_bytes(Call.BYTES))
    frame.parameters = Words(stack_bytes((plan.parameter_slots + plan.output_slots) * WORD))
    frame.leaves = stack_bytes(plan.leaf_count * Found.BYTES)
    frame.leaf_count = 0
    result = Object(NULL)
    if match_call(plan, arguments, frame):
        memset(call, 0, Call.BYTES)
        result = volte_run(plan, frame.parameters, call)
        if result and result != KNOWN.declined:
            outputs = Tuple(result.address)
            result = build(plan.result, outputs, frame)
            decref(outputs)
    elif not error_occurred():
        result = decline()
    for number in range(frame.leaf_count):
        decref(leaf_at(frame, number).object)
    return result


def run_handlers(call: Call, second: int, third: int) -> bool:
    """Shaped like a task, so that `call_generated` can call it."""
    if pthread_self() != KNOWN.main_thread:
        return False
    restore_gil(call.python_thread)
    has_raised = check_signals() != 0
    release_gil()
    return has_raised


def volte_run(plan: Plan, slots: Words, call: Call) -> Object:
    """Runs the kernel, and gives the tuple of its outputs. `slots` has room for them after the parameters."""
    block = Words(slots.address + plan.parameter_slots * WORD)
    volte_begin_call(call)
    # Small arrays do not make a short call, since any number may bound a loop.
    call.python_thread = release_gil()
    call.run_handlers = address_of(run_handlers)
    status = call_generated(plan.kernel, call.context, slots, block)
    restore_gil(call.python_thread)
    result = Object(NULL)
    if status == 0:
        result = box_outputs(plan, block, call)
    volte_end_call(call)
    if status == GUARD_FAILED:
        result = decline()
    elif status and call.failure != INTERRUPTED:
        address = new_int(call)
        if address:
            call_with_one(plan.raise_failure, address)
            decref(address)
    return result
