"""The events of the F test, for the engine.

The rule sees one ratio, so four coordinates stand for all: within H, along the rest of φ in G,
across that, and along any part of φ outside G. Only the count of observations recalls the others.
"""

from __future__ import annotations

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

import mpmath
import numpy as np
import sympy as sp

from postselect.numeric import formulas
from postselect.numeric.arrays import Array, exp, is_exact, log, to_mpmath
from postselect.numeric.candidates.stated import Stated
from postselect.numeric.events.known import Known
from postselect.numeric.events.rules import RuleSelector
from postselect.numeric.newton import Jet
from postselect.numeric.quantities import Quantity, Replicated
from postselect.numeric.selection.keys import Label
from postselect.numeric.selection.selector import Assumed, Law, Moments
from postselect.numeric.selection.truth import Truth
from postselect.symbolic.errors import LimitError
from postselect.symbolic.selection import f_test, subspace
from postselect.symbolic.selection.derivation import RegionFormulas
from postselect.symbolic.selection.rules import Rule, always

MAX_TERMS, MAX_TERMS_WITH_DIGITS = 2**16, 256


@dataclass(frozen=True, eq=False)
class Scatter:
    """Rows of data x = centre + e or, with `cov`, their law. `mean` is that of (e, eᵀe)."""

    assumed: Assumed
    centre: Array
    mean: Array
    cov: Array | None = None

    @property
    def typical(self) -> Array:
        return self.centre + self.mean[:, :-1]

    def likelihood(self, theta: Array, rows: Array) -> Jet:
        model = self.assumed.model
        jet = model.function(
            list(f_test.likelihood(model.model)), (subspace.phi, f_test.e, f_test.q)
        )
        centre, mean = (part[rows].astype(theta.dtype) for part in (self.centre, self.mean))
        value, score, hessian = jet(theta, centre, mean[:, :-1], mean[:, -1])
        return value, score, formulas.square(hessian, theta)

    def start(self) -> Array:
        x, mean, model = self.typical.astype(float), self.mean.astype(float), self.assumed.model
        design = self.assumed.jacobian(np.ones((1, model.dimension)))[0, :, :-1]
        theta = np.linalg.lstsq(design, x.T)[0].T
        rss = np.sum((x - theta @ design.T) ** 2 - mean[:, :-1] ** 2, axis=1) + mean[:, -1]
        return np.c_[theta, rss / int(model.values[f_test.n])]

    def score_moments(self, theta: Array) -> Jet:
        model, (_, score, hessian) = self.assumed.model, self.likelihood(theta, np.arange(1))
        (slope,) = model.function([f_test.score_slope(model.model)], [subspace.phi])(
            theta, self.centre
        )
        slope = slope.reshape(*theta.shape, -1)
        return score, slope @ self.cov @ slope.mT, hessian


