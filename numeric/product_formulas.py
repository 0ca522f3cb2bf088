"""Thresholding on one support, as a spine of two candidates: that support, and all the others."""

from functools import cache
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array
from postselect.numeric.derivation import Derivations
from postselect.numeric.quantities import check_dense
from postselect.numeric.spine import Spine
from postselect.symbolic.interpretations import Candidate
from postselect.symbolic.models import Model
from postselect.symbolic.rules import Rule, always
from postselect.symbolic.special import LogSubExp, Ncx2LogCdf, Ncx2LogSf
from postselect.symbolic.subspace import H, M, N, coefficients, gamma, models, sigma

mask = sp.MatrixSymbol("s", N, 1)
"""One for a kept coordinate, and zero for another. H holds the kept columns of the identity."""


def _log_probability(k: int, model: Model) -> sp.Expr:
    i = sp.Symbol("i", integer=True)
    dropped, kept = (
        tail(gamma, 1, model.params[i, 0] ** 2 / sigma**2) for tail in (Ncx2LogCdf, Ncx2LogSf)
    )
    if model.params == coefficients:
        log_p = sp.Sum(kept, (i, 0, M - 1)) + (N - M) * Ncx2LogCdf(gamma, 1, 0)
    else:
        log_p = sp.Sum(mask[i, 0] * kept + (1 - mask[i, 0]) * dropped, (i, 0, N - 1))
    return log_p if k else LogSubExp(0, log_p)


def _log_minimum(k: int) -> sp.Expr:
    """Every π is least at θ = 0, where they add up to one."""
    log_p = M * Ncx2LogSf(gamma, 1, 0) + (N - M) * Ncx2LogCdf(gamma, 1, 0)
    return log_p if k else LogSubExp(0, log_p)


def derivation(kept: Array, noise: Any, squared_threshold: Any, interpretation: str) -> Any:
    """A threshold of zero stands for a support that is always selected."""
    (candidate, _), truth = models()
    candidates: list[Candidate] = [candidate] * 2
    rule = Rule(np.asarray, _log_probability, _log_minimum) if squared_threshold else always(1)

    @cache
    def spine() -> Spine:
        check_dense(len(kept))
        values = {H: np.eye(len(kept))[:, kept], mask: kept * 1.0, sigma: noise}
        return Spine(candidates, rule, truth, values | {gamma: squared_threshold})

    return Derivations(candidates, rule, truth, interpretation, spine)[1]
