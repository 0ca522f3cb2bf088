"""Any rule on a regression, where σ is unknown or is an estimate from other data."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import astuple, replace
from enum import Enum, auto
from functools import partial

import numpy as np
from scipy.special import chdtri, ndtr

from postselect.numeric.arrays import Array, is_exact, noise_level
from postselect.numeric.candidates.free_variance import FreeVariance
from postselect.numeric.candidates.regression import Regression
from postselect.numeric.events.rules import Sampling
from postselect.numeric.inference.pieces import Lines, Pieces, Region, Rss
from postselect.numeric.inference.targets import Chosen, Targets, blocks
from postselect.numeric.noise import UNKNOWN
from postselect.numeric.routes import Effort, Limits
from postselect.numeric.selection.engine import Engine
from postselect.numeric.selection.keys import Label
from postselect.numeric.selection.results import (
    Estimate,
    Probabilities,
    SupportProbabilities,
    Total,
)
from postselect.numeric.selection.selector import Placement, Selector
from postselect.numeric.selection.weights import Weights
from postselect.symbolic.errors import DerivationError

MAX_DRAWN, MAX_CORRECTED_TOTALS = 200, 50
"""Observations, where every one of them is drawn."""


class Sees(Enum):
    """What a rule reads of the data."""

    FIT = auto()
    RSS = auto()
    """The full model's RSS too: its root is the last entry of y, and `Lines.rss` is set."""
    DATA = auto()
    """Whatever its candidates keep of x. `Lines.residual` is set too."""


def engine_for(rule: Selector, sees: Sees = Sees.FIT) -> Engine:
    """`rule` works on a `Regression`. For unknown σ, it needs only `select` and `along`."""
    noise = rule.candidates.noise
    assert noise is not None
    if noise.is_unknown:
        return Unknown(rule, sees)
    return Estimated(rule) if noise.df and sees is Sees.RSS else Engine(rule)


def _on_arcs(rule: Selector, keys: Array, lines: Lines, among: Array, rss: Rss) -> Pieces:
    found, (_, count) = [], lines.shape
    for own in blocks(np.arange(len(among)), 4 * count * lines.origin.shape[1]):
        rows = among[own]
        moved = Lines(
            lines.origin[rows],
            lines.steps if len(lines.steps) == 1 else lines.steps[rows],
            np.broadcast_to(lines.length, lines.shape)[rows],
            np.broadcast_to(lines.null, lines.shape)[rows],
            Rss(rss.value[own], rss.rate[own]),
            None if lines.residual is None else lines.residual[rows],
        )
        found.append(rule.along(keys[rows], moved))
    return Pieces.joined(found)


class Estimated(Engine):
    """The rule divides by an independent estimate of σ, which moves along each arc."""

    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Region]]:
        for targets, lines in self.candidates.targets(x, keys, contrasts):
            yield targets, partial(_on_arcs, self.selector, keys[targets.rows], lines)


def _refusals(limits: Limits) -> int:
    return sum(limits.size > most for most in astuple(limits)[2:])


class _Reduced(Sampling):
    """For probabilities and MSL's risk, in which the residual counts only through its length.

    All but one of its coordinates make a χ² variable, which one normal draw stands for.
    """

    candidates: Regression

    def __init__(self, candidates: Regression, rule: Selector, sees: Sees, df: int) -> None:
        super().__init__(candidates)
        self.rule, self.sees, self.df, self.limits = rule, sees, df, rule.limits

    def select(self, y: Array) -> Array:
        seen = y[:, :-2]
        if self.sees is Sees.RSS:
            rest = chdtri(self.df - 1, ndtr(y[:, -1]).clip(min=1e-300)) if self.df > 1 else 0
            seen = np.c_[seen, np.sqrt(y[:, -2] ** 2 + rest)]
        return self.rule.select(self.candidates.noise.sigma * seen)

    def is_possible(self, label: Label) -> bool:
        return self.rule.is_possible(label)

    def samples(self) -> Sequence[int]:
        return self.rule.samples()


