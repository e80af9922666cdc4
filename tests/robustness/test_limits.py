"""Input past each limit is refused, and large input below them is taken, under a cap on memory and CPU time."""

import resource

import pytest
import tensors
from harness import attempt

MANY = 50_000


def capped(folder, *words, gigabytes=1):
    def cap():
        resource.setrlimit(resource.RLIMIT_DATA, (gigabytes << 30,) * 2)
        resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

    return attempt(*words, cwd=folder, preexec_fn=cap)


def graph(expression, inputs="x: f32[M, 2]"):
    return f"graph g({inputs}) {{\n y = {expression}\n return y\n}}\n"


def each(pattern, count=MANY, joint=""):
    return joint.join(pattern.format(i, i + 1) for i in range(count))


PAST = {
    "larger than the limit of 64 MiB": lambda: graph("x").ljust((64 << 20) + 1),
    "at most 1024 bytes": lambda: graph("x" * 1025),
    "brackets are nested more than 1000": lambda: graph("(" * 10**6),
    "expressions are nested more than 1000": lambda: graph("-" * 10**6 + "x"),
    "calls are nested more than 1000": lambda: each("func f{}(v) = f{}(v)\n", 1001) + graph("f0(x)"),
    "more than 4000000 steps": lambda: each("func f{0}(v) = f{1}(f{1}(v))\n", 40)
    + "func f40(v) = v\n"
    + graph("f0(x)"),
    "more than 4000000 nodes": lambda: (
        each("func f{0}(v) = f{1}(f{1}(v))\n", 40) + f"func f40(v) = v{' + v' * 1000}\n" + graph("f0(x)")
    ),
    "2^31 - 1 an axis": lambda: graph("x", "x: f32[2147483648]"),
    "2^52 elements": lambda: graph("x", f"x: f32[{'2147483647, ' * 6}]"),
}
BELOW = {
    "source": lambda: graph("x").ljust(64 << 20),
    "name": lambda: graph("x" * 1024, f"{'x' * 1024}: f32[2]"),
    "calls": lambda: each("func f{}(v) = f{}(v)\n", 999) + "func f999(v) = v\n" + graph("f0(x)"),
    "dimension": lambda: graph("x * 2", "x: f32[2147483647, 64]"),
    "chain": lambda: graph("x" + each(" + {} * x", MANY // 5)),
    "inputs": lambda: graph("a0", each("a{}: f32[2]", joint=", ")),
    "parameters": lambda: f"func f({each('p{}', joint=',')}) = p0\n" + graph(f"f({each('p{} = x', joint=',')})"),
    "rules": lambda: each("rule r{0}: x / {0} => x\n") + graph("x * 2"),
}


@pytest.mark.long(unless=lambda cause: "4000000" not in cause)
@pytest.mark.parametrize("cause", PAST)
def test_past_a_limit(cause, tmp_path):
    (tmp_path / "model.ir").write_text(PAST[cause]())
    done = capped(tmp_path, "model.ir", "--emit=plan", gigabytes=3 if "4000000" in cause else 1)
    assert done.returncode == 1 and cause in done.stderr and "model.ir" in done.stderr, done.stderr[:300]


@pytest.mark.parametrize("name", BELOW)
def test_below_a_limit(name, tmp_path):
    (tmp_path / "model.ir").write_text(BELOW[name]())
    done = capped(tmp_path, "model.ir", "--target=sm_90", "--remarks", "--emit=plan")
    assert done.returncode == 0 and done.stdout.startswith("kernel"), done.stderr[:300]


def test_safetensors_headers(tmp_path):
    (tmp_path / "model.ir").write_text(graph("x * 2"))
    entries = each('"t{}":{{"dtype":"I8","shape":[0],"data_offsets":[0,0]}},')
    header = ("{" + entries + '"x":{"dtype":"F32","shape":[1,2],"data_offsets":[0,8]}}').encode()
    for length, status in (100_000_000, 0), (100_000_001, 1):
        (tmp_path / "in").write_bytes(tensors.pack(header.ljust(length), bytes(8)))
        done = capped(tmp_path, "eval", "model.ir", "in", "-o", "out")
        assert done.returncode == status and ("limit of 100 MB" in done.stderr) == status


def test_open_dimensions_that_overflow_together(tmp_path):
    (tmp_path / "model.ir").write_text(graph("x * 2", "x: f32[A, B, C, 2]"))
    assert capped(tmp_path, "model.ir", "--target=cpu", "-o", "model.so").returncode == 0
    done = capped(tmp_path, "bench", "model.so", *(f"-D{name}=2147483647" for name in "ABC"))
    assert done.returncode == 1 and "more than 2^48 bytes" in done.stderr
