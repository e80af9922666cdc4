"""A library's entry point for one set of dimensions, worked out once, so that a call only allocates and enqueues."""

import ctypes
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from fp8c import abi, prepared, readings
from fp8c.abi import TENSOR_ALIGNMENT, WORKSPACE_ALIGNMENT, Entry, Role
from fp8c.library import Library, allocate_area

MOST_LAUNCHES = 8192  # Each token count has its own.
Layout = tuple[tuple[int, ...], tuple[int, ...], torch.dtype]  # A shape, its strides and a type.
Empty = Callable[..., Tensor]


def layout_of(shape: Sequence[int], dtype: torch.dtype) -> Layout:
    return tuple(shape), torch._prims_common.make_contiguous_strides_for(tuple(shape)), dtype


def dense(tensors: Sequence[Tensor]) -> list[Tensor]:
    return [x if x.is_contiguous() and not x.is_neg() else x.contiguous().resolve_neg() for x in tensors]


class Launch:
    def __init__(self, library: Library, entry: Entry, dimensions: tuple[int, ...], device: torch.device) -> None:
        self.library, self.entry, self.dimensions, self.device = library, entry, dimensions, device
        given, results = library.ports_of(entry)
        self._given, self._results = [port.place for port in given], [port.place for port in results]
        self._layouts = [layout_of(port.shape(dimensions), port.dtype) for port in results]
        self._accumulators = [index for index, port in enumerate(results) if port.role == Role.ACCUMULATOR]
        self._constants = [index for index, port in enumerate(given) if port.is_constant and entry != Entry.PREPARE]
        self._gpu = device.index if device.type == "cuda" else None
        # Inductor's allocators take a third of torch.empty's time. They use the current device.
        self._quick_empty: Empty = getattr(torch._C._dynamo.guards, f"_empty_strided_{device.type}")
        self._model, self._sizes = library.model_on(device), library.sizes(dimensions)
        self.saved_bytes = library.saved_bytes(dimensions)
        self._saved = layout_of([self.saved_bytes], torch.uint8)
        needed = self._sizes.workspace_for(entry)
        self._workspace = layout_of([needed + WORKSPACE_ALIGNMENT], torch.uint8) if needed else None
        self._idle: list[tuple[abi.Call, Any]] = []  # Threads may share a launch, so each call takes one of these.

    def _new_call(self) -> tuple[abi.Call, Any]:
        addresses = (ctypes.c_void_p * len(self.library.ports))()
        call = abi.Call(
            size=ctypes.sizeof(abi.Call),
            entry=self.entry,
            dimensions=(ctypes.c_int64 * len(self.dimensions))(*self.dimensions),
            tensors=addresses,
            workspace_bytes=self._sizes.workspace_for(self.entry),
            saved_bytes=self.saved_bytes,
            prepared_bytes=self._sizes.prepared_bytes,
        )
        return call, addresses

    def _empty(self, shape: Sequence[int], strides: Sequence[int], dtype: torch.dtype) -> Tensor:
        return torch.empty_strided(shape, strides, dtype=dtype, device=self.device)

    def stream(self) -> int:
        return 0 if self._gpu is None else torch._C._cuda_getCurrentRawStream(self._gpu)

    def new_saved(self) -> Tensor:
        if self._gpu is not None and self._gpu == torch._C._cuda_getDevice():
            saved = self._quick_empty(*self._saved)
            if not saved.data_ptr() % WORKSPACE_ALIGNMENT:
                return saved
        return allocate_area(self.saved_bytes, self.device)

    def fill(self, constants: Sequence[Tensor], area: Tensor | None = None, readings: int | None = None) -> Tensor:
        """Runs prepare, into a new area unless one is given."""
        area = allocate_area(self._sizes.prepared_bytes, self.device) if area is None else area
        call, addresses = self._new_call()
        call.prepared, call.readings = area.data_ptr(), readings
        self._enqueue(call, addresses, constants, ())
        return area

    def _prepare(self, call: abi.Call, given: Sequence[Tensor], is_operator: bool) -> Tensor | None:
        """Points `call` to the work on its const inputs. Keep the result alive."""
        launch = launch_of(self.library, Entry.PREPARE, self.dimensions, self.device)
        constants = [given[index] for index in self._constants]
        if self.library.probes:  # They watch prepare too.
            area = launch.fill(constants, readings=call.readings)
        elif self._sizes.prepared_bytes:
            area = prepared.area_for(launch, constants, is_operator)
        else:  # There is no such work, so once serves for all tensors.
            launch.fill(constants)
            self._constants = []
            return None
        call.prepared = area.data_ptr()
        return area

    def __call__(
        self, given: Sequence[Tensor], saved: Tensor | None, origin: str, layouts: Sequence[Layout] | None = None
    ) -> list[Tensor]:
        """`given` has dense tensors, in the order of `Library.ports_of`. An eager caller gives the results' layouts."""
        try:
            call, addresses = taken = self._idle.pop()
        except IndexError:
            call, addresses = taken = self._new_call()
        if saved is not None:
            if saved.data_ptr() % WORKSPACE_ALIGNMENT:  # A saved-tensor hook has copied it.
                saved = self.new_saved().copy_(saved)
            call.saved = saved.data_ptr()
        if self.library.probes:
            area = readings.area_for(self.library, self.entry, origin, list(self.dimensions), self.device)
            call.readings = area.data_ptr()
        _prepared = self._constants and self._prepare(call, given, layouts is None)
        results = self._enqueue(call, addresses, given, self._layouts if layouts is None else layouts)
        self._idle.append(taken)
        return results

    def _enqueue(
        self, call: abi.Call, addresses: Any, given: Sequence[Tensor], layouts: Sequence[Layout]
    ) -> list[Tensor]:
        empty, gpu, copies, results = self._quick_empty, self._gpu, [], []
        if gpu is not None:
            call.stream = torch._C._cuda_getCurrentRawStream(gpu)
            empty = empty if gpu == torch._C._cuda_getDevice() else self._empty
        # Indexing costs less than zip does.
        for index, place in enumerate(self._given):
            address = given[index].data_ptr()
            if address % TENSOR_ALIGNMENT:
                copies.append(given[index].detach().clone())
                address = copies[-1].data_ptr()
            addresses[place] = address
        for index, place in enumerate(self._results):
            results.append(result := empty(*layouts[index]))
            addresses[place] = result.data_ptr()
        for index in self._accumulators:
            results[index].zero_()
        if self._workspace:
            workspace = empty(*self._workspace)
            call.workspace = (workspace.data_ptr() + WORKSPACE_ALIGNMENT - 1) & -WORKSPACE_ALIGNMENT
        self.library.enqueue_on(self._model, call)
        return results


launch_of = functools.lru_cache(MOST_LAUNCHES)(Launch)
