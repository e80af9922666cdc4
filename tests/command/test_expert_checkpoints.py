"""Experts in checkpoints: what `fp8c quantize` stores, and how `run` and `eval` stack them."""

import json

import numpy as np
import pytest
import tensors
from harness import SANITIZED, attempt, fp8c
from tensors import Tensor

E, D, H = 11, 40, 128  # Expert 10 sorts before expert 2.
MLP = "layers.0.mlp."
EXPERTS = MLP + "experts."


def noise(*shape, size=0.05):
    return Tensor.near("bf16", size * np.random.default_rng(shape).standard_normal(shape))


def save_model(folder, model_type, weights):
    (folder / "wide").mkdir(exist_ok=True)
    (folder / "wide/config.json").write_text(json.dumps({"model_type": model_type}))
    others = {MLP + "gate.weight": noise(E, D), "layers.0.o_proj.weight": noise(D, D)}
    tensors.save(folder / "wide/model.safetensors", others | {EXPERTS + name: weights[name] for name in weights})


def stacks():
    return {"gate_up_proj": noise(E, 2 * H, D), "down_proj": noise(E, D, H)}


def transposed(weights):
    return {name: Tensor(stack.dtype, stack.stored.transpose(0, 2, 1)) for name, stack in weights.items()}


def one_by_one(names=("gate_proj", "up_proj", "down_proj")):
    gate_up, down = (stack.stored for stack in stacks().values())
    projections = dict(zip(names, (gate_up[:, :H], gate_up[:, H:], down), strict=True))
    return {f"{e}.{name}.weight": Tensor("BF16", projections[name][e]) for e in range(E) for name in names}


def quantize(folder, *flags, output="fp8"):
    notes = fp8c("quantize", "wide", *flags, "-o", output, cwd=folder, program=[SANITIZED]).stderr
    stored = tensors.load(folder / output / "model.safetensors")
    return stored, notes


def in_fp8(stored):
    return {name.removeprefix(EXPERTS) for name in stored if stored[name].dtype == "F8_E4M3" and MLP in name}


def write_graph(folder, **inputs):
    """It returns each input, in f32."""
    declared = ", ".join(f"const {name}: {type_}" for name, type_ in inputs.items())
    body = "".join(f"  y{index} = cast({name}, f32) * 1.0\n" for index, name in enumerate(inputs))
    results = ", ".join(f"y{index}" for index in range(len(inputs)))
    (folder / "read.ir").write_text(f"graph read({declared}) {{\n{body}  return {results}\n}}\n")


def bind(folder, *files, command=("eval", "read.ir"), prefix=EXPERTS):
    fp8c(*command, *files, f"--prefix={prefix}", "-o", "y", cwd=folder, program=[SANITIZED])
    return [tensor.values for _, tensor in sorted(tensors.load(folder / "y").items())]


def refusal(folder, *words):
    done = attempt(*words, "-o", "out", cwd=folder, program=[SANITIZED])
    assert done.returncode == 1, done.stderr
    assert not (folder / "out").exists()
    return done.stderr


@pytest.mark.parametrize("scales", ["channel", "tensor", "block"])
@pytest.mark.parametrize("model_type", ["mixtral", "qwen3_moe", "llama4"])
def test_a_stack_is_stored_as_its_experts_would_be(model_type, scales, tmp_path):
    save_model(tmp_path, model_type, transposed(stacks()) if model_type == "llama4" else stacks())
    got, _ = quantize(tmp_path, f"--scales={scales}")
    experts = one_by_one(("w1", "w3", "w2")) if model_type == "mixtral" else one_by_one()
    save_model(tmp_path, model_type, experts)
    wanted, _ = quantize(tmp_path, f"--scales={scales}", output="wanted")
    assert in_fp8(got) == set(experts)
    assert set(got) == set(wanted)
    for name in wanted:
        tensors.assert_meets(name, got[name], wanted[name], {"same": 1})


