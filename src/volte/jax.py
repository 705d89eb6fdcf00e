"""A compiled function or an inverse as a differentiable operation of JAX."""

from volte import interop as _interop

with _interop.needing("jax"):
    from volte.interop.with_jax import wrap

__all__ = ["wrap"]
