"""FP8 GEMMs, against products in f64."""

import torch
from case import SAME_QUANTISATION, Case
from fp8 import TYPES, amax, quantise, scale_for, through_fp8
from values import Values

WIDE = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}


def gemm(name, types, inner, columns, token_counts, row_scales="", result="bf16", fast_accum="false"):
    """`row_scales` names the operands, a or b, that have a scale for each row."""
    source = f"""graph gemm(a: {types[0]}[M, {inner}], b: {types[1]}[{columns}, {inner}],
           sa: f32[{"M, 1" * ("a" in row_scales)}], sb: f32[{f"{columns}, 1" * ("b" in row_scales)}]) {{
  y = scaled_matmul(a, b, sa, sb, dtype = {result}, fast_accum = {fast_accum})
  return y
}}
"""
    case = Case(name, source)
    values = Values(case)

    def operand(name, rows, type_name):
        codes = quantise(values.normal(rows, inner), 48, TYPES[type_name])
        return codes, values.uniform(*[rows, 1] * (name in row_scales), low=0.001, high=0.011)

    b, sb = operand("b", columns, types[1])
    for tokens in token_counts:
        a, sa = operand("a", tokens, types[0])
        y = (a.double() * sa) @ (b.double() * sb).T
        case.call({"a": a, "b": b, "sa": sa, "sb": sb}, {"y": y.to(WIDE[result])}, SAME_QUANTISATION)
    return case


def dequantise_then_matmul():
    source = """func fake_quantise(t) {
  s = 448 / maximum(cast(max(abs(t)), f32), 1e-12)
  wide = cast(cast(t * s, e4m3), f32) * (1 / s)
  return wide
}

graph product(x: bf16[M, 128], w: bf16[48, 128]) {
  y = cast(matmul(fake_quantise(x), transpose(fake_quantise(w))), bf16)
  return y
}
"""
    case = Case("dequantise_then_matmul", source)
    values = Values(case)
    x, w = values.normal(18, 128), values.normal(48, 128)
    y = through_fp8(x, scale_for(amax(x))) @ through_fp8(w, scale_for(amax(w))).T
    return case.call({"x": x, "w": w}, {"y": y.bfloat16()}, SAME_QUANTISATION)


def cases():
    return [
        gemm("gemm_scalar_scales", ["e4m3", "e4m3"], 256, 96, [64, 1, 133, 0], fast_accum="true"),
        gemm("gemm_row_scales", ["e5m2", "e4m3"], 256, 48, [32, 1, 133], row_scales="ab"),
        gemm("gemm_mixed_scales_f16", ["e4m3", "e4m3"], 512, 48, [20], row_scales="a", result="f16"),
        gemm("gemm_odd_sizes", ["e4m3", "e4m3"], 1368, 15, [7, 17], result="f32"),
        # The tensor cores take neither of these pairs.
        gemm("gemm_e5m2_both", ["e5m2", "e5m2"], 64, 32, [16]),
        gemm("gemm_fnuz", ["e4m3fnuz", "e5m2fnuz"], 64, 32, [16]),
        dequantise_then_matmul(),
    ]
