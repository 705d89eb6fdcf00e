"""Inverses of tables, digits, masks, copies, running totals, singular matrices, bands and Fourier transforms."""

import numpy as np
import pytest
import support
from inverse_checks import close, differentiates, fails, interpreted, laws, plan_of, slopes
from support import normal

import volte as vt
from volte.inversion import bands
from volte.ir import nodes

RNG = np.random.default_rng(0)
BYTES = RNG.integers(256, size=12).astype(np.uint8)


def comes_back(f, x, *known, **options):
    """With the principal parameters too."""
    g = laws(f, x, *known, **options)
    close(interpreted(g)(f(x, *known), *known), x)
    return g


def test_a_hue_in_degrees_is_unwrapped_into_the_range_of_its_angle():
    def polar(p):
        return np.hypot(p[0], p[1]), np.degrees(np.arctan2(p[1], p[0])) % 360

    comes_back(polar, tuple(normal(2, 9)))


def test_a_cipher_with_a_substitution_box():
    def encrypt(data, box):
        out, last = np.empty_like(data), np.uint8(7)
        for i in range(len(data)):
            out[i] = last = box[data[i] ^ last] + np.uint8(3)
        return out

    comes_back(encrypt, BYTES[:3], RNG.permutation(256).astype(np.uint8))


def test_a_table_gives_every_index_of_a_value():
    g, table = vt.inverse(lambda i, table: table[i]), np.array([5, 8, 5, 2])
    assert g(2, table) == 3
    assert sorted(g.all(5, table)) == [-4, -2, 0, 2]
    fails(g, 7, table, match="the table does not hold")


def left_differences(image):
    out = image.copy()
    out[:, 1:] -= image[:, :-1]
    return out


def base64(b):
    first, second, third = b[0::3], b[1::3], b[2::3]
    return np.stack(
        [first >> 2, (first & 3) << 4 | second >> 4, (second & 15) << 2 | third >> 6, third & 63], 1
    )


