"""Random graphs, under the default pass flags and under random ones.

Each is checked in two steps: the passes against the source, both in the interpreter; and then the kernels against
what the passes left. So the kernels must agree to the bit even where gemm-epilogue has dropped a rounding.
"""

import re

import numpy as np
import pytest
import random_experts
import random_graph
import random_layouts
from differential import compare, shrink
from harness import GPU, ROOT, fp8c, optional_passes
from random_graph import RECIPES


def draw(seed, kind=random_graph):
    """A graph and its flags. Even seeds have linears: any 36 seeds have each recipe with and without training."""
    generator = np.random.default_rng(seed)
    recipe = None if seed % 2 else RECIPES[seed // 6 % len(RECIPES)]
    text = kind.generate(generator, trains=seed % 3 == 2, recipe=recipe)
    if seed % 6 in (0, 1) or generator.random() < 0.3:
        return text, []
    switches = [*(f"-fno-{name}" for name in optional_passes()), "-fsplit-gemm-scales", "-fgemm-epilogue"]
    switches += ["-ffuse-gemm-consumers"] * 3
    switches += ["--recompute=weights", "--recompute=all"] * ("--train" in text)
    return text, [switch for switch in switches if generator.random() < 0.12]


def check(text, flags, target, folder, reference):
    def check_file(path):
        compare(path, target, folder, flags, random_graph.make_weights_simple, reference)

    source = folder / "random.ir"
    source.write_text(text)
    try:
        check_file(source)
    except AssertionError as difference:
        shrink(source, check_file, difference)
        raise AssertionError(f"with flags {flags}, this differs:\n{source.read_text()}") from difference


def check_passes(seed, folder, *more_flags, kind=random_graph):
    text, flags = draw(seed, kind)
    # The rounding that gemm-epilogue drops is one to bf16 or f16.
    flags += ["-fno-gemm-epilogue"] * ("f16" in text)
    check(text, [*flags, *more_flags], "rewritten", folder, reference="eval")
    return text, flags


def check_kernels(seed, target, folder):
    check(*draw(seed), target, folder, reference="rewritten")


@pytest.mark.parametrize("target", ["cpu", "cpu:sm_89"])
def test_passes(graph_seed, target, tmp_path):
    text, flags = check_passes(graph_seed, tmp_path, f"--target={target}")
    if "# flags" not in text:
        sources = tmp_path / "random.ir", tmp_path / "rewritten.ir"
        plans = [fp8c(path, *flags, f"--target={target}", "--emit=plan").stdout for path in sources]
        assert plans[0].count("gemm") == plans[1].count("gemm")


@pytest.mark.long(unless=lambda graph_seed: graph_seed in (*range(0, 36, 2), *range(1, 16, 2)))
@pytest.mark.gpu_short
@pytest.mark.parametrize("target", ["cpu", GPU])
def test_kernels(graph_seed, target, tmp_path):
    check_kernels(graph_seed, target, tmp_path)


@pytest.mark.long(unless=lambda graph_seed: graph_seed in (18, 20, 26, 30, 32))  # These have row or block scales.
def test_kernels_as_sm_89_lowers_them(graph_seed, tmp_path):
    check_kernels(graph_seed, "cpu:sm_89", tmp_path)


@pytest.mark.long(unless=lambda graph_seed: graph_seed < 36)
def test_passes_with_experts(graph_seed, tmp_path):
    check_passes(graph_seed, tmp_path, kind=random_experts)


@pytest.mark.long(unless=lambda graph_seed: graph_seed in (1, 3, 5, 8, 14, 24))
@pytest.mark.gpu_short
@pytest.mark.parametrize("target", ["sanitized", GPU])
def test_kernels_with_experts(graph_seed, target, tmp_path):
    """An expert's part of a buffer may be misaligned, which UBSan reports as a GPU would."""
    check(*draw(graph_seed, random_experts), target, tmp_path, reference="rewritten")


@pytest.mark.long(unless=lambda graph_seed: graph_seed < 36)
def test_passes_over_many_axes(graph_seed, tmp_path):
    check_passes(graph_seed, tmp_path, kind=random_layouts)


@pytest.mark.long(unless=lambda graph_seed: graph_seed < 10)
@pytest.mark.gpu_short
@pytest.mark.parametrize("target", ["sanitized", GPU])
def test_kernels_over_many_axes(graph_seed, target, tmp_path):
    check(*draw(graph_seed, random_layouts), target, tmp_path, reference="rewritten")


def test_every_recipe_is_drawn():
    library = (ROOT / "frontend/library/recipes.ir").read_text()
    assert sorted(re.findall(r"^recipe (\w+)", library, re.MULTILINE)) == sorted(RECIPES)


def first_finding(check_seed):
    with pytest.raises(AssertionError, match="this differs") as finding:
        for seed in range(60):
            check_seed(seed)
    return str(finding.value)


@pytest.mark.parametrize(
    "rule, culprit",
    [
        ("sqrt(x) => 1 / rsqrt(x)", "sqrt"),
        ("shift_in(history, amax) => history", "delayed"),
    ],
    ids=["value", "state"],
)
def test_a_fault_in_a_pass_is_found_and_shrunk(rule, culprit, tmp_path):
    (tmp_path / "wrong.rules").write_text(f"rule wrong: {rule}")
    graph = first_finding(lambda seed: check_passes(seed, tmp_path, f"--rules={tmp_path / 'wrong.rules'}"))
    assert culprit in graph and graph.count("\n  v") <= 3


@pytest.mark.long
def test_a_fault_in_the_device_library_is_found_and_shrunk(tmp_path, monkeypatch):
    (tmp_path / "c++").write_text(
        "sed -i 's/value = block.has_lane(i) ? value : Fold::identity();/;/' folds.cuh\nexec c++ \"$@\" -O0"
    )
    monkeypatch.setenv("CXX", f"sh {tmp_path / 'c++'}")
    assert first_finding(lambda seed: check_kernels(seed, "cpu", tmp_path)).count("\n  v") <= 4
