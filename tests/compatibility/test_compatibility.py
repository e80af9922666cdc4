"""What users wrote or stored with the first release, against today's compiler."""

import os
import pathlib
import platform
import runpy
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensors
from harness import PLAIN, ROOT, Model, attempt, fp8c
from tensors import Tensor

KEPT = ROOT / "tests/compatibility"
ONES = {name: Tensor.near("f32", np.ones((2, 2))) for name in ("x", "w", "y.grad")} | {
    "gain": Tensor.near("f32", [1, 1])
}


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Each holds a layer.so and its header."""
    new = tmp_path_factory.mktemp("compatibility")
    fp8c(KEPT / "layer.ir", "--train", "--stats", "--target=cpu", "-o", new / "layer.so")
    return {"kept": KEPT, "new": new}


@pytest.fixture(params=["kept", "new"])
def library(request, folders):
    if request.param == "kept" and platform.machine() != "x86_64":
        pytest.skip("the kept library is for x86-64")
    return folders[request.param] / "layer.so"


def run_python(*words):
    settings = {"PYTHONPATH": str(ROOT / "frontend/python"), "FP8C": str(PLAIN)}
    subprocess.run([sys.executable, *words], env=os.environ | settings, check=True)


@pytest.mark.parametrize("header", ["kept", "new"])
def test_c_program(header, library, folders, tmp_path):
    for path in KEPT / "program.c", folders[header] / "layer.h":
        shutil.copy(path, tmp_path)
    subprocess.run(["cc", "-Wall", "-Werror", "program.c", library, "-o", "program"], cwd=tmp_path, check=True)
    assert subprocess.check_output(tmp_path / "program", text=True).splitlines() == [
        "layer on cpu, entries 7, M",
        "x: role 0, type 0, entries 6, rank 2, first axis 1 1",
        "w: role 0, type 0, entries 6, rank 2, first axis 2 0",
        "gain: role 0, type 0, entries 7, rank 1, first axis 2 0",
        "w.input_amax: role 5, type 0, entries 6, rank 1, first axis 16 0",
        "w.amax: role 5, type 0, entries 6, rank 1, first axis 16 0",
        "y.grad: role 2, type 0, entries 4, rank 2, first axis 1 1",
        "w.grad_amax: role 5, type 0, entries 6, rank 1, first axis 16 0",
        "y: role 1, type 0, entries 2, rank 2, first axis 1 1",
        "x.grad: role 3, type 0, entries 4, rank 2, first axis 1 1",
        "w.grad: role 3, type 0, entries 4, rank 2, first axis 2 0",
        "y 5 20, x.grad 5 10, w.grad 1 2",
        "histories 2 8 1",
        "last cast: line 2, entry 2, amax 1",
    ]


@pytest.mark.long(unless=lambda library: library == "kept")
def test_python_program(library):
    run_python(KEPT / "program.py", library)


def test_pickles():
    runpy.run_path(str(KEPT / "unpickle.py"))


def test_the_command_runs_a_library(library, tmp_path):
    state = shutil.copy(KEPT / "state.safetensors", tmp_path)
    fp8c("run", library, tensors.save(tmp_path / "in", ONES), "--state", state, "-o", tmp_path / "out")
    results = tensors.load(tmp_path / "out")
    assert sorted(results) == ["w.grad", "x.grad", "y"]
    for result in results.values():
        np.testing.assert_allclose(result.values, 2, rtol=1e-6)
    assert "the whole" in fp8c("bench", library, "-DM=2").stdout


def test_tuning_file(library, tmp_path):
    kept = (KEPT / "layer.tuning").read_text().splitlines()[1:]
    host_code = fp8c(
        KEPT / "layer.ir", "--train", "--target=cpu", f"--tuning={KEPT / 'layer.tuning'}", "--emit=c"
    ).stdout
    for line in kept:
        assert f'{{"{line[2:]}", {line[0]}}}' in host_code
    # Tuning again finds the same GEMMs under the same names. It adds a line only for one that now has an epilogue.
    again = shutil.copy(KEPT / "layer.tuning", tmp_path)
    fp8c("tune", library, "-DM=2", "-o", again)
    keys = [line[2:].replace(", with an epilogue", "") for line in pathlib.Path(again).read_text().splitlines()[1:]]
    assert keys[: len(kept)] == [line[2:] for line in kept] and len(set(keys)) == len(kept)


@pytest.mark.parametrize("target", ["eval", "cpu"])
def test_state_file(target, tmp_path):
    state = shutil.copy(KEPT / "state.safetensors", tmp_path)
    Model(KEPT / "layer.ir", target, tmp_path, ["--train"])(ONES, "--state", state)
    histories = tensors.load(tmp_path / "state.safetensors")
    assert [history.values[:3].tolist() for history in histories.values()] == [[1, 2, 0]] * 3


def test_a_model_from_a_newer_release_is_refused(tmp_path):
    (tmp_path / "newer.c").write_text(
        "static const struct { unsigned long size; int abi_version; } descriptor = {16, 2};\n"
        "const void *fp8c_describe(void) { return &descriptor; }\n"
    )
    subprocess.run(["cc", "-shared", "-fPIC", "newer.c", "-o", "newer.so"], cwd=tmp_path, check=True)
    assert "compiled by a newer fp8c" in attempt("bench", "newer.so", cwd=tmp_path).stderr
