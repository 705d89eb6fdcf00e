"""The GPU's benchmark cannot run without one, but its ports and its cases can be checked on the CPU."""

import functools
from dataclasses import replace

import pytest
import suites
from checking import check

import volte as vt

pytest.importorskip("torch")
from parties import with_copy, with_torch

BANDWIDTH, _, GRADIENTS = suites.gpu_tables()


def tiny(case):
    make = case.make_arguments
    return replace(case, device="cpu", make_arguments=functools.partial(make.func, *make.args[:-1], False))


@pytest.mark.parametrize("case", list(map(tiny, GRADIENTS.cases)), ids=lambda case: case.name)
@pytest.mark.sampled(one_in=3)
def test_a_port_to_torch_has_the_workloads_value_and_slope(case):
    value, arguments = with_torch.prepare(replace(case, kind="value"), compiler=lambda port: port)
    check(value(*arguments), case.function(*case.make_arguments()), "the value")
    gradient, arguments = with_torch.prepare(case, compiler=lambda port: port)
    check(gradient(*arguments), vt.grad(case.function)(*case.make_arguments()), "the gradient")


def test_the_yardstick_gives_the_result_to_check_against():
    for case in map(tiny, BANDWIDTH.cases):
        copy, arguments = with_copy.prepare(case)
        check(vt.jit(case.function)(*arguments), copy(*arguments), case.name)
