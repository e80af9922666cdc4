"""A converted linear whose weight is sharded, or is gathered in FP8."""

import warnings
from collections.abc import Mapping

import torch
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from fp8c.one_linear import computed_type, converted_linear
from fp8c.parallel.casts import Operand, linear_of_casts
from fp8c.parallel.placements import Plan, Unplaceable
from fp8c.parallel.sequence import casts_before_gathering, gathered_tokens
from fp8c.parallel.weights import as_operand
from fp8c.tracing import one_node


def _local_linear(
    flags: tuple[str, ...],
    x: Operand,
    weight: Tensor,
    bias: Tensor | None,
    state: Mapping[str, Tensor],
    transposed: bool,
    origin: str,
) -> Tensor:
    opened = as_operand(weight, flags)
    if not weight.numel():  # This rank's shard is empty, so there is nothing to multiply.
        return nn.functional.linear(x.wide, opened.wide.T if transposed else opened.wide, bias)
    if x.cast or opened.cast:
        return linear_of_casts(flags, x, opened, bias)
    return converted_linear(flags, x.wide, opened.wide, bias, state, transposed, origin)


@one_node
def parallel_linear(
    flags: tuple[str, ...],
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    state: Mapping[str, Tensor],
    transposed: bool,
    origin: str,
) -> Tensor:
    if not isinstance(x, DTensor) and not isinstance(weight, DTensor):
        return _local_linear(flags, Operand(x), weight, bias, state, transposed, origin)
    try:
        plan = Plan(x, weight, bias, transposed)
    except Unplaceable as reason:
        warnings.warn(f"fp8c leaves a linear wide: {reason}", stacklevel=1)
        return nn.functional.linear(x, weight.T if transposed else weight, bias)
    dtype: torch.dtype = computed_type({"input": x, "weight": weight})
    is_cast = casts_before_gathering(plan, flags, transposed)
    local_x = gathered_tokens(x, plan, dtype, flags) if is_cast else Operand(plan.part(x, "x"))
    local_bias = None if bias is None or plan.is_summed else plan.part(bias, "bias")
    y = _local_linear(flags, local_x, plan.part(weight, "weight"), local_bias, state, transposed, origin)
    return plan.joined(y, x, bias if plan.is_summed else None)
