"""One node of an FX graph as an IR expression.

It goes op by op, and takes every type from the node's example value, so that each of eager PyTorch's roundings stays,
autocast's too. A tensor with two or more axes becomes a matrix, tokens by features.
"""

import dataclasses
import enum
import functools
import inspect
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_scalar, is_concrete_int, statically_known_true

from fp8c.tables import tables

LINEARS = "linear", "addmm", "stacked_linear"


class Untranslatable(Exception):
    """The node cannot become IR. The message says why."""


class Kind(enum.Enum):
    COMPUTES = enum.auto()
    RENAMES = enum.auto()  # Its result is its operand's own memory, as a view's is.
    SLICES = enum.auto()


def example(node: Node) -> Any:
    return node.meta.get("example_value")


def op_name(node: Node) -> str:
    return str(getattr(node.target, "__name__", node.target))


def same_sizes(a: Sequence[Any], b: Sequence[Any]) -> bool:
    """Whether they are already known to be equal. Comparing symbols would add a Dynamo guard, and so recompile."""
    return len(a) == len(b) and all(statically_known_true(x == y) for x, y in zip(a, b, strict=True))


def _require(condition: object, reason: str) -> None:
    if not condition:
        raise Untranslatable(reason)


def _checked(node: object) -> torch.Tensor:
    value = example(node) if isinstance(node, Node) else node
    _require(isinstance(value, FakeTensor) and value.layout == torch.strided, "not on plain tensors")
    assert isinstance(value, torch.Tensor)
    _require(value.dtype in tables().wide_type_names, f"on {value.dtype}")
    _require(value.device.type in ("cpu", "cuda"), f"on the {value.device.type} device")
    _require(not value.dim() or is_concrete_int(value.shape[-1]), "its last axis changes size")
    return value


@dataclasses.dataclass
class Translation:
    node: Node
    template: str = ""  # With {0}, {1}, ... for the operands.
    operands: list[Node] = dataclasses.field(default_factory=list)
    kind: Kind = Kind.COMPUTES
    weight: Node | None = None  # Of a linear. It is {w} in the template.
    scales: list[Node] = dataclasses.field(default_factory=list)  # Of a frozen weight: {s[0]}, and so on.
    symbols: list[torch.SymFloat] = dataclasses.field(default_factory=list)

    @property
    def result(self) -> torch.Tensor:
        return _checked(self.node)

    def operand(self, node: Node) -> str:
        _checked(node)
        self.operands.append(node)
        return f"{{{len(self.operands) - 1}}}"

    def promoted(self, node: Node) -> str:
        _require(_checked(node).device == self.result.device, "it crosses devices")
        text, dtype = self.operand(node), self.result.dtype
        return text if example(node).dtype == dtype else f"cast({text}, {tables().wide_type_names[dtype]})"

    def number(self, value: Any) -> str:
        value = example(value) if isinstance(value, Node) else value
        _require(isinstance(value, int | float | torch.SymFloat), "an argument changes from call to call")
        if isinstance(value, torch.SymFloat):
            self.symbols.append(value)
            value = value.node.hint
        _require(value is not None, "an argument depends on the data")
        return f"({float(value)!r})" if value < 0 else repr(float(value))

    def guard(self) -> None:
        """Has Dynamo guard on the numbers in the template. Call it only in a region: each new value recompiles."""
        for symbol in self.symbols:
            guard_scalar(symbol)

    def elementwise(self, value: Any) -> str:
        if not isinstance(value, Node) or not isinstance(example(value), torch.Tensor):
            return self.number(value)
        tokens = example(value).shape[:-1]
        _require(not tokens or same_sizes(tokens, self.result.shape[:-1]), "it broadcasts over tokens")
        return self.promoted(value)

    def rows(self, node: Node) -> str:
        _require(_checked(node).dim() >= 2, "its input has no token axis")
        return self.promoted(node)

    def last_axis(self, node: Node, axes: Any) -> None:
        (axis, *more) = axes if isinstance(axes, tuple | list) and axes else [axes]
        _require(not more and axis in (-1, _checked(node).dim() - 1), "not along the last axis")

    def optional(self, **vectors: Node | None) -> str:
        given = {name: node for name, node in vectors.items() if node is not None}
        for name, node in given.items():
            _require(_checked(node).shape == self.result.shape[-1:], f"its {name} is not one value a feature")
        return "".join(f", {name} = {self.operand(node)}" for name, node in given.items())


Translator = Callable[..., str]
TRANSLATORS: dict[str, Translator] = {}


def translates(*names: str) -> Callable[[Translator], Translator]:
    """A translator has the op's own signature, less the arguments that it cannot honour."""

    def register(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(names, translator))
        return translator

    return register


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
    _require(not inplace, "it works in place")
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
    _require(keepdim, "it drops an axis")
    return f"{op_name(t.node)}({t.rows(input)}, axis = -1, keepdims = true)"


