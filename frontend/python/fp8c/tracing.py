"""Tells whether PyTorch is tracing or watching a call, and has Dynamo's decorators, with their types."""

import contextlib
import uuid
from collections.abc import Callable, Iterable, Iterator
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])
_PLAIN_TYPES = torch.Tensor, torch.nn.Parameter
# AOTAutograd's cache overlooks fp8c's calls inside a checkpoint, and would give back an earlier process's libraries,
# which may be outdated or gone. This becomes part of its key.
_PROCESS = uuid.uuid4().hex


def are_plain(tensors: Iterable[torch.Tensor]) -> bool:
    return all(type(tensor) in _PLAIN_TYPES for tensor in tensors) and not torch._C._is_tracing()


def is_intercepted() -> bool:
    """Whether a call must pass through PyTorch's dispatcher, for a compiler, a mode or torch.func to see it."""
    if torch.compiler.is_compiling():
        return True
    return torch._C._len_torch_dispatch_stack() > 0 or torch._C._are_functorch_transforms_active()


def is_recording() -> bool:
    """Whether the trace will outlast the process."""
    return torch.compiler.is_exporting() or torch._C._is_tracing()


@contextlib.contextmanager
def unrecorded() -> Iterator[None]:
    """Hides what happens inside from TorchScript's tracer."""
    state = torch._C._get_tracing_state()
    torch._C._set_tracing_state(None)  # type: ignore[attr-defined]
    try:
        yield
    finally:
        torch._C._set_tracing_state(state)  # type: ignore[attr-defined]


def one_node(function: Function) -> Function:
    """Dynamo records a call without looking inside, and AOTAutograd then runs it on fake tensors."""

    def node(_process: str, *arguments: Any, **options: Any) -> Any:
        return function(*arguments, **options)

    def call(*arguments: Any, **options: Any) -> Any:
        return node(_PROCESS, *arguments, **options)

    torch.compiler.allow_in_graph(node)
    call.__name__ = node.__name__ = function.__name__
    return cast(Function, call)


def untraced(function: Function) -> Function:
    """A call breaks the graph, and runs eagerly."""
    return cast(Function, torch.compiler.disable(function))
