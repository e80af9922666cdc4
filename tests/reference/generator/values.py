"""Random tensors. Each case seeds its own, so that a new case changes no other."""

import zlib

import numpy as np
import torch


class Values:
    def __init__(self, case):
        self.generator = np.random.default_rng(zlib.crc32(case.name.encode()))

    def normal(self, *shape, dtype=torch.bfloat16, size=1.0, mean=0.0):
        return torch.tensor(self.generator.normal(mean, size, shape)).to(dtype)

    def uniform(self, *shape, low, high):
        return torch.tensor(self.generator.uniform(low, high, shape)).float()

    def uneven(self, *shape, dtype=torch.bfloat16):
        """Each row and column has a size of its own, so a scale along the wrong axis gives other values."""
        rows = 10 ** self.uniform(*shape[:-1], 1, low=-1.5, high=0)
        columns = 10 ** self.uniform(shape[-1], low=-1, high=0)
        return (self.normal(*shape, dtype=torch.float32) * rows * columns).to(dtype)
