"""Candidates that are subsets of a design's columns, under white noise.

With X = Q R, the engine sees y = Qᵀx/σ. No estimate has any of what lies outside those columns.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from postselect.numeric.arrays import Array, is_exact, to_mpmath
from postselect.numeric.candidates.designs import Design, condition, orthonormalise
from postselect.numeric.candidates.spans import DEPENDENT, Span, spans
from postselect.numeric.inference.pieces import Lines
from postselect.numeric.inference.targets import EXACT_REGION, Chosen, Targets, blocks, directions
from postselect.numeric.linalg import solve
from postselect.numeric.noise import Noise
from postselect.numeric.quantities import Lift, Quantity
from postselect.numeric.routes import ROUNDING
from postselect.numeric.selection.keys import Keys, Label, by_key
from postselect.numeric.selection.selector import Candidates, Parts, Placement, Statement
from postselect.symbolic.errors import InputError

if TYPE_CHECKING:
    from postselect.numeric.models.model import NumericModel


class Outside(Placement):
    """The last two coordinates lie along the part of φ outside the columns, and the constant."""

    def __init__(self, point: Array, basis: Array) -> None:
        self.point, self.lift = point, Lift.along(basis)

    def parts(self, matrix: Quantity, bias: Quantity) -> Parts:
        def extended(blocks: list[Array]) -> Array:
            whole = np.eye(len(self.point) + 2)
            whole[:-2, :-2], whole[-2, :-2], whole[:-2, -2] = blocks[0], blocks[1], blocks[1]
            return whole

        return {
            "matrix": Quantity.combine(extended, [matrix, bias]),
            "bias": bias.map(lambda core: np.r_[core, 1, 0]),
        }


class Regression(Candidates):
    """`R` is the design as the engine sees it. An `intercept` is in every candidate.

    Args:
        keys: Which columns a key stands for.
        stem: What targets are called, where the columns have no names.
        independent: Whether to require a design of full column rank.
    """

    noise: Noise

    def __init__(
        self,
        design: Design,
        noise: Noise,
        keys: Keys,
        stem: str = "beta",
        *,
        intercept: bool = False,
        independent: bool = False,
    ) -> None:
        self.design, self.noise, self.keys = design, noise, keys
        self.stem, self.intercept, self.row_labels = stem, intercept, design.row_labels
        self.size = self.dimension = len(design.matrix)
        X = self._centred(design.matrix.T).T
        self.basis, self.R = orthonormalise(X, "X") if independent else np.linalg.qr(X)
        if noise.is_unknown:
            self._leave_residuals(independent)

    def _leave_residuals(self, independent: bool) -> None:
        """Dependent columns take no degrees of freedom."""
        if not independent:
            # Centring leaves rounding of a column's size before it.
            lengths = np.linalg.norm(self.design.matrix, axis=0)
            left, values, _ = np.linalg.svd(self.R / np.where(lengths > 0, lengths, 1), False)
            if not (kept := values > 1e-15 * max(self.design.matrix.shape) ** 0.5 * 8).all():
                kept[0] = True
                self.basis, self.R = self.basis @ left[:, kept], left[:, kept].T @ self.R
        if self.df < 1:
            raise InputError(
                f'sigma="unknown" needs residuals, but the full model fits all {self.size} '
                "observations; give fewer columns, or a number for sigma, with df= if it is an "
                "estimate from other data"
            )

    @cached_property
    def full_basis(self) -> Array:
        """Of the full model: the columns, and then any constant."""
        return np.c_[self.basis, np.full((self.size, int(self.intercept)), self.size**-0.5)]

    @property
    def df(self) -> int:
        """Of the full model's residuals."""
        return self.size - self.full_basis.shape[1]

    def _centred(self, rows: Array) -> Array:
        return rows - rows.mean(axis=-1, keepdims=True) if self.intercept else rows

    @cached_property
    def truth(self) -> NumericModel:
        from postselect.numeric.models.model import NumericModel
        from postselect.symbolic.selection import subspace

        return NumericModel(subspace.models()[1], {subspace.N: len(self.R), subspace.sigma: 1})

    def reduce(self, x: Array) -> Array:
        y = self._centred(x) @ self.basis
        if self.noise.is_given:
            self.noise.check_scale(y, "x")
        return y / self.noise.sigma

    def restore(self, phi: Array) -> Array:
        return phi if is_exact(phi) else phi @ (self.noise.sigma * self.basis.T)

    def constant(self, x: Array) -> Array | None:
        return x.mean(axis=-1, keepdims=True) if self.intercept else None

    def check_phi(self, phi: Array) -> None:
        self.noise.check_scale(phi, "phi")

    def place(self, phi: Array) -> Placement:
        sigma, point = self.noise.sigma, self.reduce(phi)
        constant = np.full(self.size, self.intercept * sigma / np.sqrt(self.size))
        missed = self.restore(point) - self._centred(phi)
        return Outside(point, np.c_[sigma * self.basis, missed, constant])

    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        return self.noise.draw(phi, count, rng)

    def assumed(self, keys: Array, exact: bool = False) -> Iterator[tuple[Array, Span]]:
        if not exact:
            yield from spans(self.R, self.keys.mask(keys), self.noise.sigma, share=True)
            return
        # With more digits the engine sees x itself, and each support is factorised afresh.
        for mask, rows in by_key(self.keys.mask(keys)):
            Q, R = orthonormalise(self._centred(to_mpmath(self.design.given[:, mask].T)).T, "X")
            inverse = solve(R, np.eye(len(R), dtype=int))
            columns = np.flatnonzero(mask)[None]
            yield rows, Span(columns, Q[None], R[None], inverse[None], columns < 0, 1)

    def is_independent(self, mask: Array) -> bool:
        return condition(self.R[:, mask]) < 1 / DEPENDENT

    def rounding(self, x: Array | None, keys: Array) -> float:
        """The first-order bound of least squares, κ(1 + κ‖r‖/‖X‖‖θ‖), on the largest supports."""
        masks, worst = self.keys.mask(keys), 0.0
        for row in [] if x is not None and is_exact(x) else np.argsort(masks.sum(axis=1))[-2:]:
            H = self.R[:, masks[row]]
            if (number := condition(H)) > 30 and x is not None:
                H, own = H / np.linalg.norm(H, axis=0), self._centred(x[row])
                theta = np.linalg.lstsq(H, own @ self.basis, rcond=0)[0]
                residual = np.linalg.norm(own - self.basis @ (H @ theta))
                # Rounding points anywhere among the N rows, and only its part along r counts.
                fitted = np.linalg.norm(H) * np.linalg.norm(theta) * np.sqrt(len(own))
                number *= 1 + number * residual / (fitted or 1)
            worst = max(worst, number)
        return ROUNDING * worst

    def details(self, x: Array, keys: Array, theta: Array) -> Mapping[str, Array]:
        if not self.intercept:
            return {}
        masks, full = self.keys.mask(keys), np.zeros((len(x), self.keys.size), dtype=theta.dtype)
        full[masks] = theta[np.arange(theta.shape[1]) < masks.sum(axis=1, keepdims=True)]
        X = to_mpmath(self.design.given) if is_exact(x) else self.design.matrix
        return {"intercept": x.mean(axis=1) - full @ X.mean(axis=0)}

    def true_label(self, phi: Array) -> Label:
        if condition(self.R) >= 1e14:
            raise InputError(
                "the columns of X are dependent, so phi does not name its support; "
                "use fixed(mask) with the true one"
            )
        length = np.linalg.norm(phi)
        # A part of φ that shows above the noise is not rounding.
        negligible = np.clip(self.noise.sigma / 100, 1e-14 * length, 1e-10 * length)
        inside = self._centred(phi) @ self.basis
        if np.linalg.norm(self._centred(phi) - self.basis @ inside) > negligible:
            raise InputError(
                "phi lies outside the columns of X, so no candidate is true and there is no "
                "oracle; use fixed(k) for a chosen one"
            )
        # What the fit would lose without each column.
        inverse = np.linalg.inv(self.R)
        return self.keys.covering(np.abs(inverse @ inside) > negligible * _row_norms(inverse))

    def chosen(self, key: Array) -> Chosen:
        entries = np.flatnonzero(self.keys.mask(key[None]))
        return Chosen(self.stem, entries, of_data=False, labels=self.design.names)

    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Lines]]:
        y, length = self.reduce(x), _row_norms(x)[:, None] / self.noise.sigma
        if contrasts is not None:
            sd, steps = directions(contrasts, self.noise.spread)
            steps = self.reduce(steps)[None]
            for rows in blocks(np.arange(len(x)), steps.size):
                yield Targets(rows, x[rows] @ contrasts.T, sd).along(y[rows], steps, length[rows])
            return
        route = EXACT_REGION.plus(self.rounding(x, keys))
        for rows, span in self.assumed(keys):
            widths = _row_norms(span.inverse)
            estimate = span.parameters(span.maximum_likelihood(y[rows])[0])
            steps = span.inverse / widths[..., None] @ span.Q.mT
            targets = Targets(rows, estimate, span.sigma * widths, route)
            yield targets.along(y[rows], steps, length[rows])

    def statement(self, label: Label) -> Statement:
        from postselect.symbolic.selection import subspace

        (linear, _), truth = subspace.models()
        H = self._centred(self.design.given[:, self.keys.mask(np.asarray(label)[None])[0]].T).T
        values = {subspace.N: self.size, subspace.sigma: self.noise.exact_sigma}
        return Statement(replace(linear, values={subspace.H: H}), truth, values)


def _row_norms(rows: Array) -> Array:
    return np.linalg.norm(rows, axis=-1)
