"""Runs a program or a library under autograd."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fp8c import operators
from fp8c.arguments import bind
from fp8c.compiler import Program, build
from fp8c.explain import explain
from fp8c.library import Dimensions, Library, open_library
from fp8c.tracing import one_node


class _Step(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, library: Library, origin: str, dimensions: Dimensions, state: list[Tensor], *inputs: Tensor
    ) -> Any:
        *outputs, saved = operators.forward(library.path, origin, dimensions, inputs, state)
        # State bypasses save_for_backward: a saved-tensor hook might hand back a copy, which would get the update.
        ctx.library, ctx.origin, ctx.dimensions, ctx.state = library, origin, dimensions, state
        ctx.save_for_backward(saved, *inputs)
        ctx.mark_non_differentiable(*(output for output in outputs if output.dtype.itemsize == 1))
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("fp8c has no second derivatives, so its backward cannot take create_graph=True")
        library: Library = ctx.library
        saved, *inputs = ctx.saved_tensors
        given = {f"{port.name}.grad": gradient for port, gradient in zip(library.outputs, gradients, strict=True)}
        wanted = [given[port.name].contiguous() for port in library.output_gradients]
        results = operators.backward(library.path, ctx.origin, ctx.dimensions, saved, inputs, ctx.state, wanted)
        found = {port.name: result for port, result in zip(library.input_gradients, results, strict=True)}
        pairs = [(found.get(f"{port.name}.grad"), x) for port, x in zip(library.inputs, inputs, strict=True)]
        return None, None, None, None, *(None if gradient is None else gradient.view_as(x) for gradient, x in pairs)


def _differentiated(names: Sequence[str], inputs: Sequence[Tensor]) -> list[str]:
    return [
        name for name, tensor in zip(names, inputs, strict=True) if tensor.requires_grad and torch.is_grad_enabled()
    ]


@one_node
def run_library(
    path: str, inputs: Sequence[Tensor], state: Mapping[str, Tensor], flattens: bool = False, origin: str = ""
) -> list[Tensor]:
    """With `flattens`, the leading axes of an input that the graph takes as a matrix count as one.

    Backward still keeps the input itself: under Inductor, a view would not show that it had been overwritten.
    """
    library = open_library(path)
    used_state = [state[port.name] for port in library.state]
    shaped = [
        tensor.flatten(0, -2) if flattens and tensor.dim() > len(port.extents) == 2 else tensor
        for port, tensor in zip(library.inputs, inputs, strict=True)
    ]
    dimensions = bind(library, library.inputs + library.state, [*shaped, *used_state])
    inputs = [tensor.contiguous() for tensor in inputs]
    differentiated = _differentiated([port.name for port in library.inputs], inputs)
    if not differentiated:
        return list(operators.forward(path, origin, dimensions, inputs, used_state)[:-1])
    for name in differentiated:
        if all(port.name != f"{name}.grad" for port in library.input_gradients):
            raise ValueError(f"{name} requires a gradient, but {library.name} was compiled without one for it")
    return list(_Step.apply(library, origin, dimensions, used_state, *inputs))  # type: ignore[no-untyped-call]


def training_flags(program: Program, differentiated: Sequence[str], has_state: bool) -> tuple[str, ...]:
    """With state, even a call without gradients gets a training build: only that build's forward leaves state alone."""
    if 0 < len(differentiated) < len(program.inputs):
        return (f"--train={','.join(differentiated)}",)
    return ("--train",) if differentiated or has_state else ()


@one_node
def run_program(
    fields: tuple[Any, ...],
    inputs: Sequence[Tensor],
    state: Mapping[str, Tensor],
    trains: bool = True,
    flattens: bool = False,
    origin: str = "",
) -> list[Tensor]:
    """`fields` is a Program as a plain tuple, which an FX graph can hold."""
    program = Program(*fields)
    device = [*inputs, *state.values()][0].device
    differentiated = _differentiated(program.inputs, inputs)
    flags = training_flags(program, differentiated, bool(state)) if trains else ()
    path = build(program, device, *flags)
    explain(program, device, flags, origin)
    return run_library(path, inputs, state, flattens, origin)
