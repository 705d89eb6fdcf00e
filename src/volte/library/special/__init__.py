"""`scipy.special`, and the gamma functions of `math`."""

from volte.library.special import bessel, gamma, logistic, normal

__all__ = ["bessel", "gamma", "logistic", "normal"]
