"""fp8c.freeze."""

import sys
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import nn

from fp8c.borrowing import borrowed_weights
from fp8c.conversion import Model, replacements, settle_fast_paths
from fp8c.converted import Converted
from fp8c.recipes import Filter
from fp8c.roles import USUALLY_WIDE, checked_roles
from fp8c.selection import select, warn_of_what_is_left
from fp8c.serving.modules import Frozen, as_rows, can_freeze, freeze_module, weight_names
from fp8c.serving.scales import GRANULARITIES, cast_unscaled, quantise
from fp8c.tables import tables

_HEADS = "score", "classifier", "qa_outputs"
_LEAST_UNSCALED_DECIBELS = 25.5  # One bit less than a scale gives.


def _transformers_models(model: nn.Module) -> list[Any]:
    """Outermost first. There can be some only if transformers is imported."""
    modeling = sys.modules.get("transformers.modeling_utils")
    return [module for module in model.modules() if modeling and isinstance(module, modeling.PreTrainedModel)]


def _heads(model: nn.Module) -> set[nn.Module]:
    found = (
        head
        for each in _transformers_models(model)
        for head in (each.get_output_embeddings(), *(getattr(each, name, None) for name in _HEADS))
    )
    return {part for head in found if isinstance(head, nn.Module) for part in head.modules()}


def _obstacle_from_conversion(module: nn.Module) -> str | None:
    if isinstance(module, Converted) and not isinstance(module, Frozen) and not can_freeze(module):
        return "it is sharded, pruned or set to gather FP8, so it stays converted"
    return None


def warn_of_wide_weights(reasons: Mapping[str, str]) -> None:
    """Call it from the public function. `reasons` goes by module."""
    for reason in dict.fromkeys(reasons.values()):
        first, *others = (name for name in reasons if reasons[name] == reason)
        warnings.warn(f"fp8c keeps {first}{f' and {len(others)} more' * bool(others)} wide: {reason}", stacklevel=3)


def _check_weights(name: str, module: nn.Module) -> None:
    for key in weight_names(module):
        weight, where = getattr(module, key), f"{name}.{key}".lstrip(".")
        if weight.dtype not in tables().wide_type_names:
            raise TypeError(f"{where} must be float32, float16 or bfloat16, not {weight.dtype}")
        if weight.is_meta or not weight.numel():
            raise ValueError(
                f"{where} has no values to freeze: it is {'on the meta device' if weight.is_meta else 'empty'}"
            )
        if not all(bound.isfinite() for bound in weight.aminmax()):
            raise ValueError(f"{where} holds a NaN or an infinity")


def _freeze(module: nn.Module, granularity: str) -> None:
    weights = {name: as_rows(module, getattr(module, name).detach()) for name in weight_names(module)}
    dtype = next(iter(weights.values())).dtype
    # These can be saved only with no scale.
    if type(module).__name__ == "GptOssExperts":
        unscaled = {name: cast_unscaled(weight, _LEAST_UNSCALED_DECIBELS) for name, weight in weights.items()}
        if all(unscaled.values()):
            freeze_module(module, {name: each for name, each in unscaled.items() if each}, "channel", dtype)
            return
    projections = {"gate_up_proj": 2 if getattr(module, "is_concatenated", True) else 1}
    quantised = {name: quantise(weight, granularity, projections.get(name, 1)) for name, weight in weights.items()}
    freeze_module(module, quantised, granularity, dtype)


def freeze(
    model: Model, scales: str = "channel", *, filter: Filter | None = None, keep_wide: Sequence[str] = USUALLY_WIDE
) -> Model:
    """Replaces the weights of the model's linears and experts with FP8 ones, in place, and returns the model.

    `scales` is "channel", "tensor" or "block". `filter` and `keep_wide` are as for `convert`. With no filter, the head
    of a transformers model stays wide.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a module, not {type(model).__name__}")
    if scales not in GRANULARITIES:
        raise ValueError(f"scales must be one of {', '.join(GRANULARITIES)}, not {scales!r}")
    roles, heads = checked_roles(keep_wide), set() if filter else _heads(model)
    chosen = select(model, tuple(replacements()), filter, roles)
    borrowed = borrowed_weights(model)
    left = {
        name: "it is a head" if module in heads else borrowed.get(module) or _obstacle_from_conversion(module)
        for name, module in chosen.items()
    }
    taken = {name: module for name, module in chosen.items() if not left[name] and can_freeze(module)}
    for name, module in taken.items():
        _check_weights(name, module)
    if any(isinstance(module, Frozen) and module.fp8c_scales != scales for module in chosen.values()):
        warnings.warn("fp8c leaves the scales of modules that are already frozen as they are", stacklevel=2)
    with torch.inference_mode(False):
        for module in taken.values():
            _freeze(module, scales)
    reasons = {name: reason for name, reason in left.items() if reason}
    for name, reason in reasons.items():
        vars(chosen[name])["fp8c_left"] = reason
    settle_fast_paths(model)
    warn_of_wide_weights({name: reason for name, reason in reasons.items() if chosen[name] not in heads})
    warn_of_what_is_left(model, {name: module for name, module in chosen.items() if not left[name]}, roles)
    if models := _transformers_models(model):
        from fp8c.serving.quantizer import save_in_fp8

        save_in_fp8(models)
    return model
