"""Executes statements. `break`, `continue` and `return` set flags that guard whatever follows them."""

from __future__ import annotations

import ast
import collections
import contextlib
import importlib
import inspect
import math
from collections.abc import Callable, Sequence
from typing import NoReturn

import numpy as np

from volte.errors import CompileError, Failure
from volte.frontend import (
    control,
    expressions,
    heaps,
    iteration,
    keyed,
    lists,
    names,
    operators,
    outlining,
    registry,
    texts,
    unions,
)
from volte.frontend.context import Context, Path, Raised
from volte.frontend.expressions import assign, condition, evaluate
from volte.frontend.frames import Frame
from volte.frontend.iteration import Iteration, Stream
from volte.frontend.values import (
    UNBOUND,
    Cell,
    Either,
    NeedsUnrolling,
    Number,
    Shared,
    Value,
    number,
    python_type,
)
from volte.ir.index import Index
from volte.ir.nodes import FOREVER, Loop, Schedule
from volte.ir.types import Operand
from volte.ir.values import FALSE, now

SHORT_LOOP = 8
MOST_EAGERLY_UNROLLED = 32

REMEDIES: dict[type, str] = {
    ast.Try: "test for the condition with `if`, or catch the exception around the call",
    ast.With: "do that before or after the call, and pass the data as arrays",
    ast.Match: "use no mapping patterns, and bind no names in alternatives",
    ast.ClassDef: "define the class outside the function",
}


def run_block(frame: Frame, statements: Sequence[ast.stmt]) -> None:
    position = 0
    while position < len(statements) and frame.skipping.content is not True:
        if frame.skipping.content is False:
            position = _run_until_jump(frame, statements, position)
            continue
        # One guard after another rather than one inside another, so that the nesting stays shallow.
        rest = statements[position:]
        length = next((k + 1 for k, statement in enumerate(rest) if _may_jump(statement)), len(rest))
        _unless_set(
            frame, frame.skipping, lambda: run_block(frame, rest[:length]), frame.dead(rest[length - 1])
        )
        position += length


def _may_jump(statement: ast.stmt) -> bool:
    return any(names.contains(statement, kind) for kind in (ast.Return, ast.Break, ast.Continue))


def _run_until_jump(frame: Frame, statements: Sequence[ast.stmt], position: int) -> int:
    """Run one statement, or all that remain if they can go inside it. Gives the position reached."""
    statement, context = statements[position], frame.context
    frame.locate(statement)
    try:
        if not isinstance(statement, ast.If):
            _run(frame, statement)
            return position + 1
        sides = [statement.body, statement.orelse]
        leaves = list(map(names.always_leaves, sides))
        test, end = condition(frame, statement.test), position + 1
        if any(leaves) and context.decide(test) is None and len(context.paths) < 24:
            # What follows `if ...: return` is its `else`. No flag is tested, and the condition is known there.
            sides = [
                side if left else [*side, *statements[end:]] for side, left in zip(sides, leaves, strict=True)
            ]
            end = len(statements)
        control.branch(
            context,
            test,
            lambda: run_block(frame, sides[0]),
            lambda: run_block(frame, sides[1]),
            frame.dead(statements[end - 1]),
        )
        return end
    except CompileError as error:
        error._locate(context.builder.location)
        raise


def _unless_set(frame: Frame, flag: Cell, run: Callable[[], None], dead: set[Cell]) -> None:
    context = frame.context

    def go_on() -> None:
        flags = [frame.skipping, frame.leaving, frame.returning]
        for implied in flags[flags.index(flag) :]:
            context.set(implied, False)
        run()

    control.branch(
        context, operators.truth(context, flag.content), lambda: context.set(flag, True), go_on, dead
    )


