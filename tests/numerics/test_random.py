"""Random graphs under random pass flags. "rewritten" is the interpreter on the IR that the passes leave."""

import numpy as np
import pytest
import random_graph
from differential import compare, shrink
from harness import fp8c, optional_passes


def check(seed, target, folder, more_flags=()):
    generator = np.random.default_rng(seed)
    source = folder / "random.ir"
    source.write_text(random_graph.generate(generator, trains=seed % 3 == 2))
    may_change_bits = "scaled-gemm", "gemm-epilogue"
    flags = [f"-fno-{name}" for name in optional_passes() if name in may_change_bits or generator.random() < 0.1]
    try:
        compare(source, target, folder, [*flags, *more_flags])
    except AssertionError as difference:
        shrink(source, target, folder, [*flags, *more_flags])
        raise AssertionError(f"with {' '.join(flags)}, this differs:\n{source.read_text()}") from difference
    return source, flags


@pytest.mark.parametrize("target", ["rewritten", "cpu", pytest.param("resident", marks=pytest.mark.gpu, id="gpu")])
def test_random_graph(graph_seed, target, tmp_path):
    source, flags = check(graph_seed, target, tmp_path)
    if target == "rewritten" and "--train" not in source.read_text():
        plans = [fp8c(path, *flags, "--emit=plan").stdout for path in (source, tmp_path / "rewritten.ir")]
        assert plans[0].count("gemm") == plans[1].count("gemm")


def first_finding(target, folder, flags=()):
    with pytest.raises(AssertionError, match="this differs") as finding:
        for seed in range(40):
            check(seed, target, folder, flags)
    return str(finding.value)


def test_a_fault_in_a_pass_is_found_and_shrunk(tmp_path):
    (tmp_path / "wrong.rules").write_text("rule wrong: sqrt(x) => 1 / rsqrt(x)")
    graph = first_finding("rewritten", tmp_path, [f"--rules={tmp_path / 'wrong.rules'}"])
    assert "sqrt" in graph and graph.count("\n  v") <= 3


@pytest.mark.slow
def test_a_fault_in_the_device_library_is_found_and_shrunk(tmp_path, monkeypatch):
    (tmp_path / "c++").write_text(
        "sed -i 's/value = block.has_lane(i) ? value : Fold::identity();/;/' folds.cuh\nexec c++ \"$@\""
    )
    monkeypatch.setenv("CXX", f"sh {tmp_path / 'c++'}")
    assert first_finding("cpu", tmp_path).count("\n  v") <= 4
