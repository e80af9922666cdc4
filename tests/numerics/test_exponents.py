"""The type e8m0: its casts, and scales that are stored in it."""

import numpy as np
import pytest
from harness import TARGETS, CommandFailed, Model, random_inputs
from tensors import Tensor, assert_meets

# What PyTorch's cast to float8_e8m0fnu gives.
CODES = {0.0: 0, 2.0**-128: 0, 2.0**-127: 0, 1.25 * 2.0**-127: 1, 2.0**-126: 1, 0.74: 126, 0.75: 127, 1.49: 127}
CODES |= {1.5: 128, 3.0: 129, -4.0: 129, 2.0**127: 254, 1.5 * 2.0**127: 255, np.inf: 255, -np.inf: 255, np.nan: 255}


def model_of(text, target, folder, name="model"):
    (folder / name).mkdir()
    (folder / name / "model.ir").write_text(text)
    return Model(folder / name / "model.ir", target, folder / name)


@pytest.mark.parametrize("target", ["eval", *TARGETS])
def test_casts(target, tmp_path):
    text = """graph casts(x: f32[16], e: e8m0[16, 16]) {
      narrowed, widened, through_f16 = [cast(x, e8m0), cast(transpose(e), f32), cast(cast(e, f16), f32)]
      return narrowed, widened, through_f16
    }"""
    every = Tensor("F8_E8M0", np.arange(256, dtype=np.uint8).reshape(16, 16))
    got = model_of(text, target, tmp_path)({"x": Tensor.near("f32", list(CODES)), "e": every})
    assert got["narrowed"].dtype == "F8_E8M0" and got["narrowed"].stored.tolist() == list(CODES.values())
    np.testing.assert_array_equal(got["widened"].values, every.values.T)
    with np.errstate(over="ignore"):
        np.testing.assert_array_equal(got["through_f16"].values, every.values.astype(np.float16))


@pytest.mark.parametrize("target", ["eval", *TARGETS])
@pytest.mark.parametrize(
    "weight, scale, options",
    [([130, 200], [2, 2], "block = 128"), ([6, 24, 32], [6, 24, 1], "expert = ids")],
    ids=["blocks", "experts"],
)
def test_stored_scales_mean_what_their_values_do(target, weight, scale, options, tmp_path):
    def text(dtype):
        return f"""graph f(x: bf16[M, {weight[-1]}], ids: i32[M], const w: e4m3{weight}, const s: {dtype}{scale}) {{
          y = linear(x, w, weight_scale = s, {options})
          return y
        }}"""

    inputs = random_inputs(text("f32"), {"M": 9})
    codes = np.random.default_rng(0).integers(110, 135, scale, np.uint8)
    wanted = model_of(text("f32"), target, tmp_path, "wide")(inputs | {"s": Tensor.near("f32", 2.0 ** (codes - 127.0))})
    model = model_of(text("e8m0"), target, tmp_path)
    for spelling in "F8_E8M0", "U8":
        assert_meets("y", model(inputs | {"s": Tensor(spelling, codes)})["y"], wanted["y"], {"same": 1})
    with pytest.raises(CommandFailed, match=r"'s' is U8\[.*has \d+ bytes"):
        model(inputs | {"s": Tensor("U8", codes.astype("<u4"))})


@pytest.mark.parametrize("dtype, stored", [("e8m0", 132), ("i32", 32)])
def test_a_gemm_does_not_take_over_a_cast_to_a_type_that_it_cannot_write(dtype, stored, tmp_path):
    text = f"""graph product(a: e4m3[M, 16], b: e4m3[16, 16], s: f32[]) {{
      y = cast(scaled_matmul(a, b, s, s, dtype = f32), {dtype})
      return y
    }}"""
    inputs = {name: Tensor.near("e4m3", np.full((16, 16), value)) for name, value in (("a", 1), ("b", 2))}
    assert (model_of(text, "rewritten", tmp_path)(inputs | {"s": Tensor.near("f32", 1)})["y"].stored == stored).all()
