"""Nested tensors, which PyTorch's encoder makes of a batch with a padding mask."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def on_nested_rows(linear: Callable[[Tensor], Tensor], x: Any) -> Tensor:
    if x.layout == torch.jagged:
        return torch.nested.nested_tensor_from_jagged(linear(x.values()), x.offsets(), x.lengths(), x._ragged_idx)
    parts = x.unbind()
    rows = [part.reshape(-1, part.shape[-1]) for part in parts]
    results = linear(torch.cat(rows)).split([len(each) for each in rows])
    return torch.nested.as_nested_tensor(
        [y.view(*part.shape[:-1], y.shape[-1]) for y, part in zip(results, parts, strict=True)]
    )
