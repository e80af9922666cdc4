"""Tiny mixtures of experts from transformers."""

import torch
import transformers
from networks import WIDTH

EXPERTS, CHOSEN, HIDDEN = 4, 2, 16
_COMMON = {"vocab_size": 64, "hidden_size": WIDTH, "num_hidden_layers": 1, "initializer_range": 0.2}
_COMMON |= {"num_attention_heads": 2, "num_key_value_heads": 2, "num_experts_per_tok": CHOSEN}
_STACKED = {"num_local_experts": EXPERTS, "intermediate_size": HIDDEN}
_LATENT = {"q_lora_rank": 16, "kv_lora_rank": 16, "qk_rope_head_dim": 8, "qk_nope_head_dim": 8, "v_head_dim": 16}
FAMILIES = {
    "mixtral": _STACKED,
    "qwen3_moe": {"num_experts": EXPERTS, "moe_intermediate_size": HIDDEN},
    "deepseek_v3": {"n_routed_experts": EXPERTS, "moe_intermediate_size": HIDDEN, "first_k_dense_replace": 0}
    | {"n_group": 2, "topk_group": 1, **_LATENT},
    "gpt_oss": _STACKED | {"head_dim": 16, "swiglu_limit": 1.5},
    "llama4_text": _STACKED | {"head_dim": 16},
}


def mixture(family, device="cpu", dtype=torch.bfloat16, implementation=None, **settings):
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **_COMMON | FAMILIES.get(family, {}) | settings)
    model = transformers.AutoModelForCausalLM.from_config(config, dtype=dtype, experts_implementation=implementation)
    for name, parameter in model.named_parameters():
        if name.endswith("_proj_bias"):
            torch.nn.init.normal_(parameter, std=0.2)
    return model.to(device)


def block_of(model):
    layer = model.model.layers[0]
    return layer.mlp if hasattr(layer, "mlp") else layer.feed_forward


def block_step(block, x):
    """The block's result, and by name its gradients."""
    block.zero_grad()
    x = x.clone().requires_grad_()
    y = block(x)
    y = y[0] if isinstance(y, tuple) else y
    y.backward(x.detach().flip(-1).view_as(y).to(y.dtype))
    gradients = {name.removeprefix("_orig_mod."): each.grad for name, each in block.named_parameters()}
    return {"y": y.detach(), "x": x.grad} | gradients
