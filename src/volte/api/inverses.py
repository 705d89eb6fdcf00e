"""`inverse`, `reorient` and `custom_inverse`. The work is in `inverting/`, and below that in `volte.inversion`."""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from volte.api.compiled import Compiled
from volte.api.inverting import custom, solvers
from volte.api.inverting.places import Orientation
from volte.api.inverting.problems import Posed, Question, problem_of
from volte.api.inverting.searches import Search
from volte.api.inverting.trees import Example
from volte.errors import CompileError
from volte.frontend import registry
from volte.frontend.context import Context
from volte.frontend.values import Container, Primitive, Value, is_constant, sequence_items
from volte.inversion.choosers import Chooser
from volte.inversion.transform import Options
from volte.runtime.cache.identity import find


class Inverse(solvers.Solver):
    """What `inverse` and `reorient` return."""

    def __init__(self, function: Callable[..., Any], question: Question) -> None:
        super().__init__(function, question)
        self.attempt: Callable[..., Any] = solvers.Attempt(function, question)
        self.params: Callable[..., Any] = solvers.Parameters(function, question)
        self.logdet: Callable[..., Any] = solvers.LogDeterminant(function, question)
        kinds = (solvers.Explore, solvers.Draw, solvers.Verify, solvers.Linearise)
        self._helpers = tuple(kind(function, question) for kind in kinds)

    def __repr__(self) -> str:
        return f"<compiled inverse of {self._name}>"

    def _answer(self, context: Context, posed: Posed, chooser: Chooser | None) -> Value:
        solution = posed.inversion.solve(posed.targets, chooser)
        solution.insist()
        return posed.answer(solution.values)

    def _search(self, given: tuple[Any, ...], named: dict[str, Any]) -> Search:
        def bound(solver: Compiled) -> Callable[..., Any]:
            return lambda *own: solver(*own, *given, **named)

        return Search(*map(bound, (self, *self._helpers)))

    def all(self, *given: Any, limit: int = 1000, **named: Any) -> list[Any]:
        """Every preimage, where the choices among them are discrete. More than `limit` raise `ValueError`."""
        return self._search(given, named).all(limit)

    def sample(self, *given: Any, rng: np.random.Generator | None = None, **named: Any) -> Any:
        """A preimage from random parameters. The generator may also be the last positional argument."""
        if rng is None and given:
            given, rng = given[:-1], given[-1]
        if not isinstance(rng, np.random.Generator):
            raise TypeError("`sample` needs a NumPy generator, as in `rng=np.random.default_rng(0)`")
        return self._search(given, named).sample(rng)

    def solve(
        self, *given: Any, guess: Any = None, objective: Callable[..., Any] | None = None, **named: Any
    ) -> Any:
        """Search for a preimage, first near `guess`. With `objective`, for the one with the least `objective(x)`."""
        return self._search(given, named).solve(guess, objective)


def inverse(
    f: Callable[..., Any],
    argnums: int | Sequence[int] = 0,
    *,
    like: Any = None,
    domain: Any = None,
    monotone: bool = False,
    check: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
) -> Inverse:
    """A compiled function `g` that solves `f(...) == y` for the arguments in `argnums`.

    `g(y, *known, params=None)` gives the unknowns or raises `NoSolution`; the known arguments follow `y` in
    their order. Where several inputs give `y`, `params` picks one, and None picks the principal one.
    `g.params(*args)` gives, for all of f's arguments, the parameters with which `g` returns exactly those.
    `g.attempt(y, *known, params=None)` gives `(x, ok, loss)` instead of raising; `loss` is 0 exactly when ok.
    `g.logdet(y, *known, params=None)` is the logarithm of the size of the determinant of g's Jacobian.
    `g.all`, `g.sample` and `g.solve` search among the preimages.
    What cannot be inverted raises `CompileError` at its line.

    Args:
        like: an example of the unknowns, which fixes their types and shapes; a tuple if `argnums` is one.
            Without it, each has the type of `y`, or of its entry if `y` is a tuple with one per unknown.
        domain: `(lo, hi)`, inclusive, for every element of an unknown; a tuple of pairs if `argnums` is one.
        monotone: a promise that an equation in one float has at most one root, where that is not proved.
        check: run `f` on the solution, and compare with `y`. Without that, the solution is right in real
            arithmetic. `f` still runs if it has more equations than unknowns, or may raise on them.
        rtol: with `atol`, a float result may differ from `y` by `atol + rtol * abs(y)`.
        atol: like `rtol`, 1e-9 by default for float64 and 1e-4 for float32.
    """
    return Inverse(
        f, problem_of(f, argnums, like, domain, Options(check, rtol, atol, monotone), Example.of_object)
    )