def _run(frame: Frame, node: ast.stmt) -> None:
    context = frame.context
    match node:
        case ast.Assign():
            value = evaluate(frame, node.value)
            for target in node.targets:
                assign(frame, target, value)
        case ast.AugAssign():
            _augment(frame, node)
        case ast.AnnAssign():
            if node.value is not None:
                assign(frame, node.target, evaluate(frame, node.value))
        case ast.Expr():
            (expressions.call if isinstance(node.value, ast.Call) else evaluate)(frame, node.value)  # type: ignore[arg-type]
        case ast.Return():
            context.set(frame.result, node.value and evaluate(frame, node.value))
            _jump(frame, frame.leaving, frame.returning)
        case ast.Break():
            _jump(frame, frame.leaving)
        case ast.Continue():
            _jump(frame)
        case ast.For():
            _for(frame, node)
        case ast.While():
            _while(frame, node)
        case ast.FunctionDef():
            decorators = [evaluate(frame, decorator) for decorator in node.decorator_list]
            function = expressions.closure(frame, node)
            for decorator in reversed(decorators):
                function = context.call(decorator, function)
            frame.store(node.name, function)
        case ast.Raise(exc=ast.expr() as exception):
            called = exception if isinstance(exception, ast.Call) else ast.Call(exception, [], [])
            _raise(
                frame,
                evaluate(frame, called.func),
                called.args + [keyword.value for keyword in called.keywords],
            )
        case ast.Assert():
            if __debug__:
                message = [node.msg] if node.msg else []
                control.branch(
                    context,
                    condition(frame, node.test),
                    lambda: None,
                    lambda: _raise(frame, AssertionError, message),
                )
        case ast.With() if all(_silences_warnings(frame, item) for item in node.items):
            run_block(frame, node.body)
        case ast.Delete() if all(isinstance(target, ast.Name | ast.Subscript) for target in node.targets):
            for target in node.targets:
                if isinstance(target, ast.Subscript):
                    operators.delete_item(
                        context, evaluate(frame, target.value), evaluate(frame, target.slice)
                    )
                else:
                    evaluate(frame, target)
                    assign(frame, target, UNBOUND)
        case ast.Import() | ast.ImportFrom(level=0):
            _import(frame, node)
        case ast.Pass() | ast.Global() | ast.Nonlocal():
            pass
        case _:
            raise CompileError(
                f"this `{ast.unparse(node).split()[0].rstrip(':')}` statement cannot be compiled",
                REMEDIES.get(type(node), "move it out of the compiled function"),
            )


def _jump(frame: Frame, *flags: Cell) -> None:
    for flag in (frame.skipping, *flags):
        frame.context.set(flag, True)


def _augment(frame: Frame, node: ast.AugAssign) -> None:
    context, target = frame.context, node.target

    def combine(old: Value) -> Value:
        value = evaluate(frame, node.value)
        frame.locate(node)
        products = expressions.products(frame, node.op, target, node.value)
        return operators.operate_in_place(context, expressions.OPERATORS[type(node.op)], old, value, products)

    if isinstance(target, ast.Name):
        frame.store(target.id, combine(frame.load(target.id)))
        return
    holder = evaluate(frame, target.value)
    key = evaluate(frame, target.slice) if isinstance(target, ast.Subscript) else target.attr
    get, put = (
        (operators.get_item, operators.set_item)
        if isinstance(target, ast.Subscript)
        else (operators.get_attribute, operators.set_attribute)
    )
    old = get(context, holder, key)
    new = combine(old)
    # An array that was updated in place is already where it belongs, even in the caller's dict or object.
    if new is not old or not _only_stores(context, holder, target):
        put(context, holder, key, new)


def _only_stores(context: Context, holder: Value, target: ast.expr) -> bool:
    """Whether reading this item or attribute gives what is stored, and assigning to it does no more than store."""
    if isinstance(holder, Either):
        return all(_only_stores(context, option, target) for option in holder.options)
    kind = python_type(holder)
    if not isinstance(target, ast.Attribute):
        return kind in (list, dict)
    member = inspect.getattr_static(kind, target.attr, None)
    return not (
        isinstance(holder, tuple)
        or operators.is_numeric(holder)
        or (inspect.isdatadescriptor(member) and not inspect.ismemberdescriptor(member))
        or operators.special_method(context, holder, "__setattr__")
    )


def _raise(frame: Frame, error: Value, arguments: Sequence[ast.expr]) -> NoReturn:
    messages = expressions.spread(frame, arguments)
    if not (isinstance(error, type) and issubclass(error, BaseException)) or len(messages) > 1:
        raise CompileError(
            "compiled code can raise an exception class with at most a message",
            'write `raise ValueError(f"...")`',
        )
    messages = tuple(texts.formatted(frame.context, message, "s") for message in messages)
    message = messages[0] if messages else ""
    if isinstance(message, str):
        frame.context.fail(error, message)
    if not all(isinstance(value, Number) for value in message.numbers):
        raise CompileError(
            "the message of an exception can hold real numbers and shapes only", "`print` the rest"
        )
    failure = Failure(error, message.template)
    frame.context.builder.check(FALSE, failure, *(value.operand for value in message.numbers))
    raise Raised(failure)


def _silences_warnings(frame: Frame, item: ast.withitem) -> bool:
    call = item.context_expr
    if item.optional_vars or not isinstance(call, ast.Call) or evaluate(frame, call.func) is not np.errstate:
        return False
    return all(evaluate(frame, keyword.value) in ("ignore", "warn") for keyword in call.keywords)


