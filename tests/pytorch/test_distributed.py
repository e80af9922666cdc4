import os
import subprocess
import sys

import pytest
from harness import ROOT


@pytest.mark.long(unless=lambda pairings: "backend-ddp" in pairings)
@pytest.mark.parametrize("pairings", [("backend-ddp", "convert-fsdp"), ("convert-ddp", "backend-fsdp")], ids="+".join)
def test_ddp_and_fsdp2(pairings, device, tmp_path):
    """Two ranks over gloo; on a GPU, one over NCCL."""
    env = os.environ | {"PYTHONPATH": f"{ROOT}/frontend/python:{ROOT}/tests/support", "GLOO_SOCKET_IFNAME": "lo"}
    env |= {"CUDA_VISIBLE_DEVICES": ""} if device == "cpu" else {}
    ranks = f"--nproc-per-node={2 if device == 'cpu' else 1}"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--standalone", "--local-addr=127.0.0.1", ranks]
    done = subprocess.run(
        [*torchrun, ROOT / "tests/pytorch/ranks.py", device, tmp_path, *pairings],
        env=env,
        capture_output=True,
        text=True,
        timeout=600,
    )
    assert done.returncode == 0, done.stderr[-8000:]
    assert done.stdout.count(": ok") == len(pairings)
