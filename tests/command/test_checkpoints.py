"""Shards, their index and their folder; and `fp8c quantize`."""

import json
import os
import pty
import resource
import signal
import subprocess

import numpy as np
import pytest
import tensors
from harness import PLAIN, SANITIZED, attempt, fp8c
from tensors import Tensor

GRAPH = """graph layer(x: f32[M, 16], const up.weight: f32[8, 16]) {
  y = linear(x, up.weight)
  return y
}"""
FIRST, SECOND = (f"wide/model-0000{number}-of-00002.safetensors" for number in (1, 2))
INDEX = "wide/model.safetensors.index.json"
POINTER = "version https://git-lfs.github.com/spec/v1\noid sha256:0\nsize 1\n"


def matrix(value):
    return Tensor.near("f32", np.full((8, 16), value))


@pytest.fixture
def folder(tmp_path):
    shards = {
        FIRST: {
            "embed.weight": matrix(9),
            "layers.0.up.weight": matrix(1),
            "layers.0.norm.weight": Tensor.near("f16", [1]),
        },
        SECOND: {"layers.1.up.weight": matrix(2), "positions": Tensor("I64", np.arange(3))},
    }
    (tmp_path / "wide").mkdir()
    for path, contents in shards.items():
        tensors.save(tmp_path / path, contents)
    weight_map = {name: os.path.basename(path) for path, contents in shards.items() for name in contents}
    (tmp_path / INDEX).write_text(json.dumps({"weight_map": weight_map}))
    (tmp_path / "wide/config.json").write_text('{"dropout": 0.0, "quantization_config": null}')
    (tmp_path / "wide/tokenizer.json").write_text("words")
    (tmp_path / "wide/pytorch_model.bin").write_text("the same weights")
    (tmp_path / "layer.ir").write_text(GRAPH)
    tensors.save(tmp_path / "x", {"x": Tensor.near("f32", np.ones((1, 16)))})
    return tmp_path


def run_layer(folder, layer, *inputs):
    fp8c("eval", "layer.ir", *inputs, "x", f"--prefix=layers.{layer}.", "-o", "y", cwd=folder, program=[SANITIZED])
    return tensors.load(folder / "y")["y"].values[0, 0]


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def refusal(folder, *words, status=1, program=SANITIZED, **options):
    before = contents(folder)
    done = attempt(*words, cwd=folder, program=[program], **options)
    assert done.returncode == status, done.stderr
    assert contents(folder) == before
    return done.stderr


@pytest.mark.parametrize("inputs", [["wide"], ["wide/"], [INDEX], [FIRST, SECOND]])
def test_a_layer_is_found_in_its_shard(inputs, folder):
    assert [run_layer(folder, layer, *inputs) for layer in (0, 1)] == [16, 32]


def test_a_folder_needs_no_index_and_an_index_needs_only_the_shards_in_use(folder):
    (folder / INDEX).rename(folder / "index")
    assert run_layer(folder, 1, "wide") == 32
    (folder / "index").rename(folder / INDEX)
    (folder / FIRST).unlink()
    assert run_layer(folder, 1, "wide") == 32


@pytest.mark.parametrize(
    "path, text, cause",
    [
        (SECOND, None, f"{SECOND} is missing; {INDEX} says that it holds 'layers.1.up.weight'"),
        (SECOND, POINTER, f"{SECOND} is a Git LFS pointer"),
        (INDEX, POINTER, f"{INDEX} is a Git LFS pointer"),
        (INDEX, "[]", "does not hold a JSON object"),
        (INDEX, '{\r\n "\u00e9": NaN,\r\n "\u00e9": nothing\r\n}', f"{INDEX}:3:7: error: this is not valid JSON"),
        (INDEX, "{}", "has no weight_map"),
        (INDEX, '{"weight_map": {"a": "../x"}}', "the shard of 'a' must be a file in the same folder"),
        (INDEX, json.dumps({"weight_map": {"layers.1.up.weight": FIRST[5:]}}), f"is not in {FIRST}, though"),
    ],
)
@pytest.mark.parametrize("command", ["eval layer.ir x --prefix=layers.1.", "quantize"])
def test_a_damaged_checkpoint_is_named(command, path, text, cause, folder):
    (folder / path).write_text(text) if text else (folder / path).unlink()
    assert cause in refusal(folder, *command.split(), "wide", "-o", "out")


def test_a_shard_is_never_overwritten(folder):
    assert "overwrite an input" in refusal(folder, "eval", "layer.ir", "wide", "x", "-o", SECOND, status=2)


