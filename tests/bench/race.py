"""Times candidates side by side. Each is a CUDA graph over several sets of inputs, so that none stays in L2."""

import random
import statistics
from collections.abc import Callable, Mapping
from typing import NamedTuple, Protocol

import torch

Step = Callable[[int], object]
REPLAYS = 3


class Replayable(Protocol):
    def replay(self) -> None: ...


class Uncaptured:
    """For a step that no CUDA graph can hold. It must be long enough to hide its time on the host."""

    def __init__(self, step: Step, sets: int) -> None:
        self.step, self.results = step, [step(index) for index in range(sets)]

    def replay(self) -> None:
        for index in range(len(self.results)):
            self.results[index] = self.step(index)


def run_uncaptured(step: Step, sets: int) -> tuple[Replayable, list[object]]:
    entrant = Uncaptured(step, sets)
    return entrant, entrant.results


def record(step: Step, sets: int) -> tuple[Replayable, list[object]]:
    """The results are kept, so that each set also writes to memory of its own."""
    for index in range(sets):
        step(index)
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.current_stream()
    with torch.cuda.graph(graph, stream=None if stream == torch.cuda.default_stream() else stream):
        results = [step(index) for index in range(sets)]
    return graph, results


def replay_microseconds(graph: Replayable, replays: int = REPLAYS) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    for _ in range(replays // 2):
        graph.replay()
    start.record()
    for _ in range(replays):
        graph.replay()
    end.record()
    end.synchronize()
    return float(1000 * start.elapsed_time(end) / replays)


class Outcome(NamedTuple):
    microseconds: dict[str, float]  # The median for one step.
    results: dict[str, list[object]]  # What the timed replays produced.
    spreads: dict[str, float]  # The interquartile range, over the median.


def race(
    steps: Mapping[str, Step], sets: int, rounds: int = 15, sustain_milliseconds: float = 0, captured: bool = True
) -> Outcome:
    """A lap lasts for at least `sustain_milliseconds`. Some tens of them bring a GPU to its power limit."""
    recorded = {name: (record if captured else run_uncaptured)(step, sets) for name, step in steps.items()}
    replays = {
        name: max(REPLAYS, int(1000 * sustain_milliseconds / replay_microseconds(graph)))
        for name, (graph, _) in recorded.items()
    }
    # A GPU at its power limit is slower after a hungry entrant, so each round has an order of its own.
    orders = (random.Random(seed).sample(list(steps), len(steps)) for seed in range(rounds))
    laps = [{name: replay_microseconds(recorded[name][0], replays[name]) / sets for name in order} for order in orders]
    quartiles = {name: statistics.quantiles(lap[name] for lap in laps) for name in steps}
    return Outcome(
        {name: median for name, (_, median, _) in quartiles.items()},
        {name: results for name, (_, results) in recorded.items()},
        {name: (high - low) / median for name, (low, median, high) in quartiles.items()},
    )


def streaming_bytes_per_microsecond() -> float:
    """A captured copy_ would become a slower memcpy node, so this negates."""
    source, target = torch.randn(2, 1 << 28, device="cuda")
    times = race({"stream": lambda _: torch.neg(source, out=target)}, 1).microseconds
    return float(2 * source.nbytes / times["stream"])


def peak_megabytes(step: Step, held_bytes: int = 0) -> float:
    torch._C._cuda_clearCublasWorkspaces()  # So that PyTorch's counts, as fp8c's does.
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step(0)
    return float(torch.cuda.max_memory_allocated() - before + held_bytes) / 1e6
