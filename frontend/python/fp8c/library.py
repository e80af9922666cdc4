"""A model.so, called on PyTorch's tensors through the C interface."""

import contextlib
import ctypes
import functools
import os
import warnings
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

import fp8c_command
from fp8c import abi
from fp8c.abi import Entry, Role
from fp8c.tables import tables

Dimensions = Sequence[Any]  # Each is an int, or symbolic while torch.compile traces.


class Extent(NamedTuple):
    factor: int
    dimensions: tuple[int, ...]  # Indexes of the open dimensions that multiply it.

    @staticmethod
    def read(extent: abi.Extent) -> "Extent":
        return Extent(extent.factor, tuple(i for i in range(16) for _ in range(extent.powers >> 4 * i & 15)))

    def size(self, dimensions: Dimensions) -> Any:
        size = self.factor
        for index in self.dimensions:
            size = size * dimensions[index]
        return size


class Port(NamedTuple):
    place: int
    name: str
    role: Role
    dtype: torch.dtype
    extents: tuple[Extent, ...]
    is_constant: bool
    is_needed_in_backward: bool  # A constant always is: backward finds what prepare has made by it.

    @staticmethod
    def read(place: int, info: abi.TensorInfo) -> "Port":
        extents = tuple(map(Extent.read, info.shape[: info.rank]))
        unread = info.unread if info.size > abi.TensorInfo.unread.offset else 0
        is_constant = bool(info.entries >> Entry.PREPARE & 1)
        is_needed = is_constant or not unread >> Entry.BACKWARD & 1
        dtype = tables().dtypes[info.type]
        return Port(place, info.name.decode(), Role(info.role), dtype, extents, is_constant, is_needed)

    def shape(self, dimensions: Dimensions) -> list[Any]:
        return [extent.size(dimensions) for extent in self.extents]

    def allocate(self, dimensions: Dimensions, device: torch.device) -> torch.Tensor:
        make = torch.zeros if self.role == Role.ACCUMULATOR else torch.empty
        return make(self.shape(dimensions), dtype=self.dtype, device=device)


class Probe(NamedTuple):
    kind: abi.ProbeKind
    entry: Entry
    value: Port
    operation: str
    file: str
    line: int

    @staticmethod
    def read(probe: abi.Probe) -> "Probe":
        value, file = Port.read(0, probe.value.contents), probe.file.decode(errors="replace")
        return Probe(abi.ProbeKind(probe.kind), Entry(probe.entry), value, probe.operation.decode(), file, probe.line)


def allocate_area(size: int, device: torch.device) -> torch.Tensor:
    """PyTorch's CPU allocator aligns less than a workspace needs."""
    area = torch.empty(size, dtype=torch.uint8, device=device)
    if area.data_ptr() % abi.WORKSPACE_ALIGNMENT == 0:
        return area
    area = area.new_empty(size + abi.WORKSPACE_ALIGNMENT)
    return area.narrow(0, -area.data_ptr() % abi.WORKSPACE_ALIGNMENT, size)


@functools.cache
def _load_nvidia_libraries() -> None:
    """The runtime finds these if they are in the process, as they are with a PyTorch for CUDA 13."""
    wheels = fp8c_command.nvidia_wheels()
    for name in "libcublasLt.so.13", "libnvrtc.so.13", "libnvtx3interop.so.1":
        try:
            ctypes.CDLL(name, os.RTLD_NOLOAD | os.RTLD_NOW)
        except OSError:
            with contextlib.suppress(OSError):
                ctypes.CDLL(f"{wheels}/lib/{name}" if wheels else name)


