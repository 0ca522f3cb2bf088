"""Thresholding under the normalized interpretation, where Z = π(θ) + 1 − π(0) couples coordinates.

log π is a sum over the kept coordinates, so the Hessian of log Z is diagonal plus rank one.
The kept coordinates of a batch of supports are held in one flat array, row after row; σ = 1.
A complex coordinate has σ = 1 in each of its two `parts`, and its mean is turned to be positive.
"""

from enum import Enum, auto
from typing import NamedTuple

import numpy as np
from scipy.special import ndtr

from postselect.numeric import formulas
from postselect.numeric.arrays import Array, exp, is_exact, to_mpmath
from postselect.numeric.events import moduli
from postselect.numeric.events.known import FORMULA
from postselect.numeric.events.quadric import reduced
from postselect.numeric.events.shrinkage import Cut
from postselect.numeric.newton import Jet, maximise, polish
from postselect.numeric.quantities import SCRAMBLINGS, Lift, Quantity
from postselect.numeric.routes import Effort, Route
from postselect.numeric.sampling import clouds
from postselect.numeric.selection.bounds import UNDERFLOW
from postselect.numeric.selection.keys import Masks
from postselect.numeric.selection.results import Total
from postselect.numeric.selection.totals import refine, sum_63
from postselect.numeric.tails import special
from postselect.numeric.tails.cut_normal import draw_outside
from postselect.symbolic.errors import ConvergenceError, LimitError

MAX_LISTED = 14
MAX_LISTED_WITH_DIGITS = 8
MAX_SAMPLED = 1024
NEGLIGIBLE = -100.0
"""Where the mean of π/Z has a logarithm below this, MSNL is MSL."""


class Goal(Enum):
    BOUND = auto()
    RISK = auto()
    BIASED_BOUND = auto()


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
    return np.add.reduceat(values, np.cumsum(sizes) - sizes).repeat(sizes) if len(sizes) else values


def _spread(kept: Array, values: Array) -> Array:
    full = np.zeros(kept.shape, dtype=values.dtype)
    full[kept] = values
    return full


def _inverse(packed: Array) -> tuple[Array, Array]:
    """u and the rank-one factor of `Solution`, from rows of (curvature, g, κ)."""
    curvature, g, kappa = packed.swapaxes(0, 1)
    u = g / curvature
    return u, kappa / (1 + kappa * np.sum(g * u, axis=1, keepdims=True))


def _direction(slope: Array, packed: Array) -> tuple[Array, Array, Array]:
    """Newton's step by Sherman and Morrison. The floor in Z keeps the curvature near one."""
    u, rank_one = _inverse(packed)
    step = slope / packed[:, 0] - rank_one * u * np.sum(u * slope, axis=1, keepdims=True)
    return step, np.ones(len(step), dtype=bool), np.abs(packed[:, 0]) ** -0.5


