"""The trainer of torchtitan 0.2.2, with delayed scaling's histories in its checkpoints. No converter reaches those."""

from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn
from torchtitan import train

from fp8c.stored_state import load_state_dict, state_dict


class Histories:
    """A stateful object, as torch.distributed.checkpoint knows them."""

    def __init__(self, stages: Sequence[nn.Module]) -> None:
        self._stages = nn.ModuleList(stages)

    def state_dict(self) -> dict[str, Any]:
        return state_dict(self._stages, sharded=True)

    def load_state_dict(self, stored: Mapping[str, Any]) -> None:
        load_state_dict(self._stages, stored)


class Trainer(train.Trainer):  # type: ignore[misc]
    def __init__(self, job_config: Any) -> None:
        super().__init__(job_config)
        if job_config.checkpoint.enable:
            self.checkpointer.states["fp8c"] = Histories(self.model_parts)


if __name__ == "__main__":
    train.main(Trainer)
