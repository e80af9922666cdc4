"""Brings the ways in which PyTorch code multiplies by a stack of weights into one form, `stacked_linear`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn
from torch.fx import Graph, Node

from fp8c.axes import example
from fp8c.backend.naming import class_names, frame_name, module_name
from fp8c.roles import says_expert
from fp8c.translate import stacked_linear
from fp8c.translation import op_name

GROUPED = "_grouped_mm", "_grouped_mm.default", "grouped_mm_fallback", "grouped_mm_fallback.default"


def _is_stack(node: object) -> bool:
    return isinstance(node, Node) and isinstance(example(node), torch.Tensor) and example(node).dim() == 3


def _is_call(node: object, name: str, *axes: int) -> bool:
    """Whether it is that op, on one tensor, with one of these axes."""
    return isinstance(node, Node) and op_name(node) == name and len(node.args) == 2 and node.args[1] in axes


def _as_stored(right: Node) -> tuple[Node, bool]:
    """The stack behind a product's right operand, and whether it is [E, K, N]."""
    swaps = op_name(right) == "transpose" and set(right.args[1:]) in ({1, 2}, {-1, -2})
    if swaps or op_name(right) == "mT" or (op_name(right) == "getattr" and right.args[1] == "mT"):
        return right.all_input_nodes[0], False
    return right, True


class Stacker:
    """`takes` says whether fp8c will compile a stacked_linear node. If not, the graph keeps the product that it had."""

    def __init__(self, graph: Graph, takes: Callable[[Node], bool]) -> None:
        self.graph, self.takes = graph, takes
        self._equal_ends: dict[str, Node] = {}

    def _add(self, function: Callable[..., Any], *arguments: Any, like: Node, **options: Any) -> Node:
        node = self.graph.call_function(function, arguments, options)
        with example(like).fake_mode:
            node.meta["example_value"] = function(*torch.fx.map_arg(arguments, example), **options)
        return node

    def _replace(
        self, product: Node, x: Node, stack: Node, transposed: bool, ends: Node | None, expert: Node | None
    ) -> None:
        # Autocast passes grouped products by. With f32 weights, all that they save for backward would be f32.
        device = example(x).device.type
        dtype = torch.get_autocast_dtype(device) if torch.is_autocast_enabled(device) else example(product).dtype
        node = self.graph.call_function(stacked_linear, (x, stack, transposed, dtype, ends, expert))
        node.meta = dict(product.meta)
        if self.takes(node):
            product.replace_all_uses_with(node)
            self._erase(product)
        else:
            self._erase(node)

    def _erase(self, node: Node) -> None:
        """With the views and indices that only it needed: they would keep their operands from joining a region."""
        operands = node.all_input_nodes
        self.graph.erase_node(node)
        for operand in operands:
            if not operand.users and op_name(operand) in ("bmm", "getitem", "getattr", "mT", "transpose", "unsqueeze"):
                self._erase(operand)

    def _grouped(self, node: Node) -> None:
        given: dict[str, Any] = dict(zip(("x", "right", "offs", "bias"), node.args, strict=False)) | dict(node.kwargs)
        if _is_stack(given.get("right")) and example(given["x"]).dim() == 2 and not given.get("bias"):
            self._replace(node, given["x"], *_as_stored(given["right"]), given["offs"], None)

    def _batched(self, node: Node, x: Node, stack: Node, transposed: bool) -> None:
        """Each expert has an equal run of rows. Linears that share their ends keep the rows in order between them."""
        experts, rows, _ = example(x).shape
        if (key := f"{int(experts)}, {rows}, {example(x).device}") not in self._equal_ends:
            counts = self._add(torch.arange, 1, int(experts) + 1, like=x, dtype=torch.int32, device=example(x).device)
            size = rows if isinstance(rows, int) else self._add(torch.ops.aten.sym_size.int, x, 1, like=x)
            self._equal_ends[key] = self._add(torch.mul, counts, size, like=x)
        self._replace(node, x, stack, transposed, self._equal_ends[key], None)

    def _gathered(self, product: Node, column: Node, weights: Node, transposed: bool) -> None:
        """Each row is multiplied by its own copy of a weight, `stack[ids]`."""
        stack, ids = weights.args
        if not (isinstance(stack, Node) and _is_stack(stack) and isinstance(example(stack), nn.Parameter)):
            return
        if isinstance(ids, Node) and getattr(example(ids), "dtype", None) in (torch.int32, torch.int64):
            with self.graph.inserting_before(weights):
                wrapped = self._add(torch.remainder, ids, int(example(stack).shape[0]), like=ids)  # As indexing does.
                narrow = self._add(torch.ops.aten._to_copy.default, wrapped, like=ids, dtype=torch.int32)
                expert = self._add(torch.unsqueeze, narrow, 1, like=ids)
            self._replace(product, column.all_input_nodes[0], stack, transposed, None, expert)

    def _bmm(self, node: Node) -> None:
        left, right = node.args
        assert isinstance(left, Node) and isinstance(right, Node)
        user, *more_users = node.users
        stack, transposed = _as_stored(right)
        if isinstance(example(stack), nn.Parameter):
            self._batched(node, left, stack, transposed)
        elif not more_users:
            for column, weights, axes in (left, right, (1, -2)), (right, left, (2, -1)):
                if _is_call(column, "unsqueeze", *axes) and _is_call(user, "squeeze", *axes):
                    if op_name(weights) == "getitem":
                        self._gathered(user, column, weights, weights is right)
                    return

    def run(self) -> None:
        for node in list(self.graph.nodes):
            is_bmm = op_name(node) == "bmm" and len(node.args) == 2 and not node.kwargs
            if node.op in ("call_function", "call_method") and node.users and not node._erased:
                with self.graph.inserting_before(node):
                    if op_name(node) in GROUPED:
                        self._grouped(node)
                    elif is_bmm and says_expert(module_name(node), frame_name(), *class_names(node)):
                        self._bmm(node)
