"""What the back end took, what it left, and why."""

import collections
import dataclasses
from typing import NamedTuple

from torch import Tensor, nn

from fp8c.conversion import replacements
from fp8c.state import named_holders


class Taken(NamedTuple):
    linears: list[str]
    ops: list[str]
    source: str  # The IR.


@dataclasses.dataclass
class Report:
    taken: list[Taken] = dataclasses.field(default_factory=list)
    left_linears: dict[str, str] = dataclasses.field(default_factory=dict)  # Each one's reason.
    left_ops: collections.Counter[tuple[str, str]] = dataclasses.field(default_factory=collections.Counter)
    wide_modules: list[str] = dataclasses.field(default_factory=list)

    def __str__(self) -> str:
        equal: dict[str, list[Taken]] = {}
        for region in self.taken:
            equal.setdefault(region.source, []).append(region)
        lines = [f"{len(self.taken)} regions in FP8, {len(equal)} distinct"]
        for first, *others in equal.values():
            more = f" and {len(others)} like it" if others else ""
            lines += [f"  {', '.join(first.linears)}{more}", f"    {' '.join(first.ops)}"]
        sections = {
            "linears left wide": [f"{name}: {reason}" for name, reason in self.left_linears.items()],
            "ops left to Inductor": [f"{n} x {op}: {reason}" for (op, reason), n in self.left_ops.most_common()],
            "modules that have not run in FP8": self.wide_modules,
        }
        for title, entries in sections.items():
            lines += [title, *(f"  {entry}" for entry in entries)] if entries else []
        return "\n".join(lines)


GRAPHS: list[Report] = []


def report(model: nn.Module | None = None) -> Report:
    """Covers the graphs compiled since `torch.compiler.reset()`.

    With a model, it also finds the linears that never reached the back end, as happens when Dynamo skips a frame.
    """
    whole = Report()
    for graph in GRAPHS:
        whole.taken += graph.taken
        whole.left_linears |= graph.left_linears
        whole.left_ops += graph.left_ops
    for prefix, (module, holder) in (named_holders(model) if model is not None else {}).items():
        if (
            isinstance(module, tuple(replacements()))
            and isinstance(holder, Tensor)
            and not hasattr(holder, "fp8c_state")
        ):
            whole.wide_modules.append(prefix.rstrip("."))
    return whole
