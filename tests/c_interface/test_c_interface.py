"""model.h and model.so, from C."""

import os
import pathlib
import re
import subprocess

import pytest
import tensors
from harness import ROOT, RUN_UNDER, Model, fp8c, gpu_architecture

CASE = ROOT / "tests/reference/core/gemm_row_scales"


def build_and_run(folder, *command, under=(), arguments=()):
    subprocess.run([*command, "-I.", "-Wall", "-Wextra", "-Werror", "-o", "program"], cwd=folder, check=True)
    return subprocess.check_output([*under, "./program", *arguments], cwd=folder, text=True)


@pytest.mark.parametrize("compiler", ["cc -std=c99 -pedantic", "c++ -x c++"])
def test_two_models_and_every_refusal(compiler, tmp_path):
    for name, columns in ("narrow", 16), ("wide", 32):
        fp8c(ROOT / "examples/delayed_cast.ir", f"-DK={columns}", "--target=cpu", "-o", tmp_path / f"{name}.so")
    source = ROOT / "tests/c_interface/two_models.c"
    assert build_and_run(
        tmp_path, *compiler.split(), source, "-x", "none", "./narrow.so", "./wide.so"
    ).splitlines() == [
        "narrow: ok, amax 0x4000",
        "wide: ok, amax 0x4040",
        "no tokens: ok, amax 0x0000",
        "x is NULL",
        "x is not aligned to 16 bytes",
        "q overlaps x",
        "the workspace has 0 bytes, but these dimensions need 512",
        "M is -1; a dimension is between 0 and 2^31 - 1",
        "model is NULL",
        "model belongs to another library, that of graph delayed_cast",
        "fp8c_call.size is 16; set it to sizeof(fp8c_call)",
        "a later header: ok, amax 0x4000",
        "this call uses a field that is newer than the model; compile it again",
    ]


def test_prepare_does_its_work_once_and_cannot_be_forgotten(tmp_path):
    (tmp_path / "layer.ir").write_text("graph g(x: f32[M, 2], const w: f32[2]) {\n y = x * max(abs(w))\n return y\n}")
    fp8c("layer.ir", "--target=cpu", "-o", "layer.so", cwd=tmp_path)
    refusal, *results = build_and_run(tmp_path, "cc", ROOT / "tests/c_interface/prepare.c", "./layer.so").splitlines()
    assert "call prepare first" in refusal
    assert results == ["4 8", "4 8", "10 20", "10 20"]


def test_prepare_is_needed_even_if_it_has_no_work(tmp_path):
    (tmp_path / "layer.ir").write_text("graph g(x: f32[M, 2], const w: f32[2]) {\n y = x * w\n return y\n}")
    fp8c("layer.ir", "--target=cpu", "-o", "layer.so", cwd=tmp_path)
    refusal, result, *_ = build_and_run(tmp_path, "cc", ROOT / "tests/c_interface/prepare.c", "./layer.so").splitlines()
    assert "call prepare first" in refusal and result == "3 -8"


def test_a_program_refuses_a_library_with_other_tensors(tmp_path):
    def run_with(*flags):
        fp8c(ROOT / "examples/delayed_cast.ir", *flags, "--target=cpu", "-o", tmp_path / "cast.so")
        if not (tmp_path / "program").exists():
            build_and_run(tmp_path, "cc", "main.c", "./cast.so")
        return subprocess.check_output("./program", cwd=tmp_path, text=True)

    (tmp_path / "main.c").write_text(
        '#include <stdio.h>\n#include "cast.h"\nint main(void) {\n fp8c_model *model;\n'
        ' puts(cast_open(0, &model) || cast_sizes(1, NULL) ? cast_error() : "");\n}'
    )
    assert run_with("-DK=16") == run_with("-DK=16", "-O0") == "sizes is NULL\n"
    assert "other tensors than the program's header" in run_with("-DK=32")


def test_header_survives_awkward_names(tmp_path):
    fp8c(ROOT / "tests/numerics/graphs/names_and_aliases.ir", "--target=cpu", "-o", tmp_path / "2 names.so")
    for language in "c", "c++":
        subprocess.run(["cc", "-x", language, "-fsyntax-only", "2 names.h"], cwd=tmp_path, check=True)


