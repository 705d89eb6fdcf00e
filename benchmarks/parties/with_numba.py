"""Numba: the program as it stands with its helpers compiled too, or a port where explicit loops serve it better."""

import warnings

import numba
import numpy as np
from numba.core.errors import NumbaError, NumbaPerformanceWarning, UnsupportedBytecodeError

from parties.rebinding import rebound

# Numba turns down some keywords of builtins with a bare assertion.
REFUSALS = (NumbaError, UnsupportedBytecodeError, AssertionError)
warnings.simplefilter("ignore", NumbaPerformanceWarning)


def prepare(case):
    return PORTS.get(case.name) or rebound(case.function, numba.njit), case.make_arguments()


@numba.njit(fastmath=True)
def wave(speed, source, observed):
    now, before, k, loss = np.zeros_like(speed), np.zeros_like(speed), np.float32(0.16) * speed * speed, 0.0
    for t in range(len(source)):
        for i in range(1, len(speed) - 1):
            for j in range(1, speed.shape[1] - 1):
                around = (
                    now[i + 1, j] + now[i - 1, j] + now[i, j + 1] + now[i, j - 1] - np.float32(4) * now[i, j]
                )
                before[i, j] = np.float32(2) * now[i, j] - before[i, j] + k[i, j] * around
        before[4, speed.shape[1] // 2] += source[t]
        loss += 0.5 * np.sum((before[2] - observed[t]) ** 2)
        now, before = before, now
    return loss


@numba.njit(parallel=True, fastmath=True)
def lennard_jones(x, neighbours, count, box):
    energy = 0.0
    for i in numba.prange(len(x)):
        for k in range(count[i]):
            r2 = 0.0
            for a in range(3):
                d = x[i, a] - x[neighbours[i, k], a]
                r2 += (d - box * np.rint(d / box)) ** 2
            if r2 < 6.25:
                energy += 2 * (1 / r2**6 - 1 / r2**3)
    return energy


@numba.njit
def deposit(position, cells):
    density = np.zeros(cells)
    for p in position:
        cell = int(p)
        density[cell] += 1 - (p - cell)
        density[(cell + 1) % cells] += p - cell
    return np.sum((density - density.mean()) ** 2)


PORTS = {port.__name__: port for port in (wave, lennard_jones, deposit)}
