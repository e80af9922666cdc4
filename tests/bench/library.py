"""A model.so with its memory held from call to call, and with a choice of which launches run."""

import ctypes
import pathlib
from collections.abc import Collection, Mapping
from typing import Any

import torch

from fp8c import abi
from fp8c.library import allocate_area, open_library


class Library:
    """A model, opened for one set of dimensions and of const inputs."""

    def __init__(self, path: pathlib.Path, dimensions: Mapping[str, int], gemm_candidate: int = 0) -> None:
        self.gemm_candidate = gemm_candidate
        self.library = library = open_library(str(path))
        self.device = torch.device("cuda", torch.cuda.current_device())
        self.dimensions = [dimensions[name] for name in library.dimension_names]
        sizes = library.sizes(self.dimensions)
        self.workspace = allocate_area(sizes.workspace_bytes, self.device)
        self.saved = allocate_area(sizes.saved_bytes, self.device)
        self.readings = torch.zeros(len(library.probes), ctypes.sizeof(abi.Reading), dtype=torch.uint8, device="cuda")
        self.prepared: torch.Tensor | None = None
        self.state = {port.name: port.allocate(self.dimensions, self.device).zero_() for port in library.state}

    def describe(self, inputs: Mapping[str, torch.Tensor]) -> tuple[abi.Call, dict[str, torch.Tensor]]:
        library = self.library
        written = library.outputs + library.input_gradients
        results = {port.name: port.allocate(self.dimensions, self.device) for port in written}
        tensors = {**inputs, **self.state, **results}
        bound = [(port, tensors[port.name]) for port in library.ports]
        call = library.describe_call(abi.Entry.FORWARD, self.dimensions, bound, self.workspace, self.saved)
        call.readings, call.gemm_candidate = self.readings.data_ptr(), self.gemm_candidate
        if self.prepared is None:
            self.prepared = library.prepare(call, library.sizes(self.dimensions).prepared_bytes, self.device)
        call.prepared, call.prepared_bytes = self.prepared.data_ptr(), self.prepared.numel()
        return call, results

    def step(self, call: abi.Call) -> None:
        """Forward, and then backward if the model has one."""
        for entry in (abi.Entry.FORWARD, abi.Entry.BACKWARD)[: 1 + self.library.trains]:
            call.entry = entry
            self.library.enqueue(call, self.device)

    def launches(self, inputs: Mapping[str, torch.Tensor]) -> list[tuple[str, float]]:
        """The kind of each launch, and the bytes that it moves."""
        seen: list[tuple[str, float]] = []

        def observe(_: int, launch: Any) -> int:
            seen.append((launch[0].kind.decode(), launch[0].bytes_read + launch[0].bytes_written))
            return 0

        call, _results = self.describe(inputs)
        call.before_launch = abi.Observer(observe)
        self.step(call)
        return seen

    def __call__(self, inputs: Mapping[str, torch.Tensor], kinds: Collection[str] = ()) -> dict[str, torch.Tensor]:
        """With `kinds`, other launches are skipped."""
        call, results = self.describe(inputs)
        if kinds:
            call.before_launch = abi.Observer(lambda _, launch: launch[0].kind.decode() in kinds)
        self.step(call)
        return results
