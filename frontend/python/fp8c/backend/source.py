"""A region as IR. Names depend only on its structure, so equal regions have equal text and compile once."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.fx import Node

from fp8c.axes import Form, example, feature_sizes, own_form
from fp8c.backend.regions import Region
from fp8c.backend.shaping import MASK_TYPE, token_names
from fp8c.compiler import Program
from fp8c.recipes import Choices
from fp8c.tables import declaration
from fp8c.translation import Kind


class Source(NamedTuple):
    program: Program
    weights: dict[str, Node]  # These inputs follow the region's own, and the masks of its dropouts follow these.
    results: list[Node]
    nodes: dict[str, Node]  # By name. Line n + 2 computes vn.


def _input(name: str, value: torch.Tensor, dtype: torch.dtype, form: Form, split: int | None) -> tuple[str, str]:
    """Its declaration, and an expression for it with all of the tokens along one axis."""
    features = [int(size) for size in feature_sizes(value, form.axes)]
    declared = declaration(name, dtype, [*token_names(form, split), *features])
    if split is None or not form.has_tokens:
        return declared, name
    whole = f"broadcast({name}, [B, S, {', '.join(map(str, features))}])" if form.sharing else name
    return declared, f"reshape({whole}, {[-1, *features]})"


def write_source(region: Region, choices: Choices, can_hold_state: Callable[[Node], bool]) -> Source:
    input_names = {node: f"x{number}" for number, node in enumerate(region.inputs)}
    weights = dict.fromkeys(step.weight for step in region.linears if step.weight)
    weight_names = {node: f"w{number}" for number, node in enumerate(weights)}
    scales = dict.fromkeys(scale for step in region.linears for scale in step.scales)
    weight_names |= {node: f"s{number}" for number, node in enumerate(scales)}
    mask_names = {step.node: f"m{number}" for number, step in enumerate(region.dropouts)}
    given = {
        node: _input(name, example(node), example(node).dtype, region.form_of(node), region.split)
        for node, name in input_names.items()
    }
    masks = {
        node: _input(name, example(node), MASK_TYPE, own_form(node), region.split) for node, name in mask_names.items()
    }
    declarations = [declared for declared, _ in given.values()]
    declarations += [
        "const " * (node in scales) + declaration(name, example(node).dtype, list(map(int, example(node).shape)))
        for node, name in weight_names.items()
    ]
    declarations += [declared for declared, _ in masks.values()]
    inputs = (*input_names.values(), *weight_names.values(), *mask_names.values())
    names = {node: expression for node, (_, expression) in given.items()}
    lines: list[str] = []
    nodes = {name: node for node, name in (input_names | weight_names).items()}
    for step in region.steps:
        # With nowhere to keep a history, each step would be a first step, and that is the same as tensorwise.
        homeless = choices.has_state and step.weight and not can_hold_state(step.weight)
        names[step.node] = step.template.format(
            *(names[operand] for operand in step.operands),
            w=step.weight and weight_names[step.weight],
            s=[weight_names[scale] for scale in step.scales],
            mask=masks[step.node][1] if step.drop_rate else None,
            recipe=", recipe = tensorwise" if homeless else "",
        )
        if step.kind != Kind.RENAMES:
            lines.append(f"v{len(lines)} = {names[step.node]}")
            names[step.node] = f"v{len(lines) - 1}"
            nodes[names[step.node]] = step.node
    results = list(dict.fromkeys(map(region.origin, region.outputs)))
    lines.append(f"return {', '.join(names[node] for node in results)}")
    text = f"graph region({', '.join(declarations)}) {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"
    program = Program("region.ir", text, choices.flags, inputs)
    return Source(program, {name: node for node, name in weight_names.items()}, results, nodes)
