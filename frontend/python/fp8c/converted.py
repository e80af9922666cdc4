"""What a converted module does, whichever class it had."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor

from fp8c.autograd import run_program
from fp8c.compiler import Program
from fp8c.origin import Origin
from fp8c.recipes import Choices
from fp8c.state import State, Stateful, fresh
from fp8c.tables import tables
from fp8c.tracing import one_node


@functools.cache
def _program(
    flags: tuple[str, ...], types: tuple[str, ...], computed_in: str, features: int, outputs: int, transposed: bool
) -> Program:
    names = ("input", "weight", "bias")[: len(types)]
    shapes = f"M, {features}", f"{features}, {outputs}" if transposed else f"{outputs}, {features}", str(outputs)
    inputs = ", ".join(f"{name}: {dtype}[{shape}]" for name, dtype, shape in zip(names, types, shapes, strict=False))
    arguments = ", ".join([f"cast(input, {computed_in})", "transpose(weight)" if transposed else "weight", *names[2:]])
    return Program("linear.ir", f"graph layer({inputs}) {{\n  y = linear({arguments})\n  return y\n}}\n", flags, names)


def computed_type(tensors: Mapping[str, Tensor]) -> torch.dtype:
    device_type, dtype = tensors["input"].device.type, tensors["input"].dtype
    for name, tensor in tensors.items():
        if tensor.dtype not in tables().wide_type_names:
            raise TypeError(f"{name} must be float32, float16 or bfloat16, not {tensor.dtype}")
        if tensor.dtype != dtype and not torch.is_autocast_enabled(device_type):
            raise TypeError(f"input is {dtype} but {name} is {tensor.dtype}; mixing them needs autocast")
    return torch.get_autocast_dtype(device_type) if torch.is_autocast_enabled(device_type) else dtype


@one_node
def converted_linear(
    flags: tuple[str, ...],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    state: Mapping[str, Tensor],
    transposed: bool,
    origin: str,
) -> Tensor:
    tensors = {"input": x, "weight": weight} | ({} if bias is None else {"bias": bias})
    outputs, features = map(int, weight.shape[::-1] if transposed else weight.shape)
    if not x.dim() or x.shape[-1] != features:
        raise ValueError(f"input must be [..., {features}], not {list(x.shape)}")
    if x.device != weight.device:
        raise ValueError(f"input is on {x.device}, but weight is on {weight.device}")
    computed_in = tables().wide_type_names[computed_type(tensors)]
    types = tuple(tables().wide_type_names[tensor.dtype] for tensor in tensors.values())
    program = _program(flags, types, computed_in, features, outputs, transposed)
    tensors["input"] = x if x.dim() > 1 else x.unsqueeze(0)
    named_state = {f"weight.{name}": history for name, history in state.items()}
    (y,) = run_program(tuple(program), list(tensors.values()), named_state, flattens=True, origin=origin)
    return y.view(*x.shape[:-1], outputs)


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

    def forward(self, input: Tensor) -> Tensor:
        if not isinstance(input, Tensor):
            raise TypeError(f"input must be a tensor, not {type(input).__name__}")
        state = self.state_on(self.weight.device)
        return converted_linear(
            self._fp8c_flags, input, self.weight, self.bias, state, self._transposed, self._fp8c_origin
        )
