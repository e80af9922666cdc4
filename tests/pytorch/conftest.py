import os

import pytest
import torch


@pytest.fixture(autouse=True, scope="session")
def shared_cache(tmp_path_factory):
    """One for all of a run's workers, and never the user's own."""
    folder = tmp_path_factory.getbasetemp()
    os.environ["FP8C_CACHE"] = str((folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder) / "cache")


@pytest.fixture(autouse=True)
def fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param
