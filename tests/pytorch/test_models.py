"""Hugging Face's models, against bf16 and torchao."""

import copy
import functools
import statistics
import warnings

import pytest
import torch
import transformers
from networks import REAL_TEXT, WAYS, assert_only_fp8_gemms, assert_same, count_operators, decibels, in_fp8
from torch import nn
from torchao import float8
from torchao.float8.float8_linear import Float8Linear

import fp8c

RECIPES = ["tensorwise", "delayed", "rowwise", "rowwise_with_gw_hp"]
WORDS = 64
QUICK_SAMPLE = {("llama", "backend", "rowwise"), ("gpt2", "convert", "delayed")}


def llama():
    sizes = {"hidden_size": 64, "intermediate_size": 128, "num_attention_heads": 2, "num_hidden_layers": 2}
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(vocab_size=WORDS, **sizes))


def gpt2():
    still = {"resid_pdrop": 0, "embd_pdrop": 0, "attn_pdrop": 0, "bos_token_id": 0, "eos_token_id": 0}
    return transformers.GPT2LMHeadModel(
        transformers.GPT2Config(vocab_size=WORDS, n_embd=64, n_layer=2, n_head=2, **still)
    )


def step(model, ids):
    model.zero_grad()
    with torch.autocast(ids.device.type, torch.bfloat16):
        loss = model(ids, labels=ids, use_cache=False).loss
    loss.backward()


def as_on_a_gpu(linear, x):
    """torchao follows only the GPU's autocast, and any autocast would round the operands of its emulated GEMM."""
    with torch.autocast(x.device.type, enabled=False):
        return Float8Linear.forward(linear, x.bfloat16())


def under_torchao(model, recipe, keep):
    """It has no Conv1D, and no longer delayed scaling, which on a repeated batch is tensorwise."""
    model = copy.deepcopy(model)
    for name, module in list(model.named_modules()):
        if isinstance(module, transformers.Conv1D):
            linear = nn.Linear(module.nx, module.nf)
            linear.weight, linear.bias = nn.Parameter(module.weight.T.contiguous()), module.bias
            linear.weight.was_transposed = True
            model.set_submodule(name, linear)
    config = float8.Float8LinearConfig.from_recipe_name(recipe.replace("delayed", "tensorwise"))
    object.__setattr__(config, "emulate", True)
    float8.convert_to_float8_training(model, config=config, module_filter_fn=lambda _, name: keep(name))
    for module in model.modules():
        if isinstance(module, Float8Linear):
            module.forward = functools.partial(as_on_a_gpu, module)
    return model


def distance(model, wide):
    """The mean over the parameters, in decibels."""
    pairs = zip(model.parameters(), wide.parameters(), strict=True)
    return statistics.mean(
        decibels(ours.grad.T if hasattr(ours, "was_transposed") else ours.grad, theirs.grad) for ours, theirs in pairs
    )


def assert_as_close_as_torchao(model, wide, batches, recipe, keep=lambda _: True, vary=lambda _: None):
    peer, distances = under_torchao(wide, recipe, keep), []
    for ids in batches:
        vary([model, peer, wide])
        for each in model, peer, wide:
            step(each, ids)
        distances.append((distance(model, wide), distance(peer, wide)))
    ours, theirs = map(statistics.mean, zip(*distances, strict=True))
    print(f"{recipe}: fp8c {ours:.2f} dB, torchao {theirs:.2f} dB")
    assert ours == pytest.approx(theirs, abs=1)


@pytest.mark.long(unless=lambda make, way, recipe: (make.__name__, way, recipe) in QUICK_SAMPLE)
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("way", WAYS)
@pytest.mark.parametrize("make", [llama, gpt2])
def test_gradients_are_as_close_to_bf16_as_torchaos(make, way, recipe, device):
    wide, ids = make().to(device), torch.randint(WORDS, (4, 32), device=device)
    model = in_fp8(copy.deepcopy(wide), way, recipe)
    step(model, ids)
    assert_only_fp8_gemms(count_operators(lambda: step(model, ids)))
    assert_as_close_as_torchao(model, wide, [ids], recipe)
    if way == "backend":
        report = fp8c.report(model)
        assert (len(report.taken), len({region.source for region in report.taken})) == (7, 4)
        assert not report.left_linears and not report.wide_modules


@pytest.mark.long(unless=lambda way: way == "convert")
@pytest.mark.parametrize("way", WAYS)
def test_blockwise_is_as_close_as_rowwise(way, device):
    """Its scales are finer, and otherwise the same."""
    wide, ids = llama().to(device), torch.randint(WORDS, (5, 31), device=device)
    model = in_fp8(copy.deepcopy(wide), way, "blockwise")
    step(model, ids)
    assert_only_fp8_gemms(count_operators(lambda: step(model, ids)))
    assert_as_close_as_torchao(model, wide, [ids], "rowwise")


