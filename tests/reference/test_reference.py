"""Results against PyTorch's and torchao's."""

import json
import platform
import subprocess
import sys

import pytest
import tensors
from harness import ROOT, TARGETS, Model, code_digest, fp8c, optional_passes, plans_differ_on_sm_89, target_flag
from resident import fastest_model

REFERENCE = ROOT / "tests/reference"
CASES = sorted(path.parent for path in REFERENCE.rglob("case.json"))
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
SWITCH_SAMPLE = "both_layouts_delayed", "dequantise_then_matmul", "per_channel_checkpoint", "linear_rowwise"
SWITCH_SAMPLE += "experts_layer", "general_ops"


def specification(case):
    return json.loads((case / "case.json").read_text())


def check(case, target, folder, switches=()):
    model = fastest_model(case / "model.ir", target, folder, [*specification(case)["flags"], *switches])
    check_model(case, model)


def check_model(case, model):
    for call, rules in enumerate(specification(case)["calls"]):
        got = model.step(tensors.load(case / f"in{call}.safetensors"))
        want = tensors.load(case / f"want{call}.safetensors")
        for name, rule in rules.items():
            tensors.assert_meets(f"call {call}: {name}", got[name], want[name], rule)


@pytest.mark.gpu_short
@each_case
@pytest.mark.parametrize("target", ["eval", *TARGETS])
def test_default_build(case, target, tmp_path):
    check(case, target, tmp_path)


def cases_that_differ_on_sm_89():
    """Without block scales in the GEMM, the blockwise recipe's kernels are too slow to run unoptimised."""
    return [
        pytest.param(case, id=case.name, marks=[pytest.mark.optimised] * ("blockwise" in case.name))
        for case in CASES
        if plans_differ_on_sm_89(case / "model.ir", *specification(case)["flags"])
    ]


@pytest.mark.parametrize("case", cases_that_differ_on_sm_89())
def test_as_sm_89_lowers_it(case, tmp_path):
    check(case, "cpu:sm_89", tmp_path)


@pytest.mark.optimised
@pytest.mark.parametrize("name", ["core/cast_f32_ties", "infer/block_checkpoint", "train/delayed_history"])
def test_optimised_and_inside_this_process(name, tmp_path):
    """Users' cpu builds are optimised, and the GPU suites load models as this test does."""
    check(REFERENCE / name, "resident-cpu", tmp_path)


def all_switches():
    """Each is some flags. Two passes act only around cuBLASLt, so they are also switched with generate-gemm off."""
    on_library = ["-fno-split-gemm-scales", "-fno-gemm-epilogue"]
    switches = [f"-fno-{name}" for name in optional_passes()]
    switches += ["-O0", "-fsplit-gemm-scales", "-fgemm-epilogue", "--recompute=weights", "--recompute=all"]
    return [[switch, *["-fno-generate-gemm"] * (switch in on_library)] for switch in switches]


@pytest.mark.long(unless=lambda case: case.name in SWITCH_SAMPLE)
@each_case
@pytest.mark.parametrize("target", TARGETS)
def test_each_switch(case, target, tmp_path):
    """Switches that give the same code are run once."""
    words = case / "model.ir", *specification(case)["flags"], target_flag(target)
    distinct = {code_digest(*words, *switch): switch for switch in all_switches()}
    distinct.pop(code_digest(*words), None)
    for switch in distinct.values():
        check(case, target, tmp_path, switch)


@pytest.mark.parametrize("switch", all_switches(), ids=" ".join)
def test_the_sample_has_code_that_each_switch_changes(switch):
    sample = [(case / "model.ir", *specification(case)["flags"]) for case in CASES if case.name in SWITCH_SAMPLE]
    sample = [(*words, "--target=cpu", *switch[1:]) for words in sample]
    assert any(code_digest(*words, switch[0]) != code_digest(*words) for words in sample)


@each_case
def test_printed_ir_means_the_same(case, tmp_path):
    """A printed training graph is an ordinary one, whose inputs and outputs include the gradients."""
    fp8c(case / "model.ir", *specification(case)["flags"], "--target=sm_89", "--emit=ir", "-o", tmp_path / "printed.ir")
    check_model(case, Model(tmp_path / "printed.ir", "eval", tmp_path))


@pytest.mark.long(unless=lambda name: name == "both_layouts_row_and_column")
@pytest.mark.parametrize("name", ["both_layouts_row_and_column", "gemm_row_scales", "layer_norm_cast"])
def test_compiles_for_every_gpu(name, tmp_path):
    case = REFERENCE / "core" / name
    flags = [*specification(case)["flags"], "--target=sm_89,sm_90,sm_100,sm_120", "--verbose"]
    log = fp8c(case / "model.ir", *flags, "-o", tmp_path / "model.so").stderr
    assert all(f" sm_{number}: " in log for number in (89, 90, 100, 120))


@pytest.mark.skipif(platform.machine() != "x86_64", reason="PyTorch's sums have another order on other processors")
@pytest.mark.long
def test_the_generator_makes_these_cases(tmp_path):
    def files(folder):
        cases = [path.parent for path in folder.rglob("case.json")]
        return {str(path.relative_to(folder)): path.read_bytes() for case in cases for path in case.iterdir()}

    subprocess.run([sys.executable, REFERENCE / "generator", tmp_path], check=True)
    made, kept = files(tmp_path), files(REFERENCE)
    assert sorted(name for name in made | kept if made.get(name) != kept.get(name)) == []
