"""Additions to transformers and PEFT, which would take FP8 codes for values. Models with none see no change."""

import functools
import sys
import warnings
from typing import Any

from torch import nn

from fp8c.selection import warn_of_later_replacements
from fp8c.serving.modules import BEFORE_FREEZING, Frozen
from fp8c.serving.scales import FP8


def _warn_of_other_adapters(parent: nn.Module, name: str, child: nn.Module | None) -> None:
    if name == "base_layer" and isinstance(child, Frozen):
        package, _, method = type(parent).__module__.rpartition(".")[0].rpartition(".")
        if package == "peft.tuners" and method != "lora":
            warnings.warn(
                f"fp8c supports only LoRA on a frozen weight; wherever PEFT's {method} reads or rewrites the weight, "
                "as in merging, it takes FP8 codes for values and gives wrong results",
                stacklevel=1,
            )


@functools.cache
def _watch_adapters() -> None:
    nn.modules.module.register_module_module_registration_hook(_warn_of_other_adapters)


@functools.cache
def _watch_models(base: Any) -> None:
    """`freeze` may be given only a part of a model, and a part does not know what holds it."""
    save, first_type = base.save_pretrained, base.dtype.fget

    @functools.wraps(save)
    def save_pretrained(self: Any, *arguments: Any, **options: Any) -> Any:
        if not getattr(self, "hf_quantizer", None) and any(isinstance(each, Frozen) for each in self.modules()):
            from fp8c.serving.quantizer import save_in_fp8

            save_in_fp8([self])
        return save(self, *arguments, **options)

    def dtype(self: Any) -> Any:
        """transformers gives that of the first parameter. It casts inputs to it, and saves it in the config."""
        if (found := first_type(self)) != FP8:
            return found
        return next((module.compute_dtype for module in self.modules() if isinstance(module, Frozen)), found)

    base.save_pretrained, base.dtype = save_pretrained, property(dtype)


def _install() -> None:
    _watch_adapters()
    warn_of_later_replacements()
    if modeling := sys.modules.get("transformers.modeling_utils"):
        _watch_models(modeling.PreTrainedModel)


BEFORE_FREEZING.append(_install)
