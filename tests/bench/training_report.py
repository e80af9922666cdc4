"""The training race's table and plot."""

import pathlib
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from cases import LARGE_SHAPES

HEADING = (
    "| Work | Recipe | bf16 | torchao | Autotuned | fp8c | Tuned | GEMMs | The rest (of floor) "
    "| Speed-up: plain, tuned | Spread | Peak MB: torchao, fp8c, `--recompute=all` |\n|---|---" + "|--:" * 10 + "|"
)


class Row(NamedTuple):
    work: str
    recipe: str
    microseconds: dict[str, float]
    spread: float
    megabytes: list[float]

    @property
    def peer(self) -> float:
        return min(self.microseconds["default"], self.microseconds["autotuned"])

    def speed_up(self, build: str) -> float:
        return self.peer / self.microseconds[build]

    def text(self) -> str:
        times = self.microseconds
        cells = [
            self.work,
            self.recipe,
            *(f"{times[who]:.0f}" for who in ("bf16", "default", "autotuned", "fp8c", "tuned", "gemms")),
            f"{times['rest']:.0f} ({times['floor'] / times['rest']:.0%})",
            f"{self.speed_up('fp8c'):.2f}, {self.speed_up('tuned'):.2f}",
            f"{self.spread:.1%}",
            ", ".join(f"{size:.0f}" for size in self.megabytes),
        ]
        return f"| {' | '.join(cells)} |"


def by_recipe(rows: Sequence[Row]) -> dict[str, list[Row]]:
    return {first.recipe: [row for row in rows if row.recipe == first.recipe] for first in rows}


def tabulate(rows: Sequence[Row]) -> str:
    lines = [HEADING, *(row.text() for row in rows), ""]
    for recipe, group in by_recipe([row for row in rows if row.work in LARGE_SHAPES]).items():
        plain, tuned = (statistics.geometric_mean(row.speed_up(build) for row in group) for build in ("fp8c", "tuned"))
        lines.append(f"{recipe}, geometric mean of {len(group)} large shapes: {plain:.3f}, tuned {tuned:.3f}")
    return "\n".join(lines) + "\n"


def draw(rows: Sequence[Row], title: str, path: pathlib.Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    groups = by_recipe(rows)
    figure, panels = pyplot.subplots(1, len(groups), figsize=(10, 4), sharex=True, sharey=True, squeeze=False)
    for panel, (recipe, group) in zip(panels[0], groups.items(), strict=True):
        bars = {
            ("torchao, best setting", "darkgray", -0.2): [row.microseconds["bf16"] / row.peer for row in group],
            ("fp8c", "tab:blue", 0.2): [row.microseconds["bf16"] / row.microseconds["fp8c"] for row in group],
        }
        for (label, colour, shift), speeds in bars.items():
            panel.barh([place + shift for place in range(len(group))], speeds, 0.4, color=colour, label=label)
        panel.axvline(1, color="black", linewidth=0.8)
        panel.set(title=recipe, xlabel="speed over bf16", ylim=(len(group) - 0.4, -0.6))
        panel.set_yticks(range(len(group)), [row.work for row in group])
    figure.legend(*panels[0][0].get_legend_handles_labels(), loc="upper right", ncols=2, frameon=False)
    figure.suptitle(f"Forward + backward on {title}", x=0.01, horizontalalignment="left")
    figure.tight_layout()
    figure.savefig(path, metadata={"Date": None})
