"""`explain`: what the compiler did with each line of the source, and what it could not do."""

from __future__ import annotations

import html
import linecache
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from volte import pipeline
from volte.analysis.accesses import has_loops
from volte.api.compiled import compiled, compiling
from volte.ir import nodes
from volte.ir.nodes import Function, Op, Region
from volte.ir.notes import FUSED, Note, listening
from volte.ir.programs import subroutines
from volte.lowering.cuda.nodes import Grid, Launch
from volte.runtime import host_target

Section = tuple[str, list[tuple[int, str, list[str]]]]
"""A function's heading, and its lines: the number, the source, and what is said of it."""


class Explanation:
    """Prints as text, and shows as a table in a notebook. The wording may change between versions."""

    def __init__(self, notes: Iterable[Note]) -> None:
        said: defaultdict[tuple[str, str], defaultdict[int, dict[str, None]]] = defaultdict(
            lambda: defaultdict(dict)
        )
        for location, text in notes:
            said[location.file, location.function][location.line][text] = None
        self._sections: list[Section] = [
            (
                f"{function} in {file}",
                [
                    (line, linecache.getline(file, line).strip(), _reconciled(list(lines[line])))
                    for line in sorted(lines)
                ],
            )
            for (file, function), lines in sorted(said.items(), key=lambda item: (item[0][0], min(item[1])))
        ]

    def __str__(self) -> str:
        text = []
        for heading, lines in self._sections:
            text.append(heading)
            for number, source, remarks in lines:
                text += [f"{number:5}  {source}", *(f"         - {remark}" for remark in remarks)]
        return "\n".join(text) or "Straight-line scalar code: no loops, arrays or checks."

    __repr__ = __str__

    def _repr_html_(self) -> str:
        rows = []
        for heading, lines in self._sections:
            rows.append(f'<tr><th colspan="3" style="text-align:left">{html.escape(heading)}</th></tr>')
            for number, source, remarks in lines:
                cells = (
                    str(number),
                    f"<code>{html.escape(source)}</code>",
                    "<br>".join(map(html.escape, remarks)),
                )
                rows.append(
                    "<tr>"
                    + "".join(f'<td style="text-align:left;vertical-align:top">{cell}</td>' for cell in cells)
                    + "</tr>"
                )
        return "<table>\n" + "\n".join(rows) + "\n</table>" if rows else f"<p>{self}</p>"


def _reconciled(remarks: list[str]) -> list[str]:
    if FUSED in remarks and any("is stored" in remark for remark in remarks):
        return [*(remark for remark in remarks if remark != FUSED), "the other intermediates are fused"]
    return remarks


def explain(f: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Explanation:
    """Per source line: what was fused, vectorised, threaded, buffered, saved, checked or inverted, and why not."""
    function = compiled(f)
    with listening() as notes:
        traced = function._program(args, kwargs).source
    with compiling():
        *_, (_, final) = pipeline.stages(traced.function, host_target(function._device), traced.exact)
    on_gpu = function._device == "cuda"
    return Explanation([*notes, *(_of_host(final.body) if on_gpu else _of_program(final))])


def _of_host(region: Region, within: tuple[nodes.Loop, ...] = ()) -> Iterator[Note]:
    """Of a program for a GPU."""
    for op in region.ops:
        if isinstance(op, Launch):
            yield from _of_kernel(op, within)
            continue
        remarks: Iterable[str] = _of_op(op, within)
        if isinstance(op, nodes.Read):
            remarks = ["the host waits for a number from the GPU" + " in every iteration" * bool(within)]
        elif isinstance(op, nodes.Loop):
            has_kernels = any(isinstance(inner, Launch) for inner in op.body.walk())
            what = "launches kernels in turn" if has_kernels else "touches no array"
            remarks = [f"a loop on the host, which {what}{_because(op)}"]
        yield from ((op.location, text) for text in remarks if op.location)
        for inner in op.regions:
            yield from _of_host(inner, (*within, op) if isinstance(op, nodes.Loop) else within)


def _of_kernel(launch: Launch, within: tuple[nodes.Loop, ...]) -> Iterator[Note]:
    for top in launch.body.ops:
        if isinstance(top, Grid) and top.location:
            yield top.location, "a kernel, spread over the GPU's threads"
        elif isinstance(top, nodes.Loop) and top.location and top.schedule.obstacle != "":
            yield top.location, f"runs in one thread of the GPU{_because(top)}"
        for op in Region((), (top,), ()).walk():
            remarks = (
                [] if isinstance(op, nodes.Loop) else list(_of_op(op, within if op is top else (launch,)))
            )
            if isinstance(op, nodes.Accumulate) and isinstance(top, Grid):
                remarks.append(
                    "updates that may collide are atomic, and a small array has a copy for each block"
                )
            yield from ((op.location, text) for text in remarks if op.location)


def _because(loop: nodes.Loop) -> str:
    return f", because {loop.schedule.obstacle}" if loop.schedule.obstacle else ""


def _of_program(function: Function) -> Iterator[Note]:
    for body in (function.body, *(subroutine.body for subroutine in subroutines(function.body))):
        yield from _of_region(body, within=())


def _of_region(region: Region, within: tuple[nodes.Loop, ...]) -> Iterator[Note]:
    for op in region.ops:
        if op.location is not None:
            yield from ((op.location, text) for text in _of_op(op, within))
        for inner in op.regions:
            yield from _of_region(inner, (*within, op) if isinstance(op, nodes.Loop) else within)


def _of_op(op: Op, within: tuple[nodes.Loop, ...]) -> Iterator[str]:
    if isinstance(op, nodes.Loop):
        yield from _of_loop(op, within)
    elif isinstance(op, nodes.Check) and not op.is_guard and op.failure.error is not MemoryError:
        is_border = bool(within) and within[-1].schedule.is_border
        often = "only in the loop's border" if is_border else "in every iteration" if within else "once"
        yield f"checked for {op.failure.error.__name__} {often}"
    elif isinstance(op, nodes.Copy):
        yield "copies an array, because its old contents are still needed or are the caller's"
    elif isinstance(op, nodes.Push):
        yield "saves a value on a stack, for the gradient or for a growing list"
    elif isinstance(op, nodes.Call):
        yield "a native call"


def _of_loop(loop: nodes.Loop, within: tuple[nodes.Loop, ...]) -> Iterator[str]:
    schedule = loop.schedule
    if schedule.threaded:
        yield "threaded, when there is enough work"
    if schedule.lanes > 1:
        yield f"vectorised, {schedule.lanes} lanes" + (
            ", with inner loops inside the vectors" if has_loops(loop.body) else ""
        )
    elif schedule.obstacle:
        shares_line = any(
            op.location == loop.location for op in loop.body.walk() if isinstance(op, nodes.Loop)
        )
        yield f"{'its outermost loop ' * shares_line}runs in order, because {schedule.obstacle}"
    elif loop.independent and not schedule.is_border and all(outer.schedule.lanes == 1 for outer in within):
        inner = (op for op in loop.body.walk() if isinstance(op, nodes.Loop))
        if all(op.schedule.lanes == 1 for op in inner):
            yield "not vectorised: it allocates or calls, or vectors would be no faster"
