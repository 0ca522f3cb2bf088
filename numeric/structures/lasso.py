"""The lasso. A candidate is a support with its signs, and its model is y = X_A θ + noise.

Its region is two independent events: the signed coefficients are positive, and the other columns'
correlations with the residual are small. Only the first depends on θ, so π_k is a constant times
an orthant probability. Every π_k falls to zero but the empty support's, which is constant.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from zlib import crc32

import numpy as np

from postselect.numeric.arrays import Array, is_exact, to_mpmath
from postselect.numeric.linalg import solve
from postselect.numeric.selection import infinite
from postselect.numeric.selection.clouds import SCRAMBLINGS
from postselect.numeric.selection.results import BiasedBound, Bound, Estimate, Risk
from postselect.numeric.selection.solver import SAMPLED, Effort, Solver, exact_accuracy
from postselect.numeric.structures import lasso_formulas, lasso_totals
from postselect.numeric.structures.frames import Frame, orthonormalise
from postselect.numeric.structures.lasso_orthant import Orthants, log_slabs, uniforms
from postselect.numeric.structures.lasso_selection import Faces, Selection, distinct, times
from postselect.numeric.structures.radial import Radial
from postselect.numeric.structures.reduced import negligible
from postselect.numeric.structures.supports import (
    BySignedMask,
    Signs,
    SupportProbabilities,
    as_mask,
    matching,
)
from postselect.symbolic.errors import ConvergenceError, DerivationError, InputError

MAX_ACTIVE = 100
MAX_COLUMNS_FOR_MSNL = 1000
MAX_INFLATION = 1e8
ROUGH_FLOOR_POINTS = 16


@dataclass(frozen=True, repr=False, eq=False)
class LassoEstimate(Estimate):
    """Also the `signs`, and the lasso's own `coefficients`; both are zero off the support."""

    signs: Any = None
    coefficients: Any = None

    shown = (
        *("selected", "signs", "theta", "theta_se", "coefficients"),
        *("failed", "method", "accuracy"),
    )

    def only_row(self) -> "LassoEstimate":
        own = {"signs": self.signs[0], "coefficients": self.coefficients[0]}
        return LassoEstimate(**vars(super().only_row()), **own)


