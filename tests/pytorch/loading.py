"""Loads the folder `fp8` as transformers would on a CPU and on a GPU, and compares it with the wide model."""

import pytest
import torch
import transformers
from networks import decibels
from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

FP8 = torch.float8_e4m3fn


def load(model):
    loaded, report = type(model).from_pretrained("fp8", dtype=torch.bfloat16, output_loading_info=True)
    assert not any(report.values()), report
    return loaded


def assert_loads_close_to(model, **inputs):
    inputs = inputs or {"input_ids": torch.randint(3, 60, (2, 21))}
    got, wanted = (each(**inputs) for each in (load(model), model))
    result = "logits" if "logits" in wanted else "text_embeds"
    assert 18 < decibels(got[result], wanted[result]) < 60
    if transformers.AutoConfig.from_pretrained("fp8").quantization_config["quant_method"] == "fp8":
        assert_a_gpu_gets_the_weights_of(model)


def assert_a_gpu_gets_the_weights_of(model):
    """On a CPU the block loader dequantises. Past that test, it builds FP8 modules as on a GPU."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(FineGrainedFP8HfQuantizer, "validate_environment", lambda *_, **__: None)
        loaded = load(model).state_dict()
    for name, wide in model.named_parameters():
        weight = loaded[name].float()
        if loaded[name].dtype == FP8:
            scales = loaded[f"{name}_scale_inv"].repeat_interleave(128, -1).repeat_interleave(128, -2)
            assert decibels(weight * scales[..., : wide.shape[-2], : wide.shape[-1]], wide) > 30, name
        else:
            is_unscaled = model.config.model_type == "gpt_oss" and name.endswith("_proj")
            assert torch.equal(weight, wide.float()) or (is_unscaled and torch.equal(weight, wide.to(FP8).float())), (
                name
            )
