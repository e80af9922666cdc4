"""Run by torchrun, with torchtitan 0.2.2: its trainer, and its expert parallelism.

usage: titan_ranks.py cpu FOLDER CHECK...

A check is a function's name and its arguments, joined by dashes. FOLDER has the corpus.
"""

import copy
import pathlib
import sys
import warnings

import pytest
import torch
import torch._inductor.config
import torch.distributed as dist
from networks import WIDTH, assert_same, least_decibels
from titan_job import FP8C, add_flavor, losses, train, use_the_cpu
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor.parallel import parallelize_module
from torchtitan.config import ConfigManager
from torchtitan.distributed.expert_parallel import ExpertParallel
from torchtitan.models.moe.moe import GroupedExperts, MoEArgs

import fp8c
from fp8c.torchtitan.converter import Converter

FOLDER, EXPERTS = pathlib.Path(sys.argv[2]), 4
SMALL_JOB = "--model.flavor=tiny --training.steps=8 --training.seq_len=32 --training.local_batch_size=4"
QUICK_TO_LEARN = "--lr_scheduler.warmup_steps=1 --optimizer.lr=0.01"
OPTIONS = {
    "compile": ["--compile.enable"],
    "tp": ["--parallelism.tensor_parallel_degree=2"],
    "ep": ["--parallelism.expert_parallel_degree=2"],
    "gather": ["--fp8c.recipe=tensorwise", "--fp8c.fp8_gather"],
}


def job(model, options):
    chosen = [word for option in options for word in OPTIONS[option]]
    return [f"--model.name={model}", *f"{SMALL_JOB} {QUICK_TO_LEARN}".split(), *chosen]


def follows_bf16(model, *options):
    _, wide = train(FOLDER, job(model, set(options) - {"compile", "gather"}))
    trainer, logged = train(FOLDER, [*FP8C, *job(model, options)])
    assert losses(logged) != losses(wide)
    torch.testing.assert_close(losses(logged), losses(wide), rtol=0.005, atol=0)
    torch.testing.assert_close(logged[0]["grad_norm"], wide[0]["grad_norm"], rtol=0.05, atol=0)
    report = fp8c.report(trainer.model_parts[0])
    assert report.wide_modules == (["layers.0.moe.router.gate"] if model == "qwen3" else []), report
    assert bool(report.taken) == ("compile" in options and "gather" not in options)


def resumes(model, *options):
    from fp8c.torchtitan.train import Trainer

    saving = ["--checkpoint.enable", "--checkpoint.interval=4", f"--checkpoint.folder={'-'.join([model, *options])}"]
    arguments = [*FP8C, *job(model, options), *saving, "--fp8c.recipe=delayed", "--checkpoint.keep_latest_k=0"]
    whole = losses(train(FOLDER, arguments, Trainer)[1])
    assert losses(train(FOLDER, [*arguments, "--checkpoint.load_step=4"], Trainer)[1]) == whole[4:]


def converted(model, *arguments):
    Converter(ConfigManager().parse_args([*FP8C, *arguments]), None).convert(model)
    return model


def settings():
    def model():
        block = nn.ModuleDict({"wq": nn.Linear(8, 8), "wk": nn.Linear(8, 8), "experts": GroupedExperts(8, 8, 2, True)})
        return nn.ModuleDict({"layers": nn.ModuleList([block]), "output": nn.Linear(8, 8)})

    def in_fp8(*arguments):
        return list(fp8c.report(converted(model(), *arguments)).converted)

    assert in_fp8("--fp8c.filter_fqns=output,experts") == ["layers.0.wq", "layers.0.wk"]
    assert in_fp8("--compile.enable") == ["layers.0.experts", "output"]
    with pytest.warns(UserWarning, match="fuses nothing, as filter_fqns leaves out layers.0.wk"):
        assert in_fp8("--compile.enable", "--fp8c.filter_fqns=wk") == ["layers.0.wq", "layers.0.experts", "output"]
    with pytest.warns(UserWarning, match="'outptu', which is in no module's name"):
        in_fp8("--fp8c.filter_fqns=outptu")
    with pytest.raises(ValueError, match="recipe must be one of"):
        in_fp8("--fp8c.recipe=rows")
    with pytest.raises(ValueError, match=r"both fp8c and quantize\.linear\.float8"):
        in_fp8("--model.converters=fp8c,quantize.linear.float8")
    with pytest.raises(ValueError, match=r"num_tokens_per_expert must be \[2\]"):
        converted(model()).layers[0].experts(torch.ones(3, 8), torch.ones(3))
    assert type(fp8c.revert(converted(model())).layers[0].experts) is GroupedExperts


def step(experts, x, ids, upstream):
    """Its rows may come in any order."""
    x, order = x.clone().requires_grad_(), ids.argsort(stable=True)
    experts.zero_grad()
    y = experts(x[order], ids.bincount(minlength=EXPERTS))[order.argsort()]
    y.backward(upstream)
    return [y, x.grad, *(weight.grad for weight in experts.parameters())]


def experts_on_their_ranks(recipe):
    rank, ranks = dist.get_rank(), dist.get_world_size()
    torch.manual_seed(0)
    wide = GroupedExperts(WIDTH, 16, EXPERTS, use_grouped_mm=False)
    for weight in wide.parameters():
        nn.init.normal_(weight, std=0.2)
    models = (nn.ModuleDict({"experts": copy.deepcopy(wide), "output": nn.Linear(8, 8)}) for _ in range(2))
    alone, sharded = (converted(model, f"--fp8c.recipe={recipe}").experts for model in models)
    parallelize_module(sharded, init_device_mesh("cpu", (ranks,), mesh_dim_names=("ep",)), ExpertParallel())
    senders = torch.arange(ranks).repeat_interleave(torch.arange(ranks) * 3 + 20)
    is_own = senders == rank
    for chosen_among in EXPERTS - EXPERTS // ranks, EXPERTS, EXPERTS:  # At first, the last rank's get no token.
        (x, upstream), ids = torch.randn(2, len(senders), WIDTH), torch.randint(chosen_among, senders.shape)
        got, wanted = step(sharded, x[is_own], ids[is_own], upstream[is_own]), step(alone, x, ids, upstream)
        assert_same(got[:2], [each[is_own] for each in wanted[:2]])
        assert_same([gradient.full_tensor() for gradient in got[2:]], wanted[2:])
        histories = {key: each.chunk(ranks)[rank] for key, each in fp8c.state_dict(alone).items()}
        assert_same(fp8c.state_dict(sharded), histories)
    assert 15 < least_decibels(wanted, step(wide, x, ids, upstream)) < 40


if __name__ == "__main__":
    torch._inductor.config.fallback_by_default = True  # Inductor's own kernels are not under test.
    warnings.filterwarnings("error", "fp8c")
    use_the_cpu()
    tiny = {"dim": WIDTH, "n_heads": 2, "vocab_size": 256}
    add_flavor("llama3", "tiny", "debugmodel", **tiny, n_layers=2, multiple_of=32)
    mixture = {"moe_inter_dim": 32, "moe_args": MoEArgs(num_experts=EXPERTS, top_k=2, num_shared_experts=0)}
    add_flavor("qwen3", "tiny", "debugmodel_moe", **tiny, **mixture, n_layers=1, n_kv_heads=2, head_dim=16)
    dist.init_process_group("gloo")
    for check in sys.argv[3:]:
        name, *arguments = check.split("-")
        globals()[name](*arguments)
        if dist.get_rank() == 0:
            print(f"{check}: ok", flush=True)
    dist.destroy_process_group()
