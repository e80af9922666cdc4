"""transformers' experts, through both ways in. A block runs alone, so that its router has the wide model's input."""

import copy
import pickle
import warnings

import pytest
import torch
import torch._inductor.config
from mixtures import CHOSEN, EXPERTS, FAMILIES, HIDDEN, block_of, block_step, mixture
from networks import WAYS, WIDTH, assert_same, batch, count_operators, decibels, in_fp8
from torch import nn
from torchao import quantization
from transformers.integrations.moe import use_experts_implementation

import fp8c

each_way = pytest.mark.parametrize("way", WAYS)
pytestmark = pytest.mark.filterwarnings("error:fp8c", "ignore:fp8c's experts use the tensor cores only")


def assert_in_fp8(got, wanted):
    """FP8 lands 15 to 40 dB from the wide result."""
    for name, tensor in wanted.items():
        assert got[name].dtype == tensor.dtype
        if name.endswith(("y", "x", "proj", "proj.weight")):
            assert 15 < decibels(got[name], tensor) < 40, name


def assert_exact(got, wanted):
    for name, tensor in wanted.items():
        assert decibels(got[name], tensor) > 100, name


def routing(device="cpu", tokens=24):
    choices = torch.rand(tokens, EXPERTS).topk(CHOSEN)
    return [each.to(device) for each in (torch.randn(tokens, WIDTH).bfloat16(), choices.indices, choices.values)]


@pytest.mark.long(unless=lambda family, way: (family, way) in (("mixtral", "convert"), ("llama4_text", "backend")))
@each_way
@pytest.mark.parametrize("family", FAMILIES)
def test_experts_run_in_fp8(family, way, device):
    wide, x = block_of(mixture(family, device)), batch(device).bfloat16()
    block = in_fp8(copy.deepcopy(wide), way, "rowwise", fullgraph=True)
    assert_in_fp8(block_step(block, x), block_step(wide, x))
    assert not count_operators(lambda: block_step(block, x)).keys() & {"aten::_grouped_mm", "aten::bmm"}
    report = fp8c.report(block)
    assert 0.95 < report.share < 1 and set(report.wide_modules) <= {"router"}
    assert [name.removeprefix("_orig_mod.") for name in block.state_dict()] == list(wide.state_dict())


@pytest.mark.long(unless=lambda family, way: (family, way) == ("gpt_oss", "convert"))
@each_way
@pytest.mark.parametrize("family", FAMILIES)
def test_without_a_recipe_they_are_transformers(family, way):
    wide = block_of(mixture(family, dtype=torch.float32))
    assert_exact(block_step(in_fp8(copy.deepcopy(wide), way, "none"), batch()), block_step(wide, batch()))


@pytest.mark.long
@each_way
@pytest.mark.parametrize("recipe", ["tensorwise", "delayed", "rowwise_with_gw_hp", "blockwise"])
def test_an_expert_without_tokens_gets_no_gradient(recipe, way, device):
    wide, x = block_of(mixture("qwen3_moe", device)), batch(device).bfloat16()
    x[..., 0], wide.gate.weight.data[1, 0] = 1, -50
    got = block_step(in_fp8(copy.deepcopy(wide), way, recipe), x)
    assert_in_fp8(got, block_step(wide, x))
    assert not got["experts.gate_up_proj"][1].any() and not got["experts.down_proj"][1].any()


@pytest.mark.long
@pytest.mark.parametrize("family", ["mixtral", "gpt_oss"])
def test_the_back_end_takes_batched_products(family):
    wide = block_of(mixture(family, dtype=torch.float32, implementation="batched_mm"))
    block = in_fp8(copy.deepcopy(wide), "backend", "none", fullgraph=True)
    assert_exact(block_step(block, batch()), block_step(wide, batch()))
    assert not fp8c.report(block).wide_modules


def test_the_back_end_reads_a_transposed_stack_where_it_lies():
    stack, x = nn.Parameter(torch.randn(EXPERTS, HIDDEN, WIDTH)), torch.randn(EXPERTS, 5, WIDTH)

    def experts(x):
        return torch.bmm(x, stack.mT)

    with torch.no_grad():
        assert 15 < decibels(torch.compile(experts, backend="fp8c")(x), experts(x)) < 40
    assert "transpose" not in fp8c.report().taken[0].source
    assert {op for op, _ in fp8c.report().left_ops} == {"arange", "mul"}  # They make the ends.


