"""The operator that stands for a program in an exported model.

It holds the program's source, not a library's path, so the model runs on other machines, and has gradients.
"""

import json
from typing import Any

import torch
from torch import Tensor

from fp8c.compiler import Program
from fp8c.step import Step


def _run(request: str, inputs: list[Tensor], state: list[Tensor]) -> list[Tensor]:
    code, options, state_names = json.loads(request)
    if not isinstance(code, str):
        file_name, source, flags, names = code
        code = Program(file_name, source, tuple(flags), tuple(names))
    step = Step(code, inputs, dict(zip(state_names, state, strict=True)), **options)
    return step.through_operators(inputs, state)


def _without_gradients(request: str, inputs: list[Tensor], state: list[Tensor]) -> list[Tensor]:
    with torch.no_grad():
        return _run(request, inputs, state)


def _keep(ctx: Any, inputs: tuple[str, list[Tensor], list[Tensor]], output: list[Tensor]) -> None:
    ctx.request, tensors, ctx.state = inputs
    ctx.save_for_backward(*tensors)


def _backward(ctx: Any, gradients: list[Tensor]) -> Any:
    """Forward runs again, in the build that saves what these gradients need."""
    if torch.is_grad_enabled():
        raise RuntimeError("fp8c has no second derivatives, so its backward cannot take create_graph=True")
    inputs = [x.detach().requires_grad_(x.requires_grad) for x in ctx.saved_tensors]
    with torch.enable_grad():
        pairs = [pair for pair in zip(_run(ctx.request, inputs, ctx.state), gradients, strict=True) if pair[0].grad_fn]
    outputs, seeds = zip(*pairs, strict=True)
    found = iter(torch.autograd.grad(outputs, [x for x in inputs if x.requires_grad], seeds))
    return None, [next(found) if x.requires_grad else None for x in inputs], [None] * len(ctx.state)


_exported = torch.library.custom_op("fp8c::exported", _without_gradients, mutates_args=())
_exported.register_fake(_without_gradients)
_exported.register_autograd(_backward, setup_context=_keep)
