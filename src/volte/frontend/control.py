"""Branches and loops whose conditions and counts are known only at run time.

Each side of a branch is evaluated and undone, and the cells that either changed are merged. A loop's body is
evaluated under a guess of what it carries and in which forms, and again until the guess holds.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection

from volte.errors import CompileError
from volte.frontend import merging
from volte.frontend.context import Context, Path, Raised
from volte.frontend.merging import Extraction, Form, Link, NumberForm, form_of, join
from volte.frontend.values import UNBOUND, Cell, Poison, Root, Value, usable
from volte.ir.index import Index
from volte.ir.types import Operand, use
from volte.ir.values import BOOL, TRUE, Var, now

MOST_ATTEMPTS = 24


def branch(
    context: Context,
    condition: Operand,
    then: Callable[[], Value],
    otherwise: Callable[[], Value],
    dead: Collection[Cell] = (),
) -> Value:
    """What the chosen function returns. The `dead` cells are not read again before they are assigned."""
    builder, location = context.builder, context.builder.location
    if (truth := context.decide(condition)) is not None:
        return then() if truth else otherwise()
    start, outcome = now(), Cell()

    def follow(side: bool, run: Callable[[], Value]) -> tuple[Path, bool]:
        with context.following(Path(builder.arm(condition, side))) as path:
            try:
                context.set(outcome, run())
            except Raised:
                return path, False
            finally:
                builder.location = location
        return path, True

    first, returns = follow(True, then)
    if not returns:
        _emit_raising_side(context, condition, True, first)
        return otherwise()
    second, returns = follow(False, otherwise)
    if returns:
        _merge(context, condition, (first, second), start, dead)
    else:
        _emit_raising_side(context, condition, False, second)
        _adopt(context, first)
    return outcome.content


def _emit_raising_side(context: Context, condition: Operand, side: bool, path: Path) -> None:
    builder = context.builder
    regions = [path.scope.close(()), builder.scope().close(())]
    builder.emit_branch(condition, *(regions if side else reversed(regions)))
    builder.facts.assume(condition, not side)


def _adopt(context: Context, path: Path) -> None:
    """Go on as if what happened on the path had happened here."""
    for op in path.scope.ops:
        context.builder.emit(op)
    for cell, content in path.after.items():
        context.set(cell, content)
    context.paths[-1].linked += path.linked


def _merge(
    context: Context, condition: Operand, paths: tuple[Path, Path], start: int, dead: Collection[Cell]
) -> None:
    changed = {**paths[0].after, **paths[1].after}
    cells = [cell for cell in changed if not isinstance(cell, Root) and cell not in dead]
    roots = [cell for cell in changed if isinstance(cell, Root)]
    stale = {
        root: content
        for path in paths
        for root in roots
        if isinstance(content := path.after.get(root), Poison)
    }
    roots = [root for root in roots if root not in stale]

    sides = []
    for path in paths:
        with context.following(path):
            sides.append([form_of(cell.content, start) for cell in cells])
    forms = [join(first, second, context) for first, second in zip(*sides, strict=True)]
    extractions = [Extraction(context, start) for _ in paths]
    for path, extraction in zip(paths, extractions, strict=True):
        with context.following(path):
            extraction.operands += map(context.contents, roots)
            for cell, form in zip(cells, forms, strict=True):
                extraction.add(form, cell.content)
    links = merging.join_links({}, *extractions)
    for extraction in extractions:
        extraction.add_links(links)

    regions = [path.scope.close(side.operands) for path, side in zip(paths, extractions, strict=True)]
    results = iter(context.builder.emit_branch(condition, *regions))
    contents: dict[Cell, Value] = {
        **dict.fromkeys(changed, UNBOUND),
        **{root: next(results) for root in roots},
    }
    contents.update(stale.items())
    contents.update(zip(cells, merging.rebuild(context, forms, links, results), strict=True))
    for cell, content in contents.items():
        context.set(cell, content)


def loop(
    context: Context,
    count: Index,
    body: Callable[[Index], Operand],
    changing: Collection[Cell],
    dead: Collection[Cell],
    strict: bool,
) -> None:
    """`body` takes the index and says whether to go on. `changing` is a guess at the cells that it assigns.

    A cell whose values cannot be merged is an error at once if `strict`, and else when it is used.
    """
    _Loop(context, count, body, dead, strict).run(changing)


class _Loop:
    def __init__(
        self,
        context: Context,
        count: Index,
        body: Callable[[Index], Operand],
        dead: Collection[Cell],
        strict: bool,
    ) -> None:
        self.context = context
        self.count = count
        self.body = body
        self.dead = dead
        self.strict = strict
        self.start = now()
        self.forms: dict[Cell, Form] = {}
        self.links: dict[Link, bool] = {}
        self.stale: dict[Root, Poison] = {}

    def run(self, changing: Collection[Cell]) -> None:
        for cell in changing:
            if isinstance(form := form_of(cell.content, self.start), NumberForm):
                self.forms[cell] = dataclasses.replace(form, parts=None)
        location = self.context.builder.location
        for _ in range(MOST_ATTEMPTS):
            if self._attempt():
                return
            self.context.builder.location = location
        raise CompileError(
            "the types of this loop's variables do not settle", "give each one type before the loop"
        )

    def _extract(self) -> Extraction:
        extraction = Extraction(self.context, self.start)
        for cell, form in self.forms.items():
            extraction.add(form, cell.content)
        return extraction

    def _enter(self, operands: list[Operand]) -> None:
        values = merging.rebuild(self.context, list(self.forms.values()), self.links, iter(operands))
        for cell, content in (*zip(self.forms, values, strict=True), *self.stale.items()):
            self.context.set(cell, content)

    def _attempt(self) -> bool:
        context, builder, location = self.context, self.context.builder, self.context.builder.location
        entry = self._extract()
        self.links = merging.join_links(self.links, entry)
        entry.add_links(self.links)

        with context.following(Path(builder.scope((self.count,)), repeats=True)) as path:
            (index,) = path.scope.indices
            variables = [var for form in self.forms.values() for var in merging.parameters(form)]
            variables += [Var(BOOL) for exact in self.links.values() if exact]
            carries = [path.scope.parameter(var) for var in variables]
            self._enter(carries)
            written: dict[Root, Operand] = {}
            try:
                proceed = self.body(index)
                builder.location = location
                following = self._settle(path)
                if following is None:
                    return False
                written = {root: root.content for root in path.carried if root in path.before}
            except Raised:
                proceed, following = TRUE, carries
            for root, (_, parameter) in path.carried.items():
                following = [*following, written.get(root, path.scope.parameter(parameter))]
            region = path.scope.close((proceed, *following))

        builder.location = location
        initial = entry.operands + [use(outside) for outside, _ in path.carried.values()]
        results = builder.emit_loop(self.count, initial, region)
        for root, result in zip(path.carried, results[len(carries) :], strict=True):
            if root in written:
                context.set(root, result)
        self._enter(list(results))
        return True

    def _settle(self, path: Path) -> list[Operand] | None:
        """At the end of the body: the next carries, or None if the guess had to be widened."""
        before = dict(self.forms), self.links, len(self.stale)
        for cell, initial in list(path.before.items()):
            if isinstance(cell, Root):
                if isinstance(cell.content, Poison):
                    self.stale.setdefault(cell, cell.content)
            elif cell not in self.dead:
                form = self.forms.get(cell) or form_of(initial, self.start)
                joined = join(form, form_of(cell.content, self.start), self.context)
                if joined != form or cell in self.forms:
                    self.forms[cell] = usable(joined) if self.strict and joined != form else joined
        extraction = self._extract()
        self.links = merging.join_links(self.links if self.forms == before[0] else {}, extraction)
        if (self.forms, self.links, len(self.stale)) != before:
            return None
        extraction.add_links(self.links)
        return extraction.operands
