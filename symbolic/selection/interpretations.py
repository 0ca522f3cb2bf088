"""The three interpretations as one formula: on region k, log f = log f_k − log Z_k(θ).

Each step is a function of expressions. Closed forms go in to give the paper's formulas, and
placeholders go in to give the code that `numeric` runs.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import sympy as sp

from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices.calculus import gradient, hessian, jacobian
from postselect.symbolic.models.model import Model
from postselect.symbolic.selection.names import INTERPRETATIONS, choose
from postselect.symbolic.special import LogAddExp


@dataclass(frozen=True, eq=False)
class Candidate:
    """A candidate model f_k and the map φ_k(θ) of (60) to the true family's parameters.

    `values` gives numbers to symbols that only this candidate has.
    """

    model: Model
    phi: Any
    values: Mapping[Any, Any] = field(default_factory=dict)

    def __post_init__(self) -> None:
        if not isinstance(self.model, Model):
            raise InputError(f"a candidate's model must be a ps.Model, not {self.model!r}")
        object.__setattr__(self, "phi", _column(self.phi))


def _column(phi: Any) -> sp.MatrixExpr:
    if not isinstance(phi, sp.MatrixExpr):
        entries = list(phi) if isinstance(phi, list | tuple | sp.MatrixBase | np.ndarray) else [phi]
        try:
            phi = sp.ImmutableMatrix([sp.sympify(entry, strict=True) for entry in entries])
        except sp.SympifyError as error:
            raise InputError("phi must hold SymPy expressions or numbers") from error
    if phi.shape[1] != 1:
        raise InputError(f"phi must be a column vector, but has shape {phi.shape}")
    return phi


class Jet(NamedTuple):
    """A scalar function of θ with its first two derivatives."""

    value: sp.Expr
    gradient: sp.MatrixExpr
    hessian: sp.MatrixExpr

    @classmethod
    def of(cls, expr: sp.Expr, params: Any) -> "Jet":
        # A model's parameters are real, even where a formula conjugates them.
        return cls(expr, *(of(expr, params, complex=False) for of in (gradient, hessian)))

    @classmethod
    def placeholder(cls, name: str, size: Any) -> "Jet":
        return cls(
            sp.Symbol(name, real=True),
            sp.MatrixSymbol(f"grad_{name}", size, 1),
            sp.MatrixSymbol(f"hess_{name}", size, size),
        )

    def through(self, function: Callable[[sp.Expr], sp.Expr]) -> "Jet":
        """The jet of function(value), by the chain rule."""
        u = sp.Dummy("u", real=True)
        slope, bend = (sp.diff(function(u), u, order).subs(u, self.value) for order in (1, 2))
        return Jet(
            function(self.value),
            slope * self.gradient,
            slope * self.hessian + bend * self.gradient * self.gradient.T,
        )


def log_normaliser(interpretation: str, log_pi: sp.Expr, log_floor: sp.Expr) -> sp.Expr:
    """log Z_k. `log_floor` is the log of the sum of the other candidates' least π_l, (34)."""
    if interpretation == "naive":
        return sp.S.Zero
    return LogAddExp(log_pi, log_floor) if interpretation == "normalized" else log_pi


class ScoreMoments(NamedTuple):
    """Moments of the derivatives of log f_k under the truth, given the selection."""

    mean: sp.MatrixExpr
    covariance: sp.MatrixExpr
    mean_hessian: sp.MatrixExpr


def has_affine_score(model: Model) -> bool:
    """Whether score and Hessian are affine in x, so that two moments of x settle A and B."""
    if model.cov is None or model.complex or model.data.cols != 1:
        return False
    return not model.cov.has(*model.blocks)


def affine_score_moments(model: Model, mu: sp.MatrixExpr, Sigma: sp.MatrixExpr) -> ScoreMoments:
    """The moment rule for a score that is affine in x, where x has mean μ and covariance Σ."""
    if not model.blocks:
        return ScoreMoments(model.score, model.hessian, model.hessian)
    slope = jacobian(model.score, model.data, complex=False)
    at_mean = {model.data: mu}
    return ScoreMoments(
        model.score.xreplace(at_mean), slope * Sigma * slope.T, model.hessian.xreplace(at_mean)
    )


