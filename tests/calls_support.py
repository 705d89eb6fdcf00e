"""Ways to look at the calls that a program keeps."""

import re

from support import agrees, interpreted

import volte as vt
from volte import pipeline
from volte.api.compiled import compiled
from volte.ir.programs import subroutines
from volte.ir.verifier import verify
from volte.runtime import host_target


def nested(f, *args):
    """The IR as the front end leaves it."""
    function = compiled(f)
    return function._trace(function._bind(args, {}), {}, 0).function


def callees(f, *args):
    return [callee.name for callee in subroutines(nested(f, *args).body)]


def native_calls(f, *args):
    """The symbol of each call of a subroutine in the optimised code."""
    return re.findall(r"\bcall [^\n@]*@(call\.\d+\.\w+)\(", vt.lower(f, *args).llvm)


def verified(f, *args):
    for name, function in pipeline.stages(nested(f, *args), host_target(), False):
        verify(function, name)


def agrees_everywhere(f, *args):
    """In the interpreter and natively, with well-formed IR after every pass."""
    agrees(f, *args, compiler=interpreted)
    verified(f, *args)
    agrees(f, *args)
