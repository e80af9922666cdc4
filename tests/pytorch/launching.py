"""Starts a script of checks on several ranks."""

import os
import subprocess
import sys

from harness import ROOT


def run_ranks(script, ranks, device, folder, checks, python=sys.executable):
    """Over gloo on the CPU, and over NCCL on a GPU. The script prints a line that ends in "ok" for each check."""
    path = f"{ROOT}/frontend/python:{ROOT}/tests/support:{ROOT}/tests/bench"
    env = os.environ | {"PYTHONPATH": path, "GLOO_SOCKET_IFNAME": "lo"}
    env |= {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    torchrun = [python, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1"]
    command = [*torchrun, f"--nproc-per-node={ranks}", ROOT / "tests/pytorch" / script, device, folder, *checks]
    done = subprocess.run(command, env=env, capture_output=True, text=True, timeout=900)
    assert done.returncode == 0, done.stderr[-8000:]
    assert done.stdout.count(": ok") == len(checks)
