"""Switches a converted model's weights to FP8 on the wire, and finds all their amaxes with one all-reduce."""

import warnings
import weakref
from collections.abc import Mapping
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.distributed.tensor import DTensor

from fp8c.parallel.casts import amax_of
from fp8c.parallel.weights import WideWeight

RECIPES = "tensorwise", "blockwise"


class _Shard(NamedTuple):
    weight: weakref.ref[WideWeight]
    dtype: torch.dtype  # In which it is used.
    group: dist.ProcessGroup


class Amaxes:
    """A weight's amax over all ranks. They hold for one forward of the model, and for its backward.

    A shard is known once it has been gathered, so the first step makes an all-reduce for each. Every choice here
    follows from the order of calls alone, which is the same on all ranks.
    """

    def __init__(self) -> None:
        self.shards: dict[nn.Module, _Shard] = {}
        self.found: dict[nn.Module, Tensor] = {}
        self.in_forward = False

    def __reduce__(self) -> tuple[Any, ...]:
        return Amaxes, ()

    def _find(self, modules: list[nn.Module], group: dist.ProcessGroup) -> None:
        shards = {module: weight for module in modules if (weight := self.shards[module].weight()) is not None}
        amaxes = torch.stack([amax_of(weight.wide) for weight in shards.values()])
        dist.all_reduce(amaxes, dist.ReduceOp.MAX, group)
        # Rounding is monotonic, so this is the amax of the rounded weight. A copy is aligned, as kernels need.
        for module, amax in zip(shards, amaxes, strict=True):
            self.found[module] = amax.to(self.shards[module].dtype).to(torch.float32, copy=True)

    def of(self, module: nn.Module, weight: WideWeight, dtype: torch.dtype, group: dist.ProcessGroup) -> Tensor:
        is_known = module in self.shards and self.shards[module].weight() is weight
        self.shards[module] = _Shard(weakref.ref(weight), dtype, group)
        in_backward = torch._C._current_graph_task_id() >= 0
        if self.in_forward and is_known and module not in self.found:
            self._find([each for each, shard in self.shards.items() if shard.group is group], group)
        elif not (module in self.found and (in_backward or (self.in_forward and is_known))):
            self._find([module], group)
        return self.found[module]


def _start_forward(model: Any, _: Any) -> None:
    model._fp8c_amaxes.found, model._fp8c_amaxes.in_forward = {}, True


def _end_forward(model: Any, *_: Any) -> None:
    model._fp8c_amaxes.in_forward = False


def _with_local(tensor: Tensor, change: Any) -> Tensor:
    if not isinstance(tensor, DTensor):
        return change(tensor)  # type: ignore[no-any-return]
    local = change(tensor.to_local())
    return DTensor.from_local(local, tensor.device_mesh, tensor.placements, shape=tensor.shape, stride=tensor.stride())


def _unwrapped(tensor: Tensor) -> Tensor:
    return tensor.wide if isinstance(tensor, WideWeight) else tensor


def _save_plain(module: nn.Module, saved: dict[str, Tensor], prefix: str, _: Any) -> None:
    if not saved[prefix + "weight"].requires_grad:  # With keep_vars, the caller wants the parameter itself.
        saved[prefix + "weight"] = _with_local(saved[prefix + "weight"], _unwrapped)


def _assign_wrapped(module: nn.Module, stored: dict[str, Tensor], prefix: str, details: Any, *_: Any) -> None:
    if details.get("assign_to_params_buffers") and prefix + "weight" in stored:
        stored[prefix + "weight"] = _with_local(stored[prefix + "weight"].detach(), lambda x: WideWeight(_unwrapped(x)))


def _swap(weight: Tensor, values: Tensor) -> None:
    torch.utils.swap_tensors(weight, nn.Parameter(values, weight.requires_grad))


def check_can_gather(model: nn.Module, recipe: str) -> None:
    if recipe not in RECIPES:
        raise ValueError(f"fp8_gather needs the recipe {' or '.join(RECIPES)}; {recipe} cannot cast a shard by itself")
    for name, weight in model.named_parameters():
        if isinstance(weight, DTensor):
            raise ValueError(f"{name} is sharded already; with fp8_gather, convert before you shard")


def gather_in_fp8(model: Any, converted: Mapping[str, Any]) -> None:
    uses = [id(weight) for _, weight in model.named_parameters(remove_duplicate=False)]
    if "_fp8c_amaxes" not in vars(model):
        model._fp8c_amaxes = Amaxes()
        model._fp8c_hooks = [
            model.register_forward_pre_hook(_start_forward),
            model.register_forward_hook(_end_forward, always_call=True),
        ]
    left = []
    for name, module in converted.items():
        weight = module._parameters.get("weight")
        if not isinstance(module, nn.Linear) or uses.count(id(weight)) != 1:
            left.append(name)
        elif not isinstance(weight, WideWeight):
            _swap(weight, WideWeight(weight.detach()))
            hooks = [
                module.register_state_dict_post_hook(_save_plain),
                module.register_load_state_dict_pre_hook(_assign_wrapped),
            ]
            vars(module).setdefault("_fp8c_hooks", []).extend(hooks)
            vars(module)["_fp8c_amaxes"] = model._fp8c_amaxes
    if left:
        warnings.warn(
            f"these weights travel wide, as each is shared or is not a plain nn.Linear's: {', '.join(left)}",
            stacklevel=3,
        )


def gather_wide(module: nn.Module) -> None:
    """Undoes gather_in_fp8 for one module."""
    weight = module._parameters.get("weight")
    if isinstance(weight, DTensor) and isinstance(weight.to_local(), WideWeight):
        raise ValueError("a model that gathers FP8 weights cannot be reverted once it is sharded")
    if isinstance(weight, WideWeight):
        _swap(weight, weight.wide)
    for hook in vars(module).pop("_fp8c_hooks"):
        hook.remove()
