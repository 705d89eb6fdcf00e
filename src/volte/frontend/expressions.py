"""Evaluates expressions."""

from __future__ import annotations

import ast
import itertools
from collections.abc import Callable, Sequence

from volte.errors import CompileError
from volte.frontend import (
    comprehensions,
    control,
    heaps,
    iteration,
    keyed,
    operators,
    registry,
    texts,
    unions,
    wrapping,
)
from volte.frontend.frames import Closure, Frame
from volte.frontend.source import Definition
from volte.frontend.values import (
    Array,
    Container,
    Either,
    Memory,
    NeedsUnrolling,
    Number,
    Super,
    Value,
    is_constant,
    number,
    python_type,
    usable,
)
from volte.ir.types import Operand
from volte.ir.values import now

LONGEST_NESTED_CHAIN = 32
"""Of `and` or `or`. Each operand is a branch within the one before; a longer chain is halved, to stay shallow."""

OPERATORS: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.Div: "truediv",
    ast.Pow: "pow",
    ast.FloorDiv: "floordiv",
    ast.Mod: "mod",
    ast.LShift: "lshift",
    ast.RShift: "rshift",
    ast.BitAnd: "and",
    ast.BitOr: "or",
    ast.BitXor: "xor",
    ast.MatMult: "matmul",
    ast.Lt: "lt",
    ast.LtE: "le",
    ast.Gt: "gt",
    ast.GtE: "ge",
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.USub: "neg",
    ast.UAdd: "pos",
    ast.Invert: "invert",
}


def evaluate(frame: Frame, node: ast.expr) -> Value:
    if type(node) in (ast.Name, ast.Constant):
        return frame.load(node.id) if isinstance(node, ast.Name) else node.value  # type: ignore[attr-defined]
    start = now()
    value = _evaluate(frame, node)
    # The library goes on working on the arrays that it makes, so those are placed by the user's expression.
    memory = value.root if isinstance(value, Array) and not frame.is_library else value
    if isinstance(memory, Memory) and memory.born >= start:
        return heaps.placed(
            frame.context, value, (node, frame.caller, frame.context.depth), isinstance(value, Array)
        )
    return value


def _evaluate(frame: Frame, node: ast.expr) -> Value:
    context = frame.context
    match node:
        case ast.Attribute():
            return operators.get_attribute(context, evaluate(frame, node.value), node.attr)
        case ast.Call():
            return usable(call(frame, node))
        case ast.BinOp(op=ast.BitAnd() | ast.Mod()) if (
            wrapping.may_outgrow(node.left) and not frame.is_library
        ):
            return _masked(frame, node)
        case ast.BinOp():
            operands = evaluate(frame, node.left), evaluate(frame, node.right)
            frame.locate(node)
            return operators.operate(
                context, OPERATORS[type(node.op)], operands, products(frame, node.op, node.left, node.right)
            )
        case ast.Subscript():
            value, key = evaluate(frame, node.value), evaluate(frame, node.slice)
            frame.locate(node)
            return operators.get_item(context, value, key)
        case ast.Tuple():
            return spread(frame, node.elts)
        case ast.List():
            return Container(list, spread(frame, node.elts))
        case ast.Slice():
            return slice(*(part and evaluate(frame, part) for part in (node.lower, node.upper, node.step)))
        case ast.UnaryOp(op=ast.Not()):
            return number(condition(frame, node), weak=True)
        case ast.UnaryOp():
            return operators.operate(context, OPERATORS[type(node.op)], (evaluate(frame, node.operand),))
        case ast.Compare():
            return _compare(
                frame, evaluate(frame, node.left), list(zip(node.ops, node.comparators, strict=True))
            )
        case ast.BoolOp():
            return _short_circuit(frame, node.op, node.values, evaluate)
        case ast.IfExp():
            return usable(
                control.branch(
                    context,
                    condition(frame, node.test),
                    lambda: evaluate(frame, node.body),
                    lambda: evaluate(frame, node.orelse),
                )
            )
        case ast.Lambda():
            return closure(frame, node)
        case ast.Dict():
            return _dictionary(frame, node)
        case ast.Set():
            return _set(frame, node)
        case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
            return comprehensions.evaluate(frame, node, looped_over(frame, node.generators[0].iter))
        case ast.NamedExpr():
            value = evaluate(frame, node.value)
            frame.store(node.target.id, value)
            return value
        case ast.JoinedStr():
            return _text(frame, node)
    raise CompileError(
        f"`{ast.unparse(node)}` cannot be compiled", "use numbers, arrays, tuples, lists and dicts"
    )


