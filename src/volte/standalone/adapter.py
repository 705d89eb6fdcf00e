"""The interface as LLVM text: the functions that the header declares.

`name` unpacks its structs and calls `name_flat`, which does what the Python entry does for a call from
Python: it checks the arrays, fills the block of parameters, tries each kernel, and hands on the outputs or
says what failed. `volte.runtime.native.standalone` has the parts that are the same for every function.
"""

from __future__ import annotations

import ctypes
import itertools
import os
import string
from collections.abc import Sequence

import numpy as np

from volte.codegen.kernel import GUARD_FAILED, FailureSite, Target
from volte.codegen.text import Code, Module, Value, literal, stored_name, word
from volte.errors import NoSolution
from volte.ir.values import scalar_type
from volte.runtime import binding
from volte.runtime.dialect import WORD
from volte.runtime.native import context
from volte.runtime.native.standalone import Span
from volte.runtime.overlap import BoundLeaf
from volte.runtime.planning import slot_count
from volte.signature import ArrayLeaf, Fixed, Leaf, NumberLeaf
from volte.standalone import interface as abi
from volte.standalone.interface import Interface, Member, Place, Struct, Variant, places

SUFFIXES = ("", "_flat", "_free_result", "_free", "_trim")

NULL, STATUS = Value("ptr", 1, "null"), literal(0, "i32")
SETTINGS, ARGUMENTS, RESULT = (Value("ptr", 1, f"%{name}") for name in ("settings", "arguments", "result"))
_MESSAGE_OFFSET = WORD * (1 + abi.RESERVED_WORDS)


def kernel_symbol(number: int) -> str:
    """What the adapter calls the kernel of a variant."""
    return f"variant.{number}"


def adapter(interface: Interface, target: Target) -> str:
    module, name = Module(target), interface.name
    module.globals["snprintf"] = "declare i32 @snprintf(ptr, i64, ptr, ...)"
    functions = [_Flat(module, interface).text(), _nested(module, interface), _free_result(module, interface)]
    free, trim = _Code(module), _Code(module)
    free.runtime("volte_standalone_free", RESULT)
    trim.runtime("volte_standalone_trim")
    functions += (free.procedure(f"{name}_free({RESULT})"), trim.procedure(f"{name}_trim()"))
    return "\n".join((module.text(), *functions))


def captured_words(bound: BoundLeaf) -> tuple[list[int], bytes]:
    """A capture's slots, and the memory that the first of them points to if it is an array."""
    copies = binding.dense_copies([bound])
    words = np.frombuffer(binding.parameter_block([bound], copies), np.int64).tolist()
    if isinstance(bound.leaf, NumberLeaf):
        return words, b""
    count = bound.value.size if bound.leaf.unit_strides is None else words[1]
    return words, bytes((ctypes.c_char * (count * bound.value.itemsize)).from_address(words[0]))


