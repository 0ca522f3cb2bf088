"""The chance that one of n Gaussians with unit variance is the largest, by one integral.

Given the winner's value t, its gaps to the rivals are independent truncated normals. All that is
needed of the winner follows from the mean and covariance of those gaps, which do not cancel.
"""

import numpy as np
from scipy.special import log_ndtr

from postselect.numeric.arrays import Array
from postselect.numeric.newton import TOLERANCE, Jet, maximise
from postselect.numeric.tails import normal
from postselect.numeric.tails.cut_normal import LOG_ROOT, half_line
from postselect.numeric.tails.logspace import LOG_HALF

DROP = 38.0
"""The integral stops where its logarithm has fallen this far."""
BEHIND = 40.0
"""A rival this far behind has no effect, and is moved up so that it takes no digits."""
BLOCK = 2**15


def _given(t: Array, rivals: Array) -> tuple[Array, Array, Array]:
    """For (b, q) values of t and (b, m) rivals: each gap's log mass, mean and variance.

    The mass is Φ(t − θ), and for θ > 0 that times exp(θ²/2 − θt), which stays of modest size.
    """
    u = t[:, None] - rivals[..., None]
    log_mass, mean, variance = half_line(u)
    log_mass -= LOG_ROOT + np.where(rivals[..., None] > 0, t[:, None], u) ** 2 / 2
    return log_mass, mean, variance


def _nodes(rivals: Array, pull: Array, count: int) -> Array:
    """Even steps around the mode of t. Its log density bends at least as fast as −t²/2."""

    def density(t: Array) -> Jet:
        log_mass, mean, variance = _given(t, rivals)
        slope = mean - t[:, None] + np.minimum(rivals, 0)[..., None]
        value = (pull - t / 2) * t + log_mass.sum(axis=1)
        return value, pull - t + slope.sum(axis=1), 1 + (1 - variance).sum(axis=1)

    mode = np.zeros_like(pull)
    for _ in range(50):
        peak, slope, bend = density(mode)
        if not np.any(np.abs(slope) > 0.5):
            break
        mode = mode + slope / bend
    ends = mode + slope + np.sqrt(slope**2 + 2 * DROP) * [-1, 1]
    for _ in range(2 + (rivals.shape[1] > 4) + (rivals.shape[1] > 32)):
        value, slope, _ = density(ends)
        ends -= (value - peak + DROP) / slope
    return ends[:, :1] + np.diff(ends) * np.linspace(0, 1, count)


def _gap_law(rivals: Array, pull: Array, derivatives: bool = True) -> Jet:
    """The log of the whole mass, and the gaps' mean and covariance.

    `pull` is the winner's mean plus those of the rivals above zero, a sum that may cancel.
    """
    rows, m = rivals.shape
    count, size = int(32 + 20 * np.log(m + 1)), m * derivatives
    total, means, covariance = np.empty(rows), np.empty((rows, size)), np.empty((rows, size, size))
    step = max(1, BLOCK // (count * m))
    for block in (slice(start, start + step) for start in range(0, rows, step)):
        t = _nodes(rivals[block], pull[block, None], count)
        log_mass, mean, variance = _given(t, rivals[block])
        logs = (pull[block, None] - t / 2) * t + log_mass.sum(axis=1)
        peak = logs.max(axis=1)
        weights = np.exp(logs - peak[:, None])[..., None]
        mass = weights.sum(axis=1, keepdims=True)
        total[block] = peak + np.log(mass[:, 0, 0] * (t[:, -1] - t[:, 0]) / (count - 1))
        if derivatives:
            weights /= mass
            centre = mean @ weights
            mean -= centre
            means[block], covariance[block] = centre[..., 0], mean * weights.mT @ mean.mT
            covariance[block, range(m), range(m)] += (variance @ weights)[..., 0]
    return total - LOG_ROOT, means, covariance


def meeting_point(theta: Array, k: int) -> Array:
    """Where k most plausibly wins: the largest average of its mean with some of its rivals'."""
    leads = -np.sort(theta[:, [k]] - np.delete(theta, k, axis=1), axis=1)
    averages = np.cumsum(leads, axis=1) / np.arange(2, theta.shape[1] + 1)
    return theta[:, k] + averages.max(axis=1, initial=0)


def log_win(theta: Array, k: int, derivatives: bool) -> Jet:
    """log P(k is the largest) for (b, n) means, with its gradient and Hessian."""
    theta = theta - meeting_point(theta, k)[:, None]
    own, rivals = theta[:, k], np.maximum(np.delete(theta, k, axis=1), -BEHIND)
    value, gaps, covariance = _gap_law(rivals, np.zeros(len(theta)), derivatives)
    value = np.minimum(value - (own**2 + np.sum(np.maximum(rivals, 0) ** 2, axis=1)) / 2, 0)
    if not derivatives:
        return value, gaps, covariance
    # Selection changes the law of the gaps, and leaves the independent average of x alone.
    slope = np.insert(own[:, None] - rivals - gaps, k, 0, axis=1)
    bend = np.insert(np.insert(covariance, k, 0, axis=1), k, 0, axis=2) - np.eye(theta.shape[1])
    for part, axis in ((slope, 1), (bend, 1), (bend, 2)):
        part -= part.mean(axis=axis, keepdims=True)
    return value, slope, bend


def log_wins(theta: Array) -> Array:
    """The same for every k, for (n,) means whose largest is zero. Likely winners share nodes."""
    step = 0.6 / np.sqrt(len(theta) + 25)
    u = np.arange(-12, 10, step)[:, None] - theta
    below = log_ndtr(u)
    logs = below.sum(axis=1, keepdims=True) - below + normal.logpdf(u)
    peak = logs.max(axis=0)
    value = peak + np.log(step * np.exp(logs - peak).sum(axis=0))
    for k in np.flatnonzero((logs[0] > peak - DROP) | (theta < -BEHIND)).tolist():
        value[k] = log_win(theta[None], k, False)[0][0]
    best = theta.argmax()
    if value[best] > LOG_HALF:
        value[best] = np.log1p(-np.exp(np.delete(value, best)).sum())
    return value


def psml_by_gaps(x: Array, k: int, tolerance: float = TOLERANCE) -> tuple[Array, Array]:
    """PSML where x[:, k] = 0 wins, however narrowly, and whether it was reached.

    The likelihood and log π_k cancel to the square of the margin. Their difference is the
    log-likelihood of the gaps, and that of the average of x, which makes Σθ = Σx.
    """
    observed = np.delete(x, k, axis=1)
    near = np.maximum(observed, -BEHIND)

    def objective(theta: Array, rows: Array) -> Jet:
        data, ahead = near[rows], theta > 0
        log_mass, gaps, covariance = _gap_law(theta, np.sum(data - theta * ~ahead, axis=1))
        fit = np.where(ahead, (theta - data / 2) * data, -((theta - data) ** 2) / 2)
        return fit.sum(axis=1) - log_mass, data + gaps, -covariance

    theta, converged = maximise(objective, near - np.exp(near - near**2 / 8) / near, tolerance)
    shift = theta - near
    return np.insert(observed + shift, k, -shift.sum(axis=1), axis=1), converged
