"""Loads an FP8 checkpoint into frozen modules.

transformers loads the codes, into parameters that are FP8 from the start. The scales then take the same way through its
converters, so they arrive beside their rows.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from fp8c.borrowing import borrowed_weights
from fp8c.serving.formats import Format
from fp8c.serving.modules import as_rows, can_freeze, freeze_module, lies_transposed, weight_names
from fp8c.serving.renaming import Renaming
from fp8c.serving.scales import FP8, Quantised
from fp8c.serving.stored import StoredWeights


class _Scales(NamedTuple):
    by_row: Tensor
    input_scale: Tensor | None
    granularity: str | None  # None if the weight is stored in parts that are not alike.

    def with_codes(self, codes: Tensor) -> Quantised:
        if self.by_row.shape[:-1] != codes.shape[:-1]:
            raise ValueError(f"scales {list(self.by_row.shape)} do not fit the rows of a weight {list(codes.shape)}")
        input_scale = None if self.input_scale is None else self.input_scale.to(codes.device).contiguous()
        return Quantised(codes, self.by_row.to(codes.device), input_scale)


def _joint_granularity(granularities: set[str | None]) -> str | None:
    if granularities == {"channel", "tensor"}:
        return "channel"
    return next(iter(granularities)) if len(granularities) == 1 else None


def _settle(module: nn.Module, scales: dict[str, _Scales], dtype: torch.dtype, obstacle: str | None) -> str | None:
    """Freezes the module. Failing that it dequantises the weights, and gives the reason."""
    weights = {name: each.with_codes(as_rows(module, getattr(module, name).detach())) for name, each in scales.items()}
    granularity = _joint_granularity({each.granularity for each in scales.values()})
    if not obstacle and not can_freeze(module):
        obstacle = f"it does not know how {type(module).__name__} uses its weights"
    if not obstacle and granularity and scales.keys() == set(weight_names(module)):
        # transformers widens the codes of a module that it keeps in f32.
        in_fp8 = {name: weight._replace(codes=weight.codes.to(FP8)) for name, weight in weights.items()}
        if freeze_module(module, in_fp8, granularity, dtype):
            return None
    for name, weight in weights.items():
        getattr(module, name).data = as_rows(module, weight.dequantised(dtype))
    return obstacle or "the parts of its weights are not all in one FP8 format, or do not end where a block does"


class Loader:
    def __init__(self, model: Any, files: Sequence[str], format: Format, key_mapping: dict[str, str] | None) -> None:
        self._model, self._stored = model, StoredWeights(files, format)
        self._renaming = Renaming(model, key_mapping)
        self._sources = self._renaming.by_parameter(self._stored.keys)
        self._in_fp8 = {name: keys for name, keys in self._sources.items() if any(map(self._stored.is_fp8, keys))}
        if not self._in_fp8:
            raise ValueError(f"the checkpoint has no FP8 weight of a {type(model).__name__}")
        self._wide_types = {name: weight.dtype for name, weight in model.state_dict().items()}

    def _holder(self, name: str) -> tuple[nn.Module, str]:
        path, _, attribute = name.rpartition(".")
        return self._model.get_submodule(path), attribute

    def _are_e4m3(self, keys: Sequence[str]) -> bool:
        return all(self._stored.type_of(key) == "F8_E4M3" for key in keys)

    def _stack_key(self, name: str) -> str | None:
        """The stack's own name, if its scales are stored whole. transformers may split only the codes on saving."""
        first, *others = self._in_fp8[name]
        if len(self._stored.shape_of(first)) == 3 and not others:
            return first
        whole = re.sub(r"\d+\.\w+\.weight$", self._holder(name)[1], first)
        return whole if whole != first and self._stored.scale_key(whole) else None

    def before_loading(self) -> None:
        scale_keys = []
        for name, keys in self._in_fp8.items():
            module, attribute = self._holder(name)
            if self._are_e4m3(keys):
                setattr(module, attribute, nn.Parameter(getattr(module, attribute).to(FP8), requires_grad=False))
            # transformers' initialisers make a wide copy even of a weight that they then leave alone.
            if all(name.removesuffix(attribute) + each in self._sources for each in module.state_dict()):
                vars(module)["_is_hf_initialized"] = True
            scale_keys += [
                each for key in (*keys, self._stack_key(name)) if key for each in self._stored.scale_keys(key)
            ]
        # A converter may put its stack's name in place of "weight" in these too.
        ends = {f"{re.escape(key.rpartition('.')[2].removeprefix('weight'))}$" for key in scale_keys}
        self._model._keys_to_ignore_on_load_unexpected = ends.union(
            self._model._keys_to_ignore_on_load_unexpected or ()
        )

    def _scales_of_stack(self, name: str, key: str) -> _Scales:
        """A converter may transpose a whole stack, but does nothing else to it."""
        module, weight = self._holder(name)[0], self._model.get_parameter(name)
        shape = self._stored.shape_of(key) if key in self._in_fp8[name] else list(weight.shape)
        scales, granularity = self._stored.scales(key, shape, lies_transposed(module) == (shape == list(weight.shape)))
        return _Scales(scales, self._stored.input_scale(key, len(weight)), granularity)

    def _scales_of_matrices(self, name: str, keys: Sequence[str]) -> dict[str, _Scales]:
        """By parameter, since a stored matrix may be split into several."""
        stored, (module, attribute) = self._stored, self._holder(name)
        if any(len(stored.shape_of(key)) != 2 for key in keys):
            raise ValueError(f"fp8c does not know how to scale {keys[0]}, which is FP8 {stored.shape_of(keys[0])}")
        is_transposed = attribute == "weight" and lies_transposed(module)

        def converted(by_row: dict[str, Tensor]) -> dict[str, Tensor]:
            results = self._renaming.converted({key: x.mT if is_transposed else x for key, x in by_row.items()})
            return {name: as_rows(self._holder(name)[0], result) for name, result in results.items()}

        found = {key: stored.scales(key, stored.shape_of(key), is_transposed) for key in keys if stored.is_fp8(key)}
        width = max(scales.shape[1] for scales, _ in found.values())
        parts = {key: found[key][0] if key in found else torch.ones(stored.shape_of(key)[0], 1) for key in keys}
        scales = converted({key: part.float().expand(-1, width) for key, part in parts.items()})
        granularity = _joint_granularity({each for _, each in found.values()}) if self._are_e4m3(keys) else None
        if granularity == "tensor" and len(keys) > 1 and attribute == "weight":
            granularity = "channel"
        inputs = {key: x.expand(len(parts[key]), 1) for key in keys if (x := stored.input_scale(key)) is not None}
        # Projections that share a GEMM share their input's scale, so the largest serves.
        spread = converted(inputs) if len(inputs) == len(keys) else {}
        largest = {name: each.amax((-1, -2)).reshape(-1) for name, each in spread.items()}
        return {name: _Scales(each, largest.get(name), granularity) for name, each in scales.items()}

    def _scales_by_module(self, names: Sequence[str]) -> dict[str, dict[str, _Scales]]:
        found: dict[str, dict[str, _Scales]] = {}
        for name in names:
            key = self._stack_key(name)
            made = (
                {name: self._scales_of_stack(name, key)} if key else self._scales_of_matrices(name, self._in_fp8[name])
            )
            for parameter, scales in made.items():
                path, _, attribute = parameter.rpartition(".")
                found.setdefault(path, {})[attribute] = scales
        return found

    def after_loading(self) -> dict[str, str]:
        """Gives the modules that are stored in FP8 but must run wide, each with the reason."""
        borrowed, reasons = borrowed_weights(self._model), {}
        together: dict[nn.Module, list[str]] = {}
        for name in self._in_fp8:
            together.setdefault(self._holder(name)[0], []).append(name)
        for names in together.values():
            for path, scales in self._scales_by_module(names).items():
                module = self._model.get_submodule(path)
                if reason := _settle(module, scales, self._wide_types[names[0]], borrowed.get(module)):
                    reasons[path] = vars(module)["fp8c_left"] = reason
        return reasons
