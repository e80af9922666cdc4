"""Measures a language model's perplexity on a text: in bf16, and with fp8c running the linears of its FP8 checkpoint.

fp8c quantize MODEL_FOLDER -o FP8_FOLDER
python examples/perplexity.py MODEL_FOLDER FP8_FOLDER TEXT_FILE     (needs fp8c and transformers)
"""

import argparse
import math
import pathlib
import tempfile
from typing import Any

import torch
import transformers
from safetensors.torch import load_file
from torch import Tensor, nn

import fp8c

GRAPH = """graph linear(x: bf16[B, T, {weight[1]}], const w: e4m3{weight}, const scale: f32{scale}) {{
  y = linear(x, w, weight_scale = scale, block = {block})
  return y
}}"""


class ServedLinear(nn.Module):
    def __init__(self, weight: Tensor, scale: Tensor, block: int, bias: Tensor | None) -> None:
        super().__init__()
        self.weight, self.scale, self.bias = weight, scale.float(), bias
        with tempfile.TemporaryDirectory() as folder:
            source = pathlib.Path(folder, "linear.ir")
            source.write_text(GRAPH.format(weight=list(weight.shape), scale=list(scale.shape), block=block))
            self.layer = fp8c.compile(source, train=False, device=weight.device)

    def forward(self, x: Tensor) -> Any:
        y = self.layer(x, self.weight, self.scale)
        return y if self.bias is None else y + self.bias


def serve(model: Any, checkpoint: pathlib.Path) -> int:
    """Swaps each linear that the checkpoint has in FP8, and counts them."""
    tensors: dict[str, Tensor] = {}
    for shard in checkpoint.glob("*.safetensors"):
        tensors |= load_file(shard, device=str(model.device))
    for name, module in list(model.named_modules()):
        if (scale := tensors.get(f"{name}.weight_scale", tensors.get(f"{name}.weight_scale_inv"))) is not None:
            weight = tensors[f"{name}.weight"]
            block = 128 if scale.ndim == 2 and scale.shape != (len(weight), 1) else 0
            model.set_submodule(name, ServedLinear(weight, scale, block, module.bias))
    return sum(isinstance(module, ServedLinear) for module in model.modules())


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
    model: Any = transformers.AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.bfloat16)
    model.to("cuda" if torch.cuda.is_available() else "cpu")
    windows = windows_of(options.text.read_text(), options.model, options.windows)
    wide = perplexity(model, windows)
    print(f"bf16: {wide:.3f} over {windows.numel()} tokens", flush=True)
    if not (count := serve(model, options.checkpoint)):
        raise SystemExit(f"{options.checkpoint} has no FP8 weight of this model")
    served = perplexity(model, windows)
    print(f"{count} linears in FP8: {served:.3f} ({served / wide - 1:+.2%})")


if __name__ == "__main__":
    main()