@pytest.mark.parametrize("size", [0.001, 500])
def test_experts_without_scales_stay_wide_if_one_is_out_of_range(size, tmp_path):
    weights = transposed(stacks())
    weights["down_proj"].stored[E - 1] = noise(H, D, size=size).stored
    save_model(tmp_path, "gpt_oss", weights)
    stored, notes = quantize(tmp_path)
    assert in_fp8(stored) == {"gate_up_proj"}
    wide = weights["gate_up_proj"].values
    assert stored[EXPERTS + "gate_up_proj"].values == pytest.approx(wide, rel=2**-4, abs=2**-10)
    assert (stored[EXPERTS + "down_proj"].stored == weights["down_proj"].stored).all()
    assert f"experts stay wide ('{EXPERTS}down_proj'): transformers reads no scales" in notes


@pytest.mark.parametrize(
    "model_type, weights, flags, cause",
    [
        ("new_model", stacks(), [], "no format is known"),
        (None, stacks(), [], "give the model's folder"),
        ("mixtral", {"gate_up_proj": noise(E, 3, D)}, [], "no format is known"),
        ("mixtral", {"gate_up_proj": noise(E, 2 * 130, D)}, [], "no multiple of 128"),
        ("mixtral", {"gate_up_proj": noise(E, 2 * 130, D)}, ["--gpu-only"], "cannot join the blocks"),
        ("mixtral", stacks(), ["--exclude=*down_proj"], "all or none"),
        ("qwen3_moe", one_by_one(), ["--exclude=*.experts.*"], "--include or --exclude"),
    ],
)
def test_wide_experts_are_listed_and_explained(model_type, weights, flags, cause, tmp_path):
    save_model(tmp_path, model_type, weights)
    stored, notes = quantize(tmp_path, "--scales=block", *flags)
    assert not in_fp8(stored)
    assert "note: experts stay wide" in notes
    assert cause in notes
    config = json.loads((tmp_path / "fp8/config.json").read_text())["quantization_config"]
    assert MLP + "experts" in config["modules_to_not_convert"]


def test_a_projection_is_quantised_in_all_experts_or_none(tmp_path):
    save_model(tmp_path, "qwen3_moe", one_by_one())
    stored, notes = quantize(tmp_path, "--exclude=*.3.down_proj")
    assert in_fp8(stored) == {name for name in one_by_one() if "down" not in name}
    assert "only some experts" in notes


@pytest.mark.parametrize("pattern, takes_router", [("*", False), ("*mlp*", False), ("*.gate", True)])
def test_only_its_own_name_includes_a_router(pattern, takes_router, tmp_path):
    save_model(tmp_path, "qwen3_moe", stacks())
    fp8c("quantize", "wide", f"--include={pattern},*_proj", "-o", "alone.safetensors", cwd=tmp_path)
    assert (MLP + "gate.weight" in in_fp8(tensors.load(tmp_path / "alone.safetensors"))) == takes_router
    stored, notes = quantize(tmp_path, f"--include={pattern},*_proj")
    assert MLP + "gate.weight" not in in_fp8(stored)
    assert ("would drop a router's scales" in notes) == takes_router


def test_quantize_refuses(tmp_path):
    save_model(tmp_path, "qwen3_moe", stacks() | {"2.up_proj.weight": noise(H, D)})
    assert f"already has a tensor '{EXPERTS}2.up_proj.weight'" in refusal(tmp_path, "quantize", "wide")
    for model_type in "qwen3_moe", "gpt_oss":
        save_model(tmp_path, model_type, {"down_proj": Tensor.near("bf16", np.full((E, D, H), np.nan))})
        assert "holds a NaN" in refusal(tmp_path, "quantize", "wide")


@pytest.mark.parametrize("weights", [stacks(), one_by_one(), one_by_one(("w1", "w3", "w2"))])
def test_one_graph_binds_a_stack_or_its_experts(weights, tmp_path):
    save_model(tmp_path, "any", weights)
    write_graph(tmp_path, gate_up_proj=f"bf16[E, 2 * H, {D}]", down_proj=f"bf16[E, D, {H}]")
    for got, wanted in zip(bind(tmp_path, "wide"), stacks().values(), strict=True):
        assert np.array_equal(got, wanted.values)


