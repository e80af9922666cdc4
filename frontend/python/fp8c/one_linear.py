"""One linear as a program of its own, as converted modules and fp8c.linear run it."""

import functools
from collections.abc import Callable, Mapping, Sequence

import torch
from torch import Tensor

from fp8c.autograd import Runner, settled_once
from fp8c.compiler import Program
from fp8c.step import Step
from fp8c.tables import tables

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
def run_linear(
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
    return run_linear([x, weight] if bias is None else [x, weight, bias], state, flags, transposed, origin)[0]
