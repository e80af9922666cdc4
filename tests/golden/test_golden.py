"""Each golden/**/NAME.ir lists commands as `# fp8c FLAGS`; NAME.out holds what they print.

`make golden` rewrites those.
"""

import re
import shlex

import pytest
from harness import ROOT, SANITIZED, attempt

GOLDEN = ROOT / "tests/golden"


@pytest.mark.parametrize("source", sorted(GOLDEN.rglob("*.ir")), ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_golden(source, request):
    transcript = ""
    for flags in re.findall(r"^# fp8c (.*)", source.read_text(), re.MULTILINE) or ["--emit=ir"]:
        target = [] if "--target" in flags else ["--target=sm_90"]
        done = attempt(source.name, *target, *shlex.split(flags), program=[SANITIZED], cwd=source.parent)
        assert done.returncode == (source.parent.name == "errors"), done.stderr
        transcript += f"$ fp8c {source.name} {flags}\n{done.stdout}{done.stderr}\n"
    if request.config.getoption("--rewrite-golden"):
        source.with_suffix(".out").write_text(transcript)
    assert transcript == source.with_suffix(".out").read_text()
