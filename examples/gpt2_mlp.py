"""Runs GPT-2's first MLP block through fp8c on real text, and compares it with PyTorch in f32.

pip install torch transformers
python examples/gpt2_mlp.py [--target=cpu]
"""

import argparse
import pathlib
import subprocess
import tempfile

import torch
from safetensors.torch import load_file, save_file
from transformers import AutoTokenizer, GPT2Model
from transformers.utils.hub import cached_file

HERE = pathlib.Path(__file__).parent
LEAST_DECIBELS = 20
# The opening of Jane Austen's Pride and Prejudice.
TEXT = (
    "It is a truth universally acknowledged, that a single man in possession of a good fortune, must be in want of a "
    "wife. However little known the feelings or views of such a man may be on his first entering a neighbourhood, this "
    "truth is so well fixed in the minds of the surrounding families, that he is considered as the rightful property "
    "of some one or other of their daughters."
)


def block_input_and_output(model_name: str) -> tuple[torch.Tensor, torch.Tensor]:
    model = GPT2Model.from_pretrained(model_name, n_layer=1).eval()
    seen: dict[str, torch.Tensor] = {}
    model.h[0].ln_2.register_forward_pre_hook(lambda _, inputs: seen.update(x=inputs[0][0]))
    model.h[0].mlp.register_forward_hook(lambda _, __, output: seen.update(y=output[0]))
    with torch.no_grad():
        model(**AutoTokenizer.from_pretrained(model_name)(TEXT, return_tensors="pt"))
    return seen["x"].contiguous(), seen["y"]


def main() -> None:
    parser = argparse.ArgumentParser(description="GPT-2's first MLP block in FP8")
    parser.add_argument("--model", default="openai-community/gpt2", help="a name on the Hugging Face hub, or a folder")
    parser.add_argument("--fp8c", default=HERE.parent / "build/fp8c")
    parser.add_argument("--target")
    options = parser.parse_args()

    x, wanted = block_input_and_output(options.model)
    checkpoint = str(cached_file(options.model, "model.safetensors"))
    target = [f"--target={options.target}"] if options.target else []
    with tempfile.TemporaryDirectory() as folder:
        library, inputs, outputs = (f"{folder}/{name}" for name in ("mlp.so", "x.safetensors", "y.safetensors"))
        save_file({"x": x}, inputs)
        subprocess.run([options.fp8c, HERE / "gpt2_mlp.ir", *target, "-o", library], check=True)
        subprocess.run([options.fp8c, "run", library, checkpoint, inputs, "--prefix=h.0.", "-o", outputs], check=True)
        y = load_file(outputs)["y"]
    decibels = float(20 * torch.log10(wanted.norm() / (y - wanted).norm()))
    print(f"{len(x)} tokens: fp8c is {decibels:.1f} dB from PyTorch's f32 result")
    raise SystemExit(0 if decibels >= LEAST_DECIBELS else 1)


if __name__ == "__main__":
    main()
