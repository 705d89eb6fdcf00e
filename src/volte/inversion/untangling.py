"""Picks the method for equations on which no single op can make progress.

An equation is tried alone, and then with those that share its unknowns. Each time the block is the smallest that
has no more unknowns than equations, so that the ordinary rules do all that they can before and after it.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Collection, Iterator, Mapping, Sequence

from volte.inversion import algebra, bits, congruences, numerals
from volte.inversion.bins import Bins
from volte.inversion.blocks import Block, cuts, groups, total_size
from volte.inversion.cases import Cases
from volte.inversion.deriving import Deriver, fused, is_pointwise
from volte.inversion.formulas import Formula
from volte.inversion.guesses import Custom, Normaliser, Order, Spectrum
from volte.inversion.lookups import lookup
from volte.inversion.plan import Step
from volte.inversion.reductions import Product, Share
from volte.inversion.repeats import Repeats
from volte.inversion.roots import Root
from volte.inversion.shortcuts import Linear, Shortcut
from volte.inversion.state import State
from volte.inversion.sweeps import Sweep
from volte.inversion.systems import System
from volte.inversion.trips import While
from volte.ir import nodes
from volte.ir.nodes import Op
from volte.ir.types import element_of, is_array
from volte.ir.values import Var

Equations = Mapping[Op, Sequence[Var]]
"""The ops that are blocked, the latest first, each with its results that are known."""

MOST_CUTS = 4
"""That are tried for one set of equations."""


def peephole(op: Op, state: State) -> Step | None:
    """A step that goes before the op's own rule."""
    if isinstance(op, Shortcut):
        return (Spectrum if isinstance(op, Linear) else Custom).of(state, op)
    if isinstance(op, nodes.Read):
        return lookup(state, op)
    if (modulus := congruences.modulus_of(op)) is None:
        return None
    blocks = [
        block for block in itertools.islice(cuts(state, [op], op.results), MOST_CUTS) if block.is_single
    ]
    return next(filter(None, (congruences.congruence(block, modulus) for block in reversed(blocks))), None)


def _groups(state: State, equations: Equations) -> Iterator[tuple[list[Op], list[Var]]]:
    """Single ops first, since what they solve may leave the others without need of company."""
    seen = set()
    larger = (group for op in equations for group in groups(state, op, list(equations)))
    for group in itertools.chain(([op] for op in equations), larger):
        if (key := frozenset(group)) not in seen:
            seen.add(key)
            yield group, sorted((var for member in group for var in equations[member]), key=state.rank)


def closed_form(state: State, equations: Equations, waiting: Collection[Op]) -> Step | None:
    """Where there is none, a step that searches in single scalars. The waiting ops have a step of their own."""
    numeric = lossy = None
    for group, known in _groups(state, equations):
        if len(group) > 1 or group[0] not in waiting:
            step = _method(state, group, known)
            if step is None or step.is_numeric:
                numeric = numeric or step
            elif step.slots and element_of(known[0]).is_integer:
                # More equations may tell the bits that these leave open.
                lossy = lossy or (None if _joins_nothing(step, waiting) else step)
            else:
                return step
    # An equation that shares its unknowns with no other may leave them all but one to slots.
    alone = (op for op in equations if op not in waiting and not any(groups(state, op, list(equations))))
    return lossy or numeric or next(filter(None, (_radix(state, op, equations[op]) for op in alone)), None)


def _joins_nothing(step: Step, waiting: Collection[Op]) -> bool:
    """Whether it is only ops side by side, whose own rules know better defaults."""
    if not isinstance(step, Formula):
        return False
    return all(op in waiting for op in step.block.ops) and len(step.block.sources) == len(step.block.ops)


def _radix(state: State, op: Op, known: Sequence[Var]) -> Step | None:
    blocks = itertools.islice(cuts(state, [op], known), 4 * MOST_CUTS)
    found = (numerals.into_digits(block) for block in blocks if block.is_scalar and block.is_discrete)
    return max(
        filter(None, found), key=lambda step: (len(step.block.sources), len(step.block.ops)), default=None
    )


