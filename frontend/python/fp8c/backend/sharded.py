"""Turns each linear of DTensors into a linear of this rank's parts, which a region can take."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.distributed.tensor import DTensor
from torch.fx import Graph, Node
from torch.fx.node import map_arg

from fp8c.axes import example
from fp8c.parallel.placements import Plan, Unplaceable
from fp8c.translation import op_name


def _operands(node: Node) -> tuple[Any, Any, Any] | None:
    """The input, the weight and the bias, if it is a linear."""
    if node.target is torch.nn.functional.linear:
        given = dict(zip(("input", "weight", "bias"), node.args, strict=False)) | node.kwargs
        return given["input"], given["weight"], given.get("bias")
    is_plain_addmm = node.target is torch.addmm and not node.kwargs and example(node.all_input_nodes[0]).dim() == 1
    return (node.args[1], node.args[2], node.args[0]) if is_plain_addmm else None


def _is_only_sharded(node: Node) -> bool:
    """Then its local part has the same gradient as it has, with no sum over ranks."""
    return all(each.is_shard() for each in example(node).placements)


def _before_idle_moves(node: Node) -> Node:
    while op_name(node) == "prim_redistribute":
        source = node.all_input_nodes[0]
        if (example(source).placements, example(source).dtype) != (example(node).placements, example(node).dtype):
            break
        node = source
    return node


class Localiser:
    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self.weights: dict[Node, Node] = {}  # From each local part to its DTensor.
        self.refused: dict[Node, str] = {}
        self._joined: dict[Node, Node] = {}  # From each result to its local part.

    def _call(self, like: Node, function: Callable[..., Tensor], *arguments: Any) -> Node:
        """Adds it before a linear. The graph's autocast is not on here, so that linear says what type a product has."""
        with self.graph.inserting_before(like), example(like)._local_tensor.fake_mode:
            node = self.graph.call_function(function, arguments)
            values = map_arg(arguments, example)
            if function is torch.nn.functional.linear:
                values = tuple(each if each is None else each.to(example(like).dtype) for each in values)
            node.meta = like.meta | {"example_value": function(*values)}
        return node

    def _part(self, linear: Node, plan: Plan, node: Node, role: str) -> Node:
        def local_part(tensor: Tensor) -> Tensor:
            return plan.part(tensor, role)

        source = _before_idle_moves(node)
        stays = example(source).placements == plan.placements.get(role)
        if op_name(source) == "prim from_local" and stays and _is_only_sharded(source):
            return source.all_input_nodes[0]
        return self._call(linear, local_part, node)

    def _localise(self, linear: Node, x: Node, weight: Node, bias: Node | None) -> Node:
        transposed = op_name(linear) == "addmm"
        plan = Plan(example(x), example(weight), example(bias) if bias else None, transposed)

        def joined_parts(local: Tensor, x: Tensor | None, bias: Tensor | None) -> Tensor:
            return plan.joined(local, x, bias)

        local_x, local_weight = self._part(linear, plan, x, "x"), self._part(linear, plan, weight, "weight")
        local_bias = self._part(linear, plan, bias, "bias") if bias and not plan.is_summed else None
        if transposed:
            local_weight = self._call(linear, torch.t, local_weight)
        self.weights[local_weight] = weight
        local = self._call(linear, torch.nn.functional.linear, local_x, local_weight, local_bias)
        local.meta["fp8c_whole_weight"] = example(weight)
        whole = self._call(
            linear, joined_parts, local, x if plan.shards_tokens else None, bias if plan.is_summed else None
        )
        self._joined[whole] = local
        return whole

    def _skip_round_trips(self) -> None:
        """Between a column- and a row-parallel linear, values then stay plain, and both can be in one region."""
        for node in self.graph.nodes:
            source = _before_idle_moves(node.all_input_nodes[0]) if op_name(node) == "prim_to_local" else None
            if source in self._joined and source and _is_only_sharded(source):
                node.replace_all_uses_with(self._joined[source])
        for node in reversed(self.graph.nodes):
            is_idle = op_name(node) == "prim_redistribute" and _before_idle_moves(node) is not node
            if not node.users and (is_idle or op_name(node) in ("prim_to_local", "prim from_local", "joined_parts")):
                self.graph.erase_node(node)

    def run(self) -> "Localiser":
        for node in list(self.graph.nodes):
            if isinstance(example(node), DTensor) and (operands := _operands(node)):
                try:
                    node.replace_all_uses_with(self._localise(node, *operands))
                    self.graph.erase_node(node)
                except Unplaceable as reason:
                    self.refused[node] = str(reason)
        self._skip_round_trips()
        return self
