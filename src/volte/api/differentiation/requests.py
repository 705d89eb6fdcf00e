"""`grad`, `jacobian`, `jvp` and `vjp`, while compiling.

    grad(f, argnums=1)(a, b)        stage `f` with the leaves of `b` as parameters and all else as constants,
                                    emit that region and its transpose, and give the adjoints `b`'s tree

The function gets its own copy of each argument that is differentiated, since that must be able to vary
while the others stay fixed. `sharing` refuses the calls in which that would show. Whatever the function writes
is undone afterwards.
"""

from __future__ import annotations

import functools
import inspect
import itertools
from collections.abc import Callable, Sequence
from typing import Any, NoReturn

from volte.api.compiled import Compiled
from volte.api.derivatives import Request
from volte.api.differentiation.sharing import Sharing
from volte.api.differentiation.trees import (
    Flat,
    Seeds,
    as_tuple,
    flat,
    grafted,
    has_complex,
    pair,
    require_floats,
    require_scalar,
)
from volte.autodiff import LinearMap, Settings, jacobian, jvp, linearise_backwards, vjp
from volte.autodiff.settings import as_float
from volte.errors import CompileError, Location
from volte.frontend.context import Context
from volte.frontend.frames import Closure
from volte.frontend.staging import stage
from volte.frontend.unions import promoted
from volte.frontend.values import Method, Primitive, Value, sequence_items
from volte.ir.index import ZERO, Index, product
from volte.ir.types import ArrayType, Operand, constant, element_of, fresh, is_array, shape_of
from volte.ir.values import FLOAT64
from volte.parallel.batching import batch_products

Key = int | str
"""An argument's position or keyword in one call."""


def deferred(context: Context, function: Value, kind: str, **options: Value) -> Method:
    """A derivative that compiled code makes, and will call later."""
    known = {name: context.static(sequence_items(x) or x, f"`{name}`") for name, x in options.items()}
    return Method(_call_deferred, (function, context.compute(Request.of, kind, **known)))


def bind(context: Context, function: Value, first: Value) -> Method:
    return Method(function, first)


@Primitive
def _call_deferred(context: Context, derivative: Value, /, *arguments: Value, **keywords: Value) -> Value:
    function, request = derivative
    return evaluate(context, function, request, arguments, keywords)


def evaluate(
    context: Context,
    function: Value,
    request: Request,
    arguments: Sequence[Value],
    keywords: dict[str, Value],
) -> Value:
    location = context.builder.location
    try:
        return _KINDS[request.kind](_Call(context, function, request, arguments, keywords))
    except CompileError as error:
        error._locate(location or _definition(function))
        raise


