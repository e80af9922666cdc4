"""docs/tour.md shows exactly what its commands print. `make golden` rewrites that output."""

import re
import shlex
import subprocess

from harness import PLAIN, ROOT

TOUR = ROOT / "docs/tour.md"
TRANSCRIPT = re.compile(r"(?<=^```\n)\$ .*?(?=^```)", re.MULTILINE | re.DOTALL)


def run_again(transcript):
    fresh = ""
    for command in re.findall(r"^\$ (.*)", transcript[0], re.MULTILINE):
        script = command.replace("build/fp8c", f"{shlex.quote(str(PLAIN))} --target=sm_90")
        done = subprocess.run(["bash", "-o", "pipefail", "-c", script], capture_output=True, text=True, cwd=ROOT)
        assert done.returncode == 0 and done.stdout, f"{command}\n{done.stderr}"
        fresh += f"$ {command}\n{done.stdout}{done.stderr}"
    return fresh


def test_tour_shows_what_is_printed(request):
    fresh, count = TRANSCRIPT.subn(run_again, TOUR.read_text())
    assert count
    if request.config.getoption("--rewrite-golden"):
        TOUR.write_text(fresh)
    assert fresh == TOUR.read_text()
