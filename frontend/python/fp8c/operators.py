"""A library's entry points as PyTorch operators, so that torch.compile can trace them.

They write state without declaring it. A declared write would fail autograd's version check when two forward passes come
before their backward passes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fp8c import abi, readings
from fp8c.abi import Entry
from fp8c.library import Dimensions, Library, Port, allocate_area, open_library


def _addressable(tensor: Tensor) -> Tensor:
    usable = tensor.is_contiguous() and not tensor.is_neg() and tensor.data_ptr() % abi.TENSOR_ALIGNMENT == 0
    return tensor if usable else tensor.clone(memory_format=torch.contiguous_format)


def _call(
    library: Library,
    origin: str,
    entry: Entry,
    dimensions: Dimensions,
    ports: list[Port],
    tensors: list[Tensor],
    saved: Tensor,
) -> None:
    sizes = library.sizes(dimensions)
    workspace = allocate_area(sizes.workspace_for(Entry.PREPARE if library.prepares else entry), saved.device)
    call = library.describe_call(entry, dimensions, zip(ports, tensors, strict=True), workspace, saved)
    if library.probes:
        call.readings = readings.area_for(library, entry, origin, list(dimensions), saved.device).data_ptr()
    if library.prepares:  # Each time: one library serves many layers, and cannot tell that a tensor is unchanged.
        _prepared = library.prepare(call, sizes.prepared_bytes, saved.device)
    library.enqueue(call, saved.device)


def _forward(path: str, origin: str, dimensions: Dimensions, inputs: list[Tensor], state: list[Tensor]) -> list[Tensor]:
    library, device = open_library(path), [*inputs, *state][0].device
    outputs = [port.allocate(dimensions, device) for port in library.outputs]
    saved = allocate_area(library.saved_bytes(dimensions), device)
    ports = library.inputs + library.state + library.outputs
    _call(library, origin, Entry.FORWARD, dimensions, ports, [*map(_addressable, inputs), *state, *outputs], saved)
    return [*outputs, saved]


def _forward_results(
    path: str, origin: str, dimensions: Dimensions, inputs: list[Tensor], state: list[Tensor]
) -> list[Tensor]:
    library, device = open_library(path), [*inputs, *state][0].device
    saved = torch.empty(library.saved_bytes(dimensions), dtype=torch.uint8, device=device)
    return [*(port.allocate(dimensions, device) for port in library.outputs), saved]


def _backward_results(
    path: str, origin: str, dimensions: Dimensions, saved: Tensor, *_: Sequence[Tensor]
) -> list[Tensor]:
    return [port.allocate(dimensions, saved.device) for port in open_library(path).input_gradients]


def _backward(
    path: str,
    origin: str,
    dimensions: Dimensions,
    saved: Tensor,
    inputs: list[Tensor],
    state: list[Tensor],
    gradients: list[Tensor],
) -> list[Tensor]:
    library = open_library(path)
    results = _backward_results(path, origin, dimensions, saved)
    if saved.data_ptr() % abi.WORKSPACE_ALIGNMENT:  # A saved-tensor hook has copied it.
        saved = allocate_area(saved.numel(), saved.device).copy_(saved)
    ports = library.inputs + library.output_gradients + library.state + library.input_gradients
    _call(
        library,
        origin,
        Entry.BACKWARD,
        dimensions,
        ports,
        [*map(_addressable, inputs + gradients), *state, *results],
        saved,
    )
    return results


_operators = torch.library.Library("fp8c", "DEF")
_operators.define("forward(str path, str origin, SymInt[] dimensions, Tensor[] inputs, Tensor[] state) -> Tensor[]")
_operators.define(
    "backward(str path, str origin, SymInt[] dimensions, Tensor saved, Tensor[] inputs, Tensor[] state,"
    " Tensor[] gradients) -> Tensor[]"
)
_operators.impl("forward", _forward, "CompositeExplicitAutograd")
_operators.impl("backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("fp8c::forward", _forward_results, lib=_operators)
torch.library.register_fake("fp8c::backward", _backward_results, lib=_operators)

forward = torch.ops.fp8c.forward.default
backward = torch.ops.fp8c.backward.default
