"""`vt.inverse` on ordinary NumPy code, run on the reference interpreter."""

import copy
import dataclasses
import inspect
import math
import random

import numpy as np
import pytest
import support
from inverse_checks import close, fails, interpreted
from support import normal

import volte as vt


def round_trip(f, x, *known, slots=0, run=interpreted, **options):
    """With its own parameters x comes back, checked or not; and no argument changes."""
    with np.errstate(all="ignore"):
        y = f(*copy.deepcopy((x, *known)))
    before = copy.deepcopy((x, y, known))
    for check in (True, False):
        g = vt.inverse(f, like=x, check=check, **options)
        params = run(g.params)(x, *known)
        assert len(params) == slots, params
        close(run(g)(y, *known, params=params), x)
    if slots:
        close(f(run(g)(y, *known), *copy.deepcopy(known)), y)
    close((x, y, known), before, 0)
    return g


def leapfrog(state, dt, steps):
    q, p = state
    for _ in range(steps):
        p = p - 0.5 * dt * np.sin(q)
        q = q + dt * p
        p = p - 0.5 * dt * np.sin(q)
    return q, p


def flow(x, weights, order):
    for w in weights:
        half = len(x) // 2
        shift = np.tanh(w @ x[:half])
        x = np.concatenate([x[:half], x[half:] * np.exp(0.3 * shift) + shift])[order]
    return x


FLOW = (normal(12), normal(5, 6, 6) / 3, np.random.default_rng(0).permutation(12))


def test_leapfrog():
    round_trip(leapfrog, (np.linspace(0.1, 2, 9), np.zeros(9)), 0.01, 10)
    round_trip(leapfrog, (0.3, -0.2), 0.01, 0)


def test_flow():
    round_trip(flow, *FLOW)
    close(interpreted(vt.inverse(flow))(flow(*FLOW), *FLOW[1:]), FLOW[0])


def coupled_in_place(x):
    half = len(x) // 2
    x[half:] += np.sin(x[:half].sum())
    x[:half] *= np.exp(x[half:].max())
    return x


def interleaved(x):
    out = np.empty_like(x)
    out[0::2] = x[0::2] * 2
    out[1::2] = x[1::2] + np.cos(out[0::2])
    return out


def smooth(x):
    y = x.copy()
    for i in range(1, len(y)):
        y[i] = 0.9 * y[i - 1] + 0.1 * y[i]
    return y


def rows(x):
    for i in range(1, len(x)):
        x[i] += np.tanh(x[i - 1][::-1])
    return x


def triangular(x):
    for i in range(len(x)):
        for j in range(i):
            x[i] -= 0.1 * x[j] ** 2
    return x


def driven(x):
    t, drive = 0.0, np.ones(len(x))
    for _ in range(5):
        x = 0.9 * x + drive * math.sin(t)
        t, drive = t + 0.3, np.cos(drive)
    return x + t


def until(x):
    t = 0.0
    while t < 1:
        x = np.sinh(x) / 2 + t
        t += 0.3
    return x


def alternating(x):
    for i in range(4):
        if i % 2:
            x = x[::-1] * 3
        else:
            x = np.arcsinh(x) + i
    return x


def henon(x):
    a, b = x[0], x[1]
    for _ in range(5):
        a, b = 1 - 0.4 * a * a + b, 0.3 * a
    return np.array([a, b])


def decided_by_a_recovered_value(x):
    a, b = x[:3], x[3:]
    return a + 1, np.where(a > 0, np.exp(b), b * 2)


@pytest.mark.parametrize(
    ("f", "shape"),
    [
        (lambda x: x, (5,)),
        (lambda x: 1 / (1 + np.exp(-x)), (2, 5)),
        (lambda x: x + x, (5,)),
        (lambda x: x**3, (5,)),
        (lambda x: x[::-1], (7,)),
        (lambda x: np.exp(x.T)[::-1], (5, 6)),
        (lambda x: x.reshape(5, 6).T + 1, (30,)),
        (lambda x: x.T.reshape(-1), (5, 6)),
        (lambda x: x[:, None] * 2, (5,)),
        (lambda x: (x[:2], x[2:5] - x[0], x[5:]), (9,)),
        (lambda x: (x[:6].reshape(2, 3), x[6:]), (9,)),
        (lambda x: (x[1::2] - x[0::2].sum(), x[0::2]), (9,)),
        (lambda x: (x[:, :3] + x[:, 3:] ** 2, x[:, 3:]), (5, 6)),
        (lambda x: np.concatenate([x[4:], 2 * x[:1], x[1:4]]), (9,)),
        (lambda x: np.stack([x[1], x[0] + np.sin(x[1])]), (2, 5)),
        (lambda x: {"b": x[0], "a": [x[1] + x[0] ** 2, None]}, (2,)),
        (lambda x: (2 * x, x + 1), (5,)),
        (coupled_in_place, (7,)),
        (interleaved, (8,)),
        (smooth, (9,)),
        (rows, (5, 6)),
        (triangular, (6,)),
        (driven, (5,)),
        (until, (5,)),
        (alternating, (5,)),
        (henon, (2,)),
        (decided_by_a_recovered_value, (6,)),
    ],
)
def test_bijections_have_no_parameters(f, shape):
    x = normal(*shape)
    round_trip(f, x)


