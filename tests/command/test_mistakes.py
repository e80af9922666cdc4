"""A harmless mistake gets a note or a warning, and the command still succeeds. Sound input gets neither."""

import json
import os
import subprocess

import pytest
import tensors
from harness import ROOT, SANITIZED, attempt, fp8c, random_inputs

WIDE = "graph wide(x: bf16[M, 32], w: bf16[16, 32]) {\n  y = linear(x, w)\n  return y\n}\n"
SERVED = """func apply(x, w, s, how) = linear(x, w, weight_scale = s, recipe = how)
graph served(x: bf16[M, 32], w: e4m3[16, 32], s: f32[]) {
  y = apply(x, w, s, rowwise)
  return y
}"""
EXPERTS = """graph experts(x: bf16[M, 1, 128], ids: i32[M, 2], w: bf16[4, 128, 128], b: bf16[4, 128]) {
  y = linear(x, w, b, expert = ids)
  return y
}"""
GEMM = "bf16 x bf16 -> bf16, mnk 4 16 32, on cpu"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "wide.ir").write_text(WIDE)
    (tmp_path / "served.ir").write_text(SERVED)
    (tmp_path / "experts.ir").write_text(EXPERTS)
    (tmp_path / "choices").write_text(f"fp8c tuning 1\n3 {GEMM}\n")
    tensors.save(tmp_path / "in", random_inputs(WIDE, {"M": 2}))
    tensors.save(tmp_path / "other", {"z": tensors.Tensor.near("f32", [1])})
    return tmp_path


def said(words):
    return fp8c(*words.split(), program=[SANITIZED]).stderr


@pytest.mark.parametrize(
    "words, note",
    [
        ("wide.ir --emit=ir --recipe=rowwise --recompute=auto", "--recompute has no effect: it needs --train"),
        ("eval wide.ir in -o out --recompute=all", "--recompute has no effect"),
        ("wide.ir --emit=ir --train --recompute=all", "--recompute has no effect: the graph has no FP8"),
        ("wide.ir --emit=ir --train --keep-casts=w", "--keep-casts=w has no effect"),
        ("experts.ir --emit=ir --train --recipe=rowwise --keep-casts=w,b", "--keep-casts=b has no effect"),
        ("experts.ir --emit=ir --target=sm_90 -fno-generate-gemm", "-fno-generate-gemm does not move experts' GEMMs"),
        ("served.ir --emit=ir --recipe=delayed", "--recipe has no effect"),
        ("wide.ir --emit=plan --name=net", "--name has no effect"),
        ("wide.ir --emit=plan --tuning=choices", "--tuning has no effect: only a library"),
        ("wide.ir --emit=c --tuning=choices --target=sm_90", "--tuning has no effect: the file has no choice"),
        ("wide.ir --emit=c --tuning=choices --target=cpu -DM=64", "--tuning has no effect: the file has no choice"),
        ("wide.ir --emit=cuda --verbose", "--verbose has no effect"),
        ("wide.ir --emit=plan --stats", "--stats has no effect: the graph has no cast"),
        ("eval wide.ir in -o out --stats", "--stats has no effect"),
        ("wide.ir --emit=ir --check-finite", "--check-finite has no effect"),
        ("wide.ir --emit=plan --profile", "--profile has no effect"),
        ("wide.ir --emit=plan --target=sm_89 -fgenerate-gemm", "-fgenerate-gemm has no effect"),
        ("wide.ir --emit=ir --recipe=none --recipe=rowwise", "--recipe is given twice; 'rowwise' replaces 'none'"),
        ("wide.ir --emit=ir -DM=1 -DM=2", "-D M=2 replaces -D M=1"),
        ("wide.ir --emit=ir -fsimplify -fno-simplify", "-fno-simplify replaces -fsimplify"),
        ("eval wide.ir in -o out --state=state", "--state has no effect: the model has no state"),
        ("eval wide.ir in other -o out", "no input is taken from other"),
    ],
)
def test_an_option_that_does_nothing(words, note):
    assert f"fp8c: note: {note}" in said(words)


@pytest.mark.parametrize(
    "words",
    [
        "wide.ir --emit=plan --recipe=rowwise --train --recompute=all --stats --check-finite --emit=plan",
        "wide.ir --emit=c --name=net --tuning=choices --target=cpu --profile -fgenerate-gemm -DM=4 -DM=4",
        "served.ir --emit=ir",
        "wide.ir --emit=ir --train --recipe=rowwise --keep-casts=w",
        "experts.ir --emit=ir --target=sm_90 --train --recipe=blockwise --keep-casts=w",
        "experts.ir --emit=ir --target=sm_90 --train --recompute=all",
        "eval wide.ir in -o out --prefix=",
    ],
)
def test_options_that_work_get_no_note(words):
    assert not said(words)


def test_experts_without_tensor_cores_get_one_note():
    [note] = said("experts.ir --emit=ir --recipe=blockwise --target=sm_89").splitlines()
    assert "tensor cores only on sm_90" in note


def test_indices_have_no_gradient():
    assert "'ids' is i32" in attempt("experts.ir", "--emit=ir", "--train=ids").stderr


@pytest.mark.parametrize("route", ["route(ids, 4, name = mine)", "route_by_ends(ids, 8, mine)"])
def test_a_routes_name_is_a_dimension(route, folder):
    (folder / "rows.ir").write_text(
        f"graph g(x: f32[8, 2], ids: i32[8]) {{\n  order = {route}\n"
        "  y = scatter_rows(order, reshape(gather_rows(order, x), [mine, 2]))\n  return y\n}"
    )
    assert not said("rows.ir --emit=ir")


