"""FP8 layers for PyTorch. The names below are the whole public interface; the manual explains them."""

import torch

from fp8c import exported  # noqa: F401  (It registers an operator.)
from fp8c.backend import backend as _backend
from fp8c.command import CompileError
from fp8c.comparison import Comparison, compare
from fp8c.conversion import Linear, convert, revert
from fp8c.functional import linear
from fp8c.keeping import keep_casts
from fp8c.layer import Layer, compile, load
from fp8c.readings import Stats, check_finite, stats
from fp8c.reporting import Report, report
from fp8c.serving import neighbours  # noqa: F401  (It acts once a module is frozen.)
from fp8c.serving.freezing import freeze
from fp8c.serving.pretrained import from_pretrained
from fp8c.stored_state import load_state_dict, state_dict

__all__ = [
    "Comparison",
    "CompileError",
    "Layer",
    "Linear",
    "Report",
    "Stats",
    "check_finite",
    "compare",
    "compile",
    "convert",
    "freeze",
    "from_pretrained",
    "keep_casts",
    "linear",
    "load",
    "load_state_dict",
    "report",
    "revert",
    "state_dict",
    "stats",
]

# An installed package is found by its entry point, even before it is imported.
if "fp8c" not in torch.compiler.list_backends(exclude_tags=()):
    torch._dynamo.register_backend(_backend, "fp8c")
