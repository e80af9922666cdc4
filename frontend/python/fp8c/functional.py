"""A linear in FP8, for code that has no module."""

import functools

import torch
from torch import Tensor

from fp8c.arguments import check_tensors
from fp8c.one_linear import converted_linear
from fp8c.recipes import Choices
from fp8c.stacks import run_stacks
from fp8c.tracing import one_node
from fp8c.weights import is_parallel


@functools.cache
def _flags(recipe: str) -> tuple[str, ...]:
    choices = Choices(recipe)
    if choices.has_state:
        raise ValueError(f"fp8c.linear has nowhere to keep the histories of {recipe}; use convert or the back end")
    return choices.flags


def _check_shapes(x: Tensor, weight: Tensor, bias: Tensor | None, route: dict[str, Tensor]) -> None:
    if len(route) > 1:
        raise TypeError("give expert or ends, not both")
    if weight.dim() != 2 + len(route):
        wanted = "[E, N, K]" if route else "[N, K], or a stack with expert or ends"
        raise ValueError(f"weight must be {wanted}, not {list(weight.shape)}")
    if not x.dim() or x.shape[-1] != weight.shape[-1]:
        raise ValueError(f"input must be [..., {weight.shape[-1]}], not {list(x.shape)}")
    if bias is not None and bias.shape != weight.shape[:-1]:
        raise ValueError(f"bias must be {list(weight.shape[:-1])}, not {list(bias.shape)}")
    if "ends" in route and route["ends"].shape != weight.shape[:1]:
        raise ValueError(f"ends must be [{weight.shape[0]}], one an expert, not {list(route['ends'].shape)}")


@one_node
def _linear(x: Tensor, weight: Tensor, bias: Tensor | None, route: dict[str, Tensor], recipe: str) -> Tensor:
    _check_shapes(x, weight, bias, route)
    # A transposed weight is read where it lies.
    transposed = not weight.is_contiguous() and weight.mT.is_contiguous()
    stored = weight.mT if transposed else weight
    if not route:
        return converted_linear(_flags(recipe), x, stored, bias, {}, transposed, "")
    slots = x.shape[:-1]
    if "expert" in route:
        slots = torch.broadcast_shapes(slots, route["expert"].shape)
        route = {"expert": route["expert"].expand(slots).reshape(slots.numel(), 1)}
    rows = x.expand(*slots, -1).reshape(slots.numel(), x.shape[-1])
    weights = {"weight": stored} | ({} if bias is None else {"weight_bias": bias})
    return run_stacks(_flags(recipe), rows, route, weights, transposed, (), {}, "").view(*slots, weight.shape[1])


def linear(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    recipe: str = "rowwise",
    ends: Tensor | None = None,
    expert: Tensor | None = None,
) -> Tensor:
    """F.linear in FP8.

    The weight may be a stack [E, N, K]. Then `ends` is the running total of the experts' counts of rows, which are in
    order; or `expert` has each row's expert.
    """
    route = {name: tensor for name, tensor in (("ends", ends), ("expert", expert)) if tensor is not None}
    given = {"input": x, "weight": weight} | ({} if bias is None else {"bias": bias}) | route
    check_tensors(list(given), list(given.values()))
    if any(map(is_parallel, given.values())):
        raise TypeError("fp8c.linear takes no DTensor; give it each rank's own part, or use convert or the back end")
    return _linear(x, weight, bias, route, recipe)
