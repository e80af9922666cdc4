"""The ops and library functions in f32, and their gradients."""

import torch
from case import EXACT, F32_ROUNDING, Case
from steps import training_step
from torch.nn import functional as F
from values import Values


def general_ops():
    source = """graph general(x: f32[B, 10, 24], v: f32[B, 1, 24], u: f32[10, 1]) {
  mixed = (x - v) / (abs(u) + 1) * -x
  middle = min(x, axis = 1)
  outer = max(x, axis = [0, 2], keepdims = true)
  average = mean(x * x, axis = 0)
  picked = select(x > v, x, clamp(v, -0.5, 0.25))
  turned = reshape(transpose(concat(slice(x, 1, 2, 7), v, 1)), [B, -1])
  soft = softmax(x)
  smooth = gelu(x) + gelu(x, approximate = tanh) + sigmoid(x) * tanh(v) + log(1 + exp(x)) + pow(x, 3)
  return mixed, middle, outer, average, picked, turned, soft, smooth
}
"""
    case = Case("general_ops", source)
    values = Values(case)
    x, v, u = (values.normal(*shape, dtype=torch.float32) for shape in ([3, 10, 24], [3, 1, 24], [10, 1]))
    exact = {
        "mixed": (x - v) / (u.abs() + 1) * -x,
        "middle": x.amin(1),
        "outer": x.amax([0, 2], keepdim=True),
        "picked": torch.where(x > v, x, v.clamp(-0.5, 0.25)),
        "turned": torch.cat([x[:, 2:7], v], 1).mT.reshape(3, -1),
    }
    rounded = {
        "average": (x * x).mean(0),
        "soft": x.softmax(-1),
        "smooth": F.gelu(x) + F.gelu(x, approximate="tanh") + x.sigmoid() * v.tanh() + (1 + x.exp()).log() + x**3,
    }
    return case.call({"x": x, "v": v, "u": u}, exact | rounded, EXACT, **dict.fromkeys(rounded, F32_ROUNDING))


def wide_gradients():
    source = """graph mixture(x: f32[B, T, 40], gain: f32[40], shift: f32[40], w: f32[40, 56]) {
  a, b = split(matmul(layer_norm(x, gain, shift), w), [28, 28])
  peak = max(x, axis = -1, keepdims = true)
  y = gelu(a) * softmax(b) + rms_norm(silu(b), eps = 1e-5) * peak + relu(a) / (1 + abs(b))
  return y
}
"""

    def mixture(x, gain, shift, w):
        a, b = (F.layer_norm(x, [40], gain, shift) @ w).chunk(2, -1)
        peak = x.amax(-1, keepdim=True)
        return F.gelu(a) * b.softmax(-1) + F.rms_norm(F.silu(b), [28], eps=1e-5) * peak + a.relu() / (1 + b.abs())

    case = Case("wide_gradients", source, ["--train"])
    values = Values(case)
    shapes = {"x": [3, 11, 40], "gain": [40], "shift": [40], "w": [40, 56], "y.grad": [3, 11, 28]}
    inputs = {name: values.normal(*shape, dtype=torch.float32) for name, shape in shapes.items()}
    inputs["w"] /= 8
    return case.call(inputs, training_step(mixture, inputs), F32_ROUNDING)