@pytest.mark.long(unless=lambda way: way == "convert")
@pytest.mark.parametrize("way", ["convert", "backend", "block by block"])
def test_trainer_with_checkpointing(way, tmp_path):
    model, rows = llama(), [{"input_ids": ids, "labels": ids} for ids in torch.randint(WORDS, (8, 16))]
    if way == "convert":
        fp8c.convert(model, "delayed")
    for module in {"convert": [], "backend": [model], "block by block": model.model.layers}[way]:
        module.compile(backend="fp8c", options={"recipe": "delayed"})
    settings = {"per_device_train_batch_size": 2, "gradient_accumulation_steps": 2, "max_steps": 2, "save_steps": 2}
    settings |= {"activation_checkpointing": True, "bf16": True, "use_cpu": True, "report_to": []}
    transformers.Trainer(model, transformers.TrainingArguments(tmp_path, **settings), train_dataset=rows).train()
    assert fp8c.report(model).wide_modules == ["lm_head"] * (way == "block by block")
    assert {int(history.count_nonzero()) for history in fp8c.state_dict(model).values()} == {4}
    assert_same(
        transformers.LlamaForCausalLM.from_pretrained(tmp_path / "checkpoint-2").state_dict(), model.state_dict()
    )


def test_generate_says_when_it_bypasses_the_back_end():
    model, ids = llama(), torch.randint(WORDS, (1, 4))
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "generate bypasses")
        wanted = torch.compile(model).generate(ids, max_new_tokens=2)
        assert not hasattr(torch.compile(nn.ReLU(), backend="fp8c"), "generate")
    with pytest.warns(UserWarning, match=r"generate bypasses.*model\.compile"):
        assert_same(torch.compile(model, backend="fp8c").generate(ids, max_new_tokens=2), wanted)


@pytest.mark.long
def test_a_model_that_is_compiled_in_place_generates_in_fp8():
    model, ids = llama().eval(), torch.randint(WORDS, (1, 4))
    model.compile(backend="fp8c")
    model.generate(ids, max_new_tokens=3, min_new_tokens=3)
    operators = count_operators(lambda: model.generate(ids, max_new_tokens=3, min_new_tokens=3))
    assert operators["fp8c::forward"] and not operators["aten::mm"]


def with_adapters():
    import peft

    return peft.get_peft_model(llama(), peft.LoraConfig(task_type="CAUSAL_LM", target_modules=["q_proj"]))


def with_an_encoder():
    sizes = {f"{side}_{name}": 1 for side in ("encoder", "decoder") for name in ("layers", "attention_heads")}
    config = transformers.BartConfig(vocab_size=WORDS, d_model=32, encoder_ffn_dim=32, decoder_ffn_dim=32, **sizes)
    return transformers.BartForConditionalGeneration(config)


@pytest.mark.long
@pytest.mark.parametrize("make", [with_adapters, with_an_encoder])
def test_so_do_the_parts_that_generate_calls_by_themselves(make):
    model = make().eval()
    model.compile(backend="fp8c")
    model.generate(input_ids=torch.randint(WORDS, (1, 4)), max_new_tokens=1)
    assert [name for name in fp8c.report(model).wide_modules if "lora_" not in name] == []


@pytest.mark.network
@pytest.mark.parametrize("recipe", RECIPES)
@pytest.mark.parametrize("way", WAYS)
def test_pretrained_gpt2(way, recipe):
    """With a scale for each tensor, a few last bits move one batch's distance by over 1 dB, so that takes more batches.

    The first position has outliers whatever the text, so each batch jitters the position embeddings by 0.01%.
    """

    def keep(name, _=None):
        return name != "lm_head"  # torchao cannot take its 50257 rows.

    def jitter(models):
        factors = 1 + 1e-4 * torch.randn_like(wide.transformer.wpe.weight)
        for each in models:
            each.transformer.wpe.weight.data *= factors

    name = "openai-community/gpt2"
    wide = transformers.GPT2LMHeadModel.from_pretrained(name).eval()
    ids = transformers.AutoTokenizer.from_pretrained(name)(REAL_TEXT.read_text(), return_tensors="pt").input_ids
    model = copy.deepcopy(wide)
    if way == "convert":
        fp8c.convert(model, recipe, filter=keep)
    else:
        model = torch.compile(model, backend="fp8c", options={"recipe": recipe, "filter": keep})
    batches = ids.split(128, dim=1)[: 8 if recipe.startswith("rowwise") else 32]
    assert_as_close_as_torchao(model, wide, batches, recipe, keep, jitter)
    assert fp8c.report(model).wide_modules == ["lm_head"]


def test_checkpoints_go_both_ways_and_ties_hold(tmp_path):
    original = gpt2()
    parameters = list(original.parameters())
    stored = copy.deepcopy(original.state_dict())
    converted = fp8c.convert(original, "delayed")
    assert all(a is b for a, b in zip(converted.parameters(), parameters, strict=True))
    assert converted.lm_head.weight is converted.transformer.wte.weight
    assert isinstance(converted.transformer.h[0].mlp.c_fc, transformers.Conv1D)
    converted.load_state_dict(stored)
    converted.save_pretrained(tmp_path)
    assert_same(transformers.GPT2LMHeadModel.from_pretrained(tmp_path).state_dict(), stored)
