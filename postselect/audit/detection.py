"""Section VII-A to C, (80) to (104): each left side as printed, each right side as derived.

The sizes, H, σ and γ stay symbolic. The toolkit numbers the candidates from 0, the paper from 1.
"""

from functools import cache
from typing import Any

import numpy as np
import sympy as sp

import postselect as ps
from postselect.audit import cases
from postselect.audit.bench import INTERPRETATIONS, NAIVE, NORMALIZED, SELECTIVE, Bench, outer
from postselect.audit.cases import DETECTION, defined, per_region, tried
from postselect.checking.claims import Claim
from postselect.symbolic.matrices.trees import replaced
from postselect.symbolic.models.expectations import expectation
from postselect.symbolic.selection import subspace
from postselect.symbolic.selection.subspace import H, M, N, gamma, phi, sigma
from postselect.symbolic.special import Ncx2LogCdf

x = sp.MatrixSymbol("x", N, 1)
theta, mu, Sigma = subspace.theta, sp.MatrixSymbol("mu", N, 1), ps.positive_definite("Sigma", N)
P, r, I = ps.projector("P_perp", N, rank=N - M, annihilates=H), N - M, sp.Identity(N)  # noqa: E741
LEAST_SQUARES = (H.T * H).I * H.T


def F(df: Any, noncentrality: Any) -> Any:
    return sp.exp(Ncx2LogCdf(gamma, df, noncentrality))


def quadratic(v: Any) -> Any:
    return sp.Trace(v.T * P * v) / sigma**2


lambda_2 = quadratic(theta)
pi_2 = 1 - F(r, lambda_2)
alpha = F(r, 0) + pi_2
drop = F(r, lambda_2) - F(r + 2, lambda_2)


@cache
def problem() -> Any:
    return ps.subspace_detection(cases.H, cases.GAMMA, sigma=cases.SIGMA)


def ours(expr: Any) -> Any:
    """One of the toolkit's expressions, in the symbols above."""
    return replaced(expr, {subspace.P: P, subspace.r: r})


@cache
def derived(name: str, k: int, field: str, data: Any = x) -> Any:
    found = problem().derive(name)[k - 1]
    return ours(
        replaced(getattr(found, field), {found.data: data, found.mu: mu, found.Sigma: Sigma})
    )


def maximiser(name: str, k: int, data: Any) -> Any:
    """Where a quadratic objective peaks: one Newton step from any θ."""
    params = problem().derive(name)[k - 1].params
    return sp.MatAdd(
        params, -sp.Inverse(derived(name, k, "hessian")) * derived(name, k, "score", data)
    )


def profile(k: int) -> Any:
    """The greatest log f_k."""
    params = problem().derive(NAIVE)[k - 1].params
    return replaced(derived(NAIVE, k, "log_pdf"), {params: ps.simplify(maximiser(NAIVE, k, x))})


def excess_mean(k: int) -> Any:
    """E[xᵀP⊥x/σ²] − r, which is a χ² variable's noncentrality, under the truth or candidate k."""
    candidates, truth = subspace.models()
    model = candidates[k - 1].model if k else truth
    return expectation(quadratic(model.data), model) - r


def printed(id: int, says: str, *rows: tuple[str, Any, Any], **options: Any) -> Claim:
    """Each row names a case, gives its printed formula, and a function that derives it."""
    on = {name: (formula, derive) for name, formula, derive in rows}
    return Claim(id, lambda row: row[0], lambda row: row[1](), says=says, on=on, **options)


def least_squares(name: str, data: Any) -> tuple[str, Any, Any]:
    return "k = 1", LEAST_SQUARES * data, lambda: maximiser(name, 1, data)


def score_equation(name: str, data: Any, formula: Any) -> tuple[str, Any, Any]:
    return "k = 2", formula, lambda: sigma**2 * derived(name, 2, "score", data)


def information(name: str, log_z: Any) -> list[tuple[str, Any, Any]]:
    second = -I / sigma**2
    if log_z is not None:
        second = sp.MatAdd(second, sp.MatMul(-1, ps.hessian(log_z, theta)))
    return [
        ("k = 1", -H.T * H / sigma**2, lambda: derived(name, 1, "A")),
        ("k = 2", second, lambda: derived(name, 2, "A")),
    ]


