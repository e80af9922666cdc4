"""A tiny model of each architecture is quantised in each format, loaded by transformers, and compared."""

import json
import re

import harness
import pytest
import torch
import transformers
from loading import FP8, assert_a_gpu_gets_the_weights_of, assert_loads_close_to
from safetensors.torch import load_file

pytestmark = pytest.mark.usefixtures("loading_on_the_cpu")

LAYER = {"hidden_size": 128, "intermediate_size": 256, "num_hidden_layers": 1, "num_attention_heads": 2}
ENCODER = LAYER | {"vocab_size": 96, "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
TEXT = ENCODER | {"num_key_value_heads": 2, "head_dim": 64}
# Each token goes to every expert, so that rounding cannot change the routing.
EXPERTS = TEXT | {"num_experts_per_tok": 2, "moe_intermediate_size": 256}
LOCAL = EXPERTS | {"num_local_experts": 2}
ROUTED = EXPERTS | {"n_routed_experts": 2, "n_group": 1, "topk_group": 1, "first_k_dense_replace": 0}
LATENT = {"q_lora_rank": 128, "kv_lora_rank": 128, "qk_rope_head_dim": 64, "qk_nope_head_dim": 64, "v_head_dim": 64}
T5 = {"vocab_size": 96, "d_model": 128, "d_ff": 256, "num_layers": 1, "num_heads": 2}
BART = {"vocab_size": 96, "d_model": 128, "pad_token_id": 0, "decoder_start_token_id": 1} | {
    f"{side}_{size}": value
    for side in ("encoder", "decoder")
    for size, value in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 256))
}
VISION = LAYER | {"image_size": 16, "patch_size": 8}
IMAGE_TOKEN = 90
MAMBA = {"mamba_n_heads": 4, "mamba_d_head": 64, "mamba_d_state": 16, "mamba_chunk_size": 8}


def with_vision(text_type, vision_type, **more):
    parts = {"text_config": TEXT | {"model_type": text_type}, "vision_config": VISION | {"model_type": vision_type}}
    return parts | {"image_token_index": IMAGE_TOKEN} | more


