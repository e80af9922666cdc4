"""fp8c.linear, and graphs that take indices."""

import copy

import pytest
import torch
from harness import ROOT
from networks import WIDTH, assert_same, batch, decibels
from torch import nn

import fp8c

ENDS = [5, 5, 140]
pytestmark = pytest.mark.filterwarnings("ignore:fp8c's experts use the tensor cores only")


def operands(device="cpu"):
    shapes = (150, WIDTH), (len(ENDS), 16, WIDTH), (len(ENDS), 16)
    return [torch.randn(shape, device=device, requires_grad=True) for shape in shapes]


def with_gradients(y, inputs):
    return y, *torch.autograd.grad(y, inputs, y.detach().flip(-1))


def test_it_is_a_converted_linear(device):
    wide, x = nn.Linear(WIDTH, WIDTH, device=device), batch(device)
    layer = fp8c.convert(copy.deepcopy(wide))
    got = with_gradients(fp8c.linear(x, wide.weight, wide.bias), list(wide.parameters()))
    assert_same(got, with_gradients(layer(x), list(layer.parameters())))


@pytest.mark.long(unless=lambda recipe: recipe == "rowwise")
@pytest.mark.parametrize("recipe", ["rowwise", "tensorwise", "blockwise"])
def test_each_run_of_rows_is_a_plain_linear(recipe, device):
    x, weight, bias = inputs = operands(device)
    got = fp8c.linear(x, weight, bias, recipe=recipe, ends=torch.tensor(ENDS, device=device))
    *runs, rest = x.tensor_split(ENDS)
    each = [fp8c.linear(*run, recipe=recipe) for run in zip(runs, weight, bias, strict=True)]
    wanted = torch.cat([*each, rest.new_zeros(len(rest), 16)])
    for ours, theirs in zip(with_gradients(got, inputs), with_gradients(wanted, inputs), strict=True):
        assert decibels(ours, theirs) > (100 if device == "cpu" else 50)  # Two GPU kernels keep different partial sums.


@pytest.mark.long
def test_ids_broadcast_and_it_compiles_whole(device):
    (x, weight, bias), ids = operands(device), torch.randint(len(ENDS), (150, 2), device=device)
    stored = weight.mT.contiguous()

    def layer(x):
        return fp8c.linear(x[:, None], stored.mT, bias, recipe="none", expert=ids)

    wanted = torch.einsum("tk,tcnk->tcn", x, weight[ids]) + bias[ids]
    assert decibels(torch.compile(layer, fullgraph=True, dynamic=True)(x), wanted) > 100


@pytest.mark.parametrize(
    "options, error, text",
    [
        ({}, ValueError, r"weight must be \[N, K\], or a stack with expert or ends"),
        ({"ends": torch.tensor([1, 2])}, ValueError, r"ends must be \[3\]"),
        ({"ends": torch.ones(3)}, TypeError, "ends must hold integers"),
        ({"ends": ENDS}, TypeError, "ends must be a tensor"),
        ({"ends": torch.tensor(ENDS), "expert": torch.tensor(0)}, TypeError, "not both"),
        ({"ends": torch.tensor(ENDS), "recipe": "delayed"}, ValueError, "nowhere to keep the histories"),
    ],
)
def test_refusals(options, error, text):
    with pytest.raises(error, match=text):
        fp8c.linear(*operands(), **options)


@pytest.mark.long
def test_a_graph_takes_int32_ids(device):
    layer = fp8c.compile(ROOT / "examples/experts.ir", sizes={"E": 3, "C": 2, "D": WIDTH, "H": 8}, device=device)
    shapes = (9, WIDTH), (9, 2), (3, 16, WIDTH), (3, WIDTH, 8)
    x, share, gate_up, down = wide = [torch.randn(shape, device=device).bfloat16().requires_grad_() for shape in shapes]
    ids = torch.randint(3, (9, 2), device=device)
    with pytest.raises(TypeError, match=r"choice must be torch\.int32, not torch\.int64"):
        layer(x, ids, share, gate_up, down)
    gate, up = torch.einsum("tk,tcnk->tcn", x, gate_up[ids]).chunk(2, -1)
    wanted = (torch.einsum("tck,tcnk->tcn", nn.functional.silu(gate) * up, down[ids]) * share[..., None]).sum(1)
    got = layer(x, ids.int(), share, gate_up, down)
    for ours, theirs in zip(with_gradients(got, wide), with_gradients(wanted, wide), strict=True):
        assert decibels(ours, theirs) > 35
