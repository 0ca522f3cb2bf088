"""A regression's candidates where σ² is the last parameter of each.

The engine sees x/unit, turned so that the full model's fit comes first and its residual last.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from copy import copy
from dataclasses import dataclass, replace
from functools import cache, cached_property
from typing import TYPE_CHECKING

import numpy as np
from scipy.linalg import lapack, qr

from postselect.numeric.arrays import Array
from postselect.numeric.candidates.regression import Regression
from postselect.numeric.candidates.spans import Span, times
from postselect.numeric.inference.pieces import Lines
from postselect.numeric.inference.targets import Chosen, Targets
from postselect.numeric.noise import Noise
from postselect.numeric.quantities import Lift
from postselect.numeric.selection.keys import Label
from postselect.numeric.selection.selector import Assumed, Candidates, Placement, Statement
from postselect.symbolic.errors import DerivationError, InputError

if TYPE_CHECKING:
    from postselect.numeric.models.model import NumericModel
    from postselect.symbolic.selection.interpretations import Candidate

EXACT_FIT = 1e-14
"""A residual this small beside the data is their rounding."""


@cache
def _stated(is_empty: bool) -> Candidate:
    import sympy as sp

    from postselect.symbolic.models.model import Model
    from postselect.symbolic.selection.interpretations import Candidate
    from postselect.symbolic.selection.subspace import H, N, coefficients

    v = sp.Symbol("v", positive=True)
    if is_empty:
        return Candidate(Model.gaussian(sp.ZeroMatrix(N, 1), v, [v]), sp.ZeroMatrix(N, 1))
    return Candidate(Model.gaussian(H * coefficients, v, [coefficients, v]), H * coefficients)


@dataclass(frozen=True, eq=False)
class SpanAndVariance(Assumed):
    """The engine's parameters are the fit along Q, any constant, and the variance."""

    span: Span
    family: FreeVariance

    @property
    def dimension(self) -> int:  # type: ignore[override]
        return self.Q.shape[2] + 1

    @cached_property
    def Q(self) -> Array:
        """Its rows are the coordinates of the full model's fit."""
        constant = int(self.family.regression.intercept)
        Q = np.pad(
            self.span.Q[:, : self.family.span.shape[1] - constant],
            [(0, 0), (0, constant), (0, constant)],
        )
        if constant:
            Q[:, -1, -1] = 1
        return Q

    def maximum_likelihood(self, y: Array) -> tuple[Array, Array]:
        fit, rest = np.hsplit(y, [self.Q.shape[1]])
        theta = times(self.Q.mT, fit)
        rss = np.sum((fit - times(self.Q, theta)) ** 2, axis=1) + np.einsum("ij,ij->i", rest, rest)
        return np.c_[theta, rss / y.shape[1]], np.ones(len(y), dtype=bool)

    def preimage(self, phi: Array, theta: Array) -> Array:
        return np.c_[times(self.Q.mT, phi[None, : self.Q.shape[1]]), 1]

    def phi(self, theta: Array) -> Array:
        phi = np.zeros((*theta.shape[:-1], self.family.size))
        phi[..., : self.Q.shape[1]] = times(self.Q, theta[..., :-1])
        return phi

    def jacobian(self, theta: Array) -> Array:
        return np.pad(self.Q, [(0, 0), (0, self.family.size - self.Q.shape[1]), (0, 1)])

    def parameters(self, theta: Array) -> Array:
        return times(self.scales()[0], theta)

    def scales(self) -> tuple[Array, Array]:
        """The constant is orthogonal to the rest in A and B, so it can be left out."""
        k, unit = self.span.dimension, self.family.unit
        forward = np.zeros((len(self.Q), k + 1, self.dimension))
        back = forward.mT.copy()
        forward[:, :k, :k], back[:, :k, :k] = unit * self.span.inverse, self.span.R / unit
        forward[:, -1, -1], back[:, -1, -1] = unit**2, unit**-2
        return forward, back

    @cached_property
    def model(self) -> NumericModel:
        from postselect.numeric.models.model import NumericModel
        from postselect.symbolic.selection.subspace import H

        columns = self.jacobian(np.empty(0))[0, :, :-1]
        values = {**self.family.truth.values, H: columns}
        return NumericModel(_stated(not columns.size).model, values)