@pytest.mark.parametrize("f", [coupled_in_place, interleaved, smooth, triangular, driven, alternating])
def test_sizes_known_only_at_run_time(f):
    x, g = normal(8), vt.inverse(f)
    assert interpreted(g.params)(x) == {}
    close(interpreted(g)(f(x.copy())), x)


@pytest.mark.parametrize(
    ("f", "arguments"),
    [(flow, FLOW), (leapfrog, ((normal(6), normal(6)), 0.1, 5))]
    + [(f, (normal(8),)) for f in (coupled_in_place, interleaved, smooth, triangular, alternating)],
)
def test_an_unchecked_inverse_does_not_run_the_function(f, arguments):
    def comparisons(check):
        code = support.traced(vt.inverse(f, check=check), *arguments)
        return sum("reproduce" in op.failure.message for op in code.body.walk() if hasattr(op, "failure"))

    assert comparisons(True) > 0 == comparisons(False)


def folded(x):
    for _ in range(len(x) - 3):
        x = np.abs(x) - 0.7
    return x


def erased(x):
    x[1:3] = 0
    x[-1] = 2
    return x


@pytest.mark.parametrize(
    ("f", "slots"),
    [
        (lambda x: x**2, 1),
        (lambda x: 3 * np.sin(4 * x) + 1, 1),
        (lambda x: np.maximum(x, 0) * 0.1 + 3, 1),
        (lambda x: np.floor(3 * x) * 0.1, 1),
        (lambda x: x > 0, 1),
        (lambda x: x[2:], 1),
        (lambda x: np.exp(x)[::2], 1),
        (lambda x: x[:3] + np.sinh(x[3:]), 1),
        (lambda x: x[0] * x[1], 3),
        (erased, 2),
    ],
)
def test_parameters_pick_the_preimage(f, slots):
    round_trip(f, normal(6), slots=slots)


def test_parameters_in_loops_have_an_axis_for_the_steps():
    x, g = normal(6), vt.inverse(folded)
    params = interpreted(g.params)(x)
    assert [(bits.dtype, bits.shape) for bits in params.values()] == [(bool, (3, 6))]
    close(interpreted(g)(folded(x), params=params), x)


def branching(x, flag):
    if flag:
        return np.abs(x) + 1
    return np.exp(x)[::-1]


def test_known_conditions():
    for flag in (True, False):
        round_trip(branching, normal(6), flag, slots=1)
        round_trip(lambda x, flag: 2 * x if flag else x - 1, 0.4, flag)
    mask = normal(6) > 0
    round_trip(lambda x, mask: np.where(mask, np.exp(2 * x), x + 1), normal(6), mask)
    round_trip(lambda x, mask: np.where(mask, x, 0.0), normal(6), mask, slots=1)


def test_a_factor_that_may_be_zero_has_a_dormant_parameter():
    g = round_trip(lambda x, k: x * k, normal(5), np.arange(5.0), slots=1)
    fails(g, np.ones(5), np.arange(5.0), match="product with zero")


def placed(x, order):
    out = np.zeros(len(x))
    out[order] = x
    return out


def accumulated(x, where):
    np.add.at(x, where, 1.5)
    return x


def test_index_arrays():
    order = np.array([3, 0, -1, 1, 2, 4])
    repeating = np.array([3, 0, 0, 1, 2, 4])
    fails(round_trip(lambda x, order: x[order], normal(6), order), normal(6), repeating, match="permutation")
    fails(round_trip(placed, normal(6), order), normal(6), repeating, match="permutation")
    round_trip(lambda x, a, b: (x[a], x[b] * 2), normal(6), order[:2].copy(), order[2:].copy())
    round_trip(lambda x, some: x[some], normal(6), np.array([4, 4, 1]), slots=1)
    round_trip(lambda x, order: x[order].T, normal(6, 5), order)
    with pytest.raises(IndexError):
        interpreted(vt.inverse(lambda x, order: x[order]))(normal(6), order + 9)


