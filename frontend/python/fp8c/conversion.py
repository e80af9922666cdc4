"""Turns a model's linears and experts into FP8 ones, in place. Pickled models name Linear by this module."""

import sys
from collections.abc import Sequence
from typing import Any, TypeVar

from torch import nn

from fp8c.converted import Converted, ConvertedLinear
from fp8c.experts import are_known_experts, converted_class
from fp8c.recipes import Choices, Filter
from fp8c.roles import USUALLY_WIDE, checked_roles
from fp8c.selection import select, warn_of_what_is_left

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


def convert(
    model: Model,
    recipe: str = "rowwise",
    *,
    filter: Filter | None = None,
    recompute: str = "all",
    flags: Sequence[str] = (),
    keep_wide: Sequence[str] = USUALLY_WIDE,
) -> Model:
    """Converts each nn.Linear, and Hugging Face's Conv1D and experts, and returns the model.

    It leaves those for which `filter(name, weight)` fails, and those whose role is in `keep_wide`. The modules stay the
    same objects, with the same parameters and hooks.
    """
    choices, classes, roles = Choices(recipe, recompute, flags), replacements(), checked_roles(keep_wide)
    chosen = select(model, tuple(classes), filter, roles)
    for name, module in chosen.items():
        if not isinstance(module, Converted) and "forward" not in vars(module):
            kind = type(module)
            module.__class__ = converted_class(kind) if are_known_experts(module) else classes.get(kind, kind)
        if isinstance(module, Converted):
            module._choose(choices, name)
    warn_of_what_is_left(model, chosen, roles)
    return model
