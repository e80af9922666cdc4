"""Dynamo's decorators, with their types."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import torch

Function = TypeVar("Function", bound=Callable[..., Any])


def one_node(function: Function) -> Function:
    """Dynamo records a call without looking inside, and AOTAutograd then runs it on fake tensors."""
    return cast(Function, torch.compiler.allow_in_graph(function))


def untraced(function: Function) -> Function:
    """A call breaks the graph, and runs eagerly."""
    return cast(Function, torch.compiler.disable(function))
