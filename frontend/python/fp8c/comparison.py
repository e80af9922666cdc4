"""What each recipe would cost each linear of a model."""

import collections
import functools
from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from fp8c.conversion import replacements
from fp8c.one_linear import converted_linear
from fp8c.recipes import Choices
from fp8c.state import fresh
from fp8c.tables import tables

PARTS = "output", "input gradient", "weight gradient"


class Comparison(dict[tuple[str, str], dict[str, float]]):
    """By a module's name and one of PARTS, and then by recipe: decibels from the wide result."""

    def __str__(self) -> str:
        recipes = list(next(iter(self.values()), ()))
        rows = (
            "".join(f"{row[recipe]:{len(recipe)}.1f}  " for recipe in recipes) + f"{part} of {name}"
            for (name, part), row in self.items()
        )
        return "\n".join(["".join(f"{recipe}  " for recipe in recipes) + "dB from the wide result", *rows])


def _results(module: nn.Module, recipe: str, x: Tensor, dtype: torch.dtype, gradient: Tensor | None) -> list[Tensor]:
    assert isinstance(module.weight, Tensor)
    x, weight = (tensor.detach().requires_grad_(gradient is not None) for tensor in (x, module.weight))
    choices = Choices(recipe)
    first_step = {name: fresh(shape, torch.float32, x.device) for name, shape in choices.state_shapes.items()}
    with torch.enable_grad(), torch.autocast(x.device.type, dtype, enabled=dtype != torch.float32):
        y = converted_linear(choices.flags, x, weight, None, first_step, not isinstance(module, nn.Linear), "")
    return [y.detach(), *(() if gradient is None else torch.autograd.grad(y, (x, weight), gradient))]


def compare(model: nn.Module, step: Callable[[], object], recipes: Sequence[str] | None = None) -> Comparison:
    """Calls `step`, which runs the uncompiled model and perhaps backward. Recipes then repeat each linear alone."""
    if recipes is None:
        recipes = [recipe for recipe in tables().recipes if recipe != "none"]
    recipes = [Choices(recipe).recipe for recipe in dict.fromkeys(recipes)]
    calls: list[tuple[str, nn.Module, Tensor, torch.dtype, list[Tensor]]] = []

    def record(
        name: str, module: nn.Module, inputs: tuple[Tensor, ...], named: dict[str, Tensor], output: Tensor
    ) -> Tensor:
        gradients: list[Tensor] = []
        calls.append((name, module, (*inputs, *named.values())[0].detach().clone(), output.dtype, gradients))
        if output.requires_grad:
            output.register_hook(gradients.append)
        return output.clone()  # Changing a view in place would drop its hook.

    hooks = [
        module.register_forward_hook(functools.partial(record, name), with_kwargs=True)
        for name, module in model.named_modules()
        if issubclass(type(module), tuple(replacements()))
    ]
    try:
        step()
    finally:
        for hook in hooks:
            hook.remove()
    if not calls:
        raise ValueError("step called none of the model's linears")
    squares: dict[tuple[str, str], dict[str, Tensor | int]] = collections.defaultdict(
        lambda: collections.defaultdict(int)
    )
    for name, module, x, dtype, gradients in calls:
        run = functools.partial(_results, module, x=x, dtype=dtype, gradient=gradients[0] if gradients else None)
        wide = run("none")
        for recipe in "signal", *recipes:
            errors = wide if recipe == "signal" else [a.double() - b for a, b in zip(run(recipe), wide, strict=True)]
            for part, error in zip(PARTS, errors, strict=False):
                squares[name, part][recipe] += error.double().square().sum()
    return Comparison(
        (key, {recipe: float(10 * torch.as_tensor(row["signal"] / row[recipe]).log10()) for recipe in recipes})
        for key, row in squares.items()
    )
