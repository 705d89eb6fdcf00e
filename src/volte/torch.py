"""A compiled function or an inverse as a differentiable operation of PyTorch."""

from volte import interop as _interop

with _interop.needing("torch"):
    from volte.interop.with_torch import wrap

__all__ = ["wrap"]