def feistel(block, keys, box):
    left, right = block
    for key in keys:
        left, right = right, left ^ box[(right + key) & np.uint32(7)] * np.uint32(0x9E3779B1)
    return left, right


def test_integers():
    words = np.random.default_rng(0).integers(2**32, size=(4, 8), dtype=np.uint32)
    round_trip(feistel, (words[0], words[1]), words[2], words[3])
    round_trip(lambda h: (h * np.uint32(0x2C1B3C6D) + np.uint32(5)) ^ np.uint32(77), words[0])
    round_trip(lambda n: 3 * n + 1, -7)
    round_trip(lambda n: (n + 3) % 26, 60, slots=1)
    assert interpreted(vt.inverse(lambda n: 6 * n))(-12) == -2
    assert interpreted(vt.inverse(lambda n: (n + 3) % 26, domain=(65, 90)))(0) == 75


@pytest.mark.parametrize("check", [True, False])
@pytest.mark.parametrize(
    ("f", "like", "y"),
    [
        (np.sqrt, 0.0, -2.0),
        (np.exp, 0.0, -1.0),
        (np.exp, 0.0, math.nan),
        (np.sin, 0.0, 1.5),
        (lambda x: (x, x + 1), 0.0, (1.0, 10.0)),
        (lambda x: np.concatenate([x, x[:1]]), np.zeros(5), np.arange(6.0)),
        (lambda x: (x[:4], x[2:]), np.zeros(6), (np.ones(4), np.zeros(4))),
        (erased, np.zeros(6), np.ones(6)),
        (np.tanh, np.zeros(6), np.linspace(0, 1.5, 6)),
        (np.tanh, np.zeros(6), np.zeros(7)),
        (lambda n: 3 * n, 0, 7),
        (lambda n: n + 1, 0, 2.5),
        (lambda n: n + 1, np.uint8(0), -1),
        (lambda n: n + 1, 0, -(2**63)),
    ],
)
def test_no_preimage(f, like, y, check):
    fails(vt.inverse(f, like=like, check=check), y)


def test_no_solution_names_the_line_and_the_reason():
    def f(x):
        root = np.sqrt(x)
        return root + 1

    message = fails(vt.inverse(f), 0.0)
    assert "root = np.sqrt(x)" in message and "never less than 0" in message
    losses = [interpreted(vt.inverse(f, check=False).attempt)(y)[2] for y in (2.0, 0.0, -2.0)]
    assert losses == [0, 1, 9]


def looked_up(state, table):
    index, value = state
    if value < 0:
        raise ValueError("negative")
    table = table.copy()
    table[index] += 1
    return index + 1, value + table[index] + table[:].sum()


@pytest.mark.parametrize("check", [True, False])
def test_what_the_function_would_raise_is_no_solution(check):
    g, table = vt.inverse(looked_up, check=check), np.arange(6.0)
    close(interpreted(g)(looked_up((2, 0.5), table), table), (2, 0.5))
    fails(g, (1000, 50.0), table, match="IndexError")
    fails(g, (3, -50.0), table, match=r"ValueError \(negative\)")


def test_domain():
    close(
        interpreted(vt.inverse(lambda x: x**2, domain=(-5, 0)))(np.array([4.0, 9.0])), np.array([-2.0, -3.0])
    )
    close(interpreted(vt.inverse(lambda x: np.sin(1 - 2 * x), domain=(4.5, 6)))(math.sin(-9)), 5.0)
    fails(vt.inverse(np.exp, domain=(0, math.inf)), 0.5, match="domain")
    both = vt.inverse(lambda a, b: a + b, argnums=(0, 1), like=(0.0, 0.0), domain=((2, 3), None))
    close(interpreted(both)(10.0), (2.0, 8.0))


def test_tolerances():
    def f(x):
        return x, x + 1

    fails(vt.inverse(f, like=0.0), (1.0, 2.001))
    close(interpreted(vt.inverse(f, like=0.0, atol=0.01))((1.0, 2.001)), 1.0)
    close(interpreted(vt.inverse(f, like=0.0, rtol=0.01))((1.0, 2.001)), 1.0)
    x = normal(7).astype(np.float32)
    assert interpreted(vt.inverse(np.sinh))(np.sinh(x)).dtype == np.float32


@pytest.mark.parametrize(
    ("f", "x"), [(lambda a, b: a * b + a, (1.5, -4.0)), (lambda a, b, c: a * b + c, (2.0, 3.0, 4.0))]
)
def test_free_choices(f, x):
    g = vt.inverse(f, argnums=tuple(range(len(x))), like=x)
    params = interpreted(g.params)(*x)
    close(interpreted(g)(f(*x), params=params), x)
    close(f(*interpreted(g)(7.0)), 7.0)
    close(f(*interpreted(g)(7.0, params={key: value + 0.3 for key, value in params.items()})), 7.0)


