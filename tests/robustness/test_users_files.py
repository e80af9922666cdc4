"""No command replaces a file that it was not asked to, or drops what another run has written."""

import json
import os
import resource
import shutil
import subprocess

import numpy as np
import pytest
import tensors
from harness import PLAIN, ROOT, SANITIZED, attempt, fp8c
from tensors import Tensor

TALLY = """graph tally(x: f32[M, 2], gain: f32[], state calls: f32[]) {
  update(calls, calls + 1)
  y = x * gain
  return y
}"""
ONE = Tensor.near("f32", 1)
STEP = "eval", "tally.ir", "in", "--state=state"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tally.ir").write_text(TALLY)
    tensors.save(
        tmp_path / "in", {"x": Tensor.near("f32", np.ones((50_000, 2))), "gain": ONE, "a.gain": ONE, "b.gain": ONE}
    )
    return tmp_path


def calls(path):
    return tensors.load(path)["calls"].values


@pytest.fixture
def checkpoint(folder):
    """Its tokenizer is a link out of the folder, as in Hugging Face's cache."""
    (folder / "net/pooling").mkdir(parents=True)
    shutil.copy("in", "net/model.safetensors")
    index = {"weight_map": dict.fromkeys(["x", "gain"], "model.safetensors")}
    (folder / "net/model.safetensors.index.json").write_text(json.dumps(index))
    tensors.save(folder / "net/adapter.safetensors", {"lora": ONE})
    for name in "net/config.json", "net/pooling/config.json", "blob":
        (folder / name).write_text("{}")
    (folder / "net/tokenizer.json").symlink_to("../blob")
    (folder / "link").symlink_to("net/config.json")


@pytest.mark.parametrize("given", ["net", "net/model.safetensors.index.json", "net/model.safetensors"])
def test_nothing_in_a_checkpoints_folder_is_replaced_but_results(given, checkpoint, folder):
    for name in "net/config.json", "net/pooling/config.json", "net/tokenizer.json", "net/adapter.safetensors", "link":
        before = (folder / name).read_bytes()
        done = attempt("eval", "tally.ir", given, "-o", name, program=[SANITIZED])
        assert done.returncode == 2 and f"{name} is in the folder of the checkpoint" in done.stderr
        assert (folder / name).read_bytes() == before
    for _ in range(2):
        fp8c("eval", "tally.ir", given, "-o", "net/y", "--state=net/state")
    assert calls(folder / "net/state") == 2


@pytest.mark.parametrize("config, status", [({"rate": 1}, 0), ({"model_type": "llama"}, 2)])
def test_only_a_models_config_makes_a_lone_files_folder_a_checkpoint(config, status, folder):
    (folder / "config.json").write_text(json.dumps(config))
    tensors.save(folder / "out", {"other": ONE})
    assert attempt("eval", "tally.ir", "in", "-o", "out", program=[SANITIZED]).returncode == status


@pytest.mark.parametrize("first, second", [("a.", "b."), ("a.", ""), ("", "a.")])
def test_state_belongs_to_one_layer(first, second, folder):
    for _ in range(2):
        fp8c(*STEP, "-o", "y", f"--prefix={first}")
    done = attempt(*STEP, "-o", "y", f"--prefix={second}")
    assert done.returncode == 1 and f"made with --prefix='{first}', not '{second}'" in done.stderr
    assert calls(folder / "state") == 2


def test_state_without_a_recorded_prefix_resumes_under_any(folder):
    fp8c(*STEP, "-o", "y")
    (folder / "state").write_bytes((folder / "state").read_bytes().replace(b"fp8c.prefix", b"fp8c.unused"))
    fp8c(*STEP, "-o", "y", "--prefix=b.")
    assert calls(folder / "state") == 2


