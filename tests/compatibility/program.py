"""Uses every public name of the Python package."""

import pathlib
import sys

import torch

import fp8c

x, w, gain = torch.tensor([[1.0, 2]]), torch.tensor([[1.0, 2], [4, 8]], requires_grad=True), torch.ones(2)
source = pathlib.Path(__file__).with_name("layer.ir")
layer = fp8c.compile(source, sizes={}, graph="layer", recipe="none", train=True, flags=["--stats"], device="cpu")
for each in layer, fp8c.load(sys.argv[1]):
    assert isinstance(each, fp8c.Layer)
    y = each(x, w=w, gain=gain)
    y.sum().backward()
    torch.testing.assert_close(y, torch.tensor([[5.0, 20]]))
    assert fp8c.state_dict(each)["w.amax"][0] == 8
fp8c.load_state_dict(layer, fp8c.state_dict(layer))
stats = fp8c.stats()
assert isinstance(stats, fp8c.Stats) and stats.is_ready() and max(cast.amax for cast in stats.casts) == 8

model = torch.nn.Sequential(torch.nn.Linear(2, 2), fp8c.Linear(2, 2, recipe="delayed", recompute="all"))
assert isinstance(fp8c.compare(model, lambda: model(x), recipes=["rowwise"]), fp8c.Comparison)
fp8c.convert(model, "rowwise", filter=lambda name, weight: name == "0", recompute="auto", flags=["--check-finite"])(x)
fp8c.check_finite()
assert sorted(fp8c.state_dict(model)) == ["1.amax", "1.grad_amax", "1.input_amax"]
report = fp8c.report(model)
assert isinstance(report, fp8c.Report) and not (report.taken or report.left_linears or report.wide_modules)
assert issubclass(fp8c.CompileError, RuntimeError)
