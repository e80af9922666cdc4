"""Linears and experts whose weights are FP8. A frozen module is the same object, with a class derived from its own."""

import functools
import warnings
from collections.abc import Callable, Mapping
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn.utils import parametrize

from fp8c.activation import Funcs
from fp8c.classes import change_class, has_own_forward
from fp8c.conversion import replacements
from fp8c.converted import Converted, ConvertedLinear
from fp8c.experts import ConvertedExperts, converted_class, form_of, stack_names
from fp8c.recipes import Choices
from fp8c.serving.product import FLAGS, frozen_linear, frozen_linear_node
from fp8c.serving.scales import BLOCK, FP8, Quantised, by_row, compacted
from fp8c.stacks import run_stacks
from fp8c.weights import is_parallel

BEFORE_FREEZING: list[Callable[[], None]] = []  # Loading and unpickling call these too.


def is_in_order(module: nn.Module) -> bool:
    """Whether it is Llama 4's experts, which take no part in transformers' interface for experts."""
    return type(module).__name__ == "Llama4TextExperts"


def lies_transposed(module: nn.Module) -> bool:
    return bool(getattr(module, "is_transposed", is_in_order(module) or type(module).__name__ == "Conv1D"))


def as_rows(module: nn.Module, weight: Tensor) -> Tensor:
    """Turns a weight as the module has it into [..., N, K], or back."""
    return weight.mT if lies_transposed(module) else weight


def weight_names(module: nn.Module) -> tuple[str, ...]:
    return stack_names(module) if hasattr(module, "down_proj") else ("weight",)


def _input_scale_name(name: str) -> str:
    return "input_scale" if name == "weight" else f"{name}_input_scale"


