"""Trains the weight of a recurrence, written as a plain loop, with a PyTorch optimiser."""

import numpy as np
import torch

import volte.torch


@volte.torch.wrap
def smoothed(signal, weight):
    out = np.zeros_like(signal)
    for i in range(1, len(signal)):
        out[i] = weight * out[i - 1] + (1 - weight) * signal[i]
    return out


signal = torch.sin(torch.arange(500.0) ** 2)
target = smoothed(signal, 0.8)
weight = torch.tensor(0.3, requires_grad=True)
optimiser = torch.optim.Adam([weight], lr=0.02)
for _ in range(200):
    optimiser.zero_grad()
    torch.nn.functional.mse_loss(smoothed(signal, weight), target).backward()
    optimiser.step()
print(f"weight {weight.item():.3f}")
assert abs(weight.item() - 0.8) < 0.01
