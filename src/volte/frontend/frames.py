"""One activation of a function: its variables, and how far its `break`s and `return`s have got."""

from __future__ import annotations

import ast
import builtins
import types
from collections.abc import Iterable
from dataclasses import dataclass, field

from volte.errors import CompileError, Location
from volte.frontend.context import Context
from volte.frontend.names import Names
from volte.frontend.source import Definition, is_library
from volte.frontend.values import UNBOUND, Cell, MaybeUnbound, Value, usable
from volte.ir.values import now
from volte.signature import MISSING, Source


class Frame:
    def __init__(
        self,
        context: Context,
        function: types.FunctionType,
        name: str,
        names: Names,
        variables: Iterable[str],
        parent: Frame | None,
    ) -> None:
        self.context = context
        self.function = function
        """The Python function whose text holds this code, and whose globals and cells it sees."""
        self.name = name
        self.names = names
        self.parent = parent
        self.cells = {variable: Cell() for variable in variables}
        self.is_library = is_library(function.__code__.co_filename)
        self.caller = context.builder.location
        # Jumps are flags. Each implies those before it.
        self.skipping = Cell(False)
        self.leaving = Cell(False)
        self.returning = Cell(False)
        self.result = Cell()

    def locate(self, node: ast.stmt | ast.expr) -> None:
        """What is emitted next belongs to this node. The library's code belongs to its caller."""
        if not self.is_library:
            self.context.builder.location = Location(
                self.function.__code__.co_filename, node.lineno, self.name, self.caller
            )

    def _cell(self, name: str) -> Cell | None:
        frame: Frame | None = self
        while frame is not None and name not in frame.names.globals:
            if name in frame.cells:
                return frame.cells[name]
            frame = frame.parent
        return None

    def load(self, name: str) -> Value:
        context, cell = self.context, self.cells.get(name) or self._cell(name)
        value = self._load_outer(name) if cell is None else usable(cell.content)
        if value is MISSING:
            context.fail(NameError, f"name '{name}' is not defined")
        if value is UNBOUND or isinstance(value, MaybeUnbound):
            message = f"cannot access local variable '{name}' where it is not associated with a value"
            if value is UNBOUND:
                context.fail(UnboundLocalError, message)
            context.check(value.bound, UnboundLocalError, message)
            value = value.value
        return context.narrowed(value) if context.unites else value

    def _load_outer(self, name: str) -> Value:
        function = self.function
        read = Source.read if self.is_library else self.context.capture
        if name in function.__code__.co_freevars and function.__closure__:
            return read(Source(function.__closure__[function.__code__.co_freevars.index(name)], name))
        value = read(Source(function.__globals__, name))
        return getattr(builtins, name, MISSING) if value is MISSING else value

    def store(self, name: str, value: Value) -> None:
        if (cell := self._cell(name)) is None:
            raise CompileError(
                f"compiled code cannot rebind `{name}`, which lives outside it",
                "return the new value instead",
            )
        self.context.set(cell, value)

    def dead(self, node: ast.AST) -> set[Cell]:
        live = self.names.live(node)
        return {cell for name, cell in self.cells.items() if name not in live}


@dataclass(frozen=True, eq=False)
class Closure:
    """A function that compiled code has defined."""

    definition: Definition
    frame: Frame
    defaults: dict[str, Value]
    born: int = field(default_factory=now)
