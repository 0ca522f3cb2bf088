"""log E[L₁L₂], where Lₖ is the likelihood ratio of the test point θ + hₖ to the true θ.

It is +∞ where the moment does not exist, and NaN where a test point is no member of the model.
"""

from collections.abc import Callable
from functools import cached_property, lru_cache
from typing import Protocol

import mpmath
import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, is_exact, log
from postselect.numeric.linalg import exact_determinant, solve
from postselect.numeric.models.arithmetic import cholesky, finite_or, floats, is_finite, real
from postselect.numeric.models.compiled import Compiled
from postselect.numeric.models.expectations import Observations, landmarks, tolerance
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.parameters import named_symbols

BLOCK = 2**18
"""About how many numbers are held at once."""
LEVELS = range(3, 9)


class RatioMoments(Protocol):
    method: str
    error: float
    """The relative error of a finite moment's excess over 1."""

    def __call__(self, first: Array, second: Array) -> Array:
        """(b,) from offsets (b, d)."""
        ...


def ratio_moments(numeric: Compiled, theta: Array) -> RatioMoments:
    if numeric.model.mean is not None:
        return _Gaussian(numeric, theta)
    if numeric.model.draws is not None:
        return _Independent(numeric, theta)
    raise DerivationError(
        "a Barankin bound needs Gaussian data, or independent scalar observations"
    )


def expm1(value: Array) -> Array:
    return np.frompyfunc(mpmath.expm1, 1, 1)(value) if is_exact(value) else np.expm1(value)


def log1p(value: Array) -> Array:
    return np.frompyfunc(mpmath.log1p, 1, 1)(value) if is_exact(value) else np.log1p(value)


