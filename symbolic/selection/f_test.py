"""The F test of H inside G, where the variance v = σ² is the last parameter of each candidate.

With e = x − φ and q = eᵀe, every log-density here is affine in T = (e, q), and the truth is an
exponential family in T. So two derivatives of log p_k give all the moments that A and B need.
"""

from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import sympy as sp

from postselect.symbolic.matrices.calculus import gradient, jacobian
from postselect.symbolic.matrices.projectors import projector
from postselect.symbolic.matrices.simplify import simplify
from postselect.symbolic.matrices.trees import replaced
from postselect.symbolic.models.model import Model
from postselect.symbolic.noncentral_f import NcfLogCdf, NcfLogSf
from postselect.symbolic.printing import Formulas
from postselect.symbolic.selection.derivation import Named, RegionFormulas
from postselect.symbolic.selection.interpretations import Candidate, Jet, ScoreMoments
from postselect.symbolic.selection.subspace import H, M, N, coefficients, gamma, phi, r, sigma
from postselect.symbolic.special import as_paper

# The count of observations n and the degrees of freedom stay apart from the matrices' sizes, so
# that four coordinates can stand for any number; see numeric/events/ratio.py.
K, n, nu = sp.symbols("K n nu", integer=True, positive=True)
G = sp.MatrixSymbol("G", N, K)
P = projector("P", N, annihilates=H)
"""Onto the part of G that is orthogonal to H."""
Q = projector("P_perp", N)
"""Onto what lies outside G."""
v = sp.Symbol("v", positive=True)
nc = sp.Symbol("lambda", nonnegative=True)
e, q = sp.MatrixSymbol("e", N, 1), sp.Symbol("q", real=True)
TAILS = NcfLogCdf, NcfLogSf


@cache
def models() -> tuple[tuple[Candidate, ...], Model]:
    """The two hypotheses, and the true family."""
    designs = (H, coefficients), (G, sp.MatrixSymbol("theta", K, 1))
    each = (Candidate(Model.gaussian(X * theta, v, [theta, v]), X * theta) for X, theta in designs)
    return tuple(each), Model.gaussian(phi, sigma**2, phi)


def noncentrality(model: Model) -> sp.Expr:
    if model.mean == H * coefficients:
        return sp.S.Zero
    return simplify(sp.Trace(model.mean.T * P * model.mean) / model.variance)


@cache
def log_probability(k: int, model: Model) -> sp.Expr:
    """For a mean inside G."""
    return TAILS[k](gamma, r, nu, noncentrality(model))


def log_minimum(k: int) -> sp.Expr:
    """π₀ is constant, and π₁ grows with λ."""
    return TAILS[k](gamma, r, nu, 0)


def _log_density(model: Model, count: sp.Expr) -> sp.Expr:
    """Of x = φ + e, up to a constant."""
    gap = phi - model.mean
    return -count * sp.log(v) / 2 - (q + sp.Trace(2 * e.T * gap + gap.T * gap)) / (2 * v)


@cache
def likelihood(model: Model, count: sp.Expr = n) -> Jet:
    return Jet.of(_log_density(model, count), model.params)


@cache
def score_slope(model: Model) -> sp.MatrixExpr:
    """∂score/∂T."""
    scores = (gradient(_log_density(model, n), block, complex=False) for block in model.blocks)
    return sp.BlockMatrix([[jacobian(s, part, complex=False) for part in (e, q)] for s in scores])


@cache
def tilted(count: sp.Expr = n) -> tuple[Jet, Jet, Jet]:
    """The log-normaliser, and the noncentralities inside and outside G, once exp(ηᵀT) tilts x.

    The jets are in η, at zero. Given a selection, log p_k adds to the log-normaliser, whose
    gradient and Hessian are the mean and covariance of T.
    """
    shift, stretch = sp.MatrixSymbol("eta", N, 1), sp.Symbol("kappa", real=True)
    variance = 1 / (1 / sigma**2 - 2 * stretch)
    mean, at_zero = phi + variance * shift, {shift: sp.ZeroMatrix(N, 1), stretch: sp.S.Zero}
    free, inside, outside = (
        Jet(*(simplify(replaced(part, at_zero)) for part in Jet.of(expr, (shift, stretch))))
        for expr in (
            count * sp.log(variance) / 2 + variance * sp.Trace(shift.T * shift) / 2,
            *(sp.Trace(mean.T * form * mean) / variance for form in (P, Q)),
        )
    )
    return free, inside, outside


@dataclass(frozen=True)
class Studentised(RegionFormulas):
    """`mu` and `m` are the means of e and q given the selection, and `Sigma` is T's covariance.

    `conditional_mean` and `conditional_covariance` are T's, for φ inside G.
    """

    @property
    def m(self) -> sp.Symbol:
        return sp.Symbol(self._label("m"), real=True)

    @property
    def Sigma(self) -> Any:
        return Named(self._label("Σ"), N + 1, N + 1)

    @cached_property
    def _score_moments(self) -> ScoreMoments:
        slope, at_mean = score_slope(self.model), {e: self.mu, q: self.m}
        _, score, hessian = (replaced(part, at_mean) for part in likelihood(self.model, N))
        return ScoreMoments(score, sp.MatMul(slope, self.Sigma, sp.Transpose(slope)), hessian)

    @cached_property
    def _slopes(self) -> tuple[sp.Expr, ...]:
        """Of log p: the first two in λ, and the first in the noncentrality outside G."""
        log_p = replaced(self.closed_log_p, {noncentrality(self.truth): nc})
        raised = replaced(log_p, {nu: nu + 2, gamma: gamma * (nu + 2) / nu})
        return log_p.diff(nc), log_p.diff(nc, 2), (sp.exp(raised - log_p) - 1) / 2

    def _moments(self, slope: sp.Expr, bend: sp.Expr, outward: sp.Expr) -> tuple[Any, Any]:
        free, inside, outside = tilted(N)
        spread = bend * inside.gradient * inside.gradient.T
        terms = free.hessian, slope * inside.hessian, outward * outside.hessian, spread
        mean = sp.MatAdd(free.gradient, slope * inside.gradient)
        return simplify(mean), simplify(sp.MatAdd(*terms))

    @cached_property
    def _conditional_moments(self) -> tuple[Any, ...]:
        at_truth = {nc: noncentrality(self.truth)}
        return self._moments(*(replaced(slope, at_truth) for slope in self._slopes))

    @cached_property
    def formulas(self) -> Formulas:
        plain, names = super().formulas, [sp.Symbol(self._label(letter)) for letter in "cdu"]
        mean, covariance = self._moments(*names)
        where = {
            "T": sp.BlockMatrix([[self.data - phi], [(self.data - phi).T * (self.data - phi)]]),
            f"for φ in G, E[T | Ψ = {self.k}] = [{self.mu}; {self.m}]": mean,
            f"for φ in G, Cov[T | Ψ = {self.k}] = {self.Sigma}": covariance,
            **{
                name: as_paper(slope, cdf_differences=True)
                for name, slope in zip(names, self._slopes, strict=True)
            },
            nc: noncentrality(self.truth),
            P: G * (G.T * G).I * G.T - H * (H.T * H).I * H.T,
            Q: sp.Identity(N) - G * (G.T * G).I * G.T,
            r: K - M,
            nu: N - K,
        }
        own = {name: expr for name, expr in plain.where.items() if name != r}
        return Formulas(f"{plain.title}, in (θ; v) with v = σ²", plain.entries, own | where)
