"""How a tensor's axes map to the IR's: all tokens as one open axis, and then the features, whose sizes are fixed.

Most tensors are matrices, whose only feature is their last axis. One that is cut into heads has more, and keeps its
order in memory when it is transposed. The last axis is always the last feature.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from torch import Tensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true


class Axes(NamedTuple):
    tokens: tuple[int, ...]
    features: tuple[int, ...]

    @property
    def has_heads(self) -> bool:
        return len(self.features) > 1

    @property
    def order(self) -> tuple[int, ...]:
        return self.tokens + self.features


class Sharing(NamedTuple):
    """A table has a row for each batch, or for each position. The first `split` token axes count the batches."""

    split: int
    by_batch: bool


class Form(NamedTuple):
    """How a tensor enters a region. If it has too few axes, the first ones are missing, as in broadcasting."""

    axes: Axes
    has_tokens: bool = True
    sharing: Sharing | None = None


def example(node: Node) -> Any:
    return node.meta.get("example_value")


def same_sizes(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Whether they are already known to be equal. Comparing symbols would add a Dynamo guard, and so recompile."""
    return len(a) == len(b) and all(statically_known_true(x == y) for x, y in zip(a, b, strict=True))


def as_matrix(rank: int) -> Axes:
    return Axes(tuple(range(rank - 1)), tuple(range(rank))[-1:])


def axes_of(node: Node) -> Axes:
    axes: Axes = node.meta.get("fp8c_axes") or as_matrix(example(node).dim())
    return axes


def sizes(tensor: Tensor, axes: Sequence[int]) -> list[Any]:
    return [tensor.shape[axis] for axis in axes]


def feature_sizes(tensor: Tensor, axes: Axes) -> list[Any]:
    shape = [1] * (len(axes.order) - tensor.dim()) + list(tensor.shape)
    return [shape[axis] for axis in axes.features]


def own_form(node: Node) -> Form:
    return Form(axes_of(node), has_tokens=example(node).dim() >= 2)


def form_within(operand: Tensor, result: Tensor, axes: Axes) -> Form | None:
    """Of an operand that is broadcast to a result with these axes. None if it shares its rows in any other way."""
    missing = result.dim() - operand.dim()
    shape = [1] * missing + list(operand.shape)
    has, needs = [shape[axis] for axis in axes.tokens], sizes(result, axes.tokens)
    ones = [1] * len(has)
    if same_sizes(has, needs):
        return Form(axes)
    if same_sizes(has, ones):
        return Form(axes, has_tokens=False)
    for split in range(1, len(has)):
        for by_batch, wanted in (True, needs[:split] + ones[split:]), (False, ones[:split] + needs[split:]):
            if same_sizes(has, wanted):
                return Form(axes, sharing=Sharing(split, by_batch))
    return None
