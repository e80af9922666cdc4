"""What ordinary training loops do, through both ways in."""

import copy
import io
import pickle

import pytest
import torch
from networks import (
    WAYS,
    WIDTH,
    assert_only_fp8_gemms,
    assert_same,
    batch,
    blocks,
    count_operators,
    gradients,
    in_fp8,
    least_decibels,
)
from torch import nn
from torch.utils.checkpoint import checkpoint

import fp8c

pytestmark = pytest.mark.parametrize("way", WAYS)


def pushes(model):
    return {int(history.count_nonzero()) for history in fp8c.state_dict(model).values()}


def train(model, device, seeds):
    optimiser = torch.optim.SGD(model.parameters(), 1e-3)
    for seed in seeds:
        gradients(model, batch(device, seed) * (1 + seed % 3))
        optimiser.step()
    return [parameter.detach().clone() for parameter in model.parameters()]


def test_grad_scaler_skips_an_overflow_and_recovers(way, device):
    model = in_fp8(blocks(device), way, "delayed")
    optimiser, scaler = torch.optim.SGD(model.parameters(), 0.1), torch.amp.GradScaler(device, 2.0**24)
    weight, moved = next(p for p in model.parameters() if p.dim() == 2), []
    for seed in range(8):
        before = weight.detach().clone()
        optimiser.zero_grad()
        with torch.autocast(device, torch.float16):
            loss = model(batch(device, seed)).square().sum() / 100
        scaler.scale(loss).backward()
        scaler.step(optimiser)
        scaler.update()
        moved.append(not torch.equal(weight, before))
        scaler.set_backoff_factor(1 / 16)
    assert not moved[0] and moved[-1] and weight.grad.dtype == torch.float32
    assert all(tensor.isfinite().all() for tensor in [*model.parameters(), *fp8c.state_dict(model).values()])


class Checkpointed(nn.Sequential):
    reentrant = False

    def forward(self, x):
        for block in self:
            x = checkpoint(block, x, use_reentrant=self.reentrant)
        return x


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing_changes_nothing(way, reentrant, device):
    plain, again = in_fp8(blocks(device), way, "delayed"), Checkpointed(*blocks(device))
    again.reentrant = reentrant
    again = in_fp8(again, way, "delayed")
    for seed in range(2):
        x = (batch(device, seed) * (1 + seed)).requires_grad_()
        assert_same(gradients(again, x), gradients(plain, x))
    assert_same(fp8c.state_dict(again), fp8c.state_dict(plain))
    counts = [count_operators(lambda model=model: gradients(model, x)) for model in (plain, again)]
    assert_only_fp8_gemms(counts[1])
    assert counts[1]["fp8c::forward"] == 2 * counts[0]["fp8c::forward"]


def test_two_forward_passes_in_flight_accumulate(way, device):
    model = in_fp8(blocks(device), way, "delayed")
    apart = [gradients(in_fp8(blocks(device), way, "delayed"), batch(device, seed)) for seed in (0, 1)]
    first, second = model(batch(device, 0)), model(batch(device, 1))
    first.backward(first.detach())
    state = fp8c.state_dict(model)
    fp8c.load_state_dict(model, {name: torch.zeros_like(history) for name, history in state.items()})
    second.backward(second.detach())
    assert_same([p.grad for p in model.parameters()], [a + b for a, b in zip(*apart, strict=True)])


def test_every_microbatch_counts_and_evaluation_does_not(way, device):
    model = in_fp8(blocks(device), way, "delayed")
    with torch.inference_mode():
        model(batch(device))
    assert pushes(model) == {0}
    train(model, device, range(3))
    with torch.no_grad():
        evaluated = model(batch(device))
    assert pushes(model) == {3}
    assert_same(evaluated, model(batch(device)).detach())


def test_frozen_weights(way, device):
    whole, part = blocks(device), blocks(device)
    part[0].up.requires_grad_(False)
    wanted, got = (gradients(in_fp8(model, way, "rowwise"), batch(device)) for model in (whole, part))
    assert_same(got, [None if i in (2, 3) else gradient for i, gradient in enumerate(wanted)])


