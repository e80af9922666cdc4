"""Turns a model's linears and experts into FP8 ones, in place. Pickled models name Linear by this module."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any, TypeVar

from torch import nn

from fp8c.classes import change_class, has_own_forward, plain_class
from fp8c.converted import Converted, ConvertedLinear
from fp8c.experts import are_known_experts, converted_class
from fp8c.layer import Layer
from fp8c.recipes import Choices, Filter
from fp8c.roles import USUALLY_WIDE, checked_roles
from fp8c.selection import select, warn_of_later_replacements, warn_of_uncalled_modules, warn_of_what_is_left
from fp8c.state import Stateful

Model = TypeVar("Model", bound=nn.Module)


class Linear(ConvertedLinear, nn.Linear):
    """An nn.Linear whose GEMMs are in FP8."""

    def __init__(
        self,
        *arguments: Any,
        recipe: str = "rowwise",
        recompute: str = "all",
        flags: Sequence[str] = (),
        **options: Any,
    ) -> None:
        super().__init__(*arguments, **options)
        self._choose(Choices(recipe, recompute, flags))

    def extra_repr(self) -> str:
        return f"{super().extra_repr()}, recipe={self.fp8c_recipe}"


def replacements() -> dict[type[nn.Module], type[Converted]]:
    """A model can hold a Conv1D only if transformers is imported, so fp8c never imports it first."""
    if "transformers.pytorch_utils" not in sys.modules:
        return {nn.Linear: Linear}
    from fp8c import conv1d

    return {nn.Linear: Linear, conv1d.Original: conv1d.Conv1D}


def settle_fast_paths(model: nn.Module) -> None:
    """In inference, PyTorch's encoder layer reads its linears' weights itself, unless its activation is unusual."""
    for layer in model.modules():
        if isinstance(layer, nn.TransformerEncoderLayer):
            activation = vars(layer).pop("_activation_before_fp8", layer.activation_relu_or_gelu)
            if isinstance(layer.linear1, Converted) or isinstance(layer.linear2, Converted):
                vars(layer)["_activation_before_fp8"], activation = activation, 0
            layer.activation_relu_or_gelu = activation


def convert(
    model: Model,
    recipe: str = "rowwise",
    *,
    filter: Filter | None = None,
    recompute: str = "all",
    flags: Sequence[str] = (),
    keep_wide: Sequence[str] = USUALLY_WIDE,
    fp8_gather: bool = False,
) -> Model:
    """Converts each nn.Linear, and Hugging Face's Conv1D and experts, and returns the model.

    It leaves those for which `filter(name, weight)` fails, and those whose role is in `keep_wide`. The modules stay the
    same objects, with the same parameters and hooks. With `fp8_gather`, FSDP2 gathers their weights in FP8.
    """
    choices, classes, roles = Choices(recipe, recompute, flags), replacements(), checked_roles(keep_wide)
    if fp8_gather:
        from fp8c.parallel import gathering  # Importing DTensor takes a second.

        gathering.check_can_gather(model, recipe)
    chosen = select(model, tuple(classes), filter, roles)
    for name, module in chosen.items():
        kind = plain_class(module)
        if not isinstance(module, Converted) and has_own_forward(module):
            change_class(module, converted_class(kind) if are_known_experts(module) else classes.get(kind, kind))
        if isinstance(module, Converted):
            module._choose(choices, name)
    if fp8_gather:
        gathering.gather_in_fp8(model, {name: each for name, each in chosen.items() if isinstance(each, Converted)})
    settle_fast_paths(model)
    warn_of_uncalled_modules(model, chosen)
    warn_of_what_is_left(model, chosen, roles)
    warn_of_later_replacements()
    return model


def revert(model: Model) -> Model:
    """Gives converted modules their own classes back, with the same parameters and hooks, and returns the model."""
    originals: dict[type, type] = {converted: original for original, converted in replacements().items()}
    left = []
    for name, module in model.named_modules():
        if "_fp8c_hooks" in vars(module):
            from fp8c.parallel.gathering import gather_wide

            gather_wide(module)
        kind = plain_class(module)
        if original := originals.get(kind) or vars(kind).get("fp8c_original"):
            change_class(module, original)
        elif isinstance(module, Stateful) and not isinstance(module, Layer):
            left.append(f"{name} ({kind.__name__})")
            continue
        if not isinstance(module, Layer):
            for attribute in [each for each in vars(module) if each.startswith(("fp8c_", "_fp8c_"))]:
                delattr(module, attribute)
    settle_fast_paths(model)
    if left:
        warnings.warn(
            f"fp8c cannot revert these, as convert did not make them or FSDP2 wraps them: {', '.join(left)}",
            stacklevel=2,
        )
    return model
