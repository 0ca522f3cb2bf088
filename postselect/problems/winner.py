"""Estimation after picking the largest of several measurements."""

from collections.abc import Iterator

import numpy as np

from postselect.numeric.arrays import Array, whole_number
from postselect.numeric.candidates.free_means import FreeMeans
from postselect.numeric.events import polyhedron, ranking
from postselect.numeric.inference.pieces import PARALLEL, Lines, Pieces, affine, rounded
from postselect.numeric.inference.targets import blocks
from postselect.numeric.noise import Noise
from postselect.numeric.quantities import Quantity
from postselect.numeric.routes import Limits
from postselect.numeric.selection.engine import Engine
from postselect.numeric.selection.keys import Indices
from postselect.numeric.selection.selector import Event
from postselect.numeric.selection.truth import Truth
from postselect.options import Covariance, Df, Sigmas, Size
from postselect.problem import Problem, ReadyMade

MAX_SIZE = 10**7
MAX_JOINT, MAX_BOUND = 1000, 256


def winner(n: Size, sigma: Sigmas = None, *, cov: Covariance = None, df: Df = None) -> Problem:
    """x = φ + noise. Candidate k is selected when x[k] is the largest; the first, in a tie.

    Every candidate leaves all n means free, so MSL is x itself, and PSML corrects the means
    jointly. MSNL equals PSML, as each π_k can be made zero, and their MSE is infinite.

    Args:
        n: How many measurements there are.
        sigma: The noise's standard deviation: one number, or one for each measurement.
        cov: For correlated noise, of covariance sigma²·cov.
        df: If sigma is an independent estimate, its degrees of freedom. Intervals allow for it.
    """
    noise = Noise.of(whole_number(n, "n", most=MAX_SIZE), sigma, cov, df=df)
    selector = Winner(FreeMeans(noise, Indices(noise.size)))
    engine = Engine(selector if noise.size > 1 else selector.fixed(0))
    return ReadyMade(engine, "winner", {"n": noise.size, **noise.settings})


class Winner(ranking.Ranked):
    def __init__(self, candidates: FreeMeans) -> None:
        super().__init__(candidates)
        n, most = candidates.size, MAX_JOINT if self.is_integrable else polyhedron.MAX_EDGES
        self.limits = Limits(n, "means", most, most, min(most, MAX_BOUND))

    def select(self, y: Array) -> Array:
        return y.argmax(axis=1)

    def along(self, keys: Array, lines: Lines) -> Pieces:
        x, place = lines.origin[:, None], keys[:, None, None]
        steps = np.broadcast_to(lines.steps, (*lines.shape, x.shape[-1]))
        best, own = np.take_along_axis(x, place, -1), np.take_along_axis(steps, place, -1)
        return affine(best - x, rounded(own - steps, np.abs(own), PARALLEL), np.abs(best))

    def events(self, keys: Array, y: Array) -> Iterator[tuple[Array, Event]]:
        """Under correlated noise, the winner's gaps to its rivals lie in an orthant."""
        if self.is_integrable:
            yield from super().events(keys, y)
            return
        noise, n = self.candidates.noise, self.keys.size
        root = noise.sigma * np.linalg.cholesky(noise.matrix_shape)
        for rows in blocks(np.arange(len(keys)), n * polyhedron.WEIGHT):
            won = self.keys.mask(keys[rows])
            # The winner's own place holds the level of all n, which is free.
            normals = won[:, None] - np.eye(n) * ~won[..., None]
            margins = np.where(won, np.inf, y[rows][won][:, None] - y[rows])
            slopes, own = normals @ root, self.candidates.one(keys[0])
            inverse = np.linalg.inv(slopes)
            yield rows, polyhedron.Orthant(own, keys[rows], y[rows], margins, slopes, inverse, root)

    def log_probabilities(self, keys: Array, truth: Truth) -> Quantity:
        """Under equal noise, the likely winners share one integral."""
        noise = self.candidates.noise
        if noise.shape is not None:
            return super().log_probabilities(keys, truth)
        logs = ranking.log_wins((truth.phi - truth.phi.max()) / noise.sigma)[keys]
        if (far := np.isnan(logs)).any():
            logs[far] = super().log_probabilities(keys[far], truth).value
        return Quantity(logs)
