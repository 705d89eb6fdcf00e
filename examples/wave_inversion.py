"""Recover a hidden map of wave speeds from what a ring of receivers hears, as in ultrasound tomography.

The simulation is plain NumPy. Volte compiles it together with its gradient, and SciPy follows that gradient
until the simulated recordings match the observed ones.
"""

import itertools
import time
import timeit
from typing import NamedTuple

import numpy as np
import scipy.ndimage
import scipy.optimize

import volte as vt


class Survey(NamedTuple):
    sources: np.ndarray  # the row and column of each
    receivers: np.ndarray  # likewise
    pulse: np.ndarray  # what a source emits at each time step
    damping: np.ndarray  # the share of the wave that each cell lets through


def simulate(speed, source, survey):
    """The pressure at every receiver and time step, after one source has fired."""
    stiffness = (0.5 * speed[1:-1, 1:-1]) ** 2
    damping = survey.damping[1:-1, 1:-1]
    now, before = np.zeros_like(speed), np.zeros_like(speed)
    recording = np.zeros((len(survey.pulse), len(survey.receivers)), speed.dtype)
    for t in range(len(survey.pulse)):
        centre = now[1:-1, 1:-1]
        laplacian = now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * centre
        before[1:-1, 1:-1] = centre + damping * (centre - before[1:-1, 1:-1]) + stiffness * laplacian
        before[source[0], source[1]] += survey.pulse[t]
        now, before = before, now
        recording[t] = now[survey.receivers[:, 0], survey.receivers[:, 1]]
    return recording


def misfit(speed, survey, observed):
    total = 0.0
    for source, recording in zip(survey.sources, observed, strict=True):
        total += np.sum((simulate(speed, source, survey) - recording) ** 2)
    return total


def recover(start, survey, observed, iterations):
    """The speeds that explain the observations best, searching from `start`."""
    misfit_and_gradient = vt.value_and_grad(misfit)
    counter = itertools.count(1)

    def objective(speeds):  # SciPy works on flat arrays of float64
        value, gradient = misfit_and_gradient(
            speeds.reshape(start.shape).astype(np.float32), survey, observed
        )
        return float(value), gradient.ravel().astype(np.float64)

    def show_progress(intermediate_result):
        iteration = next(counter)
        if iteration == 1 or iteration % 5 == 0:
            print(f"  iteration {iteration:3}   misfit {intermediate_result.fun:9.4f}", flush=True)

    result = scipy.optimize.minimize(
        objective,
        start.ravel().astype(np.float64),
        jac=True,
        method="L-BFGS-B",
        bounds=scipy.optimize.Bounds(0.7, 1.3),  # the simulation is stable up to a speed of 1.4
        callback=show_progress,
        options={"maxiter": iterations},
    )
    return result.x.reshape(start.shape).astype(np.float32)


def make_survey(size):
    """Sources and receivers in a ring, and a border that absorbs what passes them."""

    def ring(count, radius):
        angle = 2 * np.pi * (np.arange(count) + 0.5) / count
        return np.rint(size / 2 + radius * size * np.stack([np.sin(angle), np.cos(angle)], axis=1)).astype(
            int
        )

    phase = (np.arange(3 * size) - 20) / 6
    pulse = (1 - 2 * phase**2) * np.exp(-(phase**2))
    damping = 1 - 0.3 * np.clip((np.abs(coordinates(size)).max(axis=0) - 0.8) / 0.2, 0, 1) ** 2
    return Survey(ring(8, 0.4), ring(96, 0.38), pulse.astype(np.float32), damping.astype(np.float32))


def hidden_speeds(size):
    """A fast letter V and three slow discs, in a medium of speed 1."""
    y, x = coordinates(size)
    speed = np.ones((size, size), np.float32)
    speed[(np.abs(np.abs(x) - 0.4 * (0.45 - y)) < 0.08) & (np.abs(y) < 0.45)] = 1.1
    for row, column, radius in [(-0.3, 0.0, 0.1), (0.2, -0.42, 0.12), (0.2, 0.42, 0.07)]:
        speed[np.hypot(y - row, x - column) < radius] = 0.9
    return scipy.ndimage.gaussian_filter(speed, 1.0)


def coordinates(size):
    return np.mgrid[-1 : 1 : size * 1j, -1 : 1 : size * 1j]


def compare_speed(*arguments):
    def milliseconds(function):
        function(*arguments)  # the first call compiles
        return 1e3 * min(timeit.repeat(lambda: function(*arguments), number=1, repeat=3))

    plain, compiled = milliseconds(misfit), milliseconds(vt.jit(misfit))
    both = milliseconds(vt.value_and_grad(misfit))
    print(f"  misfit in NumPy          {plain:7.1f} ms")
    print(f"  misfit in Volte          {compiled:7.1f} ms, {plain / compiled:.1f} times as fast")
    print(f"  with its gradient        {both:7.1f} ms, for all {arguments[0].size:,} speeds")


def save_picture(maps, survey, path):
    import matplotlib.pyplot as plt  # only the picture needs it

    figure, panels = plt.subplots(1, len(maps), figsize=(13, 4.6), layout="constrained")
    for panel, (title, speed) in zip(panels, maps.items(), strict=True):
        image = panel.imshow(speed, cmap="RdBu_r", vmin=0.88, vmax=1.12)
        panel.plot(*survey.receivers.T[::-1], ".", color="dimgrey", markersize=3, label="receivers")
        panel.plot(*survey.sources.T[::-1], "*", color="black", markersize=9, label="sources")
        panel.set(title=title, xticks=[], yticks=[])
    panels[1].legend(loc="center", frameon=False)
    figure.colorbar(image, ax=panels, label="wave speed", shrink=0.85)
    figure.savefig(path, dpi=110)


def main(size=128, iterations=50, path="wave_inversion.png"):
    survey, truth = make_survey(size), hidden_speeds(size)
    observed = np.stack([simulate(truth, source, survey) for source in survey.sources])
    start = np.ones_like(truth)

    print(f"Simulating {len(survey.sources)} sources for {len(survey.pulse)} steps on a {size} x {size} grid")
    compare_speed(start, survey, observed)

    print(f"Recovering the speeds, from a misfit of {misfit(start, survey, observed):.4f}")
    began = time.perf_counter()
    result = recover(start, survey, observed, iterations)
    error = np.linalg.norm(result - truth) / np.linalg.norm(start - truth)
    print(f"After {time.perf_counter() - began:.1f} s, {error:.0%} of the error in the speeds is left")

    save_picture({"Hidden truth": truth, "Starting guess": start, "Recovered": result}, survey, path)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
