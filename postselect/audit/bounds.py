"""Section VI, (55) to (79): the post-selection bounds and their information matrices."""

from functools import cache
from typing import Any

import numpy as np
import sympy as sp

import postselect as ps
from postselect.audit.bench import (
    INTERPRETATIONS,
    NAIVE,
    NORMALIZED,
    SELECTIVE,
    Bench,
    Function,
    Region,
    gradient,
    hessian,
    outer,
)
from postselect.audit.cases import GENERAL, ONE_CANDIDATE, defined, per_region, tried
from postselect.audit.findings import GRADIENT_IN_MEAN, MISSING_INVERSE
from postselect.audit.unbiasedness import (
    NONLINEAR,
    local_affine_bound,
    local_mcrb,
    through_tanh,
    unbiased_at_one_pdf,
)
from postselect.checking.claims import Claim
from postselect.numeric.arrays import Array
from postselect.symbolic.models.expectations import expectation

INFORMATION = "Problem.bound"


def own_score(r: Region, theta: Array) -> Function:
    """∇log f_k."""
    return lambda x: gradient(lambda t: r.log_f(x, t), theta)


def A_I(b: Bench, k: int, theta: Array) -> Array:
    return b.given(k, lambda x: hessian(lambda t: b.regions[k].log_f(x, t), theta))


def B_I(b: Bench, k: int, theta: Array) -> Array:
    return b.given(k, lambda x: outer(own_score(b.regions[k], theta)(x)))


def log_z(b: Bench, name: str, k: int) -> Function:
    """log α or log π_k, as a function of θ⁽ᵏ⁾."""
    if name == SELECTIVE:
        return b.regions[k].log_pi
    return lambda own: np.log(b.pis(b.stacked(k, own)).sum())


def at(name: str, b: Bench, k: int, pseudo_true: bool) -> Array:
    return b.vartheta(name, k) if pseudo_true else b.regions[k].theta


def defining(matrix: Any, name: str, pseudo_true: bool = False) -> Any:
    """(56) or (59), for each k."""
    return per_region(lambda b, k, r: matrix(b, name, k, at(name, b, k, pseudo_true)))


def score_identity(name: str) -> tuple[Any, Any]:
    """(69) and (74)."""
    return (
        per_region(lambda b, k, r: b.score(name, k, r.theta)(r.observed)),
        per_region(
            lambda b, k, r: own_score(r, r.theta)(r.observed) - gradient(log_z(b, name, k), r.theta)
        ),
    )


def printed_A(name: str, pseudo_true: bool = False) -> Any:
    """(70) and (75)."""

    def side(b: Bench, k: int, r: Region) -> Array:
        theta = at(name, b, k, pseudo_true)
        return A_I(b, k, theta) - hessian(log_z(b, name, k), theta)

    return per_region(side)


def printed_B(name: str) -> Any:
    """(71) and (76)."""

    def side(b: Bench, k: int, r: Region) -> Array:
        s, g = b.given(k, own_score(r, r.theta)), gradient(log_z(b, name, k), r.theta)
        return B_I(b, k, r.theta) - outer(s, g) - outer(g, s) + outer(g)

    return per_region(side)


def stationarity(name: str) -> tuple[Any, Any]:
    """(72) and (77)."""
    return (
        per_region(lambda b, k, r: gradient(log_z(b, name, k), b.vartheta(name, k))),
        per_region(lambda b, k, r: b.given(k, own_score(r, b.vartheta(name, k)))),
    )


def at_stacked_pseudo_true(b: Bench) -> Array:
    """∇log α, with every candidate at its own pseudo-true vector."""
    stack = b.each(lambda k, r: b.vartheta(NORMALIZED, k))
    return gradient(lambda theta: np.log(b.pis(theta).sum()), stack)


def printed_B_at_pseudo_true(name: str) -> Any:
    """(73) and (78)."""

    def side(b: Bench, k: int, r: Region) -> Array:
        vartheta = b.vartheta(name, k)
        return B_I(b, k, vartheta) - outer(gradient(log_z(b, name, k), vartheta))

    return per_region(side)


def vanishing_gradient(equation: int, name: str, pdf: str) -> Claim:
    # One is added to both sides, to give the tolerance something to be relative to.
    in_mean = per_region(lambda b, k, r: 1 + b.given(k, b.score(name, k, b.vartheta(name, k))))
    return tried(
        f"before-{equation}", f"at the pseudo-true vector, ∇log {pdf}(x; θ) = 0",
        per_region(lambda b, k, r: b.score(name, k, b.vartheta(name, k))(r.observed)), 0,
        expect="refuted", finding=GRADIENT_IN_MEAN,
        note=f"The gradient vanishes in conditional mean, not at each x. "
        f"That is all that ({equation}) needs.",
        correction=tried("mean", f"E[∇log {pdf} | Ψ = k] = 0", in_mean, lambda b: 1 + 0 * b.theta),
    )  # fmt: skip


