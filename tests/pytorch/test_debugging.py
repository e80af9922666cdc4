"""The compiler's explanations and probes, under the names of modules and Python lines."""

import inspect
import re

import pytest
import torch
from networks import WAYS, Block, batch, blocks, decibels, gradients

import fp8c

LINE = f"networks.py:{inspect.getsourcelines(Block.forward)[1] + 1}"


def with_flags(model, way, *flags, recipe="tensorwise"):
    if way == "convert":
        return fp8c.convert(model, recipe, flags=flags)
    return torch.compile(model, backend="fp8c", options={"recipe": recipe, "flags": flags})


@pytest.mark.parametrize("way", WAYS)
def test_an_outlier_and_a_nan_are_traced_to_their_module(way, device):
    model = blocks(device)
    fast, x = with_flags(model, way, "--stats", "--check-finite"), batch(device)
    fp8c.stats()
    model[1].down.weight.data[3, 4] = 1e6
    gradients(fast, x)
    fp8c.check_finite()
    stats = fp8c.stats()
    worst = max((cast for cast in stats.casts if cast.entry == "forward"), key=lambda cast: cast.flushed)
    assert stats.is_ready() and not fp8c.stats().casts
    assert worst.place == ("1.down" if way == "convert" else f"1.down ({LINE})") and "weight" in worst.name
    assert (worst.amax, worst.scale, worst.flushed) == pytest.approx((1e6, 448e-6, 1 - 1 / 1024))
    assert "1.down" in str(stats)
    model[1].up.weight.data[5, 6] = torch.nan
    gradients(fast, x)
    with pytest.raises(FloatingPointError, match=r"^1.up: in forward, the first NaN is \S*weight\[5, 6\], an input$"):
        fp8c.check_finite()
    fp8c.check_finite()


def test_a_layer_that_first_runs_late_is_blamed_before_its_users():
    first, second, head = fp8c.convert(blocks(count=3), flags=["--check-finite"])
    head(first(batch()))
    fp8c.check_finite()
    second.down.bias.data[1] = torch.nan
    head(second(batch()))
    with pytest.raises(FloatingPointError, match=r"^1.down: "):
        fp8c.check_finite()


@pytest.mark.parametrize("way", WAYS)
def test_remarks_reports_and_rules(way, capsys, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "my.rules").write_text('rule inverse "so it is": 1 / x => pow(x, -1)')
    with_flags(blocks(), way, "--remarks", "--report=pages", "--rules=my.rules", "--profile")(batch())
    remarks = capsys.readouterr().err
    place = "1.down" if way == "convert" else f"1.down ({LINE})"
    assert f"{place}: applied: inverse: so it is" in remarks
    assert re.search(re.escape(place) + r": missed: fuse-amax-cast: .* is read twice.*\[costs 128 \* M bytes", remarks)
    first = min((tmp_path / "pages").iterdir())
    assert first.name.startswith("0.") and (way == "convert" or f"# 0.down ({LINE})" in first.read_text())


def test_compare(device):
    model, x = blocks(device, count=1), batch(device)
    table = fp8c.compare(model, lambda: gradients(model, x), ["tensorwise", "none", "rowwise"])
    assert len(table) == 6 and "weight gradient of 0.down" in str(table)
    assert table["0.up", "output"].pop("none") == float("inf")
    h, up = model[0].norm(x), model[0].up
    wide = up(h) - up.bias
    for recipe, got in table["0.up", "output"].items():
        assert got == pytest.approx(decibels(fp8c.convert(up, recipe)(h) - up.bias, wide), abs=0.01)