class _Turned(Sampling):
    """The rule, on all of the data."""

    candidates: FreeVariance
    risk_samples = (2**12, 2**12)

    def __init__(self, candidates: FreeVariance, rule: Selector, sees: Sees) -> None:
        super().__init__(candidates)
        self.rule, self.sees = rule, sees
        self.is_fixed, self.is_corrected = rule.is_fixed, rule.is_corrected
        if isinstance(rule, Sampling) and sees is not Sees.RSS:
            self.outer_edge, self.vanishes = rule.outer_edge, rule.vanishes
        most = MAX_DRAWN, MAX_DRAWN, np.inf, MAX_CORRECTED_TOTALS, MAX_CORRECTED_TOTALS
        own = Limits(candidates.size, "observations with unknown σ", *most)
        self.limits = max(own, rule.limits, key=_refusals)

    def samples(self) -> Sequence[int]:
        return list(map(min, super().samples(), self.rule.samples()))

    def select(self, y: Array) -> Array:
        own, regression = self.candidates, self.candidates.regression
        if self.sees is Sees.DATA:
            return self.rule.select(regression.reduce(own.data(y)))
        seen, rest = y[:, : len(regression.R)], y[:, own.span.shape[1] :]
        if self.sees is Sees.RSS:
            seen = np.c_[seen, np.sqrt(np.einsum("ij,ij->i", rest, rest))]
        return self.rule.select(own.unit * seen)

    def along(self, keys: Array, lines: Lines) -> Pieces:
        return self.rule.along(keys, lines)

    def is_possible(self, label: Label) -> bool:
        return self.rule.is_possible(label)

    def details(self, x: Array, keys: Array) -> Mapping[str, Array]:
        return self.rule.details(x, keys)


class Unknown(Engine):
    """Intervals are exact, and the rest is sampled. `sigma` is the true value, if given."""

    candidates: FreeVariance

    def __init__(
        self, rule: Selector, sees: Sees, sigma: float | None = None, always: Label | None = None
    ) -> None:
        assert isinstance(rule.candidates, Regression)
        selector = _Turned(FreeVariance(rule.candidates, sigma or 1.0), rule, sees)
        super().__init__(selector if always is None else selector.fixed(always))
        self.rule, self.sees, self.sigma, self.always = rule, sees, sigma, always
        self.noise = rule.candidates.noise

    @property
    def units(self) -> str:
        return "" if self.sigma else super().units

    def at_sigma(self, sigma: float | None) -> Unknown:
        if sigma is None:
            return self
        return Unknown(self.rule, self.sees, noise_level(sigma), self.always)

    def fixed(self, label: Label) -> Unknown:
        return Unknown(self.rule, self.sees, self.sigma, label)

    def _reduced(self, phi: Array) -> Engine:
        own = self.candidates
        engine = Engine(_Reduced(own.known(phi), self.rule, self.sees, own.regression.df))
        return engine if self.always is None else engine.fixed(self.always)

    def probabilities(self, phi: Array, effort: Effort) -> Probabilities | SupportProbabilities:
        if self.sees is Sees.DATA:
            return super().probabilities(phi, effort)
        return self._reduced(phi).probabilities(phi, effort)

    def _sum(
        self, placement: Placement, interpretation: str, effort: Effort
    ) -> tuple[Total, Weights, Effort]:
        if interpretation != "naive" or self.sees is Sees.DATA:
            return super()._sum(placement, interpretation, effort)
        engine = self._reduced(phi := self.candidates.data(placement.point[None])[0])
        return engine._sum(engine.candidates.place(phi), interpretation, effort)

    def chosen(self, key: Array) -> Chosen:
        note = self.rule.remark(key) if self.always is None else ""
        return replace(self.candidates.chosen(key), note=note)

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        if is_exact(x):
            raise DerivationError('dps needs a known sigma; with sigma="unknown", leave it out')
        if self.sigma or interpretation == "naive" or not len(x):
            return replace(super().estimate(x, interpretation, effort), sigma=UNKNOWN)
        # The searches work in units of about σ.
        spread = np.median(np.linalg.norm(self.candidates.residual(x), axis=1))
        near = self.at_sigma(float(spread / np.sqrt(self.candidates.regression.df)) or 1.0)
        return near.estimate(x, interpretation, effort)

    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Region]]:
        own, rule = self.candidates, self.rule if self.always is None else self.selector
        for targets, lines in own.targets(x, keys, contrasts):
            targets = replace(targets, route=rule.line_route.plus(targets.route.error))
            if self.sees is Sees.FIT or self.is_fixed:
                yield targets, rule.along(keys[targets.rows], lines)
                continue
            if self.sees is Sees.DATA:
                residual = own.regression.reduce(own.residual(x[targets.rows]))
                lines = lines._replace(residual=residual)
            yield targets, partial(_on_arcs, rule, keys[targets.rows], lines)
