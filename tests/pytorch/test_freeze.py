"""fp8c.freeze: its codes, its results and gradients, and what users then do with the model."""

import copy
import io
import sys
import warnings
import weakref

import harness
import peft
import pytest
import torch
import transformers
from mixtures import FAMILIES, block_of, block_step, mixture
from networks import WIDTH, assert_same, batch, blocks, count_operators, decibels, least_decibels
from safetensors.torch import load_file, save_file
from torch import nn
from torch.nn.utils import prune

import fp8c

FP8 = torch.float8_e4m3fn
each_granularity = pytest.mark.parametrize("scales", ["channel", "tensor", "block"])


def llama(device="cpu", **settings):
    torch.manual_seed(0)
    sizes = {"hidden_size": WIDTH, "intermediate_size": WIDTH, "num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.LlamaConfig(vocab_size=64, initializer_range=0.2, **sizes | settings)
    return transformers.LlamaForCausalLM(config).to(device, torch.bfloat16).eval()


def in_fp8(model):
    return [name for name, weight in model.named_parameters() if weight.dtype == FP8]


def pickled(model):
    torch.save(model, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()), weights_only=False)


def step(model, x):
    x = x.clone().requires_grad_()
    y = model(x)
    y.backward(y.detach().flip(-1))
    return y.detach(), x.grad


@each_granularity
def test_it_casts_as_the_command_does(scales, device, tmp_path):
    model = nn.Sequential(nn.Linear(300, 200)).half()
    with torch.no_grad():
        model[0].weight.mul_(torch.rand(200, 1) ** 4)[:128, :128] = 0
    save_file(model.state_dict(), tmp_path / "wide.safetensors")
    harness.fp8c("quantize", "wide.safetensors", f"--scales={scales}", "-o", "fp8.safetensors", cwd=tmp_path)
    wide = weakref.ref(model.to(device)[0].weight)
    assert fp8c.freeze(model, scales) is model and wide() is None
    assert_same(model.state_dict(), load_file(tmp_path / "fp8.safetensors", device))


@pytest.mark.long(unless=lambda scales: scales == "block")
@each_granularity
def test_gradients_reach_the_input_and_the_bias(scales, device):
    wide = nn.Linear(200, 136).to(device)
    with torch.no_grad():
        wide.weight.mul_(torch.logspace(0, -2, 136, device=device)[:, None])
    frozen, x = fp8c.freeze(copy.deepcopy(wide), scales).requires_grad_(), torch.randn(3, 7, 200, device=device)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda each: saved.append(each) or each, lambda each: each):
        got = step(frozen, x)
    assert 22 < least_decibels([*got, frozen.bias.grad], [*step(wide, x), wide.bias.grad]) < 40
    assert frozen.weight.grad is None
    assert sum(each.nbytes for each in saved if each.data_ptr() != frozen.weight.data_ptr()) < frozen.weight.nbytes / 8


@pytest.mark.long(unless=lambda family, scales: (family, scales) == ("mixtral", "block"))
@each_granularity
@pytest.mark.parametrize("family", FAMILIES)
def test_experts(family, scales, device):
    wide = mixture(family, device, swiglu_limit=1e3)  # At a clamp, any rounding can switch a gradient off.
    frozen = fp8c.freeze(copy.deepcopy(wide), scales)
    assert sum(".experts." in name for name in in_fp8(frozen)) == 2
    assert not [name for name in in_fp8(frozen) if name.endswith(("router.weight", ".gate.weight"))]
    x, copied = batch(device).bfloat16(), pickled(frozen)
    got, wanted = (block_step(block_of(model), x) for model in (copied, wide))
    assert 18 < min(decibels(got[name], wanted[name]) for name in ("y", "x")) < 40


