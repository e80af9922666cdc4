"""fp8c as one of transformers' quantizers, which is how it takes part in loading and in save_pretrained."""

import copy
from collections.abc import Sequence
from typing import Any

import torch
from transformers.quantizers.auto import register_quantization_config, register_quantizer
from transformers.quantizers.base import HfQuantizer
from transformers.utils.quantization_config import QuantizationConfigMixin

from fp8c.serving.formats import Format
from fp8c.serving.loading import Loader
from fp8c.serving.renaming import missing_converters
from fp8c.serving.saving import Checkpoint

METHOD = "fp8c"  # It stands in a config only while a model is loaded. No checkpoint has it.


@register_quantization_config(METHOD)
class Request(QuantizationConfigMixin):
    def __init__(self, format: Sequence[bool] = (), key_mapping: dict[str, str] | None = None, **_: Any) -> None:
        self.quant_method: Any = METHOD
        self.format, self.key_mapping = format, key_mapping


@register_quantizer(METHOD)
class Quantizer(HfQuantizer):
    quantization_config: Any
    dequantised: dict[str, str]  # By module, why it runs wide.

    def validate_environment(self, *_: Any, device_map: Any = None, **__: Any) -> None:
        places = set(map(str, device_map.values())) if isinstance(device_map, dict) else set()
        if "disk" in places or ("cpu" in places and len(places) > 1):
            raise ValueError("fp8c cannot run offloaded weights, but the device map puts some on the CPU or on disk")

    def _process_model_before_weight_loading(self, model: Any, **details: Any) -> None:
        request = self.quantization_config
        self._loader = Loader(model, details["checkpoint_files"], Format(*request.format), request.key_mapping)
        self._loader.before_loading()
        self._converters = missing_converters(model)
        # Each tensor is to take its parameter's type. Otherwise transformers 5.17 leaves a renamed one as it is stored.
        self.pre_quantized = False

    def update_weight_conversions(self, weight_conversions: Any, *_: Any, **__: Any) -> Any:
        return [*weight_conversions, *self._converters]

    def _process_model_after_weight_loading(self, model: Any, **_: Any) -> None:
        with torch.inference_mode(False):
            self.dequantised = self._loader.after_loading()
        del self._loader, self._converters
        self.pre_quantized = True
        # Nothing that transformers refuses to quantised models, such as .half(), does harm here.
        del model.is_quantized, model.quantization_method

    def get_state_dict_and_metadata(self, model: Any) -> tuple[dict[str, torch.Tensor], dict[str, str]]:
        checkpoint = Checkpoint(model)
        for config in model.config, model.config.get_text_config(decoder=True):
            vars(config).pop("quantization_config", None)
        if checkpoint.config:
            model.config.quantization_config = checkpoint.config
        if checkpoint.keeps_own_names:
            model._weight_conversions = []
        return checkpoint.tensors, {}

    def is_serializable(self) -> bool:
        return True

    @property
    def is_trainable(self) -> bool:
        return True

    @property
    def is_compileable(self) -> bool:
        return True


def save_in_fp8(models: Sequence[Any]) -> None:
    """Has save_pretrained write an FP8 checkpoint of each. That changes its config, which a wide model may share."""
    copies: dict[int, Any] = {}
    for module in dict.fromkeys(part for model in models for part in model.modules()):
        if "config" in vars(module):
            module.config = copy.deepcopy(module.config, copies)
    for model in models:
        if not getattr(model, "hf_quantizer", None):
            model.hf_quantizer = Quantizer(Request())
        model.config._is_quantized = True  # Or FlashAttention would cast its inputs to a weight's type.