def test_the_back_end_says_that_it_cannot_see_a_loop():
    block = block_of(mixture("mixtral", implementation="eager"))
    with pytest.warns(UserWarning, match="MixtralExperts out of FP8.*set_experts_implementation"), torch.no_grad():
        in_fp8(block, "backend", "rowwise")(batch().bfloat16())
    assert fp8c.report(block).wide_modules == ["experts"]


@pytest.mark.long
@each_way
@pytest.mark.parametrize("family", ["mixtral", "gpt_oss", "llama4_text"])
def test_autocast_with_f32_weights(family, way, device):
    wide = block_of(mixture(family, device, torch.float32))
    block = in_fp8(copy.deepcopy(wide), way, "rowwise")
    steps = []
    for each in block, wide:
        autocast = torch.autocast(device, torch.bfloat16)
        each.forward = autocast(each.forward)
        steps.append(block_step(each, batch(device)))
    assert_in_fp8(*steps)


@pytest.mark.long
@each_way
@pytest.mark.parametrize("family", ["mixtral", "llama4_text"])
@torch._inductor.config.patch(shape_padding=False)  # On a GPU, that guards on the size of the router's product.
def test_token_counts_do_not_recompile(family, way, device):
    wide = block_of(mixture(family, device))
    block = in_fp8(copy.deepcopy(wide), way, "rowwise", dynamic=True, fullgraph=True)
    if way == "convert":
        block = torch.compile(block, dynamic=True, fullgraph=True, backend="aot_eager")
    block_step(block, batch(device, tokens=5).bfloat16())
    with torch.compiler.set_stance("fail_on_recompile"):
        x = batch(device, tokens=70).bfloat16()
        assert_in_fp8(block_step(block, x), block_step(wide, x))


@pytest.mark.long
@each_way
@torch._inductor.config.patch(fallback_by_default=True)  # Its own kernels round otherwise when they recompute.
def test_checkpointing_changes_nothing(way, device):
    ids, results = torch.randint(64, (2, 12), device=device), []
    for checkpoints in False, True:
        model = mixture("mixtral", device).train()
        if checkpoints:
            model.gradient_checkpointing_enable()
        fast = in_fp8(model, way, "delayed")
        with torch.no_grad():
            fast(ids, use_cache=False)
        assert not any(history.any() for history in fp8c.state_dict(model).values())
        fast(ids, labels=ids, use_cache=False).loss.backward()
        results.append((block_of(model).experts.down_proj.grad, fp8c.state_dict(model)))
    assert results[1][1]["model.layers.0.mlp.experts.down_proj.grad_amax"][:, 0].all()
    assert_same(*results)


def test_ids_of_other_ranks_reach_nothing(device):
    experts, (x, ids, shares) = fp8c.convert(block_of(mixture("mixtral", device)).experts), routing(device)
    x[0], ids[0], ids[1:4, 0] = torch.nan, EXPERTS, torch.tensor([EXPERTS + 3, 2**32, -(2**32)])
    y = experts(x.requires_grad_(), ids, shares.requires_grad_())
    y.backward(torch.ones_like(y))
    assert not y[0].any() and not x.grad[0].any() and not shares.grad[:4, 0].any()
    assert experts.gate_up_proj.grad.isfinite().all()
    unshared = shares.detach().clone()
    unshared[1:4, 0] = 0
    assert_same(y[1:], experts(x, ids.clamp(0, EXPERTS - 1), unshared.requires_grad_())[1:])


def test_no_tokens(device):
    experts, (x, ids, shares) = fp8c.convert(block_of(mixture("mixtral", device)).experts), routing(device, 0)
    y = experts(x.requires_grad_(), ids, shares.requires_grad_())
    y.sum().backward()
    assert y.shape == (0, WIDTH) and not experts.down_proj.grad.any()


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda model: pickle.loads(pickle.dumps(model))])
def test_copies_stay_converted(duplicate):
    model, x = mixture("mixtral"), batch().bfloat16()
    original = type(block_of(model).experts)
    twin = duplicate(fp8c.convert(model))
    assert isinstance(block_of(twin).experts, original) and type(block_of(twin).experts).__name__ == original.__name__
    assert_same(block_step(block_of(twin), x), block_step(block_of(model), x))


