"""What prepare has made of const inputs and of kept weights. It lasts while those tensors do, and stay unchanged."""

import dataclasses
import weakref
from collections.abc import Collection, Iterator, Sequence
from typing import Protocol

import torch
from torch import Tensor

from fp8c.abi import Entry
from fp8c.library import Library

KEPT: dict[int, int] = {}  # By a weight's id, how many keep_casts blocks it is in.
_NAN_BYTE = 0xFF  # In every float type, so in casts and scales alike.


class Prepare(Protocol):
    library: Library

    def stream(self) -> int: ...
    def fill(self, constants: Sequence[Tensor], area: Tensor | None = None) -> Tensor: ...


@dataclasses.dataclass
class _Area:
    launch: Prepare
    sources: list[weakref.ref[Tensor]]
    stamps: list[tuple[int, int]]
    memory: Tensor
    stream: int
    is_captured: bool = False  # A CUDA graph reads it, so it must stay where it is.

    def refill(self) -> None:
        constants = [tensor for source in self.sources if (tensor := source()) is not None]
        self.launch.fill(constants, self.memory)
        self.stamps, self.stream = _stamps(constants), self.launch.stream()


_AREAS: dict[tuple[object, ...], _Area] = {}  # By a library and its constants' ids.


def _stamps(constants: Sequence[Tensor]) -> list[tuple[int, int]]:
    return [(tensor.data_ptr(), tensor._version) for tensor in constants]


def _is_capturing(tensor: Tensor) -> bool:
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def _stay_unchanged(library: Library, constants: Sequence[Tensor]) -> bool:
    """An inference tensor has no version counter, and a weight that trains may change without moving its own."""
    return all(
        not tensor.is_inference()
        and (id(tensor) in KEPT or not (tensor.requires_grad or port.name in library.kept_names))
        for port, tensor in zip(library.ports_of(Entry.PREPARE)[0], constants, strict=True)
    )


def area_for(launch: Prepare, constants: Sequence[Tensor], is_operator: bool) -> Tensor:
    key, stream = (launch.library, *map(id, constants)), launch.stream()
    area = _AREAS.get(key)
    is_fresh = area is not None and area.stamps == _stamps(constants)
    if _is_capturing(constants[0]):
        if area and is_fresh:
            area.is_captured = True
            return area.memory
        return launch.fill(constants)
    if area and is_fresh and area.stream == stream:
        return area.memory
    # On a stream of its own, an operator may be warming up for Inductor's CUDA graphs, whose memory cannot be kept.
    if (is_operator and stream) or not _stay_unchanged(launch.library, constants):
        return launch.fill(constants)
    if area and area.is_captured:
        area.refill()
        return area.memory
    sources = [weakref.ref(tensor, lambda _, areas=_AREAS: areas.pop(key, None)) for tensor in constants]  # type: ignore[misc]
    with torch.inference_mode(False):
        area = _AREAS[key] = _Area(launch, sources, _stamps(constants), launch.fill(constants), stream)
    return area.memory


def _captured_after_dropping(weights: Collection[int]) -> Iterator[_Area]:
    for key, area in list(_AREAS.items()):
        if any(source in weights for source in key[1:]):
            if area.is_captured:
                yield area
            else:
                _AREAS.pop(key, None)


def renew(weights: Collection[int]) -> None:
    """The weights with these ids may have changed. A CUDA graph cannot ask for new casts, so it gets them now."""
    for area in _captured_after_dropping(weights):
        area.refill()


def discard(weights: Collection[int]) -> None:
    """A CUDA graph that still reads their casts will give NaN, not stale results."""
    for area in _captured_after_dropping(weights):
        area.memory.fill_(_NAN_BYTE)
        area.stamps = []
