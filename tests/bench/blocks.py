"""One block of each of several public models, at its real size and with random weights."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
import transformers
from torch import Tensor, nn
from torch.nn import functional as F

TOKENS = 8192


class Block(NamedTuple):
    module: nn.Module
    shape: tuple[int, ...]  # Of its input and its output.
    arguments: dict[str, Any]  # Its other ones.


def decoder(family: str, **sizes: Any) -> Block:
    config = getattr(transformers, f"{family}Config")(**sizes, num_key_value_heads=8)
    config._attn_implementation = "sdpa"
    source = getattr(getattr(transformers.models, family.lower()), f"modeling_{family.lower()}")
    layer = getattr(source, f"{family}DecoderLayer")(config, 1).bfloat16()
    like, positions = torch.empty(0, dtype=torch.bfloat16), torch.arange(TOKENS)[None]
    rotation = getattr(source, f"{family}RotaryEmbedding")(config)(like, positions)
    return Block(layer, (1, TOKENS, config.hidden_size), {"position_embeddings": rotation})


class AdaptiveBlock(nn.Module):
    """A diffusion transformer's. Each image's condition scales and shifts both norms, and gates both branches."""

    def __init__(self, width: int, hidden: int) -> None:
        super().__init__()
        self.modulation = nn.Linear(width, 6 * width)
        self.q, self.v, self.out = (nn.Linear(width, width) for _ in range(3))
        self.k = nn.Linear(width, width, bias=False)  # Softmax ignores a bias here, so its gradient would be all noise.
        self.up, self.down = nn.Linear(width, hidden), nn.Linear(hidden, width)

    def attend(self, h: Tensor) -> Any:
        q, k, v = (linear(h).unflatten(-1, (-1, 128)).transpose(1, 2) for linear in (self.q, self.k, self.v))
        return self.out(F.scaled_dot_product_attention(q, k, v).transpose(1, 2).flatten(2))

    def feed(self, h: Tensor) -> Any:
        return self.down(F.gelu(self.up(h), approximate="tanh"))

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        tables = self.modulation(F.silu(condition)).unsqueeze(1).chunk(6, dim=-1)
        for branch, (shift, scale, gate) in (self.attend, tables[:3]), (self.feed, tables[3:]):
            x = x + gate * branch(F.layer_norm(x, x.shape[-1:], eps=1e-6) * (1 + scale) + shift)
        return x


def adaptive(width: int, hidden: int, images: int) -> Block:
    condition = torch.randn(images, width).bfloat16()
    return Block(AdaptiveBlock(width, hidden).bfloat16(), (images, TOKENS // images, width), {"condition": condition})


def _decoder(family: str, width: int, hidden: int, heads: int, **more: Any) -> Callable[[], Block]:
    sizes = {"hidden_size": width, "intermediate_size": hidden, "num_attention_heads": heads}
    return functools.partial(decoder, family, **sizes, **more)


BLOCKS: dict[str, Callable[[], Block]] = {
    "llama": _decoder("Llama", 4096, 14336, 32, rms_norm_eps=1e-5),
    # Flash attention has no cap on its logits.
    "gemma": _decoder("Gemma2", 3584, 14336, 16, head_dim=256, attn_logit_softcapping=None),
    "qwen": _decoder("Qwen3", 4096, 12288, 32, head_dim=128),
    "adaln": functools.partial(adaptive, 3072, 12288, 16),
}
