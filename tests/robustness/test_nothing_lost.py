"""A command is killed at each write, or refused each allocation. Every file must then be the old one or the new one."""

import re
import shutil
import signal
import subprocess

import pytest
import tensors
from harness import ROOT, attempt, fp8c, random_inputs

SOURCE = "graph g(x: bf16[M, 16], w: bf16[16, 16]) {\n y = linear(x, w, recipe = delayed)\n return y\n}"
# Each with its outputs, in the order in which they must appear.
COMMANDS = {
    "eval": ("eval g.ir in -o out --state=state", ["out", "state"]),
    "run": ("run ./g.so in -o out --state=state", ["out", "state"]),
    "report": ("g.ir --target=cpu --report=page --remarks=json --emit=c -o out", ["page", "out"]),
    "compile": ("copy.ir --target=cpu -o new.so", ["new.so", "new.h"]),
}


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nothing_lost")
    subprocess.run(
        ["cc", "-shared", "-fPIC", ROOT / "tests/robustness/faults.c", "-o", folder / "faults.so"], check=True
    )
    (folder / "g.ir").write_text(SOURCE)
    (folder / "copy.ir").write_text("graph g(x: f32[1]) {\n return x\n}")
    tensors.save(folder / "in", random_inputs(SOURCE, {"M": 5}))
    fp8c("g.ir", "--target=cpu", "-o", "g.so", cwd=folder)
    fp8c("eval", "g.ir", "in", "-o", "out", "--state=state", cwd=folder)
    for name in "out", "page", "new.so":
        (folder / name).write_text("earlier")
    shutil.copy(folder / "g.h", folder / "new.h")
    return folder


def with_fault(stage, folder, words, fault, at):
    """Gives how the command ended, and the files that it changed."""
    shutil.rmtree(folder)
    shutil.copytree(stage, folder)
    env = {"LD_PRELOAD": str(stage / "faults.so"), "FAULT": fault, "AT": str(at), "TMPDIR": str(folder.parent)}
    done = attempt(*words.split(), cwd=folder, env=env)
    old = {path.name: path.read_bytes() for path in stage.iterdir()}
    return done, {path.name: data for path in folder.iterdir() if (data := path.read_bytes()) != old.get(path.name)}


def each_fault(stage, folder, command, fault, most):
    words, outputs = COMMANDS[command]
    whole, wanted = with_fault(stage, folder, words, fault, 0)
    assert whole.returncode == 0 and wanted.keys() == set(outputs)
    calls = int(re.search(r"(\d+) calls", whole.stderr)[1])
    for at in sorted({*range(1, calls, 1 + calls // most), *range(max(1, calls - 4), calls + 1)}):
        done, changed = with_fault(stage, folder, words, fault, at)
        assert all(data in wanted.values() for data in changed.values()), f"call {at} left part of a file"
        written = [name for name in outputs if name in changed]
        assert written == outputs[: len(written)] and (done.returncode or changed == wanted), at
        assert done.returncode or done.stdout == whole.stdout, at
        yield done


@pytest.mark.parametrize("command", COMMANDS)
def test_a_kill(command, stage, tmp_path):
    endings = {done.returncode for done in each_fault(stage, tmp_path, command, "kill", most=12)}
    assert endings == {-signal.SIGKILL}


@pytest.mark.parametrize("command", ["eval", "run", "report"])
def test_a_failed_allocation(command, stage, tmp_path, request):
    most = 10**6 if request.config.getoption("--suite") == "long" else 150
    endings = list(each_fault(stage, tmp_path, command, "memory", most))
    for done in endings:
        by_loader = "cannot load" in done.stderr or "thread-local data: ABORT" in done.stderr
        assert done.returncode == 0 or by_loader or (done.returncode == 1 and "memory" in done.stderr), done.stderr
    assert any(done.returncode for done in endings)


def test_a_missing_library_has_its_remedy(stage, tmp_path):
    done, changed = with_fault(stage, tmp_path, "g.ir --target=sm_90 -o new.so", "library", "nvrtc")
    assert (done.returncode, changed) == (1, {})
    assert "cannot find libnvrtc.so.13; install CUDA 13 or the nvidia-cuda-nvrtc wheel" in done.stderr
