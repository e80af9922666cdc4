"""A linear of DTensors, as a linear of each rank's own parts."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard


class Unplaceable(Exception):
    """fp8c cannot take these placements. The message names them."""


class Roles(NamedTuple):
    """The placements along one axis of the mesh."""

    x: Placement
    x_gradient: Placement
    weight_gradient: Placement
    bias: Placement
    bias_gradient: Placement
    y: Placement


def _roles(x: Placement, weight: Placement, last: int, transposed: bool) -> Roles:
    whole, summed = Replicate(), Partial()
    if type(weight) is Shard and weight.dim == transposed:  # Column parallel.
        return Roles(whole, summed, weight, Shard(0), Shard(0), Shard(last))
    if type(weight) is Shard:  # Row parallel.
        return Roles(Shard(last), Shard(last), weight, whole, whole, summed)
    if type(weight) is not Replicate:
        raise Unplaceable(f"its weight has the placement {weight!r}")
    if type(x) is Shard and x.dim != last:  # Each rank has its own tokens.
        return Roles(x, x, summed, whole, summed, x)
    return Roles(whole, whole, whole, whole, whole, whole)


def from_parts(local: Tensor, mesh: DeviceMesh, placements: Sequence[Placement], shape: Sequence[int]) -> DTensor:
    """Shards may be uneven, so it needs the whole shape."""
    strides = torch._prims_common.make_contiguous_strides_for(tuple(shape))
    return DTensor.from_local(local, mesh, placements, shape=torch.Size(shape), stride=tuple(strides))


class _Waited(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, pending: Any) -> Any:
        return pending.wait().detach()

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> Tensor:
        return gradient


def waited(tensor: Tensor) -> Tensor:
    """A collective's result is of a class of its own until it has arrived."""
    wait: Any = _Waited.apply
    return wait(tensor) if isinstance(tensor, AsyncCollectiveTensor) else tensor


class Plan:
    """How one linear's tensors are taken apart, and its result put together."""

    def __init__(self, x: Any, weight: Any, bias: Any, transposed: bool = False) -> None:
        given = [each for each in (x, weight, bias) if each is not None]
        if not all(isinstance(each, DTensor) for each in given) or len({each.device_mesh for each in given}) > 1:
            raise Unplaceable("its input, weight and bias are not all DTensors on one mesh")
        self.mesh = weight.device_mesh
        self.outputs, features = weight.shape[::-1] if transposed else weight.shape
        if not x.dim() or x.shape[-1] != features:  # Every rank sees this, before any of them sends.
            raise ValueError(f"input must be [..., {features}], not {list(x.shape)}")
        pairs = zip(x.placements, weight.placements, strict=True)
        each_axis = [_roles(*pair, x.dim() - 1, transposed) for pair in pairs]
        self.placements = dict(zip(Roles._fields, zip(*each_axis, strict=True), strict=True))
        # If so, the bias is added once, after the sum over ranks.
        self.is_summed = any(each.is_partial() for each in self.placements["y"])
        self.shards_tokens = any(type(each) is Shard and each.dim != x.dim() - 1 for each in self.placements["y"])
        moves = [pair for pair in zip(x.placements, self.placements["x"], strict=True) if pair[0] != pair[1]]
        # Whether x only needs an all-gather of other ranks' tokens, as under sequence parallelism.
        self.gathers_tokens = bool(moves) and all(
            type(now) is Shard and now.dim != x.dim() - 1 and wanted.is_replicate() for now, wanted in moves
        )

    def part(self, tensor: Any, role: str) -> Tensor:
        """This rank's part of x, the weight or the bias."""
        wanted = self.placements.get(role, tensor.placements)
        placed = tensor if tensor.placements == wanted else tensor.redistribute(placements=wanted)
        return waited(placed.to_local(grad_placements=self.placements[f"{role}_gradient"]))

    def joined(self, local: Tensor, x: Tensor | None, bias: Tensor | None) -> Tensor:
        """`x` tells the count of tokens where they are sharded. `bias` is one that no rank has added."""
        placements = self.placements["y"]
        y = from_parts(local, self.mesh, placements, (*(local if x is None else x).shape[:-1], self.outputs))
        if bias is None:
            return y
        summed = y.redistribute(placements=[Replicate() if each.is_partial() else each for each in placements])
        return summed + bias.to(y.dtype)
