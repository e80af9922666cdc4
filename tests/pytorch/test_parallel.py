"""Tensor and sequence parallelism, FP8 on the wire, and distributed checkpoints. parallel_ranks.py has the checks."""

import copy
import pickle

import pytest
import torch
import torch.distributed.checkpoint as dcp
from launching import run_ranks
from networks import assert_same
from torch import nn

import fp8c

RECIPES = "tensorwise", "delayed", "rowwise", "rowwise_with_gw_hp", "blockwise"
QUICK = "tensor:convert:delayed:33", "sequence:convert:tensorwise", "gathering:tensorwise:129", "checkpoint:convert"
MORE = {
    "convert": [f"tensor:convert:{recipe}:{hidden}" for recipe in RECIPES for hidden in (64, 33)],
    "backend": [*(f"tensor:backend:{recipe}:64" for recipe in RECIPES), "tensor:backend:delayed:33"],
    "sequence": ["sequence:convert:rowwise", "sequence:backend:tensorwise", "sequence:compiled:tensorwise"],
    "compiled": ["tensor:compiled:rowwise:64", "gathering:tensorwise:129:compiled", "gathering:blockwise:512:compiled"],
    "report": ["early_report"],
    "others": ["gathering:blockwise:512", "split_blocks", "refusals", "one_rank_refuses", "checkpoint:backend"],
}


def test_two_ranks_and_then_one(tmp_path):
    run_ranks("parallel_ranks.py", 2, "cpu", tmp_path, QUICK)
    model = fp8c.convert(nn.ModuleDict({"up": nn.Linear(48, 64), "down": nn.Linear(64, 48)}), "delayed")
    stored = {"fp8": fp8c.state_dict(model, sharded=True)}
    with pytest.warns(UserWarning, match="that of 2 ranks, and there are now 1; each history takes the largest"):
        dcp.load(stored, checkpoint_id=tmp_path / "histories")
        fp8c.load_state_dict(model, stored["fp8"])
    first, second = (torch.load(tmp_path / f"rank{rank}.pt") for rank in range(2))
    assert not torch.equal(first["up.input_amax"], second["up.input_amax"])
    assert_same(fp8c.state_dict(model), {key: torch.maximum(first[key], second[key]) for key in first})


@pytest.mark.long
@pytest.mark.parametrize("ranks", [2, 4])
@pytest.mark.parametrize("kind", MORE)
def test_each_kind(kind, ranks, tmp_path):
    run_ranks("parallel_ranks.py", ranks, "cpu", tmp_path, MORE[kind])


@pytest.mark.long
def test_tensor_parallelism_under_fsdp2(tmp_path):
    checks = "two_axes:convert:rowwise", "two_axes:gathered:tensorwise", "two_axes:backend:delayed"
    run_ranks("parallel_ranks.py", 4, "cpu", tmp_path, checks)


@pytest.mark.long
def test_a_lone_rank(device, tmp_path):
    checks = (
        "tensor:convert:rowwise:64",
        "tensor:backend:rowwise:64",
        "gathering:tensorwise:129",
        "gathering:blockwise:512",
    )
    run_ranks("parallel_ranks.py", 1, device, tmp_path, checks)


def test_a_model_that_would_gather_fp8_is_an_ordinary_one_until_it_is_sharded():
    plain = fp8c.convert(nn.Sequential(nn.Linear(32, 16)), "tensorwise")
    model, x = copy.deepcopy(plain), torch.randn(5, 32)
    weight = model[0].weight
    fp8c.convert(model, "tensorwise", fp8_gather=True)
    for each in model, copy.deepcopy(model), pickle.loads(pickle.dumps(model)):
        assert_same(*(torch.autograd.grad(one(x).sum(), one[0].weight) for one in (each, plain)))
    assert type(model.state_dict()["0.weight"]) is torch.Tensor and model[0].weight is weight
    assert type(fp8c.revert(model)[0].weight) is nn.Parameter and not model._forward_pre_hooks


def test_a_weight_that_would_be_gathered_takes_new_data():
    plain, gathered = (fp8c.convert(nn.Linear(32, 16, bias=False), "tensorwise", fp8_gather=on) for on in (False, True))
    plain.weight.data = gathered.weight.data = torch.randn(16, 32).bfloat16()
    x = torch.randn(5, 32).bfloat16()
    assert_same(gathered(x), plain(x))


def test_what_cannot_be_gathered_in_fp8_is_named():
    model = nn.Sequential(nn.Embedding(16, 32), nn.Linear(32, 16))
    model[1].weight = model[0].weight
    with pytest.raises(ValueError, match="fp8_gather needs the recipe tensorwise or blockwise"):
        fp8c.convert(model, "rowwise", fp8_gather=True)
    with pytest.warns(UserWarning, match="these weights travel wide.*: 1$"):
        fp8c.convert(model, "blockwise", fp8_gather=True)
