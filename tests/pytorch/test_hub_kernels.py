"""On a GPU, transformers replaces the forward of norms and activations with kernels that it downloads."""

import copy

import pytest
import torch
from mixtures import block_of, mixture
from networks import assert_same, batch, count_operators, decibels, in_fp8
from torch import nn

import fp8c

kernels = pytest.importorskip("kernels", reason="older releases of transformers do not install it")
pytestmark = pytest.mark.filterwarnings("error:fp8c", "ignore:fp8c's experts use the tensor cores only")
KERNEL_INPUTS = []


@torch.library.custom_op("stand_in::silu", mutates_args=())
def opaque_silu(x: torch.Tensor) -> torch.Tensor:
    KERNEL_INPUTS.append(x)
    return nn.functional.silu(x).contiguous()


opaque_silu.register_fake(lambda x: x.new_empty(x.shape))


class Repository:
    """Stands in for one on the Hub."""

    class Silu(nn.Module):
        def forward(self, input):
            return opaque_silu(input)

    def load(self):
        return self.Silu


def with_a_hub_kernel(module, device):
    with kernels.use_kernel_mapping({"SiLU": {device: Repository()}}, inherit_mapping=False):
        return kernels.kernelize(module, device=device, mode=kernels.Mode.INFERENCE)


def calls_of_fp8c_and_of_the_kernel(work):
    """In later releases of PyTorch, the profiler misses a custom op in compiled code."""
    KERNEL_INPUTS.clear()
    return count_operators(work)["fp8c::forward"], len(KERNEL_INPUTS)


@pytest.mark.long(unless=lambda change: change is fp8c.convert)
@pytest.mark.parametrize("change", [fp8c.convert, fp8c.freeze])
def test_experts_still_fuse_their_activation(change, device):
    wide, x = block_of(mixture("mixtral", device)), batch(device).bfloat16()
    block, plain = change(with_a_hub_kernel(copy.deepcopy(wide), device)), change(wide)
    with torch.no_grad():
        assert calls_of_fp8c_and_of_the_kernel(lambda: block(x)) == (1, 0)
        assert_same(block(x), plain(x))


@torch.no_grad()
def test_the_back_end_names_what_it_cannot_fuse(device):
    wide, x = block_of(mixture("llama", device, intermediate_size=64)), batch(device).bfloat16()
    block = in_fp8(with_a_hub_kernel(copy.deepcopy(wide), device), "backend", "rowwise", fullgraph=True)
    with pytest.warns(UserWarning, match="fp8c cannot fuse these, as they run kernels from the Hub: SiLUActivation;"):
        assert 15 < decibels(block(x), wide(x)) < 40
    assert calls_of_fp8c_and_of_the_kernel(lambda: block(x)) == (2, 1)


@pytest.mark.long
@torch.no_grad()
def test_the_advice_of_the_warning_works():
    model, ids = mixture("llama", intermediate_size=64), torch.arange(8)[None]
    with_a_hub_kernel(model, "cpu").compile(backend="fp8c")
    with pytest.warns(UserWarning, match=r"model.reset_kernels\(\)"):
        model(ids)
    assert calls_of_fp8c_and_of_the_kernel(lambda: model(ids))[1] == 1
    model.reset_kernels()
    assert calls_of_fp8c_and_of_the_kernel(lambda: model(ids))[1] == 0
