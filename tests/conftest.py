import os

import harness
import pytest
import suites

# The seeds of the random graphs in each suite.
RANDOM_GRAPHS = {"quick": "0:60", "long": "0:200", "gpu": "0:60", "gpu-short": "0:16"}


def pytest_addoption(parser):
    parser.addoption("--suite", choices=suites.NAMES, default="quick", help="the tests to run; see docs/testing.md")
    parser.addoption("--rewrite-golden", action="store_true", help="accept the golden tests' present output")
    parser.addoption("--random-graphs", help="the seeds of the random graphs, as FIRST:END")
    tools = "memcheck", "racecheck", "initcheck"
    parser.addoption("--sanitizer", choices=tools, help="run the fp8c command under this tool of compute-sanitizer")


def pytest_configure(config):
    """PyTorch reads its settings when it is imported, which is before any fixture runs."""
    if "PYTEST_XDIST_WORKER" in os.environ:
        os.environ["OMP_NUM_THREADS"] = "1"  # The workers already fill the cores. They inherit the rest.
        return
    os.environ |= {"CXX": str(harness.CXX), "TEST_CXX": os.environ.get("CXX", "c++")}
    if config.getoption("--suite") == "quick":
        os.environ["TEST_OPTIMISATION"] = "-O0"  # Small models take far longer to optimise than to run.
    # Inductor is not under test, and its vectorised C++ and its pool of processes are slow to start.
    os.environ |= {"TORCHINDUCTOR_VEC_ISA_OK": "0", "TORCHINDUCTOR_COMPILE_THREADS": "1"}


def pytest_ignore_collect(collection_path, config):
    """Importing the other files, and PyTorch with them, would take much of the short suite's time."""
    if config.getoption("--suite") == "gpu-short" and collection_path.match("test_*.py"):
        return "gpu_short" not in collection_path.read_text() or None
    return None


def pytest_generate_tests(metafunc):
    if "graph_seed" in metafunc.fixturenames:
        seeds = metafunc.config.getoption("--random-graphs") or RANDOM_GRAPHS[metafunc.config.getoption("--suite")]
        metafunc.parametrize("graph_seed", range(*map(int, seeds.split(":"))))


def pytest_collection_modifyitems(config, items):
    suite = config.getoption("--suite")
    config.hook.pytest_deselected(items=[item for item in items if not suites.includes(suite, item)])
    items[:] = [item for item in items if suites.includes(suite, item)]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not harness.has_gpu():
        pytest.skip("no GPU with FP8")
    if item.get_closest_marker("alone") and "PYTEST_XDIST_WORKER" in os.environ:
        pytest.skip("needs the GPU to itself: run `pytest -m alone`")


@pytest.fixture(scope="session")
def run_folder(tmp_path_factory):
    """One folder for all of a run's workers. Caches lie here, so a run never sees an earlier one's, or the user's."""
    folder = tmp_path_factory.getbasetemp()
    return folder.parent if "PYTEST_XDIST_WORKER" in os.environ else folder


@pytest.fixture(autouse=True, scope="session")
def caches(run_folder):
    for variable in "FP8C_CACHE", "FP8C_TEST_BUILDS", "CCACHE_DIR", "TORCHINDUCTOR_CACHE_DIR":
        (run_folder / variable.lower()).mkdir(exist_ok=True)
        os.environ[variable] = str(run_folder / variable.lower())


@pytest.fixture(autouse=True)
def optimiser(request, monkeypatch):
    if request.node.get_closest_marker("optimised") or request.node.get_closest_marker("gpu"):
        monkeypatch.delenv("TEST_OPTIMISATION", raising=False)


@pytest.fixture(autouse=True, scope="session")
def sanitizer(request, tmp_path_factory):
    tool = request.config.getoption("--sanitizer")
    if tool == "initcheck":
        folder = tmp_path_factory.mktemp("cublas")
        harness.build_fake_gpu(folder / "libcublasLt.so.13")
        libraries = f"LD_LIBRARY_PATH={folder}:{os.environ.get('LD_LIBRARY_PATH', '')}"
        harness.RUN_UNDER += ["env", libraries, harness.REFUSES_GEMMS, "STATUS=15"]
    if tool:
        harness.RUN_UNDER += ["compute-sanitizer", f"--tool={tool}", "--error-exitcode=99", "--print-limit=3"]
