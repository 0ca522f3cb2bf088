"""True textbook identities: (name, lhs, rhs, ..., options).

The set was written by a language model. `python benchmarks/identities.py` prints the share that
`ps.check` proves or agrees with.
"""

# ruff: noqa: E501
import statistics
import time

import sympy as sp
from sympy import Determinant as det
from sympy import HadamardProduct as hadamard
from sympy import I, Integral, Limit, O, Q, Sum, cos, exp, log, oo, pi, sin, sqrt
from sympy import KroneckerProduct as kron
from sympy import Trace as tr

import postselect as ps
from postselect.checking.nodes import derivative as d
from postselect.checking.nodes import expected as E
from postselect.checking.nodes import limit, shaped_like, with_order

N, M, n = sp.symbols("N M n", integer=True, positive=True)
k = sp.Symbol("k", integer=True)
t, x, mu = sp.symbols("t x mu", real=True)
p, q, sigma = sp.symbols("p q sigma", positive=True)
A, B, H, G = (ps.real_matrix(s, N, m) for s, m in zip("ABHG", (N, N, M, M), strict=True))
a, b, y, e = (ps.real_matrix(s, N) for s in "abye")
u, w, z = (ps.complex_matrix(s, N) for s in "uwz")
th, X, Z = ps.real_matrix("theta", M), ps.real_matrix("X", N, M), ps.complex_matrix("Z", N, M)
C, D, W = ps.positive_definite("C", N), ps.positive_definite("D", N), ps.positive_definite("W", M)
S, R = ps.symmetric("S", N), ps.positive_definite("R", N, complex=True)
eye, eye_M, zero = sp.Identity(N), sp.Identity(M), sp.ZeroMatrix(N, 1)
ls = (H.T * H).I * H.T
hat, mvdr, schur = H * ls, R.I * u / tr(u.H * R.I * u), W - H.T * C.I * H
blocks = sp.BlockMatrix([[C, H], [H.T, W]])
steering = sp.FunctionMatrix(N, 1, sp.Lambda((k, sp.Symbol("j")), exp(I * t * k)))
K, m = ps.matrix_function("K", N, N, "positive definite"), ps.matrix_function("m", N, 1, "real")
score = d(-log(det(K(t))) / 2 - tr((y - m(t)).T * K(t).I * (y - m(t))) / 2, t)


def law(symbol, mean, cov, **options):
    return {"model": {symbol: ps.Model.gaussian(mean, cov, [], **options)}}


def given(*conditions):
    return {"assuming": list(conditions)}


normal, centred, white = law(y, a, C), law(e, zero, C), law(e, zero, sigma**2)
circular, scalar = law(z, zero, R, complex=True), law(x, sp.Matrix([mu]), sigma**2)
snapshots = law(X, zero, C, snapshots=M)
wishart = snapshots | given(M > N + 1)
bayes = {"model": law(y, H * th, C)["model"] | law(th, sp.ZeroMatrix(M, 1), W)["model"]}
orthonormal, ordered = given(sp.Eq(H.T * H, eye_M)), given(Q.positive_definite(C - D))

