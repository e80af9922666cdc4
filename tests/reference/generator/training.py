"""Training steps under each recipe."""

import functools

import torch
from case import NOT_FINITE, SAME_QUANTISATION, Case
from steps import linear_under, training_step
from torch.nn import functional as F
from values import Values

TYPE_NAMES = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}


def training_case(name, recipe, source):
    return Case(name, source, ["--train", f"--recipe={recipe}"])


def biased_linear(name, recipe, inner, columns, batches, dtype=torch.bfloat16, weight_dtype=None):
    """`batches` gives each call's leading axes."""
    weight_dtype = weight_dtype or dtype
    leading, weight_type = ", ".join("BT"[: len(batches[0])]), TYPE_NAMES[weight_dtype]
    weights = f"w: {weight_type}[{columns}, {inner}], b: {weight_type}[{columns}]"
    source = f"""graph layer(x: {TYPE_NAMES[dtype]}[{leading}, {inner}], {weights}) {{
  y = linear(x, w, b)
  return y
}}
"""
    case = training_case(f"{name}_{recipe}", recipe, source)
    values = Values(case)
    w, b = values.uneven(columns, inner, dtype=weight_dtype), values.normal(columns, dtype=weight_dtype, size=0.02)
    for batch in batches:
        x, g = values.uneven(*batch, inner, dtype=dtype), values.uneven(*batch, columns, dtype=dtype)
        inputs = {"x": x, "w": w, "b": b, "y.grad": g}
        case.call(inputs, training_step(linear_under(recipe), inputs), SAME_QUANTISATION)
    return case


class PlainLinear:
    """A case for one linear without a bias, which grows by a step at a time."""

    def __init__(self, name, recipe, inner=32, columns=16):
        source = (
            f"graph plain(x: bf16[M, {inner}], w: bf16[{columns}, {inner}]) {{\n  y = linear(x, w)\n  return y\n}}\n"
        )
        self.case, self.linear = training_case(name, recipe, source), linear_under(recipe)
        self.inner, self.columns, self.values = inner, columns, Values(self.case)

    def operands(self, tokens, draw=Values.normal):
        """x, w and the output's gradient."""
        shapes = (tokens, self.inner), (self.columns, self.inner), (tokens, self.columns)
        return [draw(self.values, *shape) for shape in shapes]

    def step(self, x, w, g, not_finite=()):
        inputs = {"x": x, "w": w, "y.grad": g}
        results = training_step(self.linear, inputs)
        if not_finite:
            assert not any(results[name].isfinite().all() for name in not_finite)
            return self.case.call(inputs, {name: results[name].nan_to_num(0) for name in not_finite}, NOT_FINITE)
        return self.case.call(inputs, results, SAME_QUANTISATION)


def delayed_history():
    """A spike in x saturates, coarsens the next 16 steps, and then leaves the history. The gradient fades."""
    layer = PlainLinear("delayed_history", "delayed")
    for step in range(20):
        x, w, g = layer.operands(8)
        layer.step(x * (3e4 if step == 1 else 1), w, g * 0.8**step)
    return layer.case


def zero_and_infinite(name, recipe):
    """Neither a zero gradient nor an infinite input may spoil the step that follows."""
    layer = PlainLinear(name, recipe)
    x, w, g = layer.operands(24)
    layer.step(x, w, g * 0)
    layer.step(x, w, g / 1024)
    spoilt = x.clone()
    spoilt[3, 5] = torch.inf
    layer.step(spoilt, w, g / 1024, not_finite=["y", "w.grad"])
    x, w, g = layer.operands(9)
    return layer.step(x, w, g / 1024)


def outliers(recipe, tokens, inner, columns):
    """Each operand has one huge value, which flushes all that share its scale.

    It meets only zeros in the GEMMs, or it would drown every other value in the comparison.
    """
    layer = PlainLinear(f"outliers_{recipe}", recipe, inner, columns)
    x, w, g = layer.operands(tokens)
    x[1, 2], w[:, 2], g[1] = 1e7, 0, 0
    w[-3, -4], x[:, -4], g[:, -3] = 1e7, 0, 0
    g[5, 6], w[6], x[5] = 1e7, 0, 0
    return layer.step(x, w, g)


def blockwise_training():
    """Every axis has a whole block and a part of one. The first call's tokens need no padding."""
    layer = PlainLinear("blockwise_training", "blockwise", inner=160, columns=144)
    for tokens in 16, 133:
        layer.step(*layer.operands(tokens, Values.uneven))
    return layer.case


def feed_forward(linear, x, norm, w1, w3, w2):
    h = F.rms_norm(x, norm.shape, norm, 1e-5)
    return x + linear(F.silu(linear(h, w1)) * linear(h, w3), w2)


def decibels(got, wanted):
    return float(20 * torch.log10(wanted.norm() / (got - wanted).norm()))


def ffn(recipe):
    """In a chain, each FP8 cast magnifies a difference in the last bit of its input.

    So the results are compared with f64's, and must come within 1 dB of torchao's distance from those. The norm's
    gradient has few values, so its distance varies more.
    """
    source = """func swiglu(gate, up) = silu(gate) * up

graph ffn(x: bf16[M, 128], norm: bf16[128], w1: bf16[96, 128], w3: bf16[96, 128], w2: bf16[128, 96]) {
  h = rms_norm(x, norm, eps = 1e-5)
  y = x + linear(swiglu(linear(h, w1), linear(h, w3)), w2)
  return y
}
"""
    case = training_case(f"ffn_{recipe}", recipe, source)
    values = Values(case)
    inputs = {"x": values.normal(48, 128), "norm": values.normal(128, mean=1, size=0.2)}
    inputs |= {name: values.normal(96, 128, size=128**-0.5) for name in ("w1", "w3")}
    inputs |= {"w2": values.normal(128, 96, size=96**-0.5), "y.grad": values.normal(48, 128)}
    exact = training_step(functools.partial(feed_forward, F.linear), {n: t.double() for n, t in inputs.items()})
    # The first delayed step is a tensorwise one.
    peer = training_step(functools.partial(feed_forward, linear_under(recipe.replace("delayed", "tensorwise"))), inputs)
    rules = {n: {"db": round(decibels(peer[n], exact[n]) - (2 if n == "norm.grad" else 1), 1)} for n in exact}
    return case.call(inputs, {name: tensor.bfloat16() for name, tensor in exact.items()}, None, **rules)


def cases():
    for recipe in "none", "tensorwise", "rowwise", "rowwise_with_gw_hp":
        yield biased_linear("linear", recipe, 64, 48, [(2, 16), (7, 19), (1, 1), (0, 5)])
    for recipe in "tensorwise", "rowwise":
        yield biased_linear("f16", recipe, 64, 48, [[32]], dtype=torch.float16)
        yield biased_linear("master_weights", recipe, 64, 48, [[32]], weight_dtype=torch.float32)
        yield biased_linear("odd_sizes", recipe, 40, 15, [[21]])
        yield zero_and_infinite(f"zero_and_infinite_{recipe}", recipe)
    yield zero_and_infinite("delayed_zero_and_infinite", "delayed")
    yield delayed_history()
    yield blockwise_training()
    yield outliers("rowwise", 32, 64, 48)
    yield outliers("rowwise_with_gw_hp", 32, 64, 48)
    yield outliers("blockwise", 144, 160, 144)
    yield from map(ffn, ["tensorwise", "delayed", "rowwise"])
