"""The other entrants: bf16 and torchao, each under torch.compile."""

import copy
import functools
from typing import Any

import torch
from cases import Case, Tensors, torch_step
from race import Step

SETTINGS: dict[str, Any] = {"default": {}, "autotuned": {"coordinate_descent_tuning": True}}


@functools.cache
def torchao_config(recipe: str) -> Any:
    from torchao import float8  # Late, so that the caller can choose a version.

    if recipe != "delayed":
        return float8.Float8LinearConfig.from_recipe_name(recipe)
    float8._prototype_register_float8_delayed_scaling_inductor_passes()
    # One config each: a shared one would give the gradient the input's type.
    casts = {
        f"cast_config_{role}": float8.CastConfig(scaling_type=float8.ScalingType.DELAYED)
        for role in ("input", "weight", "grad_output")
    }
    return float8.Float8LinearConfig(**casts)


def compiled_step(
    case: Case, layers: Any, recipe: str | None, batches: list[Tensors], setting: str = "default"
) -> Step:
    """The peer's history update is left out of its time; fp8c's is in."""
    from torchao import float8

    layers = copy.deepcopy(layers)
    if recipe:
        float8.convert_to_float8_training(layers, config=torchao_config(recipe))
    step = torch_step(torch.compile(case.forward, dynamic=False, options=SETTINGS[setting]), layers, batches)
    step(0)
    if recipe == "delayed":
        float8.sync_float8_amax_and_scale_history(layers)
        step(0)  # A history that is no longer fresh may compile again.
    return step


def autotune_under(lock: Any) -> None:
    """Processes compile side by side, but a timing needs the GPU to itself."""
    from torch._inductor.runtime.benchmarking import benchmarker

    measure = benchmarker.benchmark_gpu

    def measure_alone(*arguments: Any, **options: Any) -> Any:
        with lock:
            return measure(*arguments, **options)

    setattr(benchmarker, "benchmark_gpu", measure_alone)  # noqa: B010
