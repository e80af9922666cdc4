"""Races layers of experts: in training against bf16, transformers and torchao, and served against the memory's speed.

python tests/bench/experts.py training peers serving     (needs a GPU, PyTorch and build/fp8c)

`peers` is `training` with transformers and torchao, which take about four minutes a layer to compile.
"""

import argparse
import functools
import pathlib
import statistics
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

import torch
from cases import ROOT, Tensors, compile_model, least_decibels, print_heading, print_row, quantised
from library import Library
from race import Step, peak_megabytes, race, record, streaming_bytes_per_microsecond

import fp8c

Product = Callable[[torch.Tensor, torch.Tensor, torch.Tensor], torch.Tensor]
POOL = ThreadPoolExecutor()
RECIPES = "blockwise", "rowwise"
LEAST_DECIBELS = 22.7  # FP8's roundings alone leave 23.2 dB or more here.


class Layer(NamedTuple):
    E: int
    C: int
    D: int
    H: int
    T: int

    def build(self, example: str, *flags: str) -> Future[pathlib.Path]:
        sizes = [f"-D{name}={getattr(self, name)}" for name in "ECDH"]
        return POOL.submit(compile_model, ROOT / "examples" / example, [*sizes, *flags])


LAYERS = {
    "Qwen3-30B": Layer(128, 8, 2048, 768, 16384),
    "one rank of DeepSeek-V3": Layer(8, 1, 7168, 2048, 32768),
    "Mixtral": Layer(8, 2, 4096, 14336, 8192),
}


def normal(*shape: int, size: float = 1) -> torch.Tensor:
    return size * torch.randn(shape, device="cuda", dtype=torch.bfloat16)


def random_weights(layer: Layer) -> Tensors:
    gate_up, down = (layer.E, 2 * layer.H, layer.D), (layer.E, layer.D, layer.H)
    return {"gate_up": normal(*gate_up, size=0.02), "down": normal(*down, size=0.02)}


def random_tokens(layer: Layer, is_skewed: bool = False) -> Tensors:
    """Some experts are more popular than others. Skewed, the first has half of all rows."""
    popularity = (0.3 * torch.randn(layer.E, device="cuda")).exp()
    choice = torch.multinomial(popularity.expand(layer.T, -1), layer.C).int()
    if is_skewed:
        choice = choice.masked_fill(torch.rand(choice.shape, device="cuda") < 0.5, 0)
    return {"x": normal(layer.T, layer.D), "choice": choice, "share": normal(layer.T, layer.C).sigmoid()}


