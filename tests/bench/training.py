"""Races a training step, forward + backward, against torchao under torch.compile, bf16 and the bare GEMMs.

It needs a GPU, PyTorch, torchao, matplotlib and build/fp8c. Each row has a process of its own, in which all its
entrants race. The processes compile side by side, at about 3 GB of memory each, and then take turns.
"""

import argparse
import functools
import gc
import itertools
import multiprocessing
import os
import pathlib
import sys
import traceback
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import peer
import torch
from cases import (
    CASES,
    SETS,
    compile_case,
    fp8c_step,
    least_decibels,
    random_batches,
    torch_layers,
    tuning_flag,
    weights_of,
)
from library import Library
from race import peak_megabytes, race, streaming_bytes_per_microsecond
from training_report import Row, draw, tabulate

TOLERATED_DECIBELS = 1.0  # fp8c may be this much further from bf16 than torchao is.


class Heat:
    """The entrants for one case and recipe."""

    def __init__(self, name: str, recipe: str, stopwatch: Any) -> None:
        self.name, self.recipe, self.case = name, recipe, CASES[name]
        builds = {"fp8c": [], "frugal": ["--recompute=all"], "in parts": ["-fno-reuse-buffers"]}
        self.libraries = {build: self.compile(*flags) for build, flags in builds.items()}
        with stopwatch:
            tuning = tuning_flag(self.case, self.libraries["fp8c"])
        self.libraries["tuned"] = self.compile(tuning)
        self.layers = torch_layers(self.case)
        self.batches = random_batches(self.case, self.layers, sets=1)
        self.steps = {"bf16": peer.compiled_step(self.case, self.layers, None, self.batches)}
        for setting in peer.SETTINGS:
            self.steps[setting] = peer.compiled_step(self.case, self.layers, recipe, self.batches, setting)

    def compile(self, *flags: str) -> pathlib.Path:
        return compile_case(self.case, f"--recipe={self.recipe}", *flags)

    def run(self) -> Row:
        batches, layers = self.batches, self.layers
        batches += random_batches(self.case, layers, sets=SETS - 1)
        models = {build: Library(path, {"M": self.case.tokens}) for build, path in self.libraries.items()}
        ours = {build: fp8c_step(model, layers, batches) for build, model in models.items()}
        megabytes = [peak_megabytes(self.steps["default"])] + [
            peak_megabytes(ours[build], models[build].workspace.numel() + models[build].saved.numel())
            for build in ("fp8c", "frugal")
        ]
        # With no buffer reused, one whole step leaves every launch its true operands.
        ours["in parts"](0)
        parts = {"gemms": {"gemm"}, "rest": {"kernel", "fill"}}
        steps = self.steps | {build: ours[build] for build in ("fp8c", "tuned")}
        steps |= {part: fp8c_step(models["in parts"], layers, batches, kinds) for part, kinds in parts.items()}
        launches = models["fp8c"].launches(batches[0] | weights_of(layers))
        floor = sum(moved for kind, moved in launches if kind != "gemm") / streaming_bytes_per_microsecond()
        times, results, spreads = race(steps, SETS)
        entrants = min(peer.SETTINGS, key=times.__getitem__), "fp8c", "tuned"
        theirs, *mine = (least_decibels(results[entrant], results["bf16"]) for entrant in entrants)
        if not all(decibels >= theirs - TOLERATED_DECIBELS for decibels in mine):
            raise RuntimeError(f"{self.name}, {self.recipe}: fp8c is {mine} dB from bf16, and torchao {theirs:.1f}")
        spread = max(spreads[entrant] for entrant in entrants)
        return Row(self.name, self.recipe, times | {"floor": floor}, spread, megabytes)


def run_heat(old_torchao: str | None, stopwatch: Any, turn: Any, all_compiled: Any, name: str, recipe: str) -> Row:
    if old_torchao and recipe == "delayed":
        sys.path.insert(0, old_torchao)
    # Autograd ties a weight to the stream of its first use, and a CUDA graph cannot involve the default stream.
    with torch.cuda.stream(torch.cuda.Stream()):
        try:
            peer.autotune_under(stopwatch)
            heat = Heat(name, recipe, stopwatch)
            torch.cuda.empty_cache()
            print(f"compiled {name}, {recipe}", file=sys.stderr)
        except BaseException:
            all_compiled.abort()
            traceback.print_exc()
            raise
        all_compiled.wait()
        with turn:
            row = heat.run()
            del heat
            gc.collect()
            torch.cuda.empty_cache()
    print(row.text(), file=sys.stderr)
    return row


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=f"some of: {' '.join(CASES)}")
    parser.add_argument("--old-torchao", metavar="FOLDER", help="holds torchao 0.9, the last with delayed scaling")
    parser.add_argument("--output", type=pathlib.Path, default=".", help="where training.md and training.svg go")
    options = parser.parse_args()
    recipes = ["delayed"] * bool(options.old_torchao) + ["tensorwise", "rowwise"]
    heats = list(itertools.product(options.cases or CASES, recipes))
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")
    context = multiprocessing.get_context("spawn")
    with context.Manager() as manager, ProcessPoolExecutor(len(heats), context) as pool:
        locks = manager.RLock(), manager.Lock(), manager.Barrier(len(heats))
        rows = list(pool.map(functools.partial(run_heat, options.old_torchao, *locks), *zip(*heats, strict=True)))
    title = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}"
    (options.output / "training.md").write_text(f"{title}\n\n{tabulate(rows)}")
    draw(rows, title, options.output / "training.svg")
    print(title, tabulate(rows), sep="\n\n")


if __name__ == "__main__":
    main()
