"""Run by torchrun, with torchtitan 0.4: its models, built and sharded as its trainer does, against the same in bf16.

usage: newest_titan_ranks.py cpu FOLDER MODEL-RECIPE-PARALLELISM...
"""

import copy
import sys
import warnings

import torch
import torch.distributed as dist
from networks import least_decibels
from torch.distributed.fsdp import FSDPModule
from torchtitan.config.configs import TrainingConfig
from torchtitan.config.parallelism import ParallelismConfig
from torchtitan.config.transform.apply import transform_model_config_
from torchtitan.distributed import parallelism_context
from torchtitan.models.common.attention import VarlenInnerAttention
from torchtitan.models.llama3 import flavors as llama3
from torchtitan.models.qwen3 import flavors as qwen3

import fp8c
from fp8c.torchtitan import Transform

TOKENS = 16


def attend(self, q_THK, k_THK, v_THV, **options):
    """torchtitan's attention has no backward on a CPU."""
    heads = (each.transpose(0, 1) for each in (q_THK, k_THK, v_THV))
    return torch.nn.functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True).transpose(0, 1)


def small_config(model, parallelism):
    options = {"parallelism": parallelism, "seq_len": TOKENS, "attn_backend": "varlen"}
    if model == "llama3":
        config = llama3.build_model_config("debugmodel", **options)
        config.layers = config.layers[:1]
        return config
    config = qwen3.build_model_config("debugmodel_moe", **options)
    sizes = {"n_layers": 1, "dim": config.dim, "n_heads": 2, "n_kv_heads": 2, "head_dim": 128, "moe_hidden_dim": 32}
    sharding = {"enable_sp": parallelism.enable_sequence_parallel, "enable_ep": parallelism.expert_parallel_degree > 1}
    # Each token chooses every expert, so that FP8 changes no choice.
    config.layers = qwen3._build_qwen3_moe_layers(
        **sizes, **sharding, num_experts=4, top_k=4, attn_backend="varlen", rope=config.layers[0].attention.rope
    )
    return config


def stepped(config, parallelism, context):
    with context.activate_spmd(), torch.device("meta"):
        model = config.build()
    plain = {"local_compile_regions": [], "activation_remat": None, "dump_folder": sys.argv[2]}
    model.parallelize(parallelism_context=context, training=TrainingConfig(), parallelism=parallelism, **plain)
    for module in model.modules():
        if isinstance(module, FSDPModule):
            module.set_force_sum_reduction_for_comms(True)  # gloo has no other.
    with context.activate_spmd():
        model.to_empty(device="cpu")
        torch.manual_seed(0)
        with torch.no_grad():
            model.init_weights(buffer_device=None)
        torch.manual_seed(dist.get_rank() // context.tp)
        y = model(torch.randint(2048, (TOKENS,)), torch.arange(TOKENS), aux_loss_denominators=torch.tensor([TOKENS]))
        y.backward(torch.randn_like(y))
    return model, [weight.grad.full_tensor() for weight in model.parameters() if weight.dim() > 1]


def check(name, recipe, way):
    ranks = dist.get_world_size()
    tp, ep = ranks if way == "tp" else 1, ranks if way == "ep" else 1
    parallelism = ParallelismConfig(tensor_parallel_degree=tp, expert_parallel_degree=ep)
    degrees = {"dp_replicate": 1, "dp_shard": ranks // tp, "cp": 1, "tp": tp, "pp": 1, "ep": ep, "world_size": ranks}
    context = parallelism_context.ParallelismContext(
        **degrees, enable_sequence_parallel=parallelism.enable_sequence_parallel
    )
    context.build_mesh()
    config = small_config(name, parallelism)
    in_fp8 = transform_model_config_(copy.deepcopy(config), [Transform(recipe=recipe, filter_fqns=["lm_head"])])
    (_, wanted), (model, got) = (stepped(each, parallelism, context) for each in (config, copy.deepcopy(in_fp8)))
    assert 15 < least_decibels(got, wanted) < 40, least_decibels(got, wanted)
    report = fp8c.report(model)
    assert {*report.wide_modules} - {"layers.0.feed_forward.router.gate"} == {"lm_head"}, report
    histories = fp8c.state_dict(model)
    assert bool(histories) == (recipe == "delayed") and all(history.any() for history in histories.values())


if __name__ == "__main__":
    warnings.filterwarnings("error", "fp8c")
    parallelism_context.device_type, VarlenInnerAttention.forward = "cpu", attend
    dist.init_process_group("gloo")
    for each in sys.argv[3:]:
        check(*each.split("-"))
        if dist.get_rank() == 0:
            print(f"{each}: ok", flush=True)
    dist.destroy_process_group()