class Lasso(Solver):
    """`given` holds X and σ as the user gave them, so that `dps` starts from their digits."""

    is_sampled = True

    def __init__(self, X: Array, penalty: float, sigma: float, given: tuple[Array, Any]) -> None:
        self.X, self.penalty, self.sigma, self.given = X, penalty, sigma, given
        self.size = self.dimension = len(X)
        self.columns, self.count = X.shape[1], 3 ** X.shape[1]

    @cached_property
    def selection(self) -> Selection:
        return Selection(self.X, self.penalty)

    @cached_property
    def has_full_rank(self) -> bool:
        return bool(np.linalg.matrix_rank(self.selection.unit, 1e-8) == self.columns)

    def per_candidate(self, build: Callable[[Any], Any]) -> BySignedMask:
        return BySignedMask(self.columns, build)

    def signs(self, x: Array) -> Array:
        """−1, 0 or 1 for each column, for each row of (batch, N) data."""
        return self.selection.signs(x.astype(float, copy=False) @ self.selection.basis)

    def select(self, x: Array) -> Array:
        return self.signs(x) != 0

    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        return rng.normal(scale=self.sigma, size=(count, self.size)) + phi

    def orthants(self, faces: Faces) -> tuple[Orthants, Array]:
        """The law of the coefficients over `scale`, which holds their signs and deviations."""
        lengths = np.linalg.norm(faces.inverse, axis=2)
        unit = faces.signs / lengths
        root, dual = faces.inverse * unit[..., None], faces.R / unit[:, None]
        orthants = Orthants(root @ root.mT, dual.mT @ dual)
        if np.max(orthants.Q, initial=0) > MAX_INFLATION:
            raise ConvergenceError(
                "the active columns of X are too nearly dependent to correct for the selection: "
                f"a variance is inflated more than {MAX_INFLATION:g} times"
            )
        return orthants, self.sigma / unit

    def shrunk(self, faces: Faces, z: Array) -> Array:
        """The lasso's coefficients, if these are its signs."""
        return faces.refit(z) - times(faces.inverse, faces.pull(self.penalty))

    def log_quiet(self, signs: Array, z: Array, points: Array) -> Array:
        """By scrambling, the log probability that no other column enters, where z is the mean."""
        (faces,) = self.selection.faces(signs[None])
        Q, others = faces.Q[0], self.selection.X[:, signs == 0]
        across = others - Q @ (Q.T @ others)
        centre = z @ across + Q @ faces.pull(self.penalty)[0] @ others
        return log_slabs(self.sigma * across, centre, self.penalty, points)

    def log_floors(self, signs: Array, points: int, rng: np.random.Generator) -> Array:
        """(rows, scramblings): the floor in Z_k, over the constant factor of π_k."""
        if self.columns > MAX_COLUMNS_FOR_MSNL:
            raise InputError(f"MSNL is limited to {MAX_COLUMNS_FOR_MSNL:,} columns; use PSML")
        (patterns, which), zero = distinct(signs), np.zeros(len(self.selection.X))
        tries = [uniforms(count, len(zero), rng) for count in sorted({points, max(points, 256)})]

        def quiet(pattern: Array, tries: list[Array]) -> Array:
            """NaN, which leaves its rows without an estimate, if the scramblings never agree."""
            for spots in tries:
                logs = self.log_quiet(pattern, zero, spots)
                pooled = np.logaddexp.reduce(logs) - np.log(SCRAMBLINGS)
                if pooled > -np.inf and (noise := np.expm1(logs - pooled)).std() < 1.5:
                    return pooled + noise
            return np.full(SCRAMBLINGS, np.nan)

        empty = quiet(0 * signs[0], tries[-1:])
        if not np.isnan(empty[0]):
            floors = empty - np.array([quiet(pattern, tries) for pattern in patterns])
            if not np.isnan(floors).all():
                return floors[which]
        raise ConvergenceError(
            "MSNL needs the probabilities that no further column enters, and these are too "
            "small for the samples to resolve; raise samples= or the penalty, or use PSML"
        )

    def fit(self, z: Array, signs: Array, interpretation: str, effort: Effort) -> Array:
        """(sets, rows, M) coefficients: one set from each scrambling, or just one if rough."""
        theta = np.zeros((1, *signs.shape))
        most = int(np.count_nonzero(signs, axis=1).max(initial=0))
        if interpretation == "naive" or not most:
            for faces in self.selection.faces(signs):
                theta[0, faces.rows[:, None], faces.columns] = faces.refit(z[faces.rows])
            return theta
        if most > MAX_ACTIVE:
            raise InputError(f"{most} active columns are past the limit of {MAX_ACTIVE}; use MSL")
        sets, points = 1, max(64, 1 << (16 * most).bit_length())
        if not effort.rough:
            samples = effort.samples or (2**16 if len(z) <= 16 else 2**12)
            sets, points = SCRAMBLINGS, max(points, samples // SCRAMBLINGS)
        # Seeding with the data too keeps the blocks of a simulation from sharing their points.
        rng = np.random.default_rng([effort.seed, crc32(z[:1].tobytes())])
        floors = None
        if interpretation == "normalized":
            floors = self.log_floors(signs, ROUGH_FLOOR_POINTS if effort.rough else points, rng)
            floors = floors.mean(axis=1, keepdims=True) if effort.rough else floors
        spots, theta = uniforms(points, most, rng), theta.repeat(sets, axis=0)
        for faces in self.selection.faces(signs, sets * points):
            rows, k = faces.rows, faces.columns.shape[1]
            if not k:
                continue
            orthants, scale = self.orthants(faces)
            # Rough rows take turns with the scramblings. One column needs no points.
            which = (rows[:, None] * sets + np.arange(sets)) % SCRAMBLINGS
            change, _ = orthants.fit(
                self.shrunk(faces, z[rows]) / scale,
                None if floors is None else floors[rows],
                spots[which, : 1 if k == 1 else None, :k],
            )
            found = faces.refit(z[rows]) + scale * change.swapaxes(0, 1)
            theta[:, rows[:, None], faces.columns] = found
        return theta

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        corrected = interpretation != "naive"
        if corrected:
            effort.refuse_digits()
        z = x.astype(float, copy=False) @ self.selection.basis
        signs, own = self.selection.signs(z), np.zeros((len(x), self.columns))
        for faces in () if effort.rough else self.selection.faces(signs):
            own[faces.rows[:, None], faces.columns] = self.shrunk(faces, z[faces.rows])
        sets = self._refit(x, signs) if is_exact(x) else self.fit(z, signs, interpretation, effort)
        theta = sets.mean(axis=0)
        converged = np.isfinite(theta.astype(float)).all(axis=1)
        theta[~converged] = np.nan

        def by_support(values: Array) -> BySignedMask:
            return self.per_candidate(
                lambda key: values[matching(signs, key)][:, np.flatnonzero(key)]
            )

        estimate = LassoEstimate(
            selected=signs != 0,
            phi=theta @ (to_mpmath(self.given[0]) if is_exact(x) else self.X).T,
            theta=by_support(theta),
            converged=converged,
            method="least squares on the support",
            accuracy=exact_accuracy(effort.dps),
            signs=signs,
            coefficients=own,
        )
        if not corrected or effort.rough:
            return estimate
        # Differences first, so that scramblings that agree give an error of exactly zero.
        gaps = sets - sets[0]
        gaps = (gaps - gaps.mean(axis=0)) / np.sqrt(SCRAMBLINGS * (SCRAMBLINGS - 1))
        return replace(
            estimate,
            method="Newton's method from MSL, with π_k by sampling",
            accuracy=SAMPLED,
            phi_se=np.asarray(sum((gap @ self.X.T) ** 2 for gap in gaps)) ** 0.5,
            theta_se=by_support(np.linalg.norm(gaps, axis=0)),
        )

    def _refit(self, x: Array, signs: Array) -> Array:
        theta = to_mpmath(np.zeros(signs.shape))
        for row, active in enumerate(signs != 0):
            Q, R = orthonormalise(to_mpmath(self.given[0][:, active]), "X")
            theta[row, active] = solve(R, (x[row] @ Q)[:, None])[:, 0]
        return theta[None]

    def probabilities(self, phi: Array, effort: Effort) -> SupportProbabilities:
        return lasso_totals.Truth(self, phi, effort).probabilities

    def bound(self, phi: Array, interpretation: str, effort: Effort) -> Bound:
        return lasso_totals.total(Bound, self, phi, interpretation, effort)

    def risk(self, phi: Array, interpretation: str, effort: Effort) -> Risk:
        return lasso_totals.total(Risk, self, phi, interpretation, effort)

    def biased_bound(self, phi: Array, interpretation: str, effort: Effort) -> BiasedBound:
        return lasso_totals.total(BiasedBound, self, phi, interpretation, effort)

    def infinite_mse(self, phi: Array, interpretation: str) -> str:
        return infinite.OUTER_EDGE if interpretation == "selective" and self.X.any() else ""

    def derive(self, interpretation: str) -> BySignedMask:
        return self.per_candidate(lambda key: lasso_formulas.OnSupport(self, key, interpretation))

    def fixed(self, k: Any) -> "FixedSupport":
        return FixedSupport(self, as_mask(k, self.columns))

    def true_candidate(self, phi: Array) -> Array:
        if not self.has_full_rank:
            raise InputError(
                "the columns of X are dependent, so phi does not name its support; "
                "use fixed(mask) with the true one"
            )
        unit = self.selection.basis @ self.selection.unit
        shares, rounding = np.linalg.lstsq(unit, phi)[0], negligible(phi, self.sigma)
        if np.linalg.norm(phi - unit @ shares) > rounding:
            raise InputError("phi is not a combination of the columns of X, so there is no oracle")
        return np.abs(shares) > rounding


class FixedSupport(Lasso):
    """Least squares on one support: Section VII with a test that never fires."""

    is_sampled = False

    def __init__(self, lasso: Lasso, mask: Array) -> None:
        super().__init__(lasso.X, lasso.penalty, lasso.sigma, lasso.given)
        self.mask, H = mask, lasso.X[:, mask]
        orthonormalise(H, "X on this support")
        given = self.given[0][:, mask], self.given[1], None
        self.plain = Radial(Frame(H, self.sigma, None, False), np.inf, given)

    def per_candidate(self, build: Callable[[Any], Any]) -> BySignedMask:
        def checked(key: Any) -> Any:
            if isinstance(key, Signs) or (key != self.mask).any():
                raise DerivationError("only the fixed support is selected, and without signs")
            return build(key)

        return super().per_candidate(checked)

    def signs(self, x: Array) -> Array:
        return np.tile(self.mask, (len(x), 1)).astype(np.int8)

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        found = self.plain.estimate(x, interpretation, effort)
        return replace(
            found, selected=self.select(x), theta=self.per_candidate(lambda _: found.theta[0])
        )

    def probabilities(self, phi: Array, effort: Effort) -> SupportProbabilities:
        value = BySignedMask(self.columns, lambda key: float(np.all(key == self.mask)))
        log = BySignedMask(self.columns, lambda key: 0.0 if value[key] else -np.inf)
        return SupportProbabilities(value, log, self.mask * 1.0, "closed form", "exact")

    def bound(self, phi: Array, interpretation: str, effort: Effort) -> Bound:
        bound = self.plain.bound(phi, interpretation, effort)
        model, probabilities = bound.models[0], self.probabilities(phi, effort)
        return replace(
            bound, models=self.per_candidate(lambda _: model), probabilities=probabilities
        )

    def risk(self, phi: Array, interpretation: str, effort: Effort) -> Risk:
        return self.plain.risk(phi, interpretation, effort)

    def biased_bound(self, phi: Array, interpretation: str, effort: Effort) -> BiasedBound:
        return self.plain.biased_bound(phi, interpretation, effort)

    def infinite_mse(self, phi: Array, interpretation: str) -> str:
        return ""

    def derive(self, interpretation: str) -> BySignedMask:
        return self.per_candidate(lambda _: self.plain.derive(interpretation)[0])
