"""A model's state by name, for checkpoints."""

import re
import warnings
from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from fp8c import rank_states
from fp8c.roles import KEPT_WIDE, says_expert
from fp8c.state import Stateful, copied_to, named_modules, state_of_weight
from fp8c.tables import tables

Holder = Stateful | Tensor
Holders = dict[str, tuple[nn.Module, Holder]]
Places = dict[str, tuple[Holder, str]]  # For each key, what holds that state, and under which name.


def _named_holders(model: nn.Module) -> Holders:
    """By the prefix of its keys, each module that could have state, and what would hold that."""
    holders: Holders = {}
    for prefix, module in named_modules(model):
        if isinstance(module, Stateful):
            module.fit_state()
            holders[prefix] = module, module
            continue
        for name, weight in module._parameters.items():
            if weight is not None and weight.dim() in (2, 3):
                holders[prefix if name == "weight" else f"{prefix}{name}."] = module, weight
    # An embedding that is tied to a head leaves their state to the head.
    heads = {id(holder) for module, holder in holders.values() if not isinstance(module, nn.Embedding)}
    return {
        prefix: (module, holder)
        for prefix, (module, holder) in holders.items()
        if not (isinstance(module, nn.Embedding) and id(holder) in heads)
    }


def state_dict(model: nn.Module, sharded: bool = False) -> dict[str, Any]:
    """A copy of this rank's state, on the CPU. With `sharded`, that of every rank, for torch.distributed.checkpoint.

    With `sharded`, or under FSDP2, every rank must call this.
    """
    own = {
        prefix + name: tensor.to("cpu", copy=True)
        for prefix, (_, holder) in _named_holders(model).items()
        for name, tensor in getattr(holder, "fp8c_state", {}).items()
    }
    return rank_states.packed(own) if sharded else own


def _check_fits(key: str, stored: Tensor, present: Tensor) -> None:
    if (stored.shape, stored.dtype) != (present.shape, present.dtype):
        raise ValueError(
            f"{key} must be {present.dtype} {list(present.shape)}, not {stored.dtype} {list(stored.shape)}"
        )


def _fresh_for_a_recipe(name: str, weight: Tensor) -> Tensor | None:
    """Fresh state of this name, if some recipe keeps one. A reused weight's names are numbered, as in amax_2."""
    shapes = {name: shape for state in tables().recipes.values() for name, shape in state.items()}
    shape = shapes.get(re.sub(r"_\d+$", "", name))
    return None if shape is None else torch.zeros([*weight.shape[:-2], *shape], dtype=torch.float32)


def _holds_experts(prefix: str, module: nn.Module, holder: Holder) -> bool:
    """Whether it has experts' histories, or will get them from the back end."""
    if isinstance(holder, Tensor):
        return holder.dim() == 3 and says_expert(prefix, type(module).__name__) and not hasattr(module, "fp8c_left")
    return hasattr(holder, "fp8c_original") and bool(holder.fp8c_state)


def _excused(holders: Holders, present: Places, stored: Mapping[str, Tensor]) -> tuple[set[str], str]:
    """The keys that a state of release 0.1.0 may lack, and what to call them. It had routers, and no experts."""
    experts = tuple(prefix for prefix, pair in holders.items() if _holds_experts(prefix, *pair))
    lacks_experts = bool(experts and stored) and not any(key.startswith(experts) for key in stored)
    # Under the back end, a router's weight also held the history of the input that it shared with other linears.
    lends_inputs = any(key.endswith("input_amax") for key in stored.keys() - present.keys())
    keys = {
        key
        for key, (holder, name) in present.items()
        if key not in stored
        and (
            (key.startswith(experts) and (lacks_experts or not stored))
            or (lends_inputs and name == "input_amax" and isinstance(holder, Tensor))
        )
    }
    return keys, f"the experts, such as {experts[0].rstrip('.')}" if lacks_experts else min(keys, default="")


def _restore(holder: Holder, name: str, tensor: Tensor) -> None:
    state = state_of_weight(holder) if isinstance(holder, Tensor) else holder.fp8c_state
    if name in state and not state[name].is_meta:
        state[name].data.copy_(tensor)  # In place, for the CUDA graphs that hold it.
    else:
        state[name] = copied_to(tensor, torch.device("cpu"))


def load_state_dict(model: nn.Module, stored: Mapping[str, Any]) -> None:
    """Restores what `state_dict` gave. If it does not fit the model, nothing changes."""
    holders = _named_holders(model)
    present: Places = {
        prefix + name: (holder, name)
        for prefix, (_, holder) in holders.items()
        for name in getattr(holder, "fp8c_state", {})
    }
    if isinstance(stored.get(rank_states.KEY), bytes):
        histories = {key: vars(holder)["fp8c_state"][name] for key, (holder, name) in present.items()}
        stored = rank_states.unpacked(stored[rank_states.KEY], histories, holders)
    restarted, what = _excused(holders, present, stored)
    if missing := sorted(present.keys() - stored.keys() - restarted):
        raise KeyError(f"the stored state lacks {missing[0]}; was it saved with another model or recipe?")
    loaded = [
        (holder, name, torch.zeros_like(vars(holder)["fp8c_state"][name], device="cpu"))
        for key, (holder, name) in present.items()
        if key in restarted
    ]
    for key, tensor in stored.items():
        name = key.rpartition(".")[2]
        module, owner = holders.get(key.removesuffix(name), (None, None))
        holder, name = present.get(key, (owner, name))
        # A weight gets its state from the back end only when it first runs.
        coming = _fresh_for_a_recipe(name, holder) if isinstance(holder, Tensor) else None
        fitting = getattr(holder, "fp8c_state", {}).get(name, coming)
        if holder is None or fitting is None:
            raise KeyError(f"this model has no state {key}; was it saved with another model or recipe?")
        _check_fits(key, tensor, fitting)
        if key in present or getattr(module, "fp8c_left", None) not in KEPT_WIDE.values():
            loaded.append((holder, name, tensor))
    if what:
        warnings.warn(f"the stored state has no histories for {what}; they start fresh", stacklevel=2)
    for holder, name, tensor in loaded:
        _restore(holder, name, tensor)
