"""Makes every reference case from PyTorch and torchao. usage: python tests/reference/generator FOLDER"""

import os
import pathlib
import shutil
import sys

# PyTorch's kernels, and so the last bits of its sums, would otherwise depend on the processor.
os.environ |= {"ATEN_CPU_CAPABILITY": "default", "MKL_CBWR": "COMPATIBLE", "OMP_NUM_THREADS": "1"}

import casts
import experts
import gemms
import serving
import torch
import training
import wide_ops


def main(folder):
    torch.backends.mkldnn.enabled = False
    groups = {
        "core": [*casts.cases(), *gemms.cases(), wide_ops.general_ops()],
        "train": [*training.cases(), wide_ops.wide_gradients()],
        "infer": serving.cases(),
        "experts": experts.cases(),
    }
    for group, cases in groups.items():
        shutil.rmtree(folder / group, ignore_errors=True)
        for case in cases:
            case.write(folder / group)


if __name__ == "__main__":
    main(pathlib.Path(sys.argv[1]))
