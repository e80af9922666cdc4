"""Races a training step, forward + backward, against torchao under torch.compile and against bf16.

python tests/bench/training.py [CASE...]     (needs a GPU, PyTorch, torchao and build/fp8c)

It races the recipes that the installed torchao has. Delayed scaling needs torchao 0.9, the last release with it.
"""

import copy
import os
import pathlib
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
import torchao
import torchao.float8 as float8
from library import Library
from race import Step, race

ROOT = pathlib.Path(__file__).parents[2]
FP8C = os.environ.get("FP8C", str(ROOT / "build/fp8c"))
SETS = 3
CONTESTANTS = "torchao", "fp8c", "tuned"
# fp8c may be this much further from bf16 than torchao is.
TOLERATED_DECIBELS = 1.0
Tensors = dict[str, torch.Tensor]


@dataclass
class Case:
    source: str
    graph: str
    sizes: dict[str, int]
    tokens: int
    weights: dict[str, tuple[int, ...]]
    forward: Callable[[Any, torch.Tensor], torch.Tensor]


def linear_case(graph: str, m: int, k: int, n: int) -> Case:
    weights: dict[str, tuple[int, ...]] = {"gain": (k,), "shift": (k,)} if graph == "after_layer_norm" else {}
    forwards: dict[str, Callable[[Any, torch.Tensor], torch.Tensor]] = {
        "plain": lambda layers, x: layers.w(x),
        "after_sigmoid": lambda layers, x: layers.w(x.sigmoid()),
        "after_layer_norm": lambda layers, x: layers.w(
            torch.nn.functional.layer_norm(x, (k,), layers.gain, layers.shift)
        ),
    }
    return Case("linear.ir", graph, {"K": k, "N": n}, m, weights | {"w": (n, k)}, forwards[graph])


def feed_forward(layers: Any, x: torch.Tensor) -> torch.Tensor:
    h = torch.nn.functional.rms_norm(x, x.shape[-1:], layers.norm, 1e-5)
    return x + layers.w2(torch.nn.functional.silu(layers.w1(h)) * layers.w3(h))


PLAIN_SHAPES = [
    (4096, 4096, 4096),
    (16384, 8192, 1280),
    (16384, 1024, 8192),
    (16384, 8192, 7168),
    (16384, 3584, 8192),
    (1024, 2048, 2048),
]
FFN_WEIGHTS: dict[str, tuple[int, ...]] = {
    "norm": (4096,),
    "w1": (14336, 4096),
    "w3": (14336, 4096),
    "w2": (4096, 14336),
}
CASES = {"x".join(map(str, shape)): linear_case("plain", *shape) for shape in PLAIN_SHAPES}
CASES |= {graph: linear_case(graph, 4096, 4096, 4096) for graph in ("after_layer_norm", "after_sigmoid")}
CASES["ffn"] = Case("ffn.ir", "ffn", {"D": 4096, "H": 14336}, 8192, FFN_WEIGHTS, feed_forward)


def torch_layers(case: Case) -> Any:
    layers = torch.nn.Module()
    for name, shape in case.weights.items():
        matrix = len(shape) == 2
        setattr(
            layers,
            name,
            torch.nn.Linear(*shape[::-1], bias=False) if matrix else torch.nn.Parameter(1 + torch.randn(shape) / 9),
        )
    return layers.to("cuda", torch.bfloat16)


def peer_configs() -> dict[str, Any]:
    if not hasattr(float8.ScalingType, "DELAYED"):
        return {name: float8.Float8LinearConfig.from_recipe_name(name) for name in ("tensorwise", "rowwise")}
    float8._prototype_register_float8_delayed_scaling_inductor_passes()
    # One config each: a shared one would give the gradient the input's type.
    casts = {
        f"cast_config_{role}": float8.CastConfig(scaling_type=float8.ScalingType.DELAYED)
        for role in ("input", "weight", "grad_output")
    }
    return {"delayed": float8.Float8LinearConfig(**casts)}


