"""Finds, or compiles, the variant of a function that suits a call, and runs it.

Once anything has been compiled, `Dispatcher.__call__` is native code, which takes the usual calls
without a Python frame and hands the others to `_call_in_python`. Both try variants oldest first, so
compiling a new one does not change which code an earlier kind of call gets.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from volte.codegen.kernel import Kernel
from volte.faults import InternalError, reporting_faults
from volte.runtime import binding, loader, overlap
from volte.runtime.cache.programs import Lookup
from volte.runtime.core import DECLINED, Core, core
from volte.runtime.dialect import WORD
from volte.runtime.native.context import Call
from volte.runtime.native.plan import Plan
from volte.runtime.overlap import BoundLeaf
from volte.runtime.planning import make_plan
from volte.runtime.toolchain import COMPILE_LOCK
from volte.signature import Layout

if TYPE_CHECKING:
    from volte.runtime.cuda.execution import DeviceVariant

MOST_VARIANTS = 64
MOST_MISMATCHED_COMPILES = 3
"""Another thread may rebind a global during one compile, but hardly during several in a row."""


@dataclass(frozen=True)
class Program:
    kernel: Kernel
    layout: Layout
    source: Any = None
    """What the kernel was made from, for those who inspect it."""


@dataclass(frozen=True)
class Measurement:
    result: Any
    seconds: float
    peak_bytes: int
    """The most requested bytes held at once, results included."""
    allocations: int
    threads: int
    """How many took part."""


class Variant(NamedTuple):
    plan_address: int
    """First, where the native entry looks for it."""
    plan: Plan
    layout: Layout
    kept: list[object]
    on_device: DeviceVariant | None = None


class Dispatcher:
    """A callable that compiles. Subclasses supply `_bind` and `_compile`.

    Invariant: `_variants` is a tuple of `Variant`, which native code reads unchecked.
    """

    # Variants stay out of `__dict__`, which `functools.update_wrapper` copies from one function to another.
    __slots__ = ("__dict__", "__weakref__", "_variants")

    def __init__(self) -> None:
        self._variants: tuple[Variant, ...] = ()

    def __getstate__(self) -> object:
        """A copy starts without variants, since they hold addresses. Annotations need not pickle."""
        state = {name: value for name, value in vars(self).items() if name != "__annotations__"}
        return state, {"_variants": ()}

    def _bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        """The normal form of a call: `args` itself in the plain positional case. It must be idempotent."""
        raise NotImplementedError

    def _compile(self, arguments: tuple[Any, ...], groups: Mapping[int, int], earlier: int) -> Program:
        """`earlier` counts the variants whose argument patterns match these arguments too."""
        raise NotImplementedError

    def _lookup(self, arguments: tuple[Any, ...], earlier: int) -> Lookup | None:
        """The disk cache for this call, if the function uses it."""
        return None

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return self._call_in_python(*args, **kwargs)

    def _try_natively(self, /, *arguments: Any) -> Any:
        return DECLINED

    def _call_in_python(self, /, *args: Any, **kwargs: Any) -> Any:
        arguments = self._bind(args, kwargs)
        if arguments is not args and (result := self._try_natively(*arguments)) is not DECLINED:
            return result
        return self._dispatch(arguments, measuring=False).result

    def _measure(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Measurement:
        """Runs the call once. Compiling is not timed."""
        return self._dispatch(self._bind(args, kwargs), measuring=True)

    def _program(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Program:
        """The program that a first call would run. It is not loaded."""
        with COMPILE_LOCK:
            return self._specialise(self._bind(args, kwargs), 0)[0]

    def _dispatch(self, arguments: tuple[Any, ...], measuring: bool) -> Measurement:
        # Kernels never run under the lock, so after waiting for it there may be new variants to try.
        lookup = None
        while True:
            variants = self._variants
            for variant in variants:
                leaves = binding.match_call(variant.layout, arguments)
                if leaves is None or not overlap.grouping_suits(leaves):
                    continue
                if measurement := _run(variant, leaves, measuring):
                    return measurement
            with COMPILE_LOCK:
                if self._variants is not variants:
                    continue
                earlier = sum(
                    binding.match_arguments(other.layout, arguments) is not None for other in variants
                )
                lookup = lookup or self._lookup(arguments, earlier)
                stored = _stored_variant(lookup, arguments) if lookup else None
                variant, leaves = stored or self._new_variant(arguments, earlier, lookup)
                self._variants = (*self._variants, variant)[-MOST_VARIANTS:]
            is_taken = True
            try:
                if measurement := _run(variant, leaves, measuring):
                    return measurement
                is_taken = False
            finally:
                if lookup and stored and is_taken:
                    lookup.note_use()
                    loader.count_cache_hit()
            with COMPILE_LOCK:
                self._variants = tuple(other for other in self._variants if other is not variant)
            # Only running a stored variant shows whether its guards hold.
            if not stored:
                raise InternalError(f"{self!r} rejects the arguments it was compiled for")

    def _new_variant(
        self, arguments: tuple[Any, ...], earlier: int, lookup: Lookup | None
    ) -> tuple[Variant, list[BoundLeaf]]:
        program, leaves = self._specialise(arguments, earlier)
        with reporting_faults():
            code = loader.object_code(program.kernel)
            variant = _load_variant(program.kernel, program.layout, code)
        if lookup:
            lookup.store(program.kernel, program.layout, code)
        return variant, leaves

    def _specialise(self, arguments: tuple[Any, ...], earlier: int) -> tuple[Program, list[BoundLeaf]]:
        """Only a compile shows what is written and captured, so overlapping arrays take more than one."""
        groups: dict[int, int] = {}
        mismatches = 0
        while mismatches < MOST_MISMATCHED_COMPILES:
            program = self._compile(arguments, groups, earlier)
            leaves = binding.match_call(program.layout, arguments)
            if leaves is None:
                mismatches += 1
                continue
            overlap.refuse_self_overlap(leaves)
            if overlap.grouping_suits(leaves):
                return program, leaves
            wider = overlap.regroup(leaves)
            mismatches += len(wider) <= len(groups)
            groups = wider
        raise RuntimeError(
            f"`{program.kernel.symbol}` does not suit the call that it was just compiled for: either "
            "something that it reads changes at every look, or this is an internal error in Volte"
        )


@functools.cache
def _installed_core() -> Core:
    runtime = core()
    runtime.install_method(Dispatcher, "__call__", "volte_call", keywords=True)
    runtime.install_method(Dispatcher, "_try_natively", "volte_try_variants", keywords=False)
    return runtime


def _stored_variant(lookup: Lookup, arguments: tuple[Any, ...]) -> tuple[Variant, list[BoundLeaf]] | None:
    """The next one that suits the call, as far as can be told without running it."""
    for entry in lookup.entries:
        leaves = binding.match_call(entry.layout, arguments)
        if leaves is not None and overlap.grouping_suits(leaves):
            # It may need a library that only compiling brings into the process.
            with contextlib.suppress(RuntimeError):
                return _load_variant(*entry), leaves
    return None


def _load_variant(kernel: Kernel, layout: Layout, code: tuple[bytes, ...]) -> Variant:
    _installed_core()
    if kernel.device:
        from volte.runtime.cuda.execution import DeviceVariant

        on_device = DeviceVariant(kernel, layout, code)
        return Variant(on_device.plan.address, on_device.plan, layout, on_device.kept, on_device)
    plan, kept = make_plan(layout, kernel.sites, loader.load(kernel, code))
    return Variant(plan.address, plan, layout, kept)


def _run(variant: Variant, leaves: list[BoundLeaf], measuring: bool) -> Measurement | None:
    """None if the variant's guard fails."""
    overlap.refuse_self_overlap(leaves)
    if variant.on_device:
        outcome = variant.on_device.run(leaves)
        return outcome and Measurement(*outcome, threads=1)
    copies = binding.dense_copies(leaves)
    parameters = binding.parameter_block(leaves, copies)
    slots = ctypes.create_string_buffer(parameters, len(parameters) + WORD * variant.plan.output_slots)
    call = Call.new(measuring=measuring)
    run = _installed_core().run
    try:
        start = time.perf_counter()
        outputs = run(variant.plan_address, slots, call.address)
        seconds = time.perf_counter() - start
    finally:
        for number, copy in copies.items():
            if leaves[number].is_written:
                leaves[number].value[...] = copy
    if outputs is DECLINED:
        return None
    result = binding.build_result(variant.layout.result, outputs, leaves)
    return Measurement(result, seconds, call.peak_bytes, call.allocations, 1 + call.helpers)
