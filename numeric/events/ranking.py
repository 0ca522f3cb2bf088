"""Some k of n independent Gaussians exceed all the others, by one integral.

Given the value t of the weakest of the k, and which one that is, every other entry's distance
from t is an independent truncated normal. The statistic is the level of a pivot, the weakest entry
at y, and each other entry's gap to it. Their moments follow without cancellation.
"""

from collections.abc import Iterator
from copy import copy

import numpy as np
from scipy.special import log_ndtr

from postselect.numeric.arrays import Array
from postselect.numeric.candidates.free_means import FreeMeans
from postselect.numeric.events.natural import Confined, Natural, StatisticLaw
from postselect.numeric.events.rules import Sampling
from postselect.numeric.inference.targets import blocks
from postselect.numeric.newton import Jet, Objective, maximise
from postselect.numeric.quantities import Quantity, Replicated
from postselect.numeric.routes import SAMPLING, Effort, Route
from postselect.numeric.selection.fits import climb, difference
from postselect.numeric.selection.selector import Assumed, Candidates, Event, Fit, Law, Selector
from postselect.numeric.selection.truth import Truth
from postselect.numeric.tails import normal
from postselect.numeric.tails.cut_normal import LOG_ROOT, half_line
from postselect.numeric.tails.logspace import LOG_HALF

DROP = 38.0
"""The integral stops where its logarithm has fallen this far."""
BEHIND = 14.0
"""An entry this many deviations on its own side has no effect, and is moved up to keep digits."""
MAX_RATIO = 300.0
"""Of the largest standard deviation to the smallest, since the nodes are evenly spaced."""
QUICK_SIZE = 24
BLOCK = 2**15
ROUTE = Route("quadrature", 1e-11)


