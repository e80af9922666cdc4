"""Run by torchrun: each rank checks transformers' expert parallelism against all the experts in one process.

usage: expert_ranks.py cpu FOLDER CHECK...

FOLDER has a model for each family. A check is FAMILY-RECIPE-EXCHANGE, or for a whole model FAMILY-RECIPE-fsdp
or FAMILY-RECIPE-backend.
"""

import functools
import pathlib
import sys
import warnings
from unittest import mock

import torch
import torch.distributed as dist
from mixtures import CHOSEN, EXPERTS, block_of
from networks import WIDTH, assert_same, count_operators, least_decibels
from transformers import AutoModelForCausalLM
from transformers.distributed import DistributedConfig

import fp8c

FOLDER, TOKENS = pathlib.Path(sys.argv[2]), 23  # No count of ranks divides the tokens.


def load(family, **parallelism):
    config = {"distributed_config": DistributedConfig(**parallelism)} if parallelism else {}
    return AutoModelForCausalLM.from_pretrained(FOLDER / family, **config).train()


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor


def step(experts, run, seed, chosen_among):
    torch.manual_seed(seed)
    x, share = (torch.randn(TOKENS, width, requires_grad=True) for width in (WIDTH, CHOSEN))
    experts.zero_grad()
    y = run(x, torch.rand(TOKENS, chosen_among).topk(CHOSEN).indices, share)
    y.backward(torch.randn_like(y))
    return [y, x.grad, share.grad], [whole(weight.grad) for weight in experts.parameters()]


def as_after_an_all_to_all(experts):
    """The experts get a row for each choice, and its sender applies the share."""

    def run(x, ids, share):
        each = experts(x.repeat_interleave(CHOSEN, 0), ids.view(-1, 1), x.new_ones(ids.numel(), 1))
        return (each.view(*ids.shape, -1) * share[..., None]).sum(1)

    return run


# transformers' sort may reorder an expert's rows, and with them the sums of its weights' gradients.
@mock.patch.object(torch, "argsort", functools.partial(torch.argsort, stable=True))
def check_experts(family, recipe, exchange, rank, ranks):
    model = load(family, tp_size=ranks, tp_plan={}, ep_size=ranks, ep_implementation=exchange)
    sharded, alone = (block_of(fp8c.convert(each, recipe)).experts for each in (model, load(family)))
    run_alone = as_after_an_all_to_all(alone) if exchange == "all_to_all" else alone
    own = slice(rank * EXPERTS // ranks, (rank + 1) * EXPERTS // ranks)
    # At first, no token chooses the last rank's experts.
    for seed, chosen_among in enumerate([EXPERTS - EXPERTS // ranks, EXPERTS, EXPERTS]):
        got, wanted = step(sharded, sharded, seed, chosen_among), step(alone, run_alone, seed, chosen_among)
        torch.testing.assert_close(got[0], wanted[0])  # The ranks' parts are summed in another order.
        assert_same(got[1], wanted[1])
        assert all(gradient[0].any() and not gradient[chosen_among:].any() for gradient in got[1])
        assert_same(fp8c.state_dict(sharded), {key: each[own] for key, each in fp8c.state_dict(alone).items()})
    assert fp8c.report(model).share == fp8c.report(fp8c.convert(load(family), recipe)).share
    fp8c.revert(model)
    assert not count_operators(lambda: step(sharded, sharded, 0, EXPERTS))["fp8c::forward"]


def trained_close_to_wide(family, rank, ranks, put_in_fp8):
    """Each rank has a batch of its own, and FSDP2 shards what is not an expert."""
    tokens = torch.randint(64, (2, 9), generator=torch.Generator().manual_seed(rank))
    wide, model = (load(family, fsdp_size=ranks, ep_size=ranks) for _ in range(2))
    put_in_fp8(model)
    for each in wide, model:
        each(tokens, labels=tokens).loss.backward()
    got, wanted = ([whole(weight.grad) for weight in block_of(each).experts.parameters()] for each in (model, wide))
    assert 15 < least_decibels(got, wanted) < 40
    return model


def check_model(family, recipe, rank, ranks):
    convert = functools.partial(fp8c.convert, recipe=recipe, filter=lambda name, _: name.endswith("experts"))
    model = trained_close_to_wide(family, rank, ranks, convert)
    assert all(len(history) == EXPERTS // ranks and history.any() for history in fp8c.state_dict(model).values())


def check_back_end(family, recipe, rank, ranks):
    def compile_block(model):
        model.model.layers[0].compile(backend="fp8c", options={"recipe": recipe})

    report = fp8c.report(trained_close_to_wide(family, rank, ranks, compile_block))
    assert sum(region.ops.count("stacked_linear") for region in report.taken) == 2
    assert (report.untracked_modules, report.wide_modules) == (["model.layers.0.mlp.experts"], ["lm_head"])


if __name__ == "__main__":
    warnings.filterwarnings("error", "fp8c")
    dist.init_process_group("gloo")
    place = dist.get_rank(), dist.get_world_size()
    for check in sys.argv[3:]:
        family, recipe, exchange = check.split("-")
        if exchange == "fsdp":
            check_model(family, recipe, *place)
        elif exchange == "backend":
            check_back_end(family, recipe, *place)
        else:
            check_experts(family, recipe, exchange, *place)
        if dist.get_rank() == 0:
            print(f"{check}: ok", flush=True)
    dist.destroy_process_group()
