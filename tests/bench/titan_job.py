"""Runs the trainer of torchtitan 0.2.2 on a text and a tokenizer that are made here."""

import dataclasses
import json
import pathlib
import random
import types
from collections.abc import Sequence
from typing import Any

import tokenizers
import torch
from torch.distributed.fsdp import FSDPModule

FP8C = "--job.custom_config_module=fp8c.torchtitan", "--model.converters=fp8c"
WORDS, SUCCESSORS, DOCUMENTS, DOCUMENT_WORDS = 255, 4, 400, 500


def write_corpus(folder: pathlib.Path) -> None:
    """Each word has four that can follow it, so a model can bring its loss down to log 4."""
    chance, words = random.Random(0), [f"w{number}" for number in range(WORDS)]
    successors = {word: chance.sample(words, SUCCESSORS) for word in words}
    for part in "text", "tokenizer":
        (folder / part).mkdir(parents=True)
    with (folder / "text/train.jsonl").open("w") as file:
        for _ in range(DOCUMENTS):
            document = [chance.choice(words)]
            while len(document) < DOCUMENT_WORDS:
                document.append(chance.choice(successors[document[-1]]))
            print(json.dumps({"text": " ".join(document)}), file=file)
    vocabulary = {word: number for number, word in enumerate(["<end>", *words])}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<end>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.save(str(folder / "tokenizer/tokenizer.json"))
    (folder / "tokenizer/tokenizer_config.json").write_text(json.dumps({"bos_token": "<end>", "eos_token": "<end>"}))


def use_the_cpu() -> None:
    """torchtitan takes a GPU for granted. Call this before importing its trainer."""
    from torchtitan.distributed import parallel_dims
    from torchtitan.distributed import utils as distributed
    from torchtitan.models.moe import kernels
    from torchtitan.tools import utils

    def nothing(*_: Any) -> None:
        pass

    utils.device_type = distributed.device_type = parallel_dims.device_type = "cpu"
    utils.device_module = distributed.device_module = types.SimpleNamespace(
        **dict.fromkeys(["set_device", "synchronize", "empty_cache", "reset_peak_memory_stats"], nothing),
        current_device=lambda: 0,
        get_device_name=lambda _: "CPU",
        get_device_properties=lambda _: types.SimpleNamespace(total_memory=1),
        memory_stats=lambda _: {},
    )
    kernels.fill_indices_wrapper = kernels.fill_indices_cpu  # For a kernel in Triton.
    histogram = torch.histc  # On a CPU it takes no integers.
    torch.histc = lambda ids, **options: histogram(ids.float(), **options).to(ids.dtype)


def add_flavor(model: str, name: str, like: str, **changes: Any) -> None:
    from torchtitan.protocols.train_spec import get_train_spec

    flavors = get_train_spec(model).model_args
    flavors[name] = dataclasses.replace(flavors[like], **changes)


def train(folder: pathlib.Path, arguments: Sequence[str], kind: Any = None) -> tuple[Any, list[dict[str, float]]]:
    """Gives the trainer, and the metrics that it logged. `folder` has the corpus, and `kind` is the trainer's class."""
    from torchtitan.config import ConfigManager
    from torchtitan.train import Trainer

    common = [
        f"--job.dump_folder={folder / 'outputs'}",
        f"--model.hf_assets_path={folder / 'tokenizer'}",
        "--training.dataset=c4_test",  # Its name for any local folder of text.
        f"--training.dataset_path={folder / 'text'}",
        "--metrics.log_freq=1",
        "--debug.seed=0",
    ]
    torch.compiler.reset()
    trainer = (kind or Trainer)(ConfigManager().parse_args([*common, *arguments]))
    for module in (module for part in trainer.model_parts for module in part.modules()):
        if isinstance(module, FSDPModule) and trainer.device.type == "cpu":
            module.set_force_sum_reduction_for_comms(True)  # gloo has no sum with a factor.
    logged: list[dict[str, float]] = []
    trainer.metrics_processor.logger.log = lambda metrics, step: logged.append(metrics)
    trainer.train()
    trainer.close()
    return trainer, logged


def losses(logged: Sequence[dict[str, float]]) -> list[float]:
    return [float(metrics["loss_metrics/global_avg_loss"]) for metrics in logged]
