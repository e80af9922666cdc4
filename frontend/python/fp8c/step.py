"""A library's forward and backward under autograd, settled for tensors of certain types and shapes."""

import copy
import json
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler

from fp8c import operators
from fp8c.abi import Entry
from fp8c.arguments import bind
from fp8c.compiler import Program, build
from fp8c.explain import explain
from fp8c.keeping import keeping_flags, kept_names
from fp8c.launch import dense, launch_of, layout_of
from fp8c.library import Dimensions, open_library
from fp8c.tracing import are_plain, is_intercepted, is_recording, unrecorded


def training_flags(program: Program, differentiated: Sequence[str], has_state: bool) -> tuple[str, ...]:
    """With state, even a call without gradients gets a training build: only that build's forward leaves state alone."""
    if 0 < len(differentiated) < len(program.inputs):
        return (f"--train={','.join(differentiated)}",)
    return ("--train",) if differentiated or has_state else ()


def _differentiated(names: Sequence[str], inputs: Sequence[Tensor]) -> list[str]:
    return [
        name for name, tensor in zip(names, inputs, strict=True) if tensor.requires_grad and torch.is_grad_enabled()
    ]


def _as_matrix(tensor: Tensor) -> Tensor:
    return tensor.flatten(0, -2) if tensor.dim() > 1 else tensor[None]


class Step:
    """Runs a program, or the library at a path.

    With `flattens`, the leading axes of an input that the graph takes as a matrix count as one. `shapes` are those in
    which the outputs are wanted. `kept` has the places of the inputs whose casts are kept. The keys of `state` are the
    graph's names, less `state_prefix`.
    """

    def __init__(
        self,
        code: Program | str,
        inputs: Sequence[Tensor],
        state: Mapping[str, Tensor],
        *,
        trains: bool = True,
        flattens: bool = False,
        origin: str = "",
        shapes: Sequence[Sequence[Any]] | None = None,
        kept: Sequence[int] = (),
        state_prefix: str = "",
    ) -> None:
        device = [*inputs, *state.values()][0].device
        self._request = code, {"trains": trains, "flattens": flattens, "origin": origin}
        if isinstance(code, Program):
            flags = training_flags(code, _differentiated(code.inputs, inputs), bool(state)) if trains else ()
            flags += keeping_flags([code.inputs[place] for place in kept])
            program, code = code, build(code, device, *flags)
            open_library(code).kept_names = kept_names(program.flags + flags)
            explain(program, device, flags, origin)
        self.library = library = open_library(code)
        self.origin, self._state_keys = origin, [port.name.removeprefix(state_prefix) for port in library.state]
        self._flattens = flattens
        self.dimensions = self._bind(inputs, [state[key] for key in self._state_keys])
        self._reshapes = shapes is not None
        self.shapes = shapes or [port.shape(self.dimensions) for port in library.outputs]
        self._settle_gradients(inputs)
        self._is_direct = are_plain([*inputs, *state.values()]) and not is_intercepted() and not is_recording()
        if self._is_direct:
            self._settle_launches(inputs, device)

    def __repr__(self) -> str:
        """torch.jit.trace checks that two traces print alike."""
        return f"Step({self.library.name})"

    def _bind(self, inputs: Sequence[Tensor], state: list[Tensor]) -> Dimensions:
        shaped = [
            _as_matrix(tensor) if self._flattens and len(port.extents) == 2 else tensor
            for port, tensor in zip(self.library.inputs, inputs, strict=True)
        ]
        return bind(self.library, self.library.inputs + self.library.state, shaped + state)

    def resized(self, inputs: Sequence[Tensor], state: list[Tensor]) -> "Step":
        """The same step through the operators, for inputs of other sizes."""
        step = copy.copy(self)
        step.dimensions = self._bind(inputs, state)
        step.gradient_shapes = [inputs[place].shape for place in self.found]
        return step

    def _settle_launches(self, inputs: Sequence[Tensor], device: torch.device) -> None:
        """Without the dispatcher, results are made in the shapes in which they are wanted."""
        library, dimensions = self.library, tuple(self.dimensions)
        self._are_dense = all(x.is_contiguous() and not x.is_neg() for x in inputs)
        self.forward = launch_of(library, Entry.FORWARD, dimensions, device)
        self.layouts = [layout_of(shape, port.dtype) for shape, port in zip(self.shapes, library.outputs, strict=True)]
        if self._differentiates:
            self.backward = launch_of(library, Entry.BACKWARD, dimensions, device)
            pairs = zip(self.gradient_shapes, library.input_gradients, strict=True)
            self.gradient_layouts = [layout_of(shape, port.dtype) for shape, port in pairs]

    def _settle_gradients(self, inputs: Sequence[Tensor]) -> None:
        library = self.library
        differentiated = _differentiated([port.name for port in library.inputs], inputs)
        input_places, output_places = (
            {f"{port.name}.grad": place for place, port in enumerate(ports)}
            for ports in (library.inputs, library.outputs)
        )
        for name in differentiated:
            if all(port.name != f"{name}.grad" for port in library.input_gradients):
                raise ValueError(f"{name} requires a gradient, but {library.name} was compiled without one for it")
        self._differentiates = bool(differentiated)
        self.needed = [place for place, port in enumerate(library.inputs) if port.is_needed_in_backward]
        self.seeded = [output_places[port.name] for port in library.output_gradients]
        self.unseeded = [place for place in output_places.values() if place not in self.seeded]
        self.found = [input_places[port.name] for port in library.input_gradients]
        self.gradient_shapes = [inputs[place].shape for place in self.found]

    def __call__(self, inputs: Sequence[Tensor], state: Mapping[str, Tensor]) -> Sequence[Tensor]:
        if forward_ad._current_level >= 0 and any(forward_ad.unpack_dual(x).tangent is not None for x in inputs):
            raise RuntimeError("fp8c has no forward-mode derivatives")
        used = [state[key] for key in self._state_keys] if state else []
        if self._is_direct and not profiler._is_profiler_enabled:
            inputs = inputs if self._are_dense else dense(inputs)
            if self._differentiates:
                return _apply_directly(self, True, used, *inputs)  # type: ignore[no-any-return]
            saved = self.forward.new_saved() if self.forward.saved_bytes else None
            return self.forward([*inputs, *used], saved, self.origin, self.layouts)
        # TorchScript would merge equal histories into one constant, so it gets a call back into Python.
        if used and torch._C._is_tracing():
            outputs = _apply_traced(self, False, used, *[x.contiguous() for x in inputs])
        elif is_recording():
            names = [port.name for port in self.library.state]
            outputs = torch.ops.fp8c.exported(json.dumps([*self._request, names]), inputs, used)
        else:
            outputs = self.through_operators(inputs, used)
        return [y.view(shape) for y, shape in zip(outputs, self.shapes, strict=True)] if self._reshapes else outputs

    def through_operators(self, inputs: Sequence[Tensor], state: list[Tensor]) -> list[Tensor]:
        inputs = [tensor.contiguous() for tensor in inputs]
        if self._differentiates:
            return list(_apply(self, False, state, *inputs))
        return list(operators.forward(self.library.path, self.origin, self.dimensions, inputs, state)[:-1])