def test_a_misspelt_recipe_is_found_through_a_func(folder):
    (folder / "served.ir").write_text(SERVED.replace("rowwise", "rowise"))
    warnings = said("served.ir --emit=ir")
    assert warnings.startswith("served.ir:3:22: warning: unknown recipe 'rowise'; the recipes are: none")
    assert warnings.count("warning") == 1


@pytest.mark.parametrize(
    "code, warning",
    [
        ("func f(x) = 1 + gleu(x) * 2", "1:17: warning: unknown function 'gleu'; did you mean 'gelu'?"),
        ("func f(gate) = relu(gat)", "1:21: warning: unknown name 'gat'; did you mean 'gate'?"),
        ("func f(x) = cast(x, f23)", "1:21: warning: unknown name 'f23'"),
        ("func f(x) = sum(x, axes = 0)", "has no parameter 'axes'"),
        ("func f(x) = relu(x, x)", "relu takes at most 1 argument"),
        ("func f(x) = maximum(x)", "the argument 'b' is missing"),
        ("func f(x) = f(x)", "cannot call itself"),
        ("func f(x) {\n x = x * 2\n return x\n}", "2:2: warning: 'x' is already defined on line 1"),
        ("func f(x, w) = linear(x, w, recipe = fast)", "unknown recipe 'fast'"),
        ("func f(x) = when(true, x, -z)", "unknown name 'z'"),
        ("func f(x) = x\ngradient f(x) = result.gard", "unknown name 'result.gard'; did you mean 'result.grad'?"),
        ("recipe mine(x, w) = matmul(x, transpos(w))", "unknown function 'transpos'"),
        ("rule never: exp(log(a)) => b", "unknown name 'b'"),
        ("graph second(x: bf61[2]) {\n return x\n}", "1:17: warning: unknown type 'bf61'"),
    ],
)
def test_a_mistake_in_code_that_never_runs(code, warning, folder):
    (folder / "wide.ir").write_text(f"{code}\n{WIDE}")
    warnings = said("wide.ir --graph=wide --emit=ir")
    assert warning in warnings
    assert warnings.count("warning") == 1


def test_a_files_own_words_are_no_mistake(folder):
    (folder / "wide.ir").write_text(
        "func pick(v, mode = slow) = when(same(mode, fast), v, v * M / K)\n"
        "func usual() = fast\n"
        "func f(v) = pick(v, careful) + state_for(v, [1], history) + gelu(v, tanh) + max(v, all) - inf\n"
        "func g(v, w) = linear(v, w, recipe = default)\n" + WIDE.replace("32]", "K]")
    )
    assert not said("wide.ir -DK=32 --emit=ir")


def test_an_error_is_not_also_a_warning(folder):
    (folder / "wide.ir").write_text(WIDE.replace("linear", "liner"))
    errors = attempt("wide.ir", "--emit=ir").stderr
    assert "error: unknown function" in errors
    assert "warning" not in errors


def test_the_library_passes_for_a_users_file(folder):
    """Each func and gradient is then checked, though none runs. Only what is written in C is missing."""
    texts = [(ROOT / "frontend/library" / name).read_text() for name in ("functions.ir", "recipes.ir")]
    (folder / "wide.ir").write_text("".join(texts) + WIDE.replace("linear(x, w)", "x + 1"))
    warnings = [line for line in said("wide.ir --emit=ir").splitlines() if "warning" in line]
    assert warnings
    assert all("unknown function '_" in line for line in warnings)


@pytest.mark.parametrize(
    "text",
    [
        f"\ufefffp8c tuning 1\r\n3 {GEMM}\r\n",
        f"\n fp8c  tuning\t1 \n \t\n  3\t\t{GEMM}\t",
        "fp8c tuning 1\n3 " + GEMM.replace(" ", "  "),
    ],
)
def test_an_untidy_tuning_file(text, folder):
    words = "wide.ir", "--target=cpu", "--tuning=choices", "--emit=c"
    wanted = fp8c(*words).stdout
    assert GEMM in wanted
    (folder / "choices").write_bytes(text.encode())
    done = fp8c(*words, program=[SANITIZED])
    assert (done.stdout, done.stderr) == (wanted, "")


def test_a_tuning_line_that_names_no_gemm(folder):
    (folder / "choices").write_text(f"fp8c tuning 1\n3 {GEMM}\n\n2 {GEMM[:26]}\n")
    assert "warning: choices:4: no GEMM" in said("wide.ir --target=cpu --tuning=choices --emit=c")


def test_json_is_utf8_whatever_the_source_is(folder):
    name = os.fsdecode(b"\xc3\xa9\xe9\xed\xa0\x80\xc0\xaf\xf0\x9f\x99\x82.ir")
    (folder / name).write_bytes(b"# gr\xf6\xdfe\xe2\n" + WIDE.encode())
    with (folder / "remarks").open("wb") as remarks:
        words = name, "--target=cpu", "--recipe=rowwise", "--remarks=json", "--report=page"
        subprocess.run([SANITIZED, *words], stdout=remarks, check=True)
    files = {remark.get("file") for remark in json.loads((folder / "remarks").read_text("utf-8"))}
    assert files - {None} == {"\xe9" + "\ufffd" * 6 + "\U0001f642.ir"}
    assert "# gr\ufffd\ufffde\ufffd\\n" in (folder / "page").read_text("utf-8")
