"""Thresholding. Each coordinate is Section VII with N = 1 and no columns, and they are independent.

Inside, each real part has unit noise, and δ is the length of a mean; its phase, or sign, comes back
at the end. The normalized interpretation does not factorise; see `Coupled`.
"""

from collections.abc import Iterator
from decimal import Decimal
from fractions import Fraction
from functools import partial
from numbers import Rational

import mpmath
import numpy as np

from postselect.numeric.arrays import (
    MAX_DIGITS,
    Array,
    exp,
    is_exact,
    join_parts,
    stack_parts,
    to_mpmath,
    working_digits,
)
from postselect.numeric.candidates.stated import Stated
from postselect.numeric.events import moduli, quadric
from postselect.numeric.events import shrinkage as shrink
from postselect.numeric.events.coupled import Coupled, Goal
from postselect.numeric.events.kept import ABOVE, Threshold, kept_parts, kept_share, tabulated
from postselect.numeric.events.known import FAR_TAIL, FORMULA
from postselect.numeric.events.rules import RuleSelector
from postselect.numeric.inference.pieces import Pieces, complement, quadratic, rounded, within
from postselect.numeric.inference.targets import Chosen, Targets, blocks, directions, in_parts
from postselect.numeric.noise import Noise
from postselect.numeric.quantities import Lift, Quantity, check_dense
from postselect.numeric.routes import CLOSED_FORM, Effort, Route
from postselect.numeric.selection.bounds import resolved_parts
from postselect.numeric.selection.derivation import Derivation
from postselect.numeric.selection.fits import PARTS
from postselect.numeric.selection.keys import ByLabel, Label, Masks, equal
from postselect.numeric.selection.results import (
    Bound,
    Estimate,
    RegionBound,
    SupportProbabilities,
    Total,
)
from postselect.numeric.selection.solver import Solver
from postselect.symbolic.errors import DerivationError, LimitError
from postselect.symbolic.selection import randomised, subspace, thresholding
from postselect.symbolic.selection.rules import Rule, always

MAX_THRESHOLD_IN_BULK = 30
"""Just past a high threshold, each PSML estimate needs mpmath."""


