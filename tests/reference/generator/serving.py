"""Linears whose weights come from an FP8 checkpoint."""

from case import SAME_QUANTISATION, Case
from fp8 import amax, block_amax, quantise, repeat_blocks, scale_for, through_fp8
from values import Values


def serve(case, values, stored, weight, amax_of_x):
    """`weight` is what the tensors in `stored` stand for."""
    for tokens in 1, 133:
        x = values.uneven(tokens, weight.shape[1])
        y = through_fp8(x, scale_for(amax_of_x(x))) @ weight.T
        case.call({"x": x, **stored}, {"y": y.bfloat16()}, SAME_QUANTISATION)
    return case


def per_channel_checkpoint():
    source = """graph layer(x: bf16[M, 128], const up_proj.weight: e4m3[48, 128],
            const up_proj.weight_scale: bf16[48, 1]) {
  y = linear(x, up_proj.weight, weight_scale = up_proj.weight_scale)
  return y
}
"""
    case = Case("per_channel_checkpoint", source)
    values = Values(case)
    w = values.uneven(48, 128)
    scale = (1 / scale_for(amax(w, 1))).bfloat16()
    codes = quantise(w, 1 / scale.float())
    stored = {"up_proj.weight": codes, "up_proj.weight_scale": scale}
    return serve(case, values, stored, codes.double() * scale, lambda x: amax(x, 1))


def block_checkpoint():
    source = """graph layer(x: bf16[M, 384], const up_proj.weight: e4m3[136, 384],
            const up_proj.weight_scale_inv: f32[2, 3]) {
  y = linear(x, up_proj.weight, weight_scale = up_proj.weight_scale_inv, block = 128)
  return y
}
"""
    case = Case("block_checkpoint", source)
    values = Values(case)
    codes, scales = quantise(values.uneven(136, 384), 200), values.uniform(2, 3, low=0.001, high=0.01)
    stored = {"up_proj.weight": codes, "up_proj.weight_scale_inv": scales}
    weight = codes.double() * repeat_blocks(scales, [128, 128], codes.shape)
    return serve(case, values, stored, weight, lambda x: block_amax(x, [1, 128]))


def cases():
    return [per_channel_checkpoint(), block_checkpoint()]
