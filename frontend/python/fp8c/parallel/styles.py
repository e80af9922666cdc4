"""Styles for PyTorch's parallelize_module."""

from typing import Any

from torch import nn
from torch.distributed.tensor import parallel

from fp8c.converted import ConvertedLinear


class ColwiseParallel(parallel.ColwiseParallel):
    """As PyTorch's, but the input stays sharded, so that the linear can cast it before it gathers it."""

    def __init__(self, **options: Any) -> None:
        super().__init__(**options)
        self.desired_input_layouts: Any = self.input_layouts

    def _apply(self, module: nn.Module, device_mesh: Any) -> nn.Module:
        if not isinstance(module, ConvertedLinear):
            raise TypeError(f"fp8c's ColwiseParallel needs a converted linear, not a {type(module).__name__}")
        return super()._apply(module, device_mesh)
