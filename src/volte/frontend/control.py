"""Branches and loops whose conditions and counts are known only at run time.

Each side of a branch is evaluated and undone, and the cells that either changed are merged. A loop's body is
evaluated under a guess of what it carries and in which forms, and again until the guess holds.
"""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Collection, Sequence
from typing import Any

from volte.errors import CompileError
from volte.frontend import merging
from volte.frontend.context import Context, Path, Raised, Swap
from volte.frontend.forms import (
    ArrayForm,
    Form,
    NumberForm,
    RowsForm,
    UnionForm,
    content_form,
    holds,
    join,
    outside,
    sort_of,
)
from volte.frontend.merging import Extraction, Link
from volte.frontend.values import (
    HEAP,
    UNBOUND,
    Array,
    Cell,
    Marks,
    Memory,
    NeedsUnrolling,
    Poison,
    Root,
    Stale,
    Value,
    is_huge,
    is_number,
    operand_of,
    python_type,
    usable,
)
from volte.ir.index import Index
from volte.ir.types import Operand, as_index, use
from volte.ir.values import INT64_RANGE, TRUE, Var, now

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


class _Marking:
    """The marks that hold beyond some paths."""

    def __init__(self) -> None:
        self.members: dict[Marks, frozenset[Any]] = {}
        self.handed_over: dict[Root, None] = {}
        """The roots that will lag behind those that the merge makes."""

    def add(self, context: Context, path: Path, extraction: Extraction, links: list[Link]) -> None:
        found = {cell: cell.content for cell in path.before if isinstance(cell, Marks)}
        for root in context.lagging:
            if root.born < extraction.start and not isinstance(root.content, Poison):
                found[root.lag], is_handed_over = extraction.hand_over(root, links)
                self.handed_over.update(dict.fromkeys([root] * is_handed_over))
            else:
                found.pop(root.lag, None)
        for cell, members in found.items():
            self.members[cell] = self.members.get(cell, frozenset()) | members

    def apply(self, context: Context, made: Collection[Memory], keeps: bool) -> None:
        """If it `keeps`, what the marks hold now stays in them. Seals always do."""
        lags = {root.lag for root in context.lagging}
        for cell, members in self.members.items():
            if (members := members | cell.content if keeps or cell not in lags else members) != cell.content:
                context.set(cell, members)
        for root in self.handed_over:
            context.set(root.lag, root.lag.content | {new for new in made if new.links.get(root)})


def _merge(
    context: Context, condition: Operand, paths: tuple[Path, Path], start: int, dead: Collection[Cell]
) -> None:
    changed = [cell for cell in {**paths[0].after, **paths[1].after} if not isinstance(cell, Root | Marks)]
    stale = {
        cell: content
        for path in paths
        for cell, content in path.after.items()
        if isinstance(cell, Memory) and isinstance(content, Stale)
    }
    cells = [cell for cell in changed if cell not in dead and cell not in stale]

    forms, extractions = _extract_both(context, paths, start, cells)
    if bases := _cells_for_bases(context, paths, extractions):
        cells = [*bases, *cells]
        forms, extractions = _extract_both(context, paths, start, cells)
    marking = _Marking()
    links = merging.join_links([], *extractions)
    for path, extraction in zip(paths, extractions, strict=True):
        with context.following(path):
            marking.add(context, path, extraction, links)
    roots = [
        cell for cell in {**paths[0].after, **paths[1].after} if isinstance(cell, Root) and cell not in stale
    ]
    regions = []
    for path, extraction in zip(paths, extractions, strict=True):
        with context.following(path):
            extraction.add_links(links)
            regions.append(path.scope.close([*map(context.stored, roots), *extraction.operands]))

    results = iter(context.builder.emit_branch(condition, *regions))
    contents: dict[Cell, Value] = {
        **dict.fromkeys(changed, UNBOUND),
        **{root: next(results) for root in roots},
    }
    values, made = merging.rebuild(context, forms, links, results)
    for cell, content in (*contents.items(), *stale.items(), *zip(cells, values, strict=True)):
        context.set(cell, content)
    marking.apply(context, made, keeps=False)


def _extract_both(
    context: Context, paths: tuple[Path, Path], start: int, cells: Sequence[Cell]
) -> tuple[list[Form], list[Extraction]]:
    sides = []
    for path in paths:
        with context.following(path):
            for cell in cells if context.unites else ():
                context.set(cell, context.narrowed(cell.content))
            sides.append([outside(content_form(cell), start) for cell in cells])
    forms = [join(first, second, context) for first, second in zip(*sides, strict=True)]
    extractions = [Extraction(context, start) for _ in paths]
    for path, extraction in zip(paths, extractions, strict=True):
        with context.following(path):
            for cell, form in zip(cells, forms, strict=True):
                extraction.add(form, cell.content)
    return forms, extractions


def _cells_for_bases(
    context: Context, paths: tuple[Path, Path], extractions: Sequence[Extraction]
) -> list[Cell]:
    """Each holds a hidden base on its path, and nothing on the other."""
    cells = []
    for path, extraction in zip(paths, extractions, strict=True):
        with context.following(path):
            bases = extraction.hidden_bases()
        for base in bases:
            cells.append(cell := Cell())
            path.after[cell] = base
    return cells


