"""log π_k and its derivatives near a cloud's anchor, by reweighting its fixed points.

With s the score, ∇log π = E[s | k] and ∇²log π = Cov[s | k] + E[∇²log f | k].
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from postselect.numeric import formulas
from postselect.numeric.arrays import Array
from postselect.numeric.newton import Jet
from postselect.numeric.quantities import NUDGE, SCRAMBLINGS
from postselect.numeric.sampling import clouds
from postselect.numeric.sampling.clouds import Cloud

if TYPE_CHECKING:
    from postselect.numeric.models.model import NumericModel

BLOCK = 2**18


def most_samples(model: NumericModel) -> int:
    """In one cloud, which holds a Hessian for each point unless they are all the same."""
    hessian = 0 if model.model.has_fixed_hessian else model.dimension**2
    return clouds.most_samples(max(model.size, hessian))


class Tilting:
    """`inside` lies in the region. If that is likely, `outside` has fewer points and less noise."""

    def __init__(self, inside: Cloud, outside: Cloud | None = None) -> None:
        self.inside, self.outside = inside, outside
        self.points = inside if outside is None else outside
        self.model, self.anchor = inside.model, inside.anchor

    @classmethod
    def around(
        cls,
        selects: clouds.Select,
        model: NumericModel,
        theta: Array,
        samples: int,
        rng: np.random.Generator,
        guide: Cloud | None = None,
    ) -> Tilting | None:
        """Sample the region near θ. None if it cannot be reached."""
        if guide is None or guide.log_mass > np.log(clouds.RARE / 10) or model.uniforms is None:
            plain = clouds.draw(model, theta, samples, rng)
            hits = selects(plain.x)
            if hits.mean() > clouds.RARE:
                return cls(plain[hits], plain[~hits] if hits.mean() > 0.5 else None)
            if guide is None or hits.sum() > 100 or model.uniforms is None:
                guide = plain[hits]
        cloud = clouds.reach(selects, model, theta, samples, rng, guide)
        # A proposal fits a region of many lobes poorly, and a Hessian needs many effective points.
        most = min(2 * clouds.default_samples(model.size), most_samples(model))
        while 0 < cloud.effective_size < 64 * (3 + len(theta)) and 4 * samples <= most:
            samples *= 4
            larger = clouds.reach(selects, model, theta, samples, rng, cloud)
            cloud = max(cloud, larger, key=lambda points: points.effective_size)
        return cls(cloud) if cloud.effective_size >= SCRAMBLINGS else None

    def replica(self, index: int) -> Tilting:
        outside = None if self.outside is None else self.outside.replica(index)
        return Tilting(self.inside.replica(index), outside)

    @cached_property
    def _witnesses(self) -> Array:
        return self.inside.resampled(256 + 8 * len(self.anchor))

    @cached_property
    def metric(self) -> Array:
        """The score's covariance, which says how fast the weights spread as θ moves."""
        return np.atleast_2d(np.cov(self.model.scores(self._witnesses, self.anchor), rowvar=False))

    def distance(self, theta: Array) -> Array:
        """About the standard deviation of the log weights at θ."""
        step = theta - self.anchor
        return np.sqrt(np.abs(np.einsum("bi,bi->b", step @ self.metric, step)))

    def holds_at(self, theta: Array) -> Array:
        """Whether the weights really are even enough, which `distance` only predicts."""
        if self.model.model.has_fixed_hessian:
            return np.ones(len(theta), dtype=bool)
        x = self._witnesses
        change = self.model.log_pdf(x, theta[:, None]) - self.model.log_pdf(x, self.anchor)
        return change.std(axis=1) < 1.5

    def jet(self, theta: Array, nudged: bool = False) -> Jet:
        """The jet of log π at (b, d) points; with `nudged`, one per scrambling, (R, b, ...)."""
        count, size = theta.shape
        lead = (SCRAMBLINGS, count) if nudged else (count,)
        if not len(self.points) or not count:
            value = np.full(lead, -np.inf if self.outside is None else 0.0)
            return value, np.zeros((*lead, size)), np.zeros((*lead, size, size))
        rows = max(1, BLOCK // len(self.points) // (1 + size // 8))
        parts = [self._block(theta[at : at + rows], nudged) for at in range(0, count, rows)]
        value, slope, bend = (np.concatenate(p, axis=int(nudged)) for p in zip(*parts, strict=True))
        jet = value, slope, bend
        return jet if self.outside is None else formulas.complement(jet)

    @cached_property
    def _at_anchor(self) -> tuple[Array, Array]:
        """The log pdf at each point; and the scores, less the first, as (d, points)."""
        score = self.model.scores(self.points.x, self.anchor)
        return self.model.log_pdf(self.points.x, self.anchor), np.ascontiguousarray(
            (score - score[0]).T
        )

    def _block(self, theta: Array, nudged: bool) -> Jet:
        points = self.points
        log_pdf, score = self._at_anchor
        if self.model.model.has_fixed_hessian:
            # In a natural exponential family θ moves every point's score by the same amount.
            first_log_pdf, offset, hessian = self.model.jet(points.x[0], theta)
            level, weights = first_log_pdf - log_pdf[0], (theta - self.anchor) @ score
        else:
            moved, score, hessian = self.model.jet(points.x, theta[:, None])
            level, offset, weights, score = np.zeros(1), np.zeros(1), moved - log_pdf, score.mT
        weights += points.log_weights
        top = weights.max(axis=1, keepdims=True)
        weights = np.exp(np.subtract(weights, top, out=weights), out=weights)
        mass = weights.sum(axis=1)
        if hessian.ndim == 4:
            hessian = np.einsum("bs,bsij->bij", weights, hessian) / mass[:, None, None]
        weighted = weights[:, None] * score
        mean = weighted.sum(axis=2) / mass[:, None]
        hessian = hessian + weighted @ score.mT / mass[:, None, None] - _outer(mean)
        if nudged:
            first = (1 - NUDGE) * mean * mass[:, None] + NUDGE * self._by_scrambling(weighted)
            mass = (1 - NUDGE) * mass + NUDGE * self._by_scrambling(weights)
            mean = first / mass[..., None]
            hessian = np.broadcast_to(hessian, (SCRAMBLINGS, *hessian.shape))
        return level + top[:, 0] + np.log(mass), mean + offset, hessian

    def _by_scrambling(self, terms: Array) -> Array:
        present, starts = np.unique(self.points.scrambling, return_index=True)
        sums = np.zeros((SCRAMBLINGS, *terms.shape[:-1]))
        sums[present] = np.moveaxis(np.add.reduceat(terms, starts, axis=-1), -1, 0)
        return SCRAMBLINGS * sums


def _outer(vectors: Array) -> Array:
    return vectors[..., :, None] * vectors[..., None, :]
