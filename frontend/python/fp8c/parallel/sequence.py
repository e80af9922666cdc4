"""Sequence parallelism with FP8 on the wire: each rank casts its own tokens, and the codes are gathered."""

from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import Partial, Replicate

from fp8c.parallel.casts import Cast, Operand, amax_of, cast_whole, stand_in
from fp8c.parallel.placements import Plan, from_parts, waited


class _Gathered(torch.autograd.Function):
    """Stands for the wide tokens of all ranks. Its gradient is summed over the ranks, and scattered."""

    @staticmethod
    def forward(ctx: Any, x: Any, shape: Any, gradient_placements: Any, flags: tuple[str, ...]) -> Tensor:
        ctx.mesh, ctx.shape, ctx.placements, ctx.gradient_placements = (
            x.device_mesh,
            x.shape,
            x.placements,
            gradient_placements,
        )
        return stand_in(shape, x, flags)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Any:
        whole = from_parts(gradient.contiguous(), ctx.mesh, ctx.gradient_placements, ctx.shape)
        return whole.redistribute(placements=ctx.placements), None, None, None


def _gather(x: Any, plan: Plan, dtype: torch.dtype, flags: tuple[str, ...]) -> Operand:
    wanted = plan.placements["x"]
    own = x.detach().to_local().to(dtype)
    shares = [Replicate() if now == then else Partial("max") for now, then in zip(x.placements, wanted, strict=True)]
    codes, scale = cast_whole(own, waited(from_parts(amax_of(own), x.device_mesh, shares, ()).full_tensor()))
    everyones = from_parts(codes.view(torch.uint8), x.device_mesh, x.placements, x.shape).redistribute(
        placements=wanted
    )
    codes = waited(everyones.to_local()).view(codes.dtype)
    gathered: Any = _Gathered.apply
    return Operand(gathered(x, codes.shape, plan.placements["x_gradient"], flags), Cast(codes, scale))


def casts_before_gathering(plan: Plan, flags: tuple[str, ...], transposed: bool) -> bool:
    """The other recipes cast x along both of its axes, which would be as many bytes as it has."""
    return plan.gathers_tokens and "--recipe=tensorwise" in flags and not transposed


def gathered_tokens(x: Any, plan: Plan, dtype: torch.dtype, flags: tuple[str, ...]) -> Operand:
    """Linears that take the same DTensor, as q, k and v may, share one gathering."""
    key = dtype, plan.placements["x"], torch.is_grad_enabled(), None if x.is_inference() else x._version
    if x.is_inference() or vars(x).get("_fp8c_gathered", (None,))[0] != key:
        x._fp8c_gathered = key, _gather(x, plan, dtype, flags)
    operand: Operand = x._fp8c_gathered[1]
    return operand
