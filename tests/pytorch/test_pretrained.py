"""fp8c.from_pretrained on our checkpoints and on others', and saving a frozen model as one."""

import copy
import json
import pathlib
import re
import warnings

import harness
import pytest
import test_architectures as architectures
import test_quantized_experts as mixtures
import torch
import transformers
from loading import FP8, assert_loads_close_to
from networks import assert_same, decibels
from safetensors.torch import load_file, save_file
from torch.utils._python_dispatch import TorchDispatchMode

import fp8c

pytestmark = pytest.mark.usefixtures("loading_on_the_cpu")
each_granularity = pytest.mark.parametrize("scales", ["channel", "tensor", "block"])
IDS = torch.arange(3, 45).view(2, 21)


def save(family, saved="original", **sizes):
    if family == "llama":
        return architectures.save(family, **{"intermediate_size": 128} | sizes)
    return mixtures.save(mixtures.make(family, **sizes), saved)


def stored(folder):
    return {name: each for path in pathlib.Path(folder).glob("*.safetensors") for name, each in load_file(path).items()}


def rewrite(tensors=None, **settings):
    """Changes the folder `fp8`. The settings are its quantization_config's."""
    if tensors:
        for path in pathlib.Path("fp8").glob("model*"):
            path.unlink()
        save_file({name: tensor.contiguous() for name, tensor in tensors.items()}, "fp8/model.safetensors")
    config = json.loads((path := pathlib.Path("fp8/config.json")).read_text())
    config["quantization_config"] |= settings
    path.write_text(json.dumps(config))


def load(folder="fp8", **options):
    with warnings.catch_warnings(action="error", category=UserWarning):
        model, report = fp8c.from_pretrained(folder, output_loading_info=True, **options)
    assert not any(report.values()), report
    return model


def count_fp8(model):
    return sum(weight.numel() for weight in model.parameters() if weight.dtype == FP8)


QUICK = {("llama", "channel"), ("mixtral", "block"), ("llama4_text", "tensor"), ("gpt_oss", "channel")}


@pytest.mark.long(unless=lambda family, scales: (family, scales) in QUICK)
@each_granularity
@pytest.mark.parametrize("family", ["llama", "mixtral", "qwen3_moe", "deepseek_v3", "gpt_oss", "llama4_text"])
def test_freezing_quantising_loading_and_saving_agree(family, scales):
    wide = save(family)
    mixtures.quantize(scales)
    loaded, frozen = load(), fp8c.freeze(type(wide).from_pretrained("wide"), scales)
    assert type(loaded) is type(wide)
    assert count_fp8(loaded) == sum(each.numel() for each in stored("fp8").values() if each.dtype == FP8)
    assert_same(loaded.state_dict(), frozen.state_dict())
    pathlib.Path("fp8").rename("quantized")
    loaded.save_pretrained("again")
    frozen.save_pretrained("fp8")
    for folder in "fp8", "again":  # Loading widens DeepSeek-V3's router.
        wanted = {
            name: each.float() if ".mlp.gate." in name and family == "deepseek_v3" else each
            for name, each in stored("quantized").items()
        }
        assert_same(stored(folder), wanted)
    assert_same(load().state_dict(), frozen.state_dict())
    assert_loads_close_to(wide)


@pytest.mark.long(unless=lambda family: family == "llama")
@pytest.mark.parametrize("family", ["llama", "mixtral", "qwen3_moe", "deepseek_v3", "gpt_oss", "llama4_text"])
def test_it_runs_with_options_for_transformers(family, device, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: device == "cuda")
    wide = save(family).to(device)
    mixtures.quantize("channel")
    options = {"dtype": torch.float16, "attn_implementation": "eager", "use_cache": False}
    model = load(device_map=device, use_kernels=False, **options)  # Kernels would need the network.
    assert (model.dtype, model.config._attn_implementation, model.config.use_cache) == (torch.float16, "eager", False)
    assert 18 < decibels(model(IDS.to(device)).logits, wide(IDS.to(device)).logits) < 45


def test_loading_makes_no_wide_copy(monkeypatch):
    class Watcher(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, arguments=(), options=None):
            result = function(*arguments, **options or {})
            if isinstance(result, torch.Tensor) and not result.is_meta and result.numel() >= 128 * 128:
                types_of_large.add(result.dtype)
            return result

    save("mixtral")
    mixtures.quantize("block")
    monkeypatch.setenv("HF_DEACTIVATE_ASYNC_LOAD", "1")  # A mode does not see other threads.
    types_of_large = set()
    with Watcher():
        load()
    assert {dtype.itemsize for dtype in types_of_large} == {1}


