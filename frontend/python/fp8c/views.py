"""Translators of the ops that only move or convert elements."""

from typing import Any

from torch.fx import Node
from torch.fx.experimental.symbolic_shapes import is_concrete_int

from fp8c.axes import Axes, axes_of, example, same_sizes
from fp8c.translation import Kind, Translation, checked, op_name, require, translates

SPLITS = "chunk", "split", "unbind"


def _reshaped_axes(input: Node, shape: Any) -> Axes:
    """The axes that change must be the last features, and lie in memory in their own order."""
    old, axes = example(input).shape, axes_of(input)
    kept = max(count for count in range(max(min(len(old), len(shape)), 1)) if same_sizes(old[:count], shape[:count]))
    changing = tuple(range(kept, len(old)))
    fits = axes.tokens and axes.features[-len(changing) :] == changing and all(map(is_concrete_int, shape[kept:]))
    require(fits, "it changes the last axis")
    return Axes(axes.tokens, axes.features[: -len(changing)] + tuple(range(kept, len(shape))))


@translates("view", "reshape", "flatten", "unflatten", "unsqueeze", "squeeze")
def _reshape(t: Translation, input: Node, *_: Any, **__: Any) -> str:
    x, y = checked(input), t.result
    require(x.dtype == y.dtype, "it reinterprets bits")
    t.kind = Kind.RENAMES
    keeps_rows = (x.dim() == y.dim() or min(x.dim(), y.dim()) >= 2) and x.shape[-1:] == y.shape[-1:]
    if keeps_rows and not axes_of(input).has_heads:
        return t.operand(input)
    t.chosen_axes = _reshaped_axes(input, y.shape)
    in_order = list(t.axes.order) == sorted(t.axes.order)
    require(t.axes.has_heads or in_order, "it changes the order of tokens")
    return f"reshape({t.operand(input)}, {t.shape()})"


@translates("contiguous", "to", "type_as", "float", "half", "bfloat16")
def conversion(t: Translation, input: Node, *_: Any, **options: Any) -> str:
    require(not options.get("copy") and not any(argument is True for argument in _), "it may be a copy")
    t.kind = Kind.RENAMES if checked(input).dtype == t.result.dtype else Kind.COMPUTES
    t.chosen_axes = axes_of(input)
    return t.promoted(input)


def _permuted(t: Translation, input: Node, order: list[int]) -> str:
    """Memory stays as it is. Only the names of the axes change."""
    require(axes_of(input).has_heads and order[-1] == len(order) - 1, "it moves more than heads")
    t.chosen_axes = Axes(*(tuple(map(order.index, group)) for group in axes_of(input)))
    t.kind = Kind.RENAMES
    return t.operand(input)


@translates("transpose")
def _transpose(t: Translation, input: Node, dim0: int, dim1: int) -> str:
    order = list(range(max(checked(input).dim(), 1)))
    order[dim0], order[dim1] = order[dim1], order[dim0]
    return _permuted(t, input, order)


@translates("permute")
def _permute(t: Translation, input: Node, first: Any, *more: int) -> str:
    order = [first, *more] if isinstance(first, int) else first
    return _permuted(t, input, [axis % checked(input).dim() for axis in order])


@translates("cat", "concat")
def _cat(t: Translation, tensors: Any, dim: Any = 0) -> str:
    t.last_axis(t.node, dim)
    require(isinstance(tensors, list | tuple), "not on plain tensors")
    require(all(checked(each).dim() == t.result.dim() for each in tensors), "a part has no rows")
    text, *others = map(t.elementwise, tensors)
    for other in others:
        text = f"concat({text}, {other}, -1)"
    return text


@translates("stack")
def _stack(t: Translation, tensors: Any, dim: Any = 0) -> str:
    t.last_axis(t.node, dim)
    require(isinstance(tensors, list | tuple) and checked(tensors[0]).dim() >= 2, "its input has no token axis")
    axes = axes_of(tensors[0])
    require(all(axes_of(each) == axes for each in tensors), "its parts lie in memory in different ways")
    t.chosen_axes = axes._replace(features=(*axes.features, t.result.dim() - 1))
    text, *others = (f"reshape({t.promoted(each)}, {t.shape(1)})" for each in tensors)
    for other in others:
        text = f"concat({text}, {other}, -1)"
    return text


@translates(*SPLITS)
def _split(t: Translation, input: Node, *arguments: Any, dim: Any = 0) -> str:
    """The pieces are sliced off by the getitems that follow."""
    (dim, *_) = arguments[op_name(t.node) != "unbind" :] or [dim]
    t.last_axis(input, dim)
    for piece in example(t.node):
        checked(piece)
    t.kind, t.chosen_axes = Kind.SLICES, axes_of(input)
    return t.operand(input)


def _one_of_last_axis(t: Translation, axes: Axes, index: int) -> str:
    require(axes.features[-2:] == (t.result.dim() - 1, t.result.dim()), "it drops an axis")
    t.chosen_axes = axes._replace(features=axes.features[:-1])
    return f"reshape(slice({{0}}, -1, {index}, {index + 1}), {t.shape()})"


def _piece(t: Translation, split: Node, index: int) -> str:
    require("fp8c_axes" in split.meta, "not along the last axis")
    t.operands.append(split)
    index %= len(example(split))
    if op_name(split) == "unbind":
        return _one_of_last_axis(t, axes_of(split), index)
    t.chosen_axes = axes_of(split)
    start = sum(int(piece.shape[-1]) for piece in example(split)[:index])
    return f"slice({{0}}, -1, {start}, {start + int(t.result.shape[-1])})"


@translates("getitem")
def _getitem(t: Translation, input: Node, index: Any) -> str:
    t.kind = Kind.SLICES
    if isinstance(input, Node) and op_name(input) in SPLITS and isinstance(index, int):
        return _piece(t, input, index)
    x, y, parts = checked(input), t.result, index if isinstance(index, tuple) else (index,)
    if len(parts) == 2 and parts[0] is ... and type(parts[1]) is int:
        t.operand(input)
        return _one_of_last_axis(t, axes_of(input), parts[1] % int(x.shape[-1]))
    plain = all(part is ... or isinstance(part, slice) for part in parts)
    require(plain and x.dim() and same_sizes(x.shape[:-1], y.shape[:-1]), "it selects tokens")
    width = int(y.shape[-1])
    if x.shape[-1] == width:
        return conversion(t, input)
    last = [part for part in parts if part is not ...][-1]
    require(
        not any(isinstance(each, Node) for each in (last.start, last.step)), "an argument changes from call to call"
    )
    start, _, step = slice(last.start, None, last.step).indices(int(x.shape[-1]))
    require(step == 1 or (x.dim() >= 2 and width * step == x.shape[-1]), "its steps do not span the last axis")
    t.operand(input)
    if step == 1:
        return f"slice({{0}}, -1, {start}, {start + width})"
    return f"reshape(slice(reshape({{0}}, {t.shape(width, step)}), -1, {start}, {start + 1}), {t.shape()})"