class FreeVariance(Candidates):
    """`unit` is the true σ, for results about φ."""

    noise: Noise

    def __init__(self, regression: Regression, unit: float) -> None:
        self.regression, self.unit, self.keys = regression, unit, regression.keys
        self.size = self.dimension = regression.size
        self.row_labels = regression.row_labels
        self.noise, self.span = Noise.white(self.size, unit), regression.full_basis

    @cached_property
    def _reflections(self) -> tuple[Array, Array, Array]:
        (vectors, factors), triangle = qr(self.span, mode="raw")
        signs = np.r_[np.sign(triangle.diagonal()), np.ones(self.size - len(factors))]
        return vectors, factors, signs

    def _reflected(self, rows: Array, way: str) -> Array:
        vectors, factors, _ = self._reflections
        if not (len(rows) and len(factors)):
            return rows
        return lapack.dormqr("L", way, vectors, factors, rows.T, 64 * len(rows) + 4160)[0].T

    def reduce(self, x: Array) -> Array:
        # A large constant would take the digits of the rest.
        level = self.regression.constant(x)
        y = self._reflected(x if level is None else x - level, "T") * self._reflections[2]
        if level is not None:
            y[:, self.span.shape[1] - 1] = level[:, 0] * np.sqrt(self.size)
        return y / self.unit

    def data(self, y: Array) -> Array:
        """The inverse of `reduce`."""
        return self._reflected(y * (self.unit * self._reflections[2]), "N")

    def restore(self, phi: Array) -> Array:
        return phi[:, : self.span.shape[1]] @ (self.unit * self.span.T)

    def place(self, phi: Array) -> Placement:
        placement = Placement(self.reduce(phi[None])[0])
        placement.lift = Lift(
            vector=lambda core: self.data(np.atleast_2d(core)).reshape(core.shape),
            matrix=lambda core: self.data(self.data(core).T),
            trace=lambda core: self.unit**2 * np.trace(core),
        )
        return placement

    def check_phi(self, phi: Array) -> None:
        self.noise.check_scale(phi, "phi", 0.1 / EXACT_FIT)

    @cached_property
    def truth(self) -> NumericModel:
        from postselect.numeric.models.model import NumericModel
        from postselect.symbolic.selection import subspace

        return NumericModel(subspace.models()[1], {subspace.N: self.size, subspace.sigma: 1})

    def assumed(self, keys: Array, exact: bool = False) -> Iterator[tuple[Array, Assumed]]:
        if exact:
            raise DerivationError('dps needs a known sigma; with sigma="unknown", leave it out')
        return ((rows, SpanAndVariance(span, self)) for rows, span in self.regression.assumed(keys))

    def width(self, label: Label) -> int:
        return self.regression.width(label) + 1

    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        return self.noise.draw(phi, count, rng)

    def true_label(self, phi: Array) -> Label:
        return self.regression.true_label(phi / self.unit)

    def chosen(self, key: Array) -> Chosen:
        return self.regression.chosen(key)

    def rounding(self, x: Array | None, keys: Array) -> float:
        return self.regression.rounding(x, keys)

    def details(self, x: Array, keys: Array, theta: Array) -> Mapping[str, Array]:
        return self.regression.details(x, keys, theta)

    def known(self, phi: Array) -> Regression:
        """At the true σ, with two more coordinates: along φ's residual, and one that is spare."""
        own, outside = copy(self.regression), self.residual(phi)
        for name in ("truth", "full_basis"):
            vars(own).pop(name, None)
        length = np.linalg.norm(outside)
        outside = outside / length if length > 100 * EXACT_FIT * np.linalg.norm(phi) else 0 * phi
        own.basis = np.c_[own.basis, self.residual(outside), 0 * phi]
        own.noise, own.R = self.noise, np.pad(own.R, [(0, 2), (0, 0)])
        return own

    def residual(self, x: Array) -> Array:
        level = self.regression.constant(x)
        centred = x if level is None else x - level
        return centred - centred @ self.span @ self.span.T

    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Lines]]:
        """In the regression's own coordinates. E[x] lies in the full model, so contrasts do too."""
        spread, df = np.linalg.norm(self.residual(x), axis=1), self.regression.df
        if np.any(spread <= EXACT_FIT * np.linalg.norm(x, axis=1)):
            raise InputError(
                "the full model fits x exactly, and leaves nothing to estimate σ from; give sigma"
            )
        if contrasts is not None:
            inside = contrasts - self.residual(contrasts)
            lengths = np.linalg.norm([inside, contrasts], axis=2)
            contrasts = inside * (lengths[0] > 1e-12 * lengths[1])[:, None]
        for targets, lines in self.regression.targets(x, keys, contrasts):
            yield replace(targets, df=df, scale=spread[targets.rows, None] / np.sqrt(df)), lines

    def statement(self, label: Label) -> Statement:
        from postselect.symbolic.selection.subspace import H, sigma

        if self.regression.intercept:
            raise DerivationError(
                'formulas with sigma="unknown" need the constant as a column of X, not intercept='
            )
        candidate, truth, values = self.regression.statement(label)
        stated = replace(_stated(self.width(label) == 1), values={H: candidate.values[H]})
        return Statement(stated, truth, {**values, sigma: self.unit})
