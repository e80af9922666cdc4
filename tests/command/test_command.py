"""The command line: untidy input, refusals, and outputs that stay whole."""

import os
import resource
import shutil

import numpy as np
import pytest
import tensors
from harness import ROOT, SANITIZED, TARGETS, Model, attempt, fp8c, has_gpu
from tensors import Tensor

DOUBLE = "graph double(x: f32[M, 2]) {\n  y = x * 2\n  return y\n}\n"
X = {"x": Tensor.near("f32", [[1, 2]])}
ENTRY = {"dtype": "F32", "shape": [1, 2], "data_offsets": [0, 8]}


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "model.ir").write_text(DOUBLE)
    tensors.save(tmp_path / "in.safetensors", X)
    return tmp_path


def refusal(folder, *words, status=1, **options):
    done = attempt(*words, cwd=folder, **options)
    assert done.returncode == status, done.stderr
    return done.stderr


def evaluate(folder, *words):
    fp8c("eval", "model.ir", *words, "-o", "out", cwd=folder, program=[SANITIZED])
    return tensors.load(folder / "out")["y"].values.tolist()


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + DOUBLE,
        DOUBLE.replace("\n", "\r\n").replace("  ", "\t"),
        "# größe \u2014 “quoted”\n" + DOUBLE.rstrip(),
        "graph double(\n  x: float32[M, 2,],\n)\n{\n\n  y = maximum(x / .5, -inf,) + 0E-5 # comment\n  return y,\n\n}",
        "func twice(v, by = 2) {\n  return v * by, v\n}\ngraph g(x: F32[M, 2]) {\n  y, z = twice(v = x)\n  return y\n}",
        "func relu(v) = v * 2\n" + DOUBLE.replace("x * 2", "relu(x)"),
        DOUBLE.replace("x * 2", "x" + " + x - x" * 20_000 + " + x"),
        DOUBLE.replace("x * 2", "(" * 990 + "x * 2" + ")" * 990),
        DOUBLE.replace("[M, 2]", "[B * T, 2]"),
        "#" * 100_000 + "\n" + " " * 100_000 + DOUBLE,
        "func both(v) = v * 2, v,\n" + DOUBLE.replace("y = x * 2", "y, z, = both(x)"),
        DOUBLE.replace("x * 2", "when(b = x * 2, a = unknown(x), condition = false)"),
        "func _shares(v) = v * 2\nrule r: x * 3\r\n => x\n" + DOUBLE.replace("x * 2", "_shares(x)"),
    ],
    ids=lambda _: "source",
)
def test_untidy_source_gives_the_clean_result(text, folder):
    (folder / "model.ir").write_bytes(text.encode())
    assert evaluate(folder, "in.safetensors") == [[2, 4]]


