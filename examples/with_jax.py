"""Takes the reverse derivative of a `while` loop, which JAX's own lacks, under `jax.jit` and `jax.vmap`."""

import jax
import jax.numpy as jnp

import volte.jax


@volte.jax.wrap
def root(square):
    x = square
    while abs(x * x - square) > 1e-6 * square:
        x = (x + square / x) / 2
    return x


slopes = jax.jit(jax.vmap(jax.grad(root)))(jnp.array([4.0, 25.0, 100.0]))
print(slopes)
assert jnp.allclose(slopes, jnp.array([0.25, 0.1, 0.05]), rtol=1e-3)
