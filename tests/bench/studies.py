"""fp8c against bf16 and against itself: ragged shapes, token counts, what each pass is worth, and the host's cost.

python tests/bench/studies.py [STUDY...]     (needs a GPU, PyTorch and build/fp8c)
"""

import dataclasses
import itertools
import pathlib
import sys
import time
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import torch
from cases import (
    CASES,
    FOLDER,
    SETS,
    Case,
    compile_case,
    compile_model,
    fp8c_step,
    least_decibels,
    linear_case,
    print_heading,
    print_row,
    random_batches,
    torch_layers,
    torch_step,
    weights_of,
)
from library import Library
from race import race

RECIPES = "delayed", "tensorwise", "rowwise"
PAST_L2 = 150_000_000
LEAST_DECIBELS = 20  # From bf16. An e5m2 gradient alone leaves 24.


def compile_all(case: Case, flags: Mapping[str, Sequence[str]]) -> dict[str, pathlib.Path]:
    with ThreadPoolExecutor() as pool:
        return dict(zip(flags, pool.map(lambda words: compile_case(case, *words), flags.values()), strict=True))


def race_with_bf16(case: Case, libraries: Mapping[str, pathlib.Path]) -> dict[str, float]:
    layers = torch_layers(case)
    batches = random_batches(case, layers)
    steps = {name: fp8c_step(Library(path, {"M": case.tokens}), layers, batches) for name, path in libraries.items()}
    times, results, _ = race({"bf16": torch_step(case.forward, layers, batches)} | steps, SETS)
    for name in libraries:
        if not least_decibels(results[name], results["bf16"]) >= LEAST_DECIBELS:
            raise SystemExit(f"{name} is wrong at {case}")
    return times


def each_recipe(case: Case) -> dict[str, pathlib.Path]:
    return compile_all(case, {recipe: [f"--recipe={recipe}"] for recipe in RECIPES})


def ragged() -> None:
    print_heading("Ragged shapes", "M x K x N", "bf16", *RECIPES)
    for shape in (4099, 4096, 4096), (8191, 5000, 3000), (4097, 4099, 4101):
        case = linear_case("plain", *shape)
        print_row(" x ".join(map(str, shape)), *race_with_bf16(case, each_recipe(case)).values())


def tokens() -> None:
    print_heading("Token counts, at K = N = 4096", "M", "bf16", *RECIPES)
    case = CASES["4096x4096x4096"]
    libraries = each_recipe(case)
    for power in range(8, 17):
        print_row(2**power, *race_with_bf16(dataclasses.replace(case, tokens=2**power), libraries).values())


def passes() -> None:
    switches = ["two-stage-amax", "fuse-amax-cast", "fuse-producers", "fuse-transpose", "gemm-epilogue"]
    flags: dict[str, list[str]] = {"all on": []} | {name: [f"-fno-{name}"] for name in switches} | {"-O0": ["-O0"]}
    print_heading("One pass off, under --recipe=delayed --recompute=all, on cuBLASLt", "Work", *flags)
    for name in "4096x4096x4096", "after_layer_norm", "after_sigmoid", "ffn":
        libraries = compile_all(
            CASES[name],
            {
                key: ["--recipe=delayed", "--recompute=all", "-fno-generate-gemm", *words]
                for key, words in flags.items()
            },
        )
        times = race_with_bf16(CASES[name], libraries)
        print_row(name, *(times[key] for key in flags))


def stats() -> None:
    recipes = *RECIPES, "blockwise"
    print_heading("What --stats costs the feed-forward step", "Recipe", "Plain", "--stats", "Cost")
    for recipe in recipes:
        flags = {"plain": [f"--recipe={recipe}"], "counting": [f"--recipe={recipe}", "--stats"]}
        times = race_with_bf16(CASES["ffn"], compile_all(CASES["ffn"], flags))
        print_row(recipe, times["plain"], times["counting"], f"{times['counting'] / times['plain'] - 1:.1%}")


