import pytest
from launching import run_ranks


@pytest.mark.long(unless=lambda pairings: "backend-ddp" in pairings)
@pytest.mark.parametrize("pairings", [("backend-ddp", "convert-fsdp"), ("convert-ddp", "backend-fsdp")], ids="+".join)
def test_ddp_and_fsdp2(pairings, device, tmp_path):
    """Two ranks over gloo; on a GPU, one over NCCL."""
    run_ranks("ranks.py", 2 if device == "cpu" else 1, device, tmp_path, pairings)
