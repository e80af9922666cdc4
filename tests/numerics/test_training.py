"""State, accumulation, recipes, and the traffic of a training step."""

import re
import resource

import numpy as np
import pytest
import tensors
from harness import PLAIN, ROOT, TARGETS, Model, attempt, fp8c, random_inputs

LINEAR = ROOT / "examples/linear.ir"
SIZES = ["--graph=plain", "-DK=64", "-DN=32"]
DELAYED = [*SIZES, "--train", "--recipe=delayed"]
EXACT = {"same": 1}


def batch(seed, size=1.0):
    inputs = random_inputs("x: bf16[20, 64], w: bf16[32, 64], y.grad: bf16[20, 32]", {}, seed)
    return inputs | {"x": tensors.Tensor.near("bf16", inputs["x"].values * size)}


def assert_same(got, want):
    assert got.keys() == want.keys()
    for name in want:
        tensors.assert_meets(name, got[name], want[name], EXACT)


@pytest.mark.parametrize("target", ["eval", *TARGETS])
def test_first_delayed_step_equals_tensorwise(target, tmp_path):
    tensorwise = Model(LINEAR, target, tmp_path, [*SIZES, "--train", "--recipe=tensorwise"])(batch(0))
    assert_same(Model(LINEAR, target, tmp_path, DELAYED)(batch(0)), tensorwise)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("flags", [[], ["-O0"], ["--recompute=all"]], ids=str)
def test_state_is_the_same_in_every_build(flags, target, tmp_path):
    for name, model in (
        ("want", Model(LINEAR, "eval", tmp_path, DELAYED)),
        ("got", Model(LINEAR, target, tmp_path, DELAYED + flags)),
    ):
        for step in range(3):
            model(batch(step, 2.0**step), "--state", tmp_path / name)
    assert (tmp_path / "got").read_bytes() == (tmp_path / "want").read_bytes()
    history = tensors.load(tmp_path / "got")["w.input_amax"].values
    assert history.tolist() == [abs(batch(step, 2.0**step)["x"].values).max() for step in (2, 1, 0)] + [0] * 13


@pytest.mark.parametrize("target", TARGETS)
def test_without_train_each_call_pushes(target, tmp_path):
    model = Model(LINEAR, target, tmp_path, [*SIZES, "--recipe=delayed"])
    for step in range(2):
        model(batch(step), "--state", tmp_path / "state")
    assert {name: np.count_nonzero(h.values) for name, h in tensors.load(tmp_path / "state").items()} == {
        "w.input_amax": 2,
        "w.amax": 2,
    }


def test_equal_linears_each_quantise_their_own_gradient(tmp_path):
    source = tmp_path / "twice.ir"
    source.write_text("graph g(x: f32[2, 1], w: f32[1, 1]) {\n y = linear(x, w)\n z = linear(x, w)\n return y, z\n}")
    values = {"x": [[1], [1]], "w": [[1]], "y.grad": [[2**40], [0]], "z.grad": [[0], [1]]}
    results = Model(source, "eval", tmp_path, ["--train", "--recipe=tensorwise"])(
        {name: tensors.Tensor.near("f32", value) for name, value in values.items()}
    )
    assert results["x.grad"].values.ravel() == pytest.approx([2**40, 1])


def test_two_linears_of_equal_calls_train_under_delayed_scaling(tmp_path):
    source = tmp_path / "twice.ir"
    source.write_text("""func f(v) = v * 2
gradient f(v) = result.grad
graph g(x: bf16[M, 16], w1: bf16[16, 16], w2: bf16[16, 16]) {
  y = linear(f(x), w1) + linear(f(x), w2)
  return y
}""")
    assert "state w1.input_amax" in fp8c(source, "--train", "--recipe=delayed", "--emit=ir").stdout