def by_quadrature(says: str, toolkit: Any, brute_force: Any) -> list[Claim]:
    """The toolkit's numbers, against the definitions integrated numerically."""
    return [
        tried("numbers", says, toolkit, brute_force, on=dict([next(iter(cases.GENERAL.items()))]))
    ]


def moment(field: str) -> Any:
    def side(b: Bench, k: int, region: Any) -> Any:
        formula = getattr(problem().derive(NAIVE)[k], field)
        args = [phi, subspace.P, sigma, gamma, subspace.r]
        across = np.eye(2) - cases.H @ np.linalg.pinv(cases.H)
        return ps.lambdify(args, formula)(b.phi, across, cases.SIGMA, cases.GAMMA, 1)

    return per_region(side)


def curvature(name: str, log_z: Any) -> list[Claim]:
    """Both sides of (101) and (102) come from one calculus, so one also meets its definition."""

    def formula(b: Bench) -> Any:
        numbers = b.regions[1].theta, np.eye(2) - cases.H @ np.linalg.pinv(cases.H)
        A = information(name, log_z)[1][1]
        return ps.lambdify([theta, P, M, sigma, gamma], A)(*numbers, 1, cases.SIGMA, cases.GAMMA)

    return by_quadrature(
        "it is (56), for k = 2", formula, lambda b: b.A(name, 1, b.regions[1].theta)
    )


def solves(name: str, field: str) -> list[Claim]:
    """The estimate, or a part of the bound, against its definition."""
    if field == "theta":
        estimator = {NAIVE: "msl", NORMALIZED: "msnl", SELECTIVE: "psml"}[name]
        return by_quadrature(
            "the toolkit's estimate maximises the assumed pdf",
            per_region(lambda b, k, g: problem().estimate(g.observed[0], estimator).theta),
            per_region(lambda b, k, g: b.own(b.estimate(name, k), k)),
        )
    brute_force = Bench.vartheta if field == "pseudo_true" else Bench.mcrb
    return by_quadrature(
        f"the toolkit's {name} {field} meets its definition",
        per_region(lambda b, k, g: getattr(problem().bound(b.phi, name).models[k], field)),
        per_region(lambda b, k, g: brute_force(b, name, k)),
    )


def combined(b: Bench) -> tuple[Any, Any]:
    """Both lines of (83)."""
    estimates = [problem().estimate(region.observed[0], "psml") for region in b.regions]
    return [e.phi for e in estimates], [cases.H @ estimates[0].theta, estimates[1].theta]


