"""Run by torchrun: each rank checks a kind of parallelism against the same shards run in one process.

usage: parallel_ranks.py DEVICE FOLDER CHECK[:ARGUMENT...]...
"""

import copy
import pathlib
import sys
import warnings
from collections import Counter

import pytest
import torch
import torch._inductor.config
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from harness import is_hurried
from networks import assert_same, decibels
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import MixedPrecisionPolicy, fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, parallel
from torch.utils._python_dispatch import TorchDispatchMode

import fp8c
from fp8c.parallel import ColwiseParallel

DEVICE, FOLDER = sys.argv[1], pathlib.Path(sys.argv[2])
WIDTH = 48


class Block(nn.Module):
    def __init__(self, hidden):
        super().__init__()
        self.up, self.down = nn.Linear(WIDTH, hidden), nn.Linear(hidden, WIDTH)

    def forward(self, x):
        return self.down(self.up(x).relu())


def block(hidden, seed=0):
    torch.manual_seed(seed)
    return Block(hidden).to(DEVICE)


def tokens(seed, length=12):
    return torch.randn(2, 2, length, WIDTH, generator=torch.Generator().manual_seed(seed)).to(DEVICE)


def whole(tensor):
    return tensor.full_tensor() if isinstance(tensor, DTensor) else tensor


def step(model, x, upstream):
    model.zero_grad()
    y = model(x := x.clone().requires_grad_())
    y.backward(upstream.to(y.dtype))
    gradients = {name.removeprefix("_orig_mod."): each.grad for name, each in model.named_parameters()}
    return {"y": y.detach(), "x": x.grad} | {name: whole(each) for name, each in gradients.items()}


class Shards(nn.Module):
    """A block's tensor-parallel parts, side by side in one process."""

    def __init__(self, wide, recipe, count):
        super().__init__()
        self.parts, self.bias = nn.ModuleList(), nn.Parameter(wide.down.bias.detach().clone())
        for rows in torch.arange(wide.up.out_features).chunk(count):
            part = copy.deepcopy(wide)
            part.up.weight, part.up.bias = nn.Parameter(wide.up.weight[rows]), nn.Parameter(wide.up.bias[rows])
            part.down.weight, part.down.bias = nn.Parameter(wide.down.weight[:, rows]), None
            self.parts.append(fp8c.convert(part, recipe))

    def forward(self, x):
        return sum(part(x) for part in self.parts) + self.bias

    def step(self, x, upstream):
        got = step(self, x, upstream)
        joined = {
            name: torch.cat([got[f"parts.{i}.{name}"] for i in range(len(self.parts))], int(name == "down.weight"))
            for name in ("up.weight", "up.bias", "down.weight")
        }
        return {"y": got["y"], "x": got["x"], "down.bias": got["bias"]} | joined


def assert_close(got, wanted):
    """Only the order of sums over ranks differs. FP8 is 30 dB from wide."""
    distances = {name: decibels(got[name], wanted[name]) for name in wanted}
    assert min(distances.values()) > 100, distances


class Traffic(TorchDispatchMode):
    """The bytes that this rank puts into each kind of collective, and how many there are."""

    def __init__(self):
        super().__init__()
        self.bytes, self.calls = Counter(), Counter()

    def __torch_dispatch__(self, op, types, arguments=(), options=None):
        if DTensor in types:
            return NotImplemented
        for kind in "allgather", "allreduce":
            if "c10d" in op.namespace and kind in op.__name__.replace("_", ""):
                sent = arguments[op.namespace == "c10d" and kind == "allgather"]
                self.bytes[kind] += sum(each.nbytes for each in (sent if isinstance(sent, list) else [sent]))
                self.calls[kind] += 1
        return op(*arguments, **options or {})


def in_fp8(model, way, recipe, shard):
    """`way` is convert, backend, or compiled, which is convert under torch.compile."""
    if way == "backend":
        return torch.compile(shard(model), backend="fp8c", options={"recipe": recipe}, fullgraph=True)
    model = shard(fp8c.convert(model, recipe))
    return torch.compile(model, fullgraph=True) if way == "compiled" else model