class _Call:
    """One call of a derivative, with the function staged."""

    def __init__(
        self,
        context: Context,
        function: Value,
        request: Request,
        arguments: Sequence[Value],
        keywords: dict[str, Value],
    ) -> None:
        self.context, self.builder, self.request = context, context.builder, request
        if request.kind == "jvp":
            *arguments, self.tangents = arguments
        given: dict[Key, Value] = {**dict(enumerate(arguments)), **keywords}  # type: ignore[dict-item]
        takes_all = request.kind in ("jvp", "vjp")
        chosen = dict(_chosen(function, range(len(arguments)) if takes_all else request.argnums, given))
        self.inputs = flat(context, tuple(given[key] for key in chosen))
        for k, name in enumerate(() if takes_all else chosen.values()):
            require_floats(self.inputs.child(k).tree, iter(self.inputs.child(k).leaves), name)
        self.primals = self.inputs.floats
        others = tuple(value for key, value in given.items() if key not in chosen)
        sharing = Sharing(context, tuple(given[key] for key in chosen), others)

        def run(parameters: Sequence[Operand]) -> Value:
            sharing.copied(copies := self.inputs.with_floats(parameters))
            values = given | dict(zip(chosen, copies, strict=True))
            named = {name: values[name] for name in keywords}
            result = context.call(function, *(values[k] for k in range(len(arguments))), **named)
            sharing.returned(result)
            return self._checked(result)

        self.region, self._tree = stage(context, self.primals, run)
        sharing.check()
        self.settings = Settings(context.exact_anywhere, request.memory, functools.partial(_fits, context))
        if request.reversible and request.mode != "forward":
            from volte.api.inverting.host import Services  # Other derivatives need none of inversion.
            from volte.inversion.reversible import with_reversible_loops

            self.region = with_reversible_loops(self.builder, self.region, self.settings, Services(context))
        self.outputs = self.main(self.region.results).positions

    def _checked(self, result: Value) -> Value:
        has_aux = self.request.has_aux
        try:
            if has_aux:
                result = pair(result, "with `has_aux=True` the function", "return `(value, aux)`")
            if self.request.kind in ("grad", "value_and_grad"):
                require_scalar(promoted(self.context, result[0] if has_aux else result), has_aux)
        except CompileError as error:
            error._locate(self.context.last_location)
            raise
        return result

    def whole(self, results: Sequence[Operand]) -> Value:
        return self._tree.rebuild(iter(results))

    def main(self, results: Sequence[Operand]) -> Flat:
        """The part of the result that is differentiated. Its leaves come first."""
        everything = Flat(results, self._tree)
        return everything.child(0) if self.request.has_aux else everything

    def with_aux(self, derivative: Value, results: Sequence[Operand]) -> Value:
        return (derivative, self.whole(results)[1]) if self.request.has_aux else derivative

    @property
    def asked(self) -> Flat:
        """The arguments, as `argnums` has them."""
        return self.inputs if self.request.gives_tuple else self.inputs.child(0)


def _gradient(call: _Call) -> Value:
    builder = call.builder
    results, pullback = vjp(builder, call.region, call.primals, call.outputs, call.settings)
    one = constant(1, element_of(results[0]))
    gradient = call.asked.derivative(
        builder, pullback((builder.full((), one) if is_array(results[0]) else one,))
    )
    return (
        call.with_aux(gradient, results) if call.request.kind == "grad" else (call.whole(results), gradient)
    )


def _jacobian(call: _Call) -> Value:
    staged = call.main(call.region.results)
    if has_complex(staged.tree) or has_complex(call.asked.tree):
        raise CompileError(
            "a Jacobian needs real arguments and results", "pass and return `.real` and `.imag` separately"
        )
    for path, leaf in zip(staged.tree.paths("result"), staged.leaves, strict=True):
        if not element_of(leaf).is_float:
            raise CompileError(
                f"a Jacobian needs floats to differentiate, but `{path}` is {element_of(leaf).dtype}",
                "compute it in floats, or return it as `aux` with `has_aux=True`",
            )
    mode = call.request.mode
    forward = _has_fewer(call.context, call.primals, staged.leaves) if mode == "auto" else mode == "forward"
    results, blocks = jacobian(
        call.builder, call.region, call.primals, call.outputs, forward, call.settings, batch_products
    )
    tree = grafted(staged.tree, itertools.repeat(call.asked.tree))
    return call.with_aux(tree.rebuild(itertools.chain.from_iterable(blocks)), results)


def _has_fewer(context: Context, inputs: Sequence[Operand], outputs: Sequence[Operand]) -> bool:
    """Whether there are no more inputs than outputs. A guard makes the answer hold for later calls, if one can."""
    first, second = (sum((product(shape_of(x)) for x in side), ZERO) for side in (inputs, outputs))
    if second.value == 1:
        return first.value == 1
    surplus = second - first
    if (example := context.example(context.builder.facts.resolve(surplus))) is None:
        return context.builder.facts.nonnegative(surplus) or first.value is not None
    context.require(surplus if example >= 0 else -surplus - 1)
    return example >= 0


def _jvp(call: _Call) -> Value:
    seeds = Seeds(call.context, "`primals`", ignores_integers=False).like(
        call.inputs, call.tangents, "tangents"
    )
    results, tangents = jvp(call.builder, call.region, call.primals, seeds, call.outputs, call.settings)
    main = call.main(results)
    found = main.value(), main.derivative(call.builder, (tangents[k] for k in call.outputs))
    return (*found, call.whole(results)[1]) if call.request.has_aux else found


