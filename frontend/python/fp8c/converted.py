"""What a converted module does, whichever class it had."""

import functools
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, fx, nn

from fp8c.autograd import Runner, settled_once
from fp8c.compiler import Program
from fp8c.nested import on_nested_rows
from fp8c.origin import Origin
from fp8c.recipes import Choices
from fp8c.state import State, Stateful, fresh
from fp8c.step import Step
from fp8c.tables import tables
from fp8c.weights import is_wrapped

_NAMES = "input", "weight", "bias"


@functools.cache
def _program(
    flags: tuple[str, ...], types: tuple[str, ...], computed_in: str, features: int, outputs: int, transposed: bool
) -> Program:
    names = _NAMES[: len(types)]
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


def _sparing_the_input(
    settle: Callable[[tuple[str, ...], Sequence[Tensor]], Step],
    flags: tuple[str, ...],
    inputs: Sequence[Tensor],
    dtype: torch.dtype,
) -> Runner:
    """Under autocast, PyTorch's linear keeps a narrow copy of x, so x may change before backward. Allow that too."""
    x, *others = inputs
    if x.dtype == dtype or not torch.is_grad_enabled() or not any(tensor.requires_grad for tensor in inputs):
        return settle(flags, inputs)
    # The FP8 copy that this saves is smaller still.
    step = settle(tuple("--recompute=weights" if flag == "--recompute=all" else flag for flag in flags), inputs)
    if 0 not in step.needed:
        return step
    narrow = settle(flags, [x.to(dtype), *others])
    return lambda inputs, state: narrow([inputs[0].to(dtype), *inputs[1:]], state)


@settled_once
def _linear(
    inputs: Sequence[Tensor],
    state: Mapping[str, Tensor],
    kept: tuple[int, ...],
    flags: tuple[str, ...],
    transposed: bool,
    origin: str,
) -> Runner:
    x, weight, *_ = inputs
    outputs, features = map(int, weight.shape[::-1] if transposed else weight.shape)
    if not x.dim() or x.shape[-1] != features:
        raise ValueError(f"input must be [..., {features}], not {list(x.shape)}")
    if x.device != weight.device:
        raise ValueError(f"input is on {x.device}, but weight is on {weight.device}")
    dtype, names = computed_type(dict(zip(_NAMES, inputs, strict=False))), tables().wide_type_names
    shapes = [(*x.shape[:-1], outputs)]

    def step(flags: tuple[str, ...], inputs: Sequence[Tensor]) -> Step:
        types = tuple(names[tensor.dtype] for tensor in inputs)
        program = _program(flags, types, names[dtype], features, outputs, transposed)
        return Step(
            program, inputs, state, flattens=True, origin=origin, shapes=shapes, kept=kept, state_prefix="weight."
        )

    return _sparing_the_input(step, flags, inputs, dtype)


def converted_linear(
    flags: tuple[str, ...],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    state: Mapping[str, Tensor],
    transposed: bool,
    origin: str,
) -> Tensor:
    return _linear([x, weight] if bias is None else [x, weight, bias], state, flags, transposed, origin)[0]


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
        if is_wrapped(weight) and not torch.compiler.is_compiling():
            warnings.warn(f"fp8c leaves a linear whose weight is a {type(weight).__name__} to that class", stacklevel=1)
        if is_wrapped(weight) or (x.is_meta and weight.is_meta):
            return nn.functional.linear(x, weight.T if self._transposed else weight, bias)
        return on_nested_rows(lambda rows: self._multiply(rows, weight, bias), x) if x.is_nested else None

    def _multiply(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        inputs = [x, weight] if bias is None else [x, weight, bias]
        state = self.fp8c_state and self.state_on(weight.device)
        return _linear(inputs, state, self._fp8c_flags, self._transposed, self._fp8c_origin)[0]

    def forward(self, input: Tensor) -> Tensor:
        # A module's own lookup of a parameter is slow. Pruning and parametrisations take it out of this table.
        table: dict[str, Any] = self._parameters
        is_in_table = "weight" in table and "bias" in table
        weight, bias = (table["weight"], table["bias"]) if is_in_table else (self.weight, self.bias)
        is_usual = type(input) is Tensor and type(weight) is nn.Parameter and not input.is_nested and not input.is_meta
        y: Tensor | None = None if is_usual else self._unusual(input, weight, bias)
        return self._multiply(input, weight, bias) if y is None else y