class Frozen(Converted):
    """Its weights are parameters of their old shapes, with K innermost in memory. Its scales are f32 buffers."""

    fp8c_scales: str
    fp8c_converted: type[Converted]
    compute_dtype: torch.dtype  # What the weights were. PEFT gives adapters this type.
    _fp8c_halved: list[str]  # The weights in which a block of gate's rows ends early, and up's start afresh.

    def __reduce_ex__(self, protocol: Any) -> Any:
        """A derived class has no name that pickle could look up."""
        kind = getattr(self, "fp8c_original", self.fp8c_converted)
        return new_frozen, (kind,), self.__getstate__()  # type: ignore[no-untyped-call]

    def _choose(self, choices: Choices, name: str = "") -> None:
        """`convert` leaves it as it is."""

    def _scale_name(self, name: str) -> str:
        return f"{name}_scale_inv" if self.fp8c_scales == "block" else f"{name}_scale"

    def _codes(self, name: str) -> Tensor:
        """They get no gradient, even after requires_grad_()."""
        codes: Tensor | None = self._parameters.get(name)
        if codes is None:
            raise RuntimeError(f"{name} is frozen in FP8, so it cannot be pruned, parametrised or adapted in place")
        if codes.dtype != FP8:
            raise RuntimeError(
                f"{name} is frozen in FP8, but has become {codes.dtype}; under FSDP2, use a policy with no param_dtype"
            )
        if not codes.requires_grad:
            return codes
        if torch.is_grad_enabled() and not torch.compiler.is_compiling():
            warnings.warn(
                "a weight that is frozen in FP8 gets no gradient; to train it, leave it out with freeze's filter",
                stacklevel=1,
            )
        return codes.detach()

    def quantised(self, name: str) -> Quantised:
        codes, scales = as_rows(self, self._codes(name)), getattr(self, self._scale_name(name))
        halves = scales.chunk(2, -2) if name in self._fp8c_halved else [scales]
        rows = torch.cat([by_row(each, codes.shape[-2] // len(halves), self.fp8c_scales) for each in halves], -2)
        return Quantised(codes, rows, self._buffers[_input_scale_name(name)])

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> Self:
        """Codes and scales follow the module to another device, but never to another type."""
        weights = [getattr(self, name) for name in weight_names(self)]
        fixed = {id(tensor) for tensor in (*weights, *self._buffers.values())}

        def keeping_types(tensor: Tensor) -> Tensor:
            if id(tensor) in fixed and (probe := fn(tensor.new_empty(0))).dtype != tensor.dtype:
                return tensor.to(probe.device)
            return fn(tensor)

        self.compute_dtype = fn(weights[0].new_empty(0, dtype=self.compute_dtype)).dtype
        return super()._apply(keeping_types, recurse)

    def _load_from_state_dict(self, state_dict: Mapping[str, Any], prefix: str, *more: Any) -> None:
        """PyTorch would cast a wide weight to FP8 with no scale."""
        *_, errors = more
        for key in (prefix + name for name in weight_names(self)):
            if key in state_dict and state_dict[key].dtype != FP8:
                errors.append(f"{key} is frozen in FP8, and cannot take {state_dict[key].dtype}; load, then freeze")
                return
        super()._load_from_state_dict(state_dict, prefix, *more)


class FrozenLinear(Frozen, ConvertedLinear):
    def _unusual(self, x: Any, weight: Tensor, bias: Tensor | None) -> Any:
        if is_parallel(weight) or is_parallel(x):
            raise RuntimeError("a frozen linear cannot run under tensor parallelism; use fp8c.convert")
        return super()._unusual(x, weight, bias)

    def _multiply(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        buffers: dict[str, Any] = self._buffers  # A module's own lookup is slow.
        block = BLOCK * (self.fp8c_scales == "block")
        scale = buffers["weight_scale_inv" if block else "weight_scale"]
        codes = self._codes("weight")
        multiply = frozen_linear_node if torch.compiler.is_compiling() else frozen_linear
        return multiply(x, codes.T if self._transposed else codes, scale, buffers["input_scale"], bias, block)


class FrozenExperts(Frozen, ConvertedExperts):
    def trace_activation(self) -> Funcs | None:
        return None if self._fp8c_halved else super().trace_activation()

    def _run(self, x: Tensor, route: dict[str, Tensor], stacks: tuple[str, ...], activation: Funcs = ()) -> Tensor:
        weights = {name: as_rows(self, self._codes(name)) for name in stacks}
        for stack in stacks:
            for name in self._scale_name(stack), _input_scale_name(stack), f"{stack}_bias":
                if getattr(self, name, None) is not None:
                    weights[name] = getattr(self, name)
        if stacks[0] not in self._fp8c_halved:
            return run_stacks(FLAGS, x, route, weights, False, activation, {}, "")
        halves = [{name: tensor.chunk(2, 1)[half] for name, tensor in weights.items()} for half in (0, 1)]
        return torch.cat([run_stacks(FLAGS, x, route, half, False, (), {}, "") for half in halves], -1)


@functools.cache
def _derived(converted: type) -> type[Frozen]:
    form = FrozenExperts if issubclass(converted, ConvertedExperts) else FrozenLinear
    return type(converted.__name__, (form, converted), {"fp8c_converted": converted, "__module__": __name__})


def _frozen_class(converted: type) -> type[Frozen]:
    for prepare in BEFORE_FREEZING:
        prepare()
    return _derived(converted)


def new_frozen(kind: Any) -> Frozen:
    """Pickled models name this function."""
    converted: type = kind if issubclass(kind, Converted) else converted_class(kind)
    return object.__new__(_frozen_class(converted))


def _converted_class_of(module: nn.Module) -> type | None:
    kind: Any = type(module)
    linears = replacements()
    if issubclass(kind, Converted):
        return kind if kind in linears.values() or "fp8c_original" in vars(kind) else None
    return converted_class(kind) if form_of(kind) else linears.get(kind)


def can_freeze(module: nn.Module) -> bool:
    """Whether it is known to compute a plain product with weights that are its own parameters."""
    if not _converted_class_of(module) or parametrize.is_parametrized(module) or not has_own_forward(module):
        return False
    return all(type(module._parameters.get(name)) is nn.Parameter for name in weight_names(module))


def _kept_scales(scales: Tensor, granularity: str) -> tuple[Tensor | None, bool]:
    """As a GEMM takes them, and whether gate and up have blocks of their own."""
    is_stack = scales.dim() == 3
    whole = compacted(scales, "channel" if is_stack and granularity == "tensor" else granularity)
    if whole is not None or not is_stack or scales.shape[1] % 2:
        return whole, False
    halves = compacted(scales.unflatten(1, (2, -1)), granularity)
    return None if halves is None else halves.flatten(1, 2), True


def freeze_module(module: nn.Module, weights: Mapping[str, Quantised], granularity: str, dtype: torch.dtype) -> bool:
    """Puts these in its weights' place. Fails, and changes nothing, if the scales do not have that granularity."""
    kept = {name: _kept_scales(weight.scales, granularity) for name, weight in weights.items()}
    converted = _converted_class_of(module)
    if not converted or any(scales is None for scales, _ in kept.values()):
        return False
    change_class(module, _frozen_class(converted))
    assert isinstance(module, Frozen)
    vars(module).pop("fp8c_left", None)
    module.fp8c_state, module.fp8c_scales, module.compute_dtype = {}, granularity, dtype
    module._fp8c_halved = [name for name, (_, is_halved) in kept.items() if is_halved]
    is_static = granularity != "block" and all(weight.input_scale is not None for weight in weights.values())
    module.fp8c_recipe = f"frozen with {granularity} scales{' and a static input scale' * is_static}"
    for name, weight in weights.items():
        setattr(module, name, nn.Parameter(as_rows(module, weight.codes.contiguous()), requires_grad=False))
        module.register_buffer(module._scale_name(name), kept[name][0])
        module.register_buffer(_input_scale_name(name), weight.input_scale if is_static else None)
    if isinstance(module, FrozenExperts):
        module._fp8c_activation = module.trace_activation()
    return True