@pytest.mark.parametrize(
    ("f", "x"),
    [
        (base64, BYTES),
        (
            lambda p: p[:, 0].astype(np.uint32) << 16 | p[:, 1].astype(np.uint32) << 8 | p[:, 2],
            BYTES.reshape(4, 3),
        ),
        (lambda x: x.view(np.uint8), BYTES.view(np.uint32)),
        (np.unpackbits, BYTES),
        (lambda s: (s // 3600, s % 3600 // 60, s % 60), -47262),
        (lambda s: (s // 3600, s // 60 % 60, s % 60), np.arange(9) * 7777),
        (lambda x: np.diff(x, prepend=0), np.arange(9) ** 3),
        (lambda x: np.diff(x, append=1.0), normal(9)),
        (lambda x: np.diff(x, axis=0, prepend=0), normal(4, 3)),
        (left_differences, BYTES.reshape(3, 4)),
        (lambda x: np.tile(x, 2), BYTES),
        (lambda x: np.repeat(np.exp(x), 3), normal(9)),
    ],
)
def test_encodings_that_lose_nothing_have_no_parameters(f, x):
    comes_back(f, x, slots=0)


def test_copies_must_agree():
    fails(vt.inverse(lambda x: np.tile(x, 2), like=np.zeros(9), check=False), np.arange(18.0))


def test_the_lowest_digits_leave_a_period():
    g = comes_back(lambda n: (n // 100 % 10, n // 10 % 10, n % 10), 472, slots=1, domain=(0, 2500))
    assert sorted(g.all((4, 7, 2))) == [472, 1472, 2472]
    fails(g, (4, 17, 2))


def test_the_principal_digits_are_those_of_divmod():
    comes_back(lambda t: t[0] * 3600 + t[1] * 60 + t[2], (13, 7, 42))
    comes_back(lambda p, width: p[0] * width + p[1], (np.arange(9), np.arange(9) % 7), 7)
    laws(lambda t: t[0] * 60 - t[1], (3, -500))


@pytest.mark.parametrize("x", [normal(5), np.array([4, -1, 7, 0, 9])])
def test_the_total_of_a_bin_is_shared_out(x):
    def binned(x, bins):
        totals = np.ones(4, x.dtype)
        np.add.at(totals, bins, x + 2)
        return totals

    bins = np.array([0, 2, 1, 2, 0])
    fails(laws(binned, x, bins, slots=1), np.arange(4).astype(x.dtype), bins)


def test_writes_under_a_mask():
    def scaled(x, mask):
        x = x.copy()
        x[mask] = x[mask] * 2 + 1
        x[x < 0] *= 0.1
        return x

    comes_back(scaled, normal(9), normal(9, 1)[:, 0] > 0)


def test_a_nest_of_loops_is_solved_pixel_by_pixel():
    def convert(image):
        out = np.empty_like(image)
        for i in range(image.shape[0]):
            for j in range(image.shape[1]):
                r, g = image[i, j, 0], image[i, j, 1]
                if r > 0:
                    out[i, j, 0], out[i, j, 1] = r + g, r
                else:
                    out[i, j, 0], out[i, j, 1] = r - g, 2 * r
        return out

    comes_back(convert, normal(3, 4, 2))


def test_running_totals_invert_to_differences_that_are_independent():
    y = normal(99)
    differences = vt.inverse(lambda x: np.cumsum(x), check=False)
    assert "threaded" in str(vt.explain(differences, y))
    close(differences(y), np.diff(y, prepend=0))
    differentiates(lambda x: np.cumprod(x.cumsum(0), 1), normal(3, 2))


def test_a_scan_of_any_length_is_swept():
    def filtered(x, decay):
        return vt.scan(lambda p, q: (p[0] * q[0], q[0] * p[1] + q[1]), (1.0, 0.0), (decay, x))[1]

    g, x, decay = vt.inverse(filtered), normal(9), RNG.random(9)
    assert "swept" in plan_of(g, x, decay)
    close(interpreted(g)(filtered(x, decay), decay), x)


def test_a_function_with_a_custom_derivative_is_inverted_by_its_values():
    @vt.custom_jvp
    def softplus(x):
        return np.log1p(np.exp(x))

    softplus.defjvp(lambda primals, tangents: (softplus(*primals), tangents[0] / (1 + np.exp(-primals[0]))))
    comes_back(lambda x: softplus(x) * 2, normal(4), slots=0)


@pytest.mark.parametrize(("shape", "columns"), [((7,), 7), ((7, 3), 7), ((5,), 5)])
@pytest.mark.sampled(one_in=3)
def test_a_singular_matrix_gives_a_preimage_where_there_is_one(shape, columns):
    matrix, x = normal(7, 3) @ normal(3, columns), normal(*shape)
    g = vt.inverse(lambda x, matrix: matrix @ x, like=x, check=False)
    close(matrix @ interpreted(g)(matrix @ x, matrix), matrix @ x)
    fails(g, matrix @ x + 1, matrix, match="^no solution:")


def test_a_branch_that_was_passed_over_leaves_doubt():
    def folded(x):
        u = np.exp(x) - 1
        return -u if u < 0 else u

    fails(vt.inverse(folded), 3.0, match="^no solution with these parameters")
    fails(vt.inverse(folded), -3.0, match="^no solution:")


def test_a_flat_piece_is_a_root_despite_rounding():
    laws(lambda x: np.arcsinh(np.arctan2(x, x)), normal(9), closed=False)


def test_listing_stops_at_the_first_step_that_a_while_loop_cannot_have_taken():
    def reduced(x):
        while x > 100:
            x = x - 30
        return x

    assert sorted(vt.inverse(reduced).all(np.uint8(95))) == [95, 125, 155, 185, 215, 245]


def test_a_bounded_scale_needs_no_guard():
    g = vt.inverse(lambda x, s: x * np.exp(2 * np.tanh(s)) + s, check=False)
    assert not any(isinstance(op, nodes.Reduce) for op in support.traced(g, normal(9), normal(9)).body.walk())


def periodic(u, weight):
    return u + u**3 / 9 - weight * (np.roll(u, 1) - 2 * u + np.roll(u, -1))


def test_a_filter_of_any_length_is_undone_in_its_band():
    x, taps = normal(20_000), np.array([1, 0.5, 0.2])
    close(vt.inverse(np.convolve, like=x)(np.convolve(x, taps), taps), x)


def test_a_band_has_the_slopes_of_the_dense_system(monkeypatch):
    monkeypatch.setattr(bands, "MOST_DENSE_UNKNOWNS", 0)
    x, direction = normal(12), normal(12, 1)[:, 0]
    g, y = vt.inverse(periodic), periodic(x, 0.3)
    matrix = slopes(periodic, x, 0.3)

    def both(y):
        return vt.grad(lambda y: g(y, 0.3) @ direction)(y), g.logdet(y, 0.3)

    close(interpreted(both)(y), (np.linalg.solve(matrix.T, direction), -np.linalg.slogdet(matrix)[1]), 1e-7)


def test_a_spectral_step_and_its_determinant():
    def step(psi, phase):
        return np.fft.ifft(np.fft.fft(psi, norm="ortho") * phase)

    psi, phase = normal(6) + 1j * normal(6, 1)[:, 0], np.exp(1j * np.arange(6) + 0.1)
    g = vt.inverse(step, check=False)
    found, logarithm, params = vt.jit(lambda y: (g(y, phase), g.logdet(y, phase), g.params(y, phase)))(
        step(psi, phase)
    )
    close((found, logarithm), (psi, np.float64(6 * np.log(6) - 1.2)))
    assert not params


def test_real_transforms_keep_what_they_lose_as_parameters():
    def shifted(x, factor):
        return np.fft.irfft(np.fft.rfft(x) * factor, len(x))

    def attempts(x, y, factor):
        return g.attempt(y, factor), g.attempt(y, factor, params=g.params(x, factor))

    g, x, attempts = vt.inverse(shifted, check=False), normal(8), vt.jit(attempts)
    for last, is_principal in ((1, True), (1 + 1j, False)):
        factor = np.array([1, 2j, 1 - 1j, 0.5, last])
        principal, own = attempts(x, shifted(x, factor), factor)
        close(own[:2], (x, True))
        assert principal[1] == is_principal == np.allclose(principal[0], x)


WORD = 0xFFFFFFFF


def masked_rounds(words, rounds):
    a, b = words
    for k in range(rounds):
        a = (a + ((b << 4) ^ (b >> 5)) + k) & WORD
        b = (((a << 4) ^ (a >> 5)) - b) % (WORD + 1)
    return a, b


@pytest.mark.parametrize("domain", [None, (0, WORD)])
def test_rounds_on_python_integers_that_are_masked_to_a_word(domain):
    comes_back(masked_rounds, (123456789, 4087654321), 9, domain=domain)


def test_one_masked_sum_comes_back_into_its_domain():
    comes_back(lambda a, key: (a + key) & WORD, WORD - 1, 77, domain=(0, WORD))
    assert vt.inverse(lambda a, key: (a + key) & WORD)(75, 77) == -2


def test_a_loop_that_interleaves_bits():
    def morton(p):
        code = 0
        for i in range(16):
            code |= ((p[0] >> i) & 1) << (2 * i) | ((p[1] >> i) & 1) << (2 * i + 1)
        return code

    comes_back(morton, (1234, 40000), domain=(0, 65535))


def test_a_float_comes_back_from_its_bits_but_has_no_slope_through_them():
    def scrambled(x):
        return x.view(np.uint64) ^ np.uint64(0x5555)

    comes_back(scrambled, normal(5))
    with pytest.raises(vt.CompileError, match="bits of a float"):
        vt.grad(lambda x: np.sum((x.view(np.int64) + 2**52).view(np.float64)))(normal(5))
    signs = interpreted(vt.grad(lambda x: np.sum(np.where(x.view(np.int64) < 0, -x, x))))(normal(5))
    close(signs, np.sign(normal(5)))


def mixed_colours(pixels, matrix):
    return np.cbrt(np.exp(pixels) @ matrix)


def test_a_small_matrix_for_each_pixel_stores_no_intermediate():
    pixels, matrix = normal(20_000, 3), np.eye(3) + 0.1
    g, y = vt.inverse(mixed_colours, check=False), mixed_colours(pixels, matrix)
    close(g(y, matrix), pixels)
    assert vt.profile(g, y, matrix).peak_bytes < 1.7 * y.nbytes


@pytest.mark.parametrize("f", [lambda x, m: x @ m, lambda x, m: (m.T @ x.T).T])
def test_one_pixel_outside_the_range_of_a_small_singular_matrix_is_noticed(f):
    matrix = np.outer([1.0, 2, 3], [1, 0, 1]) + np.diag([0.0, 1, 0])
    g, y = interpreted(vt.inverse(f, check=False)), normal(9, 3) @ matrix
    close(g(y, matrix) @ matrix, y)
    y[5, 2] += 1
    with pytest.raises(vt.NoSolution, match="singular"):
        g(y, matrix)