def _vjp(call: _Call) -> Value:
    linear = linearise_backwards(call.builder, call.region, call.primals, call.outputs, call.settings)
    main = call.main(linear.results)
    saved = [*linear.residuals, *(size for leaf in main.leaves for size in shape_of(leaf))]
    transpose = _Transpose(linear.derivative, main, call.inputs.only_floats(), call.context.options.device)
    return call.whole(linear.results), transpose, as_tuple(saved)


class _Transpose(Compiled):
    """The way back of one variant of a `vjp`. The residuals end with the sizes of the result."""

    def __init__(self, derivative: LinearMap, result: Flat, inputs: Flat, device: str) -> None:
        super().__init__(_pullback, {"device": device})
        self._derivative, self._result, self._inputs = derivative, result, inputs

    def __reduce__(self) -> NoReturn:
        raise TypeError("a pullback holds code that belongs to this process, and cannot be pickled")

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        if len(arguments) != 2 or keywords:
            context.fail(TypeError, "a pullback takes one positional argument: a tree like the result")
        residuals, cotangent = arguments
        saved, count = flat(context, residuals).leaves, len(self._derivative.captured)
        sizes = (size for size in saved[count:] if isinstance(size, Index))
        models = [
            fresh(ArrayType(element_of(leaf), tuple(next(sizes) for _ in shape_of(leaf))))
            if is_array(leaf)
            else leaf
            for leaf in self._result.leaves
        ]
        seeds = Seeds(context, "the result").spelled_out(
            Flat(models, self._result.tree), cotangent, "cotangent"
        )
        return self._inputs.with_floats(self._derivative.apply(context.builder, saved[:count], seeds))


def _pullback(residuals: Any, cotangent: Any) -> None:
    """Lends a `_Transpose` its name and those of its parameters."""


_KINDS: dict[str, Callable[[_Call], Value]] = {
    "grad": _gradient,
    "value_and_grad": _gradient,
    "jacobian": _jacobian,
    "jvp": _jvp,
    "vjp": _vjp,
}


def _fits(context: Context, size: Index | None, limit: int) -> bool | None:
    """If the tape fits in this call, a guard says so, and the code need not be ready to checkpoint."""
    builder = context.builder
    if size is None or (example := context.example(size := builder.facts.simplify(size))) is None:
        return None
    if example > limit or size.interval[1] <= limit:
        return example <= limit
    if not context.eager:
        return None
    with builder.inside(context.entry):
        total = as_float(builder, size)
    context.guard("less_equal", total, constant(limit, FLOAT64))
    return True


def _chosen(function: Value, argnums: Sequence[int], given: dict[Key, Value]) -> list[tuple[Key, str]]:
    """For each argument to differentiate by: its position or its keyword in this call, and its name."""
    names, positional = _positional_names(function), sum(isinstance(key, int) for key in given)
    chosen: list[tuple[Key, str]] = []
    for argnum in argnums:
        position = argnum + positional if argnum < 0 else argnum
        name = names[position] if 0 <= position < len(names) else f"args[{argnum}]"
        if not (0 <= position < positional or name in given):
            raise CompileError(
                f"`argnums` asks for the derivative by `{name}`, but the call does not pass that argument",
                "pass it, even if it has a default, or change `argnums`",
            )
        key = position if position < positional else name
        if key in dict(chosen):
            raise CompileError(f"`argnums` names `{name}` twice", "name each argument once")
        chosen.append((key, name))
    return chosen


def _positional_names(function: Value) -> list[str]:
    if isinstance(function, Closure):
        parameters = function.definition.args
        return [node.arg for node in (*parameters.posonlyargs, *parameters.args)]
    if isinstance(function, Method) and function.function is _call_deferred:
        return _positional_names(function.receiver[0])
    return Compiled(function)._parameter_names() if callable(function) else []


def _definition(function: Value) -> Location | None:
    code = getattr(inspect.unwrap(function), "__code__", None)
    return code and Location(code.co_filename, code.co_firstlineno, code.co_name)
