"""Hugging Face's Conv1D, which is a linear layer with its weight transposed."""

from transformers.pytorch_utils import Conv1D as Original

from fp8c.converted import ConvertedLinear

__all__ = ["Conv1D", "Original"]


class Conv1D(ConvertedLinear, Original):
    _transposed = True

    def __repr__(self) -> str:
        return f"Conv1D(nf={self.nf}, nx={self.nx}, recipe={self.fp8c_recipe})"