class _Code(Code):
    def runtime(self, symbol: str, *arguments: Value) -> Value:
        """The runtime's functions take and give words."""
        words = [self.convert("ptrtoint", v, "i64") if v.element == "ptr" else v for v in arguments]
        return self.call(self.declare(symbol, "i64", ["i64"] * len(words)), word(0), *words)

    def constant(self, data: bytes, alignment: int = 1) -> Value:
        symbol, text = f"constant.{len(self.module.globals)}", "\\" + data.hex("\\") if data else ""
        self.module.globals[symbol] = (
            f'@{symbol} = private constant [{len(data)} x i8] c"{text}", align {alignment}'
        )
        return Value("ptr", 1, f"@{symbol}")

    def text_constant(self, text: str) -> Value:
        return self.constant(text.replace("\0", " ").encode(errors="replace") + b"\0")

    def slot(self, block: Value, number: int) -> Value:
        return self.offset(block, "i64", word(number))

    def put(self, value: Value, place: Value) -> None:
        self.line(f"store {value}, {place}")

    def is_null(self, pointer: Value) -> Value:
        return self.binary("icmp eq", pointer, NULL)

    def finish_with(self, status: int, template: str, *values: Value) -> None:
        """Returns the status, and leaves the message, whose template is C's."""
        with self.when(self.binary("icmp ne", SETTINGS, NULL)):
            message = self.offset(SETTINGS, "i8", word(_MESSAGE_OFFSET))
            given = ", ".join(
                map(str, (message, word(abi.MESSAGE_BYTES), self.text_constant(template), *values))
            )
            self.like(STATUS, f"call i32 (ptr, i64, ptr, ...) @snprintf({given})")
        self.give_up(literal(status, "i32"))

    def refuse_when(self, condition: Value, message: str) -> None:
        with self.when(condition, rarely=True):
            self.finish_with(abi.BAD_ARGUMENT, _verbatim(message))

    def fields(self, tree: Member, base: Value, place: Place) -> list[Value]:
        """The address of a number, or those of an array's pointer and shape."""
        pointer = base
        for name, position in zip(place.names, place.positions, strict=True):
            assert isinstance(tree, Struct)
            pointer = self.like(NULL, f"getelementptr {self._type(tree)}, {pointer}, i32 0, i32 {position}")
            tree = tree.members[name]
        return [pointer, self.slot(pointer, 1)] if place.rank else [pointer]

    def _type(self, tree: Member) -> str:
        if isinstance(tree, NumberLeaf):
            return _first_type(tree)
        if isinstance(tree, ArrayLeaf):
            return f"{{ptr, [{tree.rank} x i64]}}"
        name = f"%struct.{id(tree)}"
        if name not in self.module.globals:
            self.module.globals[name] = (
                f"{name} = type {{{', '.join(map(self._type, tree.members.values()))}}}"
            )
        return name

    def procedure(self, heading: str) -> str:
        return self.finish(f"void @{heading}").replace("ret i32 0", "ret void")


def _first_type(leaf: Leaf) -> str:
    return stored_name(scalar_type(leaf.dtype)) if isinstance(leaf, NumberLeaf) else "ptr"


def _nested(module: Module, interface: Interface) -> str:
    code, passed = _Code(module), [SETTINGS]
    inputs, outputs = list(places(interface.arguments)), list(places(interface.result))
    if outputs:
        code.refuse_when(code.is_null(RESULT), "`result` is null")
    fields = [code.fields(interface.result, RESULT, place) for place in outputs]
    if inputs:
        with code.when(code.is_null(ARGUMENTS), rarely=True):
            _clear(code, outputs, fields)
            code.finish_with(abi.BAD_ARGUMENT, "`arguments` is null")
    for place in inputs:
        first, *shape = code.fields(interface.arguments, ARGUMENTS, place)
        passed.append(code.load(_first_type(place.leaf), first))
        passed += [code.load("i64", code.slot(shape[0], axis)) for axis in range(place.rank)]
    code.give_up(code.call(f"{interface.name}_flat", STATUS, *passed, *itertools.chain(*fields)))
    return code.finish(f"i32 @{interface.name}({SETTINGS}, {ARGUMENTS}, {RESULT})")


def _clear(code: _Code, outputs: Sequence[Place], fields: Sequence[Sequence[Value]]) -> None:
    for place, (first, *shape) in zip(outputs, fields, strict=True):
        code.put(Value(_first_type(place.leaf), 1, "zeroinitializer"), first)
        for axis in range(place.rank):
            code.put(word(0), code.slot(shape[0], axis))


def _free_result(module: Module, interface: Interface) -> str:
    code = _Code(module)
    with code.when(code.binary("icmp ne", RESULT, NULL)):
        for place in places(interface.result):
            if isinstance(place.leaf, ArrayLeaf):
                fields = code.fields(interface.result, RESULT, place)
                code.runtime("volte_standalone_free", code.load("ptr", fields[0]))
                _clear(code, [place], [fields])
    return code.procedure(f"{interface.name}_free_result({RESULT})")


