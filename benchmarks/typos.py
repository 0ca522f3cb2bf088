"""Realistic typos: (name, a word that the repair must hold, lhs, rhs, ..., options).

The set and its labels were written by a language model. `python benchmarks/typos.py` prints the
share for which `.repair` names the slip.
"""

# ruff: noqa: E501, F403, F405
import time

import sympy as sp
from identities import *
from sympy import Trace as tr

import postselect as ps

# fmt: off
TYPOS = [
    ("Woodbury, sign", "sign", (C + H * W * H.T).I, C.I + C.I * H * (W.I + H.T * C.I * H).I * H.T * C.I),
    ("Woodbury, inner inverse", "inverse", (C + H * W * H.T).I, C.I - C.I * H * (W + H.T * C.I * H).I * H.T * C.I),
    ("Woodbury, outer inverse", "inverse", (C + H * W * H.T).I, C.I - C.I * H * (W.I + H.T * C.I * H) * H.T * C.I),
    ("Sherman–Morrison, denominator", "sign", (A + a * b.T).I, A.I - A.I * a * b.T * A.I / (1 - tr(b.T * A.I * a))),
    ("determinant lemma", "inverse", det(A + a * b.T), (1 + tr(b.T * A * a)) * det(A)),
    ("determinant of a multiple", "exponent", det(p * A), p ** (N - 1) * det(A)),
    ("inverse of a product", "order", sp.Inverse(A * B), A.I * B.I),
    ("gradient of log det", "transpose", d(log(det(A)), A), A.I),
    ("gradient of a quadratic form", "symmetric", d(tr(a.T * A * a), a), 2 * A * a),
    ("gradient of least squares", "factor", d(tr((b - H * th).T * (b - H * th)), th), -H.T * (b - H * th)),
    ("gradient of a trace", "transpose", d(tr(A * B), A), B),
    ("derivative of an inverse", "sign", d((A + t * B).I, t), (A + t * B).I * B * (A + t * B).I),
    ("derivative of an inverse, order", "order", d((A + t * B).I, t), -((A + t * B).I) * (A + t * B).I * B),
    ("Hessian, missing inverse", "inverse", d(d(-tr((b - H * th).T * C.I * (b - H * th)) / 2, th), th), -H.T * C * H),
    ("score, missing weight", "missing", d(-tr((b - H * th).T * C.I * (b - H * th)) / 2, th), H.T * (b - H * th)),
    ("score of the variance", "exponent", d(-N * log(sigma) - tr(a.T * a) / (2 * sigma**2), sigma), -N / sigma + tr(a.T * a) / sigma**2),
    ("symmetric gradient", "convention", d(log(det(C)), C), 2 * C.I - sp.HadamardProduct(C.I, eye)),
    ("beam power, T for H", "conjugate", abs(tr(u.H * w)) ** 2, tr(w.H * u * u.T * w)),
    ("complex projector, T for H", "conjugate", Z * ps.pinv(Z), Z * (Z.T * Z).I * Z.T, {"assuming": N > M}),
    ("Wirtinger gradient", "factor", d(tr(w.H * R * w), w.conjugate()), 2 * R * w),
    ("missing real part", "real", tr((u + w).adjoint() * (u + w)), tr(u.H * u) + tr(w.H * w) + 2 * tr(u.H * w)),
    ("MVDR power", "inverse", tr(mvdr.adjoint() * R * mvdr), 1 / tr(u.H * R * u)),
    ("vec of a product", "transpose", ps.vec(A * H * G.T * B), kron(B, A) * ps.vec(H * G.T)),
    ("vec, Kronecker order", "order", ps.vec(A * H), kron(A, eye_M) * ps.vec(H)),
    ("Kronecker determinant", "symbol", det(kron(A, W)), det(A) ** N * det(W) ** N),
    ("block inverse, one sign", "sign", sp.BlockMatrix([[C, H], [sp.ZeroMatrix(M, N), W]]).I, sp.BlockMatrix([[C.I, C.I * H * W.I], [sp.ZeroMatrix(M, N), W.I]])),
    ("2 × 2 inverse, one entry", "sign", sp.Inverse(sp.ImmutableMatrix([[p, t], [t, q]])), sp.Matrix([[q, t], [-t, p]]) / (p * q - t**2)),
    ("square of a sum", "commute", (A + B) * (A + B), A * A + 2 * A * B + B * B),
    ("hat matrix", "square", hat, eye),
    ("trace of the residual projector", "sign", tr(eye - hat), N + M),
    ("sum of squares", "sign", Sum(k**2, (k, 0, N - 1)), N * (N + 1) * (2 * N - 1) / 6),
    ("sum, upper end", "N + 1", Sum(k, (k, 0, N)), N * (N - 1) / 2),
    ("centred second moment", "factor", Sum((k - (N - 1) / 2) ** 2, (k, 0, N - 1)), N * (N**2 - 1) / 6),
    ("geometric sum", "one", Sum(t**k, (k, 0, N - 1)), (1 - t ** (N + 1)) / (1 - t)),
    ("Dirichlet kernel, phase", "sign", Sum(exp(I * t * k), (k, 0, N - 1)), exp(-I * t * (N - 1) / 2) * sin(N * t / 2) / sin(t / 2)),
    ("Gaussian integral", "factor", Integral(exp(-(x**2) / (2 * sigma**2)), (x, -oo, oo)), sqrt(pi) * sigma),
    ("Gamma integral", "exponent", Integral(x**2 * exp(-p * x), (x, 0, oo)), 2 / p**2),
    ("second moment of a vector", "sign", E(y * y.T), C - a * a.T, normal),
    ("variance of a quadratic form", "factor", E(tr(e.T * S * e) ** 2), tr(S * C) ** 2 + tr(S * C * S * C), centred),
    ("moment generating function", "factor", E(exp(tr(b.T * y))), exp(tr(b.T * a) + tr(b.T * C * b)), normal),
    ("covariance of least squares", "sigma", E(ls * e * e.T * ls.T), sigma * (H.T * H).I, white),
    ("inverse Wishart mean", "one", E((X * X.T).I), C.I / (M - N), wishart),
    ("Gauss–Markov, direction", "direction", ls * C * ls.T, (H.T * C.I * H).I, "<="),
    ("Kalman gain, missing transpose", "transpose", (C.I + A.T * D.I * A).I * A.T * D.I, C * A * (A * C * A.T + D).I),
]
# fmt: on


def main():
    start, named = time.process_time(), 0
    for name, word, *statement in TYPOS:
        options = statement.pop() if isinstance(statement[-1], dict) else {}
        result = ps.check(*statement, **options)
        named += (is_named := word in (result.repair or ""))
        print(f"{'' if is_named else 'MISSED '}{name}: {result.verdict}; {result.repair}")
    print(f"{named} of {len(TYPOS)} are named, in {time.process_time() - start:.0f} s")


if __name__ == "__main__":
    main()
