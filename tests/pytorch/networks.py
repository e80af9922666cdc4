"""Small networks, and ways to run and compare them."""

import collections
import pathlib

import torch
from torch import nn

import fp8c

WIDTH = 32
REAL_TEXT = pathlib.Path("/usr/share/common-licenses/GPL-3")
WAYS = ["convert", "backend"]


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm = nn.LayerNorm(WIDTH)
        self.up = nn.Linear(WIDTH, WIDTH)
        self.down = nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return x + self.down(nn.functional.gelu(self.up(self.norm(x))))


def blocks(device="cpu", count=2, seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(*(Block() for _ in range(count))).to(device)


def in_fp8(model, way, recipe, **settings):
    if way == "convert":
        return fp8c.convert(model, recipe)
    return torch.compile(model, backend="fp8c", options={"recipe": recipe}, **settings)


def batch(device="cpu", seed=0, tokens=12):
    return torch.randn(2, tokens, WIDTH, generator=torch.Generator().manual_seed(seed)).to(device)


def gradients(model, x, scale=1.0):
    """Of a loss whose own gradient needs no kernel of Inductor's."""
    model.zero_grad()
    y = model(x)
    y.backward(y.detach() * scale)
    return [parameter.grad for parameter in model.parameters()]


def decibels(got, wanted):
    return float(20 * torch.log10(wanted.double().norm() / (got.double() - wanted.double()).norm()))


def least_decibels(got, wanted):
    return float(torch.tensor([decibels(*pair) for pair in zip(got, wanted, strict=True)]).min())


def assert_same(got, wanted):
    torch.testing.assert_close(got, wanted, rtol=0, atol=0)


def count_operators(work):
    """Outer products are left out: Llama makes its rotary angles with one."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], record_shapes=True) as profile:
        work()
    events = profile.events()
    return collections.Counter(e.name for e in events if e.name != "aten::mm" or e.input_shapes[0][1] > 1)


def assert_only_fp8_gemms(operators):
    assert operators["fp8c::forward"] and operators["fp8c::backward"]
    assert not operators["aten::mm"] and not operators["aten::addmm"]
