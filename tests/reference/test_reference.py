"""Results against PyTorch's and torchao's."""

import json

import pytest
import tensors
from harness import ROOT, TARGETS, Model, fp8c, optional_passes

CASES = sorted(path.parent for path in (ROOT / "tests/reference").rglob("case.json"))
each_case = pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)


def specification(case):
    return json.loads((case / "case.json").read_text())


def check(case, model):
    state = model.folder / "state.safetensors"
    state.unlink(missing_ok=True)
    flags = ["--state", state] if specification(case)["state"] else []
    for call, rules in enumerate(specification(case)["calls"]):
        got, want = model(case / f"in{call}.safetensors", *flags), tensors.load(case / f"want{call}.safetensors")
        for name, rule in rules.items():
            tensors.assert_meets(f"call {call}: {name}", got[name], want[name], rule)


@each_case
@pytest.mark.parametrize("target", ["eval", *TARGETS])
def test_default_build(case, target, tmp_path):
    check(case, Model(case / "model.ir", target, tmp_path, specification(case)["flags"]))


@each_case
@pytest.mark.parametrize("target", TARGETS)
def test_each_switch(case, target, tmp_path):
    """Switches that give the same code are run once."""
    source, flags = case / "model.ir", specification(case)["flags"]

    def generated(*switches):
        return tuple(fp8c(source, *flags, *switches, f"--emit={stage}").stdout for stage in ("c", "cuda"))

    switches = ["-O0", "-fsplit-gemm-scales", "--recompute=weights", "--recompute=all"]
    builds = {generated(switch): switch for switch in [*(f"-fno-{name}" for name in optional_passes()), *switches]}
    builds.pop(generated(), None)
    for switch in builds.values():
        check(case, Model(source, target, tmp_path, [*flags, switch]))


@each_case
def test_printed_ir_means_the_same(case, tmp_path):
    """A printed training graph is an ordinary one, whose inputs and outputs include the gradients."""
    fp8c(case / "model.ir", *specification(case)["flags"], "--target=sm_89", "--emit=ir", "-o", tmp_path / "printed.ir")
    check(case, Model(tmp_path / "printed.ir", "eval", tmp_path))


@pytest.mark.parametrize("name", ["both_layouts_row_and_column", "gemm_row_scales", "layer_norm_cast"])
def test_compiles_for_every_gpu(name, tmp_path):
    case = ROOT / "tests/reference/core" / name
    flags = [*specification(case)["flags"], "--target=sm_89,sm_90,sm_100,sm_120", "--verbose"]
    log = fp8c(case / "model.ir", *flags, "-o", tmp_path / "model.so").stderr
    assert all(f" sm_{number}: " in log for number in (89, 90, 100, 120))
