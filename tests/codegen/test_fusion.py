"""What fusion promises, read from plans and from ptxas."""

import re

import pytest
from harness import ROOT, Sizes, fp8c

EXAMPLES = ROOT / "examples"


def kernels(name, *flags):
    """The bytes that each kernel reads and writes."""
    plan = fp8c(EXAMPLES / name, "--target=sm_90", "--emit=plan", *flags).stdout
    return [
        (int(read), int(written)) for read, written in re.findall(r"^kernel .* read=(\d+) write=(\d+)$", plan, re.M)
    ]


def test_delayed_cast_reads_x_once():
    assert kernels("delayed_cast.ir", "-DM=64", "-DK=256") == [(2 * 64 * 256 + 4, 64 * 256 + 2)]


@pytest.mark.parametrize("switch", ["-fno-two-stage-amax", "-fno-fuse-amax-cast"])
def test_each_amax_pass_saves_a_kernel(switch):
    assert len(kernels("delayed_cast.ir", "-DM=64", "-DK=256", switch)) == 2


@pytest.mark.parametrize("fp8", ["e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"])
@pytest.mark.parametrize("producer", ["layer_norm", "sigmoid"])
def test_amax_and_cast_share_a_read_behind_a_producer(producer, fp8, tmp_path):
    text = (EXAMPLES / "layer_norm_cast.ir").read_text().replace("layer_norm(", f"{producer}(").replace("e4m3", fp8)
    (tmp_path / "model.ir").write_text(text)
    sizes = "-DB=2", "-DT=32", "-DK=512"
    assert len(kernels(tmp_path / "model.ir", *sizes)) == 1
    assert len(kernels(tmp_path / "model.ir", *sizes, "-fno-fuse-producers")) == 2


@pytest.mark.parametrize("rows, columns", [(4096, 4096), (16384, 8192)])
@pytest.mark.parametrize("graph, bytes_per_element", [("delayed", 4), ("dynamic", 6), ("row_and_column", 6)])
def test_both_layouts_move_the_least_bytes(graph, bytes_per_element, rows, columns):
    plan = kernels("both_layouts.ir", f"--graph={graph}", f"-DM={rows}", f"-DK={columns}")
    assert sum(map(sum, plan)) / (rows * columns) == pytest.approx(bytes_per_element, rel=0.02)


@pytest.mark.long(unless=lambda columns: columns == 8192)
@pytest.mark.parametrize("columns", [4096, 8192])
@pytest.mark.parametrize(
    "model",
    ["cast.ir", "delayed_cast.ir", "layer_norm_cast.ir"]
    + [f"both_layouts.ir --graph={graph}" for graph in ("delayed", "dynamic", "row_and_column")],
)
def test_no_spills(model, columns, tmp_path):
    flags = [f"-DK={columns}", "--target=sm_90", "--verbose", "-o", tmp_path / "model.so"]
    assert set(re.findall(r"(\d+) bytes spilled", fp8c(*model.split(), *flags, cwd=EXAMPLES).stderr)) == {"0"}


def test_dead_buffers_share_workspace(tmp_path):
    source = tmp_path / "chain.ir"
    source.write_text(f"graph chain(x: f32[M, 8], w: f32[8, 8]) {{\n y = {'matmul(' * 6}x{', w)' * 6}\n return y\n}}")
    intermediates = [
        Sizes(source, tmp_path / f"{flag}.so", "--target=cpu", flag)(1 << 20)[0] // (32 << 20)
        for flag in ("-freuse-buffers", "-fno-reuse-buffers")
    ]
    assert intermediates == [2, 5]


@pytest.mark.long(unless=lambda recipe: recipe == "rowwise")
@pytest.mark.parametrize(("recipe", "held"), [("delayed", 2.7), ("rowwise", 4)])
def test_results_lend_their_memory_and_fewer_tokens_never_need_more(recipe, held, tmp_path):
    flags = "-DD=4096", "-DH=14336", "--train", f"--recipe={recipe}", "--target=sm_90"
    sizes = Sizes(EXAMPLES / "ffn.ir", tmp_path / "ffn.so", *flags)
    # Backward's busiest kernel holds seven bytes for each hidden value, and three find room in the weights' gradients.
    # Under delayed it is an epilogue, which holds fewer.
    assert sizes(8192)[0] / (8192 * 14336) == pytest.approx(held, abs=0.3)
    workspaces = [sizes(tokens)[0] for tokens in [*range(100), *range(100, 40000, 97)]]
    assert workspaces == sorted(workspaces)


def test_several_buffers_share_one_result(tmp_path):
    source = tmp_path / "pair.ir"
    inputs = "x: f32[4096, 8], w: f32[8, 8], v: f32[8, 8], u: f32[8, 64]"
    source.write_text(f"graph pair({inputs}) {{\n y = matmul(matmul(x, w) * matmul(x, v), u)\n return y\n}}")
    assert (
        Sizes(source, tmp_path / "pair.so", "--target=cpu")()[0] // (4096 * 8 * 4) == 1
    )  # Only the last GEMM's operand.