CLAIMS = [
    defined(80, "x = φ + w, with white Gaussian noise", "subspace_detection"),
    defined(81, "the two hypotheses", "subspace_detection"),
    printed(
        82, "the GLRT compares xᵀP⊥x/σ² with γ",
        ("twice the log likelihood ratio", sp.Trace(x.T * (I - H * LEAST_SQUARES) * x) / sigma**2,
         lambda: 2 * (profile(2) - profile(1))),
    ),
    tried(83, "φ̂ is Hθ̂⁽¹⁾ on A₁, and θ̂⁽²⁾ on A₂", combined, on={"PSML, σ = 0.7": DETECTION}),
    printed(84, "λ = φᵀP⊥φ/σ²", ("E[statistic] − r", quadratic(phi), lambda: excess_mean(0))),
    printed(
        85, "p₁ = F_r(γ; λ) and p₂ = 1 − p₁",
        *(
            (f"k = {k}", p, lambda k=k: sp.exp(derived(NAIVE, k, "closed_log_p")))
            for k, p in ((1, F(r, quadratic(phi))), (2, 1 - F(r, quadratic(phi))))
        ),
        asides=by_quadrature(
            "they are the integrals (10)",
            lambda b: np.array(problem().probabilities(b.phi)), lambda b: b.p,
        ),
    ),
    printed(86, "λ⁽²⁾ = θᵀP⊥θ/σ²", ("E[statistic] − r", lambda_2, lambda: excess_mean(2))),
    printed(
        87, "π₁ = F_r(γ; 0) and π₂ = 1 − F_r(γ; λ⁽²⁾)",
        ("k = 1", F(r, 0), lambda: sp.exp(derived(NAIVE, 1, "closed_log_pi"))),
        ("k = 2", pi_2, lambda: sp.exp(derived(NAIVE, 2, "closed_log_pi"))),
        asides=by_quadrature(
            "they are the integrals (11)",
            per_region(lambda b, k, g: problem().probabilities(g.phi(g.theta))[k]),
            lambda b: b.pis(b.theta),
        ),
    ),
    printed(
        88, "MSL is (HᵀH)⁻¹Hᵀx, or x",
        least_squares(NAIVE, x),
        ("k = 2", x, lambda: maximiser(NAIVE, 2, x)),
        asides=solves(NAIVE, "theta"),
    ),
    printed(89, "MSNL is (HᵀH)⁻¹Hᵀx", least_squares(NORMALIZED, x)),
    printed(
        90, "MSNL's score equation",
        score_equation(NORMALIZED, x, x - theta - drop / alpha * P * theta),
        asides=solves(NORMALIZED, "theta"),
    ),
    printed(91, "PSML is (HᵀH)⁻¹Hᵀx", least_squares(SELECTIVE, x)),
    printed(
        92, "PSML's score equation",
        score_equation(SELECTIVE, x, x - theta - drop / pi_2 * P * theta),
        asides=solves(SELECTIVE, "theta"),
    ),
    printed(
        93, "ϑ_I is (HᵀH)⁻¹Hᵀμ⁽¹⁾, or μ⁽²⁾",
        least_squares(NAIVE, mu),
        ("k = 2", mu, lambda: maximiser(NAIVE, 2, mu)),
        asides=solves(NAIVE, "pseudo_true"),
    ),
    defined(
        94, "μ⁽ᵏ⁾ = E[x | Ψ = k]", "Problem.derive",
        asides=by_quadrature(
            "its closed form is φ + σ²∇log p_k",
            moment("conditional_mean"), per_region(lambda b, k, g: b.given(k, lambda x: x)),
        ),
    ),
    printed(95, "ϑ_II⁽¹⁾ = (HᵀH)⁻¹Hᵀμ⁽¹⁾", least_squares(NORMALIZED, mu)),
    printed(
        96, "the equation for ϑ_II⁽²⁾",
        score_equation(NORMALIZED, mu, mu - theta - drop / alpha * P * theta),
        asides=solves(NORMALIZED, "pseudo_true"),
    ),
    printed(97, "ϑ_III⁽¹⁾ = (HᵀH)⁻¹Hᵀμ⁽¹⁾", least_squares(SELECTIVE, mu)),
    printed(
        98, "ϑ_III⁽²⁾ = φ",
        ("k = 2, as a fixed point of the score", phi, lambda: sp.MatAdd(phi, replaced(
            derived(SELECTIVE, 2, "score", mu),
            {mu: derived(SELECTIVE, 2, "conditional_mean"), theta: phi},
        ))),
        asides=solves(SELECTIVE, "pseudo_true"),
    ),
    printed(
        99, "∇²log f_k is −HᵀH/σ², or −I/σ²",
        ("k = 1", -H.T * H / sigma**2, lambda: derived(NAIVE, 1, "hessian")),
        ("k = 2", -I / sigma**2, lambda: derived(NAIVE, 2, "hessian")),
    ),
    printed(100, "A_I is −HᵀH/σ², or −I/σ²", *information(NAIVE, None)),
    printed(
        101, "A_II is −HᵀH/σ², or −I/σ² − ∇²log α", *information(NORMALIZED, sp.log(alpha)),
        asides=curvature(NORMALIZED, sp.log(alpha)),
    ),
    printed(
        102, "A_III is −HᵀH/σ², or −I/σ² − ∇²log π₂", *information(SELECTIVE, sp.log(pi_2)),
        asides=curvature(SELECTIVE, sp.log(pi_2)),
    ),
    printed(
        103, "every B is HᵀΣ⁽¹⁾H/σ⁴, or Σ⁽²⁾/σ⁴",
        *(
            (f"{name}, k = {k}", B, lambda name=name, k=k: derived(name, k, "B_at_pseudo_true"))
            for name in INTERPRETATIONS
            for k, B in ((1, H.T * Sigma * H / sigma**4), (2, Sigma / sigma**4))
        ),
        asides=[claim for name in INTERPRETATIONS for claim in solves(name, "mcrb")],
    ),
    defined(
        104, "Σ⁽ᵏ⁾ = Cov[x | Ψ = k]", "Problem.derive",
        asides=by_quadrature(
            "its closed form is σ²I + σ⁴∇²log p_k",
            moment("conditional_covariance"),
            per_region(lambda b, k, g: b.given(k, outer) - outer(b.given(k, lambda x: x))),
        ),
    ),
]  # fmt: skip
