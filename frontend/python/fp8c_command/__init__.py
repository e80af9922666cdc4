"""Finds and starts the compiler. It stands apart from the fp8c package, so that the command need not import PyTorch."""

import os
import pathlib
import sys


def executable() -> pathlib.Path:
    """The environment's FP8C, else the wheel's own, else the build of the checkout that holds this file."""
    here = pathlib.Path(__file__).resolve().parent
    bundled = here / "bin/fp8c"
    return pathlib.Path(os.environ.get("FP8C") or (bundled if bundled.exists() else here / "../../../build/fp8c"))


def nvidia_wheels() -> pathlib.Path | None:
    """Where pip has put NVRTC and cuBLASLt."""
    folders = (pathlib.Path(entry, "nvidia/cu13").absolute() for entry in sys.path)
    return next((folder for folder in folders if (folder / "lib/libnvrtc.so.13").exists()), None)


def environment() -> dict[str, str]:
    """CUDA_HOME often names a toolkit of another version, which is of no use."""
    wheels, home = nvidia_wheels(), os.environ.get("CUDA_HOME")
    if not wheels or (home and any(pathlib.Path(home).glob("lib*/libnvrtc.so.13"))):
        return dict(os.environ)
    return os.environ | {"CUDA_HOME": str(wheels)}


def main() -> None:
    try:
        os.execve(executable(), ["fp8c", *sys.argv[1:]], environment())
    except OSError as error:
        sys.exit(f"fp8c: error: cannot run {executable()}: {error.strerror}")
