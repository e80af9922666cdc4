"""Runs the fp8c command as a user would."""

import ctypes
import functools
import os
import pathlib
import re
import subprocess

import numpy as np
import pytest
import tensors

ROOT = pathlib.Path(__file__).parents[2]
PLAIN = pathlib.Path(os.environ.get("FP8C", ROOT / "build/fp8c"))
SANITIZED = ROOT / "build/sanitized/fp8c"
SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all"
RUN_UNDER = []  # What --sanitizer puts before each program that uses the GPU.
# initcheck does not see cuBLASLt's stores on sm_90. A stand-in refuses each GEMM, so that fp8c's own kernel runs it.
REFUSES_GEMMS = "FAILS=cublasLtMatmulAlgoGetHeuristic"
GPU = pytest.param("gpu", marks=pytest.mark.gpu)
TARGETS = ["cpu", GPU]


@functools.cache
def gpu_architecture():
    """Such as 90, or 0."""
    try:
        query = subprocess.run(["nvidia-smi", "--query-gpu=compute_cap", "--format=csv,noheader"], capture_output=True)
        return round(10 * float(query.stdout.split()[0]))
    except (OSError, ValueError, IndexError):
        return 0


def has_gpu():
    return gpu_architecture() >= 89


def gpu_target():
    """Naming it spares the compiler a start of the driver."""
    return f"--target=sm_{max(each for each in (89, 90, 100, 120) if each <= gpu_architecture())}"


def build_fake_gpu(library):
    subprocess.run(["cc", "-shared", "-fPIC", ROOT / "tests/support/fake_gpu.c", "-ldl", "-o", library], check=True)


def attempt(*words, program=(PLAIN,), env=None, **options):
    # A sanitizer's report must not look like an ordinary refusal.
    env = os.environ | {"ASAN_OPTIONS": "exitcode=99", "UBSAN_OPTIONS": "exitcode=99"} | (env or {})
    return subprocess.run([*program, *words], capture_output=True, text=True, errors="replace", env=env, **options)


def fp8c(*words, **options):
    done = attempt(*words, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done


@functools.cache
def optional_passes():
    return [line.split()[0] for line in fp8c("--list-passes").stdout.splitlines() if "always on" not in line]


class Model:
    """A model on a target: "eval", "rewritten" (eval after passes), "cpu", "sanitized" (cpu under ASan) or "gpu"."""

    def __init__(self, source, target, folder, flags=()):
        self.folder = folder
        library = folder / f"{target}.so"
        self.program = {"sanitized": [SANITIZED], "gpu": [*RUN_UNDER, PLAIN]}.get(target, [PLAIN])
        self.command = ["eval", source, *flags] if target == "eval" else ["run", library]
        if target == "rewritten":
            self.command = ["eval", folder / "rewritten.ir"]
            fp8c(source, *flags, "--target=cpu", "--emit=ir", "-o", self.command[1])
        elif target == "sanitized":
            env = {"CC": f"cc {SANITIZE}", "CXX": f"c++ {SANITIZE}"}
            fp8c(source, *flags, "--target=cpu", "-o", library, program=self.program, env=env)
        elif target != "eval":
            fp8c(source, "--target=cpu" if target == "cpu" else gpu_target(), *flags, "-o", library)

    def __call__(self, inputs, *flags):
        if isinstance(inputs, dict):
            inputs = tensors.save(self.folder / "in.safetensors", inputs)
        output = self.folder / "out.safetensors"
        done = fp8c(*self.command, inputs, *flags, "-o", output, program=self.program)
        assert "refused" not in done.stderr or REFUSES_GEMMS in RUN_UNDER, "a GEMM fell back to the slow kernel"
        return tensors.load(output)


class Sizes:
    """Gives a model's workspace, saved and prepared bytes for some dimensions."""

    OFFSET_IN_DESCRIPTOR = 80

    def __init__(self, source, library, *flags):
        fp8c(source, *flags, "-o", library)
        describe = ctypes.CDLL(library).fp8c_describe
        describe.restype = ctypes.c_void_p
        self.descriptor = describe()
        function = ctypes.CFUNCTYPE(ctypes.c_int, *[ctypes.c_void_p] * 3)
        self.sizes = function.from_address(self.descriptor + self.OFFSET_IN_DESCRIPTOR)

    def __call__(self, *dimensions):
        sizes = (ctypes.c_size_t * 4)(32)
        assert self.sizes(self.descriptor, (ctypes.c_int64 * len(dimensions))(*dimensions), sizes) == 0
        return sizes[1:]


def random_inputs(source_text, dimensions, seed=0):
    """Normal values for the inputs of the text's one graph."""
    generator = np.random.default_rng(seed)
    inputs = {}
    for name, dtype, shape in re.findall(r"([\w.]+): (\w+)\[(.*?)\]", re.sub("#.*", "", source_text)):
        inputs[name] = tensors.Tensor.near(dtype, generator.normal(size=eval(f"[{shape}]", dict(dimensions))))
    return inputs


def output_gradients(outputs, seed=0):
    generator = np.random.default_rng([seed, 1])
    return {
        f"{name}.grad": tensors.Tensor.near(output.dtype.lower(), generator.normal(size=output.stored.shape))
        for name, output in outputs.items()
        if output.dtype not in tensors.FP8
    }