def test_quantize_writes_a_whole_checkpoint(folder):
    before = contents(folder / "wide")
    report = fp8c("quantize", "wide", "-o", "new/fp8/", cwd=folder, program=[SANITIZED]).stdout
    assert " dB " in next(line for line in report.splitlines() if line.endswith("layers.1.up.weight"))
    assert contents(folder / "wide") == before
    made = folder / "new/fp8"
    assert set(os.listdir(made)) == set(os.listdir(folder / "wide")) - {"pytorch_model.bin"}
    assert (made / "tokenizer.json").read_text() == "words"
    config = json.loads((made / "config.json").read_text())
    assert repr(config["dropout"]) == "0.0"
    assert config["quantization_config"]["ignore"][:2] == ["embed", "lm_head"]
    weight_map = json.loads((made / INDEX[5:]).read_text())["weight_map"]
    stored = {name: tensors.load(made / shard)[name] for name, shard in weight_map.items()}
    assert len(stored) == 7
    assert (stored["embed.weight"].values == 9).all()
    assert stored["positions"].stored.tolist() == [0, 1, 2]
    assert stored["layers.1.up.weight"].values * stored["layers.1.up.weight_scale"].values == pytest.approx(2)


@pytest.mark.parametrize(
    "flags, chosen",
    [
        (["--exclude=*.0.*"], {"layers.1.up"}),
        (["--include=embed,layers.0.up.weight"], {"embed", "layers.0.up"}),
        (["--include=*", "--exclude=*up"], {"embed"}),
    ],
)
def test_the_filter(flags, chosen, folder):
    fp8c("quantize", INDEX, *flags, "-o", "fp8", cwd=folder)
    names = json.loads((folder / "fp8" / INDEX[5:]).read_text())["weight_map"]
    assert {name.removesuffix(".weight_scale") for name in names if name.endswith("_scale")} == chosen


def test_quantize_takes_pythons_json_and_a_linked_folder(folder):
    (folder / "wide/config.json").write_text('{"limits": [NaN, -Infinity]}')
    (folder / "empty").mkdir()
    (folder / "link").symlink_to("empty")
    fp8c("quantize", "wide", "-o", "link", cwd=folder)
    assert json.loads((folder / "empty/config.json").read_text())["limits"][1] == -np.inf


def test_quantize_refuses(folder):
    def quantize(*words, **options):
        return refusal(folder, "quantize", "wide", "-o", "out", *words, **options)

    assert "wide already exists" in quantize("-o", "wide")
    assert "must name a folder" in quantize("-o", "one.safetensors", status=2)
    assert "one shard of several" in refusal(folder, "quantize", FIRST, "-o", "out", status=2)
    (folder / "empty").mkdir()
    assert "working folder" in refusal(folder / "empty", "quantize", "../wide", "-o", ".")
    (folder / "wide/merges.txt").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "merges.txt is a Git LFS pointer" in quantize()
    (folder / "wide/merges.txt").unlink()
    assert "channel, tensor or block" in quantize("--scales=row", status=2)
    assert "'up' matches no tensor" in quantize("--exclude=up")
    assert "no weight to quantise" in quantize("--exclude=*")
    assert "cannot write" in quantize(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999)))
    (folder / INDEX).unlink()
    tensors.save(folder / SECOND, {"late.weight": matrix(np.nan)})
    assert "'late.weight' holds a NaN" in quantize()
    tensors.save(folder / SECOND, {"late.weight": Tensor.near("e4m3", [[1]])})
    assert "'late.weight' is already FP8" in quantize()
    tensors.save(folder / SECOND, {"embed.weight": matrix(1)})
    assert "'embed.weight' is in both" in quantize()
    (folder / SECOND).unlink()
    assert f"{SECOND} is missing" in quantize()
    (folder / FIRST).rename(folder / "wide/model.safetensors")
    (folder / "wide/config.json").write_text('{"model_type": "gpt2"}')
    assert "Conv1D" in quantize()


def many_weights(path, count, rows):
    size = rows * 512 * 2
    entry = {"dtype": "BF16", "shape": [rows, 512]}
    header = {f"{i}.weight": entry | {"data_offsets": [i * size, (i + 1) * size]} for i in range(count)}
    path.write_bytes(tensors.pack(header))
    os.truncate(path, path.stat().st_size + count * size)
    return path


@pytest.mark.parametrize("ending", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_an_interrupted_quantize_leaves_no_checkpoint(ending, tmp_path):
    """It has more to print than a pipe holds, so it cannot finish before the signal."""
    command = [PLAIN, "quantize", many_weights(tmp_path / "wide", 5000, 1), "-o", tmp_path / "fp8"]
    with subprocess.Popen(
        command, stdout=subprocess.PIPE, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL)
    ) as process:
        process.stdout.readline()
        process.send_signal(ending)
        process.stdout.read()
    assert process.returncode == -ending
    assert [name for name in os.listdir(tmp_path) if ending != signal.SIGKILL or name[0] != "."] == ["wide"]


def test_quantize_holds_one_tensor_and_shows_its_progress(tmp_path):
    terminal, device = pty.openpty()
    subprocess.run(
        [PLAIN, "quantize", many_weights(tmp_path / "wide", 20, 2048), "-o", tmp_path / "fp8"],
        stderr=device,
        check=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (10**7, 10**7)),
    )
    assert b"[" + b"#" * 20 + b"-" * 20 + b"]  50%" in os.read(terminal, 4096)
