"""The IR as text, for people to read."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping

from volte.ir import nodes
from volte.ir.index import Index
from volte.ir.nodes import Function, Op, Region
from volte.ir.programs import subroutines
from volte.ir.types import ArrayType, Operand, RecordType, StackType, TapeType, TokenType, Type
from volte.ir.values import Var


def text(code: Function | Region) -> str:
    """With all that it calls."""
    name, region = (code.name, code.body) if isinstance(code, Function) else ("region", code)
    callees = {callee: f"{callee.name}.{k}" for k, callee in enumerate(subroutines(region))}
    definitions = {f"function {name}": region} | {
        f"subroutine {name}": sub.body for sub, name in callees.items()
    }
    return "\n".join(_definition(*entry, callees) for entry in definitions.items())


def _definition(title: str, region: Region, callees: Mapping[nodes.Subroutine, str]) -> str:
    printer = _Printer(callees)
    heading = f"{title}({printer.declare(region.parameters)})"
    return "\n".join((heading, *printer.region(region, "  "))) + "\n"


class _Printer:
    def __init__(self, callees: Mapping[nodes.Subroutine, str]) -> None:
        self._callees = callees
        self._names: dict[Var, str] = {}

    def name(self, var: Var) -> str:
        return self._names.setdefault(var, f"%{len(self._names)}")

    def operand(self, operand: Operand) -> str:
        if isinstance(operand, Index):
            return operand.text(self.name)
        return self.name(operand) if isinstance(operand, Var) else repr(operand)

    def operands(self, operands: Iterable[Operand]) -> str:
        return ", ".join(map(self.operand, operands))

    def type(self, type: Type | None) -> str:
        match type:
            case ArrayType():
                return f"{type.element}[{self.operands(type.shape)}]"
            case TapeType():
                return "tape"
            case TokenType():
                return "token"
            case StackType():
                return f"stack of {self.type(type.item)}"
            case RecordType():
                return f"record of {type.fields}"
        return "arrays" if type is None else repr(type)

    def declare(self, variables: Iterable[Var]) -> str:
        return ", ".join(f"{self.name(var)}: {self.type(var.type)}" for var in variables)

    def region(self, region: Region, indent: str) -> Iterator[str]:
        for op in region.ops:
            results = f"{self.declare(op.results)} = " if op.results else ""
            line = f"  # line {op.location.line}" if op.location and op.regions else ""
            yield f"{indent}{results}{self.heading(op)}{line}"
            for number, inner in enumerate(op.regions):
                if number:
                    yield f"{indent}else"
                yield from self.region(inner, indent + "  ")
        yield f"{indent}yield {self.operands(region.results)}".rstrip()

    def heading(self, op: Op) -> str:
        match op:
            case nodes.Apply():
                return f"{op.name} {self.operands(op.operands)}"
            case nodes.Check():
                return f"check {self.operand(op.condition)} else {op.failure.error.__name__}"
            case nodes.Read():
                return f"read {self.name(op.array)}[{self.operands(op.indices)}]"
            case nodes.Update():
                sign = f"{op.operator}=" if isinstance(op, nodes.Accumulate) else "="
                return f"update {self.name(op.array)}[{self.operands(op.indices)}] {sign} {self.operand(op.value)}"
            case nodes.Table():
                return "table " + " ".join(repr(op.values).split())
            case nodes.Call():
                return f"call {self._callees[op.callee]} {self.operands(op.operands)}".rstrip()
            case nodes.Parallel():
                space = ", ".join(f"{self.name(var)} < {self.operand(extent)}" for var, extent in op.space)
                return f"{self.parallel(op)} {space}".rstrip()
            case nodes.Loop():
                return self.loop(op)
        return f"{type(op).__name__.lower()} {self.operands(op.operands)}".rstrip()

    def parallel(self, op: nodes.Parallel) -> str:
        if isinstance(op, nodes.Scatter):
            return f"scatter{' unique' * op.unique} {op.operator or 'over'} {self.name(op.array)} for"
        return f"reduce {' '.join(op.operators)} for" if isinstance(op, nodes.Reduce) else "map"

    def loop(self, op: nodes.Loop) -> str:
        words = ["independent"] * op.independent + ["threaded"] * op.schedule.threaded
        words += [f"{op.schedule.lanes}-lane"] * (op.schedule.lanes > 1)
        words += [type(op).__name__.lower(), self.name(op.index)]
        words += ["<", self.operand(op.count)] * (op.count != nodes.FOREVER)
        carries = [
            f"{self.declare((carry,))} = {self.operand(initial)}"
            for carry, initial in zip(op.carries, op.initial, strict=True)
        ]
        return " ".join(words) + (" carrying " + ", ".join(carries) if carries else "")
