"""Every rank's state as one value, which torch.distributed.checkpoint can store and any number of ranks can load."""

import io
import warnings
from collections.abc import Collection, Mapping

import torch
import torch.distributed as dist
from torch import Tensor

from fp8c.state import State

KEY = "ranks"
VERSION = 1


def _place() -> tuple[int, int]:
    return (dist.get_rank(), dist.get_world_size()) if dist.is_initialized() else (0, 1)


def packed(own: State) -> dict[str, bytes]:
    """A checkpoint's tensors must keep their shapes, but its bytes need not."""
    states = [own] * _place()[1]
    if dist.is_initialized():
        dist.all_gather_object(states, own)
    file = io.BytesIO()
    torch.save({"version": VERSION, "states": states}, file)
    return {KEY: file.getvalue()}


def _merged(key: str, tensors: list[Tensor], present: Tensor | None) -> Tensor:
    """The largest amax of each step saturates no rank's values. Experts may have moved, so they share one too."""
    if not key.rstrip("_0123456789").endswith("amax"):
        return tensors[_place()[0] % len(tensors)]
    largest = torch.cat([each.reshape(-1, each.shape[-1]) for each in tensors]).amax(0)
    return largest.expand(*(tensors[0] if present is None else present).shape[:-1], -1).clone()


def unpacked(data: bytes, present: Mapping[str, Tensor], prefixes: Collection[str]) -> State:
    """This rank's state. `prefixes` are those of its modules: other stages of a pipeline have others."""
    stored = torch.load(io.BytesIO(data), weights_only=True)
    if stored["version"] > VERSION:
        raise ValueError("the stored state is from a newer fp8c")
    states: list[State] = stored["states"]
    rank, ranks = _place()
    if len(states) == ranks:
        return states[rank]
    keys = dict.fromkeys(key for state in states for key in state)
    own = [key for key in keys if key in present or key.removesuffix(key.rpartition(".")[2]) in prefixes]
    if keys:
        warnings.warn(
            f"the stored state is that of {len(states)} ranks, and there are now {ranks}; "
            "each history takes the largest amaxes of all of them",
            stacklevel=3,
        )
    return {key: _merged(key, [state[key] for state in states if key in state], present.get(key)) for key in own}
