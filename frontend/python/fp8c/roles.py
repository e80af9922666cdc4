"""Tells routers, adapters and experts from plain linears, by names and by the modules around them."""

import re
from collections.abc import Iterable, Sequence

from torch import Tensor, nn

ROLES = "routers", "adapters", "experts"
USUALLY_WIDE = "routers", "adapters"
# The reasons for staying wide that the user has asked for, and needs no warning of.
FILTERED = "the filter left it out"
NOT_FROZEN = "the frozen model has it wide"
KEPT_WIDE = {role: f"keep_wide has {role}" for role in ROLES}
MOST_EXPERTS = 4096  # A linear with more outputs is no router, but a head or a dictionary.


def checked_roles(keep_wide: Iterable[str]) -> frozenset[str]:
    if isinstance(keep_wide, str):
        raise TypeError("keep_wide must be a list of strings")
    roles = frozenset(keep_wide)
    for role in roles.difference(ROLES):
        raise ValueError(f"keep_wide takes {', '.join(ROLES)}, not {role!r}")
    return roles


def says_expert(*names: str) -> bool:
    return any("expert" in name.lower() for name in names)


def role_by_name(name: str, class_names: Sequence[str], outputs: int) -> str | None:
    """`name` is a linear's path, and `class_names` has the classes of the modules along it."""
    words = name.split(".")
    if any(re.fullmatch(r"lora_?(a|b|up|down)", word, re.IGNORECASE) for word in words[-2:]):
        return "adapters"
    named = any(re.search(r"(^|_)router($|_)", word) for word in words[-2:])
    classed = any(class_name.endswith("Router") for class_name in class_names[-3:])
    return "routers" if (named or classed) and outputs <= MOST_EXPERTS and not says_expert(*words[-3:]) else None


def _counts_of_experts(block: nn.Module) -> set[int]:
    """Of the stacks that it or a child holds, and of a list of experts."""
    counts = {len(stack) for stack in block.parameters(recurse=False) if stack.dim() == 3}
    for name, child in block.named_children():
        if says_expert(name, type(child).__name__):
            counts |= {len(stack) for stack in child.parameters() if stack.dim() == 3}
            counts |= {len(child)} if isinstance(child, nn.ModuleList | nn.ModuleDict) else set()
    return counts - {1}


def _takes_a_top_k(module: nn.Module) -> bool:
    codes = (getattr(method, "__code__", None) for method in vars(type(module)).values())
    return any(code and "topk" in code.co_names for code in codes)


def _matrix_shape(module: nn.Module) -> tuple[int, ...] | None:
    weight = getattr(module, "weight", None)
    if not isinstance(weight, Tensor) or nn.parameter.is_lazy(weight):
        return None
    return tuple(weight.shape) if weight.dim() == 2 else None


def _is_router(words: Sequence[str], path: Sequence[nn.Module], outputs: int) -> bool:
    """`path` has the modules from the model down to the linear, and `words` their names."""
    *outer, parent, linear = path
    shapes = [_matrix_shape(child) for child in parent.children() if child is not linear and _matrix_shape(child)]
    has_twin = _matrix_shape(linear) in shapes  # As a SwiGLU's gate has.
    counts, chooses = _counts_of_experts(parent), _takes_a_top_k(parent)
    if not has_twin and (counts or chooses) and (outputs in counts or words[-1] in ("gate", "gating")):
        return True
    # Or it is the only linear of a module that is there to choose. A model that samples from its head has more in it.
    is_gate = len(words) > 1 and words[-2] in ("gate", "gating") and bool(_counts_of_experts(outer[-1]))
    return not shapes and (is_gate or (chooses and not counts and len(list(parent.parameters())) <= 3))


def role_of(model: nn.Module, name: str, outputs: int) -> str | None:
    """The role of the linear that has this name and so many outputs."""
    words = name.split(".") if name else []
    path = [model.get_submodule(".".join(words[:depth])) for depth in range(len(words) + 1)]
    role = role_by_name(name, [type(module).__name__ for module in path], outputs)
    is_small = outputs <= MOST_EXPERTS and isinstance(getattr(path[-1], "weight", None), Tensor)
    if not role and words and is_small and _is_router(words, path, outputs):
        return "routers"
    return role
