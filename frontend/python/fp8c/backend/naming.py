"""The user's names for the nodes of Dynamo's graph."""

import os
import re

import torch
from torch.fx import Node

from fp8c.axes import example
from fp8c.backend.regions import Region
from fp8c.backend.source import Source
from fp8c.origin import Origin


def module_name(node: Node) -> str:
    """The path of the module that calls it, from a source such as L['self']._modules['mlp'].up."""
    paths = [path for path, _ in node.meta.get("nn_module_stack", {}).values()]
    # A decorator around forward, or PyTorch's wrapper for its own modules, knows the module by one of these names.
    words = re.findall(r"\w+", re.sub(r"L\['args'\]\[0\]|L\['fn'\]", "", paths[-1])) if paths else []
    hidden = "L", "G", "getattr", "self", "_modules", "_orig_mod", "_checkpoint_wrapped_module"
    return ".".join(word for word in words if word not in hidden) or node.name


def class_names(node: Node) -> list[str]:
    """Of the modules that it is called in, outermost first."""
    return [getattr(kind, "__name__", str(kind)) for _, kind in node.meta.get("nn_module_stack", {}).values()]


def frame_name() -> str:
    """Of the function that Dynamo is compiling, such as MixtralExperts.forward. Its own nodes have no module."""
    codes = getattr(torch._guards.TracingContext.try_get(), "traced_code", [])
    return str(codes[0].co_qualname) if codes else ""


def _place(node: Node) -> str:
    """The innermost frame that is not PyTorch's own."""
    frames = re.findall(r'File "(.*)", line (\d+)', node.meta.get("stack_trace") or "")
    users = [
        f" ({os.path.basename(file)}:{line})"
        for file, line in frames
        if not file.startswith(torch.__path__[0] + os.sep)
    ]
    return module_name(node) + "".join(users[-1:])


def weight_name(weight: Node) -> str:
    """A module of experts has several stacks, so each goes by its parameter's name."""
    found = re.search(r"_parameters_(\w+)_$", weight.name)
    return found[1] if found and example(weight).dim() == 3 else "weight"


def origin_of(region: Region, source: Source) -> Origin:
    weights = {
        step.weight: f"{module_name(step.node)}.{weight_name(step.weight)}" for step in region.linears if step.weight
    }
    names = {name: weights.get(node, node.name) for name, node in source.nodes.items()}
    lines = {str(int(name[1:]) + 2): _place(node) for name, node in source.nodes.items() if node in region.members}
    return Origin(module_name(region.linears[0].node), lines, names)