@translates("layer_norm")
def _layer_norm(
    t: Translation, input: Node, normalized_shape: Any, weight: Any = None, bias: Any = None, eps: Any = 1e-5
) -> str:
    _require(isinstance(normalized_shape, tuple | list) and len(normalized_shape) == 1, "not along the last axis")
    return f"layer_norm({t.rows(input)}{t.optional(weight=weight, bias=bias)}, eps = {t.number(eps)})"


@translates("rms_norm")
def _rms_norm(t: Translation, input: Node, normalized_shape: Any, weight: Any = None, eps: Any = None) -> str:
    _require(isinstance(normalized_shape, tuple | list) and len(normalized_shape) == 1, "not along the last axis")
    eps = torch.finfo(torch.float32).eps if eps is None else eps
    return f"rms_norm({t.rows(input)}{t.optional(weight=weight)}, eps = {t.number(eps)})"


@translates("view", "reshape", "flatten", "contiguous", "unsqueeze", "to", "type_as", "float", "half", "bfloat16")
def _conversion(t: Translation, input: Node, *_: Any, **options: Any) -> str:
    x, y = _checked(input), t.result
    keeps_rows = x.dim() == y.dim() or min(x.dim(), y.dim()) >= 2
    _require(keeps_rows and x.shape[-1:] == y.shape[-1:], "it changes the last axis")
    _require(x.dtype == y.dtype or op_name(t.node) != "view", "it reinterprets bits")
    _require(not options.get("copy") and not any(argument is True for argument in _), "it may be a copy")
    t.kind = Kind.RENAMES if x.dtype == y.dtype else Kind.COMPUTES
    return t.promoted(input)


@translates("dropout")
def _dropout(t: Translation, input: Node, p: Any = 0.5, training: bool = True, inplace: bool = False) -> str:
    _require(not training or t.number(p) == "0.0", "it is random")
    return _conversion(t, input)


@translates("chunk", "split")
def _split(t: Translation, input: Node, sizes: Any, /, dim: Any = 0) -> str:
    """The pieces are sliced off by the getitems that follow."""
    t.last_axis(input, dim)
    for piece in example(t.node):
        _checked(piece)
    t.kind = Kind.SLICES
    return t.operand(input)


@translates("getitem")
def _getitem(t: Translation, input: Node, index: Any) -> str:
    width, step = int(t.result.shape[-1]) if t.result.dim() else 0, 1
    if isinstance(input, Node) and op_name(input) in ("chunk", "split") and isinstance(index, int):
        translate(input)
        start = sum(int(piece.shape[-1]) for piece in example(input)[:index])
        t.operands.append(input)
    else:
        x, parts = _checked(input), index if isinstance(index, tuple) else (index,)
        plain = all(part is ... or isinstance(part, slice) for part in parts)
        _require(plain and x.dim() and same_sizes(x.shape[:-1], t.result.shape[:-1]), "it selects tokens")
        if x.shape[-1] == width:
            return _conversion(t, input)
        last = [part for part in parts if part is not ...][-1]
        _require(
            not any(isinstance(each, Node) for each in (last.start, last.step)), "an argument changes from call to call"
        )
        start, _, step = slice(last.start, None, last.step).indices(int(x.shape[-1]))
        _require(step == 1 or (x.dim() >= 2 and width * step == x.shape[-1]), "its steps do not span the last axis")
        t.operand(input)
    t.kind = Kind.SLICES
    if step == 1:
        return f"slice({{0}}, -1, {start}, {start + width})"
    return f"reshape(slice(reshape({{0}}, [-1, {width}, {step}]), -1, {start}, {start + 1}), [-1, {width}])"


def _product(t: Translation, x: Node, weight: Node, weight_text: str, bias: Node | None) -> str:
    _require(_checked(weight).dim() == 2 and is_concrete_int(example(weight).shape[0]), "its weight is no fixed matrix")
    t.weight = weight
    return f"linear({t.rows(x)}, {weight_text}{t.optional(bias=bias)}{{recipe}})"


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
    _require(all(map(is_concrete_int, _checked(weight).shape)), "its weights change size")
    names = tables().wide_type_names
    x = f"cast({t.operand(input)}, {names[computed_in]})"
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
        or any(getattr(module, name, None) is node.target for module in (operator, torch, torch.nn.functional))
    )
    _require(genuine and name in TRANSLATORS, "the IR has no such op")
    translation = Translation(node)
    try:
        arguments = inspect.signature(TRANSLATORS[name]).bind(translation, *node.args, **node.kwargs)
    except TypeError:
        raise Untranslatable("it has an argument that the IR lacks") from None
    translation.template = TRANSLATORS[name](*arguments.args, **arguments.kwargs)
    return translation