def total_mse(b: Bench) -> tuple[Array, Array]:
    """(61) and (62), for an arbitrary estimator."""

    def error(r: Region, x: Array) -> Array:
        return r.phi(np.sin(x[:, : len(r.theta)] + r.theta).T).T - b.phi

    def combined(x: Array) -> Array:
        return b.total(lambda k, r: error(r, x) * (b.select(x) == k)[:, None])

    parts = b.total(lambda k, r: b.p[k] * b.given(k, lambda x: outer(error(r, x))))
    return b.mean(lambda x: outer(combined(x))), parts


def conventional(b: Bench) -> Array:
    """ϑ of (1) and the MCRB of (6), once for each interpretation."""
    r, vartheta = b.regions[0], b.overall_pseudo_true(NAIVE)
    A = b.mean(lambda x: hessian(lambda t: r.log_f(x, t), vartheta))
    B = b.mean(lambda x: outer(own_score(r, vartheta)(x)))
    return np.tile([*vartheta, *(np.linalg.inv(A) @ B @ np.linalg.inv(A)).flat], 3)


def closest_pair(b: Bench) -> float:
    """The least distance between two interpretations' pseudo-true vectors."""
    one, two, three = (b.each(lambda k, r, n=n: b.vartheta(n, k)) for n in INTERPRETATIONS)  # type: ignore[misc]
    return min(float(np.linalg.norm(d)) for d in (one - two, one - three, two - three))


sigma, phi = sp.symbols("sigma phi", positive=True)
x = sp.Symbol("x", real=True)
_mean = sp.MatrixSymbol("varphi", sp.Symbol("N", integer=True, positive=True), 1)
_y = sp.Symbol("y", positive=True)
ORACLES = {
    "x itself, for the mean of N(φ, σ²I)": lambda: ps.Model.gaussian(_mean, sigma**2, _mean),
    "y itself, for the mean of an exponential": lambda: ps.Model(-sp.log(phi) - _y / phi, _y, phi),
}


@cache
def oracle(build: Any) -> tuple[Any, Any]:
    """The MSE of the data as an estimate of φ, and the Fisher information."""
    model = build()
    (mean,) = model.blocks
    vectors = model.data - mean, ps.gradient(model.log_pdf, mean)
    return tuple(expectation(v * v.T if v.is_Matrix else v**2, model) for v in vectors)


def oracle_bound(id: str | int, says: str) -> Claim:
    def inverted(build: Any) -> tuple[Any, Any]:
        return oracle(build)[0], oracle(build)[1] ** -1

    return Claim(
        id, oracle, None, ">=", says=says, on=ORACLES, expect="refuted", finding=MISSING_INVERSE,
        note="Evidently a misprint: (79) lacks the inverse. For N(φ, σ²I) with σ² = 1, as in the "
        "figures, it makes no difference.",
        correction=Claim("inverse", inverted, None, ">=", says="MSE ⪰ E[ssᵀ]⁻¹", on=ORACLES),
    )  # fmt: skip


def mean_square_of_rc3(f: Any, of: Any) -> Any:
    """E[m²] for the least m of (55), where `of` is what is differentiated and f is the truth."""
    return sp.Integral(sp.powsimp((of.diff(phi) / f) ** 2 * f), (x, -sp.oo, sp.oo))


GAUSSIAN = sp.exp(-((x - phi) ** 2) / (2 * sigma**2)) / (sp.sqrt(2 * sp.pi) * sigma)

