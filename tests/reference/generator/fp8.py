"""FP8 casts and scales in PyTorch."""

import torch
from torch.nn import functional as F
from torchao.float8.float8_utils import amax_to_scale, to_fp8_saturated

TYPES = {
    "e4m3": torch.float8_e4m3fn,
    "e5m2": torch.float8_e5m2,
    "e4m3fnuz": torch.float8_e4m3fnuz,
    "e5m2fnuz": torch.float8_e5m2fnuz,
}
E4M3, E5M2 = TYPES["e4m3"], TYPES["e5m2"]


def amax(x, *axis):
    """Over no elements it is 0."""
    return x.abs().amax(axis, keepdim=bool(axis)) if x.numel() else x.new_zeros(())


def block_amax(x, block):
    """It has x's shape: each block's amax is repeated over the block."""
    amaxes = F.max_pool2d(x.float().abs()[None], block, ceil_mode=True)[0]
    return repeat_blocks(amaxes, block, x.shape)


def repeat_blocks(values, block, shape):
    return values.repeat_interleave(block[0], 0).repeat_interleave(block[1], 1)[: shape[0], : shape[1]]


def scale_for(amaxes, dtype=E4M3, power_of_two=False):
    return amax_to_scale(amaxes, dtype, round_scales_to_power_of_2=power_of_two)


def quantise(x, scale, dtype=E4M3):
    return to_fp8_saturated(x.float() * scale, dtype)


def through_fp8(x, scale, dtype=E4M3):
    """What a GEMM sees of x, in f64."""
    return quantise(x, scale, dtype).double() / scale