@pytest.mark.long
def test_a_rank_keeps_histories_for_its_own_experts():
    experts, (x, ids, shares) = fp8c.convert(block_of(mixture("mixtral")).experts, "delayed"), routing()
    experts.num_experts = 2
    experts.gate_up_proj, experts.down_proj = (nn.Parameter(stack[:2]) for stack in experts.parameters())
    assert fp8c.state_dict(experts)["down_proj.amax"].shape == (2, 16)
    experts(x, ids, shares).sum().backward()
    assert fp8c.state_dict(experts)["down_proj.amax"][:, 0].all()


class Ungated(nn.Module):
    def __init__(self, config, activation):
        super().__init__()
        self.num_experts, self.act_fn = EXPERTS, activation
        self.up_proj = nn.Parameter(torch.randn(EXPERTS, HIDDEN, WIDTH) / 4)
        self.down_proj = nn.Parameter(torch.randn(EXPERTS, WIDTH, HIDDEN) / 4)

    def _apply_post_expert_norm(self, rows, ids):
        return nn.functional.layer_norm(rows, [WIDTH]) + ids[:, None]


@pytest.mark.long(unless=lambda activation: isinstance(activation, nn.PReLU))
@pytest.mark.parametrize(
    "activation, has_norm, calls",
    [(nn.GELU("tanh"), False, 1), (nn.PReLU(), False, 2), (nn.Mish(), False, 2), (nn.ReLU(), True, 2)],
)
def test_an_activation_is_fused_or_runs_between_the_stacks(activation, has_norm, calls):
    kind = use_experts_implementation(type("Experts", (Ungated,), {}), has_gate=False, has_post_expert_norm=has_norm)
    wide, (x, ids, shares) = kind(mixture("mixtral").config, activation), routing()
    experts = fp8c.convert(copy.deepcopy(wide), "none")
    with torch.no_grad():
        assert decibels(experts(x.float(), ids, shares), wide(x.float(), ids, shares)) > 100
        assert count_operators(lambda: experts(x.float(), ids, shares))["fp8c::forward"] == calls


@pytest.mark.long(unless=lambda family: family == "mixtral")
@pytest.mark.parametrize("family, name, value", [("mixtral", "act_fn", nn.ReLU()), ("gpt_oss", "limit", 0.01)])
@torch.no_grad()
def test_the_activation_follows_a_later_change(family, name, value):
    wide, (x, ids, shares) = block_of(mixture(family, dtype=torch.float32)).experts, routing()
    experts = fp8c.convert(copy.deepcopy(wide), "none")
    for each in experts, wide:
        setattr(each, name, value)
    assert decibels(experts(x.float(), ids, shares), wide(x.float(), ids, shares)) > 100


@pytest.mark.long
@torch.no_grad()
def test_a_later_hook_on_the_activation_runs():
    experts = fp8c.convert(block_of(mixture("mixtral")).experts, "none")
    experts.act_fn.register_forward_hook(lambda _, __, y: 0 * y)
    assert not experts(*routing()).any()


@torch.no_grad()
def test_stacks_with_no_plain_values_are_left_to_pytorch():
    experts, inputs = fp8c.convert(block_of(mixture("mixtral")).experts), routing()
    assert copy.deepcopy(experts).to("meta")(*routing("meta")).shape == inputs[0].shape
    config = quantization.FqnToConfig({"down_proj": quantization.Float8WeightOnlyConfig()})
    quantization.quantize_(experts, config, filter_fn=None)
    with pytest.warns(UserWarning, match="fp8c leaves experts whose weight is a"):
        assert_same(experts(*inputs), fp8c.revert(copy.deepcopy(experts))(*inputs))


def test_experts_of_an_unknown_kind_are_named():
    model = mixture("mixtral")
    block = block_of(model)
    block.experts.__class__ = type("OwnExperts", (type(block.experts),), {"forward": lambda *_: None})
    with pytest.warns(UserWarning, match=r"wide.*layers.0.mlp.experts \(OwnExperts: gate_up_proj, down_proj\)$"):
        fp8c.convert(model)
    assert fp8c.report(model).wide_modules == ["model.layers.0.mlp.experts"]


