"""Reads the scales of a checkpoint's FP8 weights, in any of the forms in which they are published."""

from collections.abc import Sequence
from typing import Any

import safetensors
import torch
from torch import Tensor

from fp8c.serving.formats import Format
from fp8c.serving.scales import by_row, count_blocks


class StoredWeights:
    def __init__(self, files: Sequence[str], format: Format) -> None:
        if not all(str(file).endswith(".safetensors") for file in files):
            raise ValueError(f"fp8c reads only safetensors files, not {files[0]}")
        opened: list[Any] = [safetensors.safe_open(file, "pt") for file in files]
        self._files = {key: file for file in opened for key in file.keys()}  # noqa: SIM118
        self.keys, self._format = list(self._files), format

    def type_of(self, key: str) -> str:
        return str(self._files[key].get_slice(key).get_dtype())

    def shape_of(self, key: str) -> list[int]:
        return list(self._files[key].get_slice(key).get_shape())

    def is_fp8(self, key: str) -> bool:
        return self.type_of(key).startswith(("F8_E4M3", "F8_E5M2"))

    def _first_of(self, *keys: str) -> str | None:
        return next((key for key in keys if key in self._files), None)

    def scale_key(self, key: str) -> str | None:
        module = key.removesuffix(".weight")
        return self._first_of(f"{key}_scale", f"{key}_scale_inv", f"{module}.scale", f"{module}.qscale_weight")

    def input_scale_key(self, key: str) -> str | None:
        start = key.removesuffix("weight") if key.endswith(".weight") else f"{key}_"
        return self._first_of(f"{start}input_scale", f"{start}activation_scale")

    def scale_keys(self, key: str) -> list[str]:
        return [name for name in (self.scale_key(key), self.input_scale_key(key)) if name]

    def _read(self, key: str) -> Tensor:
        stored: Tensor = self._files[key].get_tensor(key)
        scales = (stored.view(torch.float8_e8m0fnu) if stored.dtype == torch.uint8 else stored).float()
        if not scales.isfinite().all():
            raise ValueError(f"{key} holds a NaN or an infinity")
        return scales

    def scales(self, key: str, shape: Sequence[int], is_transposed: bool) -> tuple[Tensor, str]:
        """By row, and their granularity. `shape` is the weight's, as it is stored."""
        *stack, rows, columns = shape
        rows, columns = (columns, rows) if is_transposed else (rows, columns)
        if not (name := self.scale_key(key)):
            if not stack:  # gpt-oss's stacks are stored with none.
                raise ValueError(f"{key} is FP8, but the checkpoint has no {key}_scale")
            return torch.ones(*stack, rows, 1, dtype=torch.float32), "channel"
        stored = self._read(name)
        scales = stored.mT if is_transposed and stored.dim() == len(stack) + 2 else stored
        if self._format.has_blocks and list(scales.shape) == [*stack, count_blocks(rows), count_blocks(columns)]:
            return by_row(scales, rows, "block"), "block"
        if list(scales.shape) in ([*stack, rows, 1], [*stack, rows]):
            return scales.reshape(*stack, rows, 1), "channel"
        if scales.numel() == (stack or [1])[0]:
            return by_row(scales.reshape(*stack, 1, 1), rows, "tensor"), "tensor"
        raise ValueError(f"{name} is {list(stored.shape)}, which does not fit {key}, {list(shape)}")

    def input_scale(self, key: str, matrices: int = 1) -> Tensor | None:
        """One for each matrix."""
        name = self.input_scale_key(key)
        if not name or not self._format.has_static_inputs:
            return None
        scale = self._read(name)
        if scale.numel() not in (1, matrices) or not (scale > 0).all():
            raise ValueError(f"{name} must be one positive value for each matrix")
        return scale.reshape(-1).expand(matrices)