class _Function(torch.autograd.Function):
    """It keeps an input itself, never a flattened view: under Inductor, a view would not show an overwrite."""

    @staticmethod
    def forward(ctx: Any, step: Step, is_direct: bool, state: list[Tensor], *inputs: Tensor) -> Any:
        if is_direct:
            saved = step.forward.new_saved()
            outputs = step.forward([*inputs, *state], saved, step.origin, step.layouts)
        else:
            *outputs, saved = operators.forward(step.library.path, step.origin, step.dimensions, inputs, state)
        # State bypasses save_for_backward: a saved-tensor hook might hand back a copy, which would get the update.
        ctx.step, ctx.is_direct, ctx.state = step, is_direct, state
        ctx.save_for_backward(saved, *[inputs[place] for place in step.needed])
        if step.unseeded:
            ctx.mark_non_differentiable(*[outputs[place] for place in step.unseeded])
        return tuple(outputs)

    @staticmethod
    def backward(ctx: Any, *gradients: Tensor) -> Any:
        if torch.is_grad_enabled():
            raise RuntimeError("fp8c has no second derivatives, so its backward cannot take create_graph=True")
        step: Step = ctx.step
        saved, *inputs = ctx.saved_tensors
        seeds = [gradients[place] for place in step.seeded]
        if ctx.is_direct and not is_intercepted() and not profiler._is_profiler_enabled and are_plain(seeds):
            results = step.backward(dense(inputs + ctx.state + seeds), saved, step.origin, step.gradient_layouts)
        else:
            seeds = [seed.contiguous() for seed in seeds]
            flat = operators.backward(step.library.path, step.origin, step.dimensions, saved, inputs, ctx.state, seeds)
            results = [gradient.view(shape) for gradient, shape in zip(flat, step.gradient_shapes, strict=True)]
        returned: list[Tensor | None] = [None] * len(step.library.inputs)
        for place, gradient in zip(step.found, results, strict=True):
            returned[place] = gradient
        return None, None, None, *returned


class _Traced(_Function):
    """TorchScript replays this call at any size. Its tracer must not see inside, but must know the results."""

    @staticmethod
    def forward(ctx: Any, step: Step, is_direct: bool, state: list[Tensor], *inputs: Tensor) -> Any:
        with unrecorded():
            outputs = _Function.forward(ctx, step.resized(inputs, state), is_direct, state, *inputs)
        return tuple(output.detach() for output in outputs)


_apply: Any = _Function.apply
_apply_traced: Any = _Traced.apply
# Function.apply only adds checks for torch.func, which a direct call has ruled out.
_apply_directly: Any = super(torch.autograd.Function, _Function).apply
