"""Each release of torchtitan is installed in an environment of its own."""

import runpy
import site
import subprocess
import sys

import pytest
from harness import ROOT
from launching import run_ranks

pytestmark = pytest.mark.network

CHECKS = {
    1: ["settings", "follows_bf16-llama3-compile", "follows_bf16-qwen3-compile"],
    2: [
        "experts_on_their_ranks-delayed",
        "follows_bf16-qwen3-ep",
        "resumes-qwen3-ep",
        "follows_bf16-llama3-gather",
        "follows_bf16-llama3-tp-compile",
    ],
    4: ["experts_on_their_ranks-delayed", "experts_on_their_ranks-rowwise"],
}


def environment(folder, *packages, shares_ours):
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    if shares_ours:
        (own,) = folder.glob("lib/*/site-packages")
        (own / "shared.pth").write_text("\n".join(site.getsitepackages()))
    subprocess.run([folder / "bin/pip", "install", "-q", "--no-compile", *packages], check=True)
    return folder / "bin/python"


@pytest.fixture(scope="module")
def pinned(tmp_path_factory):
    return environment(tmp_path_factory.mktemp("torchtitan"), "torchtitan==0.2.2", shares_ours=True)


@pytest.mark.parametrize("ranks", CHECKS)
def test_the_converter(ranks, pinned, tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HOME", str(tmp_path / "cache"))
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    runpy.run_path(str(ROOT / "tests/bench/titan_job.py"))["write_corpus"](tmp_path)
    run_ranks("titan_ranks.py", ranks, "cpu", tmp_path, CHECKS[ranks], pinned)


def test_the_transform(tmp_path):
    python = environment(tmp_path / "newest", "torchtitan==0.4.0", "torch==2.16.*", shares_ours=False)
    run_ranks("newest_titan_ranks.py", 2, "cpu", tmp_path, ["llama3-rowwise-tp", "qwen3-delayed-ep"], python)
