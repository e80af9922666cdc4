"""FP8 under torch.distributed: linears of DTensors, and FP8 on the wire."""

from fp8c.parallel.styles import ColwiseParallel

__all__ = ["ColwiseParallel"]
