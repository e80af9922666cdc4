"""The generated GEMM against exact sums, and its epilogues against separate kernels."""

import math

import numpy as np
import pytest
import tensors
from differential import compare
from harness import GPU, ROOT, fp8c, output_gradients, random_inputs
from resident import ResidentModel
from tensors import Tensor

DEFAULT, LIBRARY, GENERATED = 0, 1, 9  # Values of gemm_candidate.
EXACT = {"same": 1}
# The rows and the depth that one scale covers, for a and for b. 0 is all of them.
COVERS = {
    "scalar": ((0, 0), (0, 0)),
    "rows": ((1, 0), (1, 0)),
    "128x128": ((1, 128), (128, 128)),
    "1x128": ((1, 128), (1, 128)),
}
FORMS = [
    ("scalar", True, "e4m3", "e4m3", "bf16"),
    ("scalar", False, "e5m2", "e4m3", "f32"),
    ("scalar", False, "e4m3", "e5m2", "f16"),
    ("rows", True, "e4m3", "e4m3", "f16"),
    ("rows", False, "e4m3", "e4m3", "bf16"),
    ("128x128", False, "e4m3", "e4m3", "bf16"),
    ("128x128", False, "e4m3", "e4m3", "f32"),
    ("1x128", False, "e4m3", "e4m3", "bf16"),
]
# N, K, and the token counts for a GPU. They reach narrow and wide tiles, odd pairs, several turns, and a split K.
SIZES = {"many_tiles": (520, 261, [0, 1, 133, 1930, 5600, 11150]), "long_k": (131, 6200, [1, 17, 300])}
MOST_TOKENS_ON_CPU = {"many_tiles": 133, "long_k": 17}


def scale_shape(rows, inner, cover):
    down, along = cover
    return [rows if down == 1 else math.ceil(rows / down), math.ceil(inner / along) if along else 1] if down else []


def gemm_source(form, n, k):
    scales, fast, type_a, type_b, result = form
    shapes = [str(scale_shape(*each)).replace("'", "") for each in zip(("M", n), (k, k), COVERS[scales], strict=True)]
    arguments = {"128x128": "sa, sb, block = 128", "1x128": "laid_out(sa, a), laid_out(sb, b)"}.get(scales, "sa, sb")
    return f"""func laid_out(scales, matrix) = block_scales(repeat_blocks(scales, [1, 128], shape_of(matrix)), [1, 128])
graph g(a: {type_a}[M, {k}], b: {type_b}[{n}, {k}], sa: f32{shapes[0]}, sb: f32{shapes[1]}) {{
  y = scaled_matmul(a, b, {arguments}, dtype = {result}, fast_accum = {str(fast).lower()}) + 0
  return y
}}"""


def simple_operand(generator, rows, inner, cover):
    """Codes, scales, and their product. Sums of these are exact in any order, even in the tensor cores."""
    codes = generator.integers(-2, 3, (rows, inner)).astype(np.float32)
    scales = np.asarray(generator.choice([0.5, 1, 2], scale_shape(rows, inner, cover)), np.float32)
    if not cover[0]:
        return codes, scales, codes * scales
    return codes, scales, codes * scales.repeat(cover[0], 0).repeat(cover[1] or inner, 1)[:rows, :inner]


def in_fp8(dtype, codes):
    return Tensor(tensors.NAMES[dtype], Tensor.near(dtype, np.arange(-2, 3)).stored[codes.astype(int) + 2])


def resident(source, target, folder, flags, candidate):
    model = ResidentModel(source, target, folder, flags)
    model.gemm_candidate = candidate
    return model


@pytest.mark.long(unless=lambda form, size: (form, size) in ((FORMS[3], "many_tiles"), (FORMS[7], "long_k")))
@pytest.mark.gpu_short
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("form", FORMS, ids=lambda form: "-".join(map(str, form)))
@pytest.mark.parametrize("target", ["cpu", GPU])
def test_exact_sums(form, size, target, tmp_path):
    (scales, _, type_a, type_b, result), (n, k, token_counts) = form, SIZES[size]
    (tmp_path / "g.ir").write_text(gemm_source(form, n, k))
    model, generator = ResidentModel(tmp_path / "g.ir", target, tmp_path, []), np.random.default_rng(0)
    b, sb, scaled_b = simple_operand(generator, n, k, COVERS[scales][1])
    for tokens in (m for m in token_counts if target == "gpu" or m <= MOST_TOKENS_ON_CPU[size]):
        a, sa, scaled_a = simple_operand(generator, tokens, k, COVERS[scales][0])
        inputs = {"a": in_fp8(type_a, a), "b": in_fp8(type_b, b)}
        inputs |= {"sa": Tensor.near("f32", sa), "sb": Tensor.near("f32", sb)}
        want = Tensor.rounded(result, scaled_a @ scaled_b.T + 0)
        for model.gemm_candidate in (GENERATED, LIBRARY, DEFAULT) if target == "gpu" else (DEFAULT,):
            tensors.assert_meets(
                f"M = {tokens}, candidate {model.gemm_candidate}", model.step(inputs)["y"], want, EXACT
            )