def information(moments: ScoreMoments, log_z: Jet) -> tuple[sp.MatrixExpr, sp.MatrixExpr]:
    """A of (56) and B of (59), at any θ. The mean score vanishes at the pseudo-true vector."""
    mean_score = moments.mean - log_z.gradient
    return moments.mean_hessian - log_z.hessian, moments.covariance + mean_score * mean_score.T


def conditional_moments(
    mean: sp.MatrixExpr, cov: sp.MatrixExpr, log_p: Jet
) -> tuple[sp.MatrixExpr, sp.MatrixExpr]:
    """μ of (94) and Σ of (104) for Gaussian data, from log p_k as a function of their mean."""
    return mean + cov * log_p.gradient, cov + cov * log_p.hessian * cov


def exponential_family(eta: sp.MatrixExpr, t: sp.MatrixExpr, R: sp.MatrixExpr) -> tuple[Jet, Jet]:
    """For t ~ N(Rη, R), log f = ηᵀt − K(η): the jets of ηᵀt, and of K up to a constant.

    Given a selection, only K changes. Its gradient and Hessian are then the mean and covariance of
    t in the region, so the score is t less its mean, and the Hessian is minus its covariance.
    """
    return Jet.of(sp.Trace(eta.T * t), eta), Jet.of(sp.Trace(eta.T * R * eta) / 2, eta)


def free_mean(truth: Model) -> Model:
    """The Gaussian model with the truth's covariance whose parameters are its mean."""
    if truth.mean == truth.params:
        return truth
    mean = sp.MatrixSymbol("m", truth.mean.shape[0], 1)
    return Model.gaussian(mean, truth.cov, mean)


PSI = sp.Symbol("Psi", integer=True, nonnegative=True)
"""The index that the rule selects."""


class Indicator(sp.Function):
    """One if its two arguments, the selected index and k, are equal; else zero."""

    is_real = True

    @classmethod
    def eval(cls, selected: sp.Expr, k: sp.Expr) -> sp.Expr | None:
        difference = selected - k
        return sp.Integer(int(difference == 0)) if difference.is_number else None

    def _latex(self, printer: Any) -> str:
        return r"\mathbf{1}_{\{%s = %s\}}" % tuple(map(printer._print, self.args))  # noqa: UP031

    def _sympystr(self, printer: Any) -> str:
        return "1{{{} = {}}}".format(*map(printer._print, self.args))


def assumed_pdf(
    interpretation: str,
    count: Any,
    f: Callable[[Any], sp.Expr] | None = None,
    pi: Callable[[Any], sp.Expr] | None = None,
    weight: Callable[[Any], sp.Expr] | None = None,
) -> sp.Expr:
    """f_I of (15), f_II of (19) or f_III of (21), over `count` candidates, which may be a symbol.

    `f`, `pi` and `weight` give f_k, π_k and c_k from k; the defaults are the symbols f[k], pi[k]
    and p[k], the last of which makes (21) into (26).
    """
    interpretation = choose(interpretation, "interpretation", INTERPRETATIONS)
    f = f or sp.IndexedBase("f", positive=True).__getitem__
    pi = pi or sp.IndexedBase("pi", positive=True).__getitem__
    weight = weight or sp.IndexedBase("p", positive=True).__getitem__

    def total(term: Callable[[Any], sp.Expr]) -> sp.Expr:
        if isinstance(count, int | sp.Integer):
            return sp.Add(*map(term, range(count)))
        k = sp.Symbol("k", integer=True, nonnegative=True)
        return sp.Sum(term(k), (k, 0, count - 1))

    if interpretation == "selective":
        return total(lambda k: weight(k) * f(k) / pi(k) * Indicator(PSI, k))
    naive = total(lambda k: f(k) * Indicator(PSI, k))
    return naive if interpretation == "naive" else naive / total(pi)
