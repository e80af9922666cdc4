"""Times a cold compile of the feed-forward block's training step on two cores. It needs no GPU.

python tests/bench/compile_time.py
"""

import os
import pathlib
import statistics
import subprocess
import tempfile
import time

ROOT = pathlib.Path(__file__).parents[2]
FP8C = os.environ.get("FP8C", str(ROOT / "build/fp8c"))
RUNS = 5


def compile_seconds(recipe: str, switch: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-DD=4096", "-DH=14336", "--train", f"--recipe={recipe}", "--target=sm_90", "-o", f"{folder}/ffn.so"]
        start = time.perf_counter()
        subprocess.run(
            [FP8C, ROOT / "examples/ffn.ir", *flags, switch], check=True, env=os.environ | {"FP8C_CACHE": folder}
        )
        return time.perf_counter() - start


def main() -> None:
    os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])
    for recipe in "delayed", "tensorwise", "rowwise":
        switches = "-fgenerate-gemm", "-fno-generate-gemm"
        runs = [{switch: compile_seconds(recipe, switch) for switch in switches} for _ in range(RUNS)]
        for switch in switches:
            times = [run[switch] for run in runs]
            print(f"{recipe}, {switch}: {statistics.median(times):.2f} s ({min(times):.2f} to {max(times):.2f})")


if __name__ == "__main__":
    main()
