"""Experts' GEMMs against exact sums, and what a routing may and may not change."""

import numpy as np
import pytest
import tensors
from harness import GPU, ROOT, TARGETS, Model, Sizes, output_gradients, random_inputs
from resident import ResidentModel, fastest_model
from tensors import Tensor

EXACT = {"same": 1}
LAYER = ROOT / "examples/experts.ir"
FORMS = [(recipe, "bf16") for recipe in ("none", "tensorwise", "rowwise", "rowwise_with_gw_hp", "blockwise")]
FORMS += [("none", "f16"), ("none", "f32"), ("blockwise", "f32")]
# E, N, K, and each call's counts, which are repeated over the experts. They reach narrow and wide tiles, pairs of
# blocks, tiles that are nearly empty, and more experts than a warp has lanes.
SIZES = {
    "small": (35, 20, 24, [[0, 1, 0, 0, 0, 0, 0], [0], [3] * 33 + [130]]),
    "many": (140, 520, 136, [[0, 1, 16, 17, 0, 64, 65, 128, 129, 300], [0] * 138 + [1], [0]]),
    "few": (2, 512, 272, [[2200, 1930], [0, 4100], [5, 0]]),
}


def exact_values(generator, *shape):
    """Every amax is 7 times a power of two, so every scale is a power of two, and sums are exact in any order."""
    sizes = generator.choice([1, 0.5], (*shape[:-1], 1)) * generator.choice([1, 0.5], shape[-1])
    return (generator.choice([-7, 0, 7], shape, p=[0.25, 0.5, 0.25]) * sizes).astype(np.float32)


def shuffled_ids(generator, experts, counts):
    """With a few that name no expert, unless there are no rows at all."""
    ids = np.arange(experts).repeat(np.resize(counts, experts))
    return generator.permutation(np.concatenate([ids, [-1, experts, -(2**31), 2**31 - 1][: 4 * bool(len(ids))]]))


def as_ids(ids):
    return Tensor("I32", np.asarray(ids, "<i4"))


@pytest.mark.long(unless=lambda form, size: (form, size) == (FORMS[4], "small"))
@pytest.mark.gpu_short
@pytest.mark.optimised
@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("form", FORMS, ids="-".join)
@pytest.mark.parametrize("target", TARGETS)
def test_exact_sums(form, size, target, tmp_path):
    (recipe, dtype), (experts, n, k, calls), generator = form, SIZES[size], np.random.default_rng(0)
    signature = f"x: {dtype}[M, {k}], ids: i32[M], w: {dtype}[{experts}, {n}, {k}]"
    (tmp_path / "g.ir").write_text(f"graph g({signature}) {{\n y = linear(x, w, expert = ids)\n return y\n}}")
    model = ResidentModel(tmp_path / "g.ir", target, tmp_path, ["--train", f"--recipe={recipe}"])
    w = exact_values(generator, experts, n, k) * generator.choice(np.float32([1, 0.25]), (experts, 1, 1))
    for counts in calls:
        ids = shuffled_ids(generator, experts, counts)
        x, g = (exact_values(generator, len(ids), width) / 2 ** (ids[:, None] % 3) for width in (k, n))
        want = {"y": np.zeros_like(g), "x.grad": np.zeros_like(x), "w.grad": np.zeros_like(w)}
        for expert, rows in enumerate(ids == np.arange(experts)[:, None]):
            want["y"][rows], want["x.grad"][rows] = x[rows] @ w[expert].T, g[rows] @ w[expert]
            want["w.grad"][expert] = g[rows].T @ x[rows]
        x[ids < 0] = g[ids >= experts] = np.nan
        inputs = {name: Tensor.near(dtype, values) for name, values in {"x": x, "w": w, "y.grad": g}.items()}
        got = model.step(inputs | {"ids": as_ids(ids)})
        for name, values in want.items():
            np.testing.assert_array_equal(got[name].values, Tensor.rounded(dtype, values).values, f"{name}, {counts}")


def layer_and_inputs(sizes, tokens):
    inputs = random_inputs(LAYER.read_text(), sizes | {"T": tokens})
    inputs |= {name: Tensor.near("bf16", inputs[name].values / 8) for name in ("gate_up", "down")}
    return [f"-D{name}={size}" for name, size in sizes.items()], inputs | output_gradients({"y": inputs["x"]})


@pytest.mark.long(unless=lambda recipe: recipe == "blockwise")
@pytest.mark.gpu_short
@pytest.mark.optimised
@pytest.mark.parametrize("recipe", ["none", "tensorwise", "delayed", "rowwise", "blockwise"])
@pytest.mark.parametrize("target", TARGETS)
def test_fusion_and_recomputation_change_no_bit(recipe, target, tmp_path):
    sizes, tokens = ({"D": 528, "H": 384}, 4100) if target == "gpu" else ({"D": 16, "H": 128}, 130)
    flags, inputs = layer_and_inputs(sizes | {"E": 5, "C": 2}, tokens)
    fused, apart = (
        fastest_model(LAYER, target, tmp_path, [*flags, "--train", f"--recipe={recipe}", *switches]).step(inputs)
        for switches in (["-ffuse-gemm-consumers"], ["-fno-fuse-gemm-consumers", "-fno-sort-once", "--recompute=all"])
    )
    assert fused.keys() == apart.keys() and np.any(fused["gate_up.grad"].values)
    for name in fused:
        tensors.assert_meets(name, fused[name], apart[name], EXACT)


@pytest.mark.parametrize("target", ["eval", "cpu", GPU])
def test_casts_of_indices(target, tmp_path):
    (tmp_path / "g.ir").write_text(
        "graph g(x: f32[M, 1], ids: i32[M]) {\n i = cast(x, i32)\n f = cast(ids, f32)\n"
        " j = transpose(broadcast(ids, [2, M]))\n return i, f, j\n}"
    )
    ids = [2**31 - 1, -(2**31), 2**24 + 1, -1, 0x7F800001, 0]
    x = Tensor.near("f32", [[-1.9], [2.9], [np.nan], [np.inf], [-1e10], [2**31]])
    got = Model(tmp_path / "g.ir", target, tmp_path)({"x": x, "ids": as_ids(ids)})
    assert got["i"].stored.ravel().tolist() == [-1, 2, 0, 2**31 - 1, -(2**31), 2**31 - 1]
    assert got["f"].values.tolist() == np.float32(ids).tolist()
    assert got["j"].stored.tolist() == [[each, each] for each in ids]


def test_few_tokens_need_no_room_for_idle_experts(tmp_path):
    sizes = Sizes(LAYER, tmp_path / "layer.so", "--target=cpu", "-DE=256", "-DC=2", "-DD=16", "-DH=16")
    (one, *_), (many, *_) = sizes(1), sizes(128)
    assert 100 * one < many


def test_more_rows_than_kernels_can_count_are_refused(tmp_path):
    sizes = Sizes(LAYER, tmp_path / "layer.so", "--target=cpu", "-DE=4", "-DC=8", "-DD=16", "-DH=16")
    assert sizes(2**28 - 200)[0]
    with pytest.raises(AssertionError):
        sizes(2**28)
