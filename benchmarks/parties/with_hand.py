"""What the user would otherwise write by hand, compiled by Volte."""

import volte as vt

REFUSALS = ()


def prepare(case):
    return vt.jit(case.alternative), case.make_arguments()
