"""Stencils and gradients over the chunks of Dask arrays."""

from volte import interop as _interop

with _interop.needing("dask"):
    from volte.interop.with_dask import stencil, sum_value_and_grad

__all__ = ["stencil", "sum_value_and_grad"]
