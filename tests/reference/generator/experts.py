"""Linears of experts. Each expert is one of torchao's layers, on its own rows."""

import functools

import torch
from case import SAME_QUANTISATION, Case
from steps import linear_under, training_step
from training import training_case
from values import Values

EXPERTS = 3


def routed(layers, ids, x, w, b=None):
    """x broadcasts with the ids. A row that has no expert gives zeros."""
    x = x.expand(*ids.shape, -1)
    y = x.new_zeros(*ids.shape, w.shape[1])
    for expert, layer in enumerate(layers):
        y = y.index_put((ids == expert,), layer(x[ids == expert], w[expert], None if b is None else b[expert]))
    return y


def new_layers(recipe):
    return [linear_under(recipe) for _ in range(EXPERTS)]


def uneven_ids(values, *shape, left_out):
    """Most rows go to the last expert, and a few to none."""
    ids = torch.tensor(values.generator.choice([-7, 0, 1, 2, 3], shape, p=[0.03, 0.12, 0.12, 0.7, 0.03]))
    return ids.masked_fill(ids == left_out, 2**31 - 1).int()


def chosen_experts(recipe):
    """One expert has more than 128 rows, and each call leaves another without any."""
    source = """graph chosen(x: bf16[T, 1, 24], ids: i32[T, 2], w: bf16[3, 20, 24], b: bf16[3, 20]) {
  y = linear(x, w, b, expert = ids)
  return y
}
"""
    case, layers = training_case(f"experts_{recipe}", recipe, source), new_layers(recipe)
    values = Values(case)
    w, b = values.uneven(EXPERTS, 20, 24), values.normal(EXPERTS, 20, size=0.02)
    for left_out, tokens in enumerate([101, 9]):
        ids = uneven_ids(values, tokens, 2, left_out=left_out)
        inputs = {"x": values.uneven(tokens, 1, 24), "w": w, "b": b, "y.grad": values.uneven(tokens, 2, 20)}
        wanted = training_step(functools.partial(routed, layers, ids), inputs)
        case.call(inputs | {"ids": ids}, wanted, SAME_QUANTISATION)
    return case


def rows_in_order():
    """The second call's ends fall and overshoot. A NaN past the last end reaches nothing."""
    source = """graph in_order(x: bf16[M, 32], ends: i32[3], w: bf16[3, 16, 32]) {
  y = linear(x, w, ends = ends)
  return y
}
"""
    case = training_case("experts_in_order", "blockwise", source)
    values = Values(case)
    for ends, counts in ([3, 134, 140], [3, 131, 6, 5]), ([20, -4, 900], [20, 0, 7, 0]):
        ids = torch.arange(EXPERTS + 1).repeat_interleave(torch.tensor(counts))
        x, g = values.uneven(len(ids), 32), values.uneven(len(ids), 16)
        x[ids == EXPERTS] = g[ids == EXPERTS] = torch.nan
        inputs = {"x": x, "w": values.uneven(EXPERTS, 16, 32), "y.grad": g}
        wanted = training_step(functools.partial(routed, new_layers("blockwise"), ids), inputs)
        case.call(inputs | {"ends": torch.tensor(ends).int()}, wanted, SAME_QUANTISATION)
    return case


def two_linears():
    source = """graph layer(x: bf16[T, 1, 32], ids: i32[T, 2], share: bf16[T, 2, 1],
            up: bf16[3, 16, 32], down: bf16[3, 32, 16]) {
  y = sum(linear(relu(linear(x, up, expert = ids)), down, expert = ids) * share, axis = 1)
  return y
}
"""
    case = Case("experts_layer", source, ["--train", "--recipe=rowwise"])
    values = Values(case)
    ids = uneven_ids(values, 19, 2, left_out=EXPERTS)

    def layer(x, share, up, down):
        hidden = routed(new_layers("rowwise"), ids, x, up).relu()
        return (routed(new_layers("rowwise"), ids, hidden, down) * share).sum(1)

    inputs = {"x": values.normal(19, 1, 32), "share": values.normal(19, 2, 1)}
    inputs |= {"up": values.normal(3, 16, 32), "down": values.normal(3, 32, 16), "y.grad": values.normal(19, 32)}
    return case.call(inputs | {"ids": ids}, training_step(layer, inputs), SAME_QUANTISATION)


def cases():
    recipes = "none", "tensorwise", "delayed", "rowwise", "rowwise_with_gw_hp", "blockwise"
    return [*map(chosen_experts, recipes), rows_in_order(), two_linears()]
