"""The transform of a model's configuration for torchtitan 0.4.

Its linears leave their own rank's product to one method, with the collectives around that. fp8c replaces the method.
"""

import dataclasses
import functools
from typing import Any

import torch
from torch import Tensor, nn
from torchtitan.config.transform.base import ModelConfigTransform
from torchtitan.models.common import linear as titan
from torchtitan.models.common.linear.async_linear import AsyncColumnParallelLinear, AsyncRowParallelLinear

from fp8c.classes import change_class
from fp8c.converted import Converted
from fp8c.local_experts import LocalExperts
from fp8c.one_linear import converted_linear
from fp8c.recipes import Choices
from fp8c.roles import USUALLY_WIDE
from fp8c.selection import select, warn_of_what_is_left
from fp8c.stacks import run_stacks
from fp8c.state import State, fresh
from fp8c.torchtitan.settings import Settings


class _Linear(Converted):
    weight: Tensor

    def _fresh_state(self, choices: Choices) -> State:
        return {name: fresh(shape, torch.float32, self.weight.device) for name, shape in choices.state_shapes.items()}

    def _linear(self, input: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """A weight may be several projections, [P, N, K], which count as one."""
        weight, bias = weight.flatten(0, -2), None if bias is None else bias.flatten()
        state = self.state_on(weight.device)
        return converted_linear(self._fp8c_flags, input, weight, bias, state, False, self._fp8c_origin)


class _GroupedLinear(LocalExperts):
    def _stack_names(self) -> tuple[str, ...]:
        return ("weight",)

    def _grouped_mm(self, *, input_RI: Tensor, weight_EOI: Tensor, offsets_E: Tensor) -> Tensor:
        route, stacks = {"ends": offsets_E}, {"weight": weight_EOI}
        with torch.autocast(input_RI.device.type, torch.bfloat16):  # As torchtitan's own product is.
            return run_stacks(
                self._fp8c_flags, input_RI, route, stacks, False, (), self._histories(), self._fp8c_origin
            )


def _form_of(kind: Any) -> type[Converted] | None:
    """A class that has its own product, or fuses that with a collective, has no form."""
    if issubclass(kind, titan.GroupedLinear):
        return _GroupedLinear if kind._grouped_mm is titan.GroupedLinear._grouped_mm else None
    is_async = issubclass(kind, AsyncColumnParallelLinear | AsyncRowParallelLinear)
    return _Linear if kind._linear is titan.Linear._linear and not is_async else None


@functools.cache
def _converted_class(form: type[Converted], original: type[nn.Module]) -> type[nn.Module]:
    return type(original.__name__, (form, original), {"fp8c_original": original, "__module__": __name__})


def _convert(model: nn.Module, settings: Settings) -> None:
    settings.warn_of_idle_filters(model)
    chosen = select(model, (titan.Linear,), settings.takes, USUALLY_WIDE) | settings.select(model, titan.GroupedLinear)
    choices = settings.choices()
    for name, module in chosen.items():
        kind: Any = type(module)
        form: Any = _form_of(kind)
        if form:
            change_class(module, _converted_class(form, kind))
        if isinstance(module, Converted):
            module._choose(choices, name)
    warn_of_what_is_left(model, chosen, USUALLY_WIDE)


class Transform(Settings, ModelConfigTransform):  # type: ignore[misc]
    """Has a model's linears and experts converted when the model is built."""

    def transform(self, model: Any) -> Any:
        self.choices()  # A wrong setting is refused before anything is built.
        original = type(model)

        def build(config: Any, **options: Any) -> nn.Module:
            built: nn.Module = original.build(config, **options)
            _convert(built, self)
            return built

        converting = type(original.__name__, (original,), {"build": build, "__slots__": ()})
        return converting(
            **{field.name: getattr(model, field.name) for field in dataclasses.fields(model) if field.init}
        )
