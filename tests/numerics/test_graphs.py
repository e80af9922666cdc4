"""Generated kernels against the interpreter, on the graphs in graphs/."""

import numpy as np
import pytest
import tensors
from differential import compare
from harness import GPU, ROOT, TARGETS

each_graph = pytest.mark.parametrize(
    "source", sorted((ROOT / "tests/numerics/graphs").glob("*.ir")), ids=lambda path: path.stem
)


@each_graph
@pytest.mark.parametrize("target", ["sanitized", GPU])
def test_graph(source, target, tmp_path):
    compare(source, target, tmp_path)


@each_graph
@pytest.mark.parametrize("target", TARGETS)
def test_graph_without_optional_passes(source, target, tmp_path):
    compare(source, target, tmp_path, ["-O0"])


def test_more_inputs_than_one_launch_can_take(tmp_path):
    scalars = [[f"{letter}{i}" for i in range(90)] for letter in "abc"]
    a, b, c = (" + ".join(["x", *names]) for names in scalars)
    inputs = ", ".join(f"{name}: f32[]" for names in scalars for name in names)
    source = tmp_path / "many.ir"
    source.write_text(f"graph many(x: f32[8], {inputs}) {{\n y = select({a} > 0, {b}, {c})\n return y\n}}")
    compare(source, "sanitized", tmp_path)


@pytest.mark.parametrize("special", [np.nan, np.inf, -0.0])
@pytest.mark.parametrize("target", TARGETS)
def test_one_special_value_among_finite_ones(special, target, tmp_path):
    def spoil(inputs):
        values = inputs["x"].values * (special != 0)
        values.flat[-1:] = special
        inputs["x"] = tensors.Tensor.near("bf16", values)

    compare(ROOT / "tests/numerics/graphs/quantise.ir", target, tmp_path, spoil=spoil)
