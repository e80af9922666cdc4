"""Layers over more than two axes move the least bytes, and none takes the indexed path."""

import re
from collections import Counter
from itertools import pairwise

import pytest
from harness import fp8c

ELEMENTS = 8192 * 4096
HALVES = "low, high = split(x, [64, 64]); y = x * cos + concat(-high, low, axis = -1) * sin"
PAIRS = (
    "a, b = split(reshape(x, [8192, 32, 64, 2]), [1, 1]); y = concat(a * cos - b * sin, a * sin + b * cos, axis = -1)"
)
ADAM = """n = steps + 1; next_m = 0.9 * m + 0.1 * x; next_v = 0.99 * v + 0.01 * x * x
next_w = w - next_m / (1 - pow(0.9, n)) * rsqrt(next_v); y = cast(next_w, bf16)
update(steps, n); update(m, next_m); update(v, next_v); update(w, next_w)"""
QUANTISED = "cast(rows * (448 / max(abs(rows), axis = -1, keepdims = true)), e4m3)"


def heads(width):
    body = f"rows = reshape(layer_norm(x, gain), [8192, -1]); y = {QUANTISED}"
    return f"x: bf16[8192, 32, {width}], gain: bf16[{width}]", body, [], 3 * width / 128


def slices(shape, sizes, axis):
    names = ", ".join(f"part{i}" for i in range(len(sizes)))
    return f"x: bf16{shape}", f"{names} = split(tanh(x), {sizes}, {axis}); return {names}", ["--train"], 10


# The inputs, the statements, the flags, and the least bytes for each of ELEMENTS.
LAYERS = {
    "rotary, heads inside": (
        "x: bf16[4, 2048, 32, 128], cos: bf16[2048, 1, 128], sin: bf16[2048, 1, 128]",
        HALVES,
        [],
        4,
    ),
    "rotary, heads outside": (
        "x: bf16[4, 32, 2048, 128], cos: bf16[2048, 128], sin: bf16[2048, 128]",
        HALVES,
        ["--train=x"],
        8,
    ),
    "rotary pairs": (
        "x: bf16[8192, 32, 128], cos: bf16[8192, 1, 64, 1], sin: bf16[8192, 1, 64, 1]",
        PAIRS,
        ["--train=x"],
        8,
    ),
    "head norm": heads(128),
    "head norm of 96": heads(96),
    "head norm of 256": heads(256),
    "head norm of a fused projection": (
        "x: bf16[8192, 6144], gain: bf16[128]",
        "k, q, v = split(x, [1024, 4096, 1024]); y = rms_norm(reshape(q, [8192, 32, 128]), gain)",
        [],
        4,
    ),
    "head norm of joined projections": (
        "q: bf16[8192, 3072], k: bf16[8192, 1024], gain: bf16[128]",
        "y = rms_norm(reshape(concat(q, k, axis = -1), [8192, 32, 128]), gain)",
        [],
        4,
    ),
    "amax for each head": ("x: bf16[8192, 32, 128]", "y = max(abs(x), axis = [0, 2])", [], 2),
    "mean for each channel": ("x: bf16[32, 256, 4096]", "y = mean(x, axis = [0, 2])", [], 2),
    "pooling": ("x: bf16[8, 1024, 4096], mask: bf16[8, 1024, 1]", "y = sum(x * mask, axis = 1)", [], 2),
    "adaptive norm": (
        "x: bf16[8, 1024, 4096], scale: bf16[8, 1, 4096], shift: bf16[8, 1, 4096]",
        "y = layer_norm(x) * (1 + scale) + shift",
        ["--train"],
        10,
    ),
    "many slices": slices([8192, 4096], [128] * 32, -1),
    "uneven slices": slices([8192, 4096], [3008, 1024, 64], -1),
    "slices of tokens": slices([8, 1024, 4096], [77, 947], 1),
    "optimiser": (
        f"x: bf16[8192, 4096], state steps: f32[], {', '.join(f'state {name}: f32[8192, 4096]' for name in 'wmv')}",
        ADAM,
        [],
        28,
    ),
}


