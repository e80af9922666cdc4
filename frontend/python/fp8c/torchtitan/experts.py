"""The experts of torchtitan 0.2.2, converted."""

import torch
from torch import Tensor
from torchtitan.models.moe.moe import GroupedExperts

from fp8c.local_experts import LocalExperts
from fp8c.stacks import run_stacks
from fp8c.weights import local_part

_SWIGLU = (("bf16", "func activation(gate, up) {\n  return silu(gate) * up\n}\n"),)


class Experts(LocalExperts, GroupedExperts):  # type: ignore[misc]
    """Under expert parallelism, torchtitan's hooks make the all-to-alls around this forward."""

    fp8c_original = GroupedExperts

    def _stack_names(self) -> tuple[str, ...]:
        return "w1", "w3", "w2"

    def forward(self, x: Tensor, num_tokens_per_expert: Tensor) -> Tensor:
        stacks = {name: local_part(getattr(self, name)) for name in self._stack_names()}
        if num_tokens_per_expert.shape != stacks["w1"].shape[:1]:
            raise ValueError(
                f"num_tokens_per_expert must be [{len(stacks['w1'])}], one for each of this rank's experts, "
                f"not {list(num_tokens_per_expert.shape)}"
            )
        route = {"ends": num_tokens_per_expert.cumsum(0, dtype=torch.int32)}
        with torch.autocast(x.device.type, torch.bfloat16):  # Its own experts compute in bf16, whatever the model does.
            y = run_stacks(self._fp8c_flags, x, route, stacks, False, _SWIGLU, self._histories(), self._fp8c_origin)
        return y.to(x.dtype)
