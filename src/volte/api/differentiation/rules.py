"""`stop_gradient`, and calls of functions with a custom derivative, while compiling.

A rule is staged at the call, since the names that it mentions mean something only there. Rules call their own
function as a matter of course. Each enclosing transform differentiates once, so that many levels of a rule
within itself are all that can matter, and below those the plain function runs.
"""

from __future__ import annotations

import inspect
import types
import weakref
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass

from volte.api.custom_derivatives import Custom
from volte.api.differentiation.trees import Flat, Seeds, as_tuple, flat, pair
from volte.autodiff.activity import is_differentiable
from volte.autodiff.custom import CustomRule, with_slope_of
from volte.autodiff.linear_maps import LinearMap, split
from volte.errors import CompileError
from volte.frontend.context import Context
from volte.frontend.frames import Closure
from volte.frontend.staging import Static, Tree, stage
from volte.frontend.values import Value
from volte.ir.nodes import Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, constant, element_of, fresh, use
from volte.signature import Source

_levels_left: weakref.WeakKeyDictionary[Context, dict[Hashable, int]] = weakref.WeakKeyDictionary()
"""For each function whose rule is being evaluated."""


def detach(context: Context, value: Value) -> Value:
    whole = flat(context, value)
    if not context.stagings:
        return whole.value()
    return whole.with_floats(
        with_slope_of(context.builder, x, constant(0, element_of(x))) for x in whole.floats
    )


