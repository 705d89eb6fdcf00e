"""Ports to PyTorch, under `torch.compile`. A program with no loops or writes runs with `torch` in place of NumPy."""

import functools

import numpy as np
import torch
from torch.utils._pytree import tree_flatten, tree_map

from parties.rebinding import rebound

REFUSALS = ()


def on_device(arguments, device):
    return tree_map(lambda x: torch.asarray(x, device=device) if isinstance(x, np.ndarray) else x, arguments)


def wait(device):
    if device == "cuda":
        torch.cuda.synchronize()


def prepare(case, compiler=torch.compile):
    port = PORTS.get(case.name) or rebound(case.function, np=torch)
    # Compiling unrolls loops, so a long simulation is compiled one step at a time.
    compiled = functools.partial(wave, step=compiler(wave_step)) if port is wave else compiler(port)

    def gradient(first, *rest):
        leaves, shape = tree_flatten(first)
        leaves = [leaf.detach().requires_grad_() for leaf in leaves]
        return shape.unflatten(torch.autograd.grad(compiled(shape.unflatten(leaves), *rest), leaves))

    def run(*arguments):
        result = (gradient if case.kind == "gradient" else compiled)(*arguments)
        wait(case.device)
        return result

    return run, on_device(case.make_arguments(), case.device)


def wave_step(before, now, k, impulse, source, observed):
    c = now[1:-1, 1:-1]
    laplacian = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * c
    new = torch.nn.functional.pad(2 * c - before[1:-1, 1:-1] + k * laplacian, (1, 1, 1, 1)) + source * impulse
    return new, 0.5 * torch.sum((new[2] - observed) ** 2)


def wave(speed, source, observed, step):
    k, impulse = 0.16 * speed[1:-1, 1:-1] ** 2, torch.zeros_like(speed)
    impulse[4, speed.shape[1] // 2] = 1
    before, now, losses = torch.zeros_like(speed), torch.zeros_like(speed), []
    for row in zip(source, observed):
        new, loss = step(before, now, k, impulse, *row)
        before, now = now, new
        losses.append(loss)
    return torch.stack(losses).sum()


def lennard_jones(x, neighbours, count, box):
    d = x[:, None] - x[neighbours]
    r2 = torch.sum((d - box * torch.round(d / box)) ** 2, -1)
    near = (torch.arange(neighbours.shape[1], device=x.device) < count[:, None]) & (r2 < 6.25)
    s = 1 / torch.where(near, r2, 1.0) ** 3
    return torch.where(near, 2 * (s * s - s), 0).sum()


def mixture(means, points):
    return torch.logsumexp(-0.5 * torch.sum((points[:, None] - means) ** 2, 2), 1).sum()


def deposit(position, cells):
    cell = torch.floor(position).long()
    share = position - cell
    density = position.new_zeros(cells).index_add(0, cell, 1 - share).index_add(0, (cell + 1) % cells, share)
    return torch.sum((density - density.mean()) ** 2)


def network(weights, x, labels):
    hidden = torch.tanh(x @ weights["w1"] + weights["b1"])
    return torch.nn.functional.cross_entropy(hidden @ weights["w2"], labels)


PORTS = {port.__name__: port for port in (wave, lennard_jones, mixture, deposit, network)}
