"""Ports to JAX. A program with no loops or writes needs none: it runs with `jax.numpy` in place of NumPy."""

import jax
import jax.numpy as jnp
from jax import lax

from parties.rebinding import rebound

jax.config.update("jax_enable_x64", True)

REFUSALS = ()


def compile_case(case):
    port = PORTS.get(case.name) or rebound(case.function, np=jnp)
    return jax.jit(jax.grad(port) if case.kind == "gradient" else port)


def planned_bytes(case):
    plan = compile_case(case).lower(*case.make_arguments()).compile().memory_analysis()
    return plan.temp_size_in_bytes + plan.output_size_in_bytes


def prepare(case):
    compiled = compile_case(case)

    def run(*arguments):
        return jax.block_until_ready(compiled(*arguments))

    return run, jax.device_put(case.make_arguments(), jax.devices(case.device)[0])


def wave(speed, source, observed):
    k = 0.16 * speed[1:-1, 1:-1] ** 2

    def step(state, x):
        before, now = state
        c = now[1:-1, 1:-1]
        new = (
            2 * c
            - before[1:-1, 1:-1]
            + k * (now[2:, 1:-1] + now[:-2, 1:-1] + now[1:-1, 2:] + now[1:-1, :-2] - 4 * c)
        )
        new = jnp.zeros_like(now).at[1:-1, 1:-1].set(new).at[4, speed.shape[1] // 2].add(x[0])
        return (now, new), 0.5 * jnp.sum((new[2] - x[1]) ** 2)

    block, z = jax.checkpoint(lambda s, x: lax.scan(step, s, x)), jnp.zeros_like(speed)
    return lax.scan(block, (z, z), (source.reshape(20, -1), observed.reshape(20, -1, len(speed))))[1].sum()


def soft_dtw(x, y, gamma):
    i, far = jnp.arange(len(x) + 1), 1e10

    def diagonal(state, k):
        two, one = state
        j = k - i
        soft = -gamma * jax.nn.logsumexp(
            -jnp.stack([jnp.roll(one, 1), one, jnp.roll(two, 1)]) / gamma, axis=0
        )
        cell = (x[i - 1] - y[jnp.clip(j - 1, 0, len(y) - 1)]) ** 2 + soft
        return (one, jnp.where((i >= 1) & (j >= 1) & (j <= len(y)), cell, far)), None

    edge = jnp.full(len(i), far)
    return lax.scan(diagonal, (edge.at[0].set(0), edge), jnp.arange(2, len(x) + len(y) + 1))[0][1][-1]


def lennard_jones(x, neighbours, count, box):
    d = x[:, None] - x[neighbours]
    r2 = jnp.sum((d - box * jnp.round(d / box)) ** 2, -1)
    near = (jnp.arange(neighbours.shape[1]) < count[:, None]) & (r2 < 6.25)
    s = 1 / jnp.where(near, r2, 1.0) ** 3
    return jnp.where(near, 2 * (s * s - s), 0).sum()


def garch(p, returns):
    v = lax.scan(lambda v, r: (p[0] + p[1] * r * r + p[2] * v, v), 1.0, returns)[1]
    return 0.5 * jnp.sum(jnp.log(v) + returns**2 / v)


def kalman(noise, readings, move, see):
    def step(state, y):
        mean, cov = move @ state[0], move @ state[1] @ move.T + noise[0] * jnp.eye(4)
        error, spread = y - see @ mean, see @ cov @ see.T + noise[1] * jnp.eye(2)
        precision = jnp.linalg.inv(spread)
        gain = cov @ see.T @ precision
        cost = 0.5 * (jnp.log(jnp.linalg.det(spread)) + error @ precision @ error)
        return (mean + gain @ error, cov - gain @ see @ cov), cost

    return lax.scan(step, (jnp.zeros(4), jnp.eye(4)), readings)[1].sum()


def lu_logdet(a):
    i = jnp.arange(len(a))

    def step(a, k):
        return a - jnp.outer(jnp.where(i > k, a[:, k] / a[k, k], 0), jnp.where(i > k, a[k], 0)), jnp.log(
            abs(a[k, k])
        )

    return lax.scan(step, a, i)[1].sum()


def deposit(position, _):
    cell = jnp.floor(position).astype(int)
    share = position - cell
    density = jnp.zeros(4096).at[cell].add(1 - share).at[(cell + 1) % 4096].add(share)
    return jnp.sum((density - density.mean()) ** 2)


PORTS = {port.__name__: port for port in (wave, soft_dtw, lennard_jones, garch, kalman, lu_logdet, deposit)}
