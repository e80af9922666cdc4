"""Which nodes of Dynamo's graph do more than compute a value. Nothing may move across those."""

import inspect
import operator
from typing import Any

import torch
from torch.fx import Graph, Node

from fp8c.axes import example
from fp8c.translation import op_name

_IN_PLACE_OPERATORS = {
    "setitem",
    "iand",
    "ior",
    *(f"i{name}" for name in dir(operator) if hasattr(operator, f"i{name}")),
}
_OWN_OPS = "stacked_linear", "frozen_linear", "local_part", "joined_parts"
_KNOWN_MODULES = "torch", "_operator", "builtins", "math"


def _arguments(node: Node) -> dict[str, Any]:
    if inspect.isfunction(node.target):
        return dict(zip(inspect.signature(node.target).parameters, node.args, strict=False)) | dict(node.kwargs)
    return dict(node.kwargs)


def may_mutate(node: Node) -> bool:
    if node.op not in ("call_function", "call_method", "call_module") or op_name(node) in _OWN_OPS:
        return False
    if isinstance(node.target, torch._ops.OpOverload):
        return bool(node.target._schema.is_mutable)
    if isinstance(node.target, torch._ops.OpOverloadPacket):
        return any(schema.is_mutable for schema in node.target._schemas.values())
    name, arguments = op_name(node), _arguments(node)
    module = getattr(node.target, "__module__", None) or "torch"
    opaque = node.op == "call_module" or isinstance(node.target, torch._ops.HigherOrderOperator)
    return (
        opaque
        or module.partition(".")[0] not in _KNOWN_MODULES
        or name.endswith("_")
        or name in _IN_PLACE_OPERATORS
        or bool(arguments.get("inplace"))
        or arguments.get("out") is not None
    )


def is_barrier(node: Node) -> bool:
    """A call that gives no value is there for its effect, such as a change of autocast, grad mode or stream."""
    if node.op not in ("call_function", "call_method", "call_module") or op_name(node).startswith(
        ("_assert", "_check")
    ):
        return False
    return may_mutate(node) or example(node) is None or op_name(node) in ("_enter_autocast", "_exit_autocast")


def may_draw(node: Node) -> bool:
    """Whether it may take random numbers."""
    return any(word in op_name(node) for word in ("rand", "dropout", "bernoulli", "normal", "multinomial", "attention"))


def narrow_inputs(graph: Graph) -> set[Node]:
    """Under autocast, PyTorch's linear keeps a narrow copy of its input, so a caller may then overwrite that input.

    This makes such copies of the graph's own inputs, and returns them. They must stay out of regions.
    """
    casts: dict[tuple[Node, torch.dtype], Node] = {}
    made = set()
    for node in list(graph.nodes):
        casts = {} if may_mutate(node) else casts
        x = node.args[0] if op_name(node) == "linear" and node.args else None
        if not isinstance(x, Node) or x.op != "placeholder" or not getattr(example(node), "requires_grad", False):
            continue
        if (dtype := example(node).dtype) != example(x).dtype:
            if (x, dtype) not in casts:
                with graph.inserting_before(node), example(x).fake_mode:
                    casts[x, dtype] = graph.call_method("to", (x, dtype))
                    casts[x, dtype].meta["example_value"] = example(x).to(dtype)
            node.update_arg(0, casts[x, dtype])
            made.add(casts[x, dtype])
    return made
