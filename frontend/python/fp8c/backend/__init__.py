"""The torch.compile back end: fp8c takes the linears with what surrounds them, and Inductor the rest."""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from torch import Tensor
from torch._dynamo import symbolic_convert
from torch._dynamo.guards import GuardBuilder, install_guard
from torch._dynamo.source import AttrSource
from torch.fx import GraphModule

from fp8c import keeping
from fp8c.axes import example
from fp8c.backend import hooks
from fp8c.backend.misses import loops_over_experts
from fp8c.backend.naming import frame_name
from fp8c.backend.rewrite import GraphRewriter, History, Rewriting
from fp8c.compiler import build
from fp8c.hub_kernels import runs_a_hub_kernel
from fp8c.recipes import Choices
from fp8c.reporting import GRAPHS
from fp8c.roles import FILTERED, KEPT_WIDE, NOT_FROZEN, USUALLY_WIDE, checked_roles
from fp8c.serving.product import has_frozen_linear
from fp8c.state import fresh, move, state_of_weight
from fp8c.weights import local_part

MOST_COMPILERS = 4  # Compilers that run at once. Each has threads of its own.
LOOPS = (
    "it loops over its experts in Python, which Dynamo cannot trace; "
    'call set_experts_implementation("grouped_mm"), or use fp8c.convert'
)


def _editable_copy(module: GraphModule) -> GraphModule:
    """Dynamo goes on using its own graph, and AOTAutograd needs what Dynamo has attached to it."""
    twin = GraphModule(module, copy.deepcopy(module.graph))
    vars(twin).update({name: value for name, value in vars(module).items() if name not in vars(twin)}, meta=module.meta)
    for node, original in zip(twin.graph.nodes, module.graph.nodes, strict=True):
        if hasattr(original, "_dynamo_source"):
            node._dynamo_source = original._dynamo_source
    return twin


def _history_of(weight: Tensor, history: History) -> Tensor:
    state = state_of_weight(weight)
    if history.name not in state:
        state[history.name] = fresh(history.port.shape(()), history.port.dtype, weight.device)
    elif state[history.name].device != weight.device:
        move(state, weight.device)
    return state[history.name]


def _guard_on_keeping() -> None:
    """Has Dynamo compile the frame again, with other builds, when it first runs inside keep_casts."""
    if translator := getattr(symbolic_convert.tls, "current_tx", None):
        source = AttrSource(translator.import_source(keeping.__name__), "is_keeping")
        install_guard(source.make_guard(GuardBuilder.CONSTANT_MATCH))


def _warn_of_hub_kernels() -> None:
    """Dynamo holds on to each module that it has traced."""
    translator = getattr(symbolic_convert.tls, "current_tx", None)
    traced = translator.output.side_effects.keepalive if translator else ()
    if names := sorted({type(each).__name__ for each in traced if runs_a_hub_kernel(each)}):
        warnings.warn(
            f"fp8c cannot fuse these, as they run kernels from the Hub: {', '.join(names)}; "
            "load with use_kernels=False, or call model.reset_kernels()",
            stacklevel=1,
        )


def _inductor_settings(mode: str | None, options: Mapping[str, Any]) -> dict[str, Any]:
    settings = (torch._inductor.list_mode_options(mode) if mode else {}) | {
        name.replace("-", "_"): value for name, value in options.items()
    }
    for name in settings.keys() - torch._inductor.list_options():
        raise ValueError(
            f"unknown option {name!r}; fp8c takes recipe, recompute, filter, keep_wide, flags, mode "
            "and Inductor's options"
        )
    return settings


class Backend:
    __name__ = "fp8c"

    def __call__(
        self,
        module: GraphModule,
        example_inputs: Sequence[Any],
        mode: str | None = None,
        options: Mapping[str, Any] | None = None,
        **_: Any,  # Later releases of PyTorch pass more, such as a name.
    ) -> Callable[..., Any]:
        from torch._inductor.compile_fx import compile_fx

        rest = dict(options or {})
        chosen = {name: rest.pop(name) for name in ("recipe", "recompute") if name in rest}
        choices = Choices(**chosen, more_flags=rest.pop("flags", ()))
        rewriting = Rewriting(choices, rest.pop("filter", None), checked_roles(rest.pop("keep_wide", USUALLY_WIDE)))
        settings = _inductor_settings(rest.pop("mode", mode), rest)
        module = _editable_copy(module)
        placeholders = module.graph.find_nodes(op="placeholder")
        rewriting.is_frozen = has_frozen_linear(module)
        inputs = {node: place for place, node in enumerate(placeholders)}
        _guard_on_keeping()
        histories = GraphRewriter(rewriting, module, inputs).rewrite()
        with ThreadPoolExecutor(MOST_COMPILERS) as pool:  # Tracing would compile them one by one.
            for job in [pool.submit(build, program, device, *flags) for program, device, flags in rewriting.builds]:
                job.result()
        examples = [
            local_part(example(placeholders[history.weight])).new_empty(
                history.port.shape(()), dtype=history.port.dtype
            )
            for history in histories
        ]
        # AOTAutograd's cache misses fp8c's calls inside a checkpoint, and would return an earlier process's libraries.
        with torch._functorch.config.patch(enable_autograd_cache=False, enable_remote_autograd_cache=False):
            compiled: Any = compile_fx(module, [*example_inputs, *examples], config_patches=settings)
        GRAPHS.append(rewriting.report)
        _warn_of_hub_kernels()
        if "experts" not in rewriting.keep_wide and loops_over_experts(module.graph.nodes):
            rewriting.report.left_linears[frame_name().removesuffix(".forward")] = LOOPS
        for name, reason in rewriting.report.left_linears.items():
            if reason not in (FILTERED, NOT_FROZEN, *KEPT_WIDE.values()):
                warnings.warn(f"fp8c left the linear {name} out of FP8: {reason}", stacklevel=1)

        # Dynamo reuses a graph for other modules of the same class, so state is looked up at each call.
        def run(*arguments: Any) -> Any:
            for place in rewriting.weights:
                arguments[place].fp8c_ran = True
            return compiled(*arguments, *(_history_of(arguments[history.weight], history) for history in histories))

        return run

    def reset(self) -> None:
        GRAPHS.clear()
        torch._TorchCompileInductorWrapper(None, None, False).reset()


backend = Backend()
hooks.install(backend)