@pytest.mark.parametrize(
    "source, cause",
    [
        (b"", "has no graph"),
        (b"\x7fELF\0\0", "binary"),
        (DOUBLE.encode("utf-16"), "UTF-16"),
        (DOUBLE.encode("utf-16-be"), "UTF-16"),
        (DOUBLE.replace(" * ", "\u00a0* ").encode(), "model.ir:2:8: error: unexpected U+00A0"),
        (DOUBLE.replace("x * 2", "ReLU(x)").encode(), "did you mean 'relu'"),
        (DOUBLE.replace("x * 2", "_shares(x, 1)").encode(), "unknown function '_shares'\n"),
        (DOUBLE.replace("x * 2", "when(given(z), x, -x)").encode(), "unknown name 'z'"),
        (DOUBLE.replace("x * 2", "when(same(type_of(x), f23), x, -x)").encode(), "expected a type"),
        (DOUBLE.replace("x * 2", "when(c = true, a = x, b = x)").encode(), "has no parameter 'c'"),
        (DOUBLE.replace("M, 2]", "M + 1, 2]").encode(), "a dimension, or a product"),
        (DOUBLE.replace("2])", "2], x: f32[])").encode(), "two inputs named 'x'"),
        (DOUBLE.replace("y", "__metadata__").encode(), "safetensors files reserve"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_source(source, cause, folder):
    (folder / "model.ir").write_bytes(source)
    assert cause in refusal(folder, "model.ir", "--emit=ir")


@pytest.mark.parametrize(
    "words, cause",
    [
        ("", "no model given"),
        ("model.ir", "no output given"),
        ("model.ir -o", "needs a value"),
        ("model.ir -o m.so -fno-simplfy", "did you mean 'simplify'"),
        ("model.ir -o m.so -fno-lower", "cannot be switched off"),
        ("model.ir -o m.so --targt=cpu", "did you mean '--target'"),
        ("model.ir -o m.so --target=cpu,sm_90", "cpu alone"),
        ("model.ir -o m.so -D Q=1", "no such dimension"),
        ("model.ir -o m.so -DM=-1", "from 0 to 2^31 - 1"),
        ("model.ir -o m.so -DM=2147483648", "from 0 to 2^31 - 1"),
        ("model.ir --emit=ir --recipe=fp4", "the recipes are: none, tensorwise"),
        ("model.ir --emit=ir --train=z", "'z' is not an input"),
        ("model.ir --emit=ir --keep-casts=z", "'z' is not an input"),
        ("model.ir --emit=ir --accumulate=x", "needs --train"),
        ("model.ir --emit=ir --train --recompute=some", "auto, weights or all"),
        ("eval model.ir in.safetensors -o out --state ./out", "are both"),
        ("model.ir --emit=asm", "--emit takes"),
        ("model.ir --emit=ir --graph other", "it has: double"),
        ("model.ir -o ./model.ir", "overwrite an input"),
        ("eval model.ir in.safetensors -o in.safetensors", "overwrite an input"),
        ("model.ir --rules=in.safetensors -o in.safetensors", "overwrite an input"),
        ("model.ir --report=m.h -o m.so", "the report and the header are both m.h"),
        ("model.ir -o --stats", "-o needs a value"),
        ("model.ir -o m.so --name=9-lives", "try v9_lives"),
        ("model.ir -o m.so --train x", "only after ="),
        ("eval model.ir in.safetensors -o out --state -", "needs a file"),
        ("run m.so in.safetensors -o out --target=cpu", "not an option of"),
    ],
)
def test_bad_usage(words, cause, folder):
    assert cause in refusal(folder, *words.split(), status=2, program=[SANITIZED])
    assert sorted(path.name for path in folder.iterdir()) == ["in.safetensors", "model.ir"]


def test_untidy_safetensors(folder):
    header = b'{"__metadata__":null,"i":{"dtype":"I8","shape":[1],"data_offsets":[0,1]},'
    header += b'"\\u0078":{"dtype":"F32","shape":[1,2],"data_offsets":[1,9]}}   '
    (folder / "odd").write_bytes(tensors.pack(header, b"\1" + X["x"].stored.tobytes()))
    assert evaluate(folder, "odd") == [[2, 4]]


def test_later_files_and_prefixes_win(folder):
    tensors.save(folder / "later", {"x": Tensor.near("f32", [[3, 3]]), "h.0.x": Tensor.near("f32", [[5, 5]])})
    assert evaluate(folder, "in.safetensors", "later") == [[6, 6]]
    assert evaluate(folder, "later", "in.safetensors", "--prefix", "h.0.") == [[10, 10]]
    assert evaluate(folder, "in.safetensors", "--prefix=h.1.") == [[2, 4]]
    notes = [attempt("eval", "model.ir", "later", f"--prefix=h.{i}.", "-o", "out", cwd=folder).stderr for i in (0, 1)]
    assert notes == ["", "fp8c: note: no input was found under --prefix=h.1.\n"]


def test_pipes_and_links_stay_what_they_are(folder):
    wanted = fp8c("model.ir", "--emit=ir", cwd=folder).stdout
    os.mkfifo(folder / "pipe")
    reader = os.open(folder / "pipe", os.O_RDONLY | os.O_NONBLOCK)
    (folder / "target").touch()
    (folder / "link").symlink_to("target")
    for output in "pipe", "link":
        fp8c("model.ir", "--emit=ir", "-o", output, cwd=folder)
    assert os.read(reader, 1000).decode() == (folder / "target").read_text() == wanted
    assert (folder / "pipe").is_fifo() and (folder / "link").is_symlink()


@pytest.mark.parametrize(
    "contents, cause",
    [
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (b"PK\3\4\0\0\x08\x08", "pickle"),
        (b"abc", "too short"),
        (tensors.pack({"x": ENTRY})[:20], "ends inside its header"),
        (tensors.pack({"x": ENTRY}, bytes(5)), "truncated"),
        (tensors.pack(b"[1]"), "not a JSON object"),
        (tensors.pack(b"{} junk"), "not a JSON object"),
        (tensors.pack({"x": ENTRY | {"shape": [-1, 2]}}, bytes(8)), "lacks a valid"),
        (tensors.pack({"x": ENTRY | {"shape": [2, 2]}}, bytes(8)), "has 8 bytes"),
        (tensors.pack({"x": ENTRY, "z": ENTRY}, bytes(8)), "overlap"),
        (tensors.pack({"x": ENTRY, "z": ENTRY}, bytes(8)).replace(b'"z"', b'"x"'), "two tensors named 'x'"),
        (tensors.pack({"x": ENTRY | {"dtype": "U32"}}, bytes(8)), "is U32[1, 2], but the model expects f32[M, 2]"),
        (tensors.pack({"x": ENTRY | {"shape": [2, 1]}}, bytes(8)), "is f32[2, 1], but the model expects f32[M, 2]"),
        (tensors.pack({"z": ENTRY}, bytes(8)), "the input 'x' is not in bad"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_safetensors(contents, cause, folder):
    (folder / "bad").write_bytes(contents)
    (folder / "out").write_text("earlier")
    assert cause in refusal(folder, "eval", "model.ir", "bad", "-o", "out", program=[SANITIZED])
    assert (folder / "out").read_text() == "earlier"


def test_failed_write_leaves_the_old_output(folder):
    tensors.save(folder / "in.safetensors", {"x": Tensor.near("f32", np.zeros((1000, 2)))})
    (folder / "out").write_text("earlier")

    def limit_file_size():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    assert "cannot write" in refusal(
        folder, "eval", "model.ir", "in.safetensors", "-o", "out", preexec_fn=limit_file_size
    )
    assert (folder / "out").read_text() == "earlier"
    assert sorted(path.name for path in folder.iterdir()) == ["in.safetensors", "model.ir", "out"]


@pytest.mark.parametrize("variable, remedy", [("CC", "set CC"), ("CXX", "set CXX")])
def test_missing_compiler(variable, remedy, folder):
    assert remedy in refusal(folder, "model.ir", "--target=cpu", "-o", "model.so", env={variable: "no-such-compiler"})
    assert not (folder / "model.so").exists()


def test_awkward_paths_and_a_wrapped_compiler(folder):
    source = shutil.copy(folder / "model.ir", folder / 'a "b" *\\.ir')
    flags = ["--target", "cpu", "-o", "my-model.v2.so", "--dump-kernels=some where/k"]
    fp8c(source, *flags, cwd=folder, env={"CC": "env cc"})
    fp8c("run", "my-model.v2.so", "in.safetensors", "-o", "out", cwd=folder)
    assert tensors.load(folder / "out")["y"].values.tolist() == [[2, 4]]
    assert "my_model_v2_forward" in (folder / "my-model.v2.h").read_text()
    assert [path.name for path in (folder / "some where/k").glob("*.cu")] == ["y_kernel.cu"]


def test_run_refuses_what_is_no_whole_model(folder):
    fp8c("model.ir", "--target=cpu", "-o", "model.so", cwd=folder)
    whole = (folder / "model.so").read_bytes()
    (folder / "half.so").write_bytes(whole[: len(whole) // 2])
    assert "truncated" in refusal(folder, "run", "half.so", "in.safetensors", "-o", "out")
    assert "not a compiled model" in refusal(folder, "run", "model.ir", "in.safetensors", "-o", "out")


@pytest.mark.skipif(has_gpu(), reason="a GPU is present")
def test_no_gpu_points_to_the_cpu_target(folder):
    fp8c("model.ir", "-o", "model.so", cwd=folder)
    assert "--target=cpu" in refusal(folder, "run", "model.so", "in.safetensors", "-o", "out")


def test_ptx_has_wide_loads_and_paired_casts():
    ptx = fp8c(ROOT / "examples/cast.ir", "-DK=4096", "--emit=ptx").stdout
    assert "ld.global.v4" in ptx
    assert "cvt.rn.satfinite.e4m3x2.f32" in ptx


@pytest.mark.parametrize("target", TARGETS)
def test_bench_lists_each_launch(target, folder):
    flags = ["--target=cpu"] if target == "cpu" else []
    fp8c(ROOT / "examples/delayed_cast.ir", "-DK=1000", *flags, "-o", folder / "model.so")
    rows = [line.split() for line in fp8c("bench", folder / "model.so", "-DM=100").stdout.splitlines()[2:]]
    assert [(row[1], row[4]) for row in rows] == [("0.00", "fill"), ("0.30", "kernel"), ("0.30", "the")]
    assert all(float(row[0]) > 0 for row in rows)


@pytest.mark.long(unless=lambda x: x == "64, 1, 16")
@pytest.mark.parametrize(
    "x, ids, routing",
    [("64, 1, 16", "64, 2", "expert"), ("4, 1, 16", "4, 2", "expert"), ("8, 8, 16", "4", "ends")],
)
def test_bench_tells_the_experts_from_a_fixed_number_of_tokens(x, ids, routing, folder):
    (folder / "model.ir").write_text(
        f"graph g(x: f32[{x}], ids: i32[{ids}], w: f32[4, 8, 16]) {{\n"
        f"  y = linear(x, w, {routing} = ids)\n  return y\n}}"
    )
    fp8c("model.ir", "--target=cpu", "-o", "model.so", cwd=folder)
    assert "ids for 4 experts" in fp8c("bench", folder / "model.so").stdout


@pytest.mark.parametrize("target", TARGETS)
def test_tuning_is_stored_and_built_in(target, folder):
    case = ROOT / "tests/reference/core/gemm_scalar_scales"
    Model(case / "model.ir", target, folder)
    for tokens in 16, 32, 16:
        fp8c("tune", folder / f"{target}.so", f"-DM={tokens}", "-o", folder / "choices")
    first, *lines = (folder / "choices").read_text().splitlines()
    assert [line[2:].split(", on ")[0] for line in lines] == [
        f"e4m3 x e4m3 -> bf16, mnk {m} 96 256, fast" for m in (16, 32)
    ]
    tokens = len(tensors.load(case / "in0.safetensors")["a"].stored)
    (folder / "choices").write_text(f"{first}\n2{lines[0][1:].replace('mnk 16', f'mnk {tokens}')}\n")
    flags = [f"--tuning={folder / 'choices'}"]
    assert f"mnk {tokens} 96 256" in fp8c(case / "model.ir", *flags, "--emit=c").stdout
    got = Model(case / "model.ir", target, folder, flags)(case / "in0.safetensors")
    tensors.assert_meets("y", got["y"], tensors.load(case / "want0.safetensors")["y"], {"db": 45})


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "not a tuning file"),
        ("fp8c tuning 2", "newer fp8c"),
        ('fp8c tuning 1\n1 "', "expected a"),
        ("fp8c tuning 1\n0 k", "from 1 to 9"),
    ],
)
def test_bad_tuning_file(text, cause, folder):
    (folder / "choices").write_text(text)
    assert cause in refusal(folder, "model.ir", "--tuning=choices", "--emit=c", program=[SANITIZED])