class Side(Known):
    """One side of the threshold.

    A part of φ outside G makes the denominator noncentral too. That is a Poisson mixture, in which
    term j has 2j more degrees of freedom.
    """

    has_exact_moments = True

    def observed(self, y: Array) -> Law:
        return Scatter(self.assumed, y, np.zeros((len(y), y.shape[1] + 1), dtype=y.dtype))

    def tilted(self, phi: Array) -> list[Jet]:
        return [self.truth.function(list(jet))(phi) for jet in f_test.tilted()]

    def _tails(self, phi: Array, count: int) -> Array:
        """(3, count): each term's log p, and its two derivatives in λ."""
        more = sp.Symbol("j", nonnegative=True)
        dfd = f_test.nu + 2 * more
        tail: sp.Expr = f_test.TAILS[self.k](
            subspace.gamma * dfd / f_test.nu, subspace.r, dfd, f_test.nc
        )
        tail = sp.sympify(self.p.expr) if self.p.is_constant else tail
        jet = self.truth.function([tail.diff(f_test.nc, i) for i in range(3)], [more, f_test.nc])
        terms = to_mpmath(np.arange(count)) if is_exact(phi) else np.arange(float(count))
        return np.array(np.broadcast_arrays(*jet(phi, terms, self.tilted(phi)[1][0]), terms)[:3])

    def mixture(self, phi: Array) -> tuple[Array, Array]:
        """The terms' log weights, and their `_tails`, of which there are two more."""
        half, digits = self.tilted(phi)[2][0] / 2, _digits(phi)
        if half < 10.0 ** (-2 * digits):
            return 0 * phi[:1], self._tails(phi, 3)
        count = int(half + np.sqrt(5 * digits * float(half))) + 4
        while count <= (MAX_TERMS_WITH_DIGITS if is_exact(phi) else MAX_TERMS):
            weights = np.cumsum(np.r_[0 * half, log(half / np.arange(1, count).astype(phi.dtype))])
            weights -= weights.max()
            weights -= log(exp(weights).sum())
            tails = self._tails(phi, count + 2)
            joint = weights + tails[0, :-2]
            if not joint[-1] > joint.max() - 2.31 * digits:
                return weights, tails
            count += count // 4
        raise LimitError(
            "phi lies too far outside the columns of within= for its probabilities to be summed"
            f"{' with dps' * is_exact(phi)}; add the columns that it lacks"
        )

    def log_p(self, phi: Array) -> Jet:
        """With its derivatives in the noncentralities inside G and outside it."""
        weights, (logs, slopes, bends) = self.mixture(phi)
        joint = weights + logs[:-2]
        if (peak := joint.max()) == -np.inf:
            return peak, np.zeros(2), np.zeros((2, 2))
        shares = exp(joint - peak)
        value, shares = peak + log(shares.sum()), shares / shares.sum()
        # A derivative of the Poisson weights is half the step to the next term.
        once, twice = exp(logs[1:-1] - logs[:-2]), exp(logs[2:] - logs[:-2])
        inside, outside = shares @ slopes[:-2], shares @ (once - 1) / 2
        gaps = slopes - inside
        cross = shares @ (once * gaps[1:-1]) / 2
        first = shares @ (bends[:-2] + gaps[:-2] ** 2)
        second = shares @ (twice - 2 * once + 1) / 4 - outside**2
        return (
            min(value, 0 * value),
            np.array([inside, outside]),
            np.array([[first, cross], [cross, second]]),
        )

    def log_probability(self, truth: Truth) -> Quantity:
        return Quantity(np.array([self.log_p(truth.phi)[0]]))

    def law(self, phi: Array) -> tuple[Scatter, Array]:
        """The truth given the event, and log p."""
        (free, *inner), (log_p, slope, bend) = self.tilted(phi), self.log_p(phi)
        gradients, hessians = (np.array([jet[order] for jet in inner]) for order in (1, 2))
        cov = free[2] + np.tensordot(slope, hessians, 1) + gradients.T @ bend @ gradients
        return Scatter(self.assumed, phi[None], (free[1] + slope @ gradients)[None], cov), log_p

    def extra_digits(self, truth: Truth) -> int:
        """A long mixture is too slow in mpmath; its route then says what was lost."""
        is_short = is_exact(truth.phi) or len(self.mixture(truth.phi)[0]) <= 16
        return super().extra_digits(truth) if is_short else 0

    def moments(self, truth: Truth) -> Moments:
        law, log_p = self.law(truth.phi)
        loss = 0 if is_exact(truth.phi) else 1e-16 * abs(float(log_p)) ** 3
        return Moments(Replicated[Law](law), replace(self.route, error=self.route.error + loss))


def _digits(like: Array) -> int:
    return mpmath.mp.dps + 2 if is_exact(like) else 17


class FTest(RuleSelector):
    """A threshold that is infinite, or not positive, fixes the choice. It is never drawn."""

    known: list[Side]  # type: ignore[assignment]

    def __init__(self, threshold: float, values: dict[sp.Basic, object]) -> None:
        rule = always(int(threshold <= 0))
        if 0 < threshold < np.inf:
            rule = Rule(np.asarray, f_test.log_probability, f_test.log_minimum, outer_edge=False)
            values = values | {subspace.gamma: threshold}
        super().__init__(Stated(*f_test.models(), values), rule)

    def _known_event(self, k: int) -> Side:
        key = np.array(k)
        return Side(self.candidates.one(key), key, self.select, self.rule, k, self.candidates.truth)

    def formulas(self, label: Label, interpretation: str) -> RegionFormulas:
        return f_test.Studentised(**vars(super().formulas(label, interpretation)))


@dataclass(frozen=True)
class Test:
    """`size` observations, and a threshold on F with (dfn, dfd) degrees of freedom."""

    size: int
    dfn: int
    dfd: int
    threshold: float

    def on(self, H: Array, G: Array, inner: Array, outer: Array, sigma: float = 1) -> FTest:
        """`inner` and `outer` are orthonormal bases of H and G."""
        inside = outer @ outer.T
        values = {subspace.H: H, f_test.G: G, subspace.sigma: sigma, f_test.n: self.size}
        values |= {f_test.P: inside - inner @ inner.T, f_test.Q: np.eye(len(G), dtype=int) - inside}
        return FTest(self.threshold, values | {subspace.r: self.dfn, f_test.nu: self.dfd})

    @cached_property
    def slope(self) -> float:
        """Candidate 1 is selected where the numerator's root is this many times the RSS's."""
        return float(np.sqrt(float(self.threshold) * self.dfn / self.dfd))


@lru_cache(maxsize=256)
def reduced(size: int, test: Test) -> FTest:
    """In four coordinates, or in the two that hold the data's own direction and their residual."""
    H, G = np.eye(size)[:, : size // 4], np.eye(size)[:, :-1]
    return test.on(H, G, H, G)
