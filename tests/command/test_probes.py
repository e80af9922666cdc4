"""--stats, --check-finite and --profile."""

import re
import subprocess

import numpy as np
import pytest
import tensors
from harness import GPU, ROOT, Model, attempt, fp8c, output_gradients, random_inputs
from tensors import Tensor

EVERYWHERE = ["eval", "cpu", GPU]
BLOCK = """graph block(x: bf16[M, 200], w1: bf16[136, 200], w2: bf16[72, 136]) {
  h = rms_norm(x)
  y = linear(gelu(linear(h, w1)), w2)
  return y
}"""


def build(text, target, folder, *flags):
    (folder / "model.ir").write_text(text)
    return Model(folder / "model.ir", target, folder, flags)


def run(model, inputs, *flags):
    path = tensors.save(model.folder / "in.safetensors", inputs)
    return attempt(*model.command, path, *flags, "-o", model.folder / "out.safetensors", program=model.program)


def casts(model, inputs, *flags):
    """Each cast's amax, scale, and percentages saturated and flushed."""
    done = run(model, inputs, *flags)
    assert done.returncode == 0, done.stderr
    rows = [line.replace("%", "").split() for line in done.stdout.splitlines() if "%" in line]
    return {row[6]: [float(number) for number in row[:4]] for row in rows}


@pytest.mark.parametrize("target", EVERYWHERE)
def test_each_type_counts_from_its_own_limits(target, tmp_path):
    # The first values that saturate, and the last that flush.
    limits = {"e4m3": (464.00003, 2**-10), "e5m2": (61440, 2**-17), "e4m3fnuz": (248, 2**-11)}
    limits["e5m2fnuz"] = 61440, 2**-18
    lines = "".join(f"  q_{name} = cast(x * 2, {name})\n" for name in limits)
    text = f"graph g(x: f32[M, 5]) {{\n{lines}  return {', '.join('q_' + name for name in limits)}\n}}"
    edges = np.float32([*limits.values()]).ravel()
    scaled = np.concatenate([edges, -np.nextafter(edges, 0), np.nextafter(edges, np.inf), [0]], dtype=np.float32)
    got = casts(build(text, target, tmp_path, "--stats"), {"x": Tensor.near("f32", scaled.reshape(5, 5) / 2)})
    for name, (large, small) in limits.items():
        shares = np.mean(abs(scaled) >= np.float32(large)), np.mean((scaled != 0) & (abs(scaled) <= small))
        assert got[f"q_{name}"] == pytest.approx([30720, 2, 100 * shares[0], 100 * shares[1]]), name


@pytest.mark.long(unless=lambda recipe: recipe in ("delayed", "blockwise"))
@pytest.mark.parametrize("target", ["cpu", GPU])
@pytest.mark.parametrize("recipe", ["tensorwise", "delayed", "rowwise", "blockwise"])
def test_probes_change_no_bit_and_count_as_the_interpreter_does(recipe, target, tmp_path):
    flags = "--train", f"--recipe={recipe}"
    inputs = random_inputs(BLOCK, {"M": 133})
    inputs["w1"] = Tensor.near("bf16", inputs["w1"].values ** 5)
    inputs |= output_gradients(build(BLOCK, "eval", tmp_path)(inputs))
    want = build(BLOCK, target, tmp_path, *flags)(inputs)
    counted = casts(build(BLOCK, target, tmp_path, *flags, "--stats", "--check-finite"), inputs)
    for name, tensor in tensors.load(tmp_path / "out.safetensors").items():
        tensors.assert_meets(name, tensor, want[name], {"same": 1})
    interpreted = casts(build(BLOCK, "eval", tmp_path, *flags, "--stats"), inputs)
    assert interpreted["w1.codes"][3] > 1
    for name in "w1.codes", "w2.codes", "y.grad.codes":
        rows = [[row for key, row in table.items() if key.startswith(name)] for table in (counted, interpreted)]
        assert sorted(rows[0]) == sorted(rows[1]) != []


