"""A kernel's guards in words, for the header and for the message of a call that breaks them.

%c = equal %n, 3; check %c else GuardFailed            x.shape[0] == 3
"""

from __future__ import annotations

from collections.abc import Sequence

from volte.ir import nodes
from volte.ir.index import Index
from volte.ir.nodes import Function
from volte.ir.types import Operand
from volte.ir.values import Var
from volte.lowering.signatures import flatten_signature

_SIGNS = {"equal": "==", "not_equal": "!=", "less": "<", "less_equal": "<="}


def conditions(function: Function, slots: Sequence[str | int]) -> list[str]:
    """`slots` has a name for each word of the parameters that a caller chooses, and the value of each other."""
    body = flatten_signature(function).body
    variables = (part for parameter in body.parameters for part in (parameter, *parameter.sizes))
    meanings = dict(zip(variables, slots, strict=True))
    mentioned: list[str | int] = []

    def text(operand: Operand) -> str:
        if isinstance(operand, Index):
            return operand.text(text)
        if not isinstance(operand, Var):
            return repr(operand)
        if operand in meanings:
            mentioned.append(meanings[operand])
            return str(meanings[operand])
        op = operand.definition
        assert isinstance(op, nodes.Apply)
        parts = list(map(text, op.operands))
        if op.name in _SIGNS:
            is_reversed = op.name.endswith("equal") and op.name != "less_equal" and parts[0].isdecimal()
            return f" {_SIGNS[op.name]} ".join(reversed(parts) if is_reversed else parts)
        return {"cast": parts[0], "invert": f"!({parts[0]})"}.get(op.name, f"{op.name}({', '.join(parts)})")

    found = []
    for op in body.ops:
        if isinstance(op, nodes.Check) and op.is_guard:
            mentioned.clear()
            condition = text(op.condition)
            # One that speaks only of constants holds for ever.
            if any(isinstance(meaning, str) for meaning in mentioned):
                found.append(condition)
    return list(dict.fromkeys(found))
