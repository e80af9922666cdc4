"""Races the generated GEMM against cuBLASLt: bare, fused in the feed-forward block, and in single layers.

python tests/bench/gemms.py [bare] [block] [layers] [forms]     (needs a GPU, PyTorch and build/fp8c)
"""

import dataclasses
import itertools
import pathlib
import statistics
import sys
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch
from cases import (
    CASES,
    Case,
    Tensors,
    compile_case,
    compile_model,
    fp8c_step,
    least_decibels,
    linear_case,
    print_heading,
    print_row,
    random_batches,
    torch_layers,
    weights_of,
)
from library import Library
from race import Step, peak_megabytes, race

Shape = tuple[int, int, int]  # M, N, K
POOL = ThreadPoolExecutor()
BARE = pathlib.Path(__file__).with_suffix(".ir")
ON_LIBRARY = "-fno-generate-gemm"
# cuBLASLt alone, but with every rounding kept, so that its results are the default build's.
SAME_ROUNDINGS = ON_LIBRARY, "-fno-gemm-epilogue", "-fno-split-gemm-scales"
LIBRARY_CANDIDATE, GENERATED_CANDIDATE = 1, 9
RECIPES = "delayed", "tensorwise", "rowwise"
RUNS = 3
PAST_L2 = 100_000_000
# Between builds that differ by a rounding to bf16, which then moves some FP8 codes.
LEAST_DECIBELS = 30


def median_times(steps: Mapping[str, Step], sets: int, lap: float) -> tuple[dict[str, float], dict[str, list[Any]]]:
    """The median of several races, whose laps last `lap` milliseconds; and the last race's results."""
    times = []
    for _ in range(RUNS):
        outcome = race(steps, sets, rounds=3, sustain_milliseconds=lap)
        times.append(outcome.microseconds)
    return {name: statistics.median(run[name] for run in times) for name in steps}, outcome.results


def random_operands(model: Library) -> Tensors:
    def random(shape: Sequence[int], dtype: torch.dtype) -> torch.Tensor:
        if dtype.itemsize == 1:
            return (80 * torch.randn(shape, device="cuda")).clamp(-448, 448).to(dtype)
        return (1 + torch.rand(shape, device="cuda")) / 640

    return {port.name: random(port.shape(model.dimensions), port.dtype) for port in model.library.inputs}


def compile_bare(graph: str, shape: Shape, *flags: str) -> pathlib.Path:
    sizes = [f"-D{name}={size}" for name, size in zip("MNK", shape, strict=True)]
    return compile_model(BARE, [f"--graph={graph}", *sizes, *flags])