CLAIMS = [
    defined(
        55, "RC.3, a regularity condition on the assumed pdf", "audit.bounds.mean_square_of_rc3",
        note="A hypothesis, so neither true nor false. The derivative is presumably meant to be of "
        "f and not of log f: as printed, the Gaussian of Section VII does not meet it.",
        asides=[
            Claim(
                "printed", mean_square_of_rc3(GAUSSIAN, sp.log(GAUSSIAN)), 1 / sigma**2,
                says="for a Gaussian, the printed |∂log f|/f has a finite mean square, 1/σ²",
                at={sigma: 2, phi: 1}, expect="refuted", seconds=10,
            ),
            Claim(
                "meant", mean_square_of_rc3(GAUSSIAN, GAUSSIAN), 1 / sigma**2,
                says="|∂f|/f has the mean square 1/σ²", at={sigma: 2, phi: 1},
            ),
        ],
    ),
    defined(56, "A⁽ᵏ⁾, the expected Hessian given Ψ = k", INFORMATION),
    unbiased_at_one_pdf(
        "theorem-1", "the k-th PS-MCRB bounds every PSMS-unbiased estimator", selected=True,
        note="See (57).", correction=local_mcrb(GENERAL),
    ),
    unbiased_at_one_pdf(
        57, "MSE⁽ᵏ⁾ ⪰ MCRB⁽ᵏ⁾", selected=True, correction=local_mcrb(GENERAL),
        note="As for (6), with every expectation given Ψ = k. The first two cases have one "
        "candidate, and the third has a selection.",
    ),
    defined(58, "MCRB⁽ᵏ⁾ = A⁻¹BA⁻¹", "Problem.bound"),
    defined(59, "B⁽ᵏ⁾, the expected outer product of the score given Ψ = k", INFORMATION),
    defined(60, "φ̂ = Σ φ_k(θ̂⁽ᵏ⁾)·1{x ∈ A_k}", "Problem.estimate"),
    defined(61, "the MSE of φ̂", "Problem.risk"),
    tried(62, "MSE = Σ p_k·E[(φ_k(θ̂) − φ)(φ_k(θ̂) − φ)ᵀ | k]", total_mse),
    through_tanh(
        "theorem-2", "the PS-MCRB bounds every estimator made of PSMS-unbiased parts",
        note="See (63).", correction=local_affine_bound(summed=True),
    ),
    through_tanh(
        63, "MSE ⪰ Σ p_k·(φ̇ᵀ·MCRB⁽ᵏ⁾·φ̇ + bbᵀ), with b = φ_k(ϑ⁽ᵏ⁾) − φ",
        note=NONLINEAR, correction=local_affine_bound(summed=True),
    ),
    defined(64, "φ̇_k, the transposed Jacobian of φ_k", "jacobian"),
    through_tanh(
        65, "E[(φ_k(θ̂) − φ)(φ_k(θ̂) − φ)ᵀ | k] ⪰ φ̇ᵀ·MCRB⁽ᵏ⁾·φ̇ + bbᵀ",
        note="As for (63).", correction=local_affine_bound(summed=False),
    ),
    tried(
        66, "∇log f_I = ∇log f_k on A_k",
        per_region(lambda b, k, r: b.score(NAIVE, k, r.theta)(r.observed)),
        per_region(lambda b, k, r: own_score(r, r.theta)(r.observed)),
    ),
    tried(
        67, "A_I = E[∇²log f_k | k]",
        defining(Bench.A, NAIVE), per_region(lambda b, k, r: A_I(b, k, r.theta)),
    ),
    tried(
        68, "B_I = E[∇log f_k·∇ᵀlog f_k | k]",
        defining(Bench.B, NAIVE), per_region(lambda b, k, r: B_I(b, k, r.theta)),
    ),
    tried(69, "∇log f_II = ∇log f_k − ∇log α", *score_identity(NORMALIZED)),
    tried(70, "A_II = A_I − ∇²log α", defining(Bench.A, NORMALIZED), printed_A(NORMALIZED)),
    tried(71, "B_II, at any θ", defining(Bench.B, NORMALIZED), printed_B(NORMALIZED)),
    vanishing_gradient(72, NORMALIZED, "f_II"),
    tried(
        72, "∇log α(ϑ_II) = E[∇log f_k | k]", *stationarity(NORMALIZED),
        note="Here and in (73), α(ϑ_II) must be read as α_k(ϑ_II⁽ᵏ⁾), with the other candidates "
        "at the minima (33), and not at their own pseudo-true vectors.",
        asides=[
            tried(
                "stacked", "the same, with ϑ_II read as the stack of the ϑ_II⁽ᵏ⁾",
                at_stacked_pseudo_true, stationarity(NORMALIZED)[1], expect="refuted",
            )
        ],
    ),
    tried(
        73, "B_II = B_I − ∇log α·∇ᵀlog α at ϑ_II",
        defining(Bench.B, NORMALIZED, True), printed_B_at_pseudo_true(NORMALIZED),
    ),
    tried(
        74, "∇log f_III = ∇log f_k − ∇log π_k", *score_identity(SELECTIVE),
        note="The θ_III⁽ᵏ⁾ in π_k is θ⁽ᵏ⁾. What is used of c_k is that it is free of θ.",
    ),
    tried(
        75, "A_III = A_I − ∇²log π_k at ϑ_III",
        defining(Bench.A, SELECTIVE, True), printed_A(SELECTIVE, True),
    ),
    tried(76, "B_III, at any θ", defining(Bench.B, SELECTIVE), printed_B(SELECTIVE)),
    vanishing_gradient(77, SELECTIVE, "f_III"),
    tried(77, "∇log π_k(ϑ_III) = E[∇log f_k | k]", *stationarity(SELECTIVE)),
    tried(
        78, "B_III = B_I − ∇log π_k·∇ᵀlog π_k at ϑ_III",
        defining(Bench.B, SELECTIVE, True), printed_B_at_pseudo_true(SELECTIVE),
    ),
    tried(
        "remark-4", "with one candidate, ϑ and the PS-MCRB are the conventional ones",
        lambda b: np.ravel([[*b.vartheta(n, 0), *b.mcrb(n, 0).flat] for n in INTERPRETATIONS]),
        conventional, on=ONE_CANDIDATE,
    ),
    tried(
        "remark-5", "the interpretations have different pseudo-true vectors",
        closest_pair, 0.001, ">",
        note="The MSE about the pseudo-true vector is (44), not (39). The vectors coincide for a "
        "candidate whose π_k is constant, as in (95) and (97).",
    ),
    oracle_bound("remark-6", "the oracle CRB, as in (79), bounds every unbiased estimator"),
    oracle_bound(79, "MSE ⪰ E[∇log p·∇ᵀlog p]"),
]  # fmt: skip