def compress(model, preset):
    """As llm-compressor does, with scales that are a little too large."""
    from compressed_tensors import ModelCompressor
    from compressed_tensors.quantization import QuantizationConfig, apply_quantization_config

    apply_quantization_config(model, QuantizationConfig(config_groups={preset: ["Linear"]}, ignore=["lm_head"]))
    for module in model.modules():
        if hasattr(module, "weight_scale"):
            grid = module.weight_scale.shape if module.weight_scale.dim() == 2 else (1, 1)
            amax = torch.nn.functional.adaptive_max_pool2d(module.weight.abs().float()[None], grid)
            module.weight_scale.copy_(amax.view_as(module.weight_scale) / 400)
        if hasattr(module, "input_scale"):
            module.input_scale.fill_(1 / 32)
    compressor = ModelCompressor.from_pretrained_model(model)
    compressor.compress_model(model)
    model.save_pretrained("fp8")
    compressor.update_config("fp8")


@pytest.mark.long(unless=lambda preset: preset == "FP8")
@pytest.mark.parametrize(
    "preset, form",
    [
        ("FP8", "tensor scales and a static input scale"),
        ("FP8_DYNAMIC", "channel scales"),
        ("FP8_BLOCK", "block scales"),
    ],
)
def test_the_presets_of_compressed_tensors(preset, form):
    wide = save("llama", intermediate_size=256 if preset == "FP8_BLOCK" else 128)
    compress(copy.deepcopy(wide), preset)
    model = load()
    assert list(fp8c.report(model).converted.values()) == [f"frozen with {form}"] * 7
    assert 20 < decibels(model(IDS).logits, wide(IDS).logits) < 45
    model.save_pretrained("again")
    assert_same(load("again").state_dict(), model.state_dict())
    theirs, ours = (type(wide).from_pretrained(folder)(IDS).logits for folder in ("fp8", "again"))
    assert decibels(ours, theirs) > 25


def test_a_static_scale_is_what_x_is_divided_by():
    save("llama")
    mixtures.quantize("tensor")
    name, tensors = "model.layers.0.mlp.up_proj", stored("fp8")
    rewrite(tensors | {f"{name}.input_scale": torch.tensor(0.25)}, quant_method="fp8", activation_scheme="static")
    x = torch.randn(5, 128) * 100
    rounded = (x * 4).clamp(-448, 448).to(FP8).float() / 4
    wanted = rounded @ (tensors[f"{name}.weight"].float() * tensors[f"{name}.weight_scale"]).T
    assert decibels(load().get_submodule(name)(x), wanted) > 100


@pytest.mark.long
def test_experts_with_static_scales_share_the_larger_one():
    wide = save("mixtral")
    mixtures.quantize("tensor")
    tensors = stored("fp8")
    inputs = {
        name.replace("weight_scale", "input_scale"): torch.tensor((1 + ("w3" in name) + 2 * (".1.w" in name)) / 16)
        for name in tensors
        if name.endswith("weight_scale")
    }
    rewrite(tensors | inputs, quant_method="fp8", activation_scheme="static")
    model = load()
    assert (model.model.layers[0].mlp.experts.gate_up_proj_input_scale * 16).tolist() == [2, 4, 2]
    assert 18 < decibels(model(IDS).logits, wide(IDS).logits) < 45
    model.save_pretrained("again")
    assert_same(load("again").state_dict(), model.state_dict())


@pytest.mark.long
@pytest.mark.parametrize("saved", ["original", "stacked"])
@pytest.mark.parametrize("family", ["llama", "qwen3_moe"])
def test_what_transformers_quantises_itself(family, saved, monkeypatch):
    from transformers.quantizers.quantizer_finegrained_fp8 import FineGrainedFP8HfQuantizer

    wide = save(family)
    with monkeypatch.context() as patch:  # It asks for a GPU, but needs none for this.
        patch.setattr(FineGrainedFP8HfQuantizer, "validate_environment", lambda *_, **__: None)
        theirs = type(wide).from_pretrained("wide", quantization_config=transformers.FineGrainedFP8Config())
    theirs.save_pretrained("fp8", save_original_format=saved == "original")
    model = load()
    assert count_fp8(model) == count_fp8(theirs) > 0
    assert 18 < decibels(model(IDS).logits, wide(IDS).logits) < 45


