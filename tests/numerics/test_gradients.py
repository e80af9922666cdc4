"""Every gradient in the library, against finite differences of the interpreter's forward pass."""

import re

import numpy as np
import pytest
import tensors
from harness import ROOT, Model, described, output_gradients, random_inputs

SIGNATURE = "a: f32[M, 6], b: f32[M, 6], v: f32[6], w: f32[4, 6], s: f32[]"
ORDER = "route(cast(sum(cast(b > 0, f32), axis = 1), i32), 4)"
CASES = {
    "add": "a + v",
    "sub": "s - a",
    "mul": "a * b * v",
    "div": "a / (abs(v) + 1)",
    "neg": "-a",
    "abs": "abs(a)",
    "exp": "exp(a)",
    "log": "log(a * a + 1)",
    "sqrt": "sqrt(a * a + 1)",
    "rsqrt": "rsqrt(a * a + 1)",
    "tanh": "tanh(a)",
    "sigmoid": "sigmoid(a)",
    "erf": "erf(a)",
    "floor_pow2": "floor_pow2(a) * b",
    "select": "select(a > b, a * v, s)",
    "pow": "pow(a * a + 0.5, v) + pow(b, 3)",
    "maximum": "maximum(a, v)",
    "minimum": "minimum(a, b)",
    "sum": "sum(a * b, axis = 0) + mean(a)",
    "max": "max(a, axis = -1)",
    "min": "min(a, keepdims = true) * b",
    "cast": "cast(s, f32) * cast(2, f32) * a",
    "copy": "copy(a)",
    "saved": "saved(a)",
    "broadcast": "broadcast(v, [2, M, 6])",
    "reshape": "reshape(a, [M, 2, 3])",
    "transpose": "transpose(a)",
    "slice": "slice(a, 1, 1, 4) * slice(b, -1, -3, 6)",
    "concat": "concat(concat(a, b * b, 0), concat(b, a, 0), 1)",
    "shift_in": "shift_in(v, s)",
    "matmul": "matmul(reshape(a, [M, 2, 3]), reshape(v, [3, 2]), bias = slice(v, 0, 0, 2))",
    "gather_rows": f"scatter_rows({ORDER}, gather_rows({ORDER}, a * b))",
    "scatter_rows": f"scatter_rows({ORDER}, gather_rows({ORDER}, a) * v)",
    "unstack": f"scatter_rows({ORDER}, gather_rows({ORDER}, a) * unstack(w))",
    "stack": f"stack(sum(gather_rows({ORDER}, a), axis = 0), 4)",
    "clamp": "clamp(a, -abs(v), abs(s))",
    "relu": "relu(a)",
    "silu": "silu(a)",
    "gelu": "gelu(a) + gelu(b, approximate = tanh)",
    "softmax": "softmax(a) + softmax(b, axis = 0)",
    "layer_norm": "layer_norm(a, v, v * v, eps = s * s) + layer_norm(b)",
    "rms_norm": "rms_norm(a, v, eps = s * s) + rms_norm(b)",
    "none": "linear(a, w, slice(v, 0, 0, 4))",
}
# These round to FP8, so they have no derivative. reference/train checks them against torchao.
FP8_RECIPES = described()["recipes"].keys() - {"none"}
SERVED = {"_served_by_rows", "_served_by_blocks"}  # test_served_gradients.py has these.
STEP = 1e-3


def models(expression, folder, signature=SIGNATURE, definitions=""):
    source = folder / "model.ir"
    source.write_text(f"{definitions}\ngraph g({signature}) {{\n  y = {expression}\n  return y\n}}\n")
    return Model(source, "eval", folder), Model(source, "eval", folder, ["--train"])


def test_every_gradient_has_a_case():
    library = "".join(path.read_text() for path in (ROOT / "frontend/library").glob("*.ir"))
    assert set(re.findall(r"^gradient (\w+)", library, re.MULTILINE)) == CASES.keys() - {"slice"} | FP8_RECIPES | SERVED


@pytest.mark.parametrize("name", CASES)
def test_against_finite_differences(name, tmp_path):
    forward, training = models(CASES[name], tmp_path)
    inputs = random_inputs(SIGNATURE, {"M": 3}, seed=5)
    seed = output_gradients(forward(inputs))
    gradients = training(inputs | seed)
    for input_name, tensor in inputs.items():
        direction = np.random.default_rng(7).normal(size=tensor.stored.shape)
        above, below = (
            forward(inputs | {input_name: tensors.Tensor.near("f32", tensor.values + step * direction)})["y"].values
            for step in (STEP, -STEP)
        )
        slope = np.sum((above - below) * seed["y.grad"].values) / (2 * STEP)
        assert np.sum(gradients[f"{input_name}.grad"].values * direction) == pytest.approx(slope, rel=3e-3, abs=2e-3), (
            input_name
        )


def gradient_at(expression, x, folder, dtype="f32", definitions=""):
    forward, training = models(expression, folder, f"x: {dtype}[{len(x)}]", definitions)
    inputs = {"x": tensors.Tensor.near(dtype, x)}
    y = forward(inputs)["y"]
    gradient = training(inputs | {"y.grad": tensors.Tensor.near(y.dtype.lower(), np.ones(y.stored.shape))})["x.grad"]
    assert gradient.dtype == inputs["x"].dtype
    return gradient.values.tolist()


@pytest.mark.parametrize(
    "expression, x, gradient",
    [
        ("max(x)", [2, 1, 2], [0.5, 0, 0.5]),
        ("max(x)", [1, np.nan], [0, 1]),
        ("minimum(x, 1)", [0, 1, 2], [1, 0.5, 0]),
        ("relu(x) + abs(x)", [0, 1], [0, 2]),
        ("clamp(x, 0, 1)", [-1, 0, 1, 2], [0, 1, 1, 0]),
        ("select(x > 0, x, 0) * inf", [-1, 1], [0, np.inf]),
        ("x * stop_gradient(x)", [3], [3]),
        ("pow(x, 0)", [0], [0]),
    ],
)
def test_corners(expression, x, gradient, tmp_path):
    assert gradient_at(expression, x, tmp_path) == gradient


def test_wide_casts_pass_the_gradient_in_the_inputs_type(tmp_path):
    assert gradient_at("cast(cast(x, f32) * 3, f16)", [1, 2], tmp_path, "bf16") == [3, 3]


def test_a_users_gradient_passes_through_fp8(tmp_path):
    definitions = "func fake(v, by = 4) = cast(cast(v, e4m3), f32)\ngradient fake(v) = by * result.grad + result"
    assert gradient_at("fake(x)", [1.01, 2], tmp_path, definitions=definitions) == [5, 6]