def _method(state: State, group: Sequence[Op], known: Sequence[Var]) -> Step | None:
    if step := algebra.pair(state, group) if len(group) > 1 else _of_one_op(state, group[0], known):
        return step
    # Equations on the bits of one integer are solved together, or each would leave the others' bits to slots.
    packed = _packed(state, group, known) if len(group) > 1 else None
    if packed and not packed.slots:
        return packed
    fitting = (block for block in cuts(state, group, known) if len(block.sources) <= len(known))
    blocks = list(itertools.islice(fitting, MOST_CUTS))
    for block in blocks:
        if step := _formula(state, block) if block.is_scalar else fused(state, block):
            return step
    if step := packed if len(group) > 1 else _packed(state, group, known):
        return step
    if not blocks:
        return None
    block = blocks[0]
    if block.is_real and state.facts.nonnegative(total_size(block.sources) - total_size(known) - 1):
        return None
    if block.is_single and (step := algebra.pinned(block, state.setting.domains.get(block.sources[0]))):
        return step
    # One search through the branches costs less than one in each of them.
    cases = Cases.of(state, block, (0 if block.is_single else 1) if block.is_real else math.inf)
    cases = None if cases and cases.chooses and not block.is_discrete else cases
    if not block.is_single or (cases and not cases.is_numeric):
        return cases
    if element_of(block.sources[0]).is_integer:
        return congruences.searched(block, Deriver(state).direction(block))
    # A domain tells a search where to look, so reach back to the value that has one.
    bounded = (b for b in cuts(state, group, known) if b.is_single and b.sources[0] in state.setting.domains)
    block = next((b for b in bounded if b.is_real), block)
    if block.is_real:
        return Root.of(block, state.setting.monotone or bool(Deriver(state).direction(block)))
    return cases


def _packed(state: State, group: Sequence[Op], known: Sequence[Var]) -> Step | None:
    """One integer may hold several, if their types or their domains are small enough."""
    if not all(element_of(var).is_integer for var in known):
        return None
    if any(map(is_array, known)):
        maps = itertools.takewhile(is_pointwise, cuts(state, group, known))
        blocks = [block for block in maps if block.is_discrete]
        return fused(state, blocks[-1]) if blocks else None
    blocks = [block for block in cuts(state, group, known) if block.is_scalar and block.is_discrete]
    step = bits.linear_in_bits(blocks[-1], state.setting) if blocks else None
    return step if step and not step.slots else None


def _of_one_op(state: State, op: Op, known: Sequence[Var]) -> Step | None:
    if isinstance(op, nodes.Loop):
        return While.of(state, op, known) or Sweep.of(state, op, known)
    return (
        Product.of(state, op, wide=False)
        or Order.of(state, op)
        or Normaliser.of(state, op)
        or Repeats.of(state, op)
    )


def _formula(state: State, block: Block) -> Step | None:
    if block.is_real:
        return algebra.rational(block) if block.is_single else algebra.linear_system(block)
    return (
        (
            congruences.linear_in_words(block)
            or bits.linear_in_bits(block, state.setting)
            or numerals.from_digits(block)
        )
        if block.is_discrete
        else None
    )


def search(state: State, equations: Equations, wide: bool) -> Step | None:
    """A numerical search in a block with no more unknown floats than equations or, if `wide`, with any number."""
    if state.setting.host is None:
        return None
    found: list[Block] = []
    for group, known in _groups(state, equations):
        real = [var for var in known if element_of(var).is_float]
        blocks = [
            block
            for block in (cuts(state, group, known) if real == known else ())
            if block.is_real and state.partial.keys().isdisjoint(block.sources)
        ]
        for block in blocks:
            excess = state.setting.compare(state.facts, total_size(known), total_size(block.sources))
            if excess is not None and excess >= 0 and (excess == 0 or block is blocks[-1]):
                return System.of(block, excess)
        found += blocks[-1:]
    return system(state, max(found, key=lambda block: len(block.equations))) if wide and found else None


def system(state: State, block: Block) -> Step | None:
    sizes = total_size(block.equations), total_size(block.sources)
    return System.of(block, state.setting.compare(state.facts, *sizes)) if state.setting.host else None


def free_choice(state: State, equations: Equations) -> Step | None:
    """A step for an op that has more unknowns than equations, and a better way than to fix some of them."""
    for op, known in equations.items():
        if step := Product.of(state, op, wide=True) or Share.of(state, op) or Bins.of(state, op):
            return step
        if isinstance(op, nodes.Branch) or (isinstance(op, nodes.Apply) and op.name == "select"):
            blocks = itertools.islice(cuts(state, [op], known), 1, 2 * MOST_CUTS)
            block = min(blocks, key=lambda block: len(block.sources), default=None)
            if cases := Cases.of(state, block or next(cuts(state, [op], known))):
                return cases
    return None
