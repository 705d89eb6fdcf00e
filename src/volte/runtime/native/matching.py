"""Matches a call's values against a variant's patterns, and fills in the kernel's parameters on the way.

A match here implies one in `volte.runtime.binding`, which states the rules in full; the converse need
not hold, since whatever is declined goes there. A function that answers no may leave an error set.
Matching can run Python code, and with it other threads, so mutable containers are never trusted to
keep their items alive.
"""

from __future__ import annotations

from volte.runtime.dialect import NULL, WORD, Record, Words, stack_bytes
from volte.runtime.native.cpython import (
    KNOWN,
    LOWER_HALF,
    PY_EQ,
    Array,
    Boxed,
    List,
    Object,
    Tuple,
    call_with_one,
    clear_error,
    compare,
    decref,
    dict_item,
    dict_length,
    dict_next,
    equivalent_dtypes,
    error_matches,
    get_attribute,
    incref,
    int_value,
    is_true,
)
from volte.runtime.native.plan import (
    ACCEPTED,
    BOOL,
    CELL,
    DENSE,
    DICT,
    EQUAL,
    GLOBAL,
    INT,
    LIST,
    SCALAR,
    STRIDED,
    TUPLE,
    Plan,
    Step,
)


class Found(Record):
    """A leaf's object, with a reference held, and the bytes that it spans."""

    object: Object
    low: int
    high: int


class Frame(Record):
    parameters: Words
    leaves: int
    leaf_count: int


def leaf_at(frame: Frame, number: int) -> Found:
    return Found(frame.leaves + number * Found.BYTES)


def match_call(plan: Plan, arguments: Words, frame: Frame) -> bool:
    return (
        match_items(plan.arguments, arguments, frame)
        and match_reads(plan.captures, NULL, frame)
        and writes_are_apart(plan, frame)
    )


def match_items(step: Step, items: Words, frame: Frame) -> bool:
    index = 0
    while step:
        if not match(step, Object(items[index]), frame):
            return False
        step = step.next
        index += 1
    return True


def match_reads(step: Step, owner: Object, frame: Frame) -> bool:
    while step:
        holder = step.holder
        if step.kind == GLOBAL:
            value = dict_item(holder, step.object)
            incref(value)
        elif step.kind == CELL:
            value = Object(Boxed(holder.address).contents)
            incref(value)
        else:
            value = get_attribute(holder if holder else owner, step.object)
            if not value:
                if not error_matches(KNOWN.attribute_error):
                    return False
                clear_error()
        matched = match(step.parts, value if value else KNOWN.missing, frame)
        decref(value)
        if not matched:
            return False
        step = step.next
    return True


def match(step: Step, value: Object, frame: Frame) -> bool:
    kind = step.kind
    if value.type != step.type:
        return False
    if kind <= STRIDED:
        return match_array(step, Array(value.address), frame)
    if kind <= SCALAR:
        return match_number(step, value, frame)
    if kind <= ACCEPTED and value == step.object:
        return True
    if kind == EQUAL:
        return compare(value, step.object, PY_EQ) == 1
    if kind == ACCEPTED:
        answer = call_with_one(step.accepts, value)
        accepted = answer.address != NULL and is_true(answer) == 1
        decref(answer)
        return accepted
    if kind == TUPLE:
        items = Tuple(value.address)
        return items.length == step.length and match_items(step.parts, items.items, frame)
    if kind == LIST:
        return match_list(step, List(value.address), frame)
    if kind == DICT:
        return match_dict(step, value, frame)
    return match_reads(step.parts, value, frame)


def match_borrowed(step: Step, value: Object, frame: Frame) -> bool:
    incref(value)
    matched = match(step, value, frame)
    decref(value)
    return matched


def match_list(step: Step, value: List, frame: Frame) -> bool:
    part = step.parts
    for index in range(step.length):
        if value.length != step.length or not match_borrowed(part, Object(value.items[index]), frame):
            return False
        part = part.next
    return value.length == step.length


def match_dict(step: Step, value: Object, frame: Frame) -> bool:
    cursor = Words(stack_bytes(3 * WORD))
    cursor[0] = 0
    key = step.parts
    while key:
        if not dict_next(value, cursor, cursor.address + WORD, cursor.address + 2 * WORD):
            return False
        item = Object(cursor[2])
        incref(item)
        matched = match_borrowed(key, Object(cursor[1]), frame) and match(key.next, item, frame)
        decref(item)
        if not matched:
            return False
        key = key.next.next
    return dict_length(value) == step.length


def match_number(step: Step, value: Object, frame: Frame) -> bool:
    overflow = Words(stack_bytes(WORD))
    overflow[0] = 0
    if step.kind == INT or step.kind == BOOL:
        frame.parameters[step.slot] = int_value(value, overflow)
    else:
        frame.parameters[step.slot] = Boxed(value.address).contents
    keep_leaf(frame, value, 0, 0)
    return not overflow[0]


def match_array(step: Step, array: Array, frame: Frame) -> bool:
    rank = step.length
    if array.rank & LOWER_HALF != rank or array.flags & step.flags_mask != step.flags:
        return False
    # Equal dtypes need not be one object: an unpickled array has its own.
    if array.dtype != step.object and not equivalent_dtypes(array.dtype, step.object) & 0xFF:
        return False
    slots = Words(frame.parameters.address + step.slot * WORD)
    if step.kind != DENSE:
        return match_strides(step, array, slots, frame)
    slots[0] = array.data
    size = step.item_size
    for axis in range(rank):
        slots[1 + axis] = array.shape[axis]
        size *= array.shape[axis]
    if step.is_complex:
        slots[1 + rank] = 2
    keep_leaf(frame, array, array.data, array.data + size)
    return True


def match_strides(step: Step, array: Array, slots: Words, frame: Frame) -> bool:
    below = 0
    above = 0
    view = Words(slots.address + (2 + step.is_complex) * WORD)
    for axis in range(step.length):
        stride = array.strides[axis] // step.item_size
        if array.strides[axis] % step.item_size or (stride == 1) != (step.unit_strides >> axis) & 1:
            return False
        view[1 + axis] = array.shape[axis]
        view[1 + step.length + axis] = stride
        reach = (array.shape[axis] - 1) * stride
        below -= min(reach, 0)
        above += max(reach, 0)
    slots[0] = array.data - below * step.item_size
    slots[1] = below + above + 1
    if step.is_complex:
        slots[2] = 2
    view[0] = below
    keep_leaf(frame, array, slots[0], slots[0] + slots[1] * step.item_size)
    return not step.is_written or axes_nest(array, step.length)


def axes_nest(array: Array, rank: int) -> bool:
    """Whether each axis steps over all the finer ones, which proves that the elements are distinct."""
    for axis in range(rank):
        stride = abs(array.strides[axis])
        finer_reach = 0
        for other in range(rank):
            if other != axis and abs(array.strides[other]) <= stride:
                finer_reach += (array.shape[other] - 1) * abs(array.strides[other])
        if array.shape[axis] > 1 and stride <= finer_reach:
            return False
    return True


def keep_leaf(frame: Frame, value: Object, low: int, high: int) -> None:
    leaf = leaf_at(frame, frame.leaf_count)
    frame.leaf_count += 1
    incref(value)
    leaf.object = value
    leaf.low = low
    leaf.high = high


def writes_are_apart(plan: Plan, frame: Frame) -> bool:
    for index in range(plan.written_count):
        written = leaf_at(frame, plan.written[index])
        for number in range(frame.leaf_count):
            other = leaf_at(frame, number)
            if other.low < written.high and written.low < other.high and other != written:
                return False
    return True
