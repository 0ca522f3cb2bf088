"""Least-squares problems that stand in for a likelihood, so that its signal can be searched for.

The signal is a Gaussian's mean, or else its covariance, or the predictor of independent draws.
Data x are (b, k·N): each row holds k data sets, which are averaged.
"""

from collections.abc import Iterator
from functools import cached_property
from itertools import combinations_with_replacement
from typing import Protocol

import numpy as np
import sympy as sp

from postselect.numeric.arrays import Array, stack_parts
from postselect.numeric.models.chain import Chain, Design, Predictor
from postselect.numeric.models.columns import ALL
from postselect.numeric.models.compiled import Compiled
from postselect.numeric.models.signals import Signal, Whitening
from postselect.numeric.newton import Jet, approach
from postselect.symbolic.models.draws import INDEX
from postselect.symbolic.models.parameters import degree
from postselect.symbolic.models.predictors import as_column
from postselect.symbolic.models.separable import phases

WHITE = Whitening()
MOST_WHITENED = 2048
Response = tuple[Array, Whitening]


class Responses(Protocol):
    @property
    def signal(self) -> Signal | Design: ...

    @property
    def is_exact(self) -> bool:
        """Whether the first least-squares problem has the likelihood's own maxima."""

    def first(self, x: Array, theta: Array, spread: Array | None) -> Response:
        """From the data alone. θ (b, d) is any admissible guess; `spread` is x's own covariance."""

    def around(self, x: Array, theta: Array, spread: Array | None) -> Iterator[Response]:
        """With the weights that the fits θ (b, d) imply."""


def responses(numeric: Compiled, chain: Chain | None) -> Responses | None:
    """None for a model with no signal. Parameters are scalars, but in an affine mean."""
    model = numeric.model
    if model.mean is None:
        sizes = [len(p.places) * e.has(INDEX) for p, e in _predictors(chain)]
        return Predicted(chain, sizes.index(max(sizes))) if chain and any(sizes) else None
    is_affine = degree(model.mean, model.blocks) <= 1
    oscillates = any(phases([model.cov], block) for block in model.blocks if block.is_Symbol)
    is_scalar = all(block.is_Symbol for block in model.blocks)
    if is_affine and oscillates and is_scalar and numeric.whole(model.data.rows) <= 64:
        return Covariance(numeric)
    is_plain = is_scalar or (chain is not None and isinstance(chain.predictors[0], Design))
    return Mean(numeric, chain) if is_plain and model.mean.has(*model.blocks) else None


def _predictors(chain: Chain | None) -> Iterator[tuple[Predictor, sp.Expr]]:
    return zip(chain.predictors, chain.form.predictors, strict=True) if chain else iter(())


def _inverse_root(cov: Array) -> Array | None:
    try:
        return np.linalg.inv(np.linalg.cholesky(cov)) if np.isfinite(cov).all() else None
    except np.linalg.LinAlgError:
        return None


def _as_whitening(root: Array, is_complex: bool) -> Whitening:
    if np.count_nonzero(root) == len(root):
        return Whitening(np.tile(np.diagonal(root).real, 1 + is_complex))
    real, imaginary = root.real, root.imag
    return Whitening(np.block([[real, -imaginary], [imaginary, real]]) if is_complex else real)


