"""Users' own rules, and `fp8c compare`."""

import numpy as np
import pytest
import tensors
from harness import ROOT, SANITIZED, Model, attempt, described, fp8c, output_gradients, random_inputs
from tensors import Tensor


def check(rules, folder):
    (folder / "my.rules").write_text(rules)
    return attempt("check-rules", folder / "my.rules", program=[SANITIZED])


def test_rules_from_a_file_have_their_own_funcs_and_flags(tmp_path):
    (tmp_path / "my.rules").write_text("func f(x) = silu(x)\nrule swap: tanh(x) => f(x)")
    source = tmp_path / "model.ir"
    source.write_text("func f(x) = x\ngraph g(x: f32[1]) {\n y = tanh(f(x))\n return y\n}")
    inputs = {"x": Tensor.near("f32", [2]), "y.grad": Tensor.near("f32", [1])}
    for flags, y in ([], 2 / (1 + np.exp(-2))), (["-fno-swap"], np.tanh(2)):
        got = Model(source, "sanitized", tmp_path, ["--train", f"--rules={tmp_path / 'my.rules'}", *flags])(inputs)
        assert got["y"].values == pytest.approx(y)
    done = attempt(source, f"--rules={tmp_path / 'my.rules'}", "-fno-swop", "--emit=ir")
    assert done.returncode == 2 and "did you mean 'swap'" in done.stderr


def test_the_example_rules():
    done = attempt("check-rules", ROOT / "examples/own_rules.ir")
    assert done.returncode == 1 and done.stdout.count("the same bits") == 2
    assert "rule reciprocal changes a result" in done.stderr


@pytest.mark.parametrize(
    "rule, evidence",
    [
        ("x + 0 => x", "-0.0"),
        ("x - x => x * 0 * 0 + 0", None),
        ("select(c, -a, -b) if same(type_of(a), type_of(b)) => -select(c, b, a)", "changes a result"),
        ("x * 0 => broadcast(cast(0, type_of(x)), shape_of(x))", "-0.0"),
        ("cast(cast(x, a), b) => cast(x, b)", "the replacement gives"),
        ("max(-x, axis = a, keepdims = k) => -min(x, axis = a, keepdims = k)", None),
        ("maximum(x, -inf) => x", None),
        ("exp(x) => sum(x)", "it turns"),
        ("exp(x) if false => x", "is unchecked"),
    ],
)
def test_check_rules(rule, evidence, tmp_path):
    done = check(f"rule mine: {rule}", tmp_path)
    assert done.returncode == (evidence is not None), done.stderr
    assert evidence in done.stderr if evidence else "the same bits" in done.stdout


TWO_LAYERS = """recipe cautious(x, w) = delayed(x, w, margin = 12)
recipe mine(x, w) = matmul(x * nan, transpose(w))
graph two(x: bf16[M, 64], first: bf16[48, 64], second: bf16[32, 48]) {
  y = linear(tanh(linear(x, first, recipe = mine) / 8), second)
  return y
}"""


def compared(source, inputs, *flags):
    path = tensors.save(source.with_name("in"), inputs)
    heading, *lines = fp8c("compare", source, path, *flags, program=[SANITIZED]).stdout.splitlines()
    recipes = heading.partition("dB")[0].split()
    rows = (line.split(maxsplit=len(recipes)) for line in lines)
    return {row[-1].partition(" (")[0]: dict(zip(recipes, map(float, row[:-1]), strict=True)) for row in rows}


def test_compare_gives_what_each_recipe_loses(tmp_path):
    source = tmp_path / "one.ir"
    source.write_text("graph one(x: bf16[M, 64], w: bf16[48, 64]) {\n y = linear(x, w)\n return y\n}")
    inputs = random_inputs(source.read_text(), {"M": 20})
    inputs |= output_gradients(Model(source, "eval", tmp_path)(inputs))
    table, wide = compared(source, inputs, "--train"), Model(source, "eval", tmp_path, ["--train"])(inputs)
    assert table["output of w"].keys() == described()["recipes"].keys() - {"none"}
    for recipe in table["output of w"]:
        got = Model(source, "eval", tmp_path, ["--train", f"--recipe={recipe}"])(inputs)
        for name, label in ("y", "output"), ("x.grad", "input gradient"), ("w.grad", "weight gradient"):
            with np.errstate(divide="ignore"):
                ratio = np.linalg.norm(wide[name].values) / np.linalg.norm(got[name].values - wide[name].values)
            assert table[f"{label} of w"][recipe] == pytest.approx(20 * np.log10(ratio), abs=0.06)


def test_compare_blames_only_the_layer_at_fault(tmp_path):
    source = tmp_path / "two.ir"
    source.write_text(TWO_LAYERS)
    inputs = random_inputs(TWO_LAYERS, {"M": 20})
    x, first = inputs["x"].values, inputs["first"].values
    x[0, 0], first[:, 0] = 1e6, 0
    table = compared(source, inputs | {"x": Tensor.near("bf16", x), "first": Tensor.near("bf16", first)})
    assert list(table) == ["output of first", "output of second"]
    assert table["output of first"]["tensorwise"] < 6 < table["output of first"]["rowwise"]
    assert table["output of second"]["tensorwise"] > 25 and table["output of second"]["cautious"] > 15