def aligned_choice(layer: Layer) -> torch.Tensor:
    """As uneven, but each expert's count is a multiple of 128."""
    popularity, rows = (0.3 * torch.randn(layer.E, device="cuda")).exp(), layer.T * layer.C
    choice = torch.multinomial(popularity, rows // 128, replacement=True).repeat_interleave(128)
    return choice[torch.randperm(rows, device="cuda")].view(layer.T, layer.C).int()


def sorted_layer(
    product: Product, x: torch.Tensor, choice: torch.Tensor, share: torch.Tensor, gate_up: Any, down: Any
) -> torch.Tensor:
    experts, slots = choice.flatten().sort(stable=True)
    ends = torch.searchsorted(experts, torch.arange(len(down), device=x.device), right=True, out_int32=True)
    gate, up = product(x[slots // choice.shape[1]], gate_up.mT, ends).chunk(2, dim=-1)
    each = product(torch.nn.functional.silu(gate) * up, down.mT, ends)[slots.argsort()]
    return torch.sum(each.unflatten(0, choice.shape) * share.unsqueeze(-1), dim=1)


def with_product(product: Product) -> Callable[..., torch.Tensor]:
    return functools.partial(sorted_layer, product)


def transformers_layer(layer: Layer) -> Callable[..., torch.Tensor]:
    from transformers import MixtralConfig
    from transformers.models.mixtral.modeling_mixtral import MixtralExperts

    sizes: dict[str, Any] = {"hidden_size": layer.D, "intermediate_size": layer.H, "num_local_experts": layer.E}
    with torch.device("meta"):
        module = MixtralExperts(MixtralConfig(**sizes | {"experts_implementation": "grouped_mm"}))

    def forward(x: Any, choice: Any, share: Any, gate_up: Any, down: Any) -> Any:
        weights = {"gate_up_proj": gate_up, "down_proj": down}
        return torch.func.functional_call(module, weights, (x, choice.long(), share))

    return forward


def peers_of(layer: Layer) -> dict[str, Callable[..., torch.Tensor]]:
    from torchao.prototype.moe_training.blockwise_fp8.grouped_mm import _to_fp8_blockwise_then_scaled_grouped_mm
    from torchao.prototype.moe_training.fp8_grouped_mm import _to_fp8_rowwise_then_scaled_grouped_mm

    rowwise, blockwise = (
        with_product(functools.partial(product, pad_token_groups_for_grouped_mm=False))
        for product in (_to_fp8_rowwise_then_scaled_grouped_mm, _to_fp8_blockwise_then_scaled_grouped_mm)
    )
    return {
        "transformers": transformers_layer(layer),
        "torchao rowwise": torch.compile(rowwise, dynamic=False),
        "torchao blockwise, eager": blockwise,
    }


def torch_step(forward: Callable[..., torch.Tensor], inputs: Tensors) -> Step:
    def step(_: int) -> Tensors:
        leaves = {name: inputs[name].detach().requires_grad_() for name in ("x", "share", "gate_up", "down")}
        y = forward(choice=inputs["choice"], **leaves)
        gradients = torch.autograd.grad(y, list(leaves.values()), inputs["y.grad"])
        return {"y": y.detach()} | {f"{name}.grad": each for name, each in zip(leaves, gradients, strict=True)}

    return step


def check_replay_with_new_routing(model: Library, inputs: Tensors, choice: torch.Tensor) -> None:
    captured = inputs | {"choice": inputs["choice"].clone()}
    graph, results = record(lambda _: model(captured), 1)
    captured["choice"].copy_(choice)
    graph.replay()
    if least_decibels(results, [model(inputs | {"choice": choice})]) != float("inf"):
        raise SystemExit("a replay with new routing differs from a plain call")


def train(layer: Layer, paths: dict[str, pathlib.Path], has_peers: bool) -> None:
    torch.compiler.reset()
    inputs = random_weights(layer) | random_tokens(layer) | {"y.grad": normal(layer.T, layer.D)}
    skewed = inputs | {"choice": random_tokens(layer, is_skewed=True)["choice"]}
    aligned = inputs | {"choice": aligned_choice(layer)}
    forwards: dict[str, Callable[..., Any]] = {"bf16": torch.compile(with_product(torch._grouped_mm), dynamic=False)}
    forwards |= peers_of(layer) if has_peers else {}
    forwards |= {name: fp8c.load(path) for name, path in paths.items()}
    # torchao's rowwise product cannot pad, so torchao gets a routing that needs no padding.
    entrants = {name: (each, aligned if "torchao" in name else inputs) for name, each in forwards.items()}
    entrants |= {f"{name}, skewed": (forwards[name], skewed) for name in RECIPES}
    steps = {name: torch_step(*entrant) for name, entrant in entrants.items()}
    times, results, _ = race(steps, 1, rounds=5, sustain_milliseconds=200, captured=False)
    for name, step in steps.items():
        decibels = least_decibels(results.pop(name), [torch_step(forwards["bf16"], entrants[name][1])(0)])
        print_row(name, times[name], f"{times['bf16'] / times[name]:.2f}", peak_megabytes(step), f"{decibels:.1f}")
        if name.startswith(RECIPES) and not decibels >= LEAST_DECIBELS:
            raise SystemExit(f"{name} is too far from bf16")
    check_replay_with_new_routing(Library(paths[RECIPES[0]], {"T": layer.T}), inputs, skewed["choice"])


def training(titles: list[str], has_peers: bool) -> None:
    flags = {recipe: [f"--recipe={recipe}"] for recipe in RECIPES}
    flags |= {f"{recipe}, --recompute=all": [*flags[recipe], "--recompute=all"] for recipe in RECIPES}
    builds = {
        title: {name: LAYERS[title].build("experts.ir", "--train", *flags[name]) for name in flags} for title in titles
    }
    for title in titles:
        print_heading(f"{title}: forward and backward", "Entrant", "us", "Over bf16", "Peak MB", "dB from bf16")
        train(LAYERS[title], {name: build.result() for name, build in builds[title].items()}, has_peers)
        torch.cuda.empty_cache()


def checkpoint(weights: Tensors, by_blocks: bool) -> Tensors:
    tensors: Tensors = {}
    for name, stack in weights.items():
        codes, scales = quantised(stack.flatten(0, 1), *((128, 128) if by_blocks else (1, stack.shape[2])))
        tensors |= {name: codes.view_as(stack), f"{name}_scale": scales.unflatten(0, (len(stack), -1))}
    return tensors


def rotating_batches(layer: Layer) -> list[Tensors]:
    """A lone token's experts come round again only after all others, so no weight starts in L2."""
    batches = [random_tokens(layer) for _ in range(layer.E // layer.C)]
    for batch, choice in zip(batches, torch.randperm(layer.E).split(layer.C), strict=True):
        batch["choice"][0] = choice
    return batches


def serve(layer: Layer, weights: Tensors, models: dict[str, tuple[pathlib.Path, Tensors]], speed: float) -> None:
    batches = rotating_batches(layer)

    def step_of(path: pathlib.Path, stored: Tensors) -> Step:
        model = Library(path, {"T": layer.T})
        return lambda index: model(stored | batches[index])

    times, results, _ = race({name: step_of(*each) for name, each in models.items()}, len(batches), 15, 5)
    chosen = statistics.mean(len(batch["choice"].unique()) for batch in batches)
    floor = chosen * 3 * layer.D * layer.H / speed
    print_row(layer.T, f"{chosen:.0f}", f"{floor:.1f}", *(f"{time:.1f}, {floor / time:.0%}" for time in times.values()))
    wanted = [{"y": sorted_layer(torch._grouped_mm, **batch, **weights)} for batch in batches]
    if not all(least_decibels(each, wanted) >= LEAST_DECIBELS for each in results.values()):
        raise SystemExit("fp8c is too far from bf16")


def serving() -> None:
    layer = LAYERS["Qwen3-30B"]
    blocks = f"-DD_BLOCKS={layer.D // 128}", f"-DH_BLOCKS={layer.H // 128}"
    builds = {"per channel": layer.build("served_experts.ir", "--graph=per_channel")}
    builds["per block"] = layer.build("served_experts.ir", "--graph=per_block", *blocks)
    weights, speed = random_weights(layer), streaming_bytes_per_microsecond()
    models = {name: (build.result(), checkpoint(weights, name == "per block")) for name, build in builds.items()}
    title = "Serving Qwen3-30B's layer: us, and the share of the floor's speed"
    print_heading(title, "Tokens", "Experts chosen", "Reading their weights", *models)
    for tokens in 1, 16, 256:
        serve(layer._replace(T=tokens), weights, models, speed)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=["training", "peers", "serving"])
    parser.add_argument("--layers", nargs="+", choices=LAYERS, default=list(LAYERS), help="those to train")
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    torch.manual_seed(0)
    with torch.cuda.stream(torch.cuda.Stream()):
        for part in options.parts:
            if part == "serving":
                serving()
            else:
                training(options.layers, has_peers=part == "peers")


if __name__ == "__main__":
    main()
