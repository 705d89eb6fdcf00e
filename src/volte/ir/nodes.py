"""The ops of the IR: SSA with nested regions and value semantics.

    def smooth(x):                      %x: f64[%n]
        for i in range(1, len(x)):      %y = loop %i < %n - 1 carrying %a = %x
            x[i] += x[i - 1]                %s = add (read %a[%i + 1]), (read %a[%i])
                                            yield True, (update %a[%i + 1] = %s)

Invariants, which `verifier.py` checks where it can:
- A region sees what is defined before it in the regions around it. Ops never change once made.
- Reads and writes are in bounds, because a `Check` or a branch before them says so. So a pass may move
  one later or further in, but earlier or further out only with a proof.
- A `Check` stays until it is proved. An op that `has_effect` happens exactly once, in its turn, and no check
  moves past it. Whatever cannot fail may go when it is unused.
- There are no layout ops. A slice, transpose, reshape, broadcast or gather is a `Map` that only reads,
  and a write to one is a `Scatter`; the index algebra says all that a pass needs to know about them.
"""

from __future__ import annotations

import copy
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self

import numpy as np

from volte.errors import Failure, GuardFailed, Location
from volte.ir.index import ZERO, Index
from volte.ir.types import Operand, Shape, StackType, as_index, as_indices, as_var, is_array, variables_of
from volte.ir.values import TRUE, Scalar, Var

FOREVER = Index(2**63 - 1)
"""The count of a `while` loop."""


@dataclass(frozen=True, eq=False)
class Region:
    parameters: tuple[Var, ...]
    ops: tuple[Op, ...]
    results: tuple[Operand, ...]

    @cached_property
    def defined(self) -> frozenset[Var]:
        """The variables of this region itself, not of those within."""
        variables = [*self.parameters, *(result for op in self.ops for result in op.results)]
        return frozenset(variables).union(*(var.sizes for var in variables))

    @cached_property
    def free(self) -> frozenset[Var]:
        return variables_of(self.results).union(*(op.uses for op in self.ops)) - self.defined

    def walk(self) -> Iterator[Op]:
        """Every op at every depth, each before those within it."""
        # Not recursive, since nested generators would hand each op up through every level.
        pending = list(self.ops[::-1])
        while pending:
            yield (op := pending.pop())
            for region in op.regions[::-1]:
                pending += region.ops[::-1]


@dataclass(frozen=True, eq=False)
class Function:
    name: str
    body: Region
    given: tuple[int, ...] = ()
    """For a subroutine, the positions of the parameters whose memory it may write or use up."""
    taken_over: tuple[int, ...] = ()
    """Those of them that are `consumed` arrays."""


@dataclass(eq=False)
class Subroutine:
    """What a `Call` calls. All but the body is known first, so the body may call the subroutine itself."""

    name: str
    parameters: tuple[Var, ...]
    results: tuple[Var, ...]
    """With `parameters`, the declared leaves. The sizes of each may mention those before it."""
    in_place: Mapping[int, int]
    """For each result that is an array parameter after the writes to it, the position of that parameter."""
    has_effect: bool
    can_fail: bool
    consumed: frozenset[Var] = frozenset()
    """The array parameters whose memory becomes its own, to grow or to release."""
    is_nested: bool = False
    """Whether the body and the calls still hold the leaves in records."""
    body: Region = field(init=False, repr=False)
    """It has no free variables. It is set once."""
    derived: dict[Hashable, Any] = field(init=False, repr=False, default_factory=dict)
    """What transforms have made of it, so that they make each thing once, and end on recursion."""

    def but(self, **changes: Any) -> Subroutine:
        """One that is declared alike, and has no body yet."""
        return replace(self, **changes)

    @property
    def function(self) -> Function:
        stacks = (k for k, var in enumerate(self.parameters) if isinstance(var.type, StackType))
        consumed = tuple(k for k, var in enumerate(self.parameters) if var in self.consumed)
        return Function(self.name, self.body, (*self.in_place.values(), *stacks, *consumed), consumed)


