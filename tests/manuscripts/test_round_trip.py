"""Whatever `ps.latex` prints reads back to an equal expression, and no text breaks the reader."""

import random

import pytest
import sympy as sp

import postselect as ps

N, M = sp.symbols("N M", integer=True, positive=True)
a, theta = sp.symbols("a theta_1", real=True)
sigma, z = sp.Symbol("sigma", positive=True), sp.Symbol("z", complex=True)
k = sp.Symbol("k", integer=True)
x, w = ps.real_matrix("x", N), ps.complex_matrix("w", N)
C, Z = ps.positive_definite("C", N), ps.complex_matrix("Z", N, N)
H, mu = ps.real_matrix("H", N, M), ps.real_matrix("mu", M)
DECLARE = r"""
N, M: size
a, \theta_1: real
\sigma: positive
z: complex
\mathbf{x}: real N
\mathbf{w}: complex N
\mathbf{C}: positive definite N
\mathbf{Z}: complex N x N
\mathbf{H}: real N x M
\boldsymbol{\mu}: real M
"""


def scalar(rng, depth):
    if depth == 0:
        return rng.choice([a, theta, sigma, z, N, sp.Rational(2, 3), sp.pi, sp.I, x[0, 0], Z[0, 0]])
    s, v, m = (lambda part=part: part(rng, depth - 1) for part in (scalar, vector, square))
    return rng.choice([
        lambda: s() + s(), lambda: s() - s(), lambda: s() * s(), lambda: s() / (s() + sigma),
        lambda: s() ** rng.choice([2, 3, -1]), lambda: sp.sqrt(sigma + a**2) * s(),
        lambda: rng.choice([sp.exp, sp.sin, sp.cos, sp.atan, sp.erf])(a * sigma + theta) * s(),
        lambda: sp.log(sigma + N) ** 2 * s(), lambda: sp.Abs(s()), lambda: sp.conjugate(s()),
        lambda: sp.re(z) * s(), lambda: sp.Trace(m()), lambda: sp.Determinant(m()),
        lambda: sp.Trace(v().adjoint() * v()), lambda: sp.Sum(k * s(), (k, 1, M)) + s(),
        lambda: sp.Sum(x[k, 0] * w[k, 0], (k, 0, N - 1)) * s(),
        lambda: sp.Piecewise((s(), (a > 0) & (theta < 1)), (theta, True)),
    ])()  # fmt: skip


def vector(rng, depth):
    if depth == 0:
        return rng.choice([x, w, H * mu])
    s, v, m = (lambda part=part: part(rng, depth - 1) for part in (scalar, vector, square))
    return rng.choice([
        lambda: v() + v(), lambda: s() * v() - x, lambda: m() * v(), lambda: v().conjugate(),
        lambda: sp.HadamardProduct(v(), v()),
    ])()  # fmt: skip


def square(rng, depth):
    if depth == 0:
        return rng.choice([C, Z, H * H.T, C + sp.Identity(N)])
    s, v, m = (lambda part=part: part(rng, depth - 1) for part in (scalar, vector, square))
    return rng.choice([
        lambda: m() + m(), lambda: m() - s() * m(), lambda: m() * m(), lambda: m().T,
        lambda: m().adjoint(), lambda: sp.Inverse(m() + C), lambda: v() * v().T,
        lambda: sp.DiagMatrix(v()), lambda: sp.HadamardProduct(m(), m()), lambda: m() ** 2,
        lambda: H * ps.pinv(H) * m(),
    ])()  # fmt: skip


def stacked(rng, depth):
    m = square(rng, depth - 1)
    return rng.choice([
        ps.vec(m), sp.KroneckerProduct(m, H), sp.KroneckerProduct(mu.T, m) * ps.vec(H),
        ps.khatri_rao(m, Z), sp.BlockMatrix([[m, H], [H.T, sp.ZeroMatrix(M, M)]]),
        sp.ImmutableMatrix([[scalar(rng, depth - 1), 1], [a, sigma]]),
    ])  # fmt: skip


def round_trip(seed, depth=2):
    rng = random.Random(seed)
    expr = rng.choice([scalar, vector, square, stacked])(rng, depth)
    back = ps.read_latex(ps.latex(expr), DECLARE)
    assert back == expr or ps.check(back, expr, at={N: 3, M: 2}), ps.latex(expr)


@pytest.mark.parametrize("seed", range(30))
def test_what_is_printed_reads_back(seed):
    round_trip(seed)


@pytest.mark.parametrize("wrt", [x, mu, H, sigma])
def test_derived_formulas_read_back(wrt):
    gap = x - H * mu
    f = sp.Trace(gap.T * (C + sigma * H * H.T).inv() * gap) + sp.Sum(sp.exp(x[k, 0]), (k, 0, N - 1))
    slope = ps.gradient(f, wrt)
    assert ps.check(ps.read_latex(ps.latex(slope), DECLARE), slope, at={N: 3, M: 2})


PIECES = r"""
a z N k e j d I T 0 1 2 \sigma \mathbf{x} \mathbf{C} \mathbf{H} \mathbf{I} \mathbf{0} { } ( ) [ ]
\{ \} ^ _ ^T ^H ^* ^{-1} ^2 _k _{ij} ' + - = / , ; . ! | \| & \\ \quad \cdot \otimes \odot \dots
\infty \to < \frac \sqrt \hat \bar \bm \text \left \right \sum \sum_{k=1}^N \int_0^1 \lim_{a\to0}
\partial \nabla \nabla_{\mathbf{x}} \frac{\partial}{\partial a} \log \exp \det \operatorname{tr}
\operatorname{diag} \mathbb{E} \begin{bmatrix} \end{bmatrix} \begin{cases} \end{cases} \def
\newcommand # $ % \overset é θ
""".split()  # noqa: SIM905


def soup(seed):
    """Half are random pieces, and half are true formulas with a few pieces changed."""
    rng = random.Random(seed)
    if seed % 2:
        return " ".join(rng.choices(PIECES, k=rng.randint(1, 7)))
    words = ps.latex(rng.choice([scalar, vector, square])(rng, 1)).split()
    for _ in range(rng.randint(1, 2)):
        at = rng.randrange(len(words) + 1)
        words[at : at + rng.randint(0, 1)] = [rng.choice(PIECES)]
    return " ".join(words)


def test_any_text_is_read_or_refused():
    read = 0
    for seed in range(200):
        try:
            read += isinstance(ps.read_latex(soup(seed), DECLARE), sp.Basic)
        except ps.InputError as error:
            assert str(error)
    assert 10 < read < 120
