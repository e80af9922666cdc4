"""Trains a small Llama from scratch on a text file's bytes, or fine-tunes a pretrained model, in bf16 and in FP8.

python examples/train_llama.py book.txt --recipes bf16 rowwise --plot loss.svg
python examples/train_llama.py book.txt --pretrained openai-community/gpt2 --learning-rate 5e-5 --compile
"""

import argparse
from typing import Any

import torch
import transformers
from loss_runs import compare_runs, model_of_bytes, parser_for


def make(options: argparse.Namespace, _recipe: str) -> tuple[Any, torch.Tensor]:
    if not options.pretrained:
        return model_of_bytes("llama", options, intermediate_size=3 * options.width)
    tokenizer = transformers.AutoTokenizer.from_pretrained(options.pretrained)
    model = transformers.AutoModelForCausalLM.from_pretrained(options.pretrained, dtype=torch.float32)
    return model, torch.tensor(tokenizer(options.text.read_bytes().decode(errors="replace"), verbose=False).input_ids)


if __name__ == "__main__":
    parser = parser_for(__doc__, ["bf16", "tensorwise", "delayed", "rowwise", "rowwise_with_gw_hp", "blockwise"])
    parser.add_argument("--pretrained", metavar="NAME", help="a name on the Hugging Face hub, or a folder")
    compare_runs(make, parser.parse_args())
