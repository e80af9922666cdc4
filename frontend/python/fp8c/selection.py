"""Chooses the modules of a model that go into FP8, and warns of what stays wide against the user's wish."""

import functools
import warnings
from collections.abc import Collection, Mapping
from typing import Any

from torch import nn

from fp8c.borrowing import UNCALLED, uncalled_modules
from fp8c.converted import Converted
from fp8c.experts import are_known_experts, stack_names
from fp8c.recipes import Filter
from fp8c.roles import FILTERED, KEPT_WIDE, role_of, says_expert
from fp8c.state import Stateful
from fp8c.weights import first_matrix, least_large_size, multiplying_weights


def _reason_to_leave(model: nn.Module, name: str, filter: Filter | None, keep_wide: Collection[str]) -> str | None:
    module: Any = model.get_submodule(name)
    if are_known_experts(module):
        role: str | None = "experts"
        weights = [getattr(module, stack) for stack in stack_names(module)]
    else:
        role = role_of(model, name, module.out_features if isinstance(module, nn.Linear) else module.nf)
        weights = [module.weight]
    if filter and not all(filter(name, first_matrix(weight)) for weight in weights):
        return FILTERED
    return KEPT_WIDE[role] if role and role in keep_wide else None


def select(
    model: nn.Module, linears: tuple[type[nn.Module], ...], filter: Filter | None, keep_wide: Collection[str]
) -> dict[str, nn.Module]:
    """The linears and experts that the user wants in FP8. The others get `fp8c_left`, with the reason."""
    found = {name: each for name, each in model.named_modules() if isinstance(each, linears) or are_known_experts(each)}
    reasons = {name: _reason_to_leave(model, name, filter, keep_wide) for name in found}
    for name, module in found.items():
        vars(module).pop("fp8c_left", None)
        if reasons[name] and not isinstance(module, Stateful):
            vars(module)["fp8c_left"] = reasons[name]
    return {name: module for name, module in found.items() if not reasons[name]}


def _overlooked_weights(model: nn.Module, chosen: Collection[str], keep_wide: Collection[str]) -> list[str]:
    in_fp8 = (module for module in model.modules() if isinstance(module, Stateful))
    least = least_large_size([weight.numel() for module in in_fp8 for weight in multiplying_weights(module).values()])
    overlooked = []
    for name, module in model.named_modules():
        if name in chosen or isinstance(module, Stateful) or hasattr(module, "fp8c_left"):
            continue
        has_experts = says_expert(name, type(module).__name__)
        names = [
            weight_name
            for weight_name, weight in multiplying_weights(module).items()
            if (weight.numel() >= least or (has_experts and weight.dim() == 3))
            and ("experts" if has_experts else role_of(model, name, len(weight))) not in keep_wide
        ]
        overlooked += [f"{name} ({type(module).__name__}: {', '.join(names)})".lstrip()] if names else []
    return overlooked


def warn_of_uncalled_modules(model: nn.Module, chosen: Mapping[str, nn.Module]) -> None:
    """Call it from the public function. They are converted all the same, so that their histories keep their keys."""
    uncalled = uncalled_modules(model)
    names = [name for name, module in chosen.items() if module in uncalled and isinstance(module, Stateful)]
    for name in names:
        vars(chosen[name])["fp8c_left"] = UNCALLED
    if names:
        warnings.warn(
            f"fp8c cannot run these in FP8, as the model only reads their weights: {', '.join(names)}", stacklevel=3
        )


def warn_of_what_is_left(model: nn.Module, chosen: Mapping[str, nn.Module], keep_wide: Collection[str]) -> None:
    """Call it from the public function, once that has changed the chosen modules that it can."""
    left = [f"{name} ({type(module).__name__})" for name, module in chosen.items() if not isinstance(module, Stateful)]
    if left:
        warnings.warn(
            f"fp8c left these unconverted, as they may not compute a plain linear: {', '.join(left)}", stacklevel=3
        )
    elif not chosen:
        warnings.warn("fp8c found no linear to convert", stacklevel=3)
    if overlooked := _overlooked_weights(model, chosen, keep_wide):
        warnings.warn(
            f"fp8c left these weights wide, as it does not know how their modules use them: {', '.join(overlooked)}",
            stacklevel=3,
        )


def _warn_of_a_wide_successor(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if type(child) is nn.Linear and isinstance(parent._modules.get(name), Converted):
        warnings.warn(
            f"{type(parent).__name__}.{name} ran in FP8, but the linear that replaces it is wide; "
            "call fp8c after changing the model, as by resize_token_embeddings",
            stacklevel=3,
        )


@functools.cache
def warn_of_later_replacements() -> None:
    nn.modules.module.register_module_module_registration_hook(_warn_of_a_wide_successor)
