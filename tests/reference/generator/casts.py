"""Casts to and from FP8, alone and fused with their amaxes, transposes and producers."""

import torch
from case import EXACT, NEARLY_EXACT, SAME_QUANTISATION, Case
from fp8 import TYPES, amax, quantise, scale_for
from torch.nn import functional as F
from values import Values

STALE_SCALE = torch.tensor(170.7)  # Values above 2.6 saturate.
HELPERS = """func scale_for(amax) = 448 / maximum(cast(amax, f32), 1e-12)
func to_e4m3(x, scale) = cast(cast(x, f32) * scale, e4m3)

"""


def every_code(dtype):
    integers = torch.int16 if dtype.itemsize == 2 else torch.uint8
    return torch.arange(256**dtype.itemsize).to(integers).view(dtype)


def to_each_type(name, type_name, x):
    lines, wanted = "", {}
    for fp8, dtype in TYPES.items():
        lines += f"  to_{fp8} = cast(x, {fp8})\n  loose_{fp8} = cast(x, {fp8}, saturate = false)\n"
        wanted |= {f"to_{fp8}": quantise(x, 1, dtype), f"loose_{fp8}": x.to(dtype)}
    source = f"graph casts(x: {type_name}[{len(x)}]) {{\n{lines}  return {', '.join(wanted)}\n}}\n"
    return Case(name, source).call({"x": x}, wanted, EXACT)


def ties():
    """Each f32 that lies halfway between two FP8 values, or at the start of overflow, with its two neighbours."""
    halfway = []
    for dtype in TYPES.values():
        values = every_code(dtype).float()
        values = values[values.isfinite() & (values >= 0)].unique()
        values = torch.cat([values, 2 * values[-1:] - values[-2:-1]])
        halfway.append((values[1:] + values[:-1]) / 2)
    x = torch.cat(halfway).unique()
    x = torch.cat([x, x.nextafter(torch.tensor(0.0)), x.nextafter(torch.tensor(torch.inf))])
    return torch.cat([x, -x])


def widen_every_code():
    source = """graph widen(a: e4m3[256], b: e5m2[256], c: e4m3fnuz[256], d: e5m2fnuz[256]) {
  wa = cast(a, f32)
  wb = cast(b, bf16)
  wc = cast(c, f16)
  wd = cast(d, f32)
  return wa, wb, wc, wd
}
"""
    a, b, c, d = map(every_code, TYPES.values())
    wanted = {"wa": a.float(), "wb": b.bfloat16(), "wc": c.half(), "wd": d.float()}
    return Case("widen_every_code", source).call({"a": a, "b": b, "c": c, "d": d}, wanted, EXACT)


def delayed_cast(name, columns, token_counts, specials=()):
    source = f"""graph delayed_cast(x: bf16[M, {columns}], scale: f32[]) {{
  q = cast(clamp(cast(x, f32) * scale, -448, 448), e4m3)
  amax = max(abs(x))
  return q, amax
}}
"""
    case = Case(name, source)
    values = Values(case)
    batches = [values.normal(tokens, columns) for tokens in token_counts]
    for special in specials:
        batches.append(values.normal(9, columns))
        batches[-1][-1, -1] = special
    for x in batches:
        case.call({"x": x, "scale": STALE_SCALE}, {"q": quantise(x, STALE_SCALE), "amax": amax(x)}, EXACT)
    return case


def both_layouts(name, source, results, **more_inputs):
    """Calls with whole tiles, ragged tiles, zeros, and values near the smallest normal one."""
    case = Case(f"both_layouts_{name}", HELPERS + source)
    values = Values(case)
    for x in values.uneven(128, 144), values.uneven(131, 144), torch.zeros(4, 144), values.normal(4, 144, size=2e-38):
        case.call({"x": x.bfloat16(), **more_inputs}, results(x.bfloat16()), EXACT)
    return case


def both_layouts_delayed():
    source = """graph delayed(x: bf16[M, 144], scale: f32[]) {
  q = to_e4m3(x, scale)
  qt = transpose(q)
  amax = max(abs(x))
  return q, qt, amax
}
"""

    def results(x):
        q = quantise(x, STALE_SCALE)
        return {"q": q, "qt": q.T, "amax": amax(x)}

    return both_layouts("delayed", source, results, scale=STALE_SCALE)