def test_two_linears_of_one_tensor_share_its_history(tmp_path):
    printed = fp8c(ROOT / "examples/ffn.ir", "-DD=32", "-DH=32", "--recipe=delayed", "--emit=ir").stdout
    assert re.findall(r"state (\S+input_amax)", printed) == ["w1.input_amax", "w2.input_amax"]


@pytest.mark.parametrize("target", ["eval", *TARGETS])
@pytest.mark.parametrize("recipe", ["none", "rowwise"])
def test_accumulate_adds_into_an_f32_gradient(recipe, target, tmp_path):
    flags = [*SIZES, "--train=w", f"--recipe={recipe}"]
    plain = Model(LINEAR, target, tmp_path, flags)(batch(0))
    assert plain.keys() == {"y", "w.grad"}
    model, start = Model(LINEAR, target, tmp_path, [*flags, "--accumulate=w"]), np.arange(32 * 64).reshape(32, 64) / 99
    total = model(batch(0) | {"w.grad": tensors.Tensor.near("f32", start)})["w.grad"]
    tensors.assert_meets("w.grad", total, tensors.Tensor.near("f32", start + plain["w.grad"].values), {"db": 55})
    no_tokens = random_inputs("x: bf16[0, 64], w: bf16[32, 64], y.grad: bf16[0, 32]", {})
    tensors.assert_meets("w.grad", model(no_tokens | {"w.grad": total})["w.grad"], total, EXACT)


@pytest.mark.long(unless=lambda recipe: recipe == "tensorwise")
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("recipe", ["tensorwise", "rowwise", "rowwise_with_gw_hp", "blockwise"])
def test_kept_casts_are_made_in_prepare_and_change_no_bits(recipe, target, tmp_path):
    flags = [*SIZES, "--train", f"--recipe={recipe}"]
    plan = fp8c(LINEAR, *flags, "--keep-casts=w", "--emit=plan").stdout
    assert set(re.findall(r"^kernel (\w+) .*\bw\.codes", plan, re.MULTILINE)) == {"prepare"}
    plain = Model(LINEAR, target, tmp_path, flags)(batch(0))
    assert_same(Model(LINEAR, target, tmp_path, [*flags, "--keep-casts=w"])(batch(0)), plain)


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("recipe", ["static_input", "mixed", "cautious"])
def test_own_recipes_are_near_bf16(recipe, target, tmp_path):
    source = ROOT / "examples/own_recipe.ir"
    inputs = random_inputs(source.read_text() + "y.grad: bf16[M, 10]", {"M": 50})
    wide = Model(source, "eval", tmp_path, ["--train"])(inputs)
    got = Model(source, target, tmp_path, ["--train", f"--recipe={recipe}"])(inputs)
    for name in wide:
        tensors.assert_meets(name, got[name], wide[name], {"db": 15})
        assert not np.array_equal(got[name].values, wide[name].values), "the FP8 path did not run"


@pytest.mark.parametrize("target", ["sanitized", pytest.param("gpu", marks=pytest.mark.gpu)])
def test_updates_read_only_old_state(target, tmp_path):
    source = ROOT / "tests/numerics/updates.ir"
    oracle, model = Model(source, "eval", tmp_path), Model(source, target, tmp_path)
    for step in range(2):
        inputs = random_inputs(source.read_text(), {}, step)
        assert_same(model(inputs, "--state", tmp_path / "got"), oracle(inputs, "--state", tmp_path / "want"))
    assert_same(tensors.load(tmp_path / "got"), tensors.load(tmp_path / "want"))


