"""The tables that drive the native entry: a `Layout`, in a form that machine code can walk.

`volte.runtime.planning` writes them, and keeps alive every object that they point to.
"""

from __future__ import annotations

from volte.runtime.dialect import Record, Words
from volte.runtime.native.cpython import Object

# Leaves, both as patterns and as outputs.
DENSE = 0
STRIDED = 1
FLOAT = 2
INT = 3
BOOL = 4
SCALAR = 5
# Fixed values. If the value is not `object` itself, `==` decides, or `accepts` does.
EQUAL = 6
ACCEPTED = 7
# Inner nodes. A dict's parts are its keys and values in turn; an instance's each read an attribute.
TUPLE = 8
LIST = 9
DICT = 10
INSTANCE = 11
# Reads from `holder`, or else from the value at hand, of the name `object`. The one part is the pattern.
GLOBAL = 12
CELL = 13
ATTRIBUTE = 14
# Recipes, along with TUPLE.
OUTPUT = 15
INPUT = 16
CONSTANT = 17
CALL = 18


class Step(Record):
    """A node of a pattern or of a recipe."""

    kind: int
    next: Step
    parts: Step
    length: int
    """The number of children, or an array's rank."""
    type: int
    object: Object
    """A dtype, a fixed value, a name or a function."""
    holder: Object
    accepts: Object
    number: int
    """Of the input or output that a recipe means."""
    slot: int
    """Where a leaf starts in its block."""
    item_size: int
    is_complex: int
    flags_mask: int
    flags: int
    is_written: int
    unit_strides: int
    """A bit for each axis."""


class Plan(Record):
    kernel: int
    argument_count: int
    """Negative if only Python can match calls to this variant."""
    arguments: Step
    captures: Step
    leaf_count: int
    written: Words
    written_count: int
    parameter_slots: int
    output_slots: int
    outputs: Step
    output_count: int
    result: Step
    raise_failure: Object
    """Takes the address of the failed `Call`."""
