"""Thresholding under the normalized interpretation, where Z = π(θ) + 1 − π(0) couples coordinates.

log π is a sum over the kept coordinates, so the Hessian of log Z is diagonal plus rank one.
The kept coordinates of a batch of supports are held in one flat array, row after row; σ = 1.
"""

from typing import Any, NamedTuple

import numpy as np
from scipy.special import ndtr

from postselect.numeric.arrays import Array, exp, is_exact, to_mpmath
from postselect.numeric.quantities import Quantity
from postselect.numeric.selection import bounds, clouds, formulas
from postselect.numeric.selection.clouds import SCRAMBLINGS
from postselect.numeric.selection.results import Bound, Risk
from postselect.numeric.selection.solver import SAMPLED, Effort, exact_accuracy
from postselect.numeric.selection.spine import Spine
from postselect.numeric.tails import special
from postselect.numeric.tails.cut_normal import draw_outside
from postselect.symbolic.errors import ConvergenceError, InputError
from postselect.symbolic.selection import subspace

MAX_LISTED = 14
MAX_LISTED_WITH_DIGITS = 8
MAX_SAMPLED = 1024
NEGLIGIBLE = -100.0
"""Where the mean of π/Z has a logarithm below this, MSNL is MSL."""


class Solution(NamedTuple):
    """θ = x − shift. The Hessian is −diag(curvature) − κ g gᵀ, with g the gradient of log π."""

    shift: Array
    curvature: Array
    kappa: Array
    g: Array
    rank_one: Array
    """The inverse of minus the Hessian is diag(1/curvature) − rank_one·u uᵀ, u = g/curvature."""


def _row_sums(kept: Array, values: Array) -> Array:
    """Each entry's row total."""
    sizes = kept.sum(axis=1)
    sizes = sizes[sizes > 0]
    return np.add.reduceat(values, np.cumsum(sizes) - sizes).repeat(sizes)


def _spread(kept: Array, values: Array) -> Array:
    full = np.zeros(kept.shape, dtype=values.dtype)
    full[kept] = values
    return full


