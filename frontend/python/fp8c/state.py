"""State, such as delayed scaling's histories.

It is no module buffer: `model.to(dtype)` would round it, DDP would overwrite it with rank 0's, and it would add keys to
checkpoints. fp8c's own modules hold theirs. The torch.compile back end, which sees no modules, keeps it on the weights.
"""

import re
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from fp8c.tables import tables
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

    def state_on(self, device: torch.device) -> State:
        """Some wrappers move parameters without telling the module."""
        if any(tensor.device != device for tensor in self.fp8c_state.values()):
            move(self.fp8c_state, device)
        return self.fp8c_state


def state_of_weight(weight: Tensor) -> State:
    state: State = weight.__dict__.setdefault("fp8c_state", {})
    return state


def _named_modules(model: nn.Module, prefix: str) -> Iterator[tuple[str, nn.Module]]:
    """While a module is yielded it has the weights that its forward sees, which FSDP2 otherwise swaps for shards."""
    if isinstance(model, nn.parallel.DistributedDataParallel):
        model = model.module
    fsdp: Any = sys.modules.get("torch.distributed.fsdp")
    sharded: Any = model if fsdp and isinstance(model, fsdp.FSDPModule) else None
    if sharded is not None:
        sharded.unshard()
    try:
        yield _WRAPPERS.sub("", prefix), model
        for name, child in model.named_children():
            yield from _named_modules(child, f"{prefix}{name}.")
    finally:
        if sharded is not None:
            sharded.reshard()


def named_holders(model: nn.Module) -> dict[str, tuple[nn.Module, Stateful | Tensor]]:
    """By the prefix of its keys, each module that could have state, and what would hold that."""
    holders: dict[str, tuple[nn.Module, Stateful | Tensor]] = {}
    for prefix, module in _named_modules(model, ""):
        if isinstance(module, Stateful):
            holders[prefix] = module, module
            continue
        for name, weight in module._parameters.items():
            if weight is not None and weight.dim() == 2:
                holders[prefix if name == "weight" else f"{prefix}{name}."] = module, weight
    # An embedding that is tied to a head leaves their state to the head.
    heads = {id(holder) for module, holder in holders.values() if not isinstance(module, nn.Embedding)}
    return {
        prefix: (module, holder)
        for prefix, (module, holder) in holders.items()
        if not (isinstance(module, nn.Embedding) and id(holder) in heads)
    }


def state_dict(model: nn.Module) -> State:
    """A copy of this rank's state, on the CPU. Under FSDP2, every rank must call this."""
    return {
        prefix + name: tensor.to("cpu", copy=True)
        for prefix, (_, holder) in named_holders(model).items()
        for name, tensor in getattr(holder, "fp8c_state", {}).items()
    }


def _check_fits(key: str, stored: Tensor, present: Tensor) -> None:
    if (stored.shape, stored.dtype) != (present.shape, present.dtype):
        raise ValueError(
            f"{key} must be {present.dtype} {list(present.shape)}, not {stored.dtype} {list(stored.shape)}"
        )


def _fresh_for_a_recipe(name: str) -> Tensor | None:
    """Fresh state of this name, if some recipe keeps one. A reused weight's names are numbered, as in amax_2."""
    shapes = {name: shape for state in tables().recipes.values() for name, shape in state.items()}
    shape = shapes.get(re.sub(r"_\d+$", "", name))
    return None if shape is None else torch.zeros(shape, dtype=torch.float32)


def load_state_dict(model: nn.Module, stored: Mapping[str, Tensor]) -> None:
    """Restores what `state_dict` gave. If it does not fit the model, nothing changes."""
    holders = {prefix: holder for prefix, (_, holder) in named_holders(model).items()}
    keys = {
        prefix + name: (holder, name)
        for prefix, holder in holders.items()
        for name in getattr(holder, "fp8c_state", {})
    }
    if missing := sorted(keys.keys() - stored.keys()):
        raise KeyError(f"the stored state lacks {missing[0]}; was it saved with another model or recipe?")
    for key, tensor in stored.items():
        name = key.rpartition(".")[2]
        holder, name = keys.setdefault(key, (holders.get(key.removesuffix(name)), name))  # type: ignore[arg-type]
        # A weight gets its state from the back end only when it first runs.
        coming = _fresh_for_a_recipe(name) if isinstance(holder, Tensor) else None
        present = getattr(holder, "fp8c_state", {}).get(name, coming)
        if present is None:
            raise KeyError(f"this model has no state {key}; was it saved with another model or recipe?")
        _check_fits(key, tensor, present)
    for key, (holder, name) in keys.items():
        state = state_of_weight(holder) if isinstance(holder, Tensor) else holder.fp8c_state
        if name in state and not state[name].is_meta:
            state[name].data.copy_(stored[key])  # In place, for the CUDA graphs that hold it.
        else:
            state[name] = copied_to(stored[key], torch.device("cpu"))