def test_a_name_without_its_number_stacks_any_tensor_from_any_input(tmp_path):
    biases = {f"{EXPERTS}{e}.fc.bias": Tensor.near("f32", [e, -e]) for e in range(E)}
    (tmp_path / "shards").mkdir()
    shard_of = {name: f"{index % 2}.safetensors" for index, name in enumerate(biases)}
    for shard in set(shard_of.values()):
        tensors.save(tmp_path / "shards" / shard, {name: biases[name] for name in biases if shard_of[name] == shard})
    (tmp_path / "shards/model.safetensors.index.json").write_text(json.dumps({"weight_map": shard_of}))
    tensors.save(tmp_path / "later", {f"{EXPERTS}4.fc.bias": Tensor.near("f32", [40, 41])})
    write_graph(tmp_path, **{"mlp.experts.fc.bias": "f32[E, 2]"})
    (got,) = bind(tmp_path, "shards", "later", prefix="layers.0.")
    assert got.tolist() == [[40, 41] if e == 4 else [e, -e] for e in range(E)]


@pytest.mark.parametrize(
    "scales, command", [("channel", "eval"), ("tensor", "eval"), ("block", "eval"), ("channel", "run")]
)
def test_quantised_experts_bind_with_their_scales(scales, command, tmp_path):
    save_model(tmp_path, "mixtral", stacks())
    quantize(tmp_path, f"--scales={scales}")
    name, rows = ("gate_up_proj_scale_inv", 2) if scales == "block" else ("gate_up_proj_scale", 2 * H)
    write_graph(tmp_path, gate_up_proj=f"e4m3[{E}, {2 * H}, {D}]", **{name: f"f32[{E}, {rows}, 1]"})
    if command == "run":
        fp8c("read.ir", "--target=cpu", "-o", "read.so", cwd=tmp_path)
    codes, scale = bind(tmp_path, "fp8", command=(command, "read.so" if command == "run" else "read.ir"))
    got = Tensor.near("bf16", codes * scale.repeat(2 * H // rows, axis=1))
    tensors.assert_meets("gate_up", got, stacks()["gate_up_proj"], {"db": 30})


@pytest.mark.parametrize(
    "changes, cause",
    [
        ({"3.up_proj.weight": None}, f"'{EXPERTS}3.up_proj.weight' is missing"),
        ({"10.gate_proj.weight": None, "10.up_proj.weight": None}, f"'{EXPERTS}10.gate_proj.weight' is missing"),
        ({"999999999.bias": noise(1)}, f"'{EXPERTS}11.gate_proj.weight' is missing"),
        ({"5.up_proj.weight": noise(D, H)}, f"is bf16[{H}, {D}], but '{EXPERTS}5.up_proj.weight' is bf16[{D}, {H}]"),
        ({"5.up_proj.weight": Tensor.near("f16", np.ones((H, D)))}, "5.up_proj.weight' is f16"),
        (
            {name: None for name in one_by_one() if name.startswith("10.")},
            f"9.up_proj.weight': '{EXPERTS}gate_up_proj' is bf16[10, 256, 40], but the model expects bf16[11, 256, 40]",
        ),
        ({name: None for name in one_by_one() if "down" not in name}, "the input 'gate_up_proj' (or"),
    ],
)
def test_experts_that_make_no_stack_are_named(changes, cause, tmp_path):
    save_model(tmp_path, "any", {name: weight for name, weight in (one_by_one() | changes).items() if weight})
    write_graph(tmp_path, gate_up_proj=f"bf16[{E}, {2 * H}, {D}]")
    assert cause in refusal(tmp_path, "eval", "read.ir", "wide", f"--prefix={EXPERTS}")


def test_blocks_that_would_span_gate_and_up_are_not_joined(tmp_path):
    save_model(tmp_path, None, {f"0.{name}.weight": noise(200, D) for name in ("w1", "w3")})
    quantize(tmp_path, "--scales=block")
    write_graph(tmp_path, gate_up_proj_scale_inv="f32[1, 4, 1]")
    assert "declare them as two inputs" in refusal(tmp_path, "eval", "read.ir", "fp8", f"--prefix={EXPERTS}")
    write_graph(tmp_path, gate_proj_scale_inv="f32[1, 2, 1]", up_proj_scale_inv="f32[1, 2, 1]")
    assert [scales.shape for scales in bind(tmp_path, "fp8")] == [(1, 2, 1)] * 2
