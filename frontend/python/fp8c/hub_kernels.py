"""transformers may give a module a downloaded kernel as its forward. That computes what the class's forward does."""

from torch import nn


def runs_a_hub_kernel(module: object) -> bool:
    return isinstance(module, nn.Module) and "_kernel_repo" in vars(module)
