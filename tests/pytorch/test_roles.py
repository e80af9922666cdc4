"""Routers and adapters stay wide, and other large weights do not without a word."""

import copy

import pytest
import torch
from networks import WAYS, WIDTH, assert_same, batch, decibels
from torch import nn

import fp8c

EXPERTS = 4


def linear(outputs=WIDTH):
    return nn.Linear(WIDTH, outputs)


class Holder(nn.Module):
    def __init__(self, **children):
        super().__init__()
        for name, child in children.items():
            setattr(self, name, child)


class Chooser(Holder):
    def forward(self, x):
        return next(self.children())(x).topk(2)


class TopRouter(Holder):
    pass


def listed():
    return nn.ModuleList(linear() for _ in range(EXPERTS))


@pytest.mark.parametrize(
    "model, routers",
    [
        (Holder(gate=linear(EXPERTS), experts=listed()), ["gate"]),
        (Holder(picker=linear(EXPERTS), experts=listed(), shared=linear()), ["picker"]),
        (Holder(gate=linear(2 * EXPERTS), local_experts=listed()), ["gate"]),
        (Holder(gate=Holder(wg=linear(EXPERTS)), experts=listed()), ["gate.wg"]),
        (Holder(router=linear(7), up=linear()), ["router"]),
        (Holder(first=TopRouter(proj=linear(7)), up=linear()), ["first.proj"]),
        (Holder(first=Chooser(scores=linear(7)), up=linear()), ["first.scores"]),
        (Chooser(gate=linear(7), up=linear(), down=linear()), ["gate"]),
        (Holder(gate=linear(), up=linear(), down=linear()), []),
        (Holder(gate=linear(64), up=linear(64), experts=listed()), []),
        (Holder(shared_expert=Holder(gate_proj=linear(EXPERTS)), experts=listed()), []),
        (Holder(head=linear(EXPERTS), layers=listed()), []),
        (Chooser(head=linear(64), layers=listed()), []),
    ],
)
def test_convert_knows_a_router_by_what_surrounds_it(model, routers):
    assert fp8c.report(fp8c.convert(model)).left_linears == dict.fromkeys(routers, "keep_wide has routers")
    assert fp8c.report(fp8c.convert(model, keep_wide=())).share == 1


class Scorer(nn.Module):
    def __init__(self):
        super().__init__()
        self.before, self.scores = linear(), linear(EXPERTS)

    def forward(self, x):
        h = x + self.before(x)
        scores = self.scores(h)
        return scores, (scores.float().sigmoid() + 1).view(-1, 2, 2).topk(1).indices, h.sum(-1).topk(2).indices


@pytest.mark.parametrize("keep_wide, taken", [(["routers"], ["before"]), ([], ["before", "scores"])])
def test_the_back_end_knows_a_router_by_its_top_k(keep_wide, taken):
    with torch.no_grad():
        torch.compile(Scorer(), backend="fp8c", options={"keep_wide": keep_wide})(batch())
    assert [name for region in fp8c.report().taken for name in region.linears] == taken


def test_a_routers_stored_histories_are_dropped():
    wide = Holder(gate=linear(EXPERTS), experts=listed())
    stored = fp8c.state_dict(fp8c.convert(copy.deepcopy(wide), "delayed", keep_wide=()))
    stored = {key: history + 1 for key, history in stored.items()}
    fp8c.load_state_dict(fp8c.convert(wide, "delayed"), stored)
    assert_same(fp8c.state_dict(wide), {key: history for key, history in stored.items() if "gate" not in key})


class Adapted(Holder):
    def forward(self, x):
        return self.base(x), self.lora_B["default"](self.lora_A["default"](x))


@pytest.mark.parametrize("way", WAYS)
@torch.no_grad()
def test_adapters_stay_wide_under_a_filter(way):
    adapters = {name: nn.ModuleDict({"default": linear()}) for name in ("lora_A", "lora_B")}
    model, choice = Adapted(base=linear(), **adapters), {"filter": lambda name, _: name != "lm_head"}
    wanted = model(batch())
    fast = fp8c.convert(model, **choice) if way == "convert" else torch.compile(model, backend="fp8c", options=choice)
    base, adapted = map(decibels, fast(batch()), wanted)
    assert base < 40 and adapted > 100


class Mixer(Holder):
    def forward(self, x):
        return self.up(x) @ self.large.T @ self.small


@pytest.mark.parametrize("way", WAYS)
@torch.no_grad()
def test_a_large_weight_that_stays_wide_is_named(way):
    large, small = nn.Parameter(torch.randn(WIDTH, WIDTH)), nn.Parameter(torch.randn(WIDTH, 2))
    model = Holder(mixer=Mixer(up=linear(), large=large, small=small), table=nn.Embedding(99, WIDTH))
    with pytest.warns(UserWarning, match=r"mixer \(Mixer: large\)$" if way == "convert" else "matmul is no linear"):
        fp8c.convert(model) if way == "convert" else torch.compile(model.mixer, backend="fp8c")(batch())
    assert fp8c.report(model).share == pytest.approx(WIDTH / (2 * WIDTH + 2))


@pytest.mark.parametrize("keep_wide, error", [("routers", TypeError), (["router"], ValueError)])
def test_an_unknown_role_is_refused(keep_wide, error):
    with pytest.raises(error, match="keep_wide"):
        fp8c.convert(linear(), keep_wide=keep_wide)
