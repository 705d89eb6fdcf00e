"""GradBench's problems, as a user would write them. Every derivative comes from the compiler."""

import math

import numpy as np

import volte as vt


def square(x):
    return x * x


def log_sum_exp(v):
    top = v.max(axis=0)
    return top + np.log(np.exp(v - top).sum(axis=0))


# A Gaussian mixture with a Wishart prior


def gmm(alpha, mu, q, lower, x, m, gamma):
    (n, d), k = x.shape, len(alpha)
    factors, diagonal = np.zeros((k, d, d)), np.arange(d)
    columns, rows = np.triu_indices(d, 1)
    factors[:, rows, columns] = lower
    factors[:, diagonal, diagonal] = np.exp(q)
    whitened = (x - mu[:, None]) @ factors.transpose(0, 2, 1)
    scores = (alpha + q.sum(axis=1))[:, None] - 0.5 * (whitened**2).sum(axis=2)
    likelihood = log_sum_exp(scores).sum() - n * log_sum_exp(alpha) - n * d / 2 * math.log(2 * math.pi)

    freedom = d + m + 1
    log_gamma = d * (d - 1) / 4 * math.log(math.pi) + sum(math.lgamma((freedom - j) / 2) for j in range(d))
    prior = m * q.sum() - 0.5 * gamma**2 * (factors**2).sum()
    return likelihood + prior + k * (freedom * d * math.log(gamma / math.sqrt(2)) - log_gamma)


# Bundle adjustment


def rotate(r, v):
    """By the angle `|r|` about `r`."""
    angle = np.sqrt(r @ r)
    if angle == 0:
        return v + np.cross(r, v)
    axis, cosine = r / angle, np.cos(angle)
    return v * cosine + np.cross(axis, v) * np.sin(angle) + axis * (axis @ v) * (1 - cosine)


def reprojection_error(camera, point, weight, feature):
    y = rotate(camera[0:3], point[0:3] - camera[3:6])
    u = y[0:2] / y[2]
    rho = u @ u
    distorted = u * (1 + camera[9] * rho + camera[10] * rho**2)
    return weight * (camera[6] * distorted + camera[7:9] - feature[0:2])


def weight_error(weight):
    return 1 - weight**2


def ba(cameras, points, weights, features, observed):
    def error(weight, feature, pair):
        return reprojection_error(cameras[pair[0]], points[pair[1]], weight, feature)

    return vt.vmap(error)(weights, features, observed), weight_error(weights)


def ba_jacobian(cameras, points, weights, features, observed):
    """As CSR: row pointers, columns and values."""
    n, m, p = len(cameras), len(points), len(weights)
    columns, values = np.empty(31 * p, np.int32), np.empty(31 * p)
    block = vt.jacobian(reprojection_error, (0, 1, 2), mode="reverse")
    for i in vt.prange(p):
        camera, point = observed[i, 0], observed[i, 1]
        by_camera, by_point, by_weight = block(
            cameras[camera, :11], points[point, :3], weights[i], features[i]
        )
        for row in range(2):
            start = 30 * i + 15 * row
            for j in range(11):
                columns[start + j], values[start + j] = 11 * camera + j, by_camera[row, j]
            for j in range(3):
                columns[start + 11 + j], values[start + 11 + j] = 11 * n + 3 * point + j, by_point[row, j]
            columns[start + 14], values[start + 14] = 11 * n + 3 * m + i, by_weight[row]
    columns[30 * p :] = 11 * n + 3 * m + np.arange(p)
    values[30 * p :] = vt.vmap(vt.grad(weight_error))(weights)
    pointers = np.concatenate((15 * np.arange(2 * p), 30 * p + np.arange(p + 1)))
    return pointers, columns, values


# Hand tracking


def bone_transforms(theta, model):
    count = len(model["parents"])
    about_x, about_z = np.zeros(count), np.zeros(count)
    for finger in range(5):
        j, bone = 6 + 4 * finger, 2 + 4 * finger
        about_x[bone], about_z[bone] = theta[j], theta[j + 1]
        about_x[bone + 1], about_x[bone + 2] = theta[j + 2], theta[j + 3]
    absolute = np.empty((count, 4, 4))
    for bone in range(count):
        cx, sx, cz, sz = (
            np.cos(about_x[bone]),
            np.sin(about_x[bone]),
            np.cos(about_z[bone]),
            np.sin(about_z[bone]),
        )
        turn = np.array(
            [
                [cz, -sz * cx, sz * sx, 0.0],
                [sz, cz * cx, -cz * sx, 0.0],
                [0.0, sx, cx, 0.0],
                [0.0, 0.0, 0.0, 1.0],
            ]
        )
        relative, parent = model["base_relatives"][bone] @ turn, model["parents"][bone]
        absolute[bone] = relative if parent < 0 else absolute[parent] @ relative
    return absolute @ model["inverse_base_absolutes"]


def hand_vertices(theta, model):
    blended = model["weights"] @ bone_transforms(theta, model)[:, :3].reshape(-1, 12)
    skinned = (blended.reshape(-1, 3, 4) * model["base_positions"][:, None]).sum(axis=2)
    if model["is_mirrored"]:
        skinned[:, 0] *= -1
    images = np.eye(3)
    if np.sqrt(theta[0:3] @ theta[0:3]) >= 1e-4:
        for k in range(3):
            images[k] = rotate(theta[0:3], images[k])
    return skinned @ images + theta[3:6]


