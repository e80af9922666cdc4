"""How transformers maps a checkpoint's tensors to a model's parameters: it renames, stacks, joins and splits them."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from torch import Tensor
from transformers import core_model_loading as rules
from transformers.conversion_mapping import get_model_conversion_mapping

from fp8c.serving.modules import is_in_order

_PROJECTIONS = {"gate_up_proj": ("gate_proj", "up_proj"), "up_proj": ("up_proj",), "down_proj": ("down_proj",)}
_MIXTRALS_PROJECTIONS = {"gate_up_proj": ("w1", "w3"), "down_proj": ("w2",)}


def missing_converters(model: Any) -> list[Any]:
    """Llama 4's FP8 checkpoints have linears for each expert. transformers changes the model; these stack them."""
    return [
        rules.WeightConverter(
            [f".experts.*.{projection}.weight" for projection in _PROJECTIONS[stack]],
            f".experts.{stack}",
            [rules.MergeModulelist(0), *joins, rules.Transpose(1, 2)],
        )
        for stack, joins in (("gate_up_proj", [rules.Concatenate(1)]), ("down_proj", []))
        if any(map(is_in_order, model.modules()))
    ]


class Renaming:
    def __init__(self, model: Any, key_mapping: dict[str, str] | None = None) -> None:
        transforms = [*get_model_conversion_mapping(model, key_mapping), *missing_converters(model)]
        self._model, self._keys = model, dict.fromkeys(model.state_dict(), True)
        self._renamings = [each for each in transforms if isinstance(each, rules.WeightRenaming)]
        self._converters = [each for each in transforms if isinstance(each, rules.WeightConverter)]

    def _rename(self, key: str) -> tuple[str, str | None]:
        """With the pattern of the converter that takes it, if one does."""
        prefix = self._model.base_model_prefix
        renamed = rules.rename_source_key(key, self._renamings, self._converters, prefix, self._keys)
        return (key, None) if renamed[0] not in self._keys and key in self._keys else renamed

    def by_parameter(self, keys: Sequence[str]) -> dict[str, list[str]]:
        """The stored tensors that each parameter is made from. Of the parts of a split, only the first is listed."""
        found: dict[str, list[str]] = {}
        for key in sorted(keys, key=rules.dot_natural_key):
            if (name := self._rename(key)[0]) in self._keys:
                found.setdefault(name, []).append(key)
        return found

    def converted(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Does to these tensors what loading does to the stored ones of their names, which make one parameter."""
        name, pattern = self._rename(next(iter(tensors)))
        if pattern is None:
            return {name: next(iter(tensors.values()))}
        converter: Any = copy.deepcopy(next(each for each in self._converters if pattern in each.source_patterns))
        for key, tensor in tensors.items():
            converter.add_tensor(name, key, self._rename(key)[1], tensor)
        results = converter.convert(name, model=self._model, config=self._model.config)
        return {key: result[0] if isinstance(result, list) else result for key, result in results.items()}

    def rebuilds(self, name: str) -> bool:
        """Whether the family publishes this parameter joined or transposed. A rule may name only its module."""
        targets = (target.strip(".") for each in self._converters for target in each.target_patterns)
        return any(f".{target}." in f".{name}." for target in targets)

    def projections(self, module: str, stack: str) -> tuple[str, ...] | None:
        """The names of the linears from which loading makes one expert of this stack, if it does."""
        for spelling in _PROJECTIONS, _MIXTRALS_PROJECTIONS:
            key = f"{module}.0.{spelling.get(stack, ('',))[0]}.weight"
            if rules.rename_source_key(key, [], self._converters)[0] == f"{module}.{stack}":
                return spelling[stack]
        return None
