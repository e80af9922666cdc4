"""Random graphs with experts, which every target must get right to the bit, as in random_graph.py."""

import math

from random_graph import WIDTHS, Builder, listed, product

CHOICES = 2


class ExpertsBuilder(Builder):
    def __init__(self, generator, trains):
        super().__init__(generator, trains)
        self.experts = self.pick([1, 4, 5, 5, 37])
        self.in_order = generator.random() < 0.3
        self.slots = ["M"] if self.in_order else ["M", CHOICES]
        self.routes = [self.route(0)]

    def route(self, number):
        name = f"ends{number}" if self.in_order else f"ids{number}"
        self.inputs.append(f"{name}: i32{listed([self.experts] if self.in_order else self.slots)}")
        return name

    def tokens(self, width):
        return self.input([*(self.pick([size, 1]) if size == CHOICES else size for size in self.slots), width])

    def experts_linear(self, x):
        if len(x.shape) != len(self.slots) + 1 or x.shape[0] != "M" or x.shape[1:-1] not in ([], [1], [CHOICES]):
            return None
        if self.generator.random() < 0.15:
            self.routes.append(self.route(len(self.routes)))
        dtype, columns, inner = self.pick(self.wide), self.pick(WIDTHS), x.shape[-1]
        operand = self.let(f"coarse(cast({x.name}, {dtype}))", x.shape).name
        options = f"{'ends' if self.in_order else 'expert'} = {self.routes[-1]}"
        weight_type = self.pick(self.wide)
        if not self.trains and self.generator.random() < 0.3:
            blocks = [math.ceil(columns / 128), math.ceil(inner / 128)]
            shape, block = self.pick([([], 0), ([columns], 0), ([columns, 1], 0), (blocks, 128)])
            scale = f"cast(select({self.input([self.experts, *shape]).name} > 0, 1, 0.5), f32)"
            weight_type, options = "e4m3", f"{options}, weight_scale = {scale}, block = {block}"

        def layer(has_bias=False):
            bias = f", {self.weight([self.experts, columns], dtype)}" if has_bias else ""
            return f"linear({operand}, {self.weight([self.experts, columns, inner], weight_type)}{bias}, {options})"

        def gated():
            return f"relu(coarse_gradient({layer()} + 0)) * coarse_gradient({layer()} + 0)"

        form = self.pick([layer, lambda: layer(has_bias=True), gated])
        return self.let(f"coarse_gradient({form()} + 0)", [*self.slots, columns])

    def weighted_sum(self, x):
        if x.shape[:-1] != ["M", CHOICES]:
            return None
        share = self.signs(self.input(["M", CHOICES, 1]))
        return self.let(f"sum({x.name} * {share}, axis = 1)", ["M", x.shape[-1]])

    def stacked_input(self, shape):
        shape = [size if isinstance(size, int) else 1 for size in shape]
        return self.let(f"unstack({self.input([self.experts, *shape]).name})", shape)

    def gathered_input(self, width):
        x, slots = self.tokens(width), product(self.slots)
        rows = f"reshape(broadcast({x.name}, {listed([*self.slots, width])}), [{slots}, {width}])"
        return self.let(f"gather_rows(order, {rows})", ["n", width])

    def with_own_operand(self, x):
        own = self.stacked_input([self.pick([size, 1]) for size in x.shape[-4:]])
        return self.let(f"{x.name} * {own.name}", x.shape)

    def grouped_matmul(self, x):
        """Over its rows, or for each of them."""
        if len(x.shape) != 2 or x.shape[0] != "n":
            return None
        sums_rows, width = self.generator.random() < 0.5, self.pick(WIDTHS)
        if sums_rows:
            x, w = self.transpose(x), self.transpose(self.gathered_input(width))
        else:
            w = self.pick([self.stacked_input, self.stacked_input, self.input])([width, x.shape[1]])
        return self.matmul_by(x, w)

    def leave_experts(self, x):
        """A value for all, from which every element of each expert's x can be told."""
        if not any("n" in str(size) for size in x.shape):
            return self.let(f"stack({x.name}, {self.experts})", [self.experts, *x.shape])
        width = math.prod(math.prod(int(f) for f in str(size).split(" * ") if f != "n") for size in x.shape)
        return self.let(f"scatter_rows(order, reshape({x.name}, [n, {width}]))", [product(self.slots), width])


def grow(builder, steps, least):
    while len(builder.values) < least or builder.generator.random() < 0.7:
        value = builder.pick(steps)(builder.pick(builder.values[-2:] * 2 + builder.values))
        builder.values += [value] if value else []


def layers(builder):
    """Linears of experts, as users write them, with work between them that may or may not keep to rows."""
    builder.values = [builder.experts_linear(builder.tokens(builder.pick(WIDTHS)))]
    steps = [builder.experts_linear] * 4 + [builder.elementwise] * 3 + [builder.weighted_sum] * 2
    grow(builder, [*steps, builder.fold, builder.slice, builder.concat, builder.reshape], 3)
    return [value.name for value in builder.values[:-1] if builder.generator.random() < 0.2] + [builder.values[-1].name]


def any_ops(builder):
    """Whatever a recipe might do to an expert's rows."""
    slots, source = product(builder.slots), builder.routes[0]
    route = (
        f"route_by_ends({source}, M" if builder.in_order else f"route(reshape({source}, [{slots}]), {builder.experts}"
    )
    builder.lines.append(f"  order = {route}, name = n)")
    builder.values = [builder.gathered_input(builder.pick(WIDTHS))]
    steps = [builder.elementwise] * 3 + [builder.fold] * 3 + [builder.grouped_matmul, builder.with_own_operand] * 2
    grow(
        builder,
        [*steps, builder.quantise, builder.transpose, builder.reshape, builder.slice, builder.concat, builder.blocks],
        4,
    )
    kept = [value for value in builder.values[:-1] if builder.generator.random() < 0.3] + builder.values[-1:]
    return [builder.leave_experts(value).name for value in kept]


def generate(generator, trains=False, recipe=None):
    builder = ExpertsBuilder(generator, trains)
    outputs = layers(builder) if recipe else any_ops(builder)
    return builder.text(
        outputs, [f"M={m}" for m in (builder.pick([70, 141, 250]), builder.pick([0, 1, 2]), 17)], recipe
    )
