"""Finds the linears whose results choose experts."""

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import statically_known_true

from fp8c.axes import example
from fp8c.backend.naming import class_names, module_name
from fp8c.roles import MOST_EXPERTS, role_by_name
from fp8c.translate import LINEARS
from fp8c.translation import op_name

CHOICES = "topk", "sort", "argsort"
PRODUCTS = "matmul", "mm", "bmm", "baddbmm", "einsum", "tensordot"


def _reaches_a_top_k(linear: Node) -> bool:
    """Every earlier layer leads to the top-k too, so the path may only reshape the scores and work on each one."""
    count, seen, pending = example(linear).numel(), set(), list(linear.users)
    while pending:
        node = pending.pop()
        if op_name(node) in CHOICES:
            return True
        value = example(node)
        keeps_scores = isinstance(value, torch.Tensor) and statically_known_true(value.numel() == count)
        if keeps_scores and node not in seen and op_name(node) not in (*LINEARS, *PRODUCTS, "frozen_linear"):
            seen.add(node)
            pending += node.users
    return False


def role_of_node(linear: Node) -> str | None:
    """Names count too, since a graph may end between a router and its top-k."""
    outputs = example(linear).shape[-1] if example(linear).dim() else 1
    if not statically_known_true(outputs <= MOST_EXPERTS):
        outputs = MOST_EXPERTS + 1
    elif _reaches_a_top_k(linear):
        return "routers"
    return role_by_name(module_name(linear), class_names(linear), outputs)
