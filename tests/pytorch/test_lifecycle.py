"""A converted model through the ways in which models are made, loaded, moved, masked and exported."""

import copy
import io
import pickle
import threading
import warnings

import accelerate
import pytest
import torch
from mixtures import block_of, block_step, mixture
from networks import WIDTH, assert_same, batch, blocks, count_operators, decibels, gradients
from torch import nn
from torch.autograd import forward_ad
from torch.nn.utils import parametrizations, parametrize, prune
from torch.utils.flop_counter import FlopCounterMode
from torchao import quantization

import fp8c

pytestmark = pytest.mark.filterwarnings("error:fp8c")


def assert_in_fp8(got, wanted):
    assert 20 < decibels(got.detach(), wanted.detach()) < 45


def pair(make=lambda: nn.Linear(WIDTH, WIDTH)):
    """A converted model and its wide twin."""
    wide = make()
    return fp8c.convert(copy.deepcopy(wide)), wide


def test_revert_leaves_no_trace():
    model, x = mixture("mixtral"), batch().bfloat16()
    kinds, parameters, wanted = (
        list(map(type, model.modules())),
        list(model.parameters()),
        block_step(block_of(model), x),
    )
    assert fp8c.revert(fp8c.convert(model, "delayed")) is model
    assert list(map(type, model.modules())) == kinds
    assert all(now is before for now, before in zip(model.parameters(), parameters, strict=True))
    assert b"fp8c" not in pickle.dumps(model)
    assert_same(block_step(block_of(model), x), wanted)


def test_revert_names_what_it_cannot_undo():
    with pytest.warns(UserWarning, match=r"cannot revert.*0 \(Own\)"):
        fp8c.revert(nn.Sequential(type("Own", (fp8c.Linear,), {})(4, 4)))


def test_a_settled_call_sees_each_change():
    (layer, wide), x = pair(), batch()
    changes = [
        lambda each: each.load_state_dict(weights, assign=True),
        lambda each: setattr(each, "bias", None),
        lambda each: setattr(each.weight, "data", each.weight.data.T),
        lambda each: setattr(each, "weight", nn.Parameter(each.weight[:16] * 3)),
        lambda each: each.bfloat16(),
    ]
    weights = nn.Linear(WIDTH, WIDTH).state_dict()
    with torch.no_grad():
        for change in changes:
            layer(x)
            change(layer), change(wide)
            x = x.to(wide.weight.dtype)
            for each in x, x.transpose(0, 1), x[0, 0], torch._neg_view(x):
                assert_in_fp8(layer(each), wide(each))
        for dtype in torch.float16, torch.bfloat16:
            with torch.autocast("cpu", dtype):
                assert layer(x).dtype == dtype
        with pytest.raises(TypeError, match="mixing them needs autocast"):
            layer(x.float())


def test_a_second_call_works_nothing_out(monkeypatch):
    model, x = fp8c.convert(blocks(), "delayed"), batch()
    gradients(model, x)
    for module, name in (fp8c.step, "bind"), (fp8c.library.Library, "sizes"), (fp8c.operators, "forward"):
        monkeypatch.setattr(module, name, None)
    assert all(gradient.any() for gradient in gradients(model, x))


def test_a_mode_sees_a_settled_call():
    layer, x = pair()[0], batch()
    layer(x)
    with FlopCounterMode(display=False, custom_mapping={torch.ops.fp8c.forward: lambda *_, **__: 7}) as counter:
        layer(x)
    assert counter.get_total_flops() == 7


def test_threads_share_a_layer():
    layer, got = pair()[0].requires_grad_(False), {}
    threads = [
        threading.Thread(target=lambda seed=seed: got.update({seed: [layer(batch(seed=seed)) for _ in range(30)]}))
        for seed in range(3)
    ]
    wanted = {seed: [layer(batch(seed=seed))] * 30 for seed in range(3)}
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(got, wanted)


def test_shapes_flow_on_the_meta_device():
    assert pair()[0].to("meta")(batch("meta")).shape == batch().shape


class Reader(nn.Module):
    def __init__(self):
        super().__init__()
        self.called, self.read = nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)

    def forward(self, x):
        return self.called(x.to(self.called.weight.dtype)) @ self.read.weight


def test_a_linear_that_is_never_called_is_named():
    with pytest.warns(UserWarning, match="only reads their weights: read$"):
        report = fp8c.report(fp8c.convert(Reader()))
    assert report.wide_modules == ["read"] and report.share == 0.5


@torch.no_grad()
def test_a_tangent_is_refused_and_never_dropped():
    layer = pair()[0]
    with forward_ad.dual_level():
        layer(batch())
        with pytest.raises(RuntimeError, match="no forward-mode derivatives"):
            layer(forward_ad.make_dual(batch(), batch()))


@pytest.mark.long
@pytest.mark.parametrize("is_decomposed", [False, True])
@torch.no_grad()
def test_the_back_end_takes_an_exported_model(is_decomposed):
    wide = nn.Sequential(nn.Linear(WIDTH, WIDTH))
    program = torch.export.export(wide, (batch(),))
    module = (program.run_decompositions() if is_decomposed else program).module()
    assert_in_fp8(torch.compile(module, backend="fp8c")(batch()), wide(batch()))


def test_a_lazy_linear_is_named():
    with pytest.warns(UserWarning, match=r"unconverted.*0 \(LazyLinear\)"):
        model = fp8c.convert(nn.Sequential(nn.LazyLinear(4), nn.Linear(4, 4)))
    assert fp8c.report(model).wide_modules == ["0"]