def plan_of(folder, inputs, body, *flags):
    statements = body.replace("; ", "\n") + "\nreturn y" * ("return" not in body)
    (folder / "layer.ir").write_text(f"graph layer({inputs}) {{\n{statements}\n}}")
    return fp8c(folder / "layer.ir", "--target=sm_90", "--emit=plan", *flags).stdout


@pytest.mark.parametrize("layer", LAYERS)
def test_moves_the_least_bytes(layer, tmp_path):
    inputs, body, flags, least = LAYERS[layer]
    plan = plan_of(tmp_path, inputs, body, *flags)
    assert "indexed" not in plan
    assert least <= sum(map(int, re.findall(r"(?:read|write)=(\d+)", plan))) / ELEMENTS < 1.07 * least


def test_heads_cost_the_same_whether_split_before_or_after_the_reshape(tmp_path):
    def launches(split):
        inputs = "x: bf16[B, T, 6144], gain: bf16[128], cos: bf16[T, 1, 128]"
        body = f"k, q, v = {split}; y = rms_norm(reshape(q, [B, T, 32, 128]), gain) * cos"
        plan = plan_of(tmp_path, inputs, body, "--train=x,gain")
        assert "indexed" not in plan
        return sorted(re.findall(r"read=.*", plan))

    assert launches("split(x, [1024, 4096, 1024])") == launches("split(reshape(x, [B, T, 48, 128]), [8, 32, 8], 2)")


def test_forward_saves_nothing_from_inside_an_activation(tmp_path):
    inputs = "x: bf16[8192, 512], up: bf16[4096, 512], down: bf16[512, 4096]"

    def forward_writes(approximate):
        body = f"y = linear(gelu(linear(x, up), approximate = {approximate}), down)"
        plan = plan_of(tmp_path, inputs, body, "--train", "--recipe=delayed", "-fno-generate-gemm")
        return sum(map(int, re.findall(r"^\w+ +forward .* write=(\d+)$", plan, re.M)))

    assert forward_writes("tanh") == forward_writes("none")


@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise", "blockwise"])
@pytest.mark.parametrize("flag", ["-fgenerate-gemm", "-fno-generate-gemm"])
def test_equal_layers_get_equal_kernels_at_any_depth(recipe, flag, tmp_path):
    def launches(depth):
        inputs = ", ".join(f"g{i}: bf16[1024], w{i}: bf16[1024, 1024]" for i in range(depth))
        body = "; ".join(f"x{i + 1} = x{i} + linear(rms_norm(x{i}, g{i}), w{i})" for i in range(depth))
        flags = "--train", f"--recipe={recipe}", flag
        plan = plan_of(tmp_path, f"x0: bf16[32768, 1024], {inputs}", f"{body}; return x{depth}", *flags)
        return Counter(re.findall(r"^(?:kernel|gemm) .*?: (.*)", plan, re.M))

    counts = [launches(depth) for depth in range(3, 9)]
    added = [deeper - shallower for shallower, deeper in pairwise(counts)]
    assert added == [added[0]] * len(added)


def test_many_batches_leave_no_partial_results(tmp_path):
    assert len(plan_of(tmp_path, "x: f32[64, 197, 4096]", "y = sum(x, axis = 1)").splitlines()) == 1


def test_rotated_queries_and_keys_do_not_crowd_one_kernel(tmp_path):
    inputs = (
        "x: bf16[8192, 512], q: bf16[4096, 512], k: bf16[2048, 512], cos: bf16[8192, 1, 256], sin: bf16[8192, 1, 256]"
    )
    body = "; ".join(
        f"{w}_heads = reshape(linear(x, {w}), [8192, -1, 256]); {w}_low, {w}_high = split({w}_heads, [128, 128]); "
        f"{w}_turned = {w}_heads * cos + concat(-{w}_high, {w}_low, axis = -1) * sin"
        for w in "qk"
    )
    plan = plan_of(tmp_path, inputs, f"{body}; return q_turned, k_turned", "--train=x,q,k", "--recipe=rowwise")
    casts = [
        set(re.findall(r"([qk])[\w.]*grad\.codes\b", line)) for line in plan.splitlines() if line.startswith("kernel")
    ]
    assert sorted(map(sorted, filter(None, casts))) == [["k"], ["q"]]