def loop(
    context: Context,
    count: Index,
    body: Callable[[Index], Operand],
    changing: Collection[Cell],
    dead: Collection[Cell],
    strict: bool,
    grows: bool = True,
    key: object = None,
) -> None:
    """`body` takes the index and says whether to go on. `changing` is a guess at the cells that it assigns.

    A cell whose values cannot be merged is an error at once if `strict`, and else when it is used. So is
    a list that would get a run-time length, unless it `grows`. The `key` is the same whenever this loop is.
    """
    _Loop(context, count, body, dead, strict, grows).run(key or object(), changing)


@dataclasses.dataclass
class _Lesson:
    """How a loop's guess had to be widened. Without it, each level of nesting would double the attempts."""

    key: object
    """Which loop it is about."""
    forms: dict[int, tuple[Form, Form]] = dataclasses.field(default_factory=dict)
    """By position among the changing cells: the form on entry, and the one that held."""
    least: dict[int, int] = dataclasses.field(default_factory=dict)
    inner: list[_Lesson] = dataclasses.field(default_factory=list)
    taken: int = 0
    """How many of the inner loops this attempt has met."""

    def next_inner(self, key: object) -> _Lesson:
        """Attempts meet the same loops in the same order, until one goes another way."""
        if [lesson.key for lesson in self.inner[self.taken : self.taken + 1]] != [key]:
            self.inner[self.taken :] = [_Lesson(key)]
        self.taken += 1
        return self.inner[self.taken - 1]

    def widen(self, position: int, form: Form) -> Form | None:
        """A first guess for a cell that has this form on entry."""
        entry, held = self.forms.get(position, (form, form))
        if isinstance(form, NumberForm):
            return (
                held
                if isinstance(held, NumberForm) and held.parts is None and sort_of(entry) == sort_of(form)
                else dataclasses.replace(form, parts=None)
            )
        if not (
            isinstance(form, ArrayForm) and isinstance(held, ArrayForm) and sort_of(held) == sort_of(form)
        ):
            return None
        shape = tuple(size if kept else None for size, kept in zip(form.shape, held.shape, strict=True))
        return None if held.view else dataclasses.replace(form, shape=shape, view=None)


