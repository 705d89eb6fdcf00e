"""One call of a variant on a GPU: host arrays are copied in and out around the host's code, which does the rest.

The call returns once the device has finished, since only then is it known that no check has failed. Results are
NumPy arrays, unless an argument was on the device: then they stay there.
"""

from __future__ import annotations

import contextlib
import ctypes
import dataclasses
import functools
import itertools
import operator
import struct
import time
import weakref
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from volte import recipes, signature
from volte.codegen.cuda import services as slots
from volte.codegen.kernel import Kernel
from volte.errors import CompileError
from volte.runtime import binding, loader
from volte.runtime.core import DECLINED, core
from volte.runtime.cuda import driver, native
from volte.runtime.cuda.arrays import Memory, memory_of, without_stand_ins
from volte.runtime.cuda.driver import Device
from volte.runtime.dialect import WORD, Words
from volte.runtime.native.context import NO_FAILURE, Context
from volte.runtime.overlap import BoundLeaf
from volte.runtime.planning import make_plan, raise_failure, slot_count
from volte.signature import ArrayLeaf, Fixed, Layout, NumberLeaf, Recipe

FIRST_SCRATCH_BYTES = 32 << 20
SCRATCH_GROWTH = 8
FEWEST_SCRATCH_THREADS = 256
_WORD_LEAF = NumberLeaf(int)
_ONLY_MAKE_VIEWS = (None, recipes.strided_view, recipes.either, recipes.untyped_if_empty, recipes.set_shapes)


class Outcome(NamedTuple):
    result: Any
    seconds: float
    peak_bytes: int
    allocations: int


class _Span(NamedTuple):
    """The memory of an array argument."""

    start: int
    size: int


