"""Calls a model.so on PyTorch's tensors, through the C interface."""

import ctypes
import pathlib
from collections.abc import Mapping
from ctypes import CFUNCTYPE, POINTER, c_char_p, c_int, c_int64, c_size_t, c_uint, c_uint64, c_void_p

import torch

DTYPES = [torch.float32, torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]
OUTPUT = 1
FORWARD = 1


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
        ("before_launch", c_void_p),
        ("context", c_void_p),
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

    def check(self, status: int) -> None:
        if status:
            raise RuntimeError(self.descriptor.error().decode())

    def allocate(self, info: TensorInfo) -> torch.Tensor:
        shape = [extent.factor for extent in info.shape[: info.rank]]
        for axis in range(info.rank):
            for i, size in enumerate(self.dimensions):
                shape[axis] *= size ** (info.shape[axis].powers >> 4 * i & 15)
        return torch.empty(shape, dtype=DTYPES[info.type], device="cuda")

    def __call__(self, **inputs: torch.Tensor) -> list[torch.Tensor]:
        tensors = [self.allocate(info) if info.role == OUTPUT else inputs[info.name.decode()] for info in self.infos]
        addresses = (c_void_p * len(tensors))(*(tensor.data_ptr() for tensor in tensors))
        call = Call(ctypes.sizeof(Call), FORWARD, self.dimensions, addresses)
        call.workspace, call.workspace_bytes = self.workspace.data_ptr(), self.workspace.numel()
        call.stream = torch.cuda.current_stream().cuda_stream
        self.check(self.descriptor.call(self.model, call))
        return [tensor for tensor, info in zip(tensors, self.infos, strict=True) if info.role == OUTPUT]
