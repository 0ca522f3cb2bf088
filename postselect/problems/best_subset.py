"""Regression after a search of every subset of the columns."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.candidates.designs import Design
from postselect.numeric.candidates.free_variance import EXACT_FIT
from postselect.numeric.candidates.regression import Regression
from postselect.numeric.events.rules import Sampling
from postselect.numeric.events.unknown_noise import Sees, engine_for
from postselect.numeric.inference import walking
from postselect.numeric.inference.pieces import PARALLEL, Lines, Pieces, quadratic, rounded
from postselect.numeric.inference.targets import BLOCK, blocks
from postselect.numeric.noise import Noise
from postselect.numeric.routes import Limits
from postselect.numeric.selection.keys import Masks
from postselect.numeric.subsets import Subsets
from postselect.options import Columns, Df, Intercept, Sigma
from postselect.problem import Problem, ReadyMade
from postselect.problems.order_selection import Penalty, criterion_penalty
from postselect.symbolic.errors import InputError, LimitError

MAX_COLUMNS = 20
MAX_UNTRIMMED = 9


def best_subset(
    X: Columns,
    penalty: Penalty,
    sigma: Sigma = None,
    *,
    df: Df = None,
    intercept: Intercept = False,
) -> Problem:
    """y = φ + white noise; the k columns with the least RSS/σ² + penalty·k are selected.

    With sigma="unknown" the criterion is N·log RSS + penalty·k. `.selected` is a mask, `.theta`
    holds the coefficients in column order, and results condition on that set alone.

    Args:
        X: (N, M), of full column rank, with at most 20 columns.
        penalty: "aic" (2), "bic" or "mdl" (log N), or a number that is not negative.
        sigma: The noise's standard deviation, or "unknown".
        df: If sigma is an independent estimate, its degrees of freedom. Intervals allow for it.
        intercept: Whether every candidate has a constant.
    """
    design = Design.of(X)
    size, columns = design.matrix.shape
    if columns > MAX_COLUMNS:
        raise LimitError(
            f"X has {columns:,} columns, past the limit of {MAX_COLUMNS} for a search of every "
            "subset; use forward_stepwise or lasso"
        )
    if columns + bool(intercept) > size:
        raise InputError(f"X has too many columns for its {size} rows; use forward_stepwise")
    cost, noise = criterion_penalty(penalty, size), Noise.white(size, sigma, df, unknown=True)
    candidates = Regression(
        design, noise, Masks(columns), intercept=bool(intercept), independent=True
    )
    selector = BestSubset(candidates, cost)
    settings = {"X": design.matrix, "N": size, "M": columns, "penalty": cost}
    settings |= {**noise.settings, "intercept": bool(intercept)}
    engine = engine_for(selector, Sees.RSS)
    return ReadyMade(
        engine if cost else engine.fixed(np.ones(columns, dtype=bool)), "best_subset", settings
    )


class Leads(NamedTuple):
    """On each line, by powers of s: each rival's RSS less the selected set's, and its own."""

    lead: Array
    mine: Array
    extra: Array
    """How many more columns the selected set has."""
    size: Array


class BestSubset(Sampling):
    candidates: Regression
    outer_edge = False  # Each region holds −y with y, and every large enough fit.

    def __init__(self, candidates: Regression, penalty: float) -> None:
        super().__init__(candidates)
        self.subsets, self.penalty = Subsets(candidates.R), penalty
        self.reads_noise = True
        self._remembered: dict[bytes, Leads] = {}
        self.limits = Limits(self.keys.size, "columns", 10, 12, 12, 5, 5)

    def samples(self) -> Sequence[int]:
        return 2**14, 2**18 if self.keys.size <= 8 else 2**14

    def select(self, y: Array) -> Array:
        subsets, best = self.subsets, np.empty(len(y), dtype=int)
        for rows in blocks(np.arange(len(y)), 4 * len(subsets.sizes)):
            lost = subsets.lost(y[rows, : subsets.columns])
            cost = subsets.products(lost, lost)
            if self.candidates.noise.is_unknown:
                cost += y[rows, -1:] ** 2
                # Among fits that are exact but for rounding, the smallest wins.
                least = np.maximum(EXACT_FIT**2 * cost[:, :1], np.finfo(float).tiny)
                cost = self.candidates.size * np.log(np.maximum(cost, least))
            best[rows] = (cost + self.penalty * subsets.sizes).argmin(axis=1)
        return subsets.masks(best)

    def along(self, keys: Array, lines: Lines) -> Pieces:
        """Every subset's RSS is quadratic in s. The arcs through one line share those terms."""
        steps = np.broadcast_to(lines.steps, (*lines.shape, self.keys.size))
        rows, targets = np.indices(lines.shape).reshape(2, -1)
        every = np.stack([lines.origin[rows], steps[rows, targets]], axis=1)
        found, first, which = np.unique(every, axis=0, return_index=True, return_inverse=True)
        is_trimmed = lines.rss is not None and self.keys.size > MAX_UNTRIMMED
        width, parts = BLOCK if is_trimmed else 8 * len(self.subsets.sizes), []
        for part in blocks(np.arange(len(found)), width):
            leads = (self._best if is_trimmed else self._leads)(
                found[part], keys[rows[first[part]]]
            )
            for own in blocks(np.flatnonzero(np.isin(which, part)), 8 * leads.extra.shape[1]):
                rss = lines.rss and [np.broadcast_to(a, lines.shape).flat[own] for a in lines.rss]
                parts.append(
                    (own, self._held(Leads(*(a[which[own] - part[0]] for a in leads)), rss))
                )
        if not parts:
            return Pieces.whole((0,))
        order = np.argsort(np.concatenate([own for own, _ in parts]))
        return Pieces(*(ends[order] for ends in Pieces.joined([pieces for _, pieces in parts])))

    def _leads(self, lines: Array, keys: Array) -> Leads:
        subsets, own = self.subsets, (np.arange(len(keys)), self.subsets.numbers(keys))
        fixed = subsets.lost(lines[:, 0])
        moving = [rounded(each, 1, PARALLEL) for each in subsets.lost(lines[:, 1])]
        pairs = (fixed, fixed), (fixed, [2 * each for each in moving]), (moving, moving)
        rss = np.stack([subsets.products(*pair) for pair in pairs], axis=1)
        mine = rss[own[0], :, own[1], None]
        size = np.sqrt(rss[:, 0]) * np.linalg.norm(lines[:, 0], axis=1, keepdims=True)
        lead = rounded(rss - mine, np.abs(mine) * [[0], [1], [1]], PARALLEL)
        return Leads(lead, mine, keys.sum(axis=1, keepdims=True) - subsets.sizes, size)

    def _best(self, line: Array, key: Array) -> Leads:
        """On every arc through one line, only the best subsets of each size can win."""
        if (name := line.tobytes() + key.tobytes()) not in self._remembered:
            if len(self._remembered) > 4096:
                self._remembered.clear()
            lead, mine, extra, size = self._leads(line, key)
            length = float(np.linalg.norm(line[0, 0]))
            groups = (np.flatnonzero(self.subsets.sizes == k) for k in range(self.keys.size + 1))
            best = np.concatenate([own[_lowest(lead[0][:, own], length)] for own in groups])
            self._remembered[name] = Leads(lead[..., best], mine, extra[:, best], size[:, best])
        return self._remembered[name]

    def _held(self, leads: Leads, rss: list[Array] | None) -> Pieces:
        """Each extra column must save the penalty, or its share of the estimate of σ²."""
        noise, price = self.candidates.noise, self.penalty * leads.extra[:, None]
        if rss is None:
            scale = np.array([[1.0], [0], [0]])
        else:
            scale = np.stack([*rss, np.full(len(price), -1.0)], axis=1)[..., None]
            if noise.df:
                scale = scale / noise.df
            else:
                scale = scale + leads.mine
                price = np.expm1((price / self.candidates.size).clip(max=200))
        slack, rate, curvature = (leads.lead - price * scale).swapaxes(0, 1)
        near = ((curvature < 0) | (rate**2 > 4 * curvature * slack)).any(axis=0)
        return quadratic(*(each[:, near] for each in (slack, rate, curvature, leads.size)))


def _lowest(quadratics: Array, length: float) -> Array:
    """Those that are the lowest somewhere on the line."""

    def piece(walkers: Array, at: Array) -> tuple[Array, Array]:
        way = 1 - 2.0 * walkers[:, None]
        s = way * at[:, None]
        best = (quadratics[0] + s * (quadratics[1] + s * quadratics[2])).argmin(axis=1)
        own = quadratics[:, best, None]
        gap, rate, bend = rounded(quadratics[:, None] - own, np.abs(own), PARALLEL)
        falls = walking.first_fall(gap + s * (rate + s * bend), way * (rate + 2 * s * bend), bend)
        return falls.min(axis=1), best

    return np.unique(walking.walked(piece, np.full(2, np.inf), np.full(2, length)).value)
