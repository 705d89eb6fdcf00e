"""Stages a function for `reorient`, with any of its places given and any wanted.

    growth = (1 + rate) ** years                growth = place("growth", (1 + rate) ** years)

The function is evaluated with a call after the assignment of each local variable that is a place. That call notes
the value. If the place is given, it returns the given value instead, which cuts the program there and leaves
one more equation.
"""

from __future__ import annotations

import ast
import copy
import functools
import inspect
import re
import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from volte.api.compiled import Compiled
from volte.api.inverting.host import Services
from volte.api.inverting.problems import Posed, Question, fitted, positional_names
from volte.api.inverting.trees import (
    Example,
    Limits,
    converted,
    limits_of,
    match,
)
from volte.errors import CompileError, Location
from volte.frontend import source
from volte.frontend.context import Context
from volte.frontend.frames import Closure, Frame
from volte.frontend.names import names_of, own_nodes
from volte.frontend.staging import Tree, flatten, stage
from volte.frontend.values import Primitive, Value, sequence_items
from volte.inversion.dependence import dependents
from volte.inversion.totality import without_soft_checks
from volte.inversion.transform import Inversion, Options
from volte.ir.nodes import Region
from volte.ir.rewriter import Rewriter
from volte.ir.types import Operand, element_of, variables_of
from volte.library.inverting import stage_to_invert
from volte.optimise.dead_code import remove_dead_code
from volte.signature import (
    Source,
)

HOOK = "\N{MICRO SIGN}place"
"""No program has this name, since Python's parser respells that sign as the Greek letter."""
RETURNED = re.compile(r"return(?:\[(-?\d+)\])?")


def plain_function(function: Any) -> types.FunctionType:
    while type(function) is Compiled:
        function = function._function
    if not isinstance(function, types.FunctionType):
        raise TypeError(f"`reorient` needs a Python function, whose places have names, not {function!r}")
    return function


def _assignment(function: types.FunctionType, name: str) -> int:
    """The position in the function's body of the one statement that sets a local variable."""
    body = source.definition_of(function).body

    def sets(node: ast.AST) -> bool:
        while isinstance(node, ast.Subscript | ast.Attribute) and isinstance(node.ctx, ast.Store):
            node = ast.Name(node.value.id, ast.Store()) if isinstance(node.value, ast.Name) else node.value
        return isinstance(node, ast.Name) and node.id == name and not isinstance(node.ctx, ast.Load)

    statements = body if isinstance(body, list) else []
    found = [k for k, statement in enumerate(statements) for node in own_nodes(statement) if sets(node)]
    if not found:
        raise ValueError(f"`{function.__name__}` has no parameter or local variable {name!r}")
    if len(found) > 1 or not isinstance(statements[found[0]], ast.Assign | ast.AnnAssign):
        where = Location(function.__code__.co_filename, statements[found[-1]].lineno, function.__name__)
        cause = f"`{name}` is no place: it must be assigned once, outside any loop or branch"
        raise CompileError(cause, "give the value that you mean a name of its own", where)
    return found[0]


@functools.lru_cache(maxsize=256)
def _with_hooks(definition: source.Definition, places: tuple[tuple[int, str], ...]) -> source.Definition:
    hooked = copy.copy(definition)
    if isinstance(hooked, ast.FunctionDef):
        hooked.body = list(hooked.body)
        for position, name in sorted(places, reverse=True):
            call = ast.Call(ast.Name(HOOK, ast.Load()), [ast.Constant(name), ast.Name(name, ast.Load())], [])
            statement = ast.copy_location(
                ast.Assign([ast.Name(name, ast.Store())], call), hooked.body[position]
            )
            hooked.body.insert(position + 1, ast.fix_missing_locations(statement))
    return hooked


