"""What `fp8c quantize` writes, read by transformers and run by fp8c."""

import runpy

import harness
import huggingface_hub
import pytest
import torch
import transformers
from harness import ROOT
from networks import REAL_TEXT, assert_same, decibels
from safetensors.torch import load_file, save_file

import fp8c

EXAMPLE = runpy.run_path(ROOT / "examples/perplexity.py")
each_granularity = pytest.mark.parametrize("scales", ["channel", "tensor", "block"])


def load(folder):
    return transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.bfloat16)


@each_granularity
def test_codes_and_scales_are_eager_pytorchs(scales, tmp_path):
    weight = (torch.randn(200, 300) * torch.rand(200, 1) ** 4).half()
    weight[:128, :128] = weight[3] = 0
    save_file({"a.weight": weight}, tmp_path / "wide.safetensors")
    harness.fp8c("quantize", "wide.safetensors", f"--scales={scales}", "-o", "fp8.safetensors", cwd=tmp_path)
    rows, columns = {"channel": (1, 300), "tensor": (200, 300), "block": (128, 128)}[scales]
    amax = torch.nn.functional.max_pool2d(weight.float().abs()[None], (rows, columns), ceil_mode=True)[0]
    scale = torch.tensor(448.0) / amax.clamp(min=1e-12)
    spread = scale.repeat_interleave(rows, 0).repeat_interleave(columns, 1)[:200, :300]
    wanted = {"a.weight": (weight.float() * spread).to(torch.float8_e4m3fn)}
    wanted["a.weight_scale" + "_inv" * (scales == "block")] = 1 / (scale[0] if scales == "tensor" else scale)
    assert_same(load_file(tmp_path / "fp8.safetensors"), wanted)


@pytest.mark.long(unless=lambda scales: scales == "block")
@each_granularity
@torch.no_grad()
def test_transformers_and_fp8c_read_a_sharded_llama(scales, device, tmp_path):
    sizes = {"hidden_size": 128, "intermediate_size": 256, "num_attention_heads": 2, "num_hidden_layers": 2}
    config = transformers.LlamaConfig(vocab_size=64, tie_word_embeddings=scales != "tensor", **sizes)
    transformers.LlamaForCausalLM(config).bfloat16().save_pretrained(tmp_path / "wide", max_shard_size="200KB")
    harness.fp8c("quantize", "wide", f"--scales={scales}", "--exclude=*.1.mlp.down_proj", "-o", "fp8", cwd=tmp_path)
    model, ids = load(tmp_path / "wide").to(device), torch.randint(64, (2, 21), device=device)
    wide = model(ids).logits
    frozen = fp8c.from_pretrained(tmp_path / "fp8").to(device)
    assert len(fp8c.report(frozen).converted) == 13
    assert 20 < decibels(frozen(ids).logits, wide) < 45
    if not torch.cuda.is_available():  # With a GPU, transformers would download kernels.
        assert 20 < decibels(load(tmp_path / "fp8")(ids).logits, wide) < 45


@torch.no_grad()
def test_a_tied_head_of_another_name_stays_wide(tmp_path):
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2, "num_hidden_layers": 1}
    model = transformers.BertForMaskedLM(transformers.BertConfig(vocab_size=64, **sizes)).eval()
    model.save_pretrained(tmp_path / "wide")
    harness.fp8c("quantize", "wide", "-o", "fp8", cwd=tmp_path)
    ids = torch.randint(64, (2, 21))
    assert decibels(model.from_pretrained(tmp_path / "fp8")(ids).logits, model(ids).logits) > 20


@pytest.mark.network
@each_granularity
def test_pretrained_perplexity(scales, tmp_path):
    name = "HuggingFaceTB/SmolLM2-360M-Instruct"
    folder = huggingface_hub.snapshot_download(name, allow_patterns=["*.json", "model.safetensors"])
    harness.fp8c("quantize", folder, f"--scales={scales}", "-o", tmp_path / "fp8")
    windows = EXAMPLE["windows_of"](REAL_TEXT.read_text(), name, 14)
    frozen = fp8c.from_pretrained(tmp_path / "fp8")
    assert len(fp8c.report(frozen).converted) == 224
    wide, served = (EXAMPLE["perplexity"](model, windows) for model in (load(folder), frozen))
    print(f"{scales}: {served:.3f}, and {wide:.3f} in bf16")
    assert served == pytest.approx(wide, rel=0.02)
