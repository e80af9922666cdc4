"""Additions to Dynamo, for cases in which it would never call the back end. Other back ends see no change."""

import functools
import types
import warnings
from typing import Any

from torch import nn
from torch._dynamo.convert_frame import CatchErrorsWrapper
from torch._dynamo.eval_frame import OptimizedModule, _TorchDynamoContext
from torch._dynamo.exc import Unsupported
from torch._dynamo.variables.higher_order_ops import CheckpointHigherOrderVariable

_INNER = "_torchdynamo_orig_backend", "compiler_fn", "backend_compile_fn", "__self__"


def _wraps(wrapper: object, backend: object) -> bool:
    """Dynamo puts several layers around a back end, and DDP another."""
    while wrapper is not None and wrapper is not backend:
        wrapper = next((getattr(wrapper, name) for name in _INNER if hasattr(wrapper, name)), None)
    return wrapper is backend


def _watch_checkpoints(backend: object) -> None:
    """What Dynamo cannot trace inside a checkpoint, it runs wide. transformers sets a context variable in each one."""
    trace = CheckpointHigherOrderVariable._call_function

    @functools.wraps(trace)
    def trace_or_warn(self: Any, translator: Any, *arguments: Any, **options: Any) -> Any:
        if not _wraps(translator.output.compiler_fn, backend):
            return trace(self, translator, *arguments, **options)
        self.allow_side_effects = True
        try:
            return trace(self, translator, *arguments, **options)
        except Unsupported as error:
            reason = str(error).partition("\n")[0]
            warnings.warn(
                f"fp8c leaves checkpointed code out of FP8, as Dynamo cannot trace it ({reason}); use fp8c.convert",
                stacklevel=1,
            )
            raise

    setattr(CheckpointHigherOrderVariable, "_call_function", trace_or_warn)  # noqa: B010


def _watch_skipped_linears(backend: object) -> None:
    """Dynamo is offered a linear's own frame only if it has given up on the caller's, and then it runs that wide."""
    offer = CatchErrorsWrapper.__call__

    @functools.wraps(offer)
    def warn_and_offer(self: Any, frame: Any, *arguments: Any, **options: Any) -> Any:
        if frame.f_code is nn.Linear.forward.__code__ and _wraps(self, backend):
            warnings.warn(
                f"fp8c leaves {frame.f_locals.get('self')} out of FP8, and perhaps others, as Dynamo skipped the code "
                "that calls it; fullgraph=True says why, fp8c.report(model) lists them, and fp8c.convert takes them",
                stacklevel=1,
            )
        return offer(self, frame, *arguments, **options)

    setattr(CatchErrorsWrapper, "__call__", warn_and_offer)  # noqa: B010


class _Generate:
    """torch.compile's wrapper hands `generate` on to the module inside, which calls its own, uncompiled forward."""

    def __init__(self, backend: object) -> None:
        self._backend = backend

    def __get__(self, wrapper: Any, _: object = None) -> Any:
        if wrapper is None or not _wraps(getattr(wrapper.dynamo_ctx, "callback", None), self._backend):
            raise AttributeError("generate")
        generate = wrapper._orig_mod.generate

        @functools.wraps(generate)
        def warn_and_generate(*arguments: Any, **options: Any) -> Any:
            warnings.warn(
                "generate bypasses the module that torch.compile returns, so fp8c's back end does not run it in FP8; "
                'call model.compile(backend="fp8c") instead, or use fp8c.convert',
                stacklevel=2,
            )
            return generate(*arguments, **options)

        return warn_and_generate


def _parts_that_generate_calls(model: Any) -> list[nn.Module]:
    """It calls the model inside a PEFT model, and an encoder, without passing through the outer forward."""
    inner = model.get_base_model() if hasattr(model, "get_base_model") else model
    has_encoder = getattr(getattr(inner, "config", None), "is_encoder_decoder", False)
    return [part for part in (inner, inner.get_encoder() if has_encoder else inner) if part is not model]


def _compile_what_generate_calls(backend: object) -> None:
    """`model.compile` hands Dynamo the model's _call_impl."""
    compiled = _TorchDynamoContext.__call__

    @functools.wraps(compiled)
    def compile_with_parts(self: Any, function: Any) -> Any:
        model: Any = function.__self__ if isinstance(function, types.MethodType) else None
        is_in_place = isinstance(model, nn.Module) and function == model._call_impl
        if is_in_place and hasattr(model, "generate") and _wraps(self.callback, backend):
            for part in _parts_that_generate_calls(model):
                part._compiled_call_impl = part._compiled_call_impl or compiled(self, part._call_impl)
        return compiled(self, function)

    setattr(_TorchDynamoContext, "__call__", compile_with_parts)  # noqa: B010


def install(backend: object) -> None:
    _watch_checkpoints(backend)
    _watch_skipped_linears(backend)
    _compile_what_generate_calls(backend)
    setattr(OptimizedModule, "generate", _Generate(backend))  # noqa: B010
