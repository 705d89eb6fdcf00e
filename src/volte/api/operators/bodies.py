"""Stages the function that a parallel operator calls many times, in no particular order."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from volte.errors import CompileError, Failure
from volte.frontend.context import Context, Raised
from volte.frontend.staging import Static, Tree, stage
from volte.frontend.values import Marks, Value
from volte.ir.nodes import Region
from volte.ir.types import Operand


def stage_apart(
    context: Context, models: Sequence[Operand], run: Callable[[Sequence[Operand]], Value], role: str
) -> tuple[Region, Tree | Static, Failure | None]:
    """As `stage`, but nothing is emitted. If the function always raises, the last part says what."""
    failure: Failure | None = None

    def guarded(parameters: Sequence[Operand]) -> Value:
        nonlocal failure
        # An operator takes no derivative, so the function is compiled as it would be outside.
        context.stagings -= 1
        try:
            result = run(parameters)
        except Raised as raised:
            failure = raised.failure
            return None
        finally:
            context.stagings += 1
        path = context.paths[-1]
        if any(not isinstance(cell, Marks) and cell not in path.caught_up for cell in path.before):
            raise CompileError(
                f"{role} changes an outer array, container or variable, which all its calls share",
                "change a copy and return it, or use a `for` loop",
                context.last_location,
            )
        return result

    location = context.builder.location
    region, tree = stage(context, models, guarded)
    context.builder.location = location
    return region, tree, failure


def raise_again(context: Context, failure: Failure | None) -> None:
    """A function that always raises has no type of result, so its operator raises even if it never calls it."""
    if failure is not None:
        context.fail(failure.error, failure.message.replace("{}", "?"))
