"""A library's entry points as PyTorch operators, so that torch.compile can trace them.

They write state without declaring it. A declared write would fail autograd's version check when two forward passes come
before their backward passes.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from fp8c.abi import Entry
from fp8c.launch import dense, launch_of
from fp8c.library import Dimensions, open_library


def _forward(path: str, origin: str, dimensions: Dimensions, inputs: list[Tensor], state: list[Tensor]) -> list[Tensor]:
    given = dense(inputs) + state
    launch = launch_of(open_library(path), Entry.FORWARD, tuple(dimensions), given[0].device)
    saved = launch.new_saved()
    return [*launch(given, saved, origin), saved]


def _forward_results(
    path: str, origin: str, dimensions: Dimensions, inputs: list[Tensor], state: list[Tensor]
) -> list[Tensor]:
    library, device = open_library(path), [*inputs, *state][0].device
    saved = torch.empty(library.saved_bytes(dimensions), dtype=torch.uint8, device=device)
    return [*(port.allocate(dimensions, device) for port in library.outputs), saved]


def _backward(
    path: str,
    origin: str,
    dimensions: Dimensions,
    saved: Tensor,
    inputs: list[Tensor],
    state: list[Tensor],
    gradients: list[Tensor],
) -> list[Tensor]:
    """`inputs` has only those that backward needs."""
    launch = launch_of(open_library(path), Entry.BACKWARD, tuple(dimensions), saved.device)
    return launch(dense(inputs) + state + dense(gradients), saved, origin)


def _backward_results(
    path: str, origin: str, dimensions: Dimensions, saved: Tensor, *_: Sequence[Tensor]
) -> list[Tensor]:
    return [port.allocate(dimensions, saved.device) for port in open_library(path).input_gradients]


_operators = torch.library.Library("fp8c", "DEF")
_operators.define("forward(str path, str origin, SymInt[] dimensions, Tensor[] inputs, Tensor[] state) -> Tensor[]")
_operators.define(
    "backward(str path, str origin, SymInt[] dimensions, Tensor saved, Tensor[] inputs, Tensor[] state,"
    " Tensor[] gradients) -> Tensor[]"
)
_operators.impl("forward", _forward, "CompositeExplicitAutograd")
_operators.impl("backward", _backward, "CompositeExplicitAutograd")
torch.library.register_fake("fp8c::forward", _forward_results, lib=_operators)
torch.library.register_fake("fp8c::backward", _backward_results, lib=_operators)

forward = torch.ops.fp8c.forward.default
backward = torch.ops.fp8c.backward.default
