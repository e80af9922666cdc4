"""fp8c.compile and fp8c.load, and the cache behind them."""

import functools
import os
import pathlib
import pickle
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import harness
import pytest
import torch
from harness import ROOT
from networks import assert_same, least_decibels
from torch.nn import functional as F

import fp8c
from fp8c import compiler

FFN, SIZES = ROOT / "examples/ffn.ir", {"D": 32, "H": 48}


def ffn_inputs(device="cpu", tokens=20):
    shapes = {"x": (tokens, 32), "norm": (32,), "w1": (48, 32), "w3": (48, 32), "w2": (32, 48)}
    return {name: torch.randn(shape, device=device).bfloat16().requires_grad_() for name, shape in shapes.items()}


def eager_ffn(x, norm, w1, w3, w2):
    h = F.rms_norm(x, (32,), norm, 1e-5)
    return x + F.linear(F.silu(F.linear(h, w1)) * F.linear(h, w3), w2)


def results(layer, inputs):
    y = layer(**inputs)
    return y, *torch.autograd.grad(y, list(inputs.values()), inputs["x"])


def write(folder, text):
    (folder / "model.ir").write_text(text)
    return folder / "model.ir"


def test_compile_and_load_agree_with_eager(device, tmp_path):
    inputs, target = ffn_inputs(device), ["--target=cpu"] * (device == "cpu")
    layer = fp8c.compile(FFN, sizes=SIZES, recipe="rowwise", device=device)
    got = results(layer, inputs)
    assert 18 < least_decibels(got, results(eager_ffn, inputs)) < 40
    harness.fp8c(FFN, "-DD=32", "-DH=48", "--train", "--recipe=rowwise", *target, "-o", tmp_path / "ffn.so")
    loaded = pickle.loads(pickle.dumps(fp8c.load(tmp_path / "ffn.so")))
    assert_same(results(loaded, inputs), got)
    for each in layer, loaded:
        assert_same(results(torch.compile(each, fullgraph=True, dynamic=True), inputs), got)


@pytest.mark.gpu
def test_it_runs_on_the_current_stream():
    layer, inputs = fp8c.compile(FFN, sizes=SIZES, recipe="rowwise"), ffn_inputs("cuda")
    wanted, late = layer(**inputs), torch.zeros_like(inputs["x"]).requires_grad_()
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        torch.cuda._sleep(10**8)
        late.data.copy_(inputs["x"])
        assert_same(layer(**inputs | {"x": late}), wanted)


def test_saved_values_survive_being_moved():
    layer, inputs = fp8c.compile(FFN, sizes=SIZES, recipe="rowwise", device="cpu"), ffn_inputs()
    wanted = results(layer, inputs)
    for shift in range(0, 256, 64):

        def moved(tensor, shift=shift):
            return torch.cat([tensor.new_zeros(shift), tensor.flatten()])[shift:].view_as(tensor)

        with torch.autograd.graph.saved_tensors_hooks(torch.clone, moved):
            assert_same(results(layer, inputs), wanted)


def test_fp8_outputs_and_several_dimensions(device):
    layer = fp8c.compile(ROOT / "examples/layer_norm_cast.ir", sizes={"K": 64}, train=False, device=device)
    x = torch.randn(3, 5, 64, device=device).bfloat16()
    q, amax = layer(x, scale=torch.tensor(2.0, device=device))
    y = F.layer_norm(x, (64,))
    assert_same((q.float(), amax), ((y.float() * 2).to(torch.float8_e4m3fn).float(), y.abs().max()))


def test_without_training_each_call_updates_state(tmp_path):
    source = write(tmp_path, "graph g(x: f32[2], state total: f32[2]) {\n update(total, total + x)\n}")
    layer = fp8c.compile(source, train=False, device="cpu")
    for each in layer, torch.compile(layer, backend="aot_eager"):
        each(torch.ones(2))
    assert fp8c.state_dict(layer)["total"].tolist() == [2, 2]


