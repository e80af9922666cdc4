"""fp8c.from_pretrained."""

import copy
import os
from typing import Any

from fp8c.conversion import settle_fast_paths
from fp8c.serving.formats import read_format
from fp8c.serving.freezing import warn_of_wide_weights

# These are for the model, whether or not a config takes them too.
_OF_FILES = "cache_dir", "force_download", "local_files_only", "proxies", "revision", "subfolder", "token"
_OF_TYPES = "dtype", "torch_dtype"
_REFUSED = "quantization_config", "state_dict", "gguf_file", "distributed_config", "device_mesh", "tp_plan", "tp_size"


def _config_and_options(path: str, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    import transformers

    config = options.pop("config", None)
    if isinstance(config, transformers.PreTrainedConfig):
        return copy.deepcopy(config), options
    types = {name: options.pop(name) for name in _OF_TYPES if name in options}
    config, unused = transformers.AutoConfig.from_pretrained(config or path, return_unused_kwargs=True, **options)
    unused.pop("name_or_path", None)
    return config, unused | types | {
        name: options[name] for name in (*_OF_FILES, "trust_remote_code") if name in options
    }


def _class_for(config: Any) -> Any:
    """The one that saved the checkpoint, or the auto class that leads to a model's own code."""
    import transformers

    own_code = sorted((name for name in getattr(config, "auto_map", {}) if name.startswith("AutoModel")), key=len)
    names = [*(config.architectures or ()), *reversed(own_code)]
    is_causal = type(config) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING
    names.append("AutoModelForCausalLM" if is_causal else "AutoModel")
    return next(getattr(transformers, name) for name in names if hasattr(transformers, name))


def from_pretrained(path: str | os.PathLike[str], **options: Any) -> Any:
    """The transformers model of an FP8 checkpoint, frozen. `path` and `options` are as for transformers."""
    from fp8c.serving.quantizer import METHOD

    for name in _REFUSED:
        if options.get(name) is not None:
            raise ValueError(f"fp8c.from_pretrained cannot take {name}")
    config, options = _config_and_options(os.fspath(path), options)
    configs = config, config.get_text_config(decoder=True)
    stored = next(filter(None, (getattr(each, "quantization_config", None) for each in configs)), None)
    if not stored:
        raise ValueError(f"{path} has no quantization_config; load it with transformers, and call fp8c.freeze")
    format = read_format(stored if isinstance(stored, dict) else stored.to_dict())
    config.quantization_config = {"quant_method": METHOD, "format": format, "key_mapping": options.get("key_mapping")}
    loaded = _class_for(config).from_pretrained(path, config=config, **options)
    model = loaded[0] if isinstance(loaded, tuple) else loaded
    model.config.quantization_config = stored
    settle_fast_paths(model)
    warn_of_wide_weights(model.hf_quantizer.dequantised)
    return loaded
