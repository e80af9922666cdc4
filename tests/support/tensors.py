"""safetensors files as NumPy arrays, with no help from the code under test."""

import json
import math
from dataclasses import dataclass

import numpy as np

STORAGE = {"F32": "<f4", "F16": "<f2", "BF16": "<u2", "I32": "<i4", "I64": "<i8"}
NAMES = {"f32": "F32", "f16": "F16", "bf16": "BF16"} | {
    name: f"F8_{name.upper()}" for name in ("e4m3", "e5m2", "e4m3fnuz", "e5m2fnuz")
}
NAMES |= {"i32": "I32", "e8m0": "F8_E8M0"}


def fp8_values(mantissa_bits, bias, nans, infinities=()):
    codes = np.arange(256)
    exponent, mantissa = (codes & 127) >> mantissa_bits, codes % (1 << mantissa_bits)
    values = (mantissa / (1 << mantissa_bits) + (exponent > 0)) * 2.0 ** (np.maximum(exponent, 1) - bias)
    values[list(infinities)] = math.inf
    values[list(nans)] = math.nan
    return np.where(codes > 127, -values, values)


FP8 = {
    "F8_E4M3": fp8_values(3, 7, [0x7F, 0xFF]),
    "F8_E5M2": fp8_values(2, 15, [0x7D, 0x7E, 0x7F, 0xFD, 0xFE, 0xFF], [0x7C, 0xFC]),
    "F8_E4M3FNUZ": fp8_values(3, 8, [0x80]),
    "F8_E5M2FNUZ": fp8_values(2, 16, [0x80]),
    "F8_E8M0": np.append(2.0 ** np.arange(-127, 128), math.nan),
}


@dataclass
class Tensor:
    dtype: str
    stored: np.ndarray

    @staticmethod
    def near(dtype, values):
        """A tensor of the IR type `dtype` whose elements are close to `values`."""
        dtype, values = NAMES[dtype], np.asarray(values, np.float32)
        if dtype in FP8:
            return Tensor(dtype, np.asarray(np.nanargmin(abs(values[..., None] - FP8[dtype]), axis=-1), np.uint8))
        return Tensor(dtype, np.asarray(values.view("<u4") >> 16 if dtype == "BF16" else values, STORAGE[dtype]))

    @staticmethod
    def rounded(dtype, values):
        """To nearest even. For bf16, `near` only cuts bits off."""
        bits = np.asarray(values, np.float32).view(np.uint32)
        return Tensor.near(dtype, (bits + 0x7FFF + (bits >> 16 & 1)).view(np.float32) if dtype == "bf16" else values)

    @property
    def values(self):
        if self.dtype in FP8:
            return FP8[self.dtype][self.stored]
        wide = np.asarray(self.stored.astype("<u4") << 16).view("<f4") if self.dtype == "BF16" else self.stored
        with np.errstate(invalid="ignore"):
            return np.asarray(wide, np.float64)


def pack(header, data=b""):
    text = header if isinstance(header, bytes) else json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + data


def save(path, tensors):
    header, data = {}, b""
    for name, tensor in tensors.items():
        offsets = [len(data), len(data) + tensor.stored.nbytes]
        header[name] = {"dtype": tensor.dtype, "shape": tensor.stored.shape, "data_offsets": offsets}
        data += tensor.stored.tobytes()
    path.write_bytes(pack(header, data))
    return path


def load(path):
    raw = path.read_bytes()
    start = 8 + int.from_bytes(raw[:8], "little")
    tensors = {}
    for name, entry in json.loads(raw[8:start]).items():
        if name != "__metadata__":
            data = raw[start + entry["data_offsets"][0] : start + entry["data_offsets"][1]]
            stored = np.frombuffer(data, STORAGE.get(entry["dtype"], np.uint8)).reshape(entry["shape"])
            tensors[name] = Tensor(entry["dtype"], stored)
    return tensors


def assert_meets(name, got, want, rule):
    """`rule` is as in reference/README.md."""
    assert (got.dtype, got.stored.shape) == (want.dtype, want.stored.shape), name
    a, b = got.values.ravel(), want.values.ravel()
    wrong = np.flatnonzero(~((np.isnan(a) & np.isnan(b)) | ((a == b) & (np.signbit(a) == np.signbit(b)))))
    if "nonfinite" in rule:
        assert not np.isfinite(a).all(), f"{name} is all finite"
    elif "same" in rule:
        assert len(wrong) <= (1 - rule["same"]) * len(a), (
            f"{name}: {len(wrong)} of {len(a)} differ; [{wrong[0]}] is {a[wrong[0]]}, not {b[wrong[0]]}"
        )
    elif len(wrong):
        noise, signal = np.sum((a[wrong] - b[wrong]) ** 2), np.sum(b[np.isfinite(b)] ** 2)
        assert noise <= signal * 10 ** (-rule["db"] / 10), f"{name}: {10 * np.log10(signal / noise):.1f} dB"
