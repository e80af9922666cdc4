"""What the probes of --stats and --check-finite have seen. Each layer's readings add up on its device until read."""

import ctypes
import functools
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from fp8c import abi
from fp8c.abi import Entry, ProbeKind
from fp8c.library import Library, Probe
from fp8c.origin import Origin

WORDS = ctypes.sizeof(abi.Reading) // 8
FIRST_WORD_OF_CHECKS = abi.Reading.first_nan.offset // 8


class _Site(NamedTuple):
    library: Library
    entry: Entry
    origin: str
    device: torch.device


_AREAS: dict[_Site, Tensor] = {}  # In the order in which they first ran since the last check.
_DIMENSIONS: dict[_Site, list[int]] = {}
_RAN: set[_Site] = set()


def area_for(library: Library, entry: Entry, origin: str, dimensions: list[int], device: torch.device) -> Tensor:
    site = _Site(library, entry, origin, device)
    if site not in _AREAS:
        with torch.inference_mode(False):
            _AREAS[site] = torch.zeros(len(library.probes), WORDS, dtype=torch.int64, device=device)
    if site not in _RAN:
        _RAN.add(site)
        _AREAS[site], _DIMENSIONS[site] = _AREAS.pop(site), dimensions
    return _AREAS[site]


class _Snapshot:
    """Copies one kind of reading to the host and zeroes it, without waiting."""

    def __init__(self, kind: ProbeKind) -> None:
        self._kind = kind
        self._copies = {
            site: torch.empty_like(area, device="cpu", pin_memory=area.is_cuda).copy_(area, non_blocking=True)
            for site, area in _AREAS.items()
        }
        words = slice(FIRST_WORD_OF_CHECKS) if kind == ProbeKind.CAST else slice(FIRST_WORD_OF_CHECKS, None)
        for area in _AREAS.values():
            area[:, words].zero_()
        gpus = {site.device for site in _AREAS if site.device.type == "cuda"}
        self._events = [torch.cuda.current_stream(gpu).record_event() for gpu in gpus]

    def is_ready(self) -> bool:
        return all(event.query() for event in self._events)

    def _readings(self) -> Iterator[tuple[_Site, Probe, abi.Reading]]:
        for event in self._events:
            event.synchronize()
        for site, copy in self._copies.items():
            readings = (abi.Reading * len(copy)).from_address(copy.data_ptr())
            pairs = zip(site.library.probes, readings, strict=True)
            yield from ((site, probe, reading) for probe, reading in pairs if probe.kind == self._kind)


class Cast(NamedTuple):
    name: str
    place: str
    entry: str
    dtype: torch.dtype
    amax: float
    scale: float
    saturated: float  # Shares of the elements.
    flushed: float


class Stats(_Snapshot):
    def __init__(self) -> None:
        super().__init__(ProbeKind.CAST)

    @functools.cached_property
    def casts(self) -> list[Cast]:
        """Waits, unless `is_ready()`."""
        return [
            Cast(
                Origin.decode(site.origin).renamed(probe.value.name),
                Origin.decode(site.origin).place(probe.file, probe.line),
                probe.entry.name.lower(),
                probe.value.dtype,
                reading.amax,
                1 / reading.inverse_scale if reading.inverse_scale else float("inf"),
                reading.saturated / reading.elements,
                reading.flushed / reading.elements,
            )
            for site, probe, reading in self._readings()
            if reading.elements
        ]

    def __str__(self) -> str:
        rows = (
            f"{cast.amax:10.4g} {cast.scale:10.4g} {100 * cast.saturated:9.3g}% {100 * cast.flushed:9.3g}%  "
            f"{cast.entry:8} {cast.name}, in {cast.place}"
            for cast in self.casts
        )
        return "\n".join([f"{'amax':>10} {'scale':>10} {'saturated':>10} {'flushed':>10}  {'in':8} cast", *rows])


def stats() -> Stats:
    """The FP8 casts of every layer built with --stats, since the last call. It does not synchronise."""
    return Stats()


def _finding(site: _Site, probe: Probe, what: str, complement: int) -> str:
    index = 2**64 - 1 - complement
    coordinates: list[int] = []
    for size in probe.value.shape(_DIMENSIONS[site])[:0:-1]:
        index, coordinate = divmod(index, max(size, 1))
        coordinates.insert(0, coordinate)
    coordinates = [index, *coordinates] if probe.value.extents else []
    origin = Origin.decode(site.origin)
    cause = "an input" if probe.operation == "input" else f"made by {probe.operation}"
    element = f"{origin.renamed(probe.value.name)}{coordinates or ''}"
    return (
        f"{origin.place(probe.file, probe.line)}: in {probe.entry.name.lower()}, the first {what} is {element}, {cause}"
    )


def check_finite() -> None:
    """Raises FloatingPointError if a layer built with --check-finite has met a NaN or infinity since the last call."""
    if not any(probe.kind == ProbeKind.VALUE for site in _AREAS for probe in site.library.probes):
        raise RuntimeError("no layer has run with the flag --check-finite")
    _RAN.clear()
    findings: dict[str, str] = {}
    for site, probe, reading in _Snapshot(ProbeKind.VALUE)._readings():
        for what, first in ("infinity", reading.first_infinity), ("NaN", reading.first_nan):
            if first and not findings.keys() & {what, "NaN"}:
                findings[what] = _finding(site, probe, what, first)
    if findings:
        raise FloatingPointError("\n".join(findings.values()))
