"""State, such as delayed scaling's histories.

It is no module buffer: `model.to(dtype)` would round it, DDP would overwrite it with rank 0's, and it would add keys to
checkpoints. fp8c's own modules hold theirs. The torch.compile back end, which sees no modules, keeps it on the weights.
"""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from fp8c.tracing import untraced

State = dict[str, Tensor]

_WRAPPERS = re.compile(r"(?<![^.])(_orig_mod|_checkpoint_wrapped_module)\.")


def _resident(make: Callable[[], Tensor]) -> Tensor:
    """Makes a tensor that can train even if made in inference mode, and that CUDA graphs use without copying."""
    with torch.inference_mode(False):
        tensor = make()
    torch._dynamo.mark_static_address(tensor, guard=False)
    return tensor


def fresh(shape: Sequence[int], dtype: torch.dtype, device: torch.device) -> Tensor:
    return _resident(lambda: torch.zeros(shape, dtype=dtype, device=device))


def copied_to(tensor: Tensor, device: torch.device) -> Tensor:
    return (
        fresh(tensor.shape, tensor.dtype, device) if tensor.is_meta else _resident(lambda: tensor.to(device, copy=True))
    )


@untraced
def move(state: State, device: torch.device) -> None:
    state.update({name: copied_to(tensor, device) for name, tensor in state.items() if tensor.device != device})


class Stateful(nn.Module):
    fp8c_state: State

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """State follows a module to another device, but never to another type."""
        for tensor in list(self.fp8c_state.values())[:1]:
            move(self.fp8c_state, fn(tensor.new_empty(0)).device)
        return super()._apply(fn, recurse)  # type: ignore[no-any-return, no-untyped-call]

    def fit_state(self) -> None:
        """For a module whose state's shapes follow its weights'."""

    def state_on(self, device: torch.device) -> State:
        """Some wrappers move parameters without telling the module."""
        if any(tensor.device != device for tensor in self.fp8c_state.values()):
            move(self.fp8c_state, device)
        return self.fp8c_state


def state_of_weight(weight: Tensor) -> State:
    attributes = vars(weight)
    if "__deepcopy__" not in attributes and type(weight) is nn.Parameter:
        # A parameter's own deep copy drops its attributes. Without one, it is copied as it is pickled, with them.
        attributes["__deepcopy__"] = None
    state: State = attributes.setdefault("fp8c_state", {})
    return state


def named_modules(model: nn.Module, prefix: str = "", starts_fsdp: bool = True) -> Iterator[tuple[str, nn.Module]]:
    """While a module is yielded it has the weights that its forward sees, which FSDP2 otherwise swaps for shards.

    The first swap fixes their types and devices. Without `starts_fsdp`, a module that has never run keeps its shards.
    """
    if isinstance(model, nn.parallel.DistributedDataParallel):
        model = model.module
    fsdp: Any = sys.modules.get("torch.distributed.fsdp")
    sharded: Any = model if fsdp and isinstance(model, fsdp.FSDPModule) else None
    if sharded is not None and not starts_fsdp and sharded._get_fsdp_state()._is_root is None:
        sharded = None
    if sharded is not None:
        sharded.unshard()
    try:
        yield _WRAPPERS.sub("", prefix), model
        for name, child in model.named_children():
            yield from named_modules(child, f"{prefix}{name}.", starts_fsdp)
    finally:
        if sharded is not None:
            sharded.reshard()