def torch_step(case: Case, layers: Any, config: Any, batches: list[Tensors]) -> Step:
    """The peer's history update is left out of its time; fp8c's is in."""
    layers = copy.deepcopy(layers)
    if config:
        float8.convert_to_float8_training(layers, config=config)
    forward = torch.compile(case.forward, dynamic=False)
    weights = {name.removesuffix(".weight"): weight for name, weight in layers.named_parameters()}

    def step(index: int) -> Tensors:
        sources = {"x": batches[index]["x"].detach().requires_grad_()} | weights
        y = forward(layers, sources["x"])
        gradients = torch.autograd.grad(y, list(sources.values()), batches[index]["y.grad"])
        return {"y": y.detach()} | {f"{name}.grad": gradient for name, gradient in zip(sources, gradients, strict=True)}

    step(0)
    if config and hasattr(float8, "sync_float8_amax_and_scale_history"):
        float8.sync_float8_amax_and_scale_history(layers)
    return step


def fp8c_step(case: Case, layers: Any, recipe: str, batches: list[Tensors], library: pathlib.Path, tuned: bool) -> Step:
    flags = [f"--graph={case.graph}", *(f"-D{name}={size}" for name, size in case.sizes.items()), f"--recipe={recipe}"]
    command = [FP8C, str(ROOT / "examples" / case.source), *flags, "--train", "-o", str(library)]
    subprocess.run(command, check=True)
    if tuned:
        choices = library.with_suffix(".tuning")
        subprocess.run([FP8C, "tune", library, f"-DM={case.tokens}", "-o", choices], check=True, stdout=sys.stderr)
        subprocess.run([*command, f"--tuning={choices}"], check=True)
    model = Library(library, {"M": case.tokens})
    weights = {name.removesuffix(".weight"): weight for name, weight in layers.named_parameters()}
    return lambda index: model(weights | batches[index])


def least_decibels(got: list[Any], wanted: list[Any]) -> float:
    pairs = [
        (ours[name].float(), theirs[name].float()) for ours, theirs in zip(got, wanted, strict=True) for name in theirs
    ]
    return float(torch.stack([20 * torch.log10(b.norm() / (a - b).norm()) for a, b in pairs]).min())


def measure(name: str, case: Case, configs: dict[str, Any], folder: pathlib.Path) -> None:
    torch.compiler.reset()
    layers = torch_layers(case)
    x = torch.empty(case.tokens, next(iter(case.sizes.values())), device="cuda", dtype=torch.bfloat16)
    with torch.no_grad():
        y = case.forward(layers, x)
    batches = [{"x": torch.randn_like(x), "y.grad": torch.randn_like(y)} for _ in range(SETS)]
    steps = {"bf16": torch_step(case, layers, None, batches)}
    for recipe, config in configs.items():
        steps[f"torchao {recipe}"] = torch_step(case, layers, config, batches)
        for who in "fp8c", "tuned":
            steps[f"{who} {recipe}"] = fp8c_step(
                case, layers, recipe, batches, folder / f"{who}_{name}_{recipe}.so", who == "tuned"
            )
    times, results = race(steps, SETS)
    for recipe in configs:
        theirs, *ours = (least_decibels(results[f"{who} {recipe}"], results["bf16"]) for who in CONTESTANTS)
        if not all(decibels >= theirs - TOLERATED_DECIBELS for decibels in ours):
            raise SystemExit(f"{name}, {recipe}: fp8c is {ours} dB from bf16, and torchao {theirs:.1f}")
        peer, plain, tuned = (times[f"{who} {recipe}"] for who in CONTESTANTS)
        cells = [name, recipe, *(f"{time:.0f}" for time in (times["bf16"], peer, plain, tuned))]
        print(
            f"| {' | '.join(cells)} | {peer / plain:.2f}, {peer / tuned:.2f} | {theirs:.1f}, {min(ours):.1f} |",
            flush=True,
        )


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, torchao {torchao.__version__}\n")
    print(
        "| Work | Recipe | bf16 | torchao | fp8c | Tuned | Speed-up: plain, tuned | dB from bf16: torchao, fp8c |\n|---|---|--:|--:|--:|--:|--:|--:|"
    )
    configs = peer_configs()
    # Autograd ties a weight to the stream of its first use, and a CUDA graph cannot involve the default stream.
    with tempfile.TemporaryDirectory() as folder, torch.cuda.stream(torch.cuda.Stream()):
        for name in sys.argv[1:] or CASES:
            measure(name, CASES[name], configs, pathlib.Path(folder))
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
