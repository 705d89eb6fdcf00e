"""Python's builtins."""

from __future__ import annotations

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from volte.errors import CompileError
from volte.frontend import arrays, control, iteration, keyed, numbers, operators, registry, texts
from volte.frontend.context import Context
from volte.frontend.iteration import Iteration, Stream
from volte.frontend.registry import implements, method
from volte.frontend.values import (
    Array,
    Container,
    NeedsUnrolling,
    Range,
    Text,
    Value,
    is_number,
    is_static,
    number,
    plain,
    python_type,
    type_of,
)
from volte.ir.index import ZERO, Index, maximum, minimum
from volte.library import core, numerals, strings
from volte.library.core import primitive

registry.PURE.update(
    (abs, bool, complex, divmod, float, int, len, max, min, pow, range, repr, round, slice, str)
)
registry.PURE.update(
    (
        issubclass,
        frozenset,
        ord,
        chr,
        np.dtype,
        np.finfo,
        np.iinfo,
        np.issubdtype,
        np.promote_types,
        np.can_cast,
    )
)


def _operator(name: str) -> Callable[..., Any]:
    return primitive(lambda context, *values: operators.operate(context, name, values))


def _in_place(name: str) -> Callable[..., Any]:
    return primitive(
        lambda context, target, value: operators.operate_in_place(context, name, target, value, ())
    )


registry.FUNCTIONS.update({getattr(operator, f"__{name}__"): _operator(name) for name in operators.UFUNCS})
registry.FUNCTIONS.update(
    {
        getattr(operator, f"__i{name}__"): _in_place(name)
        for name in operators.UFUNCS
        if hasattr(operator, f"__i{name}__")
    }
)
registry.FUNCTIONS.update({abs: _operator("abs"), operator.index: core.index})


@implements(len)
@primitive
def length(context: Context, value: Value) -> Value:
    if function := operators.special_method(context, value, "__len__"):
        return context.call(function)
    if (
        is_number(value)
        or isinstance(value, Iteration | Stream)
        or (isinstance(value, Array) and not value.shape)
    ):
        context.fail(TypeError, f"object of type '{python_type(value).__name__}' has no len()")
    count = context.builder.facts.simplify(iteration.iterate(context, value).count)
    return number(count if isinstance(value, Array) else maximum(count, 0), weak=True)


@implements(range)
@primitive
def range_(context: Context, first: Value, stop: Value = None, step: Value = 1, /) -> Range:
    parts = [
        numbers.to_index(context, part) for part in ((0, first, 1) if stop is None else (first, stop, step))
    ]
    context.check(
        context.builder.apply("not_equal", parts[2], ZERO), ValueError, "range() arg 3 must not be zero"
    )
    return Range(*(number(part, weak=True) for part in parts))


@implements(slice)
@primitive
def slice_(context: Context, *parts: Value) -> Value:
    return context.compute(slice, *parts)


@implements(enumerate)
@primitive
def enumerate_(context: Context, iterable: Value, start: Value = 0) -> Iteration | Stream:
    if isinstance(iterable, Stream):
        stream: Stream = context.call(_numbered, iterable, start)
        return stream
    items, first = iteration.iterate(context, iterable), numbers.to_index(context, start)

    def item(index: Index) -> Value:
        return number(numbers.checked_index(context, "add", index, first), weak=True), items.item(index)

    return Iteration(items.count, item, items.uniform)


def _numbered(items: Any, start: Any) -> Any:
    count = operator.index(start) - 1
    return ((count := count + 1, item) for item in items)


@implements(map)
def map_(function: Any, /, *iterables: Any) -> Any:
    if len(iterables) == 1:
        return (function(item) for item in iterables[0])
    return (function(*items) for items in zip(*iterables))  # noqa: B905


@implements(filter)
def filter_(function: Any, iterable: Any, /) -> Any:
    return (item for item in iterable if (item if function is None else function(item)))


@implements(iter)
def iter_(iterable: Any, /) -> Any:
    return (item for item in iterable)


