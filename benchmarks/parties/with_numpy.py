"""The program as it stands, in the interpreter."""

REFUSALS = ()


def prepare(case):
    return case.function, case.make_arguments()
