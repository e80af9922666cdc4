"""Runs models inside this process. Starting the GPU's driver takes far longer than a small model does."""

import ctypes
import functools
import itertools
import math
import runpy
import types

import numpy as np
import tensors
from harness import ROOT, RUN_UNDER, Model, build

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


class HostMemory:
    """DeviceMemory for the cpu target, through which a machine without a GPU tests this file."""

    def __init__(self, size, contents=None):
        self.size, self.block = size, ctypes.create_string_buffer(size + abi.WORKSPACE_ALIGNMENT)
        start = ctypes.addressof(self.block)
        self.address = ctypes.c_void_p(start + -start % abi.WORKSPACE_ALIGNMENT)
        ctypes.memmove(self.address, contents or b"\xff" * size, size)

    def read(self):
        return ctypes.string_at(self.address, self.size)


class ResidentModel:
    """A model on "gpu" or "cpu", with harness.Model's `step`."""

    gemm_candidate = 0

    def __init__(self, source, target, folder, flags):
        build(source, target, folder / "resident.so", flags)
        library = (folder / "resident.so").rename(folder / f"{next(SERIAL)}.so")  # dlopen knows a library by its path.
        describe = ctypes.CDLL(library).fp8c_describe
        describe.restype = ctypes.POINTER(abi.Descriptor)
        self.descriptor = describe().contents
        self.ports = [port.contents for port in self.descriptor.tensors[: self.descriptor.tensor_count]]
        self.memory, self.state = DeviceMemory if target == "gpu" else HostMemory, {}

    def check(self, status):
        assert not status, self.descriptor.error().decode()

    def run_entries(self, dimensions, memory):
        descriptor, model, sizes = self.descriptor, ctypes.c_void_p(), abi.Sizes(ctypes.sizeof(abi.Sizes))
        call = abi.Call(ctypes.sizeof(abi.Call), dimensions=(ctypes.c_int64 * len(dimensions))(*dimensions))
        call.gemm_candidate = self.gemm_candidate
        call.tensors = (ctypes.c_void_p * len(memory))(*(each.address for each in memory))
        self.check(descriptor.sizes(ctypes.byref(descriptor), call.dimensions, sizes))
        areas = {name: self.memory(getattr(sizes, f"{name}_bytes")) for name in ("workspace", "saved", "prepared")}
        for name, area in areas.items():
            setattr(call, name, area.address)
            setattr(call, f"{name}_bytes", area.size)
        self.check(descriptor.open(ctypes.byref(descriptor), 0, model))
        for call.entry in (entry for entry in abi.Entry if descriptor.entries >> entry & 1):
            self.check(descriptor.call(model, call))
        assert not descriptor.fallback_gemms(model), "a GEMM fell back to the slow kernel"
        descriptor.close(model)

    def dimensions_of(self, inputs):
        """From the inputs' axes. An extent's `powers` has four bits for each dimension, and may name several."""
        axes = [
            ([i for i in range(self.descriptor.dimension_count) if extent.powers >> 4 * i & 15], size // extent.factor)
            for port in self.ports
            if port.role == abi.Role.INPUT
            for extent, size in zip(port.shape, inputs[port.name.decode()].stored.shape, strict=False)
            if extent.powers
        ]
        sizes = {}
        for factors, size in sorted(axes, key=lambda axis: len(axis[0])):
            for unknown in (i for i in factors if i not in sizes):
                sizes[unknown] = size // max(1, math.prod(sizes.get(i, 1) for i in factors))
        return [sizes[i] for i in range(self.descriptor.dimension_count)]

    def step(self, inputs):
        dimensions, memory, results = self.dimensions_of(inputs), [], {}
        for port in self.ports:
            name, dtype = port.name.decode(), TYPES[port.type]
            shape = [
                extent.factor * math.prod(size ** (extent.powers >> 4 * i & 15) for i, size in enumerate(dimensions))
                for extent in port.shape[: port.rank]
            ]
            zeros = tensors.Tensor(dtype, np.zeros(shape, tensors.STORAGE.get(dtype, np.uint8)))
            is_result, is_state = port.role in (abi.Role.OUTPUT, abi.Role.INPUT_GRADIENT), port.role == abi.Role.STATE
            given = None if is_result else (inputs | self.state).get(name, zeros) if is_state else inputs[name]
            memory.append(self.memory(zeros.stored.nbytes, given and given.stored.tobytes()))
            if is_result or is_state:
                results[name] = zeros, memory[-1], is_state
        self.run_entries(dimensions, memory)
        outputs = {}
        for name, (like, place, is_state) in results.items():
            stored = np.frombuffer(place.read(), like.stored.dtype).reshape(like.stored.shape)
            (self.state if is_state else outputs)[name] = tensors.Tensor(like.dtype, stored)
        return outputs | self.state


def fastest_model(source, target, folder, flags=()):
    """On the GPU it is resident, unless compute-sanitizer has to start the command."""
    resident = {"gpu": None if RUN_UNDER else "gpu", "resident-cpu": "cpu"}.get(target)
    return ResidentModel(source, resident, folder, flags) if resident else Model(source, target, folder, flags)
