"""Ports to Halide, with hand-written schedules. Each is built around its input, so it knows the image's size."""

import halide as hl
import numpy as np

REFUSALS = ()


def prepare(case):
    arguments = case.make_arguments()
    return PORTS[case.name](*arguments), arguments


def harris(image):
    """Parallel strips of 32 rows, with both derivatives in sliding windows."""
    x, y, yi = hl.Var(), hl.Var(), hl.Var()
    s, gx, gy, out = hl.Buffer(image), hl.Func(), hl.Func(), hl.Func()
    gx[x, y] = (
        s[x + 2, y] - s[x, y] + 2 * (s[x + 2, y + 1] - s[x, y + 1]) + s[x + 2, y + 2] - s[x, y + 2]
    ) / 12
    gy[x, y] = (
        s[x, y + 2] - s[x, y] + 2 * (s[x + 1, y + 2] - s[x + 1, y]) + s[x + 2, y + 2] - s[x + 2, y]
    ) / 12

    def box(f, g):
        first, *rest = (f[x + i, y + j] * g[x + i, y + j] for j in range(3) for i in range(3))
        return sum(rest, first)

    a, b, c = box(gx, gx), box(gy, gy), box(gx, gy)
    out[x, y] = a * b - c * c - hl.f32(0.04) * (a + b) * (a + b)
    out.split(y, y, yi, 32).parallel(y).vectorize(x, 16)
    for f in (gx, gy):
        f.store_at(out, y).compute_at(out, yi).vectorize(x, 16)
    gx.compute_with(gy, x)

    def run(_):
        result = np.empty((image.shape[0] - 4, image.shape[1] - 4), np.float32)
        out.realize(hl.Buffer(result))
        return result

    return run


PORTS = {"harris": harris}
