"""Generated kernels against the interpreter, on the graphs in graphs/."""

import numpy as np
import pytest
import tensors
from differential import compare, own_flags
from harness import GPU, ROOT, TARGETS, plans_differ_on_sm_89

GRAPHS = sorted((ROOT / "tests/numerics/graphs").glob("*.ir"))
SANITIZED_SAMPLE = "batches", "heads", "indexed", "over_nothing", "quantise", "row_widths", "transposes", "windows"
each_graph = pytest.mark.parametrize("source", GRAPHS, ids=lambda path: path.stem)


@pytest.mark.long(unless=lambda source, target: (target == "sanitized") == (source.stem in SANITIZED_SAMPLE))
@pytest.mark.gpu_short
@each_graph
@pytest.mark.parametrize("target", ["cpu", "sanitized", GPU])
def test_graph(source, target, tmp_path):
    compare(source, target, tmp_path)


@pytest.mark.long(unless=lambda source: source.stem in ("gemms", "quantise", "train_transposed"))
@each_graph
@pytest.mark.parametrize("target", TARGETS)
def test_graph_without_optional_passes(source, target, tmp_path):
    compare(source, target, tmp_path, ["-O0"])


@pytest.mark.long(unless=lambda source: source.stem in ("gemms", "train_block"))
@pytest.mark.optimised
@pytest.mark.parametrize(
    "source", [path for path in GRAPHS if plans_differ_on_sm_89(path, *own_flags(path))], ids=lambda path: path.stem
)
def test_graph_as_sm_89_lowers_it(source, tmp_path):
    compare(source, "cpu:sm_89", tmp_path)


def test_a_resident_model_finds_dimensions_in_a_product(tmp_path):
    compare(ROOT / "tests/numerics/graphs/train_transposed.ir", "resident-cpu", tmp_path)


def test_more_inputs_than_one_launch_can_take(tmp_path):
    scalars = [[f"{letter}{i}" for i in range(90)] for letter in "abc"]
    a, b, c = (" + ".join(["x", *names]) for names in scalars)
    inputs = ", ".join(f"{name}: f32[]" for names in scalars for name in names)
    source = tmp_path / "many.ir"
    source.write_text(f"graph many(x: f32[8], {inputs}) {{\n y = select({a} > 0, {b}, {c})\n return y\n}}")
    compare(source, "sanitized", tmp_path)


@pytest.mark.gpu_short
@pytest.mark.parametrize("special", [np.nan, np.inf, -0.0])
@pytest.mark.parametrize("target", TARGETS)
def test_one_special_value_among_finite_ones(special, target, tmp_path):
    def spoil(inputs, _):
        values = inputs["x"].values * (special != 0)
        values.flat[-1:] = special
        inputs["x"] = tensors.Tensor.near("bf16", values)

    compare(ROOT / "tests/numerics/graphs/quantise.ir", target, tmp_path, adjust=spoil)