def _masked(frame: Frame, node: ast.BinOp) -> Value:
    def combine(inner: ast.BinOp, *operands: Value) -> Value:
        fused = products(frame, inner.op, inner.left, inner.right)
        return operators.operate(frame.context, OPERATORS[type(inner.op)], operands, fused)

    *values, right = (evaluate(frame, leaf) for leaf in (*wrapping.leaves(node.left), node.right))
    frame.locate(node)
    result = wrapping.masked(frame.context, node, values, right)
    return (
        combine(node, wrapping.folded(node.left, iter(values), combine), right) if result is None else result
    )


def condition(frame: Frame, node: ast.expr) -> Operand:
    """The truth of an expression, whose own value is not needed."""
    if isinstance(node, ast.UnaryOp) and isinstance(node.op, ast.Not):
        return frame.context.builder.apply("invert", condition(frame, node.operand))
    if isinstance(node, ast.BoolOp):
        value = _short_circuit(
            frame, node.op, node.values, lambda _, part: number(condition(frame, part), weak=True)
        )
    else:
        value = evaluate(frame, node)
    return operators.truth(frame.context, value)


def products(frame: Frame, operator: ast.operator, *operands: ast.expr) -> Sequence[bool]:
    """Which operands of a sum are spelled as products."""
    if frame.context.options.exact or not isinstance(operator, ast.Add | ast.Sub):
        return ()
    return [isinstance(node, ast.BinOp) and isinstance(node.op, ast.Mult | ast.Pow) for node in operands]


def looped_over(frame: Frame, node: ast.expr) -> Value:
    """What follows the `in` of a `for`."""
    return _set(frame, node, is_looped_over=True) if isinstance(node, ast.Set) else evaluate(frame, node)


def _set(frame: Frame, node: ast.Set, is_looped_over: bool = False) -> Value:
    context = frame.context
    plain = list(itertools.takewhile(lambda item: not isinstance(item, ast.Starred), node.elts))
    items = spread(frame, plain)
    members = context.call(
        registry.METHODS[keyed.Members, "__display__"], items, _may_be_reordered(items, is_looped_over)
    )
    for item in node.elts[len(plain) :]:
        name, operand = ("update", item.value) if isinstance(item, ast.Starred) else ("add", item)
        context.call(registry.METHODS[keyed.Members, name], members, evaluate(frame, operand))
    return members


def _may_be_reordered(items: tuple[Value, ...], is_looped_over: bool) -> bool:
    """CPython makes a frozenset of a display of constants that is long or is looped over, and may rebuild that.

    Two members keep their order even so, unless they want the same one of the first table's eight slots.
    """
    if len(items) == 2 and is_looped_over and is_constant(items):
        return (hash(items[0]) - hash(items[1])) % 8 == 0
    return len(items) > 2 and is_constant(items)


def spread(frame: Frame, nodes: Sequence[ast.expr]) -> tuple[Value, ...]:
    values: list[Value] = []
    for node in nodes:
        if isinstance(node, ast.Starred):
            values += iteration.all_items(frame.context, evaluate(frame, node.value))
        else:
            values.append(evaluate(frame, node))
    return tuple(values)


def call(frame: Frame, node: ast.Call) -> Value:
    function = evaluate(frame, node.func)
    if function is super and not node.args:
        return Super(frame.load("__class__"), frame.load(frame.function.__code__.co_varnames[0]))
    if (
        function is zip
        and len(node.args) == 1
        and isinstance(node.args[0], ast.Starred)
        and not node.keywords
    ):
        return _unzipped(frame, evaluate(frame, node.args[0].value))
    arguments = spread(frame, node.args)
    keywords = {}
    for keyword in node.keywords:
        value = evaluate(frame, keyword.value)
        for name, item in ({keyword.arg: value} if keyword.arg else _mapping(value)).items():
            if name in keywords:
                frame.context.fail(TypeError, f"got multiple values for keyword argument '{name}'")
            keywords[name] = item
    frame.locate(node)
    return frame.context.call(function, *arguments, **keywords)


def _unzipped(frame: Frame, rows: Value) -> Value:
    """`zip(*rows)`, whose tuples have a run-time length if the number of rows cannot be made known."""
    context = frame.context
    if keyed.makes_table(context):
        return context.call(registry.METHODS[keyed.Items, "__unzipped__"], rows)
    try:
        return context.call(zip, *iteration.all_items(context, rows))
    except NeedsUnrolling:
        keyed.want_table(context)
        raise


def closure(frame: Frame, definition: Definition) -> Closure:
    arguments = definition.args
    positional = [argument.arg for argument in arguments.posonlyargs + arguments.args]
    nodes = dict(
        zip(positional[len(positional) - len(arguments.defaults) :], arguments.defaults, strict=True)
    )
    nodes |= {
        argument.arg: node
        for argument, node in zip(arguments.kwonlyargs, arguments.kw_defaults, strict=True)
        if node
    }
    return Closure(definition, frame, {name: evaluate(frame, node) for name, node in nodes.items()})


