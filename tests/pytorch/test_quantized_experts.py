"""The experts that `fp8c quantize` writes, read by transformers."""

import re

import harness
import pytest
import torch
import transformers
from loading import FP8, assert_loads_close_to
from safetensors.torch import load_file
from transformers.conversion_mapping import get_checkpoint_conversion_mapping

pytestmark = pytest.mark.usefixtures("loading_on_the_cpu")
# Each token goes to every expert, so that rounding cannot change the routing. No stack is square.
EXPERTS = 3
COMMON = {"vocab_size": 64, "hidden_size": 128, "num_hidden_layers": 1, "num_attention_heads": 2, "head_dim": 64}
COMMON |= {"num_key_value_heads": 2, "num_experts_per_tok": EXPERTS, "intermediate_size": 256}
LOCAL = {"num_local_experts": EXPERTS}
LATENT = {"q_lora_rank": 128, "kv_lora_rank": 64, "qk_rope_head_dim": 64, "qk_nope_head_dim": 64, "v_head_dim": 64}
GROUPS = {"n_routed_experts": EXPERTS, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 0}
FAMILIES = {
    "mixtral": LOCAL,
    "qwen3_moe": {"num_experts": EXPERTS, "moe_intermediate_size": 256},
    "deepseek_v3": LATENT | GROUPS | {"moe_intermediate_size": 256},
    "gpt_oss": LOCAL,
    "llama4_text": LOCAL,
    "granitemoe": LOCAL,
    "phimoe": {"num_local_experts": 2, "num_experts_per_tok": 2},
    "hunyuan_v1_moe": {"num_experts": EXPERTS, "moe_topk": EXPERTS},
}
each_granularity = pytest.mark.parametrize("scales", ["channel", "tensor", "block"])
each_saving = pytest.mark.parametrize("saved", ["original", "stacked"])


def save(model, saved="stacked"):
    """The experts grow unequally, so that one in the wrong place shows in the logits."""
    model = model.bfloat16().eval()
    for name, stack in model.named_parameters():
        if ".experts." in name and stack.ndim == 3:
            stack.normal_(std=0.04).mul_(torch.arange(1, len(stack) + 1)[:, None, None])
    model.save_pretrained("wide", save_original_format=saved == "original", max_shard_size="600KB")
    return model


def make(family, **sizes):
    config = transformers.AutoConfig.for_model(family, **COMMON | FAMILIES[family] | sizes)
    return transformers.AutoModelForCausalLM.from_config(config)


def quantize(scales, *flags):
    return harness.fp8c("quantize", "wide", f"--scales={scales}", *flags, "-o", "fp8").stderr


def stored_types(folder, pattern):
    stored = {name: tensor for path in folder.glob("fp8/*.safetensors") for name, tensor in load_file(path).items()}
    return {tensor.dtype for name, tensor in stored.items() if re.search(pattern, name)}


def expert_types(folder):
    return stored_types(folder, r"\.experts\..*(weight|proj)$|put_linear")


QUICK = {
    ("mixtral", "block", "stacked"),
    ("qwen3_moe", "tensor", "stacked"),
    ("deepseek_v3", "channel", "original"),
    ("gpt_oss", "channel", "stacked"),
    ("gpt_oss", "block", "stacked"),
    ("llama4_text", "channel", "stacked"),
    ("llama4_text", "block", "stacked"),
    ("granitemoe", "block", "original"),
}


@pytest.mark.long(unless=lambda family, scales, saved: (family, scales, saved) in QUICK)
@each_saving
@each_granularity
@pytest.mark.parametrize("family", FAMILIES)
def test_experts_load(family, scales, saved, tmp_path):
    model = save(make(family), saved)
    notes = quantize(scales)
    stay_wide = family == "granitemoe"
    assert expert_types(tmp_path) == {torch.bfloat16 if stay_wide else FP8}
    assert ("note: experts stay wide" in notes) == stay_wide
    assert stored_types(tmp_path, r"shared_expert.*weight$") <= {FP8}
    assert stored_types(tmp_path, r"\.(gate|router)\..*weight$") == {torch.bfloat16}
    assert_loads_close_to(model)


@pytest.mark.long(unless=lambda family, scales, excluded: (family, scales, excluded) == ("mixtral", "block", "all"))
@pytest.mark.parametrize("excluded", ["all", "down", "one"])
@pytest.mark.parametrize("scales", ["channel", "block"])
@pytest.mark.parametrize("family", ["mixtral", "qwen3_moe", "gpt_oss", "llama4_text"])
def test_any_filter_leaves_a_model_that_loads(family, scales, excluded):
    model = save(make(family), "stacked" if family == "qwen3_moe" else "original")
    patterns = {"all": "*.experts.*", "down": "*.experts.*down_proj", "one": "*.experts.gate_up_proj"}
    if family == "mixtral":
        patterns |= {"down": "*.w2", "one": "*.experts.1.w1"}
    assert "note: experts stay wide" in quantize(scales, f"--exclude={patterns[excluded]}")
    assert_loads_close_to(model)


@pytest.mark.long
@each_saving
def test_a_width_that_ends_inside_a_block(saved):
    model = save(make("mixtral", intermediate_size=200), saved)
    assert "--scales=channel" in quantize("block")
    assert_loads_close_to(model)


@pytest.mark.long
@pytest.mark.parametrize("hidden, width", [(64, 32), (128, 192), (192, 256), (200, 136)])
def test_llama_4_with_short_blocks(hidden, width, tmp_path):
    model = save(make("llama4_text", hidden_size=hidden, intermediate_size=width))
    quantize("block")
    assert expert_types(tmp_path) == {FP8}
    assert_loads_close_to(model)


@pytest.mark.long
@each_granularity
def test_llama_4_with_its_vision_model(scales, tmp_path):
    vision = {"hidden_size": 128, "intermediate_size": 512, "num_hidden_layers": 1, "num_attention_heads": 2}
    vision |= {"vision_output_dim": 128, "projector_input_dim": 128, "projector_output_dim": 128, "image_size": 28}
    config = transformers.Llama4Config(text_config=COMMON | LOCAL, vision_config=vision)
    model = save(transformers.Llama4ForConditionalGeneration(config))
    quantize(scales)
    assert expert_types(tmp_path) == {FP8}
    assert_loads_close_to(model)


def test_transformers_merges_the_experts_of_each_family_that_is_said_to():
    table = (harness.ROOT / "frontend/quantize/family.c").read_text()
    rows = re.findall(r"EXPERTS_MERGED, (\w+)},([^}]*)", table)
    assert len(rows) == 2
    for spelling, model_types in rows:
        down = {"SPELLING_PROJ": "down_proj", "SPELLING_W123": "w2"}[spelling]
        for model_type in re.findall(r"\w+", model_types):
            sources = [
                each for change in get_checkpoint_conversion_mapping(model_type) for each in change.source_patterns
            ]
            assert any(source.endswith(f"experts.*.{down}.weight") for source in sources), model_type
