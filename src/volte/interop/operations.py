"""A function as an operation of another library: leaves in, nothing written, derivatives of the same kind.

The function sees a copy of each leaf. That is free unless it writes to one.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from volte.api.compiled import Compiled, compiled, compiling
from volte.api.derivatives import jvp, vjp
from volte.errors import CompileError
from volte.frontend.context import Context
from volte.frontend.staging import Static, Tree, flatten
from volte.frontend.trace import Traced
from volte.frontend.values import Value
from volte.interop.trees import Leaves, Skeleton, is_plain, join, split
from volte.ir.nodes import Function
from volte.optimise.silencing import silenced
from volte.signature import DTYPES

MOST_SKELETONS = 64
Positions = tuple[int, ...]


def tree_value(skeleton: Skeleton, leaves: Iterator[Value]) -> Value:
    """`join`, in the evaluator's values."""

    def build(kind: type, keys: tuple[Any, ...], *children: Value) -> Value:
        return Tree(kind, keys, tuple(map(Static, children))).rebuild(iter(()))

    return join(skeleton, leaves, build)


def copied(context: Context, value: Value) -> Value:
    operands, tree = flatten(context, value)
    return tree.rebuild(iter(operands))


def leaf_values(context: Context, value: Value) -> tuple[Value, ...]:
    return tuple(Tree(None).rebuild(iter((operand,))) for operand in flatten(context, value)[0])


class Adapted(Compiled):
    """Takes other arguments than the function that it wraps."""

    def __init__(self, function: Callable[..., Any], names: Sequence[str] = ()) -> None:
        super().__init__(function)
        self._static = frozenset()
        self._names = tuple(names)

    def _parameter_names(self) -> list[str]:
        return list(self._names)


class Operation(Adapted):
    """Takes the leaves of the function's arguments, and gives its result in new memory."""

    def __init__(self, function: Compiled, skeleton: Skeleton, names: Sequence[str]) -> None:
        super().__init__(function, names)
        self._skeleton = skeleton

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        positional, named = self._skeleton
        skeletons, leaves = (
            (*positional, *(part for _, part in named)),
            iter(copied(context, tuple(arguments))),
        )
        values = [tree_value(skeleton, leaves) for skeleton in skeletons]
        given = dict(zip((name for name, _ in named), values[len(positional) :], strict=True))
        return copied(context, context.call(self._function, *values[: len(positional)], **given))


class Derivative(Adapted):
    """Of an operation or of another derivative, by the leaves at the `active` positions.

    It takes that operation's leaves, and then a seed: forwards, a tangent for each active leaf, and backwards, a
    cotangent for each leaf of the result at the `wanted` positions. It gives a tuple of the others.
    """

    def __init__(self, primal: Adapted, active: Positions, wanted: Positions, is_forward: bool) -> None:
        super().__init__(primal)
        self.primal, self.active, self.wanted, self.is_forward = primal, active, wanted, is_forward

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        count = len(arguments) - len(self.active if self.is_forward else self.wanted)
        leaves, seeds = tuple(arguments[:count]), tuple(arguments[count:])
        restricted = _Restricted(self.primal, self.active, self.wanted)
        chosen = tuple(leaves[k] for k in self.active)
        return context.call(_push if self.is_forward else _pull, restricted, leaves, chosen, seeds)

    def _trace(self, arguments: tuple[Any, ...], groups: Mapping[int, int], earlier: int) -> Traced:
        traced = super()._trace(arguments, groups, earlier)
        if traced.layout.written:
            raise CompileError(
                f"`{self._name}` writes to a global or captured array, but a derivative for another library runs "
                "the function again",
                "pass that array as an argument, or make it in the function",
            )
        with compiling():
            body = silenced(traced.function.body, "a derivative for another library runs the function again")
        return traced._replace(function=Function(traced.function.name, body))


class _Restricted:
    """Given all the leaves, and new values for the active ones, gives the wanted results."""

    def __init__(self, primal: Adapted, active: Positions, wanted: Positions) -> None:
        self._primal, self._active, self._wanted = primal, active, wanted

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        leaves, chosen = arguments
        replaced = dict(zip(self._active, chosen, strict=True))
        result = context.call(self._primal, *(replaced.get(k, leaf) for k, leaf in enumerate(leaves)))
        results = leaf_values(context, result)
        return tuple(results[k] for k in self._wanted)


def _push(restricted: Any, leaves: Any, chosen: Any, seeds: Any) -> Any:
    return jvp(lambda *values: restricted(leaves, values), chosen, seeds)[1]


def _pull(restricted: Any, leaves: Any, chosen: Any, seeds: Any) -> Any:
    return vjp(lambda *values: restricted(leaves, values), *chosen)[1](seeds)


derivative = functools.lru_cache(maxsize=4 * MOST_SKELETONS)(Derivative)


class Operations:
    """Those of one function: one for each skeleton of arguments."""

    def __init__(self, function: Callable[..., Any], is_foreign: Callable[[Any], bool]) -> None:
        """`is_foreign` recognises the other library's arrays."""
        self.function = compiled(function)
        self._is_foreign = is_foreign
        self._known: dict[Skeleton, Operation] = {}

    def of_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[Operation, Leaves]:
        described = self.function._described(self.function._bind(tuple(args), dict(kwargs)))
        leaves: Leaves = {}
        parts = [
            split(value, name, leaves, self._is_array if is_static else self._is_leaf)
            for value, name, is_static in described[len(described) - len(args) - len(kwargs) :]
        ]
        skeleton = tuple(parts[: len(args)]), tuple(zip(kwargs, parts[len(args) :], strict=True))
        if (operation := self._known.get(skeleton)) is None:
            if len(self._known) >= MOST_SKELETONS:
                self._known.clear()
            operation = self._known[skeleton] = Operation(self.function, skeleton, list(leaves))
        return operation, leaves

    def _is_array(self, value: Any) -> bool:
        return self._is_foreign(value) or isinstance(value, np.ndarray)

    def _is_leaf(self, value: Any) -> bool:
        return self._is_foreign(value) or is_plain(value)


def require_real(name: str, dtype: Any, spelled: Any) -> None:
    """`dtype` is NumPy's, or None if it has none like the one `spelled`."""
    if dtype not in DTYPES:
        raise TypeError(f"`{name}` has dtype {spelled}, but must be float32, float64, an integer or a bool")
