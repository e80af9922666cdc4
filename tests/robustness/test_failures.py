"""When the machine fails: the driver, cuBLASLt, the cache, memory and the disk. Nothing may be lost."""

import resource
import subprocess

import pytest
import tensors
from harness import PLAIN, attempt, build_fake_gpu, fp8c, random_inputs

# One GEMM is generated, and the other is cuBLASLt's.
SOURCE = """graph g(x: bf16[M, 32], w: bf16[16, 32], v: bf16[16, 16]) {
  y = matmul(relu(linear(x, w, recipe = delayed)), v)
  return y
}"""
NOT_SUPPORTED, EXECUTION_FAILED = 15, 13


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    folder = tmp_path_factory.mktemp("fake_gpu")
    build_fake_gpu(folder / "libcuda.so.1")
    (folder / "libcublasLt.so.13").symlink_to("libcuda.so.1")
    (folder / "g.ir").write_text(SOURCE)
    tensors.save(folder / "in", random_inputs(SOURCE, {"M": 5}))
    fp8c("g.ir", "--target=sm_90", "-o", "g.so", cwd=folder)
    return folder


def on_fake_gpu(stage, folder, fails="", status=1, architecture=90, cuda=13010, words=None):
    env = {"LD_LIBRARY_PATH": stage, "FAILS": fails, "STATUS": status, "ARCHITECTURE": architecture, "CUDA": cuda}
    env = {name: str(value) for name, value in env.items()} | {"FP8C_CACHE": str(folder / "cache")}
    words = words or ("run", stage / "g.so", stage / "in", "-o", "out", "--state=state")
    done = attempt(*words, env=env, cwd=folder)
    assert "leaked" not in done.stderr
    return done


@pytest.mark.parametrize(
    "function",
    """cuDevicePrimaryCtxRetain cuCtxPushCurrent cuModuleLoadData cuModuleGetFunction cuMemAlloc cuMemcpyHtoD
    cuLaunchKernelEx cuCtxSynchronize cuMemcpyDtoH cublasLtCreate cublasLtMatmulDescCreate cublasLtMatrixLayoutCreate
    cublasLtMatmulPreferenceCreate cublasLtMatmulAlgoGetHeuristic cublasLtMatmul
    cuFuncSetAttribute cuTensorMapEncodeTiled""".split(),  # noqa: SIM905
)
def test_a_failing_library_call_is_reported(function, stage, tmp_path):
    (tmp_path / "out").write_text("earlier")
    done = on_fake_gpu(stage, tmp_path, function, EXECUTION_FAILED)
    assert done.returncode == 1 and "failed: it broke" in done.stderr
    assert [(path.name, path.read_text()) for path in tmp_path.iterdir()] == [("out", "earlier")]


@pytest.mark.parametrize("function", ["cublasLtMatmulAlgoGetHeuristic", "cublasLtMatmul"])
def test_a_refused_gemm_takes_the_slow_kernel_and_says_so(function, stage, tmp_path):
    assert "refused" not in on_fake_gpu(stage, tmp_path).stderr
    done = on_fake_gpu(stage, tmp_path, function, NOT_SUPPORTED)
    assert done.returncode == 0 and "refused 1 of the GEMMs" in done.stderr


@pytest.mark.long(unless=lambda architecture: architecture == 89)
@pytest.mark.parametrize("architecture", [89, 100, 120])
def test_other_gpus_take_a_generated_gemms_products_from_the_library(architecture, stage, tmp_path):
    assert on_fake_gpu(stage, tmp_path, "cuTensorMapEncodeTiled", architecture=architecture).returncode == 0
    refusing = on_fake_gpu(stage, tmp_path, "cublasLtMatmul", NOT_SUPPORTED, architecture=architecture)
    assert "refused 2 of the GEMMs" in refusing.stderr


def test_gpus_that_will_not_do(stage, tmp_path):
    assert "is sm_80, and FP8 needs sm_89" in on_fake_gpu(stage, tmp_path, architecture=80).stderr
    assert "is for CUDA 12.8, and fp8c needs CUDA 13" in on_fake_gpu(stage, tmp_path, cuda=12080).stderr
    assert "cannot start: it broke" in on_fake_gpu(stage, tmp_path, "cuInit").stderr
    assert "A fake GPU (sm_90), with a driver for CUDA 13.1" in on_fake_gpu(stage, tmp_path, words=["doctor"]).stdout


def test_a_corrupt_or_unusable_cache_means_compiling_again(stage, tmp_path):
    assert on_fake_gpu(stage, tmp_path, architecture=89).returncode == 0
    entries = {path: path.read_bytes() for path in (tmp_path / "cache").iterdir()}
    for number, (path, data) in enumerate(entries.items()):
        path.write_bytes(data[:-100] + bytes(100 * (number % 2)))
    assert on_fake_gpu(stage, tmp_path, architecture=89).returncode == 0
    assert len(entries) > 1 and all(path.read_bytes() == data for path, data in entries.items())
    (tmp_path / "other").mkdir()
    (tmp_path / "other/cache").write_text("not a folder")
    assert on_fake_gpu(stage, tmp_path / "other", architecture=89).returncode == 0


def test_running_out_of_memory(stage, tmp_path):
    inputs = tensors.save(tmp_path / "in", random_inputs(SOURCE, {"M": 20_000}))
    statuses = []
    for megabytes in 2, 3, 4, 6, 8, 12, 16, 64:
        (tmp_path / "out").write_text("earlier")
        limit = (megabytes << 20,) * 2
        words = "eval", stage / "g.ir", inputs, "-o", tmp_path / "out"
        done = attempt(*words, preexec_fn=lambda limit=limit: resource.setrlimit(resource.RLIMIT_DATA, limit))
        statuses.append(done.returncode)
        assert not done.returncode or ("out of memory" in done.stderr and (tmp_path / "out").read_text() == "earlier")
    assert set(statuses) == {0, 1} and len(list(tmp_path.iterdir())) == 2


def test_a_full_disk_keeps_the_state(stage, tmp_path):
    done = attempt("eval", stage / "g.ir", stage / "in", "-o", "/dev/full", "--state=state", cwd=tmp_path)
    assert done.returncode == 1 and "No space left" in done.stderr and not any(tmp_path.iterdir())


def test_two_compiles_at_once(stage, tmp_path):
    command = PLAIN, stage / "g.ir", "--target=cpu", "-o", "g.so"
    compiles = [subprocess.Popen(command, cwd=tmp_path) for _ in range(2)]
    assert [each.wait() for each in compiles] == [0, 0]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["g.h", "g.so"]
    fp8c("run", "g.so", stage / "in", "-o", "out", cwd=tmp_path)
