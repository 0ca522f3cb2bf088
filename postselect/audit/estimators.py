"""Sections IV and V, (27) to (54): the estimators, and their pseudo-true vectors."""

from collections.abc import Callable
from typing import Any

import numpy as np

from postselect.audit.bench import (
    INTERPRETATIONS,
    NAIVE,
    NORMALIZED,
    SELECTIVE,
    Bench,
    Region,
    argmax,
)
from postselect.audit.cases import (
    CONSTANT_PI,
    ONE_CANDIDATE,
    VANISHING_PI,
    defined,
    per_region,
    tried,
)
from postselect.numeric.arrays import Array

Objective = Callable[[Bench, int, Region, Array], Any]


def alpha_k(b: Bench, k: int, theta: Array) -> Any:
    """(34)."""
    return b.total(lambda j, r: r.pi(theta if j == k else r.least))


def maximiser(objective: Objective) -> Any:
    """The argmax over θ⁽ᵏ⁾, for each k."""
    return per_region(lambda b, k, r: argmax(lambda t: objective(b, k, r, t), r.theta + 0.1))


def joint_maximiser(term: Objective) -> Any:
    """The θ⁽ᵏ⁾ of the argmax over all of θ of term − log α(θ), for each k."""

    def best(b: Bench, k: int, r: Region) -> Array:
        def objective(theta: Array) -> Any:
            return term(b, k, r, b.own(theta, k)) - np.log(b.pis(theta).sum())

        return b.own(argmax(objective, b.stacked(k, r.theta) - 0.05), k)

    return per_region(best)


def log_f(b: Bench, k: int, r: Region, theta: Array) -> Any:
    return r.log_f(r.observed, theta)[0]


def mean_log_f(b: Bench, k: int, r: Region, theta: Array) -> Any:
    return b.given(k, lambda x: r.log_f(x, theta))


def estimate(name: str) -> Any:
    return per_region(lambda b, k, r: b.own(b.estimate(name, k), k))


def pseudo_true(name: str) -> Any:
    return per_region(lambda b, k, r: b.vartheta(name, k))


def mean_log_assumed(name: str) -> Any:
    return lambda b: b.mean(b.log_assumed(name, b.theta))


def sum_of_integrals(b: Bench, term: Callable[[Region], Array]) -> Any:
    return b.total(lambda k, r: r.integral(np.exp(b.log_p(r.x)) * term(r)))


def others(b: Bench, k: int, theta: Array) -> Array:
    return np.delete(b.pis(theta), k)


def all_three(b: Bench) -> Array:
    return np.concatenate([b.own(b.estimate(name, 0), 0) for name in INTERPRETATIONS])


def thrice_the_ml(b: Bench) -> Array:
    return np.tile(b.own(maximiser(log_f)(b), 0), 3)