class _Flat:
    def __init__(self, module: Module, interface: Interface) -> None:
        self.code, self.interface = _Code(module), interface
        self.inputs, self.outputs = list(places(interface.arguments)), list(places(interface.result))
        self.given = [
            [Value(_first_type(place.leaf), 1, f"%given.{k}")]
            + [Value("i64", 1, f"%size.{k}.{axis}") for axis in range(place.rank)]
            for k, place in enumerate(self.inputs)
        ]
        self.wanted = [
            [Value("ptr", 1, f"%{part}.{k}") for part in ("wanted", "shape")[: 1 + bool(place.rank)]]
            for k, place in enumerate(self.outputs)
        ]
        self.starts = _starts([place.leaf for place in self.inputs])
        captured = max(
            sum(slot_count(bound.leaf) for bound in variant.captures) for variant in interface.variants
        )
        self.parameters = self.code.reserve(f"[{self.starts[-1] + captured} x i64]")
        self.call = self.code.reserve(f"[{context.Call.BYTES} x i8]", alignment=64)

    def text(self) -> str:
        code, interface = self.code, self.interface
        for place, pointers in zip(self.outputs, self.wanted, strict=True):
            for pointer in pointers:
                code.refuse_when(
                    code.is_null(pointer), f"the place for `{'.'.join(('result', *place.names))}` is null"
                )
        _clear(code, self.outputs, self.wanted)
        self._fill_parameters()
        self._check_arrays()
        own = code.convert("inttoptr", code.runtime("volte_standalone_begin", self.call, SETTINGS), "ptr")
        for number, variant in enumerate(interface.variants):
            self._try(variant, code.declare(kernel_symbol(number), "i32", ["ptr"] * 3), own)
        needs = " and ".join(interface.variants[-1].conditions)
        code.finish_with(abi.BAD_ARGUMENT, _verbatim(f"`{interface.name}` needs {needs}"))
        parameters = ", ".join(map(str, itertools.chain([SETTINGS], *self.given, *self.wanted)))
        return code.finish(f"i32 @{interface.name}_flat({parameters})")

    def _fill_parameters(self) -> None:
        for place, values, start in zip(self.inputs, self.given, self.starts, strict=False):
            parts = place.leaf.part_axes if isinstance(place.leaf, ArrayLeaf) else ()
            for number, value in enumerate([*values, *map(word, parts)], start):
                self.code.put(value, self.code.slot(self.parameters, number))

    def _check_arrays(self) -> None:
        code = self.code
        arrays = [(k, place) for k, place in enumerate(self.inputs) if isinstance(place.leaf, ArrayLeaf)]
        spans = code.reserve(f"[{len(arrays) * Span.BYTES} x i8]", alignment=WORD)
        own = [code.offset(spans, "i8", word(position * Span.BYTES)) for position in range(len(arrays))]
        for (number, place), span in zip(arrays, own, strict=True):
            dtype, slots = place.leaf.dtype, code.slot(self.parameters, self.starts[number])
            name, sizes = code.text_constant(place.path), (place.rank, dtype.itemsize, dtype.alignment)
            is_possible = code.runtime("volte_standalone_measure", span, name, slots, *map(word, sizes))
            code.refuse_when(
                code.binary("icmp eq", is_possible, 0),
                f"`{place.path}` has a negative or impossible size, or its data is null or misaligned",
            )
        for (number, place), span in zip(arrays, own, strict=True):
            if number in self.interface.written:
                other = code.runtime("volte_standalone_overlapping", span, spans, word(len(arrays)))
                with code.when(code.binary("icmp ne", other, 0), rarely=True):
                    message = f"`{place.path}` is written, and overlaps `%s`"
                    code.finish_with(abi.BAD_ARGUMENT, message, code.convert("inttoptr", other, "ptr"))

    def _try(self, variant: Variant, symbol: str, own_context: Value) -> None:
        code, slot = self.code, self.starts[-1]
        for bound in variant.captures:
            words, data = captured_words(bound)
            first = code.constant(data, 64) if isinstance(bound.leaf, ArrayLeaf) else word(words[0])
            for value in (first, *map(word, words[1:])):
                code.put(value, code.slot(self.parameters, slot))
                slot += 1
        block = code.reserve(f"[{_starts(variant.outputs)[-1]} x i64]")
        status = code.call(symbol, STATUS, own_context, self.parameters, block)
        with code.when(code.binary("icmp eq", status, 0)):
            self._hand_over(variant, block)
            code.runtime("volte_end_call", self.call)
            code.finish_with(abi.OK, "")
        with code.when(code.binary("icmp ne", status, GUARD_FAILED)):
            code.runtime("volte_end_call", self.call)
            self._report(variant.kernel.sites)

    def _hand_over(self, variant: Variant, block: Value) -> None:
        code, starts = self.code, _starts(variant.outputs)
        for place, (first, *shape), result in zip(self.outputs, self.wanted, variant.results, strict=True):
            if isinstance(result, Fixed):
                code.put(literal(result.value, _first_type(place.leaf)), first)
                continue
            start = starts[result.number]
            value = code.load(_first_type(place.leaf), code.slot(block, start))
            code.put(value, first)
            if isinstance(place.leaf, ArrayLeaf):
                code.runtime("volte_standalone_keep", self.call, value)
            for axis in range(place.rank):
                code.put(code.load("i64", code.slot(block, start + 1 + axis)), code.slot(shape[0], axis))

    def _report(self, sites: Sequence[FailureSite]) -> None:
        code = self.code
        failure, number, values = (
            code.offset(self.call, "i8", word(context.Call.FIELDS[name].offset))
            for name in ("failure", "site", "values")
        )
        with code.when(code.binary("icmp eq", code.load("i64", failure), context.OUT_OF_MEMORY)):
            message = "MemoryError: unable to allocate %llu bytes"
            code.finish_with(abi.OUT_OF_MEMORY, message, code.load("i64", values))
        for k, site in enumerate(sites):
            with code.when(code.binary("icmp eq", code.load("i64", number), k)):
                error = site.failure.error
                status = abi.NO_SOLUTION if issubclass(error, NoSolution) else abi.EXCEPTION
                template, shown = _message(code, site, values)
                code.finish_with(abi.OUT_OF_MEMORY if error is MemoryError else status, template, *shown)
        code.finish_with(
            abi.EXCEPTION, "RuntimeError: internal error in Volte: a kernel failed without saying why"
        )