@pytest.mark.parametrize("target", ["cpu", GPU])
def test_probes_follow_rows_to_their_experts(target, tmp_path):
    text = """graph mixture(x: f32[M, 16], ids: i32[M], w: f32[3, 16, 16], v: f32[3, 16, 16]) {
  hidden = sqrt(abs(linear(x, w, expert = ids)) - x + 9)
  y = linear(hidden, v, expert = ids)
  return y
}"""
    inputs = random_inputs(text, {"M": 40}) | {"ids": Tensor.near("i32", np.arange(40) % 3)}
    inputs["w"] = Tensor.near("f32", inputs["w"].values ** 5)
    interpreted = casts(build(text, "eval", tmp_path, "--recipe=rowwise", "--stats"), inputs)
    model = build(text, target, tmp_path, "--recipe=rowwise", "--stats", "--check-finite")
    counted = casts(model, inputs)
    assert counted["w.codes"] == interpreted["w.codes"] and counted["w.codes"][3] > 0
    inputs["w"].stored[:], inputs["x"].stored[7, 2] = 0, 10
    assert re.search(r"the first NaN is hidden\S*\[.*, 2\].* made by sqrt", run(model, inputs).stderr)


def test_stats_add_no_launch_and_no_traffic():
    words = ROOT / "examples/ffn.ir", "-DD=4096", "-DH=14336", "--train", "--recipe=rowwise", "--emit=plan"
    assert fp8c(*words, "--stats").stdout == fp8c(*words).stdout


@pytest.mark.parametrize("target", EVERYWHERE)
def test_an_outlier_flushes_its_neighbours(target, tmp_path):
    inputs = random_inputs(BLOCK, {"M": 40})
    inputs["w2"].stored[3, 5] = Tensor.near("bf16", [1e6]).stored[0]
    flushed = {
        recipe: casts(build(BLOCK, target, tmp_path, f"--recipe={recipe}", "--stats"), inputs)["w2.codes"][3]
        for recipe in ("tensorwise", "rowwise")
    }
    assert flushed["tensorwise"] > 90 and flushed["rowwise"] < 2


@pytest.mark.parametrize("target", EVERYWHERE)
def test_a_stale_scale_saturates(target, tmp_path):
    model, inputs = build(BLOCK, target, tmp_path, "--recipe=delayed", "--stats"), random_inputs(BLOCK, {"M": 40})
    state = f"--state={tmp_path / 'state'}"
    assert casts(model, inputs, state)["w1.codes"][2] == 0
    inputs["w1"] = Tensor.near("bf16", inputs["w1"].values * 8)
    amax, scale, saturated, _ = casts(model, inputs, state)["w1.codes"]
    assert amax * scale == pytest.approx(8 * 448, rel=0.01) and saturated > 50
    assert casts(model, inputs, state)["w1.codes"][2] == 0


FRAGILE = """graph fragile(x: f16[B, T, 24], w: f16[24, 24]) {
  product = linear(x, w)
  root = sqrt(x)
  masked = softmax(select(x < 2, x, -inf))
  total = sum(x, axis = [0, 1])
  y = root + masked + product * 0
  return y, total
}"""
FAULTS = {
    "none": ("x", (0, 0, 0), 3, None),
    "input": ("x", (1, 2, 3), np.nan, r":1:15: error: in forward, the first NaN is x\[1, 2, 3\], an input$"),
    "kernel": ("x", (2, 16, 23), -1, r":3:10: error: in forward, the first NaN is root\[2, 16, 23\], made by sqrt$"),
    "backward": ("x", (1, 0, 9), 0, r":3:10: error: in backward, the first infinity is \S+\[1, 0, 9\], made by div$"),
    "gemm": ("w", 5, 6e4, r":2:13: error: in forward, the first infinity is .*, made by matmul\n.*:6:.* NaN .* mul$"),
    "sum": ("x", (..., 7), 2e3, r":5:11: error: in forward, the first infinity is total\[7\], made by sum"),
    "gradient": ("y.grad", (0, 1, 2), np.inf, r"in backward, the first infinity is y.grad\[0, 1, 2\], an input"),
}


