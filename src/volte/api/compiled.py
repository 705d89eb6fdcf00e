"""The compiled function, which `jit` and every transform return.

The compiler is imported only when something has to be compiled: it takes longer to import than NumPy does,
and a function that is found in the disk cache needs none of it.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import gc
import inspect
import sys
import types
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

from volte.errors import CompileError
from volte.faults import reporting_faults
from volte.markers import Parameters, Result
from volte.runtime import Dispatcher, Program, host_target
from volte.runtime.cache.identity import find
from volte.runtime.cache.programs import Lookup
from volte.runtime.toolchain import COMPILE_LOCK

if TYPE_CHECKING:
    from volte.frontend.context import Context, Options
    from volte.frontend.trace import Traced
    from volte.frontend.values import Value

KEYWORDS = object()
"""Begins the normal form of a call with keywords: `(KEYWORDS, names, *positional, *values)`."""

DEVICES = ("cpu", "cuda")
RECURSION_ALLOWANCE = 20_000
OBJECTS_BETWEEN_COLLECTIONS = 500_000


class Compiled(Dispatcher):
    """A function that is compiled for each kind of arguments that it meets.

    A transform subclasses this and overrides `_evaluate`.
    """

    def __init__(
        self,
        function: Callable[..., Any],
        options: Mapping[str, Any] | None = None,
        static: Iterable[str | int] = (),
    ) -> None:
        if not callable(function):
            raise TypeError(f"expected a function, but got {type(function).__name__}")
        super().__init__()
        functools.update_wrapper(self, function, updated=())
        self._function = function
        inherited = function if isinstance(function, Compiled) else None
        self._settings: Mapping[str, Any] = options or (inherited._settings if inherited else {})
        self._static: frozenset[str | int] = frozenset(static) | (
            inherited._static if inherited else frozenset()
        )

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        return self if instance is None else types.MethodType(self, instance)

    def __repr__(self) -> str:
        return f"<compiled function {self._name}>"

    def __reduce_ex__(self, protocol: SupportsIndex) -> str | tuple[Any, ...]:
        """By reference if it has taken its function's name, and otherwise as a transform of that function."""
        name = vars(self).get("__qualname__", "")
        return str(name) if find(self.__module__, name) is self else super().__reduce_ex__(2)

    @property
    def _name(self) -> str:
        return getattr(self._function, "__name__", type(self._function).__name__)

    @property
    def _device(self) -> str:
        return str(self._settings.get("device", "cpu"))

    @property
    def _options(self) -> Options:
        from volte.frontend.context import Options

        return Options(**self._settings)

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        """What a call does, in the evaluator's values. This runs while compiling, also inside other functions."""
        outer, own = context.options, self._options
        if own.device not in (outer.device, "cpu"):
            raise CompileError(
                f'`{self._name}` is compiled for device="{self._device}", but is called from code that runs on the CPU',
                f'give the outermost `jit` device="{self._device}": all that it calls runs there too',
            )
        context.options = dataclasses.replace(own, exact=outer.exact or own.exact, device=outer.device)
        context.exact_anywhere |= own.exact
        try:
            return context.call(self._function, *arguments, **keywords)
        finally:
            context.options = outer

    def _parameter_names(self) -> list[str]:
        """Of the positional parameters, for error messages and for `static`."""
        try:
            parameters = inspect.signature(self._function).parameters.values()
        except (TypeError, ValueError):
            return []
        return [
            parameter.name for parameter in parameters if parameter.kind <= parameter.POSITIONAL_OR_KEYWORD
        ]

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        arguments = (KEYWORDS, tuple(kwargs), *args, *kwargs.values()) if kwargs else args
        if self._settings.get("device") != "cuda":
            return arguments
        from volte.runtime.cuda.arrays import with_stand_ins

        return with_stand_ins(arguments)

    def _described(self, arguments: tuple[Any, ...]) -> list[tuple[Any, str, bool]]:
        """Each argument with its name, and whether it is static."""
        skipped, positional, keywords = _form(arguments)
        known = self._parameter_names()
        names = [known[k] if k < len(known) else f"args[{k}]" for k in range(positional)] + list(keywords)
        static = {
            known[item] if isinstance(item, int) and item < len(known) else item for item in self._static
        }
        described = [(value, "", False) for value in arguments[:skipped]]
        for position, (name, value) in enumerate(zip(names, arguments[skipped:], strict=True)):
            described.append((value, name, name in static or (position < positional and position in static)))
        return described

    def _lookup(self, arguments: tuple[Any, ...], earlier: int) -> Lookup:
        return Lookup(self, self._described(arguments), earlier)

    def _trace(self, arguments: tuple[Any, ...], groups: Mapping[int, int], earlier: int) -> Traced:
        from volte import library  # noqa: F401 (it registers itself)
        from volte.frontend.trace import Argument, trace

        skipped, positional, keywords = _form(arguments)
        described = [Argument(*argument) for argument in self._described(arguments)]

        def entry(context: Context, values: Sequence[Value]) -> Value:
            given = values[skipped:]
            return self._evaluate(
                context, given[:positional], dict(zip(keywords, given[positional:], strict=True))
            )

        with compiling():
            return trace(self._name, entry, described, self._options, groups, earlier)

    def _compile(self, arguments: tuple[Any, ...], groups: Mapping[int, int], earlier: int) -> Program:
        with compiling():
            from volte import pipeline

            traced = self._trace(arguments, groups, earlier)
            kernel = pipeline.compile_kernel(traced.function, host_target(self._device), traced.exact)
        return Program(kernel, traced.layout, traced)


