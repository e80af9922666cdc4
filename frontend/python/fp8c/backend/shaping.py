"""Gives a region's inputs the shapes that its IR declares, and its results those that the graph expects.

The functions on tensors go into the graph, and are traced with it.
"""

import math
from typing import Any

import torch
from torch import Tensor
from torch.fx import Graph, Node

from fp8c.axes import Form, axes_of, example, feature_sizes, own_form, sizes
from fp8c.backend.regions import Region
from fp8c.translation import Translation

MASK_TYPE = torch.float8_e4m3fn  # The IR takes no bool, and this is as small.


def token_names(form: Form, split: int | None) -> list[str]:
    if not form.has_tokens:
        return []
    if form.sharing:
        return ["B", "1"] if form.sharing.by_batch else ["1", "S"]
    return ["M"] if split is None else ["B", "S"]


def _arranged(x: Tensor, tokens: Any, features: Any, has_tokens: bool, split: int | None) -> Tensor:
    x = x[(None,) * (len(tokens) + len(features) - x.dim())]
    groups = [tokens] if split is None else [tokens[:split], tokens[split:]]
    counts = [math.prod(sizes(x, group)) for group in groups] if has_tokens else []
    return x.permute(*tokens, *features).reshape(*counts, *sizes(x, features))


def _restored(result: Tensor, other: Tensor, others_tokens: Any, features: Any, order: Any) -> Tensor:
    return result.view(*sizes(other, others_tokens), *features).permute(*map(order.index, range(len(order))))


def _drawn_mask(other: Tensor, others_tokens: Any, width: int, dtype: torch.dtype, rate: float) -> Tensor:
    """It is made to depend on `other`, or Inductor would draw it before earlier random numbers."""
    like = other.detach().flatten()[:1].sum().to(dtype).expand(*sizes(other, others_tokens), width).contiguous()
    return torch.native_dropout(like, rate, True)[1].float().to(MASK_TYPE)  # Triton cannot cast a bool to FP8.


def _arrange(graph: Graph, node: Node, form: Form, split: int | None) -> Node:
    return graph.call_function(_arranged, (node, *form.axes, form.has_tokens, split))


def shape_input(graph: Graph, region: Region, input: Node, value: Node) -> Node:
    """`value` stands for the input. The call itself flattens a plain matrix's tokens."""
    form = region.form_of(input)
    is_plain = form == own_form(input) and not form.axes.has_heads and (region.split is None or not form.has_tokens)
    return value if is_plain else _arrange(graph, value, form, region.split)


def _tokens_like(region: Region, member: Node) -> tuple[Node, tuple[int, ...]] | None:
    other = region.with_tokens_of(member)
    return (other, region.form_of(other).axes.tokens) if other else None


def draw_mask(graph: Graph, region: Region, dropout: Translation) -> Node:
    like, result = _tokens_like(region, dropout.node), dropout.result
    assert like
    mask = graph.call_function(_drawn_mask, (*like, int(result.shape[-1]), result.dtype, dropout.drop_rate))
    return _arrange(graph, mask, Form(dropout.axes), region.split)


def shape_output(graph: Graph, region: Region, output: Node, result: Node) -> Node:
    like, axes = _tokens_like(region, output), axes_of(output)
    features = [int(size) for size in feature_sizes(example(output), axes)]
    if not like:  # A matrix.
        return graph.call_method("flatten", (result, 1))
    return graph.call_function(_restored, (result, *like, features, axes.order))