CLAIMS = [
    defined(27, "the oracle ML estimator", "Problem.oracle"),
    defined(28, "MSL maximises f_I", "Problem.estimate"),
    tried(
        29, "MSL = argmax f_k",
        maximiser(lambda b, k, r, t: r.f(t, r.observed)[0]), estimate(NAIVE),
    ),
    defined(30, "MSNL maximises f_II", "Problem.estimate"),
    tried(31, "MSNL = argmax log f_k − log α(θ)", joint_maximiser(log_f), estimate(NORMALIZED)),
    tried(
        32, "MSNL's unselected parameters minimise their π_l",
        per_region(lambda b, k, r: others(b, k, b.estimate(NORMALIZED, k))),
        per_region(lambda b, k, r: others(b, k, b.stacked(k, r.theta))),
        note="The minimiser need not be unique, or attained: only the value (33) is used.",
    ),
    defined(33, "the least π_k", "Problem.estimate"),
    tried(
        34, "at those minima, α = α_k = π_k + Σ min π_l",
        per_region(lambda b, k, r: alpha_k(b, k, b.own(b.estimate(NORMALIZED, k), k))),
        per_region(lambda b, k, r: b.pis(b.estimate(NORMALIZED, k)).sum()),
    ),
    tried(
        35, "MSNL = argmax log f_k − log α_k",
        maximiser(lambda b, k, r, t: log_f(b, k, r, t) - np.log(alpha_k(b, k, t))),
        estimate(NORMALIZED),
    ),
    defined(36, "PSML maximises f_III", "Problem.estimate"),
    tried(
        37, "PSML = argmax f_k(x | Ψ = k)",
        maximiser(lambda b, k, r, t: r.f(t, r.observed)[0] / r.pi(t)), estimate(SELECTIVE),
        note="The text calls the c_k positive, and needs them to be, but C.1 allows c_k = 0, for "
        "which every θ maximises (36). Their independence of θ is C.2, not C.3.",
    ),
    tried(
        38, "PSML = argmax log f_k − log π_k",
        maximiser(lambda b, k, r, t: log_f(b, k, r, t) - r.log_pi(t)), estimate(SELECTIVE),
    ),
    tried(
        "remark-1", "with one candidate, MSL, MSNL and PSML are the MML estimator",
        all_three, thrice_the_ml, on=ONE_CANDIDATE,
    ),
    tried(
        "remark-2", "where π_k is constant, the three estimators coincide",
        all_three, thrice_the_ml, on=CONSTANT_PI,
    ),
    tried(
        "remark-3", "where every other π_l falls to zero, MSNL is PSML",
        estimate(NORMALIZED), estimate(SELECTIVE), on=VANISHING_PI,
    ),
    defined(39, "the MSE given Ψ = k, which the paper takes at ϑ⁽ᵏ⁾", "Problem.simulate"),
    defined(40, "the k-th pseudo-true vector", "Problem.bound"),
    tried(
        41, "p(x | Ψ = k) = p(x)/p_k on A_k",
        per_region(lambda b, k, r: r.integral((np.cos(r.x).T * np.exp(b.log_p(r.x)) / b.p[k]).T)),
        per_region(lambda b, k, r: b.given(k, np.cos)),
    ),
    tried(
        42, "the divergence is E[log p(x | Ψ = k) | k] − E[log f | k]",
        per_region(
            lambda b, k, r: b.given(k, lambda x: b.log_p(x) - np.log(b.p[k]))
            - b.given(k, b.log_assumed(SELECTIVE, b.theta))
        ),
        per_region(lambda b, k, r: b.divergence(k, b.log_assumed(SELECTIVE, b.theta))),
    ),
    tried(
        43, "ϑ⁽ᵏ⁾ = argmax E[log f | Ψ = k]",
        maximiser(lambda b, k, r, t: b.given(k, b.log_assumed(SELECTIVE, b.stacked(k, t)))),
        pseudo_true(SELECTIVE),
    ),
    defined(44, "the MSE about ϑ⁽ᵏ⁾, given Ψ = k", "Problem.simulate"),
    defined(45, "PSMS-unbiasedness, E[θ̂ | Ψ = k] = ϑ⁽ᵏ⁾", "Problem.simulate"),
    tried(
        46, "ϑ_I = argmax E[log f_k | k]", maximiser(mean_log_f), pseudo_true(NAIVE),
        note="Here, and in (50) to (52), the θ in f_k(x; θ) is θ⁽ᵏ⁾.",
    ),
    tried(
        "claim-1", "the stacked ϑ_I⁽ᵏ⁾ are the pseudo-true vector of Definition 1",
        pseudo_true(NAIVE), lambda b: b.overall_pseudo_true(NAIVE),
    ),
    tried(
        47, "by Definition 1, ϑ_I = argmax E[log f_I]",
        lambda b: argmax(lambda t: b.mean(b.log_assumed(NAIVE, t)), b.theta),
        lambda b: b.overall_pseudo_true(NAIVE),
    ),
    tried(
        48, "E[log f_I] = Σ ∫_{A_k} p·log f_k",
        mean_log_assumed(NAIVE), lambda b: sum_of_integrals(b, lambda r: r.log_f(r.x, r.theta)),
    ),
    tried(
        49, "E[log f_I] = Σ p_k·E[log f_k | k]",
        mean_log_assumed(NAIVE),
        lambda b: b.total(lambda k, r: b.p[k] * mean_log_f(b, k, r, r.theta)),
    ),
    tried(
        50, "ϑ_II = argmax E[log f_k | k] − log α(θ)",
        joint_maximiser(mean_log_f), pseudo_true(NORMALIZED),
        note="As the text goes on to say, the maximum is over the other parameters too.",
    ),
    tried(
        51, "ϑ_II = argmax E[log f_k | k] − log α_k",
        maximiser(lambda b, k, r, t: mean_log_f(b, k, r, t) - np.log(alpha_k(b, k, t))),
        pseudo_true(NORMALIZED),
    ),
    tried(
        52, "ϑ_III = argmax E[log f_k | k] − log π_k",
        maximiser(lambda b, k, r, t: mean_log_f(b, k, r, t) - r.log_pi(t)),
        pseudo_true(SELECTIVE),
    ),
    tried(
        "claim-2", "the stacked ϑ_III⁽ᵏ⁾ are the pseudo-true vector of Definition 1",
        pseudo_true(SELECTIVE), lambda b: b.overall_pseudo_true(SELECTIVE),
        note="This needs c_k > 0 wherever p_k > 0; otherwise the divergence is infinite.",
    ),
    tried(
        53, "by Definition 1, ϑ_III = argmax E[log f_III]",
        lambda b: argmax(lambda t: b.mean(b.log_assumed(SELECTIVE, t)), b.theta),
        lambda b: b.overall_pseudo_true(SELECTIVE),
    ),
    tried(
        54, "E[log f_III] = Σ p_k·(E[log f_k(x | Ψ = k) | k] + log c_k)",
        mean_log_assumed(SELECTIVE),
        lambda b: b.total(
            lambda k, r: b.p[k]
            * (mean_log_f(b, k, r, r.theta) - r.log_pi(r.theta) + np.log(b.c[k]))
        ),
    ),
]  # fmt: skip
