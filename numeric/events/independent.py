"""Thresholding. Each coordinate is Section VII with N = 1 and no columns, and they are independent.

Inside, σ = 1 and δ = φ/σ. The normalized interpretation does not factorise; see `Coupled`.
"""

from collections.abc import Callable, Iterator
from decimal import Decimal
from fractions import Fraction
from functools import lru_cache
from numbers import Rational

import numpy as np

from postselect.numeric.arrays import MAX_DIGITS, Array, exp, is_exact, to_mpmath, working_digits
from postselect.numeric.candidates.stated import Stated
from postselect.numeric.events import quadric
from postselect.numeric.events import shrinkage as shrink
from postselect.numeric.events.coupled import Coupled, Goal
from postselect.numeric.events.known import FAR_TAIL, FORMULA
from postselect.numeric.events.rules import RuleSelector
from postselect.numeric.inference.pieces import Pieces, complement, rounded, within
from postselect.numeric.inference.targets import Chosen, Targets, blocks, directions
from postselect.numeric.noise import Noise
from postselect.numeric.quantities import Lift, Quantity, check_dense
from postselect.numeric.routes import CLOSED_FORM, Effort, Route
from postselect.numeric.selection.bounds import UNDERFLOW, resolved_parts
from postselect.numeric.selection.derivation import Derivation
from postselect.numeric.selection.fits import PARTS, region_parts
from postselect.numeric.selection.keys import ByLabel, Label, Masks, equal
from postselect.numeric.selection.results import (
    Bound,
    Estimate,
    RegionBound,
    SupportProbabilities,
    Total,
)
from postselect.numeric.selection.solver import Solver
from postselect.numeric.selection.truth import Truth
from postselect.numeric.table import Table
from postselect.symbolic.errors import ConvergenceError, DerivationError, LimitError
from postselect.symbolic.selection import subspace, thresholding
from postselect.symbolic.selection.rules import Rule, always

BELOW, ABOVE = 39.0, 14.0
"""A mean this far below the threshold is never kept, and this far above is left as it is."""
MAX_THRESHOLD_IN_BULK = 30
"""Just past a high threshold, each PSML estimate needs mpmath."""


Threshold = float | Fraction


def kept_parts(
    gamma: Threshold,
    delta: Array,
    interpretation: str,
    dps: int | None,
    solve: Callable = region_parts,
) -> Array:
    """(4, n): ϑ, A, B and the MCRB of kept coordinates, one at a time."""
    line = quadric.reduced(1, 1, gamma)
    truth = Truth(line.candidates.truth, delta[:, None], line.select, Effort(dps))
    parts, _, errors = solve(line, line.known[1], truth, interpretation)
    if np.isnan(errors).any():
        raise ConvergenceError("a kept coordinate's pseudo-true value was not reached")
    return np.array([parts[name].value.ravel() for name in PARTS])


def kept_share(
    gamma: Threshold, goal: Goal, interpretation: str, delta: Array, dps: int | None
) -> Array:
    """What being kept adds to the mean square (or the bound) and to the bias, for each δ ≥ 0."""
    shares = np.zeros((2, len(delta)), dtype=delta.dtype)
    log_p = quadric.reduced(1, 1, gamma).known[1].p.value(delta[:, None])
    seen = log_p > UNDERFLOW - 2.31 * (dps or 0)
    if not seen.any():
        return shares
    delta, log_p = delta[seen], log_p[seen]
    # MSL attains the naive bound, and the others' risks are found as changes to it.
    centre, *_, spread = kept_parts(
        gamma, delta, interpretation if goal is Goal.BOUND else "naive", dps
    )
    terms = np.array([spread + (centre - delta) ** 2, centre - delta])
    if goal is not Goal.BOUND and interpretation != "naive":
        own = quadric.shrinkage(1, gamma, interpretation)
        moments, axis = shrink.shrinkage_moments(own, 1, delta**2, log_p), np.eye(3)[1]
        for i, at in enumerate(delta):
            law = centre[i] * axis, np.diag([1, spread[i], 1]), moments[..., i]
            square, bias = shrink.shrinkage_effect(at * axis, *law, goal is Goal.BIASED_BOUND)
            terms[:, i] += square[1, 1], bias[1]
    shares[:, seen] = terms * exp(log_p)
    return shares


