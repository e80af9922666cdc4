"""Races fp8c's memory-bound kernels against eager PyTorch and torch.compile, and prints the manual's table.

python tests/bench/casts.py     (needs a GPU, PyTorch and build/fp8c)
"""

import math
import pathlib
import re
import statistics
import subprocess
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import torch
from cases import FP8C, ROOT, print_heading, print_row
from library import Library
from race import Step, race, streaming_bytes_per_microsecond
from torch import Tensor

ROTATED_BYTES = 400e6
Form = Callable[[Tensor, Tensor], tuple[Tensor, ...]]


def to_e4m3(x: Tensor, scale: Tensor) -> Tensor:
    return (x.float() * scale).clamp(-448, 448).to(torch.float8_e4m3fn)


def scale_for(amax: Tensor) -> Tensor:
    """`448 / tensor` would multiply by a reciprocal. torchao divides in f64 for the same reason."""
    return (448 / amax.float().clamp(min=1e-12).double()).float()


def whole_amax(x: Tensor) -> Tensor:
    return x.abs().max()


def staged_amax(x: Tensor) -> Tensor:
    return x.abs().amax(-1).max()


def delayed(amax: Callable[[Tensor], Tensor], norm: bool = False, both_layouts: bool = False) -> Form:
    def form(x: Tensor, scale: Tensor) -> tuple[Tensor, ...]:
        y = torch.nn.functional.layer_norm(x, x.shape[-1:]) if norm else x
        q = to_e4m3(y, scale)
        return (q, q.t().contiguous(), amax(y)) if both_layouts else (q, amax(y))

    return form


def dynamic(amax: Callable[[Tensor], Tensor]) -> Form:
    def form(x: Tensor, _: Tensor) -> tuple[Tensor, ...]:
        q = to_e4m3(x, scale_for(amax(x)))
        return q, q.t().contiguous()

    return form


def row_and_column(x: Tensor, _: Tensor) -> tuple[Tensor, ...]:
    by_row, by_column = (to_e4m3(x, scale_for(x.abs().amax(axis, keepdim=True))) for axis in (1, 0))
    return by_row, by_column.t().contiguous()


@dataclass
class Workload:
    title: str
    source: str
    shape: dict[str, int]
    floor_bytes_per_element: int
    forms: list[Form]  # As a user would write it; then any way that suits torch.compile better.
    flags: list[str] = field(default_factory=list)
    dtype: torch.dtype = torch.bfloat16
    least_agreement: float = 1.0
    fused: bool = True


def example(name: str) -> str:
    return (ROOT / "examples" / f"{name}.ir").read_text()


def plain_cast(source: str, dtype: torch.dtype, result: str, fp8: torch.dtype) -> Workload:
    text = example("cast").replace("x: bf16", f"x: {source}").replace("e4m3", result)
    forms: list[Form] = [lambda x, _: (x.to(fp8),)]
    return Workload(
        f"cast {source} to {result}",
        text,
        {"M": 10000, "K": 10000},
        dtype.itemsize + 1,
        forms,
        dtype=dtype,
        fused=False,
    )


def workloads() -> list[Workload]:
    amaxes = whole_amax, staged_amax
    found = [
        plain_cast(source, dtype, result, fp8)
        for source, dtype in (("f32", torch.float32), ("f16", torch.float16), ("bf16", torch.bfloat16))
        for result, fp8 in (("e4m3", torch.float8_e4m3fn), ("e5m2", torch.float8_e5m2))
    ]
    # A norm's sums run in another order, so a few values round the other way.
    norm_forms = [delayed(amax, norm=True) for amax in amaxes]
    found.append(
        Workload(
            "LayerNorm, amax, cast",
            example("layer_norm_cast"),
            {"B": 4, "T": 2048, "K": 4096},
            3,
            norm_forms,
            least_agreement=0.9999,
        )
    )
    for shape in {"M": 4096, "K": 4096}, {"M": 16384, "K": 8192}:
        found.append(Workload("delayed cast", example("delayed_cast"), shape, 3, [delayed(amax) for amax in amaxes]))
        both: list[tuple[str, int, list[Form]]] = [
            ("delayed", 4, [delayed(amax, both_layouts=True) for amax in amaxes]),
            ("dynamic", 6, [dynamic(amax) for amax in amaxes]),
            ("row_and_column", 6, [row_and_column]),
        ]
        for graph, floor, forms in both:
            found.append(
                Workload(f"both layouts, {graph}", example("both_layouts"), shape, floor, forms, [f"--graph={graph}"])
            )
    return found