class Coupled:
    def __init__(self, cut: Cut, size: int, parts: int) -> None:
        self.cut, self.line = cut, reduced(1, parts, cut)
        self.event, self.size, self.is_complex = self.line.known[1], size, parts > 1

    def _at_zero(self, exact: bool) -> list[Array]:
        zero = to_mpmath([[0]]) if exact else np.zeros((1, 1))
        return [event.p.value(zero)[0] for event in self.line.known]

    def solve(self, kept: Array, x: Array, dps: int | None = None) -> Solution:
        """Supports of one size at a time."""
        sizes = kept.sum(axis=1).repeat(kept.sum(axis=1))
        found = np.empty((5, len(x)), dtype=x.dtype)
        for size in np.unique(sizes).tolist():
            found[:, sizes == size] = self._solve(x[sizes == size].reshape(-1, size), dps)
        return Solution(*found)

    def _solve(self, x: Array, dps: int | None) -> Array:
        def objective(theta: Array, rows: Array) -> Jet:
            log_drop, log_keep = self._at_zero(is_exact(theta))
            others, data = (self.size - x.shape[1]) * log_drop, x[rows].astype(theta.dtype)
            floor = special.log_sub_exp(0 * others, others + x.shape[1] * log_keep)
            column, shape = theta.reshape(-1, 1), theta.shape
            log_pi, g, bend = (part.reshape(shape) for part in self.event.pi(column))
            plain = self.event.assumed.model.jet(data.reshape(-1, 1), column)
            log_f, score, hessian = (part.reshape(shape) for part in plain)
            unit = np.ones((len(rows), 1), dtype=theta.dtype)
            total = log_pi.sum(axis=1) + others, unit, 0 * unit[..., None]
            log_z, w, kappa = formulas.log_normaliser("normalized", total, floor)
            packed = np.stack([w * bend - hessian, g, kappa[..., 0] + 0 * g], axis=1)
            return log_f.sum(axis=1) - log_z, score - w * g, packed

        theta, converged = maximise(objective, x.astype(float), direction=_direction)
        if not converged.all():
            raise ConvergenceError("Newton's method did not reach the MSNL estimate")
        if dps is not None:
            theta = polish(objective, to_mpmath(theta), dps, direction=_direction)
        packed = objective(theta, np.arange(len(x)))[2]
        parts = x - theta, packed[:, 0], packed[:, 2], packed[:, 1], _inverse(packed)[1]
        return np.reshape(parts, (5, -1))

    def parts(self, kept: Array, naive: Array, dps: int | None) -> tuple[Array, Array, Array]:
        """ϑ, A and the MCRB from the naive (ϑ, A, B, MCRB), as diag(d) + u vᵀ + v uᵀ. B stays."""
        shift, curvature, kappa, g, rank_one = self.solve(kept, naive[0], dps)
        B, u = naive[2], g / curvature
        v = rank_one * (rank_one * _row_sums(kept, B * u * u) / 2 - B / curvature) * u
        A, mcrb = [-curvature, g, -kappa * g / 2], [B / curvature**2, u, v]
        return naive[0] - shift, np.array(A), np.array(mcrb)

    def matters(self, goal: Goal, log_p: Array, dps: int | None) -> bool:
        """Whether the total differs from the naive one. Raises if it does, and is out of reach."""
        if dps is not None and self.size > MAX_LISTED_WITH_DIGITS:
            raise LimitError(
                f"with dps, the normalized bound is limited to n ≤ {MAX_LISTED_WITH_DIGITS}"
            )
        if self.size <= MAX_LISTED:
            return dps is not None or bool(log_p[1].max() > UNDERFLOW)
        # Each dropped coordinate puts a factor P(drop | 0) in π, and Z is at least that factor.
        log_drop = self._at_zero(False)[0]
        if np.logaddexp(log_p[0] + log_drop, log_p[1]).sum() - log_drop < NEGLIGIBLE:
            return False
        if log_p[1].max() <= UNDERFLOW:
            return False
        if self.size > MAX_SAMPLED:
            what = "normalized bound" if goal is Goal.BOUND else "risk of MSNL"
            raise LimitError(
                f"the {what} does not factorise, and is limited to n ≤ {MAX_SAMPLED:,} at this "
                "threshold; the naive and selective interpretations (MSL, PSML) have no limit"
            )
        return True

    def total(
        self,
        goal: Goal,
        delta: Array,
        log_p: Array,
        naive: tuple[Array, Array],
        lift: Lift,
        effort: Effort,
    ) -> Total:
        """The exact naive matrix and bias, plus a sum over supports of what Z changes in them."""
        law = self.event.exact_law(delta[:, None])[0]
        assert law.Sigma is not None
        moments = np.array([law.typical.ravel(), law.Sigma.ravel()])

        def result(changes: list[tuple[Array, Array]], route: Route) -> Total:
            parts = {}
            for index, name in enumerate(("matrix", "bias")):
                values = [naive[index] + change[index] for change in changes]
                parts[name] = Quantity(
                    np.sum(values, axis=0) / len(values), values if values[1:] else ()
                )
            return Total(parts=parts, lift=lift, route=route, dps=effort.dps)

        if goal is Goal.BOUND and (kept := Masks(self.size).every(2**MAX_LISTED)) is not None:
            weights = exp(np.where(kept, log_p[1], log_p[0]).sum(axis=1))
            seen = weights > 0
            change = self._of_bound(kept[seen], weights[seen], delta, moments, effort.dps)
            route = Route("a sum over supports", 10 * FORMULA.error)
            return result([change], route.to_digits(effort.dps))

        def sampled(effort: Effort) -> Total:
            assert effort.samples
            clouds.check_size(effort.samples, 3 * self.size)
            changes = []
            for block in effort.in_blocks(clouds.most_samples(3 * self.size)):
                rng = block.rng()
                normals = clouds.sobol_normals(block.samples or 0, 3 * self.size, rng)
                for points in normals.reshape(SCRAMBLINGS, -1, 3, self.size):
                    kept, weights = _supports(log_p, ndtr(points[:, 0]))
                    if goal is Goal.BOUND:
                        changes.append(self._of_bound(kept, weights, delta, moments, None))
                    else:
                        own = self._draws(kept, delta, points[:, 1:], rng)
                        changes.append(self._of_risk(goal, kept, weights, delta, moments, own))
            return result(changes, Route("sampling of the change from MSL", is_sampled=True))

        samples = 2**15 if self.size <= 16 else clouds.PILOT
        return refine(sampled, effort, (samples, 16 * samples), 12 * self.size)[0]

    def _of_bound(
        self, kept: Array, weights: Array, delta: Array, moments: Array, dps: int | None
    ) -> tuple[Array, Array]:
        mu, Sigma = moments[:, kept.nonzero()[1]]
        theta, A, (d, u, v) = self.parts(kept, np.array([mu, mu, Sigma]), dps)
        if self.is_complex:
            _, plain, mcrb = moduli.across(delta[kept.nonzero()[1]], mu, theta, A[0], Sigma)
            d = d + mcrb - plain
        theta, mu, d, Sigma, u, v = (_spread(kept, part) for part in (theta, mu, d, Sigma, u, v))
        pair = np.stack([u, v], axis=2)
        own = sum_63(weights, theta - delta, pair, pair[..., ::-1], d)
        plain = sum_63(weights, mu - delta, pair[..., :0], pair[..., :0], Sigma)
        return own[0] - plain[0], own[1] - plain[1]

    def _draws(self, kept: Array, delta: Array, points: Array, rng: np.random.Generator) -> Array:
        """(2, any): the kept coordinates, given that they are kept, from two sets of normals."""
        spread, true = self.cut.spread, delta[kept.nonzero()[1]]
        cut, means, normals = (
            self.cut.radius / spread,
            true / spread,
            points.swapaxes(0, 1)[:, kept],
        )
        if self.is_complex:
            seen = np.empty(normals.shape, dtype=complex)
            for mean in np.unique(means):
                own = means == mean
                seen[:, own] = moduli.draw_beyond(cut, mean, ndtr(normals[:, own]), rng)
        else:
            seen = means + np.array(
                [draw_outside(-cut - means, cut - means, z)[0] for z in normals]
            )
        if not self.cut.scale:
            return seen
        # Those were x + ω, in units of their own deviation.
        noise = rng.standard_normal((*seen.shape, 1 + self.is_complex)).view(seen.dtype)[..., 0]
        return true + (seen - means + self.cut.scale * noise) / spread

    def _of_risk(
        self, goal: Goal, kept: Array, weights: Array, delta: Array, moments: Array, draws: Array
    ) -> tuple[Array, Array]:
        """Two draws on each support estimate the biased bound's products of means without bias."""
        columns, half, bias = kept.nonzero()[1], np.zeros((self.size, self.size)), 0 * delta
        if not kept.any():
            return half, bias
        (mu, Sigma), changes, scores = moments[:, columns], [], []
        for x in draws:
            changes.append(_spread(kept, -self.solve(kept, np.abs(x)).shift * np.sign(x)))
            score = (x.real - mu) / np.sqrt(Sigma)
            if self.is_complex:
                across = moduli.across(delta[columns], mu, mu, Sigma, Sigma)[1]
                score = score + 1j * x.imag / np.sqrt(across)
            scores.append(_spread(kept, score))
            error = _spread(kept, x) - delta + (changes[-1] / 2 if goal is Goal.RISK else 0)
            half += np.real((changes[-1].T * weights / 2) @ error.conj())
            bias = bias + weights @ changes[-1].real / 2
        if goal is not Goal.RISK:
            overlap = 1 + np.sum(scores[0] * scores[1].conj(), axis=1).real
            half += np.real((changes[0].T * weights * overlap / 2) @ changes[1].conj())
        return half + half.T, bias


def _supports(log_p: Array, uniform: Array) -> tuple[Array, Array]:
    """Weighted supports. A coordinate that is seldom kept is kept more often, and weighs less."""
    p = np.exp(log_p[1])
    chance = np.where(p > 0, np.maximum(p, 0.5 / len(p)), 0)
    kept = uniform < chance
    with np.errstate(divide="ignore", invalid="ignore"):
        ratio = np.where(kept, p / chance, np.exp(log_p[0]) / (1 - chance))
    return kept, np.where(chance > p, ratio, 1).prod(axis=1) / len(kept)
