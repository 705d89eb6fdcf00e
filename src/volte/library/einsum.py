"""`einsum` and `multi_dot`. Operands are contracted in pairs, in an order chosen for the sizes first seen.

A label is a letter, or a negative number for an axis of the ellipsis, counted from its end.
"""

from __future__ import annotations

import itertools
import math
import string
from collections.abc import Sequence
from typing import Any

import numpy as np

from volte.frontend import numbers
from volte.frontend.context import Context
from volte.frontend.registry import implements
from volte.frontend.values import Value, sequence_items
from volte.library import core
from volte.library.core import primitive
from volte.library.products import cast_into, common_type

Labels = tuple[str | int, ...]

LETTERS = string.ascii_uppercase + string.ascii_lowercase
UNKNOWN_SIZE = 64
"""What an axis counts as, in choosing the order, if its size depends on the data."""


def _labels(term: str, spare: int) -> Labels:
    """`spare` is the number of axes for the ellipsis."""
    before, ellipsis, after = term.partition("...")
    if not set(before + after) <= set(LETTERS):
        raise ValueError(f"invalid subscript in '{term}': subscripts must be letters, or one ellipsis")
    if spare < 0 or (spare and not ellipsis):
        raise ValueError(f"the subscripts '{term}' do not match the number of dimensions")
    return (*before, *range(-spare, 0), *after)


def _parse(subscripts: str, ranks: tuple[int, ...]) -> tuple[tuple[Labels, ...], Labels]:
    given, arrow, wanted = subscripts.replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(ranks):
        raise ValueError(f"the subscripts are for {len(terms)} operands, but {len(ranks)} were given")
    spare = [rank - len(term.replace("...", "")) for term, rank in zip(terms, ranks, strict=True)]
    inputs = tuple(map(_labels, terms, spare))
    if not arrow:
        wanted = "..." + "".join(letter for letter in LETTERS if given.count(letter) == 1)
    output = _labels(wanted, max(spare))
    if len(set(output)) < len(output) or not set(output) <= set().union(*inputs):
        raise ValueError("each subscript of the output must appear there once, and in an input")
    return inputs, output


@primitive
def _parsed(context: Context, subscripts: Value, ranks: tuple[int, ...]) -> Value:
    return context.compute(_parse, subscripts, ranks)


@primitive
def _spelled(context: Context, sublist: Value) -> Value:
    items = context.static(sequence_items(sublist), "a subscript")
    if not all(item is Ellipsis or item in range(len(LETTERS)) for item in items):
        context.fail(ValueError, f"subscript is not within the valid range [0, {len(LETTERS)})")
    return "".join("..." if item is Ellipsis else LETTERS[item] for item in items)


@primitive
def _distinct(context: Context, labels: Labels) -> Labels:
    return tuple(dict.fromkeys(labels))


@primitive
def _positions(context: Context, wanted: Labels, labels: Labels) -> tuple[int, ...]:
    return tuple(map(labels.index, wanted))


def _kept(terms: Sequence[Labels], chosen: Sequence[int], output: Labels) -> Labels:
    """The labels of the chosen operands that are still needed once they have been contracted."""
    if len(chosen) == len(terms):
        return output
    needed = set(output).union(*(term for k, term in enumerate(terms) if k not in chosen))
    return tuple(dict.fromkeys(label for k in chosen for label in terms[k] if label in needed))


@primitive
def _next_step(context: Context, terms: tuple[Labels, ...], output: Labels, sizes: Value) -> Value:
    """Which operands to contract, and the labels of their result."""
    for k, term in enumerate(terms):
        if len(terms) == 1 or len(_kept(terms, (k,), output)) < len(term):
            return (k,), _kept(terms, (k,), output)
    examples = {
        label: context.example(numbers.to_index(context, size)) for label, size in sizes.items.items()
    }

    def volume(labels: Labels) -> int:
        return math.prod(examples[label] or UNKNOWN_SIZE for label in set(labels))

    def cost(pair: tuple[int, int]) -> tuple[int, int]:
        first, second = (terms[k] for k in pair)
        return volume(_kept(terms, pair, output)) - volume(first) - volume(second), volume(first + second)

    best = min(itertools.combinations(range(len(terms)), 2), key=cost)
    return best, _kept(terms, best, output)