@pytest.mark.long(unless=lambda tokens: tokens == 16384)
@pytest.mark.parametrize(
    ("sizes", "tokens"),
    [(("-DE=128", "-DC=8", "-DD=2048", "-DH=768"), 16384), (("-DE=8", "-DC=1", "-DD=7168", "-DH=2048"), 32768)],
)
def test_a_large_batch_has_a_packing_of_its_own(sizes, tokens, tmp_path):
    flags = *sizes, "--train", "--recipe=rowwise", "--recompute=all", "--target=cpu"
    sizes = Sizes(EXAMPLES / "experts.ir", tmp_path / "experts.so", *flags)
    assert sizes.workspaces(tokens)[1] < 1e9  # The packing for 8192 tokens would take half as much again.
    for needed in zip(*(sizes.workspaces(count) for count in range(0, 40000, 97)), strict=True):
        assert list(needed) == sorted(needed)


def test_backward_needs_no_room_for_forwards_weights(tmp_path):
    flags = "-DE=8", "-DC=2", "-DD=512", "-DH=2048", "--train", "--recipe=rowwise", "--target=sm_90"
    sizes = Sizes(EXAMPLES / "experts.ir", tmp_path / "experts.so", *flags)
    forward, backward = sizes.workspaces(1)
    assert sizes(1)[0] == forward > 8 * 4096 * 512 > 3 * backward


def test_deep_models_cast_each_weight_when_it_is_needed(tmp_path):
    source = tmp_path / "deep.ir"
    weights = ", ".join(f"w{i}: bf16[4096, 4096]" for i in range(12))
    chain = "linear(" * 12 + "x" + "".join(f", w{i})" for i in range(12))
    source.write_text(f"graph deep(x: bf16[M, 4096], {weights}) {{\n y = {chain}\n return y\n}}")
    assert Sizes(source, tmp_path / "deep.so", "--recipe=tensorwise", "--target=cpu")(16)[0] < 1.1 * 4096 * 4096


def test_weight_gradients_do_not_wait_for_the_end_of_backward(tmp_path):
    def workspace(layers):
        weights = "".join(f", w{i}: bf16[512, 512]" for i in range(layers))
        lines = "".join(f"x{i + 1} = tanh(linear(x{i}, w{i}))\n" for i in range(layers))
        (tmp_path / "deep.ir").write_text(f"graph deep(x0: bf16[M, 512]{weights}) {{\n{lines}return x{layers}\n}}")
        flags = "--train", "--recipe=rowwise", "--target=cpu", "-fsplit-gemm-scales"
        return Sizes(tmp_path / "deep.ir", tmp_path / f"{layers}.so", *flags)(8192)[0]

    assert workspace(16) < 1.2 * workspace(4)


# With epilogues, the last layers can have a kernel of their own, according to where the depth cuts their pattern.
@pytest.mark.parametrize("switch, odd_kernels", [("-fno-generate-gemm", 0), ("-fgenerate-gemm", 1)])
def test_backward_does_not_rebuild_the_residual_stream_and_layers_share_kernels(switch, odd_kernels, tmp_path):
    def build(layers):
        weights = "".join(f", w{i}: bf16[512, 512]" for i in range(layers))
        lines = "".join(f"x{i + 1} = x{i} + tanh(linear(rms_norm(x{i}), w{i}))\n" for i in range(layers))
        (tmp_path / "deep.ir").write_text(f"graph deep(x0: bf16[M, 512]{weights}) {{\n{lines}return x{layers}\n}}")
        flags = "--train", "--recipe=blockwise", "--target=cpu", switch
        kernels = fp8c(tmp_path / "deep.ir", *flags, "--emit=cuda").stdout.count("KERNEL(")
        return kernels, Sizes(tmp_path / "deep.ir", tmp_path / f"{layers}.so", *flags)(8192)[0]

    (few_kernels, few_bytes), (kernels, workspace) = build(12), build(48)
    assert kernels <= few_kernels + odd_kernels
    assert workspace - few_bytes < 2 * (8192 * 512 * 2), "packing varies by a tensor, not by one a layer"


@pytest.mark.long(unless=lambda recipe: recipe == "rowwise")
@pytest.mark.parametrize("recipe", ["none", "rowwise", "blockwise"])
def test_no_grouped_gemm_spills(recipe, tmp_path):
    flags = "-DE=128", "-DC=8", "-DD=2048", "-DH=768", "--train", f"--recipe={recipe}", "--target=sm_90", "--verbose"
    log = fp8c(EXAMPLES / "experts.ir", *flags, "--dump-kernels", tmp_path, "-o", tmp_path / "model.so").stderr
    gemms = [path.stem for path in tmp_path.glob("*.cu") if "GROUPED_" in path.read_text()]
    assert len(gemms) >= 4
    assert {re.search(rf"\b{name}\S* .* (\d+) bytes spilled", log)[1] for name in gemms} == {"0"}


@pytest.mark.long
def test_experts_compile_for_every_gpu(tmp_path):
    flags = "-DE=4", "-DC=2", "-DD=64", "-DH=32", "--recipe=rowwise", "--target=sm_89,sm_90,sm_100,sm_120", "--verbose"
    log = fp8c(EXAMPLES / "experts.ir", *flags, "-o", tmp_path / "model.so").stderr
    assert all(f" sm_{number}: " in log for number in (89, 90, 100, 120))


def test_scales_that_only_backward_uses_share_a_launch():
    flags = "--graph=plain", "-DK=2048", "-DN=512", "--train", "--recipe=rowwise", "--recompute=all", "--target=sm_90"
    plan = fp8c(EXAMPLES / "linear.ir", *flags, "--emit=plan").stdout
    assert len(re.findall(r"^kernel forward .*: flat", plan, re.M)) == 1