BLOCKS = [
    ("ffn", "delayed"),
    ("ffn", "tensorwise"),
    ("ffn", "rowwise"),
    ("ffn", "blockwise"),
    ("fused_gate_up", "delayed"),
    ("fused_gate_up", "blockwise"),
    ("gelu_block", "delayed"),
    ("geglu", "rowwise"),
    ("squared_relu", "tensorwise"),
    ("own_func", "tensorwise"),
]


def block_and_inputs(graph, dimensions):
    source = ROOT / ("examples/ffn.ir" if graph == "ffn" else "tests/numerics/blocks.ir")
    signature = source.read_text().split(f"graph {graph}(")[1].split("{")[0]
    inputs = random_inputs(signature, dimensions)
    inputs = {name: Tensor.near("bf16", each.values / (8 if name[0] == "w" else 1)) for name, each in inputs.items()}
    flags = [f"--graph={graph}", f"-DD={dimensions['D']}", f"-DH={dimensions['H']}", "--train"]
    return source, flags, inputs | output_gradients({"y": inputs["x"]})


@pytest.mark.long(unless=lambda graph, recipe: (graph, recipe) in (BLOCKS[4], BLOCKS[9]))
@pytest.mark.parametrize("graph, recipe", BLOCKS)
@pytest.mark.parametrize("target", ["cpu", GPU])
def test_an_epilogue_changes_no_bit(graph, recipe, target, tmp_path):
    dimensions = {"M": 1100, "D": 528, "H": 2176} if target == "gpu" else {"M": 270, "D": 24, "H": 128}
    source, flags, inputs = block_and_inputs(graph, dimensions)
    fused, separate = (
        resident(source, target, tmp_path, [*flags, f"--recipe={recipe}", switch], GENERATED)
        for switch in ("-ffuse-gemm-consumers", "-fno-fuse-gemm-consumers")
    )
    for _ in range(1 + (recipe == "delayed")):
        got, want = fused.step(inputs), separate.step(inputs)
        assert got.keys() == want.keys()
        for name in want:
            # An epilogue sums a bias's gradient over the tokens in another order.
            tensors.assert_meets(name, got[name], want[name], {"db": 50} if name == "b1.grad" else EXACT)


@pytest.mark.parametrize(
    "recipe, rows, body",
    [
        ("delayed", 20, "h = linear(x, w1)\n y = rms_norm(h)\n z = linear(h, w2)"),
        ("blockwise", 1, "y = linear(tanh(linear(x, w1)), w2, b)\n z = -b"),
    ],
    ids=["a guarded GEMM needs a later sum", "a reader of the epilogue's value comes early"],
)
def test_fusing_keeps_each_step_after_its_operands(recipe, rows, body, tmp_path):
    def graph(size):
        inputs = f"x: bf16[{rows}, {size}], w1: bf16[{size}, {size}], w2: bf16[{size}, {size}], b: bf16[{size}]"
        comments = f"# flags --train --recipe={recipe}\n# db y=60 z=60 x.grad=40 w1.grad=40 w2.grad=40 b.grad=60\n"
        (tmp_path / "g.ir").write_text(f"{comments}graph g({inputs}) {{\n {body}\n return y, z\n}}")
        return tmp_path / "g.ir"

    assert "epilogue" in fp8c(graph(14336), "--train", f"--recipe={recipe}", "--target=sm_90", "--emit=plan").stdout
    compare(graph(128), "cpu", tmp_path, ["-ffuse-gemm-consumers"])


@pytest.mark.gpu
def test_first_delayed_step_equals_tensorwise_in_every_form(tmp_path):
    sizes = {"D": 512, "H": 6144}
    source, flags, _ = block_and_inputs("ffn", sizes | {"M": 1})
    delayed, tensorwise = (
        ResidentModel(source, "gpu", tmp_path, [*flags, f"--recipe={recipe}"]) for recipe in ("delayed", "tensorwise")
    )
    for tokens in 16, 200, 700, 4200:
        inputs, delayed.state = block_and_inputs("ffn", sizes | {"M": tokens})[2], {}
        got = delayed.step(inputs)
        for name, want in tensorwise.step(inputs).items():
            tensors.assert_meets(f"{name} at M = {tokens}", got[name], want, EXACT)
