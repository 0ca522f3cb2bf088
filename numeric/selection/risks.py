"""The MSE and the biased bound, by quadrature on Sobol points.

Where MSL's risk is known exactly, only the change from it is sampled. The biased bound is the MSE
less the part that no affine function of the true score accounts for, region by region.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.quantities import NUDGE, SCRAMBLINGS, Quantity
from postselect.numeric.routes import SAMPLING, BarelyReached
from postselect.numeric.sampling.clouds import Cloud
from postselect.numeric.selection import bounds, infinite
from postselect.numeric.selection.fits import estimates
from postselect.numeric.selection.keys import Masks, by_key
from postselect.numeric.selection.selector import Selector
from postselect.numeric.selection.totals import Sums
from postselect.numeric.selection.truth import Truth
from postselect.numeric.selection.weights import Weights
from postselect.symbolic.errors import ConvergenceError

PILOT = 48
"""Too few to pass for a heavy tail."""
MAY_SKIP = 1e-3
"""The largest share of the MSE that may go uncorrected because the samples miss it."""


@dataclass(frozen=True, eq=False)
class Exact:
    """MSL's bias stacked on its MSE, and each listed key's share of the trace, if it is known."""

    stacked: Array
    shares: Array | None = None


def total(
    selector: Selector, interpretation: str, as_bound: bool, msl: Exact | None, truth: Truth
) -> Sums:
    weights = (
        Weights.drawn(truth) if isinstance(selector.keys, Masks) else Weights.of(selector, truth)
    )
    terms, lost, skipped = [], np.zeros(len(weights.keys), dtype=bool), 0.0
    for place, share, cloud, keys in _strata(selector, truth, weights, msl):
        if cloud is None or cloud.effective_size < SCRAMBLINGS:
            lost[place], skipped = True, skipped + share
            continue
        mean = _mean(selector, cloud, keys, truth, interpretation, as_bound, msl is not None)
        p = weights.log_p.map(lambda logs: logs[place])  # noqa: B023
        terms.append(Quantity.through(lambda mean, p: mean * np.exp(p).sum(), mean, p))
    if skipped > MAY_SKIP:
        raise BarelyReached(
            f"the samples miss regions that carry {skipped:.1%} of the MSE; raise samples="
        )
    size = len(truth.phi)
    whole = Quantity.sum([Quantity(np.zeros((size + 1, size))), *terms])
    note = bounds.omission(weights.keys[lost], float(np.exp(weights.log_p.value[lost]).sum()))
    if msl is not None:
        # A correction too rare to be drawn is at most about as large as MSL's own error.
        whole = whole.map(msl.stacked.__add__).widened(np.abs(msl.stacked) / truth.samples)
        note = f"MSL stands in for rare regions, with {skipped:.1e} of its MSE" * (skipped > 1e-12)
    matrix, bias = whole.map(lambda stacked: stacked[1:]), whole.map(lambda stacked: stacked[0])
    return Sums(matrix, bias, weights, SAMPLING, note)


def _strata(
    selector: Selector, truth: Truth, weights: Weights, msl: Exact | None
) -> Iterator[tuple[Array, float, Cloud | None, Array]]:
    """Which keys some points stand for; their share of the MSE; the points; and each one's key."""
    every = np.arange(len(weights.keys))
    if weights.keys.ndim > 1:  # Supports are too many to sample one by one.
        cloud, keys = truth.plain
        yield every, 1.0, selector.data_behind(cloud, truth, slice(None)), keys
        return
    shares = np.exp(weights.log_p.value)
    if msl is not None and msl.shares is not None:
        shares = np.maximum(shares, msl.shares / (msl.shares.sum() or 1))
    behind = 0.0
    for place in np.argsort(shares)[:, None]:
        keys, share = weights.keys[place], float(shares[place[0]])
        event = next(selector.events(keys, truth.phi[None]))[1]
        if not (share or weights.resolution) or (msl is not None and not event.is_corrected):
            continue
        behind += share
        is_skipped = msl is not None and behind * truth.samples <= 1
        points = None if is_skipped else event.points(truth, share)
        yield place, share, points, keys.repeat(len(points or ()))