@lru_cache(maxsize=64)
def _tabulated(gamma: Threshold, goal: Goal, interpretation: str) -> Callable[[Array], Array]:
    threshold, scale = float(gamma) ** 0.5, 1 + float(gamma)
    low, high = max(threshold - BELOW, 0), threshold + ABOVE

    def packed(delta: Array) -> Array:
        """Both shares ride in one table, as the parts of a complex number."""
        return np.dot([1, 1j], kept_share(gamma, goal, interpretation, delta, None)) / scale

    table = Table(packed, low, high, int(32 * (high - low)), shrink.TOLERANCE)

    def shares(delta: Array) -> Array:
        values = table(delta.clip(low, high)) * scale
        return np.array([values.real, values.imag])

    return shares


class Independent(Solver):
    """`always` is a mask to keep whatever the data; the threshold is then zero."""

    keys: Masks
    noise: Noise

    def __init__(self, noise: Noise, threshold: Threshold, always: Array | None = None) -> None:
        self.size = self.dimension = noise.size
        self.noise, self.threshold, self.keys = noise, threshold, Masks(noise.size)
        self.always = np.ones(self.size, dtype=bool) if always is None and not threshold else always
        self.gamma, self.is_fixed = _square(threshold), self.always is not None
        self.reads_noise = not self.is_fixed

    @property
    def line(self) -> RuleSelector:
        """One coordinate's selector."""
        return quadric.reduced(1, 1, self.gamma)

    def _sigma(self, like: Array) -> float:
        return to_mpmath(self.noise.exact_sigma).item() if is_exact(like) else self.noise.sigma

    def _own(self, interpretation: str) -> tuple[str, bool]:
        """The interpretation of each coordinate, and whether Z then couples them."""
        couples = interpretation == "normalized" and self.size > 1 and not self.is_fixed
        return "naive" if couples or self.is_fixed else interpretation, couples

    def _limit_psml(self, interpretation: str) -> None:
        if interpretation == "selective" and self.threshold > MAX_THRESHOLD_IN_BULK:
            raise LimitError(
                f"PSML's risk, and over {quadric.TABULATE_FROM:,} estimates near the threshold, "
                f"are limited to threshold ≤ {MAX_THRESHOLD_IN_BULK}"
            )

    def check_phi(self, phi: Array) -> None:
        self.noise.check_scale(phi, "phi")

    def select(self, x: Array) -> Array:
        if self.always is not None:
            return np.tile(self.always, (len(x), 1))
        threshold = to_mpmath(self.threshold).item() if is_exact(x) else float(self.threshold)
        return np.abs(x) > threshold * self._sigma(x)

    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        return rng.normal(scale=self.noise.sigma, size=(count, self.size)) + phi

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        selected, sigma, route = self.select(x), self._sigma(x), CLOSED_FORM
        phi, (own, couples) = np.where(selected, x, 0 * sigma), self._own(interpretation)
        if (couples or own != "naive") and selected.any():
            with np.errstate(over="ignore"):
                t = np.abs(x[selected]) / sigma
            if not is_exact(x):  # Rounding may have put t below the threshold, or at infinity.
                t = t.clip(float(self.gamma) ** 0.5, float(self.threshold) + 2 * ABOVE)
            if couples:
                d = Coupled(self.line, self.size).solve(selected, t, effort.dps).shift / t
            else:
                near = int(np.sum(t < float(self.threshold) + shrink.MARGIN))
                if tabulate := near >= quadric.TABULATE_FROM or effort.rough:
                    self._limit_psml(own)
                d = quadric.shrinkage(1, self.gamma, own)(t, effort.dps, tabulate)
            phi[selected] *= 1 - d
            route = Route("Newton's method, coordinate by coordinate", shrink.TOLERANCE)
        return Estimate(
            selected=selected,
            phi=phi,
            theta=self.keys.lookup(lambda mask: phi[equal(selected, mask)][:, mask]),
            converged=np.ones(len(x), dtype=bool),
            route=route.to_digits(effort.dps),
        )

    def log_p(self, delta: Array) -> Array:
        """(2, n): the log probabilities of dropping and of keeping each coordinate."""
        if self.always is not None:
            logs = np.where([~self.always, self.always], 0, -np.inf)
            return to_mpmath(logs) if is_exact(delta) else logs
        return np.array([event.p.value(delta[:, None]) for event in self.line.known])

    def probabilities(self, phi: Array, effort: Effort) -> SupportProbabilities:
        return self._probabilities(self.log_p(phi / self._sigma(phi)), effort.dps)

    def _probabilities(self, log_p: Array, dps: int | None) -> SupportProbabilities:
        def log(mask: Label) -> float:
            return np.where(mask, log_p[1], log_p[0]).sum()

        return SupportProbabilities(
            value=self.keys.lookup(lambda mask: exp(log(mask)), dps),
            log=self.keys.lookup(log, dps),
            inclusion=exp(log_p[1]),
            route=FORMULA.to_digits(dps),
        )

    def _moments(
        self, goal: Goal, delta: Array, log_p: Array, interpretation: str, dps: int | None
    ) -> tuple[Array, Route]:
        """(2, n): the diagonal of the MSE or of the bound, and the bias."""
        distinct, which = np.unique(np.abs(delta), return_inverse=True)
        route = FORMULA if goal is Goal.BOUND or interpretation == "naive" else quadric.QUADRATURE
        route = route.plus(route.error * float(self.gamma))
        if len(distinct) >= quadric.TABULATE_FROM and dps is None:
            shares = _tabulated(self.gamma, goal, interpretation)(np.abs(delta))
            route = route.plus(shrink.TOLERANCE * (1 + float(self.gamma)))
        else:
            shares = kept_share(self.gamma, goal, interpretation, distinct, dps)[:, which]
        if self.always is not None:
            shares = shares * self.always
        dropped = exp(log_p[0]) * delta
        return np.array([shares[0] + dropped * delta, shares[1] * np.sign(delta) - dropped]), route

    def _total(
        self, goal: Goal, phi: Array, log_p: Array, interpretation: str, effort: Effort
    ) -> Total:
        sigma, dps = self._sigma(phi), effort.dps
        delta, (own, couples) = phi / sigma, self._own(interpretation)
        coupled = Coupled(self.line, self.size)
        couples = couples and coupled.matters(goal, log_p, dps)
        if goal is not Goal.BOUND:
            self._limit_psml(own)
        moments, route = self._moments(goal, delta, log_p, own, dps)
        if couples:
            naive = _independent(moments), moments[1]
            return coupled.total(goal, delta, log_p, naive, sigma, effort)
        return Total(
            parts={"matrix": Quantity(moments), "bias": Quantity(moments[1] * sigma)},
            lift=Lift(
                matrix=lambda core: _independent(core) * sigma**2,
                trace=lambda core: core[0].sum() * sigma**2,
            ),
            route=route.to_digits(dps),
            dps=dps,
        )

    def _region(
        self, mask: Array, delta: Array, log_p: Array, interpretation: str, dps: int | None
    ) -> RegionBound:
        if np.where(mask, log_p[1], log_p[0]).sum() == -np.inf:
            raise DerivationError("this support is never selected, so it has no bound")
        sigma, (own, couples) = self._sigma(delta), self._own(interpretation)
        delta, log_p = delta[mask], log_p[1, mask]
        parts, far = np.empty((4, len(delta)), dtype=delta.dtype), log_p < FAR_TAIL
        if not far.all():
            parts[:, ~far] = kept_parts(self.gamma, delta[~far], own, dps)
        for at in np.unique(delta[far]):
            parts[:, delta == at] = kept_parts(self.gamma, np.array([at]), own, dps, resolved_parts)
        # Each matrix is held as its diagonal part d and two vectors: diag(d) + u vᵀ + v uᵀ.
        cores = [parts[0], *(np.array([part, 0 * part, 0 * part]) for part in parts[1:])]
        if couples and mask.any():
            coupled = Coupled(self.line, self.size)
            cores[0], cores[1], cores[3] = coupled.parts(mask[None], parts, dps)
        scales = (sigma, sigma**-2, sigma**-2, sigma**2)
        lift = Lift(matrix=_dense, trace=lambda core: np.sum(core[0] + 2 * core[1] * core[2]))
        return RegionBound(
            parts={
                name: Quantity(core * scale if core.ndim == 1 else core * [[scale], [scale], [1]])
                for name, core, scale in zip(PARTS, cores, scales, strict=True)
            },
            lift=lift,
            information_lift=lift,
            route=FORMULA.plus(FORMULA.error * float(self.gamma)).to_digits(dps),
            dps=dps,
        )

    def bound(self, phi: Array, interpretation: str, effort: Effort) -> Bound:
        delta, dps = phi / self._sigma(phi), effort.dps
        log_p = self.log_p(delta)
        return Bound(
            **self._total(Goal.BOUND, phi, log_p, interpretation, effort).as_total(),
            interpretation=interpretation,
            probabilities=self._probabilities(log_p, dps),
            models=self.keys.lookup(
                lambda mask: self._region(np.asarray(mask), delta, log_p, interpretation, dps), dps
            ),
        )

    def risk(self, phi: Array, interpretation: str, as_bound: bool, effort: Effort) -> Total:
        goal = Goal.BIASED_BOUND if as_bound else Goal.RISK
        return self._total(goal, phi, self.log_p(phi / self.noise.sigma), interpretation, effort)

    def chosen(self, key: Array) -> Chosen:
        return Chosen("phi", np.flatnonzero(key), of_data=True)

    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Pieces]]:
        """The same coordinates exceed the cut in size, with either sign."""
        sigma = self.noise.sigma
        cut = float(self.threshold) * sigma
        if contrasts is None:
            rows, value = np.nonzero(keys)[0], x[keys][:, None]
            gap = Pieces((-cut - value) / sigma, (cut - value) / sigma)
            yield Targets(rows, value, np.array(sigma)), complement(gap)
            return
        sd, steps = directions(contrasts, self.noise.spread)
        for rows in blocks(np.arange(len(x)), steps.size):
            kept, own = keys[rows, None], x[rows, None]
            with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
                ends = np.where(kept, rounded(np.array([-cut - own, cut - own]), cut) / steps, 0)
            small = own.clip(-cut, cut)
            rest = within(small, steps * ~kept * bool(cut), cut, np.abs(small))
            pieces = complement(Pieces(ends.min(axis=0), ends.max(axis=0)), complement(rest))
            yield Targets(rows, x[rows] @ contrasts.T, sd), pieces

    def derive(self, interpretation: str) -> ByLabel[Derivation]:
        def build(mask: Label) -> Derivation:
            if self.always is not None and not np.array_equal(mask, self.always):
                raise DerivationError("this support is never selected, so it has no formulas")
            stated = thresholding.support_formulas(interpretation, self.is_fixed)
            return Derivation(stated, lambda exact: self._on(np.asarray(mask)), 1, self.noise)

        return self.keys.lookup(build)

    def _on(self, mask: Array) -> RuleSelector:
        """Two candidates, for the values of the formulas: the other supports, and this one."""
        check_dense(self.size)
        (candidate, _), truth = subspace.models()
        values = {subspace.H: np.eye(self.size)[:, mask], thresholding.mask: mask * 1.0}
        values |= {subspace.sigma: self.noise.exact_sigma, subspace.gamma: self.gamma}
        rule = Rule(np.asarray, thresholding.log_probability, thresholding.log_minimum)
        return RuleSelector(
            Stated([candidate] * 2, truth, values), always(1) if self.is_fixed else rule
        )

    def fixed(self, label: Label) -> "Independent":
        return Independent(self.noise, 0, np.asarray(label))

    def true_label(self, phi: Array) -> Array:
        return phi != 0


def _independent(moments: Array) -> Array:
    """E[e eᵀ] for independent entries, from their mean squares and means."""
    check_dense(moments.shape[1])
    matrix = np.outer(moments[1], moments[1])
    np.fill_diagonal(matrix, moments[0])
    return matrix


def _dense(core: Array) -> Array:
    check_dense(core.shape[1])
    half = np.outer(core[1], core[2])
    return np.diag(core[0]) + half + half.T


def _square(number: Threshold) -> Threshold:
    """Without rounding, so that `dps` starts from the threshold's own digits."""
    if isinstance(number, Rational | float | Decimal):
        return Fraction(number) ** 2
    with working_digits(MAX_DIGITS):  # Enough for any dps, if it is π or √2.
        return to_mpmath(number).item() ** 2
