"""Changes a module's class in place, under whatever PyTorch, accelerate and transformers have put around it."""

import types
from collections.abc import Iterator

from torch import nn
from torch.nn.utils import parametrize


def plain_class(module: nn.Module) -> type[nn.Module]:
    kind: type[nn.Module] = parametrize.type_before_parametrizations(module)
    return kind


def _places_within(holder: object) -> Iterator[tuple[object, str]]:
    """transformers' tensor and expert parallelism keep forward in a closure, or in a dispatcher of tokens there."""
    if isinstance(holder, types.FunctionType) and holder.__module__.startswith("transformers.distributed."):
        places: list[tuple[object, str]] = [(cell, "cell_contents") for cell in holder.__closure__ or ()]
    else:
        places = [(holder, name) for name in vars(holder)] if hasattr(holder, "experts_forward") else []
    for place in places:
        yield place
        yield from _places_within(getattr(*place))


def _places_of_forward(module: nn.Module) -> list[tuple[object, str]]:
    """Where wrappers hold the class's forward, bound to the module. accelerate's hooks keep it as _old_forward."""
    own = types.MethodType(type(module).forward, module)
    outer: list[tuple[object, str]] = [(module, name) for name in ("forward", "_old_forward") if name in vars(module)]
    inner = [within for place in outer for within in _places_within(getattr(*place))]
    return [place for place in outer + inner if getattr(*place) == own]


def has_own_forward(module: nn.Module) -> bool:
    """Whether a call reaches its class's forward."""
    return "forward" not in vars(module) or bool(_places_of_forward(module))


def change_class(module: nn.Module, kind: type[nn.Module]) -> None:
    places = _places_of_forward(module)
    if parametrize.is_parametrized(module):  # It has a class of its own, which holds the parametrised properties.
        kind = type(f"Parametrized{kind.__name__}", (kind,), dict(vars(type(module))))
    module.__class__ = kind
    for holder, name in places:
        setattr(holder, name, types.MethodType(kind.forward, module))
