"""Trains a small Llama from scratch on a text file's bytes, or fine-tunes a pretrained model, in bf16 and in FP8.

python examples/train_llama.py book.txt --recipes bf16 rowwise --plot loss.svg
python examples/train_llama.py book.txt --pretrained openai-community/gpt2 --learning-rate 5e-5 --compile
"""

import argparse
import functools
import math
import multiprocessing
import pathlib
from concurrent.futures import ProcessPoolExecutor
from typing import Any, NamedTuple

import torch
import transformers

import fp8c

HELD_OUT_SHARE, HELD_OUT_BATCHES, SMOOTHED_STEPS = 0.05, 32, 20


class Outcome(NamedTuple):
    label: str
    losses: list[float]
    held_out_loss: float


def make_model_and_tokens(options: argparse.Namespace) -> tuple[Any, torch.Tensor]:
    text = options.text.read_bytes()
    if options.pretrained:
        tokenizer = transformers.AutoTokenizer.from_pretrained(options.pretrained)
        model = transformers.AutoModelForCausalLM.from_pretrained(options.pretrained, dtype=torch.float32)
        return model, torch.tensor(tokenizer(text.decode(errors="replace"), verbose=False).input_ids)
    shape: dict[str, Any] = {"hidden_size": options.width, "intermediate_size": 3 * options.width}
    shape |= {
        "num_hidden_layers": options.layers,
        "num_attention_heads": max(1, options.width // 64),
        "vocab_size": 256,
    }
    llama = transformers.AutoModelForCausalLM.from_config(transformers.LlamaConfig(**shape))
    return llama, torch.tensor(bytearray(text))


def in_fp8(model: Any, recipe: str, compile: bool) -> Any:
    def is_hidden(name: str, _weight: torch.Tensor) -> bool:
        return name != "lm_head"  # The output layer is the usual one to keep wide.

    if recipe == "bf16":
        return torch.compile(model) if compile else model
    if compile:
        options: dict[str, Any] = {"recipe": recipe, "filter": is_hidden}
        return torch.compile(model, backend="fp8c", options=options)
    return fp8c.convert(model, recipe, filter=is_hidden)


def loss_on(model: Any, windows: torch.Tensor, generator: torch.Generator, options: argparse.Namespace) -> Any:
    ids = windows[torch.randint(len(windows), [options.batch], generator=generator)].to(options.device)
    with torch.autocast(ids.device.type, torch.bfloat16):
        return model(ids, labels=ids, use_cache=False).loss


def train(options: argparse.Namespace, recipe: str, seed: int) -> Outcome:
    torch.manual_seed(seed)
    model, tokens = make_model_and_tokens(options)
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
        loss = loss_on(model, seen, generator, options)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(model.parameters(), 1)
        optimiser.step()
        optimiser.zero_grad()
        schedule.step()
        losses.append(loss.detach())
        if step % 200 == 0:
            print(f"{label}: step {step}, loss {loss.item():.3f}", flush=True)
    generator.manual_seed(0)
    with torch.no_grad():
        batches = min(HELD_OUT_BATCHES, math.ceil(len(held_out) / options.batch))
        final = torch.stack([loss_on(model.eval(), held_out, generator, options) for _ in range(batches)])
    return Outcome(label, torch.stack(losses).tolist(), float(final.mean()))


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=pathlib.Path)
    parser.add_argument("--pretrained", metavar="NAME", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument(
        "--recipes", nargs="+", default=["bf16", "tensorwise", "delayed", "rowwise", "rowwise_with_gw_hp"]
    )
    parser.add_argument("--bf16-seeds", type=int, default=1, help="more runs show how much the loss varies by chance")
    parser.add_argument("--compile", action="store_true", help="use the torch.compile back end, not fp8c.convert")
    for name, default in {"steps": 1000, "batch": 16, "length": 512, "width": 512, "layers": 4, "jobs": 1}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--learning-rate", type=float, default=1e-3)
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--plot", type=pathlib.Path, metavar="FILE")
    options = parser.parse_args()

    runs = [
        (recipe, seed) for recipe in options.recipes for seed in range(options.bf16_seeds if recipe == "bf16" else 1)
    ]
    with ProcessPoolExecutor(options.jobs, multiprocessing.get_context("spawn"), max_tasks_per_child=1) as pool:
        outcomes = list(pool.map(functools.partial(train, options), *zip(*runs, strict=True)))
    print(f"\n| Run | Held-out loss | Against {outcomes[0].label} |\n|---|--:|--:|")
    for label, _, loss in outcomes:
        print(f"| {label} | {loss:.4f} | {loss / outcomes[0].held_out_loss - 1:+.2%} |")
    if options.plot:
        plot(outcomes, options.plot)


if __name__ == "__main__":
    main()
