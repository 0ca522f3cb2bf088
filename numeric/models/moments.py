"""The expected log-likelihood and the score's covariance as numbers, by whichever route fits."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, is_exact
from postselect.numeric.models.arithmetic import (
    finite_or,
    floats,
    inner,
    real,
)
from postselect.numeric.models.expectations import Observations, tolerance
from postselect.numeric.models.heavy_tails import unseen_share
from postselect.numeric.models.model import NumericModel
from postselect.numeric.newton import Jet
from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices.calculus import gradient, hessian
from postselect.symbolic.matrices.simplify import simplify
from postselect.symbolic.models.corners import corners
from postselect.symbolic.models.draws import INDEX
from postselect.symbolic.models.information import UNNORMALISED
from postselect.symbolic.models.model import Model

SAMPLES = 2**18
BATCHES = 16


class Moments:
    """Of an assumed model's log-density and its derivatives, under `truth` at `phi`."""

    method = "closed-form moments"
    is_sampled = False
    observations: Observations | None = None
    cost = 1
    """How many log-densities one expected log-density takes."""

    def __init__(self, assumed: NumericModel, truth: NumericModel, phi: Array) -> None:
        self.assumed, self.truth, self.phi = assumed, truth, phi
        self.is_fisher = assumed is truth
        self.error: Any = 0.0
        """The largest relative error of a quadrature so far."""

    def typical(self) -> Array:
        """Data (N,) like the truth's, from which to guess the pseudo-true θ."""
        raise NotImplementedError

    def jet(self, theta: Array) -> Jet:
        """E[log f], E[score] and A, at each row of θ."""
        raise NotImplementedError

    def rough_jet(self, theta: Array) -> Jet:
        """The same, quickly, for the search."""
        return self.jet(theta)

    def B(self, theta: Array) -> Array:
        raise NotImplementedError


@lru_cache(maxsize=128)
def draw_jet(model: Model) -> tuple[sp.Expr, list[sp.Expr], list[sp.Expr]]:
    """One observation's log-density, its score, and its Hessian away from corners, row by row."""
    assert model.draws is not None
    term = model.draws.term
    term = simplify(term) if term.has(sp.MatrixExpr) else term
    bend = hessian(term, model.params).replace(sp.DiracDelta, lambda *_: sp.S.Zero)
    return term, list(gradient(term, model.params)), list(bend)


def require_normalised(observations: Observations, is_truth: bool) -> None:
    """A user's density may lack a constant, but not one that depends on the parameters."""
    numeric, theta = observations.numeric, observations.theta
    if numeric.model.draws is None or numeric.model.draws.is_normalised or not len(theta):
        return
    _, mass, error = observations.integrate(lambda x, draws: [])
    # The terms of a joint density may share their constants out unevenly.
    if is_truth and abs(np.mean(np.log(floats(mass)))) < 1e-9 + 10 * error:
        return
    numeric = NumericModel(numeric.model, numeric.values).in_scalars()
    score = numeric.per_draw(draw_jet(numeric.model)[1])
    means, _, error = observations.integrate(
        lambda x, draws: [s**k for s in score(theta, x, draws) for k in (1, 2)]
    )
    limit = (1e-6 + 10 * min(error, 1e-3)) ** 2 * means[1::2].sum(axis=1) * means.shape[1]
    if np.all(means[::2].sum(axis=1) ** 2 <= limit):
        return
    raise DerivationError(f"{UNNORMALISED} (here it integrates to {float(mass[0]):.9g})")


