"""Finds the active variables: those that vary with an input and that an output varies with.

    %n = floor %x           not active: its derivative is zero
    %c = less %x, %y        not active, and no reason for %y to be
    %z = select %c, %x, %n  active, if it reaches an output

Both directions are reachability in one graph, in which a loop's carries form cycles. That gives the fixed
point over all loops at once, in linear time.

All the values that one stack goes through are active together or not at all. So its derivative is a stack
too, with exactly one item for each of its own.
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from volte.autodiff.custom import CustomRule
from volte.autodiff.partials import PARTIALS
from volte.errors import CompileError
from volte.ir import nodes
from volte.ir.nodes import Op, Region, Subroutine
from volte.ir.types import ArrayType, Operand, StackType, Type
from volte.ir.values import BOOL, Scalar, Var

Flow = tuple[Operand, Operand]
"""The second depends on the first."""


def is_differentiable(type: Type | None) -> bool:
    """None is the item type of a stack of arrays, which may hold floats."""
    if isinstance(type, StackType):
        return is_differentiable(type.item)
    if isinstance(type, ArrayType):
        return type.element.is_float
    return type is None or (isinstance(type, Scalar) and type.is_float)


def active_variables(region: Region, inputs: Iterable[Operand], outputs: Iterable[Operand]) -> frozenset[Var]:
    flows = _float_flows(region)
    flows += [flow[::-1] for flow in flows if all(isinstance(end.type, StackType) for end in flow)]
    inputs, outputs = [value for value in inputs if is_differentiable(value.type)], list(outputs)
    # A stack that enters or leaves a subroutine is active on both sides, or its derivative would lack items.
    stacks = [value for value in inputs + outputs if isinstance(value.type, StackType)]
    return _reachable(inputs + stacks, flows) & _reachable(outputs + stacks, (flow[::-1] for flow in flows))


def refuse_bit_views(region: Region, inputs: Iterable[Operand], outputs: Iterable[Operand]) -> None:
    """An output that is computed from the bits of a varying float may be smooth, and would get a slope of zero."""
    views = {op: view for op in region.walk() if (view := _bit_view(op, set()))}
    if not views:
        return
    varying = _reachable(inputs, _float_flows(region))
    needed = _reachable(
        (value for value in outputs if is_differentiable(value.type)),
        (
            (target, var)
            for op in region.walk()
            for source, target in _value_flows(op)
            for var in source.variables
        ),
    )
    for op, view in views.items():
        if not varying.isdisjoint(op.operands) and not needed.isdisjoint(op.results):
            raise CompileError(
                "cannot differentiate through the bits of a float",
                "use `np.frexp` and `np.ldexp`, a `custom_jvp`, or `stop_gradient` on the float",
                view.location,
            )


def _bit_view(op: Op, seen: set[Subroutine]) -> Op | None:
    """The op, or one that it calls, if that takes the bits of a float."""
    if isinstance(op, nodes.Apply) and op.name == "reinterpret" and not is_differentiable(op.result.type):
        return op
    if isinstance(op, nodes.Call) and op.callee not in seen:
        seen.add(op.callee)
        return next(filter(None, (_bit_view(inner, seen) for inner in op.callee.body.walk())), None)
    return None


def _value_flows(op: Op) -> Iterator[Flow]:
    """Through integers too. What passes through a bool is constant between its jumps."""
    if not isinstance(op, nodes.Apply) or op.name == "with_slope_of":
        yield from _flows(op)
    elif op.result.type is not BOOL:
        yield from ((operand, op.result) for operand in op.operands)


def _float_flows(region: Region) -> list[Flow]:
    flows = (flow for op in region.walk() for flow in _flows(op))
    return [flow for flow in flows if all(is_differentiable(end.type) for end in flow)]


def overwritten_arrays(region: Region) -> frozenset[Var]:
    """The arrays whose memory a write would reuse, now or in a later iteration. Keeping one costs a copy."""
    ops = list(region.walk())
    destinations = [op.array for op in ops if isinstance(op, nodes.Update | nodes.Scatter)]
    destinations += (array for op in ops if isinstance(op, nodes.Invocation) for _, array in op.handovers)
    return _reachable(destinations, (flow[::-1] for op in ops for flow in _handed_on(op)))


def _flows(op: Op) -> Iterator[Flow]:
    match op:
        case nodes.Apply():
            if is_differentiable(op.result.type):
                rules = zip(op.operands, PARTIALS[op.name], strict=True)
                yield from ((operand, op.result) for operand, rule in rules if rule)
        case nodes.Map() | nodes.Reduce():
            yield from zip(op.body.results, op.results, strict=True)
        case nodes.Scatter():
            yield from ((op.array, op.result), (op.value, op.result))
        case nodes.Loop() | nodes.Branch():
            yield from _handed_on(op)
        case CustomRule():
            yield from ((operand, result) for operand in op.inputs + op.enclosed for result in op.results)
        case _:
            yield from ((operand, result) for operand in op.operands for result in op.results)


def _handed_on(op: Op) -> Iterator[Flow]:
    """Where control flow gives a value another name."""
    if isinstance(op, nodes.Loop):
        for sources, targets in (
            (op.initial, op.carries),
            (op.following, op.carries),
            (op.carries, op.results),
        ):
            yield from zip(sources, targets, strict=True)
    elif isinstance(op, nodes.Branch):
        for arm in op.regions:
            yield from zip(arm.results, op.results, strict=True)


def _reachable(roots: Iterable[Operand], flows: Iterable[Flow]) -> frozenset[Var]:
    successors: dict[Operand, list[Operand]] = {}
    for source, target in flows:
        successors.setdefault(source, []).append(target)
    found: set[Var] = set()
    pending = list(roots)
    while pending:
        value = pending.pop()
        if isinstance(value, Var) and value not in found:
            found.add(value)
            pending.extend(successors.get(value, ()))
    return frozenset(found)
