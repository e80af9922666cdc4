"""Runs the fp8c command as a user would."""

import ctypes
import functools
import json
import os
import pathlib
import re
import subprocess

import builds
import numpy as np
import pytest
import tensors

ROOT = pathlib.Path(__file__).parents[2]
PLAIN = pathlib.Path(os.environ.get("FP8C", ROOT / "build/fp8c"))
SANITIZED = ROOT / "build/sanitized/fp8c"
SANITIZE = "-fsanitize=address,undefined -fno-sanitize-recover=all"
CXX = ROOT / "tests/support/compiler.sh"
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


def is_hurried():
    """Whether this test's compilers skip their optimisers. conftest.py decides."""
    return "TEST_OPTIMISATION" in os.environ


def has_gpu():
    return gpu_architecture() >= 89


def gpu_target():
    """Naming it spares the compiler a start of the driver."""
    return f"--target=sm_{max(each for each in described()['targets'] if each <= gpu_architecture())}"


def build_fake_gpu(library):
    subprocess.run(["cc", "-shared", "-fPIC", ROOT / "tests/support/fake_gpu.c", "-ldl", "-o", library], check=True)


def attempt(*words, program=(PLAIN,), env=None, **options):
    # A sanitizer's report must not look like an ordinary refusal. GCC's, up to 13, guesses where a loaded library's
    # thread-local data lies, and the leak check crashes when that guess is wrong.
    sanitizers = {"ASAN_OPTIONS": "exitcode=99:intercept_tls_get_addr=0", "UBSAN_OPTIONS": "exitcode=99"}
    env = os.environ | sanitizers | (env or {})
    return subprocess.run([*program, *words], capture_output=True, text=True, errors="replace", env=env, **options)


class CommandFailed(AssertionError):
    """As against a wrong result."""


def fp8c(*words, **options):
    done = attempt(*words, **options)
    if done.returncode:
        raise CommandFailed(done.stdout + done.stderr)
    return done


@functools.cache
def optional_passes():
    return [line.split()[0] for line in fp8c("--list-passes").stdout.splitlines() if "always on" not in line]


@functools.cache
def described():
    """The compiler's types, targets and recipes."""
    return json.loads(fp8c("describe").stdout)


def target_flag(target):
    return gpu_target() if target == "gpu" else f"--target={'cpu' if target == 'sanitized' else target}"


def code_digest(source, *flags):
    """Equal for builds whose host code and kernels are equal."""
    return builds.digest(*(fp8c(source, *flags, f"--emit={stage}").stdout for stage in ("c", "cuda")))


def plans_differ_on_sm_89(source, *flags):
    """That GPU's cuBLASLt has no row or block scales, so some GEMMs are lowered in another way."""
    plans = {fp8c(source, *flags, f"--target={target}", "--emit=plan").stdout for target in ("cpu", "cpu:sm_89")}
    return len(plans) == 2


def build(source, target, library, flags=()):
    flags, options = [target_flag(target), *flags], {}
    if target == "sanitized":
        options = {"program": [SANITIZED], "env": {"CC": f"cc {SANITIZE}", "CXX": f"{os.environ['CXX']} {SANITIZE}"}}
    compilers = os.environ["CXX"], os.environ.get("TEST_OPTIMISATION", "")
    key = builds.digest(code_digest(source, *flags), target, library.name, *compilers)
    builds.build_once(key, library, lambda: fp8c(source, *flags, "-o", library, **options))


class Model:
    """A model on a target, which the command runs.

    The targets are "eval", "rewritten" (eval after the passes), "cpu", "cpu:sm_89", "sanitized" (cpu under ASan and
    UBSan) and "gpu".
    """

    def __init__(self, source, target, folder, flags=()):
        self.folder, self.state = folder, {}
        library = folder / f"{target.replace(':', '_')}.so"
        self.program = {"sanitized": [SANITIZED], "gpu": [*RUN_UNDER, PLAIN]}.get(target, [PLAIN])
        self.command = ["eval", source, *flags] if target == "eval" else ["run", library]
        if target == "rewritten":
            self.command = ["eval", folder / "rewritten.ir"]
            fp8c(source, "--target=cpu", *flags, "--emit=ir", "-o", self.command[1])
        elif target != "eval":
            build(source, target, library, flags)

    def __call__(self, inputs, *flags):
        if isinstance(inputs, dict):
            inputs = tensors.save(self.folder / "in.safetensors", inputs)
        output = self.folder / "out.safetensors"
        done = fp8c(*self.command, inputs, *flags, "-o", output, program=self.program)
        assert "refused" not in done.stderr or REFUSES_GEMMS in RUN_UNDER, "a GEMM fell back to the slow kernel"
        return tensors.load(output)

    def step(self, inputs, *flags):
        """A call that starts from the last step's state. Gives the outputs, and the new state."""
        file = self.folder / "step.state"
        file.unlink(missing_ok=True)  # State then starts from the inputs of its names.
        outputs = self(inputs | self.state, *flags, "--state", file)
        self.state = tensors.load(file)
        return outputs | self.state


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

    def fields(self, count, dimensions):
        sizes = (ctypes.c_size_t * count)(8 * count)
        assert self.sizes(self.descriptor, (ctypes.c_int64 * len(dimensions))(*dimensions), sizes) == 0
        return sizes[1:]

    def __call__(self, *dimensions):
        return self.fields(4, dimensions)

    def workspaces(self, *dimensions):
        """Forward's and backward's."""
        return self.fields(6, dimensions)[3:]


def random_indices(generator, name, shape, dimensions):
    """Ends of up to M rows, of which some fall or overshoot; or uneven ids from -1 to 5, none of which is 2."""
    if "ends" not in name:
        return generator.choice([-1, 0, 1, 3, 4, 5], shape, p=[0.05, 0.55, 0.2, 0.1, 0.05, 0.05])
    ends = np.sort(generator.integers(0, dimensions["M"] * 1.1 + 2, shape))
    return np.where(generator.random(shape) < 0.2, -ends, ends)


def random_inputs(source_text, dimensions, seed=0):
    """Normal values for the float inputs of the text's one graph."""
    generator = np.random.default_rng(seed)
    inputs = {}
    for name, dtype, shape in re.findall(r"([\w.]+): (\w+)\[(.*?)\]", re.sub("#.*", "", source_text)):
        sizes = eval(f"[{shape}]", dict(dimensions))
        values = random_indices(generator, name, sizes, dimensions) if dtype == "i32" else generator.normal(size=sizes)
        inputs[name] = tensors.Tensor.near(dtype, values)
    return inputs


def output_gradients(outputs, seed=0):
    generator = np.random.default_rng([seed, 1])
    return {
        f"{name}.grad": tensors.Tensor.near(output.dtype.lower(), generator.normal(size=output.stored.shape))
        for name, output in outputs.items()
        if output.dtype not in (*tensors.FP8, "I32")
    }
