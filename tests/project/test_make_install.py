"""`make install`, and `fp8c doctor`."""

import re
import subprocess
import sysconfig

import pytest
from harness import PLAIN, ROOT, attempt, fp8c, has_gpu


def files_under(folder):
    return {str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file()}


def test_install_and_uninstall(tmp_path):
    def make(goal):
        words = f"DESTDIR={tmp_path}/a stage", "PREFIX=/opt/x"
        subprocess.run(["make", "-s", "-o", "build/fp8c", goal, *words], cwd=ROOT, check=True)

    make("install")
    prefix = tmp_path / "a stage/opt/x"
    assert {"bin/fp8c", "include/fp8c.h", "share/doc/fp8c/docs/command.md"} < files_under(prefix)
    source = prefix / "share/doc/fp8c/examples/delayed_cast.ir"
    fp8c(source, "-DK=16", "--target=cpu", "-o", "m.so", program=[prefix / "bin/fp8c"], cwd=tmp_path)
    page = (prefix / "share/man/man1/fp8c.1").read_text().replace("\\-", "-")
    for command in "compile", "quantize":
        for option in re.findall(r"^  (-\S+)", fp8c(command, "--help").stdout, re.MULTILINE):
            assert f".B {option}" in page
    (prefix / "bin/other").touch()
    make("uninstall")
    assert files_under(prefix) == {"bin/other"}


def test_nvidias_wheels_are_enough_without_a_toolkit():
    """The loader's cache would know a toolkit's libraries."""
    loader = re.search(r"interpreter: (.*)]", subprocess.check_output(["readelf", "-l", PLAIN], text=True))[1]
    env = {"CUDA_HOME": f"{sysconfig.get_path('purelib')}/nvidia/cu13", "LD_LIBRARY_PATH": ""}
    words = ROOT / "examples/delayed_cast.ir", "-DK=16", "--target=sm_90", "--emit=ptx"
    assert ".entry" in fp8c(*words, program=[loader, "--inhibit-cache", PLAIN], env=env).stdout


@pytest.mark.skipif(has_gpu(), reason="needs a machine without a GPU")
def test_doctor_names_each_remedy():
    done = attempt("doctor", env={"CXX": "no-such-compiler"})
    assert done.returncode == 1
    assert re.fullmatch(
        r"found +C compiler .+\nmissing +C\+\+ compiler .*install g\+\+.*\nfound +NVRTC +version 13\.\d+\n"
        r"found +cuBLASLt +version 13\..*\nmissing +GPU .*--target=cpu.*\n",
        done.stdout,
    )