@pytest.mark.parametrize("earlier", [0, 1])
def test_an_overtaken_step_fails(earlier, folder):
    """Its results are more than a pipe holds, so it waits there, after reading the state."""
    for _ in range(earlier):
        fp8c(*STEP, "-o", "y")
    with subprocess.Popen([PLAIN, *STEP, "-o", "-"], stdout=subprocess.PIPE, stderr=subprocess.PIPE) as slow:
        assert slow.stdout.read(1)
        for _ in range(2):
            fp8c(*STEP, "-o", "y", timeout=60)
        assert b"another run has replaced state" in slow.communicate()[1]
    assert (slow.returncode, calls(folder / "state")) == (1, earlier + 2)


def test_every_step_that_succeeds_is_counted(folder):
    steps = [subprocess.Popen([PLAIN, *STEP, "-o", f"y{i}"], stderr=subprocess.DEVNULL) for i in range(12)]
    successes = [step.wait() for step in steps].count(0)
    assert calls(folder / "state") == len(list(folder.glob("y*"))) == successes > 0


def test_tunes_at_once_keep_each_others_choices(folder):
    fp8c(ROOT / "tests/reference/core/gemm_scalar_scales/model.ir", "--target=cpu", "-o", "net.so")
    words = PLAIN, "tune", "net.so", "-o", "choices"
    tunes = [subprocess.Popen([*words, f"-DM={m}"], stdout=subprocess.DEVNULL) for m in (16, 32, 48)]
    assert [tune.wait() for tune in tunes] == [0, 0, 0]
    assert (folder / "choices").read_text().count("mnk") == 3


def test_only_fp8cs_own_header_is_replaced(folder):
    shutil.copy(ROOT / "tests/compatibility/layer.h", "net.h")
    assert not fp8c("tally.ir", "--target=cpu", "-o", "net.so").stderr
    assert "net_forward" in (folder / "net.h").read_text()
    (folder / "net.h").write_text("// My wrapper of fp8c.\n")
    (folder / "net.so").unlink()
    assert "warning: net.h is kept" in fp8c("tally.ir", "--target=cpu", "-o", "net.so").stderr
    assert (folder / "net.h").read_text() == "// My wrapper of fp8c.\n"
    assert (folder / "net.so").exists()


def test_only_fp8cs_own_dumps_are_replaced(folder):
    fp8c("tally.ir", "--dump-kernels=.")
    (kernel,) = folder.glob("y*.cu")
    open_form = kernel.read_text()
    assert not fp8c("tally.ir", "--dump-kernels=.", "-DM=3").stderr
    assert kernel.read_text() != open_form
    for path in kernel, folder / "include/target.h":
        path.write_text("mine")
        assert f"{path.name} is kept" in fp8c("tally.ir", "--dump-kernels=.", program=[SANITIZED]).stderr
        assert path.read_text() == "mine"


def test_a_log_behind_standard_output_is_added_to(folder):
    (folder / "log").write_text("so far\n")
    with (folder / "log").open("a") as log:
        subprocess.run([PLAIN, "tally.ir", "--emit=ir", "-o", "/dev/stdout"], stdout=log, check=True)
    assert (folder / "log").read_text() == "so far\n" + fp8c("tally.ir", "--emit=ir").stdout


def test_quantize_keeps_a_file_that_appears_meanwhile(folder):
    """It has more to print than a pipe holds."""
    tensors.save(folder / "wide", {f"{i}.weight": Tensor.near("f32", [[1]]) for i in range(5000)})
    with subprocess.Popen([PLAIN, "quantize", "wide", "-o", "fp8.safetensors"], stdout=subprocess.PIPE) as quantize:
        quantize.stdout.readline()
        (folder / "fp8.safetensors").write_text("mine")
        quantize.stdout.read()
    assert (quantize.returncode, (folder / "fp8.safetensors").read_text()) == (1, "mine")


def test_quantize_leaves_nothing_when_memory_runs_out(folder):
    tensors.save(folder / "wide", {"a.weight": Tensor.near("f32", np.zeros((2000, 2000)))})
    before = os.listdir()
    done = attempt(
        "quantize", "wide", "-o", "fp8", preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_DATA, (10**7, 10**7))
    )
    assert done.returncode == 1 and "out of memory" in done.stderr
    assert os.listdir() == before
