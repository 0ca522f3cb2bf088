"""An event that keeps every coordinate of a statistic positive: an orthant.

Expectation propagation, which is exact in one dimension, finds the neighbourhood. Sobol points,
drawn one coordinate at a time so that all of them lie inside, then remove its error.
"""

from zlib import crc32

import numpy as np
from scipy.special import logsumexp, ndtr, ndtri, ndtri_exp

from postselect.numeric.arrays import Array
from postselect.numeric.candidates.spans import DEPENDENT, times
from postselect.numeric.events.natural import Confined, Natural
from postselect.numeric.events.sampled import ROUTE
from postselect.numeric.newton import TOLERANCE, Jet, Objective, maximise
from postselect.numeric.quantities import SCRAMBLINGS, Quantity, Replicated, replica_numbers
from postselect.numeric.routes import SAMPLING, Effort
from postselect.numeric.sampling import clouds
from postselect.numeric.selection.fits import difference, nudged_maximum
from postselect.numeric.selection.keys import Lookup
from postselect.numeric.selection.selector import Assumed, Fit, Law
from postselect.numeric.selection.truth import Truth
from postselect.numeric.tails import normal
from postselect.numeric.tails.cut_normal import draw_positive, half_line
from postselect.symbolic.errors import ConvergenceError, LimitError

FAR = 80.0
"""An edge this many deviations away has no effect, and a nearer one keeps more digits."""
MAX_EDGES = 100
MAX_INFLATION = 1e8
BLOCK = 2**22
"""Numbers held at once for the points of a batch."""
WEIGHT = 2**12
"""What a caller should allow for each row and edge, where it groups rows into events."""


