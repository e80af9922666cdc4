"""What a user can choose in any release of torchtitan."""

import dataclasses
import warnings

from torch import Tensor, nn

from fp8c.recipes import Choices
from fp8c.roles import FILTERED


@dataclasses.dataclass
class Settings:
    """torchtitan's --help prints the text below each field."""

    recipe: str = "rowwise"
    """How tensors are scaled: rowwise, rowwise_with_gw_hp, tensorwise, blockwise or delayed"""

    filter_fqns: list[str] = dataclasses.field(default_factory=list)
    """A module stays wide if its full name contains one of these. Routers always do"""

    recompute: str = "all"
    """What backward computes again rather than keeps"""

    flags: list[str] = dataclasses.field(default_factory=list)
    """Further options of the fp8c command"""

    def choices(self) -> Choices:
        if isinstance(self.filter_fqns, str):
            raise TypeError("filter_fqns must be a list of strings")
        return Choices(self.recipe, self.recompute, self.flags)

    def takes(self, name: str, _weight: Tensor | None = None) -> bool:
        return not any(part in name for part in self.filter_fqns)

    def select(self, model: nn.Module, kind: type[nn.Module]) -> dict[str, nn.Module]:
        """The modules of this kind that the filter takes. The others get the reason, for the report."""
        found = {name: module for name, module in model.named_modules() if isinstance(module, kind)}
        for name in found:
            if not self.takes(name):
                vars(found[name])["fp8c_left"] = FILTERED
        return {name: module for name, module in found.items() if self.takes(name)}

    def warn_of_idle_filters(self, model: nn.Module) -> None:
        for part in self.filter_fqns:
            if not any(part in name for name, _ in model.named_modules()):
                warnings.warn(f"fp8c's filter_fqns has {part!r}, which is in no module's name", stacklevel=2)
