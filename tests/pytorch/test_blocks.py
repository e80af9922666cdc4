"""What the back end takes of heads, shared tables and dropout. The recipe is none, as in test_backend.py."""

import pytest
import torch
import torch._inductor.config
import transformers
from networks import decibels
from torch import nn
from torch.nn import functional as F

import fp8c

WIDTH, HEADS = 64, 4


def compiled(function, dynamic=None):
    options = {"recipe": "none", "flags": ["-fno-gemm-epilogue"]}
    return torch.compile(function, backend="fp8c", options=options, dynamic=dynamic, fullgraph=True)


def random(*shape, device="cpu"):
    return torch.randn(shape, dtype=torch.bfloat16, device=device, requires_grad=True)


def left_ops():
    return {name for name, _ in fp8c.report().left_ops}


def assert_as_eager(function, ours, arguments, parameters=()):
    results = []
    for each in function, ours:
        torch.manual_seed(1)
        y = each(*arguments)
        results.append([y, *torch.autograd.grad(y, [*arguments, *parameters], y.detach().sign(), allow_unused=True)])
    (wanted, *wanted_gradients), (got, *gradients) = results
    assert got.stride() == wanted.stride() and (got != wanted).float().mean() < 0.01
    for ours, theirs in zip(gradients, wanted_gradients, strict=True):
        assert ours is theirs or decibels(ours, theirs) > 35


def rotated_halves(q, table):
    q, table = F.rms_norm(q, q.shape[-1:]).transpose(1, 2), table.unsqueeze(1)
    half = q.shape[-1] // 2
    return q * table + torch.cat((-q[..., half:], q[..., :half]), dim=-1) * table.cos()


def rotated_pairs(q, table):
    real, imaginary = q.permute(0, 2, 1, 3).unflatten(-1, (-1, 2)).unbind(-1)
    return q.transpose(1, 2) * table[0] + torch.stack([-imaginary, real], dim=-1).flatten(3)


def rotated_by_steps(q, table):
    pairs = torch.stack((-q[..., 1::2], q[..., ::2]), dim=-1)
    return (pairs * pairs[..., 0].unsqueeze(-1)).flatten(-2) * table[:, :, None]


@pytest.mark.long(unless=lambda rotate, dynamic: dynamic == (rotate is rotated_halves))
@pytest.mark.parametrize("dynamic", [False, True])
@pytest.mark.parametrize("rotate", [rotated_halves, rotated_pairs, rotated_by_steps])
def test_heads_are_normalised_and_rotated_with_their_linear(rotate, dynamic, device):
    weight = nn.Parameter(torch.eye(WIDTH, dtype=torch.bfloat16, device=device).flip(0))

    def heads(x, table):
        return rotate(F.linear(x, weight).view(*x.shape[:2], -1, WIDTH // HEADS), table)

    ours = compiled(heads, dynamic)
    for batch, tables, tokens in (3, 1, 20), (2, 2, 7):
        arguments = random(batch, tokens, WIDTH, device=device), random(tables, tokens, WIDTH // HEADS, device=device)
        torch._dynamo.mark_static(arguments[1], 2)
        assert_as_eager(heads, ours, arguments, [weight])
    assert not left_ops() & {"mul", "add", "cat", "stack", "neg", "rms_norm"}


class AdaptiveBlock(nn.Module):
    def __init__(self):
        super().__init__()
        self.modulation, self.up, self.down = (nn.Linear(WIDTH, n * WIDTH, bias=False) for n in (3, 1, 1))

    def forward(self, x, condition):
        shift, scale, gate = self.modulation(F.silu(condition)).unsqueeze(1).chunk(3, dim=-1)
        h = F.layer_norm(x, (WIDTH,)) * (1 + scale) + shift
        return x + gate * self.down(F.gelu(self.up(h), approximate="tanh"))


@pytest.mark.long(unless=lambda batch: batch == 3)
@pytest.mark.parametrize("batch", [1, 3])
def test_an_adaptive_block_is_one_region(batch, device):
    block = AdaptiveBlock().to(device, torch.bfloat16)
    arguments = random(batch, 20, WIDTH, device=device), random(batch, WIDTH, device=device)
    assert_as_eager(block, compiled(block), arguments, [*block.parameters()])
    assert [region.linears for region in fp8c.report().taken] == [["modulation"], ["up", "down"]]
    assert not left_ops() & {"layer_norm", "mul", "gelu"}


def test_dropout_takes_pytorchs_mask(device):
    up, down = (nn.Linear(WIDTH, WIDTH, bias=False).to(device, torch.bfloat16) for _ in range(2))

    def block(x):
        return x + F.dropout(down(F.dropout(up(x).relu(), 0.1)), 0.3)

    with torch._inductor.config.patch(fallback_random=True):
        assert_as_eager(block, compiled(block), [random(2, 20, WIDTH, device=device)], [up.weight, down.weight])
    assert [region.ops.count("dropout") for region in fp8c.report().taken] == [2]


def test_random_numbers_keep_their_order():
    up, down = (nn.Linear(WIDTH, WIDTH, bias=False).bfloat16() for _ in range(2))

    def block(x):
        h = F.dropout(up(x), 0.5)
        noise = torch.rand_like(x)
        return down(h) + noise

    with torch._inductor.config.patch(fallback_random=True):
        assert_as_eager(block, compiled(block), [random(20, WIDTH)])


def test_a_mask_is_drawn_after_that_of_attention():
    sizes = {"hidden_size": WIDTH, "intermediate_size": 96, "num_attention_heads": HEADS, "num_hidden_layers": 1}
    model = transformers.AutoModel.from_config(transformers.BertConfig(vocab_size=32, **sizes)).train()
    x = torch.randint(32, (2, 9))
    results = []
    with torch._inductor.config.patch(fallback_random=True):
        for each in model, compiled(model):
            torch.manual_seed(1)
            results.append(each(x).last_hidden_state)
    assert decibels(*results) > 100 and any("dropout" in region.ops for region in fp8c.report().taken)


def test_a_linear_on_each_head_is_still_taken():
    wide, narrow = (nn.Linear(size, size, bias=False).bfloat16() for size in (WIDTH, WIDTH // HEADS))

    def block(x):
        return narrow(wide(x).unflatten(-1, (HEADS, -1)).transpose(1, 2).tanh())

    assert_as_eager(block, compiled(block), [random(2, 5, WIDTH)], [narrow.weight])
    assert not fp8c.report().left_linears and len(fp8c.report().taken) == 2


@pytest.mark.long(unless=lambda family: family == "Qwen3")
@pytest.mark.parametrize("family", ["Llama", "Gemma2", "Qwen3"])
def test_only_attention_is_left_of_a_block(family):
    sizes = {"hidden_size": WIDTH, "intermediate_size": 96, "num_attention_heads": HEADS, "num_key_value_heads": HEADS}
    config = getattr(transformers, f"{family}Config")(
        vocab_size=8, num_hidden_layers=1, head_dim=32, pad_token_id=0, **sizes
    )
    config.attn_logit_softcapping = None
    model = transformers.AutoModel.from_config(config, dtype=torch.bfloat16)
    model.config._attn_implementation = "sdpa"
    x = random(2, 12, WIDTH)
    rotation = model.rotary_emb(x, torch.arange(12)[None])

    def block(x):
        return model.layers[0](x, position_embeddings=rotation)

    assert decibels(compiled(block)(x), block(x)) > 40
    assert [len(region.linears) for region in fp8c.report().taken] == [3, 1, 3]
    assert not left_ops() & {"mul", "add", "rsqrt", "cat", "neg", "gelu", "silu"}
