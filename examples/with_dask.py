"""Runs ten steps of diffusion on the chunks of an array, in two processes. The halo is inferred."""

import dask.array as da
import numpy as np
from distributed import Client, LocalCluster

import volte.dask


def diffuse(heat, steps):
    for _ in range(steps):
        heat[1:-1, 1:-1] = (heat[2:, 1:-1] + heat[:-2, 1:-1] + heat[1:-1, 2:] + heat[1:-1, :-2]) / 4
    return heat


def roughness(level, rows):
    return np.sum((rows - level) ** 2)


if __name__ == "__main__":
    with LocalCluster(n_workers=2, dashboard_address="127.0.0.1:0") as cluster, Client(cluster):
        heat = da.random.default_rng(0).random((1000, 1000), chunks=(300, 400))
        later = volte.dask.stencil(diffuse)(heat, 10)
        assert np.allclose(later.compute(), diffuse(heat.compute(), 10))
        value, slope = volte.dask.sum_value_and_grad(roughness)(0.5, later).compute()
        print(f"roughness {value:.1f}, slope {slope:.1f}")
