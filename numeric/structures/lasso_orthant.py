"""Gaussian vectors confined to u > 0, as the lasso's signed coefficients are by their selection.

The density is proportional to exp(ηᵀu − uᵀQu/2). The jet of the log of its integral, in η, is the
log mass, the mean and the covariance. These are found directly: near the edge η is huge, and
taking them from the jet of log π would cancel every digit.

Expectation propagation, which is exact in one dimension, finds the neighbourhood. Sobol points,
drawn one coordinate at a time so that all of them lie inside, then remove its error.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri, ndtri_exp

from postselect.numeric.arrays import Array
from postselect.numeric.newton import TOLERANCE, Jet, Objective, maximise
from postselect.numeric.selection import clouds, formulas
from postselect.numeric.structures.lasso_selection import DEPENDENT, times
from postselect.numeric.tails import normal
from postselect.numeric.tails.cut_normal import LOG_ROOT, draw_positive, half_line

FAR = 80.0
"""An edge this many deviations away has no effect, and a nearer one keeps more digits."""

Partition = Callable[[Array, Array], Jet]
"""From η, and the rows of the batch that it belongs to, to the log mass, mean and covariance."""


def uniforms(points: int, size: int, rng: np.random.Generator) -> Array:
    """(scramblings, points, size), in mirrored pairs, so that a far edge adds no noise."""
    half = clouds.sobol_normals(clouds.SCRAMBLINGS * points // 2, max(size, 1), rng)[:, :size]
    half = half.reshape(clouds.SCRAMBLINGS, points // 2, size)
    return ndtr(np.concatenate([half, -half], axis=1))


@dataclass(frozen=True, eq=False)
class Orthants:
    """A batch of correlation matrices R, (b, k, k), and their inverses Q."""

    R: Array
    Q: Array

    def __getitem__(self, rows: Array) -> "Orthants":
        return Orthants(self.R[rows], self.Q[rows])

    def unconfined(self, eta: Array) -> Jet:
        mean = times(self.R, eta)
        log_volume = np.linalg.slogdet(self.R)[1] / 2 + eta.shape[1] * LOG_ROOT
        return np.sum(eta * mean, axis=1) / 2 + log_volume, mean, self.R

    def approximate(self) -> Partition:
        """Each edge is replaced by a Gaussian factor, which is remembered between calls."""
        sites, identity = np.zeros((2, *self.R.shape[:2])), np.eye(self.R.shape[1])

        def partition(eta: Array, rows: Array) -> Jet:
            value, mean, cov = np.empty(len(eta)), np.empty(eta.shape), np.empty(self.R[rows].shape)
            left = np.arange(len(eta))
            for sweep in range(200):
                (tau, nu), Q = sites[:, rows[left]], self.Q[rows[left]]
                V = np.linalg.inv(Q + tau[:, None] * identity)
                mu, v = times(V, eta[left] + nu), V.diagonal(0, 1, 2)
                # Each coordinate's marginal without its own factor.
                p = np.einsum("bij,bji->bi", Q, V) / v
                h = eta[left] - times(Q, mu) + p * mu
                log_mass, first, second = half_line(h / np.sqrt(p))
                first, second = first / np.sqrt(p), second / p
                wanted = np.stack([np.maximum(1 / second - p, 0), first / second - h])
                sites[:, rows[left]] += np.nan_to_num(wanted - [tau, nu]) / (1 + (sweep > 5))
                terms = (eta[left] + nu - mu / v) * mu / 2 + log_mass - np.log(p * v) / 2
                value[left] = terms.sum(axis=1) + np.linalg.slogdet(V)[1] / 2
                mean[left], cov[left] = mu, V
                miss = np.abs(first - mu) / np.sqrt(v) + np.abs(second / v - 1)
                left = left[miss.max(axis=1, initial=0) > (1e-12 if len(identity) < 2 else 1e-6)]
                if not len(left) or (len(identity) < 2 and sweep):
                    break
            return value, mean, cov

        return partition

    def sampled(self, anchor: Array, near: Jet, points: Array) -> Partition:
        """Holds for η close to `anchor`, where `near` is the approximate jet."""
        count, size = anchor.shape
        if size < 2:
            return self.approximate()
        # The most confined coordinates go first. The others' edges are felt as slopes.
        order = np.argsort(near[2].diagonal(0, 1, 2), axis=1)
        place = np.arange(count)[:, None], order
        L = np.linalg.cholesky(self.R[place[0][..., None], order[..., None], order[:, None]])
        centre, held = near[1], times(self.Q, near[1])
        slope, steps = (anchor - held)[place], np.zeros((count, size, points.shape[1]))
        log_weights = np.sum(centre * held, axis=1)[:, None] / 2 - np.log(points.shape[1])
        offsets = np.empty(steps.shape)
        for j in range(size):
            width, own = L[:, j, j, None], centre[place][:, j, None]
            start = (own + (L[:, None, j, :j] @ steps[:, :j])[:, 0]) / width
            t, log_mass = draw_positive(start + slope[:, j, None] * width, points[..., j])
            steps[:, j], offsets[place[0][:, 0], order[:, j]] = t - start, t * width - own
            log_weights = log_weights + log_mass - start**2 / 2 + np.log(width)

        def partition(eta: Array, rows: Array) -> Jet:
            step, u = eta - anchor[rows], offsets[rows]
            weights = log_weights[rows] + (step[:, None] @ u)[:, 0]
            top = weights.max(axis=1)
            weights = np.exp(weights - top[:, None])
            mass = weights.sum(axis=1)
            weighted = u * (weights / mass[:, None])[:, None]
            mean = weighted.sum(axis=2)
            cov = weighted @ u.mT - mean[:, None] * mean[..., None]
            value = top + np.log(mass) + np.sum(step * centre[rows], axis=1)
            return value, mean + centre[rows], cov

        return partition

    def law(self, mean: Array, points: Array) -> Jet:
        """log P(u > 0), and E[u] − `mean` and Cov[u] given that, for u ~ N(mean, R)."""
        # Coordinates that must rise to their edges can drag the others this far down.
        short = np.minimum(mean, 0)
        drag = np.sqrt(np.sum(short * times(self.Q, short), axis=1, keepdims=True))
        mean, rows = np.minimum(mean, FAR + drag), np.arange(len(mean))
        eta = times(self.Q, mean)
        value, first, cov = self.sampled(eta, self.approximate()(eta, rows), points)(eta, rows)
        return value - self.unconfined(eta)[0], first - mean, cov

    def _objective(self, u: Array, partition: Partition, log_floor: Array | None) -> Objective:
        """log f_k − log Z_k at u, in the difference between η and MSL's."""
        origin = times(self.Q, u)

        def objective(step: Array, rows: Array) -> Jet:
            eta = origin[rows] + step
            value, mean, cov = partition(eta, rows)
            if log_floor is not None:
                whole = self[rows].unconfined(eta)
                log_pi = value - whole[0], mean - whole[1], cov - whole[2]
                log_z = formulas.log_normaliser("normalized", log_pi, log_floor[rows])
                value, mean, cov = (a + b for a, b in zip(whole, log_z, strict=True))
            return np.sum((eta - origin[rows] / 2) * u[rows], axis=1) - value, u[rows] - mean, -cov

        return objective

    def fit(self, u: Array, log_floors: Array | None, points: Array) -> tuple[Array, Array]:
        """The maximising mean less u, and the Hessian in η; NaN where there is no maximum.

        Each row is solved once for each of its sets of `points`, (b, sets, points, k). With
        `log_floors`, (b, sets), this is MSNL; without, PSML.
        """
        u, (count, sets, _, size) = np.minimum(u, FAR), points.shape
        partition, copies = self.approximate(), np.arange(count).repeat(sets)
        rough = self._objective(u, partition, None if log_floors is None else log_floors.mean(1))
        step = maximise(rough, 0 * u, 1e-3)[0]
        anchor = times(self.Q, u) + step
        near = partition(anchor, np.arange(count))
        each, floors = self[copies], None if log_floors is None else log_floors.ravel()
        near = near[0][copies], near[1][copies], near[2][copies]
        partition = each.sampled(anchor[copies], near, points.reshape(count * sets, -1, size))
        objective = each._objective(u[copies], partition, floors)
        step, converged = maximise(objective, step[copies], TOLERANCE if size < 2 else 1e-4)
        step[~converged] = np.nan
        bend = objective(np.nan_to_num(step), np.arange(len(step)))[2]
        return times(each.R, step).reshape(count, sets, size), bend.reshape(count, sets, size, size)


