"""Comprehensions and generator expressions.

Each is rewritten as a function, so that the evaluator's loops and branches serve it too:

    (f(x) for x in xs if p(x))          def generator(source, emit):
                                            for x in source:
                                                if p(x):
                                                    if emit(f(x)): return

One loop with no condition is simpler still, since its items can be had by index.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Callable, Sequence

from volte.frontend import iteration, names, operators
from volte.frontend.context import Context
from volte.frontend.frames import Closure, Frame
from volte.frontend.iteration import Iteration, Stream
from volte.frontend.values import Container, Primitive, Value, number

Comprehension = ast.ListComp | ast.GeneratorExp | ast.SetComp | ast.DictComp

SOURCE, EMIT, TEST = "\N{MICRO SIGN}source", "\N{MICRO SIGN}emit", "\N{MICRO SIGN}test"
"""No program has these names, since Python's parser respells that sign as the Greek letter."""


def evaluate(frame: Frame, node: Comprehension, source: Value) -> Value:
    """`source` is what the first `for` loops over."""
    context = frame.context
    items = _generator(
        frame, node, source if isinstance(source, Stream) else iteration.iterate(context, source)
    )
    if isinstance(node, ast.GeneratorExp):
        return items
    if isinstance(node, ast.ListComp):
        return Container(list, iteration.collect(context, items))
    return context.call(set if isinstance(node, ast.SetComp) else dict, items)


def _generator(frame: Frame, node: Comprehension, source: Iteration | Stream) -> Iteration | Stream:
    context = frame.context
    # Lambdas must all see the same loop variable.
    is_simple = (
        len(node.generators) == 1 and not node.generators[0].ifs and not names.contains(node, ast.Lambda)
    )
    if isinstance(source, Iteration) and is_simple:
        element = Closure(_element_function(node), frame, {})
        return Iteration(
            source.count, lambda index: context.call(element, source.item(index)), source.uniform
        )
    loops, test = Closure(_loop_function(node), frame, {}), _guarded if frame.is_library else _unchanged

    def run(action: Callable[[Value], Value]) -> None:
        context.call(loops, source, Primitive(lambda _, value: action(value)), test)

    return Stream(run)


@Primitive
def _unchanged(context: Context, value: Value) -> Value:
    return value


@Primitive
def _guarded(context: Context, value: Value) -> Value:
    """The library picks axes by their sizes, so its conditions are settled by guards where they can be."""
    condition = operators.truth(context, value)
    truth = context.guard_truth(condition)
    return number(condition, weak=True) if truth is None else truth


def _element(node: Comprehension) -> ast.expr:
    return ast.Tuple([node.key, node.value], ast.Load()) if isinstance(node, ast.DictComp) else node.elt


def _call(name: str, argument: ast.expr) -> ast.expr:
    return ast.Call(ast.Name(name, ast.Load()), [argument], [])


@functools.lru_cache(maxsize=4096)
def _element_function(node: Comprehension) -> ast.FunctionDef:
    binding = ast.Assign([node.generators[0].target], ast.Name(SOURCE, ast.Load()))
    return _function(node, [SOURCE], [binding, ast.Return(_element(node))])


@functools.lru_cache(maxsize=4096)
def _loop_function(node: Comprehension) -> ast.FunctionDef:
    body: ast.stmt = ast.If(_call(EMIT, _element(node)), [ast.Return(None)], [])
    for generator in reversed(node.generators):
        for test in reversed(generator.ifs):
            body = ast.If(_call(TEST, test), [body], [])
        items = ast.Name(SOURCE, ast.Load()) if generator is node.generators[0] else generator.iter
        body = ast.For(generator.target, items, [body], [], None)
    return _function(node, [SOURCE, EMIT, TEST], [body])


def _function(node: Comprehension, parameters: Sequence[str], body: Sequence[ast.stmt]) -> ast.FunctionDef:
    (definition,) = ast.parse("def comprehension(): pass").body
    assert isinstance(definition, ast.FunctionDef)
    definition.args.args = [ast.arg(name) for name in parameters]
    # `:=` binds in the enclosing function.
    definition.name, definition.body = "<comprehension>", [ast.Nonlocal(list(names.assigned(node))), *body]
    return ast.fix_missing_locations(ast.copy_location(definition, node))
