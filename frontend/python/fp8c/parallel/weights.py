"""The two classes through which FSDP2 gathers a weight in FP8: that of its shards, and that of what arrives."""

import math
import warnings
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree as pytree

from fp8c.parallel.casts import BLOCK, Cast, Operand, cast_blocks, cast_whole, stand_in

aten = torch.ops.aten
# Besides views, FSDP2 and DTensor make a weight's shards with these. What other ops give is a plain tensor.
_MAKE_SHARDS = aten.clone, aten._to_copy, aten.empty_like, aten.new_zeros, aten._pin_memory


class WideWeight(Tensor):
    """A wide weight, or a shard of one, that casts itself before it travels."""

    wide: Tensor
    __torch_function__: Any = torch._C._disabled_torch_function_impl

    def __new__(cls, values: Tensor) -> "WideWeight":
        layout: Any = {"strides": values.stride(), "storage_offset": values.storage_offset()}
        self = Tensor._make_wrapper_subclass(cls, values.shape, **layout, dtype=values.dtype, device=values.device)
        self.wide = values
        return self

    @property
    def data(self) -> Tensor:
        return super().data

    @data.setter
    def data(self, values: Tensor) -> None:
        """PyTorch's own would change only the wrapper."""
        wide = values.wide if isinstance(values, WideWeight) else values.detach()
        vars(torch._C.TensorBase)["data"].__set__(self, WideWeight(wide))
        self.wide = wide

    def __tensor_flatten__(self) -> tuple[list[str], None]:
        return ["wide"], None

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], *_: Any) -> "WideWeight":
        return WideWeight(inner["wide"])

    def __repr__(self) -> str:  # type: ignore[override]
        return f"WideWeight({self.wide!r})"

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:  # type: ignore[override]
        plain, plain_options = pytree.tree_map_only(cls, lambda each: each.wide, (arguments, options or {}))
        result = op(*plain, **plain_options)
        if result is plain[0] and op._schema.is_mutable:
            return arguments[0]
        is_shard = op.is_view or op.overloadpacket in _MAKE_SHARDS
        return pytree.tree_map_only(Tensor, cls, result) if is_shard else result

    def fsdp_pre_all_gather(
        self, mesh: Any, size: torch.Size, stride: Any, module: Any, policy: Any
    ) -> tuple[Sequence[Tensor], Any]:
        """Codes travel as bytes, which every back end of torch.distributed takes."""
        ranks, dtype = mesh.size(-1), policy.param_dtype or self.dtype
        shard, by_rows = self.wide.to(dtype), self.shape[1:] == size[1:]
        if by_rows and (missing := math.ceil(size[0] / ranks) - len(shard)):
            shard = nn.functional.pad(shard, (0, 0, 0, missing))
        if module.fp8c_recipe == "tensorwise":
            codes, scale = cast_whole(shard, module._fp8c_amaxes.of(module, self, dtype, mesh.get_group(mesh.ndim - 1)))
            return (codes.view(torch.uint8),), (size, scale)
        if module.fp8c_recipe == "blockwise" and by_rows and size[0] % (BLOCK * ranks) == 0:
            codes, scales = cast_blocks(shard)
            if ranks == 1:  # FSDP2 then hands on only the first tensor.
                return (codes.view(torch.uint8),), (size, scales)
            return (codes.view(torch.uint8), scales), (size, None)
        why = f"its {ranks} shards are not whole blocks of {BLOCK} rows"
        why = why if module.fp8c_recipe == "blockwise" else f"{module.fp8c_recipe} cannot cast a shard"
        warnings.warn(f"fp8c gathers a weight of {list(size)} wide: {why}", stacklevel=1)
        return (shard,), (size, None)

    def fsdp_post_all_gather(
        self, gathered: Sequence[Tensor], note: Any, dtype: torch.dtype, *, out: Any = None
    ) -> Any:
        """FSDP2 frees and refills the gathered tensors in place, so later calls have only a scale to bring."""
        size, scale = note
        if out is not None:
            if scale is not None:
                getattr(out, "_local_tensor", out).scale = scale
            return None
        whole = gathered[0].flatten()[: size.numel()].view(size)
        if whole.dtype == torch.uint8:
            whole = CastWeight(whole.view(torch.float8_e4m3fn), gathered[1] if scale is None else scale, dtype)
        return whole, ()


class CastWeight(Tensor):
    """A gathered weight. It has a wide type, which is its gradient's, but holds only FP8 codes and their scales."""

    codes: Tensor
    scale: Tensor
    __torch_function__: Any = torch._C._disabled_torch_function_impl

    def __new__(cls, codes: Tensor, scale: Tensor, dtype: torch.dtype) -> "CastWeight":
        self = Tensor._make_wrapper_subclass(cls, codes.shape, dtype=dtype, device=codes.device)
        self.codes, self.scale = codes, scale
        return self

    def __tensor_flatten__(self) -> tuple[list[str], torch.dtype]:
        return ["codes", "scale"], self.dtype

    @staticmethod
    def __tensor_unflatten__(inner: dict[str, Tensor], dtype: torch.dtype, *_: Any) -> "CastWeight":
        return CastWeight(inner["codes"], inner["scale"], dtype)

    def __repr__(self) -> str:  # type: ignore[override]
        return f"CastWeight({list(self.shape)}, {self.dtype})"

    @classmethod
    def __torch_dispatch__(cls, op: Any, types: Any, arguments: Any = (), options: Any = None) -> Any:  # type: ignore[override]
        self = arguments[0]
        if isinstance(self, cls):
            same_shape = op.overloadpacket in (aten.view, aten.as_strided) and tuple(arguments[1]) == self.shape
            if same_shape or op.overloadpacket in (aten.detach, aten.alias):
                return cls(self.codes, self.scale, self.dtype)
            if op.__name__.startswith(("new_", "empty_like", "zeros_like")):
                return op(self.codes.new_empty(self.shape, dtype=self.dtype), *arguments[1:], **options or {})
        raise RuntimeError(
            f"{op} cannot take a weight that was gathered in FP8; only its linear can. "
            "Leave that linear out with convert's filter, or convert without fp8_gather"
        )


class _Opened(torch.autograd.Function):
    """A plain tensor in a weight's place, whose gradient is the weight's."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, flags: tuple[str, ...]) -> Tensor:
        return weight.wide.detach() if isinstance(weight, WideWeight) else stand_in(weight.shape, weight, flags)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient, None


def as_operand(weight: Tensor, flags: tuple[str, ...]) -> Operand:
    if not isinstance(weight, WideWeight | CastWeight):
        return Operand(weight)
    opened: Any = _Opened.apply
    return Operand(opened(weight, flags), Cast(weight.codes, weight.scale) if isinstance(weight, CastWeight) else None)
