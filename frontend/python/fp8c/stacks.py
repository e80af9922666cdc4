"""Runs rows through stacks of experts' weights: one stack, or several with an activation before the last."""

import functools
import warnings
from collections.abc import Mapping, Sequence

import torch
from torch import Tensor

from fp8c.activation import Funcs
from fp8c.autograd import Runner, settled_once
from fp8c.compiler import Program, target_for
from fp8c.one_linear import computed_type
from fp8c.step import Step
from fp8c.tables import declaration, tables

# By the end of its name, the argument of `linear` that a tensor beside a stack is.
_BESIDE = {
    "_bias": "bias",
    "_scale": "weight_scale",
    "_scale_inv": "block = 128, weight_scale",
    "_input_scale": "input_scale",
}


@functools.cache
def warn_if_experts_are_slow(device: torch.device) -> None:
    fast = [f"sm_{architecture}" for architecture in tables().fast_experts]
    if device.type == "cuda" and target_for(device) not in fast:
        warnings.warn(
            f"fp8c's experts use the tensor cores only on {', '.join(fast)}, and will be very slow on "
            f'{target_for(device)}; keep_wide=("routers", "adapters", "experts") leaves them to PyTorch',
            stacklevel=1,
        )


def _as_i32(name: str, indices: Tensor) -> Tensor:
    """A plain cast would wrap 2**32 around to the first expert."""
    if indices.is_floating_point() or indices.is_complex() or indices.dtype == torch.bool:
        raise TypeError(f"{name} must hold integers, not {indices.dtype}")
    return indices if indices.dtype == torch.int32 else indices.long().clamp(-1, torch.iinfo(torch.int32).max).int()


def _declaration(name: str, tensor: Tensor) -> str:
    has_tokens = name in ("input", "expert", "share")
    sizes = ["M", int(tensor.shape[-1])] if has_tokens else [int(size) for size in tensor.shape]
    return "const " * ("_scale" in name) + declaration(name, tensor.dtype, sizes)


def _source(
    tensors: Mapping[str, Tensor], computed_in: str, transposed: bool, activation: str, result_type: str
) -> str:
    route = "ends" if "ends" in tensors else "expert"
    slots = "M" if route == "ends" else f"M, {int(tensors['expert'].shape[-1])}"
    rows = "M" if route == "ends" else "M, 1"

    def product(x: str, stack: str) -> str:
        more = "".join(f", {argument} = {stack}{end}" for end, argument in _BESIDE.items() if stack + end in tensors)
        return f"linear({x}, {f'transpose({stack})' if transposed else stack}{more}, {route} = {route})"

    *earlier, last = (name for name, tensor in tensors.items() if tensor.dim() == 3 and "_scale" not in name)
    lines = [f"x = reshape(cast(input, {computed_in}), [{rows}, -1])"]
    if earlier:
        hidden = {f"hidden_{number}": stack for number, stack in enumerate(earlier)}
        lines += [f"{name} = {product('x', stack)}" for name, stack in hidden.items()]
        lines += [
            f"active = activation({', '.join(f'reshape({name}, [-1, size_of({name}, -1)])' for name in hidden)})",
            f"each = {product(f'reshape(cast(active, {computed_in}), [{slots}, -1])', last)}",
        ]
    else:
        lines += [f"each = {product('x', last)}"]
    summed = f"cast(sum(each * reshape(share, [{slots}, 1]), axis = 1), {result_type})"
    lines += [f"y = {summed}", "return y"] if "share" in tensors else ["return each"]
    declarations = ", ".join(_declaration(name, tensor) for name, tensor in tensors.items())
    return f"{activation}graph experts({declarations}) {{\n" + "".join(f"  {line}\n" for line in lines) + "}\n"


def _check(x: Tensor, route: Mapping[str, Tensor], features: int) -> None:
    if x.dim() != 2 or x.shape[1] != features:
        raise ValueError(f"input must be [tokens, {features}], not {list(x.shape)}")
    for name in route.keys() - {"ends"}:
        if route[name].dim() != 2 or route[name].shape != (x.shape[0], route["expert"].shape[-1]):
            raise ValueError(f"{name} must be [{x.shape[0]}, choices], not {list(route[name].shape)}")
    if "share" in route and route["share"].dtype not in tables().wide_type_names:
        raise TypeError(f"share must be float32, float16 or bfloat16, not {route['share'].dtype}")


@settled_once
def _stacks(
    inputs: Sequence[Tensor],
    state: Mapping[str, Tensor],
    kept: tuple[int, ...],
    names: tuple[str, ...],
    flags: tuple[str, ...],
    transposed: bool,
    activation: Funcs,
    origin: str,
) -> Runner:
    tensors, types = dict(zip(names, inputs, strict=True)), tables().wide_type_names
    route = {name: tensors[name] for name in names if name in ("ends", "expert", "share")}
    x, weights = inputs[0], {name: tensors[name] for name in names[1:] if name not in route}
    _check(x, route, next(iter(weights.values())).shape[1 if transposed else 2])
    warn_if_experts_are_slow(x.device)
    is_frozen = any("_scale" in name for name in weights)
    computed_in = types[computed_type({"input": x} if is_frozen else {"input": x, **weights})]
    source = _source(tensors, computed_in, transposed, dict(activation).get(computed_in, ""), types[x.dtype])
    return Step(Program("experts.ir", source, flags, names), inputs, state, origin=origin, kept=kept)


def run_stacks(
    flags: tuple[str, ...],
    x: Tensor,
    route: Mapping[str, Tensor],
    weights: Mapping[str, Tensor],
    transposed: bool,
    activation: Funcs,
    state: Mapping[str, Tensor],
    origin: str,
) -> Tensor:
    """x is [M, K]. `weights` has the stacks in order, and for each perhaps a bias and scales, named as in _BESIDE.
    The activation takes x's product with each stack but the last.

    `route` has `ends` [E], for a result [M, N]; or `expert` [M, C], for [M, C, N]; or that and `share`, for their sum.
    """
    indices = {name: _as_i32(name, tensor) for name, tensor in route.items() if name != "share"}
    tensors = {"input": x, **route, **indices, **weights}
    return _stacks(list(tensors.values()), state, tuple(tensors), flags, transposed, activation, origin)[0]
