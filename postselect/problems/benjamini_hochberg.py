"""Estimation of the discoveries that pass a false-discovery rate.

A set of k entries is selected when two independent events hold: each of them passes the kth cut,
and the others bring no further discovery. Only the first depends on θ, so π_k has a closed form.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from scipy.special import log_ndtr, ndtri

from postselect.numeric.arrays import Array, positive_number, whole_number
from postselect.numeric.candidates.sparse_means import Kept, SparseMeans
from postselect.numeric.events.rules import Sampling
from postselect.numeric.inference import walking
from postselect.numeric.inference.pieces import PARALLEL, Lines, Pieces, Region, complement, rounded
from postselect.numeric.inference.targets import Targets
from postselect.numeric.newton import Jet
from postselect.numeric.noise import Noise
from postselect.numeric.quantities import Quantity, Replicated
from postselect.numeric.routes import CLOSED_FORM, Effort, Limits, Route
from postselect.numeric.selection.engine import Engine
from postselect.numeric.selection.fits import climb, difference, normaliser
from postselect.numeric.selection.keys import Masks
from postselect.numeric.selection.selector import Event, Fit, Law, Moments
from postselect.numeric.selection.truth import Truth
from postselect.numeric.tails.cut_normal import half_line
from postselect.options import Kind, Option, Sigmas, Size
from postselect.problem import Problem, ReadyMade
from postselect.symbolic.errors import InputError, LimitError

MAX_SIZE = 10**7
MAX_CORRECTED = 2000
"""Discoveries."""
ROUTE = Route("Newton's method from MSL, with π_k in closed form", 1e-13)


def benjamini_hochberg(
    n: Size,
    rate: Annotated[float, Option(Kind.NUMBER, "The false-discovery rate.")],
    sigma: Sigmas = None,
) -> Problem:
    """x = φ + independent noise. Each entry has a two-sided p-value for a mean of zero.

    The k smallest are selected, for the greatest k at which the kth is at most rate·k/n. As for
    `thresholding`, a candidate is a support: φ is free on it and zero off it. `.selected` is its
    mask, `.theta` holds the kept means in order, and results condition on that set alone.

    Args:
        n: How many measurements there are.
        rate: The false-discovery rate, between 0 and 1.
        sigma: The noise's standard deviation: one number, or one for each measurement.
    """
    noise = Noise.of(whole_number(n, "n", most=MAX_SIZE), sigma, None)
    if not 1e-100 <= (rate := positive_number(rate, "rate")) < 1:
        raise InputError(f"rate must be below 1 and at least 1e-100, as 0.05 is, not {rate:g}")
    selector = StepUp(SparseMeans(noise, Masks(noise.size)), rate)
    settings = {"n": noise.size, "rate": rate, "sigma": noise.given}
    return ReadyMade(Discoveries(selector), "benjamini_hochberg", settings)


class StepUp(Sampling):
    """`cuts[k - 1]` is what the kth largest |x|/σ must reach."""

    candidates: SparseMeans
    reads_noise, outer_edge, is_slow = True, False, False

    def __init__(self, candidates: SparseMeans, rate: float) -> None:
        super().__init__(candidates)
        self.rate, self.size, self.sd = rate, candidates.size, candidates.noise.sd
        self.cuts = -ndtri(rate * np.arange(1, self.size + 1) / (2 * self.size))
        self.limits = Limits(self.size, "entries", np.inf, 1000, 1000, 256, 256)

    def select(self, y: Array) -> Array:
        z = np.abs(y) / self.sd
        passed = np.sort(z, axis=1)[:, ::-1] >= self.cuts
        return z >= np.where(passed, self.cuts, np.inf).min(axis=1, keepdims=True)

    def along(self, keys: Array, lines: Lines) -> Pieces:
        """Inside, a piece lasts while each entry keeps to its side of the cut for its rank.

        Outside, it lasts while a kept entry is too small, or some rank's cut is still passed.
        """
        ranks = np.arange(self.size)

        def walker(rows: Array, steps: Array) -> walking.Piece:
            def piece(walkers: Array, at: Array) -> tuple[Array, Array]:
                kept, rate = keys[rows[walkers]], rounded(steps[walkers] / self.sd, 1, PARALLEL)
                z = lines.origin[rows[walkers]] / self.sd + at[:, None] * rate
                order = np.argsort(np.where(kept, -np.inf, -np.abs(z)), axis=1)
                z, rate = (np.take_along_axis(each, order, axis=1) for each in (z, rate))
                count = kept.sum(axis=1, keepdims=True)
                kept, cuts = ranks < count, self.cuts[np.maximum(ranks, count - 1)]
                passed = np.abs(z) >= cuts
                crossing, keeps = _crossing(z, rate, cuts), (passed == kept).all(axis=1)
                short = crossing.max(axis=1, where=kept & ~passed, initial=0)
                last = np.where(passed & ~kept, ranks, 0).max(axis=1, keepdims=True)
                extra = _crossing(z, rate, self.cuts[last])
                extra = extra.min(axis=1, where=~kept & (ranks <= last), initial=np.inf)
                outside = np.maximum(short, np.where((passed & ~kept).any(axis=1), extra, 0))
                return np.where(keeps, crossing.min(axis=1), outside), keeps

            return piece

        return walking.kept(lines, walker, 12 * self.size)

    def events(self, keys: Array, y: Array) -> Iterator[tuple[Array, Event]]:
        for rows, kept in self.candidates.assumed(keys):
            if kept.dimension > MAX_CORRECTED:
                raise LimitError(
                    f"there are {kept.dimension:,} discoveries, past the limit of "
                    f"{MAX_CORRECTED:,} for MSNL and PSML; use the median that infer gives"
                )
            yield rows, Discovered(kept, keys[rows], self)

    def log_no_more(self, k: int) -> float:
        """That n − k null entries add nothing to k discoveries, by the ballot theorem."""
        rest = (self.size - k - 1) * np.log1p(-self.rate * k / self.size)
        return float(np.log1p(-self.rate) + rest)

    def log_floor(self, event: Event, typical: Array, effort: Effort) -> Quantity:
        """Every π is least under noise alone, where they add up to one."""
        k = event.assumed.dimension
        own = np.log((self.rate * k / self.size) ** k or 1e-300) + self.log_no_more(k)
        return Quantity(np.log(-np.expm1(own)))


def _crossing(z: Array, rate: Array, cuts: Array) -> Array:
    """The next s at which |z + s·rate| crosses its cut."""
    ahead = z * np.sign(rate)
    gap = np.where(ahead <= -cuts, -cuts - ahead, np.where(ahead < cuts, cuts - ahead, np.inf))
    return np.divide(gap, np.abs(rate), out=np.full(z.shape, np.inf), where=rate != 0)


def _outside(mean: Array, cut: float) -> tuple[Array, Array, Array]:
    """For z ~ N(mean, 1): log P(|z| ≥ cut), and the mean and variance of z given that."""
    sides = np.multiply.outer([1, -1], mean)
    logs, (_, excess, variance) = log_ndtr(sides - cut), half_line(sides - cut)
    log = np.logaddexp(*logs)
    (up, down), (high, low) = np.exp(logs - log), cut + excess
    spread = up * variance[0] + down * variance[1] + up * down * (high + low) ** 2
    return log, up * high - down * low, spread


def _diagonal(entries: Array) -> Array:
    return entries[..., None] * np.eye(entries.shape[-1])


@dataclass(frozen=True, eq=False)
class Standardised:
    """The kept entries over their σ: data, or the means and variances of their true law."""

    typical: Array
    variance: Array | float = 0

    def likelihood(self, theta: Array, rows: Array) -> Jet:
        gap = self.typical[rows] - theta
        return -np.sum(gap**2, axis=1) / 2, gap, _diagonal(-np.ones(gap.shape))

    def start(self) -> Array:
        return self.typical

    def score_moments(self, theta: Array) -> Jet:
        _, gap, hessian = self.likelihood(theta, np.arange(len(theta)))
        return gap, _diagonal(self.variance + 0 * gap), hessian


class Discovered(Event):
    assumed: Kept

    def __init__(self, assumed: Kept, keys: Array, rule: StepUp) -> None:
        self.assumed, self.keys, k = assumed, keys, assumed.dimension
        self.cut, self.log_rest, self.is_corrected = rule.cuts[k - 1], rule.log_no_more(k), k > 0

    def observed(self, y: Array) -> Law:
        return Standardised(self.assumed.maximum_likelihood(y)[0])

    def log_probability(self, truth: Truth) -> Quantity:
        return Quantity.combine(np.array, [truth.cloud(key).log_probability for key in self.keys])

    def moments(self, truth: Truth) -> Moments:
        mean = truth.phi[self.assumed.entries] / self.assumed.sd
        return Moments(Replicated(Standardised(*_outside(mean, self.cut)[1:])), CLOSED_FORM)

    def maximise(self, law: Law, interpretation: str, floor: Quantity, effort: Effort) -> Fit:
        def log_pi(theta: Array, rows: Array) -> Jet:
            log, mean, variance = _outside(theta, self.cut)
            return log.sum(axis=1) + self.log_rest, mean - theta, _diagonal(variance - 1)

        log_z = normaliser(log_pi, interpretation, floor.value)
        theta, converged = climb(difference(law.likelihood, log_z), law.start(), effort, False)
        return Fit(Quantity(theta), converged, Replicated(log_z), ROUTE)


class Discoveries(Engine):
    selector: StepUp

    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Region]]:
        """A discovery's own line moves no other entry, so it needs no walk through all n."""
        if contrasts is not None:
            yield from super().targets(x, keys, contrasts)
            return
        rows, entries = np.nonzero(keys)
        sd = self.selector.sd[entries, None]
        cut = self.selector.cuts[keys.sum(axis=1)[rows, None] - 1]
        z = x[rows, entries, None] / sd
        dropped = Pieces(*(rounded(side * cut - z, cut) for side in (-1, 1)))
        yield Targets(rows, x[rows, entries, None], sd), complement(dropped)
