"""The back end's translation, with recipe none so that eager PyTorch is the reference."""

import copy
import functools

import pytest
import torch
from networks import WAYS, WIDTH, assert_same, batch, blocks, decibels, gradients, in_fp8, least_decibels
from torch import nn
from torch.nn import functional as F
from torch.utils.checkpoint import checkpoint

import fp8c


def compiled(function, recipe="none", dynamic=None, **options):
    return torch.compile(function, backend="fp8c", options={"recipe": recipe, **options}, dynamic=dynamic)


def taken_ops():
    return {op for region in fp8c.report().taken for op in region.ops}


def llama_norm(x, gain):
    wide = x.to(torch.float32)
    return gain * (wide * torch.rsqrt(wide.pow(2).mean(-1, keepdim=True) + 1e-6)).to(x.dtype)


def gelu_new(x, _):
    return 0.5 * x * (1.0 + torch.tanh(0.7978845608028654 * (x + 0.044715 * torch.pow(x, 3.0))))


def halves(x, gain):
    a, b = (x * gain).chunk(2, dim=-1)
    return F.silu(a) * b - (x + 1)[..., WIDTH // 2 :]


def arithmetic(x, gain):
    return (2 - x.abs().sqrt()) / (-x).exp() + (x.square() + 1).log() * gain.sigmoid() - x.erf().sum(2, True) / -4


def library(x, gain):
    normal = F.rms_norm(F.layer_norm(x, (WIDTH,), gain, gain), (WIDTH,), gain)
    return F.dropout(F.gelu(normal, approximate="tanh") + F.gelu(x), 0.5, training=False).relu()


def f32_scalar(x, _, scalar=torch.tensor(0.75)):  # noqa: B008
    return x * scalar + x


@pytest.mark.parametrize("producer", [llama_norm, gelu_new, halves, arithmetic, library, f32_scalar])
def test_each_rounding_is_eager_pytorchs(producer):
    x, gain = batch(tokens=50).bfloat16().requires_grad_(), torch.randn(WIDTH).bfloat16()
    wanted = producer(x, gain)
    identity = torch.eye(wanted.shape[-1], dtype=torch.bfloat16)
    got = compiled(lambda x, gain: F.linear(producer(x, gain), identity))(x, gain)
    assert not fp8c.report().left_ops
    assert (got != wanted).float().mean() < 0.002  # A sum or an exp may differ in its last bit.
    assert decibels(*(torch.autograd.grad(y, x, wanted.detach())[0] for y in (got, wanted))) > 35


def overwritten_between(x, f):
    a = f(x)
    x.add_(1)
    return a + f(x)


def overwritten_through_a_view(x, f):
    h = x * 2
    x[0] = 3
    return f(h)


def result_has_two_names(x, f):
    a = f(x)
    b = a.view(-1, WIDTH)
    c = f(b)
    b += 1
    return a, c


def slice_is_overwritten(x, f):
    a = f(x)
    piece = a[..., :8]
    c = F.linear(piece * 2, f.weight[:, :8])
    piece.zero_()
    return a, c


def autocast_in_between(x, f):
    a = f(x)
    with torch.autocast("cpu", torch.bfloat16):
        b = f(x)
    return a, b


def no_grad_in_between(x, f):
    with torch.no_grad():
        a = f(x)
    return a, f(x)


def cycle_through_inductor(x, f):
    a = f(x)
    return f(a * a.flip(0))


def mask_is_overwritten(x, f):
    mask = x > 9
    a = f(x).masked_fill(mask, 0)
    mask |= x > 0
    return a, f(x)


def strides_are_kept(x, f):
    x = x.transpose(0, 1)
    return (x + f(x)).transpose(0, 1).view(-1, WIDTH), f(x)[:, :, :8, ...]


@pytest.mark.parametrize(
    "function",
    [
        overwritten_between,
        overwritten_through_a_view,
        result_has_two_names,
        slice_is_overwritten,
        autocast_in_between,
        no_grad_in_between,
        cycle_through_inductor,
        mask_is_overwritten,
        strides_are_kept,
    ],
)
def test_effects_keep_their_order(function):
    layer = nn.Linear(WIDTH, WIDTH).requires_grad_(function in (autocast_in_between, no_grad_in_between))
    got, wanted = (each(batch(), layer) for each in (compiled(function), function))
    assert "linear" in taken_ops() and not fp8c.report().left_linears
    torch.testing.assert_close(got, wanted, rtol=0.01, atol=0.01)
    assert [y.requires_grad for y in got] == [y.requires_grad for y in wanted]


def test_an_input_may_change_before_backward():
    def function(x, f):
        x = x.flip(0)
        x += f(x.sigmoid())
        return x

    layer, x = nn.Linear(WIDTH, WIDTH), batch().requires_grad_()
    got, wanted = (torch.autograd.grad(each(x, layer), [x, layer.weight], x) for each in (compiled(function), function))
    assert least_decibels(got, wanted) > 100


def residual_gradients(layer, autocasts):
    x = batch().requires_grad_()
    h = x * 1
    with torch.autocast("cpu", torch.bfloat16, enabled=autocasts):
        h += layer(h)
    return torch.autograd.grad(h, [x, *(p for p in layer.parameters() if p.requires_grad)], x.detach())


@pytest.mark.long(unless=lambda way, recipe: (way == "convert") == (recipe == "rowwise") and way != "compiled")
@pytest.mark.parametrize("recipe", ["none", "rowwise"])
@pytest.mark.parametrize("way", [*WAYS, "compiled"])
@pytest.mark.parametrize("is_frozen", [False, True])
def test_a_caller_may_overwrite_an_input_where_pytorch_allows_it(way, recipe, is_frozen):
    wide = nn.Linear(WIDTH, WIDTH).requires_grad_(not is_frozen)
    fast = in_fp8(copy.deepcopy(wide), way.replace("compiled", "convert"), recipe)
    fast = torch.compile(fast) if way == "compiled" else fast
    got, wanted = (residual_gradients(layer, autocasts=not is_frozen) for layer in (fast, wide))
    assert least_decibels(got, wanted) > (40 if recipe == "none" else 20)


@pytest.mark.parametrize("way", WAYS)
def test_an_overwritten_input_that_backward_needs_is_refused(way):
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        residual_gradients(in_fp8(nn.Linear(WIDTH, WIDTH), way, "none"), autocasts=False)


def test_a_checkpoint_that_dynamo_cannot_trace_is_named():
    layer = nn.Linear(WIDTH, WIDTH)

    def block(x):
        torch._dynamo.graph_break()
        return layer(x)

    with pytest.warns(UserWarning, match="checkpointed code out of FP8.*graph_break"):
        compiled(lambda x: checkpoint(block, x, use_reentrant=False))(batch())


def test_a_linear_in_a_skipped_frame_is_named():
    class Breaks(nn.Module):
        def forward(self, x):
            torch._dynamo.graph_break()
            return x

    with pytest.warns(UserWarning, match=rf"leaves Linear\(in_features={WIDTH}, out_features=5.*Dynamo skipped"):
        compiled(nn.Sequential(Breaks(), nn.Linear(WIDTH, 5)))(batch())


def test_keywords_of_later_releases_are_ignored():
    layer, backend = nn.Linear(WIDTH, WIDTH), functools.partial(torch._dynamo.lookup_backend("fp8c"), name="model")
    with torch.no_grad():
        assert 20 < decibels(torch.compile(layer, backend=backend)(batch()), layer(batch())) < 40
    backend.func.reset()  # Dynamo does not find it behind the wrapper.


def test_second_derivatives_are_refused():
    x = batch().requires_grad_()
    with pytest.raises(RuntimeError, match="no second derivatives"):
        torch.autograd.grad((fp8c.Linear(WIDTH, WIDTH)(x) + x * x).sum(), x, create_graph=True)


@pytest.mark.optimised
def test_a_number_outside_the_regions_may_change():
    layer = nn.Linear(WIDTH, WIDTH)
    fast = compiled(lambda x, factor: layer(x).flip(0) * factor, dynamic=True)
    for factor in 0.5, 1.5, 2.5:
        assert decibels(fast(batch(), factor), layer(batch()).flip(0) * factor) > 100
    assert len(fp8c.report().taken) == 1


def test_every_weights_histories_are_saved_and_checked():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.table, self.matrix = nn.Embedding(WIDTH, WIDTH), nn.Parameter(torch.randn(WIDTH, WIDTH))

        def forward(self, x):
            return F.linear(F.linear(x, self.matrix), self.table.weight)

    net = Net()
    gradients(compiled(net, "delayed"), batch())
    stored = fp8c.state_dict(net)
    assert stored["matrix.amax"][0] > 0 and stored["table.amax"][0] > 0
    with pytest.raises(KeyError, match="has no state"):
        fp8c.load_state_dict(Net(), {"table.typo": stored["table.amax"]})
    with pytest.raises(ValueError, match="float32"):
        fp8c.load_state_dict(Net(), {"table.amax": stored["table.amax"].bfloat16()})


def test_a_changed_eps_is_seen():
    class Net(nn.Linear):
        eps = 1e-6

        def forward(self, x):
            return super().forward(x * torch.rsqrt(x.square().mean(-1, keepdim=True) + self.eps))

    net = Net(WIDTH, WIDTH)
    fast = compiled(net, dynamic=True)
    for net.eps in 1e-6, 4.0:
        assert decibels(fast(batch()), net(batch())) > 100
    assert "rsqrt" in taken_ops()


def test_blocks_that_share_a_graph_keep_their_own_histories():
    whole, apart = blocks(), blocks()
    for block in apart:
        block.compile(backend="fp8c", options={"recipe": "delayed"})
    fast = compiled(whole, "delayed")
    for seed in range(2):
        x = batch(seed=seed).requires_grad_()
        assert_same(gradients(apart, x), gradients(fast, x))
    assert_same(fp8c.state_dict(apart), fp8c.state_dict(fast))
    assert len(fp8c.report().taken) == 3


def test_a_computed_weight_is_scaled_by_its_own_amax():
    weight = torch.randn(WIDTH, WIDTH)
    got, wanted = (compiled(lambda x: F.linear(x, weight.T), recipe)(batch()) for recipe in ("delayed", "tensorwise"))
    assert_same(got, wanted)


def test_the_report_says_what_was_left_and_why():
    class Net(nn.Module):
        def __init__(self):
            super().__init__()
            self.taken, self.head, self.hidden = (nn.Linear(WIDTH, WIDTH) for _ in range(3))
            self.exact = nn.Linear(WIDTH, WIDTH, dtype=torch.float64)

        def forward(self, x):
            return self.exact(self.head(self.taken(x.relu())).double())

    net = Net()
    with pytest.warns(UserWarning, match="left the linear exact out of FP8: on torch.float64"):
        compiled(net, "rowwise", filter=lambda name, _: name != "head")(batch())
    assert str(fp8c.report(net)).splitlines() == [
        "25.0% of the multiplications by weights run in FP8",
        "1 regions in FP8, 1 distinct",
        "  taken",
        "    relu linear",
        "linears left wide",
        "  head: the filter left it out",
        "  exact: on torch.float64",
        "ops left to Inductor",
        "  1 x double: the IR has no such op",
        "modules that have not run in FP8",
        "  head",
        "  hidden",
        "  exact",
    ]


@pytest.mark.parametrize("options, text", [({"recipe": "rows"}, "recipe must be one of"), ({"recip": 1}, "'recip'")])
def test_bad_options(options, text):
    with pytest.raises(Exception, match=text):
        torch.compile(blocks(), backend="fp8c", options=options)(batch())
