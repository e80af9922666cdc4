"""Calls a model.so on PyTorch's tensors, through the C interface."""

import ctypes
import pathlib
from collections.abc import Collection, Mapping
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_double, c_int, c_int64, c_size_t, c_uint, c_uint64, c_void_p
from typing import Any

import torch

DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
OUTPUT, INPUT_GRADIENT, STATE = 1, 3, 5
FORWARD, BACKWARD = 1, 2


class Extent(ctypes.Structure):
    _fields_ = (("factor", c_int64), ("powers", c_uint64))


class TensorInfo(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("name", c_char_p),
        ("role", c_int),
        ("type", c_int),
        ("entries", c_uint),
        ("rank", c_int),
        ("shape", Extent * 6),
    )


class Sizes(ctypes.Structure):
    _fields_ = (("size", c_size_t), ("workspace_bytes", c_size_t), ("saved_bytes", c_size_t))


class Launch(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("index", c_int),
        ("kind", c_char_p),
        ("name", c_char_p),
        ("bytes_read", c_double),
        ("bytes_written", c_double),
    )


Observer = CFUNCTYPE(c_int, c_void_p, POINTER(Launch))


class Call(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("entry", c_int),
        ("dimensions", POINTER(c_int64)),
        ("tensors", POINTER(c_void_p)),
        ("workspace", c_void_p),
        ("workspace_bytes", c_size_t),
        ("saved", c_void_p),
        ("saved_bytes", c_size_t),
        ("stream", c_void_p),
        ("before_launch", Observer),
        ("context", c_void_p),
        ("gemm_candidate", c_int),
    )


class Descriptor(ctypes.Structure):
    _fields_ = (
        ("size", c_size_t),
        ("abi_version", c_int),
        ("graph_name", c_char_p),
        ("targets", c_char_p),
        ("entries", c_uint),
        ("dimension_count", c_int),
        ("dimension_names", POINTER(c_char_p)),
        ("tensor_count", c_int),
        ("tensors", POINTER(POINTER(TensorInfo))),
        ("open", CFUNCTYPE(c_int, c_void_p, c_int, POINTER(c_void_p))),
        ("close", CFUNCTYPE(None, c_void_p)),
        ("sizes", CFUNCTYPE(c_int, c_void_p, POINTER(c_int64), POINTER(Sizes))),
        ("call", CFUNCTYPE(c_int, c_void_p, POINTER(Call))),
        ("fallback_gemms", CFUNCTYPE(c_uint64, c_void_p)),
        ("error", CFUNCTYPE(c_char_p)),
    )


class Library:
    """A model, opened for one set of dimensions."""

    def __init__(self, path: pathlib.Path, dimensions: Mapping[str, int]) -> None:
        describe = ctypes.CDLL(str(path)).fp8c_describe
        describe.restype = POINTER(Descriptor)
        self.descriptor = descriptor = describe().contents
        self.infos = [descriptor.tensors[i].contents for i in range(descriptor.tensor_count)]
        names = descriptor.dimension_names[: descriptor.dimension_count]
        self.dimensions = (c_int64 * len(names))(*(dimensions[name.decode()] for name in names))
        self.model = c_void_p()
        self.sizes = Sizes(ctypes.sizeof(Sizes))
        self.check(descriptor.open(ctypes.byref(descriptor), torch.cuda.current_device(), self.model))
        self.check(descriptor.sizes(ctypes.byref(descriptor), self.dimensions, self.sizes))
        self.workspace = torch.empty(self.sizes.workspace_bytes, dtype=torch.uint8, device="cuda")
        self.saved = torch.empty(self.sizes.saved_bytes, dtype=torch.uint8, device="cuda")
        self.state = {info.name.decode(): self.allocate(info).zero_() for info in self.infos if info.role == STATE}

    def check(self, status: int) -> None:
        if status:
            raise RuntimeError(self.descriptor.error().decode())

    def allocate(self, info: TensorInfo) -> torch.Tensor:
        shape = [extent.factor for extent in info.shape[: info.rank]]
        for axis in range(info.rank):
            for i, size in enumerate(self.dimensions):
                shape[axis] *= size ** (info.shape[axis].powers >> 4 * i & 15)
        return torch.empty(shape, dtype=DTYPES[info.type], device="cuda")

    def prepare(self, inputs: Mapping[str, torch.Tensor]) -> tuple[Call, dict[str, torch.Tensor]]:
        results = {
            info.name.decode(): self.allocate(info) for info in self.infos if info.role in (OUTPUT, INPUT_GRADIENT)
        }
        tensors = {**inputs, **self.state, **results}
        addresses = (c_void_p * len(self.infos))(*(tensors[info.name.decode()].data_ptr() for info in self.infos))
        call = Call(ctypes.sizeof(Call), FORWARD, self.dimensions, addresses)
        call.workspace, call.workspace_bytes = self.workspace.data_ptr(), self.workspace.numel()
        call.saved, call.saved_bytes = self.saved.data_ptr(), self.saved.numel()
        call.stream = torch.cuda.current_stream().cuda_stream
        return call, results

    def step(self, call: Call) -> None:
        """Forward, and then backward if the model has one."""
        for entry in FORWARD, BACKWARD:
            if self.descriptor.entries >> entry & 1:
                call.entry = entry
                self.check(self.descriptor.call(self.model, call))

    def launches(self, inputs: Mapping[str, torch.Tensor]) -> list[tuple[str, float]]:
        """The kind of each launch, and the bytes that it moves."""
        seen: list[tuple[str, float]] = []

        def observe(_: int, launch: Any) -> int:
            seen.append((launch[0].kind.decode(), launch[0].bytes_read + launch[0].bytes_written))
            return 0

        call, _results = self.prepare(inputs)
        call.before_launch = Observer(observe)
        self.step(call)
        return seen

    def __call__(self, inputs: Mapping[str, torch.Tensor], kinds: Collection[str] = ()) -> dict[str, torch.Tensor]:
        """With `kinds`, other launches are skipped."""
        call, results = self.prepare(inputs)
        if kinds:
            call.before_launch = Observer(lambda _, launch: launch[0].kind.decode() in kinds)
        self.step(call)
        return results
