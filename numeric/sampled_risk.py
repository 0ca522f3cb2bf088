"""The MSE and the biased bound by quadrature on Sobol points, region by region."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from postselect.numeric import bounds, infinite
from postselect.numeric.arrays import Array
from postselect.numeric.clouds import SCRAMBLINGS, Cloud, default_samples
from postselect.numeric.quantities import NUDGE, Quantity
from postselect.numeric.results import BiasedBound, Risk
from postselect.numeric.solver import SAMPLED, Effort, InfiniteMSE
from postselect.symbolic.errors import ConvergenceError
from postselect.symbolic.interpretations import INTERPRETATIONS

if TYPE_CHECKING:
    from postselect.numeric.spine import Spine

T = TypeVar("T", Risk, BiasedBound)

SAMPLES = 2**14


def biased_term(b: Array, C: Array, J: Array) -> Array:
    """C J⁻¹ Cᵀ + b bᵀ: by the covariance inequality, at most the conditional MSE."""
    scale = np.sqrt(np.diagonal(J))
    scale = np.where(scale > 0, scale, 1)
    return C / scale @ np.linalg.pinv(J / np.outer(scale, scale)) @ (C / scale).T + np.outer(b, b)


def risk(spine: "Spine", phi: Array, interpretation: str, effort: Effort) -> Risk:
    return _refined(Risk, spine, phi, interpretation, effort)


def biased_bound(spine: "Spine", phi: Array, interpretation: str, effort: Effort) -> BiasedBound:
    return _refined(BiasedBound, spine, phi, interpretation, effort)


def _refined(kind: type[T], spine: "Spine", phi: Array, interpretation: str, effort: Effort) -> T:
    def compute(effort: Effort) -> T:
        truth = bounds.Conditioning(spine, phi, effort)
        found = {k: truth.sampled.cloud(k) for k in range(spine.count)}
        omitted = [k for k, cloud in found.items() if cloud.effective_size < SCRAMBLINGS]
        totals = np.zeros((SCRAMBLINGS + 1, len(phi) + 1, len(phi)))
        for k in found.keys() - omitted:
            sums = _sums(spine, k, found[k], interpretation, replace(effort, rough=True))
            sums *= np.exp(truth.log_p.value[k] - found[k].log_mass)
            # Pooled, and then with each scrambling left out, for the jackknife.
            others: Array = (sums[1:].sum(axis=0) - sums[1:]) / (1 - 1 / SCRAMBLINGS)
            totals += [_term(kind, part, len(phi)) for part in (sums[0], *others)]
        spread = (SCRAMBLINGS - 1) * (totals[1:].mean(axis=0) - totals[1:])
        total = Quantity(totals[0], totals[0] + spread)
        omitted = [k for k in omitted if spine.is_sampled or truth.log_p.value[k] > -np.inf]
        return kind(
            parts={"bias": total.map(lambda t: t[0]), "matrix": total.map(lambda t: t[1:])},
            estimator=INTERPRETATIONS[interpretation],
            note=bounds.omission(omitted, truth.log_p.value),
            method="sampling",
            accuracy=SAMPLED,
        )

    try:
        return bounds.refined(compute, effort, SAMPLES, spine.size)
    except InfiniteMSE:
        # A few bounded outliers look like a power tail until there are enough of them.
        more = min(16 * (effort.samples or SAMPLES), 16 * default_samples(spine.size))
        return compute(replace(effort, samples=more))


def _sums(spine: "Spine", k: int, cloud: Cloud, interpretation: str, effort: Effort) -> Array:
    """Weighted sums of v vᵀ, for v = (1, error, true score): pooled, then by scrambling."""
    region, phi = spine.regions[k], cloud.anchor
    found = spine.fit(k, cloud.x, interpretation, effort)
    errors = region.phi(found.theta) - phi
    if infinite.has_heavy_tail(np.linalg.norm(errors[found.converged], axis=1)):
        raise InfiniteMSE(infinite.HEAVY_TAILS)
    if not found.converged.all():
        raise ConvergenceError(
            f"{INTERPRETATIONS[interpretation].upper()} has no maximum, or reached none, for "
            f"{cloud.weights @ ~found.converged:.2%} of the data that select candidate {k}, so it "
            "has no MSE; simulate counts such trials and gives quantiles of the error"
        )
    columns: list[Any] = [np.ones(len(cloud)), errors, spine.truth.jet(cloud.x, phi)[1]]
    root = np.exp(cloud.log_weights / 2)[:, None]
    pooled = moved = np.column_stack(columns) * root
    if found.replicas is not None:
        columns[1] = region.phi(found.nudged()[cloud.scrambling, np.arange(len(cloud))]) - phi
        moved = np.column_stack(columns) * root
    # Each scrambling also carries, to first order, its own share of the error in π_k.
    cuts = np.searchsorted(cloud.scrambling, np.arange(1, SCRAMBLINGS))
    plain, nudged = (np.array([v.T @ v for v in np.split(rows, cuts)]) for rows in (pooled, moved))
    return np.concatenate([plain.sum(axis=0)[None], plain + (nudged - plain) / NUDGE])


def _term(kind: type, sums: Array, size: int) -> Array:
    """One region's share of the bias, stacked on its share of the matrix."""
    error, score = slice(1, 1 + size), slice(1 + size, None)
    matrix, p = sums[error, error], sums[0, 0]
    if kind is BiasedBound:
        mean = sums[0] / p
        cov = sums / p - np.outer(mean, mean)
        matrix = p * biased_term(mean[error], cov[error, score], cov[score, score])
    return np.vstack([sums[0, error], matrix])
