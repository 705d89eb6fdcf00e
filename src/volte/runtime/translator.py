"""Turns modules written in the dialect of `volte.runtime.dialect` into LLVM text.

    def grow(block: Block) -> int:          %v1 = load i64, ptr %block.variable
        return block.capacity + 1           ... inttoptr, getelementptr, load ...
                                            %v5 = add i64 %v4, 1

Every value is an `i64` and every variable a stack slot. The input is only ever the runtime's own
source, so anything outside the dialect is a plain internal error.
"""

from __future__ import annotations

import ast
import inspect
import itertools
from collections.abc import Iterable
from types import FunctionType, ModuleType
from typing import Any

from volte.runtime.dialect import PAUSES, CInt, External, Field, Primitive, Record, Static, pause
from volte.runtime.processor import host_processor

_ARITHMETIC: dict[type, str] = {
    ast.Add: "add",
    ast.Sub: "sub",
    ast.Mult: "mul",
    ast.FloorDiv: "sdiv",
    ast.Mod: "srem",
    ast.LShift: "shl",
    ast.RShift: "ashr",
    ast.BitAnd: "and",
    ast.BitOr: "or",
}
_COMPARISONS: dict[type, str] = {
    ast.Eq: "eq",
    ast.NotEq: "ne",
    ast.Lt: "slt",
    ast.LtE: "sle",
    ast.Gt: "sgt",
    ast.GtE: "sge",
}
_BUILTINS = {
    "abs": Primitive("{out} = call i64 @llvm.abs.i64(i64 {0}, i1 false)"),
    "min": Primitive("{out} = call i64 @llvm.smin.i64(i64 {0}, i64 {1})"),
    "max": Primitive("{out} = call i64 @llvm.smax.i64(i64 {0}, i64 {1})"),
}
# Wide enough that no static shares a pair of cache lines, which processors fetch together.
_STATIC_ALIGNMENT = 128


def translate(modules: Iterable[ModuleType], architecture: str | None = None) -> str:
    """One LLVM module with all the functions of these modules, whose names must be distinct."""
    declarations: dict[str, str] = {}
    functions = [
        _Function(node, vars(module) | _BUILTINS, declarations).text()
        for module in modules
        for node in ast.parse(inspect.getsource(module)).body
        if isinstance(node, ast.FunctionDef)
    ]
    text = "\n".join([*declarations.values(), *functions])
    return text.replace(pause.template, PAUSES[architecture or host_processor().architecture])


