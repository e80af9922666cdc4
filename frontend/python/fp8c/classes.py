"""Changes a module's class in place, under whatever PyTorch and accelerate have put around it."""

import types

from torch import nn
from torch.nn.utils import parametrize


def plain_class(module: nn.Module) -> type[nn.Module]:
    kind: type[nn.Module] = parametrize.type_before_parametrizations(module)
    return kind


def _is_own(module: nn.Module, name: str) -> bool:
    return getattr(vars(module).get(name), "__func__", None) is type(module).forward


def has_own_forward(module: nn.Module) -> bool:
    """Whether a call reaches its class's forward. accelerate's hooks wrap that, and keep it as _old_forward."""
    return "forward" not in vars(module) or _is_own(module, "forward") or _is_own(module, "_old_forward")


def change_class(module: nn.Module, kind: type[nn.Module]) -> None:
    bound = [name for name in ("forward", "_old_forward") if _is_own(module, name)]
    if parametrize.is_parametrized(module):  # It has a class of its own, which holds the parametrised properties.
        kind = type(f"Parametrized{kind.__name__}", (kind,), dict(vars(type(module))))
    module.__class__ = kind
    vars(module).update({name: types.MethodType(kind.forward, module) for name in bound})
