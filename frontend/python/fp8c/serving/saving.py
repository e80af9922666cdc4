"""A frozen model's tensors and `quantization_config`, in the forms that `fp8c quantize` writes."""

import warnings
from collections.abc import Iterator, Sequence
from typing import Any

from torch import Tensor, nn

from fp8c.roles import says_expert
from fp8c.serving.formats import Scheme, compressed_tensors_config, fp8_config
from fp8c.serving.modules import Frozen, FrozenExperts, as_rows, is_in_order, weight_names
from fp8c.serving.renaming import Renaming
from fp8c.serving.scales import BLOCK, Quantised, compacted


def _split(path: str, stack: Tensor, projections: Sequence[str]) -> Iterator[tuple[str, Tensor]]:
    for expert, matrix in enumerate(stack):
        for projection, part in zip(projections, matrix.chunk(len(projections)), strict=True):
            yield f"{path}.{expert}.{projection}", part


def _split_quantised(path: str, stack: Quantised, projections: Sequence[str]) -> Iterator[tuple[str, Quantised]]:
    pairs = zip(_split(path, stack.codes, projections), _split(path, stack.scales, projections), strict=True)
    for place, ((linear, codes), (_, scales)) in enumerate(pairs):
        expert = place // len(projections)
        yield linear, Quantised(codes, scales, None if stack.input_scale is None else stack.input_scale[[expert]])


def _ends_inside_a_block(weight: Tensor) -> bool:
    return any(size > BLOCK and size % BLOCK for size in weight.shape)


def _holds_wide_experts(path: str, module: nn.Module) -> bool:
    """The fp8 method would replace any module named experts, even DBRX's, whose stacks are in a child."""
    if module._parameters:
        return says_expert(path)
    return path.endswith(".experts") and not any(isinstance(each, Frozen) for each in module.modules())


class Checkpoint:
    """Its names are the model's. transformers turns those back into the ones that the family is published with."""

    def __init__(self, model: Any) -> None:
        self.tensors: dict[str, Tensor] = model.state_dict()
        self._renaming = Renaming(model)
        self._linears: dict[str, Quantised] = {}  # With their scales as they are stored.
        self._schemes: dict[str, Scheme] = {}
        self._wide: list[str] = []
        self._widened: list[str] = []
        modules = dict(model.named_modules(remove_duplicate=False))
        for path, module in modules.items():
            if isinstance(module, Frozen):
                self._add_frozen(path, module)
            elif is_in_order(module):
                self._split_wide(path, module)
            elif isinstance(module, nn.Linear) or _holds_wide_experts(path, module):
                self._wide.append(path)
        # transformers would join or transpose these codes as it saves them, and leave their scales behind.
        self.keeps_own_names = any(self._renaming.rebuilds(f"{path}.weight") for path in self._linears)
        self.config = self._config(modules) if self._linears else None
        scale_name = "weight_scale_inv" if self.config and self.config["quant_method"] == "fp8" else "weight_scale"
        for path, weight in self._linears.items():
            for name, tensor in zip(("weight", scale_name, "input_scale"), weight, strict=True):
                self.tensors |= {} if tensor is None else {f"{path}.{name}": tensor}
        if self._widened:
            warnings.warn(
                f"transformers cannot load {self._widened[0]} and its like in FP8, so they are saved wide", stacklevel=4
            )

    def _split_wide(self, path: str, module: nn.Module) -> None:
        for name in weight_names(module):
            stack = as_rows(module, self.tensors.pop(f"{path}.{name}"))
            for linear, part in _split(path, stack, self._renaming.projections(path, name) or ()):
                self.tensors[f"{linear}.weight"] = part.contiguous()
                self._wide.append(linear)

    def _as_linears(self, path: str, module: Frozen, name: str) -> dict[str, Quantised] | None:
        """None if transformers would not read this weight's scales."""
        if isinstance(module, nn.Linear):
            parts = {path: module.quantised(name)}
        elif isinstance(module, FrozenExperts) and (projections := self._renaming.projections(path, name)):
            parts = dict(_split_quantised(path, module.quantised(name), projections))
        else:
            return None
        for linear, part in parts.items():
            if (scales := compacted(part.scales, module.fp8c_scales)) is None:
                return None
            parts[linear] = part._replace(scales=scales)
        return parts

    def _add_frozen(self, path: str, module: Frozen) -> None:
        for name, _ in module.named_buffers(recurse=False):
            self.tensors.pop(f"{path}.{name}", None)
        linears = {name: self._as_linears(path, module, name) for name in weight_names(module)}
        for name, found in linears.items():
            weight = module.quantised(name)
            if found and all(linears.values()):
                del self.tensors[f"{path}.{name}"]
                self._linears |= found
                self._schemes |= dict.fromkeys(found, Scheme(module.fp8c_scales, weight.input_scale is not None))
                continue
            is_unscaled = weight.codes.dim() == 3 and bool((weight.scales == 1).all())
            values = weight.codes if is_unscaled else weight.dequantised(module.compute_dtype)
            self.tensors[f"{path}.{name}"] = as_rows(module, values).contiguous()
            self._widened += [] if is_unscaled else [path]
        self._wide += [] if all(linears.values()) else [path]

    def _config(self, modules: dict[str, nn.Module]) -> dict[str, Any]:
        """Only the fp8 method has block scales for merged experts, and only compressed-tensors takes Llama 4's."""
        uneven = any(_ends_inside_a_block(weight.codes) for weight in self._linears.values())
        has_experts = any(path not in modules for path in self._linears)
        all_blocks = all(scheme.granularity == "block" for scheme in self._schemes.values())
        suits_fp8 = not uneven and not self.keeps_own_names  # Its loader fails on a family that splits a weight.
        if all_blocks and not any(map(is_in_order, modules.values())) and (has_experts or suits_fp8):
            if uneven:
                warnings.warn(
                    "transformers can load this checkpoint only on a GPU: a size ends inside a block", stacklevel=5
                )
            return fp8_config(self._wide)
        has_short_block = any(weight.codes.shape[1] % BLOCK for weight in self._linears.values())
        return compressed_tensors_config(self._schemes, self._wide, has_short_block)
