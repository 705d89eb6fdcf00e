"""Makes a program one function, so that a kernel can hold any part of it, and refuses what a GPU cannot do."""

from __future__ import annotations

from volte.errors import CompileError
from volte.ir import nodes
from volte.ir.nodes import Function
from volte.optimise.inlining import inline_calls


def inline_everything(function: Function) -> Function:
    body = inline_calls(function.body)
    for op in body.walk():
        if isinstance(op, nodes.Call):
            raise CompileError(
                "this call is recursive, and recursion has no GPU form",
                'write it as a loop, or use device="cpu"',
                op.location,
            )
        if isinstance(op, nodes.Foreign) and not isinstance(op, nodes.Print):
            raise CompileError(
                "this draws random numbers or calls C, which has no GPU form",
                'do that first and pass the results in, or use device="cpu"',
                op.location,
            )
    return Function(function.name, body)
