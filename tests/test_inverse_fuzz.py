"""Soundness and completeness on seeded random programs with fan-out, branches and loops, without the replay.

`VOLTE_FUZZ=start:stop` runs other seeds.
"""

import os
import random

import numpy as np
import pytest
from inverse_checks import close, interpreted

import volte as vt

SEEDS = range(*map(int, os.environ.get("VOLTE_FUZZ", "0:5").split(":")))
BYTES = [
    "{a} + {b}",
    "{a} - {b}",
    "{a} ^ {b}",
    "{a} * {k}",
    "{a} ^ ({a} >> 3)",
    "{a} + ({a} << 2)",
    "{a} & {k}",
    "{a} // 3",
]
BYTES += [
    "{a} % 5",
    "{a} * {b}",
    "np.maximum({a}, {b})",
    "~{a} if {b} > {k} else {a} + {k}",
    "({a} >> 1) | ({a} << 7)",
]
FLOATS = [
    "{a} + {b}",
    "{a} - 0.3 * {b}",
    "{a} * {b}",
    "np.tanh({a}) + {k}",
    "abs({a}) + {b}",
    "{a} / (2 + {b} * {b})",
]
FLOATS += [
    "np.maximum({a}, 0.2 * {b})",
    "2 * {a} if {b} > 0.1 else {a} - {k}",
    "{a} + np.sin({b}) / 2",
    "np.exp({a} / 4)",
]


def program(seed, forms, constant, unknowns, folder):
    rng, names = random.Random(seed), ["x", "y"][:unknowns]
    lines = [f"{', '.join(names)}, = unknowns"]
    for _ in range(unknowns + 1):
        target = rng.choice(names)
        step = f"{target} = " + rng.choice(forms).format(
            a=target, b=rng.choice([*names, *names, "known"]), k=constant(rng)
        )
        lines.append(rng.choice(["", "", "", "for _ in range(count): ", "if count > 1: "]) + step)
    text = "import numpy as np\ndef f(unknowns, known, count):\n    " + "\n    ".join(
        [*lines, f"return {', '.join(names)},"]
    )
    (path := folder / "program.py").write_text(text)
    print(text)
    exec(compile(text, path, "exec"), namespace := {})
    return namespace["f"]


@pytest.mark.parametrize("seed", SEEDS)
def test_bytes_exhaustively(seed, tmp_path):
    type = np.int8 if seed % 2 else np.uint8
    f = program(seed, BYTES, lambda rng: rng.randint(1, 99), 1, tmp_path)
    g, known, everything = vt.inverse(f, check=False), (type(37), 2), np.arange(256).astype(type)
    with np.errstate(all="ignore"):
        images = np.array([f((x,), *known)[0] for x in everything])

    def back(x, y, known, count):
        return g((y,), known, count, params=g.params((x,), known, count))[0]

    back = vt.jit(back)
    assert [back(x, y, *known) for x, y in zip(everything, images, strict=True)] == list(everything)
    for y in everything[:: 1 if len(set(images)) > 64 else 16]:
        assert sorted(x for (x,) in g.all((y,), *known)) == sorted(everything[images == y]), y


@pytest.mark.parametrize("seed", SEEDS)
def test_floats(seed, tmp_path):
    f = program(seed, FLOATS, lambda rng: round(rng.uniform(-1, 1), 2), 1 + seed % 2, tmp_path)
    g, rng = vt.inverse(f, check=False), np.random.default_rng(seed)

    def both(x, y, other, known, count):
        params = g.params(x, known, count)
        return g.attempt(y, known, count, params=params), g.attempt(other, known, count, params=params)

    x, other = (tuple(rng.uniform(-2, 2, 1 + seed % 2)) for _ in range(2))
    (back, ok, _), (found, is_solved, loss) = interpreted(both)(x, f(x, 0.7, 2), other, 0.7, 2)
    assert ok and (loss == 0) == is_solved
    close(back, x, 1e-6)
    if is_solved:
        close(f(found, 0.7, 2), other, 1e-7)
