"""The training examples and the wall-clock benchmark, at tiny sizes."""

import os
import re
import subprocess
import sys

import pytest
import torch
from harness import ROOT
from networks import REAL_TEXT

pytestmark = pytest.mark.long


def printed_rows(script, *words):
    env = os.environ | {"PYTHONPATH": str(ROOT / "frontend/python"), "CUDA_VISIBLE_DEVICES": ""}
    text = subprocess.check_output([sys.executable, ROOT / script, *words], env=env, text=True)
    return [row.split(" | ") for row in re.findall(r"^\| (.*\.\d+%?) \|$", text, re.MULTILINE)]


@pytest.mark.parametrize("example", ["train_llama.py", "train_experts.py"])
def test_the_loss_follows_bf16s(example, tmp_path):
    sizes = [
        "--steps=10",
        "--batch=4",
        "--length=32",
        "--width=64",
        "--layers=1",
        "--learning-rate=2e-3",
        "--bf16-seeds=1",
    ]
    plot = tmp_path / "loss.svg"
    wide, fp8 = printed_rows(f"examples/{example}", REAL_TEXT, *sizes, "--recipes", "bf16", "blockwise", "--plot", plot)
    assert float(wide[1]) < 0.9 * torch.tensor(256).log() and float(fp8[1]) == pytest.approx(float(wide[1]), rel=0.01)
    assert wide[3] == "0.0%" and float(fp8[3].rstrip("%")) > 70
    assert "blockwise" in plot.read_text()


def test_the_benchmark_rehearses():
    rows = printed_rows("tests/bench/wall_clock.py", "host", "eager", "kept")
    host, eager = ["fp8c"] * 2, ["fp8c", 'fp8c, recompute="auto"'] * 2
    kept = ["fp8c", "fp8c, casts kept", 'fp8c, casts kept, recompute="auto"']
    assert [row[0] for row in rows if "fp8c" in row[0]] == host + eager + kept
