"""What one node of an FX graph becomes in the IR, and what its translators share."""

import dataclasses
import enum
from collections.abc import Callable
from typing import Any

import torch
from torch._subclasses.fake_tensor import FakeTensor
from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import guard_scalar, is_concrete_int

from fp8c.axes import Axes, Form, as_matrix, axes_of, example, feature_sizes, form_within, own_form, same_sizes, sizes
from fp8c.tables import tables


class Untranslatable(Exception):
    """The node cannot become IR. The message says why."""


class Kind(enum.Enum):
    COMPUTES = enum.auto()
    RENAMES = enum.auto()  # Its result is its operand's own memory, as a view's is.
    SLICES = enum.auto()


_EXPORTED_PRODUCTS = {f"{name}.default" for name in ("linear", "addmm", "matmul", "mm", "bmm")}


def op_name(node: Node) -> str:
    name = str(getattr(node.target, "__name__", node.target))
    return name.removesuffix(".default") if name in _EXPORTED_PRODUCTS else name


def require(condition: object, reason: str) -> None:
    if not condition:
        raise Untranslatable(reason)


def checked(node: object) -> torch.Tensor:
    value = example(node) if isinstance(node, Node) else node
    require(isinstance(value, FakeTensor) and value.layout == torch.strided, "not on plain tensors")
    assert isinstance(value, torch.Tensor)
    require(value.dtype in tables().wide_type_names, f"on {value.dtype}")
    require(value.device.type in ("cpu", "cuda"), f"on the {value.device.type} device")
    require(not value.dim() or is_concrete_int(value.shape[-1]), "its last axis changes size")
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
    # The operands that no region can compute for it, since it takes them in another form than their own.
    foreign: dict[Node, Form] = dataclasses.field(default_factory=dict)
    drop_rate: float | None = None  # Of a dropout. Its mask is {mask} in the template.
    chosen_axes: Axes | None = None  # Of the result, if it does not take them from an operand.

    @property
    def result(self) -> torch.Tensor:
        return checked(self.node)

    @property
    def axes(self) -> Axes:
        """An elementwise result has heads if an operand with all of its tokens has."""
        if self.chosen_axes:
            return self.chosen_axes
        for node in self.node.all_input_nodes:
            if isinstance(x := example(node), torch.Tensor) and x.dim() == self.result.dim():
                axes = axes_of(node)
                if axes.has_heads and same_sizes(sizes(x, axes.tokens), sizes(self.result, axes.tokens)):
                    return axes
        return as_matrix(self.result.dim())

    def shape(self, *last: int) -> str:
        """The result's, for reshape; `last` takes the place of its last axis."""
        features = [int(size) for size in feature_sizes(self.result, self.axes)]
        return str([-1, *features[:-1], *(last or features[-1:])])

    def take_as(self, node: Node, form: Form) -> None:
        if form != own_form(node):
            fixed = all(map(is_concrete_int, feature_sizes(example(node), form.axes)))
            require(fixed, "its heads change size")
            self.foreign[node] = form

    def operand(self, node: Node) -> str:
        checked(node)
        self.operands.append(node)
        return f"{{{len(self.operands) - 1}}}"

    def promoted(self, node: Node) -> str:
        require(checked(node).device == self.result.device, "it crosses devices")
        text, dtype = self.operand(node), self.result.dtype
        return text if example(node).dtype == dtype else f"cast({text}, {tables().wide_type_names[dtype]})"

    def number(self, value: Any) -> str:
        value = example(value) if isinstance(value, Node) else value
        require(isinstance(value, int | float | torch.SymFloat), "an argument changes from call to call")
        if isinstance(value, torch.SymFloat):
            self.symbols.append(value)
            value = value.node.hint
        require(value is not None, "an argument depends on the data")
        return f"({float(value)!r})" if value < 0 else repr(float(value))

    def guard(self) -> None:
        """Has Dynamo guard on the numbers in the template. Call it only in a region: each new value recompiles."""
        for symbol in self.symbols:
            guard_scalar(symbol)

    def elementwise(self, value: Any) -> str:
        if not isinstance(value, Node) or not isinstance(example(value), torch.Tensor):
            return self.number(value)
        if checked(value).dim() >= 2:
            form = form_within(example(value), self.result, self.axes)
            require(form, "it broadcasts over scattered axes of tokens")
            assert form
            self.take_as(value, form)
        return self.promoted(value)

    def rows(self, node: Node) -> str:
        require(checked(node).dim() >= 2, "its input has no token axis")
        return self.promoted(node)

    def matrix(self, node: Node) -> Node:
        """For a linear, which knows no heads."""
        self.chosen_axes = as_matrix(self.result.dim())
        if checked(node).dim() >= 2:
            self.take_as(node, Form(as_matrix(example(node).dim())))
        return node

    def last_axis(self, node: Node, axes: Any) -> None:
        (axis, *more) = axes if isinstance(axes, tuple | list) and axes else [axes]
        require(not more and axis in (-1, checked(node).dim() - 1), "not along the last axis")

    def optional(self, **vectors: Node | None) -> str:
        given = {name: node for name, node in vectors.items() if node is not None}
        for name, node in given.items():
            require(checked(node).shape == self.result.shape[-1:], f"its {name} is not one value a feature")
        return "".join(f", {name} = {self.operand(node)}" for name, node in given.items())


Translator = Callable[..., str]
TRANSLATORS: dict[str, Translator] = {}


def translates(*names: str) -> Callable[[Translator], Translator]:
    """A translator has the op's own signature, less the arguments that it cannot honour."""

    def register(translator: Translator) -> Translator:
        TRANSLATORS.update(dict.fromkeys(names, translator))
        return translator

    return register
