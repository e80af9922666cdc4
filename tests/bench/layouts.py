"""Races layers over more than two axes against torch.compile, and against the speed of memory.

python tests/bench/layouts.py [GRAPH...]     (needs a GPU, PyTorch and build/fp8c)
"""

import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import torch
from cases import ROOT, SETS, Tensors, compile_model, least_decibels, print_heading, print_row
from library import Library
from race import Step, race, streaming_bytes_per_microsecond
from torch import Tensor
from torch.nn import functional as F

LEAST_DECIBELS = 30  # torch.compile drops roundings, which moves a few FP8 values by a step.


def head_norm(x: Tensor, gain: Tensor) -> Tensor:
    rows = F.rms_norm(x, [128], gain, 1e-6).flatten(1).float()
    return (rows * (448 / rows.abs().amax(-1, keepdim=True))).to(torch.float8_e4m3fn)


def rotary_pairs(x: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    even, odd = x.split(1, -1)
    return torch.cat([even * cos - odd * sin, even * sin + odd * cos], -1).bfloat16()


def optimiser(x: Tensor, w: Tensor, m: Tensor, v: Tensor) -> Tensor:
    step = m.copy_(0.9 * m + 0.1 * x) / (v.copy_(0.999 * v + 0.001 * x * x).sqrt() + 1e-8)
    return w.sub_(0.001 * step).bfloat16()


LAYERS: dict[str, Callable[..., Any]] = {
    "adaptive_norm": lambda x, scale, shift: F.layer_norm(x, [4096]) * (1 + scale) + shift,
    "head_norm": head_norm,
    "head_amax": lambda x: x.abs().amax([0, 2]),
    "pooling": lambda x: x.mean(1),
    "weighted_sum": lambda x, share: (share * x).sum(1),
    "rotary_halves": lambda x, cos, sin: x * cos + torch.cat([-x[..., 64:], x[..., :64]], -1) * sin,
    "rotary_pairs": rotary_pairs,
    "slices": lambda x: [part.contiguous() for part in x.tanh().split(256, -1)],
    "optimiser": optimiser,
}
TRAINED = "adaptive_norm", "slices"


def torch_step(layer: Callable[..., Any], model: Library, batches: list[Tensors]) -> Step:
    library, state = model.library, {name: tensor.clone() for name, tensor in model.state.items()}
    names = [port.name for port in library.outputs]

    def step(index: int) -> Tensors:
        leaves = {
            port.name: batches[index][port.name].detach().requires_grad_(library.trains) for port in library.inputs
        }
        returned = layer(**leaves, **state)
        outputs = returned if isinstance(returned, list) else [returned]
        results = {name: output.detach() for name, output in zip(names, outputs, strict=True)}
        if library.trains:
            gradients = torch.autograd.grad(outputs, [*leaves.values()], [batches[index][f"{y}.grad"] for y in names])
            results |= {f"{name}.grad": gradient for name, gradient in zip(leaves, gradients, strict=True)}
        return results

    return step


def measure(name: str, path: Path, speed: float) -> None:
    model = Library(path, {})
    given = model.library.inputs + model.library.output_gradients
    batches = [{port.name: port.allocate([], model.device).normal_() for port in given} for _ in range(SETS)]
    steps: dict[str, Callable[[int], Any]] = {"fp8c": lambda index: model(batches[index])}
    steps["compiled"] = torch_step(torch.compile(LAYERS[name], dynamic=False), model, batches)
    got, wanted = ({key: each.float() for key, each in step(0).items()} for step in steps.values())
    if not least_decibels([got], [wanted]) >= LEAST_DECIBELS:  # Before the race, in which states drift apart.
        raise SystemExit(f"{name} is too far from PyTorch")
    ours, theirs = race(steps, SETS).microseconds.values()
    floor = sum(moved for _, moved in model.launches(batches[0])) / speed
    title = name + ", with backward" * (name in TRAINED)
    print_row(title, *(f"{time:.1f}" for time in (theirs, ours, floor)), f"{floor / ours:.0%}", f"{theirs / ours:.2f}")


def build(name: str) -> Path:
    return compile_model(ROOT / "tests/bench/layouts.ir", [f"--graph={name}", *["--train"] * (name in TRAINED)])


def main() -> None:
    names, speed = sys.argv[1:] or list(LAYERS), streaming_bytes_per_microsecond()
    title = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, streaming at {speed / 1e6:.2f} TB/s"
    print_heading(title, "Layer", "torch.compile, us", "fp8c, us", "Floor, us", "Of floor", "Speed-up")
    with ThreadPoolExecutor() as pool:
        for name, path in zip(names, pool.map(build, names), strict=True):
            measure(name, path, speed)


if __name__ == "__main__":
    with torch.cuda.stream(torch.cuda.Stream()):
        main()
