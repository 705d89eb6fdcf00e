"""GradBench's problems at small sizes: values against NumPy and known answers, derivatives against differences."""

import io
import json
import math

import gradbench
import gradbench_problems as problems
import numpy as np
import pytest
from scipy import special, stats
from scipy.spatial.transform import Rotation
from support import interpreted, normal

import volte as vt


def ask(module, function, given):
    """The output, as it goes over the wire."""
    wire = json.dumps(given, default=np.ndarray.tolist)
    message = {"id": 7, "kind": "evaluate", "module": module, "function": function, "input": json.loads(wire)}
    reply = json.loads(json.dumps(gradbench.respond(message)))
    assert reply["success"], reply["error"]
    return reply["output"]


def differences(f, x, step=1e-6):
    """The Jacobian, with the axes of `x` last."""
    units = step * np.eye(x.size).reshape(-1, *x.shape)
    columns = np.stack([(f(x + unit) - f(x - unit)) / (2 * step) for unit in units], axis=-1)
    return columns.reshape(columns.shape[:-1] + x.shape)


def by_argument(f, arguments, position):
    return differences(lambda x: f(*arguments[:position], x, *arguments[position + 1 :]), arguments[position])


def close(got, want, tolerance=1e-6):
    assert np.shape(got) == np.shape(want)
    np.testing.assert_allclose(got, want, rtol=tolerance, atol=tolerance * np.abs(want).max())


def test_the_protocol():
    lse = {"x": [0, 0], "min_runs": 3, "min_seconds": 0}
    messages = [
        {"kind": "start"},
        {"kind": "define", "module": "hello"},
        {"kind": "define", "module": "other"},
        {"kind": "evaluate", "module": "hello", "function": "square", "input": 3},
        {"kind": "evaluate", "module": "hello", "function": "double", "input": 4},
        {"kind": "evaluate", "module": "lse", "function": "other", "input": lse},
        {"kind": "evaluate", "module": "lse", "function": "primal", "input": lse},
        {"kind": "analysis", "of": 6, "valid": True},
    ]
    written = io.StringIO()
    gradbench.serve((json.dumps({"id": k, **message}) for k, message in enumerate(messages)), written)
    replies = list(map(json.loads, written.getvalue().splitlines()))
    assert [reply["id"] for reply in replies] == list(range(8))
    assert [reply.get("success") for reply in replies] == [None, True, False, True, True, False, True, None]
    assert [replies[k]["output"] for k in (3, 4, 6)] == [9, 8, pytest.approx(math.log(2))]
    assert [timing["name"] for timing in replies[6]["timings"]] == ["evaluate"] * 3


def test_gmm():
    given = {"alpha": normal(2), "mu": normal(2, 4), "q": normal(3, 4)[1:] / 3, "l": normal(2, 6) / 2}
    given |= {"x": normal(9, 4), "m": 1, "gamma": 1.5}
    densities, prior = [], 0
    for mean, q, lower in zip(given["mu"], given["q"], given["l"]):
        factor = np.diag(np.exp(q))
        factor[[1, 2, 3, 2, 3, 3], [0, 0, 0, 1, 1, 2]] = lower
        precision = factor.T @ factor
        densities.append(stats.multivariate_normal(mean, np.linalg.inv(precision)).logpdf(given["x"]))
        prior += stats.wishart(6, np.eye(4) / 1.5**2).logpdf(precision)
    likelihood = special.logsumexp(special.log_softmax(given["alpha"])[:, None] + densities, axis=0).sum()
    close(ask("gmm", "objective", given), likelihood + prior)
    jacobian = ask("gmm", "jacobian", given)
    assert list(jacobian) == ["alpha", "mu", "q", "l"]
    for position, found in enumerate(jacobian.values()):
        close(found, by_argument(problems.gmm, gradbench.gmm_arguments(given), position))


BUNDLE = {
    "n": 2,
    "m": 3,
    "p": 10,
    "w": 0.417022,
    "feat": [271.760969, 834.209256],
    "x": [7.203245, 0.001144, 3.023326],
    "cam": [
        *(-0.758453, -1.109613, -0.845551, 34.556073, 39.676747, 53.881673),
        *(419.194514, 5.864426, -8.51887, 0.087812, 0.002739),
    ],
}


def test_ba():
    errors = ask("ba", "objective", BUNDLE)
    close(errors["reproj_error"].pop("elements"), [0.101336, -0.068968], 1e-4)
    assert errors == {
        "reproj_error": {"repeated": 10},
        "w_err": {"element": pytest.approx(1 - 0.417022**2), "repeated": 10},
    }
    sample = ask("ba", "jacobian", BUNDLE)
    assert sample["rows"] == [*range(0, 300, 15), *range(300, 311)]
    assert sample["cols"] == [*range(11), 22, 23, 24, 31] * 2 + [40]
    assert len(sample["vals"]) == 31

    cameras, points, weights, features, observed = gradbench.ba_arguments(BUNDLE)
    cameras[1, :3], points, weights = 0, points + normal(3, 3), weights + normal(10)

    def residuals(x):
        cameras, points, weights = x[:22].reshape(2, 11), x[22:31].reshape(3, 3), x[31:]
        rows = zip(cameras[observed[:, 0]], points[observed[:, 1]], weights, features)
        return np.concatenate([*(problems.reprojection_error(*row) for row in rows), 1 - weights**2])

    pointers, columns, values = gradbench.MODULES["ba"]["jacobian"].function(
        cameras, points, weights, features, observed
    )
    dense = np.zeros((30, 41))
    dense[np.repeat(np.arange(30), np.diff(pointers)), columns] = values
    close(dense, differences(residuals, np.concatenate((cameras.ravel(), points.ravel(), weights))))