def test_library_needs_only_libc_and_hides_the_runtime(tmp_path):
    fp8c(CASE / "model.ir", "--target=sm_90", "-o", tmp_path / "model.so")
    dynamic = subprocess.check_output(["readelf", "-d", tmp_path / "model.so"], text=True)
    needed = [line.split("[")[1] for line in dynamic.splitlines() if "NEEDED" in line]
    assert all(name.startswith(("libc.", "libdl.", "libpthread.", "ld-linux")) for name in needed)
    symbols = subprocess.check_output(["nm", "-D", "--defined-only", "-j", tmp_path / "model.so"], text=True)
    assert symbols.split() == ["fp8c_describe", "model_descriptor"]


def run_with_cuda(folder, source, library, *arguments):
    roots = [pathlib.Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")), ROOT / "build/cuda/nvidia/cu13"]
    root, runtime = next((root, found) for root in roots for found in root.glob("lib*/libcudart.so.13"))
    link = [library, "-isystem", root / "include", runtime, f"-Wl,-rpath,{runtime.parent}"]
    return build_and_run(folder, "cc", ROOT / source, *link, under=RUN_UNDER, arguments=arguments)


@pytest.mark.gpu
def test_training_step_replays_in_one_cuda_graph(tmp_path):
    flags = ["--graph=plain", "-DK=64", "-DN=32", "--train", "--recipe=delayed"]
    fp8c(ROOT / "examples/linear.ir", *flags, "-o", tmp_path / "layer.so")
    assert (
        "y 0x4380, w.grad 0x4405, history 4 0 0 0\n"
        "y 0x4300, w.grad 0x4385, history 2 4 0 0\n"
        "y 0x4380, w.grad 0x4405, history 8 2 4 0\n"
    ) in run_with_cuda(tmp_path, "tests/c_interface/replay_step.c", "./layer.so")


def many_calls(folder, mode):
    flags = ["--graph=plain", "-DK=128", "-DN=128", "--train", "--recipe=rowwise"]
    fp8c(ROOT / "examples/linear.ir", *flags, "-o", folder / "layer.so")
    output = run_with_cuda(folder, "tests/c_interface/many_calls.c", "./layer.so", mode)
    print(output)
    return {name: int(number) for name, number in re.findall(r"^(\w.*): (-?\d+)$", output, re.MULTILINE)}


@pytest.mark.gpu
def test_eight_threads_share_a_model(tmp_path):
    assert many_calls(tmp_path, "threads") == {"threads with the bits of a lone call": 8}


@pytest.mark.gpu
@pytest.mark.alone
def test_changing_token_counts_leave_memory_flat(tmp_path):
    growth = many_calls(tmp_path, "memory")
    assert growth["device growth"] == 0
    assert growth["host growth"] < 10_000 * 16, "that is one allocation a call"


@pytest.mark.gpu
def test_example_with_a_stream_and_a_cuda_graph(tmp_path):
    fp8c(ROOT / "examples/delayed_cast.ir", "-DK=4096", "-o", tmp_path / "delayed_cast.so")
    output = run_with_cuda(tmp_path, "examples/call_from_c.c", "./delayed_cast.so")
    assert "plain call: q[0] = 0x4c, amax = 0x4040\nCUDA graph: q[0] = 0xc0, amax = 0x3f80\n" in output


@pytest.mark.gpu
def test_another_gpus_model_compiles_on_opening(tmp_path, monkeypatch):
    monkeypatch.setenv("FP8C_CACHE", str(tmp_path / "cache"))
    model = Model(
        CASE / "model.ir", "gpu", tmp_path, ["--target=sm_120" if gpu_architecture() == 89 else "--target=sm_89"]
    )
    want = tensors.load(CASE / "want0.safetensors")["y"]
    for _ in "cold", "cached":
        tensors.assert_meets("y", model(CASE / "in0.safetensors")["y"], want, {"db": 45})
        assert list((tmp_path / "cache").iterdir())
