"""The state of one evaluation: the builder, the undo journals, and the guards.

A *guard* is a condition on the arguments' sizes and integers that holds for the call being compiled, and
that the code then relies on. It is checked on entry; a call that breaks it gets another variant. Guards
keep clamps, broadcasts and bounds checks out of the code, and never change what the program raises.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Collection, Hashable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from volte.errors import CompileError, Failure, GuardFailed, Location
from volte.frontend import budget
from volte.frontend.values import (
    Alias,
    Array,
    Cell,
    Complex,
    Container,
    Either,
    Memory,
    NeedsUnrolling,
    Number,
    Poison,
    Pool,
    Root,
    Shared,
    Stale,
    Text,
    Value,
    is_number,
    number,
    parts_of,
    python_type,
    usable,
)
from volte.ir.builder import Builder, Scope
from volte.ir.index import Index
from volte.ir.nodes import Apply
from volte.ir.table import OPERATIONS
from volte.ir.types import Operand, as_var, fresh
from volte.ir.values import BOOL, FALSE, TRUE, Var, now
from volte.signature import Source

GUARD = Failure(GuardFailed)
_OPPOSITES = {"less": "less_equal", "less_equal": "less", "equal": "not_equal", "not_equal": "equal"}

MOST_EAGER_VARIANTS = 4
"""Past this many variants, short axes are not specialised on, and bounds checks are left to run time."""
MOST_GUARDED_VARIANTS = 12
"""Past this many, only what cannot be compiled otherwise is guarded."""


class Raised(Exception):
    """The path being evaluated always raises. The check that says so has been emitted."""

    def __init__(self, failure: Failure) -> None:
        self.failure = failure


@dataclass(frozen=True, slots=True)
class Options:
    exact: bool = False
    boundscheck: bool = True
    device: str = "cpu"
    """That of the outermost function."""


@dataclass(frozen=True, slots=True)
class Compaction:
    """The elements that a mask selects."""

    mask: Var
    count: Index
    positions: tuple[Var, ...]
    """For each axis of the mask, an array that begins with the indices of those elements, in C order."""


@dataclass(frozen=True, slots=True)
class Swap:
    """Two older roots are the two newer ones: in this order if the condition holds, and else in the other."""

    older: tuple[Root, ...]
    newer: tuple[Root, ...]
    condition: Operand


@dataclass(eq=False)
class Path:
    """A stretch of code that may not run, or may run again: a side of a branch, or the body of a loop."""

    scope: Scope
    repeats: bool = False
    start: int = field(default_factory=now)
    before: dict[Cell, Any] = field(default_factory=dict)
    after: dict[Cell, Any] = field(default_factory=dict)
    """With `before`, the contents of the older cells that it changed."""
    linked: list[Memory] = field(default_factory=list)
    """The roots and containers made on it that have links."""
    caught_up: dict[Root, None] = field(default_factory=dict)
    """The roots that lagged when it read them."""
    carried: dict[Root, tuple[Var, Var]] = field(default_factory=dict)
    """In a loop: for each older root that it has looked at, the content outside and the parameter inside."""


class Context:
    call: Callable[..., Value]
    """`call(function, *arguments, **keywords)` evaluates a call."""
    capture: Callable[[Source], Value]
    """The value at a place outside the arguments, which is then watched on every call."""

    is_subroutine = False

    def __init__(self, options: Options, earlier_variants: int, specialises: bool, unites: bool) -> None:
        self.options = options
        self.specialises = specialises
        """Whether to guard on whatever makes more known: the conditions of branches, and the lengths of lists."""
        self.unites = unites
        """Whether values that have no form in common merge into an `Either`."""
        self.eager = earlier_variants < MOST_EAGER_VARIANTS
        self._may_guard = earlier_variants < MOST_GUARDED_VARIANTS
        self.builder = Builder()
        self.entry = self.builder.current
        """Unpacks the arguments and checks the guards. It stays open, and comes before all else."""
        self.builder.current = self.builder.scope()
        self.paths = [Path(self.builder.current)]
        self.exact_anywhere = options.exact
        self.depth = 0
        self.stagings = 0
        """How many transforms enclose what is being evaluated. Each differentiates it at most once."""
        self.undone: set[Cell] = set()
        """What staged code wrote. The caller never sees those writes, but that code sees them through aliases."""
        self.last_location: Location | None = None
        """Where the latest of the user's functions to return had got to."""
        self.unrolled = 1
        """How many copies of the current statement the enclosing unrolled loops make."""
        self.may_unroll = False
        """Whether an enclosing loop will be written out if `NeedsUnrolling` is raised."""
        self.program: Any = None
        """What `outlining` knows of the calls that stay calls."""
        self.active: dict[Hashable, list[tuple[int, Value]]] = {}
        """For each of the user's functions that is being inlined, the open paths and the arguments at each entry."""
        self.entering: Hashable = None
        """In a subroutine's context, its function, until that has begun."""
        self.frames: list[Any] = []
        """Of the functions that are being evaluated."""
        self.callers_arrays: list[Array] = []
        """The array leaves in order, with the shapes that they have now."""
        self.lesson: Any = None
        """What the innermost loop, and those within it, found out in earlier attempts."""
        self.lagging: dict[Root, None] = {}
        """Every root that has lagged."""
        self.last_used: dict[Root, int] = {}
        """When each root was last read or written."""
        self.swaps: dict[Root, Swap] = {}
        """By each of their roots."""
        self.untyped: set[Var] = set()
        """Arrays made from lists that may be empty, for which NumPy would find no dtype."""
        self.outside_parallel: tuple[Scope, int] | None = None
        """Within the body of a parallel op: where the outermost one will stand, and when it began."""
        self.saw_disorder = False
        """Whether the body being evaluated has read an array that NumPy may not hold in C order."""
        self.compactions: dict[Var, Compaction] = {}
        """By the variable in their count."""
        self._examples: dict[Var, int] = {}
        self._sizes: set[Var] = set()
        self._entry_times = itertools.count(-(2**40))

    @contextmanager
    def unrolling(self, count: int) -> Iterator[None]:
        """Around code that is about to be evaluated so many times."""
        outer = self.unrolled
        budget.require_few_copies(outer * count)
        self.unrolled = outer * max(count, 1)
        try:
            yield
        finally:
            self.unrolled = outer

    # Cells

    def set(self, cell: Cell, content: Any) -> None:
        path = self.paths[-1]
        if cell.born < path.start:
            path.before.setdefault(cell, cell.content)
        cell.content = content

    @contextmanager
    def following(self, path: Path) -> Iterator[Path]:
        """Evaluate on a path, and undo its changes afterwards. Doing so again goes on from where it stopped."""
        self.paths.append(path)
        for cell, content in path.after.items():
            path.before[cell], cell.content = cell.content, content
        try:
            with self.builder.inside(path.scope):
                yield path
        finally:
            self.paths.pop()
            for cell, content in path.before.items():
                path.after[cell], cell.content = cell.content, content
            for root, (outside, _) in path.carried.items():
                root.content = outside

    # Memory

    def _is_outside_parallel(self, memory: Memory) -> bool:
        return self.outside_parallel is not None and memory.born < self.outside_parallel[1]

    def stored(self, root: Root) -> Var:
        """A root's IR value, which may lag. Every enclosing loop carries it from now on, since a write may follow."""
        usable(root.content)
        self.last_used[root] = now()
        for path in self.paths if root.writable else ():
            if self.outside_parallel and root.born < self.outside_parallel[1] < path.start:
                break
            if path.repeats and root.born < path.start and root not in path.carried:
                path.carried[root] = (root.content, fresh(root.content.type, [0] * isinstance(root, Pool)))
                root.content = path.carried[root][1]
        return as_var(root.content)

    def contents(self, root: Root) -> Var:
        """A root's present IR value."""
        if not (ahead := root.lag.content):
            return self.stored(root)
        for path in self.paths:
            path.caught_up[root] = None
        if self.outside_parallel is None:
            self.catch_up(root, ahead)
            return self.stored(root)
        # Nothing that a parallel body computes may be kept.
        is_old = all(map(self._is_outside_parallel, ahead))
        with self.builder.inside(self.outside_parallel[0] if is_old else self.builder.current):
            return self._caught_up(root, ahead)

    def catch_up(self, root: Root, ahead: frozenset[Root]) -> None:
        swap = self.swaps.get(root)
        if swap and all(older.lag.content == ahead == set(swap.newer) for older in swap.older):
            # One branch that only passes the buffers on needs no copy.
            with self.builder.inside(self.paths[-1].scope):
                pair = list(map(self.contents, swap.newer))
                contents = self.builder.branch(swap.condition, lambda: pair, lambda: pair[::-1])
            for older, content in zip(swap.older, contents, strict=True):
                self.stored(older)
                self.set(older, content)
                self.set(older.lag, frozenset())
        elif ahead:
            with self.builder.inside(self.paths[-1].scope):
                self.set(root, self._caught_up(root, ahead))
            self.set(root.lag, root.lag.content - ahead)

    def _caught_up(self, root: Root, ahead: Collection[Root]) -> Var:
        builder, content = self.builder, self.stored(root)
        for newer in sorted(ahead, key=lambda other: other.born):
            source = self.contents(newer)
            for condition, window in newer.links[root] or ():

                def take_over() -> tuple[Var]:
                    if window is None:
                        return (builder.map(root.shape, lambda *at: builder.read(source, at)),)
                    place = Array(root, *window).at
                    return (
                        builder.scatter(
                            content, window.shape, lambda *at: (place(at), builder.read(source, at))
                        ),
                    )

                content = as_var(builder.branch(condition, take_over, lambda: (content,))[0])
        return content

    def aliases(self, memory: Memory) -> dict[Memory, tuple[Alias, ...] | None]:
        newer = {
            other: other.links[memory]
            for path in self.paths
            for other in path.linked
            if memory in other.links
        }
        return memory.links | newer

    def link(self, memory: Memory, older: Memory, alias: Alias | None) -> None:
        if not memory.links:
            self.paths[-1].linked.append(memory)
        if alias is not None:
            memory.ways[older] = (*memory.ways.get(older, ()), alias)
        is_exact = alias is not None and memory.links.get(older, ()) is not None
        memory.links[older] = memory.ways[older] if is_exact else None

    def replace_contents(self, memory: Memory, content: Any) -> None:
        """Write a root or a container, and whatever may be the same memory.

        A newer root takes the write over at once; usually nothing reads it again, and that is dead code. An older
        one *lags* until it is read, so buffers that are swapped in a loop reach the caller's arrays only once.
        """
        if isinstance(memory, Shared):
            memory.content = content
            return
        aliases = self.aliases(memory)
        kind = memory.kind.__name__ if isinstance(memory, Container) else "array"
        for reason in (reason for other in (memory, *aliases) for reason in other.seal.content):
            self.want_shared(memory, *aliases)
            raise NeedsUnrolling(
                f"this {kind} cannot be changed: {reason}",
                "change a copy and return that, or keep the numbers in one array",
            )
        if self._is_outside_parallel(memory):
            raise CompileError(
                f"this {kind} is changed by a function that runs for all elements at once", "use a `for` loop"
            )
        self.set(memory, content)
        for other, known in aliases.items():
            if isinstance(memory, Root) and isinstance(other, Root) and known is not None:
                self._pass_on(memory, other, known)
            elif isinstance(other, Root) and not other.writable:
                raise CompileError("this may write to a read-only array", "write to a `.copy()`")
            else:
                if isinstance(other, Container):
                    self.want_shared(memory, other)
                self.set(other, _stale(kind, self.builder.location))

    def want_shared(self, *things: Any) -> None:
        """If this evaluation is refused, the next should make these in one heap. They are memory, or its forms."""
        self.program.sharing.want(site for thing in things for site in thing.sites)

    def _pass_on(self, root: Root, other: Root, known: tuple[Alias, ...]) -> None:
        builder = self.builder
        if not other.writable:
            for alias in known:
                self.check(
                    builder.apply("invert", alias.condition),
                    ValueError,
                    "assignment destination is read-only",
                )
        elif other in root.links:
            self.lagging[other] = None
            self.set(other.lag, other.lag.content | {root})
        elif not isinstance(other.content, Poison):
            for condition, window in known:
                old, place = self.stored(other), Array(root, *window).at if window else tuple
                (new,) = builder.branch(
                    condition,
                    lambda: (builder.map(other.shape, lambda *at: builder.read(root.content, place(at))),),
                    lambda: (old,),
                )
                self.set(other, new)

    # Errors at run time

    def check(self, condition: Operand, error: type[BaseException], message: str, *values: Operand) -> None:
        failure = Failure(error, message)
        self.builder.check(condition, failure, *values)
        if condition == FALSE:
            raise Raised(failure)

    def fail(self, error: type[BaseException], message: str) -> NoReturn:
        """This path raises. The message is plain text."""
        failure = Failure(error, message.replace("{", "{{").replace("}", "}}"))
        self.builder.check(FALSE, failure)
        raise Raised(failure)

    def reject(self, value: Value, message: str, error: type[Exception] = TypeError) -> NoReturn:
        """The value has the wrong type. Python is sure to say so too only if the type is one that we know."""
        kind = python_type(value)
        if is_number(value) or kind in (type(None), tuple, list, dict, range, slice, np.ndarray):
            self.fail(error, message)
        raise CompileError(
            f"a {kind.__name__} cannot be used here", "convert it outside the compiled function"
        )

    def compute(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Run a pure function on known values now. What it raises is raised when the program gets here."""
        try:
            return function(*arguments, **keywords)
        except (ArithmeticError, LookupError, MemoryError, TypeError, ValueError) as error:
            # NumPy's private error classes cannot be made from a message, but their public bases can.
            self.fail(next(kind for kind in type(error).__mro__ if "._" not in kind.__module__), str(error))

    # Guards

    def declare(self, var: Var, example: int | None = None, is_size: bool = False) -> None:
        """`var` comes from the caller. It counts as older than all that the function computes."""
        var.order = (next(self._entry_times), 0)
        if example is not None:
            self._examples[var] = example
        if is_size:
            self._sizes.add(var)

    def example(self, index: Index) -> int | None:
        """The value in the call being compiled, if it depends on nothing but the arguments."""
        return index.evaluate(self._examples) if index.variables <= self._examples.keys() else None

    def guard(self, name: str, left: Operand, right: Operand) -> None:
        builder = self.builder
        with builder.inside(self.entry):
            condition = builder.apply(name, left, right)
            builder.check(condition, GUARD)
        scope: Scope | None = builder.current
        while scope is not None and scope is not self.entry:
            scope.facts.assume(condition)
            scope = scope.parent

    def require(self, goal: Index, optional: bool = False) -> bool:
        """Whether `goal >= 0` is known, or can be made so by guards.

        An `optional` guard only saves a check. Outside loops, that is not worth a variant for a new integer.
        """
        facts = self.builder.facts
        if facts.nonnegative(goal):
            return True
        if not (self.eager if optional else self._may_guard):
            return False
        anything = not optional or self.outside_parallel or any(path.repeats for path in self.paths)

        def accept(candidate: Index) -> bool:
            # The two sides stay apart, since their difference might not fit in 64 bits.
            if candidate.evaluate(self._examples) < 0:
                return False
            for constant in (0, candidate.constant):
                right = Index(constant, tuple(term for term in candidate.terms if term[1] > 0))
                if all(map(self.entry.facts.within, (right - candidate, right))):
                    self.guard("less_equal", right - candidate, right)
                    return True
            return False

        return facts.sufficient(goal, frozenset(self._examples if anything else self._sizes), accept)

    def require_equal(self, left: Index, right: Index) -> bool:
        facts = self.builder.facts
        if facts.equal(left, right):
            return True
        difference = facts.resolve(left - right)
        if not self._may_guard or self.example(difference) != 0:
            return False
        if self.example(left) is None:
            left, right = difference, Index(0)
        self.guard("equal", left, right)
        return True

    def decide(self, condition: Operand) -> bool | None:
        """The truth of a branch's condition, if only one side need be compiled."""
        truth = self.builder.facts.truth(condition)
        return self.guard_truth(condition) if truth is None and self.specialises else truth

    def guard_truth(self, condition: Operand) -> bool | None:
        if not isinstance(condition, Var):
            return None
        if condition in self._examples:
            truth = bool(self._examples[condition])
            self.guard("equal", condition, TRUE if truth else FALSE)
            return truth
        op = condition.definition
        if not isinstance(op, Apply):
            return None
        if op.name == "invert":
            inner = self.guard_truth(op.operands[0])
            return None if inner is None else not inner
        examples = [self.example(operand) if isinstance(operand, Index) else None for operand in op.operands]
        if None in examples or op.name not in _OPPOSITES:
            return None
        if truth := bool(OPERATIONS[op.name].evaluate(*examples)):
            self.guard(op.name, *op.operands)
        else:
            self.guard(_OPPOSITES[op.name], *reversed(op.operands))
        return truth

    def narrowed(self, value: Value) -> Value:
        """Without the options that the path taken rules out."""
        if not isinstance(value, Either) or len(value.options) == 1:
            return value
        pairs = zip(value.flags, value.options, strict=True)
        possible = [pair for pair in pairs if self.builder.facts.truth(pair[0]) is not False]
        if len(possible) in (0, len(value.options)):
            return value
        return possible[0][1] if len(possible) == 1 else Either(*zip(*possible, strict=True))

    def static(self, value: Value, role: str) -> Value:
        """The value as a Python object, for a role in which it decides types."""
        if isinstance(value, tuple):
            return tuple(self.static(item, role) for item in value)
        if isinstance(value, Container) and issubclass(value.kind, str | bytes | tuple):
            raise _unknown(role)
        if not isinstance(value, Number | Complex | Either | Text):
            return value
        if isinstance(value, Either | Text):
            raise _unknown(role)
        operand = parts_of(value)[0]
        if isinstance(operand, Index):
            operand = self.builder.facts.simplify(operand)
            if (example := self.example(operand)) is not None:
                self.guard("equal", operand, Index(example))
                return number(Index(example), value.weak)
        elif operand.type is BOOL and (truth := self.guard_truth(operand)) is not None:
            return truth
        raise _unknown(role)


def _unknown(role: str) -> NeedsUnrolling:
    return NeedsUnrolling(
        f"{role} must be known when compiling, but is computed at run time",
        "use a constant, or an integer that is passed as an argument",
    )


def _stale(kind: str, location: Location | None) -> Stale:
    return Stale(
        f"this {kind} may or may not share memory with one that was written at line {location and location.line}",
        "make that explicit: write to a `.copy()`, or through a plain slice of the array itself",
    )
