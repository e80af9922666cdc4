"""Keeps weights' casts from one micro-batch to the next."""

import contextlib
import warnings
from collections.abc import Iterable, Iterator, Sequence

import torch
from torch import Tensor, nn
from torch.optim.optimizer import register_optimizer_step_post_hook

from fp8c import prepared
from fp8c.prepared import KEPT
from fp8c.tables import tables

is_keeping = False  # Whether a block is open. Dynamo guards on this, and so compiles once for each value.


def could_be_kept(weight: object) -> bool:
    """A compiled graph serves many modules, so it treats them alike. Its operators then see which are kept."""
    return is_keeping and isinstance(weight, nn.Parameter) and weight.dim() >= 2


def kept_places(inputs: Sequence[Tensor]) -> tuple[int, ...]:
    if torch.compiler.is_compiling():
        return tuple([place for place, tensor in enumerate(inputs) if could_be_kept(tensor)])
    return tuple([place for place, tensor in enumerate(inputs) if id(tensor) in KEPT])


def keeping_flags(names: Sequence[str]) -> tuple[str, ...]:
    return (f"--keep-casts={','.join(names)}",) if names else ()


def kept_names(flags: Sequence[str]) -> set[str]:
    return {name for flag in flags if flag.startswith("--keep-casts=") for name in flag.partition("=")[2].split(",")}


def _warn_of_what_is_cast_again(model: nn.Module, weights: Sequence[Tensor]) -> None:
    histories = {name for state in tables().recipes.values() for name in state}
    holders = [*model.modules(), *weights]
    if any(name.rpartition(".")[2] in histories for holder in holders for name in getattr(holder, "fp8c_state", ())):
        warnings.warn("fp8c cannot keep casts under delayed scaling, whose scales change at each step", stacklevel=4)
    if any(hasattr(weight, "device_mesh") for weight in weights):
        warnings.warn("fp8c cannot keep the casts of sharded weights", stacklevel=4)


def _count(weights: Iterable[int], change: int) -> None:
    global is_keeping
    for key in weights:
        KEPT[key] = KEPT.get(key, 0) + change
        if not KEPT[key]:
            del KEPT[key]
    is_keeping = bool(KEPT)


@contextlib.contextmanager
def keep_casts(model: nn.Module) -> Iterator[None]:
    """Casts each of the model's weights once for all the calls inside.

    A weight is cast again after an optimiser's step, and after any write that its version counter shows.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(f"model must be a module, not {type(model).__name__}")
    weights = {
        id(weight): weight
        for weight in model.parameters()
        if not nn.parameter.is_lazy(weight) and weight.dim() >= 2 and weight.dtype in tables().wide_type_names
    }
    _warn_of_what_is_cast_again(model, list(weights.values()))
    _count(weights, 1)
    hook = register_optimizer_step_post_hook(lambda *_: prepared.renew(weights))
    try:
        prepared.renew(weights)
        yield
    finally:
        hook.remove()
        _count(weights, -1)
        prepared.discard(weights.keys() - KEPT.keys())