class Mean:
    def __init__(self, numeric: Compiled, chain: Chain | None) -> None:
        self.numeric, self.chain, self.model = numeric, chain, numeric.model
        self.rows, self.columns = (numeric.whole(size) for size in self.model.mean.shape)
        inside = self.model.mean.free_symbols & set(self.model.blocks)
        moves = self.model.cov.has(*(self.model.blocks if self.model.variance is None else inside))
        self.is_exact = not moves

    @cached_property
    def signal(self) -> Signal | Design:
        model, is_column = self.model, self.rows == self.numeric.size
        if self.chain is not None and any(block.is_Matrix for block in model.blocks):
            assert isinstance(self.chain.predictors[0], Design)
            return self.chain.predictors[0]
        numeric = self.numeric
        if model.single is not None:
            numeric, is_column = (
                Compiled(model.single.changed(bounds=model.bounds), numeric.known),
                True,
            )
        mean = as_column(model.mean, model.blocks) if is_column else model.mean
        return Signal(numeric, mean, self.rows * self.columns, is_column)

    def _response(self, x: Array) -> Array:
        copies = self.numeric.size // (self.rows * self.columns)
        y = x.reshape(len(x), -1, self.rows * self.columns, copies)
        y = y[:, 0, :, 0] if y.shape[1] == copies == 1 else y.mean(axis=(1, 3))
        return stack_parts(y) if self.model.complex else y

    def _whitening(self, theta: Array) -> Whitening:
        if self.model.variance is not None:
            return WHITE
        root = _inverse_root(self.numeric.covariance(theta[:64]).mean(axis=0))
        if root is None or (self.columns > 1 and self.rows * self.columns > MOST_WHITENED):
            return WHITE
        return _as_whitening(np.kron(root, np.eye(self.columns)), self.model.complex)

    def first(self, x: Array, theta: Array, spread: Array | None) -> Response:
        return self._response(x), self._whitening(theta[:1]) if self.is_exact else WHITE

    def around(self, x: Array, theta: Array, spread: Array | None) -> Iterator[Response]:
        if self.model.variance is None:
            yield self._response(x), self._whitening(theta)


