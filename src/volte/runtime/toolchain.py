"""LLVM text to object code, and object code into the process.

The two halves are separate so that object code can be kept or exported. Each module gets an LLVM
context of its own, which takes its types and constants with it when it goes.
"""

from __future__ import annotations

import contextlib
import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, Protocol

from volte.runtime.partition import partition
from volte.runtime.processor import OLDEST_GPU, Processor, host_processor
from volte.runtime.side_by_side import side_by_side

UNROLL_LOOPS = False
"""Whether LLVM may unroll the loops of kernels, which costs compile time."""

COMPILE_LOCK = threading.RLock()
"""Held for all compiling. One lock cannot deadlock, and neither Python nor llvmlite would gain from two."""
if hasattr(os, "register_at_fork"):
    # A child must not inherit a compile that is halfway done.
    os.register_at_fork(
        before=COMPILE_LOCK.acquire, after_in_parent=COMPILE_LOCK.release, after_in_child=COMPILE_LOCK.release
    )

_library_numbers = itertools.count()


class Library(Protocol):
    """Linked code, which is unloaded when this object is dropped."""

    def __getitem__(self, symbol: str) -> int: ...


def optimised_object(text: str) -> bytes:
    with _parsed(text) as module:
        return _optimised_object(module, _machine(2, host_processor()))


def optimised_objects(text: str, threads: int) -> tuple[bytes, ...]:
    """Objects that together are the module. A large one is compiled in parts, on up to that many threads."""
    with contextlib.ExitStack() as stack:
        modules = [stack.enter_context(_parsed(part)) for part in partition(text, threads)]
        jobs = [
            functools.partial(_optimised_object, module, _machine(2, host_processor(), number))
            for number, module in enumerate(modules)
        ]
        return tuple(side_by_side(jobs))


def optimised_listing(text: str) -> tuple[str, str]:
    """The optimised LLVM text, and the assembly."""
    with _parsed(text) as module:
        _optimise(module, _machine(2, host_processor()))
        return str(module), _machine(2, host_processor()).emit_assembly(module)


def ptx(text: str) -> str:
    """For any GPU from the oldest that is supported: its driver translates this when it loads it."""
    with COMPILE_LOCK:
        _llvm().initialize_all_targets()
        _llvm().initialize_all_asmprinters()
        machine = _machine(2, OLDEST_GPU)
        # The parser settles alignments, and by default would split each 64-bit access in two.
        text = f'target datalayout = "{machine.target_data}"\n{text}'
        with _llvm().create_context() as context, _parse(text, context, OLDEST_GPU) as module:
            _optimise(module, machine)
            return str(machine.emit_assembly(module))


def quick_object(text: str) -> bytes:
    """Several times sooner than `optimised_object`, since nothing is optimised."""
    with _parsed(text) as module:
        return bytes(_machine(0, host_processor()).emit_object(module))


def joined_object(
    parts: Sequence[tuple[str, Mapping[str, str]]], public: Sequence[str], processor: Processor
) -> bytes:
    """One object from several texts, each with new names for some of its functions. Only `public` is visible.

    Each is optimised alone, as it is in a process: kernels and the runtime spell a pointer differently.
    """
    llvm = _llvm()
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    with COMPILE_LOCK, llvm.create_context() as context, _parse("", context, processor) as whole:
        for text, new_names in parts:
            with _parse(text, context, processor) as module:
                for old, new in new_names.items():
                    module.get_function(old).name = new
                _optimise(module, _machine(2, processor))
                if new_names:
                    _hide(module, new_names.values())
                whole.link_in(module, preserve=True)
        _hide(whole, public)
        return bytes(_machine(2, processor).emit_object(whole))


def link(objects: Sequence[bytes], imports: Mapping[str, int], exports: Iterable[str]) -> Library:
    """Symbols that are not among `imports` are looked for in the process. Each library has its own names."""
    with COMPILE_LOCK:
        builder = _llvm().JITLibraryBuilder().add_current_process()
        for code in objects:
            builder.add_object_img(code)
        for symbol, address in imports.items():
            builder.import_symbol(symbol, address)
        for symbol in exports:
            builder.export_symbol(symbol)
        library: Library = builder.link(_linker(), f"volte{next(_library_numbers)}")
        return library


def keep_for_ever(value: object) -> None:
    """For what workers and arrays may still use while the interpreter shuts down."""
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(value))


@contextlib.contextmanager
def _parsed(text: str) -> Iterator[Any]:
    with COMPILE_LOCK, _llvm().create_context() as context, _parse(text, context, host_processor()) as module:
        yield module


@contextlib.contextmanager
def _parse(text: str, context: Any, processor: Processor) -> Iterator[Any]:
    with _llvm().parse_assembly(text, context) as module:
        module.triple = processor.triple
        module.data_layout = str(_machine(2, processor).target_data)
        module.verify()
        yield module


def _hide(module: Any, public: Collection[str]) -> None:
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name not in public and value.linkage.name != "private":
            value.visibility = "default"
            value.linkage = "internal"


def _optimised_object(module: Any, machine: Any) -> bytes:
    _optimise(module, machine)
    return bytes(machine.emit_object(module))


def _optimise(module: Any, machine: Any) -> None:
    llvm = _llvm()
    options = llvm.create_pipeline_tuning_options(2)
    # Kernels come with explicit vectors, which LLVM keeps at their full width.
    options.loop_vectorization = options.slp_vectorization = options.loop_interleaving = False
    options.loop_unrolling = UNROLL_LOOPS
    # A pass manager that is run twice aborts the process.
    with (
        llvm.create_pass_builder(machine, options) as builder,
        builder.getModulePassManager() as passes,
    ):
        passes.run(module, builder)
        # Closing a pass manager does nothing in llvmlite, where one base class hides the destructor of
        # the other. That would leak 70 KB for each kernel.
        if dispose := getattr(llvm.newpassmanagers.NewPassManager, "_dispose", None):
            dispose(passes)
            passes.detach()


@functools.cache
def _llvm() -> Any:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@functools.cache
def _machine(level: int, processor: Processor, number: int = 0) -> Any:
    """A machine serves one thread at a time, so each has its own `number`."""
    target = _llvm().Target.from_triple(processor.triple)
    return target.create_target_machine(processor.name, processor.features, level, "pic", "small")


@functools.cache
def _linker() -> Any:
    linker = _llvm().create_lljit_compiler(use_jit_link=True)
    keep_for_ever(linker)
    return linker
