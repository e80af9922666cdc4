"""Races whole blocks, forward + backward: the fp8c back end against torchao and bf16.

python tests/bench/decoder_block.py [llama] [gemma] [qwen] [adaln] [rowwise] [tensorwise]

It needs a GPU, and fp8c, torchao and transformers installed.
The decoders are those of Llama 3 8B, Gemma 2 9B and Qwen3 8B.
"""

import copy
import os
import sys
import time
from collections.abc import Sequence
from typing import Any

import torch
from blocks import BLOCKS
from cases import FOLDER, SETS, Tensors, least_decibels, print_heading, print_row
from peer import torchao_config
from race import Step, peak_megabytes, race
from torch._inductor.utils import fresh_cache
from torchao import float8

import fp8c

RECIPES = "tensorwise", "rowwise"
TOLERATED_DECIBELS = 1.0


def step_of(block: Any, arguments: dict[str, Any], batches: list[Tensors]) -> Step:
    def step(index: int) -> Tensors:
        sources = [batches[index]["x"].detach().requires_grad_(), *block.parameters()]
        y = block(sources[0], **arguments)
        results = [y.detach(), *torch.autograd.grad(y, sources, batches[index]["y.grad"])]
        return {str(number): result for number, result in enumerate(results)}

    return step


def entrants(block: Any, recipes: Sequence[str]) -> dict[str, Any]:
    """bf16 goes first, and takes the cost of starting Inductor."""
    blocks = {"bf16": torch.compile(block, fullgraph=True)}
    for recipe in recipes:
        converted = float8.convert_to_float8_training(copy.deepcopy(block), config=torchao_config(recipe))
        blocks[f"torchao {recipe}"] = torch.compile(converted, fullgraph=True)
        blocks[f"fp8c {recipe}"] = torch.compile(block, backend="fp8c", options={"recipe": recipe}, fullgraph=True)
    return blocks


def cold_seconds(step: Step) -> float:
    """To the end of the first step, with every cache empty."""
    os.environ["FP8C_CACHE"] = ""
    with fresh_cache(dir=FOLDER.name, delete=False):
        start = time.perf_counter()
        step(0)
        torch.cuda.synchronize()
        return time.perf_counter() - start


def measure(model: str, recipes: Sequence[str]) -> None:
    torch.compiler.reset()
    with torch.device("cuda"):
        block, shape, arguments = BLOCKS[model]()
        batches = [{name: torch.randn(shape).bfloat16() for name in ("x", "y.grad")} for _ in range(SETS)]
    steps = {name: step_of(each, arguments, batches) for name, each in entrants(block, recipes).items()}
    seconds = {name: cold_seconds(step) for name, step in steps.items()}
    if fp8c.report().left_linears:
        raise SystemExit(str(fp8c.report()))
    megabytes = {name: peak_megabytes(step) for name, step in steps.items()}
    times, results, spreads = race(steps, SETS)
    title = f"{model}: {torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    print_heading(title, "Entrant", "us", "Spread", "Speed-up over torchao", "Peak MB", "First step, s", "dB from bf16")
    decibels = {name: least_decibels(results[name], results["bf16"]) for name in steps}
    for name in steps:
        peer = name.replace("fp8c", "torchao") if name.startswith("fp8c") else None
        speed_up = f"{times[peer] / times[name]:.2f}" if peer else ""
        closeness = "" if name == "bf16" else f"{decibels[name]:.1f}"
        print_row(
            name, times[name], f"{spreads[name]:.1%}", speed_up, megabytes[name], f"{seconds[name]:.1f}", closeness
        )
        if peer and not decibels[name] >= decibels[peer] - TOLERATED_DECIBELS:
            raise SystemExit(f"{name} is too far from bf16")


def main() -> None:
    recipes = [word for word in sys.argv[1:] if word in RECIPES]
    for model in [word for word in sys.argv[1:] if word not in RECIPES] or BLOCKS:
        measure(model, recipes or RECIPES)


if __name__ == "__main__":
    with torch.cuda.stream(torch.cuda.Stream()):
        main()
