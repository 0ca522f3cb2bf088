"""Estimation after picking the k largest of several measurements."""

from typing import Annotated

import numpy as np

from postselect.numeric.arrays import Array, whole_number
from postselect.numeric.candidates.free_means import FreeMeans
from postselect.numeric.events.ranking import Ranked
from postselect.numeric.inference.pieces import PARALLEL, Lines, Pieces, rounded
from postselect.numeric.noise import Noise
from postselect.numeric.routes import Limits
from postselect.numeric.selection.engine import Engine
from postselect.numeric.selection.keys import Masks
from postselect.options import Covariance, Df, Kind, Option, Sigmas, Size
from postselect.problem import Problem, ReadyMade
from postselect.symbolic.errors import InputError

MAX_SIZE = 10**7
MAX_LISTED = 2000
"""Past this many sets, totals run over those that are drawn."""


def top_k(
    n: Size,
    k: Annotated[int, Option(Kind.WHOLE, "How many to keep.")],
    sigma: Sigmas = None,
    *,
    cov: Covariance = None,
    df: Df = None,
) -> Problem:
    """x = φ + noise. The k largest entries are selected; the first ones, in a tie.

    `.selected` is a mask, and results condition on that set, not on its order. As for `winner`,
    every candidate leaves all n means free, MSNL equals PSML, and their MSE is infinite.

    Args:
        n: How many measurements there are.
        k: How many are selected.
        sigma: The noise's standard deviation: one number, or one for each measurement.
        cov: For correlated noise, of covariance sigma²·cov.
        df: If sigma is an independent estimate, its degrees of freedom. Intervals allow for it.
    """
    noise = Noise.of(whole_number(n, "n", most=MAX_SIZE), sigma, cov, df=df)
    if (k := whole_number(k, "k")) > noise.size:
        raise InputError(f"k must be at most n = {noise.size}, not {k}")
    selector = TopK(FreeMeans(noise, Masks(noise.size, k)), k)
    engine = Engine(selector if k < noise.size else selector.fixed(np.ones(k, dtype=bool)))
    return ReadyMade(engine, "top_k", {"n": noise.size, "k": k, **noise.settings})


class TopK(Ranked):
    def __init__(self, candidates: FreeMeans, k: int) -> None:
        super().__init__(candidates)
        self.k, most = k, (200, 1000, 1000, 30) if self.is_integrable else (20, 256, 256, 6)
        self.limits = Limits(candidates.size, "means", *most)

    def select(self, y: Array) -> Array:
        cut = np.partition(y, -self.k, axis=1)[:, [-self.k]]
        above, tied = y > cut, y == cut
        return above | tied & (tied.cumsum(axis=1) <= self.k - above.sum(axis=1, keepdims=True))

    def listed(self, point: Array) -> Array | None:
        return self.keys.every(MAX_LISTED if self.is_integrable else 20)

    def along(self, keys: Array, lines: Lines) -> Pieces:
        x, kept = lines.origin[:, None], keys[:, None]
        steps = np.broadcast_to(lines.steps, (*lines.shape, x.shape[-1]))
        return Pieces(-_reach(x, -steps, kept), _reach(x, steps, kept))


def _reach(x: Array, steps: Array, kept: Array) -> Array:
    """The least s at which a dropped entry of x + s·steps overtakes a kept one.

    The lead of the weakest kept entry is concave in s. So the pair that is worst at one crossing
    crosses no later, and a few turns reach the first.
    """
    x, reach, values = (
        np.broadcast_to(x, steps.shape),
        np.full((*steps.shape[:2], 1), np.inf),
        steps,
    )
    while True:
        low = np.where(kept, values, np.inf).argmin(axis=-1, keepdims=True)
        high = np.where(kept, -np.inf, values).argmax(axis=-1, keepdims=True)
        (a, b), (u, v) = ([np.take_along_axis(z, i, -1) for i in (low, high)] for z in (x, steps))
        rate = rounded(v - u, np.abs(u), PARALLEL)
        crossing = np.where(
            rate > 0, rounded(a - b, np.abs(a)) / np.where(rate > 0, rate, 1), np.inf
        )
        if not np.any(crossing < reach):
            return reach
        reach = np.minimum(reach, crossing)
        values = np.where(reach < np.inf, x - a + np.nan_to_num(reach, posinf=0) * steps, steps)
