"""A checkpoint's `quantization_config`: the kinds that fp8c can run, and the ones that it writes."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from fp8c.serving.scales import BLOCK

_E4M3 = {"num_bits": 8, "type": "float", "symmetric": True}
_UNPACKED_FORMATS = "float-quantized", "naive-quantized", "mixed-precision"


class Format(NamedTuple):
    """What the tensors' own shapes leave open."""

    has_blocks: bool
    has_static_inputs: bool


class Scheme(NamedTuple):
    granularity: str
    is_static: bool


def _require(settings: Mapping[str, Any], where: str, key: str, *known: Any) -> None:
    if settings.get(key) not in known:
        wanted = " or ".join(repr(each) for each in known if each is not None) or "none"
        raise ValueError(f"fp8c cannot run a checkpoint with {where}{key} = {settings.get(key)!r}; it takes {wanted}")


def _read_fp8(config: Mapping[str, Any]) -> Format:
    _require(config, "", "weight_block_size", [BLOCK, BLOCK], (BLOCK, BLOCK), None)
    _require(config, "", "activation_scheme", "dynamic", "static", None)
    _require(config, "", "fmt", "e4m3", None)
    return Format(bool(config.get("weight_block_size")), config.get("activation_scheme") == "static")


def _read_compressed_tensors(config: Mapping[str, Any]) -> Format:
    _require(config, "", "format", *_UNPACKED_FORMATS)
    _require(config, "", "transform_config", {}, None)
    _require(config.get("sparsity_config") or {}, "sparsity_config.", "format", "dense", None)
    groups = [group for group in (config.get("config_groups") or {}).values() if isinstance(group, Mapping)]
    for group in groups:
        _require(group, "a group's ", "format", *_UNPACKED_FORMATS, None)
        for part in filter(group.get, ("weights", "input_activations")):
            for key, value in _E4M3.items():
                _require({"symmetric": True} | group[part], f"{part}.", key, value)
        _require(group.get("weights") or {}, "weights.", "strategy", "channel", "tensor", "block", None)
        _require(group.get("weights") or {}, "weights.", "block_structure", [BLOCK, BLOCK], f"{BLOCK}x{BLOCK}", None)
    return Format(
        any((group.get("weights") or {}).get("strategy") == "block" for group in groups),
        any(not inputs.get("dynamic") for group in groups if (inputs := group.get("input_activations"))),
    )


def read_format(config: Mapping[str, Any]) -> Format:
    """Refuses any other kind, and names the setting at fault."""
    readers = {"fp8": _read_fp8, "compressed-tensors": _read_compressed_tensors}
    _require(config, "", "quant_method", *readers)
    return readers[config["quant_method"]](config)


def fp8_config(wide: Sequence[str]) -> dict[str, Any]:
    """DeepSeek-V3's format. vLLM has its own key for the wide modules."""
    return {
        "quant_method": "fp8",
        "fmt": "e4m3",
        "activation_scheme": "dynamic",
        "weight_block_size": [BLOCK, BLOCK],
        "modules_to_not_convert": list(wide),
        "ignored_layers": list(wide),
    }


def _group(scheme: Scheme, targets: Sequence[str], has_short_block: bool) -> dict[str, Any]:
    weights: dict[str, Any] = {"dynamic": False, "strategy": scheme.granularity}
    inputs: dict[str, Any] = {"dynamic": not scheme.is_static, "strategy": "tensor" if scheme.is_static else "token"}
    if scheme.granularity == "block":
        weights["block_structure"] = [BLOCK, BLOCK]
        # compressed-tensors can scale an input by groups only if they are all whole.
        inputs |= {} if has_short_block else {"strategy": "group", "group_size": BLOCK}
    return {"targets": list(targets), "weights": _E4M3 | weights, "input_activations": _E4M3 | inputs}


def compressed_tensors_config(
    schemes: Mapping[str, Scheme], wide: Sequence[str], has_short_block: bool
) -> dict[str, Any]:
    """`schemes` goes by module."""
    targets: dict[Scheme, list[str]] = {}
    for name, scheme in schemes.items():
        targets.setdefault(scheme, []).append(name)
    groups = [
        _group(scheme, ["Linear"] if len(targets) == 1 else names, has_short_block) for scheme, names in targets.items()
    ]
    return {
        "quant_method": "compressed-tensors",
        "format": "float-quantized",
        "quantization_status": "compressed",
        "config_groups": {f"group_{number}": group for number, group in enumerate(groups)},
        "ignore": list(wide),
    }
