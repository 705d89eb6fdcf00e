"""Plans the backward step of one op whose result is known: by a rule, or by planning its regions.

    %y = map %i < %n                             plan the body, with %e as its target
        %e = read %x[%n - 1 - %i]                then %e is the piece of %x at %n - 1 - %i
        yield (exp %e)

Nothing here changes the state. An op that cannot be solved yet raises `Stuck`, with the cause at its line.
"""

from __future__ import annotations

from collections.abc import Iterable

from volte.inversion import plan
from volte.inversion.choosers import Choice
from volte.inversion.dependence import dependents, sliced
from volte.inversion.equation import Equation, Rule
from volte.inversion.footprints import Footprint, footprint
from volte.inversion.plan import Piece, Plan, Step, Stuck
from volte.inversion.rules import find_rule
from volte.inversion.slots import Slot
from volte.inversion.state import State, variable
from volte.inversion.terms import Term
from volte.inversion.verdict import Reasons, Verdict
from volte.ir import nodes
from volte.ir.builder import AnyOp, Builder
from volte.ir.index import maximum
from volte.ir.nodes import Op, Region
from volte.ir.types import Shape, is_array, use, variables_of
from volte.ir.values import TRUE, Var
from volte.optimise.dead_code import remove_dead_code

ONE_AT_A_TIME = "write it so that each unknown is used once on the way to a result, or is recovered elsewhere"
RETURN_MORE = "return the values that it needs as well, or make them known arguments"


def entangled(op: Op) -> Stuck:
    cause = "cannot invert this: more than one of its operands depends on the same unknowns"
    return Stuck(cause, ONE_AT_A_TIME, op.location)


def backward_step(op: Op, state: State) -> Step:
    match op:
        case nodes.Apply():
            return _apply(op, state)
        case nodes.Read():
            _require_known_place(op, state.knows(*op.indices))
            return plan.Unread(
                op, Piece(op.result, op.array, footprint(state.facts, op.array, (), op.indices))
            )
        case nodes.Update():
            unknown = variable(op.value)
            assert unknown is not None
            return plan.Unwrite(op, unknown)
        case nodes.Scatter() if op.operator is not None:
            return _accumulation(op, state)
        case nodes.Map() | nodes.Scatter():
            return elementwise(op, state)
        case nodes.Loop():
            return _loop(op, state)
        case nodes.Branch():
            return _branch(op, state)
    raise _irreducible(op)


def _irreducible(op: Op) -> Stuck:
    what = (
        "a sum, a matrix product or another reduction" if isinstance(op, nodes.Reduce) else "this operation"
    )
    return Stuck(f"cannot invert {what} over unknown values", RETURN_MORE, op.location)


def written_cells(op: nodes.Update | nodes.Scatter, state: State) -> Footprint:
    if isinstance(op, nodes.Update):
        _require_known_place(op, state.knows(*op.indices))
        return footprint(state.facts, op.array, (), op.indices)
    if op.enabled != TRUE:
        raise Stuck("cannot invert a write under a mask", "use `np.where` with a known mask", op.location)
    return cells_of(op, op.array, op.indices, state)


def _require_known_place(op: Op, known: bool) -> None:
    if not known:
        raise Stuck("cannot invert indexing by an unknown index", RETURN_MORE, op.location)


def cells_of(op: nodes.Parallel, array: Var, indices: Shape, state: State) -> Footprint:
    unchecked = tuple(inner for inner in op.body.ops if not isinstance(inner, nodes.Check))
    places = remove_dead_code(Region(op.body.parameters, unchecked, indices))
    _require_known_place(op, state.unknown.isdisjoint(places.free))
    return footprint(state.facts, array, op.space, indices, places.ops)


def _apply(op: nodes.Apply, state: State) -> Step:
    positions = tuple(k for k, operand in enumerate(op.operands) if not state.knows(operand))
    unknown = variable(op.operands[positions[0]])
    if unknown is None or any(op.operands[k] != use(unknown) for k in positions):
        raise entangled(op)
    if (
        op.name == "select"
        and positions == {True: (1,), False: (2,), None: ()}[state.facts.truth(op.operands[0])]
    ):
        return plan.Solve(op, positions, unknown, lambda equation: equation.z)
    if (rule := find_rule(op, positions)) is None:
        if len(positions) > 1:
            raise entangled(op)
        which = f" for its operand number {positions[0] + 1}" if len(op.operands) > 1 else ""
        raise Stuck(f"cannot invert `{op.name}`{which}: it has no inverse rule", RETURN_MORE, op.location)
    return plan.Solve(op, positions, unknown, rule, slots=slots_of(rule, op, positions))


def slots_of(rule: Rule, op: nodes.Apply, positions: tuple[int, ...]) -> dict[Slot, Shape]:
    slots: dict[Slot, Shape] = {}

    def note(choice: Choice) -> Term:
        slots[Slot(choice.kind, choice.default.type, op.location, choice.dormant)] = ()
        return choice.default

    scratch = Builder()
    known = [Term(scratch, operand) for k, operand in enumerate(op.operands) if k not in positions]
    rule(Equation(op, positions, Term(scratch, use(op.result)), known, Verdict(scratch, Reasons()), note))
    return slots


def _accumulation(op: nodes.Scatter, state: State) -> Step:
    reversible = op.operator in ("add", "bitwise_xor")
    if not (reversible and state.unknown.isdisjoint(op.body.free) and op.array not in state.partial):
        raise Stuck("cannot invert this accumulation into an array", RETURN_MORE, op.location)
    return plan.Retract(op)


