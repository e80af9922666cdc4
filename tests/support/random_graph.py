"""Random well-typed graphs whose results do not depend on the order of sums, so every target must agree to the bit.

Whatever is summed therefore has only a few, simple values. In a `linear` those must stay simple in FP8, so its scales
must be powers of two. The largest e4m3 and e5m2 values are 7 times a power of two, and so is each operand's amax here.
"""

import math
import re
from dataclasses import dataclass

import numpy as np
from tensors import Tensor

WIDE = ["f32", "bf16", "f16"]
FP8 = ["e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz"]
WIDTHS = [1, 3, 8, 15, 16, 32, 40, 64, 136, 272]
LARGEST = {"B": 2, "M": 70, "n": 140}  # n is the rows of an expert.
RECIPES = ["none", "tensorwise", "delayed", "rowwise", "rowwise_with_gw_hp", "blockwise"]
LONGEST_INNER = 600  # A longer sum of a linear's products might not fit in the tensor cores' accumulator.
# `coarse` makes a linear's input simple, and `coarse_gradient` its output's gradient.
PRELUDE = """\
func levels(v) = cast(select(v > 1.37, 7, select(v > 0.37, -3.5, select(v > -0.63, 1.75, -1.75))), type_of(v))
func coarse(v) = levels(v)
gradient coarse(v) = result.grad
func coarse_gradient(v) = v
gradient coarse_gradient(v) = levels(result.grad)"""


@dataclass
class Value:
    name: str
    shape: list  # Of numbers, and products of names as text.


def product(sizes):
    number, names = 1, []
    for size in sizes:
        for factor in str(size).split(" * "):
            number *= int(factor) if factor.isdigit() else 1
            names += [] if factor.isdigit() else [factor]
    return " * ".join([str(number)] * (number != 1) + sorted(names)) if names else number


def most_elements(shape):
    return math.prod(int(LARGEST.get(factor, factor)) for factor in str(product(shape)).split(" * "))


def listed(items):
    return f"[{', '.join(map(str, items))}]"


