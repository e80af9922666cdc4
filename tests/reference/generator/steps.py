"""A training step in PyTorch, and each recipe's linear for it."""

import collections

import torch
from fp8 import E4M3, E5M2, amax, block_amax, scale_for, through_fp8
from torch.nn import functional as F
from torchao.float8 import Float8LinearConfig
from torchao.float8.float8_linear import Float8Linear


def training_step(function, inputs):
    """The output y and each input's gradient. `inputs` holds the function's arguments, and y.grad."""
    leaves = {name: tensor.clone().requires_grad_() for name, tensor in inputs.items() if name != "y.grad"}
    y = function(**leaves)
    y.backward(inputs["y.grad"])
    return {"y": y.detach()} | {f"{name}.grad": leaf.grad for name, leaf in leaves.items()}


def wide_product(x, w):
    return F.linear(x.double(), w.to(x.dtype).double()).to(x.dtype)


def torchao_product(recipe):
    config = Float8LinearConfig.from_recipe_name(recipe)
    object.__setattr__(config, "emulate", True)

    def product(x, w):
        layer = Float8Linear(w.shape[1], w.shape[0], bias=False, config=config, device="meta")
        return torch.func.functional_call(layer, {"weight": w}, x)

    return product


class ThreeGemms(torch.autograd.Function):
    """A linear whose GEMMs see x, w and the output's gradient g as `recipe.rounded` gives them.

    That takes a tensor, its name, and the axis that the GEMM sums over.
    """

    @staticmethod
    def forward(context, x, w, recipe):
        context.save_for_backward(x, w)
        context.recipe = recipe
        return (recipe.rounded(x, "x", 1) @ recipe.rounded(w, "w", 1).T).to(x.dtype)

    @staticmethod
    def backward(context, g):
        (x, w), recipe = context.saved_tensors, context.recipe
        by_x = recipe.rounded(g, "g", 1) @ recipe.rounded(w, "w", 0)
        by_w = recipe.rounded(g, "g", 0).T @ recipe.rounded(x, "x", 0)
        recipe.end_step(x=x, w=w, g=g)
        return by_x.to(x.dtype), by_w.to(w.dtype), None


class Blockwise:
    """DeepSeek-V3's recipe, with power-of-two scales. torchao has it only for GPUs."""

    def rounded(self, tensor, name, summed_axis):
        block = [128, 128] if name == "w" else [1, 128] if summed_axis == 1 else [128, 1]
        return through_fp8(tensor, scale_for(block_amax(tensor, block), power_of_two=True))

    def end_step(self, **tensors):
        """It has no state."""


class Delayed:
    """Scales from the last 16 steps' amaxes, as docs/training.md defines it. torchao no longer has it."""

    def __init__(self):
        self.histories = collections.defaultdict(lambda: collections.deque(maxlen=16))

    def rounded(self, tensor, name, summed_axis):
        dtype = E5M2 if name == "g" else E4M3
        values = through_fp8(tensor, scale_for(max(self.histories[name], default=amax(tensor)), dtype), dtype)
        return values if amax(tensor).isfinite() else values * torch.nan

    def end_step(self, **tensors):
        for name, tensor in tensors.items():
            if 0 < amax(tensor) < torch.inf:
                self.histories[name].append(amax(tensor))


def linear_under(recipe):
    """A new layer, as a function of x, w and a bias b. Under `delayed` it keeps its histories."""
    if recipe in ("blockwise", "delayed"):
        scaling = Blockwise() if recipe == "blockwise" else Delayed()

        def product(x, w):
            return ThreeGemms.apply(x, w, scaling)
    else:
        product = wide_product if recipe == "none" else torchao_product(recipe)

    def linear(x, w, b=None):
        y = product(x, w) if x.numel() else wide_product(x, w)  # torchao cannot take the amax of nothing.
        return y if b is None else y + b.to(y.dtype)

    return linear