def log_slabs(columns: Array, centre: Array, half_width: float, points: Array) -> Array:
    """log P(|centre + columnsᵀ w| ≤ half_width) for standard normal w, by each scrambling."""
    lengths = np.linalg.norm(columns, axis=0) + 1e-100 * half_width
    order = np.argsort((half_width - np.abs(centre)) / lengths)
    L, centre = np.linalg.qr(columns[:, order]).R.T, centre[order]
    size, shape = L.shape[1], points.shape[:2]
    w, log_weights = np.zeros((size, *shape)), np.full(shape, -np.log(shape[1]))
    for j, row in enumerate(L):
        value = centre[j] + np.tensordot(row[:j], w[:j], 1)
        if j >= size or abs(row[j]) <= DEPENDENT * (lengths[order[j]] + half_width):
            # The earlier columns settle this one.
            log_weights[np.abs(value) > half_width] = -np.inf
            if j < size:
                w[j] = ndtri(points[..., j])
            continue
        low, high = ((edge - np.abs(value)) / abs(row[j]) for edge in (-half_width, half_width))
        with np.errstate(divide="ignore"):
            mass = normal.loginterval(low, high)
        tail = np.logaddexp(normal.logcdf(low), mass + np.log(points[..., j]))
        w[j] = ndtri_exp(np.minimum(tail, -1e-300)) * np.copysign(1, value * row[j])
        log_weights += mass
    return logsumexp(log_weights, axis=1)