class Library:
    def __init__(self, path: str) -> None:
        describe = ctypes.CDLL(path).fp8c_describe
        describe.restype = ctypes.POINTER(abi.Descriptor)
        self.path = path
        self.descriptor = descriptor = describe().contents
        if descriptor.abi_version > abi.VERSION:
            raise ValueError(f"this model was compiled by a newer fp8c (interface {descriptor.abi_version})")
        self.name: str = descriptor.graph_name.decode()
        self.device_type = "cpu" if descriptor.targets == b"cpu" else "cuda"
        self.trains = bool(descriptor.entries >> Entry.BACKWARD & 1)
        self.dimension_names = [name.decode() for name in descriptor.dimension_names[: descriptor.dimension_count]]
        self.saved_terms = [Extent.read(term) for term in descriptor.saved_terms[: descriptor.saved_term_count]]
        self.ports = [Port.read(place, descriptor.tensors[place].contents) for place in range(descriptor.tensor_count)]
        self.probes = [Probe.read(probe.contents) for probe in descriptor.probes[: descriptor.probe_count]]
        self.inputs, self.outputs, self.state = map(self._with_role, (Role.INPUT, Role.OUTPUT, Role.STATE))
        self.output_gradients = self._with_role(Role.OUTPUT_GRADIENT)
        self.input_gradients = self._with_role(Role.INPUT_GRADIENT, Role.ACCUMULATOR)
        self.kept_names: set[str] = set()  # The inputs that are constant only inside keep_casts. Its builder knows.
        self._call, self._fallback_gemms = descriptor.call, descriptor.fallback_gemms
        self._models: dict[int, ctypes.c_void_p] = {}

    def _with_role(self, *roles: Role) -> list[Port]:
        return [port for port in self.ports if port.role in roles]

    def ports_of(self, entry: Entry) -> tuple[list[Port], list[Port]]:
        """Those that the entry point is given, and its results."""
        if entry == Entry.PREPARE:
            return [port for port in self.inputs if port.is_constant], []
        if entry == Entry.FORWARD:
            return self.inputs + self.state, self.outputs
        needed = [port for port in self.inputs if port.is_needed_in_backward]
        return needed + self.state + self.output_gradients, self.input_gradients

    def _check(self, status: int) -> None:
        if status:
            raise RuntimeError(f"{self.name}: {self.descriptor.error().decode()}")

    def model_on(self, device: torch.device) -> ctypes.c_void_p:
        """Models stay open for good: a CUDA graph may hold their kernels."""
        index = device.index or 0
        if index not in self._models:
            _load_nvidia_libraries()
            model = ctypes.c_void_p()
            self._check(self.descriptor.open(ctypes.byref(self.descriptor), index, model))
            self._models[index] = model
        return self._models[index]

    def sizes(self, dimensions: Sequence[int]) -> abi.Sizes:
        sizes = abi.Sizes(ctypes.sizeof(abi.Sizes))
        array = (ctypes.c_int64 * len(dimensions))(*dimensions)
        self._check(self.descriptor.sizes(ctypes.byref(self.descriptor), array, sizes))
        return sizes

    def saved_bytes(self, dimensions: Dimensions) -> Any:
        """An upper bound on what `sizes` gives, as a formula, so that it works on symbolic dimensions too."""
        return sum(term.size(dimensions) for term in self.saved_terms)

    def describe_call(
        self,
        entry: Entry,
        dimensions: Sequence[int],
        tensors: Iterable[tuple[Port, torch.Tensor]],
        workspace: torch.Tensor,
        saved: torch.Tensor,
    ) -> abi.Call:
        """The C interface's description of a call, on the current stream. The caller keeps the tensors alive."""
        addresses = (ctypes.c_void_p * len(self.ports))()
        for port, tensor in tensors:
            addresses[port.place] = tensor.data_ptr()
        return abi.Call(
            ctypes.sizeof(abi.Call),
            entry,
            (ctypes.c_int64 * len(dimensions))(*dimensions),
            addresses,
            workspace.data_ptr(),
            workspace.numel(),
            saved.data_ptr(),
            saved.numel(),
            torch.cuda.current_stream(saved.device).cuda_stream if saved.is_cuda else None,
        )

    def prepare(self, call: abi.Call, size: int, device: torch.device) -> torch.Tensor:
        """Does the work on the const inputs of `call`, and points `call` to the result. Keep that alive."""
        prepared, entry = allocate_area(size, device), call.entry
        call.entry, call.prepared, call.prepared_bytes = Entry.PREPARE, prepared.data_ptr(), size
        self.enqueue(call, device)
        call.entry = entry
        return prepared

    def enqueue(self, call: abi.Call, device: torch.device) -> None:
        self.enqueue_on(self.model_on(device), call)

    def enqueue_on(self, model: ctypes.c_void_p, call: abi.Call) -> None:
        if status := self._call(model, call):
            self._check(status)
        if self._fallback_gemms(model):
            warnings.warn(f"{self.name}: cuBLASLt refused a GEMM, so a much slower kernel ran it", stacklevel=1)


@functools.cache
def open_library(path: str) -> Library:
    return Library(path)
