"""Generated kernels against the interpreter, on the graphs in graphs/.

A graph's comments give its calls (`# call M=133`) the outputs that need not be exact (`# db y=100`),
and any flags that make it train (`# flags --train`).
"""

import re

import numpy as np
import pytest
import random_graph
import tensors
from harness import GPU, ROOT, TARGETS, Model, fp8c, optional_passes, output_gradients, random_inputs


def settings(text, word):
    lines = re.findall(f"^# {word}\\b(.*)", text, re.MULTILINE)
    return [{name: int(value) for name, value in re.findall(r"([\w.]+)=(\d+)", line)} for line in lines]


def compare(source, target, folder, flags=(), spoil=None):
    text = source.read_text()
    decibels = {name: least for line in settings(text, "db") for name, least in line.items()}
    meaning = "".join(re.findall("^# flags(.*)", text, re.MULTILINE)).split()
    reference, model = Model(source, "eval", folder, meaning), Model(source, target, folder, [*meaning, *flags])
    for seed, dimensions in enumerate(settings(text, "call") or [{}]):
        inputs = random_inputs(text, dimensions, seed)
        if meaning:
            inputs |= output_gradients(Model(source, "eval", folder)(inputs), seed)
        if spoil:
            spoil(inputs)
        want, got = reference(inputs), model(inputs)
        assert got.keys() == want.keys()
        for name in want:
            rule = {"db": decibels[name]} if name in decibels else {"same": 1}
            tensors.assert_meets(f"{name} at {dimensions}", got[name], want[name], rule)


each_graph = pytest.mark.parametrize("source", sorted((ROOT / "tests/graphs").glob("*.ir")), ids=lambda path: path.stem)


@each_graph
@pytest.mark.parametrize("target", ["sanitized", GPU])
def test_graph(source, target, tmp_path):
    compare(source, target, tmp_path)


@each_graph
@pytest.mark.parametrize("target", TARGETS)
def test_graph_without_optional_passes(source, target, tmp_path):
    compare(source, target, tmp_path, ["-O0"])


def test_more_inputs_than_one_launch_can_take(tmp_path):
    scalars = [[f"{letter}{i}" for i in range(90)] for letter in "abc"]
    a, b, c = (" + ".join(["x", *names]) for names in scalars)
    inputs = ", ".join(f"{name}: f32[]" for names in scalars for name in names)
    source = tmp_path / "many.ir"
    source.write_text(f"graph many(x: f32[8], {inputs}) {{\n y = select({a} > 0, {b}, {c})\n return y\n}}")
    compare(source, "sanitized", tmp_path)


@pytest.mark.parametrize("special", [np.nan, np.inf, -0.0])
@pytest.mark.parametrize("target", TARGETS)
def test_one_special_value_among_finite_ones(special, target, tmp_path):
    def spoil(inputs):
        values = inputs["x"].values * (special != 0)
        values.flat[-1:] = special
        inputs["x"] = tensors.Tensor.near("bf16", values)

    compare(ROOT / "tests/graphs/quantise.ir", target, tmp_path, spoil=spoil)


@pytest.mark.parametrize("target", TARGETS)
def test_random_graph(graph_seed, target, tmp_path):
    generator = np.random.default_rng(graph_seed)
    source = tmp_path / "random.ir"
    source.write_text(random_graph.generate(generator, trains=graph_seed % 3 == 2))
    # These two passes may change bits.
    flags = [
        f"-fno-{name}"
        for name in optional_passes()
        if name in ("scaled-gemm", "gemm-epilogue") or generator.random() < 0.1
    ]
    print(source.read_text(), flags)
    compare(source, target, tmp_path, flags)
    printed = tmp_path / "printed.ir"
    printed.write_text(fp8c(source, *flags, "--emit=ir").stdout)
    assert fp8c(printed, *flags, "--emit=plan").stdout.count("gemm") == fp8c(
        source, *flags, "--emit=plan"
    ).stdout.count("gemm")
