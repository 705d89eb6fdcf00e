"""Train a normalising flow that is written in one direction only.

`generate` turns noise into points. Training needs the other direction and its log-determinant, and Volte derives
both from that one function, along with their gradient in the weights.
"""

import time

import numpy as np
import scipy.optimize

import volte as vt


def generate(noise, weights):
    """Coupling layers: each scales and shifts one coordinate by a small network of the other, and swaps them."""
    a, b = noise
    for layer in weights:
        hidden = np.tanh(a[:, None] * layer[0] + layer[1])
        a, b = b * np.exp(np.tanh(hidden @ layer[2])) + hidden @ layer[3], a
    return a, b


to_noise = vt.inverse(generate, check=False)


def surprise(weights, points):
    """The mean of minus the log-density of the points."""
    a, b = to_noise(points, weights)
    return (np.sum(a * a + b * b) / 2 - to_noise.logdet(points, weights)) / len(a) + np.log(2 * np.pi)


def moons(count, rng):
    angle, side = np.pi * rng.random(count), rng.choice([-1.0, 1.0], count)
    points = side * np.array([np.cos(angle) - 0.5, np.sin(angle) - 0.25]) + 0.07 * rng.normal(size=(2, count))
    return tuple(1.5 * points)


def train(points, rng, iterations):
    start = rng.normal(size=(10, 4, 16)) * np.array([1.5, 1.5, 0.02, 0.02])[:, None]
    both = vt.value_and_grad(surprise)

    def objective(flat):
        value, gradient = both(flat.reshape(start.shape), points)
        return value, gradient.ravel()

    found = scipy.optimize.minimize(
        objective, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": iterations}
    )
    print(f"  surprise per point: {objective(start.ravel())[0]:.3f} before, {found.fun:.3f} after")
    return found.x.reshape(start.shape)


def save_picture(clouds, path):
    import matplotlib.pyplot as plt  # only the picture needs it

    figure, panels = plt.subplots(1, len(clouds), figsize=(13, 4.9), layout="constrained")
    for panel, (title, (points, colours)) in zip(panels, clouds.items(), strict=True):
        panel.scatter(*points, c=colours, s=4, cmap="coolwarm")
        panel.set(title=title, xlim=(-3.2, 3.2), ylim=(-3.2, 3.2), aspect="equal", xticks=[], yticks=[])
    figure.savefig(path, dpi=110)


def main(count=2000, iterations=400, path="normalising_flow.png"):
    rng = np.random.default_rng(0)
    points = moons(count, rng)
    print(f"Training on {count} points")
    began = time.perf_counter()
    weights = train(points, rng, iterations)
    print(f"  {time.perf_counter() - began:.1f} s, with compiling")
    fresh = generate(tuple(rng.normal(size=(2, count))), weights)
    clouds = {
        "Data": (points, points[0]),
        "The data through the derived inverse": (to_noise(points, weights), points[0]),
        "Fresh noise through the flow": (fresh, fresh[0]),
    }
    save_picture(clouds, path)
    print(f"Saved {path}")


if __name__ == "__main__":
    main()