@pytest.mark.parametrize("dtype", [torch.float8_e8m0fnu, torch.uint8], ids=["F8_E8M0", "U8"])
def test_scales_that_are_exponents(dtype):
    save("llama")
    mixtures.quantize("block")
    tensors = stored("fp8")
    exponents = {name: each.to(torch.float8_e8m0fnu) for name, each in tensors.items() if name.endswith("_inv")}
    rewrite(tensors | {name: each.view(dtype) for name, each in exponents.items()})
    loaded = load().state_dict()
    assert_same({name: loaded[name] for name in exponents}, {name: each.float() for name, each in exponents.items()})


@pytest.mark.long
@pytest.mark.parametrize("scales", ["channel", "block"])
@pytest.mark.parametrize("model_type", architectures.MODELS)
def test_each_architecture_gets_the_right_weights(model_type, scales):
    wide = architectures.save(model_type)
    architectures.quantize(f"--scales={scales}")
    with warnings.catch_warnings(record=True, action="always") as caught:
        model, report = fp8c.from_pretrained("fp8", output_loading_info=True)
    assert not any(report.values()), report
    in_file = sum(each.numel() for each in stored("fp8").values() if each.dtype == FP8)
    assert count_fp8(model) == in_file or any("fp8c keeps" in str(each.message) for each in caught)
    inputs = {name: each[:2] for name, each in architectures.inputs_for(model_type).items()}
    got, wanted = (each(**inputs) for each in (model, wide))
    result = "logits" if "logits" in wanted else "text_embeds"
    assert 15 < decibels(got[result], wanted[result]) < 60


@pytest.mark.long
def test_a_weight_that_is_split_on_loading_takes_its_scales_along():
    wide = architectures.save("nomic_bert")
    architectures.quantize()
    attention = load().base_model.layers[0].self_attn
    for name in "q_proj", "k_proj", "v_proj":
        linear, wanted = getattr(attention, name), getattr(wide.base_model.layers[0].self_attn, name).weight
        assert decibels(linear.weight.float() * linear.weight_scale, wanted) > 31


@pytest.mark.parametrize("family", ["mixtral", pytest.param("llama4_text", marks=pytest.mark.long)])
def test_experts_that_are_partly_wide_are_dequantised(family):
    wide = save(family)
    mixtures.quantize("channel", "--exclude=" + ("*.w1" if family == "mixtral" else "*.experts.down_proj"))
    with pytest.warns(UserWarning, match=r"keeps model\.layers\.0\..*experts wide: the parts"):
        model = fp8c.from_pretrained("fp8")
    for name, weight in model.named_parameters():
        assert ".experts." not in name or decibels(weight, wide.get_parameter(name)) > 30


@pytest.mark.long
@pytest.mark.parametrize(
    "family, sizes, scales, filter",
    [
        ("llama", {"intermediate_size": 200}, "block", None),
        ("mixtral", {"intermediate_size": 64}, "block", None),
        *(
            (family, {}, scales, lambda name, _: "attn" in name)
            for family in ("mixtral", "llama4_text", "gpt_oss")
            for scales in ("channel", "block")
        ),
    ],
)
def test_other_frozen_models_save_in_a_form_that_loads(family, sizes, scales, filter):
    wide = save(family, **sizes)
    frozen = fp8c.freeze(copy.deepcopy(wide), scales, filter=filter)
    frozen.save_pretrained("fp8")
    assert_same(load().state_dict(), frozen.state_dict())
    assert decibels(type(wide).from_pretrained("fp8")(IDS).logits, wide(IDS).logits) > 18


@pytest.mark.long
def test_a_model_with_two_kinds_of_scale_saves_them_both():
    wide = save("llama")
    frozen = fp8c.freeze(copy.deepcopy(wide), "block", filter=lambda name, _: "mlp" in name)
    fp8c.freeze(frozen, "tensor", filter=lambda name, _: "attn" in name).save_pretrained("fp8")
    assert_loads_close_to(wide)
    assert count_fp8(load()) == count_fp8(frozen)


@pytest.mark.long
def test_what_transformers_cannot_load_in_fp8_is_saved_wide():
    config = transformers.GPT2Config(vocab_size=64, n_embd=32, n_layer=1, n_head=2)
    wide, frozen = (transformers.GPT2LMHeadModel(config).eval() for _ in range(2))
    frozen.load_state_dict(wide.state_dict())
    with pytest.warns(UserWarning, match="c_attn and its like in FP8, so they are saved wide"):
        fp8c.freeze(frozen).save_pretrained("fp8")
    assert 25 < decibels(type(wide).from_pretrained("fp8")(IDS).logits, wide(IDS).logits) < 60