# By model type: the class, and its configuration.
MODELS = {
    **dict.fromkeys(
        ["llama", "mistral", "qwen2", "qwen3", "gemma", "gemma2", "gemma3_text", "phi3", "olmo2", "granite", "cohere"],
        ("CausalLM", TEXT),
    ),
    **dict.fromkeys(["phi", "starcoder2", "gpt_neox", "biogpt", "bloom", "mpt"], ("CausalLM", ENCODER)),
    **dict.fromkeys(["falcon", "gpt_bigcode", "mamba", "falcon_mamba"], ("CausalLM", ENCODER)),
    "opt": ("CausalLM", ENCODER | {"ffn_dim": 256, "word_embed_proj_dim": 64}),
    "gptj": ("CausalLM", ENCODER | {"rotary_dim": 16}),
    "rwkv": ("CausalLM", ENCODER | {"num_hidden_layers": 2}),
    "mamba2": ("CausalLM", ENCODER | {"num_heads": 4, "n_groups": 1, "state_size": 16, "chunk_size": 8}),
    "bamba": ("CausalLM", TEXT | MAMBA | {"num_hidden_layers": 2, "attn_layer_indices": [1]}),
    "falcon_h1": ("CausalLM", TEXT | MAMBA | {"mamba_d_ssm": 256}),
    "recurrent_gemma": ("CausalLM", TEXT | {"num_hidden_layers": 3, "lru_width": 128}),
    "zamba2": (
        "CausalLM",
        ENCODER | {"num_hidden_layers": 3, "layers_block_type": ["mamba", "hybrid", "hybrid"], "chunk_size": 8},
    ),
    "jamba": (
        "CausalLM",
        EXPERTS | {"num_experts": 2, "num_hidden_layers": 2, "attn_layer_period": 2, "attn_layer_offset": 1},
    ),
    **dict.fromkeys(["mixtral", "gpt_oss", "granitemoe", "llama4_text"], ("CausalLM", LOCAL)),
    **dict.fromkeys(["olmoe", "qwen3_moe"], ("CausalLM", EXPERTS | {"num_experts": 2})),
    "qwen2_moe": ("CausalLM", EXPERTS | {"num_experts": 2, "shared_expert_intermediate_size": 128}),
    "glm4_moe": ("CausalLM", ROUTED),
    "deepseek_v3": ("CausalLM", ROUTED | LATENT),
    "dbrx": (
        "CausalLM",
        {"vocab_size": 96, "d_model": 128, "n_heads": 2, "n_layers": 1}
        | {"attn_config": {"kv_n_heads": 2, "rope_theta": 1e4, "clip_qkv": 8.0}}
        | {"ffn_config": {"hidden_size": 128, "ffn_hidden_size": 128, "moe_num_experts": 2, "moe_top_k": 2}},
    ),
    **dict.fromkeys(["bert", "roberta", "albert", "electra", "deberta-v2", "mpnet"], ("MaskedLM", ENCODER)),
    "distilbert": ("MaskedLM", ENCODER | {"hidden_dim": 256}),
    "modernbert": ("MaskedLM", ENCODER | {"cls_token_id": 1, "sep_token_id": 2}),
    "esm": ("MaskedLM", ENCODER),
    "xlm-roberta": ("SequenceClassification", ENCODER | {"num_labels": 32}),
    **dict.fromkeys(["t5", "mt5"], ("Seq2SeqLM", T5)),
    **dict.fromkeys(["bart", "marian"], ("Seq2SeqLM", BART)),
    "whisper": ("SpeechSeq2Seq", BART | {"max_source_positions": 8}),
    "vit": ("ImageClassification", VISION | {"num_labels": 32}),
    "deit": ("ImageClassification", VISION | {"num_labels": 32, "architectures": ["DeiTForImageClassification"]}),
    "stablelm": ("CausalLM", TEXT),
    "llava": ("ImageTextToText", with_vision("llama", "clip_vision_model")),
    "paligemma": ("ImageTextToText", with_vision("gemma", "siglip_vision_model", projection_dim=128)),
    "gemma3": ("ImageTextToText", with_vision("gemma3_text", "siglip_vision_model", mm_tokens_per_image=4)),
    **dict.fromkeys(
        ["clip", "siglip"], ("ZeroShotImageClassification", {"text_config": ENCODER, "vision_config": VISION})
    ),
}
# These load in some formats, or in none.
LIMITED = {
    "nomic_bert": ("MaskedLM", ENCODER),
    "hrm_text": ("CausalLM", TEXT),
    "dinov2": ("ImageClassification", VISION),
    "ctrl": ("CausalLM", {"vocab_size": 96, "n_embd": 128, "n_layer": 1, "n_head": 2, "dff": 256}),
    "hy_v4": ("CausalLM", ROUTED | LATENT | {"num_hidden_layers": 2}),
}
QUICK = {("bert", "block"), ("distilbert", "channel"), ("falcon", "block"), ("llava", "channel"), ("mamba", "block")}


def save(model_type, **changes):
    task, sizes = (MODELS | LIMITED)[model_type]
    config = transformers.AutoConfig.for_model(model_type, **json.loads(json.dumps(sizes | changes)))
    model = getattr(transformers, f"AutoModelFor{task}").from_config(config).bfloat16().eval()
    model.save_pretrained("wide")
    return model


def inputs_for(model_type):
    task, ids = MODELS[model_type][0], torch.randint(3, 60, (8, 16))
    pictures = {"pixel_values": torch.randn(8, 3, 16, 16).bfloat16()}
    if task == "ImageTextToText":
        ids[:, :4] = IMAGE_TOKEN
    return {
        "Seq2SeqLM": {"input_ids": ids, "decoder_input_ids": ids},
        "SpeechSeq2Seq": {"input_features": torch.randn(8, 80, 16).bfloat16(), "decoder_input_ids": ids},
        "ImageClassification": pictures,
        "ImageTextToText": pictures | {"input_ids": ids},
        "ZeroShotImageClassification": pictures | {"input_ids": ids},
    }.get(task, {"input_ids": ids})


def quantize(*flags):
    return harness.fp8c("quantize", "wide", *flags, "-o", "fp8").stderr


def names_in_fp8():
    return [name for name, tensor in load_file("fp8/model.safetensors").items() if tensor.dtype == FP8]