def _import(frame: Frame, node: ast.Import | ast.ImportFrom) -> None:
    for alias in node.names:
        if isinstance(node, ast.ImportFrom):
            value = operators.get_attribute(
                frame.context, importlib.import_module(node.module or ""), alias.name
            )
        else:
            module = importlib.import_module(alias.name)
            value = module if alias.asname else importlib.import_module(alias.name.partition(".")[0])
        frame.store(alias.asname or alias.name.partition(".")[0], value)


# Loops


def _for(frame: Frame, node: ast.For) -> None:
    _loop_over(frame, node, expressions.looped_over(frame, node.iter))
    _finish_loop(frame, node)


def _loop_over(frame: Frame, node: ast.For, source: Value) -> None:
    if isinstance(source, Either):
        unions.each(frame.context, source, lambda option: _loop_over(frame, node, option))
    elif isinstance(source, Stream):
        _follow_stream(frame, node, source)
    elif python_type(source) is list and names.resizes(node, any_list=isinstance(source, Shared)):
        _follow_list(frame, node, source)
    elif issubclass(python_type(source), dict | set | collections.deque | keyed.View):
        context = frame.context
        measure = registry.METHODS.get((python_type(source), keyed.EXTENT), len)
        size = context.call(measure, source)
        _count_through(frame, node, iteration.iterate(context, source))

        def check_size() -> None:
            is_same = operators.truth(
                context, operators.operate(context, "eq", (size, context.call(measure, source)))
            )
            context.check(is_same, RuntimeError, "the container changed size during iteration")

        _unless_set(frame, frame.leaving, check_size, frame.dead(node.target))
    else:
        _count_through(frame, node, iteration.iterate(frame.context, source))


def _count_through(frame: Frame, node: ast.For, items: Iteration, first: int = 0) -> None:
    """The iterations from `first` on: as a loop if that can be compiled, and else written out as far as needed."""
    context = frame.context
    count = iteration.known_count(context, items)
    if count is not None and (
        not items.uniform or (count <= SHORT_LOOP and count * context.unrolled <= MOST_EAGERLY_UNROLLED)
    ):
        _unroll(frame, node, items, range(first, count))
        return
    expected = context.example(items.count) if count is None and context.specialises else count
    copies = math.inf if expected is None else expected * context.unrolled
    can_unroll = copies <= (iteration.MOST_LISTED if count is None else iteration.MOST_UNROLLED)
    can_unroll &= not context.unites or copies <= iteration.MOST_LISTED
    # The library counts on its short lists, such as those of axes, having known lengths.
    is_short = frame.is_library and count is not None and count <= SHORT_LOOP
    grows = not can_unroll or (copies > iteration.MOST_LISTED and not context.specialises and not is_short)
    outer, context.may_unroll = context.may_unroll, context.may_unroll or not grows
    try:
        _keep_loop(frame, node, items, first, strict=True, grows=grows)
        return
    except NeedsUnrolling:
        frame.locate(node)
    finally:
        context.may_unroll = outer
    if not first and context.require(items.count - 1):
        # Often only the first iteration differs: a sum of arrays starts as 0, or a variable as None.
        _unroll(frame, node, items, range(1))
        _unless_set(
            frame, frame.leaving, lambda: _count_through(frame, node, items, 1), frame.dead(node.target)
        )
    elif can_unroll:
        _unroll(frame, node, items, range(first, iteration.specialised_count(context, items) or 0))
    else:
        _keep_loop(frame, node, items, first, strict=False)


def _follow_stream(frame: Frame, node: ast.For, stream: Stream) -> None:
    context = frame.context

    def take(item: Value) -> Value:
        for flag in (frame.leaving, frame.returning):
            context.set(flag, False)
        _iteration(frame, node, lambda: item)
        for cell in frame.dead(node.target):
            context.set(cell, UNBOUND)
        return frame.leaving.content

    iteration.use_up(context, stream)
    stream.run(take)


def _follow_list(frame: Frame, node: ast.For, items: Value) -> None:
    """As Python does, this looks at the length again before each item."""
    context = frame.context

    def has_more(index: Index) -> Operand:
        return context.builder.apply("less", index, lists.length(items.items))

    _repeat(frame, node, node.target, has_more, lambda index: heaps.item(context, items, index))


def _iteration(frame: Frame, node: ast.For | ast.While, item: Callable[[], Value]) -> None:
    frame.locate(node)
    if now() > frame.context.program.deadline:
        raise outlining.OverBudget
    if isinstance(node, ast.For):
        assign(frame, node.target, item())
    run_block(frame, node.body)
    frame.context.set(frame.skipping, False)


def _unroll(frame: Frame, node: ast.For, items: Iteration, indices: range) -> None:
    with frame.context.unrolling(len(indices)):
        for index in indices:
            _unless_set(
                frame,
                frame.leaving,
                lambda: _iteration(frame, node, lambda: items.item(Index(index))),
                frame.dead(node.target),
            )