def ht(theta, us, correspondences, points, model):
    vertices = hand_vertices(theta, model)
    if us is None:
        return (points - vertices[correspondences]).ravel()
    corners = vertices[model["triangles"][correspondences]]
    u, v = us[:, 0:1], us[:, 1:2]
    return (points - (u * corners[:, 0] + v * corners[:, 1] + (1 - u - v) * corners[:, 2])).ravel()


def ht_jacobian(theta, us, *data):
    by_theta = vt.jacobian(ht, mode="forward")(theta, us, *data)
    if us is None:
        return by_theta
    # A residual depends only on its own point's coordinates, so one shift of them all gives a whole column.
    by_shift = vt.jacobian(lambda shift: ht(theta, us + shift, *data), mode="forward")(np.zeros(2))
    return np.concatenate((by_shift, by_theta), axis=1)


# A recurrent network with diagonal weights


def sigmoid(x):
    return 1 / (1 + np.exp(-x))


def lstm(main, extra, state, sequence):
    length, width = sequence.shape
    gates = main.reshape(-1, 2, 4, width)
    hidden, cell, score = state[0::2].copy(), state[1::2].copy(), 0.0
    for t in range(length - 1):
        z = sequence[t] * extra[0]
        for layer in range(len(gates)):
            weight, bias, h = gates[layer, 0], gates[layer, 1], hidden[layer]
            forget = sigmoid(z * weight[0] + bias[0])
            take = sigmoid(h * weight[1] + bias[1])
            give = sigmoid(z * weight[2] + bias[2])
            change = np.tanh(h * weight[3] + bias[3])
            cell[layer] = cell[layer] * forget + take * change
            z = give * np.tanh(cell[layer])
            hidden[layer] = z
        y = z * extra[1] + extra[2]
        score += np.sum(sequence[t + 1] * (y - np.log(2 + np.exp(y).sum())))
    return -score / (width * (length - 1))


def lstm_jacobian(main, extra, state, sequence):
    by_main, by_extra = vt.grad(lstm, (0, 1))(main, extra, state, sequence)
    return np.concatenate((by_main.ravel(), by_extra.ravel()))


# Clustering by Newton's method


def kmeans(centroids, points):
    return ((points[:, None] - centroids) ** 2).sum(axis=2).min(axis=1).sum()


def kmeans_direction(centroids, points):
    gradient = vt.grad(lambda moved: kmeans(moved, points))
    slope, curvature = vt.jvp(gradient, (centroids,), (np.ones_like(centroids),))
    return slope / curvature


# A determinant by Laplace expansion


def minor(matrix, row, used):
    """The determinant of the rows from `row` on, in the columns that are not used."""
    total, sign = 0.0, 1.0
    for column in range(len(used)):
        if used[column]:
            continue
        if row == len(used) - 1:
            return matrix[row, column]
        used[column] = True
        total += sign * matrix[row, column] * minor(matrix, row + 1, used)
        used[column] = False
        sign = -sign
    return total


def det(entries, size):
    return minor(entries.reshape(size, size), 0, np.zeros(size, bool))


# An ordinary differential equation


def ode(x, steps):
    def slope(y):
        return np.concatenate((x[:1], x[1:] * y[:-1]))

    y, h = np.zeros(len(x)), 2 / steps
    for _ in range(steps):
        k1 = slope(y)
        k2 = slope(y + h * k1 / 2)
        k3 = slope(y + h * k2 / 2)
        k4 = slope(y + h * k3)
        y = y + h * (k1 + 2 * k2 + 2 * k3 + k4) / 6
    return y


def ode_last(x, steps):
    return ode(x, steps)[-1]


# Linear least squares


def llsq(x, n):
    total = 0.0
    for i in range(n):
        t = 2 * i / (n - 1) - 1
        residual, power = np.sign(t), 1.0
        for coefficient in x:
            residual -= coefficient * power
            power *= t
        total += residual * residual
    return total / 2


# Nested derivatives. `outer` and `inner` each turn a function into its gradient.


def forward(f):
    return vt.jacobian(f, mode="forward")


def reverse(f):
    return vt.grad(f)


def norm(v):
    return np.sqrt(np.sum(v * v))


def minimise(f, x, differentiate):
    gradient_of = differentiate(f)
    step, streak, value, gradient = 1e-5, 0, f(x), gradient_of(x)
    while norm(gradient) > 1e-5:
        if streak == 10:
            step, streak = 2 * step, 0
            continue
        trial = x - step * gradient
        if norm(trial - x) <= 1e-5:
            break
        trial_value = f(trial)
        if trial_value < value:
            x, value, gradient, streak = trial, trial_value, gradient_of(trial), streak + 1
        else:
            step, streak = step / 2, 0
    return x


def miss(w, inner):
    """The square of where a charged particle crosses the axis, when one of two charges is moved by `w`."""

    def potential(z):
        return 1 / norm(z - np.array([10.0, 10.0 - w])) + 1 / norm(z - np.array([10.0, 0.0]))

    position, velocity, h = np.array([0.0, 8.0]), np.array([0.75, 0.0]), 0.1
    while (position + h * velocity)[1] > 0:
        position, velocity = position + h * velocity, velocity - h * inner(potential)(position)
    return (position[0] - velocity[0] * position[1] / velocity[1]) ** 2


def particle(w, outer, inner):
    return minimise(lambda moved: miss(moved, inner), w, outer)


def saddle(first, second, outer, inner):
    start = np.array([first, second])

    def payoff(a, b):
        return a @ a - b @ b

    def best_reply(a, differentiate):
        return minimise(lambda b: -payoff(a, b), start, differentiate)

    a = minimise(lambda a: payoff(a, best_reply(a, inner)), start, outer)
    return np.concatenate((a, best_reply(a, outer)))
