"""Estimation after choosing how many columns to keep."""

from dataclasses import replace
from functools import cached_property
from typing import Annotated

import numpy as np

from postselect.numeric.arrays import Array, join_parts, positive_number, to_mpmath
from postselect.numeric.candidates.complex_regression import (
    ComplexRegression,
    InParts,
    PairedOrders,
    design_in_parts,
    in_pairs,
    is_complex,
)
from postselect.numeric.candidates.designs import Design, orthonormalise
from postselect.numeric.candidates.free_variance import EXACT_FIT
from postselect.numeric.candidates.regression import Regression
from postselect.numeric.events.rules import Sampling
from postselect.numeric.events.sampled import Sampled
from postselect.numeric.events.unknown_noise import Sees, engine_for
from postselect.numeric.inference.pieces import PARALLEL, Lines, Pieces, quadratic, rounded
from postselect.numeric.noise import Noise
from postselect.numeric.quantities import Quantity
from postselect.numeric.routes import Effort, Limits, Route
from postselect.numeric.selection.keys import Orders
from postselect.numeric.selection.selector import Candidates, Selector
from postselect.options import Columns, Df, Kind, Option, Sigma
from postselect.problem import Problem, ReadyMade
from postselect.symbolic.errors import InputError, LimitError

MAX_PENALTY = 1e15
MAX_COLUMNS = 256
QUICK_COLUMNS = 23

Penalty = Annotated[str | float, Option(Kind.NUMBER_OR_WORD, "aic, bic, mdl or a number.")]


