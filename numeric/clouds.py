"""Weighted points in one selection region, from independently scrambled Sobol sets.

Data are made from standard normal numbers. Where plain draws seldom reach the region, those
numbers come instead from a proposal fitted to the points that did, with importance weights.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
from scipy.special import logsumexp, ndtri

from postselect.numeric.arrays import Array
from postselect.numeric.models import NumericModel
from postselect.symbolic.errors import InputError

SCRAMBLINGS = 32
MAX_NUMBERS = 2**27
"""The most samples × N that are held at once."""
MAX_SIZE = 4096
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

    def __getitem__(self, rows: Array) -> "Cloud":
        parts = (self.normals, self.x, self.log_weights, self.scrambling)
        return Cloud(self.model, self.anchor, self.base, *(part[rows] for part in parts))

    def __len__(self) -> int:
        return len(self.x)

    def replica(self, index: int) -> "Cloud":
        """The pooled cloud for 0, and one scrambling on its own for 1 to SCRAMBLINGS."""
        if index == 0:
            return self
        part = self[np.arange(*np.searchsorted(self.scrambling, [index - 1, index]))]
        part.log_weights[:] += np.log(SCRAMBLINGS)
        return part

    @cached_property
    def log_mass(self) -> float:
        return float(logsumexp(self.log_weights)) if len(self) else -np.inf

    def log_masses(self) -> list[float]:
        """Of the pooled cloud, then of each scrambling."""
        shares = np.bincount(self.scrambling, self.weights, SCRAMBLINGS) * SCRAMBLINGS
        with np.errstate(divide="ignore"):
            return [self.log_mass, *(self.log_mass + np.log(shares))]

    @cached_property
    def weights(self) -> Array:
        """Weights that add up to one."""
        return np.exp(self.log_weights - self.log_mass)

    @property
    def effective_size(self) -> float:
        return 1 / np.sum(self.weights**2) if len(self) else 0.0

    def log_weights_at(self, theta: Array) -> Array:
        model = self.model
        return self.log_weights + model.log_pdf(self.x, theta) - model.log_pdf(self.x, self.anchor)

    def resampled(self, count: int) -> Array:
        """`count` of the points, evenly spaced in cumulative weight."""
        rows = np.searchsorted(np.cumsum(self.weights), (np.arange(count) + 0.5) / count)
        return self.x[rows]


def draw(model: NumericModel, theta: Array, samples: int, rng: np.random.Generator) -> Cloud:
    """Plain draws from the whole model."""
    check_size(samples, model.size)
    if model.uniforms is None:
        normals, x = np.empty((samples, 0)), model.draw(theta, samples, rng)
    else:
        normals = sobol_normals(samples, model.uniforms, rng)
        x = model.from_normals(theta, normals)
    log_weights = np.full(samples, -np.log(samples))
    return Cloud(model, theta, theta, normals, x, log_weights, _scramblings(samples))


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
    unit = np.eye(model.uniforms)
    for scale in SEARCH_SCALES:
        if len(guide) >= 16:
            break
        wider = _propose(inside, model, theta, theta, np.zeros(len(unit)), scale * unit, PILOT, rng)
        guide = max(guide, wider, key=len)
    for _ in range(12):
        if not len(guide):
            break
        centre, axes, tempered = _fit(guide.normals, guide.log_weights_at(theta))
        count = PILOT if tempered else samples
        guide = _propose(inside, model, theta, guide.base, centre, axes, count, rng)
        if not tempered:
            return guide
    return guide[np.arange(0)]


def default_samples(size: int) -> int:
    return 2 ** int(np.clip(22 - np.ceil(np.log2(size)), 13, 18))


def check_size(samples: int, size: int) -> None:
    if size > MAX_SIZE or samples * size > MAX_NUMBERS:
        raise InputError(
            f"sampling is limited to N ≤ {MAX_SIZE:,} and samples × N ≤ {MAX_NUMBERS:,}, "
            f"but this needs {samples:,} × {size:,}; ask for fewer samples"
        )


def sobol_normals(samples: int, size: int, rng: np.random.Generator) -> Array:
    """Standard normal points; a fresh digital shift makes each scrambling independent."""
    shifts = rng.integers(2**32, size=(SCRAMBLINGS, 1, size), dtype=np.uint32)
    points = _sobol(samples // SCRAMBLINGS, size) ^ shifts
    return ndtri((points.reshape(samples, size) + 0.5) / 2**32)


@lru_cache(maxsize=6)
def _sobol(count: int, size: int) -> Array:
    from scipy.stats import qmc

    engines = (qmc.Sobol(size, bits=32, rng=index) for index in range(SCRAMBLINGS))
    return np.stack([(engine.random(count) * 2**32).astype(np.uint32) for engine in engines])


def _scramblings(samples: int) -> Array:
    return np.repeat(np.arange(SCRAMBLINGS), samples // SCRAMBLINGS)


def _fit(normals: Array, log_weights: Array) -> tuple[Array, Array, bool]:
    """The centre and scaled axes of weighted points, and whether the weights had to be evened."""
    count, size = normals.shape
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
    spread = np.where(usual, 1, np.sqrt(1.3 * np.maximum(variances, 1e-16)))
    return centre, axes * spread, effective < 30 + 2 * size or power < 1


def _propose(
    inside: Select,
    model: NumericModel,
    theta: Array,
    base: Array,
    centre: Array,
    axes: Array,
    samples: int,
    rng: np.random.Generator,
) -> Cloud:
    """Half the points follow the fit. Half are at least as wide as plain draws, to cap weights."""
    narrow = np.linalg.norm(axes, axis=0)
    wide, turn = np.maximum(narrow, 1), axes / narrow
    steps = sobol_normals(samples, len(centre), rng).reshape(SCRAMBLINGS, 2, -1, len(centre))
    steps = (steps * np.stack([narrow, wide])[:, None]).reshape(samples, -1)
    normals = centre + steps @ turn.T
    x = model.from_normals(base, normals)
    kept: Array = np.all(np.isfinite(x), axis=1)
    if model.model.cov is None:
        kept &= np.abs(normals).max(axis=1) < LAST_NORMAL
    if kept.any():
        kept[kept] = inside(x[kept])
    steps, normals, x = steps[kept], normals[kept], x[kept]
    log_proposal = np.logaddexp(
        *(-(steps**2) @ spread**-2 / 2 - np.log(spread).sum() for spread in (narrow, wide))
    )
    log_weights = -np.einsum("ij,ij->i", normals, normals) / 2 - log_proposal - np.log(samples / 2)
    if len(x) and not np.array_equal(theta, base):
        log_weights += model.log_pdf(x, theta) - model.log_pdf(x, base)
    return Cloud(model, theta, base, normals, x, log_weights, _scramblings(samples)[kept])
