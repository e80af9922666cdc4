"""Work on weights that is done once: keep_casts, and const inputs."""

import copy
import gc

import pytest
import torch
from mixtures import block_of, block_step, mixture
from networks import WAYS, WIDTH, assert_same, batch, blocks, gradients, in_fp8
from torch import nn

import fp8c
from fp8c import prepared
from fp8c.launch import Launch


@pytest.fixture
def prepares(monkeypatch):
    """Gets an item for each run of prepare."""
    runs, fill = [], Launch.fill
    monkeypatch.setattr(Launch, "fill", lambda *arguments, **options: runs.append(1) or fill(*arguments, **options))
    return runs


@pytest.mark.long(unless=lambda way, recipe: recipe == "rowwise" and way != "compiled")
@pytest.mark.parametrize("recipe", ["rowwise", "tensorwise", "blockwise"])
@pytest.mark.parametrize("way", [*WAYS, "compiled"])
def test_each_weight_is_cast_once(way, recipe, device, prepares):
    model = in_fp8(blocks(device), way.replace("compiled", "convert"), recipe)
    # Or Inductor times its reductions, and may sum in another order in each of the two graphs.
    model = torch.compile(model, options={"deterministic": True}) if way == "compiled" else model
    batches = [batch(device, seed).requires_grad_() for seed in range(3)]
    wanted, earlier = [gradients(model, x) for x in batches], set(prepared._AREAS)
    for block in range(1, 3):
        with fp8c.keep_casts(model):
            assert_same([gradients(model, x) for x in batches], wanted)
        assert len(prepares) == block * (2 if way == "backend" else 4)
    assert_same(gradients(model, batches[0]), wanted[0])
    assert len(prepares) == (4 if way == "backend" else 8) and set(prepared._AREAS) <= earlier


@pytest.mark.long
def test_experts_are_cast_once(prepares):
    block, x = fp8c.convert(block_of(mixture("mixtral"))), batch().bfloat16()
    wanted = block_step(block, x)
    with fp8c.keep_casts(block):
        assert_same([block_step(block, x) for _ in range(2)], [wanted] * 2)
    assert len(prepares) == 1


class ThroughData(torch.optim.SGD):
    def step(self):
        for parameter in self.param_groups[0]["params"]:
            parameter.data.add_(1)


@pytest.mark.parametrize(
    "change",
    [
        lambda layer: layer.weight.detach().mul_(2),
        lambda layer: setattr(layer.weight, "data", layer.weight.data * 2),
        lambda layer: setattr(layer, "weight", nn.Parameter(layer.weight * 2)),
        lambda layer: layer.load_state_dict(nn.Linear(WIDTH, WIDTH).state_dict()),
        lambda layer: torch.optim.AdamW(layer.parameters(), 0.1, fused=True).step(),
        lambda layer: ThroughData(layer.parameters()).step(),
    ],
)
def test_a_changed_weight_is_cast_again(change):
    layer, x = fp8c.Linear(WIDTH, WIDTH), batch().requires_grad_()
    with fp8c.keep_casts(layer):
        gradients(layer, x)
        change(layer)
        got = gradients(layer, x)
    assert_same(got, gradients(layer, x))


@pytest.mark.long
def test_a_model_that_shares_the_graph_keeps_nothing():
    student, teacher = (in_fp8(blocks(count=1).requires_grad_(False), "backend", "rowwise") for _ in range(2))
    with fp8c.keep_casts(student):
        student(batch()), teacher(batch())
        next(p for p in teacher.parameters() if p.dim() == 2).data.mul_(2)
        got = teacher(batch())
    assert_same(got, teacher(batch()))


def test_no_cast_outlives_its_block():
    layer, x = fp8c.Linear(WIDTH, WIDTH), batch().requires_grad_()
    with pytest.raises(ZeroDivisionError), fp8c.keep_casts(layer), fp8c.keep_casts(layer):
        late = layer(x)
        raise ZeroDivisionError
    late.sum().backward()
    assert not prepared._AREAS and not prepared.KEPT
    layer.weight.data.mul_(2)
    with fp8c.keep_casts(layer):
        got = layer(x)
    assert_same(got, layer(x))


def test_delayed_scaling_says_that_it_keeps_nothing():
    layer = fp8c.Linear(WIDTH, WIDTH, recipe="delayed")
    twin = copy.deepcopy(layer)
    with pytest.warns(UserWarning, match="cannot keep casts under delayed"), fp8c.keep_casts(layer):
        for scale in 1, 4:
            assert_same(gradients(layer, batch() * scale), gradients(twin, batch() * scale))
    assert_same(fp8c.state_dict(layer), fp8c.state_dict(twin))


def test_constants_are_prepared_once_for_each_set(tmp_path, device, prepares):
    (tmp_path / "g.ir").write_text("graph g(x: f32[M, 32], const w: f32[32, 32]) {\n y = linear(x, w)\n return y\n}")
    layer, x = fp8c.compile(tmp_path / "g.ir", recipe="rowwise", train=False, device=device), batch(device)[0]
    weights = [torch.randn(WIDTH, WIDTH, device=device) for _ in range(2)]
    for rows in 12, 5:
        assert_same([layer(x[:rows], w) for w in weights], [fp8c.linear(x[:rows], w) for w in weights])
    assert len(prepares) == 2
    assert_same(layer(x, weights[0].mul_(3)), fp8c.linear(x, weights[0]))
    with torch.inference_mode():
        untracked = weights[1].clone()
        layer(x, untracked)
        assert_same(layer(x, untracked.mul_(3)), fp8c.linear(x, untracked))
    weights.clear()
    gc.collect()
    assert not prepared._AREAS


def test_casts_that_a_graph_has_captured_stay_in_place(monkeypatch):
    layer, x = fp8c.Linear(WIDTH, WIDTH).requires_grad_(False), batch()
    with fp8c.keep_casts(layer), monkeypatch.context() as patch:
        layer(x)
        patch.setattr(prepared, "_is_capturing", lambda _: True)
        layer(x)
    (area,) = prepared._AREAS.values()
    memory = area.memory
    assert memory.view(torch.float8_e4m3fn).float().isnan().all()
    layer.weight.data.mul_(2)
    wanted = layer(x)
    with fp8c.keep_casts(layer):
        assert area.memory is memory and (memory != 0xFF).any()
        assert_same(layer(x), wanted)


@pytest.mark.gpu
@pytest.mark.parametrize("way", WAYS)
def test_a_cuda_graph_never_replays_stale_casts(way):
    with torch.cuda.stream(torch.cuda.Stream()):
        model, x, graph = in_fp8(blocks("cuda"), way, "tensorwise"), batch("cuda"), torch.cuda.CUDAGraph()
        with fp8c.keep_casts(model):
            gradients(model, x)
            with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
                got = gradients(model, x)
        for parameter in model.parameters():
            parameter.data.mul_(2)
        wanted = gradients(model, x)
        with fp8c.keep_casts(model):
            graph.replay()
            assert_same(got, wanted)
        graph.replay()
        # On a stream of its own, the back end's graph has captured the casts too.
        assert got[-1].isnan().all() if way == "convert" else torch.equal(got[-1], wanted[-1])
