"""The README's example, from an installed package, outside the checkout."""

import os
import re
import subprocess
import sys

import pytest
from harness import CXX, ROOT, is_hurried

EXAMPLE = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
# Nothing of the checkout's or of a toolkit's.
HIDDEN = "FP8C", "PYTHONPATH", "CUDA_HOME", "LD_LIBRARY_PATH"


def run(*command, folder, **more):
    env = {name: value for name, value in os.environ.items() if name not in HIDDEN} | more
    done = subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout


def check(python, command, folder, **env):
    inductor = f"import torch._inductor.config\ntorch._inductor.config.fallback_by_default = {is_hurried()}\n"
    assert "1 regions in FP8" in run(python, "-c", inductor + EXAMPLE, folder=folder, **env)
    ptx = run(command, ROOT / "examples/cast.ir", "-DK=8", "--target=sm_90", "--emit=ptx", folder=folder, **env)
    assert "cvt.rn.satfinite.e4m3x2" in ptx


def test_wheel_beside_this_pytorch(tmp_path):
    compiler = {"CC": str(CXX), "TEST_CXX": os.environ.get("CC", "cc"), "CCACHE_DISABLE": "1"} if is_hurried() else {}
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, folder=ROOT, **compiler)
    (wheel,) = tmp_path.glob("*.whl")
    run(sys.executable, "-m", "pip", "install", "--no-deps", "--no-index", "--target=site", wheel, folder=tmp_path)
    needed = re.findall(r"GLIBC_2\.(\d+)", run("readelf", "-V", *tmp_path.glob("site/*/bin/*[c1]"), folder=tmp_path))
    assert f"-manylinux_2_{max(map(int, needed))}_" in wheel.name
    assert (tmp_path / "site/fp8c/py.typed").exists()
    assert str(tmp_path) in run("ldd", "site/fp8c_command/bin/fp8c", folder=tmp_path), "it needs the system's cJSON"
    check(sys.executable, "site/bin/fp8c", tmp_path, PYTHONPATH=str(tmp_path / "site"))


@pytest.mark.network
@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_fresh_environment(origin, tmp_path):
    run(sys.executable, "-m", "venv", "fresh", folder=tmp_path)
    package = f"git+file://{ROOT}"
    if origin == "wheel":
        run("fresh/bin/pip", "wheel", "--no-deps", ROOT, folder=tmp_path, SYSTEM_CUDA="")
        (package,) = tmp_path.glob("*.whl")
    run("fresh/bin/pip", "install", package, folder=tmp_path, SYSTEM_CUDA="")
    check("fresh/bin/python", "fresh/bin/fp8c", tmp_path)


@pytest.mark.network
def test_the_newest_pytorch(tmp_path):
    """The quick suite's tests of the package, with whatever the index has today."""
    run(sys.executable, "-m", "venv", "newest", folder=tmp_path)
    python, packages = tmp_path / "newest/bin/python", ["torch", "torchao", "transformers", "accelerate", "pytest"]
    run(python, "-m", "pip", "install", *packages, folder=tmp_path)
    names = "backend convert debugging distributed functional hub_kernels keeping layer lifecycle mixtures models"
    names += " roles workflows"
    files = [f"tests/pytorch/test_{name}.py" for name in names.split()]
    run(
        python, "-m", "pytest", "-q", f"--basetemp={tmp_path / 'runs'}", *files, folder=ROOT, CXX=os.environ["TEST_CXX"]
    )