@pytest.mark.long(unless=lambda model_type, scales: (model_type, scales) in QUICK)
@pytest.mark.parametrize("scales", ["channel", "tensor", "block"])
@pytest.mark.parametrize("model_type", MODELS)
def test_it_loads(model_type, scales):
    model = save(model_type)
    quantize(f"--scales={scales}")
    assert not [name for name in names_in_fp8() if re.search(r"vision|projector|router|\.gate\.|lm_head\.weight", name)]
    assert_loads_close_to(model, **inputs_for(model_type))


@pytest.mark.long(unless=lambda hidden, width: hidden == 192)
@pytest.mark.parametrize("hidden, width", [(192, 256), (128, 200), (576, 320)])
def test_sizes_that_end_inside_a_block(hidden, width, tmp_path):
    model = save("llama", hidden_size=hidden, intermediate_size=width)
    assert "the format is compressed-tensors" in quantize("--scales=block")
    assert len(names_in_fp8()) == 7
    assert_loads_close_to(model)
    (tmp_path / "fp8").rename("portable")
    assert not quantize("--scales=block", "--gpu-only")
    assert len(names_in_fp8()) == 7
    assert_a_gpu_gets_the_weights_of(model)


@pytest.mark.long
@pytest.mark.parametrize("scales", ["channel", "block"])
@pytest.mark.parametrize("flag", ["--exclude=*language_model*.mlp.down_proj", "--include=*_proj,*embed*"])
def test_a_filter_on_names_that_change_on_loading(flag, scales):
    model = save("llava")
    quantize(f"--scales={scales}", flag)
    assert any("vision" in name for name in names_in_fp8()) == flag.startswith("--include")
    assert_loads_close_to(model, **inputs_for("llava"))


@pytest.mark.long
@pytest.mark.parametrize("scales", ["channel", "block"])
def test_the_base_model_loads_from_a_checkpoint_with_a_head(scales):
    model = save("bert", num_hidden_layers=2)
    quantize(f"--scales={scales}", "--exclude=*.1.output.dense")
    base, report = transformers.BertModel.from_pretrained("fp8", add_pooling_layer=False, output_loading_info=True)
    assert not report["missing_keys"]
    assert torch.equal(base.encoder.layer[1].output.dense.weight, model.bert.encoder.layer[1].output.dense.weight)


@pytest.mark.long
def test_a_weight_that_is_split_on_loading_needs_channel_scales():
    model = save("nomic_bert")
    for flag in "--scales=block", "--scales=tensor", "--exclude=*Wqkv":
        with pytest.raises(harness.CommandFailed, match=r"Wqkv\.weight' on loading"):
            quantize(flag)
    quantize()
    assert_loads_close_to(model)


@pytest.mark.long
@pytest.mark.parametrize("scales", ["channel", "block"])
@pytest.mark.parametrize(
    "model_type, pattern",
    [("gpt_neox", "*"), ("qwen3_moe", "*.gate"), ("gpt_oss", "*.router"), ("llama4_text", "*.router")],
)
def test_an_included_head_or_router(model_type, pattern, scales):
    model = save(model_type)
    assert "would drop" in quantize(f"--scales={scales}", f"--include={pattern},*att*")
    assert_loads_close_to(model)


@pytest.mark.long
@pytest.mark.parametrize("model_type", ["ctrl", "hy_v4"])
def test_a_model_that_needs_block_scales_in_bf16(model_type):
    model = save(model_type)
    with pytest.raises(harness.CommandFailed, match="only in f32"):
        quantize()
    quantize("--scales=block", "--include=*")
    assert_loads_close_to(model)


@pytest.mark.long
def test_dinov2_loads_only_with_its_gated_feed_forward():
    save("dinov2")
    with pytest.raises(harness.CommandFailed, match="only if it has a tensor"):
        quantize()
    model = save("dinov2", use_swiglu_ffn=True, num_labels=32)
    quantize()
    assert_loads_close_to(model, **inputs_for("vit"))


@pytest.mark.long
def test_each_model_type_with_a_quirk_exists():
    table = (harness.ROOT / "frontend/quantize/quirks.c").read_text()
    model_types = " ".join(re.findall(r'{QUIRK_\w+, +"([^"]*)"', table)).split()
    assert "falcon" in model_types
    assert [name for name in model_types if name not in transformers.CONFIG_MAPPING] == []