class Ranking(Confined):
    """`above` (b, n) marks the k entries of each row that win; `sd` (n,) are all entries' own."""

    route = ROUTE

    def __init__(self, own: Assumed, keys: Array, y: Array, above: Array, sd: Array) -> None:
        (count, n), k = y.shape, int(above[0].sum())
        # The pivot, then the other winners, then the rest; in units of the pivot's deviation.
        order = np.lexsort((np.where(above, y, 0), ~above))
        unit = sd[order[:, :1]]
        self.keys, self.k, self.sd = keys, k, sd[order] / unit
        self.signs = np.where(np.arange(n) < k, 1.0, -1.0)
        x = np.take_along_axis(y, order, axis=1)
        x = (x - x[:, :1]) / unit
        x = x - self._meeting_point(x)
        far = BEHIND * np.hypot(self.sd, self.sd[:, :k].max(axis=1, keepdims=True))
        x[:, 1:] = (self.signs * np.minimum(self.signs * x, far))[:, 1:]
        # t = T x, and x = T⁻¹ t.
        T, inverse = np.diag(self.signs), np.diag(self.signs)
        T[1:, 0], inverse[:, 0] = -self.signs[1:], 1
        t, variance = self.signs * (x - x[:, :1] * (np.arange(n) > 0)), self.sd[..., None] ** 2
        gain = np.empty((count, n, n))
        gain[np.arange(count)[:, None], order] = unit[..., None] * variance * T.T
        self.assumed = Natural(
            own, y, t, T @ (variance * T.T), inverse.T @ (inverse / variance), gain
        )

    def _meeting_point(self, x: Array) -> Array:
        """The likeliest t. It is zero, the pivot's own value, for data inside the region."""
        if np.all(self.signs * x >= 0):
            return np.zeros((len(x), 1))

        def nearness(t: Array, rows: Array) -> Jet:
            gap = x[rows] - t
            weights = ((self.signs * gap < 0) | (np.arange(x.shape[1]) == 0)) / self.sd[rows] ** 2
            value, slope, bend = (np.sum(weights * gap**power, axis=1) for power in (2, 1, 0))
            return -value / 2, slope[:, None], -bend[:, None, None]

        return maximise(nearness, np.zeros((len(x), 1)))[0]

    def partition(self, truth: Truth) -> Replicated[Objective]:
        return Replicated(self._partition)

    def maximise(self, law: Law, interpretation: str, floor: Quantity, effort: Effort) -> Fit:
        gaps, start = self.assumed.t[:, self.k :], law.start()
        if isinstance(law, StatisticLaw):
            # In a narrow win the rival's η is about −1/gap, which would take Newton many steps.
            scaled = gaps / np.sqrt((1 + self.sd[:, self.k :] ** 2) / 2)
            with np.errstate(divide="ignore", over="ignore"):
                start[:, self.k :] -= np.exp(-scaled - scaled**2 / 8) / gaps
            start[np.isinf(start)] = np.nan  # A tie has no maximum.
        log_z = self.normalised(Replicated(self._partition), interpretation, floor)
        eta, converged = climb(difference(law.likelihood, log_z.value), start, effort, False)
        route = Route("Newton's method from MSL, with π_k by quadrature", ROUTE.error)
        return Fit(Quantity(eta), converged, log_z, route)

    def log_probability(self, truth: Truth) -> Quantity:
        """K less its value with no selection, where their large terms have cancelled exactly."""
        a, rows = self._pulls(self.assumed.eta), np.arange(len(self.keys))
        whole = np.sum(np.minimum(a * self.sd, 0) ** 2 / 2 + np.log(self.sd) + LOG_ROOT, axis=1)
        return Quantity(np.minimum(self._integrals(self.assumed.eta, rows)[0] - whole, 0))

    def _pulls(self, eta: Array) -> Array:
        """An entry's distance e from t has the density exp(a·e − (t ± e)²/2σ²); these are the a."""
        return np.c_[eta[:, 0] - eta[:, 1:] @ self.signs[1:], eta[:, 1:]]

    def _partition(self, eta: Array, rows: Array) -> Jet:
        value, mean, cov = self._integrals(eta, rows)
        return (
            value + np.sum(np.maximum(self._pulls(eta) * self.sd[rows], 0) ** 2, 1) / 2,
            mean,
            cov,
        )

    def _integrals(self, eta: Array, rows: Array) -> Jet:
        """K, less a²σ²/2 for each a > 0, and its derivatives."""
        (count, n), sd, a = eta.shape, self.sd[rows], self._pulls(eta)
        ratio = np.max(sd.max(axis=1) / sd.min(axis=1), initial=1)
        nodes = int((32 + 20 * np.log(n)) * ratio * (1.5 if self.k > 1 else 1))
        value, mean, cov = np.full(count, np.nan), np.empty((count, n)), np.empty((count, n, n))
        finite, step = np.flatnonzero(np.isfinite(eta).all(axis=1)), BLOCK // (nodes * n * self.k)
        for at in range(0, len(finite), max(step, 1)):
            block = finite[at : at + max(step, 1)]
            found = _Terms(eta[block, 0], a[block], sd[block], self.signs, self.k).moments(
                nodes, ratio
            )
            value[block], mean[block], cov[block] = found
        return value, mean, cov


