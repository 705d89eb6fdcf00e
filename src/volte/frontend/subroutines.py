"""Calls that stay calls: the callee is evaluated once, in a context of its own, for all calls with one form.

That context is to its caller what the outermost one is to Python. Globals that it reads become further
parameters. It may guard on the sizes of the call that came first, and then each caller proves those guards or
guards on them in turn; one that cannot gets another variant.

A recursive call needs the results' form before that is known. The first guess is that the function never
returns, which leaves its base cases. It is then evaluated again under what they give, until the guess holds.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from volte import limits
from volte.errors import CompileError
from volte.frontend.context import Context, Raised
from volte.frontend.crossing import Nest, Packed, Packer, Unpacker
from volte.frontend.values import (
    Cell,
    Marks,
    Memory,
    NeedsUnrolling,
    Poison,
    Root,
    Rows,
    Stale,
    Value,
    is_static,
    usable,
)
from volte.ir import nodes
from volte.ir.builder import Builder, declared_results
from volte.ir.index import ZERO, Index
from volte.ir.nodes import Op, Region, Subroutine
from volte.ir.types import Operand, RecordType, as_index, use
from volte.ir.values import INT64, SIZE_RANGE, Var
from volte.signature import MISSING, Source

MOST_ATTEMPTS = 12
MOST_OPEN_VARIANTS = 16
"""Of one function, each of which calls the next."""
RECURSION_LIMIT = Source(limits, "recursion")
"""Within a recursive subroutine, this gives what is left of it."""

Guard = tuple[str, Operand, Operand]


class Callee(NamedTuple):
    """A function, apart from what it is called with."""

    identity: Hashable
    name: str
    is_recursive: bool
    """Whether that is known before it is evaluated."""
    is_optional: bool
    """Whether it could as well be inlined."""
    specialises: bool = False
    """Whether constant integers and bools are part of its form."""


@dataclass(frozen=True)
class _Interface:
    """What a call must know, beyond the form of the arguments."""

    captures: tuple[tuple[Source, Packed], ...] = ()
    outcome: Packed | None = None
    """The result, and the new contents of the cells that were changed. None if it never returns."""
    changed: tuple[int, ...] = ()
    in_place: tuple[tuple[int, int], ...] = ()
    undone: tuple[int, ...] = ()
    has_effect: bool = False


@dataclass(eq=False)
class Variant:
    callee: Callee
    key: Hashable
    constants: list[Value]
    interface: _Interface = _Interface()
    subroutine: Subroutine = field(init=False)
    guards: Sequence[Guard] = ()
    error: type[BaseException] = RecursionError
    """What it raises, if it never returns."""
    guesses: set[Variant] = field(default_factory=set)
    """The open variants whose guessed interfaces it relies on."""


class Variants:
    """Those of one program."""

    def __init__(self) -> None:
        self.by_key: dict[Hashable, list[Variant]] = {}
        self.open: list[Variant] = []
        """Those being evaluated, outermost first."""

    def open_for(self, identity: Hashable) -> list[Variant]:
        return [variant for variant in self.open if variant.callee.identity == identity]

    def forget_what_relies_on(self, guessed: Variant) -> None:
        for variants in self.by_key.values():
            variants[:] = [other for other in variants if other in self.open or guessed not in other.guesses]

    def settle(self, variant: Variant) -> None:
        variant.guesses.discard(variant)
        for other in (other for variants in self.by_key.values() for other in variants):
            if variant in other.guesses:
                other.guesses = other.guesses - {variant} | variant.guesses


def call(context: Context, variants: Variants, callee: Callee, request: Value) -> Value:
    """`request` is the function, its arguments and its keywords."""
    site = _Site(context, variants, callee, request)
    for variant in variants.by_key.get(site.key, ()):
        if (packer := site.suits(variant)) is not None:
            return site.emit(variant, packer)
    if len(variants.open_for(callee.identity)) >= MOST_OPEN_VARIANTS:
        raise CompileError(
            f"`{callee.name}` calls itself with ever new kinds of arguments",
            "pass the same types, and tuples of the same length, at every level",
        )
    for may_guard in (True, False):
        variant = site.define(may_guard)
        if (packer := site.suits(variant)) is not None:
            return site.emit(variant, packer)
    raise AssertionError("a subroutine does not suit the call that it was made for")


class _Site:
    def __init__(self, context: Context, variants: Variants, callee: Callee, request: Value) -> None:
        self._context = context
        self._variants = variants
        self._callee = callee
        self._request = request
        self._constants: list[Value] = []
        self._outer = variants.open_for(callee.identity)
        self.key = (self.packed()[1], context.options, context.stagings, context.unites)

    def packed(self) -> tuple[Packer, Packed]:
        outer, self._constants = self._outer, []

        def keeps(constant: Value) -> bool:
            # A constant that changes from one level of a recursion to the next would never let it end.
            position = slice(len(self._constants), len(self._constants) + 1)
            self._constants.append(constant)
            is_steady = not outer or outer[-1].constants[position] == [constant]
            return self._callee.specialises and not isinstance(constant, float | complex) and is_steady

        packer = Packer(
            self._context, keeps=keeps, guards=self._context.eager and not self._callee.is_recursive
        )
        return packer, packer.pack(self._request)

    def suits(self, variant: Variant) -> Packer | None:
        """All that crosses, if the variant can take the call."""
        context, (packer, _) = self._context, self.packed()
        for source, expected in variant.interface.captures:
            if packer.pack(context.capture(source)) != expected:
                return None
        values = dict(zip(variant.subroutine.parameters, packer.operands, strict=True))
        for name, left, right in variant.guards:
            if not _establish(
                context, name, as_index(left).substitute(values), as_index(right).substitute(values)
            ):
                return None
        return packer

    def emit(self, variant: Variant, packer: Packer) -> Value:
        context, builder, interface = self._context, self._context.builder, variant.interface
        if self._callee.is_optional and interface.outcome and interface.outcome.links:
            raise CompileError("inlined, this call would be followed more exactly")
        arguments, is_open = list(packer.operands), variant in self._variants.open
        if self._variants.open:
            self._variants.open[-1].guesses |= {variant} if is_open else variant.guesses
        if is_open:
            room = context.capture(RECURSION_LIMIT).operand
            context.check(
                builder.apply("less", ZERO, room), RecursionError, "maximum recursion depth exceeded"
            )
            for source, packed in interface.captures:
                if source is RECURSION_LIMIT:
                    arguments[packed.nest[0]] = room - 1  # type: ignore[index]
        nest = (*self.key[0].nest, *(part for _, packed in interface.captures for part in packed.nest))
        records = [_packed(builder, part, arguments) for part in nest]
        results = declared_results(variant.subroutine, arguments)
        unpacking: list[Op] = []
        leaves = dict(enumerate(results, len(arguments)))
        whole = _unpacked(interface.outcome.nest if interface.outcome else (), leaves, unpacking)
        for op in (nodes.Call(variant.subroutine, records, (whole,)), *unpacking):
            builder.emit(op)
        if interface.outcome is None:
            context.fail(variant.error, "")

        unpacker = Unpacker(context, packer)
        unpacker.receive(list(map(use, results)))
        result, *contents = unpacker.unpack(interface.outcome)
        for cell, content in zip(
            (packer.cells[number] for number in interface.changed), contents, strict=True
        ):
            if isinstance(cell, Memory):
                context.replace_contents(cell, content)
            else:
                context.set(cell, cell.content | content if isinstance(cell, Marks) else content)
        unpacker.link(interface.outcome)
        context.undone.update(packer.cells[number] for number in interface.undone)
        return result

    def define(self, may_guard: bool) -> Variant:
        variants, variant = self._variants, Variant(self._callee, self.key, self._constants)
        siblings = variants.by_key.setdefault(self.key, [])
        siblings.append(variant)
        variants.open.append(variant)
        try:
            self._settle(variant, len(siblings) - 1, may_guard)
        except BaseException as error:
            siblings.remove(variant)
            variants.forget_what_relies_on(variant)
            if isinstance(error, CompileError) and error._location:
                error._location = error._location.called_from(self._context.builder.location)
            raise
        finally:
            variants.open.pop()
        variants.settle(variant)
        return variant

    def _settle(self, variant: Variant, earlier: int, may_guard: bool) -> None:
        for _ in range(MOST_ATTEMPTS):
            self._variants.forget_what_relies_on(variant)
            variant.guesses = set()
            packer, packed = self.packed()
            inner = _Inner(self._context, packer, earlier, self._callee, may_guard)
            request = inner.bring(packed)
            for source, _ in variant.interface.captures:
                inner.capture(source)
            # Calls from within see the guess.
            variant.interface = guess = dataclasses.replace(variant.interface, captures=inner.captured())
            variant.subroutine = inner.declared(guess, can_fail=True)
            variant.interface, body = inner.evaluate(*request)
            is_recursive = variant in variant.guesses
            if is_recursive and variant.interface == guess and not inner.guards:
                break
            if not is_recursive and not inner.is_misled:
                variant.subroutine = inner.declared(variant.interface, any(map(_can_fail, body.ops)))
                break
            if is_recursive and may_guard and inner.guards:
                variant.interface = _Interface(variant.interface.captures)
            may_guard = may_guard and not is_recursive
        else:
            raise CompileError(
                f"the types of what the recursive function `{self._callee.name}` gives do not settle",
                "return the same kind of value at every level",
            )
        variant.subroutine.body, variant.guards, variant.error = body, inner.guards, inner.error
        self._context.exact_anywhere |= inner.exact_anywhere


def is_as_given(context: Context, cell: Cell) -> bool:
    """Whether it came into the subroutine that is being evaluated, and has not been changed."""
    return isinstance(context, _Inner) and context.initial.get(cell, MISSING) is cell.content


def _can_fail(op: Op) -> bool:
    """A subroutine's guards cannot, since its callers prove them."""
    return op.can_fail and not (isinstance(op, nodes.Check) and op.is_guard)


