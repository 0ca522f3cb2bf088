"""Sections II and III, (1) to (26): misspecification, selection and the three assumed pdfs."""

from typing import Any

import numpy as np

from postselect.audit.bench import NAIVE, NORMALIZED, SELECTIVE, Bench, Region, argmax
from postselect.audit.cases import ONE_CANDIDATE, defined, per_region, tried
from postselect.audit.unbiasedness import ONE_TRUE_PDF, local_mcrb, unbiased_at_one_pdf
from postselect.numeric.arrays import Array
from postselect.symbolic.selection.interpretations import PSI, assumed_pdf

PDF, BOUND = "Problem.derive", "mcrb"


def alpha(b: Bench) -> Any:
    return b.total(lambda k, r: r.pi(r.theta))


def conditional(r: Region, x: Array) -> Array:
    """f_k(x | Ψ = k), as the density on A_k that is proportional to f_k."""
    shape = np.exp(r.log_f(r.x, r.theta) - r.log_f(x, r.theta)[:, None])
    return 1 / (shape @ r.weights)


def pieced(b: Bench, piece: Any) -> Array:
    """Σ_k piece(k, region, x)·1{x ∈ A_k}, at one x in each region."""
    x = observed(b)
    return b.total(lambda k, r: piece(k, r, x) * (b.select(x) == k))


def observed(b: Bench) -> Array:
    return np.concatenate([r.observed for r in b.regions])


def toolkit(name: str, c: Any = lambda b: b.c) -> Any:
    """The toolkit's own expression for an assumed pdf, at the same points."""

    def at(b: Bench, k: int, r: Region) -> float:
        f = [each.f(each.theta, r.observed)[0] for each in b.regions]
        parts = (list(map(float, each)).__getitem__ for each in (f, b.pis(b.theta), c(b)))
        return float(assumed_pdf(name, len(f), *parts).subs(PSI, k))

    return per_region(at)


CLAIMS = [
    defined(1, "the pseudo-true vector minimises the KL divergence", BOUND),
    defined(
        2, "the KL divergence", "audit.bench.Bench.divergence",
        note="Only the audit evaluates it. The toolkit maximises (3) and (43), which have the same "
        "solutions.",
    ),
    tried(
        3, "ϑ = argmax E_p[log f(x; θ)]",
        lambda b: argmax(lambda t: b.mean(lambda x: b.regions[0].log_f(x, t)), b.theta),
        lambda b: b.overall_pseudo_true(NAIVE),
        on=ONE_CANDIDATE, note="Ω under the argmax is the Ω_θ of (1).",
    ),
    defined(4, "the misspecified MSE, which is (44) with one candidate", "Problem.simulate"),
    defined(5, "the MML estimator", "fit"),
    unbiased_at_one_pdf(
        6, "MSMSE ⪰ A⁻¹BA⁻¹ for every MS-unbiased estimator",
        note=ONE_TRUE_PDF, correction=local_mcrb(ONE_CANDIDATE),
    ),
    defined(7, "A, the expected Hessian", BOUND),
    defined(8, "B, the expected outer product of the score", BOUND),
    defined(9, "the selection regions A_k", "Problem.select"),
    defined(10, "p_k, the true probability of selection", "Problem.probabilities"),
    defined(11, "π_k, the probability of selection under candidate k", "Rule"),
    tried(
        12, "Σ p_k = ∫p = 1",
        lambda b: [b.p.sum(), b.integral(lambda x: np.exp(b.log_p(x)))], [1, 1],
    ),
    tried(
        13, "Σ π_k ≠ 1 in general", alpha, 1, "!=",
        note="True at generic parameters, as the text says. The sum is 1 where all the candidates "
        "give the same pdf.",
    ),
    defined(14, "f_I is f_k on A_k", PDF),
    tried(
        15, "f_I = Σ f_k·1{x ∈ A_k}",
        lambda b: pieced(b, lambda k, r, x: r.f(r.theta, x)), toolkit(NAIVE),
    ),
    tried(16, "∫f_I = Σ π_k", lambda b: b.integral(b.assumed(NAIVE)), alpha),
    defined(17, "f_II = f_I/α", PDF),
    defined(18, "α = Σ π_k", PDF),
    tried(
        19, "f_II = Σ f_k·1{x ∈ A_k}/α",
        lambda b: pieced(b, lambda k, r, x: r.f(r.theta, x)) / alpha(b), toolkit(NORMALIZED),
    ),
    tried(20, "∫f_II = 1", lambda b: b.integral(b.assumed(NORMALIZED)), 1),
    defined(21, "f_III = Σ (c_k/π_k)·f_k·1{x ∈ A_k}", PDF),
    tried(
        22, "f_k/π_k = f_k(x | Ψ = k)",
        per_region(lambda b, k, r: r.f(r.theta, r.observed) / r.pi(r.theta)),
        per_region(lambda b, k, r: conditional(r, r.observed)),
    ),
    tried(
        23, "f_III = Σ c_k·f_k(x | Ψ = k)·1{x ∈ A_k}",
        lambda b: pieced(b, lambda k, r, x: b.c[k] * conditional(r, x)), toolkit(SELECTIVE),
    ),
    tried(24, "∫f_III = Σ c_k = 1", lambda b: b.integral(b.assumed(SELECTIVE)), 1),
    tried(
        25, "c_k = p_k meets C.1 to C.3",
        lambda b: [*np.minimum(b.p, 0), b.p.sum()], lambda b: [*0 * b.p, 1],
    ),
    tried(
        26, "f_III = Σ (p_k/π_k)·f_k·1{x ∈ A_k} when c_k = p_k",
        lambda b: pieced(b, lambda k, r, x: b.p[k] / r.pi(r.theta) * r.f(r.theta, x)),
        toolkit(SELECTIVE, lambda b: b.p),
    ),
]  # fmt: skip
