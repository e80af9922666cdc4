"""Runs models on the GPU inside this process. Starting the driver takes far longer than a small model does."""

import ctypes
import functools
import itertools
import math
import runpy
import types

import numpy as np
import tensors
from harness import ROOT, fp8c, gpu_target

# By path, since the package imports PyTorch.
abi = types.SimpleNamespace(**runpy.run_path(ROOT / "frontend/python/fp8c/abi.py"))
TYPES = list(tensors.NAMES.values())
SERIAL = itertools.count()


@functools.cache
def driver():
    cuda, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()
    assert not (
        cuda.cuInit(0) or cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0) or cuda.cuCtxSetCurrent(context)
    )
    return cuda


class DeviceMemory:
    """Starts as NaNs, unless it has contents."""

    def __init__(self, size, contents=None):
        self.size, self.address = size, ctypes.c_void_p()
        if size:
            assert not driver().cuMemAlloc_v2(ctypes.byref(self.address), ctypes.c_size_t(size))
            assert not driver().cuMemcpyHtoD_v2(self.address, contents or b"\xff" * size, ctypes.c_size_t(size))

    def read(self):
        data = ctypes.create_string_buffer(self.size)
        assert not (self.size and driver().cuMemcpyDtoH_v2(data, self.address, ctypes.c_size_t(self.size)))
        return data.raw

    def __del__(self):
        driver().cuMemFree_v2(self.address)


class ResidentModel:
    """As harness.Model, but each call needs its dimensions."""

    def __init__(self, source, folder, flags):
        library = folder / f"{next(SERIAL)}.so"  # dlopen knows a library by its path.
        fp8c(source, gpu_target(), *flags, "-o", library)
        describe = ctypes.CDLL(library).fp8c_describe
        describe.restype = ctypes.POINTER(abi.Descriptor)
        self.descriptor = describe().contents
        self.ports = [port.contents for port in self.descriptor.tensors[: self.descriptor.tensor_count]]

    def check(self, status):
        assert not status, self.descriptor.error().decode()

    def step(self, dimensions, memory):
        descriptor, model, sizes = self.descriptor, ctypes.c_void_p(), abi.Sizes(ctypes.sizeof(abi.Sizes))
        call = abi.Call(ctypes.sizeof(abi.Call), dimensions=(ctypes.c_int64 * len(dimensions))(*dimensions))
        call.tensors = (ctypes.c_void_p * len(memory))(*(each.address for each in memory))
        self.check(descriptor.sizes(ctypes.byref(descriptor), call.dimensions, sizes))
        areas = {name: DeviceMemory(getattr(sizes, f"{name}_bytes")) for name in ("workspace", "saved", "prepared")}
        for name, area in areas.items():
            setattr(call, name, area.address)
            setattr(call, f"{name}_bytes", area.size)
        self.check(descriptor.open(ctypes.byref(descriptor), 0, model))
        for call.entry in (entry for entry in abi.Entry if descriptor.entries >> entry & 1):
            self.check(descriptor.call(model, call))
        assert not descriptor.fallback_gemms(model), "a GEMM fell back to the slow kernel"
        descriptor.close(model)

    def __call__(self, inputs, sizes):
        names = self.descriptor.dimension_names[: self.descriptor.dimension_count]
        dimensions, memory, results = [sizes[name.decode()] for name in names], [], {}
        for port in self.ports:
            name, dtype = port.name.decode(), TYPES[port.type]
            shape = [
                extent.factor * math.prod(size ** (extent.powers >> 4 * i & 15) for i, size in enumerate(dimensions))
                for extent in port.shape[: port.rank]
            ]
            array = np.empty(shape, tensors.STORAGE.get(dtype, np.uint8))
            is_result = port.role in (abi.Role.OUTPUT, abi.Role.INPUT_GRADIENT)
            memory.append(DeviceMemory(array.nbytes, None if is_result else inputs[name].stored.tobytes()))
            results |= {name: (dtype, array, memory[-1])} if is_result else {}
        self.step(dimensions, memory)
        return {
            name: tensors.Tensor(dtype, np.frombuffer(place.read(), like.dtype).reshape(like.shape))
            for name, (dtype, like, place) in results.items()
        }
