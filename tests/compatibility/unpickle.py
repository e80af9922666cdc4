"""Opens the pickled models and their state, and takes a step with each."""

import pathlib

import torch

import fp8c


def load(name):
    return torch.load(pathlib.Path(__file__).with_name(name), weights_only=False)


state, step = load("converted_state.pt"), load("converted_step.pt")
pickled = load("converted.pt")
torch.testing.assert_close(fp8c.state_dict(pickled), state, rtol=0, atol=0)

# The histories come from inputs four times as large, so a step without them would give other values.
restored = load("converted.pt")
fp8c.load_state_dict(restored, {name: torch.zeros_like(history) for name, history in state.items()})
assert not torch.allclose(restored(step["x"]), step["y"])
fp8c.load_state_dict(restored, state)

for model in pickled, restored:
    y = model(step["x"])
    y.sum().backward()
    torch.testing.assert_close(y, step["y"])
    torch.testing.assert_close(model[0].weight.grad, step["0.weight.grad"])

layer = load("layer.pt")
assert fp8c.state_dict(layer)["w.amax"][0] == 2
torch.testing.assert_close(layer(torch.ones(1, 2), torch.ones(2, 2), torch.ones(2)), torch.full((1, 2), 2.0))
