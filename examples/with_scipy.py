"""Fits a dict of parameters with `least_squares`, and integrates the fitted curve with `quad`."""

import numpy as np
from scipy import integrate, optimize

import volte.scipy


def curve(t, model):
    return model["height"] * np.exp(-model["rate"] * t)


def misses(model, t, observed):
    return curve(t, model) - observed


t = np.linspace(0, 4, 50)
problem = volte.scipy.residuals(misses, {"height": 1.0, "rate": 1.0})
fit = optimize.least_squares(problem.fun, problem.x0, problem.jac, args=(t, 3 * np.exp(-0.5 * t)))
model = problem.unravel(fit.x)
area, _ = integrate.quad(volte.scipy.integrand(curve, model), 0, np.inf)
print(f"height {model['height']:.3f}, rate {model['rate']:.3f}, area {area:.3f}")
assert np.isclose(area, 6)
