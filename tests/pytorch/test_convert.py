import copy
import os
import shutil
import subprocess
import sys

import pytest
import torch
from harness import ROOT
from networks import WIDTH, assert_same, batch, blocks, decibels, gradients, least_decibels
from torch import nn
from torchao import float8

import fp8c


@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise", "rowwise_with_gw_hp"])
def test_one_linear_agrees_with_torchao(recipe, device):
    ours = nn.Linear(WIDTH, 48, device=device, dtype=torch.bfloat16)
    config = float8.Float8LinearConfig.from_recipe_name(recipe)
    object.__setattr__(config, "emulate", True)
    theirs = float8.convert_to_float8_training(copy.deepcopy(ours), config=config)
    x, given = batch(device, tokens=16).bfloat16().requires_grad_(), torch.randn(2, 16, 48, device=device).bfloat16()
    results = [
        (y := layer(x), *torch.autograd.grad(y, [x, *layer.parameters()], given))
        for layer in (fp8c.convert(ours, recipe), theirs)
    ]
    assert least_decibels(*results) > 45  # FP8 itself is 30 dB from bf16.


def test_filter_hooks_and_meta_device():
    with torch.device("meta"):
        model = nn.Sequential(nn.Linear(WIDTH, 7), nn.Linear(7, WIDTH))
    seen = []
    model[0].register_forward_hook(lambda *_: seen.append(True))
    fp8c.convert(model, "delayed", filter=lambda name, weight: name == "0" and len(weight) == 7)
    assert [type(module) for module in model] == [fp8c.Linear, nn.Linear]
    model.to_empty(device="cpu").load_state_dict(nn.Sequential(nn.Linear(WIDTH, 7), nn.Linear(7, WIDTH)).state_dict())
    x = torch.randn(WIDTH)
    assert 20 < decibels(model[0](x), nn.functional.linear(x, model[0].weight, model[0].bias)) < 45
    assert seen


def test_what_cannot_be_converted_is_named():
    with pytest.warns(UserWarning, match=r"unconverted.*self_attn\.out_proj"):
        fp8c.convert(nn.TransformerEncoderLayer(WIDTH, 2))
    with pytest.warns(UserWarning, match="no linear"):
        fp8c.convert(nn.ReLU())


def test_a_converted_model_compiles_whole(device):
    plain, whole = (fp8c.convert(blocks(device), "delayed") for _ in range(2))
    fast = torch.compile(whole, fullgraph=True, backend="aot_eager", dynamic=True)
    for seed in range(2):
        assert_same(gradients(fast, batch(device, seed)), gradients(plain, batch(device, seed)))
    assert_same(fp8c.state_dict(fast), fp8c.state_dict(plain))


@pytest.mark.parametrize(
    "x, error, text",
    [
        (torch.zeros(3, WIDTH).half(), TypeError, "input is torch.float16 but weight is torch.float32"),
        (torch.zeros(3, WIDTH).long(), TypeError, "input must be float32"),
        (torch.zeros(3, 5), ValueError, rf"input must be \[..., {WIDTH}\], not \[3, 5\]"),
        (torch.zeros(3, WIDTH, device="meta"), ValueError, "input is on meta, but weight is on cpu"),
        ([1.0], TypeError, "input must be a tensor"),
    ],
)
def test_refusals_name_the_argument(x, error, text):
    with pytest.raises(error, match=text):
        fp8c.Linear(WIDTH, WIDTH)(x)


def test_an_unknown_recipe_changes_nothing():
    model = blocks()
    with pytest.raises(ValueError, match="recipe must be one of"):
        fp8c.convert(model, "rows")
    assert type(model[0].up) is nn.Linear


def test_flags_cannot_contradict_the_arguments():
    for flag in "--recipe=delayed", "--recompute=auto", "--emit=ir", "--target=cpu", "--accumulate=weight":
        with pytest.raises(ValueError, match=f"flags cannot hold {flag}"):
            fp8c.Linear(4, 4, flags=[flag])


@pytest.mark.long
def test_pytorchs_caches_never_name_a_deleted_library(tmp_path):
    script = """
import torch, fp8c
from torch.utils.checkpoint import checkpoint
layer = fp8c.Linear(4, 4)
torch.compile(lambda x: checkpoint(layer, x, use_reentrant=False), fullgraph=True)(torch.ones(2, 4)).sum().backward()
"""
    env = {"PYTHONPATH": str(ROOT / "frontend/python"), "TORCHINDUCTOR_CACHE_DIR": str(tmp_path / "inductor")}
    for cache in tmp_path / "first", tmp_path / "second":
        subprocess.run([sys.executable, "-c", script], env=os.environ | env | {"FP8C_CACHE": str(cache)}, check=True)
        shutil.rmtree(cache)