def elementwise(op: nodes.Map | nodes.Scatter, state: State) -> Step:
    written = None
    if isinstance(op, nodes.Scatter):
        written = written_cells(op, state)
        if not (written.distinct or written.computed):
            raise Stuck("cannot invert a write that may hit a cell more than once", RETURN_MORE, op.location)
    else:
        op = known_part(op, state)
    pieces, ops = [], []
    for inner in op.body.ops:
        if isinstance(inner, nodes.Read) and inner.array in state.unknown:
            cells = cells_of(op, inner.array, inner.indices, state)
            if not state.knows_cells(inner.array, cells):
                pieces.append(Piece(inner.result, inner.array, cells))
                continue
        elif any(map(is_array, state.missing(inner))):
            raise _irreducible(inner)
        ops.append(inner)
    spread = [var for var in op.body.free & state.unknown if not is_array(var)]
    if spread or not all(piece.cells.distinct or piece.cells.computed for piece in pieces):
        if len(state.missing(op)) > 1:
            raise entangled(op)
        raise Stuck(
            "cannot invert this: an unknown is broadcast over several elements", RETURN_MORE, op.location
        )
    facts = state.facts.child()
    for index, extent in op.space:
        facts.assume_below(index, extent)
    domains = state.setting.domains
    domains.update({piece.value: domains[piece.array] for piece in pieces if piece.array in domains})
    results = (op.value,) if isinstance(op, nodes.Scatter) else op.body.results
    body = state.setting.plan(
        Region(op.body.parameters, tuple(ops), results), [p.value for p in pieces], facts, False
    )
    return plan.Elementwise(op, body, tuple(pieces), written, slots=lifted(op, [body], op.extents, state))


def known_part(op: AnyOp, state: State) -> AnyOp:
    """The op with the results that are known and depend on something unknown, and what they need."""
    varying = dependents((op,), state.missing(op))
    wanted = [var for var in op.results if var in varying and var not in state.unknown]
    return op if len(wanted) == len(op.results) else sliced(op, wanted)


def _loop(op: nodes.Loop, state: State) -> Step:
    op = known_part(op, state)
    missing = state.missing(op)
    varying = dependents((op,), missing)
    if op in varying:
        cause = "cannot invert a loop whose number of steps depends on the unknowns"
        raise Stuck(cause, "pass the number of steps as a known argument", op.location)
    if not op.body.free.isdisjoint(missing):
        cause = "cannot invert a loop that uses the same unknown value in every step"
        raise Stuck(cause, "update the unknown in place, or use whole-array operations", op.location)
    unknown = tuple(k for k, carry in enumerate(op.carries) if carry in varying)
    if any(op.results[k] in state.unknown for k in unknown):
        cause = "cannot run this loop backwards: a part of its final state is not known"
        raise Stuck(cause, "return all that the loop carries from step to step", op.location)
    facts = state.facts.child()
    facts.assume_below(op.index, op.count)
    region = remove_dead_code(
        Region(op.body.parameters, op.body.ops, tuple(op.following[k] for k in unknown))
    )
    if any(
        carry.sizes and not Region((), region.ops, ()).free.isdisjoint((carry, *carry.sizes))
        for carry in op.carries
    ):
        cause = "cannot run this loop backwards: an array that it needs changes its size"
        raise Stuck(cause, "keep the arrays that the loop carries at one size", op.location)
    body = state.setting.plan(region, [op.carries[k] for k in unknown], facts, True)
    if body.chooses and body.overdetermined:
        # What one step takes for a free choice, the step before it must then reproduce.
        raise entangled(op)
    if body.slots and op.exits_early:
        raise _shapeless(op)
    initial: list[Var | None] = []
    for k in unknown:
        var = variable(op.initial[k])
        initial.append(var if var in state.unknown and var not in initial else None)
    return plan.Rewind(op, body, unknown, tuple(initial), slots=lifted(op, [body], (op.count,), state))


def _branch(op: nodes.Branch, state: State) -> Step:
    if not state.knows(op.condition):
        cause = "cannot invert a branch whose condition depends on the unknowns"
        raise Stuck(cause, "return the condition as well, or make it a known argument", op.location)
    op = known_part(op, state)
    targets = state.missing(op)
    arms = []
    for truth, region in zip((True, False), op.regions, strict=True):
        facts = state.facts.child()
        facts.assume(op.condition, truth)
        arms.append(state.setting.plan(region, targets, facts, True))
    return plan.Fork(op, tuple(arms), slots=lifted(op, arms, (), state))


def lifted(op: Op, plans: Iterable[Plan], axes: Shape, state: State) -> dict[Slot, Shape]:
    """The slots of an op's regions as seen from outside, where the facts that kept sizes positive are gone."""
    slots = {}
    for inner in plans:
        for slot, shape in inner.slots.items():
            if not variables_of(shape).isdisjoint(inner.region.defined | state.setting.counts):
                raise _shapeless(op)
            slots[slot] = tuple(maximum(size, 0) for size in (*axes, *shape))
    return slots


def _shapeless(op: Op) -> Stuck:
    cause = "cannot invert this: it loses information, and how much is not known before it runs"
    return Stuck(cause, "use a `for` loop over arrays of a fixed shape", op.location)
