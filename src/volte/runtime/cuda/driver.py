"""The CUDA driver, and what this process keeps for each GPU.

Volte works in a device's primary context, which PyTorch, CuPy and JAX share. It is current only during a call.
"""

from __future__ import annotations

import collections
import contextlib
import ctypes
import functools
import os
import threading
from collections.abc import Callable, Iterator
from typing import Any

from volte.runtime import toolchain
from volte.runtime.core import core
from volte.runtime.cuda import native
from volte.runtime.dialect import External
from volte.runtime.translator import translate

LEAST_CAPABILITY = (7, 0)
_NO_DEVICE = 100
_REMEDY = 'Use device="cpu" on this machine.'

_started_in: int | None = None
"""The process that started the driver."""


@functools.cache
def _bindings() -> Any:
    try:
        from cuda.bindings import driver
    except ImportError as error:
        raise ImportError('device="cuda" needs the package cuda-bindings: pip install ".[cuda]"') from error
    return driver


def call(name: str, *arguments: Any) -> Any:
    """A function of the driver's. Gives its first result."""
    error, *results = getattr(_bindings(), name)(*arguments)
    if error:
        raise failure(int(error), f"in {name}")
    return results[0] if results else None


def failure(error: int, when: str) -> Exception:
    _, name = _bindings().cuGetErrorName(_bindings().CUresult(error))
    kind = MemoryError if error == native.OUT_OF_MEMORY else RuntimeError
    return kind(f"the CUDA driver reported {name.decode() if name else error} {when}")


def start() -> None:
    """Raises, and leaves the process as it was, unless there is a GPU to use."""
    global _started_in
    if _started_in == os.getpid():
        return
    if _started_in is not None:
        raise RuntimeError(
            'the GPU was used before this process was forked, and CUDA does not survive that. Use the "spawn" or '
            '"forkserver" start method.'
        )
    driver = _bindings()
    try:
        (error,) = driver.cuInit(0)
    except RuntimeError as missing:
        raise RuntimeError(
            f'device="cuda" needs an NVIDIA driver, and none could be loaded. {_REMEDY}'
        ) from missing
    if error == _NO_DEVICE:
        raise RuntimeError(f'device="cuda" needs an NVIDIA GPU, and the driver finds none. {_REMEDY}')
    if error:
        raise failure(int(error), "when it was started")
    if (version := call("cuDriverGetVersion")) < native.DRIVER_VERSION:
        raise RuntimeError(
            f'device="cuda" needs a driver for CUDA 12 or later, not {version // 1000}. {_REMEDY}'
        )
    _started_in = os.getpid()


class Services:
    """`native.py`, compiled and linked to the driver."""

    def __init__(self) -> None:
        legacy = _bindings().CUdriverProcAddress_flags.CU_GET_PROC_ADDRESS_LEGACY_STREAM
        imports = {
            value.symbol: int(call("cuGetProcAddress", name.encode(), native.DRIVER_VERSION, int(legacy)))
            for name, value in vars(native).items()
            if isinstance(value, External) and name.startswith("cu")
        }
        exports = [name for name in vars(native) if name.startswith("volte_device_")]
        library = toolchain.link(
            [toolchain.quick_object(translate([native]))], imports | core().services, exports
        )
        toolchain.keep_for_ever(library)
        self.addresses = {symbol: library[symbol] for symbol in exports}

        def function(name: str, arity: int) -> Callable[..., int]:
            return ctypes.CFUNCTYPE(*[ctypes.c_int64] * (1 + arity))(library[f"volte_device_{name}"])

        self.allocate, self.disown, self.give_back, self.trim = (
            function(name, 2) for name in ("allocate", "disown", "give_back", "trim")
        )
        self.end, self.finish = function("end", 1), function("finish", 1)


_the_services = functools.cache(Services)


def services() -> Services:
    start()
    with toolchain.COMPILE_LOCK:
        return _the_services()


class Device:
    def __init__(self, ordinal: int) -> None:
        handle, attributes = call("cuDeviceGet", ordinal), _bindings().CUdevice_attribute

        def attribute(name: str) -> int:
            return int(
                call("cuDeviceGetAttribute", getattr(attributes, f"CU_DEVICE_ATTRIBUTE_{name}"), handle)
            )

        capability = attribute("COMPUTE_CAPABILITY_MAJOR"), attribute("COMPUTE_CAPABILITY_MINOR")
        if capability < LEAST_CAPABILITY:
            raise RuntimeError(
                'device="cuda" needs compute capability {}.{} or more, and GPU {} has {}.{}. {}'.format(
                    *LEAST_CAPABILITY, ordinal, *capability, _REMEDY
                )
            )
        self.ordinal = ordinal
        self.resident_threads = attribute("MULTIPROCESSOR_COUNT") * attribute(
            "MAX_THREADS_PER_MULTIPROCESSOR"
        )
        self.total_bytes = int(call("cuDeviceTotalMem", handle))
        self.pool = native.DevicePool.new()
        self.leftovers: collections.deque[Callable[[], object]] = collections.deque()
        """Cleaning up that is due. Objects die on any thread, in any context, and also in forked processes."""
        self._context = call("cuDevicePrimaryCtxRetain", handle)
        self._lock = threading.RLock()

    @contextlib.contextmanager
    def entered(self) -> Iterator[None]:
        """Calls take turns, as they would on the one stream anyway."""
        start()
        with self._lock:
            call("cuCtxPushCurrent", self._context)
            try:
                if due := len(self.leftovers):
                    # Another library may still be reading a result that it has let go, on a stream of its own.
                    call("cuCtxSynchronize")
                    for _ in range(due):
                        self.leftovers.popleft()()
                yield
            finally:
                _bindings().cuCtxPopCurrent()

    def free_bytes(self) -> int:
        return int(call("cuMemGetInfo")) + self.pool.cached_bytes


_devices: dict[int, Device] = {}


def device(ordinal: int | None) -> Device:
    """By default the one that this thread is using, and else the first."""
    start()
    if ordinal is None:
        ordinal = 0
        if int(call("cuCtxGetCurrent")):
            handles = [int(call("cuDeviceGet", k)) for k in range(call("cuDeviceGetCount"))]
            ordinal = handles.index(int(call("cuCtxGetDevice")))
    return _devices.get(ordinal) or _devices.setdefault(ordinal, Device(ordinal))


def ordinal_of(address: int) -> int:
    start()
    attribute = _bindings().CUpointer_attribute.CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL
    return int(call("cuPointerGetAttribute", attribute, address))
