"""Estimators that beat the printed bounds, and the condition under which the bounds hold."""

from functools import cache
from typing import Any

import numpy as np
import sympy as sp

from postselect.audit.bench import INTERPRETATIONS, SELECTIVE, Bench, Function, gradient, outer
from postselect.audit.cases import GENERAL, tried
from postselect.audit.findings import AFFINE_MAPS, LOCAL_UNBIASEDNESS
from postselect.checking.claims import Claim
from postselect.numeric.arrays import Array

ONE_TRUE_PDF = (
    "The bound, which the paper takes from the literature, needs more than Definition 2 states. "
    "Unbiasedness at the one true pdf does not tie an estimator to the assumed score s. The "
    "estimators here are unbiased by symmetry, and fit a Gaussian mean, whose bound is the "
    "variance of the sample mean. Uniform draws have bounded support, and so meet RC.3 even as "
    "printed. The bound holds under local unbiasedness, E[(θ̂ − ϑ)sᵀ] = −A⁻¹B."
)
NONLINEAR = (
    "Besides the local unbiasedness that (57) needs, this needs φ_k to be affine, or φ_k(θ̂) itself "
    "to be locally unbiased: a nonlinear map of an efficient estimator can have a smaller MSE. "
    "The maps of Section VII are linear."
)

u, low, high, middle = sp.symbols("u low high middle", real=True)


@cache
def laplace_median() -> tuple[Any, Any]:
    """The variances of the median and of the mean of three Laplace(1) draws, by symmetry."""
    density, above = sp.exp(-u) / 2, sp.exp(-u) / 2
    median = 6 * above * (1 - above) * density
    halves = (sp.integrate(sp.expand(u**2 * f), (u, 0, sp.oo)) for f in (median, density / 3))
    return tuple(2 * half for half in halves)


@cache
def uniform_midrange(widest: Any) -> tuple[Any, Any]:
    """The same for the midrange of three draws on (−1, 1), given a range of at most `widest`."""

    def total(f: Any) -> Any:
        inner = sp.integrate(sp.expand(f), (middle, low, high)).subs(high, low + u)
        return sp.integrate(sp.expand(inner), (low, -1, 1 - u), (u, 0, widest))

    estimates = (low + high) / 2, (low + middle + high) / 3
    return tuple(total(estimate**2) / total(sp.S.One) for estimate in estimates)


def unbiased_at_one_pdf(id: str | int, says: str, selected: bool = False, **options: Any) -> Claim:
    cases: dict[str, Any] = {
        "the median of three Laplace(b = 1) draws": laplace_median,
        "the midrange of three uniform draws": lambda: uniform_midrange(2),
    }
    if selected:
        cases["the midrange, given a range below 1"] = lambda: uniform_midrange(1)
    options |= {"expect": "refuted", "finding": LOCAL_UNBIASEDNESS}
    return Claim(id, lambda case: case(), None, ">=", says=says, on=cases, **options)


def through_tanh(id: str | int, says: str, **options: Any) -> Claim:
    """x ~ N(0, σ²), θ̂ = x and φ = tanh θ, with one candidate: the MSE, and the printed bound."""

    def sides(sigma: Any) -> tuple[Any, Any]:
        density = sp.exp(-(u**2) / (2 * sigma**2)) / sp.sqrt(2 * sp.pi) / sigma
        slope = sp.tanh(u).diff(u).subs(u, 0)
        return _mean(sp.tanh(u) ** 2 * density), slope * sigma**2 * slope

    cases = {f"x ~ N(0, σ²) with σ = {s}, θ̂ = x, φ = tanh θ": s for s in (sp.S.One, sp.S.Half)}
    options |= {"expect": "refuted", "finding": AFFINE_MAPS}
    return Claim(id, sides, None, ">=", says=says, on=cases, **options)


@cache
def _mean(integrand: Any) -> Any:
    return sp.Integral(integrand, (u, -sp.oo, sp.oo)).evalf(20)


@cache
def locally_unbiased(b: Bench, name: str, k: int) -> Function:
    """θ̂ − ϑ for one such estimator: −A⁻¹s, and noise that is uncorrelated with s and with 1."""
    vartheta = b.vartheta(name, k)
    score, A = b.score(name, k, vartheta), b.A(name, k, vartheta)

    def basis(x: Array) -> Array:
        return np.column_stack([np.ones(len(x)), score(x)])

    def noise(x: Array) -> Array:
        return np.cos(3 * x[:, : len(vartheta)] + 1)

    gram = b.given(k, lambda x: outer(basis(x)))
    fit = np.linalg.solve(gram, b.given(k, lambda x: outer(basis(x), noise(x))))
    return lambda x: noise(x) - basis(x) @ fit - score(x) @ np.linalg.inv(A).T


def local_mcrb(cases: Any) -> Claim:
    def sides(b: Bench) -> tuple[Array, Array]:
        from scipy.linalg import block_diag

        pairs = [(name, k) for name in INTERPRETATIONS for k in range(len(b.regions))]
        mse = (b.mse(k, locally_unbiased(b, name, k)) for name, k in pairs)
        return block_diag(*mse), block_diag(*(b.mcrb(*pair) for pair in pairs))

    return tried(
        "local", "the bound, for a locally unbiased estimator", sides, None, ">=", on=cases
    )


def _terms(b: Bench, k: int) -> tuple[Array, Array]:
    """The two sides of (65)."""
    r, vartheta = b.regions[k], b.vartheta(SELECTIVE, k)
    error, slope = locally_unbiased(b, SELECTIVE, k), gradient(r.phi, vartheta)
    mse = b.mse(k, lambda x: r.phi((vartheta + error(x)).T).T - b.phi)
    return mse, slope @ b.mcrb(SELECTIVE, k) @ slope.T + outer(r.phi(vartheta) - b.phi)


def local_affine_bound(summed: bool) -> Claim:
    def sides(b: Bench) -> tuple[Array, ...]:
        from scipy.linalg import block_diag

        terms = zip(*(_terms(b, k) for k in range(len(b.regions))), strict=True)
        return tuple(np.tensordot(b.p, t, 1) if summed else block_diag(*t) for t in terms)

    says = "the bound, for affine φ_k and locally unbiased estimators"
    return tried("affine", says, sides, None, ">=", on=GENERAL)
