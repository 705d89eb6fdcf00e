"""What `explain` says of a plan: one remark for each step that solves something."""

from __future__ import annotations

from volte.inversion import plan
from volte.inversion.plan import Plan, Step
from volte.ir.builder import Builder


def note_steps(builder: Builder, planned: Plan) -> None:
    for step in planned.walk():
        if step.op is not None and (text := _text(step)):
            inner = {slot for part in step.plans for slot in part.slots}
            kinds = [slot.kind.value for slot in step.slots if slot not in inner and not slot.dormant]
            parameters = f" (parameters: {', '.join(kinds)})" if kinds else ""
            builder.note(step.op.location, f"inverted: {text}{parameters}")


def _text(step: Step) -> str:
    match step:
        case plan.Solve():
            return f"`{step.op.name}` is undone in closed form"
        case plan.Method():
            return step.text
        case plan.Rewind():
            return "the loop is run backwards"
        case plan.Fork():
            return "the condition is known, so only its branch is solved"
        case plan.Retract():
            return "the known contributions are taken out"
        case plan.Presume():
            return "the indices are checked to be a permutation"
        case plan.Choose():
            return "no equation fixes a value here, so it is chosen"
    return ""