def reorient(
    f: Callable[..., Any],
    given: Sequence[str],
    find: Sequence[str],
    *,
    like: Mapping[str, Any] | None = None,
    domain: Mapping[str, Any] | None = None,
    monotone: bool = False,
    check: bool = True,
    rtol: float | None = None,
    atol: float | None = None,
) -> Inverse:
    """A compiled function from the values of the places in `given` to a tuple of those in `find`.

    A place is a parameter, a local variable that is assigned once outside any loop or branch, `"return"` or
    `"return[i]"`. What only feeds a given local is ignored, unless it is itself given or wanted. The result has
    the methods of an `inverse`, and the other options are as there.

    Args:
        like: by name, examples of parameters. One that is neither given nor here is a float, or has its default.
        domain: by name, `(lo, hi)` for parameters.
    """
    options = Options(check, rtol, atol, monotone)
    return Inverse(f, Orientation.of(f, given, find, like or {}, domain or {}, options))


class custom_inverse:
    """`f`, with a hand-written inverse for its first argument: `rule(y, *known)` is the x with `f(x, *known) == y`.

    An inverse that meets a call of the result uses the rule for that step, and checks it like any other.
    """

    def __init__(self, f: Callable[..., Any], rule: Callable[..., Any]) -> None:
        if not (callable(f) and callable(rule)):
            raise TypeError("`custom_inverse` takes a function, and a rule that inverts it")
        functools.update_wrapper(self, f, updated=())
        self._function, self._rule = f, rule

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self._function(*args, **kwargs)

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """This may have taken the name by which the function would be pickled."""
        name = getattr(self, "__qualname__", "")
        return name if find(self.__module__, name) is self else super().__reduce_ex__(protocol)

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        return custom.call(context, self._function, self._rule, arguments, keywords)


@registry.implements(custom_inverse)
@Primitive
def _custom_inverse_in_compiled_code(context: Context, f: Value, rule: Value) -> Value:
    return Primitive(lambda _, *arguments, **keywords: custom.call(context, f, rule, arguments, keywords))


@registry.implements(reorient)
@Primitive
def _reorient_in_compiled_code(
    context: Context, f: Value, given: Value, find: Value, **options: Value
) -> Value:
    def plain(value: Value) -> Any:
        if isinstance(value, Container) and value.kind is dict:
            return {key: plain(item) for key, item in value.items.items()}
        return context.static(sequence_items(value) or value, "an argument of `reorient`")

    named = {name: plain(value) for name, value in options.items()}
    if not isinstance(f, types.FunctionType | Compiled) or not is_constant(
        tuple(named.get("like", {}).values())
    ):
        cause = "within compiled code, `reorient` needs a function and examples that were made outside it"
        raise CompileError(cause, "call `reorient` outside the compiled function, and use its result inside")
    return context.compute(reorient, f, plain(given), plain(find), **named)


@registry.implements(inverse)
@Primitive
def _inverse_in_compiled_code(
    context: Context,
    f: Value,
    argnums: Value = 0,
    *,
    like: Value = None,
    domain: Value = None,
    monotone: Value = False,
    check: Value = True,
    rtol: Value = None,
    atol: Value = None,
) -> Value:
    argnums, *settings = context.static((argnums, check, rtol, atol, monotone), "an option of `inverse`")
    try:
        problem = problem_of(
            f, argnums, like, domain, Options(*settings), lambda v: Example.of_value(context, v)
        )
    except (TypeError, ValueError) as error:
        context.fail(type(error), str(error))
    # `f` may be a value of the evaluator, which Python cannot call. This object lives only while compiling.
    return Inverse(inverse, problem)
