"""The training workloads, as PyTorch modules and as fp8c models on the same weights."""

import itertools
import os
import pathlib
import subprocess
import tempfile
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from library import Library
from race import Step

ROOT = pathlib.Path(__file__).parents[2]
FP8C = os.environ.get("FP8C", str(ROOT / "build/fp8c"))
SETS = 3
Tensors = dict[str, torch.Tensor]
FOLDER = tempfile.TemporaryDirectory()
SERIAL = itertools.count()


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


def feed_forward(layers: Any, x: torch.Tensor) -> Any:
    h = torch.nn.functional.rms_norm(x, x.shape[-1:], layers.norm, 1e-5)
    return x + layers.w2(torch.nn.functional.silu(layers.w1(h)) * layers.w3(h))


LARGE_SHAPES = "4096x4096x4096", "16384x8192x1280", "16384x1024x8192", "16384x8192x7168", "16384x3584x8192"
FFN_WEIGHTS: dict[str, tuple[int, ...]] = {
    "norm": (4096,),
    "w1": (14336, 4096),
    "w3": (14336, 4096),
    "w2": (4096, 14336),
}
CASES = {shape: linear_case("plain", *map(int, shape.split("x"))) for shape in (*LARGE_SHAPES, "1024x2048x2048")}
CASES |= {graph: linear_case(graph, 4096, 4096, 4096) for graph in ("after_layer_norm", "after_sigmoid")}
CASES["ffn"] = Case("ffn.ir", "ffn", {"D": 4096, "H": 14336}, 8192, FFN_WEIGHTS, feed_forward)


def torch_layers(case: Case) -> Any:
    layers = torch.nn.Module()
    for name, shape in case.weights.items():
        matrix = len(shape) == 2
        setattr(
            layers,
            name,
            torch.nn.Linear(shape[1], shape[0], bias=False)
            if matrix
            else torch.nn.Parameter(1 + torch.randn(shape) / 9),
        )
    return layers.to("cuda", torch.bfloat16)


def weights_of(layers: Any) -> Tensors:
    return {name.removesuffix(".weight"): weight for name, weight in layers.named_parameters()}


def random_batches(case: Case, layers: Any, sets: int = SETS) -> list[Tensors]:
    x = torch.empty(case.tokens, next(iter(case.sizes.values())), device="cuda", dtype=torch.bfloat16)
    with torch.no_grad():
        y = case.forward(layers, x)
    return [{"x": torch.randn_like(x), "y.grad": torch.randn_like(y)} for _ in range(sets)]


def torch_step(forward: Callable[..., torch.Tensor], layers: Any, batches: list[Tensors]) -> Step:
    def step(index: int) -> Tensors:
        sources = {"x": batches[index]["x"].detach().requires_grad_()} | weights_of(layers)
        y = forward(layers, sources["x"])
        gradients = torch.autograd.grad(y, list(sources.values()), batches[index]["y.grad"])
        return {"y": y.detach()} | {f"{name}.grad": gradient for name, gradient in zip(sources, gradients, strict=True)}

    return step


def quantised(weight: torch.Tensor, rows: int, columns: int) -> tuple[torch.Tensor, torch.Tensor]:
    patches = weight.float().unflatten(1, (-1, columns)).unflatten(0, (-1, rows))
    scales = patches.abs().amax((1, 3), keepdim=True) / 448
    return (patches / scales).to(torch.float8_e4m3fn).view_as(weight), scales[:, 0, :, 0].contiguous()


def compile_model(source: pathlib.Path, flags: Sequence[str]) -> pathlib.Path:
    library = pathlib.Path(FOLDER.name) / f"model{next(SERIAL)}.so"
    subprocess.run([FP8C, source, *flags, "-o", library], check=True)
    return library


def compile_case(case: Case, *flags: str) -> pathlib.Path:
    sizes = [f"-D{name}={size}" for name, size in case.sizes.items()]
    return compile_model(ROOT / "examples" / case.source, [f"--graph={case.graph}", *sizes, "--train", *flags])


def tuning_flag(case: Case, library: pathlib.Path) -> str:
    choices = library.with_suffix(".tuning")
    subprocess.run([FP8C, "tune", library, f"-DM={case.tokens}", "-o", choices], check=True, stdout=subprocess.DEVNULL)
    return f"--tuning={choices}"


def fp8c_step(model: Library, layers: Any, batches: list[Tensors], kinds: Collection[str] = ()) -> Step:
    return lambda index: model(weights_of(layers) | batches[index], kinds)


def least_decibels(got: list[Any], wanted: list[Any]) -> float:
    """The worst signal-to-noise ratio of any result."""
    pairs = [(ours[name], theirs[name]) for ours, theirs in zip(got, wanted, strict=True) for name in theirs]
    return float(torch.stack([20 * torch.log10(b.float().norm() / (a.float() - b).norm()) for a, b in pairs]).min())


def print_row(*cells: object) -> None:
    print(f"| {' | '.join(f'{cell:.0f}' if isinstance(cell, float) else str(cell) for cell in cells)} |", flush=True)


def print_heading(title: str, *columns: str) -> None:
    print(f"\n{title}\n")
    print_row(*columns)
    print("|---" + "|--:" * (len(columns) - 1) + "|")
