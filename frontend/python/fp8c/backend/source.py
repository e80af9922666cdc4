"""A region as IR. Names depend only on its structure, so equal regions have equal text and compile once."""

from collections.abc import Callable
from typing import NamedTuple

from torch.fx import Node

from fp8c.backend.regions import Region
from fp8c.compiler import Program
from fp8c.recipes import Choices
from fp8c.tables import tables
from fp8c.translate import Kind, example


class Source(NamedTuple):
    program: Program
    weights: dict[str, Node]  # These inputs follow the region's own.
    results: list[Node]
    nodes: dict[str, Node]  # By name. Line n + 2 computes vn.


def _declaration(name: str, node: Node, has_tokens: bool) -> str:
    value = example(node)
    sizes = ["M", int(value.shape[-1])] if has_tokens else [int(size) for size in value.shape]
    return f"{name}: {tables().type_names[value.dtype]}[{', '.join(map(str, sizes))}]"


def write_source(region: Region, choices: Choices, can_hold_state: Callable[[Node], bool]) -> Source:
    names = {node: f"x{number}" for number, node in enumerate(region.inputs)}
    weights = dict.fromkeys(step.weight for step in region.linears if step.weight)
    weight_names = {node: f"w{number}" for number, node in enumerate(weights)}
    declarations = [_declaration(name, node, example(node).dim() >= 2) for node, name in names.items()]
    declarations += [_declaration(name, node, False) for node, name in weight_names.items()]
    scales = dict.fromkeys(scale for step in region.linears for scale in step.scales)
    weight_names |= {node: f"s{number}" for number, node in enumerate(scales)}
    declarations += [f"const {_declaration(weight_names[node], node, False)}" for node in scales]
    inputs = (*names.values(), *weight_names.values())
    lines: list[str] = []
    nodes = {name: node for node, name in (names | weight_names).items()}
    for step in region.steps:
        # With nowhere to keep a history, each step would be a first step, and that is the same as tensorwise.
        homeless = choices.has_state and step.weight and not can_hold_state(step.weight)
        names[step.node] = step.template.format(
            *(names[operand] for operand in step.operands),
            w=step.weight and weight_names[step.weight],
            s=[weight_names[scale] for scale in step.scales],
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
