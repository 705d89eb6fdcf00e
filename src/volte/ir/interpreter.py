"""The reference interpreter: what the IR means, with no regard for speed.

It is stricter than native code. An access out of bounds, a use after release and colliding `unique`
writes are errors, and new arrays are filled with values that stand out.
"""

from __future__ import annotations

import ctypes
import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from volte.ir import nodes, table
from volte.ir.index import Index
from volte.ir.nodes import Function, Op, Region
from volte.ir.types import Operand, StackType, as_var, element_of, is_array, open_axes
from volte.ir.values import INT64_RANGE, Var
from volte.ir.verifier import MalformedIR

_KEEPSAKES: list[Any] = []


def interpret(function: Function, arguments: Sequence[Any]) -> list[Any]:
    """Scalars are NumPy scalars, arrays are arrays, and records and stacks are tuples."""
    with np.errstate(all="ignore"):
        return _Interpreter(function.body.parameters).region(function.body, arguments)


class _Interpreter:
    def __init__(self, arguments: Sequence[Var]) -> None:
        self._arguments = arguments
        self._values: dict[Var, Any] = {}

    def region(self, region: Region, arguments: Sequence[Any] = ()) -> list[Any]:
        self._bind(region.parameters, arguments)
        for op in region.ops:
            self._bind(op.results, self._run(op, [self._value(operand) for operand in op.operands]))
        return [self._value(result) for result in region.results]

    def _bind(self, variables: Sequence[Var], values: Sequence[Any]) -> None:
        for var, value in zip(variables, values, strict=True):
            self._values[var] = value
            for size, axis in zip(var.sizes, open_axes(var), strict=True):
                self._values[size] = value.shape[axis]

    def _value(self, operand: Operand) -> Any:
        if isinstance(operand, Var):
            return self._values[operand]
        if isinstance(operand, Index):
            # Wraps as native code does: a pure op may run ahead of the check that keeps it in range.
            return np.int64((operand.evaluate(self._values) - INT64_RANGE[0]) % 2**64 + INT64_RANGE[0])
        return operand.type.dtype.type(operand.value)

    def _run(self, op: Op, operands: list[Any]) -> Sequence[Any]:
        match op:
            case nodes.Apply():
                return (table.evaluate(op.name, operands, element_of(op.result)),)
            case nodes.Read():
                return (operands[0][_position(operands[0], operands[1:])],)
            case nodes.Update():
                array = operands[0].copy()
                position, value = _position(array, operands[2:]), operands[1]
                if isinstance(op, nodes.Accumulate):
                    value = table.evaluate(op.operator, [array[position], value], element_of(op.array))
                array[position] = value
                return (array,)
            case nodes.Check():
                if not operands[0]:
                    raise op.failure.exception(tuple(value.item() for value in operands[1:]), op.location)
                return ()
            case nodes.Empty():
                element = element_of(op.result)
                return (np.full(operands, np.nan if element.is_float else element.range[1], element.dtype),)
            case nodes.Table():
                return (op.values,)
            case nodes.Map():
                return self._map(op, operands)
            case nodes.Reduce():
                return self._reduce(op, operands)
            case nodes.Scatter():
                return (self._scatter(op, operands[0].copy(), operands[1:]),)
            case nodes.Loop():
                return self._loop(op, operands[0], operands[1:])
            case nodes.Branch():
                return self.region(op.regions[0 if operands[0] else 1])
            case nodes.Call():
                body = op.callee.body
                return _Interpreter(body.parameters).region(body, operands)
            case nodes.Foreign():
                return self._foreign(op)
            case nodes.NewStack():
                return ((),)
            case nodes.Push() | nodes.Pack():
                return (tuple(operands),)
            case nodes.Pop() if not operands[0]:
                item = op.results[1]
                is_stack = isinstance(item.type, StackType)
                return (), () if is_stack else _zeros(item, operands[1:])
            case nodes.Pop() | nodes.Unpack():
                return tuple(operands[0])
            case nodes.Threads():
                # More than one, so that tests divide their work as native code does.
                return (np.int64(3),)
            case nodes.Copy() | nodes.Name():
                return operands
            case nodes.Commit():
                operands[0][...] = operands[1]
                return ()
            case nodes.Release():
                # An argument's memory stays, for its commit.
                if (var := as_var(op.operands[0])) not in self._arguments:
                    del self._values[var]
                return ()
        raise NotImplementedError(type(op).__name__)

    def _foreign(self, op: nodes.Foreign) -> list[Any]:
        written = {old for _, old in op.handovers}
        arrays = {var: self._value(var) for _, var in op.arguments if var}
        arrays = {
            var: np.array(array, order="C", copy=var in written or None) for var, array in arrays.items()
        }
        arguments: list[Any] = []
        if op.keepsake:
            _KEEPSAKES.append(ctypes.create_string_buffer(op.keepsake))
            arguments.append(ctypes.c_void_p(ctypes.addressof(_KEEPSAKES[-1])))
        for operand, var in op.arguments:
            value = self._value(operand).item()
            if var is None:
                arguments.append(np.ctypeslib.as_ctypes_type(element_of(operand).dtype)(value))
            else:
                arguments.append(ctypes.c_void_p(arrays[var].ctypes.data + value * arrays[var].itemsize))
        dtype = element_of(op.returned).dtype if op.returned else np.dtype(np.intc)
        prototype = ctypes.CFUNCTYPE(np.ctypeslib.as_ctypes_type(dtype), *map(type, arguments))
        returned = dtype.type(ctypes.cast(op.function, prototype)(*arguments))
        if op.failure and returned:
            raise op.failure.exception((), op.location)
        results = {new: arrays[old] for new, old in op.handovers}
        return [returned if var is op.returned else results.get(var, ()) for var in op.results]

    def _points(self, op: nodes.Parallel, extents: list[Any]) -> Iterator[tuple[tuple[int, ...], list[Any]]]:
        if any(extent < 0 for extent in extents):
            raise MalformedIR(f"negative extents {extents}")
        for point in itertools.product(*map(range, extents)):
            yield point, self.region(op.body, point)

    def _map(self, op: nodes.Map, extents: list[Any]) -> list[Any]:
        arrays = [np.empty(extents, element_of(result).dtype) for result in op.results]
        for point, values in self._points(op, extents):
            for array, value in zip(arrays, values, strict=True):
                array[point] = value
        return arrays

    def _reduce(self, op: nodes.Reduce, extents: list[Any]) -> list[Any]:
        types = list(map(element_of, op.results))
        totals = [self._value(start) for start in map(table.neutral, op.operators, types)]
        for _, values in self._points(op, extents):
            for k, value in enumerate(values):
                totals[k] = table.evaluate(op.operators[k], [totals[k], value], types[k])
        return totals

    def _scatter(self, op: nodes.Scatter, array: Any, extents: list[Any]) -> Any:
        written = set()
        for _, (enabled, value, *indices) in self._points(op, extents):
            if not enabled:
                continue
            position = _position(array, indices)
            if op.unique and position in written:
                raise MalformedIR(f"unique writes collide at {position}")
            written.add(position)
            if op.operator is not None:
                value = table.evaluate(op.operator, [array[position], value], element_of(op.array))
            array[position] = value
        return array

    def _loop(self, op: nodes.Loop, count: int, carries: list[Any]) -> list[Any]:
        for index in range(count):
            proceed, *carries = self.region(op.body, (index, *carries))
            if not proceed:
                break
        return carries


def _zeros(var: Var, shape: Sequence[Any]) -> Any:
    zeros = np.zeros(shape, element_of(var).dtype)
    return zeros if is_array(var) else zeros[()]


def _position(array: Any, indices: Sequence[Any]) -> tuple[int, ...]:
    position = tuple(map(int, indices))
    if not all(0 <= index < size for index, size in zip(position, array.shape, strict=True)):
        raise MalformedIR(f"unchecked access at {position} of an array of shape {array.shape}")
    return position