class _Gaussian:
    """With W = C⁻¹, Eₖ = CₖW − I and δₖ the move of the mean, a complex column's log moment is

    Re[δ₁ᴴW(I − E₂E₁)⁻¹(δ₂ + E₂δ₁) + δ₂ᴴW(I − E₁E₂)⁻¹(δ₁ + E₁δ₂)] − log det(I − E₁E₂),

    and a real column's is half of that. No large terms cancel in this form.
    """

    method = "closed-form moments"

    def __init__(self, numeric: Compiled, theta: Array) -> None:
        model, self.numeric, self.theta = numeric.model, numeric, theta
        self.mean, self.cov = numeric.mean(theta), np.asarray(numeric.covariance(theta))
        self.rows, self.columns = (numeric.whole(size) for size in model.data.shape)
        self.is_fixed, self.error = not model.cov.has(*model.blocks), float(tolerance(theta)) / 100
        if self.cov.ndim:
            cholesky(floats(self.cov))
            self.W = solve(self.cov, np.eye(self.rows) + 0 * self.cov)
        elif not real(self.cov) > 0:
            raise InputError(f"the variance is {self.cov} at these values, but must be positive")

    def __call__(self, first: Array, second: Array) -> Array:
        if first is not second or not self.is_fixed or self.cov.ndim or is_exact(first):
            return self._computed(first, second)
        scans, variance, key = self._store, real(self.cov), first.tobytes()
        if key not in scans:
            scans[key] = self._computed(first, first) * variance
        return scans[key] / variance

    @cached_property
    def _store(self) -> dict[bytes, Array]:
        """In white noise a scan only scales with the variance, so a sweep of that scans once."""
        model, values = self.numeric.model, self.numeric.known
        held = [values[s] for s in sp.ordered(named_symbols(model.mean, model.data) & set(values))]
        scans = _scans(model, tuple(floats(part).tobytes() for part in (self.theta, *held)))
        if len(scans) > 1000:
            scans.clear()
        return scans

    def _computed(self, first: Array, second: Array) -> Array:
        size = self.mean.size + self.cov.size * (not self.is_fixed)
        step, is_square = max(1, BLOCK // size), first is second
        found = []
        for k in range(0, len(first), step):
            one = self._moved(first[k : k + step])
            found.append(self._logs(one, one if is_square else self._moved(second[k : k + step])))
        return np.concatenate(found) / (1 if self.numeric.model.complex else 2)

    def _moved(self, offsets: Array) -> tuple[Array, Array]:
        """δ and the covariance."""
        points = self.theta + offsets
        move = self.numeric.mean(points) - self.mean
        cov = self.cov if self.is_fixed else self.numeric.covariance(points)
        return np.broadcast_to(move, (len(points), *self.mean.shape)), cov

    def _form(self, left: Array, right: Array) -> Array:
        """Re tr(leftᴴ W right), over all the columns."""
        right = self.W @ right if self.cov.ndim else right
        total = real((np.conj(left) * right).sum(axis=(1, 2))) * (self.columns // left.shape[2])
        return total if self.cov.ndim else total / real(self.cov)

    def _logs(self, one: tuple[Array, Array], other: tuple[Array, Array]) -> Array:
        (d1, C1), (d2, C2) = one, other
        if self.is_fixed:
            return 2 * self._form(d1, d2)
        if not self.cov.ndim:
            e1, e2 = (real((C - self.cov) / self.cov) for C in (C1, C2))
            is_member, exists = (e1 > -1) & (e2 > -1), e1 * e2 < 1
            square = np.where(exists, e1 * e2, 0 * e1)
            forms = 2 * self._form(d1, d2) + e2 * self._form(d1, d1) + e1 * self._form(d2, d2)
            logs = forms / (1 - square) - self.rows * self.columns * log1p(-square)
        else:
            covs = [np.nan_to_num(floats(C), posinf=0, neginf=0) for C in (C1, C2)]
            is_member = np.all([np.linalg.eigvalsh(C)[:, 0] > 0 for C in covs], axis=0)
            W1, W2 = (
                np.linalg.inv(np.where(is_member[:, None, None], C, floats(self.cov))) for C in covs
            )
            exists = np.linalg.eigvalsh(W1 + W2 - floats(self.W))[:, 0] > 0
            keep = (is_member & exists)[:, None, None]
            E1, E2 = (np.where(keep, C - self.cov, 0 * self.cov) @ self.W for C in (C1, C2))
            logs = -self.columns * _log_det_of_identity_plus(-E1 @ E2)
            if np.any(d1 != 0) or np.any(d2 != 0):
                for (a, A), (b, B) in ((d1, E1), (d2, E2)), ((d2, E2), (d1, E1)):
                    logs = logs + self._form(a, solve(np.eye(self.rows) - B @ A, b + B @ a))
        return np.where(is_member, np.where(exists, logs, np.inf), np.nan)


@lru_cache(maxsize=2)
def _scans(model: Model, values: tuple[bytes, ...]) -> dict[bytes, Array]:
    """A store for the scans of one mean, by their offsets."""
    return {}


def _log_det_of_identity_plus(small: Array) -> Array:
    whole = np.eye(small.shape[1]) + small
    if is_exact(small):
        return real(log(np.array([exact_determinant(matrix) for matrix in whole])))
    # Near the identity the determinant rounds away what two terms of the series keep.
    series = np.einsum("bii->b", small) - np.einsum("bij,bji->b", small, small) / 2
    is_near = np.linalg.norm(small, axis=(1, 2)) < 1e-5
    return np.where(is_near, series.real, np.linalg.slogdet(whole)[1])


class _Independent:
    """The sum over the observations of log(1 + E[(L₁ − 1)(L₂ − 1)]), by quadrature under θ."""

    def __init__(self, numeric: Compiled, theta: Array) -> None:
        model, self.theta = numeric.model, theta
        assert model.draws is not None
        self.observations, self.error = Observations(numeric, theta), float(tolerance(theta)) * 50
        self.method = "summation" if model.support.discrete else "quadrature"
        self._term = numeric.per_draw([model.draws.term])
        ends = [model.support.low, model.support.high]
        marks = [*landmarks(model.draws.term), *(end for end in ends if not end.is_infinite)]
        self._ends = numeric.per_draw(ends)
        self._marks = numeric.per_draw([mark for mark in marks if mark.has(*model.blocks)])

    def __call__(self, first: Array, second: Array) -> Array:
        points = self.theta + np.array([first, second])
        logs = np.full(len(first), np.nan, dtype=points.dtype)
        (low, high), (true_low, true_high) = self._per_row(self._ends, points), self._true_ends
        # A test point that gives data which θ cannot has no likelihood ratio.
        logs[np.any((low < true_low) | (high > true_high), axis=(0, 2))] = np.inf
        pending = np.flatnonzero(logs != np.inf)
        last = np.full((len(first), self.observations.rows), np.nan, dtype=points.dtype)
        for level in LEVELS:
            if not len(pending):
                break
            step = max(1, BLOCK // (self.observations.rows * 20 * 2**level))
            parts = np.split(pending, range(step, len(pending), step))
            found = (self._excess(points[:, part], level) for part in parts)
            excess, scale, edge, drift = map(np.concatenate, zip(*found, strict=True))
            change = np.maximum(np.abs(finite_or(excess - last[pending], np.inf)), edge)
            # The ratio of a near test point is a difference of two rounded log-densities.
            allowed = self.error * (scale + scale**0.5 / 1000)
            is_settled = (change <= allowed).all(axis=1) & (drift < 1e-6)
            is_outside = ~is_finite(drift)
            diverges = ~(edge <= 1e-3 * scale).all(axis=1) & (level > 5) & ~is_outside
            total = log1p(np.maximum(excess[is_settled], -1)).sum(axis=1)
            logs[pending[is_settled]] = total * self.observations.weight
            logs[pending[diverges & ~is_settled]] = np.inf
            last[pending], pending = excess, pending[~(is_settled | is_outside | diverges)]
        return logs

    @cached_property
    def _true_ends(self) -> Array:
        return self._per_row(self._ends, self.theta)

    def _per_row(self, function: Callable[..., tuple[Array, ...]], points: Array) -> Array:
        shape = (*points.shape[:-1], self.observations.rows)
        parts = function(points, 0.0, slice(shape[-1]))
        return np.array([np.broadcast_to(part, shape) for part in parts]).reshape(-1, *shape)

    def _excess(self, points: Array, level: int) -> tuple[Array, Array, Array, Array]:
        """E[(L₁ − 1)(L₂ − 1)] (b, rows), its scale, its last terms, and the largest |E[L] − 1|."""
        observations, count = self.observations, points.shape[1]
        rows = slice(observations.rows)
        cuts = finite_or(self._per_row(self._marks, points), 0).reshape(-1, count * rows.stop)
        draws = np.tile(np.arange(rows.stop), count) if len(cuts) else rows
        x, weights, is_open = (
            part.reshape(len(part), -1, rows.stop)
            for part in observations.nodes(level, draws, cuts if len(cuts) else None)
        )
        weights = weights / weights.sum(axis=0)
        counts = weights > (0 if is_exact(weights) else 1e-290)
        true, gains = observations.log_density(x, rows), []
        for point in points:
            low, high = self._per_row(self._ends, point)
            ratio = self._term(point, x, rows)[0] - true
            ratio = np.where(real(ratio) == ratio, real(ratio), np.nan)
            ratio = np.where(counts, np.where((x < low) | (x > high), -np.inf, ratio), 0 * weights)
            gains.append(expm1(np.minimum(ratio, 700)) * weights**0.5)
        terms = gains[0] * gains[1]
        gaps = np.pad(~counts, ((1, 1), (0, 0), (0, 0)))
        is_last = (is_open | gaps[2:] | gaps[:-2]) & (not observations.support.points)
        drift = np.abs([(gain * weights**0.5).sum(axis=0) for gain in gains]).max(axis=(0, 2))
        return (
            terms.sum(axis=0),
            np.abs(terms).sum(axis=0),
            np.abs(terms * is_last).sum(axis=0),
            drift,
        )
