"""`matlab_source`, run in Octave and compared with `lambdify`."""

import re

import numpy as np
import pytest
import sympy as sp
from sympy import Sum, Trace, det, exp, log

import postselect as ps
from postselect.numeric.bridge.special_functions import FUNCTIONS, LOGGED
from postselect.symbolic.matrices import operators

N, M = sp.symbols("N M", integer=True, positive=True)
i, j, k = sp.symbols("i j k", integer=True)
a, b, c, sigma = sp.symbols("a b c sigma", real=True)
H, C, Z = sp.MatrixSymbol("H", N, M), sp.MatrixSymbol("C", N, N), ps.complex_matrix("Z", N, M)
x, t, row = sp.MatrixSymbol("x", N, 1), sp.MatrixSymbol("t", M, 1), sp.MatrixSymbol("row", 1, M)
y, cube = sp.IndexedBase("y"), sp.IndexedBase("cube")
rng = np.random.default_rng(5)
VALUES = {
    H: rng.normal(size=(4, 3)),
    C: rng.normal(size=(4, 4)) + 4 * np.eye(4),
    Z: rng.normal(size=(4, 3)) + 1j * rng.normal(size=(4, 3)),
    x: rng.normal(size=4),
    t: rng.normal(size=3),
    row: rng.normal(size=3),
    y: rng.normal(size=4),
    cube: rng.normal(size=(2, 4, 3)),
    (a, b): [0.375, -1.7],
    c: 40.0,
    sigma: 1.3,
}
residual = x - H * t
steering = sp.FunctionMatrix(N, M, sp.Lambda((i, j), exp(sp.I * i * t[j, 0])))
turn = sp.Matrix([[2 + y[i] ** 2, a * i], [b, 3]])
S = ps.special
CASES = {
    "gaussian": ps.hessian(log(det(C)) - Trace(residual.T * C.I * residual) / sigma**2, [t, sigma]),
    "logistic": ps.gradient(Sum(log(1 + exp((H * t)[i, 0])), (i, 0, N - 1)), t),
    "projector": Z.H
    * (sp.Identity(N) - steering * (sp.Adjoint(steering) * steering).I * sp.Adjoint(steering))
    * x,
    "transposes": Z.T * Z.conjugate() - 2 * Z.H * H + t * row,
    "weighted": Z.H * sp.DiagMatrix(x) * C,
    "right_solve": x.T * C.I * sp.DiagMatrix(x),
    "determinants": [det(Z.T * Z), log(det(Z.H * Z)), det(-C.T * C + sp.Identity(N))],
    "traces": [Trace(C * C), Trace(C.I), Trace(Z.T * C * H), (C * C)[1, 1], (C * H)[2, 1], t[2, 0]],
    "explicit": sp.Matrix([[a - b, -a * b, 1], [-(b**2), (-a) ** 3, a / (b / c - 1)]]),
    "precedence": [a ** (b**2), 2 ** (-a), -(a + b) / c, a * (sp.Rational(-7, 3) - c), sp.pi**a],
    "constants": [sp.Rational(10**400 + 1, 3 * 10**400) * a, 10**30 * a, sp.EulerGamma, sp.I],
    "ragged": Sum(y[i] * y[k] * (k + 2), (k, 0, i), (i, 0, N - 1)),
    "nested": Sum(sp.sin(Sum(H[i, j] * exp(i * t[j, 0]), (j, 0, M - 1))), (i, 0, N - 1)),
    "shifted": [Sum((y[i + 1] - y[i]) ** 2, (i, 0, N - 2)), Sum(exp(a * i), (i, 2, 1))],
    "products": [sp.Product(y[i] + 5, (i, 0, N - 1)), log(Sum(exp(c**2 * y[i]), (i, 0, N - 1)))],
    "cube": [Sum(cube[1, i, 2] * y[i], (i, 0, N - 1)), cube[0, 3, 1]],
    "pages": Sum(log(det(sp.MatMul(sp.ImmutableMatrix(turn)) + sp.Identity(2))), (i, 0, N - 1)),
    "page_solves": Sum(sp.sin(Trace(x.T * (C + y[i] * sp.Identity(N)).I * x)), (i, 0, N - 1)),
    "page_tables": Sum(
        sp.cos(
            Trace(ps.expm(sp.FunctionMatrix(M, M, sp.Lambda((j, k), exp(-j * y[i]) / (k + 3)))))
        ),
        (i, 0, N - 1),
    ),
    "conditions": [
        sp.Piecewise((a, (a > b) & ~(c < 1)), (b, True)),
        Sum(sp.Piecewise((y[i - 1], (i > 0) | sp.Eq(a, b)), (7, True)), (i, 0, N - 1)),
    ],
    "operators": [
        sp.KroneckerProduct(Z, C),
        ps.khatri_rao(Z, C * H),
        ps.vec(Z),
        operators.Commutation(N, M),
        operators.Unvec(ps.vec(H), M, N),
        ps.pinv(Z),
        ps.expm(C),
        C**a,
        sp.MatPow(sp.ImmutableMatrix([[c, 1], [0, c]]), a),
    ],
    "functions": [
        f(
            *(
                (2, a)
                if f in (sp.Max, sp.Min, sp.Mod, sp.beta, sp.polygamma) or 1 not in f.nargs
                else (a,)
            )
        )
        for f in FUNCTIONS
        if f not in (sp.erfi, sp.zeta, sp.LambertW, sp.acosh)
    ],
    "logs": [log(f(c) if f is sp.erfc else f(c + 3, c)) for f in LOGGED]
    + [sp.gamma(b) / sp.gamma(b + a), log(sp.cosh(c**2)), log(sp.erf(c + 1) - sp.erf(c))]
    + [sp.lowergamma(4 * c, a), log(sp.uppergamma(a, c**2)), sp.binomial(b, 3), sp.jn(1, b)],
    "tails": [
        f(point, 3, c) for f in (S.Ncx2LogPdf, S.Ncx2LogCdf, S.Ncx2LogSf) for point in (a, c**2)
    ]
    + [S.Ncx2LogInterval(a, c, 2, sigma), sp.marcumq(1, a, sigma), S.LogSubExp(a, b)]
    + [S.NormalLogCdf(-c), S.NormalLogCdf(3 * sigma), S.NormalLogInterval(b, a), S.LogAddExp(a, b)],
    "f_tails": [
        f(*law)
        for f in (S.NcfLogPdf, S.NcfLogCdf, S.NcfLogSf, S.NcfLogSlope)
        for law in [(sigma, 3, 7, c), (c**2, 5, 900, a)]
    ],
}
CASES = {name: case if isinstance(case, list) else [case] for name, case in CASES.items()}