def _establish(context: Context, name: str, left: Index, right: Index) -> bool:
    if name == "equal":
        return context.require_equal(left, right)
    if name == "not_equal":
        return context.require(left - right - 1) or context.require(right - left - 1)
    return context.require(right - left - (name == "less"))


def _packed(builder: Builder, nest: Nest, leaves: Sequence[Operand]) -> Operand:
    return (
        leaves[nest]
        if isinstance(nest, int)
        else builder.pack([_packed(builder, part, leaves) for part in nest])
    )


def _unpacked(nest: Nest, leaves: dict[int, Var], ops: list[Op]) -> Var:
    """A variable for the whole. The ops that take it apart are added."""
    if isinstance(nest, int):
        return leaves[nest]
    record, inner = Var(RecordType(len(nest))), list[Op]()
    fields = [_unpacked(part, leaves, inner) for part in nest]
    ops += [nodes.Unpack((record,), fields), *inner]
    return record


class _Inner(Context):
    """One evaluation of a subroutine."""

    is_subroutine = True

    def __init__(
        self, caller: Context, packer: Packer, earlier: int, callee: Callee, may_guard: bool
    ) -> None:
        super().__init__(caller.options, earlier, callee.specialises, caller.unites)
        self.eager &= caller.eager
        self._may_guard &= caller._may_guard
        self.depth, self.stagings, self.program = caller.depth, caller.stagings, caller.program
        self.entering = callee.identity
        assert isinstance(caller.call, functools.partial)
        self.call = functools.partial(caller.call.func, self)
        self.capture = self._capture
        self.guards: list[Guard] = []
        self.is_misled = False
        """Whether a global turned out, too late, to be perhaps the same memory as an argument."""
        self.error: type[BaseException] = RecursionError
        self._caller = caller
        self._callee = callee
        self._packer = packer
        self._has_examples = may_guard
        self._unpacker = Unpacker(self)
        self._parameters: list[Var] = []
        self.initial: dict[Cell, Value] = {}
        self._captures: dict[tuple[int, str], tuple[Source, Packed, Value]] = {}
        self._is_running = False

    def guard(self, name: str, left: Operand, right: Operand) -> None:
        self.guards.append((name, left, right))
        super().guard(name, left, right)

    def bring(self, packed: Packed) -> Value:
        """Make parameters of what the caller has just packed."""
        unpacker, leaves = self._unpacker, {}
        for var in unpacker.declare(packed.leaves):
            given = self._packer.operands[len(self._parameters)]
            has_example = self._has_examples and var.type is INT64
            example = self._caller.example(as_index(given)) if has_example else None
            self.declare(var, example, is_size=example is not None and var.interval == SIZE_RANGE)
            leaves[len(self._parameters)] = var
            self._parameters.append(var)
        for part in packed.nest:
            self.entry.parameter(_unpacked(part, leaves, self.entry.ops))
        value = unpacker.unpack(packed)
        unpacker.link(packed)
        self.callers_arrays += unpacker.arrays[len(self.callers_arrays) :]
        for cell in unpacker.cells[len(self.initial) :]:
            # It was there before any branch or loop, even if it is first read inside one.
            for older in (cell, cell.lag) if isinstance(cell, Root) else (cell,):
                older.born = -1
            self.initial[cell] = cell.content
        return value

    def _capture(self, source: Source) -> Value:
        key = (id(source.holder), source.name)
        if key not in self._captures:
            if is_static(value := self._caller.capture(source)):
                return value
            packed = self._packer.pack(value)
            self.is_misled |= self._is_running and bool(packed.links)
            self._captures[key] = (source, packed, self.bring(packed))
        return self._captures[key][2]

    def captured(self) -> tuple[tuple[Source, Packed], ...]:
        return tuple((source, packed) for source, packed, _ in self._captures.values())

    def declared(self, interface: _Interface, can_fail: bool) -> Subroutine:
        results = Unpacker(self, self._unpacker).declare(
            interface.outcome.leaves if interface.outcome else ()
        )
        # A list that is changed grows in its own memory, where a copy for each call would take quadratic time.
        lists = (self.initial[self._unpacker.cells[number]] for number in interface.changed)
        stores = (store for rows in lists if isinstance(rows, Rows) for store in rows.stores)
        signature = tuple(self._parameters), tuple(results), dict(interface.in_place)
        return Subroutine(
            self._callee.name, *signature, interface.has_effect, can_fail, frozenset(stores), is_nested=True
        )

    def evaluate(
        self, function: Value, arguments: Sequence[Value], keywords: dict[str, Value]
    ) -> tuple[_Interface, Region]:
        self._is_running = True
        whole: Operand
        try:
            result = self.call(function, *arguments, **keywords)
        except Raised as raised:
            self.error, interface, whole = raised.failure.error, _Interface(), self.builder.pack(())
        else:
            interface, whole = self._outcome(result if self.specialises else usable(result))
        finished = self.builder.current.close((whole,))
        body = Region(tuple(self.entry.parameters), (*self.entry.ops, *finished.ops), finished.results)
        if body.free:
            raise CompileError(
                f"`{self._callee.name}` is given something that cannot enter a call that is not inlined",
                "pass numbers, arrays and functions, or tuples, lists, dicts and objects of them",
            )
        has_effect = any(op.has_effect for op in body.ops)
        return dataclasses.replace(interface, captures=self.captured(), has_effect=has_effect), body

    def _outcome(self, result: Value) -> tuple[_Interface, Operand]:
        cells = self._unpacker.cells
        if self.callers_arrays != self._unpacker.arrays:
            raise CompileError(
                "a function that is not inlined cannot set the shape of an argument", "use `reshape`"
            )
        changed = dict(self._changes())
        packer = Packer(self, self._unpacker, guards=self._has_examples and not self._callee.is_recursive)
        outcome = packer.pack((result, *changed.values()))
        first, forms = len(self._parameters), outcome.form[4:]
        in_place = tuple(
            (form[1] - first, self._parameters.index(self.initial[cells[number]]))
            for number, form in zip(changed, forms, strict=True)
            if isinstance(cells[number], Root)
        )
        undone = tuple(
            number
            for number, cell in enumerate(cells)
            if isinstance(cell, Root) and not self.undone.isdisjoint((cell, cell.lag))
        )
        whole = _packed(self.builder, outcome.nest, packer.operands)
        return _Interface((), outcome, tuple(changed), in_place, undone), whole

    def _changes(self) -> Iterator[tuple[int, Value]]:
        """By the number of each of the caller's cells that was changed, its new content."""
        changed = {
            cell: number
            for number, (cell, initial) in enumerate(self.initial.items())
            if cell.content is not initial or (isinstance(cell, Root) and cell.lag.content)
        }
        for cell, number in changed.items():
            if isinstance(cell, Memory) and isinstance(cell.content, Stale):
                # Where it is because another argument was written, the caller will find the same.
                if all(
                    other not in changed or isinstance(other.content, Poison) for other in self.aliases(cell)
                ):
                    raise NeedsUnrolling(cell.content.cause, cell.content.remedy)
            else:
                yield number, self.contents(cell) if isinstance(cell, Root) else cell.content
