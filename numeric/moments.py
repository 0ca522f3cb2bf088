"""The expected log-likelihood and the score's covariance as numbers, by whichever route fits."""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, is_exact
from postselect.numeric.expectations import Observations, finite_or, tolerance
from postselect.numeric.linalg import solve
from postselect.numeric.models import NumericModel, cholesky, floats, real
from postselect.numeric.newton import Jet
from postselect.symbolic.calculus import derivative, gradient, hessian, jacobian
from postselect.symbolic.draws import INDEX, corners
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.information import UNNORMALISED
from postselect.symbolic.models import Model
from postselect.symbolic.parameters import named_symbols
from postselect.symbolic.simplify import simplify
from postselect.symbolic.structure import hermitian, symmetric

SAMPLES = 2**18
BATCHES = 16


class Moments:
    """Of an assumed model's log-density and its derivatives, under `truth` at `phi`."""

    method = "closed-form moments"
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


class GaussianMoments(Moments):
    """A Gaussian's score is quadratic in the data, so it needs four cumulants of them at most.

    The notation is that of `symbolic.information`, whose formulas this evaluates.
    """

    def __init__(self, assumed: NumericModel, truth: NumericModel, phi: Array) -> None:
        super().__init__(assumed, truth, phi)
        model = assumed.model
        self.rows, self.columns = (assumed.whole(size) for size in model.data.shape)
        self.halves = 1 if model.complex else 2
        self.cumulants: list[Array] = []
        if truth.model.mean is not None:
            self.m, self.Sigma = truth.mean(phi), _checked(truth.covariance(phi))
            return
        self.method = "quadrature"
        self.observations = observations = Observations(truth, phi)
        require_normalised(observations, True)
        mean = self._integral(observations, lambda x, draws: [x])[0]
        orders = (2, 3, 4) if model.cov.has(*model.blocks) else (2,)
        central = self._integral(
            observations, lambda x, draws: [(x - mean[draws]) ** k for k in orders]
        )
        self.m, variance, *self.cumulants = (
            np.broadcast_to(part, self.rows)[:, None] for part in (mean, *central)
        )
        self.cumulants[1:] = [fourth - 3 * variance**2 for fourth in self.cumulants[1:]]
        self.Sigma = variance[:, 0]

    def _integral(self, observations: Observations, f: Any) -> Array:
        means, _, error = observations.integrate(f)
        self.error = max(self.error, error)
        return means

    def typical(self) -> Array:
        return floats(np.broadcast_to(self.m, (self.rows, self.columns))).ravel()

    @cached_property
    def _functions(self) -> tuple[NumericModel, Array, Any, Callable[..., Any]]:
        model = self.assumed.model
        is_repeated = model.single is not None and self.m.shape[1] == 1
        one = (
            NumericModel(model.single, self.assumed.known)
            if model.single and is_repeated
            else self.assumed
        )
        Sigma, noise = _noise_term(model)
        if self.Sigma.ndim == 2:
            value = self.Sigma if Sigma.is_Matrix else real(np.trace(self.Sigma))
        else:
            value = np.broadcast_to(self.Sigma, self.rows)
            value = np.diag(value) if Sigma.is_Matrix else real(value.sum())
        x = np.broadcast_to(self.m, (self.rows, one.size // self.rows)).ravel()
        return one, x, value, self.assumed.function(noise, [Sigma])

    def jet(self, theta: Array) -> Jet:
        one, x, Sigma, noise = self._functions
        copies = self.assumed.size // one.size
        value, slope, bend = (
            copies * part + self.columns * real(extra).reshape(part.shape)
            for part, extra in zip(one.jet(x, theta), noise(theta, Sigma), strict=True)
        )
        return value, slope, bend

    def B(self, theta: Array) -> Array:
        C, (mean, mean_slopes, cov_slopes) = (
            _checked(self.assumed.covariance(theta)),
            slopes(self.assumed, theta),
        )
        if C.ndim:
            self.error = max(self.error, np.linalg.cond(floats(C)) * (tolerance(theta) / 1000))
        W = solve(C, np.eye(len(C)) + 0 * C) if C.ndim else 1 / C
        a = _times(W, mean_slopes)
        if cov_slopes is not None:
            G = W @ cov_slopes @ W if C.ndim else (cov_slopes * W**2)[:, None, None]
            if not self.is_fisher:
                a = a + (G @ (self.m - mean) if C.ndim else G * (self.m - mean))
        B = _inner(a, mean_slopes if self.is_fisher else _times(self.Sigma, a)) * (
            2 * self.columns // a.shape[2]
        )
        if cov_slopes is None:
            return B / self.halves
        if C.ndim:
            weighted, diagonal = _times(self.Sigma, G), np.diagonal(G, axis1=1, axis2=2)
            quadratic = _inner(np.conj(weighted.mT), weighted)
        else:
            squares = (
                np.abs(self.Sigma if self.Sigma.ndim else np.broadcast_to(self.Sigma, self.rows))
                ** 2
            )
            quadratic, diagonal = real(np.outer(G, G)) * squares.sum(), G[..., 0]
        B = (B + self.columns * quadratic) / self.halves
        if self.cumulants:
            diagonal = np.broadcast_to(diagonal, a.shape[:2])[..., None]
            skew = _inner(a, self.cumulants[0] * diagonal) / 2
            B = B + skew + skew.T + _inner(diagonal, self.cumulants[1] * diagonal) / 4
        return B


def _checked(cov: Array) -> Array:
    cov = np.asarray(cov)
    if cov.ndim:
        cholesky(floats(cov))
    elif not real(cov) > 0:
        raise InputError(f"the variance is {cov} at these values, but must be positive")
    return cov if cov.ndim else real(cov)


def _times(matrix: Any, stack: Array) -> Array:
    """A full matrix, a diagonal or a scalar, times each matrix of a stack."""
    return matrix @ stack if np.ndim(matrix) == 2 else np.reshape(matrix, (-1, 1)) * stack


def _inner(left: Array, right: Array) -> Array:
    """Re tr(leftᵢᴴ rightⱼ)."""
    return real(np.conj(left).reshape(len(left), -1) @ right.reshape(len(right), -1).T)


@lru_cache(maxsize=128)
def _noise_term(model: Model) -> tuple[Any, tuple[Any, ...]]:
    """A symbol for the true covariance, or its trace, and the jet of what it adds to E[log f]."""
    if model.variance is None:
        Sigma = (hermitian if model.complex else symmetric)("true covariance", model.mean.rows)
        term = sp.Trace(sp.MatMul(sp.Inverse(model.cov), Sigma))
    else:
        Sigma = sp.Symbol("true variances", real=True)
        term = Sigma / model.variance
    term = -term / (1 if model.complex else 2)
    return Sigma, (
        term,
        gradient(term, model.params, complex=False),
        hessian(term, model.params, complex=False),
    )


def slopes(numeric: NumericModel, theta: Array) -> tuple[Array, Array, Array | None]:
    """A Gaussian's mean, and the derivatives (d, ...) of its mean and of its covariance, if any."""
    model, mean = numeric.model, numeric.mean(theta)
    cov = model.cov if model.variance is None else model.variance

    def stack(expr: Any, shape: tuple[int, ...]) -> Array:
        places, exprs = _derivatives(expr, model.blocks)
        found = numeric.function(exprs)(theta) if exprs else ()
        result = np.zeros(
            (numeric.dimension, int(np.prod(shape))),
            np.result_type(theta, *set(map(np.result_type, map(np.asarray, found)))),
        )
        starts = np.cumsum([0, *numeric.widths])
        for (k, entry), value in zip(places, found, strict=True):
            result[starts[k] : starts[k + 1], entry] = np.reshape(value, (-1, numeric.widths[k])).T
        return result.reshape(-1, *shape)

    is_free = not cov.has(*model.blocks)
    return (
        mean,
        stack(model.mean, mean.shape),
        None if is_free else stack(cov, (len(mean),) * 2 * cov.is_Matrix),
    )


@lru_cache(maxsize=128)
def _derivatives(expr: Any, blocks: tuple[Any, ...]) -> tuple[list[Any], tuple[Any, ...]]:
    """The derivatives that are not plainly zero, each with its block and the entries it fills."""
    expr = simplify(expr)
    parts = [(slice(None), expr)]
    if isinstance(expr, sp.MatrixBase) and all(block.is_Symbol for block in blocks):
        parts = [(slice(k, k + 1), entry) for k, entry in enumerate(expr)]
    found = [
        ((k, entries), (derivative if block.is_Symbol else jacobian)(part, block, complex=False))
        for entries, part in parts
        for present in [named_symbols(part)]
        for k, block in enumerate(blocks)
        if block in present
    ]
    return [place for place, _ in found], tuple(slope for _, slope in found)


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
    if numeric.model.draws is None or numeric.model.draws.is_normalised:
        return
    _, mass, error = observations.integrate(lambda x, draws: [])
    # The terms of a joint density may share their constants out unevenly.
    if is_truth and abs(np.mean(np.log(floats(mass)))) < 1e-9 + 10 * error:
        return
    if numeric.model.blocks:
        numeric = numeric.in_scalars()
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
            self.corners = []

    def _cuts(self, theta: Array) -> Array | None:
        rows = self.observations.rows
        found = self.assumed.per_draw(self.corners)(theta, 0.0, slice(rows))
        return (
            finite_or(np.array([np.broadcast_to(cut, rows) for cut in found]), 0) if found else None
        )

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
        with np.errstate(all="ignore"):
            x, weights, _ = self.observations.nodes(
                3 + (cuts is None), slice(self.observations.rows), cuts
            )
        weights = np.where(weights > 1e-30 * weights.sum(axis=0), weights / weights.sum(axis=0), 0)
        keep = weights.any(axis=1)
        return np.where(weights > 0, x, x[weights.argmax(axis=0), range(x.shape[1])])[
            keep
        ], weights[keep]

    @property
    def cost(self) -> int:  # type: ignore[override]
        return max(1, self._coarse[0].size // self.assumed.size)

    def typical(self) -> Array:
        x, weights = self._coarse
        order = np.argsort(x, axis=0)
        levels = np.cumsum(np.take_along_axis(weights, order, axis=0), axis=0)
        places = [
            (levels < level).sum(axis=0) for level in np.linspace(0.02, 0.98, 1 + 24 // x.shape[1])
        ]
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
        motion = self.assumed.per_draw(
            [gradient(corner, block) for corner in self.corners for block in blocks]
        )
        speed = np.array(
            [np.broadcast_to(part, cuts.shape[1]) for part in motion(theta, 0.0, draws)]
        )
        step = (observations.width + np.abs(cuts) / 1000) * tolerance(theta) * 100

        def jump(k: int) -> Array:
            return np.array(self._jet(theta, cuts - k * step, draws)) - np.array(
                self._jet(theta, cuts + k * step, draws)
            )

        jumps = finite_or(2 * jump(1) - jump(2), 0)
        is_first = ~np.array(
            [np.any(np.abs(cuts[:k] - cut) < step[k], axis=0) for k, cut in enumerate(cuts)]
        )
        density = observations.density(cuts) * is_first * observations.weight
        speed = finite_or(speed, 0).reshape(len(cuts), d, -1).swapaxes(0, 1)
        if np.any((np.abs(jumps[0]) > 1e-6) & (density * speed != 0)):
            raise DerivationError(
                "the density jumps at a point that moves with the parameters, so the bound does not apply"
            )
        return _inner(jumps[1 : 1 + d] * density, speed)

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
        _, slope, _, B = (np.mean(part, axis=0) for part in zip(*self.batches(theta), strict=True))
        if self.is_fisher and np.any(slope**2 > 36 * np.diagonal(B) / len(self.x)):
            raise DerivationError(f"{UNNORMALISED}; or else the sampler draws from another density")
        return B


def moments(assumed: NumericModel, truth: NumericModel, phi: Array) -> Moments:
    """The most exact route that serves this pair."""
    model, source = assumed.model, truth.model
    if model.mean is not None and (
        source.mean is not None or (source.draws and model.data.cols == 1)
    ):
        return GaussianMoments(assumed, truth, phi)
    is_independent = source.draws is not None
    if source.mean is not None:
        cov = floats(_checked(truth.covariance(phi)))
        is_independent = not cov.ndim or not np.any(cov - np.diag(np.diagonal(cov)))
    route = QuadratureMoments if model.draws and is_independent else SampledMoments
    return route(assumed, truth, phi)
