"""What a converted module does, whichever class it had."""

import warnings
from typing import Any

import torch
from torch import Tensor, fx, nn

from fp8c.nested import on_nested_rows
from fp8c.one_linear import run_linear
from fp8c.origin import Origin
from fp8c.recipes import Choices
from fp8c.state import State, Stateful, fresh
from fp8c.weights import is_parallel, is_wrapped


class Converted(Stateful):
    fp8c_recipe: str
    _fp8c_flags: tuple[str, ...]
    _fp8c_origin: str

    def _fresh_state(self, choices: Choices) -> State:
        raise NotImplementedError

    def _choose(self, choices: Choices, name: str = "") -> None:
        self._fp8c_origin = Origin(name, {}, {}).encoded() if choices.needs_origins else ""
        self.fp8c_recipe, self._fp8c_flags = choices.recipe, choices.flags
        kept = getattr(self, "fp8c_state", {})
        self.fp8c_state = {name: kept.get(name, history) for name, history in self._fresh_state(choices).items()}


class ConvertedLinear(Converted):
    weight: Any
    bias: Any
    _transposed = False

    def _fresh_state(self, choices: Choices) -> State:
        return {name: fresh(shape, torch.float32, self.weight.device) for name, shape in choices.state_shapes.items()}

    def _unusual(self, x: Any, weight: Tensor, bias: Tensor | None) -> Any:
        """Gives the result, or None if a plain call serves after all."""
        if isinstance(x, fx.Proxy):  # The module is a leaf, as nn.Linear is.
            tracer: Any = x.tracer
            return tracer.create_proxy("call_module", tracer.path_of_module(self), (x,), {})
        if not isinstance(x, Tensor):
            raise TypeError(f"input must be a tensor, not {type(x).__name__}")
        if (is_parallel(weight) or is_parallel(x)) and not weight.is_meta:
            from fp8c.parallel.linear import parallel_linear  # Importing DTensor takes a second.

            state = self.fp8c_state and self.state_on(weight.device)
            return parallel_linear(self._fp8c_flags, x, weight, bias, state, self._transposed, self._fp8c_origin)
        if is_wrapped(weight) and not torch.compiler.is_compiling():
            warnings.warn(f"fp8c leaves a linear whose weight is a {type(weight).__name__} to that class", stacklevel=1)
        if is_wrapped(weight) or (x.is_meta and weight.is_meta):
            return nn.functional.linear(x, weight.T if self._transposed else weight, bias)
        return on_nested_rows(lambda rows: self._multiply(rows, weight, bias), x) if x.is_nested else None

    def _multiply(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        inputs = [x, weight] if bias is None else [x, weight, bias]
        state = self.fp8c_state and self.state_on(weight.device)
        return run_linear(inputs, state, self._fp8c_flags, self._transposed, self._fp8c_origin)[0]

    def forward(self, input: Tensor) -> Tensor:
        # A module's own lookup of a parameter is slow. Pruning and parametrisations take it out of this table.
        table: dict[str, Any] = self._parameters
        is_in_table = "weight" in table and "bias" in table
        weight, bias = (table["weight"], table["bias"]) if is_in_table else (self.weight, self.bias)
        is_usual = type(input) is Tensor and type(weight) is nn.Parameter and not input.is_nested and not input.is_meta
        y: Tensor | None = None if is_usual else self._unusual(input, weight, bias)
        return self._multiply(input, weight, bias) if y is None else y