class Op:
    def __init__(self, operands: Sequence[Operand], results: Sequence[Var], *regions: Region) -> None:
        self.location: Location | None = None
        self._set(operands, results, regions)

    def _set(self, operands: Sequence[Operand], results: Sequence[Var], regions: Sequence[Region]) -> None:
        self.operands = tuple(operands)
        self.results = tuple(results)
        self.regions = tuple(regions)
        self.uses: frozenset[Var] = variables_of(operands).union(*(region.free for region in regions))
        """Every variable from outside that the op or its regions mention."""
        self.has_effect: bool = self._has_own_effect() or any(op.has_effect for r in regions for op in r.ops)
        """Whether it prints, draws random numbers or calls C. If so, it `can_fail` too."""
        self.can_fail: bool = self._fails_itself() or any(op.can_fail for r in regions for op in r.ops)
        for result in results:
            result.definition = self

    def _has_own_effect(self) -> bool:
        return False

    def _fails_itself(self) -> bool:
        return isinstance(self, Check) or self._has_own_effect()

    def replace(
        self,
        operands: Sequence[Operand] | None = None,
        results: Sequence[Var] | None = None,
        regions: Sequence[Region] | None = None,
        **attributes: Any,
    ) -> Self:
        """The op that takes this one's place, for passes that keep variables instead of rebuilding."""
        op = copy.copy(self)
        vars(op).update(attributes)
        op._set(
            self.operands if operands is None else operands,
            self.results if results is None else results,
            self.regions if regions is None else regions,
        )
        return op

    @property
    def result(self) -> Var:
        (only,) = self.results
        return only


class Apply(Op):
    """A scalar operation from `table.py`. The target of a cast is the type of its result."""

    def __init__(self, name: str, operands: Sequence[Operand], result: Var) -> None:
        super().__init__(operands, (result,))
        self.name = name


class Check(Op):
    """`(condition, *values)`: raise unless the condition holds. The values fill in the message."""

    def __init__(self, failure: Failure, operands: Sequence[Operand]) -> None:
        super().__init__(operands, ())
        self.failure = failure

    @property
    def condition(self) -> Operand:
        return self.operands[0]

    @property
    def is_guard(self) -> bool:
        """Guards stand before all else that a function does."""
        return self.failure.error is GuardFailed


class _OnArray(Op):
    @property
    def array(self) -> Var:
        return as_var(self.operands[0])


class Read(_OnArray):
    """`(array, *indices)`: one element."""

    @property
    def indices(self) -> Shape:
        return as_indices(self.operands[1:])


class Update(_OnArray):
    """`(array, value, *indices)`: the array with one element replaced."""

    @property
    def value(self) -> Operand:
        return self.operands[1]

    @property
    def indices(self) -> Shape:
        return as_indices(self.operands[2:])


class Accumulate(Update):
    """`(array, value, *indices)`: the array with one element combined with the value.

    It is made by the last pass before buffers are placed, and so no rewriter meets it.
    """

    def __init__(self, operator: str, operands: Sequence[Operand], result: Var) -> None:
        super().__init__(operands, (result,))
        self.operator = operator


class Empty(Op):
    """`(*shape)`: an array whose elements are arbitrary."""


class Table(Op):
    """A constant array."""

    def __init__(self, values: np.ndarray[Any, Any], result: Var) -> None:
        super().__init__((), (result,))
        self.values = values


class Parallel(Op):
    """An op whose body runs once for each point of a box, in any order. The body takes the indices."""

    @property
    def body(self) -> Region:
        return self.regions[0]

    @property
    def extents(self) -> Shape:
        """Never negative."""
        return as_indices(self.operands)

    @property
    def space(self) -> tuple[tuple[Var, Index], ...]:
        return tuple(zip(self.body.parameters, self.extents, strict=True))

    @property
    def point(self) -> Shape:
        """The indices as the body spells them: along an axis of extent 1, that is 0."""
        return tuple(ZERO if extent == 1 else Index.of(var) for var, extent in self.space)