@pytest.mark.parametrize(
    "change, error, text",
    [
        ({"w1": torch.zeros(48, 32)}, TypeError, "w1 must be torch.bfloat16, not torch.float32"),
        ({"w2": torch.zeros(48, 32).bfloat16()}, ValueError, r"w2 must be \[32, 48\], not \[48, 32\]"),
        ({"x": torch.zeros(32).bfloat16()}, ValueError, r"x must be \[M, 32\], not \[32\]"),
        ({"norm": torch.zeros(32, device="meta").bfloat16()}, ValueError, "norm is on meta"),
        ({"w3": None}, TypeError, "w3 must be a tensor"),
        ({"w4": torch.zeros(1)}, TypeError, "unknown or repeated input, w4"),
    ],
)
def test_refusals_name_the_argument(change, error, text):
    layer = fp8c.compile(FFN, sizes=SIZES, recipe="rowwise", device="cpu")
    with pytest.raises(error, match=text):
        layer(**ffn_inputs() | {name: x.requires_grad_() if x is not None else x for name, x in change.items()})


def test_a_missing_gradient_is_an_error_not_a_zero(tmp_path):
    layer = fp8c.compile(write(tmp_path, "graph g(x: f32[2]) {\n y = x * x\n return y\n}"), train=False, device="cpu")
    with pytest.raises(ValueError, match="x requires a gradient"):
        layer(torch.ones(2, requires_grad=True))


def test_bad_files(tmp_path):
    with pytest.raises(fp8c.CompileError, match=r"model\.ir:2:6: error"):
        fp8c.compile(write(tmp_path, "graph g(x: f32[2]) {\n y = nothing(x)\n return y\n}"), device="cpu")
    (tmp_path / "model.ir").write_text("graph g(x: f32[2]) {\n return x\n}", "utf-16")
    with pytest.raises(fp8c.CompileError, match=r"model\.ir is UTF-16"):
        fp8c.compile(tmp_path / "model.ir", device="cpu")
    harness.fp8c(ROOT / "examples/cast.ir", "-DK=8", "--target=sm_90", "-o", tmp_path / "model.so")
    (tmp_path / "model.so").write_bytes((tmp_path / "model.so").read_bytes()[:-4096])
    with pytest.raises(ValueError, match=r"model\.so is not a whole model"):
        fp8c.load(tmp_path / "model.so")


def test_load_sees_a_file_that_was_compiled_again(tmp_path):
    for factor in 2, 3:
        source = write(tmp_path, f"graph g(x: f32[1]) {{\n y = x * {factor}\n return y\n}}")
        harness.fp8c(source, "--target=cpu", "-o", tmp_path / "model.so")
        assert fp8c.load(tmp_path / "model.so")(torch.ones(1)).item() == factor


def test_threads_share_one_private_cache(monkeypatch):
    make = tempfile.TemporaryDirectory
    monkeypatch.setattr(tempfile, "TemporaryDirectory", lambda **options: time.sleep(0.1) or make(**options))
    monkeypatch.setattr(compiler, "_private_folder", functools.cache(compiler._private_folder.__wrapped__))
    monkeypatch.setenv("FP8C_CACHE", "")
    with ThreadPoolExecutor(3) as pool:
        paths = [pathlib.Path(path) for path in pool.map(compiler.store, [b"a", b"b", b"c"])]
    assert [path.read_bytes() for path in paths] == [b"a", b"b", b"c"]


def test_processes_share_one_compilation_and_mend_a_damaged_cache(tmp_path):
    counting = tmp_path / "counting"
    counting.write_text(f'#!/bin/sh\n[ "$1" = describe ] || echo >> {tmp_path}/runs\nexec {harness.PLAIN} "$@"\n')
    counting.chmod(0o755)
    source = write(tmp_path, "graph g(x: f32[1]) {\n y = x * 2\n return y\n}")
    script = f"""
import os, pathlib, torch, fp8c
def ranks(count):
    for _ in range(count):
        if not os.fork():
            os._exit(fp8c.compile({str(source)!r}, train=False, device="cpu")(torch.ones(1)).item() != 2)
    assert not any(os.wait()[1] for _ in range(count))
    return len(pathlib.Path("runs").read_text())
assert ranks(4) == 1 and ranks(1) == 1
(library,) = pathlib.Path("cache/models").glob("*.so")
library.write_bytes(library.read_bytes()[:5000])
assert ranks(2) == 2
os.environ["FP8C_CACHE"] = "/dev/null/nowhere"
assert ranks(1) == 3
"""
    python_path = str(pathlib.Path(fp8c.__file__).parents[1])
    env = os.environ | {
        "FP8C": str(counting),
        "FP8C_CACHE": "cache",
        "PYTHONPATH": python_path,
        "TMPDIR": str(tmp_path),
    }
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=env, check=True)