class _Function:
    def __init__(self, node: ast.FunctionDef, scope: dict[str, Any], declarations: dict[str, str]) -> None:
        self.node = node
        self.scope = scope
        self.declarations = declarations
        self.variables: dict[str, type[Record] | None] = {}
        self.lines: list[str] = []
        self.numbers = itertools.count()
        self.loops: list[tuple[str, str]] = []
        """Where `continue` and `break` go."""

    def text(self) -> str:
        parameters = self.node.args.args
        for parameter in parameters:
            assert isinstance(parameter.annotation, ast.Name)
            self.variables[parameter.arg] = Record.TYPES.get(parameter.annotation.id)
            self.lines.append(f"store i64 %{parameter.arg}.given, ptr %{parameter.arg}.variable")
        self.statements(self.node.body)
        linkage = "" if self.node.name.startswith("volte_") else "internal "
        listed = ", ".join(f"i64 %{parameter.arg}.given" for parameter in parameters)
        slots = [f"%{name}.variable = alloca i64" for name in self.variables]
        heading = f"define {linkage}i64 @{self.node.name}({listed}) nounwind {{"
        return "\n".join([heading, *slots, *self.lines, "ret i64 0", "}"])

    def emit(self, instruction: str) -> str:
        name = f"%v{next(self.numbers)}"
        self.lines.append(f"{name} = {instruction}")
        return name

    def labels(self, count: int) -> list[str]:
        return [f"b{next(self.numbers)}" for _ in range(count)]

    def end_block(self, terminator: str, following: str | None = None) -> None:
        self.lines += [terminator, f"{following or self.labels(1)[0]}:"]

    def unsupported(self, node: ast.AST) -> Exception:
        return NotImplementedError(f"`{ast.unparse(node)}` in {self.node.name} is outside the dialect")

    def statements(self, nodes: list[ast.stmt]) -> None:
        for node in nodes:
            self.statement(node)

    def statement(self, node: ast.stmt) -> None:
        match node:
            case ast.Expr(ast.Constant()):
                pass
            case ast.Expr(value):
                self.value(value)
            case ast.Assign([target], value):
                word = self.value(value)
                if isinstance(target, ast.Name):
                    self.variables.setdefault(target.id, self.record_type(value))
                self.lines.append(f"store i64 {word}, ptr {self.place(target)}")
            case ast.AugAssign(target, operator, value):
                self.statement(ast.Assign([target], ast.BinOp(target, operator, value)))
            case ast.Return(value):
                self.end_block(f"ret i64 {self.value(value) if value else 0}")
            case ast.If(test, body, otherwise):
                yes, no, after = self.labels(3)
                self.branch(test, yes, no, following=yes)
                self.statements(body)
                self.end_block(f"br label %{after}", no)
                self.statements(otherwise)
                self.end_block(f"br label %{after}", after)
            case ast.While(test, body, []):
                self.loop(test, body, [])
            case ast.For(ast.Name() as index, ast.Call(ast.Name("range"), [*start, stop]), body, []):
                (first,) = start or [ast.Constant(0)]
                limit = ast.Name(f"{index.id}.limit")
                self.statements([ast.Assign([index], first), ast.Assign([limit], stop)])
                step = ast.AugAssign(index, ast.Add(), ast.Constant(1))
                self.loop(ast.Compare(index, [ast.Lt()], [limit]), body, [step])
            case ast.Continue():
                self.end_block(f"br label %{self.loops[-1][0]}")
            case ast.Break():
                self.end_block(f"br label %{self.loops[-1][1]}")
            case _:
                raise self.unsupported(node)

    def loop(self, test: ast.expr, body: list[ast.stmt], step: list[ast.stmt]) -> None:
        head, inside, again, after = self.labels(4)
        self.end_block(f"br label %{head}", head)
        self.branch(test, inside, after, following=inside)
        self.loops.append((again, after))
        self.statements(body)
        self.loops.pop()
        self.end_block(f"br label %{again}", again)
        self.statements(step)
        self.end_block(f"br label %{head}", after)

    def branch(self, test: ast.expr, yes: str, no: str, following: str) -> None:
        match test:
            case ast.UnaryOp(ast.Not(), operand):
                self.branch(operand, no, yes, following)
            case ast.BoolOp(operator, [*earlier, last]):
                for operand in earlier:
                    (undecided,) = self.labels(1)
                    targets = (undecided, no) if isinstance(operator, ast.And) else (yes, undecided)
                    self.branch(operand, *targets, following=undecided)
                self.branch(last, yes, no, following)
            case ast.Compare(left, [comparison], [right]):
                flag = self.emit(
                    f"icmp {_COMPARISONS[type(comparison)]} i64 {self.value(left)}, {self.value(right)}"
                )
                self.end_block(f"br i1 {flag}, label %{yes}, label %{no}", following)
            case ast.Compare():
                raise self.unsupported(test)
            case _:
                self.branch(ast.Compare(test, [ast.NotEq()], [ast.Constant(0)]), yes, no, following)

    def known(self, node: ast.expr) -> Any:
        """The Python object that a global name or a class's attribute stands for, or None."""
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name) if name not in self.variables:
                return self.scope[name]
            case ast.Attribute(owner, name) if isinstance(self.known(owner), type):
                return getattr(self.known(owner), name)
        return None

    def value(self, node: ast.expr) -> str:
        match self.known(node):
            case int(number):
                return str(int(number))
            case FunctionType(__name__=name):
                return f"ptrtoint (ptr @{name} to i64)"
            case Static(symbol, record):
                storage = f"[{record.BYTES} x i8] zeroinitializer, align {_STATIC_ALIGNMENT}"
                self.declarations[symbol] = f"@{symbol} = protected global {storage}"
                return f"ptrtoint (ptr @{symbol} to i64)"
        match node:
            case ast.Attribute(owner, "address"):
                return self.value(owner)
            case ast.Attribute() if self.field(node).inline:
                return self.emit(f"add i64 {self.value(node.value)}, {self.field(node).offset}")
            case ast.Name() | ast.Attribute() | ast.Subscript():
                return self.emit(f"load i64, ptr {self.place(node)}")
            case ast.BinOp(left, operator, right):
                return self.emit(f"{_ARITHMETIC[type(operator)]} i64 {self.value(left)}, {self.value(right)}")
            case ast.UnaryOp(ast.USub(), operand):
                return self.emit(f"sub i64 0, {self.value(operand)}")
            case ast.IfExp(test, first, second):
                chosen = ast.Name(f"chosen.{next(self.numbers)}")
                self.statement(ast.If(test, [ast.Assign([chosen], first)], [ast.Assign([chosen], second)]))
                return self.value(chosen)
            case ast.Compare() | ast.BoolOp() | ast.UnaryOp(ast.Not()):
                return self.value(ast.IfExp(node, ast.Constant(1), ast.Constant(0)))
            case ast.Call(function, arguments, []):
                return self.call(self.known(function), arguments)
        raise self.unsupported(node)

    def place(self, node: ast.expr) -> str:
        """A pointer to the variable, field or element."""
        match node:
            case ast.Name(name) if name in self.variables:
                return f"%{name}.variable"
            case ast.Attribute(record):
                element, index = "i8", str(self.field(node).offset)
            case ast.Subscript(record, position):
                element, index = "i64", self.value(position)
            case _:
                raise self.unsupported(node)
        start = self.emit(f"inttoptr i64 {self.value(record)} to ptr")
        return self.emit(f"getelementptr {element}, ptr {start}, i64 {index}")

    def field(self, node: ast.Attribute) -> Field:
        record = self.record_type(node.value)
        if record is None:
            raise self.unsupported(node)
        return record.FIELDS[node.attr]

    def record_type(self, node: ast.expr) -> type[Record] | None:
        match self.known(node):
            case Static(_, record):
                return record
            case int():
                return None
        match node:
            case ast.Name(name):
                return self.variables.get(name)
            case ast.Attribute(_, name) if name != "address":
                return Record.TYPES.get(self.field(node).annotation)
            case ast.Call(function):
                match self.known(function):
                    case FunctionType(__annotations__=annotations):
                        return Record.TYPES.get(annotations["return"])
                    case External(_, returned) | (type() as returned):
                        return Record.TYPES.get(returned.__name__)
        return None

    def call(self, callee: Any, arguments: list[ast.expr]) -> str:
        if isinstance(callee, Primitive):
            first = [self.place(arguments[0])] if callee.takes_place else []
            operands = first + [self.value(argument) for argument in arguments[len(first) :]]
            out = f"%v{next(self.numbers)}"
            self.lines.append(callee.template.format(*operands, out=out))
            return out
        words = [self.value(argument) for argument in arguments]
        if isinstance(callee, type):
            return words[0]
        if isinstance(callee, External):
            return self.call_external(callee, words)
        return self.emit(f"call i64 @{callee.__name__}({', '.join(f'i64 {word}' for word in words)})")

    def call_external(self, callee: External[Any], words: list[str]) -> str:
        taken = "double" if callee.takes_doubles else "i64"
        returned = "i32" if callee.returns is CInt else "i64"
        if callee.takes_doubles:
            words = [self.emit(f"bitcast i64 {word} to double") for word in words]
        heading = f"{returned} @{callee.symbol}"
        self.declarations[callee.symbol] = f"declare {heading}({', '.join([taken] * len(words))})"
        result = self.emit(f"call {heading}({', '.join(f'{taken} {word}' for word in words)})")
        return self.emit(f"sext i32 {result} to i64") if callee.returns is CInt else result
