"""The signature pass: nested, grouped and flat forms, and the token that orders effects."""

import random

import numpy as np
import pytest
from calls_support import agrees_everywhere, callees, nested
from support import agrees, interpreted, leaves, normal

import volte as vt
from volte.codegen.generate import generate
from volte.ir import nodes
from volte.ir.builder import Builder
from volte.ir.grouping import group
from volte.ir.printer import text
from volte.ir.programs import calls_in, subroutines
from volte.ir.types import TOKEN, RecordType, is_array
from volte.ir.values import FLOAT64
from volte.ir.verifier import MalformedIR, verify
from volte.lowering.signatures import flatten_signature
from volte.runtime import host_target
from volte.runtime.core import core


def grouped(function):
    return nodes.Function(function.name, group(function.body))


def signatures(function):
    """The types of each subroutine's parameters and results, as its body has them."""
    return [
        tuple([type(value.type) if is_array(value) else value.type for value in side] for side in sides)
        for callee in subroutines(function.body)
        for sides in [(callee.body.parameters, callee.body.results)]
    ]


def mapped(f, tree):
    if isinstance(tree, dict):
        return {key: mapped(f, child) for key, child in tree.items()}
    if isinstance(tree, tuple | list):
        return type(tree)([mapped(f, child) for child in tree])
    return tree if tree is None else f(tree)


@vt.noinline
def doubled(tree):
    return mapped(lambda leaf: leaf * 2, tree)


def random_tree(rng, items):
    """Some nesting of these leaves, with empty nodes here and there."""
    if len(items) == 1 and rng.random() < 0.7:
        return items[0]
    if not items:
        return rng.choice([None, (), {}, []])
    cuts = sorted(rng.randint(0, len(items)) for _ in range(2))
    parts = [random_tree(rng, items[a:b]) for a, b in zip([0, *cuts], [*cuts, len(items)])]
    return rng.choice([tuple, list, lambda parts: dict(zip("abc", parts))])(parts)


LEAVES = [normal(9), 1.5, np.int32(4), normal(5, 6), 7]


@pytest.mark.parametrize("seed", range(8))
def test_the_laws_hold_for_random_trees(seed):
    tree = random_tree(random.Random(seed), LEAVES)
    front = nested(doubled, tree)
    once, flat = grouped(front), flatten_signature(front)
    for function in (front, once, flat):
        verify(function, "a form")
    assert text(grouped(once)) == text(once)
    assert text(flatten_signature(flat)) == text(flatten_signature(once)) == text(flat)

    plain = nested(doubled, tuple(LEAVES))
    assert signatures(once) == signatures(grouped(plain))
    assert signatures(flat) == signatures(flatten_signature(plain))
    assert repr(interpreted(doubled)(tree)) == repr(doubled(tree))


def test_the_front_end_keeps_the_nesting():
    (callee,) = subroutines(nested(doubled, (1.0, (2.0, 3.0))).body)
    records = [op.operands[0].type for op in callee.body.ops if isinstance(op, nodes.Unpack)]
    assert records[-2:] == [RecordType(2), RecordType(2)]


def test_code_generation_refuses_what_skipped_the_pass():
    front = nested(doubled, (1.0, (2.0, 3.0)))
    only_the_entry = nodes.Function("f", nodes.Region((), tuple(calls_in(front.body)), ()))
    for function in (front, only_the_entry):
        with pytest.raises(MalformedIR, match="flat signature"):
            generate(function, host_target())


@vt.noinline
def announce(x, k):
    for i in range(k):
        print(i, x)
    return x + 1


def test_the_token_comes_first_and_only_where_there_are_effects():
    def run(x, k):
        y = doubled(x)
        return announce(y, k) if y > 0 else announce(x, k)

    flat = flatten_signature(nested(run, 1.0, 3))
    verify(flat, "flatten")
    assert text(flatten_signature(flat)) == text(flat)
    pure, printing = signatures(flat)
    assert TOKEN not in pure[0] + pure[1]
    assert [side.index(TOKEN) for side in printing] == [0, 0]
    for region in (flat.body, *(callee.body for callee in subroutines(flat.body))):
        for op in region.walk():
            assert op.has_effect == ([var.type for var in op.results[:1]] == [TOKEN]) or isinstance(
                op, nodes.NewStack
            )


def test_a_token_cannot_be_used_twice():
    callee = subroutines(flatten_signature(nested(announce, 1.0, 3)).body)[0]
    builder = Builder()
    arguments = [builder.current.parameter(var) for var in callee.parameters]
    builder.call(callee, arguments)
    builder.call(callee, arguments)
    with pytest.raises(MalformedIR, match="token is used twice"):
        verify(nodes.Function("twice", builder.current.close(())), "this test")


def test_the_order_of_a_dict_causes_no_compile_unless_it_shows():
    looks_up, lists = vt.jit(lambda d: d["a"] - d.get("b") * 2), vt.jit(lambda d: tuple(d.values()))
    assert looks_up({"a": 1.0, "b": 5}) == -9 and lists({"a": 1.0, "b": 5.0}) == (1, 5)
    before = vt.stats().compiles
    assert looks_up({"b": 5, "a": 1.0}) == -9
    assert vt.stats().compiles == before
    assert lists({"b": 5.0, "a": 1.0}) == (5, 1)


def test_a_huge_array_is_one_leaf_and_is_not_copied():
    @vt.noinline
    def touch(x):
        x[-1] += 1
        return x[0]

    huge = np.zeros(10**8, np.int8)
    assert text(nested(touch, huge)) == text(nested(touch, huge[:10]))
    assert [len(side) for side in signatures(flatten_signature(nested(touch, huge)))[0]] == [2, 2]
    assert vt.profile(touch, huge).peak_bytes == 0 and huge[-1] == 1


def test_a_three_vector_becomes_three_scalars_and_unused_leaves_go():
    scaled = vt.noinline(lambda v, unused: v * 2)
    flat = flatten_signature(nested(scaled, normal(3), normal(9)))
    assert signatures(flat) == [([FLOAT64] * 3, [FLOAT64] * 3)]
    assert len(flat.body.parameters) == 2
    agrees_everywhere(lambda v, x: scaled(scaled(v, x), x), normal(3), normal(9))


def test_a_thousand_leaves_travel_in_one_block():
    tree = tuple((float(k), (k + 0.5, np.float32(k)), np.bool(k % 2)) for k in range(250))
    same = vt.noinline(lambda tree: tree[::-1])
    assert len(leaves(tree)) == 1000 and len(callees(same, tree)) == 1
    agrees(same, tree)
    (heading,) = (
        line for line in vt.lower(same, tree[:20]).llvm.splitlines() if line.startswith("define internal")
    )
    assert heading.count("%") == 3


def test_a_failure_two_calls_deep_leaks_nothing():
    inner = vt.noinline(lambda x, i: np.cumsum(x)[i])
    outer = vt.noinline(lambda x, i: inner(x * 2, i) + inner(x * 3, 0))
    compiled, x = vt.jit(lambda x, i: outer(x + 1, i)), normal(5000)
    for attempt in range(20):
        with pytest.raises(IndexError):
            compiled(x, 5000)
        if attempt == 2:
            created = core().heap.created
    assert core().heap.created == created
