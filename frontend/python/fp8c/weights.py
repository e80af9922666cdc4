"""Which of a model's parameters multiply its activations, and which of those are large."""

import statistics
from collections.abc import Collection

from torch import Tensor, nn

ALWAYS_LARGE = 2**20


def multiplying_weights(module: nn.Module) -> dict[str, Tensor]:
    if isinstance(module, nn.Embedding | nn.EmbeddingBag):
        return {}
    return {
        name: weight
        for name, weight in module.named_parameters(recurse=False)
        if not nn.parameter.is_lazy(weight)
        and sum(size > 1 for size in weight.shape) >= 2
        and not any(word in name for word in ("bias", "embed", "scale"))
    }


def is_wrapped(weight: Tensor) -> bool:
    """Whether it is of a class that holds other tensors, as torchao's quantised weights are."""
    return hasattr(type(weight), "__tensor_flatten__")


def is_parallel(tensor: Tensor) -> bool:
    """Whether it is a DTensor, or a weight that travels in FP8."""
    return type(tensor).__name__ in ("DTensor", "WideWeight", "CastWeight")


def local_part(tensor: Tensor) -> Tensor:
    """This rank's part of a DTensor, or a plain tensor itself."""
    return tensor.to_local() if hasattr(tensor, "to_local") else tensor


def least_large_size(sizes_in_fp8: Collection[int]) -> int:
    """A weight is large if it has a million elements, or as many as a typical one that is in FP8."""
    return min(ALWAYS_LARGE, statistics.median_low(sizes_in_fp8)) if sizes_in_fp8 else ALWAYS_LARGE


def first_matrix(weight: Tensor) -> Tensor:
    """What a filter sees. Indexing a sharded stack would gather it."""
    if weight.dim() != 3:
        return weight
    if hasattr(weight, "device_mesh"):
        return Tensor().new_empty(weight.shape[1:], dtype=weight.dtype, device="meta")
    return weight[0]
