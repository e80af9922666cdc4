"""What the probes of --stats and --check-finite have seen. Each layer's readings add up on its device until read."""

import ctypes
import functools
import json
import tempfile
from collections.abc import Iterator
from typing import NamedTuple

import torch
from torch import Tensor

from fp8c import abi
from fp8c.abi import Entry, ProbeKind
from fp8c.command import run_command
from fp8c.library import Library, Probe
from fp8c.origin import Origin

WORDS = ctypes.sizeof(abi.Reading) // 8
FIRST_WORD_OF_CHECKS = WORD_OF_FIRST_NAN = abi.Reading.first_nan.offset // 8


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

    def _arrived(self) -> dict[_Site, Tensor]:
        for event in self._events:
            event.synchronize()
        return self._copies

    def _readings(self) -> Iterator[tuple[_Site, Probe, abi.Reading]]:
        for site, copy in self._arrived().items():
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
    saturated: float  # This and the next are fractions of the elements.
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


def _findings(site: _Site, readings: Tensor) -> Iterator[tuple[str, str]]:
    """The compiler decodes one layer's readings. Gives "NaN" or "infinity", and a message, for each finding."""
    library, origin = site.library, Origin.decode(site.origin)
    sizes = [f"-D{name}={size}" for name, size in zip(library.dimension_names, _DIMENSIONS[site], strict=True)]
    with tempfile.NamedTemporaryFile(prefix="fp8c-") as file:
        file.write(ctypes.string_at(readings.data_ptr(), readings.nbytes))
        file.flush()
        found = json.loads(run_command(["readings", library.path, file.name, *sizes]))
    for finding in found:
        probe, what = library.probes[finding["probe"]], finding["what"]
        place, element = origin.place(probe.file, probe.line), origin.renamed(finding["name"]) + finding["coordinates"]
        cause = "an input" if probe.operation == "input" else f"made by {probe.operation}"
        yield what, f"{place}: in {probe.entry.name.lower()}, the first {what} is {element}, {cause}"


def check_finite() -> None:
    """Raises FloatingPointError if a layer built with --check-finite has met a NaN or infinity since the last call."""
    if not any(probe.kind == ProbeKind.VALUE for site in _AREAS for probe in site.library.probes):
        raise RuntimeError("no layer has run with the flag --check-finite")
    _RAN.clear()
    messages: dict[str, str] = {}
    for site, readings in _Snapshot(ProbeKind.VALUE)._arrived().items():
        # One infinity spreads to every later layer, so after the first, only a NaN is reported.
        news = readings[:, WORD_OF_FIRST_NAN] if messages else readings[:, FIRST_WORD_OF_CHECKS:]
        if "NaN" not in messages and news.any():
            for what, message in _findings(site, readings):
                messages.setdefault(what, message)
    if messages:
        raise FloatingPointError("\n".join(messages.values()))