@pytest.mark.parametrize("converts_first", [False, True])
@pytest.mark.parametrize(
    "alter",
    [
        lambda layer: prune.l1_unstructured(layer, "weight", 0.5),
        parametrizations.weight_norm,
        lambda layer: accelerate.cpu_offload(layer, "cpu"),
    ],
    ids=["pruned", "parametrised", "offloaded"],
)
def test_altered_linears_convert_and_revert(alter, converts_first):
    wide, x = nn.Linear(WIDTH, WIDTH), batch()
    layer = copy.deepcopy(wide)
    alter(fp8c.convert(layer)) if converts_first else fp8c.convert(alter(layer))
    alter(wide)
    assert_in_fp8(layer(x), wide(x))
    if not wide.weight.is_meta:
        assert_in_fp8(gradients(layer, x)[-1], gradients(wide, x)[-1])
    assert_same(fp8c.revert(layer)(x), wide(x))
    if parametrize.is_parametrized(layer):
        assert type(parametrize.remove_parametrizations(layer, "weight")) is nn.Linear


@torch.no_grad()
def test_the_back_end_does_not_call_an_offloaded_linear_wide():
    model, x = accelerate.cpu_offload(nn.Sequential(nn.Linear(WIDTH, WIDTH)), "cpu"), batch()
    wide = model(x)
    assert fp8c.report(model).wide_modules == ["0"]
    assert_in_fp8(torch.compile(model, backend="fp8c")(x), wide)
    report = fp8c.report(model)
    assert (report.untracked_modules, report.wide_modules, report.share) == (["0"], [], None)


def test_a_head_that_is_replaced_after_conversion_is_named():
    model = fp8c.convert(mixture("qwen3_moe"))
    with pytest.warns(UserWarning, match=r"ForCausalLM\.lm_head ran in FP8, but the linear that replaces it"):
        model.resize_token_embeddings(80, mean_resizing=False)
    with warnings.catch_warnings(action="error"):
        assert "lm_head" in fp8c.report(fp8c.convert(model)).converted
        model.lm_head = fp8c.Linear(WIDTH, 80)


def test_the_back_end_reports_a_pruned_linear():
    model = nn.Sequential(prune.l1_unstructured(nn.Linear(WIDTH, WIDTH), "weight", 0.5))
    with torch.no_grad():
        assert_in_fp8(torch.compile(model, backend="fp8c")(batch()), model(batch()))
    assert fp8c.report(model).share == 1 and not fp8c.report(model).wide_modules


@pytest.mark.parametrize("is_masked", [False, True])
@torch.no_grad()
def test_pytorchs_encoder_infers_in_fp8(is_masked):
    wide = nn.TransformerEncoder(nn.TransformerEncoderLayer(WIDTH, 2, 64, batch_first=True), 1).eval()
    with pytest.warns(UserWarning, match="self_attn"):
        model = fp8c.convert(copy.deepcopy(wide))
    mask = {"src_key_padding_mask": torch.arange(12) >= torch.tensor([[12], [7]])} if is_masked else {}
    assert_in_fp8(model(batch(), **mask), wide(batch(), **mask))
    assert count_operators(lambda: fp8c.revert(model)(batch(), **mask))["aten::_transformer_encoder_layer_fwd"]


def test_a_jagged_batch():
    (layer, wide), x = pair(), torch.nested.as_nested_tensor([batch()[0], batch()[1, :5]], layout=torch.jagged)
    assert_in_fp8((layer(x) + x).values() - x.values(), wide(x).values())


def test_torchao_may_quantise_the_weights():
    layer, wide = pair()
    for each in layer, wide:
        quantization.quantize_(each, quantization.Int8WeightOnlyConfig())
    with pytest.warns(UserWarning, match="fp8c leaves a linear whose weight is a"), torch.no_grad():
        assert_same(layer(batch()), wide(batch()))
    assert fp8c.report(layer).wide_modules == [""] and fp8c.report(layer).share == 0


def exported(model, x, **options):
    with torch.no_grad():
        program = torch.export.export(model, (x,), dynamic_shapes=[{1: torch.export.Dim("tokens")}], **options)
    file = io.BytesIO()
    torch.export.save(program.run_decompositions(), file)
    assert b"fp8c_cache" not in file.getvalue()
    return torch.export.load(io.BytesIO(file.getvalue())).module()


CAPTURES = {
    "export": exported,
    "strict export": lambda model, x: exported(model, x, strict=True),
    "jit": lambda model, x: torch.jit.trace(model, x),
    "fx": lambda model, _: torch.fx.symbolic_trace(model),
}


@pytest.mark.long(unless=lambda capture, recipe: recipe == "rowwise" and capture != "strict export")
@pytest.mark.parametrize("recipe", ["rowwise", "delayed"])
@pytest.mark.parametrize("capture", CAPTURES)
def test_a_captured_model_has_the_same_results_and_gradients(capture, recipe):
    if capture == "jit" and not hasattr(torch.jit, "trace"):
        pytest.skip("this PyTorch has no TorchScript")
    model, x = fp8c.convert(blocks(count=1), recipe), batch(tokens=7)
    captured = CAPTURES[capture](copy.deepcopy(model), batch())
    assert_same(captured(x), model(x))
    for scale in 1, 3:
        gradients(captured, x * scale), gradients(model, x * scale)
        assert_same(*({name: p.grad for name, p in each.named_parameters()} for each in (captured, model)))
