"""What runs in FP8, what stays wide, and why."""

import collections
import dataclasses
import re
from typing import NamedTuple

from torch import Tensor, nn

from fp8c.borrowing import UNCALLED
from fp8c.conversion import replacements
from fp8c.converted import Converted
from fp8c.roles import says_expert
from fp8c.state import named_modules
from fp8c.weights import is_parallel, is_wrapped, multiplying_weights


class Taken(NamedTuple):
    linears: list[str]
    ops: list[str]
    source: str  # The IR.


def _first_of(name: str, count: int) -> str:
    return f"{name} and {count - 1} like it" if count > 1 else name


@dataclasses.dataclass
class Report:
    taken: list[Taken] = dataclasses.field(default_factory=list)
    left_linears: dict[str, str] = dataclasses.field(default_factory=dict)  # Each one's reason.
    left_ops: collections.Counter[tuple[str, str]] = dataclasses.field(default_factory=collections.Counter)
    wide_modules: list[str] = dataclasses.field(default_factory=list)
    converted: dict[str, str] = dataclasses.field(default_factory=dict)  # Each module's recipe.
    share: float | None = None  # Of a token's multiplications by the model's weights, those in FP8.
    untracked_modules: list[str] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        equal: dict[str, list[Taken]] = {}
        for region in self.taken:
            equal.setdefault(region.source, []).append(region)
        lines = [] if self.share is None else [f"{self.share:.1%} of the multiplications by weights run in FP8"]
        if self.taken or not self.converted:
            lines.append(f"{len(self.taken)} regions in FP8, {len(equal)} distinct")
        for first, *others in equal.values():
            lines += [f"  {_first_of(', '.join(first.linears), 1 + len(others))}", f"    {' '.join(first.ops)}"]
        alike: dict[tuple[str, str], list[str]] = {}
        for name, recipe in self.converted.items():
            alike.setdefault((re.sub(r"\.\d+\.", ".", name), recipe), []).append(name)
        sections = {
            f"{len(self.converted)} modules in FP8": [
                f"{_first_of(names[0], len(names))}: {recipe}" for (_, recipe), names in alike.items()
            ],
            "linears left wide": [f"{name}: {reason}" for name, reason in self.left_linears.items()],
            "ops left to Inductor": [f"{n} x {op}: {reason}" for (op, reason), n in self.left_ops.most_common()],
            "modules that have not run in FP8": self.wide_modules,
            "modules that keep no record of having run in FP8": self.untracked_modules,
        }
        for title, entries in sections.items():
            lines += [title, *(f"  {entry}" for entry in entries)] if entries else []
        return "\n".join(lines)


GRAPHS: list[Report] = []


def _share_of_experts_used(model: nn.Module, module: nn.Module, stack: Tensor) -> float:
    """A token meets only the experts that it has chosen. Its block, or the model's config, says how many."""
    if type(module).__name__ == "Llama4TextExperts":  # It multiplies every token by every expert.
        return 1
    block = next((each for each in model.modules() if any(child is module for child in each.children())), module)
    counts = [getattr(each, "top_k", None) for each in (block, *block.children())]
    counts.append(getattr(getattr(module, "config", None), "num_experts_per_tok", None))
    return min(1, next((count for count in counts if isinstance(count, int)), len(stack)) / len(stack))


def _is_untracked(module: nn.Module, weight: Tensor) -> bool:
    """Offloading and transformers' parallelism wrap forward and give it a stand-in, so the back end marks only that."""
    return "forward" in vars(module) and (weight.is_meta or is_parallel(weight)) and not hasattr(weight, "fp8c_ran")


def _survey(whole: Report, model: nn.Module) -> None:
    multiplications: dict[bool, float] = {True: 0, False: 0}  # For one token, by whether they are in FP8.
    for prefix, module in named_modules(model, starts_fsdp=False):
        name, weights = prefix.rstrip("."), multiplying_weights(module)
        has_experts = says_expert(name, type(module).__name__)
        is_foreign = any(is_wrapped(weight) and not is_parallel(weight) for weight in weights.values())
        is_converted = isinstance(module, Converted) and not is_foreign and vars(module).get("fp8c_left") != UNCALLED
        if whole.taken and not is_converted and any(_is_untracked(module, weight) for weight in weights.values()):
            whole.untracked_modules.append(name)
            continue
        in_fp8 = {key: is_converted or hasattr(weight, "fp8c_ran") for key, weight in weights.items()}
        for key, weight in weights.items():
            used = _share_of_experts_used(model, module, weight) if has_experts and weight.dim() == 3 else 1
            multiplications[in_fp8[key]] += used * weight.numel()
        if is_converted:
            whole.converted[name] = str(module.fp8c_recipe)
        elif isinstance(module, tuple(replacements())):
            whole.wide_modules += [] if any(hasattr(each, "fp8c_ran") for each in module.parameters()) else [name]
        elif has_experts and not all(in_fp8.values()):
            whole.wide_modules.append(name)
        if hasattr(module, "fp8c_left") and name in whole.wide_modules:
            whole.left_linears.setdefault(name, str(module.fp8c_left))
    if (total := sum(multiplications.values())) and not whole.untracked_modules:
        whole.share = multiplications[True] / total


def report(model: nn.Module | None = None) -> Report:
    """Covers the graphs compiled since `torch.compiler.reset()`.

    With a model, it also covers converted modules, and finds those that never reached the back end, as happens when
    Dynamo skips a frame.
    """
    whole = Report()
    for graph in GRAPHS:
        whole.taken += graph.taken
        whole.left_linears |= graph.left_linears
        whole.left_ops += graph.left_ops
    if model is not None:
        _survey(whole, model)
    return whole
