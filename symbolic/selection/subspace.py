"""Section VII, (80)-(87), with its sizes, noise level and threshold as symbols."""

from functools import cache

import sympy as sp

from postselect.symbolic.matrices.normal import canonical
from postselect.symbolic.matrices.projectors import complement, projector
from postselect.symbolic.matrices.simplify import simplify
from postselect.symbolic.matrices.structure import positive_definite, symmetric
from postselect.symbolic.matrices.trees import free
from postselect.symbolic.models.model import Model
from postselect.symbolic.selection.interpretations import Candidate
from postselect.symbolic.special import Ncx2LogCdf, Ncx2LogSf

N, r = sp.symbols("N r", integer=True, positive=True)
M = sp.Symbol("M", integer=True, nonnegative=True)
sigma, gamma = sp.symbols("sigma gamma", positive=True)
H = sp.MatrixSymbol("H", N, M)
# The degrees of freedom r stay apart from the rank of P, so that three coordinates can stand
# for any number; see numeric/events/quadric.py.
P = projector("P_perp", N, annihilates=H)
coefficients = sp.MatrixSymbol("theta", M, 1)
theta = sp.MatrixSymbol("theta", N, 1)
phi = sp.MatrixSymbol("varphi", N, 1)

# Coloured noise has covariance σ²C, and W = C⁻¹ − C⁻¹H(HᵀC⁻¹H)⁻¹HᵀC⁻¹ takes the place of P.
C = positive_definite("C", N)
W = symmetric("W", N)


def definitions(expr: sp.Basic) -> dict[sp.Basic, sp.Basic]:
    """What P⊥, W and r stand for, if `expr` holds them."""
    held = free(expr)
    if held.isdisjoint((P, W)):
        return {}
    meanings = {P: complement(H, H.T), W: canonical(C.I * complement(H, H.T * C.I)), r: N - M}
    return {symbol: meaning for symbol, meaning in meanings.items() if symbol in held}


@cache
def models(coloured: bool = False) -> tuple[tuple[Candidate, Candidate], Model]:
    """The two hypotheses of (81), and the true family."""
    cov = sigma**2 * C if coloured else sigma**2
    structured = Candidate(Model.gaussian(H * coefficients, cov, coefficients), H * coefficients)
    unstructured = Candidate(Model.gaussian(theta, cov, theta), theta)
    return (structured, unstructured), Model.gaussian(phi, cov, phi)


def noncentrality(model: Model) -> sp.Expr:
    """λ of (84) and (86)."""
    if model.mean == H * coefficients:
        return sp.S.Zero
    return simplify(sp.Trace(model.mean.T * (W if model.cov.has(C) else P) * model.mean) / sigma**2)


@cache
def log_probability(k: int, model: Model) -> sp.Expr:
    """(85) and (87)."""
    return (Ncx2LogCdf, Ncx2LogSf)[k](gamma, r, noncentrality(model))


def log_minimum(k: int) -> sp.Expr:
    """(33): π₀ is constant, and π₁ grows with λ."""
    return (Ncx2LogCdf, Ncx2LogSf)[k](gamma, r, 0)
