"""The MSE and the biased bound by quadrature on Sobol points, region by region."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.quantities import NUDGE, Quantity
from postselect.numeric.selection import bounds, infinite
from postselect.numeric.selection.clouds import SCRAMBLINGS, Cloud, default_samples
from postselect.numeric.selection.results import BiasedBound, Risk
from postselect.numeric.selection.solver import SAMPLED, Effort, InfiniteMSE
from postselect.symbolic.errors import ConvergenceError
from postselect.symbolic.selection.interpretations import INTERPRETATIONS

if TYPE_CHECKING:
    from postselect.numeric.selection.spine import Spine

T = TypeVar("T", Risk, BiasedBound)

SAMPLES = 2**14


class Budget(Protocol):
    """A rule's own way to sample its regions, built on MSL's exact terms."""

    def spend(self, samples: int, seed: int) -> tuple[dict[int, Cloud], Array, str]: ...

    def controlled(self, k: int, sampled: Array, plain: Array) -> Array: ...


def biased_term(b: Array, C: Array, J: Array) -> Array:
    """C J⁻¹ Cᵀ + b bᵀ: by the covariance inequality, at most the conditional MSE."""
    scale = np.sqrt(np.diagonal(J))
    scale = np.where(scale > 0, scale, 1)
    return C / scale @ np.linalg.pinv(J / np.outer(scale, scale)) @ (C / scale).T + np.outer(b, b)


def risk(spine: "Spine", phi: Array, interpretation: str, effort: Effort) -> Risk:
    return total(Risk, spine, phi, interpretation, effort)


def biased_bound(spine: "Spine", phi: Array, interpretation: str, effort: Effort) -> BiasedBound:
    return total(BiasedBound, spine, phi, interpretation, effort)


def total(
    kind: type[T],
    spine: "Spine",
    phi: Array,
    interpretation: str,
    effort: Effort,
    budget: Budget | None = None,
) -> T:
    def compute(effort: Effort) -> T:
        truth = bounds.Conditioning(spine, phi, effort)
        totals = np.zeros((SCRAMBLINGS + 1, len(phi) + 1, len(phi)))
        if budget is None:
            found = {k: truth.sampled.cloud(k) for k in range(spine.count)}
            omitted = [k for k, cloud in found.items() if cloud.effective_size < SCRAMBLINGS]
            found = {k: cloud for k, cloud in found.items() if k not in omitted}
            omitted = [k for k in omitted if spine.is_sampled or truth.log_p.value[k] > -np.inf]
            note = bounds.omission(omitted, truth.log_p.value)
        else:
            found, totals[:], note = budget.spend(truth.samples, effort.seed)

        def terms(k: int, interpretation: str) -> Array:
            sums = _sums(kind, spine, k, found[k], interpretation, replace(effort, rough=True))
            sums *= np.exp(truth.log_p.value[k] - found[k].log_mass)
            # Pooled, and then with each scrambling left out, for the jackknife.
            others: Array = (sums[1:].sum(axis=0) - sums[1:]) / (1 - 1 / SCRAMBLINGS)
            if spine.rule.is_exact:
                # The pooled sums were scaled to the known p_k, and that is part of their error.
                others *= sums[0, 0, 0] / others[:, :1, :1]
            return np.array([_term(kind, part, len(phi)) for part in (sums[0], *others)])

        for k in found:
            own = terms(k, interpretation)
            totals += own if budget is None else budget.controlled(k, own, terms(k, "naive"))
        spread = (SCRAMBLINGS - 1) * (totals[1:].mean(axis=0) - totals[1:])
        if budget is not None:
            # Thinned clouds leave C J⁻¹ Cᵀ a bias that matters, and the jackknife removes it.
            totals[0] -= (SCRAMBLINGS - 1) * (totals[1:].mean(axis=0) - totals[0])
        whole = Quantity(totals[0], totals[0] + spread)
        return kind(
            parts={"bias": whole.map(lambda t: t[0]), "matrix": whole.map(lambda t: t[1:])},
            estimator=INTERPRETATIONS[interpretation],
            note=note,
            method="sampling",
            accuracy=SAMPLED,
        )

    try:
        return bounds.refined(compute, effort, SAMPLES, spine.size)
    except InfiniteMSE:
        # A few bounded outliers look like a power tail until there are enough of them.
        more = min(16 * (effort.samples or SAMPLES), 16 * default_samples(spine.size))
        return compute(replace(effort, samples=more))


def _sums(
    kind: type, spine: "Spine", k: int, cloud: Cloud, interpretation: str, effort: Effort
) -> Array:
    """Weighted sums of v vᵀ, pooled and by scrambling: v = (1, error), and a bound's true score."""
    region, phi = spine.regions[k], cloud.anchor
    found = spine.fit(k, cloud.x, interpretation, effort)
    errors = region.phi(found.theta) - phi
    norms = np.linalg.norm(errors[found.converged], axis=1)
    # For Gaussian data and a linear candidate, the shape of the regions has settled this already.
    is_settled = spine.truth.model.cov is not None and region.is_linear
    if not is_settled and infinite.has_heavy_tail(norms):
        raise InfiniteMSE(infinite.HEAVY_TAILS)
    if not found.converged.all():
        raise ConvergenceError(
            f"{INTERPRETATIONS[interpretation].upper()} has no maximum, or reached none, for "
            f"{cloud.weights @ ~found.converged:.2%} of the data that select candidate {k}, so it "
            "has no MSE; simulate counts such trials and gives quantiles of the error"
        )
    columns: list[Any] = [np.ones(len(cloud)), errors]
    if kind is BiasedBound:
        # Not from the jet, as a truth with a corner has a score but no Hessian.
        truth = spine.truth.model
        columns.append(np.real(spine.truth.function(truth.score, [truth.data])(phi, cloud.x)))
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
