"""Where a program came from, so that what is said of its IR can name modules and Python lines instead."""

import json
import re
from typing import NamedTuple


class Origin(NamedTuple):
    label: str  # A module's name.
    lines: dict[str, str]  # By the number of an IR line, the module and Python line behind it.
    names: dict[str, str]  # From a name in the IR to the PyTorch model's.

    def encoded(self) -> str:
        """As a string, since an FX graph and an operator's schema can hold one."""
        return json.dumps(self)

    @staticmethod
    def decode(text: str) -> "Origin":
        return Origin(*json.loads(text)) if text else Origin("", {}, {})

    def place(self, file: str, line: int) -> str:
        return self.lines.get(str(line)) or self.label or f"{file}:{line}"

    def renamed(self, text: str) -> str:
        return re.sub(r"(?<![\w.])\w+", lambda word: self.names.get(word[0], word[0]), text)

    def annotated(self, source: str) -> str:
        notes = self.lines | {"1": ", ".join(f"{name} is {meaning}" for name, meaning in self.names.items())}
        numbered = ((line, notes.get(str(number))) for number, line in enumerate(source.splitlines(), 1))
        return "".join(f"{line}  # {note}\n" if note else f"{line}\n" for line, note in numbered)