class Builder:
    def __init__(self, generator, trains):
        # Gradients are sums of arbitrary values, so they agree only nearly: f32 keeps the difference small.
        self.trains, self.wide = trains, ["f32"] if trains else WIDE
        self.generator, self.inputs, self.lines, self.values, self.fp8_outputs = generator, [], [], [], []
        self.updates = []

    def pick(self, options):
        return options[self.generator.integers(len(options))]

    def input(self, shape, dtype=None):
        """An input's last axis must be fixed."""
        shape = [*shape[:-1], *(size if isinstance(size, int) else 1 for size in shape[-1:])]
        shape = [size if isinstance(size, int) or size in ("B", "M") else 1 for size in shape]
        constant = "const " * bool(self.inputs and self.generator.random() < 0.3)
        self.inputs.append(f"{constant}in{len(self.inputs)}: {dtype or self.pick(self.wide)}{listed(shape)}")
        return Value(f"in{len(self.inputs) - 1}", shape)

    def weight(self, shape, dtype):
        """`make_weights_simple` knows it by its name."""
        constant = "const " * (self.generator.random() < 0.3)
        self.inputs.append(f"{constant}w{len(self.inputs)}: {dtype}{listed(shape)}")
        return f"w{len(self.inputs) - 1}"

    def let(self, expression, shape):
        self.lines.append(f"  v{len(self.lines)} = {expression}")
        return Value(f"v{len(self.lines) - 1}", list(shape))

    def partner(self, x):
        """Something that broadcasts to x."""
        fitting = [
            value
            for value in self.values
            if len(value.shape) <= len(x.shape)
            and all(size in (1, full) for size, full in zip(value.shape[::-1], x.shape[::-1], strict=False))
        ]
        if self.generator.random() < 0.7:
            return self.pick(fitting).name
        shape = [self.pick([size, size, 1]) for size in x.shape][self.generator.integers(len(x.shape) + 1) :]
        return self.pick([self.input(shape).name, "0.3", "-2"])

    def elementwise(self, x):
        a, b, c = x.name, self.partner(x), self.partner(x)
        forms = [
            f"{a} {self.pick('+-*' if self.trains else '+-*/')} {b}",
            f"{b} * {a} - {c}",
            f"abs({a})",
            f"-{a}",
            f"sqrt(abs({a}) + 0.1)",
        ]
        forms += [f"maximum({a}, {b})", f"clamp({a}, -1, 0.7)", f"select({a} > {b}, {c}, {a})", f"floor_pow2({a})"]
        return self.let(self.pick([*forms, f"cast({a}, {self.pick(self.wide)})", f"{a} * ({b} < {c})"]), x.shape)

    def quantise(self, x):
        saturate = self.pick(["true", "true", "false"])
        codes = f"cast({x.name} * {self.partner(x)}, {self.pick(FP8)}, saturate = {saturate})"
        codes = f"stop_gradient({codes})" if self.trains else codes
        turned = len(x.shape) > 1 and self.generator.random() < 0.5
        shape = [*x.shape[:-2], *x.shape[:-3:-1]] if turned else x.shape
        codes = self.let(f"transpose({codes})" if turned else codes, shape)
        self.fp8_outputs.append(codes.name)
        return self.let(f"cast({codes.name}, {self.pick(self.wide)})", shape)

    def fold(self, x):
        rank = len(x.shape)
        axes = self.pick([[rank - 1], [0], range(rank), [a for a in range(rank) if self.generator.random() < 0.5]])
        keep = self.generator.random() < 0.7
        op, operand = self.pick(
            [("max", f"abs({x.name})")] * 3 + [("min", x.name), ("max", x.name)] + [("sum", self.signs(x))] * 2
        )
        axes = list(axes) if rank and axes else list(range(rank))
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape) if keep or axis not in axes]
        return self.let(
            f"{op}({operand}, axis = {listed(axes) if axes else 'all'}, keepdims = {str(keep).lower()})", shape
        )

    def blocks(self, x):
        block = self.pick([[1, 128], [128, 1], [128, 128]]) if len(x.shape) == 2 else [1, 128]
        return x.shape and self.let(f"{x.name} - block_amax(stop_gradient({x.name}), {block})", x.shape)

    def block_scales(self, x, rows):
        amax = f"block_amax(cast(select(stop_gradient({x.name}) > 2, 2, 1), f32), [{rows}, 128])"
        return f"block_scales({amax}, [{rows}, 128])"

    def signs(self, x, dtype=None):
        return f"cast(select({x.name} > 0.5, 2, select({x.name} > -0.5, 1, -1)), {dtype or self.pick(self.wide)})"

    def transpose(self, x):
        return len(x.shape) > 1 and self.let(f"transpose({x.name})", [*x.shape[:-2], *x.shape[:-3:-1]])

    def reshape(self, x):
        last = x.shape[-1] if x.shape else 1
        shapes = [[product(x.shape)], [product(x.shape[:-1]), last], [*x.shape[:4], 1] if len(x.shape) < 4 else x.shape]
        if isinstance(last, int) and last % 4 == 0 and len(x.shape) < 4:
            shapes.append([*x.shape[:-1], *self.pick([[4, last // 4], [last // 2, 2]])])
        shape = self.pick(shapes)
        return self.let(f"reshape({x.name}, {listed(shape)})", shape)

    def slice(self, x):
        axis = x.shape and self.pick([len(x.shape) - 1, *range(len(x.shape))])
        if not x.shape or not isinstance(x.shape[axis], int):
            return None
        size = x.shape[axis]
        start, stop = self.pick([(0, size // 2), (size // 2, size), sorted(self.generator.integers(size + 1, size=2))])
        shape = [*x.shape[:axis], int(stop - start), *x.shape[axis + 1 :]]
        return stop > start and self.let(f"slice({x.name}, {axis}, {start}, {stop})", shape)

    def concat(self, x):
        if not x.shape or product(size for size in x.shape if isinstance(size, int)) > 2000:
            return None
        axis = self.pick([len(x.shape) - 1, *range(len(x.shape))])
        other = self.pick([value for value in self.values if value.shape == x.shape])
        shape = [*x.shape[:axis], product([2, x.shape[axis]]), *x.shape[axis + 1 :]]
        return self.let(f"concat({x.name}, {other.name}, {axis})", shape)

    def matmul(self, x):
        others = [value for value in self.values if len(value.shape) == 2 and value.shape[1:] == x.shape[-1:]]
        if not x.shape or not (others or isinstance(x.shape[-1], int)):
            return None
        w = (
            self.pick(others)
            if others and (self.generator.random() < 0.5 or not isinstance(x.shape[-1], int))
            else None
        )
        return self.matmul_by(x, w or self.input([self.pick(WIDTHS), x.shape[-1]]))

    def matmul_by(self, x, w):
        shape = [*x.shape[:-1], w.shape[0]]
        if str(product(shape)).count("M") > 2 or product(size for size in shape if isinstance(size, int)) > 100_000:
            return None
        if most_elements(shape) > 50_000_000:
            return None
        if self.generator.random() < 0.3:
            return self.let(f"matmul({self.signs(x)}, transpose({self.signs(w)})) + 0", shape)
        if not self.trains and self.generator.random() < 0.2:
            a, b = (f"cast({self.signs(v, 'e4m3')}, {self.pick(self.wide)}) * 0.5" for v in (x, w))
            return self.let(f"matmul({a}, transpose({b})) + 0", shape)
        scales = [
            self.pick(["1", "0.5", f"floor_pow2(cast(max(abs({self.signs(v)}), axis = -1, keepdims = true), f32) + 1)"])
            for v in (x, w)
        ]
        if self.generator.random() < 0.4:
            scales = [self.block_scales(x, 1), self.block_scales(w, self.pick([1, 128]))]
        codes = [self.signs(v, self.pick(["e4m3", "e4m3", *FP8])) for v in (x, w)]
        return self.let(f"scaled_matmul({', '.join(codes + scales)}, dtype = {self.pick(self.wide)}) + 0", shape)

    def weight_arguments(self, columns, inner):
        """A wide weight, under the graph's recipe or its own; or a checkpoint's FP8 weight with its scales."""
        if self.trains or self.generator.random() < 0.8:
            recipe = f", recipe = {self.pick(RECIPES)}" * (self.generator.random() < 0.3)
            return self.weight([columns, inner], self.pick(self.wide)), recipe
        blocks = [math.ceil(columns / 128), math.ceil(inner / 128)]
        shape, block = self.pick([([], 0), ([columns], 0), ([columns, 1], 0), (blocks, 128)])
        scale = f"cast(select({self.input(shape).name} > 0, 1, 0.5), f32)"
        return self.weight([columns, inner], "e4m3"), f", weight_scale = {scale}, block = {block}"

    def linear(self, x):
        """Alone, or with something that its GEMM can take in: a bias, a residual, another linear, or a gate."""
        if not x.shape or not isinstance(x.shape[-1], int) or x.shape[-1] > LONGEST_INNER:
            return None
        shape = [*x.shape[:-1], self.pick(WIDTHS)]
        if most_elements(shape) > 100_000:
            return None
        dtype = self.pick(self.wide)
        operand = self.let(f"coarse(cast({x.name}, {dtype}))", x.shape).name

        def layer(has_bias=False):
            weight, options = self.weight_arguments(shape[-1], x.shape[-1])
            bias = f", {self.weight(shape[-1:], dtype)}" if has_bias else ""
            return f"linear({operand}, {weight}{bias}{options})"

        forms = [
            layer,
            lambda: layer(has_bias=True),
            lambda: f"{layer()} + {self.input(shape, dtype).name}",
            lambda: f"{layer(has_bias=True)} + {layer()}",
            lambda: f"relu(coarse_gradient({layer()} + 0)) * coarse_gradient({layer()} + 0)",
        ]
        # Adding 0 turns -0 into 0. Which of them a sum gives depends on its order.
        return self.let(f"coarse_gradient({self.pick(forms)()} + 0)", shape)

    def remember(self, x):
        """Uses a new state tensor, and updates it from x."""
        shape = [size for size in x.shape[-1:] if isinstance(size, int)]
        name, axes = f"s{len(self.inputs)}", range(len(x.shape) - len(shape))
        self.inputs.append(f"state {name}: f32{listed(shape)}")
        amax = f"max(abs({x.name}), axis = {listed(axes)})" if axes else x.name
        self.updates.append(f"  update({name}, {name} * 0.5 + cast({amax}, f32))")
        return self.let(f"{x.name} - {name}", x.shape)

    def text(self, outputs, calls, recipe):
        comments = [f"# call {call}" for call in calls] + [f"# flags --recipe={recipe}"] * bool(recipe)
        if self.trains:
            gradients = re.findall(r"(\w+):", ", ".join(self.inputs))
            comments += ["# flags --train", "# db " + " ".join(f"{name}.grad=60" for name in gradients)]
            outputs = [name for name in outputs if not name.startswith("in")]
        body = [*self.lines, *self.updates, f"  return {', '.join(outputs)}"]
        return "\n".join(
            [*comments, *[PRELUDE] * bool(recipe), f"graph random({', '.join(self.inputs)}) {{", *body, "}", ""]
        )


def make_weights_simple(inputs, call):
    """Gives each weight small whole numbers with an amax of 7, and then a size that varies by row and by call.

    Under `delayed`, a weight that has grown since the last call saturates.
    """
    generator = np.random.default_rng([call, 2])
    for name, tensor in inputs.items():
        if re.fullmatch(r"w\d+", name):
            values = np.clip(np.round(tensor.values), -2, 2)
            values *= generator.choice([1, 0.5], (*values.shape[:-1], 1))
            for part in values if values.ndim == 3 else [values]:  # Each expert's weight has a scale of its own.
                part.flat[generator.integers(part.size)] = 7
            inputs[name] = Tensor.near(tensor.dtype.lower().removeprefix("f8_"), values * [1, 0.5, 2][call])


def generate(generator, trains=False, recipe=None):
    """With a recipe, the graph has linears and state."""
    builder = Builder(generator, trains)
    leading = builder.pick([["M"], ["M"], ["B", "M"], ["M", 5], [37], []])
    builder.values = [builder.input([*leading, builder.pick(WIDTHS)])]
    steps = [builder.elementwise] * 5 + [builder.fold] * 3 + [builder.quantise] * 2
    steps += [builder.transpose, builder.reshape, builder.slice, builder.concat, builder.matmul, builder.blocks]
    if recipe:
        steps += [builder.linear, builder.remember]
    first_linear = builder.pick(range(1, 4)) if recipe else None
    while len(builder.values) < 4 or generator.random() < (0.8 if recipe else 0.9):
        x = builder.pick(builder.values[-3:] + builder.values)
        if len(builder.values) == first_linear:
            value = builder.linear(x) or builder.linear(builder.values[0])
        else:
            value = builder.pick(steps)(x)
        builder.values += [value] if value else []
    kept = {builder.values[-1].name, builder.values[first_linear or -1].name}
    names = [value.name for value in builder.values] + builder.fp8_outputs
    outputs = [name for name in names if name in kept or generator.random() < 0.4]
    sizes = [(LARGEST["B"], builder.pick([16, 33, LARGEST["M"]])), builder.pick([(1, 0), (1, 1), (0, 3)]), (1, 17)]
    return builder.text(outputs, [f"B={b} M={m}" for b, m in sizes[: 3 if recipe else 2]], recipe)