@dataclass(frozen=True)
class Orientation(Question):
    function: types.FunctionType
    names: tuple[str, ...]
    given: tuple[str, ...]
    wanted: tuple[str, ...]
    examples: tuple[tuple[str, Example], ...]
    """Of the parameters that may be unknown. The others are given, or have their defaults."""
    domains: tuple[tuple[str, Limits | None], ...]
    assignments: tuple[tuple[int, str], ...]
    options: Options

    @staticmethod
    def of(
        f: Any,
        given: Sequence[str],
        find: Sequence[str],
        like: Mapping[str, Any],
        domain: Mapping[str, Any],
        options: Options,
    ) -> Orientation:
        function = plain_function(f)
        parameters = inspect.signature(function).parameters
        given, find = ((places,) if isinstance(places, str) else tuple(places) for places in (given, find))
        if any(p.kind in (p.VAR_POSITIONAL, p.VAR_KEYWORD) for p in parameters.values()):
            raise TypeError("`reorient` needs a function without `*args` and `**kwargs`")
        if not find or len({*given, *find}) < len(given) + len(find):
            raise ValueError("`find` must name a place, and no place may be named twice")
        if (
            not isinstance(like, Mapping)
            or not isinstance(domain, Mapping)
            or not {*like, *domain} <= set(parameters)
        ):
            raise ValueError(f"`like` and `domain` must be dicts with keys among {list(parameters)}")
        variables = [
            name for name in (*given, *find) if name not in parameters and not RETURNED.fullmatch(name)
        ]
        examples = tuple(
            (name, Example.of_object(like.get(name, 0.0)))
            for name, parameter in parameters.items()
            if name not in given and (parameter.default is parameter.empty or name in (*find, *like, *domain))
        )
        return Orientation(
            function,
            positional_names(function),
            given,
            find,
            examples,
            tuple((name, limits_of(pair)) for name, pair in domain.items()),
            tuple((_assignment(function, name), name) for name in variables),
            options,
        )

    @property
    def taken(self) -> list[str]:
        return list(self.given)

    def _run(
        self, context: Context, arguments: dict[str, Value], cuts: Mapping[str, Value]
    ) -> dict[str, Value]:
        """The value that the function computes for each place."""
        function, values = self.function, {}

        def copied(value: Value) -> Value:
            operands, tree = flatten(context, value)
            return tree.rebuild(iter(operands))

        def hook(_: Context, name: str, value: Value) -> Value:
            values[name] = copied(value)
            if name not in cuts:
                return value
            operands, tree = flatten(context, value)
            pairs = zip(match(context, tree, cuts[name], name), operands, strict=True)
            return tree.rebuild(converted(context, new, element_of(old)) for new, old in pairs)

        values |= {name: copied(arguments[name]) for name in self.wanted if name in arguments}
        context.capture(Source(function, "__code__"))
        definition = _with_hooks(source.definition_of(function), self.assignments)
        frame = Frame(context, function, function.__name__, names_of(definition), [HOOK], None)
        frame.cells[HOOK].content = Primitive(hook)
        parameters = inspect.signature(function).parameters
        complete = {name: arguments.get(name, parameter.default) for name, parameter in parameters.items()}
        result = context.call(Closure(definition, frame, complete))
        for place in (*self.given, *self.wanted):
            if found := RETURNED.fullmatch(place):
                values[place] = result if found[1] is None else context.call(_item, result, int(found[1]))
            elif place not in values and place not in parameters:
                raise CompileError(
                    f"the function may return before it assigns `{place}`", "assign it earlier"
                )
        return values

    def _planned(self, context: Context, given: Mapping[str, Value]) -> tuple[Posed, list[str]]:
        """And the names of the parameters that are solved for."""
        builder, examples = context.builder, dict(self.examples)
        computed = [place for place in self.given if place not in inspect.signature(self.function).parameters]

        def run(parameters: Sequence[Operand]) -> Value:
            operands = iter(parameters)
            values = self._run(
                context, {**given, **{n: e.tree.rebuild(operands) for n, e in examples.items()}}, given
            )
            return tuple(values[place] for place in (*computed, *self.wanted))

        region, tree = stage_to_invert(
            context, [zero for e in examples.values() for zero in e.zeros(context)], run
        )
        assert isinstance(tree, Tree)
        trees = dict(zip((*computed, *self.wanted), tree.children, strict=True))
        results, inputs = iter(region.results), iter(region.parameters)
        leaves = {place: [next(results) for _ in child.paths("")] for place, child in trees.items()}
        unknowns = {name: [next(inputs) for _ in example.leaves] for name, example in examples.items()}
        reach = {name: dependents(region.ops, variables) for name, variables in unknowns.items()}
        feeds = {
            place: {n for n in reach if not reach[n].isdisjoint(variables_of(leaves[place]))}
            for place in trees
        }
        kept, needed = _relevant(feeds, computed, self.wanted)
        names = [name for name in examples if name in needed]
        ignored = dependents(
            region.ops, (var for name in examples if name not in needed for var in unknowns[name])
        )
        ops, parameters = (
            without_soft_checks(region, ignored).ops,
            tuple(var for name in names for var in unknowns[name]),
        )

        def part(places: Sequence[str]) -> Region:
            return remove_dead_code(
                Region(parameters, ops, tuple(leaf for place in places for leaf in leaves[place]))
            )

        def answer(values: Sequence[Operand]) -> Value:
            found = iter(inversion.image(values, part(self.wanted)))
            return tuple(trees[place].rebuild(found) for place in self.wanted)

        def start(guess: Value) -> Sequence[Operand]:
            items = sequence_items(guess) or ()
            if len(items) != len(self.wanted):
                context.fail(ValueError, "`guess` must be a tuple with one entry for each of `find`")
            entries = dict(zip(self.wanted, items, strict=True))
            return [
                leaf
                for name in names
                for leaf in (
                    examples[name].conformed(context, entries[name], name)
                    if name in entries
                    else examples[name].zeros(context)
                )
            ]

        equations, limits = part(kept), dict(self.domains)
        paths = [path for place in kept for path in trees[place].paths(place)]
        targets = fitted(
            context, equations, paths, [v for p in kept for v in match(context, trees[p], given[p], p)]
        )
        domains = [domain for name in names for domain in examples[name].domains(context, limits.get(name))]
        inversion = Inversion(builder, equations, domains, self.options, Services(context))
        return Posed(inversion, targets, answer, start), names

    def pose(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Posed:
        given = dict(zip(self.given, arguments, strict=False)) | keywords
        if len(arguments) + len(keywords) != len(self.given) or set(given) != set(self.given):
            context.fail(TypeError, f"this takes a value for each of {list(self.given)}")
        return self._planned(context, given)[0]

    def record(
        self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]
    ) -> dict[str, Operand]:
        bound = context.compute(inspect.signature(self.function).bind, *arguments, **keywords)
        bound.apply_defaults()
        values, examples = dict(bound.arguments), dict(self.examples)
        unknowns = {name: example.conformed(context, values[name], name) for name, example in self.examples}
        values |= {name: examples[name].tree.rebuild(iter(leaves)) for name, leaves in unknowns.items()}
        computed = [place for place in self.given if place not in values]

        def run(_: Sequence[Operand]) -> Value:
            return tuple(map(self._run(context, values, {}).get, computed))

        region, tree = stage(context, (), run)
        values.update(
            zip(computed, tree.rebuild(iter(Rewriter(context.builder).inline(region))), strict=True)
        )
        posed, names = self._planned(context, {place: values[place] for place in self.given})
        return posed.inversion.record([leaf for name in names for leaf in unknowns[name]])


def _item(result: Any, position: int) -> Any:
    return result[position]


def _relevant(
    feeds: Mapping[str, set[str]], given: Sequence[str], wanted: Sequence[str]
) -> tuple[list[str], set[str]]:
    """The given places whose equations count, and the unknowns. What only feeds a given local is ignored."""
    returned = [place for place in given if RETURNED.fullmatch(place)]
    needed = set[str]().union(*(feeds[place] for place in (*wanted, *returned)))
    while True:
        kept = [place for place in given if not feeds[place] or feeds[place] & needed]
        if needed == (needed := needed.union(*(feeds[place] for place in kept))):
            return kept, needed
