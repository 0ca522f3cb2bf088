"""One candidate on its selection region, and the objective log f_k − log Z_k there."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, is_exact
from postselect.numeric.models.model import NumericModel
from postselect.numeric.newton import Jet, Objective
from postselect.numeric.selection import formulas
from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices.calculus import jacobian
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import degree
from postselect.symbolic.selection import interpretations
from postselect.symbolic.selection.rules import Rule


@lru_cache(maxsize=1024)
def _jet_of(expr: sp.Expr, model: Model) -> list[Any]:
    return list(interpretations.Jet.of(expr, model.params))


@lru_cache(maxsize=1024)
def _jacobian_of(phi: sp.MatrixExpr, model: Model) -> sp.MatrixExpr:
    return jacobian(phi, model.params, complex=False)


def square(matrices: Array, vectors: Array) -> Array:
    """Compiled code returns a 1 × 1 matrix as a vector; give it the axes of (..., d, d)."""
    return matrices.reshape(*vectors.shape, vectors.shape[-1])


def flat(value: Array, theta: Array) -> Jet:
    """The jet of a function that does not depend on θ."""
    slope = np.zeros(theta.shape, dtype=theta.dtype)
    return value, slope, np.zeros((*theta.shape, theta.shape[-1]), dtype=theta.dtype)


class Probability:
    """The log probability of region k under one model, as an exact rule gives it."""

    def __init__(self, rule: Rule, k: int, model: NumericModel) -> None:
        self.rule, self.k, self.model = rule, k, model

    @cached_property
    def expr(self) -> sp.Expr | None:
        if self.rule.log_probability is None:
            return None
        expr = self.rule.log_probability(self.k, self.model.model)
        if not isinstance(expr, sp.Expr | int | float):
            raise InputError(f"log_probability must return a SymPy expression, not {expr!r}")
        return sp.sympify(expr)

    @cached_property
    def is_constant(self) -> bool:
        if not self.model.dimension:
            return True
        return self.expr is not None and not self.expr.has(*self.model.model.blocks)

    @cached_property
    def _value(self) -> Callable[..., Any]:
        return self.model.function([self.expr])

    @cached_property
    def _jet(self) -> Callable[..., Any]:
        return self.model.function(_jet_of(self.expr, self.model.model))

    def value(self, theta: Array) -> Array:
        if self.rule.jet is not None:
            return self.rule.jet(self.k, self.model, theta, False)[0]
        return np.broadcast_to(self._value(theta)[0], theta.shape[:-1])

    def __call__(self, theta: Array) -> Jet:
        if self.is_constant:
            return flat(self.value(theta), theta)
        if self.rule.jet is not None:
            return self.rule.jet(self.k, self.model, theta, True)
        value, slope, bend = self._jet(theta)
        return value, slope, square(bend, theta)


@dataclass(frozen=True, eq=False)
class Region:
    k: int
    candidate: interpretations.Candidate
    model: NumericModel
    rule: Rule
    select: Callable[[Array], Array]

    def contains(self, x: Array) -> Array:
        return self.select(x) == self.k

    @cached_property
    def log_pi(self) -> Probability:
        return Probability(self.rule, self.k, self.model)

    def is_corrected(self, interpretation: str) -> bool:
        """Whether Z_k depends on θ. If not, the three interpretations agree here (Remark 2)."""
        return interpretation != "naive" and not self.log_pi.is_constant

    @cached_property
    def _phi(self) -> Callable[..., Any]:
        return self.model.function([self.candidate.phi])

    def phi(self, theta: Array) -> Array:
        (value,) = self._phi(theta)
        return np.broadcast_to(value, (*theta.shape[:-1], value.shape[-1]))

    @cached_property
    def _jacobian(self) -> Callable[..., Any]:
        return self.model.function([_jacobian_of(self.candidate.phi, self.model.model)])

    def jacobian(self, theta: Array) -> Array:
        """∂φ_k/∂θ, the transpose of (64)."""
        if not self.model.dimension:
            return np.zeros((*self.phi(theta).shape, 0))
        return self._jacobian(theta)[0].reshape(*theta.shape[:-1], -1, self.model.dimension)

    def preimage(self, phi: Array, theta: Array) -> Array:
        """The parameters near `theta` whose image is closest to `phi`, by Gauss–Newton."""
        for _ in range(1 if self.has_affine_map else 30):
            slope = self.jacobian(theta)
            if np.isfinite(slope).all():
                theta = theta + np.linalg.lstsq(slope, phi - self.phi(theta))[0]
        return theta

    @property
    def is_linear(self) -> bool:
        """Whether MSL's estimate of φ is affine in x."""
        return self.model.model.is_linear_gaussian and self.has_affine_map

    @cached_property
    def has_affine_map(self) -> bool:
        return _is_affine(self.candidate.phi, self.model.model)


@lru_cache(maxsize=1024)
def _is_affine(phi: sp.MatrixExpr, model: Model) -> bool:
    return degree(phi, model.blocks) <= 1


def corrected(
    likelihood: Objective, log_pi: Callable[[Array], Jet], interpretation: str, log_floor: Any
) -> Objective:
    """log f_k − log Z_k: what (35), (38), (51) and (52) maximise."""

    def objective(theta: Array, rows: Array) -> Jet:
        floor = log_floor if is_exact(theta) else float(log_floor)
        log_z = formulas.log_normaliser(interpretation, log_pi(theta), floor)
        value, slope, bend = likelihood(theta, rows)
        return value - log_z[0], slope - log_z[1], bend - log_z[2]

    return objective
