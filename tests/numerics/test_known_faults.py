"""Inputs on which other FP8 systems have gone wrong, under each recipe. The oracle is a float64 product."""

import numpy as np
import pytest
import tensors
from harness import GPU, Model, random_inputs
from tensors import Tensor

K, N = 1368, 15
pytestmark = pytest.mark.parametrize("recipe", ["tensorwise", "delayed", "rowwise", "rowwise_with_gw_hp", "blockwise"])
EVERYWHERE = ["eval", "cpu", GPU]


def layer(dtype, recipe, target, folder):
    source = folder / "layer.ir"
    source.write_text(f"graph g(x: {dtype}[M, {K}], w: {dtype}[{N}, {K}]) {{\n y = linear(x, w)\n return y\n}}")
    model = Model(source, target, folder, ["--train", f"--recipe={recipe}"])

    def step(x, gradient_size=1):
        generator = np.random.default_rng(1)
        values = {
            "x": x,
            "w": generator.normal(size=(N, K)),
            "y.grad": gradient_size * generator.normal(size=(len(x), N)),
        }
        inputs = {name: Tensor.near(dtype, value) for name, value in values.items()}
        x, w, g = (tensor.values for tensor in inputs.values())
        return model(inputs), {"y": x @ w.T, "x.grad": g @ w, "w.grad": g.T @ x}

    return step


def normal(tokens):
    return np.random.default_rng(0).normal(size=(tokens, K))


def assert_near(got, wanted):
    for name, values in wanted.items():
        tensors.assert_meets(name, got[name], Tensor.near(got[name].dtype.lower(), values), {"db": 20})


@pytest.mark.long(unless=lambda recipe, target: target == "eval" or recipe in ("delayed", "rowwise"))
@pytest.mark.parametrize("target", EVERYWHERE)
def test_odd_sizes_zeros_and_one_nan(recipe, target, tmp_path):
    step = layer("bf16", recipe, target, tmp_path)
    for tokens in 1, 133:
        assert_near(*step(normal(tokens)))
    assert step(normal(0))[0]["w.grad"].values.tolist() == np.zeros((N, K)).tolist()

    x = normal(5)
    x[2] = 0
    got, wanted = step(x)
    assert_near(got, wanted)
    assert not got["y"].values[2].any()
    assert not any(tensor.values.any() for tensor in step(x * 0, 0)[0].values())
    assert all(np.isfinite(tensor.values).all() for tensor in step(x / abs(x).max() * 6e-38, 1e-38)[0].values())

    x[3, 1000] = np.nan
    got = step(x)[0]
    assert np.isnan(got["y"].values[3]).all() and np.isnan(got["w.grad"].values[:, 1000]).all()


@pytest.mark.parametrize("target", ["eval", GPU])
def test_tiny_f16_values(recipe, target, tmp_path):
    assert_near(*layer("f16", recipe, target, tmp_path)(normal(133) * 2**-17))


@pytest.mark.gpu
def test_a_small_weight_gradient_over_many_tokens_stays_on_the_tensor_cores(recipe, tmp_path):
    """cuBLASLt suggests only uneven splits of K for it, which have given wrong results."""
    source = tmp_path / "layer.ir"
    source.write_text("graph g(x: bf16[M, 128], w: bf16[128, 128]) {\n y = linear(x, w)\n return y\n}")
    inputs = random_inputs(source.read_text() + "y.grad: bf16[M, 128]", {"M": 7696})
    got = Model(source, "gpu", tmp_path, ["--train", f"--recipe={recipe}"])(inputs)
    assert_near(got, {"w.grad": inputs["y.grad"].values.T @ inputs["x"].values})
