"""Times training from a plain Python loop, by the wall clock, against bf16 and torchao.

python tests/bench/wall_clock.py host eager compiled kept     (needs fp8c, torchao and transformers installed)

Without a GPU it only rehearses, at tiny sizes.
"""

import argparse
import contextlib
import copy
import functools
import random
import statistics
import time
from collections.abc import Callable, Mapping
from typing import Any

import torch
import transformers
from cases import SETS, print_heading, print_row
from race import record
from torchao import float8

import fp8c

HAS_GPU = torch.cuda.is_available()
DEVICE = "cuda" if HAS_GPU else "cpu"
SHRINK = 1 if HAS_GPU else 64
WIDTH, LENGTH, ROUNDS = 2048 // SHRINK, 2048 // SHRINK, 7 if HAS_GPU else 2
# Llama 3.2 1B, with a smaller vocabulary.
LLAMA: dict[str, Any] = {"hidden_size": WIDTH, "intermediate_size": 4 * WIDTH, "vocab_size": 32000 // SHRINK}
LLAMA |= {"num_hidden_layers": 16 if HAS_GPU else 1, "num_attention_heads": 32 if HAS_GPU else 4}
LLAMA |= {"num_key_value_heads": LLAMA["num_attention_heads"] // 4}
Work = Callable[[], object]


def wait() -> None:
    if HAS_GPU:
        torch.cuda.synchronize()


def seconds(work: Work, repeats: int) -> float:
    wait()
    start = time.perf_counter()
    for _ in range(repeats):
        work()
    wait()
    return (time.perf_counter() - start) / repeats


def race(title: str, works: Mapping[str, Work], repeats: int, unit: str = "ms", steps: int = 1) -> None:
    """The first entrant is the baseline. Each round takes them in an order of its own."""
    for work in works.values():
        seconds(work, 3)
    orders = (random.Random(seed).sample(list(works), len(works)) for seed in range(ROUNDS))
    laps = [{name: seconds(works[name], repeats if HAS_GPU else 1) for name in order} for order in orders]
    baseline, *_ = medians = [statistics.median(lap[name] for lap in laps) for name in works]
    print_heading(title, "Entrant", unit, "Spread", f"Speed-up over {next(iter(works))}")
    for name, median in zip(works, medians, strict=True):
        spread = (max(lap[name] for lap in laps) - min(lap[name] for lap in laps)) / median
        scaled = median / steps * {"ms": 1e3, "us": 1e6}[unit]
        print_row(name, f"{scaled:.1f}", f"{spread:.1%}", f"{baseline / median:.2f}")


def with_torchao(module: Any, recipe: str) -> Any:
    config = float8.Float8LinearConfig.from_recipe_name(recipe)
    object.__setattr__(config, "emulate", not HAS_GPU)
    return float8.convert_to_float8_training(module, config=config)


def linear(outputs: int) -> Any:
    return torch.nn.Linear(WIDTH, outputs, bias=False, device=DEVICE, dtype=torch.bfloat16)


def activations(tokens: int, features: int = WIDTH) -> torch.Tensor:
    return torch.randn(tokens, features, device=DEVICE, dtype=torch.bfloat16)


def linear_step(layer: Any, x: torch.Tensor, gradient: torch.Tensor) -> object:
    x = x.detach().requires_grad_()
    return torch.autograd.grad(layer(x), [x, layer.weight], gradient)


def host() -> None:
    """The layer is so small that the GPU waits for the host."""
    outputs, x = max(16, WIDTH // 4), activations(16)
    layers = {"nn.Linear": linear(outputs), "torchao": with_torchao(linear(outputs), "rowwise")}
    layers["fp8c"] = fp8c.convert(linear(outputs))
    with torch.no_grad():
        race("One linear, forward", {name: functools.partial(each, x) for name, each in layers.items()}, 300, "us")
    steps = {name: functools.partial(linear_step, each, x, activations(16, outputs)) for name, each in layers.items()}
    race("One linear, forward + backward", steps, 100, "us")


def llamas(compiles: bool) -> dict[str, Any]:
    """The head stays wide. Compiled means block by block."""
    with torch.device(DEVICE):
        wide = transformers.AutoModelForCausalLM.from_config(transformers.LlamaConfig(**LLAMA), dtype=torch.bfloat16)
    ours = {"fp8c": "all", 'fp8c, recompute="auto"': "auto"}
    models = {name: copy.deepcopy(wide) for name in ("bf16", "torchao", *ours)}
    with_torchao(models["torchao"].model, "rowwise")
    for name, model in models.items():
        if compiles:
            backend = {"backend": "fp8c", "options": {"recompute": ours[name]}} if name in ours else {}
            for layer in model.model.layers:
                layer.compile(dynamic=False, fullgraph=True, **backend)
        elif name in ours:
            fp8c.convert(model.model, "rowwise", recompute=ours[name])
    return models


def llama_step(model: Any, ids: torch.Tensor) -> None:
    model(input_ids=ids, labels=ids, use_cache=False).loss.backward()
    model.zero_grad()


def training(compiles: bool) -> None:
    models = llamas(compiles)
    for rows in 2, 8:
        ids = torch.randint(LLAMA["vocab_size"], (rows, LENGTH), device=DEVICE)
        title = f"1B Llama, rowwise, {'compiled' if compiles else 'eager'}, {ids.numel()} tokens"
        race(title, {name: functools.partial(llama_step, model, ids) for name, model in models.items()}, 16 // rows)
    if fp8c.report(models["fp8c"]).wide_modules != ["lm_head"]:
        raise SystemExit(str(fp8c.report(models["fp8c"])))


def kept() -> None:
    layers = {"bf16": linear(WIDTH), "torchao": torch.compile(with_torchao(linear(WIDTH), "tensorwise"))}
    layers |= {name: fp8c.convert(linear(WIDTH), "tensorwise") for name in ("fp8c", "fp8c, casts kept")}
    layers['fp8c, casts kept, recompute="auto"'] = fp8c.convert(linear(WIDTH), "tensorwise", recompute="auto")
    keeping = torch.nn.ModuleList(layer for name, layer in layers.items() if "kept" in name)
    batches = [(activations(LENGTH // 2), activations(LENGTH // 2)) for _ in range(SETS)]
    results = []

    def captured(layer: Any) -> Work:
        if not HAS_GPU:
            return lambda: [linear_step(layer, *batch) for batch in batches]
        graph, written = record(lambda index: linear_step(layer, *batches[index]), SETS)
        results.append(written)
        return graph.replay

    stream = torch.cuda.stream(torch.cuda.Stream()) if HAS_GPU else contextlib.nullcontext()
    wait()
    with stream, fp8c.keep_casts(keeping):
        works = {name: captured(layer) for name, layer in layers.items()}
        race(f"{LENGTH // 2} x {WIDTH} x {WIDTH}, tensorwise, in a CUDA graph", works, 200, "us", SETS)


PARTS: dict[str, Work] = {
    "host": host,
    "eager": lambda: training(False),
    "compiled": lambda: training(True),
    "kept": kept,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=PARTS)
    chosen = parser.parse_args().parts
    print(torch.cuda.get_device_name() if HAS_GPU else "A rehearsal on the CPU", f"with PyTorch {torch.__version__}")
    torch._dynamo.config.recompile_limit = 32  # The entrants' blocks share their code.
    for part in chosen:
        torch.compiler.reset()
        PARTS[part]()