@pytest.fixture(scope="module")
def found(octave):
    sources = {
        f"f_{n}": ps.matlab_source(list(VALUES), case, f"f_{n}") for n, case in CASES.items()
    }
    given = {f"given{n}": value for n, value in enumerate(VALUES.values())}
    script = [
        f"{name} = cell(1, {len(case)}); [{name}{{:}}] = f_{name}({', '.join(given)});"
        for name, case in CASES.items()
    ]
    return octave("\n".join(script), sources, **given)


@pytest.mark.parametrize("name", CASES)
def test_octave_agrees_with_lambdify(found, name):
    expected = ps.lambdify(list(VALUES), CASES[name])(*VALUES.values())
    for expr, ours, theirs in zip(CASES[name], expected, found[name][0], strict=True):
        ours = np.reshape(ours, (-1, 1)) if np.ndim(ours) < 2 else ours
        assert theirs.shape == ours.shape
        np.testing.assert_allclose(
            theirs,
            ours,
            rtol=1e-10,
            atol=1e-13 * ours.size**0.5 * (ours.size > 1),
            err_msg=str(expr),
        )


def test_bad_input_raises_and_bad_scaling_does_not(octave):
    source = ps.matlab_source([C, x, sigma], sigma * C.I * x, "solved")
    calls = [
        "eye(2), [1 2 3], 1",
        "eye(2), [1 2], [1 2]",
        "ones(2, 3), [1 2], 1",
        "hilb(12), 1:12, 1",
    ]
    script = [
        f"try, solved({call}); catch e, said{n} = e.message; end" for n, call in enumerate(calls)
    ]
    script += ["clear e; scaled = solved(A .* s .* s', s, int8(2)) .* s';"]
    plain = np.array([[2.0, 1, 0], [1, 3, -1], [0.5, 1, 4]])
    found = octave("\n".join(script), {"solved": source}, A=plain, s=[1e-12, 1, 1e12])
    for n, words in enumerate(["x has 3 entries", "sigma must be one", "C has size", "singular"]):
        assert words in found[f"said{n}"][0]
    np.testing.assert_allclose(found["scaled"][:, 0], np.linalg.solve(plain, [2, 2, 2]))


def test_names_never_become_code(octave):
    names = [
        "x'); quit(3); %",
        "end",
        "sum",
        "out",
        "a\nb",
        "θ",
        "psi",
        "i",
        "named",
        "take",
        "eye",
    ]
    symbols = [sp.Symbol(name) for name in names]
    expr = sp.I * sp.polygamma(1, sum((n + 1) * symbol for n, symbol in enumerate(symbols)))
    source = ps.matlab_source(symbols, expr, "named")
    assert source.isascii()
    found = octave(f"value = named({', '.join(['0.5'] * 11)});", {"named": source})
    assert found["value"][0, 0] == pytest.approx(1j * float(sp.polygamma(1, 33)))


def test_source_reads_like_matlab():
    bound = (H.T * C.I * H).I * t[0, 0]
    source = ps.matlab_source([H, C, t], bound, name="bound")
    assert source.startswith("function out = bound(H, C, t)\n")
    assert "t(1)" in source and "A \\ B" in source and "inv(" not in source


def test_source_has_none_of_octaves_own_syntax():
    for case in CASES.values():
        source = ps.matlab_source(list(VALUES), case, name="f")
        code = re.sub(r"(?m)^\s*%.*|@\([^)]*\)", "", source)
        assert not re.search(r'[#"!]|\*\*|[-+*/]=|\+\+|\bend(if|for|function)|[)\]]\(', code)


@pytest.mark.parametrize("name", ["2x", "end", "f; quit", "checked_solve", "rcond", "x" * 64, 3])
def test_a_name_in_use_is_refused(name):
    with pytest.raises(ps.InputError, match="name"):
        ps.matlab_source([C], C.I, name)


def test_a_function_that_needs_a_toolbox_is_refused():
    with pytest.raises(ps.DerivationError, match="zeta.*toolbox"):
        ps.matlab_source([a], sp.zeta(a))
