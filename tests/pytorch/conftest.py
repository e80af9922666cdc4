import pytest
import torch
import torch._inductor.config
from harness import is_hurried


@pytest.fixture(autouse=True)
def fresh_start():
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    return request.param


@pytest.fixture(autouse=True)
def inductor(optimiser, request):
    """Inductor takes seconds to compile each C++ kernel. In a hurry, it calls PyTorch's own kernels instead."""
    compiles_many = request.config.getoption("--suite") == "long"
    with torch._inductor.config.patch(fallback_by_default=is_hurried(), cpp_cache_precompile_headers=compiles_many):
        yield


@pytest.fixture
def loading_on_the_cpu(tmp_path, monkeypatch):
    """In an empty folder. With a GPU, transformers would download kernels."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    with torch.no_grad():
        yield
