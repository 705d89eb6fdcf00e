"""`scipy.special`, the distributions of `scipy.stats`, and the gamma functions of `math`."""

from volte.library.special import bessel, distributions, gamma, logistic, normal

__all__ = ["bessel", "distributions", "gamma", "logistic", "normal"]
