"""Judges the inverses of random programs by the laws of inversion, with CPython for the forward direction.

The replay is off, so soundness rests on the guards alone. A single 8-bit unknown is tried at all of its values.
"""

import traceback

import numpy as np
from inverse_checks import flat, interpreted
from random_inverses import LENGTH, generate

import volte as vt

HOLDS, REFUSED = "holds", "refused"
FINE = (HOLDS, REFUSED)
COUNT = 2
"""The steps of every `for` loop."""
MOST_LISTED = 24
"""Of the targets whose preimages `all` is asked for."""


class Broken(Exception):
    pass


def _require(holds, law, *details):
    if not holds:
        raise Broken(f"{law}: {details}")


def _same(got, want, tolerance):
    got, want = flat(got), flat(want)
    return (
        np.allclose(got, want, tolerance, tolerance) if want.dtype.kind == "f" else np.array_equal(got, want)
    )


class _Trial:
    def __init__(self, program, seed, natively):
        self._program, self._rng = program, np.random.default_rng(seed)
        self._is_float = program.dtype.kind == "f"
        self._is_exhaustive = not (self._is_float or program.has_arrays or program.unknowns > 1)
        self._is_quick = natively or not (self._is_float or program.has_arrays)
        self._run = vt.jit if self._is_quick else interpreted
        self._known = (np.float64(0.7) if self._is_float else program.dtype.type(37), COUNT)
        self._g = vt.inverse(program.function, check=False)

    def _image(self, x):
        return self._program.function(x, *self._known)

    def _points(self):
        program, rng = self._program, self._rng
        if self._is_exhaustive:
            return [(x,) for x in np.arange(256).astype(program.dtype)]
        shape = (64 if self._is_quick else 1, program.unknowns, *[LENGTH] * program.has_arrays)
        values = rng.uniform(-2, 2, shape) if self._is_float else rng.integers(256, size=shape)
        return list(map(tuple, values.astype(program.dtype)))

    def _sensitivity(self, x):
        """The Jacobian by central differences, or None near a kink or a jump."""
        point, like = flat(x), np.array(x)

        def differences(step):
            moved = (flat(self._image(tuple(v.reshape(like.shape)))) for v in (*point + step, *point - step))
            ahead, behind = np.split(np.array(list(moved)), 2)
            return (ahead - behind).T / (2 * step[0, 0])

        fine, coarse = (differences(np.eye(len(point)) * step) for step in (1e-6, 1e-4))
        return fine if np.allclose(fine, coarse, 1e-4, 1e-6) else None

    def _is_regular(self, x):
        slopes = self._sensitivity(x)
        return slopes is not None and 1e-3 < np.linalg.norm(slopes, -2) and np.linalg.norm(slopes, 2) < 1e3

    def run(self):
        g = self._g

        def attempts(x, y, other, known, count):
            params = g.params(x, known, count)
            return g.attempt(y, known, count, params=params), g.attempt(other, known, count, params=params)

        attempts, principal, points = self._run(attempts), self._run(g.attempt), self._points()
        images = list(map(self._image, points))
        for x, y, other in zip(points, images, self._points()[::-1]):
            if not np.all(np.abs(flat(y).astype(float)) < 1e6):
                continue
            own, foreign = attempts(x, y, other, *self._known)
            self._require_sound(own, y)
            # No parameter stands for the null space of a square matrix.
            is_complete = "SINGULAR" not in self._program.source
            if is_complete:
                self._require_complete(own, x, y)
            self._require_sound(foreign, other)
            self._require_sound(found := principal(y, *self._known), y)
            if is_complete and not found[1]:
                self._require_no_denial(y)
        if self._is_exhaustive:
            self._require_all(points, images)
        if self._is_float and self._is_regular(points[0]):
            self._require_slopes(points[0], images[0])

    def _require_complete(self, found, x, y):
        _require(found[1], "its own parameters fail", x, found)
        if not _same(found[0], x, 1e-6):
            _require(self._is_float and _same(self._image(found[0]), y, 1e-9), "incomplete", x, found)
            _require(self._is_ill_conditioned(x), "another preimage", x, found)

    def _is_ill_conditioned(self, x):
        """A direction in which the result moves, but too little to be told from rounding."""
        slopes = self._sensitivity(x)
        return slopes is None or np.any(np.linalg.svd(slopes)[1] < 1e-3)

    def _require_sound(self, found, target):
        x, ok, loss = found
        _require(loss >= 0 and (loss == 0) == ok, "the loss disagrees with the flag", target, found)
        if ok and not _same(self._image(x), target, 1e-6):
            # Unchecked, a solution is right only in real arithmetic, and a jump or a steep slope magnifies rounding.
            slopes = self._sensitivity(x) if self._is_float and np.all(np.abs(flat(x)) < 1e9) else np.zeros(1)
            _require(slopes is None or np.abs(slopes).max() > 1e3, "unsound", target, found)

    def _require_no_denial(self, y):
        self._require_no_denial = lambda y: None
        try:
            interpreted(self._g)(y, *self._known) if self._program.has_arrays else self._g(y, *self._known)
        except vt.NoSolution as error:
            _require(not str(error).startswith("no solution:"), "a preimage is denied", y, error)

    def _require_all(self, points, images):
        for number in self._rng.permutation(256)[:MOST_LISTED]:
            y = (images if number % 2 else points)[number]
            try:
                found = self._g.all(y, *self._known)
            except vt.NoSolution as error:
                _require("budget" in str(error), "`all` raises", y, error)
                return
            wanted = [x for x, image in zip(points, images) if image == y]
            _require(sorted(found) == sorted(wanted), "`all` differs", y, found, wanted)

    def _require_slopes(self, x, y):
        g, slopes, direction = self._g, self._sensitivity(x), self._points()[0]

        def tangent(x, y, direction, known, count):
            params = g.params(x, known, count)
            return vt.jvp(lambda y: g(y, known, count, params=params), (y,), (direction,))[1]

        def logarithm(x, y, known, count):
            return g.logdet(y, known, count, params=g.params(x, known, count))

        if self._rng.integers(2):
            moved = self._run(tangent)(x, y, direction, *self._known)
            _require(_same(slopes @ flat(moved), direction, 1e-4), "the derivative is wrong", x, moved)
            return
        try:
            found = self._run(logarithm)(x, y, *self._known)
        except vt.CompileError:
            return
        wanted = -np.linalg.slogdet(slopes)[1]
        _require(abs(found - wanted) < 1e-4, "`logdet` is wrong", x, found, wanted)


def judge(seed, natively=False, **options):
    """One of `FINE`, or else what went wrong; and the program."""
    program = generate(seed, **options)
    try:
        with np.errstate(all="ignore"):
            _Trial(program, seed, natively).run()
    except vt.CompileError:
        return REFUSED, program
    except Broken as error:
        return str(error), program
    except Exception:
        return traceback.format_exc(-4), program
    return HOLDS, program