def test_strided_and_misaligned_tensors(way, device):
    model = in_fp8(nn.Sequential(nn.Linear(WIDTH, WIDTH, bias=False)).to(device), way, "rowwise")
    dense = batch(device)
    strided = dense.transpose(0, 2).contiguous().transpose(0, 2)
    misaligned = torch.cat([dense.new_zeros(1), dense.flatten()])[1:].view_as(dense)
    for x in strided, misaligned:
        assert_same(gradients(model, x)[0].clone(), gradients(model, dense)[0])
    model(dense).sum().backward()  # Its gradient is one value, expanded.


def test_sequence_lengths_do_not_recompile(way, device, monkeypatch):
    wide = blocks(device)
    model = in_fp8(copy.deepcopy(wide), way, "rowwise", dynamic=True)
    gradients(model, batch(device, tokens=5))
    monkeypatch.setattr(fp8c.compiler, "_cached", None)
    with torch.compiler.set_stance("fail_on_recompile"):
        for tokens in 3, 16, 77:
            x = batch(device, tokens=tokens)
            assert 20 < least_decibels(gradients(model, x), gradients(wide, x)) < 40


def test_no_tokens(way, device):
    model = in_fp8(blocks(device), way, "rowwise")
    assert not any(gradient.any() for gradient in gradients(model, batch(device, tokens=0)))


def test_resuming_gives_the_same_bits(way, device):
    model = in_fp8(blocks(device), way, "delayed")
    train(model, device, range(3))
    file = io.BytesIO()
    torch.save({"weights": model.state_dict(), "fp8": fp8c.state_dict(model)}, file)
    wanted = train(model, device, range(3, 5))
    for restores_state in True, False:
        stored = torch.load(io.BytesIO(file.getvalue()))
        resumed = in_fp8(blocks(device, seed=1), way, "delayed")
        resumed.load_state_dict(stored["weights"])
        if restores_state:
            fp8c.load_state_dict(resumed, stored["fp8"])
        assert all(map(torch.equal, train(resumed, device, range(3, 5)), wanted)) == restores_state


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_have_state_of_their_own(way, duplicate, device):
    model = in_fp8(blocks(device), way, "delayed")
    train(model, device, range(2))
    twin = duplicate(model)
    assert_same(train(twin, device, range(2, 4)), train(model, device, range(2, 4)))
    assert pushes(model) == pushes(twin) == {4}


def test_state_keeps_its_type_and_refuses_a_misfit(way):
    model = in_fp8(blocks(), way, "delayed")
    train(model, "cpu", range(1))
    state = fp8c.state_dict(model)
    model.bfloat16()
    zeros = {name: torch.zeros(16) for name in state}
    with pytest.raises(KeyError, match=r"no state 2\.up\.amax"):
        fp8c.load_state_dict(model, zeros | {"2.up.amax": torch.zeros(16)})
    with pytest.raises(KeyError, match=r"lacks 0\.down\.amax"):
        fp8c.load_state_dict(model, {})
    with pytest.raises(ValueError, match=r"1\.up\.amax must be"):
        fp8c.load_state_dict(model, zeros | {"1.up.amax": torch.zeros(4)})
    assert_same(fp8c.state_dict(model), state)


@pytest.mark.gpu
def test_a_captured_step_replays(way):
    with torch.cuda.stream(torch.cuda.Stream()):
        plain, captured = (in_fp8(blocks("cuda"), way, "delayed") for _ in range(2))
        x, graph = batch("cuda"), torch.cuda.CUDAGraph()
        gradients(plain, x)
        gradients(captured, x)
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            got = gradients(captured, x)
        for seed in range(1, 4):
            x.copy_(batch("cuda", seed) * seed)
            graph.replay()
            assert_same(got, gradients(plain, x))


@pytest.mark.gpu
def test_reduce_overhead_keeps_state(way):
    plain, model = in_fp8(blocks("cuda"), way, "delayed"), blocks("cuda")
    if way == "convert":
        model = torch.compile(fp8c.convert(model, "delayed"), mode="reduce-overhead")
    else:
        model = torch.compile(model, backend="fp8c", options={"recipe": "delayed", "mode": "reduce-overhead"})
    assert least_decibels(train(model, "cuda", range(6)), train(plain, "cuda", range(6))) > 40
    assert pushes(model) == {6}
    assert not count_operators(lambda: train(model, "cuda", [6]))["fp8c::forward"]