def assign(frame: Frame, target: ast.expr, value: Value) -> None:
    context = frame.context
    match target:
        case ast.Name():
            frame.store(target.id, value)
        case ast.Subscript():
            operators.set_item(context, evaluate(frame, target.value), evaluate(frame, target.slice), value)
        case ast.Attribute():
            operators.set_attribute(context, evaluate(frame, target.value), target.attr, value)
        case ast.Starred():
            assign(frame, target.value, value)
        case ast.Tuple() | ast.List():
            for inner, item in zip(target.elts, _unpacked(frame, target.elts, value), strict=True):
                assign(frame, inner, item)


def _unpacked(frame: Frame, targets: Sequence[ast.expr], value: Value) -> Sequence[Value]:
    star = next(
        (position for position, target in enumerate(targets) if isinstance(target, ast.Starred)), None
    )
    if star is None:
        if isinstance(value, Either):
            return tuple(unions.each(frame.context, value, lambda option: _unpacked(frame, targets, option)))
        return iteration.unpack(frame.context, value, len(targets))
    items = iteration.all_items(frame.context, value)
    if len(items) < len(targets) - 1:
        frame.context.fail(
            ValueError,
            f"not enough values to unpack (expected at least {len(targets) - 1}, got {len(items)})",
        )
    end = star + len(items) - len(targets) + 1
    return (*items[:star], Container(list, items[star:end]), *items[end:])


def _compare(frame: Frame, left: Value, rest: list[tuple[ast.cmpop, ast.expr]]) -> Value:
    context, (operator, node) = frame.context, rest[0]
    is_set = isinstance(node, ast.Set) and isinstance(operator, ast.In | ast.NotIn) and len(rest) == 1
    right = spread(frame, node.elts) if isinstance(node, ast.Set) and is_set else evaluate(frame, node)
    if isinstance(operator, ast.Is | ast.IsNot):
        result = _negated(frame, operators.identical(context, left, right), isinstance(operator, ast.IsNot))
    elif isinstance(operator, ast.In | ast.NotIn):
        result = _negated(frame, operators.contains(context, right, left), isinstance(operator, ast.NotIn))
    else:
        result = operators.operate(context, OPERATORS[type(operator)], (left, right))
    if len(rest) == 1:
        return result
    return usable(
        control.branch(
            context,
            operators.truth(context, result),
            lambda: _compare(frame, right, rest[1:]),
            lambda: _decided(result, False),
        )
    )


def _negated(frame: Frame, value: Value, negates: bool) -> Value:
    truth = operators.truth(frame.context, value)
    return number(frame.context.builder.apply("invert", truth) if negates else truth, weak=True)


def _short_circuit(
    frame: Frame,
    operator: ast.boolop,
    nodes: Sequence[ast.expr],
    value_of: Callable[[Frame, ast.expr], Value],
) -> Value:
    if len(nodes) == 1:
        return value_of(frame, nodes[0])
    middle = 1 if len(nodes) <= LONGEST_NESTED_CHAIN else len(nodes) // 2
    first = _short_circuit(frame, operator, nodes[:middle], value_of)
    is_and = isinstance(operator, ast.And)
    sides = [
        lambda: _short_circuit(frame, operator, nodes[middle:], value_of),
        lambda: _decided(first, not is_and),
    ]
    return usable(
        control.branch(frame.context, operators.truth(frame.context, first), sides[not is_and], sides[is_and])
    )


def _decided(value: Value, truth: bool) -> Value:
    """The value, given its truth. For a bool that is a constant, which lets `and` become a plain conjunction."""
    is_bool = isinstance(value, Number) and value.type.kind == "b"
    return python_type(value)(truth) if is_bool else value


def _mapping(value: Value) -> dict[Value, Value]:
    if not (isinstance(value, Container) and value.kind is dict):
        raise CompileError("`**` needs a dict here", "pass a dict")
    return dict(value.items)


def _dictionary(frame: Frame, node: ast.Dict) -> Value:
    pairs: list[tuple[Value, ...]] = []
    for key, value in zip(node.keys, node.values, strict=True):
        if key is None:
            pairs += _mapping(evaluate(frame, value)).items()
        else:
            pairs.append((evaluate(frame, key), evaluate(frame, value)))
    return keyed.new_dict(frame.context, pairs)


def _text(frame: Frame, node: ast.expr) -> Value:
    if isinstance(node, ast.JoinedStr):
        return texts.join([_text(frame, part) for part in node.values])
    if not isinstance(node, ast.FormattedValue):
        return evaluate(frame, node)
    value, conversion = evaluate(frame, node.value), chr(node.conversion) if node.conversion > 0 else None
    specification = evaluate(frame, node.format_spec) if node.format_spec else ""
    return texts.formatted(frame.context, value, conversion, specification)
