"""The program as it stands, compiled by Volte."""

import volte as vt

REFUSALS = (vt.CompileError,)


def prepare(case):
    transform = vt.grad if case.kind == "gradient" else vt.jit
    return transform(case.function), case.make_arguments()