@each_way
@pytest.mark.parametrize("choice", [{"filter": lambda _, w: len(w) != WIDTH}, {"keep_wide": ["routers", "experts"]}])
def test_experts_may_be_left_wide(choice, way):
    wide, x = block_of(mixture("mixtral", intermediate_size=WIDTH // 2)), batch().bfloat16()
    block = copy.deepcopy(wide)
    with warnings.catch_warnings(), torch.no_grad():
        warnings.filterwarnings("ignore", "fp8c found no linear")
        fast = (
            fp8c.convert(block, **choice) if way == "convert" else torch.compile(block, backend="fp8c", options=choice)
        )
        assert decibels(fast(x), wide(x)) > 40
    assert fp8c.report(block).wide_modules == ["experts"] and fp8c.report(block).share == 0


def test_the_share_counts_the_chosen_experts():
    model = fp8c.convert(mixture("mixtral"), filter=lambda name, _: name != "lm_head")
    in_fp8 = 4 * WIDTH * WIDTH + CHOSEN * 3 * HIDDEN * WIDTH
    share = in_fp8 / (in_fp8 + EXPERTS * WIDTH + 64 * WIDTH)
    assert fp8c.report(model).share == pytest.approx(share)
    assert f"{share:.1%} of the multiplications" in str(fp8c.report(model))


def test_a_state_without_experts_loads_with_a_warning():
    model = fp8c.convert(mixture("mixtral"), "delayed")
    ones = {key: torch.ones_like(history) for key, history in fp8c.state_dict(model).items()}
    assert ones["model.layers.0.mlp.experts.gate_up_proj.input_amax"].shape == (EXPERTS, 16)
    fp8c.load_state_dict(model, ones)
    with pytest.raises(KeyError, match=r"lacks model.layers.0.mlp.experts.down_proj"):
        fp8c.load_state_dict(model, {key: history for key, history in ones.items() if "experts.down" not in key})
    with pytest.warns(UserWarning, match="no histories for the experts"):
        fp8c.load_state_dict(model, {key: 2 * history for key, history in ones.items() if "experts" not in key})
    assert_same(fp8c.state_dict(model), {key: 2 * history * ("experts" not in key) for key, history in ones.items()})


@pytest.mark.long
@pytest.mark.parametrize("has_run", [False, True])
def test_the_back_end_loads_a_state_with_routers_and_no_experts(has_run):
    """Llama 4's router shares its input with the shared expert, and had that input's history."""
    x, options = batch().bfloat16(), {"recipe": "delayed", "keep_wide": ["experts"]}
    earlier, block = (block_of(mixture("llama4_text")) for _ in range(2))
    block_step(torch.compile(earlier, backend="fp8c", options=options), x)
    stored, fast = fp8c.state_dict(earlier), in_fp8(block, "backend", "delayed")
    assert stored["router.amax"].any()
    if has_run:
        block_step(fast, x)
    with pytest.warns(UserWarning, match="no histories for the experts"):
        fp8c.load_state_dict(block, stored)
    block_step(fast, x)
    state = fp8c.state_dict(block)
    assert state["shared_expert.down_proj.amax"].count_nonzero() == 2
    assert state["experts.down_proj.amax"].count_nonzero() == EXPERTS
    fp8c.load_state_dict(block_of(mixture("llama4_text")), state)


@pytest.mark.gpu
@each_way
def test_a_captured_step_replays_with_new_routing(way):
    with torch.cuda.stream(torch.cuda.Stream()):
        plain, captured = (in_fp8(block_of(mixture("mixtral", "cuda")), way, "rowwise") for _ in range(2))
        x, graph = batch("cuda").bfloat16(), torch.cuda.CUDAGraph()
        block_step(captured, x)
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            got = block_step(captured, x)
        for seed in 1, 2:
            x.copy_(batch("cuda", seed))
            graph.replay()
            wanted = block_step(plain, x)
            for name in "y", "experts.gate_up_proj", "experts.down_proj":
                assert_same(got[name], wanted[name])
