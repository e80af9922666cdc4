"""Races a training step, forward + backward, against torchao under torch.compile and against bf16.

python tests/bench/training.py [CASE...]     (needs a GPU, PyTorch, torchao and build/fp8c)

It races the recipes that the installed torchao has. Delayed scaling needs torchao 0.9, the last release with it.
"""

import copy
import sys
from typing import Any

import torch
import torchao
import torchao.float8 as float8
from cases import (
    CASES,
    SETS,
    Case,
    Tensors,
    compile_case,
    fp8c_step,
    least_decibels,
    print_heading,
    print_row,
    random_batches,
    torch_layers,
    torch_step,
    tuning_flag,
)
from library import Library
from race import Step, race

TOLERATED_DECIBELS = 1.0  # fp8c may be this much further from bf16 than torchao is.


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


def compiled_step(case: Case, layers: Any, config: Any, batches: list[Tensors]) -> Step:
    """The peer's history update is left out of its time; fp8c's is in."""
    layers = copy.deepcopy(layers)
    if config:
        float8.convert_to_float8_training(layers, config=config)
    step = torch_step(torch.compile(case.forward, dynamic=False), layers, batches)
    step(0)
    if config and hasattr(float8, "sync_float8_amax_and_scale_history"):
        float8.sync_float8_amax_and_scale_history(layers)
    return step


def peak_megabytes(step: Step, held_bytes: int = 0) -> float:
    step(0)
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    step(0)
    return float(torch.cuda.max_memory_allocated() - before + held_bytes) / 1e6


def measure(name: str, case: Case, configs: dict[str, Any]) -> None:
    torch.compiler.reset()
    layers = torch_layers(case)
    batches = random_batches(case, layers)
    steps, memory = {"bf16": compiled_step(case, layers, None, batches)}, {}
    for recipe, config in configs.items():
        steps[f"torchao {recipe}"] = compiled_step(case, layers, config, batches)
        library = compile_case(case, f"--recipe={recipe}")
        tuned = compile_case(case, f"--recipe={recipe}", tuning_flag(case, library))
        models = {
            who: Library(path, {"M": case.tokens})
            for who, path in (("fp8c", library), ("tuned", tuned), ("gemms", library))
        }
        steps |= {f"{who} {recipe}": fp8c_step(model, layers, batches) for who, model in models.items()}
        steps[f"gemms {recipe}"](0)
        models["gemms"].only_gemms = True
        held = models["fp8c"].workspace.numel() + models["fp8c"].saved.numel()
        memory[recipe] = (
            f"{peak_megabytes(steps[f'torchao {recipe}']):.0f}, {peak_megabytes(steps[f'fp8c {recipe}'], held):.0f}"
        )
    times, results, spreads = race(steps, SETS)
    for recipe in configs:
        entrants = [f"{who} {recipe}" for who in ("torchao", "fp8c", "tuned")]
        theirs, *ours = (least_decibels(results[entrant], results["bf16"]) for entrant in entrants)
        if not all(decibels >= theirs - TOLERATED_DECIBELS for decibels in ours):
            raise SystemExit(f"{name}, {recipe}: fp8c is {ours} dB from bf16, and torchao {theirs:.1f}")
        peer, plain, best = (times[entrant] for entrant in entrants)
        spread = f"{max(spreads[entrant] for entrant in entrants):.1%}"
        print_row(
            name,
            recipe,
            times["bf16"],
            peer,
            plain,
            best,
            times[f"gemms {recipe}"],
            f"{peer / plain:.2f}, {peer / best:.2f}",
            spread,
            memory[recipe],
        )


def main() -> None:
    title = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, torchao {torchao.__version__}"
    print_heading(
        title,
        "Work",
        "Recipe",
        "bf16",
        "torchao",
        "fp8c",
        "Tuned",
        "GEMMs",
        "Speed-up: plain, tuned",
        "Spread",
        "Peak MB: torchao, fp8c",
    )
    configs = peer_configs()
    # Autograd ties a weight to the stream of its first use, and a CUDA graph cannot involve the default stream.
    with torch.cuda.stream(torch.cuda.Stream()):
        for name in sys.argv[1:] or CASES:
            measure(name, CASES[name], configs)
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
