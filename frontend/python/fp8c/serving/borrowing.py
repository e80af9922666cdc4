"""Finds the modules whose weights other code uses too. That code would read FP8 codes without their scales."""

import collections
import dis
import functools
import inspect
import itertools
from collections.abc import Iterator
from types import CodeType
from typing import Any

from torch import nn

_HARMLESS = "device", "shape", "size", "is_cuda", "requires_grad"


def _code_under_forward(kind: type[nn.Module]) -> set[CodeType]:
    """Of forward, and of the methods that it names, directly or not."""
    found: set[CodeType] = set()
    names = ["forward"]
    while names:
        method = inspect.getattr_static(kind, names.pop(), None)
        code = inspect.unwrap(method).__code__ if inspect.isfunction(method) else None
        if code and code not in found:
            found.add(code)
            names += code.co_names
    return found


def _attribute_chains(code: CodeType) -> Iterator[list[str]]:
    instructions = (each for each in dis.get_instructions(code) if each.opname != "EXTENDED_ARG")
    for is_chain, run in itertools.groupby(instructions, lambda each: each.opname in ("LOAD_ATTR", "LOAD_METHOD")):
        if is_chain:
            yield [each.argval for each in run]


@functools.cache
def _paths_read_by(kind: type[nn.Module]) -> tuple[str, ...]:
    """Such as .mixer.dt_proj, for a forward that has layer.mixer.dt_proj.weight in it."""
    return tuple(
        ".".join(["", *chain[:place]])
        for code in _code_under_forward(kind)
        for chain in _attribute_chains(code)
        if "weight" in chain[1:] and (place := chain.index("weight")) and chain[-1] not in _HARMLESS
    )


def borrowed_weights(model: nn.Module) -> dict[nn.Module, str]:
    """By module, the reason why its weight must stay wide."""
    reasons = {}
    owners = collections.Counter(id(weight) for each in model.modules() for weight in each.parameters(recurse=False))
    for module in model.modules():
        if any(owners[id(weight)] > 1 and weight.dim() > 1 for weight in module.parameters(recurse=False)):
            reasons[module] = "its weight is tied to another module's"
        kind: Any = type(module)
        # The fast path that reads the weights of PyTorch's encoder is switched off.
        if not issubclass(kind, nn.TransformerEncoder | nn.TransformerEncoderLayer) and (ends := _paths_read_by(kind)):
            read = (inner for name, inner in module.named_modules() if f".{name}".endswith(ends))
            reasons |= dict.fromkeys(read, f"{kind.__name__} reads its weight directly")
    return reasons
