"""Trains a small mixture of experts, a Qwen3-MoE, from scratch on a text file's bytes, in bf16 and in FP8.

python examples/train_experts.py book.txt --jobs 5 --plot loss.svg
"""

import argparse
from typing import Any

import torch
from loss_runs import compare_runs, model_of_bytes, parser_for
from torch.nn.utils.parametrize import register_parametrization


class InBf16(torch.nn.Module):
    def forward(self, weight: torch.Tensor) -> torch.Tensor:
        return weight.bfloat16()


def make(options: argparse.Namespace, recipe: str) -> tuple[Any, torch.Tensor]:
    model, tokens = model_of_bytes(
        "qwen3_moe",
        options,
        num_experts=options.experts,
        num_experts_per_tok=options.chosen,
        moe_intermediate_size=options.width,
        norm_topk_prob=True,
        output_router_logits=True,  # For the term that balances the experts' loads.
        router_aux_loss_coef=0.01,
    )
    if recipe == "bf16":  # Autocast passes grouped products by, so these would run in f32.
        for layer in model.model.layers:
            for stack in "gate_up_proj", "down_proj":
                register_parametrization(layer.mlp.experts, stack, InBf16(), unsafe=True)
    return model, tokens


if __name__ == "__main__":
    parser = parser_for(__doc__, ["bf16", "rowwise", "blockwise"])
    parser.add_argument("--experts", type=int, default=8)
    parser.add_argument("--chosen", type=int, default=2, help="how many experts each token meets")
    parser.set_defaults(bf16_seeds=3)
    compare_runs(make, parser.parse_args())
