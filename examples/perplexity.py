"""Measures a language model's perplexity on a text: in bf16, and with fp8c running its FP8 checkpoint.

fp8c quantize MODEL_FOLDER -o FP8_FOLDER
python examples/perplexity.py MODEL_FOLDER FP8_FOLDER TEXT_FILE     (needs fp8c and transformers)
"""

import argparse
import math
import pathlib
from typing import Any

import torch
import transformers
from torch import Tensor

import fp8c


@torch.no_grad()
def perplexity(model: Any, windows: Tensor) -> float:
    return math.exp(sum(model(ids, labels=ids).loss.item() for ids in windows[:, None].to(model.device)) / len(windows))


def windows_of(text: str, model_name: str, count: int, length: int = 512) -> Tensor:
    ids: Tensor = transformers.AutoTokenizer.from_pretrained(model_name)(text, return_tensors="pt").input_ids[0]
    return ids.unfold(0, min(length, len(ids)), length)[:count]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("checkpoint", type=pathlib.Path)
    parser.add_argument("text", type=pathlib.Path)
    parser.add_argument("--windows", type=int, default=8, help="how many stretches of 512 tokens")
    options = parser.parse_args()
    device = "cuda" if torch.cuda.is_available() else "cpu"
    frozen = fp8c.from_pretrained(options.checkpoint, dtype=torch.bfloat16).to(device)
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
    windows = windows_of(options.text.read_text(), options.model, options.windows)
    wide = perplexity(model.to(device), windows)
    print(f"bf16: {wide:.3f} over {windows.numel()} tokens", flush=True)
    served = perplexity(frozen, windows)
    print(f"{len(fp8c.report(frozen).converted)} modules in FP8: {served:.3f} ({served / wide - 1:+.2%})")


if __name__ == "__main__":
    main()
