"""`fp8c quantize` on folders as they are published."""

import json

import numpy as np
import pytest
import tensors
from harness import SANITIZED, attempt, fp8c
from tensors import Tensor


def weight(value=1, shape=(8, 16), dtype="f32"):
    return Tensor.near(dtype, np.full(shape, value))


def write(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix == ".safetensors":
        tensors.save(path, content)
    else:
        path.write_text(content if isinstance(content, str) else json.dumps(content))


@pytest.fixture
def wide(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    write(tmp_path / "wide/config.json", {"model_type": "llama"})
    write(tmp_path / "wide/model.safetensors", {"up.weight": weight()})
    return tmp_path / "wide"


def files_of(folder):
    return {str(path.relative_to(folder)): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def quantize(folder, *flags, output="fp8"):
    notes = fp8c("quantize", folder, *flags, "-o", output, program=[SANITIZED]).stderr
    return files_of(folder.parent / output), notes


def refusal(folder):
    done = attempt("quantize", folder, "-o", "fp8", program=[SANITIZED])
    assert done.returncode == 1 and not (folder.parent / "fp8").exists()
    return done.stderr


def test_a_cache_folder_stands_for_its_current_snapshot(wide, tmp_path):
    cache = tmp_path / "models--a--b"
    write(cache / "refs/main", "22\n")
    for revision in "11", "22", "33":
        write(wide / "model.safetensors", {"up.weight": weight(int(revision))})
        (cache / "snapshots" / revision).mkdir(parents=True)
        (cache / "blobs").mkdir(exist_ok=True)
        for name, data in files_of(wide).items():
            (cache / f"blobs/{revision}{len(name)}").write_bytes(data)
            (cache / "snapshots" / revision / name).symlink_to(f"../../blobs/{revision}{len(name)}")
    write(wide / "model.safetensors", {"up.weight": weight(22)})
    assert quantize(cache, output="got") == quantize(wide, output="wanted")
    (cache / "refs/main").unlink()
    assert f"name one of: {cache}/snapshots/11, " in refusal(cache)


@pytest.mark.parametrize(
    "others",
    [
        {"consolidated.safetensors": {"w1.weight": weight(2)}},
        {"model.fp16.safetensors": {"up.weight": weight(2, dtype="f16")}},
        {"consolidated.safetensors.index.json": {"weight_map": {"w1.weight": "gone.safetensors"}}},
        {"model.safetensors.index.json": {"weight_map": {"up.weight": "model-00001-of-00002.safetensors"}}},
        {"pytorch_model.bin": "pickle", "onnx/model.onnx": "graph"},
    ],
)
def test_another_copy_of_the_weights_is_left_out(others, wide):
    wanted, notes = quantize(wide, output="wanted")
    assert not notes
    for name, content in others.items():
        write(wide / name, content)
    assert quantize(wide) == (wanted, f"fp8c: note: left out: {', '.join(sorted(n.split('/')[0] for n in others))}\n")


@pytest.mark.parametrize("named", ["mine.safetensors", "mine.safetensors.index.json"])
def test_a_config_may_name_the_weights(named, wide):
    write(wide / "config.json", {"transformers_weights": named, "model_type": "llama"})
    write(wide / "mine.safetensors", {"mine.weight": weight()})
    write(wide / "more.safetensors", {"more.weight": weight()})
    index = {"weight_map": {f"{name}.weight": f"{name}.safetensors" for name in ("mine", "more")}}
    write(wide / "mine.safetensors.index.json", index)
    made, _ = quantize(wide)
    weights = made[json.loads(made["config.json"])["transformers_weights"]]
    assert b"mine.weight_scale" in weights and b"up.weight" not in weights
    assert (b"more.weight_scale" in weights) == named.endswith(".json")


def test_eval_passes_by_a_stale_index_too(wide, tmp_path):
    write(tmp_path / "up.ir", "graph up(up.weight: f32[8, 16], x: f32[8, 16]) {\n  y = up.weight * x\n  return y\n}")
    write(wide / "x.safetensors", {"x": weight(3)})
    fp8c("eval", "up.ir", wide, "-o", "without")
    write(wide / "old.safetensors", {"up.weight": weight(2)})
    write(wide / "model.safetensors.index.json", {"weight_map": {"up.weight": "old.safetensors"}})
    fp8c("eval", "up.ir", wide, wide / "x.safetensors", "-o", "with", program=[SANITIZED])
    assert all((tensors.load(tmp_path / name)["y"].values == 3).all() for name in ("without", "with"))


def test_an_adapter_alone_is_refused(tmp_path, wide):
    write(tmp_path / "lora/adapter_config.json", {"peft_type": "LORA"})
    write(tmp_path / "lora/adapter_model.safetensors", {"up.lora_A.weight": weight()})
    assert "is an adapter" in refusal(tmp_path / "lora")


def test_a_head_that_loading_renames_stays_wide(wide):
    write(wide / "config.json", {"model_type": "gpt_neox"})
    write(wide / "model.safetensors", {"up.weight": weight(), "embed_out.weight": weight()})
    assert "stay wide ('embed_out.weight'): transformers renames" in quantize(wide, "--include=*")[1]


def test_a_model_that_compressed_tensors_runs_only_in_f32(wide):
    write(wide / "config.json", {"model_type": "ctrl"})
    quantize(wide, output="f32")
    weights = {"up.weight": weight(dtype="bf16"), "odd.weight": weight(shape=(200, 16), dtype="bf16")}
    write(wide / "model.safetensors", weights)
    assert "only in f32; use --scales=block" in refusal(wide)
    made, notes = quantize(wide, "--scales=block")
    assert json.loads(made["config.json"])["quantization_config"]["quant_method"] == "fp8"
    assert "stay wide ('odd.weight')" in notes


def test_shards_without_an_index_are_told_from_a_copy(wide):
    (wide / "model.safetensors").rename(wide / "consolidated.safetensors")
    for number in 1, 2:
        write(wide / f"model-0000{number}-of-00002.safetensors", {f"{number}.weight": weight()})
    made, _ = quantize(wide)
    stored = json.loads(made["model.safetensors.index.json"])["weight_map"]
    assert set(stored) == {"1.weight", "1.weight_scale", "2.weight", "2.weight_scale"}


def test_the_folders_of_modules_and_tokenizers_and_an_adapter_are_copied(wide):
    kept = {
        "modules.json": [{"path": path} for path in ("", "1_Pooling", "./2_Router/query", "3_Absent", "..")],
        "1_Pooling/config.json": {"pooling_mode_cls_token": True},
        "2_Router/query/model.safetensors": {"linear.weight": weight()},
        "additional_chat_templates/tools.jinja": "{{ tools }}",
        "adapter_model.safetensors": {"up.lora_A.weight": weight()},
    }
    for name, content in kept.items():
        write(wide / name, content)
    made, notes = quantize(wide)
    assert set(made) == set(files_of(wide)) and not notes
    assert all(made[name] == (wide / name).read_bytes() for name in kept)


def test_a_failure_leaves_no_subfolder_behind(wide, tmp_path):
    write(wide / "tokenizer/more/words", "words")
    write(wide / "model.safetensors", {"up.weight": weight(np.inf)})
    assert "infinity" in refusal(wide)
    assert [path.name for path in tmp_path.iterdir()] == ["wide"]


@pytest.mark.parametrize(
    "name, content, cause",
    [
        ("config.json", {"thinker": {"text_config": {"quantization_config": {}}}}, "thinker.text_config.quantization_"),
        ("config.json", {"compression_config": {"format": "int-quantized"}}, "already quantised"),
        ("model.safetensors", {"up.weight": weight(), "down.qweight": weight()}, "already quantised"),
        ("modules.json", '[\n {"path": ""}\n {}]', "modules.json:3:2: error"),
    ],
)
def test_refusals(name, content, cause, wide):
    write(wide / name, content)
    assert cause in refusal(wide)


def test_a_tower_stays_wide_unless_it_is_all_there_is(wide):
    tower = {"vision_model.fc1.weight": weight()}
    write(wide / "model.safetensors", tower)
    quantize(wide, output="alone")
    write(wide / "model.safetensors", tower | {"up.weight": weight()})
    assert "stay wide ('vision_model.fc1.weight'): they belong to a vision" in quantize(wide)[1]
    stored = [tensors.load(wide.parent / folder / "model.safetensors") for folder in ("alone", "fp8")]
    assert [each["vision_model.fc1.weight"].dtype for each in stored] == ["F8_E4M3", "F32"]


def test_an_include_that_takes_nothing_gets_a_note(wide):
    write(wide / "model.safetensors", {"up.weight": weight(), "norm.weight": weight(shape=[16])})
    assert "--include='norm' has no effect" in quantize(wide, "--include=up,norm")[1]


def test_one_graph_takes_block_scales_in_either_format(wide, tmp_path):
    write(wide / "model.safetensors", {"h.up.weight": weight(0.5, (200, 16))})
    write(tmp_path / "x.safetensors", {"x": weight(2, (1, 16))})
    write(
        tmp_path / "up.ir",
        "graph up(x: f32[1, 16], up.weight: e4m3[200, 16], up.weight_scale_inv: f32[2, 1]) {\n"
        "  y = linear(x, up.weight, weight_scale = up.weight_scale_inv, block = 128)\n  return y\n}",
    )
    for output, flags in ("portable", []), ("for_gpus", ["--gpu-only"]):
        made, _ = quantize(wide, "--scales=block", *flags, output=output)
        assert (b"weight_scale_inv" in made["model.safetensors"]) == bool(flags)
        assert not fp8c("eval", "up.ir", output, "x.safetensors", "--prefix=h.", "-o", "y").stderr
        assert tensors.load(tmp_path / "y")["y"].values == pytest.approx(16)


@pytest.mark.parametrize(
    "name, size, warns",
    [("final_layer_norm", -5, True), ("final_layer_norm", 3, False), ("layers.0.final_layer_norm", -5, False)],
)
def test_logits_with_a_large_offset_get_a_warning(name, size, warns, wide):
    head = {"embed_out.weight": weight(0.5, dtype="f16"), f"gpt_neox.{name}.bias": weight(size, [16])}
    write(wide / "model.safetensors", {"gpt_neox.embed_in.weight": weight(), "up.weight": weight()} | head)
    assert ("'embed_out.weight' add -40 to every logit" in quantize(wide)[1]) == warns
