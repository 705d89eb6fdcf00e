"""What the user would otherwise call in SciPy."""

REFUSALS = ()


def prepare(case):
    return case.alternative, case.make_arguments()
