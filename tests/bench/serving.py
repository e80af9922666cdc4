"""Races Llama 3 8B's feed-forward block on FP8 weights, and its blockwise training step, against torch.compile.

python tests/bench/serving.py     (needs a GPU, PyTorch, torchao and build/fp8c)
"""

import copy
import pathlib
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import peer
import torch
from cases import (
    CASES,
    ROOT,
    SETS,
    Tensors,
    compile_case,
    compile_model,
    fp8c_step,
    least_decibels,
    print_heading,
    print_row,
    quantised,
    random_batches,
    torch_layers,
    weights_of,
)
from library import Library
from race import Step, race, streaming_bytes_per_microsecond
from torchao.quantization import Float8DynamicActivationFloat8WeightConfig, PerRow, quantize_

FFN = CASES["ffn"]
TOKENS = 1, 16, 64, 8192
BUILDS = {
    "per channel": ["--graph=per_channel"],
    "per block": ["--graph=per_block", "-DD_BLOCKS=32", "-DH_BLOCKS=112"],
}
BUILDS |= {f"{name}, cuBLASLt": [*flags, "-fno-generate-gemm"] for name, flags in BUILDS.items()}
TOLERATED_DECIBELS = 1.0  # fp8c may be this much further from bf16 than torchao is.
LEAST_TRAINING_DECIBELS = 23  # FP8's roundings alone leave 23.6.


def checkpoint(layers: Any, by_blocks: bool) -> Tensors:
    tensors = {"post_attention_layernorm.weight": layers.norm}
    for name, linear in ("gate", layers.w1), ("up", layers.w3), ("down", layers.w2):
        weight = f"mlp.{name}_proj.weight"
        scale, patch = ("scale_inv", (128, 128)) if by_blocks else ("scale", (1, linear.in_features))
        tensors[weight], tensors[f"{weight}_{scale}"] = quantised(linear.weight, *patch)
    return tensors


def served(path: pathlib.Path, checkpoints: list[Tensors], xs: list[torch.Tensor]) -> Step:
    models = [Library(path, {"M": len(x)}) for x in xs]
    return lambda index: models[index](checkpoints[index] | {"x": xs[index]})


def compiled(blocks: list[Any], xs: list[torch.Tensor], setting: str) -> Step:
    forward = torch.compile(FFN.forward, dynamic=False, fullgraph=True, options=peer.SETTINGS[setting])
    return lambda index: {"y": forward(blocks[index], xs[index])}


def without_residual(results: list[Any], xs: list[torch.Tensor]) -> list[Tensors]:
    """The residual would hide the error."""
    return [{"y": result["y"].float() - x} for result, x in zip(results, xs, strict=True)]


@torch.no_grad()
def serving(libraries: Mapping[str, pathlib.Path]) -> None:
    wide = [torch_layers(FFN) for _ in range(SETS)]
    theirs = copy.deepcopy(wide)
    for block in theirs:
        quantize_(block, Float8DynamicActivationFloat8WeightConfig(granularity=PerRow(), set_inductor_config=False))
    checkpoints = {name: [checkpoint(block, "per block" in name) for block in wide] for name in BUILDS}
    floor = sum(tensor.nbytes for tensor in checkpoints["per channel"][0].values()) / streaming_bytes_per_microsecond()
    title = f"Serving, in us. Reading the weights takes {floor:.0f}"
    print_heading(title, "Tokens", "bf16", "torchao", *BUILDS, "Over bf16", "Over torchao", "Spread")
    for tokens in TOKENS:
        torch.compiler.reset()
        xs = [torch.randn(tokens, FFN.sizes["D"], device="cuda", dtype=torch.bfloat16) for _ in range(SETS)]
        steps = {"bf16": compiled(wide, xs, "default"), "torchao": compiled(theirs, xs, "autotuned")}
        steps |= {name: served(libraries[name], checkpoints[name], xs) for name in BUILDS}
        times, results, spreads = race(steps, SETS, sustain_milliseconds=100 if tokens > 1024 else 2)
        ratios = [f"{times[other] / times['per channel']:.2f}" for other in ("bf16", "torchao")]
        print_row(tokens, *(f"{time:.1f}" for time in times.values()), *ratios, f"{max(spreads.values()):.1%}")
        wanted = without_residual(results["bf16"], xs)
        decibels = {name: least_decibels(without_residual(results[name], xs), wanted) for name in steps}
        if not all(decibels[name] >= decibels["torchao"] - TOLERATED_DECIBELS for name in BUILDS):
            raise SystemExit(f"fp8c is too far from bf16: {decibels}")


def training(path: pathlib.Path) -> None:
    layers = torch_layers(FFN)
    batches = random_batches(FFN, layers)
    model = Library(path, {"M": FFN.tokens})
    launches = model.launches(batches[0] | weights_of(layers))
    floor = sum(moved for kind, moved in launches if kind != "gemm") / streaming_bytes_per_microsecond()
    steps = {"bf16": peer.compiled_step(FFN, layers, None, batches), "blockwise": fp8c_step(model, layers, batches)}
    times, results, spreads = race(steps, SETS)
    decibels = least_decibels(results["blockwise"], results["bf16"])
    print_heading("Training, in us", "bf16", "blockwise", "Speed-up", "Spread", "dB from bf16", "Floor outside GEMMs")
    speed_up = f"{times['bf16'] / times['blockwise']:.2f}"
    print_row(*times.values(), speed_up, f"{max(spreads.values()):.1%}", f"{decibels:.1f}", floor)
    if not decibels >= LEAST_TRAINING_DECIBELS:
        raise SystemExit("blockwise is too far from bf16")


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    sizes = [f"-D{name}={size}" for name, size in FFN.sizes.items()]
    with ThreadPoolExecutor() as pool:
        step = pool.submit(compile_case, FFN, "--recipe=blockwise")
        paths = pool.map(lambda flags: compile_model(ROOT / "examples/served_ffn.ir", sizes + flags), BUILDS.values())
    with torch.cuda.stream(torch.cuda.Stream()):
        training(step.result())
        serving(dict(zip(BUILDS, paths, strict=True)))


if __name__ == "__main__":
    main()
