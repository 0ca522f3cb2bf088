"""The interpretations' formulas, compiled once over placeholders for all problems."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.newton import Jet


@cache
def _compiled(name: str) -> Callable[..., Any]:
    # Selection, MSL and intervals need no formulas, and so start without SymPy.
    import sympy as sp

    from postselect.numeric.bridge.functions import lambdify
    from postselect.symbolic.matrices.structure import symmetric
    from postselect.symbolic.selection import interpretations as derive

    d, floor = sp.Symbol("d", integer=True, nonnegative=True), sp.Symbol("log_floor", real=True)
    jet, u, v = derive.Jet.placeholder("log_pi", d), *(sp.MatrixSymbol(n, d, 1) for n in "uv")
    S, T, R = sp.MatrixSymbol("S", d, d), sp.MatrixSymbol("T", d, d), symmetric("R", d)
    statements: dict[str, Callable[[], tuple[list[Any], Any]]] = {
        "normalized": lambda: (
            [*jet, floor],
            jet.through(lambda log_pi: derive.log_normaliser("normalized", log_pi, floor)),
        ),
        "complement": lambda: ([*jet], jet.through(lambda log_p: sp.log(1 - sp.exp(log_p)))),
        "moments": lambda: ([v, S, *jet], derive.conditional_moments(v, S, jet)),
        "information": lambda: (
            [v, S, T, *jet],
            derive.information(derive.ScoreMoments(v, S, T), jet),
        ),
        "pairing": lambda: ([u, v], derive.exponential_family(u, v, R)[0]),
        "unconfined": lambda: ([u, R], derive.exponential_family(u, v, R)[1]),
    }
    arguments, results = statements[name]()
    return lambdify(arguments, list(results)).unchecked


def square(matrices: Array, vectors: Array) -> Array:
    """Compiled code returns a 1 × 1 matrix as a vector; give it the axes of (..., d, d)."""
    return matrices.reshape(*vectors.shape, vectors.shape[-1])


def constant(value: Array, theta: Array) -> Jet:
    """The jet of a function that does not depend on θ."""
    slope = np.zeros(theta.shape, dtype=theta.dtype)
    return value, slope, np.zeros((*theta.shape, theta.shape[-1]), dtype=theta.dtype)


def minus(first: Jet, second: Jet) -> Jet:
    return first[0] - second[0], first[1] - second[1], first[2] - second[2]


def log_normaliser(interpretation: str, log_pi: Jet, log_floor: Array) -> Jet:
    """The jet of log Z_k, for the normalized or the selective interpretation."""
    if interpretation == "selective":
        return log_pi
    return _compiled(interpretation)(*log_pi, log_floor)


def complement(log_probability: Jet) -> Jet:
    """The jet of log(1 − p) from that of log p."""
    return _compiled("complement")(*log_probability)


def conditional_moments(mean: Array, cov: Array, log_p: Jet) -> tuple[Array, Array]:
    """μ and Σ."""
    return _compiled("moments")(mean, cov, *log_p)


def information(score_moments: Jet, log_z: Jet) -> tuple[Array, Array]:
    """A and B."""
    if not log_z[1].shape[-1]:
        return log_z[2], log_z[2]
    return _compiled("information")(*score_moments, *log_z)


def pairing(eta: Array, t: Array) -> Jet:
    """The jet of ηᵀt, the part of an exponential family's log-density that holds the data."""
    return _compiled("pairing")(eta, t)


def unconfined(eta: Array, R: Array) -> Jet:
    """The jet of the rest, K(η), for t ~ N(Rη, R) with no selection."""
    return _compiled("unconfined")(eta, R)