class Map(Parallel):
    """`(*extents)`: one array for each scalar that the body yields."""


class Reduce(Parallel):
    """`(*extents)`: one scalar for each that the body yields, combined by that position's operator."""

    def __init__(
        self, operators: Sequence[str], extents: Shape, results: Sequence[Var], body: Region
    ) -> None:
        super().__init__(extents, results, body)
        self.operators = tuple(operators)


class Scatter(Parallel, _OnArray):
    """`(array, *extents)`: the array with elements replaced, or combined by `operator`.

    The body yields `(enabled, value, *indices)`, and sees the array as it was before. Where writes
    collide and there is no operator, the last in C order wins. `unique` promises that none do.
    """

    def __init__(
        self, operator: str | None, unique: bool, operands: Sequence[Operand], result: Var, body: Region
    ) -> None:
        super().__init__(operands, (result,), body)
        self.operator = operator
        self.unique = unique

    @property
    def extents(self) -> Shape:
        return as_indices(self.operands[1:])

    @property
    def enabled(self) -> Operand:
        return self.body.results[0]

    @property
    def value(self) -> Operand:
        return self.body.results[1]

    @property
    def indices(self) -> Shape:
        return as_indices(self.body.results[2:])


@dataclass(frozen=True, slots=True)
class Schedule:
    """How a loop may run, and how it will."""

    reductions: tuple[str | None, ...] | None = None
    """Present if the iterations are independent. Per carry: the operator that accumulates into it,
    or None for an array that is updated in place at cells which no other iteration touches."""
    obstacle: str | None = None
    """Otherwise, why not, once that is known. Empty for the compiler's own loops, which concern no user."""
    in_step: tuple[str | None, ...] | None = None
    """In place of `reductions`, for a loop that may run in vectors which keep their order, but not in threads."""
    prefetch: int = 0
    """How many elements further on the arrays that the loop writes will be wanted next."""
    lanes: int = 1
    """How many iterations run at once, in vectors."""
    tail_lanes: int = 1
    """Likewise for those that are left over, under a mask."""
    threaded: bool = False
    is_border: bool = False
    """Whether the loop takes what is left when an interior has been split off."""
    promised: bool = False
    """Whether the user says that the iterations are independent. `keep_promises` turns that into `reductions`."""

    def keeping(self, positions: Sequence[int]) -> Schedule:
        """For the loop with only these of its carries."""
        reductions, in_step = (
            None if operators is None else tuple(operators[k] for k in positions)
            for operators in (self.reductions, self.in_step)
        )
        return (
            self if reductions is in_step is None else replace(self, reductions=reductions, in_step=in_step)
        )


SEQUENTIAL = Schedule()
IN_ORDER = Schedule(obstacle="")


class Loop(Op):
    """`(count, *initial)`: both `for` and `while`.

    The body takes `(index, *carries)` and yields `(proceed, *carries)`. It runs for the indices from 0 up
    to `count`, which may be negative, or until it yields a false `proceed`. The results are the last
    carries. A carried array keeps its shape, except along the open axes of its parameter.
    """

    def __init__(
        self, schedule: Schedule, operands: Sequence[Operand], results: Sequence[Var], body: Region
    ) -> None:
        super().__init__(operands, results, body)
        self.schedule = schedule

    @property
    def body(self) -> Region:
        return self.regions[0]

    @property
    def count(self) -> Index:
        return as_index(self.operands[0])

    @property
    def initial(self) -> tuple[Operand, ...]:
        return self.operands[1:]

    @property
    def index(self) -> Var:
        return self.body.parameters[0]

    @property
    def carries(self) -> tuple[Var, ...]:
        return self.body.parameters[1:]

    @property
    def proceed(self) -> Operand:
        return self.body.results[0]

    @property
    def following(self) -> tuple[Operand, ...]:
        return self.body.results[1:]

    @property
    def exits_early(self) -> bool:
        return self.proceed != TRUE

    @property
    def independent(self) -> bool:
        return self.schedule.reductions is not None