@pytest.mark.parametrize("target", ["eval", "sanitized", GPU])
def test_check_finite_names_the_first_fault(target, tmp_path):
    model = build(FRAGILE, target, tmp_path, "--train", "--check-finite")
    for name, index, value, message in FAULTS.values():
        shapes = {"x": (3, 17, 24), "w": (24, 24), "y.grad": (3, 17, 24), "total.grad": (24,)}
        inputs = {key: Tensor.near("f16", np.full(shape, 0.5)) for key, shape in shapes.items()}
        inputs[name].stored[index] = value
        (tmp_path / "out.safetensors").unlink(missing_ok=True)
        done = run(model, inputs)
        assert (done.returncode, (tmp_path / "out.safetensors").exists()) == ((1, False) if message else (0, True))
        assert re.search(message or "^$", done.stderr), done.stderr


@pytest.mark.parametrize("target", EVERYWHERE)
def test_each_side_of_a_concat_is_checked_only_where_it_has_elements(target, tmp_path):
    text = """graph pairs(x: f32[M, 8, 2]) {
  even, odd = split(x, [1, 1])
  inverse = 1 / odd
  y = concat(inverse, log(even), axis = -1)
  return y
}"""
    model = build(text, target, tmp_path, "--check-finite")
    x = np.ones((3, 8, 2))
    assert run(model, {"x": Tensor.near("f32", x)}).returncode == 0
    x[2, 5, 1] = 0
    assert re.search(r"inverse.*\[2, 5, 0\]", run(model, {"x": Tensor.near("f32", x)}).stderr)


@pytest.mark.parametrize("target", EVERYWHERE)
def test_a_mask_is_no_fault_and_hides_none(target, tmp_path):
    text = """graph masked(x: f16[M, 16], w: f16[16, 16], keep: f16[16]) {
  scores = softmax(minimum(matmul(x, w) + cast(select(keep > 0, 0, -inf), f16), 30))
  scaled = x * max(select(keep > 0, x, -inf))
  return scores, scaled
}"""
    model = build(text, target, tmp_path, "--check-finite")
    values = {"x": np.ones((2, 16)), "w": np.eye(16), "keep": np.arange(16) % 2}
    assert run(model, {name: Tensor.near("f16", value) for name, value in values.items()}).returncode == 0
    values["x"][1, 3] = 300
    done = run(model, {name: Tensor.near("f16", value) for name, value in values.items()})
    assert "the first infinity is scaled[1, 3], made by mul" in done.stderr


@pytest.mark.parametrize("target", EVERYWHERE)
def test_only_a_clamp_to_the_types_limits_counts_as_saturating(target, tmp_path):
    text = "graph g(x: f32[4]) {\n a = cast(relu(x), e4m3)\n b = cast(clamp(x, -448, 448), e4m3)\n return a, b\n}"
    got = casts(build(text, target, tmp_path, "--stats"), {"x": Tensor.near("f32", [-1000, -1e-5, 1, 2])})
    assert got == {"a": [2, 1, 0, 0], "b": [1000, 1, 25, 25]}


def test_profile_marks_each_launch_and_line(tmp_path):
    (tmp_path / "nvtx.c").write_text(
        '#include <stdio.h>\nint nvtxRangePushA(const char *name) { return printf("<%s>", name); }\n'
        'int nvtxRangePop(void) { return printf("</>"); }\n'
    )
    subprocess.run(["cc", "-shared", "-fPIC", "nvtx.c", "-o", "libnvtx3interop.so.1"], cwd=tmp_path, check=True)
    source = tmp_path / 'odd "name".ir'
    source.write_text("graph layer(x: f32[4, 8]) {\n  e = exp(x)\n  y = matmul(e, transpose(e * 2))\n  return y\n}")
    model = Model(source, "cpu", tmp_path, ["--profile"])
    inputs = tensors.save(tmp_path / "in", random_inputs(source.read_text(), {}))
    ranges = fp8c(*model.command, inputs, "-o", tmp_path / "out", env={"LD_LIBRARY_PATH": str(tmp_path)}).stdout
    assert re.fullmatch(r"<layer><e, \S+></><y></></>", ranges)
    ptx = fp8c(source, "--profile", "--emit=ptx").stdout
    number = re.search(r"\.file\s+(\d+) .*odd", ptx)[1]
    assert re.search(rf"\.loc\s+{number} 2 ", ptx)
    assert ".loc" not in fp8c(source, "--emit=ptx").stdout
