"""The choices that `convert` and the back end share."""

import dataclasses
import functools
from collections.abc import Callable, Sequence

from torch import Tensor

from fp8c.compiler import checked_flags, explains
from fp8c.tables import tables

Filter = Callable[[str, Tensor], bool]


@dataclasses.dataclass(frozen=True)
class Choices:
    recipe: str = "rowwise"
    # A saved FP8 weight would undo FSDP2's sharding, and a saved FP8 input would need more memory than bf16 does.
    recompute: str = "all"
    more_flags: Sequence[str] = ()

    def __post_init__(self) -> None:
        for name, known in ("recipe", list(tables().recipes)), ("recompute", tables().recompute_modes):
            if getattr(self, name) not in known:
                raise ValueError(f"{name} must be one of {', '.join(known)}, not {getattr(self, name)!r}")

    @property
    def state_shapes(self) -> dict[str, list[int]]:
        return tables().recipes[self.recipe]

    @property
    def has_state(self) -> bool:
        return bool(self.state_shapes)

    @functools.cached_property
    def flags(self) -> tuple[str, ...]:
        return (
            f"--recipe={self.recipe}",
            f"--recompute={self.recompute}",
            *checked_flags(self.more_flags, "--recompute"),
        )

    @property
    def needs_origins(self) -> bool:
        """Whether messages will name modules. Passing those names can cost torch.compile a graph for each layer."""
        return any(explains(flag) or flag in ("--stats", "--check-finite") for flag in self.flags)
