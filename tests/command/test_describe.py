"""The two commands that answer programs in JSON."""

import json
import struct

from harness import attempt, fp8c


def test_describe():
    described = json.loads(fp8c("describe").stdout)
    assert described["types"][2] == {"name": "bf16", "torch": "bfloat16", "wide": True}
    assert described["types"][3] == {"name": "e4m3", "torch": "float8_e4m3fn", "wide": False}
    assert {89, 90} <= set(described["targets"])
    assert described["fast_experts"] == [90]
    assert described["recipes"]["rowwise"] == {}
    assert described["recipes"]["delayed"] == {"input_amax": [16], "amax": [16], "grad_amax": [16]}


def test_readings(tmp_path):
    (tmp_path / "g.ir").write_text("graph g(x: f32[M, 4]) {\n a = exp(x)\n b = log(a)\n y = sqrt(b)\n return y\n}")
    fp8c("g.ir", "--check-finite", "--target=cpu", "-o", "g.so", cwd=tmp_path)

    def reading(first_nan=-1, first_infinity=-1):
        return struct.pack("32xqq", ~first_nan, ~first_infinity)

    # For x, a, b and y. Only the first of each kind counts.
    (tmp_path / "readings").write_bytes(reading() + reading(first_infinity=6) + reading(9, 6) + reading(1, 6))
    assert json.loads(fp8c("readings", "g.so", "readings", "-DM=3", cwd=tmp_path).stdout) == [
        {"probe": 1, "what": "infinity", "name": "a", "coordinates": "[1, 2]"},
        {"probe": 2, "what": "NaN", "name": "b", "coordinates": "[2, 1]"},
    ]
    assert "-D M=SIZE" in attempt("readings", "g.so", "readings", cwd=tmp_path).stderr
    (tmp_path / "readings").write_bytes(reading())
    assert (
        "has 48 bytes, but this model's readings have 192"
        in attempt("readings", "g.so", "readings", "-DM=3", cwd=tmp_path).stderr
    )
