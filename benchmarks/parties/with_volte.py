"""The program as it stands, compiled by Volte."""

import volte as vt

REFUSALS = (vt.CompileError,)


def prepare(case):
    transform = vt.grad if case.kind == "gradient" else vt.jit
    if case.device == "cpu":
        return transform(case.function), case.make_arguments()
    from parties.with_torch import (
        on_device,
    )  # Like its peers, Volte is timed on arrays that are already there.

    return vt.jit(transform(case.function), device=case.device), on_device(case.make_arguments(), case.device)
