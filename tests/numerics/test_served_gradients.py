"""Backward through a linear whose weight is FP8."""

import numpy as np
import pytest
from harness import TARGETS, Model, output_gradients, random_inputs
from tensors import Tensor, assert_meets

N, K, EXPERTS = 136, 200, 6
# The scale's shape, and more arguments of the linear.
SCALES = {
    "channel": ([N, 1], ""),
    "static": ([1], ", input_scale = 0.01 + 0 * max(s)"),
    "block": ([2, 2], ", block = 128"),
}


@pytest.mark.long(unless=lambda target, scales, experts: target == "eval" or (target, experts) == ("cpu", False))
@pytest.mark.parametrize("target", ["eval", "cpu:sm_89", *TARGETS])
@pytest.mark.parametrize("experts", [False, True], ids=["dense", "experts"])
@pytest.mark.parametrize("scales", SCALES)
def test_x_gets_the_gradient_of_the_dequantised_weight(target, scales, experts, tmp_path):
    (shape, options), stack = SCALES[scales], [EXPERTS] * experts
    text = f"""graph served(x: f32[M, {K}], ids: i32[M], w: e4m3{[*stack, N, K]}, const s: f32{stack + shape}) {{
      y = linear(x, w, weight_scale = s{options}{", expert = ids" * experts})
      return y
    }}"""
    (tmp_path / "served.ir").write_text(text)
    inputs = random_inputs(text, {"M": 37})
    inputs["s"] = Tensor.near("f32", 10.0 ** np.random.default_rng(0).uniform(-6, -2, stack + shape))
    inputs |= output_gradients({"y": Tensor.near("f32", np.zeros((37, N)))})
    got = Model(tmp_path / "served.ir", target, tmp_path, ["--train"])(inputs)
    scale = inputs["s"].values.reshape(*stack, shape[0], -1)
    weight = inputs["w"].values * (scale.repeat(128, -1).repeat(128, -2)[..., :N, :K] if scales == "block" else scale)
    ids = inputs["ids"].stored
    by_row = weight[ids] * (ids >= 0)[:, None, None] if experts else weight[None]
    wanted = (inputs["y.grad"].values[:, None] @ by_row)[:, 0]
    assert set(got) == {"y", "x.grad"}
    assert_meets("x.grad", got["x.grad"], Tensor.near("f32", wanted), {"db": 28})