@dataclasses.dataclass
class Point:
    x: float
    y: np.ndarray


def test_arguments_and_trees():
    def f(a, scale=2.0, b=1.0, *, shift=0.0):
        return a + scale * b + shift

    close(interpreted(vt.inverse(f))(5.0), 3.0)
    close(interpreted(vt.inverse(f))(5.0, 1.0, shift=1.0), 3.0)
    close(interpreted(vt.inverse(f, argnums=2))(5.0, 1.0), 2.0)
    close(interpreted(vt.inverse(f, argnums=-1))(5.0, 1.0, 4.0), 1.0)
    close(interpreted(vt.inverse(lambda a, b: (a + b, b), argnums=(1, 0)))((5.0, 1.0)), (1.0, 4.0))
    round_trip(lambda p: Point(p.x + 1, p.y - p.x), Point(1.0, normal(5)))
    close(
        interpreted(vt.inverse(lambda d: {"a": d["a"] + d["b"], "b": d["b"]}))({"b": 1.0, "a": 3.0}),
        (1.0, 2.0),
    )


def test_inside_compiled_code():
    g = vt.inverse(lambda x, k: np.abs(x) + k)

    def outer(x, k):
        local = vt.inverse(lambda v: np.exp(v) + k, like=x)
        back, ok, _ = local.attempt(np.exp(x) + k)
        return g(np.abs(x) + k, k, params=g.params(x, k)), back, ok

    close(interpreted(outer)(normal(6), 2.0), (normal(6), normal(6), True))
    close(interpreted(vt.inverse(vt.inverse(np.sinh)))(0.5), math.sinh(0.5))


def test_bad_options_and_parameters():
    for options in (
        {"argnums": (0, 0)},
        {"domain": (2, 1)},
        {"domain": 3},
        {"rtol": -1},
        {"argnums": (0, 1), "like": 0.0},
    ):
        with pytest.raises(ValueError):
            vt.inverse(np.add, **options)
    g = vt.inverse(np.abs)
    with pytest.raises(vt.CompileError, match="keys"):
        interpreted(g)(np.ones(6), params={"sign": True})
    with pytest.raises(ValueError, match="6"):
        interpreted(g)(np.ones(6), params=interpreted(g.params)(np.ones(5)))
    with pytest.raises(vt.CompileError, match="like="):
        interpreted(vt.inverse(lambda x: (x, x)))(1.0)


def selected(x):
    return x[x > 0]  # here


@pytest.mark.parametrize("f", [selected])
def test_refusals_name_the_line(f):
    (line,) = (text.strip() for text in inspect.getsource(f).splitlines() if text.endswith("# here"))
    with pytest.raises(vt.CompileError, match="Remedy") as caught:
        interpreted(vt.inverse(f, like=normal(6)))(f(normal(6)))
    assert line in str(caught.value)


def random_layout_program(seed):
    """Source text of a bijection on 12 floats, from steps of layout, coupling and writing in place."""
    rng, lines = random.Random(seed), []
    for _ in range(4):
        k, i = rng.randint(1, 11), rng.randint(0, 11)
        first, second = rng.sample(rng.choice([(f":{k}", f"{k}:"), ("0::2", "1::2"), ("-2::-2", "::-2")]), 2)
        steps = [
            "x = x[::-1] + 1",
            "x = x.reshape(3, 4).T.reshape(-1) / 2",
            "x = x[order]",
            f"x = np.concatenate([x[{first}], x[{second}] - np.cos(x[{first}]).sum()])",
            f"x[{first}] += np.sin(x[{second}][0])",
            f"x[{first}] = x[{first}][::-1] * 2",
            f"x[{i}] = 3 * x[{i}] - x[{(i + k) % 12}]",
        ]
        lines.append(rng.choice(["", "", "for _ in range(count): ", "if count > 1: "]) + rng.choice(steps))
    return "import numpy as np\ndef f(x, order, count):\n    " + "\n    ".join([*lines, "return x"])


@pytest.mark.parametrize("seed", range(20))
def test_random_layouts(seed, tmp_path):
    path, namespace = tmp_path / "program.py", {}
    path.write_text(random_layout_program(seed))
    exec(compile(path.read_text(), path, "exec"), namespace)
    f, x, known = namespace["f"], normal(12), (FLOW[2], seed % 3)
    g = vt.inverse(f, like=x if seed % 2 else None, check=False)
    close(interpreted(g)(f(x.copy(), *known), *known, params={}), x)