def race_bare(baseline: Library, rival: Library, shape: Shape, must_equal: bool) -> tuple[float, float]:
    m, n, k = shape
    first = random_operands(baseline)
    # The scales may be const, so all sets share them.
    fresh = (random_operands(baseline) for _ in range(PAST_L2 // ((m + n) * k)))
    sets = [first, *(first | {name: operands[name] for name in "ab"} for operands in fresh)]
    steps: dict[str, Step] = {"baseline": lambda i: baseline(sets[i]), "rival": lambda i: rival(sets[i])}
    times, results = median_times(steps, len(sets), lap=120 if m * n * k > 2e10 else 5)
    if not least_decibels(results["rival"], results["baseline"]) >= (float("inf") if must_equal else 45):
        raise SystemExit(f"the generated GEMM is wrong at {shape}")
    return times["baseline"], times["rival"]


def bare() -> None:
    shapes = (8192, 14336, 4096), (8192, 4096, 14336), (4096, 4096, 4096), (16384, 8192, 1024), (1024, 2048, 2048)
    graphs = "fast", "slow", "by_128x128", "by_1x128"
    builds = {
        key: [POOL.submit(compile_bare, *key, *flags) for flags in ([ON_LIBRARY], [])]
        for key in itertools.product(graphs, shapes)
    }
    models = {key: [Library(build.result(), {}) for build in pair] for key, pair in builds.items()}
    print_heading("Bare GEMMs: cuBLASLt's time, and the default build's speed-up", "M x N x K", *graphs)
    ratios = []
    for shape in shapes:
        cells = []
        for graph in graphs:
            old, new = models[graph, shape]
            baseline, rival = race_bare(old, new, shape, must_equal=graph != "by_1x128")
            ratios.append(baseline / rival)
            cells.append(f"{baseline:.0f}, {ratios[-1]:.2f}")
        print_row(" x ".join(map(str, shape)), *cells)
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.3f}, least {min(ratios):.3f}")


def forms() -> None:
    """What runtime/gemm/form.c chooses from."""
    shapes = [(m, 4096, 4096) for m in (256, 1024, 1280, 2048, 4096)]
    shapes += (1280, 8192, 16384), (8192, 14336, 4096), (8192, 4096, 14336), (16384, 8192, 1024)
    graphs = "fast", "fast_rows", "slow", "by_128x128", "by_1x128"
    builds = {key: POOL.submit(compile_bare, *key) for key in itertools.product(graphs, shapes)}
    paths = {key: build.result() for key, build in builds.items()}
    print_heading("The generated main loop's speed over cuBLASLt's", "M x N x K", *graphs)
    for shape in shapes:
        cells = []
        for graph in graphs:
            library, generated = (Library(paths[graph, shape], {}, c) for c in (LIBRARY_CANDIDATE, GENERATED_CANDIDATE))
            baseline, rival = race_bare(library, generated, shape, must_equal=False)
            cells.append(f"{baseline / rival:.2f}")
        print_row(" x ".join(map(str, shape)), *cells)


def block() -> None:
    case, recipes = CASES["ffn"], (*RECIPES, "blockwise")
    flags = {"old": [ON_LIBRARY], "new": [], "exact": SAME_ROUNDINGS}
    builds = {
        (recipe, name): POOL.submit(compile_case, case, f"--recipe={recipe}", *flags[name])
        for recipe, name in itertools.product(recipes, flags)
    }
    paths = {key: build.result() for key, build in builds.items()}
    layers = torch_layers(case)
    batches = random_batches(case, layers, sets=1)
    columns = "cuBLASLt", "Generated", "Speed-up", "Kernels' MB", "Before", "Peak MB", "Before"
    print_heading("The feed-forward block's training step", "Recipe", *columns)
    for recipe in recipes:
        models = {name: Library(paths[recipe, name], {"M": case.tokens}) for name in flags}
        steps = {name: fp8c_step(model, layers, batches) for name, model in models.items()}
        times, results = median_times({name: steps[name] for name in ("old", "new")}, 1, lap=400)
        steps["exact"](0)  # Fills its histories, as the others' are.
        # Sums with 1x128 scales on both sides are not quite cuBLASLt's. Nothing else may differ by a bit.
        if not least_decibels(results["new"], [steps["exact"](0)]) >= (80 if recipe == "blockwise" else float("inf")):
            raise SystemExit(f"{recipe} is wrong")
        moved, peaks = [], []
        for name in "new", "old":
            launches = models[name].launches(batches[0] | weights_of(layers))
            moved.append(sum(size for kind, size in launches if kind == "kernel") / 1e6)
            peaks.append(peak_megabytes(steps[name], models[name].workspace.nbytes + models[name].saved.nbytes))
        print_row(recipe, times["old"], times["new"], f"{times['old'] / times['new']:.3f}", *moved, *peaks)


def speed_up(case: Case, old: pathlib.Path, new: pathlib.Path) -> str:
    layers = torch_layers(case)
    batches = random_batches(case, layers)
    paths = {"old": old, "new": new}
    steps = {name: fp8c_step(Library(path, {"M": case.tokens}), layers, batches) for name, path in paths.items()}
    times, results = median_times(steps, len(batches), lap=30 if case.tokens > 1024 else 5)
    if not least_decibels(results["new"], results["old"]) >= LEAST_DECIBELS:
        raise SystemExit(f"the generated GEMM is wrong at {case}")
    return f"{times['old'] / times['new']:.2f}"


def layers() -> None:
    cases = {name: case for name, case in CASES.items() if name != "ffn"}
    for shape in (4099, 4096, 4096), (8191, 5000, 3000), (4097, 4099, 4101):
        cases["x".join(map(str, shape))] = linear_case("plain", *shape)
    builds = {
        (name, recipe): [
            POOL.submit(compile_case, cases[name], f"--recipe={recipe}", *flags) for flags in ([ON_LIBRARY], [])
        ]
        for name, recipe in itertools.product(cases, RECIPES)
    }
    paths = {key: [build.result() for build in pair] for key, pair in builds.items()}
    square = "4096x4096x4096"
    rows = [(name, name, case) for name, case in cases.items()]
    for tokens in 256, 512, 1024, 2048, 8192, 16384, 32768, 65536:
        rows.append((f"{tokens}x4096x4096", square, dataclasses.replace(cases[square], tokens=tokens)))
    print_heading("Training steps of one layer: the default build's speed-up", "Work", *RECIPES)
    for title, name, case in rows:
        print_row(title.replace("x", " x "), *(speed_up(case, *paths[name, recipe]) for recipe in RECIPES))


def main() -> None:
    parts = {part.__name__: part for part in (bare, block, layers, forms)}
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    with torch.cuda.stream(torch.cuda.Stream()):
        for name in sys.argv[1:] or parts:
            parts[name]()


if __name__ == "__main__":
    main()
