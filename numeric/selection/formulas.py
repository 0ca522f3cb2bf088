"""The interpretations' formulas, compiled once over placeholders for all problems."""

from collections.abc import Callable
from functools import cache
from typing import Any

import sympy as sp

from postselect.numeric import newton
from postselect.numeric.arrays import Array
from postselect.numeric.bridge.functions import lambdify
from postselect.symbolic.selection import interpretations
from postselect.symbolic.selection.interpretations import Jet, ScoreMoments

_d = sp.Symbol("d", integer=True, nonnegative=True)
_jet = Jet.placeholder("log_pi", _d)
_floor = sp.Symbol("log_floor", real=True)
_vector = sp.MatrixSymbol("v", _d, 1)
_first, _second = sp.MatrixSymbol("S", _d, _d), sp.MatrixSymbol("T", _d, _d)


@cache
def _compiled(name: str) -> Callable[..., Any]:
    if name == "normalized":
        log_z = _jet.through(lambda u: interpretations.log_normaliser(name, u, _floor))
        return lambdify([*_jet, _floor], list(log_z)).unchecked
    if name == "complement":
        return lambdify(list(_jet), list(_jet.through(lambda u: sp.log(1 - sp.exp(u))))).unchecked
    if name == "moments":
        moments = interpretations.conditional_moments(_vector, _first, _jet)
        return lambdify([_vector, _first, *_jet], list(moments)).unchecked
    score = ScoreMoments(_vector, _first, _second)
    return lambdify([*score, *_jet], list(interpretations.information(score, _jet))).unchecked


def log_normaliser(interpretation: str, log_pi: newton.Jet, log_floor: Any) -> newton.Jet:
    """The jet of log Z_k, for the normalized or the selective interpretation."""
    if interpretation == "selective":
        return log_pi
    return _compiled(interpretation)(*log_pi, log_floor)


def complement(log_probability: newton.Jet) -> newton.Jet:
    """The jet of log(1 − p) from that of log p."""
    return _compiled("complement")(*log_probability)


def conditional_moments(mean: Array, cov: Array, log_p: newton.Jet) -> tuple[Array, Array]:
    """μ and Σ."""
    return _compiled("moments")(mean, cov, *log_p)


def information(score_moments: newton.Jet, log_z: newton.Jet) -> tuple[Array, Array]:
    """A and B."""
    return _compiled("information")(*score_moments, *log_z)