def _starts(leaves: Sequence[Leaf]) -> list[int]:
    """The first slot of each leaf, and then the number of slots."""
    return [0, *itertools.accumulate(map(slot_count, leaves))]


def _verbatim(text: str) -> str:
    return text.replace("%", "%%")


def _message(code: _Code, site: FailureSite, values: Value) -> tuple[str, list[Value]]:
    """The template for `snprintf`, and its values. Python's format specifications are not followed."""
    template = _verbatim(site.failure.error.__name__) + ": " * bool(site.failure.message)
    shown, following = [], itertools.count()
    for text, field, _, _ in string.Formatter().parse(site.failure.message):
        template += _verbatim(text)
        if field is None or (number := int(field) if field.isdecimal() else next(following)) >= len(
            site.dtypes
        ):
            continue
        dtype = site.dtypes[number]
        value = code.load(stored_name(scalar_type(dtype)), code.slot(values, number))
        if dtype.kind == "b":
            words = map(code.text_constant, ("True", "False"))
            value = code.select(code.binary("icmp ne", value, 0), *words)
        elif dtype.itemsize < WORD:
            widen = {"f": "fpext", "i": "sext", "u": "zext"}[dtype.kind]
            value = code.convert(widen, value, "double" if dtype.kind == "f" else "i64")
        digits = 7 if dtype.itemsize < WORD else 15
        template += {"b": "%s", "i": "%lld", "u": "%llu", "f": f"%.{digits}g"}[dtype.kind]
        shown.append(value)
    if where := site.location:
        template += _verbatim(f" ({os.path.basename(where.file)}, line {where.line}, in {where.function})")
    return template, shown
