"""Weighted points in one selection region, from independently scrambled Sobol sets.

Data are made from standard normal numbers. Where plain draws seldom reach the region, those
numbers come instead from a proposal fitted to the points that did, with importance weights.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING

import numpy as np
from scipy.special import logsumexp, ndtri

from postselect.numeric.arrays import Array
from postselect.numeric.quantities import SCRAMBLINGS, Quantity
from postselect.symbolic.errors import LimitError

if TYPE_CHECKING:
    from postselect.numeric.models.model import NumericModel

MAX_NUMBERS = 2**27
"""The most samples × N that one result may take."""
BLOCK_NUMBERS = 2**23
"""The most that one cloud holds."""
MAX_SIZE = 4096
MAX_TURNED = 2048
RARE = 0.05
PILOT = 2**12
SEARCH_SCALES = (2, 4, 8, 1 / 4, 32, 1 / 32)
# The normal cdf rounds to one past here, so inverse cdfs cannot follow.
LAST_NORMAL = 8.0

Select = Callable[[Array], Array]


@dataclass(frozen=True, eq=False)
class Cloud:
    """Points whose weights add up to the probability of their region when θ is `anchor`."""

    model: NumericModel
    anchor: Array
    base: Array
    """The θ at which `normals` were turned into `x`."""
    normals: Array
    x: Array
    log_weights: Array
    scrambling: Array

    def __getitem__(self, rows: Array | slice) -> Cloud:
        parts = (self.normals, self.x, self.log_weights, self.scrambling)
        return Cloud(self.model, self.anchor, self.base, *(part[rows] for part in parts))

    def __len__(self) -> int:
        return len(self.x)

    def replica(self, index: int) -> Cloud:
        """The pooled cloud for 0, and one scrambling on its own for 1 to SCRAMBLINGS."""
        if index == 0:
            return self
        part = self[slice(*np.searchsorted(self.scrambling, [index - 1, index]))]
        return replace(part, log_weights=part.log_weights + np.log(SCRAMBLINGS))

    @cached_property
    def log_mass(self) -> float:
        return float(logsumexp(self.log_weights)) if len(self) else -np.inf

    @property
    def log_probability(self) -> Quantity:
        shares = np.bincount(self.scrambling, self.weights, SCRAMBLINGS) * SCRAMBLINGS
        return Quantity(np.array(self.log_mass), self.log_mass + shares - 1)

    @cached_property
    def weights(self) -> Array:
        """Weights that add up to one."""
        weights = np.exp(self.log_weights - self.log_mass)
        return weights / weights.sum() if len(self) else weights

    @property
    def effective_size(self) -> float:
        """Zero also where the log weights are too large to tell apart."""
        return 1 / np.sum(self.weights**2) if abs(self.log_mass) < 1e10 else 0.0

    def resampled(self, count: int) -> Array:
        """`count` of the points, evenly spaced in cumulative weight."""
        rows = np.searchsorted(np.cumsum(self.weights), (np.arange(count) + 0.5) / count)
        return self.x[rows]

    def thinned(self, chance: Array, rng: np.random.Generator) -> Cloud:
        """Each point is kept with its chance, and its weight grows to make up."""
        chance = np.minimum(chance, 1)
        # Evenly through the sorted chances, so that the kept weights keep their total.
        order = np.argsort(chance)
        steps = np.diff(np.floor(np.cumsum(chance[order]) + rng.random()), prepend=0)
        kept = np.sort(order[steps > 0])
        part = self[kept]
        part.log_weights[:] -= np.log(chance[kept])
        return part


def draw(model: NumericModel, theta: Array, samples: int, rng: np.random.Generator) -> Cloud:
    """Plain draws from the whole model."""
    if model.uniforms is None:
        normals, x = np.empty((samples, 0)), model.draw(theta, samples, rng)
    else:
        normals = _aligned(sobol_normals(samples, model.uniforms, rng), model, theta)
        x = model.from_normals(theta, normals)
    log_weights = np.full(samples, -np.log(samples))
    return Cloud(model, theta, theta, normals, x, log_weights, scramblings(samples))


def _aligned(normals: Array, model: NumericModel, theta: Array) -> Array:
    """Turned so that the first coordinates, which Sobol points cover best, make the score.

    Rules and estimates depend mostly on those few directions.
    """
    stated, (size, d) = model.model, (normals.shape[1], model.dimension)
    if stated.cov is None or stated.cov.has(*stated.blocks) or not 0 < 2 * d <= size <= MAX_TURNED:
        return normals
    units = model.scores(model.from_normals(theta, np.eye(size + 1, size, -1)), theta)
    if not np.isfinite(units).all():
        return normals
    # Householder's reflections, as LAPACK's QR leaves them.
    reflectors, weights = np.linalg.qr(units[1:] - units[0], mode="raw")
    for j in reversed(range(d)):
        axis = np.r_[np.zeros(j), 1, reflectors[j, j + 1 :]]
        for rows in np.array_split(normals, SCRAMBLINGS):
            rows -= np.outer(weights[j] * (rows @ axis), axis)
    return normals


def reach(
    inside: Select,
    model: NumericModel,
    theta: Array,
    samples: int,
    rng: np.random.Generator,
    guide: Cloud,
) -> Cloud:
    """A cloud in a rare region, guided by earlier points in it. Empty if none can be found."""
    if model.uniforms is None:
        return guide
    unit, origin = np.eye(model.uniforms), np.zeros(model.uniforms)
    for scale in SEARCH_SCALES:
        if len(guide) >= 16:
            break
        plan = _Proposal(theta, origin, scale * unit, origin)
        guide = max(guide, plan.draw(inside, model, theta, PILOT, rng), key=len)
    best, finals = guide[np.arange(0)], 0
    for attempt in range(12):
        # At the very end of the parameter space, θ gives the guide's points no density.
        if not len(guide) or not np.isfinite(_log_ratio(model, guide.x, theta, guide.anchor).max()):
            break
        plan, tempered = _fit(guide, theta)
        count = min(PILOT << attempt // 2, samples) if tempered and attempt < 11 else samples
        guide = plan.draw(inside, model, theta, count, rng)
        if count == samples:
            best, finals = guide, finals + (not tempered)
            # Few effective points mean that some heavy ones lie where the fit did not expect.
            if finals and (guide.effective_size > len(guide) / 30 or finals == 3):
                break
    return best


def made_inside(
    inside: Select, model: NumericModel, theta: Array, normals: Array
) -> tuple[Array, Array]:
    """The data that these normal numbers make, and which of them lie in the region."""
    x = model.from_normals(theta, normals)
    kept = np.asarray(np.isfinite(x).all(axis=1))
    if model.model.cov is None:
        kept &= np.abs(normals).max(axis=1) < LAST_NORMAL
    if kept.any():
        kept[kept] = inside(x[kept])
    return x, kept


def default_samples(size: int) -> int:
    return 2 ** int(np.clip(22 - np.ceil(np.log2(size)), 13, 18))


def most_samples(width: int) -> int:
    """In one cloud, where each point takes `width` numbers."""
    return 2 ** int(np.clip(np.log2(BLOCK_NUMBERS / width), 11, 20))


def check_size(samples: int, size: int) -> None:
    if size > MAX_SIZE or samples * size > MAX_NUMBERS:
        raise LimitError(
            f"sampling is limited to N ≤ {MAX_SIZE:,} and samples × N ≤ {MAX_NUMBERS:,}, "
            f"but this needs {samples:,} × {size:,}; ask for fewer samples"
        )


def sobol_normals(samples: int, size: int, rng: np.random.Generator) -> Array:
    """Standard normal points; a fresh digital shift makes each scrambling independent."""
    shifts = rng.integers(2**32, size=(SCRAMBLINGS, 1, size), dtype=np.uint32)
    points = _sobol(samples // SCRAMBLINGS, size) ^ shifts
    levels = points.reshape(samples, size) + 0.5
    levels /= 2**32
    return ndtri(levels, out=levels)


@lru_cache(maxsize=3)
def _sobol(count: int, size: int) -> Array:
    from scipy.stats import qmc

    engines = (qmc.Sobol(size, bits=32, rng=index) for index in range(SCRAMBLINGS))
    return np.stack([(engine.random(count) * 2**32).astype(np.uint32) for engine in engines])


def scramblings(samples: int) -> Array:
    return np.repeat(np.arange(SCRAMBLINGS), samples // SCRAMBLINGS)


@dataclass(frozen=True)
class _Proposal:
    """A mixture of four Gaussians for the normal numbers that make data at `base`.

    Two follow the fit, given by `centre` and `axes`. One is at least as wide as plain draws, which
    caps the weights. One lies about `origin`, where plain draws at θ would, and spreads as far as
    the fit in every direction, so that no other lobe of the region is lost.
    """

    base: Array
    centre: Array
    axes: Array
    origin: Array

    def draw(
        self,
        inside: Select,
        model: NumericModel,
        theta: Array,
        samples: int,
        rng: np.random.Generator,
    ) -> Cloud:
        size, narrow = len(self.centre), np.linalg.norm(self.axes, axis=0)
        turn, gap = self.axes / narrow, self.centre - self.origin
        broad = np.full(size, np.sqrt(max(1, (gap @ gap + narrow @ narrow) / size)))
        spreads = np.stack([narrow, narrow, np.maximum(narrow, 1), broad])
        centres = np.stack([self.centre] * 3 + [self.origin]) @ turn
        steps = sobol_normals(samples, size, rng).reshape(SCRAMBLINGS, 4, -1, size)
        steps = (steps * spreads[:, None] + centres[:, None]).reshape(samples, size)
        normals = steps @ turn.T
        x, kept = made_inside(inside, model, self.base, normals)
        steps, normals, x = steps[kept], normals[kept], x[kept]
        parts = [
            -((steps - middle) ** 2) @ spread**-2 / 2 - np.log(spread).sum()
            for middle, spread in zip(centres, spreads, strict=True)
        ]
        log_weights = -np.einsum("ij,ij->i", normals, normals) / 2 - np.logaddexp.reduce(parts)
        log_weights += _log_ratio(model, x, theta, self.base) - np.log(samples / 4)
        parts = [normals, x, log_weights, scramblings(samples)[kept]]
        # At the very end of the parameter space the proposal overflows, and reaches nothing.
        return Cloud(model, theta, self.base, *parts)[np.isfinite(log_weights)]


def _log_ratio(model: NumericModel, x: Array, theta: Array, other: Array) -> Array:
    if not len(x) or np.array_equal(theta, other):
        return np.zeros(len(x))
    return model.log_pdf(x, theta) - model.log_pdf(x, other)


def _fit(guide: Cloud, theta: Array) -> tuple[_Proposal, bool]:
    """A proposal for θ from the guide's points, and whether their weights had to be evened."""
    model, normals = guide.model, guide.normals
    count, size = normals.shape
    log_weights = guide.log_weights + _log_ratio(model, guide.x, theta, guide.anchor)
    for power in 0.5 ** np.arange(30):
        weights = np.exp(power * (log_weights - log_weights.max()))
        weights /= weights.sum()
        effective = 1 / np.sum(weights**2)
        if effective >= min(count / 2, 30 + 2 * size):
            break
    centre = weights @ normals
    variances, axes = np.linalg.eigh((normals - centre).T * weights @ (normals - centre))
    # Within these edges a variance differs from one by sampling noise alone.
    noise = 1.5 * np.sqrt(size / effective)
    usual = (variances > max(1 - noise, 0) ** 2 - 1e-12) & (variances < (1 + noise) ** 2)
    spread = np.where(usual, 1, np.sqrt(1.15 * np.maximum(variances, 1e-16)))
    # Moving θ shifts the normal numbers by the slope of the log ratio; for a Gaussian, exactly.
    some = guide[np.arange(0, count, 1 + count // (256 + 8 * size))]
    ratio = _log_ratio(model, some.x, theta, guide.base)
    origin = np.linalg.lstsq(some.normals - some.normals.mean(axis=0), ratio - ratio.mean())[0]
    plan = _Proposal(guide.base, centre, axes * spread, origin)
    return plan, bool(effective < 30 + 2 * size or power < 1)
