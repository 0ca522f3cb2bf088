"""Thresholding on one support, as two candidates: that support, and all the others.

Complex data are in two `parts`: all the real ones, and then all the imaginary ones.
"""

from dataclasses import dataclass, replace
from functools import cached_property

import sympy as sp

from postselect.symbolic.models.model import Model
from postselect.symbolic.printing import Formulas
from postselect.symbolic.selection.derivation import RegionFormulas
from postselect.symbolic.selection.randomised import soften
from postselect.symbolic.selection.subspace import M, N, coefficients, gamma, models, sigma
from postselect.symbolic.special import LogSubExp, Ncx2LogCdf, Ncx2LogSf, as_paper

mask = sp.MatrixSymbol("s", N, 1)
"""One for a kept coordinate, and zero for another. H holds the kept columns of the identity."""


def log_probability(k: int, model: Model, parts: int = 1) -> sp.Expr:
    i, count = sp.Symbol("i", integer=True), model.params.rows / parts
    power = sum(model.params[i + part * count, 0] ** 2 for part in range(parts))
    dropped, kept = (tail(gamma, parts, power / sigma**2) for tail in (Ncx2LogCdf, Ncx2LogSf))
    if model.params == coefficients:
        log_p = sp.Sum(kept, (i, 0, count - 1)) + (N - M) / parts * Ncx2LogCdf(gamma, parts, 0)
    else:
        log_p = sp.Sum(mask[i, 0] * kept + (1 - mask[i, 0]) * dropped, (i, 0, count - 1))
    return log_p if k else LogSubExp(0, log_p)


def log_minimum(k: int, parts: int = 1) -> sp.Expr:
    """Every π is least at θ = 0, where they add up to one."""
    log_p = M / parts * Ncx2LogSf(gamma, parts, 0) + (N - M) / parts * Ncx2LogCdf(gamma, parts, 0)
    return log_p if k else LogSubExp(0, log_p)


@dataclass(frozen=True)
class ByCoordinate(RegionFormulas):
    """Reads better than the sums written out: names for the whole, then one coordinate's part."""

    parts: int = 1

    @cached_property
    def formulas(self) -> Formulas:
        unnamed = replace(self, closed_log_pi=None, closed_log_p=None, log_minima=None)
        named = RegionFormulas(**{k: v for k, v in vars(unnamed).items() if k != "parts"}).formulas
        t = sp.Symbol("t", real=True)
        at = "at t = θ[i]" if self.parts == 1 else "along the complex θ[i], at t = |θ[i]|"
        where = {
            "log π₁": self.closed_log_pi,
            "log p₁": self.closed_log_p,
            **({"log c₁": self.log_floor} if self.interpretation == "normalized" else {}),
            f"∇log π₁[i], {at}": (kept := Ncx2LogSf(gamma, self.parts, t**2 / sigma**2)).diff(t),
            f"∇²log π₁[i, i], {at}": kept.diff(t, 2),
        }
        return Formulas(
            f"A support of M in N, with mask s and columns H, {self.interpretation} interpretation",
            named.entries,
            {**named.where, **{k: as_paper(v, cdf_differences=True) for k, v in where.items()}},
        )


def support_formulas(
    interpretation: str, is_fixed: bool, parts: int, is_randomised: bool
) -> RegionFormulas:
    (candidate, _), truth = models()
    if is_fixed:
        return RegionFormulas(1, interpretation, candidate.model, truth, sp.S.Zero, sp.S.Zero, ())
    log_pi, log_p = (log_probability(1, model, parts) for model in (candidate.model, truth))
    if is_randomised:
        soft = soften(log_pi), soften(log_p), (soften(log_minimum(0, parts)),)
        return RegionFormulas(1, interpretation, candidate.model, truth, *soft)
    closed = log_pi, log_p, (log_minimum(0, parts),)
    return ByCoordinate(1, interpretation, candidate.model, truth, *closed, parts)
