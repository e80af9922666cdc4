"""Runs the cmocka programs of unit/, built with sanitizers."""

import pytest
from harness import ROOT, SANITIZED, attempt


@pytest.mark.parametrize("name", sorted(path.stem for path in (ROOT / "tests/unit").glob("test_*.c")))
def test_unit(name, tmp_path):
    done = attempt(
        program=[SANITIZED.parent / "tests/unit" / name], cwd=ROOT, env={"FP8C_CACHE": str(tmp_path / "new/cache")}
    )
    assert done.returncode == 0, done.stdout + done.stderr
