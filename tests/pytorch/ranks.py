"""Run by torchrun: each rank checks DDP and FSDP2 against the same work done in one process.

usage: ranks.py DEVICE FOLDER WAY-WRAPPER...
"""

import functools
import pathlib
import sys

import torch
import torch._inductor.config
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from harness import is_hurried
from networks import assert_only_fp8_gemms, assert_same, batch, blocks, count_operators, gradients
from torch.distributed.fsdp import fully_shard

import fp8c

DEVICE, FOLDER = sys.argv[1], pathlib.Path(sys.argv[2])


def make(way, wrapper, seed=0):
    model, settings = blocks(DEVICE, seed=seed), {"backend": "fp8c", "options": {"recipe": "delayed"}}
    if way == "convert":
        fp8c.convert(model, "delayed")
    if wrapper == "ddp":
        # Small buckets make Dynamo split the graph, as it does for a real model.
        dist._DEFAULT_FIRST_BUCKET_BYTES = 8000
        model = torch.nn.parallel.DistributedDataParallel(model, bucket_cap_mb=0.008)
    elif wrapper == "fsdp":
        for module in *model, model:
            fully_shard(module)
    return torch.compile(model, **settings) if way == "backend" else model


def whole(tensor):
    return tensor.full_tensor() if hasattr(tensor, "full_tensor") else tensor.clone()


def step(model, number, rank):
    x = batch(DEVICE, seed=2 * number + rank) * (1 + rank + number)
    return [whole(gradient) for gradient in gradients(model, x)]


def check(way, wrapper, rank, ranks):
    torch.compiler.reset()
    model, replicas = make(way, wrapper), [make(way, None) for _ in range(ranks)]
    # Where Dynamo splits the graph, a norm may go to Inductor, whose sums have another order.
    slack = 1e-4 if (way, wrapper) == ("backend", "ddp") else 0
    assert_close = functools.partial(torch.testing.assert_close, rtol=slack, atol=slack)
    for number in range(2):
        parts = [step(replica, number, other) for other, replica in enumerate(replicas)]
        assert_close(step(model, number, rank), [sum(pieces) / ranks for pieces in zip(*parts, strict=True)])
    assert_close(fp8c.state_dict(model), fp8c.state_dict(replicas[rank]))

    folder = FOLDER / f"{way}-{wrapper}"
    dcp.save(model.state_dict(), checkpoint_id=folder)
    torch.save(fp8c.state_dict(model), folder / f"fp8-{rank}.pt")
    resumed = make(way, wrapper, seed=1)
    dcp.load(resumed.state_dict(), checkpoint_id=folder)
    fp8c.load_state_dict(resumed, torch.load(folder / f"fp8-{rank}.pt"))
    assert_same(step(resumed, 2, rank), step(model, 2, rank))
    assert_only_fp8_gemms(count_operators(lambda: step(resumed, 3, rank)))
    if rank == 0:
        print(f"{way} under {wrapper}: ok", flush=True)


if __name__ == "__main__":
    torch._inductor.config.fallback_by_default = is_hurried()  # As conftest.py does.
    dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo")
    for pairing in sys.argv[3:]:
        check(*pairing.split("-"), dist.get_rank(), dist.get_world_size())
    dist.destroy_process_group()
