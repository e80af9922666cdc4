"""The compiler's types, targets and recipes, as `fp8c describe` gives them."""

import functools
import json
from collections.abc import Iterable
from typing import NamedTuple

import torch

from fp8c.command import run_command


class Tables(NamedTuple):
    dtypes: list[torch.dtype]  # In the order of fp8c_type.
    type_names: dict[torch.dtype, str]  # As the IR spells them.
    wide_type_names: dict[torch.dtype, str]
    architectures: list[int]  # Such as 90, oldest first.
    fast_experts: list[int]  # The architectures on which experts use the tensor cores.
    recompute_modes: list[str]
    recipes: dict[str, dict[str, list[int]]]  # For each, the shape of each f32 state that it keeps for a weight.


@functools.cache
def tables() -> Tables:
    described = json.loads(run_command(["describe"]))
    return Tables(
        [getattr(torch, row["torch"]) for row in described["types"]],
        {getattr(torch, row["torch"]): row["name"] for row in described["types"]},
        {getattr(torch, row["torch"]): row["name"] for row in described["types"] if row["wide"]},
        described["targets"],
        described["fast_experts"],
        described["recompute"],
        described["recipes"],
    )


def declaration(name: str, dtype: torch.dtype, sizes: Iterable[object]) -> str:
    """Of an input, in the IR."""
    return f"{name}: {tables().type_names[dtype]}[{', '.join(map(str, sizes))}]"