def _mean(
    selector: Selector,
    cloud: Cloud,
    keys: Array,
    truth: Truth,
    interpretation: str,
    as_bound: bool,
    as_change: bool,
) -> Quantity:
    """Over the cloud, the mean of the error e stacked on that of e eᵀ."""
    if interpretation != "naive" and np.array_equal(cloud.x, cloud.x.round()):
        # Counts can lie on an edge, where each search for a maximum is long. A few show that.
        some = np.arange(0, len(cloud), 1 + len(cloud) // PILOT)
        _errors(selector, cloud[some], keys[some], truth, interpretation)
    errors, nudged = _errors(selector, cloud, keys, truth, interpretation)
    root = np.sqrt(cloud.weights)[:, None]
    cuts = np.searchsorted(cloud.scrambling, np.arange(1, SCRAMBLINGS))

    def sums(first: Array, second: Array) -> Array:
        pairs = zip(np.split(first, cuts), np.split(second, cuts), strict=True)
        return np.array([a.T @ b for a, b in pairs])

    def moments(errors: Array) -> Array:
        return sums(np.c_[root, root * errors], root * errors)

    each = moments(errors)
    # Each scrambling also carries, to first order, its own share of the error in π_k.
    noise = 0 if nudged is None else (moments(nudged) - each) / NUDGE
    if as_bound:
        rest = _unexplained(root * errors, root, truth.model.scores(cloud.x, truth.phi), keys)
        each[:, 1:] -= sums(rest, rest)
    if as_change:
        each -= moments(_errors(selector, cloud, keys, truth, "naive")[0])
    mean = each.sum(axis=0)
    masses = np.bincount(cloud.scrambling, cloud.weights, SCRAMBLINGS)[:, None, None]
    return Quantity(mean, mean + SCRAMBLINGS * (each + noise - masses * mean))


def _errors(
    selector: Selector, cloud: Cloud, keys: Array, truth: Truth, interpretation: str
) -> tuple[Array, Array | None]:
    """φ̂ − φ at each point; and the same, nudged towards its own scrambling's estimate."""
    errors = np.empty((len(cloud), len(truth.phi)))
    nudged, is_nudged = errors.copy(), False
    effort = replace(truth.effort, rough=True)
    for rows, assumed, found in estimates(selector, cloud.x, keys, interpretation, effort):
        theta = found.theta.value
        nudged[rows] = errors[rows] = assumed.offset(theta, truth.phi)
        if len(found.theta.replicas):
            own = np.asarray(found.theta.replicas)[cloud.scrambling[rows], np.arange(len(rows))]
            nudged[rows] = assumed.offset(theta + NUDGE * (own - theta), truth.phi)
            is_nudged = True
    found_rows = np.isfinite(errors).all(axis=1)
    # For Gaussian data and linear candidates, the shape of the regions has settled this already.
    is_settled = truth.model.model.cov is not None and selector.candidates.is_linear
    if not is_settled and infinite.has_heavy_tail(np.linalg.norm(errors[found_rows], axis=1)):
        raise infinite.InfiniteMSE(infinite.HEAVY_TAILS)
    if not found_rows.all():
        raise ConvergenceError(
            "the estimator has no maximum, or reached none, for about "
            f"{100 * cloud.weights @ ~found_rows:.2g}% of the data that select candidate "
            f"{keys[found_rows.argmin()].astype(int)}, so it has "
            "no MSE; simulate counts such trials and gives quantiles of the error"
        )
    return errors, nudged if is_nudged else None


def _unexplained(errors: Array, root: Array, score: Array, keys: Array) -> Array:
    """In each region, the weighted residuals of the errors after regression on the score."""
    rest, unresolved = np.zeros_like(errors), 0.0
    for _, rows in by_key(keys):
        regressors = root[rows] * np.c_[np.ones(len(rows)), score[rows] - score[rows[0]]]
        regressors /= np.linalg.norm(regressors, axis=0).clip(min=1e-300)
        basis, values, _ = np.linalg.svd(regressors, full_matrices=False)
        basis = basis[:, values > 1e-8]
        if len(rows) <= basis.shape[1]:
            unresolved += np.sum(errors[rows] ** 2)
            continue
        # A fit takes this much from each residual by chance alone.
        kept = np.maximum(1 - np.sum(basis**2, axis=1, keepdims=True), 0.01)
        rest[rows] = (errors[rows] - basis @ (basis.T @ errors[rows])) / np.sqrt(kept)
    if unresolved > 0.01 * np.sum(errors**2):
        raise BarelyReached("too many supports are drawn too seldom for a biased bound")
    return rest