class Coupled:
    """`line` is the spine for one of the `size` coordinates."""

    def __init__(self, line: Spine, size: int) -> None:
        self.line, self.region, self.size = line, line.regions[1], size

    def _at_zero(self, exact: bool) -> list[Any]:
        zero = to_mpmath([[0]]) if exact else np.zeros((1, 1))
        return [p.value(zero)[0] for p in self.line.true_log_p]

    def solve(self, kept: Array, x: Array, dps: int | None = None) -> Solution:
        """Newton's method. The floor in Z keeps the curvature near one, so no step is damped."""
        sizes = kept.sum(axis=1)
        sizes = sizes[sizes > 0]
        starts, (log_drop, log_keep) = np.cumsum(sizes) - sizes, self._at_zero(is_exact(x))
        others = (self.size - sizes) * log_drop
        log_floor = special.log_sub_exp(0 * others, others + sizes * log_keep)
        unit, shift = np.ones((len(sizes), 1), dtype=x.dtype), 0 * x
        for _ in range(60):
            theta = (x - shift)[:, None]
            log_pi, g, bend = (part.ravel() for part in self.region.log_pi(theta))
            _, score, hessian = (part.ravel() for part in self.region.model.jet(x[:, None], theta))
            total = np.add.reduceat(log_pi, starts) + others
            outer = formulas.log_normaliser(
                "normalized", (total, unit, 0 * unit[..., None]), log_floor
            )
            w, kappa = (part.ravel().repeat(sizes) for part in outer[1:])
            curvature, slope = w * bend - hessian, score - w * g
            u = g / curvature
            rank_one = kappa / (1 + kappa * _row_sums(kept, g * u))
            step = slope / curvature - rank_one * u * _row_sums(kept, u * slope)
            shift = shift - step
            if np.all(np.abs(step) * 10 ** (dps + 2 if dps else 11) <= 1 + np.abs(x) / 100):
                return Solution(shift, curvature, kappa, g, rank_one)
        raise ConvergenceError("Newton's method did not reach the MSNL estimate")

    def parts(self, kept: Array, naive: Array, dps: int | None) -> tuple[Array, Array, Array]:
        """ϑ, A and the MCRB from the naive (ϑ, A, B, MCRB), as diag(d) + u vᵀ + v uᵀ. B stays."""
        shift, curvature, kappa, g, rank_one = self.solve(kept, naive[0], dps)
        B, u = naive[2], g / curvature
        v = rank_one * (rank_one * _row_sums(kept, B * u * u) / 2 - B / curvature) * u
        A, mcrb = [-curvature, g, -kappa * g / 2], [B / curvature**2, u, v]
        return naive[0] - shift, np.array(A), np.array(mcrb)

    def matters(self, kind: type, log_p: Array, dps: int | None) -> bool:
        """Whether the total differs from the naive one. Raises if it does, and is out of reach."""
        if dps is not None and self.size > MAX_LISTED_WITH_DIGITS:
            raise InputError(
                f"with dps, the normalized bound is limited to n ≤ {MAX_LISTED_WITH_DIGITS}"
            )
        if self.size <= MAX_LISTED:
            return dps is not None or bool(log_p[1].max() > bounds.UNDERFLOW)
        # Each dropped coordinate puts a factor P(drop | 0) in π, and Z is at least that factor.
        log_drop = self._at_zero(False)[0]
        if np.logaddexp(log_p[0] + log_drop, log_p[1]).sum() - log_drop < NEGLIGIBLE:
            return False
        if log_p[1].max() <= bounds.UNDERFLOW:
            return False
        if self.size > MAX_SAMPLED:
            what = "normalized bound" if kind is Bound else "risk of MSNL"
            raise InputError(
                f"the {what} does not factorise, and is limited to n ≤ {MAX_SAMPLED:,} at this "
                "threshold; the naive and selective interpretations (MSL, PSML) have no limit"
            )
        return True

    def total(
        self,
        kind: type,
        fields: dict[str, Any],
        delta: Array,
        log_p: Array,
        naive: tuple[Array, Array],
        sigma: Any,
        effort: Effort,
    ) -> Any:
        """The exact naive matrix and bias, plus a sum over supports of what Z changes in them."""
        law = bounds.exact_law(self.line, 1, delta[:, None])
        moments = np.array([law.mu.ravel(), law.Sigma.ravel()])

        def result(changes: list[tuple[Array, Array]], **route: Any) -> Any:
            parts = {}
            for index, name in enumerate(("matrix", "bias")):
                values = [(naive[index] + c[index]) * sigma ** (2 - index) for c in changes]
                parts[name] = Quantity(sum(values) / len(values), values if values[1:] else ())
            return kind(parts=parts, **fields, **route)

        if kind is Bound and self.size <= MAX_LISTED:
            kept = (np.arange(2**self.size)[:, None] >> np.arange(self.size) & 1).astype(bool)
            weights = exp(np.where(kept, log_p[1], log_p[0]).sum(axis=1))
            change = self._of_bound(
                kept[weights > 0], weights[weights > 0], delta, moments, effort.dps
            )
            accuracy = exact_accuracy(effort.dps)
            return result([change], method="a sum over supports", accuracy=accuracy, dps=effort.dps)

        def sampled(effort: Effort) -> Any:
            assert effort.samples
            clouds.check_size(effort.samples, 3 * self.size)
            normals = clouds.sobol_normals(
                effort.samples, 3 * self.size, np.random.default_rng(effort.seed)
            )
            changes = []
            for points in normals.reshape(SCRAMBLINGS, -1, 3, self.size):
                kept, weights = _supports(log_p, ndtr(points[:, 0]))
                if kind is Bound:
                    changes.append(self._of_bound(kept, weights, delta, moments, None))
                else:
                    changes.append(
                        self._of_risk(kind, kept, weights, delta, moments, points[:, 1:])
                    )
            return result(changes, method="sampling of the change from MSL", accuracy=SAMPLED)

        samples = 2**15 if self.size <= 16 else clouds.PILOT
        return bounds.refined(sampled, effort, samples, 12 * self.size)

    def _of_bound(
        self, kept: Array, weights: Array, delta: Array, moments: Array, dps: int | None
    ) -> tuple[Array, Array]:
        if not kept.any():
            return 0 * np.outer(delta, delta), 0 * delta
        mu, Sigma = moments[:, kept.nonzero()[1]]
        theta, _, (d, u, v) = self.parts(kept, np.array([mu, mu, Sigma]), dps)
        change, d, u, v = (_spread(kept, part) for part in (theta - mu, d - Sigma, u, v))
        half = (change.T * weights) @ (_spread(kept, mu) - delta + change / 2) + (u.T * weights) @ v
        return half + half.T + np.diag(weights @ d), weights @ change

    def _of_risk(
        self, kind: type, kept: Array, weights: Array, delta: Array, moments: Array, points: Array
    ) -> tuple[Array, Array]:
        """Two draws on each support estimate the biased bound's products of means without bias."""
        columns, half, bias = kept.nonzero()[1], np.zeros((self.size, self.size)), 0 * delta
        if not kept.any():
            return half, bias
        threshold = float(self.line.values[subspace.gamma]) ** 0.5
        means, changes, scores = delta[columns], [], []
        for draw in points.swapaxes(0, 1):
            x = means + draw_outside(-threshold - means, threshold - means, draw[kept])[0]
            changes.append(_spread(kept, -self.solve(kept, x).shift))
            scores.append(_spread(kept, (x - moments[0, columns]) / np.sqrt(moments[1, columns])))
            error = _spread(kept, x) - delta + (changes[-1] / 2 if kind is Risk else 0)
            half += (changes[-1].T * weights / 2) @ error
            bias = bias + weights @ changes[-1] / 2
        if kind is not Risk:
            overlap = 1 + np.sum(scores[0] * scores[1], axis=1)
            half += (changes[0].T * weights * overlap / 2) @ changes[1]
        return half + half.T, bias


def _supports(log_p: Array, uniform: Array) -> tuple[Array, Array]:
    """Weighted supports. A coordinate that is seldom kept is kept more often, and weighs less."""
    p = np.exp(log_p[1])
    chance = np.where(p > 0, np.maximum(p, 0.5 / len(p)), 0)
    kept = uniform < chance
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.where(kept, p / chance, np.exp(log_p[0]) / (1 - chance))
    return kept, np.where(chance > p, ratio, 1).prod(axis=1) / len(kept)
