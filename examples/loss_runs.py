"""What the training examples share: runs of one model in bf16 and in FP8, with a table and a plot of their losses."""

import argparse
import functools
import math
import multiprocessing
import pathlib
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import torch
import transformers

import fp8c

HELD_OUT_SHARE, HELD_OUT_BATCHES, SMOOTHED_STEPS = 0.05, 32, 20
Maker = Callable[[argparse.Namespace, str], tuple[Any, torch.Tensor]]  # For a recipe, a model and the text's tokens.


class Outcome(NamedTuple):
    label: str
    losses: list[float]
    held_out_loss: float
    fp8_share: float


def model_of_bytes(kind: str, options: argparse.Namespace, **settings: Any) -> tuple[Any, torch.Tensor]:
    """A new model of one of transformers' kinds, whose tokens are the text's bytes."""
    heads = max(1, options.width // 64)
    settings |= {"hidden_size": options.width, "num_hidden_layers": options.layers, "vocab_size": 256}
    config = transformers.AutoConfig.for_model(kind, num_attention_heads=heads, num_key_value_heads=heads, **settings)
    return transformers.AutoModelForCausalLM.from_config(config), torch.tensor(bytearray(options.text.read_bytes()))


def in_fp8(model: Any, recipe: str, compile: bool) -> Any:
    def is_hidden(name: str, _weight: torch.Tensor) -> bool:
        return name != "lm_head"  # The output layer is the usual one to keep wide.

    if recipe == "bf16":
        return torch.compile(model) if compile else model
    if compile:
        options: dict[str, Any] = {"recipe": recipe, "filter": is_hidden}
        return torch.compile(model, backend="fp8c", options=options)
    return fp8c.convert(model, recipe, filter=is_hidden)


def losses_on(model: Any, windows: torch.Tensor, generator: torch.Generator, options: argparse.Namespace) -> Any:
    """The loss to minimise, and the text's own part of it. A mixture of experts adds a term for its balance."""
    ids = windows[torch.randint(len(windows), [options.batch], generator=generator)].to(options.device)
    with torch.autocast(ids.device.type, torch.bfloat16):
        output = model(ids, labels=ids, use_cache=False)
    balance = output.aux_loss * model.config.router_aux_loss_coef if "aux_loss" in output else 0
    return output.loss, (output.loss - balance).detach()


def train(make: Maker, options: argparse.Namespace, recipe: str, seed: int) -> Outcome:
    torch.manual_seed(seed)
    model, tokens = make(options, recipe)
    windows = tokens[: len(tokens) // options.length * options.length].view(-1, options.length)
    if len(windows) < 2:
        raise SystemExit(f"{options.text} is too short for --length {options.length}")
    windows = windows[torch.randperm(len(windows), generator=torch.Generator().manual_seed(0))]
    held_out, seen = windows.tensor_split([math.ceil(HELD_OUT_SHARE * len(windows))])
    model = in_fp8(model.to(options.device).train(), recipe, options.compile)
    optimiser = torch.optim.AdamW(model.parameters(), options.learning_rate, (0.9, 0.95), fused=True)
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimiser, lambda step: min(10 * (step + 1) / options.steps, 1, 2 - 2 * step / options.steps)
    )
    label, generator, losses = f"{recipe}, seed {seed}", torch.Generator().manual_seed(seed), []
    for step in range(1, options.steps + 1):
        objective, loss = losses_on(model, seen, generator, options)
        objective.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        losses.append(loss)
        if step % 200 == 0:
            print(f"{label}: step {step}, loss {loss.item():.3f}", flush=True)
    generator.manual_seed(0)
    with torch.no_grad():
        batches = min(HELD_OUT_BATCHES, math.ceil(len(held_out) / options.batch))
        final = torch.stack([losses_on(model.eval(), held_out, generator, options)[1] for _ in range(batches)])
    return Outcome(label, torch.stack(losses).tolist(), float(final.mean()), fp8c.report(model).share or 0)


def plot(outcomes: list[Outcome], path: pathlib.Path) -> None:
    from matplotlib import pyplot

    pyplot.rcParams["svg.fonttype"] = "none"
    figure, panel = pyplot.subplots(figsize=(8, 4), layout="tight")
    for outcome in outcomes:
        parts = torch.tensor(outcome.losses).split(SMOOTHED_STEPS)
        steps = torch.tensor([len(part) for part in parts]).cumsum(0)
        style: Any = {"color": "gray", "linestyle": "--"} if outcome.label.startswith("bf16") else {}
        panel.plot(steps, [part.mean() for part in parts], label=outcome.label, linewidth=1, **style)
    panel.set(xlabel="step", ylabel=f"training loss, mean of {SMOOTHED_STEPS} steps")
    panel.legend()
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def parser_for(description: str | None, recipes: Sequence[str]) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=pathlib.Path)
    parser.add_argument("--recipes", nargs="+", default=recipes)
    parser.add_argument("--bf16-seeds", type=int, default=1, help="more runs show how much the loss varies by chance")
    parser.add_argument("--compile", action="store_true", help="use the torch.compile back end, not fp8c.convert")
    for name, default in {"steps": 1000, "batch": 16, "length": 512, "width": 512, "layers": 4, "jobs": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--plot", type=pathlib.Path, metavar="FILE")
    return parser


def compare_runs(make: Maker, options: argparse.Namespace) -> None:
    runs = [
        (recipe, seed) for recipe in options.recipes for seed in range(options.bf16_seeds if recipe == "bf16" else 1)
    ]
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        outcomes = list(pool.map(functools.partial(train, make, options), *zip(*runs, strict=True)))
    print(f"\n| Run | Held-out loss | Against {outcomes[0].label} | In FP8 |\n|---|--:|--:|--:|")
    for label, _, loss, share in outcomes:
        print(f"| {label} | {loss:.4f} | {loss / outcomes[0].held_out_loss - 1:+.2%} | {share:.1%} |")
    if options.plot:
        plot(outcomes, options.plot)
