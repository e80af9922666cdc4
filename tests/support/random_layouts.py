"""Random graphs over three or four axes, as heads and batches have. They are exact, as in random_graph.py."""

from itertools import pairwise

from random_graph import Builder, listed, most_elements, product

HEAD_WIDTHS = [2, 4, 8, 8, 16, 20, 24, 32, 64, 128]
MOST_ELEMENTS = 150_000


class LayoutsBuilder(Builder):
    def fixed_axis(self, x, least=2):
        axes = [axis for axis, size in enumerate(x.shape) if isinstance(size, int) and size >= least]
        return self.pick(axes + axes[-1:]) if axes else None

    def resized(self, x, axis, size):
        return [*x.shape[:axis], size, *x.shape[axis + 1 :]]

    def part(self, x, axis, start, stop):
        return self.let(f"slice({x.name}, {axis}, {start}, {stop})", self.resized(x, axis, stop - start))

    def joined(self, parts, axis):
        whole = parts[0]
        for part in parts[1:]:
            shape = self.resized(whole, axis, whole.shape[axis] + part.shape[axis])
            whole = self.let(f"concat({whole.name}, {part.name}, {axis})", shape)
        return whole

    def shared(self, x):
        """Times a table that any of the axes share."""
        table = self.input([self.pick([size, 1]) for size in x.shape])
        return self.let(f"{x.name} * {table.name}", x.shape)

    def merged(self, x):
        if len(x.shape) < 2:
            return None
        axis = self.pick([len(x.shape) - 2, *range(len(x.shape) - 1)])
        shape = [*x.shape[:axis], product(x.shape[axis : axis + 2]), *x.shape[axis + 2 :]]
        return self.let(f"reshape({x.name}, {listed(shape)})", shape)

    def divided(self, x):
        axis = self.fixed_axis(x)
        if axis is None or len(x.shape) > 4:
            return None
        inner = self.pick([size for size in (2, 3, 4, 8, 16, 24, 64, x.shape[axis]) if x.shape[axis] % size == 0])
        shape = [*x.shape[:axis], x.shape[axis] // inner, inner, *x.shape[axis + 1 :]]
        return self.let(f"reshape({x.name}, {listed(shape)})", shape)

    def shuffled(self, x):
        """Cut up along an axis, changed a little, and joined in another order: a rotary embedding is one such."""
        axis = self.fixed_axis(x)
        if axis is None:
            return None
        size = x.shape[axis]
        unit = self.pick([unit for unit in (1, 8, size // 2, size // 4) if unit and unit < size])
        cuts = {unit * int(self.generator.integers(1, -(-size // unit))) for _ in range(self.pick([1, 1, 2, 4]))}
        borders = [0, *sorted(cuts), size]
        parts = [self.part(x, axis, *bounds) for bounds in pairwise(borders)][::-1]
        parts = [self.pick([self.shared, lambda v: self.let(f"-{v.name}", v.shape), lambda v: v])(v) for v in parts]
        whole = self.joined(parts, axis)
        return self.pick([whole, self.let(f"{whole.name} + {x.name}", x.shape)])

    def regrouped(self, x):
        """Heads are cut from a longer row, or joined to it, as in a fused projection. A cut may also miss a border."""
        if len(x.shape) < 3 or not all(isinstance(size, int) for size in x.shape[-2:]):
            return None
        *leading, heads, width = x.shape
        axis, count = len(leading), int(self.generator.integers(1, heads + 1))
        rows = self.let(f"reshape({x.name}, {listed([*leading, heads * width])})", [*leading, heads * width])
        rows = self.pick([self.shared, lambda v: v])(rows)
        unit = self.pick([width, width, width, 1])
        start = unit * int(self.generator.integers((heads - count) * width // unit + 1))
        part = self.part(rows, axis, start, start + count * width)
        whole = self.joined(self.pick([[part], [part], [part, rows], [rows, part, part]]), axis)
        shape = [*leading, whole.shape[axis] // width, width]
        return self.shared(self.let(f"reshape({whole.name}, {listed(shape)})", shape))

    def normalised(self, x):
        """By a statistic over the last axes, and then perhaps by one over longer rows."""
        if len(x.shape) < 3:
            return None
        axes = self.pick([[-1], [-1], [-1], [-2, -1], [-2], [1]])
        operand = self.pick([f"max(abs({x.name})", f"sum({self.signs(x)}", f"min({x.name}"])
        statistic = self.let(f"{operand}, axis = {listed(axes)}, keepdims = true) * 0.25", x.shape).name
        self.fp8_outputs.append(statistic)  # It may then be an output, though it is no value to go on from.
        rows = self.merged(self.let(f"{x.name} - {statistic}", x.shape))
        scaled = f"{rows.name} * floor_pow2(max(abs({rows.name}), axis = -1, keepdims = true) + 1)"
        return self.let(self.pick([scaled, f"-{rows.name}"]), rows.shape)

    def optimised(self, x):
        """States that read each other, and a count of steps."""
        shape = [size for size in x.shape if isinstance(size, int)][-2:]
        names = [f"s{len(self.inputs) + i}" for i in range(4)]
        self.inputs += [f"state {name}: f32{listed(shape if name != names[0] else [])}" for name in names]
        count, *states = names
        gradient = self.input(shape, "f32").name
        self.updates.append(f"  update({count}, {count} + 1)")
        for name in states:
            other = self.pick([*states, gradient, count, *[f"max({self.pick(states)})"] * bool(shape)])
            self.updates.append(f"  update({name}, {self.pick([name, *states])} * 0.5 + {other} - {gradient})")
        return self.let(f"{x.name} + {count}", x.shape)


def generate(generator, trains=False, recipe=None):
    builder = LayoutsBuilder(generator, trains)
    leading = builder.pick([["M"], ["M"], ["B", "M"], ["B", 19], [3, 128], [37]])
    shape = [*leading, *builder.pick([[3], [4], [8], [17], []]), builder.pick(HEAD_WIDTHS)]
    while most_elements(shape) > MOST_ELEMENTS:
        shape[-1] //= 2
    builder.values = [builder.input(shape)]
    steps = [builder.shared, builder.shuffled, builder.normalised, builder.fold] * 3
    steps += [builder.merged, builder.divided, builder.regrouped, builder.elementwise] * 2
    steps += [builder.quantise, builder.slice, builder.concat, builder.blocks]
    if recipe:
        steps += [builder.linear] * 2 + [builder.optimised]
    while len(builder.values) < 4 or generator.random() < 0.75:
        value = builder.pick(steps)(builder.pick(builder.values[-1:] * 3 + builder.values))
        builder.values += [value] if value else []
    names = [value.name for value in builder.values[1:-1]] + builder.fp8_outputs
    outputs = [builder.values[-1].name, *(name for name in names if generator.random() < 0.25)]
    sizes = [(2, builder.pick([16, 33, 70])), builder.pick([(1, 0), (1, 1), (0, 3)])]
    return builder.text(outputs, [f"B={b} M={m}" for b, m in sizes], recipe)
