"""Thresholding on one support, as two candidates: that support, and all the others."""

from dataclasses import replace
from functools import cached_property

import sympy as sp

from postselect.symbolic.models.model import Model
from postselect.symbolic.printing import Formulas
from postselect.symbolic.selection.derivation import RegionFormulas
from postselect.symbolic.selection.subspace import M, N, coefficients, gamma, models, sigma
from postselect.symbolic.special import LogSubExp, Ncx2LogCdf, Ncx2LogSf, as_paper

mask = sp.MatrixSymbol("s", N, 1)
"""One for a kept coordinate, and zero for another. H holds the kept columns of the identity."""


def log_probability(k: int, model: Model) -> sp.Expr:
    i = sp.Symbol("i", integer=True)
    dropped, kept = (
        tail(gamma, 1, model.params[i, 0] ** 2 / sigma**2) for tail in (Ncx2LogCdf, Ncx2LogSf)
    )
    if model.params == coefficients:
        log_p = sp.Sum(kept, (i, 0, M - 1)) + (N - M) * Ncx2LogCdf(gamma, 1, 0)
    else:
        log_p = sp.Sum(mask[i, 0] * kept + (1 - mask[i, 0]) * dropped, (i, 0, N - 1))
    return log_p if k else LogSubExp(0, log_p)


def log_minimum(k: int) -> sp.Expr:
    """Every π is least at θ = 0, where they add up to one."""
    log_p = M * Ncx2LogSf(gamma, 1, 0) + (N - M) * Ncx2LogCdf(gamma, 1, 0)
    return log_p if k else LogSubExp(0, log_p)


class ByCoordinate(RegionFormulas):
    """Reads better than the sums written out: names for the whole, then one coordinate's part."""

    @cached_property
    def formulas(self) -> Formulas:
        unnamed = replace(self, closed_log_pi=None, closed_log_p=None, log_minima=None)
        named = RegionFormulas(**vars(unnamed)).formulas
        t = sp.Symbol("t", real=True)
        where = {
            "log π₁": self.closed_log_pi,
            "log p₁": self.closed_log_p,
            **({"log c₁": self.log_floor} if self.interpretation == "normalized" else {}),
            "∇log π₁[i], at t = θ[i]": (kept := Ncx2LogSf(gamma, 1, t**2 / sigma**2)).diff(t),
            "∇²log π₁[i, i], at t = θ[i]": kept.diff(t, 2),
        }
        return Formulas(
            f"A support of M in N, with mask s and columns H, {self.interpretation} interpretation",
            named.entries,
            {**named.where, **{k: as_paper(v, cdf_differences=True) for k, v in where.items()}},
        )


def support_formulas(interpretation: str, is_fixed: bool) -> RegionFormulas:
    (candidate, _), truth = models()
    if is_fixed:
        return RegionFormulas(1, interpretation, candidate.model, truth, sp.S.Zero, sp.S.Zero, ())
    closed = log_probability(1, candidate.model), log_probability(1, truth), (log_minimum(0),)
    return ByCoordinate(1, interpretation, candidate.model, truth, *closed)