def _keep_loop(
    frame: Frame, node: ast.For, items: Iteration, first: int, strict: bool, grows: bool = True
) -> None:
    def body(index: Index) -> Operand:
        _iteration(frame, node, lambda: items.item(index + first))
        return _staying(frame)

    _loop(frame, node, node.target, items.count - first, body, strict, grows)
    if items.is_parallel:
        loop = next(op for op in reversed(frame.context.builder.current.ops) if isinstance(op, Loop))
        loop.schedule = Schedule(promised=True)


def _repeat(
    frame: Frame,
    node: ast.For | ast.While,
    head: ast.expr,
    test: Callable[[Index], Operand],
    item: Callable[[Index], Value],
    first: int = 0,
) -> None:
    context = frame.context

    def body(index: Index) -> Operand:
        def iterate() -> Value:
            _iteration(frame, node, lambda: item(index))
            return number(_staying(frame), weak=True)

        frame.locate(node)
        return operators.truth(
            context, control.branch(context, test(index), iterate, lambda: False, frame.dead(head))
        )

    try:
        _loop(frame, node, head, FOREVER, lambda index: body(index + first), strict=not first)
    except NeedsUnrolling:
        if first:
            raise

        def peel() -> None:
            _iteration(frame, node, lambda: item(Index(0)))
            _unless_set(
                frame, frame.leaving, lambda: _repeat(frame, node, head, test, item, 1), frame.dead(head)
            )

        # As with `for`, the first iteration may be the only one that differs.
        frame.locate(node)
        control.branch(context, test(Index(0)), peel, lambda: None, frame.dead(head))


def _while(frame: Frame, node: ast.While) -> None:
    context = frame.context
    may_write_out = context.specialises and not frame.is_library and names.only_appends(node)
    if not (may_write_out and _written_out(frame, node)):
        _unless_set(frame, frame.leaving, lambda: _keep_while(frame, node), frame.dead(node.test))
    _finish_loop(frame, node)


def _written_out(frame: Frame, node: ast.While) -> bool:
    """Runs the iterations that the arguments' sizes decide on, and says whether those were all.

    The lists that such a loop fills, like the levels of a multigrid, then have known lengths.
    """
    context = frame.context
    for _ in range(MOST_EAGERLY_UNROLLED // context.unrolled):
        frame.locate(node)
        holds = None
        if frame.leaving.content is False and not isinstance(node.test, ast.Constant):
            # On a path that is thrown away, since the test may have effects.
            with context.following(Path(context.builder.scope())), contextlib.suppress(Raised):
                holds = context.decide(condition(frame, node.test))
        if holds is None:
            break
        condition(frame, node.test)
        if not holds:
            return True
        _iteration(frame, node, lambda: None)
    return False


def _keep_while(frame: Frame, node: ast.While) -> None:
    context = frame.context
    _repeat(frame, node, node.test, lambda _: condition(frame, node.test), lambda _: None)
    if isinstance(node.test, ast.Constant) and node.test.value:
        context.set(frame.leaving, True)
        if not names.contains(node, ast.Break):
            context.set(frame.returning, True)


def _staying(frame: Frame) -> Operand:
    return frame.context.builder.apply("invert", operators.truth(frame.context, frame.leaving.content))


def _loop(
    frame: Frame,
    node: ast.stmt,
    head: ast.expr,
    count: Index,
    body: Callable[[Index], Operand],
    strict: bool,
    grows: bool = True,
) -> None:
    dead = frame.dead(head)
    changing = [
        frame.cells[name]
        for name in names.assigned(node)
        if name in frame.cells and frame.cells[name] not in dead
    ]
    jumps = (
        [frame.leaving, frame.returning]
        if names.contains(node, ast.Return)
        else [frame.leaving] * names.contains(node, ast.Break)
    )

    def from_the_top(index: Index) -> Operand:
        for flag in jumps:
            frame.context.set(flag, False)
        return body(index)

    control.loop(frame.context, count, from_the_top, changing + jumps, dead, strict, grows, node)


def _finish_loop(frame: Frame, node: ast.For | ast.While) -> None:
    context = frame.context

    def end_break() -> None:
        for flag in (frame.skipping, frame.leaving):
            context.set(flag, frame.returning.content)

    def run_else() -> None:
        for flag in (frame.leaving, frame.returning):
            context.set(flag, False)
        run_block(frame, node.orelse)

    if node.orelse:
        control.branch(
            context, operators.truth(context, frame.leaving.content), end_break, run_else, frame.dead(node)
        )
    else:
        end_break()