def _diagonal(a: Any, labels: Any) -> Any:
    """The view with one axis for each distinct label."""
    distinct = _distinct(labels)
    shape, positions = core.pick(a.shape, _positions(distinct, labels)), _positions(labels, distinct)
    message = "dimensions in an operand for collapsing an index don't match ({} != {})"
    [core.same_size(*pair, message) for pair in zip(a.shape, core.pick(shape, positions), strict=True)]
    return core.view(a, shape, lambda *at: core.pick(at, positions))


def _contracted(operands: Any, terms: Any, kept: Any, sizes: Any, dtype: Any) -> Any:
    every = _distinct(kept + terms[0] + terms[-1])
    extents = tuple([sizes[label] for label in every])

    def factor(k: Any, at: Any) -> Any:
        own = _positions(terms[k], every)
        return core.cast(
            core.stretched_element(operands[k], core.pick(extents, own), core.pick(at, own)), dtype
        )

    def entry(*outer: Any) -> Any:
        def term(*inner: Any) -> Any:
            first = factor(0, outer + inner)
            return first if len(operands) == 1 else first * factor(1, outer + inner)

        return core.fold("add", extents[len(kept) :], term) if len(every) > len(kept) else term()

    return core.build(extents[: len(kept)], entry)


def _evaluated(operands: Any, terms: Any, output: Any, sizes: Any, dtype: Any) -> Any:
    chosen, kept = _next_step(terms, output, sizes)
    result = _contracted(core.pick(operands, chosen), core.pick(terms, chosen), kept, sizes, dtype)
    rest = core.others(chosen, len(terms))
    if not rest:
        return result
    return _evaluated(
        (result, *core.pick(operands, rest)), (kept, *core.pick(terms, rest)), output, sizes, dtype
    )


def _size(label: Any, operands: Any, terms: Any) -> Any:
    shapes = [
        core.pick(a.shape, _positions((label,), term))
        for a, term in zip(operands, terms, strict=True)
        if label in term
    ]
    return core.broadcast_shapes(*shapes)[0]


@implements(np.einsum)
def einsum(
    *arguments: Any, out: Any = None, dtype: Any = None, casting: Any = "safe", optimize: Any = False
) -> Any:
    """Whatever `optimize` says, the order is the compiler's: it changes only how the sums are grouped."""
    if isinstance(arguments[0], str):
        subscripts, given = arguments[0], arguments[1:]
    else:
        subscripts, given = ",".join(tuple([_spelled(part) for part in arguments[1::2]])), arguments[:-1:2]
        if len(arguments) % 2:
            subscripts += "->" + _spelled(arguments[-1])
    arrays = [np.asarray(operand) for operand in given]
    labels, output = _parsed(subscripts, tuple([a.ndim for a in arrays]))
    operands = tuple([_diagonal(a, term) for a, term in zip(arrays, labels, strict=True)])
    terms = tuple([_distinct(term) for term in labels])
    if len(terms) == 1 and len(output) == len(terms[0]) and out is None:
        return np.transpose(operands[0], _positions(output, terms[0]))[()]
    sizes = {label: _size(label, operands, terms) for term in terms for label in term}
    dtype = common_type(operands if out is None or dtype is not None else (*operands, out), dtype, casting)
    result = _evaluated(operands, terms, output, sizes, dtype)
    if out is not None:
        common_type((result,), out.dtype, casting)
    return cast_into(result[()], out)


@implements(np.linalg.multi_dot)
def multi_dot(arrays: Any, *, out: Any = None) -> Any:
    factors = [np.asarray(a) for a in arrays]
    if len(factors) < 2:
        raise ValueError("Expecting at least two arrays.")
    if len(factors) == 2:
        return np.dot(factors[0], factors[1], out)
    last = len(factors) - 1
    terms: Any = [(k, k + 1) for k in range(len(factors))]
    terms[0], terms[last] = terms[0][factors[0].ndim == 1 :], terms[last][: 1 + (factors[last].ndim != 1)]
    if any([a.ndim != len(term) for a, term in zip(factors, terms, strict=True)]):  # noqa: C419
        raise np.linalg.LinAlgError("Array must be two-dimensional")
    [
        core.same_size(factors[k].shape[-1], len(factors[k + 1]), "shapes not aligned: {} != {}")
        for k in range(last)
    ]
    pairs = [part for pair in zip(factors, terms, strict=True) for part in pair]
    return einsum(*pairs, terms[0][:-1] + terms[last][1:], out=out)
