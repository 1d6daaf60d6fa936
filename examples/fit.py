"""Fit a pipeline to a target, save it and load it back: `python examples/fit.py [FILE]`."""

import sys
from pathlib import Path

import torch
from torch.nn.functional import mse_loss

from biotorch_assembly import assemble

config = Path(__file__).parent / "model.json"
model = assemble(config)
tensors = model.load_inputs()
with torch.no_grad():
    target = assemble(config, weights="random", seed=1)(tensors)["pair"]

optimiser = torch.optim.Adam(model.parameters(), lr=3e-3)
for step in range(21):
    optimiser.zero_grad()
    loss = mse_loss(model(tensors)["pair"], target)
    loss.backward()
    optimiser.step()
    if step % 5 == 0:
        print(f"step {step}: loss {loss.item():.3f}")

file = sys.argv[1] if len(sys.argv) > 1 else "fitted.safetensors"
model.save(file)
fitted = assemble(config, weights=file)
print(f"from {file}: loss {mse_loss(fitted(tensors)['pair'], target).item():.3f}")
