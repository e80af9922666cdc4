"""What generate-gemm and fuse-gemm-consumers promise, read from plans and from ptxas."""

import re

import pytest
from harness import ROOT, Sizes, fp8c

FFN, BLOCKS = ROOT / "examples/ffn.ir", ROOT / "tests/numerics/blocks.ir"
LLAMA = "-DD=4096", "-DH=14336", "--target=sm_90"
TOKENS, HIDDEN = 8192, 8192 * 14336


def plan(source, *flags):
    """Each launch's kind, its text, and the bytes that it reads and writes."""
    text = fp8c(source, *LLAMA, f"-DM={TOKENS}", "--emit=plan", *flags).stdout
    lines = re.findall(r"^(\w+) (.*) read=(\d+) write=(\d+)$", text, re.MULTILINE)
    return [(kind, text, int(read), int(written)) for kind, text, read, written in lines]


@pytest.mark.parametrize(
    "recipe, most", [("delayed", 1390e6), ("tensorwise", 3680e6), ("rowwise", 3800e6), ("blockwise", 2770e6)]
)
def test_bytes_that_kernels_move_in_a_training_step(recipe, most):
    launches = plan(FFN, "--train", f"--recipe={recipe}")
    assert sum(read + written for kind, _, read, written in launches if kind == "kernel") <= most
    assert all("generated" in text for kind, text, _, _ in launches if kind == "gemm")


@pytest.mark.parametrize("graph", ["fused_gate_up", "gelu_block", "geglu", "squared_relu", "own_func"])
@pytest.mark.parametrize("recipe", ["delayed", "blockwise"])
def test_hidden_values_leave_their_gemm_in_fp8(graph, recipe):
    flags = f"--graph={graph}", f"--recipe={recipe}"
    assert max(written for *_, written in plan(BLOCKS, *flags) if written != 2 * 14336 * 4096) < 1.1 * HIDDEN
    assert max(written for *_, written in plan(BLOCKS, *flags, "-fno-fuse-gemm-consumers")) >= 2 * HIDDEN


def test_other_targets_and_the_switch_keep_gemms_on_the_library():
    for flag in "-fno-generate-gemm", "--target=sm_89", "--target=sm_90,sm_100":
        assert not any("generated" in text for _, text, _, _ in plan(FFN, "--recipe=tensorwise", flag))


@pytest.mark.long
def test_peak_memory_of_a_delayed_step(tmp_path):
    workspace, saved, _ = Sizes(FFN, tmp_path / "ffn.so", *LLAMA, "--train", "--recipe=delayed")(TOKENS)
    results = 2 * (2 * TOKENS * 4096 + 3 * 14336 * 4096 + 4096)
    assert workspace + saved + results <= 1495e6


@pytest.mark.long(unless=lambda graph: graph in ("slow_rows", "by_1x128"))
@pytest.mark.parametrize("graph", ["fast", "slow", "fast_rows", "slow_rows", "by_128x128", "by_1x128"])
def test_no_main_loop_spills(graph, tmp_path):
    flags = f"--graph={graph}", "-DN=4096", "-DK=4096", "--target=sm_90", "--verbose", "-o", tmp_path / "gemm.so"
    assert set(re.findall(r"(\d+) bytes spilled", fp8c(ROOT / "tests/bench/gemms.ir", *flags).stderr)) == {"0"}


def test_served_linears_of_one_shape_share_a_launch(tmp_path):
    weights = ", ".join(f"{name}: e4m3[{size}, 512]" for name, size in (("q", 512), ("k", 256), ("v", 256)))
    linears = "".join(f" {name}_out = linear(x, {name}, weight_scale = scale)\n" for name in "qkv")
    source = tmp_path / "qkv.ir"
    source.write_text(
        f"graph qkv(x: bf16[M, 512], scale: f32[], {weights}) {{\n{linears} return q_out, k_out, v_out\n}}"
    )
    plan = fp8c(source, "--target=sm_90", "--emit=plan").stdout
    assert re.findall(r"^gemm +([\w, ]+):", plan, re.MULTILINE) == ["q_out", "k_out, v_out"]
