"""The activation between a module's two stacks of experts, traced and written as a func of the IR."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, fx, nn
from torch._subclasses.fake_tensor import FakeTensorMode

from fp8c.axes import example
from fp8c.hub_kernels import runs_a_hub_kernel
from fp8c.tables import tables
from fp8c.translate import translate
from fp8c.translation import Untranslatable

Funcs = tuple[tuple[str, str], ...]  # For each wide type, its name and the text of `func activation(h)`.


class _Root(nn.Module):
    def __init__(self, owner: nn.Module, activate: Callable[[Tensor], Tensor]) -> None:
        super().__init__()
        self.owner, self.activate = owner, activate

    def forward(self, h: Tensor) -> Tensor:
        return self.activate(h)


class _Inliner(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return False

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        return super().call_module(m, type(m).forward.__get__(m) if runs_a_hub_kernel(m) else forward, args, kwargs)


class _Examples(fx.Interpreter):
    def run_node(self, n: fx.Node) -> Any:
        if n.op == "get_attr":
            raise Untranslatable("it has tensors of its own")
        n.meta["example_value"] = super().run_node(n)
        return example(n)


def _func(root: _Root, graph: fx.Graph, width: int, dtype: torch.dtype) -> str:
    with FakeTensorMode(), torch.autocast("cpu", enabled=False):
        # Any count of rows serves, but for 1, which broadcasts.
        _Examples(root, graph=graph).run(torch.empty(2, width, dtype=dtype, device="cpu"))
    argument, *body, output = graph.nodes
    names = {argument: "h"}
    lines: list[str] = []
    for node in body:
        if not isinstance(example(node), torch.dtype):
            step = translate(node)
            if step.foreign or step.drop_rate:
                raise Untranslatable("it needs more than its argument")
            names[node] = f"v{len(lines)}"
            lines.append(f"  {names[node]} = {step.template.format(*(names[x] for x in step.operands))}\n")
    return f"func activation(h) {{\n{''.join(lines)}  return {names[output.args[0]]}\n}}\n"


def _trace(root: _Root, training: bool) -> fx.Graph:
    modes = {module: module.training for module in root.modules()}
    try:
        for module in modes:
            module.training = training
        return _Inliner().trace(root)
    finally:
        for module, mode in modes.items():
            module.training = mode


def traced_activation(owner: nn.Module, activate: Callable[[Tensor], Tensor], width: int) -> Funcs | None:
    """None if the activation has to run in PyTorch: the IR lacks one of its ops, or a trace would not tell all."""
    if any(inner._forward_hooks or inner._forward_pre_hooks for inner in owner.modules() if inner is not owner):
        return None
    root = _Root(owner, activate)
    try:
        graph = _trace(root, True)
        if str(graph) != str(_trace(root, False)):
            return None
        return tuple((name, _func(root, graph, width, dtype)) for dtype, name in tables().wide_type_names.items())
    except Exception:  # The user's code has run on proxies, and may have raised anything.
        return None