def test_it_follows_the_model_to_another_type_and_survives_copying(device):
    model, x = fp8c.freeze(blocks(count=1)), batch(device)
    stored = {name: tensor.clone() for name, tensor in model.state_dict().items() if "up.weight" in name}
    model.to(device, torch.bfloat16)
    assert_same({name: model.state_dict()[name].cpu() for name in stored}, stored)
    other = fp8c.freeze(blocks(device, count=1, seed=1).bfloat16())
    other.load_state_dict(model.state_dict())
    with torch.inference_mode():
        for twin in copy.deepcopy(model), pickled(model), other:
            assert_same(twin(x.bfloat16()), model(x.bfloat16()))
    with pytest.raises(RuntimeError, match=r"up\.weight is frozen in FP8, and cannot take torch\.float32"):
        model.load_state_dict(blocks(count=1).state_dict(), strict=False)
    assert_same({name: model.state_dict()[name].cpu() for name in stored}, stored)


def test_a_converted_model_freezes_and_a_frozen_one_does_not_convert():
    model = fp8c.convert(fp8c.freeze(fp8c.convert(blocks(), "delayed"), "tensor"), "delayed")
    assert_same(model.state_dict(), fp8c.freeze(blocks(), "tensor").state_dict())
    assert not fp8c.state_dict(model)
    assert set(fp8c.report(model).converted.values()) == {"frozen with tensor scales"}
    with pytest.warns(UserWarning, match="already frozen"):
        fp8c.freeze(model, "block")


def test_a_head_stays_wide_unless_the_filter_takes_it():
    with warnings.catch_warnings(action="error"):
        model = fp8c.freeze(llama())
    report = fp8c.report(model)
    assert report.left_linears == {"lm_head": "it is a head"} and report.share == 7 / 9
    assert in_fp8(fp8c.freeze(llama(), filter=lambda name, _: "layers" not in name)) == ["lm_head.weight"]
    with pytest.warns(UserWarning, match="keeps lm_head wide: its weight is tied"):
        assert len(in_fp8(fp8c.freeze(llama(tie_word_embeddings=True), filter=lambda *_: True))) == 7


class Borrower(nn.Module):
    def __init__(self):
        super().__init__()
        self.called, self.inner = nn.Linear(WIDTH, WIDTH), nn.Sequential()
        self.inner.read = nn.Linear(WIDTH, WIDTH)

    def project(self, x):
        return x @ self.inner.read.weight.to(x.dtype)

    def forward(self, x):
        return self.project(self.called(x.to(self.called.weight.device)))


class Heir(Borrower):
    def forward(self, x):
        return super().forward(x)


class InAComprehension(Borrower):
    def forward(self, x):
        return sum([y @ self.inner.read.weight for y in (x, self.called(x))])


class InAProperty(Borrower):
    @property
    def table(self):
        return self.inner.read.weight

    def forward(self, x):
        return self.called(x) @ self.table


class ThroughAVariable(Borrower):
    def forward(self, x):
        return self.called(x) @ torch.cat([each.weight for each in self.inner])


def project_by(layer, x):
    return x @ layer.weight.to(x.dtype)


@torch.no_grad()
def project_within(owner, x):
    return x @ owner.inner.read.weight.to(x.dtype)


helpers = sys.modules[__name__]


class InAFunction(Borrower):
    def forward(self, x):
        return project_by(self.inner.read, self.called(x))


class InAnImportedFunction(Borrower):
    def forward(self, x):
        return helpers.project_within(self, self.called(x))


@pytest.mark.parametrize(
    "kind", [Borrower, Heir, InAComprehension, InAProperty, ThroughAVariable, InAFunction, InAnImportedFunction]
)
def test_a_weight_that_other_code_reads_stays_wide(kind):
    with pytest.warns(UserWarning, match=rf"keeps inner\.read wide: {kind.__name__} reads its weight directly"):
        assert in_fp8(fp8c.freeze(kind())) == ["called.weight"]


def test_a_converted_module_that_cannot_freeze_is_named():
    model = fp8c.convert(nn.Sequential(nn.Linear(WIDTH, WIDTH), nn.Linear(WIDTH, WIDTH)))
    prune.l1_unstructured(model[0], "weight", 0.5)
    with pytest.warns(UserWarning, match="keeps 0 wide: it is sharded, pruned"):
        assert in_fp8(fp8c.freeze(model)) == ["1.weight"]