def order_selection(
    X: Columns,
    penalty: Penalty,
    sigma: Sigma = None,
    *,
    df: Df = None,
    complex: Annotated[bool | None, Option(Kind.IS_COMPLEX)] = None,
) -> Problem:
    """x = φ + white noise. Candidate k, for k = 0 to M, is φ = X[:, :k] θ.

    The rule takes the k with the least RSS/σ² + penalty·k, and the smaller k in a tie. Where σ is
    unknown, it takes the least N·log RSS + penalty·k.

    Args:
        X: (N, M), of full column rank, with its columns in the order in which they enter.
        penalty: "aic" (2), "bic" or "mdl" (log N), or a number that is not negative.
        sigma: The noise's standard deviation, or "unknown".
        df: If sigma is an independent estimate, its degrees of freedom. Intervals allow for it.
        complex: Circular complex data, with E|w|² = sigma² in each entry. The rule takes the least
            2·RSS/σ² + penalty·2k, or 2N·log RSS + penalty·2k. By default, whether X is complex.
    """
    parts = 1 + is_complex(X, complex)
    design = Design.of(X) if parts == 1 else design_in_parts(X)
    size, columns = (count // parts for count in design.matrix.shape)
    if columns > size:
        raise InputError(f"X must be an N × M matrix with M ≤ N, but has shape {(size, columns)}")
    cost, noise = criterion_penalty(penalty, size), Noise.white(size, sigma, df, unknown=True)
    if parts == 1:
        shown = design.matrix
        candidates = Regression(design, noise, Orders(columns), "theta", independent=True)
    else:
        shown, keys = join_parts(design.matrix[:, :columns].T).T, PairedOrders(columns)
        candidates = ComplexRegression(design, noise, keys, "theta", independent=True)
    selector = Order(candidates, cost if isinstance(penalty, str) else penalty)
    settings = {"X": shown, "N": size, "M": columns, "penalty": cost, **noise.settings}
    engine = engine_for(selector, Sees.RSS)
    return ReadyMade(engine if parts == 1 else InParts(engine, noise), "order_selection", settings)


def criterion_penalty(penalty: str | float, size: int) -> float:
    if isinstance(penalty, str):
        named = {"aic": 2.0, "bic": float(np.log(size)), "mdl": float(np.log(size))}
        if penalty.lower() not in named:
            raise InputError(f"penalty must be 'aic', 'bic', 'mdl' or a number, not {penalty!r}")
        return named[penalty.lower()]
    cost = positive_number(penalty, "penalty", allow_zero=True)
    if cost > MAX_PENALTY:
        raise LimitError(f"penalty is {cost:g}, past the limit of {MAX_PENALTY:g}")
    return cost


def best_order(z: Array, penalty: float, parts: int = 1) -> Array:
    """Sums run from the last column, so that large early terms take no digits from them."""
    forgone = np.zeros((len(z), z.shape[1] + 1), dtype=z.dtype)
    np.cumsum(z[:, ::-1] ** 2 - penalty, axis=1, out=forgone[:, -2::-1])
    return forgone[:, ::parts].argmin(axis=1)


class Order(Sampling):
    """In orthonormal coordinates z, order k maximises the partial sums of z_j² − penalty.

    A complex column has two `parts`, and adds two coordinates.
    """

    candidates: Regression
    route = Route("quadrature", 1e-10)
    outer_edge, has_exact_moments = False, True

    def __init__(self, candidates: Regression, penalty: float) -> None:
        super().__init__(candidates)
        self.penalty, self.given_penalty, self.columns = float(penalty), penalty, self.keys.size
        self.width = candidates.R.shape[1]
        self.parts = self.width // self.columns
        self.limits = Limits(self.columns, "columns", MAX_COLUMNS, MAX_COLUMNS)
        self.is_slow, self.reads_noise = self.width > QUICK_COLUMNS, self.penalty > 0
        if not self.penalty:
            self.is_fixed, self.is_corrected = True, False

    def select(self, y: Array) -> Array:
        if not self.candidates.noise.is_unknown:
            return best_order(y, self.penalty, self.parts)
        rss = np.cumsum(y[:, ::-1] ** 2, axis=1)[:, ::-1]
        if self.penalty:  # Among fits that are exact but for rounding, the smallest wins.
            rss = np.maximum(rss, EXACT_FIT**2 * rss[:, :1])
        with np.errstate(divide="ignore"):
            cost = self.candidates.size * np.log(rss) + self.penalty * np.arange(rss.shape[1])
        return cost[:, :: self.parts].argmin(axis=1)

    def widened(self, candidates: Candidates, factor: float) -> Selector:
        assert isinstance(candidates, Regression)
        return Order(candidates, self.penalty / factor**2)

    def select_exactly(self, x: Array) -> Array:
        given = self.candidates.design.given, self.candidates.noise.exact_sigma, self.given_penalty
        X, sigma, penalty = map(to_mpmath, given)
        basis = orthonormalise(X if self.parts == 1 else in_pairs(X), "X")[0]
        return best_order(x @ basis / sigma, penalty.item(), self.parts)

    def along(self, keys: Array, lines: Lines) -> Pieces:
        behind = np.arange(self.width) < self.parts * keys[:, None, None]
        earlier, later = slice(None, None, self.parts), slice(self.parts - 1, None, self.parts)

        def lead(terms: Array) -> Array:
            """Of order k over each other order."""
            back = np.cumsum((terms * behind)[..., ::-1], axis=-1)[..., ::-1]
            return np.where(
                behind[..., earlier],
                back[..., earlier],
                -np.cumsum(terms * ~behind, axis=-1)[..., later],
            )

        z, steps = lines.origin[:, None], rounded(lines.steps, 1, PARALLEL)
        size = np.abs(lead(2 * np.abs(z) * np.linalg.norm(z, axis=-1, keepdims=True)))
        terms = np.stack(np.broadcast_arrays(z**2, 2 * z * steps, steps**2))
        if lines.rss is None:
            return quadratic(lead(z**2 - self.penalty), lead(terms[1]), lead(terms[2]), size)
        # Each extra column must save a share of the RSS, or of the independent estimate of σ².
        noise, extra = self.candidates.noise, lead(np.ones(self.width))
        rss = np.stack(np.broadcast_arrays(*lines.rss, -1.0))[..., None]
        if noise.df:
            share = self.penalty * extra / noise.df
        else:
            share = np.expm1((self.penalty * extra / self.candidates.size).clip(max=200))
            rss = rss + np.sum(terms * ~behind, axis=-1, keepdims=True)
        slack, rate, curvature = lead(terms) - share * rss
        return quadratic(slack, rate, curvature, size)

    def event(self, key: Array) -> Sampled:
        from postselect.numeric.events.nested import Nested

        if not self.penalty:  # The full model then wins almost surely.
            return self.fixed(self.columns).event(key)  # type: ignore[attr-defined]
        # The recursion wants the parameters along the first coordinates, and not turned among them.
        span = next(self.candidates.assumed(key[None]))[1]
        turn, axes = span.Q[:, : span.dimension], np.eye(self.width, span.dimension)[None]
        span = replace(span, Q=axes, R=turn @ span.R, inverse=span.inverse @ turn.mT)
        cost = self.parts * self.penalty
        return Nested(span, key, self.select, cost, self.candidates.truth, self.parts)

    @cached_property
    def _least(self) -> Array:
        from postselect.numeric.events.walks import under_noise

        return np.add(*under_noise(self.columns, self.parts * self.penalty, self.parts))

    def log_minimum(self, key: Array, typical: Array, effort: Effort) -> Quantity:
        """Each z_j² grows, in law, with |δ_j|, so π_k is least under noise alone."""
        return Quantity(self._least[key])
