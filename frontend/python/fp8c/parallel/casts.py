"""Casts that are made before a tensor travels, and the linear that takes them. They are the recipes' own."""

import functools
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from fp8c.autograd import run_program
from fp8c.compiler import Program
from fp8c.one_linear import computed_type
from fp8c.tables import declaration, tables

BLOCK = 128


class Cast(NamedTuple):
    codes: Tensor
    scale: Tensor  # It dequantises them: one value, or one for each block.


class Operand(NamedTuple):
    """With a cast, the wide tensor is never read. It is there to receive the gradient."""

    wide: Tensor
    cast: Cast | None = None


def _run(
    inputs: dict[str, Tensor], shapes: dict[str, Sequence[object]], body: str, flags: tuple[str, ...] = ()
) -> list[Tensor]:
    declared = ", ".join(declaration(name, each.dtype, shapes.get(name, each.shape)) for name, each in inputs.items())
    program = Program("gathered.ir", f"graph gathered({declared}) {{\n{body}\n}}\n", flags, tuple(inputs))
    return run_program(tuple(program), list(inputs.values()), {}, flattens=True)


def _rows(x: Tensor) -> tuple[object, ...]:
    return "M", int(x.shape[-1])


def amax_of(x: Tensor) -> Tensor:
    return _run({"x": x.detach()}, {"x": _rows(x)}, "amax = amax_of(x)\nreturn amax")[0]


def cast_whole(x: Tensor, amax: Tensor) -> Cast:
    """`x` is one rank's part of a tensor, and `amax` that of all of it."""
    body = "codes, scale = quantise(x, scale_for(amax, e4m3), e4m3)\nreturn codes, scale"
    codes, scale = _run({"x": x.detach(), "amax": amax}, {"x": _rows(x)}, body)
    return Cast(codes.view(x.shape), scale)


@functools.cache
def _by_blocks(rows: int, columns: int) -> str:
    across = -(-columns // BLOCK)
    zeros = f"broadcast(cast(0, type_of(w)), [{rows}, {across * BLOCK - columns}])"
    return f"""codes, _ = per_block(w, [{BLOCK}, {BLOCK}])
blocks = reshape({f"concat(w, {zeros}, 1)" if columns % BLOCK else "w"}, [-1, {BLOCK}, {across}, {BLOCK}])
scales = 1 / floor_pow2(scale_for(cast(max(abs(blocks), axis = [1, 3]), f32), e4m3))
return codes, scales"""


def cast_blocks(w: Tensor) -> Cast:
    """Its rows are whole blocks."""
    return Cast(*_run({"w": w.detach()}, {}, _by_blocks(*w.shape)))


def stand_in(shape: Sequence[int], like: Tensor, flags: tuple[str, ...]) -> Tensor:
    """Memory for an Operand's wide tensor. Only --check-finite would look at it."""
    make = torch.zeros if "--check-finite" in flags else torch.empty
    return make(tuple(shape), dtype=like.dtype, device=like.device)


def linear_of_casts(flags: tuple[str, ...], x: Operand, weight: Operand, bias: Tensor | None) -> Tensor:
    inputs = {"input": x.wide, "weight": weight.wide} | ({} if bias is None else {"bias": bias})
    dtype, given = tables().wide_type_names[computed_type(inputs)], ""
    for name, operand in ("x8", x), ("w8", weight):
        if operand.cast:
            inputs |= {f"{name}_codes": operand.cast.codes, f"{name}_scale": operand.cast.scale}
            given += f", {name} = [{name}_codes, {name}_scale]"
    recipe = next(flag for flag in flags if flag.startswith("--recipe=")).removeprefix("--recipe=")
    added = "" if bias is None else f" + cast(bias, {dtype})"
    body = f"y = {recipe}(cast(input, {dtype}), weight{given}){added}\nreturn y"
    (y,) = _run(inputs, dict.fromkeys(["input", "x8_codes"], _rows(x.wide)), body, flags)
    return y.view(*x.wide.shape[:-1], y.shape[-1])
