"""The state of one evaluation: the builder, the undo journals, and the guards.

A *guard* is a condition on the arguments' sizes and integers that holds for the call being compiled, and
that the code then relies on. It is checked on entry; a call that breaks it gets another variant. Guards
keep clamps, broadcasts and bounds checks out of the code, and never change what the program raises.
"""

from __future__ import annotations

import itertools
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, NoReturn

import numpy as np

from volte.errors import CompileError, Failure, GuardFailed, Location
from volte.frontend.values import (
    Cell,
    Complex,
    NeedsUnrolling,
    Number,
    Poison,
    Root,
    Value,
    number,
    parts_of,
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


@dataclass(frozen=True, slots=True)
class Compaction:
    """The elements that a mask selects."""

    mask: Var
    count: Index
    positions: tuple[Var, ...]
    """For each axis of the mask, an array that begins with the indices of those elements, in C order."""


@dataclass(eq=False)
class Path:
    """A stretch of code that may not run, or may run again: a side of a branch, or the body of a loop."""

    scope: Scope
    repeats: bool = False
    start: int = field(default_factory=now)
    before: dict[Cell, Any] = field(default_factory=dict)
    after: dict[Cell, Any] = field(default_factory=dict)
    """With `before`, the contents of the older cells that it changed."""
    linked: list[Root] = field(default_factory=list)
    """The roots made on it that have links."""
    carried: dict[Root, tuple[Var, Var]] = field(default_factory=dict)
    """In a loop: for each older root that it has looked at, the content outside and the parameter inside."""


class Context:
    call: Callable[..., Value]
    """`call(function, *arguments, **keywords)` evaluates a call."""
    capture: Callable[[Source], Value]
    """The value at a place outside the arguments, which is then watched on every call."""

    def __init__(self, options: Options, earlier_variants: int, decides_branches: bool) -> None:
        self.options = options
        self._decides_branches = decides_branches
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
        self.outside_parallel: tuple[Scope, int] | None = None
        """Within the body of a parallel op: where the outermost one will stand, and when it began."""
        self.saw_disorder = False
        """Whether the body being evaluated has read an array that NumPy may not hold in C order."""
        self.compactions: dict[Var, Compaction] = {}
        """By the variable in their count."""
        self._examples: dict[Var, int] = {}
        self._sizes: set[Var] = set()
        self._entry_times = itertools.count(-(2**40))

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

    def contents(self, root: Root) -> Var:
        """A root's IR value. Every enclosing loop carries it from now on, since a write may still follow."""
        usable(root.content)
        for path in self.paths if root.writable else ():
            if path.repeats and root.born < path.start and root not in path.carried:
                path.carried[root] = (root.content, fresh(root.content.type))
                root.content = path.carried[root][1]
        return as_var(root.content)

    def aliases(self, root: Root) -> dict[Root, Operand | None]:
        newer = {
            other: other.links[root] for path in self.paths for other in path.linked if root in other.links
        }
        return root.links | newer

    def link(self, root: Root, older: Root, condition: Operand | None) -> None:
        if not root.links:
            self.paths[-1].linked.append(root)
        root.links[older] = condition

    def replace_contents(self, root: Root, content: Var) -> None:
        """Write a root, and whatever may be the same memory."""
        builder = self.builder
        self.set(root, content)
        for other, same in self.aliases(root).items():
            if same is None and not other.writable:
                raise CompileError("this may write to a read-only array", "write to a `.copy()`")
            if same is None:
                self.set(other, _stale(builder.location.line if builder.location else 0))
            elif not other.writable:
                self.check(builder.apply("invert", same), ValueError, "assignment destination is read-only")
            elif not isinstance(other.content, Poison):
                old = self.contents(other)
                (new,) = builder.branch(
                    same,
                    lambda: (builder.map(other.shape, lambda *at: builder.read(content, at)),),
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

    def compute(self, function: Callable[..., Any], *arguments: Any, **keywords: Any) -> Any:
        """Run a pure function on known values now. What it raises is raised when the program gets here."""
        try:
            with np.errstate(all="ignore"), warnings.catch_warnings(action="ignore"):
                return function(*arguments, **keywords)
        except (ArithmeticError, LookupError, TypeError, ValueError) as error:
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
            right = Index(0, tuple(term for term in candidate.terms if term[1] > 0))
            left = right - candidate
            holds = candidate.evaluate(self._examples) >= 0 and all(
                map(self.entry.facts.within, (left, right))
            )
            if holds:
                self.guard("less_equal", left, right)
            return holds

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
        return self._guard_truth(condition) if truth is None and self._decides_branches else truth

    def _guard_truth(self, condition: Operand) -> bool | None:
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
            inner = self._guard_truth(op.operands[0])
            return None if inner is None else not inner
        examples = [self.example(operand) if isinstance(operand, Index) else None for operand in op.operands]
        if None in examples or op.name not in _OPPOSITES:
            return None
        if truth := bool(OPERATIONS[op.name].evaluate(*examples)):
            self.guard(op.name, *op.operands)
        else:
            self.guard(_OPPOSITES[op.name], *reversed(op.operands))
        return truth

    def static(self, value: Value, role: str) -> Value:
        """The value as a Python object, for a role in which it decides types."""
        if isinstance(value, tuple):
            return tuple(self.static(item, role) for item in value)
        if not isinstance(value, Number | Complex):
            return value
        operand = parts_of(value)[0]
        if isinstance(operand, Index):
            operand = self.builder.facts.simplify(operand)
            if (example := self.example(operand)) is not None:
                self.guard("equal", operand, Index(example))
                return number(Index(example), value.weak)
        elif operand.type is BOOL and (truth := self._guard_truth(operand)) is not None:
            return truth
        raise NeedsUnrolling(
            f"{role} must be known when compiling, but is computed at run time",
            "use a constant, or an integer that is passed as an argument",
        )


def _stale(line: int) -> Poison:
    return Poison(
        f"this array may or may not share memory with one that was written at line {line}",
        "make that explicit: write to a `.copy()`, or through a plain slice of the array itself",
    )
