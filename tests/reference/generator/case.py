"""A reference case, and how it is stored. ../README.md gives the format."""

import json
from dataclasses import dataclass, field

from safetensors.torch import save_file

EXACT = {"same": 1.0}
# A sum or an exp may differ in its last bit, which now and then moves an FP8 value to its neighbour.
NEARLY_EXACT = {"same": 0.998}
# FP8 itself is 30 dB from bf16, so any other choice of scales or types falls short of this.
SAME_QUANTISATION = {"db": 45}
F32_ROUNDING = {"db": 90}
NOT_FINITE = {"nonfinite": True}


@dataclass
class Case:
    name: str
    source: str
    flags: list = field(default_factory=list)
    calls: list = field(default_factory=list)

    def call(self, inputs, wanted, rule, **other_rules):
        """Each tensor in `wanted` must meet `rule`, unless `other_rules` has one of its name."""
        self.calls.append((inputs, wanted, dict.fromkeys(wanted, rule) | other_rules))
        return self

    def write(self, group):
        folder = group / self.name
        folder.mkdir(parents=True)
        (folder / "model.ir").write_text(self.source)
        specification = {"flags": self.flags, "calls": [rules for *_, rules in self.calls]}
        (folder / "case.json").write_text(json.dumps(specification) + "\n")
        for number, (inputs, wanted, _) in enumerate(self.calls):
            for kind, tensors in ("in", inputs), ("want", wanted):
                dense = {name: tensor.detach().contiguous().clone() for name, tensor in tensors.items()}
                save_file(dense, folder / f"{kind}{number}.safetensors")
