"""The mean of a matrix function of independent coordinates, by the cheapest rule that settles.

Coordinates that make no difference are held still. For the others it tries products of Gauss
rules, then of tanh-sinh rules, which bear singular ends and heavy tails, and last of all sampling.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property, reduce
from itertools import takewhile

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.models.arithmetic import floats
from postselect.numeric.models.expectations import Observations, QuadratureError, tolerance
from postselect.numeric.models.heavy_tails import unseen_share
from postselect.numeric.models.information import TOLERABLE
from postselect.numeric.routes import Route

Rule = tuple[Array, Array]
"""Nodes and their probabilities."""
Function = Callable[[Array], Array]
Inside = Callable[[Array, Array, Array], Array]
"""From nodes, their weights and the coordinates in use, to the nodes that may be evaluated."""

CLOSED_MOMENTS = Route("closed-form moments")
QUADRATURE = Route("quadrature over the prior")
SAMPLING = Route("sampling over the prior", is_sampled=True)
MOST_NODES = {True: 2**17, False: 2**11}
"""By whether one node is cheap."""
REPLICATES = 16
PIECE = 2**12


class Axis:
    """One coordinate's distribution."""

    def __init__(self, observations: Observations) -> None:
        self.observations = observations

    def tanh_sinh(self, level: int) -> Rule:
        x, weights, _ = (part[:, 0] for part in self.observations.nodes(level, slice(1)))
        weights = weights / weights.sum()
        keep = np.flatnonzero(weights > tolerance(x) ** 2.5)
        keep = keep[np.argsort(floats(x[keep]))]
        return x[keep], weights[keep]

    @cached_property
    def fine(self) -> Rule:
        return self.tanh_sinh(7)

    @property
    def has_light_tails(self) -> bool:
        return bool(np.ptp(self.fine[0]) < 1000 * self.observations.width[0])

    def gauss(self, count: int) -> Rule:
        """By Lanczos's recurrence on the fine rule."""
        (x, weights), centre = self.fine, self.observations.mode[0]
        basis = [np.sqrt(weights)]
        for _ in range(count - 1):
            new, old = (x - centre) * basis[-1], np.array(basis)
            for _ in range(2):
                new -= old.T @ (old @ new)
            basis.append(new / np.linalg.norm(new))
        nodes, vectors = np.linalg.eigh(np.array(basis) * (x - centre) @ np.transpose(basis))
        return np.clip(centre + nodes, x[0], x[-1]), vectors[0] ** 2

    def quantile(self, levels: Array) -> Array:
        x, weights = self.fine
        return x[np.searchsorted(np.cumsum(floats(weights))[:-1], levels)]