def build(workload: Workload, library: pathlib.Path) -> Library:
    source = library.with_suffix(".ir")
    source.write_text(workload.source)
    command = [FP8C, str(source), f"-DK={workload.shape['K']}", *workload.flags, "--verbose", "-o", str(library)]
    log = subprocess.run(command, check=True, capture_output=True, text=True).stderr
    if set(re.findall(r"(\d+) bytes spilled", log)) != {"0"}:
        raise SystemExit(f"{workload.title} spills registers:\n{log}")
    return Library(library, workload.shape)


def agreement(got: list[Any], wanted: list[Any]) -> float:
    """The least share of identical values, over every output of every set."""
    pairs = [pair for outputs in zip(got, wanted, strict=True) for pair in zip(*outputs, strict=True)]
    return min(1 - float((a.float() != b.float()).sum()) / float(a.numel()) for a, b in pairs)


def measure(workload: Workload, model: Library) -> tuple[dict[str, float], float, float]:
    """Each candidate's microseconds; then how far fp8c and torch.compile agree with eager PyTorch."""
    shape = list(workload.shape.values())
    sets = min(12, max(3, int(ROTATED_BYTES / math.prod(shape) / workload.dtype.itemsize)))
    xs = [torch.randn(shape, device="cuda", dtype=workload.dtype) for _ in range(sets)]
    scale = torch.tensor(70.3, device="cuda")

    def step(form: Form) -> Step:
        return lambda i: form(xs[i], scale)

    torch.compiler.reset()
    tuning: dict[str, Any] = {"max_autotune": True, "coordinate_descent_tuning": True}
    steps = {"fp8c": lambda i: tuple(model({"x": xs[i], "scale": scale}).values()), "eager": step(workload.forms[0])}
    steps["compiled"] = step(torch.compile(workload.forms[0], dynamic=False))
    for number, form in enumerate(workload.forms):
        steps[f"tuned {number}"] = step(torch.compile(form, dynamic=False, options=tuning))
    times, results, _ = race(steps, sets)
    times["tuned"] = min(time for name, time in times.items() if name.startswith("tuned"))
    ours, theirs = (agreement(results[name], results["eager"]) for name in ("fp8c", "compiled"))
    if ours < workload.least_agreement:
        raise SystemExit(f"{workload.title}: only {ours:.6f} of fp8c's values are eager PyTorch's")
    return times, ours, theirs


def main() -> None:
    bandwidth = streaming_bytes_per_microsecond()
    title = f"{torch.cuda.get_device_name()}, PyTorch {torch.__version__}, streaming at {bandwidth / 1e6:.2f} TB/s"
    times_columns = "Eager", "torch.compile", "Autotuned", "fp8c", "Floor"
    print_heading(title, "Workload", "Shape", *times_columns, "Of floor", "Same bits: fp8c, torch.compile")
    fused = []
    with tempfile.TemporaryDirectory() as folder:
        for number, workload in enumerate(workloads()):
            times, ours, theirs = measure(workload, build(workload, pathlib.Path(folder) / f"model{number}.so"))
            floor = math.prod(workload.shape.values()) * workload.floor_bytes_per_element / bandwidth
            cells = [workload.title, " x ".join(map(str, workload.shape.values()))]
            cells += [f"{times[name]:.1f}" for name in ("eager", "compiled", "tuned", "fp8c")]
            cells += [f"{floor:.1f}", f"{floor / times['fp8c']:.0%}", f"{ours:.3%}, {theirs:.3%}"]
            print_row(*cells)
            fused += [times] if workload.fused else []
    for peer in "compiled", "tuned":
        ratios = [times[peer] / times["fp8c"] for times in fused]
        mean = statistics.geometric_mean(ratios)
        print(f"\nFused rows, {peer} over fp8c: geometric mean {mean:.2f}, least {min(ratios):.2f}")


if __name__ == "__main__":
    main()
