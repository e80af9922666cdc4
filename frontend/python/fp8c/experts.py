"""transformers' modules of experts, converted. Each model has a class of its own, so the converted ones are derived."""

import warnings
from typing import Any

import torch
from torch import Tensor, nn

from fp8c.activation import Funcs, traced_activation
from fp8c.local_experts import LocalExperts
from fp8c.recipes import Choices
from fp8c.stacks import run_stacks
from fp8c.tables import tables
from fp8c.weights import is_parallel, is_wrapped


def stack_names(module: nn.Module) -> tuple[str, str]:
    return "gate_up_proj" if getattr(module, "has_gate", True) else "up_proj", "down_proj"


class ConvertedExperts(LocalExperts):
    act_fn: Any
    down_proj: Any
    is_transposed: bool
    _fp8c_activation: Funcs | None

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A derived class has no name that pickle could look up."""
        return new_experts, (self.fp8c_original,), self.__getstate__()  # type: ignore[no-untyped-call]

    def __setattr__(self, name: str, value: Any) -> None:
        """The activation may depend on any setting, as gpt-oss's does on `limit`."""
        is_setting = not name.startswith("_") and name not in ("training", "forward")
        changes = (
            is_setting and (isinstance(value, int | float) or callable(value)) and getattr(self, name, value) != value
        )
        super().__setattr__(name, value)
        if changes and "_fp8c_activation" in vars(self):
            self._fp8c_activation = self.trace_activation()

    def _activate(self, hidden: Tensor) -> Tensor:
        raise NotImplementedError

    def _fused_activation(self) -> Funcs | None:
        """Hooks may come after the trace."""
        for child in self._modules.values():
            if child is not None and (child._forward_hooks or child._forward_pre_hooks):
                return None
        return self._fp8c_activation

    def _is_left_to_pytorch(self) -> bool:
        for name in stack_names(self):
            stack = getattr(self, name)
            if is_wrapped(stack) and not is_parallel(stack):
                if not torch.compiler.is_compiling():
                    kind = type(stack).__name__
                    warnings.warn(f"fp8c leaves experts whose weight is a {kind} to that class", stacklevel=1)
                return True
        return bool(stack.is_meta)

    def _choose(self, choices: Choices, name: str = "") -> None:
        super()._choose(choices, name)
        self._fp8c_activation = self.trace_activation()

    def trace_activation(self) -> Funcs | None:
        width = getattr(self, stack_names(self)[0]).shape[2 if self.is_transposed else 1]
        return traced_activation(self, self._activate, width)

    def _stack_names(self) -> tuple[str, ...]:
        return stack_names(self)

    def _run(self, x: Tensor, route: dict[str, Tensor], stacks: tuple[str, ...], activation: Funcs = ()) -> Tensor:
        names = [*stacks, *(f"{stack}_bias" for stack in stacks if getattr(self, "has_bias", False))]
        weights = {name: getattr(self, name) for name in names}
        if not torch.is_autocast_enabled(x.device.type):
            x = x.to(self.down_proj.dtype)
        state = {name: history for name, history in self._histories().items() if name.startswith(stacks)}
        return run_stacks(self._fp8c_flags, x, route, weights, self.is_transposed, activation, state, self._fp8c_origin)


class _Routed(ConvertedExperts):
    """For the classes that take part in transformers' interface for experts."""

    has_gate: bool
    _apply_gate: Any
    _apply_post_expert_norm: Any

    def _activate(self, hidden: Tensor) -> Tensor:
        active: Tensor = self._apply_gate(hidden) if self.has_gate else self.act_fn(hidden)
        return active

    def forward(self, hidden_states: Tensor, top_k_index: Tensor, top_k_weights: Tensor) -> Tensor:
        if self._is_left_to_pytorch():
            return self.fp8c_original.forward(self, hidden_states, top_k_index, top_k_weights)  # type: ignore[no-any-return]
        stacks, has_norm = stack_names(self), getattr(self, "has_post_expert_norm", False)
        if (activation := self._fused_activation()) and not has_norm:
            route = {"expert": top_k_index, "share": top_k_weights}
            return self._run(hidden_states, route, stacks, activation).to(hidden_states.dtype)
        ids, last = top_k_index.flatten(), self.down_proj.shape[0] - 1
        hidden = self._run(hidden_states, {"expert": top_k_index}, stacks[:1]).flatten(0, 1)
        each = self._run(self._activate(hidden), {"expert": ids[:, None]}, stacks[1:]).flatten(0, 1)
        if has_norm:
            present = ids.clamp(0, last)
            each = self._apply_post_expert_norm(each, present).masked_fill((present != ids)[:, None], 0)
        weighted = each.view(*top_k_index.shape, each.shape[-1]) * top_k_weights[..., None]
        return weighted.sum(1).to(hidden_states.dtype)


class _InOrder(ConvertedExperts):
    """For Llama 4, which gives each expert an equal run of rows."""

    is_transposed = True

    def _activate(self, hidden: Tensor) -> Tensor:
        gate, up = hidden.chunk(2, dim=-1)
        active: Tensor = up * self.act_fn(gate)
        return active

    def forward(self, hidden_states: Tensor) -> Tensor:
        if self._is_left_to_pytorch():
            return self.fp8c_original.forward(self, hidden_states)  # type: ignore[no-any-return]
        x, experts, stacks = hidden_states.flatten(0, -2), self.down_proj.shape[0], stack_names(self)
        if x.shape[0] % experts:
            raise ValueError(f"{experts} experts cannot share {x.shape[0]} rows equally")
        route = {"ends": torch.arange(1, experts + 1, dtype=torch.int32, device=x.device) * (x.shape[0] // experts)}
        if activation := self._fused_activation():
            return self._run(x, route, stacks, activation)
        return self._run(self._activate(self._run(x, route, stacks[:1])), route, stacks[1:])


def form_of(original: type[nn.Module]) -> type[ConvertedExperts] | None:
    """It goes by the code of forward, so a subclass that computes something else has no form."""
    code = getattr(original.forward, "__code__", None)
    forms = {"use_experts_implementation": _Routed, "Llama4TextExperts": _InOrder}
    return forms.get(code.co_qualname.partition(".")[0]) if code else None


def are_known_experts(module: nn.Module) -> bool:
    if not isinstance(module, ConvertedExperts) and not form_of(type(module)):
        return False
    stacks = [getattr(module, name, None) for name in stack_names(module)]
    return all(isinstance(w, Tensor) and w.dim() == 3 and w.dtype in tables().wide_type_names for w in stacks)


_DERIVED: dict[type[nn.Module], type[ConvertedExperts]] = {}


def converted_class(original: type[nn.Module]) -> type[ConvertedExperts]:
    """It keeps the name, by which transformers and accelerate know the class."""
    if original not in _DERIVED:
        form, members = form_of(original), {"fp8c_original": original, "__module__": __name__}
        assert form
        _DERIVED[original] = type(original.__name__, (form, original), members)
    return _DERIVED[original]


def new_experts(original: type[nn.Module]) -> ConvertedExperts:
    """Pickled models name this function."""
    return object.__new__(converted_class(original))