# fmt: off
IDENTITIES = [
    # Matrix algebra.
    ("Woodbury", (C + H * W * H.T).I, C.I - C.I * H * (W.I + H.T * C.I * H).I * H.T * C.I),
    ("Sherman–Morrison", (A + a * b.T).I, A.I - A.I * a * b.T * A.I / (1 + tr(b.T * A.I * a))),
    ("push-through", (eye + H * G.T).I * H, H * (eye_M + G.T * H).I),
    ("difference of inverses", A.I - B.I, A.I * (B - A) * B.I),
    ("parallel sum", (C.I + D.I).I, C * (C + D).I * D),
    ("determinant lemma", det(A + a * b.T), (1 + tr(b.T * A.I * a)) * det(A)),
    ("Sylvester's determinant", det(eye + H * G.T), det(eye_M + G.T * H)),
    ("Schur determinant", det(blocks), det(C) * det(schur)),
    ("block inverse", sp.Inverse(blocks), sp.BlockMatrix([[C.I + C.I * H * schur.I * H.T * C.I, -C.I * H * schur.I], [-schur.I * H.T * C.I, schur.I]])),
    ("mixed product", kron(A, W) * kron(B, W), kron(A * B, W * W)),
    ("Kronecker inverse", sp.Inverse(kron(A, W)), kron(A.I, W.I)),
    ("Kronecker determinant", det(kron(A, W)), det(A) ** M * det(W) ** N),
    ("vec of a product", ps.vec(A * H * W), kron(W.T, A) * ps.vec(H)),
    ("trace by vec", tr(H.T * G), tr(ps.vec(H).T * ps.vec(G))),
    ("Khatri–Rao and vec", ps.vec(H * sp.DiagMatrix(th) * G.T), ps.khatri_rao(G, H) * th),
    ("Khatri–Rao Gram matrix", ps.khatri_rao(Z, Z).H * ps.khatri_rao(Z, Z), hadamard(Z.H * Z, Z.H * Z)),
    ("Hadamard form", tr(a.T * hadamard(A, B) * b), tr(sp.DiagMatrix(a) * A * sp.DiagMatrix(b) * B.T)),
    ("Penrose", Z * ps.pinv(Z) * Z, Z),
    ("pseudo-inverse by the Gram matrix", ps.pinv(H), ps.pinv(H.T * H) * H.T),
    ("determinant of an exponential", det(ps.expm(A)), exp(tr(A))),
    ("square root", C ** sp.S.Half * C.I * C ** sp.S.Half, eye),
    ("finite Neumann series", (eye - A) * shaped_like(Sum(A**k, (k, 0, n - 1)), A), eye - A**n),
    ("partitioned projector", sp.BlockMatrix([[H, a]]) * ps.pinv(sp.BlockMatrix([[H, a]])), hat + (eye - hat) * a * a.T * (eye - hat) / tr(a.T * (eye - hat) * a)),
    # Conditions.
    ("orthonormal columns", hat, H * H.T, orthonormal),
    ("Parseval", tr((H * th).T * H * th), tr(th.T * th), orthonormal),
    ("orthogonal similarity", tr(A * B * A.T), tr(B), given(Q.orthogonal(A))),
    ("orthogonal determinant", det(A) ** 2, 1, given(Q.orthogonal(A))),
    ("unitary invariance", tr((Z * th).adjoint() * Z * th), tr(th.T * th), given(Q.unitary(Z))),
    ("Householder", (eye - 2 * a * a.T) ** 2, eye, given(sp.Eq(tr(a.T * a), 1))),
    ("idempotent", (eye + A).I, eye - A / 2, given(sp.Eq(A * A, A))),
    ("commuting square", (A + B) ** 2, A**2 + 2 * A * B + B**2, given(sp.Eq(A * B, B * A))),
    ("orthogonal subspaces", hat * a, zero, given(sp.Eq(H.T * a, sp.ZeroMatrix(M, 1)))),
    ("diagonal determinant", det(A), sp.Product(A[k, k], (k, 0, N - 1)), given(Q.diagonal(A))),
    # Inequalities.
    ("inverses reverse the order", D.I, C.I, ">", ordered),
    ("determinants keep it", det(C), det(D), ">", ordered),
    ("square roots keep it", C ** sp.S.Half, D ** sp.S.Half, ">=", ordered),
    ("Schur complement", schur, 0, ">", given(Q.positive_definite(blocks))),
    ("Cauchy–Schwarz", abs(tr(u.H * w)) ** 2, tr(u.H * R * u) * tr(w.H * R.I * w), "<="),
    ("Hadamard's inequality", det(C), sp.Product(C[k, k], (k, 0, N - 1)), "<="),
    ("Schur product", hadamard(C, D), 0, ">"),
    ("divergence is nonnegative", tr(D.I * C) - N + log(det(D) / det(C)), 0, ">="),
    ("means of eigenvalues", det(C) ** (1 / N), tr(C) / N, "<="),
    ("Gauss–Markov", ls * C * ls.T, (H.T * C.I * H).I, ">="),
    ("any unbiased linear estimator", G.T * C * G, (H.T * C.I * H).I, ">=", given(sp.Eq(G.T * H, eye_M))),
    ("MVDR is optimal", tr(w.H * R * w), 1 / tr(u.H * R.I * u), ">=", given(sp.Eq(tr(w.H * u), 1))),
    ("Chernoff's bound on the normal tail", sp.erfc(p / sqrt(2)) / 2, exp(-(p**2) / 2) / 2, "<="),
    # Calculus.
    ("gradient of log det", d(log(det(A)), A), A.I.T),
    ("gradient of a determinant", d(det(A), A), det(A) * A.I.T),
    ("gradient of a trace of an inverse", d(tr(A.I * B), A), -(A.I * B * A.I).T),
    ("gradient of a Gram determinant", d(log(det(H.T * H)), H), 2 * ls.T),
    ("Rayleigh quotient", d(tr(a.T * S * a) / tr(a.T * a), a), 2 * (S - tr(a.T * S * a) / tr(a.T * a) * eye) * a / tr(a.T * a)),
    ("gradient of a norm", d(sqrt(tr(a.T * a)), a), a / sqrt(tr(a.T * a))),
    ("Wirtinger gradient", d(tr((u - Z * th).adjoint() * (u - Z * th)), Z.conjugate()), -(u - Z * th) * th.T),
    ("Jacobi's formula", d(log(det(K(t))), t), tr(K(t).I * d(K(t), t))),
    ("derivative of an exponential", d(ps.expm(t * A), t), A * ps.expm(t * A)),
    ("derivative of a projector", d((H + t * G) * ps.pinv(H + t * G), t) * (H + t * G), (eye - (H + t * G) * ps.pinv(H + t * G)) * G),
    # Estimation.
    ("Kalman gain", (W.I + H.T * C.I * H).I * H.T * C.I, W * H.T * (H * W * H.T + C).I),
    ("mean of a quadratic form", E(tr(y.T * A * y)), tr(A * C) + tr(a.T * A * a), normal),
    ("its variance", E(tr(y.T * S * y) ** 2) - E(tr(y.T * S * y)) ** 2, 2 * tr(S * C * S * C) + 4 * tr(a.T * S * C * S * a), normal),
    ("Isserlis", E(e * e.T * A * e * e.T), C * (A + A.T) * C + tr(A * C) * C, centred),
    ("residual energy", E(tr(e.T * (eye - hat) * e)), (N - M) * sigma**2, white),
    ("moment generating function", E(exp(tr(b.T * y))), exp(tr(b.T * a) + tr(b.T * C * b) / 2), normal),
    ("characteristic function", E(exp(I * tr(b.T * e))), exp(-tr(b.T * C * b) / 2), centred),
    ("tilted mean", E(exp(tr(b.T * e)) * e), exp(tr(b.T * C * b) / 2) * C * b, centred),
    ("Gaussian of a Gaussian", E(exp(-tr(e.T * D * e) / 2)), 1 / sqrt(det(eye + C * D)), centred),
    ("Chapman–Robbins denominator", E(exp(2 * tr(b.T * C.I * e) - tr(b.T * C.I * b))), exp(tr(b.T * C.I * b)), centred),
    ("Slepian–Bangs", E(score**2), tr(d(m(t), t).T * K(t).I * d(m(t), t)) + tr((K(t).I * d(K(t), t)) ** 2) / 2, law(y, m(t), K(t))),
    ("Bayesian cross-covariance", E(th * y.T), W * H.T, bayes),
    ("Bayesian data covariance", E(y * y.T), H * W * H.T + C, bayes),
    ("Wishart mean", E(X * X.T), M * C, snapshots),
    ("Wishart second moment", E(X * X.T * X * X.T), M * (M + 1) * C * C + M * tr(C) * C, snapshots),
    ("inverse Wishart mean", E((X * X.T).I), C.I / (M - N - 1), wishart),
    ("inverse χ² mean", E(1 / tr(e.T * e)), 1 / (sigma**2 * (N - 2)), white | given(N > 2)),
    ("folded normal", E(abs(x - mu)), sigma * sqrt(2 / pi), scalar),
    ("truncated normal", E(x, x > mu), mu + sigma * sqrt(2 / pi), scalar),
    ("entropy", E(log(det(2 * pi * C)) / 2 + tr(e.T * C.I * e) / 2), log(det(2 * pi * sp.E * C)) / 2, centred),
    # Array processing.
    ("circularity", E(z * z.T), 0, circular),
    ("complex fourth moment", E(abs(tr(w.H * z)) ** 4), 2 * tr(w.H * R * w) ** 2, circular),
    ("complex Isserlis", E(z * z.H * A * z * z.H), R * A * R + tr(A * R) * R, circular),
    ("complex inverse Wishart", E((Z * Z.H).I), R.I / (M - N), law(Z, zero, R, complex=True, snapshots=M) | given(M > N)),
    ("MVDR power", tr(mvdr.adjoint() * R * mvdr), 1 / tr(u.H * R.I * u)),
    ("one source in white noise", (p * u * u.H + q * eye).I * u, u / (q + p * tr(u.H * u))),
    ("its determinant", det(p * u * u.H + q * eye), q ** (N - 1) * (q + p * tr(u.H * u))),
    ("steering norm", tr(steering.adjoint() * steering), N),
    ("steering derivative", tr(steering.adjoint() * d(steering, t)), I * N * (N - 1) / 2),
    ("Dirichlet kernel", Sum(exp(I * t * k), (k, 0, N - 1)), exp(I * t * (N - 1) / 2) * sin(N * t / 2) / sin(t / 2)),
    ("aperture moment", Sum((k - (N - 1) / 2) ** 2, (k, 0, N - 1)), N * (N**2 - 1) / 12),
    ("isotropic noise", Integral(exp(I * p * cos(x)), (x, 0, 2 * pi)), 2 * pi * sp.besselj(0, p)),
    ("Rice normalisation", Integral(x * exp(-(x**2 + p**2) / 2) * sp.besseli(0, p * x), (x, 0, oo)), 1),
    ("Craig's formula", Integral(exp(-(p**2) / (2 * sin(x) ** 2)), (x, 0, pi / 2)) / pi, sp.erfc(p / sqrt(2)) / 2),
    ("autoregressive spectrum", Sum(t ** abs(k) * cos(k * x), (k, -oo, oo)), (1 - t**2) / (1 - 2 * t * cos(x) + t**2), given(abs(t) < 1)),
    # Limits and orders.
    ("ridge to least squares", limit((H.T * H + p * eye_M).I * H.T, p, 0), ps.pinv(H)),
    ("high signal-to-noise ratio", limit((p * H * H.T + eye).I, p, oo), eye - hat),
    ("flat prior", limit((H.T * C.I * H + W.I / p).I, p, oo), (H.T * C.I * H).I),
    ("matrix compound interest", limit((eye + A / n) ** n, n, oo), ps.expm(A)),
    ("Mills' ratio", Limit(p * exp(p**2) * sp.erfc(p), p, oo), 1 / sqrt(pi)),
    ("ratio of Gammas", Limit(sp.gamma(p + q) / (sp.gamma(p) * p**q), p, oo), 1),
    ("ratio of Bessel functions", Limit(sp.besseli(1, p) / sp.besseli(0, p), p, oo), 1),
    ("Student to normal", Limit((1 + t**2 / p) ** (-(p + 1) / 2), p, oo), exp(-(t**2) / 2)),
    ("Euler's constant", Limit(Sum(1 / k, (k, 1, n)) - log(n), n, oo), sp.EulerGamma),
    ("perturbed determinant", det(eye + t * A), with_order(1 + t * tr(A), O(t**2))),
    ("perturbed inverse", (C + t * A).I, with_order(C.I - t * C.I * A * C.I, O(t**2))),
    ("Stirling", sp.loggamma(p), with_order((p - sp.S.Half) * log(p) - p + log(2 * pi) / 2, O(1 / p, (p, oo)))),
    ("large-sample sum", Sum(k**2, (k, 0, n - 1)), n**3 / 3 + O(n**2, (n, oo))),
]
# fmt: on


def main():
    times, held = [], 0
    for name, *statement in IDENTITIES:
        options = statement.pop() if isinstance(statement[-1], dict) else {}
        start, result = time.process_time(), ps.check(*statement, **options)
        times.append(time.process_time() - start)
        held += bool(result)
        if not result or times[-1] > 1:
            print(f"{name}: {result.verdict} in {times[-1]:.1f} s; {result.reason}", flush=True)
    print(
        f"{held} of {len(times)} hold; median {statistics.median(times):.2f} s, in all {sum(times):.0f} s"
    )


if __name__ == "__main__":
    main()