def test_refusals_leave_the_state_whole(tmp_path):
    state, inputs = tmp_path / "state", tensors.save(tmp_path / "in", batch(0))
    assert "starts fresh" in fp8c("eval", LINEAR, *DELAYED, inputs, "-o", tmp_path / "out", "--state", state).stderr
    whole = state.read_bytes()

    def refusal(flags, given=inputs, path=state, **options):
        done = attempt("eval", LINEAR, *flags, given, "-o", tmp_path / "out", "--state", path, **options)
        assert (done.returncode, state.read_bytes()) == (1, whole)
        return done.stderr

    no_gradient = tensors.save(tmp_path / "forward", {name: batch(0)[name] for name in "xw"})
    assert "'y.grad' is not in" in refusal(DELAYED, no_gradient)
    assert "another model's state: it is for plain" in refusal([*DELAYED, "--graph=after_sigmoid"])
    assert "w: bf16[32, 64]), not plain(x: bf16[64], w: bf16[48, 64])" in refusal([*DELAYED, "-DN=48"])
    assert "this one has no 'w.grad_amax'" in refusal([*SIZES, "--recipe=delayed"])
    assert "not a state file" in refusal(DELAYED, path=no_gradient)
    (tmp_path / "newer").write_bytes(whole.replace(b'version":"1"', b'version":"2"'))
    assert "newer fp8c" in refusal(DELAYED, path=tmp_path / "newer")
    assert "cannot write" in refusal(
        DELAYED, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (2000, 2000))
    )


def kernel_megabytes(source, *flags):
    plan = fp8c(source, "-DD=4096", "-DH=14336", "-DM=8192", "--train", "--target=sm_90", "--emit=plan", *flags).stdout
    return (
        sum(
            int(count)
            for line in plan.splitlines()
            if line.startswith("kernel")
            for count in re.findall(r"=(\d+)", line)
        )
        / 1e6
    )


# The least traffic around cuBLASLt for each block: every tensor that a cast or a gradient needs, read and written as
# seldom as the recipe allows. With 8192 x 14336 values as A = 117.44 MB and 8192 x 4096 as X = 33.55 MB, the GELU
# block's is 14 A + 18 X delayed, 22 A + 20 X tensorwise and 20 A + 20 X rowwise.
@pytest.mark.parametrize(
    "source, graph, least",
    [
        ("examples/ffn.ir", "ffn", {"delayed": 3188, "tensorwise": 4782, "rowwise": 4312}),
        ("tests/numerics/blocks.ir", "fused_gate_up", {"delayed": 3188, "tensorwise": 4782, "rowwise": 4312}),
        ("tests/numerics/blocks.ir", "gelu_block", {"delayed": 2248, "tensorwise": 3255, "rowwise": 3020}),
    ],
)
def test_blocks_move_the_least_bytes(source, graph, least):
    for recipe, megabytes in least.items():
        assert kernel_megabytes(
            ROOT / source, f"--graph={graph}", f"--recipe={recipe}", "-fno-generate-gemm"
        ) == pytest.approx(megabytes, rel=0.05)


@pytest.mark.parametrize("recompute", ["auto", "weights", "all"])
def test_delayed_amaxes_fuse_through_the_passes(recompute):
    def megabytes(*flags):
        return kernel_megabytes(ROOT / "examples/ffn.ir", "--recipe=delayed", f"--recompute={recompute}", *flags)

    assert megabytes() + 1000 < min(megabytes("-fno-two-stage-amax"), megabytes("-fno-fuse-amax-cast"))


@pytest.mark.long(unless=lambda steps: steps == 10)
@pytest.mark.parametrize("steps, fall", [(10, 1), (120, 2)])
@pytest.mark.parametrize("target", TARGETS)
def test_example_trains_as_well_as_bf16(target, steps, fall):
    done = attempt(target, str(steps), program=[ROOT / "examples/train/run.sh"], env={"FP8C": str(PLAIN)})
    assert done.returncode == 0, done.stderr
    losses = {line.split()[0]: [float(loss) for loss in line.split()[1:]] for line in done.stdout.splitlines()[1:]}
    assert len(losses) == 5
    for recipe in losses.values():
        assert recipe[-1] < recipe[0] / fall
        assert recipe[-1] == pytest.approx(losses["bf16"][-1], rel=0.02)
