"""Chooses the nodes that become one compiled graph.

A region grows from a linear. It takes the linears that share its input, whatever is computed only for them, and the
paths from them to further linears. It ends at a residual add, so a transformer's blocks give equal regions.
"""

from collections.abc import Iterator, Mapping

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import Node

from fp8c.backend.effects import is_barrier
from fp8c.translate import Kind, Translation, example, op_name, same_sizes

MOST_LINEARS = 8  # A region's backward holds all of its saved values until it ends.


class Region:
    def __init__(self, translations: Mapping[Node, Translation], members: set[Node]) -> None:
        self.translations, self.members = translations, members
        self.steps = [translations[node] for node in sorted(members)]
        self.linears = [step for step in self.steps if step.weight]
        operands = (operand for step in self.steps for operand in step.operands if operand not in members)
        self.inputs = list(dict.fromkeys(operands))
        self.outputs = [step.node for step in self.steps if not members.issuperset(step.node.users)]

    def _span(self) -> Iterator[Node]:
        node = self.steps[0].node
        while node is not self.steps[-1].node:
            node = node.next
            yield node

    def early_users(self) -> list[Node]:
        """Nodes outside the region that use its results but come before its last node. They must move after it."""
        users: dict[Node, None] = {}
        for node in self._span():
            if node not in self.members and any(x in self.members or x in users for x in node.all_input_nodes):
                users[node] = None
        return list(users)

    def origin(self, node: Node) -> Node:
        """The node whose memory this one shares, looking through views and casts that change nothing."""
        while node in self.members and self.translations[node].kind == Kind.RENAMES:
            node = self.translations[node].operands[0]
        return node

    def with_tokens_of(self, output: Node) -> Node | None:
        """An input that has the output's leading axes."""
        tokens = example(output).shape[:-1]
        return next((node for node in self.inputs if same_sizes(example(node).shape[:-1], tokens)), None)

    def _can_return(self, output: Node) -> bool:
        """fp8c returns new, contiguous memory, which cannot stand for a view or for a tensor with other strides."""
        origin = self.origin(output)
        if origin not in self.members or self.translations[origin].kind == Kind.SLICES:
            return False
        shaped = example(output).dim() == 2 or self.with_tokens_of(output)
        return bool(shaped and is_contiguous_or_false(example(output)))

    def is_replaceable(self) -> bool:
        waiting = set(self.early_users())
        return (
            len(self.linears) <= MOST_LINEARS
            and not any(node not in self.members and is_barrier(node) for node in self._span())
            and not any(waiting.intersection(node.all_input_nodes) for node in self.members)
            and not any(step.weight in self.members for step in self.linears)
            and all(isinstance(example(node), torch.Tensor) for node in self.inputs)
            and all(map(self._can_return, self.outputs))
        )

    def _siblings(self) -> Iterator[set[Node]]:
        for step in self.linears:
            for user in step.operands[0].users:
                other = self.translations.get(user)
                if other and other.weight and other.operands[0] is step.operands[0]:
                    yield {user}

    def _producers(self) -> Iterator[set[Node]]:
        for node in self.inputs:
            if node in self.translations and not self.translations[node].weight and self.members.issuperset(node.users):
                # The pieces of a split go together with it.
                split = {x for x in self.translations[node].operands if isinstance(example(x), tuple | list)}
                yield {node, *split, *(piece for x in split for piece in x.users if piece in self.translations)}

    def _consumers(self) -> Iterator[set[Node]]:
        """The paths from its linears that end at another linear or at a residual add."""
        paths: dict[Node, set[Node]] = {step.node: set() for step in self.linears}
        pending = {user for node in paths for user in node.users}
        while pending:
            pending.remove(node := min(pending))
            step = self.translations.get(node)
            if not step or node in paths or not any(operand in paths for operand in step.operands):
                continue
            path = {node}.union(*(paths.get(operand, ()) for operand in step.operands))
            joins = op_name(node) == "add" and any(x not in paths and example(x).dim() >= 2 for x in step.operands)
            if step.weight or joins:
                yield path
            else:
                paths[node] = path
                pending.update(node.users)

    def grown(self) -> "Region":
        region = self
        while True:
            proposals = (*region._siblings(), *region._consumers(), *region._producers())
            larger = (Region(self.translations, region.members | more) for more in proposals if more - region.members)
            accepted = next((candidate for candidate in larger if candidate.is_replaceable()), None)
            if not accepted:
                return region
            region = accepted
