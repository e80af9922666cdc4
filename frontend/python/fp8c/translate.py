"""One node of an FX graph as an IR expression.

It goes op by op, and takes every type from the node's example value, so that each of eager PyTorch's roundings stays,
autocast's too. axes.py says what becomes of its shape.
"""

import functools
import inspect
import math
import operator
from typing import Any

import torch
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from fp8c.axes import example
from fp8c.tables import tables
from fp8c.translation import TRANSLATORS, Translation, Untranslatable, checked, op_name, require, translates
from fp8c.views import conversion

LINEARS = "linear", "addmm", "stacked_linear"


def _formula(text: str, t: Translation, input: Any, other: Any = 0, /) -> str:
    return text.replace("A", t.elementwise(input)).replace("B", t.elementwise(other))


_FORMULAS = {"add": "A + B", "sub": "A - B", "mul": "A * B", "div": "A / B", "truediv": "A / B", "neg": "-A"}
_FORMULAS |= {name: f"{name}(A)" for name in ("abs", "exp", "log", "sqrt", "rsqrt", "tanh", "sigmoid", "erf")}
_FORMULAS |= {"square": "pow(A, 2)"}
TRANSLATORS |= {name: functools.partial(_formula, text) for name, text in _FORMULAS.items()}


@translates("pow")
def _pow(t: Translation, input: Node, exponent: Any) -> str:
    x, n = t.elementwise(input), t.elementwise(exponent)
    return f"{x} * {x} * {x}" if n == "3.0" else f"pow({x}, {n})"  # PyTorch rounds a cube twice.


@translates("relu", "silu")
def _activation(t: Translation, input: Node, inplace: bool = False) -> str:
    require(not inplace, "it works in place")
    return f"{op_name(t.node)}({t.elementwise(input)})"


@translates("gelu")
def _gelu(t: Translation, input: Node, approximate: str = "none") -> str:
    return f"gelu({t.elementwise(input)}, approximate = {approximate})"


@translates("clamp", "clip")
def _clamp(t: Translation, input: Node, min: Any = None, max: Any = None) -> str:
    low, high = t.number(-math.inf if min is None else min), t.number(math.inf if max is None else max)
    return f"clamp({t.elementwise(input)}, {low}, {high})"


@translates("mean", "sum")
def _reduction(t: Translation, input: Node, dim: Any, keepdim: bool = False) -> str:
    t.last_axis(input, dim)
    require(keepdim, "it drops an axis")
    return f"{op_name(t.node)}({t.rows(input)}, axis = -1, keepdims = true)"


@translates("layer_norm")
def _layer_norm(
    t: Translation, input: Node, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> str:
    require(isinstance(normalized_shape, tuple | list) and len(normalized_shape) == 1, "not along the last axis")
    return f"layer_norm({t.rows(input)}{t.optional(weight=weight, bias=bias)}, eps = {t.number(eps)})"


@translates("rms_norm")
def _rms_norm(t: Translation, input: Node, normalized_shape: Any, weight: Any = None, eps: Any = None) -> str:
    require(isinstance(normalized_shape, tuple | list) and len(normalized_shape) == 1, "not along the last axis")
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return f"rms_norm({t.rows(input)}{t.optional(weight=weight)}, eps = {t.number(eps)})"


@translates("dropout")
def _dropout(t: Translation, input: Node, p: Any = 0.5, training: bool = True, inplace: bool = False) -> str:
    """PyTorch draws the mask. On a GPU it scales in f32, and on the CPU by a factor that it has rounded."""
    rate = float(t.number(p)) if training else 0
    if not rate:
        return conversion(t, input)
    require(not inplace, "it works in place")
    require(rate < 1 and not t.axes.has_heads, "it is random")
    t.drop_rate, x, name = rate, t.rows(input), tables().wide_type_names[t.result.dtype]
    kept = f"cast({{mask}}, f32) / {1 - rate!r}"
    return f"cast({x} * ({kept}), {name})" if t.result.is_cuda else f"{x} * cast({kept}, {name})"


def _product(t: Translation, x: Node, weight: Node, weight_text: str, bias: Node | None) -> str:
    require(checked(weight).dim() == 2 and is_concrete_int(example(weight).shape[0]), "its weight is no fixed matrix")
    require(example(weight).numel(), "its weight is empty")
    t.weight = weight
    return f"linear({t.rows(t.matrix(x))}, {weight_text}{t.optional(bias=bias)}{{recipe}})"


@translates("linear")
def _linear(t: Translation, input: Node, weight: Node, bias: Node | None = None) -> str:
    return _product(t, input, weight, "{w}", bias)


@translates("addmm")
def _addmm(t: Translation, input: Node, mat1: Node, mat2: Node) -> str:
    return _product(t, mat1, mat2, "transpose({w})", input)


def stacked_linear(
    input: Node, weight: Node, transposed: bool, computed_in: torch.dtype, ends: Node | None, expert: Node | None
) -> Node:
    """Stands in a graph for a product with a stack of weights, until a region takes its place. It is never called."""
    raise AssertionError("a stacked linear was left in a graph")


@translates("stacked_linear")
def _stacked_linear(
    t: Translation,
    input: Node,
    weight: Node,
    transposed: bool,
    computed_in: torch.dtype,
    ends: Node | None,
    expert: Node | None,
) -> str:
    require(all(map(is_concrete_int, checked(weight).shape)), "its weights change size")
    names = tables().wide_type_names
    x = f"cast({t.operand(t.matrix(input))}, {names[computed_in]})"
    t.weight = weight
    t.operands += [indices for indices in (ends, expert) if indices]
    route = "ends = {1}" if ends else "expert = reshape({1}, [-1])"
    product = f"linear({x}, {'transpose({w})' if transposed else '{w}'}, {route}{{recipe}})"
    return f"cast({product}, {names[t.result.dtype]})"


def translate(node: Node) -> Translation:
    name = op_name(node)
    genuine = (
        node.op == "call_method"
        or str(getattr(node.target, "__module__", "")).startswith("fp8c.")
        or (name in LINEARS and isinstance(node.target, torch._ops.OpOverload))  # As in an exported graph.
        or any(getattr(module, name, None) is node.target for module in (operator, torch, torch.nn.functional))
    )
    require(genuine and name in TRANSLATORS, "the IR has no such op")
    translation = Translation(node)
    try:
        arguments = inspect.signature(TRANSLATORS[name]).bind(translation, *node.args, **node.kwargs)
    except TypeError:
        raise Untranslatable("it has an argument that the IR lacks") from None
    translation.template = TRANSLATORS[name](*arguments.args, **arguments.kwargs)
    node.meta["fp8c_axes"] = translation.axes
    return translation