class Independent(Solver):
    """`always` is a mask to keep whatever the data; the threshold is then zero.

    `parts` is 2 for complex data.
    """

    keys: Masks
    noise: Noise

    def __init__(
        self,
        noise: Noise,
        threshold: Threshold,
        always: Array | None = None,
        parts: int = 1,
        scale: float = 0.0,
    ) -> None:
        self.size = self.dimension = noise.size
        self.noise, self.threshold, self.keys = noise, threshold, Masks(noise.size)
        self.always = np.ones(self.size, dtype=bool) if always is None and not threshold else always
        self.gamma, self.is_fixed = _square(threshold, parts), self.always is not None
        self.reads_noise, self.parts = not self.is_fixed, parts
        self.complex_data = self.complex_phi = parts > 1
        self.cut = shrink.Cut(self.gamma, scale)

    def _sigma(self, like: Array) -> float:
        return to_mpmath(self.noise.exact_sigma).item() if is_exact(like) else self.noise.sigma

    def _unit(self, like: Array) -> float:
        """The standard deviation of one real part."""
        return self._sigma(like) / (mpmath.sqrt if is_exact(like) else np.sqrt)(self.parts)

    def _lengths(self, phi: Array) -> Array:
        return np.abs(phi) / self._unit(phi)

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
        self.noise.check_scale(np.abs(phi), "phi")

    def select(self, x: Array) -> Array:
        if self.always is not None:
            return np.tile(self.always, (len(x), 1))
        threshold = to_mpmath(self.threshold).item() if is_exact(x) else float(self.threshold)
        return np.abs(x) > threshold * self._sigma(x)

    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        noise = rng.normal(scale=self._unit(phi), size=(count, self.parts * self.size))
        return (join_parts(noise) if self.complex_data else noise) + phi

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        return self.estimate_given(x, None, interpretation, effort)

    def estimate_given(
        self, x: Array, keys: Array | None, interpretation: str, effort: Effort
    ) -> Estimate:
        selected, sigma, route = (
            self.select(x) if keys is None else keys,
            self._unit(x),
            CLOSED_FORM,
        )
        (first, last), x = self.cut.ends, x + 0j if self.complex_data else x
        phi, (own, couples) = np.where(selected, x, 0 * sigma), self._own(interpretation)
        if (couples or own != "naive") and selected.any():
            with np.errstate(over="ignore"):
                t = np.abs(x[selected]) / sigma
            if not is_exact(x):  # Rounding may have put t below the threshold, or at infinity.
                t = t.clip(first, last + ABOVE * self.cut.spread)
            if couples:
                d = (
                    Coupled(self.cut, self.size, self.parts).solve(selected, t, effort.dps).shift
                    / t
                )
            else:
                near = int(np.sum(t < last))
                if tabulate := near >= quadric.TABULATE_FROM or effort.rough:
                    self._limit_psml(own)
                d = quadric.shrinkage(self.parts, self.cut, own)(t, effort.dps, tabulate)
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
        return np.array(
            [
                event.p.value(delta[:, None])
                for event in quadric.reduced(1, self.parts, self.cut).known
            ]
        )

    def probabilities(self, phi: Array, effort: Effort) -> SupportProbabilities:
        return self._probabilities(self.log_p(self._lengths(phi)), effort.dps)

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
        distinct, which = np.unique(delta, return_inverse=True)
        route = FORMULA if goal is Goal.BOUND or interpretation == "naive" else quadric.QUADRATURE
        route = route.plus(route.error * float(self.gamma))
        if len(distinct) >= quadric.TABULATE_FROM and dps is None:
            shares = tabulated(self.cut, self.parts, goal, interpretation)(delta)
            route = route.plus(shrink.TOLERANCE * (1 + float(self.gamma)))
        else:
            shares = kept_share(self.cut, self.parts, goal, interpretation, distinct, dps)[:, which]
        if self.always is not None:
            shares = shares * self.always
        dropped = exp(log_p[0]) * delta
        return np.array([shares[0] + dropped * delta, shares[1] * (delta > 0) - dropped]), route

    def _total(
        self, goal: Goal, phi: Array, log_p: Array, interpretation: str, effort: Effort
    ) -> Total:
        sigma, dps = self._unit(phi), effort.dps
        delta, (own, couples) = self._lengths(phi), self._own(interpretation)
        turn = sigma * _phases(phi)

        def turned(matrix: Array) -> Array:
            return turn[:, None] * matrix * turn.conj()

        coupled = Coupled(self.cut, self.size, self.parts)
        couples = couples and coupled.matters(goal, log_p, dps)
        if goal is not Goal.BOUND:
            self._limit_psml(own)
        moments, route = self._moments(goal, delta, log_p, own, dps)
        if couples:
            naive = _independent(moments), moments[1]
            lift = Lift(turn.__mul__, turned, lambda matrix: np.trace(matrix) * sigma**2)
            return coupled.total(goal, delta, log_p, naive, lift, effort)
        return Total(
            parts={"matrix": Quantity(moments), "bias": Quantity(moments[1] * turn)},
            lift=Lift(
                matrix=lambda core: turned(_independent(core)),
                trace=lambda core: core[0].sum() * sigma**2,
            ),
            route=route.to_digits(dps),
            dps=dps,
        )

    def _kept(self, delta: Array, log_p: Array, interpretation: str, dps: int | None) -> Array:
        """`kept_parts`, with more digits in the far tail."""
        solve = partial(kept_parts, self.cut, self.parts)
        found, far = np.empty((4, len(delta)), dtype=delta.dtype), log_p < FAR_TAIL
        if not far.all():
            found[:, ~far] = solve(delta[~far], interpretation, dps)
        for at in np.unique(delta[far]):
            found[:, delta == at] = solve(np.array([at]), interpretation, dps, resolved_parts)
        return found

    def _region(
        self, mask: Array, phi: Array, log_p: Array, interpretation: str, dps: int | None
    ) -> RegionBound:
        if np.where(mask, log_p[1], log_p[0]).sum() == -np.inf:
            raise DerivationError("this support is never selected, so it has no bound")
        sigma, (own, couples) = self._unit(phi), self._own(interpretation)
        delta, log_p, phases = self._lengths(phi[mask]), log_p[1, mask], _phases(phi[mask])
        parts = self._kept(delta, log_p, own, dps)
        # Each matrix is held as its diagonal part d and two vectors: diag(d) + u vᵀ + v uᵀ.
        cores = [parts[0], *(np.array([part, 0 * part, 0 * part]) for part in parts[1:])]
        if couples and mask.any():
            coupled = Coupled(self.cut, self.size, self.parts)
            cores[0], cores[1], cores[3] = coupled.parts(mask[None], parts, dps)
        across = np.zeros((3, len(delta)), dtype=delta.dtype)
        if self.complex_data:
            mu = (parts if own == "naive" else self._kept(delta, log_p, "naive", dps))[0]
            across = moduli.across(delta, mu, cores[0], cores[1][0], parts[2])
        found = [cores[0] * sigma * phases]
        for (d, u, v), rest, power in zip(cores[1:], across, (-2, -2, 2), strict=True):
            found.append(np.array([d * sigma**power, u * sigma**power, v, rest * sigma**power]))
        lift = Lift(
            matrix=partial(_dense, phases, self.complex_data),
            trace=lambda core: np.sum(core[0] + 2 * core[1] * core[2] + core[3]),
        )
        return RegionBound(
            parts=dict(zip(PARTS, map(Quantity, found), strict=True)),
            lift=lift,
            information_lift=lift,
            route=FORMULA.plus(FORMULA.error * float(self.gamma)).to_digits(dps),
            dps=dps,
        )

    def bound(self, phi: Array, interpretation: str, effort: Effort) -> Bound:
        log_p, dps = self.log_p(self._lengths(phi)), effort.dps
        return Bound(
            **self._total(Goal.BOUND, phi, log_p, interpretation, effort).as_total(),
            interpretation=interpretation,
            probabilities=self._probabilities(log_p, dps),
            models=self.keys.lookup(
                lambda mask: self._region(np.asarray(mask), phi, log_p, interpretation, dps), dps
            ),
        )

    def risk(self, phi: Array, interpretation: str, as_bound: bool, effort: Effort) -> Total:
        goal = Goal.BIASED_BOUND if as_bound else Goal.RISK
        return self._total(goal, phi, self.log_p(self._lengths(phi)), interpretation, effort)

    def chosen(self, key: Array) -> Chosen:
        return Chosen("phi", np.flatnonzero(key), of_data=True)

    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Pieces]]:
        """The same coordinates exceed the cut in size, with either sign."""
        if self.complex_data:
            yield from self._complex_targets(x, keys, contrasts)
            return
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

    def _complex_targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Pieces]]:
        """Real parts and then imaginary ones, along lines that cross circles."""
        unit = self._unit(x)

        def along(z: Array, kept: Array, steps: Array) -> Pieces:
            power, sign = np.abs(z) ** 2, np.where(kept, 1, -1) * (not self.is_fixed)
            slack, rate = power - float(self.gamma), 2 * (z * steps.conj()).real
            return quadratic(sign * slack, sign * rate, sign * np.abs(steps) ** 2, power)

        if contrasts is None:
            rows, value = np.nonzero(keys)[0], x[keys][:, None]
            for step, part in ((1, value.real), (1j, value.imag)):
                pieces = along(value[..., None] / unit, np.array(True), np.array(step))
                yield Targets(rows, part, np.array(unit)), pieces
            return
        contrasts = in_parts(contrasts)
        sd, steps = directions(contrasts, lambda rows: unit**2 * rows)
        for rows in blocks(np.arange(len(x)), steps.size):
            pieces = along(x[rows, None] / unit, keys[rows, None], join_parts(steps) / unit)
            yield Targets(rows, stack_parts(x[rows]) @ contrasts.T, sd), pieces

    def derive(self, interpretation: str) -> ByLabel[Derivation]:
        def build(mask: Label) -> Derivation:
            if self.always is not None and not np.array_equal(mask, self.always):
                raise DerivationError("this support is never selected, so it has no formulas")
            stated = thresholding.support_formulas(
                interpretation, self.is_fixed, self.parts, bool(self.cut.scale)
            )
            return Derivation(
                stated, lambda exact: self._on(np.asarray(mask), exact), 1, self.noise
            )

        return self.keys.lookup(build)

    def _on(self, mask: Array, exact: bool) -> RuleSelector:
        """Two candidates, for the values of the formulas: the other supports, and this one."""
        mask, sigma = np.tile(mask, self.parts), self._unit(to_mpmath([]) if exact else mask)
        check_dense(len(mask))
        (candidate, _), truth = subspace.models()
        values = {subspace.H: np.eye(len(mask))[:, mask], thresholding.mask: mask * 1.0}
        values |= {
            subspace.sigma: sigma,
            subspace.gamma: self.gamma,
            randomised.scale: self.cut.scale,
        }
        rule = Rule(
            np.asarray,
            partial(thresholding.log_probability, parts=self.parts),
            partial(thresholding.log_minimum, parts=self.parts),
        )
        rule = randomised.softened(rule) if self.cut.scale else rule
        return RuleSelector(
            Stated([candidate] * 2, truth, values), always(1) if self.is_fixed else rule
        )

    def softened(self, scale: float) -> "Independent":
        return Independent(self.noise, self.threshold, self.always, self.parts, scale)

    def fixed(self, label: Label) -> "Independent":
        return Independent(self.noise, 0, np.asarray(label), self.parts)

    def true_label(self, phi: Array) -> Array:
        return phi != 0


