"""Compiled callables, with their derivatives, for the solvers, quadrature and filters of SciPy."""

from volte import interop as _interop

with _interop.needing("scipy"):
    from volte.interop.with_scipy import integrand, objective, ode, residuals, window_filter

__all__ = ["integrand", "objective", "ode", "residuals", "window_filter"]