@implements(next)
def next_(iterator: Any, /, *default: Any) -> Any:
    if not _is_iterator(iterator):
        raise TypeError("this object is not an iterator")
    for item in iterator:
        return item
    if not default:
        raise StopIteration
    return default[0]


@primitive
def _is_iterator(context: Context, value: Value) -> bool:
    return isinstance(value, Iteration | Stream)


@implements(zip)
@primitive
def zip_(context: Context, first: Value, /, *others: Value, strict: Value = False) -> Iteration:
    parts = [iteration.iterate(context, iterable) for iterable in (first, *others)]
    count, uniform = parts[0].count, all(part.uniform for part in parts)
    for part in parts[1:]:
        if context.static(strict, "`strict`"):
            context.call(
                core.same_size,
                *(number(maximum(size, 0), weak=True) for size in (count, part.count)),
                "zip() arguments have lengths {} and {}",
            )
        elif not context.require(part.count - count):
            count = part.count if context.require(count - part.count) else minimum(count, part.count)
    if not uniform and count.value is None:
        count = Index(context.static(number(count, weak=True), "the length of what is zipped with a tuple"))
    return Iteration(count, lambda index: tuple(part.item(index) for part in parts), uniform)


@implements(reversed)
@primitive
def reversed_(context: Context, sequence: Value, /) -> Iteration:
    if isinstance(sequence, Iteration | Stream):
        context.fail(TypeError, "an iterator is not reversible")
    items = iteration.iterate(context, sequence)
    return Iteration(items.count, lambda index: items.item(items.count - 1 - index), items.uniform)


@implements(tuple)
@primitive
def tuple_(context: Context, iterable: Value = (), /) -> Value:
    if keyed.makes_table(context):
        return Container(keyed.Items, {"_items": Container(list, iteration.collect(context, iterable))})
    try:
        return iteration.all_items(context, iterable)
    except NeedsUnrolling:
        keyed.want_table(context)
        raise


@implements(list)
@primitive
def list_(context: Context, iterable: Value = (), /) -> Container:
    return Container(list, iteration.collect(context, iterable))


@implements(dict)
@primitive
def dict_(context: Context, pairs: Value = (), /, **named: Value) -> Value:
    if python_type(pairs) is dict:
        return keyed.new_dict(context, [*pairs.items.items(), *named.items()])
    if not named and (keyed.makes_table(context) or issubclass(python_type(pairs), keyed.DICTS)):
        return context.call(keyed.Table, pairs)
    try:
        entries = [iteration.unpack(context, pair, 2) for pair in iteration.all_items(context, pairs)]
    except NeedsUnrolling:
        keyed.want_table(context)
        raise
    return keyed.new_dict(context, [*entries, *named.items()])


@implements(isinstance)
@primitive
def is_instance(context: Context, value: Value, kinds: Value, /) -> Value:
    return context.compute(issubclass, python_type(value), kinds)


@implements(type)
@primitive
def type_(context: Context, value: Value, /) -> type:
    return keyed.STANDS_FOR.get(python_type(value), python_type(value))


@implements(str)
@primitive
def str_(context: Context, value: Value, /) -> Value:
    return texts.formatted(context, value, "s")


@implements(format)
@primitive
def format_(context: Context, value: Value, specification: Value = "", /) -> Value:
    return texts.formatted(context, value, None, specification)


@method(str, "format")
@primitive
def format_method(context: Context, template: Value, /, *values: Value, **named: Value) -> Value:
    if not isinstance(template, str):
        raise CompileError("a format must be known when compiling", "use an f-string")
    return texts.with_format(context, template, values, named)


@implements(functools.partial)
def partial(function: Any, /, *bound: Any, **named: Any) -> Any:
    return lambda *arguments, **keywords: function(*bound, *arguments, **{**named, **keywords})


@implements(bool)
@primitive
def bool_(context: Context, value: Value, /) -> Value:
    return number(operators.truth(context, value), weak=True)