def split_over_row_scales(libraries: Sequence[pathlib.Path], m: int, n: int, k: int) -> float:
    def codes(rows: int) -> torch.Tensor:
        return torch.randn(rows, k, device="cuda", dtype=torch.bfloat16).to(torch.float8_e4m3fn)

    sets = max(SETS, PAST_L2 // ((m + n) * k))
    scales = {"sa": torch.rand(m, 1, device="cuda"), "sb": torch.rand(n, 1, device="cuda")}
    inputs = [{"a": codes(m), "b": codes(n)} | scales for _ in range(sets)]
    split, whole = (Library(path, {"M": m}) for path in libraries)
    times, results, _ = race({"split": lambda i: split(inputs[i]), "whole": lambda i: whole(inputs[i])}, sets, rounds=3)
    if not least_decibels(results["split"], results["whole"]) >= 45:
        raise SystemExit(f"split-gemm-scales is wrong at {m} x {n} x {k}")
    return times["split"] / times["whole"]


def split_and_whole(shapes: Sequence[tuple[int, int]], fast: bool) -> dict[tuple[int, int], list[pathlib.Path]]:
    """By N and K. The multiply is a kernel of its own here, which is its worst case."""
    source = pathlib.Path(FOLDER.name) / "gemm.ir"
    source.write_text(
        "graph g(a: e4m3[M, K], b: e4m3[N, K], sa: f32[M, 1], sb: f32[N, 1]) {\n"
        f"y = scaled_matmul(a, b, sa, sb, fast_accum = {str(fast).lower()})\n return y\n}}"
    )

    def both(shape: tuple[int, int]) -> list[pathlib.Path]:
        sizes = [f"-DN={shape[0]}", f"-DK={shape[1]}"]
        return [
            compile_model(source, [*sizes, "-fno-generate-gemm", flag])
            for flag in ("-fsplit-gemm-scales", "-fno-split-gemm-scales")
        ]

    with ThreadPoolExecutor() as pool:
        return dict(zip(shapes, pool.map(both, shapes), strict=True))


def few_tokens() -> None:
    counts = 1, 16, 64, 128, 256, 1024, 8192
    shapes = (1024, 4096), (4096, 4096), (6144, 4096), (14336, 4096), (4096, 14336), (28672, 8192), (8192, 28672)
    print_heading("The same with fast accumulation, for few tokens", "N x K", *(f"M = {m}" for m in counts))
    for (n, k), libraries in split_and_whole(shapes, fast=True).items():
        print_row(f"{n} x {k}", *(f"{split_over_row_scales(libraries, m, n, k):.2f}" for m in counts))


def split() -> None:
    sizes = [2**power for power in range(9, 15)]
    ratios: dict[tuple[int, int], list[float]] = {}
    for (n, k), libraries in split_and_whole(list(itertools.product(sizes, sizes)), fast=False).items():
        for m in sizes:
            ratios.setdefault((m * n // 128**2, k), []).append(split_over_row_scales(libraries, m, n, k))
    print_heading(
        "Time with split-gemm-scales over time with row scales (least-most)",
        "128 x 128 tiles",
        *(f"K = {k}" for k in sizes),
    )
    for tiles in sorted({tiles for tiles, _ in ratios}):
        print_row(tiles, *(f"{min(ratios[tiles, k]):.2f}-{max(ratios[tiles, k]):.2f}" for k in sizes))


def host() -> None:
    print_heading(
        "The host's cost outside a CUDA graph, for the feed-forward block at 16 tokens",
        "Recipe",
        "Launches",
        "us a launch",
    )
    case = dataclasses.replace(CASES["ffn"], tokens=16)
    layers = torch_layers(case)
    for recipe, path in each_recipe(case).items():
        model = Library(path, {"M": case.tokens})
        inputs = weights_of(layers) | random_batches(case, layers)[0]
        call, _results = model.describe(inputs)
        launches, seconds = len(model.launches(inputs)), []
        for _ in range(50):
            torch.cuda.synchronize()
            start = time.perf_counter()
            model.step(call)
            seconds.append(time.perf_counter() - start)
        print_row(recipe, launches, f"{1e6 * sorted(seconds)[25] / launches:.1f}")


def main() -> None:
    print(f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}")
    studies = {study.__name__: study for study in (ragged, tokens, passes, stats, host, split, few_tokens)}
    with torch.cuda.stream(torch.cuda.Stream()):
        for name in sys.argv[1:] or studies:
            studies[name]()
            torch.cuda.empty_cache()


if __name__ == "__main__":
    main()