def test_a_models_type_is_never_that_of_its_codes():
    model = llama()
    del model.model.embed_tokens
    assert next(fp8c.freeze(model).parameters()).dtype == FP8 and model.dtype == torch.bfloat16


def test_misuse_of_the_codes_is_named():
    layer = fp8c.freeze(nn.Linear(WIDTH, WIDTH)).requires_grad_()
    with pytest.warns(UserWarning, match="frozen in FP8 gets no gradient"):
        layer(batch())
    layer.weight = nn.Parameter(layer.weight.bfloat16())  # As FSDP2's mixed precision does.
    with pytest.raises(RuntimeError, match=r"has become torch\.bfloat16"):
        layer(batch())


@pytest.mark.long
@torch.no_grad()
def test_pytorchs_encoder_and_gpt2(device):
    wide, x = nn.TransformerEncoderLayer(WIDTH, 2, WIDTH, batch_first=True).to(device).eval(), batch(device)
    with pytest.warns(UserWarning, match="out_proj"):
        frozen = fp8c.freeze(copy.deepcopy(wide))
    assert 25 < decibels(frozen(x), wide(x)) < 60
    config = transformers.GPT2Config(vocab_size=64, n_embd=WIDTH, n_layer=1, n_head=2, initializer_range=0.2)
    wide, ids = transformers.GPT2LMHeadModel(config).to(device).eval(), torch.randint(64, (2, 9), device=device)
    frozen = fp8c.freeze(copy.deepcopy(wide))
    assert len(in_fp8(frozen)) == 4 and 18 < decibels(frozen(ids).logits, wide(ids).logits) < 40


def test_refusals_change_nothing():
    model = blocks()
    with pytest.raises(ValueError, match="scales must be one of channel, tensor, block, not 'row'"):
        fp8c.freeze(model, "row")
    model[1].down.weight.data[3, 3] = torch.nan
    with pytest.raises(ValueError, match=r"1\.down\.weight holds a NaN"):
        fp8c.freeze(model)
    assert not in_fp8(model)
    with pytest.raises(ValueError, match=r"0\.up\.weight .* meta device"):
        fp8c.freeze(blocks("meta"))
    with pytest.raises(ValueError, match=rf"input must be \[\.\.\., {WIDTH}\]"):
        fp8c.freeze(blocks())[0].up(torch.ones(3, 5))


@pytest.mark.long(unless=lambda scales: scales == "channel")
@each_granularity
def test_the_back_end_fuses_frozen_linears_and_leaves_the_others(scales, device):
    model = blocks(device).append(nn.Linear(WIDTH, 8, device=device)).requires_grad_(False)
    fp8c.freeze(model, scales, filter=lambda name, _: name != "2")
    with warnings.catch_warnings(action="error", category=UserWarning):
        warnings.filterwarnings("ignore", "TensorFloat32")  # Inductor's advice on the wide linear.
        got = step(torch.compile(model, backend="fp8c", fullgraph=True), batch(device))
    assert least_decibels(got, step(model, batch(device))) > 40
    report = fp8c.report(model)
    assert [region.linears for region in report.taken] == [["0.up", "0.down"], ["1.up", "1.down"]]
    assert "layer_norm" in report.taken[0].ops and list(report.left_linears) == ["2"]