@primitive
def single(context: Context, value: Value) -> Value:
    """A number, or the one in an array without axes."""
    value = plain(value)
    if isinstance(value, Array):
        return arrays.only_item(context, value, complex, TypeError)
    if not is_number(value):
        context.reject(value, f"a {python_type(value).__name__} cannot be converted to a Python number")
    return value


@implements(float)
def float_(value: Any = 0.0, /) -> Any:
    return core.to_python(core.convert(single(value), np.float64))


@implements(int)
@primitive
def int_(context: Context, value: Value = 0, /, base: Value = None) -> Value:
    if python_type(value) is keyed.String or (isinstance(value, Text) and base is None):
        return context.call(strings.integer_of, value, 10 if base is None else base)
    if base is not None:
        return numerals.parsed(context, value, base)
    return number(numbers.to_integer(context, context.call(single, value)), weak=True)


@implements(divmod)
def divide_with_remainder(left: Any, right: Any, /) -> Any:
    return left // right, left % right


@primitive
def _better(context: Context, best: Value, other: Value, beats: str) -> Value:
    """One step of `min` or `max`. Numbers take their promoted type, as they would after a branch."""
    if is_static((best, other)):
        return other if context.compute(getattr(operator, beats), other, best) else best
    if not all(is_number(value) and type_of(value).kind != "c" for value in (best, other)):
        wins = operators.truth(context, operators.operate(context, beats, (other, best)))
        return control.branch(context, wins, lambda: other, lambda: best)
    weak = python_type(best) in (bool, int, float) and python_type(other) in (bool, int, float)
    type = type_of(context.call(core.result_type, best, other).type(0))
    if type.kind == "b":
        name = "bitwise_and" if beats == "lt" else "bitwise_or"
    elif type.is_float:
        name = "smaller" if beats == "lt" else "larger"
    else:
        name = "minimum" if beats == "lt" else "maximum"
    return number(
        context.builder.apply(name, *(numbers.convert(context, value, type) for value in (best, other))), weak
    )


@primitive
def in_any_order(context: Context, items: Value) -> Value:
    """The items, for a use that cannot tell their order. That is the only way to loop over a set."""
    function = registry.METHODS.get((python_type(items), keyed.IN_ANY_ORDER))
    return context.call(function, items) if function else items


def _extreme(values: Any, beats: str, key: Any, default: Any) -> Any:
    items = values[0] if len(values) == 1 else values
    items = in_any_order(items) if key is None else items
    if key is None and core.is_array(items) and len(items) > 0:
        best = items[0]
        for item in items[1:]:
            best = _better(best, item, beats)
        return best
    is_first = True
    for item in items:
        if key is None:
            best = item if is_first else _better(best, item, beats)
        elif is_first:
            best, best_rank = item, key(item)
        elif getattr(operator, beats)(rank := key(item), best_rank):
            best, best_rank = item, rank
        is_first = False
    if not is_first:
        return best
    if default is _NO_DEFAULT:
        raise ValueError("the argument is an empty sequence")
    return default


_NO_DEFAULT = object()


@implements(min)
def min_(*values: Any, key: Any = None, default: Any = _NO_DEFAULT) -> Any:
    return _extreme(values, "lt", key, default)


@implements(max)
def max_(*values: Any, key: Any = None, default: Any = _NO_DEFAULT) -> Any:
    return _extreme(values, "gt", key, default)


@implements(sum)
def sum_(values: Any, /, start: Any = 0) -> Any:
    for value in values:
        start = start + value
    return start


@implements(math.prod)
def product(values: Any, /, *, start: Any = 1) -> Any:
    for value in values:
        start = start * value
    return start


@implements(any)
def any_(values: Any, /) -> Any:
    for value in values:  # noqa: SIM110
        if value:
            return True
    return False


@implements(all)
def all_(values: Any, /) -> Any:
    for value in values:  # noqa: SIM110
        if not value:
            return False
    return True