class Branch(Op):
    """`(condition,)`: the results of the first region if it holds, else of the second."""

    @property
    def condition(self) -> Operand:
        return self.operands[0]


class Invocation(Op):
    """An op that runs code from elsewhere. Once tokens are threaded, one with effects takes and gives one first."""

    @property
    def handovers(self) -> list[tuple[Var, Var]]:
        """Each result that is an operand after writes in place, with that operand."""
        raise NotImplementedError


class Call(Invocation):
    """`(*arguments)`: the results of a subroutine."""

    def __init__(self, callee: Subroutine, operands: Sequence[Operand], results: Sequence[Var]) -> None:
        self.callee = callee
        super().__init__(operands, results)

    def _has_own_effect(self) -> bool:
        return self.callee.has_effect

    def _fails_itself(self) -> bool:
        return self.callee.can_fail or self.callee.has_effect

    @property
    def handovers(self) -> list[tuple[Var, Var]]:
        return [(self.results[k], as_var(self.operands[j])) for k, j in self.callee.in_place.items()]


class Foreign(Invocation):
    """`(*arrays, *values)`: calls a C function. Gives the arrays that it may write, and then what it returns.

    Each value is an argument, unless `pointers` names one of the arrays for it: then the argument is the
    address of the element with that number. The arrays that may be written come first.
    """

    def __init__(
        self,
        function: Any,
        pointers: Sequence[int | None],
        operands: Sequence[Operand],
        results: Sequence[Var],
        failure: Failure | None = None,
        keepsake: int = 0,
    ) -> None:
        super().__init__(operands, results)
        self.function = function
        """A `ctypes` function, of which only the address counts."""
        self.pointers = tuple(pointers)
        self.failure = failure
        """If present, the function returns a C `int`, and this is raised unless that is zero."""
        self.keepsake = keepsake
        """If not zero, a further first argument points to this many new bytes, which last until the kernel ends."""

    def _has_own_effect(self) -> bool:
        return True

    @property
    def arguments(self) -> list[tuple[Operand, Var | None]]:
        """Each value, with the array that it points into."""
        arrays = [as_var(operand) for operand in self.operands if is_array(operand)]
        values = [operand for operand in self.operands if isinstance(operand.type, Scalar)]
        return [
            (value, None if k is None else arrays[k]) for value, k in zip(values, self.pointers, strict=True)
        ]

    @property
    def returned(self) -> Var | None:
        return next((var for var in self.results if isinstance(var.type, Scalar)), None)

    @property
    def handovers(self) -> list[tuple[Var, Var]]:
        arrays = map(as_var, filter(is_array, self.operands))
        return list(zip(filter(is_array, self.results), arrays, strict=False))


class Print(Foreign):
    """A foreign call that gives nothing, and changes nothing that the program can see."""


class NewStack(Op):
    """An empty stack."""


class Push(Op):
    """`(stack, item)`: the longer stack."""


class Pop(Op):
    """`(stack, *shape)`: the shorter stack and its last item. The shape is that item's, if it is an array.

    An empty stack gives zeros. That is the adjoint of the items which a subroutine left on a tape unread.
    """


class Unpack(Op):
    """`(record,)`: its fields."""


class Pack(Op):
    """`(*fields)`: a record."""


class Name(Op):
    """`(index,)`: the same integer as a variable of its own, so that the index algebra does not look inside."""


class Threads(Op):
    """How many threads the call may use."""


class Commit(_OnArray):
    """`(argument, value)`: leave the value in the caller's array. Only at the very end of a function."""


class Copy(_OnArray):
    """`(array,)`: the same value in memory of its own. Only buffer placement makes these."""


class Release(Op):
    """`(value,)`: the memory of an array or a stack is no longer needed. Only buffer placement makes these."""
