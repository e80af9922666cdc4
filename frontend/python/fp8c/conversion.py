"""Turns a model's linear modules into FP8 ones, in place. Pickled models name Linear by this module."""

import sys
import warnings
from collections.abc import Sequence
from typing import Any, TypeVar

from torch import nn

from fp8c.converted import Converted
from fp8c.recipes import Choices, Filter

Model = TypeVar("Model", bound=nn.Module)


class Linear(Converted, nn.Linear):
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
) -> Model:
    """Converts each nn.Linear and Hugging Face Conv1D for which `filter(name, weight)` holds, and returns the model.

    The modules stay the same objects, with the same parameters and hooks.
    """
    choices, classes = Choices(recipe, recompute, flags), replacements()
    linears: dict[str, Any] = {name: each for name, each in model.named_modules() if isinstance(each, tuple(classes))}
    chosen = {name: module for name, module in linears.items() if not filter or filter(name, module.weight)}
    left = []
    for name, module in chosen.items():
        if type(module) in classes and "forward" not in vars(module):
            module.__class__ = classes[type(module)]
        if isinstance(module, Converted):
            module._choose(choices, name)
        else:
            left.append(f"{name} ({type(module).__name__})")
    if left:
        warnings.warn(
            f"fp8c left these unconverted, as they may not compute a plain linear: {', '.join(left)}", stacklevel=2
        )
    elif not chosen:
        warnings.warn("fp8c found no linear to convert", stacklevel=2)
    return model
