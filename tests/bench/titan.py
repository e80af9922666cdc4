"""Runs torchtitan's own trainer on one GPU: fp8c's loss beside bf16's, and its speed beside torchtitan's rowwise FP8.

torchrun --standalone --nproc-per-node=1 tests/bench/titan.py [loss] [speed] [--layers=8] [--dry-run]

It needs fp8c, torchao and torchtitan 0.2.2 installed.
"""

import argparse
import gc
import pathlib
import statistics
import tempfile
from collections.abc import Sequence

import torch
import torch._inductor.config
from titan_job import FP8C, add_flavor, losses, train, use_the_cpu, write_corpus

RECIPES = "rowwise", "tensorwise"
TORCHAO = (
    "--model.converters=quantize.linear.float8",
    "--quantize.linear.float8.recipe_name=rowwise",
    "--quantize.linear.float8.filter_fqns=output",
)
Entrants = dict[str, Sequence[str]]


def entrants() -> Entrants:
    ours = {f"fp8c {recipe}": [*FP8C, f"--fp8c.recipe={recipe}", "--fp8c.filter_fqns=output"] for recipe in RECIPES}
    return {"bf16": [], **ours}


def run(folder: pathlib.Path, model: str, steps: int, tokens: int, more: Sequence[str]) -> list[dict[str, float]]:
    job = [f"--model.name={model}", "--model.flavor=measured", f"--training.steps={steps}", "--compile.enable"]
    job += [f"--training.seq_len={tokens}", f"--lr_scheduler.warmup_steps={1 + steps // 10}"]
    # torchtitan's FP8 turns this on for good.
    with torch._inductor.config.patch(emulate_precision_casts=False):
        logged = train(folder, [*job, "--activation_checkpoint.mode=none", *more])[1]
    gc.collect()
    torch.cuda.empty_cache()
    return logged


def compare_losses(folder: pathlib.Path, steps: int, tokens: int) -> None:
    ends = sorted({max(1, steps * quarter // 4) for quarter in range(5)})
    print(f"| Mean loss of ten steps, up to | {' | '.join(map(str, ends))} |\n|---|{'--:|' * len(ends)}")
    for model in "llama3", "qwen3":
        for name, arguments in entrants().items():
            curve = losses(run(folder, model, steps, tokens, [*arguments, "--training.local_batch_size=4"]))
            means = (f"{statistics.mean(curve[max(0, end - 10) : end]):.4f}" for end in ends)
            print(f"| {model}, {name} | {' | '.join(means)} |", flush=True)


def compare_speeds(folder: pathlib.Path, steps: int, tokens: int, peers: Entrants) -> None:
    print("| Training | Tokens a second | Times the first row | GiB | Last loss |\n|---|--:|--:|--:|--:|")
    speeds = []
    for name, arguments in (peers | entrants()).items():
        logged = run(folder, "llama3", steps, tokens, [*arguments, "--training.local_batch_size=1"])
        warm = logged[steps // 3 :]
        speeds.append(statistics.median(metrics["throughput(tps)"] for metrics in warm))
        memory = max(metrics["memory/max_active(GiB)"] for metrics in warm)
        cells = f"{speeds[-1]:.0f} | {speeds[-1] / speeds[0]:.3f} | {memory:.1f} | {losses(logged)[-1]:.3f}"
        print(f"| {name} | {cells} |", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", default=["loss", "speed"], help="loss, speed or both")
    parser.add_argument("--layers", type=int, default=8, help="of the Llama whose speed is measured")
    parser.add_argument("--dry-run", action="store_true", help="tiny models on the CPU; its figures mean nothing")
    options = parser.parse_args()
    if unknown := {*options.parts} - {"loss", "speed"}:
        parser.error(f"there is no part {min(unknown)}")
    is_dry = options.dry_run
    if is_dry:
        use_the_cpu()
        torch._inductor.config.fallback_by_default = True
    tiny = {"dim": 32, "n_layers": 1, "n_heads": 2, "n_kv_heads": 2, "vocab_size": 256} if is_dry else {}
    with tempfile.TemporaryDirectory() as name:
        write_corpus(folder := pathlib.Path(name))
        if "loss" in options.parts:
            add_flavor("llama3", "measured", "debugmodel", **tiny)
            smaller = tiny | {"moe_inter_dim": 16, "head_dim": 16} if is_dry else {"n_layers": 2}
            add_flavor("qwen3", "measured", "debugmodel_moe", **smaller)
            compare_losses(folder, *((2, 16) if is_dry else (200, 1024)))
        if "speed" in options.parts:
            add_flavor("llama3", "measured", "8B", **{"n_layers": options.layers} | tiny)
            peers: Entrants = {} if is_dry else {"torchtitan rowwise": TORCHAO}  # It refuses a CPU.
            compare_speeds(folder, *((2, 16) if is_dry else (30, 8192)), peers)
    torch.distributed.destroy_process_group()


if __name__ == "__main__":
    main()