@pytest.mark.long(unless=lambda part: part == "model.layers")
@pytest.mark.parametrize("part", ["model", "model.layers"])
def test_a_model_saves_in_fp8_if_only_a_part_was_frozen(part):
    wide = save("llama")
    frozen = copy.deepcopy(wide)
    fp8c.freeze(frozen.get_submodule(part))
    frozen.save_pretrained("fp8")
    assert_same(load().state_dict(), frozen.state_dict())
    assert_loads_close_to(wide)


@pytest.mark.long
@each_granularity
@pytest.mark.parametrize("model_type", ["nomic_bert", "hrm_text"])
def test_weights_that_are_published_joined_are_saved_beside_their_scales(model_type, scales):
    wide = architectures.save(model_type)
    frozen = fp8c.freeze(copy.deepcopy(wide), scales)
    frozen.save_pretrained("fp8")
    assert_same(load().state_dict(), frozen.state_dict())
    assert_loads_close_to(wide)


@pytest.mark.long
@pytest.mark.filterwarnings("ignore:fp8c", "ignore:transformers cannot load")
@pytest.mark.parametrize("scales", ["tensor", "block"])
@pytest.mark.parametrize("model_type", [each for each in architectures.MODELS if each != "falcon"])  # It stays wide.
def test_each_architecture_is_frozen_saved_and_loaded(model_type, scales):
    wide = architectures.save(model_type)
    keep_wide = ["routers", "experts"] if model_type == "granitemoe" else ["routers"]  # Its stacks take no scales.
    frozen = fp8c.freeze(copy.deepcopy(wide), scales, keep_wide=keep_wide)
    frozen.save_pretrained("fp8")
    assert fp8c.report(load()).converted.keys() == fp8c.report(frozen).converted.keys()
    assert_loads_close_to(wide, **architectures.inputs_for(model_type))


def test_saving_leaves_a_config_that_a_wide_model_shares():
    wide = save("llama")
    fp8c.freeze(type(wide)(wide.config)).save_pretrained("fp8")
    assert not hasattr(wide.config, "quantization_config")


def group(**weights):
    return {
        "config_groups": {"group_0": {"targets": ["Linear"], "weights": {"num_bits": 8, "type": "float"} | weights}}
    }


def test_refusals():
    save("llama")
    with pytest.raises(ValueError, match=r"has no quantization_config.*fp8c\.freeze"):
        fp8c.from_pretrained("wide")
    mixtures.quantize("channel")
    config = pathlib.Path("fp8/config.json").read_text()
    for settings, named in [
        ({"quant_method": "gptq"}, "quant_method = 'gptq'"),
        ({"format": "pack-quantized"}, "format = 'pack-quantized'"),
        ({"transform_config": {"config_groups": {}}}, "transform_config"),
        (group(type="int"), "weights.type = 'int'"),
        (group(strategy="group"), "weights.strategy = 'group'"),
        ({"quant_method": "fp8", "weight_block_size": [1, 32]}, r"weight_block_size = \[1, 32\]"),
    ]:
        rewrite(**settings)
        with pytest.raises(ValueError, match=named):
            fp8c.from_pretrained("fp8")
        pathlib.Path("fp8/config.json").write_text(config)
    with pytest.raises(ValueError, match="offloaded"):
        fp8c.from_pretrained("fp8", device_map={"model": "cpu", "lm_head": "disk"})
    tensors, name = stored("fp8"), "model.layers.0.mlp.up_proj.weight_scale"
    for scale, cause in (
        (None, "has no model.*up_proj.weight_scale"),
        (torch.ones(3, 1), r"\[3, 1\], which does not fit"),
    ):
        rewrite({key: each for key, each in (tensors | {name: scale}).items() if each is not None})
        with pytest.raises(ValueError, match=cause):
            fp8c.from_pretrained("fp8")


@pytest.mark.network
def test_the_readmes_example_generates_sense(capsys):
    example = re.search(r"```python\n([^`]*from_pretrained[^`]*)```", (harness.ROOT / "README.md").read_text())[1]
    exec(example, {"fp8c": fp8c, "device": "cpu"})
    assert "France is Paris" in capsys.readouterr().out
