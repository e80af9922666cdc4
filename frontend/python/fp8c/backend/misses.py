"""Finds the weights that stay wide although no linear was refused."""

from collections.abc import Iterable

import torch
from torch import nn
from torch.fx import Graph, Node

from fp8c.axes import example
from fp8c.backend.naming import frame_name, module_name
from fp8c.backend.routers import PRODUCTS
from fp8c.backend.stacked import GROUPED
from fp8c.roles import says_expert
from fp8c.translate import LINEARS
from fp8c.translation import op_name

CONVOLUTIONS = "conv1d", "conv2d", "conv3d", "conv_transpose1d", "conv_transpose2d", "conv_transpose3d"
_VIEWS = "getattr", "getitem", "t", "transpose", "permute", "view", "reshape", "unsqueeze", "expand", "contiguous"
_TRANSPOSES = "numpy_T", "mT"  # Later releases of PyTorch record these attributes as ops.
_CASTS = "to", "type", "type_as", "float", "half", "bfloat16"


def source_of(weight: Node) -> Node:
    """Looks through views and casts."""
    while weight.op != "placeholder" and op_name(weight) in (*_VIEWS, *_TRANSPOSES, *_CASTS) and weight.all_input_nodes:
        weight = weight.all_input_nodes[0]
    return weight


def parameters_behind(weights: Iterable[Node]) -> set[Node]:
    """The inputs that they are, or are computed from, as a pruned or normalised weight is. A product ends a path."""
    seen, pending = set(), list(weights)
    while pending:
        if (node := pending.pop()) not in seen and op_name(node) not in (*PRODUCTS, *LINEARS, "run_program"):
            seen.add(node)
            pending += node.all_input_nodes
    return {node for node in seen if node.op == "placeholder" and getattr(example(node), "ndim", 0) >= 2}


def other_products(graph: Graph) -> dict[Node, torch.Tensor]:
    """The products that are no linears, each with a parameter that it multiplies by."""
    return {
        node: weight
        for node in graph.nodes
        if node.op != "placeholder" and op_name(node) in (*PRODUCTS, *GROUPED, *CONVOLUTIONS)
        for weight in (example(source_of(operand)) for operand in node.all_input_nodes)
        if isinstance(weight, nn.Parameter) and weight.dim() >= 2
    }


def is_of_experts(product: Node, weight: torch.Tensor) -> bool:
    return weight.dim() == 3 and says_expert(module_name(product), frame_name())


def loops_over_experts(nodes: Iterable[Node]) -> bool:
    """Such a loop starts from a mask of the tokens' choices. Dynamo then gives up, so the weights are never seen."""
    return says_expert(frame_name()) and any(op_name(node) == "one_hot" for node in nodes)
