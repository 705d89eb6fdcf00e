"""The functions of the CUDA driver that Volte and the tests use, with the prototypes of `cudaTypedefs.h`.

Queued work is done as late as the stream rules allow, so a missing wait reads stale memory. Each of the two GPUs
runs only 1024 threads at once, so small arrays reach the code for large ones.
"""

import collections
import ctypes
import functools
import subprocess
import threading
import traceback
from ctypes import c_char_p, c_int, c_ubyte, c_uint, c_uint64, c_void_p

from simulated_gpu.assembler import MACHINE, Kernel, Module

INVALID_VALUE, OUT_OF_MEMORY, NO_DEVICE, NOT_FOUND, UNKNOWN = 1, 2, 100, 500, 999
ERROR_NAMES = {INVALID_VALUE: b"CUDA_ERROR_INVALID_VALUE", OUT_OF_MEMORY: b"CUDA_ERROR_OUT_OF_MEMORY"}
LEGACY, PER_THREAD = 1, 2
NON_BLOCKING = 1
# By their numbers in `CUdevice_attribute`: multiprocessors, threads of each, and the compute capability.
ATTRIBUTES = {16: 2, 39: 512, 75: 7, 76: 5}
DEVICE_ORDINAL = 9
MOST_SHARED_BYTES, MOST_PARAMETER_BYTES = 48 << 10, 4096

PROTOTYPES = {}
"""By name: the first and the last version that have this prototype, and the types of the parameters."""
ADDRESS = SIZE = HANDLE = c_uint64
OUT_INT, OUT_WORD = ctypes.POINTER(c_int), ctypes.POINTER(c_uint64)


def api(*types, since=2000, until=99999, in_context=True):
    def register(method):
        PROTOTYPES[method.__name__] = (since, until, types, in_context)
        return method

    return register


