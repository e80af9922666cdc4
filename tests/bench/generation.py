"""Times generation on frozen Llamas by the wall clock, against bf16 and torchao, and measures their memory.

python tests/bench/generation.py eager loop graphs memory   (needs a GPU, and fp8c, torchao and transformers installed)

`eager` and `graphs` call transformers' `generate`. `loop` replays the same CUDA graphs from a loop that never waits.
"""

import argparse
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers
from cases import print_heading, print_row
from torchao.quantization import Float8DynamicActivationFloat8WeightConfig, PerRow, quantize_

import fp8c

SHAPES: dict[str, dict[str, Any]] = {
    "1B": {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16, "tie_word_embeddings": True},
    "8B": {"hidden_size": 4096, "intermediate_size": 14336, "num_hidden_layers": 32},
}
COMMON: dict[str, Any] = {"vocab_size": 128256, "num_attention_heads": 32, "num_key_value_heads": 8}
DEVICE, PROMPT, NEW_TOKENS, WARM_UPS, ROUNDS = "cuda", 16, 128, 3, 5


def llama(shape: str) -> Any:
    torch.manual_seed(0)
    with torch.device(DEVICE):
        config = transformers.LlamaConfig(**COMMON | SHAPES[shape])
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def with_torchao(model: Any) -> Any:
    quantize_(model.model, Float8DynamicActivationFloat8WeightConfig(granularity=PerRow()))
    return model


# How each is made from the wide model, and its back end when it is compiled. All leave the head wide.
ENTRANTS: dict[str, tuple[Callable[[Any], Any], str]] = {
    "bf16": (lambda model: model, "inductor"),
    "torchao": (with_torchao, "inductor"),
    "frozen": (fp8c.freeze, "inductor"),
    "frozen, fused": (fp8c.freeze, "fp8c"),
}


GREEDY: dict[str, Any] = {"min_new_tokens": NEW_TOKENS, "max_new_tokens": NEW_TOKENS, "do_sample": False}
Generator = Callable[[torch.Tensor], torch.Tensor]


def eagerly(model: Any, _backend: str) -> Generator:
    return lambda ids: model.generate(ids, **GREEDY)


def in_graphs(model: Any, backend: str) -> Generator:
    """One cache serves all calls. A new one would have new addresses, and so need its graph recorded again."""
    cache, compiling = (
        transformers.StaticCache(model.config, PROMPT + NEW_TOKENS),
        transformers.CompileConfig(backend=backend),
    )

    def generate(ids: torch.Tensor) -> Any:
        cache.reset()
        return model.generate(ids, past_key_values=cache, compile_config=compiling, **GREEDY)

    return generate


def in_a_loop(model: Any, backend: str) -> Generator:
    cache = transformers.StaticCache(model.config, PROMPT + NEW_TOKENS)

    def next_token(ids: torch.Tensor) -> Any:
        return model(input_ids=ids, past_key_values=cache, logits_to_keep=1).logits.argmax(-1)

    replay = torch.compile(next_token, backend=backend, mode="reduce-overhead", fullgraph=True)

    @torch.no_grad()
    def generate(ids: torch.Tensor) -> torch.Tensor:
        cache.reset()
        tokens = [next_token(ids)]
        while len(tokens) < NEW_TOKENS:
            tokens.append(replay(tokens[-1]).clone())
        return torch.cat([ids, *tokens], -1)

    return generate


WAYS: dict[str, tuple[str, str, Callable[[Any, str], Generator]]] = {
    "eager": ("1B", "eager `generate`", eagerly),
    "loop": ("8B", "a static cache and CUDA graphs, from a plain loop", in_a_loop),
    "graphs": ("8B", "a static cache and CUDA graphs, from `generate`", in_graphs),
}


def milliseconds_a_token(generate: Generator) -> float:
    ids, start = torch.arange(3, 3 + PROMPT, device=DEVICE)[None], time.perf_counter()
    generate(ids).cpu()
    return (time.perf_counter() - start) * 1e3 / NEW_TOKENS


def take_turns(way: str, names: list[str]) -> dict[str, list[float]]:
    shape, _, generator_of = WAYS[way]
    torch.compiler.reset()
    generators = {name: generator_of(ENTRANTS[name][0](llama(shape)), ENTRANTS[name][1]) for name in names}
    laps = [{name: milliseconds_a_token(generators[name]) for name in names} for _ in range(WARM_UPS + ROUNDS)]
    return {name: [lap[name] for lap in laps[WARM_UPS:]] for name in names}


def race(way: str, names: list[str]) -> None:
    """Eager entrants wait for the host, whose speed drifts, so they take turns. Compiled ones run one by one."""
    shape, title, _ = WAYS[way]
    print_heading(f"{shape}, batch 1, {title}", "Entrant", "ms a token", "Spread", f"Over {names[0]}")
    heats = [[name for name in names if ENTRANTS[name][1] != "fp8c"]] if way == "eager" else [[name] for name in names]
    medians = []
    for heat in heats:
        for name, times in take_turns(way, heat).items():
            medians.append(median := statistics.median(times))
            print_row(name, f"{median:.2f}", f"{(max(times) - min(times)) / median:.1%}", f"{medians[0] / median:.2f}")


def measure_memory() -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = llama("8B")
        wide = model.get_memory_footprint()
        fp8c.freeze(model).save_pretrained(folder)
        del model
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_allocated()
        frozen = fp8c.from_pretrained(folder, device_map=DEVICE, use_kernels=False).get_memory_footprint()
    peak = torch.cuda.max_memory_allocated() - before
    print_heading("8B, weights in MB", "bf16", "Frozen", "Of bf16", "Peak while loading", "Of frozen")
    print_row(wide / 1e6, frozen / 1e6, f"{frozen / wide:.1%}", peak / 1e6, f"{peak / frozen:.1%}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="+", choices=[*WAYS, "memory"])
    parser.add_argument("--entrants", nargs="+", choices=ENTRANTS, default=list(ENTRANTS), help="the baseline first")
    options = parser.parse_args()
    for part in options.parts:
        if part == "memory":
            measure_memory()
        else:
            race(part, options.entrants)


if __name__ == "__main__":
    main()