def call(context: Context, custom: Custom, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
    rules = context.capture(Source(custom, "_rules"))
    name = getattr(custom, "__name__", "the function")
    ruled = Ruled(custom, name, custom._function, custom._is_forward, custom._fixed, rules)
    return ruled.call(context, arguments, keywords)


@dataclass(frozen=True, slots=True)
class Ruled:
    """A function with its rules, wherever it was defined."""

    identity: Hashable
    name: str
    function: Value
    is_forward: bool
    fixed: Sequence[int]
    rules: Sequence[Value]

    def call(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        levels, name = _levels_left.setdefault(context, {}), self.name
        outer = levels.get(self.identity)
        left = context.stagings if outer is None else outer
        if not left:
            return context.call(self.function, *arguments, **keywords)
        if not self.rules:
            method = "defjvp(rule)" if self.is_forward else "defvjp(forward, backward)"
            raise CompileError(
                f"`{name}` has no rule for its derivative yet", f"call `{name}.{method}` first"
            )
        if signature := _signature(self.function):
            bound = context.compute(signature.bind, *arguments, **keywords)
            bound.apply_defaults()
            arguments, keywords = bound.args, bound.kwargs
        if keywords:
            raise CompileError(
                f"`{name}` has a custom derivative and keyword-only parameters", "make them positional"
            )
        levels[self.identity] = left - 1
        try:
            site = _Site(context, name, arguments, self.fixed)
            return site.forward(*self.rules) if self.is_forward else site.reverse(*self.rules)
        finally:
            del levels[self.identity]
            levels.update({} if outer is None else {self.identity: outer})


def _signature(function: Value) -> inspect.Signature | None:
    if not isinstance(function, Closure):
        is_plain = isinstance(inspect.unwrap(function), types.FunctionType)
        return inspect.signature(function) if is_plain else None
    declared, parameter = function.definition.args, inspect.Parameter
    groups = (
        (declared.posonlyargs, parameter.POSITIONAL_ONLY),
        (declared.args, parameter.POSITIONAL_OR_KEYWORD),
        ([declared.vararg] if declared.vararg else [], parameter.VAR_POSITIONAL),
        (declared.kwonlyargs, parameter.KEYWORD_ONLY),
    )
    return inspect.Signature(
        [
            parameter(node.arg, kind, default=function.defaults.get(node.arg, parameter.empty))
            for nodes, kind in groups
            for node in nodes
        ]
    )


class _Site:
    """One call of a function with a custom derivative."""

    def __init__(self, context: Context, name: str, arguments: Sequence[Value], fixed: Sequence[int]) -> None:
        if not all(0 <= k < len(arguments) for k in fixed):
            raise CompileError(f"`nondiff_argnums` names an argument that `{name}` lacks", "count from 0")
        self._context, self._builder, self._name = context, context.builder, name
        self._fixed = {k: arguments[k] for k in fixed}
        self._inputs = flat(context, tuple(x for k, x in enumerate(arguments) if k not in fixed))

    def forward(self, rule: Value) -> Value:
        context, builder, inputs = self._context, self._builder, self._inputs
        count, complaint = len(inputs.floats), f"the rule of `{self._name}`"
        trees: list[Tree | Static] = []

        def run(parameters: Sequence[Operand]) -> Value:
            primals, tangents = (
                inputs.with_floats(parameters[:count]),
                inputs.derivative(builder, parameters[count:]),
            )
            found = self._without_writes(rule, *self._fixed.values(), primals, tangents)
            value, tangent = pair(found, complaint, "return `(result, tangent)`")
            result = flat(context, value)
            trees.append(result.tree)
            images = Seeds(context, f"the result of `{self._name}`").spelled_out(result, tangent, "tangent")
            return value, as_tuple(images)

        region, _ = stage(context, inputs.floats * 2, run)
        with builder.inside(builder.scope()) as scope:
            seeds = [scope.parameter(fresh(primal.type)) for primal in inputs.floats]
            joint = scope.close(Rewriter(builder).inline(region, (*inputs.floats, *seeds)))
        values, linear, residuals = split(builder, joint, len(list(trees[0].paths(""))))
        return self._modelled(Flat(values, trees[0]), linear, True, residuals, region)

    def reverse(self, forward: Value, backward: Value) -> Value:
        context, builder, inputs = self._context, self._builder, self._inputs

        def ahead(parameters: Sequence[Operand]) -> Value:
            arguments = list(inputs.with_floats(parameters))
            for position, value in self._fixed.items():
                arguments.insert(position, value)
            found = self._without_writes(forward, *arguments)
            return pair(found, f"the forward rule of `{self._name}`", "return `(result, saved)`")

        region, tree = stage(context, inputs.floats, ahead)
        both = Flat(Rewriter(builder).inline(region, inputs.floats), tree)
        result, saved = both.child(0), both.child(1)

        def back(parameters: Sequence[Operand]) -> Value:
            cotangent = result.derivative(builder, parameters)
            found = context.call(backward, *self._fixed.values(), saved.value(), cotangent)
            seeds = Seeds(context, f"the argument list of `{self._name}`")
            return as_tuple(seeds.spelled_out(inputs, found, "backward(...)"))

        linear = LinearMap.of(stage(context, result.floats, back)[0])
        return self._modelled(result, linear, False, list(map(use, linear.captured)), region)

    def _without_writes(self, function: Callable[..., Value], *arguments: Value) -> Value:
        """Staged code cannot hand its writes on to the caller."""
        context, location = self._context, self._builder.location
        trees = [x for x in arguments if not any(x is fixed for fixed in self._fixed.values())]
        before = flat(context, tuple(trees)).leaves
        result = context.call(function, *arguments)
        if flat(context, tuple(trees)).leaves != before or context.paths[-1].before:
            raise CompileError(
                f"`{self._name}` has a custom derivative, and writes to an array that its caller can see",
                "write to a `.copy()`, and return that",
                location,
            )
        return result

    def _modelled(
        self, result: Flat, rule: LinearMap, is_forward: bool, residuals: Sequence[Operand], primal: Region
    ) -> Value:
        builder = self._builder
        enclosed = sorted(
            (var for var in primal.free if is_differentiable(var.type)), key=lambda var: var.order
        )
        op = builder.emit(
            CustomRule(rule, is_forward, (self._inputs.floats, enclosed, residuals), result.floats)
        )
        pairs = zip(result.floats, op.results, strict=True)
        return result.with_floats([with_slope_of(builder, value, model) for value, model in pairs])