class Driver:
    def __init__(self, folder):
        path = folder / "libcuda.so.1"
        flags = ["-O1", "-shared", "-fPIC", "-ffp-contract=off", "-Wl,-soname,libcuda.so.1", "-Wl,-Bsymbolic"]
        subprocess.run(["cc", *flags, MACHINE, "-o", path, "-lm"], check=True)
        self._machine = machine = ctypes.PyDLL(str(path))
        machine.allocate.argtypes = machine.release.argtypes = [c_uint64]
        machine.locate.argtypes, machine.launch.argtypes = [c_uint64] * 2, [c_uint64] * 7
        machine.allocate.restype, machine.locate.restype = c_uint64, c_void_p

        self.devices, self.version, self.total_bytes = 2, 13000, 512 << 20
        self.counts = collections.Counter()
        """Of the calls of each function, and of the bytes copied each way."""
        self.complaints, self.loaded, self.launched = [], [], []
        self.allocations = {}
        """The size and the device of each."""
        self._local, self._lock = threading.local(), threading.RLock()
        self._objects, self._queues = {}, collections.defaultdict(collections.deque)
        self._functions = {name: self._callback(name) for name in PROTOTYPES}
        ctypes.c_void_p.in_dll(machine, "find_function").value = self._address("cuGetProcAddress")

    def _callback(self, name):
        *_, types, in_context = PROTOTYPES[name]

        def run(*arguments):
            try:
                with self._lock:
                    assert self._contexts or not in_context, f"{name} needs a current context"
                    self.counts[name] += 1
                    return getattr(self, name)(*arguments) or 0
            except Exception:
                self.complaints.append(traceback.format_exc())
                return UNKNOWN

        return ctypes.CFUNCTYPE(c_int, *types)(run)

    def _address(self, name):
        return ctypes.cast(self._functions[name], c_void_p).value

    def _handle(self, thing):
        self._objects[id(thing)] = thing
        return id(thing)

    @property
    def _contexts(self):
        return vars(self._local).setdefault("contexts", [])

    @property
    def _device(self):
        return self._contexts[-1] - 1

    # Start and contexts

    @api(c_char_p, OUT_WORD, c_int, c_uint64, OUT_INT, since=12000, in_context=False)
    def cuGetProcAddress(self, name, function, version, flags, status):
        since, until, *_ = PROTOTYPES.get(name.decode(), (0, 0))
        is_known = since <= version <= until and not flags & PER_THREAD
        function[0] = self._address(name.decode()) if is_known else 0
        if status:
            status[0] = int(not is_known)

    @api(c_uint, in_context=False)
    def cuInit(self, flags):
        return INVALID_VALUE if flags else 0 if self.devices else NO_DEVICE

    @api(c_int, ctypes.POINTER(c_char_p), since=6000, in_context=False)
    def cuGetErrorName(self, error, name):
        name[0] = ERROR_NAMES.get(error, b"CUDA_ERROR_UNKNOWN")

    @api(OUT_INT, since=2020, in_context=False)
    def cuDriverGetVersion(self, version):
        version[0] = self.version

    @api(OUT_INT, in_context=False)
    def cuDeviceGetCount(self, count):
        count[0] = self.devices

    @api(OUT_INT, c_int, in_context=False)
    def cuDeviceGet(self, device, ordinal):
        device[0] = range(self.devices)[ordinal]

    @api(OUT_INT, c_int, c_int, in_context=False)
    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = ATTRIBUTES[attribute]

    @api(OUT_WORD, c_int, since=3020, in_context=False)
    def cuDeviceTotalMem(self, size, device):
        size[0] = self.total_bytes

    @api(OUT_WORD, c_int, since=7000, in_context=False)
    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = device + 1

    @api(HANDLE, since=4000, in_context=False)
    def cuCtxPushCurrent(self, context):
        self._contexts.append(context)

    @api(OUT_WORD, since=4000)
    def cuCtxPopCurrent(self, context):
        context[0] = self._contexts.pop()

    @api(OUT_WORD, since=4000, in_context=False)
    def cuCtxGetCurrent(self, context):
        context[0] = self._contexts[-1] if self._contexts else 0

    @api(OUT_INT, until=12999)
    def cuCtxGetDevice(self, device):
        device[0] = self._device

    # Streams

    def _queue(self, stream):
        assert stream <= LEGACY or stream in self._objects, "no such stream"
        return self._queues[self._device, stream or LEGACY]

    @api(OUT_WORD, c_uint)
    def cuStreamCreate(self, stream, flags):
        assert flags == NON_BLOCKING
        stream[0] = self._handle(object())

    @api(HANDLE)
    def cuStreamSynchronize(self, stream):
        queue = self._queue(stream)
        while queue:
            queue.popleft()()

    @api(until=12999)
    def cuCtxSynchronize(self):
        for device, stream in list(self._queues):
            if device == self._device:
                self.cuStreamSynchronize(stream)

    # Memory

    def _free_bytes(self):
        return self.total_bytes - sum(
            size for size, device in self.allocations.values() if device == self._device
        )

    def _at(self, address, size):
        place = self._machine.locate(address, size)
        assert place, f"{size} bytes at {address:#x} are not device memory"
        return place

    @api(OUT_WORD, OUT_WORD, since=3020)
    def cuMemGetInfo(self, free, total):
        free[0], total[0] = self._free_bytes(), self.total_bytes

    @api(OUT_WORD, SIZE, since=3020)
    def cuMemAlloc(self, address, size):
        if not 0 < size <= self._free_bytes():
            return OUT_OF_MEMORY if size else INVALID_VALUE
        address[0] = self._machine.allocate(-(-size // 4) * 4)
        self.allocations[address[0]] = size, self._device

    @api(ADDRESS, since=3020)
    def cuMemFree(self, address):
        del self.allocations[address]
        self._machine.release(address)

    @api(OUT_INT, c_int, ADDRESS, since=4000, in_context=False)
    def cuPointerGetAttribute(self, value, attribute, address):
        assert attribute == DEVICE_ORDINAL
        value[0] = self.allocations[address >> 36 << 36][1]

    @api(ADDRESS, c_void_p, SIZE, since=3020)
    def cuMemcpyHtoD(self, target, source, size):
        self.cuStreamSynchronize(LEGACY)
        self.counts["bytes in"] += size
        ctypes.memmove(self._at(target, size), source, size)

    @api(c_void_p, ADDRESS, SIZE, since=3020)
    def cuMemcpyDtoH(self, target, source, size):
        self.cuStreamSynchronize(LEGACY)
        self.counts["bytes out"] += size
        ctypes.memmove(target, self._at(source, size), size)

    @api(ADDRESS, ADDRESS, SIZE, HANDLE, since=3020)
    def cuMemcpyDtoDAsync(self, target, source, size, stream):
        assert abs(target - source) >= size, "the two overlap"
        self._queue(stream).append(
            lambda: ctypes.memmove(self._at(target, size), self._at(source, size), size)
        )

    @api(ADDRESS, c_ubyte, SIZE, HANDLE, since=3020)
    def cuMemsetD8Async(self, target, value, size, stream):
        self._queue(stream).append(lambda: ctypes.memset(self._at(target, size), value, size))

    # Kernels

    def _place_table(self, contents):
        address = self._machine.allocate(len(contents))
        ctypes.memmove(self._at(address, len(contents)), contents, len(contents))
        return address

    @api(OUT_WORD, c_char_p)
    def cuModuleLoadData(self, module, image):
        self.loaded.append(image.decode())
        module[0] = self._handle((Module(image.decode(), self._place_table), self._device, []))

    @api(HANDLE)
    def cuModuleUnload(self, module):
        for function in self._objects.pop(module)[2]:
            del self._objects[function]

    @api(OUT_WORD, HANDLE, c_char_p)
    def cuModuleGetFunction(self, function, module, name):
        parsed, device, functions = self._objects[module]
        if name.decode() not in parsed.functions:
            return NOT_FOUND
        function[0] = self._handle((functools.cache(lambda: Kernel(parsed, name.decode())), device))
        functions.append(function[0])

    @api(HANDLE, *[c_uint] * 7, HANDLE, OUT_WORD, c_void_p, since=4000)
    def cuLaunchKernel(
        self, function, blocks, down, deep, threads, tall, thick, shared, stream, parameters, extra
    ):
        assemble, device = self._objects[function]
        kernel = assemble()
        registers, shared = kernel.registers.copy(), kernel.used["shared"] + shared
        assert device == self._device and (down, deep, tall, thick, extra) == (1, 1, 1, 1, None)
        assert 0 < blocks < 2**31 and 0 < threads <= kernel.most_threads <= 1024
        assert shared <= MOST_SHARED_BYTES and 8 * len(kernel.parameters) <= MOST_PARAMETER_BYTES
        for k, (slot, size) in enumerate(kernel.parameters):
            registers[slot] = int.from_bytes(ctypes.string_at(parameters[k], size), "little")
        self.launched.append((kernel.name, blocks, threads, shared))
        sizes = len(registers), blocks, threads, shared, kernel.used["local"]

        def run():
            if self._machine.launch(kernel.program.ctypes.data, registers.ctypes.data, *sizes):
                text = (ctypes.c_char * 200).in_dll(self._machine, "complaint").value.decode()
                position, _, complaint = text.partition(" ")
                self._queue(stream).clear()
                raise AssertionError(f"{kernel.name}: {complaint}, at `{kernel.lines[int(position)]}`")

        self._queue(stream).append(run)