def hand(complicated):
    rng = np.random.default_rng(0)
    model = {
        "bone_count": 22,
        "parents": [-1] + [0 if bone % 4 == 1 else bone - 1 for bone in range(1, 22)],
        "base_relatives": np.eye(4) + rng.normal(size=(22, 4, 4)) / 5,
        "inverse_base_absolutes": np.eye(4) + rng.normal(size=(22, 4, 4)) / 5,
        "base_positions": np.c_[normal(9, 3), np.ones(9)],
        "weights": rng.dirichlet(np.ones(22), 9),
        "triangles": rng.integers(9, size=(8, 3)),
        "is_mirrored": complicated,
    }
    data = {"correspondences": rng.integers(8, size=7), "points": normal(7, 3), "model": model}
    return {"theta": normal(26), "us": rng.random((7, 2)) if complicated else [], "data": data}


def test_ht():
    given = hand(complicated=True)
    arguments = gradbench.ht_arguments(given)
    close(ask("ht", "objective", given), problems.ht(*arguments))
    own = by_argument(problems.ht, arguments, 1)[np.arange(21), np.arange(21) // 3]
    close(ask("ht", "jacobian", given), np.concatenate((own, by_argument(problems.ht, arguments, 0)), axis=1))


def test_simple_ht():
    arguments = gradbench.ht_arguments(hand(complicated=False))
    close(interpreted(problems.ht_jacobian)(*arguments), by_argument(problems.ht, arguments, 0))


def test_the_hand_turns_its_bones_and_itself_as_specified():
    theta, _, _, _, model = gradbench.ht_arguments(hand(False))
    absolute = problems.bone_transforms(theta, model) @ np.linalg.inv(model["inverse_base_absolutes"])
    turn = np.linalg.solve(absolute[5] @ model["base_relatives"][6], absolute[6])
    close(turn[:3, :3], Rotation.from_euler("ZX", [theta[11], theta[10]]).as_matrix())
    still = problems.hand_vertices(np.r_[np.zeros(6), theta[6:]], model)
    close(problems.hand_vertices(theta, model), Rotation.from_rotvec(theta[:3]).apply(still) + theta[3:6])


def test_lstm():
    given = {"main_params": normal(4, 28), "extra_params": normal(3, 7), "state": normal(4, 7)}
    given["sequence"] = (normal(5, 7) > 0) * 1
    arguments = gradbench.lstm_arguments(given)
    close(ask("lstm", "objective", given), problems.lstm(*arguments))
    want = [by_argument(problems.lstm, arguments, position).ravel() for position in (0, 1)]
    close(ask("lstm", "jacobian", given), np.concatenate(want))


def test_kmeans():
    points = normal(30, 8)
    centroids = points[-7:]
    given = {"points": points, "centroids": centroids}
    distances = np.linalg.norm(points[:, None] - centroids, axis=2)
    close(ask("kmeans", "cost", given), np.sum(distances.min(axis=1) ** 2))
    direction, counts = ask("kmeans", "dir", given), np.bincount(distances.argmin(axis=1))
    close(direction, by_argument(problems.kmeans, (centroids, points), 0) / (2 * counts[:, None]))


@pytest.mark.parametrize(
    ("module", "given", "plain", "scalar"),
    [
        ("det", {"A": normal(16), "ell": 4}, lambda a, n: np.linalg.det(a.reshape(n, n)), None),
        ("ode", {"x": normal(7), "s": 3}, problems.ode, problems.ode_last),
        (
            "llsq",
            {"x": normal(8), "n": 9},
            lambda x, n: np.sum((np.sign(t := np.linspace(-1, 1, n)) - np.polyval(x[::-1], t)) ** 2) / 2,
            None,
        ),
        ("lse", {"x": normal(9)}, special.logsumexp, None),
    ],
    ids=["det", "ode", "llsq", "lse"],
)
def test_value_and_gradient(module, given, plain, scalar):
    arguments = tuple(given.values())
    close(ask(module, "primal", given), plain(*arguments))
    close(ask(module, "gradient", given), by_argument(scalar or plain, arguments, 0))


ORDERS = ["ff", "fr", "rf", "rr"]


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.sampled(one_in=3)
def test_particle(order):
    close(ask("particle", order, {"w": 0}), 0.2071918746486116)


def test_the_slope_of_the_miss():
    value = vt.value_and_grad(problems.miss)
    want = differences(lambda w: value(float(w), problems.reverse)[0], np.array(0.1))
    close(value(0.1, problems.reverse)[1], want)


@pytest.mark.parametrize("order", ORDERS)
@pytest.mark.sampled(one_in=3)
def test_saddle(order):
    close(ask("saddle", order, {"start": [1, 1]}), np.full(4, 8.246324826140356e-06))