def _form(arguments: tuple[Any, ...]) -> tuple[int, int, tuple[str, ...]]:
    """Of a call in normal form: how many entries only mark it, how many are positional, and the keywords."""
    skipped = 2 if arguments and arguments[0] is KEYWORDS else 0
    keywords = arguments[1] if skipped else ()
    return skipped, len(arguments) - skipped - len(keywords), keywords


@contextlib.contextmanager
def compiling() -> Iterator[None]:
    """Each level of the user's nesting takes several of the compiler's frames.

    The compiler also makes many objects that live on, and looking through them for cycles as often as
    Python likes to would add a fifth to its time.
    """
    with COMPILE_LOCK:
        limit, thresholds = sys.getrecursionlimit(), gc.get_threshold()
        gc.set_threshold(thresholds[0] and max(thresholds[0], OBJECTS_BETWEEN_COLLECTIONS))
        sys.setrecursionlimit(limit + RECURSION_ALLOWANCE)
        try:
            with reporting_faults():
                yield
        except CompileError as error:
            # The compiler's own frames would bury the user's line.
            raise CompileError(error._cause, error._remedy, error._location) from None
        finally:
            sys.setrecursionlimit(limit)
            gc.set_threshold(*thresholds)


def compiled(function: Callable[..., Any]) -> Compiled:
    return function if isinstance(function, Compiled) else Compiled(function)


@overload
def jit(
    f: Callable[Parameters, Result],
    /,
    *,
    static: Iterable[str | int] | str | int = (),
    device: str = "cpu",
    exact: bool = False,
    boundscheck: bool = True,
) -> Callable[Parameters, Result]: ...


@overload
def jit(
    *,
    static: Iterable[str | int] | str | int = (),
    device: str = "cpu",
    exact: bool = False,
    boundscheck: bool = True,
) -> Callable[[Callable[Parameters, Result]], Callable[Parameters, Result]]: ...


def jit(
    f: Callable[..., Any] | None = None,
    /,
    *,
    static: Iterable[str | int] | str | int = (),
    device: str = "cpu",
    exact: bool = False,
    boundscheck: bool = True,
) -> Any:
    """Compile `f`. The result does what `f` does under NumPy 2, or raises `CompileError` before anything runs.

    Args:
        static: names or positions of parameters whose numbers are specialised on.
        device: "cpu", or "cuda" for an NVIDIA GPU.
        exact: neither regroup float sums nor fuse `a * b + c`.
        boundscheck: with False, an index out of bounds reads or writes memory that is not the array's.
    """
    if device not in DEVICES:
        raise ValueError(f'device must be "cpu" or "cuda", not {device!r}')
    if f is None:
        return functools.partial(jit, static=static, device=device, exact=exact, boundscheck=boundscheck)
    names = (static,) if isinstance(static, str | int) else tuple(static)
    return _make(f, bool(exact), bool(boundscheck), device, names)


class _Maker:
    """Makes a compiled function. In compiled code, that is the function under its own options."""

    def __call__(
        self, f: Callable[..., Any], exact: bool, boundscheck: bool, device: str, static: Sequence[str | int]
    ) -> Compiled:
        function = Compiled(f, {"exact": exact, "boundscheck": boundscheck, "device": device}, static)
        _check_static(f, static)
        return function

    def _evaluate(self, context: Context, arguments: Sequence[Value], keywords: dict[str, Value]) -> Value:
        exact, boundscheck, device = context.static(tuple(arguments[1:4]), "an option of `jit`")
        return context.call(functools.partial, self(_apply, exact, boundscheck, device, ()), arguments[0])


_make = _Maker()


def _apply(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    return function(*arguments, **keywords)


def _check_static(function: Callable[..., Any], names: Sequence[str | int]) -> None:
    parameters = inspect.signature(function).parameters if names else {}
    if any(
        parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        for parameter in parameters.values()
    ):
        return
    for name in names:
        if name not in parameters and name not in range(len(parameters)):
            raise ValueError(f"`static` names {name!r}, but the parameters are {', '.join(parameters)}")
