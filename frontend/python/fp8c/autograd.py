"""Runs a program or a library under autograd. What a call needs is settled once for each kind of call."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from fp8c.compiler import SETTLED, Program
from fp8c.keeping import kept_places
from fp8c.prepared import KEPT
from fp8c.step import Step
from fp8c.tracing import are_plain, one_node

Runner = Callable[[Sequence[Tensor], Mapping[str, Tensor]], Sequence[Tensor]]
MOST_KEYS, MOST_RUNNERS_A_KEY = 8192, 16
_is_autocast_enabled = torch._C._is_any_autocast_enabled


def _autocast_types() -> tuple[torch.dtype, torch.dtype]:
    return torch.get_autocast_dtype("cpu"), torch.get_autocast_dtype("cuda")


def _remember(key: Hashable, tensors: Sequence[Tensor], runner: Runner) -> None:
    """Dynamo's guards check classes, types, devices, shapes, strides, requires_grad and modes in one native call."""
    sizes: list[Any] = [list(tensor.shape) for tensor in tensors]
    strides: list[Any] = [list(tensor.stride()) for tensor in tensors]
    guards = torch._C._dynamo.guards.TensorGuards(*tensors, dynamic_dims_sizes=sizes, dynamic_dims_strides=strides)
    if len(SETTLED) >= MOST_KEYS:
        SETTLED.clear()
    SETTLED[key] = [(guards.check, runner), *SETTLED.get(key, ())][:MOST_RUNNERS_A_KEY]


def settled_once(settle: Callable[..., Runner]) -> Callable[..., Sequence[Tensor]]:
    """From `settle(inputs, state, kept, *settings)`, makes `run(inputs, state, *settings)`.

    `settle` checks a call and gives its runner, which then serves all calls with equal settings and tensors of the same
    kind. So it must not hold the tensors. Settings are hashable, and such as an FX graph can hold.
    """

    def afresh(inputs: Sequence[Tensor], state: Mapping[str, Tensor], *settings: Any) -> list[Tensor]:
        return list(settle(inputs, state, *settings)(inputs, state))

    afresh.__name__ = settle.__name__
    node = one_node(afresh)

    def run(inputs: Sequence[Tensor], state: Mapping[str, Tensor], *settings: Any) -> Sequence[Tensor]:
        if torch.compiler.is_compiling():
            return node(inputs, state, kept_places(inputs), *settings)
        tensors, kept = [*inputs, *state.values()] if state else inputs, kept_places(inputs) if KEPT else ()
        # The guards check the rest, and all of the shapes. Those here only keep the lists short.
        shapes = len(tensors), tensors[0].shape, tensors[len(inputs) - 1].shape
        key = settle, settings, kept, shapes, torch.is_grad_enabled(), _is_autocast_enabled() and _autocast_types()
        try:
            known = SETTLED.get(key, ())
        except TypeError:  # A size is symbolic.
            known = ()
        for fits, runner in known:
            if fits(*tensors):
                return runner(inputs, state)  # type: ignore[no-any-return]
        runner = settle(inputs, state, kept, *settings)
        if are_plain(tensors):
            _remember(key, tensors, runner)
        return runner(inputs, state)

    return run


@settled_once
def _run(
    inputs: Sequence[Tensor],
    state: Mapping[str, Tensor],
    kept: tuple[int, ...],
    code: tuple[Any, ...] | str,
    trains: bool,
    flattens: bool,
    origin: str,
) -> Runner:
    code = code if isinstance(code, str) else Program(*code)
    return Step(code, inputs, state, trains=trains, flattens=flattens, origin=origin, kept=kept)


def run_library(path: str, inputs: Sequence[Tensor], state: Mapping[str, Tensor]) -> list[Tensor]:
    return list(_run(inputs, state, path, True, False, ""))


def run_program(
    fields: tuple[Any, ...],
    inputs: Sequence[Tensor],
    state: Mapping[str, Tensor],
    trains: bool = True,
    flattens: bool = False,
    origin: str = "",
) -> list[Tensor]:
    """`fields` is a Program as a plain tuple, which an FX graph can hold."""
    return list(_run(inputs, state, fields, trains, flattens, origin))
