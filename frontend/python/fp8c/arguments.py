"""Checks a call's tensors against a library's inputs, and finds the open dimensions from their shapes."""

from collections.abc import Sequence
from typing import Any

import torch

from fp8c.library import Dimensions, Extent, Library, Port


def _shape_text(library: Library, port: Port, dimensions: Dimensions) -> str:
    def text(extent: Extent) -> str:
        names = [library.dimension_names[index] for index in extent.dimensions]
        return " * ".join(([str(extent.factor)] if extent.factor != 1 or not names else []) + names)

    used = sorted({index for extent in port.extents for index in extent.dimensions if dimensions[index] is not None})
    sizes = "".join(f", {library.dimension_names[index]} = {dimensions[index]}" for index in used)
    return f"[{', '.join(map(text, port.extents))}]{sizes}"


def _solve(equations: list[tuple[Extent, Any]], dimensions: list[Any]) -> None:
    """Fills in `dimensions`. Each round solves the equations that have only one unknown dimension left."""
    for _ in dimensions:
        for extent, size in sorted(equations, key=lambda equation: len(equation[0].dimensions)):
            unknown = [index for index in extent.dimensions if dimensions[index] is None]
            if len(unknown) == 1:
                rest = extent.size([1 if known is None else known for known in dimensions])
                if rest != 0:
                    dimensions[unknown[0]] = size if rest == 1 else size // rest
        if not any(known is None for known in dimensions):
            return


def check_tensors(names: Sequence[str], values: Sequence[object]) -> None:
    for name, value in zip(names, values, strict=True):
        if not isinstance(value, torch.Tensor):
            raise TypeError(f"{name} must be a tensor, not {type(value).__name__}")


def bind(library: Library, ports: Sequence[Port], tensors: Sequence[torch.Tensor]) -> Dimensions:
    dimensions: list[Any] = [None] * len(library.dimension_names)
    equations = []
    for port, tensor in zip(ports, tensors, strict=True):
        if tensor.dtype != port.dtype:
            raise TypeError(f"{port.name} must be {port.dtype}, not {tensor.dtype}")
        if tensor.device.type != library.device_type:
            raise ValueError(f"{port.name} is on {tensor.device}, but this call runs on {library.device_type}")
        if tensor.device != tensors[0].device:
            raise ValueError(f"{port.name} is on {tensor.device}, but {ports[0].name} is on {tensors[0].device}")
        if tensor.layout != torch.strided:
            raise TypeError(f"{port.name} must be a dense tensor, not {tensor.layout}")
        if tensor.dim() != len(port.extents):
            raise ValueError(f"{port.name} must be {_shape_text(library, port, dimensions)}, not {list(tensor.shape)}")
        equations += [pair for pair in zip(port.extents, tensor.shape, strict=True) if pair[0].dimensions]
    _solve(equations, dimensions)
    for name, size in zip(library.dimension_names, dimensions, strict=True):
        if size is None:
            raise ValueError(f"the inputs' shapes do not tell {name}; fix it when compiling")
    for port, tensor in zip(ports, tensors, strict=True):
        if port.shape(dimensions) != list(tensor.shape):
            raise ValueError(f"{port.name} must be {_shape_text(library, port, dimensions)}, not {list(tensor.shape)}")
    return dimensions