class _Terms:
    """Arrays are (b, n, k, nodes): for each entry, given that the i-th winner is the weakest."""

    def __init__(self, pull: Array, a: Array, sd: Array, signs: Array, k: int) -> None:
        self.a, self.sd, self.signs = a[..., None, None], sd[..., None, None], signs[:, None, None]
        self.is_free = ~np.eye(len(signs), k, dtype=bool)[..., None]
        self.weakest_sd = sd[:, :k, None]
        # Where a > 0 the mass is taken as a probability, which keeps every term of modest size.
        self.is_safe = (self.a > 0) & self.is_free
        safe = self.a * self.is_safe
        self.pull = pull[:, None, None] - np.sum(self.signs * safe, axis=1)
        self.level = np.sum(np.log(self.sd) * self.is_free, axis=1)
        self.level -= np.maximum(a * sd, 0)[:, :k, None] ** 2 / 2

    def _given(self, t: Array) -> tuple[Array, Array, Array, Array]:
        """The log density of t, (b, k, nodes), and its slope; each e's mean and variance."""
        scaled = t[:, None] / self.sd
        u = self.sd * self.a - self.signs * scaled
        log_mass, mean, variance = (part * self.is_free for part in half_line(u))
        square = np.where(self.is_safe, u, -self.signs * scaled)
        # Each term is near log √2π, and a long sum of those would round the same way each time.
        terms = np.sum(log_mass - square**2 / 2 - LOG_ROOT, axis=1)
        value = self.pull * t + terms + len(self.signs) * LOG_ROOT
        slope = self.pull - np.sum(self.signs * (mean - square) / self.sd, axis=1)
        return value, slope, mean * self.sd, variance * self.sd**2

    def _nodes(self, count: int, ratio: float) -> Array:
        """Even steps around the mode. The log density bends at least as the weakest's own does."""
        mode = np.zeros(self.pull.shape)
        for _ in range(50):
            peak, slope, _, variance = self._given(mode)
            step = slope / np.sum((1 - variance / self.sd**2) / self.sd**2, axis=1)
            if not np.any(step * slope > 0.1):
                break
            mode = mode + step
        else:
            mode = mode - step
        lead = slope * self.weakest_sd
        ends = mode + self.weakest_sd * (lead + np.sqrt(lead**2 + 2 * DROP) * [-1, 1])
        for _ in range(2 + int(np.log2(self.a.shape[1]) / 2.5 + 2 * np.log2(ratio))):
            value, slope, _, _ = self._given(ends)
            ends -= (value - peak + DROP) / slope
        return ends[..., :1] + np.diff(ends) * np.linspace(0, 1, count)

    def moments(self, count: int, ratio: float) -> Jet:
        t = self._nodes(count, ratio)
        logs, _, e, variance = self._given(t)
        logs += self.level + np.log((t[..., -1:] - t[..., :1]) / (count - 1))
        rows, n = e.shape[:2]
        logs, peak = logs.reshape(rows, -1), logs.max(axis=(1, 2))
        weights = np.exp(logs - peak[:, None])[..., None]
        mass = weights.sum(axis=1, keepdims=True)
        weights /= mass
        # The level is t + e₀, and a gap is e ∓ e₀.
        share = np.r_[1, -self.signs[1:, 0, 0]]
        own, e[:, 0] = e[:, :1].copy(), t
        statistic = (e + share[:, None, None] * own).reshape(rows, n, -1)
        mean, variance = statistic @ weights, (variance.reshape(rows, n, -1) @ weights)[..., 0]
        statistic -= mean
        cov = statistic * weights.mT @ statistic.mT + variance[:, :1, None] * np.outer(share, share)
        cov[:, range(1, n), range(1, n)] += variance[:, 1:]
        return peak + np.log(mass[:, 0, 0]), mean[..., 0], cov


def log_wins(theta: Array) -> Array:
    """log P(each is the largest), on shared nodes, for unit variances and a largest mean of zero.

    An entry so unlikely that the nodes do not reach it gets NaN.
    """
    step = 0.6 / np.sqrt(len(theta) + 25)
    u = np.arange(-12, 10, step)[:, None] - theta
    below = log_ndtr(u)
    logs = below.sum(axis=1, keepdims=True) - below + normal.logpdf(u)
    peak = logs.max(axis=0)
    value = peak + np.log(step * np.exp(logs - peak).sum(axis=0))
    value[(logs[0] > peak - DROP) | (theta < -40)] = np.nan
    if value[best := theta.argmax()] > LOG_HALF:
        value[best] = np.log1p(-np.nansum(np.exp(np.delete(value, best))))
    return value


class Ranked(Sampling):
    """A rule whose key marks the largest entries. Any key can be made as unlikely as one likes."""

    candidates: FreeMeans
    outer_edge = vanishes = True

    def __init__(self, candidates: FreeMeans) -> None:
        super().__init__(candidates)
        sd = candidates.noise.sd if candidates.noise.shape is not None else np.ones(1)
        self.is_integrable = candidates.noise.is_independent and sd.max() <= MAX_RATIO * sd.min()
        self.route = ROUTE if self.is_integrable else SAMPLING
        self.is_slow = candidates.size > QUICK_SIZE or not self.is_integrable

    def widened(self, candidates: Candidates, factor: float) -> Selector:
        wide = copy(self)
        assert isinstance(candidates, FreeMeans)
        wide.candidates = candidates
        return wide

    def select_exactly(self, x: Array) -> Array:
        return self.select(x)

    def events(self, keys: Array, y: Array) -> Iterator[tuple[Array, Event]]:
        if not self.is_integrable:
            yield from super().events(keys, y)
            return
        noise = self.candidates.noise
        for rows in blocks(np.arange(len(keys)), 2 * noise.size**2):
            with np.errstate(over="ignore"):
                noise.check_scale(np.ptp(y[rows], axis=1), "a difference of the values")
            own, above = self.candidates.one(keys[0]), self.keys.mask(keys[rows])
            yield rows, Ranking(own, keys[rows], y[rows], above, noise.sd)