class QuadratureMoments(Moments):
    """Both models are independent observations, so each moment is a sum of integrals."""

    method = "quadrature"
    observations: Observations

    def __init__(self, assumed: NumericModel, truth: NumericModel, phi: Array) -> None:
        super().__init__(assumed, truth, phi)
        model = assumed.model
        self.term, self.score, self.bend = draw_jet(model)
        self.observations = Observations(truth, phi, self.term.has(INDEX))
        if not self.is_fisher:
            require_normalised(self.observations, True)
        self.corners = corners(self.term, model.blocks)
        if truth.model.support.discrete:
            self.method = "summation"
            if model.has_corners:
                raise DerivationError("with discrete data, a log-density with a corner has no A")

    def _cuts(self, theta: Array) -> Array | None:
        if not self.corners:
            return None
        return finite_or(self.observations.per_row(self.corners, self.assumed, theta), 0)

    def _means(self, f: Any, theta: Array) -> Array:
        means, _, error = self.observations.integrate(f, self._cuts(theta))
        self.error = max(self.error, error)
        return means

    @cached_property
    def _jet(self) -> Callable[..., tuple[Array, ...]]:
        return self.assumed.per_draw([self.term, *self.score, *self.bend])

    @cached_property
    def _coarse(self) -> tuple[Array, Array]:
        return self._coarse_nodes(None)

    def _coarse_nodes(self, cuts: Array | None) -> tuple[Array, Array]:
        level, draws = 3 + (cuts is None), slice(self.observations.rows)
        with np.errstate(all="ignore"):
            x, weights, _ = self.observations.nodes(level, draws, cuts)
        weights = np.where(weights > 1e-30 * weights.sum(axis=0), weights / weights.sum(axis=0), 0)
        keep, likeliest = weights.any(axis=1), x[weights.argmax(axis=0), range(x.shape[1])]
        return np.where(weights > 0, x, likeliest)[keep], weights[keep]

    @property
    def cost(self) -> int:  # type: ignore[override]
        return max(1, self._coarse[0].size // self.assumed.size)

    def typical(self) -> Array:
        x, weights = self._coarse
        order = np.argsort(x, axis=0)
        levels = np.cumsum(np.take_along_axis(weights, order, axis=0), axis=0)
        count = max(8, 1 + 24 // x.shape[1])
        places = [(levels < (k + 0.5) / count).sum(axis=0) for k in range(count)]
        return np.take_along_axis(
            np.take_along_axis(x, order, axis=0), np.array(places), axis=0
        ).ravel()

    def _assembled(self, totals: Array, theta: Array) -> Jet:
        d, totals = self.assumed.dimension, totals * self.observations.weight
        value = np.where(self.assumed.admits(theta), totals[:, 0], -np.inf)
        bend = totals[:, 1 + d :].reshape(-1, d, d)
        if self.assumed.model.has_corners:
            bend = bend + np.array([self._jumps(point) for point in theta])
        return value, totals[:, 1 : 1 + d], bend

    def rough_jet(self, theta: Array) -> Jet:
        def totals(points: Array, x: Array, weights: Array) -> Array:
            parts = self._jet(points[:, None], x, slice(x.shape[1]))
            return np.stack([np.sum(real(part) * weights, axis=(1, 2)) for part in parts], axis=1)

        if not self.corners:
            return self._assembled(totals(theta, *self._coarse), theta)
        found = [totals(point[None], *self._coarse_nodes(self._cuts(point))) for point in theta]
        return self._assembled(np.vstack(found), theta)

    def jet(self, theta: Array) -> Jet:
        # log f itself is only compared, and may have no mean where its derivatives do.
        found = [
            self._means(lambda x, draws, at=at: self._jet(at, x, draws)[1:], at).sum(axis=1)
            for at in theta
        ]
        return self._assembled(np.hstack([0 * theta[:, :1], np.array(found)]), theta)

    def _jumps(self, theta: Array) -> Array:
        """The delta functions' share of A: density × jump of the score × motion of the corner."""
        observations, blocks, d = self.observations, self.assumed.model.blocks, len(theta)
        draws, cuts = slice(observations.rows), self._cuts(theta)
        assert cuts is not None
        motion = [gradient(corner, block) for corner in self.corners for block in blocks]
        speed = observations.per_row(motion, self.assumed, theta)
        step = (observations.width + np.abs(cuts) / 1000) * tolerance(theta) * 100

        def jump(k: int) -> Array:
            below, above = (self._jet(theta, cuts + side * k * step, draws) for side in (-1, 1))
            return np.array(below) - np.array(above)

        jumps = finite_or(2 * jump(1) - jump(2), 0)
        is_first = ~np.array(
            [np.any(np.abs(cuts[:k] - cut) < step[k], axis=0) for k, cut in enumerate(cuts)]
        )
        density = observations.density(cuts) * is_first * observations.weight
        speed = finite_or(speed, 0).reshape(len(cuts), d, -1).swapaxes(0, 1)
        if np.any((np.abs(jumps[0]) > 1e-6) & (density * speed != 0)):
            raise DerivationError(
                "the density jumps at a point that moves with the parameters, so no bound applies"
            )
        return inner(jumps[1 : 1 + d] * density, speed)

    def B(self, theta: Array) -> Array:
        score, (i, j) = self.assumed.per_draw(self.score), np.triu_indices(len(theta))

        def integrand(x: Array, draws: slice) -> list[Array]:
            s = score(theta, x, draws)
            return [*s, *(s[a] * s[b] for a, b in zip(i, j, strict=True))]

        means, B = self._means(integrand, theta), np.zeros((len(theta),) * 2, theta.dtype)
        B[i, j] = B[j, i] = (means[len(theta) :] - means[i] * means[j]).sum(axis=1)
        require_normalised(
            self.observations if self.is_fisher else Observations(self.assumed, theta), False
        )
        if self.assumed.model.has_corners:
            self._jumps(theta)
        return B * self.observations.weight


class SampledMoments(Moments):
    """Averages over draws from the truth, where nothing else applies."""

    method = "sampling"
    is_sampled = True

    def __init__(self, assumed: NumericModel, truth: NumericModel, phi: Array) -> None:
        super().__init__(assumed, truth, phi)
        if is_exact(phi):
            raise DerivationError("these moments come from sampling, which cannot give more digits")
        count = max(BATCHES * 256, min(SAMPLES, 2**24 // truth.size))
        self.x = truth.draw(phi, count - count % BATCHES, np.random.default_rng(0))
        self.cost = 256

    def typical(self) -> Array:
        return self.x[: self.cost].ravel()

    def rough_jet(self, theta: Array) -> Jet:
        value, slope, bend = self.assumed.jet(self.x[: self.cost], theta[:, None])
        return value.mean(axis=1), slope.mean(axis=1), bend.mean(axis=1)

    def batches(self, theta: Array) -> list[tuple[Array, ...]]:
        """The means of log f, the score, the Hessian and the score's square, in each batch."""
        jets = (self.assumed.jet(x, theta) for x in np.split(self.x, BATCHES))
        return [(f.mean(), s.mean(axis=0), h.mean(axis=0), s.T @ s / len(s)) for f, s, h in jets]

    def jet(self, theta: Array) -> Jet:
        value, slope, bend, _ = (
            np.mean(part, axis=0)[None] for part in zip(*self.batches(theta[0]), strict=True)
        )
        return value, slope, bend

    def B(self, theta: Array) -> Array:
        def terms(x: Array) -> Array:
            jets = (self.assumed.jet(part, theta) for part in np.split(x, BATCHES))
            return np.vstack([np.hstack([s**2, np.diagonal(h, 0, 1, 2)]) for _, s, h in jets])

        def more() -> Array:
            return terms(self.truth.draw(self.phi, len(self.x), rng))

        rng = np.random.default_rng(1)
        self.error = unseen_share(terms(self.x), more)
        _, slope, _, B = (np.mean(part, axis=0) for part in zip(*self.batches(theta), strict=True))
        if self.is_fisher and np.any(slope**2 > 36 * np.diagonal(B) / len(self.x)):
            raise DerivationError(f"{UNNORMALISED}; or else the sampler draws from another density")
        return B