class _Loop:
    def __init__(
        self,
        context: Context,
        count: Index,
        body: Callable[[Index], Operand],
        dead: Collection[Cell],
        strict: bool,
        grows: bool,
    ) -> None:
        self.context = context
        self.count = count
        self.body = body
        self.dead = dead
        self.strict = strict
        self.grows = grows
        self.start = now()
        self.forms: dict[Cell, Form] = {}
        self.links: list[Link] = []
        self.stale: dict[Cell, Poison] = {}
        self.marking = _Marking()
        self.least: dict[Cell, int] = {}
        """A guess at the integers that stay at 0 or above, or at 1. That settles signs of steps and indices."""

    def run(self, key: object, changing: Collection[Cell]) -> None:
        context, location = self.context, self.context.builder.location
        outer = context.lesson
        lesson = context.lesson = outer.next_inner((key, location)) if outer else _Lesson(key)
        if not lesson.forms:
            lesson.least = dict.fromkeys(range(len(changing)), 1)
        entries = list(map(content_form, changing))
        for position, (cell, entry) in enumerate(zip(changing, entries, strict=True)):
            if form := lesson.widen(position, entry):
                self.forms[cell] = form
            if (least := self._lower_bound(cell, lesson.least.get(position, -1))) is not None:
                self.least[cell] = least
        try:
            for _ in range(MOST_ATTEMPTS):
                context.builder.location, lesson.taken = location, 0
                if self._attempt():
                    held = [
                        self.forms.get(cell, entry) for cell, entry in zip(changing, entries, strict=True)
                    ]
                    lesson.forms = dict(enumerate(zip(entries, held, strict=True)))
                    lesson.least = {
                        k: self.least[cell] for k, cell in enumerate(changing) if cell in self.least
                    }
                    return
        finally:
            context.lesson = outer
        raise CompileError(
            "the types of this loop's variables do not settle", "give each one type before the loop"
        )

    def _lower_bound(self, cell: Cell, highest: int) -> int | None:
        if not is_number(cell.content) or python_type(cell.content) is not int or is_huge(cell.content):
            return None
        value, facts = as_index(operand_of(cell.content)), self.context.builder.facts
        return next((least for least in range(highest, -1, -1) if facts.nonnegative(value - least)), None)

    def _bound(self, variables: Sequence[Var]) -> None:
        """These are the carries, or the results."""
        remaining = iter(variables)
        for cell, form in self.forms.items():
            for _, var in zip(merging.parameters(form), remaining, strict=False):
                if cell in self.least:
                    var.interval = (self.least[cell], INT64_RANGE[1])

    def _extract(self) -> Extraction:
        extraction = Extraction(self.context, self.start)
        for cell, form in self.forms.items():
            extraction.add(form, cell.content)
        return extraction

    def _enter(self, operands: list[Operand]) -> list[Memory]:
        values, made = merging.rebuild(self.context, list(self.forms.values()), self.links, iter(operands))
        for cell, content in (*zip(self.forms, values, strict=True), *self.stale.items()):
            self.context.set(cell, content)
        self.marking.apply(self.context, made, keeps=True)
        return made

    def _notice_swaps(self, path: Path, entry: Extraction, made: Sequence[Memory]) -> None:
        """An older root that went into the loop whole, and never had to catch up, is still one of those carried.

        Its own contents are not needed any more, so the loop can work in its memory.
        """
        context, given = (
            self.context,
            [source.root for source in entry.sources if isinstance(source, Array) and source.whole],
        )
        groups: dict[tuple[Root, ...], list[Root]] = {}
        for root in self.marking.handed_over:
            holders = tuple(new for new in made if isinstance(new, Root) and root in new.links)
            is_exact = all([alias.window for alias in new.links[root] or ()] == [None] for new in holders)
            if is_exact and root in given and root not in path.before and root not in path.caught_up:
                groups.setdefault(holders, []).append(root)
        for newer, older in groups.items():
            for root in older:
                context.stored(root)
                context.set(root, context.builder.empty(root.element, root.shape))
            if len(newer) == len(older) == 2 and older[0] not in context.aliases(older[1]):
                (alias,) = newer[0].links[older[0]] or ()
                context.swaps.update(
                    dict.fromkeys((*older, *newer), Swap(tuple(older), newer, alias.condition))
                )

    def _attempt(self) -> bool:
        context, builder, location = self.context, self.context.builder, self.context.builder.location
        entry = self._extract()
        self.links = merging.join_links(self.links, entry)
        entry.add_links(self.links)

        with context.following(Path(builder.scope((self.count,)), repeats=True)) as path:
            (index,) = path.scope.indices
            variables = [var for form in self.forms.values() for var in merging.parameters(form)]
            variables += [var for link in self.links for var in link.parameters()]
            self._bound(variables)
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
        if late := [root for root in path.caught_up if root.born < self.start and root.lag.content]:
            # Catching up once is cheaper than doing so in each iteration.
            for root in late:
                context.contents(root)
            return False
        initial = entry.operands + [use(outside) for outside, _ in path.carried.values()]
        results = builder.emit_loop(self.count, initial, region)
        self._bound(builder.current.ops[-1].results)
        for root, result in zip(path.carried, results[len(carries) :], strict=True):
            if root in written:
                context.set(root, result)
        made = self._enter(list(results))
        self._notice_swaps(path, entry, made)
        return True

    def _settle(self, path: Path) -> list[Operand] | None:
        """At the end of the body: the next carries, or None if the guess had to be widened."""
        context, before = self.context, self._guess()
        entries = self._forms_on_entry(path)
        for cell in list(path.before):
            if isinstance(cell, Memory) and isinstance(cell.content, Stale):
                self.stale.setdefault(cell, cell.content)
                self.forms.pop(cell, None)
            elif not isinstance(cell, Root | Marks) and cell not in self.dead:
                self._widen(cell, self.forms.get(cell) or entries[cell])
        bounds = {cell: self._lower_bound(cell, least) for cell, least in self.least.items()}
        self.least = {cell: least for cell, least in bounds.items() if least is not None}
        extraction = self._extract()
        self.links = merging.join_links(self.links if self.forms == before[0] else [], extraction)
        self.marking.add(context, path, extraction, self.links)
        if self._guess() != before:
            return None
        extraction.add_links(self.links)
        return extraction.operands

    def _guess(self) -> tuple[object, ...]:
        marks = {cell: members for cell, members in self.marking.members.items() if members}
        return dict(self.forms), self.links, len(self.stale), marks, len(self.marking.handed_over), self.least

    def _forms_on_entry(self, path: Path) -> dict[Cell, Form]:
        """Of the cells that the guess has left out. The containers in them are seen as they were then, too."""
        final = {cell: cell.content for cell in path.before if not isinstance(cell, Root)}
        for cell in final:
            cell.content = path.before[cell]
        try:
            missed = (
                cell
                for cell in final
                if not (cell in self.forms or cell in self.dead or isinstance(cell, Marks))
            )
            return {cell: outside(content_form(cell), self.start) for cell in missed}
        finally:
            for cell, content in final.items():
                cell.content = content

    def _widen(self, cell: Cell, form: Form) -> None:
        joined = join(form, outside(content_form(cell), self.start), self.context)
        if joined == form and (cell in self.forms or not any(merging.parameters(form))):
            return
        for kind, is_avoided in ((RowsForm, not self.grows), (UnionForm, self.strict)):
            if (
                is_avoided
                and getattr(cell, "site", None) is not HEAP
                and holds(joined, kind)
                and not holds(form, kind)
            ):
                raise NeedsUnrolling("less would be known about this value than if the loop were written out")
        self.forms[cell] = usable(joined) if self.strict else joined
