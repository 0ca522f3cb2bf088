"""The covariance of a Gaussian model's score. Formulas and numbers both come from this statement.

With c = 1/2 for real data and 1 for complex, e = x − E x, Gᵢ = C⁻¹(∂ᵢC)C⁻¹ and
aᵢ = C⁻¹∂ᵢμ + Gᵢ(E x − μ), the score is a constant plus 2c Re aᵢᴴe + c eᴴGᵢe.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import sympy as sp
from sympy.matrices.expressions import DiagonalOf


class Truth(NamedTuple):
    """What the score needs of true data that the model does not describe."""

    gap: Any
    """E x − μ."""
    cov: Any
    cumulants: tuple[Any, ...] = ()
    """The third and the fourth, of independent entries that are not Gaussian."""


class Pairing(NamedTuple):
    """Adds c·weight·Re tr(leftᵢᴴ middle rightⱼ) to Bᵢⱼ; with no middle, tr(leftᵢ rightⱼ).

    A side is None for a parameter that it does not hold.
    """

    weight: sp.Expr
    left: Any
    middle: Any
    right: Any


def pairings(
    precision: Any, mean_slope: Any, cov_slope: Any, truth: Truth | None, chain: Callable[..., Any]
) -> list[Pairing]:
    """The terms of B for one snapshot, from C⁻¹, ∂μ and ∂C; the slopes may be None.

    `chain` multiplies matrices, or else the scalars that stand for diagonal ones. With no `truth`
    this is the formula of Slepian and Bangs.
    """

    def times(*factors: Any) -> Any:
        return None if any(factor is None for factor in factors) else chain(*factors)

    W, two, one = precision, sp.S(2), sp.S.One
    if truth is None:
        relative = times(W, cov_slope)
        return [Pairing(two, mean_slope, W, mean_slope), Pairing(one, relative, None, relative)]
    G = times(W, cov_slope, W)
    parts = [part for part in (times(W, mean_slope), times(G, truth.gap)) if part is not None]
    a, weighted = sum(parts[1:], parts[0]) if parts else None, times(G, truth.cov)
    found = [Pairing(two, a, truth.cov, a), Pairing(one, weighted, None, weighted)]
    if truth.cumulants:
        third, fourth = truth.cumulants
        g = chain(DiagonalOf(G)) if G is not None and G.is_Matrix else G
        found += [Pairing(one, a, third, g), Pairing(one, g, third, a)]
        found += [Pairing(sp.S.Half, g, fourth, g)]
    return found
