"""The model converter for torchtitan 0.2.2, and its section of the job's configuration."""

import dataclasses
import functools
import warnings
from typing import Any

from torch import nn
from torchtitan.models.moe.moe import GroupedExperts
from torchtitan.protocols.model_converter import register_model_converter
from torchtitan.tools.logging import logger

from fp8c.backend import backend
from fp8c.classes import change_class
from fp8c.conversion import convert
from fp8c.reporting import report
from fp8c.roles import role_of
from fp8c.torchtitan.experts import Experts
from fp8c.torchtitan.settings import Settings

BLOCKS = "layers"  # The child of a model whose parts torchtitan compiles.


@dataclasses.dataclass
class Section(Settings):
    fuse: bool = True
    """With compile.enable, compile the blocks with fp8c's back end, which fuses across modules"""

    fp8_gather: bool = False
    """Have FSDP2 gather the linears' weights in FP8; for tensorwise and blockwise. It takes the place of fusing"""


@dataclasses.dataclass
class JobConfig:
    """torchtitan merges this into its own."""

    fp8c: Section = dataclasses.field(default_factory=Section)


class Converter:
    """torchtitan calls it on a model that is still on the meta device, before it shards or compiles anything."""

    def __init__(self, job_config: Any, parallel_dims: Any) -> None:
        if others := [name for name in job_config.model.converters if name.startswith("quantize.")]:
            raise ValueError(f"model.converters cannot have both fp8c and {others[0]}")
        self._settings: Section = getattr(job_config, "fp8c", Section())
        self._choices, self._compile = self._settings.choices(), job_config.compile
        self._gathers = self._settings.fp8_gather and parallel_dims.fsdp_enabled
        self._has_reported = False

    def _obstacle_to_fusing(self, model: nn.Module) -> str | None:
        if self._compile.backend not in ("inductor", "fp8c"):
            return f"compile.backend is {self._compile.backend}"
        # One graph serves all blocks, and the back end never learns their full names.
        for name, module in model.get_submodule(BLOCKS).named_modules(prefix=BLOCKS):
            is_filtered = isinstance(module, nn.Linear) and not self._settings.takes(name)
            if is_filtered and role_of(model, name, module.out_features) != "routers":
                return f"filter_fqns leaves out {name}"
        return None

    def _fuses(self, model: nn.Module) -> bool:
        is_compiled = self._compile.enable and "model" in self._compile.components and hasattr(model, BLOCKS)
        if not is_compiled or not self._settings.fuse or self._gathers:
            return False
        if obstacle := self._obstacle_to_fusing(model):
            warnings.warn(f"fp8c converts each linear by itself, and fuses nothing, as {obstacle}", stacklevel=1)
        return not obstacle

    def _convert_experts(self, model: nn.Module) -> None:
        for name, module in self._settings.select(model, GroupedExperts).items():
            if type(module) is GroupedExperts:
                change_class(module, Experts)
            if isinstance(module, Experts):
                module._choose(self._choices, name)

    def convert(self, model: nn.Module) -> None:
        settings = self._settings
        settings.warn_of_idle_filters(model)
        self._convert_experts(model)
        options: dict[str, Any] = {"recipe": settings.recipe, "recompute": settings.recompute, "flags": settings.flags}
        if not self._fuses(model):
            convert(model, filter=settings.takes, fp8_gather=self._gathers, **options)
            return
        self._compile.backend = functools.partial(backend, options=options)
        for name, linear in settings.select(model, nn.Linear).items():
            if not name.startswith(f"{BLOCKS}."):
                convert(linear, **options)

    def post_optimizer_hook(self, model: nn.Module | list[nn.Module]) -> None:
        """Only after a step is it known what the back end has taken."""
        if self._has_reported:
            return
        self._has_reported = True
        for part in [model] if isinstance(model, nn.Module) else model:
            logger.info(f"fp8c: {report(part)}")


register_model_converter(Converter, "fp8c")