def both_layouts_dynamic():
    source = """graph dynamic(x: bf16[M, 144]) {
  q = to_e4m3(x, scale_for(max(abs(x))))
  qt = transpose(q)
  return q, qt
}
"""

    def results(x):
        q = quantise(x, scale_for(amax(x)))
        return {"q": q, "qt": q.T}

    return both_layouts("dynamic", source, results)


def both_layouts_row_and_column():
    source = """graph row_and_column(x: bf16[M, 144]) {
  q = to_e4m3(x, scale_for(max(abs(x), axis = 1, keepdims = true)))
  qt = transpose(to_e4m3(x, scale_for(max(abs(x), axis = 0, keepdims = true))))
  return q, qt
}
"""

    def results(x):
        return {"q": quantise(x, scale_for(amax(x, 1))), "qt": quantise(x, scale_for(amax(x, 0))).T}

    return both_layouts("row_and_column", source, results)


def layer_norm_cast():
    source = """graph layer_norm_cast(x: bf16[B, T, 1024], scale: f32[]) {
  y = layer_norm(x)
  q = cast(cast(y, f32) * scale, e4m3)
  amax = max(abs(y))
  return q, amax
}
"""
    case = Case("layer_norm_cast", source)
    values = Values(case)
    # Under a large mean, a variance from the mean of squares would lose its digits.
    for x in values.normal(2, 5, 1024), values.normal(1, 7, 1024, mean=40):
        y = F.layer_norm(x.double(), [1024]).bfloat16()
        wanted = {"q": quantise(y, STALE_SCALE), "amax": amax(y)}
        case.call({"x": x, "scale": STALE_SCALE}, wanted, NEARLY_EXACT, amax=SAME_QUANTISATION)
    return case


def swiglu_per_token():
    source = """graph swiglu(gate_up: bf16[M, 2 * H]) {
  gate, up = split(gate_up, [H, H])
  a = silu(gate) * up
  s = floor_pow2(448 / maximum(cast(max(abs(a), axis = -1, keepdims = true), f32), 1e-12))
  q = cast(a * s, e4m3)
  return q, s
}
"""
    case = Case("swiglu_per_token", source, ["-DH=192"])
    gate_up = Values(case).normal(21, 384)
    gate, up = gate_up.chunk(2, -1)
    a = F.silu(gate) * up
    s = scale_for(amax(a, -1), power_of_two=True)
    return case.call({"gate_up": gate_up}, {"q": quantise(a, s), "s": s}, NEARLY_EXACT, s=EXACT)


def scale_far_from_its_amax():
    """However long the way from an amax to its scale, the cast must not join the amax's kernel."""
    floors = "".join(f"  a{i} = maximum(a{i - 1}, {1e-12 / i:.3e})\n" for i in range(1, 41))
    source = f"""graph far(x: f16[M, 64]) {{
  a0 = cast(max(abs(x)), f32)
{floors}  s = 448 / a40
  q = cast(x * s, e4m3)
  return q, s
}}
"""
    case = Case("scale_far_from_its_amax", source)
    x = Values(case).normal(32, 64, dtype=torch.float16)
    s = scale_for(amax(x))
    return case.call({"x": x}, {"q": quantise(x, s), "s": s}, EXACT)


def cases():
    return [
        to_each_type("cast_every_bf16", "bf16", every_code(torch.bfloat16)),
        to_each_type("cast_every_f16", "f16", every_code(torch.float16)),
        to_each_type("cast_f32_ties", "f32", ties()),
        widen_every_code(),
        delayed_cast("delayed_cast", 256, [16, 1, 133, 0], specials=[torch.nan, torch.inf, -900]),
        delayed_cast("delayed_cast_ragged", 37, [3, 259]),
        both_layouts_delayed(),
        both_layouts_dynamic(),
        both_layouts_row_and_column(),
        layer_norm_cast(),
        swiglu_per_token(),
        scale_far_from_its_amax(),
    ]
