"""Chooses the nodes that become one compiled graph.

A region grows from a linear. It takes the linears that share its input, whatever is computed only for them, and the
paths from them to further linears. It ends at a residual add, so a transformer's blocks give equal regions; and where
heads leave for attention, after their norm and rotation.
"""

from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch._prims_common import is_contiguous_or_false
from torch.fx import Node

from fp8c.axes import Form, axes_of, example, own_form, same_sizes, sizes
from fp8c.backend.effects import is_barrier, may_draw
from fp8c.translation import Kind, Translation, op_name

MOST_LINEARS = 8  # A region's backward holds all of its saved values until it ends.


class Region:
    def __init__(self, translations: Mapping[Node, Translation], members: set[Node]) -> None:
        self.translations, self.members = translations, members
        self.steps = [translations[node] for node in sorted(members)]
        self.linears = [step for step in self.steps if step.weight]
        self.dropouts = [step for step in self.steps if step.drop_rate]
        self.foreign = {(node, form) for step in self.steps for node, form in step.foreign.items()}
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

    def form_of(self, input: Node) -> Form:
        return next((form for node, form in self.foreign if node is input), None) or own_form(input)

    @property
    def split(self) -> int | None:
        """How many axes of the tokens count batches, if a table has a row for each batch or for each position."""
        return next((form.sharing.split for _, form in self.foreign if form.sharing), None)

    def _tokens_of_inputs(self) -> dict[Node, list[Any]]:
        """Of those that have all of the tokens, and every axis."""
        forms = {node: self.form_of(node) for node in self.inputs}
        return {
            node: sizes(example(node), form.axes.tokens)
            for node, form in forms.items()
            if form.has_tokens and not form.sharing and len(form.axes.order) == example(node).dim()
        }

    def with_tokens_of(self, member: Node) -> Node | None:
        """An input whose axes of tokens are as large as the member's."""
        tokens = sizes(example(member), axes_of(member).tokens)
        return next((node for node, each in self._tokens_of_inputs().items() if same_sizes(each, tokens)), None)

    def _can_return(self, output: Node) -> bool:
        """fp8c returns new, contiguous memory, which cannot stand for a view or for a tensor with other strides."""
        origin = self.origin(output)
        if origin not in self.members or self.translations[origin].kind == Kind.SLICES:
            return False
        value, axes = example(output), axes_of(output)
        shaped = value.dim() == 2 or self.with_tokens_of(output)
        return bool(axes.tokens and shaped and is_contiguous_or_false(value.permute(axes.order)))

    def _has_one_form_each(self) -> bool:
        """For each input; and whether its tables all cut the tokens alike."""
        for step in self.steps:
            for node in step.operands:
                if node in self.members and node in step.foreign:
                    return False
                if node not in self.members and step.foreign.get(node, own_form(node)) != self.form_of(node):
                    return False
        if self.split is None:
            return True
        users = [step.node for step in self.steps if any(form.sharing for form in step.foreign.values())]
        tokens = [*self._tokens_of_inputs().values(), *(sizes(example(x), axes_of(x).tokens) for x in users)]
        return (
            all(same_sizes(each, tokens[0]) for each in tokens)
            and all(form.sharing.split == self.split for _, form in self.foreign if form.sharing)
            and not any(op_name(step.node) == "stacked_linear" for step in self.linears)
        )

    def _can_draw_masks(self) -> bool:
        """They are drawn just before the region's call. That must not change the order of random numbers."""
        return all(self.with_tokens_of(step.node) for step in self.dropouts) and not any(
            node not in self.members and may_draw(node) and node > self.dropouts[0].node
            for node in (self._span() if self.dropouts else ())
        )

    def is_replaceable(self) -> bool:
        waiting = set(self.early_users())
        return (
            len(self.linears) <= MOST_LINEARS
            and not any(node not in self.members and is_barrier(node) for node in self._span())
            and not any(waiting.intersection(node.all_input_nodes) for node in self.members)
            and not any(step.weight in self.members for step in self.linears)
            and all(isinstance(example(node), torch.Tensor) for node in self.inputs)
            and self._has_one_form_each()
            and self._can_draw_masks()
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
        """The paths from its linears that end at another linear, at a residual add, or where heads leave the IR."""
        paths: dict[Node, set[Node]] = {step.node: set() for step in self.linears}
        pending = {user for node in paths for user in node.users}
        while pending:
            pending.remove(node := min(pending))
            step = self.translations.get(node)
            operands = [x for x in step.operands if x not in step.foreign] if step else []
            if not step or node in paths or not any(operand in paths for operand in operands):
                continue
            path = {node}.union(*(paths.get(operand, ()) for operand in operands))
            joins = op_name(node) == "add" and any(x not in paths and example(x).dim() >= 2 for x in operands)
            if step.weight or joins:
                yield path
            else:
                paths[node] = path
                pending.update(node.users)
                leaves = any(user not in self.translations for user in node.users)
                if leaves and step.axes.has_heads and any(self.translations[x].kind == Kind.COMPUTES for x in path):
                    yield path

    def grown(self) -> "Region":
        region = self
        while True:
            proposals = (*region._siblings(), *region._consumers(), *region._producers())
            larger = (Region(self.translations, region.members | more) for more in proposals if more - region.members)
            accepted = next((candidate for candidate in larger if candidate.is_replaceable()), None)
            if not accepted:
                return region
            region = accepted