@pytest.mark.long
@pytest.mark.parametrize("backend", ["fp8c", "inductor"])
@pytest.mark.parametrize("family", ["llama", "mixtral", "gpt_oss"])
@torch.no_grad()
def test_generating_with_a_static_cache(family, backend, device):
    model = fp8c.freeze(llama(device) if family == "llama" else mixture(family, device).eval())
    ids = torch.randint(3, 64, (1, 5), device=device)
    options = {"max_new_tokens": 4, "do_sample": False, "output_logits": True, "return_dict_in_generate": True}
    wanted = model.generate(ids, **options).logits
    mode = "reduce-overhead" if device == "cuda" else None
    compiling = transformers.CompileConfig(backend=backend, mode=mode, fullgraph=True)
    compiling._compile_all_devices = True
    for _ in range(3):  # To warm up, to record, and to replay.
        got = model.generate(ids, cache_implementation="static", compile_config=compiling, **options).logits
        assert decibels(got[1], wanted[1]) > 20
    assert bool(fp8c.report().taken) == (backend == "fp8c")


@pytest.mark.gpu
@each_granularity
@torch.no_grad()
def test_a_cuda_graph_replays_with_new_routing(scales):
    block = block_of(fp8c.freeze(mixture("deepseek_v3", "cuda", moe_intermediate_size=128), scales))
    with torch.cuda.stream(torch.cuda.Stream()):
        x, graph = batch("cuda").bfloat16(), torch.cuda.CUDAGraph()
        block(x)
        with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
            got = block(x)
        for seed in range(1, 4):
            x.copy_(batch("cuda", seed))
            graph.replay()
            assert_same(got, block(x))


@pytest.mark.long(unless=lambda way: way == "freeze first")
@pytest.mark.parametrize("way", ["freeze first", "adapt first", "checkpointed", "compiled"])
def test_lora_trains_on_a_frozen_base(way, device):
    def adapted(model):
        torch.manual_seed(1)
        return peft.get_peft_model(model, peft.LoraConfig(r=4, target_modules="all-linear", init_lora_weights=False))

    def gradients(model):
        (loss := model(ids, labels=ids).loss).backward()
        return loss.item(), torch.cat([each.grad.flatten() for each in model.parameters() if each.requires_grad])

    ids = torch.randint(64, (4, 16), device=device)
    model = fp8c.freeze(adapted(llama(device))) if way == "adapt first" else adapted(fp8c.freeze(llama(device)))
    if way == "checkpointed":
        model.train().gradient_checkpointing_enable()
    if way == "compiled":
        model.compile(backend="fp8c")
    assert len(in_fp8(model)) == 7 and all("base_layer" in name for name in in_fp8(model))
    (first_loss, got), (_, wanted) = gradients(model), gradients(adapted(llama(device)))
    assert 12 < decibels(got, wanted) < 40
    optimiser = torch.optim.Adam([each for each in model.parameters() if each.requires_grad], 1e-2)
    for _ in range(10):
        optimiser.step()
        optimiser.zero_grad()
        loss, _ = gradients(model)
    assert loss < 0.8 * first_loss
    if way == "freeze first":
        assert count_operators(lambda: gradients(model))["fp8c::forward"] == 7
        with pytest.raises(RuntimeError, match="Float8"):
            model.merge_and_unload()


def test_lora_on_frozen_stacks_is_refused():
    config = peft.LoraConfig(target_modules=[], target_parameters=["experts.down_proj"])
    model = peft.get_peft_model(fp8c.freeze(mixture("mixtral")), config)
    with pytest.raises(RuntimeError, match="down_proj is frozen in FP8"):
        block_of(model.base_model.model)(batch().bfloat16())


def test_a_model_with_adapters_freezes_its_base():
    with warnings.catch_warnings(action="error", category=UserWarning):
        model = fp8c.freeze(peft.get_peft_model(llama(), peft.LoraConfig(target_modules=["q_proj"])))
    assert len(in_fp8(model)) == 7


def test_other_adapters_than_lora_get_a_warning():
    with pytest.warns(UserWarning, match="supports only LoRA.*PEFT's oft"):
        peft.get_peft_model(fp8c.freeze(llama()), peft.OFTConfig(oft_block_size=8, target_modules=["q_proj"]))


def test_the_head_for_answers_stays_trainable():
    assert fp8c.freeze(transformers.LlamaForQuestionAnswering(llama().config)).qa_outputs.weight.requires_grad