def uneven_plan():
    """The shards of the hidden value stay a DTensor, which alone knows their sizes."""
    return {"up": parallel.ColwiseParallel(use_local_output=False), "down": parallel.RowwiseParallel()}


def tensor(way, recipe, hidden):
    mesh, wide = init_device_mesh(DEVICE, (dist.get_world_size(),)), block(int(hidden))
    plan = uneven_plan() if int(hidden) % mesh.size() else uneven_plan() | {"up": parallel.ColwiseParallel()}
    model = in_fp8(copy.deepcopy(wide), way, recipe, lambda each: parallel.parallelize_module(each, mesh, plan))
    shards = Shards(wide, recipe, mesh.size())
    for seed in range(2):
        assert_close(step(model, *tokens(seed)), shards.step(*tokens(seed)))
    assert way != "backend" or not fp8c.report().left_linears


def sequence(way, recipe):
    mesh, wide = init_device_mesh(DEVICE, (dist.get_world_size(),)), block(64).bfloat16()
    batch = [each.chunk(mesh.size(), 1)[dist.get_rank()] for each in tokens(0).bfloat16()]
    results, sent = [], []
    for style in [parallel.ColwiseParallel] + [ColwiseParallel] * (way != "backend"):
        plan = {"up": style(input_layouts=Shard(1)), "down": parallel.RowwiseParallel(output_layouts=Shard(1))}
        shard = lambda each, plan=plan: parallel.parallelize_module(each, mesh, plan)  # noqa: E731
        model = in_fp8(copy.deepcopy(wide), way, recipe, shard)
        results.append(step(model, *batch))
        if way == "convert":
            with Traffic() as traffic:
                model(batch[0])
            sent.append(traffic.bytes["allgather"])
    assert_same(results[0], results[-1])
    wanted = Shards(wide, recipe, mesh.size()).step(*tokens(0).bfloat16())
    assert_same(
        [results[0][name] for name in ("up.weight", "down.weight")], [wanted["up.weight"], wanted["down.weight"]]
    )
    assert not sent or sent == [batch[0].nbytes, batch[0].nbytes // (2 if recipe == "tensorwise" else 1)]


def two_axes(way, recipe):
    mesh, wide = init_device_mesh(DEVICE, (dist.get_world_size() // 2, 2), mesh_dim_names=("data", "tensor")), block(64)
    model = copy.deepcopy(wide)
    if way != "backend":
        fp8c.convert(model, recipe, fp8_gather=way == "gathered")
    fully_shard(parallel.parallelize_module(model, mesh["tensor"], uneven_plan()), mesh=mesh["data"])
    if way == "backend":
        model = torch.compile(model, backend="fp8c", options={"recipe": recipe})
    each = [Shards(wide, recipe, 2).step(*tokens(seed)) for seed in range(mesh["data"].size())]
    own = mesh["data"].get_local_rank()
    wanted = {name: sum(one[name] for one in each) / len(each) if "." in name else each[own][name] for name in each[0]}
    assert_close(step(model, *tokens(own)), wanted)


def gathering(recipe, hidden, way="convert"):
    """Three steps of training, and a checkpoint, with wide and with FP8 weights on the wire."""
    results, traffics = [], []
    for fp8_gather in False, True:
        model = nn.Sequential(
            nn.Linear(WIDTH, int(hidden)), nn.ReLU(), nn.Linear(int(hidden), 512), nn.Linear(512, 512)
        )
        torch.manual_seed(0)
        fp8c.convert(model, recipe, fp8_gather=fp8_gather).to(DEVICE)
        for layer in model[0], model[2], model[3]:
            layer.reset_parameters()
            if way == "compiled":
                layer.compile(fullgraph=True)
            fully_shard(layer, mp_policy=MixedPrecisionPolicy(torch.bfloat16))
        optimiser = torch.optim.AdamW(fully_shard(model).parameters(), lr=0.01)
        for number in range(3):
            x = tokens(number + 9 * dist.get_rank())[0].bfloat16()
            step(model, x, x.repeat(1, 1, 11)[..., :512])
            optimiser.step()
        if way != "compiled":
            with Traffic() as traffic, torch.no_grad():
                model(x)
            traffics.append(traffic)
        stored = model.state_dict()
        assert {type(each.to_local()) for each in stored.values()} == {torch.Tensor}
        results.append({name: whole(each) for name, each in stored.items()})
    assert_same(*results)
    if traffics and dist.get_world_size() > 1:  # A lone rank gathers nothing.
        assert 0.5 <= traffics[1].bytes["allgather"] / traffics[0].bytes["allgather"] < 0.53
        assert traffics[1].calls["allreduce"] == (recipe == "tensorwise")


def split_blocks():
    model = fully_shard(fp8c.convert(block(200), "blockwise", fp8_gather=True))
    with pytest.warns(UserWarning, match=r"gathers a weight of \[200, 48\] wide: .* whole blocks"):
        got = model(tokens(0)[0])
    assert_same(got, fp8c.convert(block(200), "blockwise")(tokens(0)[0]))


def refusals():
    mesh = init_device_mesh(DEVICE, (dist.get_world_size(),))
    model = parallel.parallelize_module(fp8c.convert(block(64)), mesh, uneven_plan())
    with pytest.raises(ValueError, match=r"input must be \[..., 48\]"):
        model(torch.ones(3, 40, device=DEVICE))
    layer = fp8c.Linear(WIDTH, 16, bias=False, device=DEVICE)
    layer.weight = nn.Parameter(DTensor.from_local(layer.weight.detach(), mesh, [Partial()]))
    with pytest.warns(UserWarning, match="wide: its weight has the placement Partial"):
        layer(x := DTensor.from_local(tokens(0)[0], mesh, [Replicate()]))
    with pytest.raises(TypeError, match="takes no DTensor"):
        fp8c.linear(x, layer.weight)
    with pytest.raises(RuntimeError, match="a frozen linear cannot run under tensor parallelism"):
        fp8c.freeze(block(64))(x)


def early_report():
    """It leaves FSDP2 as it was, so the model can still change its type."""
    model, x = fully_shard(fp8c.convert(block(64))), tokens(0)[0].bfloat16()
    assert fp8c.report(model).share == 1
    assert_same(model.bfloat16()(x), fp8c.convert(block(64)).bfloat16()(x))


def one_rank_refuses():
    """A state that only one rank refuses leaves all ranks at the same collective."""
    model = fully_shard(fp8c.convert(block(64), "delayed"))
    stored = fp8c.state_dict(model)
    if dist.get_rank() == 1:
        with pytest.raises(KeyError, match="lacks"):
            fp8c.load_state_dict(model, {})
    else:
        fp8c.load_state_dict(model, stored)
    assert_same(model(tokens(0)[0]), fp8c.convert(block(64), "delayed")(tokens(0)[0]))


def checkpoint(way):
    """It leaves its files for a test with another number of ranks."""
    model, resumed = (in_fp8(block(64), way, "delayed", lambda each: each) for _ in range(2))
    for seed in range(2):
        step(model, *tokens(seed) * (1 + 2 * dist.get_rank()))
    dcp.save({"fp8": fp8c.state_dict(model, sharded=True)}, checkpoint_id=FOLDER / "histories")
    torch.save(fp8c.state_dict(model), FOLDER / f"rank{dist.get_rank()}.pt")
    stored = {"fp8": fp8c.state_dict(resumed, sharded=True)}
    dcp.load(stored, checkpoint_id=FOLDER / "histories")
    with warnings.catch_warnings(action="error"):
        fp8c.load_state_dict(resumed, stored["fp8"])
    assert_same(step(resumed, *tokens(2)), step(model, *tokens(2)))


if __name__ == "__main__":
    torch._inductor.config.fallback_by_default = is_hurried()  # As conftest.py does.
    dist.init_process_group("nccl" if DEVICE == "cuda" else "gloo")
    for words in sys.argv[3:]:
        torch.compiler.reset()
        check, *arguments = words.split(":")
        globals()[check](*arguments)
        if dist.get_rank() == 0:
            print(f"{words}: ok", flush=True)
    dist.destroy_process_group()