class Covariance:
    """The model's covariance is matched to the sample's, as for the directions of sources."""

    is_exact = False

    def __init__(self, numeric: Compiled) -> None:
        self.numeric, self.rows = numeric, numeric.whole(numeric.model.data.rows)
        self.signal = Signal(numeric, numeric.model.cov, self.rows**2, False)

    def _response(self, x: Array, mean: Array, spread: Array | None) -> Array:
        data = x.reshape(len(x), -1, self.rows, self.numeric.size // self.rows) - mean
        sample = (data @ data.mT.conj()).mean(axis=1) / data.shape[3]
        if spread is not None:
            sample = sample + (spread if spread.ndim == 2 else spread * np.eye(self.rows))
        y = sample.reshape(len(x), -1)
        return stack_parts(y) if self.numeric.model.complex else y

    def first(self, x: Array, theta: Array, spread: Array | None) -> Response:
        return self._response(x, self.numeric.mean(theta)[:, None], spread), WHITE

    def around(self, x: Array, theta: Array, spread: Array | None) -> Iterator[Response]:
        root = _inverse_root(self.numeric.covariance(theta[:64]).mean(axis=0))
        if root is not None and 2 * self.rows**2 <= MOST_WHITENED:
            whiten = _as_whitening(np.kron(root, root.conj()), self.numeric.model.complex)
            yield self.first(x, theta, spread)[0], whiten


class Predicted:
    """Working responses for one predictor of a chain, as in a generalised linear model."""

    def __init__(self, chain: Chain, which: int) -> None:
        self.chain, self.which, self.numeric = chain, which, chain.numeric
        form = chain.form
        others = [expr for k, expr in enumerate(form.predictors) if k != which]
        inside = form.predictors[which].free_symbols & set(self.numeric.model.blocks)
        self.is_exact = degree(form.term, [form.symbols[which]]) == 2 and not any(
            expr.has(INDEX, *inside) for expr in others
        )

    @cached_property
    def signal(self) -> Signal | Design:
        predictor = self.chain.predictors[self.which]
        if isinstance(predictor, Design):
            return predictor
        return Signal(self.numeric, self.chain.form.predictors[self.which], self.numeric.size, True)

    def _sets(self, x: Array, theta: Array) -> tuple[Array, list[Array]]:
        """The data (b, k, N), and the predictors to go with them."""
        etas = [predictor.value(theta[:, None], ALL) for predictor in self.chain.predictors]
        return x.reshape(len(x), -1, self.numeric.size), etas

    def _jet(self, x: Array, etas: list[Array], eta: Array, draws: Array | slice = ALL) -> Jet:
        """ℓ, ℓ′ and ℓ″ in the signal, where that is `eta`."""
        count, k = len(etas), self.which
        found = self.chain.outer(x, [*etas[:k], eta, *etas[k + 1 :]], draws)
        pair = list(combinations_with_replacement(range(count), 2)).index((k, k))
        return found[0], found[1 + k], found[1 + count + pair]

    def first(self, x: Array, theta: Array, spread: Array | None) -> Response:
        """The signal that suits each observation best by itself."""
        x, etas = self._sets(x, theta)
        if self.numeric.model.support.discrete:
            # A count at the end of its range is suited best by an infinite predictor.
            x = x + np.clip(x.mean(axis=(1, 2), keepdims=True) - x, -1, 1) * 0.3
        _, slope, bend = self._jet(x, etas, x)
        if not np.all(~(np.abs(slope) > 1e-9 * np.abs(bend * x))) or np.isnan(slope).all():
            x = self._saturated(x, etas)
        weights = np.nan_to_num(-bend.mean(axis=(0, 1)))
        is_weighted = self.is_exact and np.ptp(weights) > 0 and weights.min() >= 0
        return x.mean(axis=1), Whitening(np.sqrt(weights / weights.max())) if is_weighted else WHITE

    def _saturated(self, x: Array, etas: list[Array]) -> Array:
        best, found = np.full(x.shape, -np.inf), np.zeros(x.shape)
        sizes = np.concatenate([np.logspace(-12, 12, 13), [0.3, 3, 10, 30]])
        for eta in (x, 1 / x, np.log(np.abs(x)), *np.append(sizes, -sizes)[:, None]):
            height = self._jet(x, etas, eta)[0]
            found, best = np.where(height > best, eta, found), np.fmax(height, best)
        others = [np.broadcast_to(eta, x.shape).ravel() for eta in etas]
        size, flat = x.shape[2], x.ravel()

        def objective(eta: Array, k: Array) -> Jet:
            value, slope, bend = self._jet(flat[k], [e[k] for e in others], eta[:, 0], k % size)
            return value, slope[:, None], -np.abs(bend)[:, None, None]

        return approach(objective, found.reshape(-1, 1), 8, 0, 1e-4)[0].reshape(x.shape)

    def around(self, x: Array, theta: Array, spread: Array | None) -> Iterator[Response]:
        """At the fit; and at a flat signal, which a few outliers cannot have led astray."""
        data, (x, etas) = x, self._sets(x, theta)
        fitted = np.broadcast_to(etas[self.which], (len(x), 1, x.shape[2]))
        if np.any(self._jet(x, etas, fitted)[2] > 0):
            # The tails are heavy, so the largest values may be no part of the signal.
            y = self.first(data, theta, spread)[0]
            yield np.clip(y, *np.quantile(y, [0.04, 0.96], axis=1, keepdims=True)), WHITE
        for eta in (fitted, np.median(fitted, axis=2, keepdims=True) + 0 * fitted):
            _, slope, bend = (
                np.nan_to_num(p, posinf=0, neginf=0).mean(axis=1) for p in self._jet(x, etas, eta)
            )
            information = _smoothed(eta[:, 0], np.abs(bend) if bend.any() else slope**2)
            weights = information.mean(axis=0)
            if np.all(information > 0):
                yield eta[:, 0] + slope / information, Whitening(np.sqrt(weights / weights.max()))


def _smoothed(by: Array, values: Array) -> Array:
    """Each value's mean over the neighbours in rank of `by`, which stands for its expectation."""
    from scipy.ndimage import uniform_filter1d

    order = np.argsort(by, axis=1, kind="stable")
    width = 4 * by.shape[1] if np.ptp(by) == 0 else max(9, by.shape[1] // 12)
    means = uniform_filter1d(np.take_along_axis(values, order, 1), width, axis=1)
    smooth = np.empty(values.shape)
    np.put_along_axis(smooth, order, means, 1)
    return np.maximum(smooth, 1e-6 * values.mean(axis=1, keepdims=True))
