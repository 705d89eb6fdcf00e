"""Every kind of op has a rule in both modes, or a reason to need none."""

import numpy as np
import pytest
from support import normal, traced

import volte as vt
from volte.autodiff.activity import active_variables
from volte.autodiff.custom import CustomRule
from volte.ir import nodes

halved = vt.custom_jvp(lambda x: x / 2)
halved.defjvp(lambda primals, tangents: (primals[0] / 2, tangents[0] / 2))


def arrays_and_control(x):
    y = halved(x)
    y[1:] *= x[:-1]
    for k in range(len(x) - 1):
        if y[k] > 0:
            y[k + 1] = np.sin(np.sum(y * x))
    return y


def shrink(x):
    y = x[0] + 2
    while y > 0.5:
        y = 0.8 * np.sin(y)
    return y


WITH_RULES = {
    arrays_and_control: {
        *(nodes.Apply, nodes.Read, nodes.Update, nodes.Map, nodes.Reduce, nodes.Scatter),
        *(nodes.Loop, nodes.Branch, CustomRule),
    },
    vt.grad(shrink): {nodes.NewStack, nodes.Push, nodes.Pop},
}
NEVER_ACTIVE = {nodes.Check, nodes.Empty, nodes.Table, nodes.Threads, nodes.Name}
AFTER_TRANSFORMS = {nodes.Pack, nodes.Unpack, nodes.Commit, nodes.Copy, nodes.Release, nodes.Accumulate}
ABSTRACT = {nodes.Op, nodes._OnArray, nodes.Parallel}


def test_every_op_is_accounted_for():
    kinds = {kind for kind in vars(nodes).values() if isinstance(kind, type) and issubclass(kind, nodes.Op)}
    # Calls are tested with the rest of what concerns them.
    kinds = {kind for kind in kinds if not issubclass(kind, nodes.Invocation)}
    assert kinds <= set().union(*WITH_RULES.values(), NEVER_ACTIVE, AFTER_TRANSFORMS, ABSTRACT)


@pytest.mark.parametrize("f", WITH_RULES)
def test_the_rules_are_used_and_right(f):
    x = normal(11)
    # Forward mode keeps the function's own ops, as a transform meets them.
    region = traced(lambda x: vt.jvp(f, (x,), (None,))[0], x).body
    active = active_variables(region, region.parameters, region.results)
    assert WITH_RULES[f] <= {type(op) for op in region.walk() if not active.isdisjoint(op.results)}
    vt.check_grads(f, (x,))