class _Module:
    """A variant's kernels and tables, on one device."""

    def __init__(self, device: Device, ptx: bytes, entries: Sequence[str], tables: Sequence[bytes]) -> None:
        module = driver.call("cuModuleLoadData", ptx + b"\0") if entries else None
        self._when_dropped(device, "cuModuleUnload", module)
        functions = [int(driver.call("cuModuleGetFunction", module, name.encode())) for name in entries]
        addresses = []
        for table in tables:
            addresses.append(int(driver.call("cuMemAlloc", max(len(table), 1))))
            self._when_dropped(device, "cuMemFree", addresses[-1])
            if table:
                driver.call("cuMemcpyHtoD", addresses[-1], table, len(table))
        self.entries, self.tables = _words(functions), _words(addresses)
        self.scratch_bytes = min(FIRST_SCRATCH_BYTES, device.total_bytes // 16)
        self.scratch_threads = device.resident_threads // 2

    def _when_dropped(self, device: Device, name: str, handle: object) -> None:
        if handle is not None:
            weakref.finalize(self, device.leftovers.append, functools.partial(driver.call, name, handle))

    def give_threads_more(self, device: Device) -> bool:
        """More scratch memory while there is any, and then fewer threads to share it. False at the end of both."""
        larger = min(self.scratch_bytes * SCRATCH_GROWTH, device.free_bytes() // 2)
        if larger >= 2 * self.scratch_bytes:
            self.scratch_bytes = larger
        elif self.scratch_threads > FEWEST_SCRATCH_THREADS:
            self.scratch_threads //= SCRATCH_GROWTH
        else:
            return False
        return True


class DeviceVariant:
    def __init__(self, kernel: Kernel, layout: Layout, code: tuple[bytes, ...]) -> None:
        """The last of the code is PTX."""
        assert kernel.device is not None
        self._kernel, self._code, self._layout, self._ptx = kernel, kernel.device, layout, code[-1]
        self._services = driver.services()
        self._modules: dict[int, _Module] = {}
        self._read_on_host = frozenset(_read_outputs(layout.result, is_read=False))
        # To the native entry, an array that comes back is only its address and its sizes.
        words = [
            [_WORD_LEAF] * slot_count(leaf) if isinstance(leaf, ArrayLeaf) else [leaf]
            for leaf in layout.outputs
        ]
        plain = dataclasses.replace(layout, outputs=tuple(itertools.chain(*words)), result=Fixed(None))
        loaded = loader.load(kernel, code[:-1], self._services.addresses)
        self.plan, self.kept = make_plan(plain, kernel.sites, loaded)
        self.plan.argument_count = -1

    def run(self, leaves: list[BoundLeaf]) -> Outcome | None:
        """None if the variant's guard fails."""
        memories = [memory for bound in leaves if (memory := memory_of(bound.value))]
        recipe = self._layout.result
        if memories and isinstance(recipe, signature.Call) and recipe.function is recipes.set_shapes:
            raise CompileError("this sets the shape of an argument, but some are on the GPU", "use `reshape`")
        device = _device_of(memories)
        with device.entered():
            for stream in {memory.stream for memory in memories} - {None, native.STREAM}:
                driver.call("cuStreamSynchronize", stream)
            if (module := self._modules.get(device.ordinal)) is None:
                module = _Module(device, self._ptx, self._code.entries, self._code.tables)
                if self._code.needs_scratch and self._kernel.foreign:
                    # A call that prints cannot be tried again.
                    module.give_threads_more(device)
                self._modules[device.ordinal] = module
            start = time.perf_counter()
            call = _Call(self._services, device, module, leaves, keeps_originals=self._code.needs_scratch)
            try:
                if (words := self._attempts(call)) is None:
                    return None
                outputs = tuple(self._outputs(call, iter(words), stay=bool(memories)))
                call.write_back()
            except BaseException:
                # Kernels that are still queued may use arguments that the caller is about to let go.
                with contextlib.suppress(RuntimeError):
                    driver.call("cuStreamSynchronize", native.STREAM)
                raise
            finally:
                call.end()
            seconds = time.perf_counter() - start
        result = binding.build_result(self._layout.result, outputs, leaves)
        if memories:
            result = without_stand_ins(result, [bound.value for bound in leaves], device.ordinal)
        return Outcome(result, seconds, call.record.peak_bytes, call.record.allocations)

    def _attempts(self, call: _Call) -> tuple[Any, ...] | None:
        while True:
            parameters = call.begin()
            block = ctypes.create_string_buffer(parameters, len(parameters) + WORD * self.plan.output_slots)
            try:
                words = core().run(self.plan.address, block, call.record.address)
                if words is DECLINED:
                    return None
                if not self._services.finish(call.context):
                    return tuple(words)
            except Exception:
                # A failure on the device may have come first, and have led to the host's.
                if not call.record.error and not call.failed_earlier():
                    raise
            if call.record.error != native.OUT_OF_SCRATCH:
                call.raise_driver_error()
                raise_failure(self._kernel.sites, call.record.address)
            size = call.module.scratch_bytes
            if not call.module.give_threads_more(call.device) or self._kernel.foreign:
                raise MemoryError(
                    f"the GPU's threads need more than {size:,} bytes for their own temporaries"
                )
            call.undo()

    def _outputs(self, call: _Call, words: Iterator[Any], stay: bool) -> Iterator[Any]:
        for number, leaf in enumerate(self._layout.outputs):
            if isinstance(leaf, NumberLeaf):
                yield next(words)
                continue
            address, *sizes = itertools.islice(words, slot_count(leaf))
            shape = tuple(sizes[: leaf.rank])
            if stay and number not in self._read_on_host:
                yield Memory(
                    address, shape, leaf.dtype, None, call.device.ordinal, call.hand_over(address)
                ).stand_in()
            else:
                array = np.empty(shape, leaf.dtype)
                _download(_Span(array.ctypes.data, array.nbytes), address)
                yield array


class _Lease:
    """Keeps a block out of the pool."""


class _Call:
    def __init__(
        self,
        services: driver.Services,
        device: Device,
        module: _Module,
        leaves: list[BoundLeaf],
        keeps_originals: bool,
    ) -> None:
        self._services, self.device, self.module, self._leaves = services, device, module, leaves
        self._keeps_originals = keeps_originals
        self._copies = binding.dense_copies(leaves)

    def begin(self) -> bytes:
        """Gives the parameters, with addresses on the device."""
        self.record = native.DeviceCall.new(
            pool=self.device.pool, entries=ctypes.addressof(self.module.entries)
        )
        self.context = self.record.address + self.record.FIELDS["context"].offset
        Context(self.context).call = self.record
        self._on_device: dict[_Span, int] = {}
        self._written: set[_Span] = set()
        self._originals: dict[_Span, int] = {}
        block, offset = bytearray(binding.parameter_block(self._leaves, self._copies)), 0
        for bound in self._leaves:
            if isinstance(leaf := bound.leaf, ArrayLeaf):
                start, length = _first_words(block, offset)
                size = bound.value.nbytes if leaf.unit_strides is None else length * leaf.dtype.itemsize
                struct.pack_into("q", block, offset, self._place(bound, _Span(start, size)))
            offset += WORD * slot_count(leaf)
        uploads = [(address, *span) for span, address in self._on_device.items() if span.size]
        self._uploads = _words(list(itertools.chain(*uploads)))
        self.record.uploads, self.record.upload_count = Words(ctypes.addressof(self._uploads)), len(uploads)
        settings = Words(self.record.address + self.record.FIELDS["settings"].offset)
        settings[slots.RESIDENT_THREADS] = self.device.resident_threads
        settings[slots.STATUS] = self._allocate(slots.STATUS_WORDS * WORD)
        settings[slots.SCRATCH_BYTES] = self.module.scratch_bytes
        settings[slots.SCRATCH_THREADS] = self.module.scratch_threads
        settings[slots.TABLES] = ctypes.addressof(self.module.tables)
        # As on a CPU, the arguments do not count.
        self.record.held_bytes = self.record.peak_bytes = self.record.allocations = 0
        return bytes(block)

    def _place(self, bound: BoundLeaf, span: _Span) -> int:
        if not span.size:
            # The host's code tells its own arrays from the arguments by their addresses.
            return self._allocate(0)
        if (memory := memory_of(bound.value)) is not None:
            span = _Span(span.start + memory.shift, span.size)
            if bound.is_written and self._keeps_originals and span not in self._originals:
                self._originals[span] = self._allocate(span.size)
                driver.call("cuMemcpyDtoDAsync", self._originals[span], *span, native.STREAM)
            return span.start
        if span not in self._on_device:
            self._on_device[span] = self._allocate(span.size)
        if bound.is_written:
            self._written.add(span)
        return self._on_device[span]

    def _allocate(self, size: int) -> int:
        address = self._services.allocate(self.context, size)
        self.raise_driver_error()
        return address

    def failed_earlier(self) -> bool:
        """Whether the device has a failure of its own, which then replaces the host's in the record."""
        if not self.record.may_have_failed:
            return False
        self.record.failure = NO_FAILURE
        return bool(self._services.finish(self.context))

    def raise_driver_error(self) -> None:
        if self.record.error == native.OUT_OF_MEMORY:
            size = self.record.wanted_bytes % 2**64
            raise MemoryError(f"Unable to allocate {size:,} bytes on GPU {self.device.ordinal}") from None
        if self.record.error:
            raise driver.failure(self.record.error, "while compiled code ran") from None

    def undo(self) -> None:
        """Leave the arguments as they were. Those on the host have not been touched yet."""
        for span, original in self._originals.items():
            driver.call("cuMemcpyDtoDAsync", span.start, original, span.size, native.STREAM)
        self._services.end(self.context)
        self._services.trim(self.device.pool.address, 0)

    def hand_over(self, address: int) -> _Lease:
        lease, block = _Lease(), self._services.disown(self.context, address)
        give_back = functools.partial(self._services.give_back, self.device.pool.address, block)
        weakref.finalize(lease, self.device.leftovers.append, give_back).atexit = False
        return lease

    def write_back(self) -> None:
        for span in self._written:
            _download(span, self._on_device[span])
        for number, copy in self._copies.items():
            if self._leaves[number].is_written:
                self._leaves[number].value[...] = copy

    def end(self) -> None:
        """The pool keeps enough for the same call again, and otherwise leaves most of the device to others."""
        self._services.end(self.context)
        used = self.record.peak_bytes + sum(span.size for span in self._on_device)
        if self.device.pool.cached_bytes > self.device.total_bytes // 8 + 2 * used:
            self._services.trim(self.device.pool.address, 0)


def _first_words(block: bytearray, offset: int) -> tuple[int, int]:
    first, second = struct.unpack("2q", bytes(block[offset : offset + 2 * WORD]).ljust(2 * WORD, b"\0"))
    return first, second


def _words(values: Sequence[int]) -> ctypes.Array[ctypes.c_int64]:
    return (ctypes.c_int64 * len(values))(*values)


def _download(target: _Span, address: int) -> None:
    if target.size:
        driver.call("cuMemcpyDtoH", target.start, address, target.size)


def _device_of(memories: Sequence[Memory]) -> Device:
    ordinals = {
        driver.ordinal_of(memory.address) if memory.ordinal is None else memory.ordinal
        for memory in memories
        if 0 not in memory.shape
    }
    if len(ordinals) > 1:
        raise ValueError(f"the arguments are on different GPUs: {', '.join(map(str, sorted(ordinals)))}")
    return driver.device(ordinals.pop() if ordinals else None)


def _read_outputs(recipe: Recipe, is_read: bool) -> Iterator[int]:
    """The outputs whose elements Python needs to build the result, as it does for a list."""
    if isinstance(recipe, signature.Output) and is_read:
        yield recipe.number
    elif isinstance(recipe, signature.Call):
        function = recipe.function
        is_tree = isinstance(function, functools.partial) and function.func is signature.assemble
        only_arranges = is_tree or function in _ONLY_MAKE_VIEWS or isinstance(function, operator.attrgetter)
        for part in recipe.parts:
            yield from _read_outputs(part, is_read or not only_arranges)