def _independent(moments: Array) -> Array:
    """E[e eᵀ] for independent entries, from their mean squares and means."""
    check_dense(moments.shape[1])
    matrix = np.outer(moments[1], moments[1])
    np.fill_diagonal(matrix, moments[0])
    return matrix


def _phases(phi: Array) -> Array:
    """Or signs. Zero is taken to be positive."""
    safe = np.where(phi == 0, 1 + 0 * phi, phi)
    return safe / np.abs(safe)


def _dense(phases: Array, is_complex: bool, core: Array) -> Array:
    """The last row of `core` is the diagonal across the means. Real parts come first."""
    check_dense((1 + is_complex) * len(phases))
    half = np.outer(core[1], core[2])
    along = np.diag(core[0]) + half + half.T
    if not is_complex:
        return along * np.outer(phases, phases)
    pairs = (along, stack_parts(phases)), (np.diag(core[3]), stack_parts(1j * phases))
    radial, across = (np.tile(matrix, (2, 2)) * np.outer(turn, turn) for matrix, turn in pairs)
    return radial + across


def _square(number: Threshold, times: int) -> Threshold:
    """Without rounding, so that `dps` starts from the threshold's own digits."""
    if isinstance(number, Rational | float | Decimal):
        return times * Fraction(number) ** 2
    with working_digits(MAX_DIGITS):  # Enough for any dps, if it is π or √2.
        return times * to_mpmath(number).item() ** 2