def uniforms(points: int, size: int, rng: np.random.Generator) -> Array:
    """(scramblings, points, size), in mirrored pairs, so that a far edge adds no noise."""
    half = clouds.sobol_normals(SCRAMBLINGS * points // 2, max(size, 1), rng)[:, :size]
    half = half.reshape(SCRAMBLINGS, points // 2, size)
    return ndtr(np.concatenate([half, -half], axis=1))


class Orthant(Confined):
    """d affine functions of the candidate's own θ̂ are positive. At y they are `margins` (b, d).

    With θ̂ = θ + root·z for standard normal z, their derivatives by z are `slopes` (b, d, d), whose
    inverse is given too. An infinite margin leaves a direction free.
    """

    route = SAMPLING

    def __init__(
        self,
        own: Assumed,
        keys: Array,
        y: Array,
        margins: Array,
        slopes: Array,
        inverse: Array,
        root: Array | None = None,
    ) -> None:
        lengths = np.linalg.norm(slopes, axis=2)
        unit, dual = slopes / lengths[..., None], inverse * lengths[:, None]
        Q = dual.mT @ dual
        if np.max(Q, initial=0) > MAX_INFLATION:
            raise ConvergenceError(
                "the edges of this selection are too nearly parallel to correct for it, as with "
                f"nearly dependent columns: a variance is inflated over {MAX_INFLATION:g} times"
            )
        # Coordinates that must rise to their edges can drag the others this far down.
        short = np.minimum(margins / lengths, 0)
        drag = np.sqrt(np.sum(short * times(Q, short), axis=1, keepdims=True))
        t, gain = np.minimum(margins / lengths, FAR + drag), unit.mT
        self.assumed = Natural(own, y, t, unit @ unit.mT, Q, gain if root is None else root @ gain)
        self.keys, self.is_corrected = keys, margins.shape[1] > 0

    def _approximate(self) -> Objective:
        """Each edge is replaced by a Gaussian factor, which is remembered between calls."""
        sites, identity = np.zeros((2, *self.assumed.t.shape)), np.eye(self.assumed.dimension)

        def partition(eta: Array, rows: Array) -> Jet:
            value, mean, cov = np.empty(len(eta)), np.empty(eta.shape), self.assumed.R[rows]
            left = np.arange(len(eta))
            for sweep in range(200):
                (tau, nu), Q = sites[:, rows[left]], self.assumed.Q[rows[left]]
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

    def _sampled(self, anchor: Array, points: Array, sets: int) -> Replicated[Objective]:
        """K for η close to `anchor`, from (b or 1, sets × count, d) uniform points."""
        (count, size), every = anchor.shape, np.arange(len(anchor))
        if size < 2:
            return Replicated(self._approximate())
        _, centre, cov = self._approximate()(anchor, every)
        # The most confined coordinates go first. The others' edges are felt as slopes.
        order = np.argsort(cov.diagonal(0, 1, 2), axis=1)
        place, held = (every[:, None], order), times(self.assumed.Q, centre)
        L = np.linalg.cholesky(
            self.assumed.R[every[:, None, None], order[..., None], order[:, None]]
        )
        slope, steps = (anchor - held)[place], np.zeros((count, size, points.shape[1]))
        log_weights, offsets = np.sum(centre * held, axis=1)[:, None] / 2, np.empty(steps.shape)
        for j in range(size):
            width, own = L[:, j, j, None], centre[place][:, j, None]
            start = (own + (L[:, None, j, :j] @ steps[:, :j])[:, 0]) / width
            levels = np.broadcast_to(points[..., j], start.shape)
            t, log_mass = draw_positive(start + slope[:, j, None] * width, levels)
            steps[:, j], offsets[every, order[:, j]] = t - start, t * width - own
            log_weights = log_weights + log_mass - start**2 / 2 + np.log(width)

        def from_points(part: slice) -> Objective:
            def partition(eta: Array, rows: Array) -> Jet:
                step, u = eta - anchor[rows], offsets[rows, :, part]
                weights = log_weights[rows, part] + (step[:, None] @ u)[:, 0]
                top = weights.max(axis=1)
                weights = np.exp(weights - top[:, None])
                mass = weights.sum(axis=1)
                weighted = u * (weights / mass[:, None])[:, None]
                mean = weighted.sum(axis=2)
                cov = weighted @ u.mT - mean[:, None] * mean[..., None]
                value = top + np.log(mass / u.shape[2]) + np.sum(step * centre[rows], axis=1)
                return value, mean + centre[rows], cov

            return partition

        each = points.shape[1] // sets
        own_sets = Lookup(sets * (sets > 1), lambda r: from_points(slice(r * each, (r + 1) * each)))
        return Replicated(from_points(slice(None)), own_sets)

    def _points(self, samples: int, effort: Effort, use: int) -> tuple[Array, int]:
        """Rough rows take turns with the scramblings, and the others have them all."""
        rows, size = self.assumed.t.shape
        if size > MAX_EDGES:
            raise LimitError(f"{size} active columns are past the limit of {MAX_EDGES}; use MSL")
        fewest = max(64, 1 << (16 * size).bit_length())
        room = 1 << (BLOCK // (SCRAMBLINGS * rows * size + 1) + 1).bit_length()
        count = max(fewest, 0 if effort.rough else min(samples // SCRAMBLINGS, room))
        # Seeding with the data too keeps the blocks of a simulation from sharing their points.
        points = uniforms(count, size, effort.rng(use, crc32(self.assumed.y[:1].tobytes())))
        if effort.rough:
            return points[np.arange(rows) % SCRAMBLINGS], 1
        return points.reshape(1, SCRAMBLINGS * count, size), SCRAMBLINGS

    def partition(self, truth: Truth) -> Replicated[Objective]:
        return self._sampled(self.assumed.eta, *self._points(truth.samples, truth.effort, 1))

    def maximise(self, law: Law, interpretation: str, floor: Quantity, effort: Effort) -> Fit:
        rough = self.normalised(Replicated(self._approximate()), interpretation, floor).value
        eta = maximise(difference(law.likelihood, rough), law.start(), 1e-3, from_start=True)[0]
        samples = effort.samples or (2**16 if len(eta) <= 16 else 2**12)
        K = self._sampled(eta, *self._points(samples, effort, 4))
        log_z, step = self.normalised(K, interpretation, floor), eta - law.start()
        objective, origin = difference(law.likelihood, log_z.value), eta - step
        tolerance = TOLERANCE if eta.shape[1] < 2 else 1e-5
        step, converged = maximise(
            lambda s, rows: objective(origin[rows] + s, rows), step, tolerance
        )
        eta = np.where(converged[:, None], origin + step, origin)
        if effort.rough:
            return Fit(Quantity(eta), converged, Replicated(log_z.value), ROUTE)
        A = objective(eta, np.arange(len(eta)))[2]
        A[~converged] = -np.eye(eta.shape[1])
        moved = [nudged_maximum(law, log_z[r], eta, A) for r in replica_numbers(log_z)[1:]]
        return Fit(Quantity.from_nudged([eta, *moved]), converged, log_z, ROUTE)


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
