"""What users wrote or stored with the first release, against today's compiler."""

import os
import shutil
import subprocess
import sys

import numpy as np
import pytest
import tensors
from harness import PLAIN, ROOT, Model, attempt, fp8c
from tensors import Tensor

KEPT = ROOT / "tests/compatibility"


@pytest.fixture(scope="module")
def library(tmp_path_factory):
    path = tmp_path_factory.mktemp("compatibility") / "layer.so"
    fp8c(KEPT / "layer.ir", "--train", "--stats", "--target=cpu", "-o", path)
    return path


@pytest.mark.parametrize("header", ["kept", "new"])
def test_c_program(header, library, tmp_path):
    for path in KEPT / "program.c", (KEPT if header == "kept" else library.parent) / "layer.h":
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


def test_python_program(library, tmp_path):
    settings = {"PYTHONPATH": str(ROOT / "frontend/python"), "FP8C": str(PLAIN), "FP8C_CACHE": str(tmp_path)}
    subprocess.run([sys.executable, KEPT / "program.py", library], env=os.environ | settings, check=True)


@pytest.mark.parametrize("target", ["eval", "cpu"])
def test_state_file(target, tmp_path):
    state = shutil.copy(KEPT / "state.safetensors", tmp_path)
    inputs = {name: Tensor.near("f32", np.ones((2, 2))) for name in ("x", "w", "y.grad")}
    Model(KEPT / "layer.ir", target, tmp_path, ["--train"])(
        inputs | {"gain": Tensor.near("f32", [1, 1])}, "--state", state
    )
    histories = tensors.load(tmp_path / "state.safetensors")
    assert [history.values[:3].tolist() for history in histories.values()] == [[1, 2, 0]] * 3


def test_a_model_from_a_newer_release_is_refused(tmp_path):
    (tmp_path / "newer.c").write_text(
        "static const struct { unsigned long size; int abi_version; } descriptor = {16, 2};\n"
        "const void *fp8c_describe(void) { return &descriptor; }\n"
    )
    subprocess.run(["cc", "-shared", "-fPIC", "newer.c", "-o", "newer.so"], cwd=tmp_path, check=True)
    assert "compiled by a newer fp8c" in attempt("bench", "newer.so", cwd=tmp_path).stderr
