"""Ways to look at what the passes make of a function."""

from support import agrees, interpreted

from volte import pipeline
from volte.api.compiled import compiled
from volte.ir import nodes
from volte.runtime import host_target


def after(name, f, *args):
    """Every op of the function after the pass of this name."""
    traced = compiled(f)._trace(args, {}, 0)
    stages = dict(pipeline.stages(traced.function, host_target(), traced.exact))
    return list(stages[name].body.walk())


def count(kind, ops):
    """How many ops are of this class, or are operations of this name."""
    return sum(
        getattr(op, "name", None) == kind if isinstance(kind, str) else isinstance(op, kind) for op in ops
    )


def final_loops(f, *args):
    return [op for op in after("schedule", f, *args) if isinstance(op, nodes.Loop)]


def through_every_pass(f):
    """On the interpreter, which notices accesses out of bounds and uses after release, with the verifier on."""
    return interpreted(f, list(pipeline.passes(host_target(), exact=False).values())[1:])


def agrees_both_ways(f, *args):
    agrees(f, *args, compiler=through_every_pass)
    agrees(f, *args)
