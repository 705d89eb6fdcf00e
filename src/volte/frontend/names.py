"""Which names a function binds, and which are still needed after each statement.

Only live variables are merged where paths meet. That keeps temporaries out of loops' carries.
"""

from __future__ import annotations

import ast
import functools
from collections.abc import Iterator, Sequence

from volte.frontend.source import Definition

_SCOPES = (ast.FunctionDef, ast.Lambda)


def own_nodes(node: ast.AST) -> Iterator[ast.AST]:
    """The node and those below it, without what nested functions hold and comprehensions bind."""
    pending = [node]
    while pending:
        node = pending.pop()
        yield node
        if isinstance(node, ast.comprehension):
            pending += [node.iter, *node.ifs]
        elif not isinstance(node, _SCOPES):
            pending.extend(ast.iter_child_nodes(node))


@functools.lru_cache(maxsize=4096)
def assigned(node: ast.AST) -> tuple[str, ...]:
    names = []
    for inner in own_nodes(node):
        if isinstance(inner, ast.Name) and not isinstance(inner.ctx, ast.Load):
            names.append(inner.id)
        elif isinstance(inner, ast.FunctionDef):
            names.append(inner.name)
        elif isinstance(inner, ast.alias):
            names.append(inner.asname or inner.name.partition(".")[0])
    return tuple(dict.fromkeys(names))


@functools.lru_cache(maxsize=4096)
def contains(node: ast.AST, kind: type) -> bool:
    return any(isinstance(inner, kind) for inner in own_nodes(node))


def _read(node: ast.AST) -> frozenset[str]:
    names = {
        inner.id
        for inner in ast.walk(node)
        if isinstance(inner, ast.Name) and not isinstance(inner.ctx, ast.Store)
    }
    if isinstance(node, ast.AugAssign) and isinstance(node.target, ast.Name):
        names.add(node.target.id)
    return frozenset(names)


def _is_eager_call(node: ast.AST) -> bool:
    if not (
        isinstance(node, ast.Call) and len(node.args) == 1 and isinstance(node.args[0], ast.GeneratorExp)
    ):
        return False
    return getattr(node.func, "id", "") in ("sum", "min", "max", "any", "all", "list", "tuple")


def resizes(loop: ast.For, any_list: bool) -> bool:
    """Whether the body calls a method that changes the length of any list, or of the one looped over."""
    return any(
        isinstance(node, ast.Attribute)
        and node.attr in ("append", "extend", "insert", "pop", "remove")
        and (any_list or ast.dump(node.value) == ast.dump(loop.iter))
        for node in own_nodes(loop)
    )


def only_appends(loop: ast.While) -> bool:
    """Whether the body fills a list, and takes nothing out of one."""
    methods = {node.attr for node in own_nodes(loop) if isinstance(node, ast.Attribute)}
    return "append" in methods and not any("pop" in name for name in methods)


def always_leaves(statements: Sequence[ast.stmt]) -> bool:
    last = statements[-1] if statements else None
    if isinstance(last, ast.If):
        return always_leaves(last.body) and always_leaves(last.orelse)
    return isinstance(last, ast.Return | ast.Break | ast.Continue)


class Names:
    def __init__(self, definition: Definition) -> None:
        body: Sequence[ast.AST] = [definition.body] if isinstance(definition, ast.Lambda) else definition.body
        nodes = [node for statement in body for node in own_nodes(statement)]
        self.is_generator = any(isinstance(node, ast.Yield | ast.YieldFrom | ast.Await) for node in nodes)
        self.globals = {name for node in nodes if isinstance(node, ast.Global) for name in node.names}
        outer = {
            name for node in nodes if isinstance(node, ast.Nonlocal) for name in node.names
        } | self.globals
        parameters = [node.arg for node in ast.iter_child_nodes(definition.args) if isinstance(node, ast.arg)]
        names = [*parameters, *(name for statement in body for name in assigned(statement))]
        self.locals = [name for name in dict.fromkeys(names) if name not in outer]
        # A nested function may read a variable at any time.
        # So may a generator, unless it is used up where it is written.
        eager = {
            argument for node in nodes if _is_eager_call(node) for argument in ast.iter_child_nodes(node)
        }
        late = (
            node for node in nodes if isinstance(node, (*_SCOPES, ast.GeneratorExp)) and node not in eager
        )
        nested = (inner for node in late for inner in ast.walk(node))
        self._shared = frozenset(node.id for node in nested if isinstance(node, ast.Name))
        if "super" in {node.id for node in nodes if isinstance(node, ast.Name)}:
            self._shared |= set(parameters[:1])
        self._body = [statement for statement in body if isinstance(statement, ast.stmt)]

    def live(self, node: ast.AST) -> frozenset[str]:
        """What may be read after a statement; or, given a loop's target or test, after any of its iterations."""
        return self._live[node] | self._shared

    @functools.cached_property
    def _live(self) -> dict[ast.AST, frozenset[str]]:
        found: dict[ast.AST, frozenset[str]] = {}
        _block(self._body, frozenset(), frozenset(), found)
        return found


def _block(
    statements: Sequence[ast.stmt],
    live: frozenset[str],
    jump: frozenset[str],
    found: dict[ast.AST, frozenset[str]] | None,
) -> frozenset[str]:
    """The names live before the statements, given those live after them and after a `break` or `continue`."""
    for statement in reversed(statements):
        if found is not None:
            found[statement] = live | jump
        match statement:
            case ast.If():
                sides = _block(statement.body, live, jump, found) | _block(
                    statement.orelse, live, jump, found
                )
                live = sides | _read(statement.test)
            case ast.For() | ast.While():
                head = live | _block(statement.orelse, live, jump, found)
                # What an iteration needs from the one before does not depend on what follows the loop.
                needed = _block(statement.body, frozenset(), frozenset(), None)
                if isinstance(statement, ast.While):
                    head |= _read(statement.test) | needed
                else:
                    head |= _read(statement.target) | (needed - set(assigned(statement.target)))
                if found is not None:
                    found[statement.target if isinstance(statement, ast.For) else statement.test] = head
                    _block(statement.body, head, head, found)
                live = head | _read(statement.iter) if isinstance(statement, ast.For) else head
            case ast.With():
                live = _block(statement.body, live, jump, found).union(*map(_read, statement.items))
            case ast.Break() | ast.Continue():
                live = jump
            case ast.Return():
                live = _read(statement)
            case ast.Assign():
                certain = {name for target in statement.targets for name in assigned(target)}
                live = (live - certain) | _read(statement)
            case _:
                live = live | _read(statement)
    return live


@functools.lru_cache(maxsize=4096)
def names_of(definition: Definition) -> Names:
    return Names(definition)