def prior_mean(
    f: Function, axes: Sequence[Axis], is_cheap: bool, inside: Inside | None
) -> tuple[Array, Array, Route]:
    """E f (…, m, n) for f from nodes (q, axes), its relative error (…), and the rule."""
    middle = np.array([axis.quantile(np.array(0.6)) for axis in axes])
    most, aim = MOST_NODES[is_cheap], tolerance(middle) * 50
    used, rough = _survey(f, axes, inside, most // 64)

    def mean(nodes: Array, weights: Array) -> tuple[Array, Array]:
        z = np.tile(middle, (len(nodes), 1))
        z[:, used] = nodes
        keep = slice(None) if inside is None else inside(z, weights, used)
        z, weights = z[keep], weights[keep]
        parts = [slice(k, k + PIECE) for k in range(0, len(z), PIECE)]
        sums = [
            [np.tensordot(weights[part], each, 1) for each in (value, np.abs(value))]
            for part in parts
            for value in [f(z[part])]
        ]
        total, size = np.sum(sums, axis=0)
        return total, floats(size)

    if not len(used):
        value = f(middle[None])[0]
        return value, np.full(value.shape[:-2], float(aim) / 1000), CLOSED_MOMENTS
    moving, best = [axes[k] for k in used], None
    for rules in _families(moving, most, middle.dtype == object):
        last = None
        for rule in rules:
            total, size = mean(*_product(rule))
            is_seen = _relative(np.maximum(rough - 2 * size, 0), rough).max() < 1e-9
            if last is not None and is_seen:
                error = _relative(total - last, size)
                if best is None or error.max() < best[1].max():
                    best = total, error
                if error.max() < aim:
                    return total, np.maximum(error / 100, float(aim) / 1000), QUADRATURE
            last = total
    if best is not None and best[1].max() < TOLERABLE / 100:
        return *best, QUADRATURE
    if len(used) == 1 or middle.dtype == object:
        raise QuadratureError("the mean over the prior does not settle, and may be infinite")
    return *_sampled(f, moving, middle, used, most // 4 // REPLICATES, inside), SAMPLING


def _relative(error: Array, size: Array) -> Array:
    """On the scale of the diagonal for a square matrix, and else of each row's largest entry."""
    scale = size.max(axis=-1, keepdims=True)
    if size.shape[-1] == size.shape[-2]:
        root = np.sqrt(np.diagonal(size, axis1=-2, axis2=-1))
        scale = np.maximum(size, root[..., None] * root[..., None, :])
    return np.max(np.abs(floats(error)) / np.where(scale > 0, scale, 1), axis=(-2, -1))


def _survey(
    f: Function, axes: Sequence[Axis], inside: Inside | None, budget: int
) -> tuple[Array, Array]:
    """The coordinates that change f, and a rough mean of |f| that errs on the low side.

    Both come from points spread evenly over the probabilities, which meet narrow features of f
    that the first few rules would all step over.
    """
    count, rng = max(8, budget // (len(axes) + 1)), np.random.default_rng(0)
    levels = np.r_[1e-6, (np.arange(count - 2) + 0.5) / (count - 2), 1 - 1e-6]
    start = np.transpose([axis.quantile(rng.permutation(levels)) for axis in axes])
    z = np.tile(start, (len(axes) + 1, 1, 1))
    for k in range(len(axes)):
        z[k + 1, :, k] = np.roll(start[:, k], 1)
    if inside is not None:
        everything = np.arange(len(axes))
        is_kept = np.all([inside(part, np.zeros(count), everything) for part in z], axis=0)
        if is_kept.sum() < count / 4:
            inside(start, np.ones(count), everything)
        z = z[:, is_kept]
    values = f(z.reshape(-1, len(axes)))
    values = values.reshape(*z.shape[:2], *values.shape[1:])
    sizes = np.abs(floats(values))
    change = _relative(values[1:] - values[0], sizes[1:] + sizes[0]).reshape(len(axes), -1)
    rough = np.sort(sizes[0], axis=0)[:-2].sum(axis=0) / count
    return np.flatnonzero(~(change.max(axis=1) < 10 * tolerance(z))), rough


def _families(axes: Sequence[Axis], most: int, exact: bool) -> Iterator[Iterator[list[Rule]]]:
    """Sequences of ever finer rules, with one rule for each axis."""
    if not exact and all(axis.has_light_tails for axis in axes):
        counts = [n for n in (3, 4, 6, 9, 14, 21, 32, 48) if n ** len(axes) <= most]
        yield ([axis.gauss(n) for axis in axes] for n in counts)
    rules = ([axis.tanh_sinh(level) for axis in axes] for level in range(2, 13))
    yield takewhile(lambda rule: np.prod([len(x) for x, _ in rule], dtype=float) <= 2 * most, rules)


def _product(rules: Sequence[Rule]) -> Rule:
    nodes = np.stack(np.meshgrid(*(x for x, _ in rules), indexing="ij"), axis=-1)
    weights = reduce(np.multiply.outer, (w for _, w in rules)).ravel()
    keep = weights > tolerance(weights) ** 2.5
    return nodes.reshape(-1, len(rules))[keep], weights[keep]


def _sampled(
    f: Function, axes: Sequence[Axis], middle: Array, used: Array, count: int, inside: Inside | None
) -> tuple[Array, Array]:
    """Over scrambled Sobol' points, with a standard error from their replicates."""
    from scipy.stats import qmc

    rng = np.random.default_rng(0)

    def values() -> Array:
        levels, z = qmc.Sobol(len(axes), seed=rng).random(count), np.tile(middle, (count, 1))
        z[:, used] = np.transpose(
            [axis.quantile(u) for axis, u in zip(axes, levels.T, strict=True)]
        )
        if inside is not None:
            inside(z, np.ones(count), used)
        return f(z)

    def sizes(sample: Array) -> Array:
        return np.abs(sample).max(axis=-1).reshape(len(sample), -1)

    means, tops = zip(
        *((v.mean(axis=0), sizes(v)) for _ in range(REPLICATES) for v in [values()]), strict=True
    )
    unseen = unseen_share(
        np.vstack(tops), lambda: np.vstack([sizes(values()) for _ in range(REPLICATES)])
    )
    total, spread = np.mean(means, axis=0), np.std(means, axis=0, ddof=1) / REPLICATES**0.5
    return total, np.hypot(_relative(spread, np.abs(total)), unseen)
