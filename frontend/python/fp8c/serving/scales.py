"""A weight's FP8 codes and scales, by the formula of `fp8c quantize`.

Scales are passed around by row: [..., N, 1], or [..., N, ceil(K / 128)] for blocks. In that form they can be split,
joined and permuted just as the weight's rows are.
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn

FP8 = torch.float8_e4m3fn
BLOCK = 128
GRANULARITIES = "channel", "tensor", "block"
_LARGEST, _LEAST_AMAX = torch.finfo(FP8).max, 1e-12


class Quantised(NamedTuple):
    codes: Tensor  # [N, K], or a stack [E, N, K].
    scales: Tensor  # By row.
    input_scale: Tensor | None = None  # One for each matrix, if x has a static scale.

    def dequantised(self, dtype: torch.dtype) -> Tensor:
        wide = torch.empty_like(self.codes, dtype=dtype)
        for result, codes, scales in zip(*(each.view(-1, *each.shape[-2:]) for each in (wide, *self[:2])), strict=True):
            result.copy_(codes.float() * _by_element(scales, codes.shape[1]))
        return wide


def count_blocks(size: int) -> int:
    return -(-size // BLOCK)


def _by_element(scales: Tensor, columns: int) -> Tensor:
    return scales if scales.shape[-1] == 1 else scales.repeat_interleave(BLOCK, -1)[..., :columns]


def by_row(scales: Tensor, rows: int, granularity: str) -> Tensor:
    """From the form that `compacted` gives."""
    if granularity == "block":
        return scales.repeat_interleave(BLOCK, -2)[..., :rows, :]
    return scales.expand(*scales.shape[:-2], rows, 1)


def compacted(scales: Tensor, granularity: str) -> Tensor | None:
    """The form that checkpoints have, or None if rows that should share a scale do not."""
    rows = scales.shape[-2]
    step = {"channel": 1, "tensor": rows, "block": BLOCK}[granularity]
    compact = scales[..., ::step, :].clone(memory_format=torch.contiguous_format)
    if not torch.equal(by_row(compact, rows, granularity), scales):
        return None
    return compact.squeeze(-1) if granularity == "tensor" else compact


def _amax_by_row(matrix: Tensor, granularity: str) -> Tensor:
    rows, columns = matrix.shape
    if granularity == "block":
        padded = nn.functional.pad(matrix.abs(), (0, -columns % BLOCK, 0, -rows % BLOCK))
        amax = padded.reshape(count_blocks(rows), BLOCK, count_blocks(columns), BLOCK).amax((1, 3))
    else:
        amax = matrix.abs().amax(1 if granularity == "channel" else (0, 1), keepdim=True)
    return by_row(amax.float(), rows, granularity)


def _cast(values: Tensor) -> Tensor:
    return values.clamp(-_LARGEST, _LARGEST).to(FP8)


def quantise(weight: Tensor, granularity: str, projections: int = 1) -> Quantised:
    """Each matrix holds so many projections, one above the other. They share no scale."""
    columns = weight.shape[-1]
    codes = torch.empty(weight.shape, dtype=FP8, device=weight.device)
    scales = []
    for matrix, results in zip(*(each.view(-1, *each.shape[-2:]) for each in (weight, codes)), strict=True):
        for part, result in zip(matrix.chunk(projections), results.chunk(projections), strict=True):
            amax = _amax_by_row(part, granularity).clamp(min=_LEAST_AMAX)
            factor = torch.full_like(amax, _LARGEST) / amax  # A number over a tensor would round twice.
            result.copy_(_cast(part.float() * _by_element(factor, columns)))
            scales.append(1 / factor)
    return Quantised(codes, torch.cat(scales).view(*weight.shape[:-1], -1))


def cast_unscaled(stack: Tensor, least_decibels: float) -> Quantised | None:
    """With scales of 1, or None if that leaves an expert with a lower signal-to-noise ratio."""
    codes = torch.empty(stack.shape, dtype=FP8, device=stack.device)
    for matrix, result in zip(stack, codes, strict=True):
        wide = matrix.float()
        result.copy_(_cast(wide))
        if (result.float() - wide).norm() > wide.norm() * 10 ** (-least_decibels / 20):
            return None
    return Quantised(codes, torch.ones(*stack.shape[:-1], 1, dtype=torch.float32, device=stack.device))
