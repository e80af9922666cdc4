"""Times candidates side by side. Each is a CUDA graph over several sets of inputs, so that none stays in L2."""

import statistics
from collections.abc import Callable, Mapping

import torch

Step = Callable[[int], object]
ROUNDS = 11
REPLAYS = 3


def record(step: Step, sets: int) -> tuple[torch.cuda.CUDAGraph, list[object]]:
    """The results are kept, so that each set also writes to memory of its own."""
    for index in range(sets):
        step(index)
    graph = torch.cuda.CUDAGraph()
    stream = torch.cuda.current_stream()
    with torch.cuda.graph(graph, stream=None if stream == torch.cuda.default_stream() else stream):
        results = [step(index) for index in range(sets)]
    return graph, results


def replay_microseconds(graph: torch.cuda.CUDAGraph) -> float:
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    graph.replay()
    start.record()
    for _ in range(REPLAYS):
        graph.replay()
    end.record()
    end.synchronize()
    return float(1000 * start.elapsed_time(end) / REPLAYS)


def race(steps: Mapping[str, Step], sets: int) -> tuple[dict[str, float], dict[str, list[object]]]:
    """Each candidate's median microseconds a step, and what its timed replays produced."""
    recorded = {name: record(step, sets) for name, step in steps.items()}
    rounds = [{name: replay_microseconds(graph) / sets for name, (graph, _) in recorded.items()} for _ in range(ROUNDS)]
    medians = {name: statistics.median(times[name] for times in rounds) for name in steps}
    return medians, {name: results for name, (_, results) in recorded.items()}


def streaming_bytes_per_microsecond() -> float:
    """A captured copy_ would become a slower memcpy node, so this negates."""
    source, target = torch.randn(2, 1 << 28, device="cuda")
    times, _ = race({"stream": lambda _: torch.neg(source, out=target)}, 1)
    return float(2 * source.nbytes / times["stream"])
