"""Thresholding. Each coordinate is Section VII with N = 1 and no columns, and they are independent.

Inside, σ = 1 and δ = φ/σ. The normalized interpretation does not factorise; see `Coupled`.
"""

from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction
from functools import cached_property, lru_cache
from numbers import Rational
from typing import Any

import numpy as np

from postselect.numeric.arrays import MAX_DIGITS, Array, exp, is_exact, to_mpmath, working_digits
from postselect.numeric.quantities import Lift, Quantity, check_dense
from postselect.numeric.selection import bounds
from postselect.numeric.selection.bounds import PARTS
from postselect.numeric.selection.results import BiasedBound, Bound, Estimate, RegionBound, Risk
from postselect.numeric.selection.solver import Effort, Solver, exact_accuracy
from postselect.numeric.selection.spine import Spine
from postselect.numeric.structures import product_formulas, radial
from postselect.numeric.structures.product_coupled import Coupled
from postselect.numeric.structures.shrinkage import MARGIN, Table
from postselect.numeric.structures.supports import ByMask, SupportProbabilities, as_mask
from postselect.symbolic.errors import DerivationError, InputError
from postselect.symbolic.selection.interpretations import INTERPRETATIONS

BELOW, ABOVE = 39.0, 14.0
"""A mean this far below the threshold is never kept, and this far above is left as it is."""
MAX_THRESHOLD_IN_BULK = 30
"""Just past a high threshold, each PSML estimate needs mpmath."""


def kept_parts(gamma: Any, delta: Array, interpretation: str, dps: int | None) -> list[Array]:
    """ϑ, A, B and the MCRB of kept coordinates, one at a time."""
    line = radial.reduced_spine(1, 1, gamma)
    law = bounds.exact_law(line, 1, delta[:, None])
    found = bounds.region_parts(line, 1, [law], interpretation, Effort(dps))
    return [found[name].value.ravel() for name in PARTS]


def kept_share(gamma: Any, kind: type, interpretation: str, delta: Array, dps: int | None) -> Array:
    """What being kept adds to the mean square (or the bound) and to the bias, for each δ ≥ 0."""
    line, shares = radial.reduced_spine(1, 1, gamma), np.zeros((2, len(delta)), dtype=delta.dtype)
    log_p = line.true_log_p[1].value(delta[:, None])
    seen = log_p > bounds.UNDERFLOW - 2.31 * (dps or 0)
    if not seen.any():
        return shares
    delta, log_p = delta[seen], log_p[seen]
    # MSL attains the naive bound, and the others' risks are found as changes to it.
    centre, *_, spread = kept_parts(gamma, delta, interpretation if kind is Bound else "naive", dps)
    terms = np.array([spread + (centre - delta) ** 2, centre - delta])
    if kind is not Bound and interpretation != "naive":
        shrink = radial.shrinkage(1, gamma, interpretation)
        moments, axis = radial.shrinkage_moments(shrink, 1, delta**2, log_p), np.eye(3)[1]
        for i, at in enumerate(delta):
            law = centre[i] * axis, np.diag([1, spread[i], 1]), moments[..., i]
            square, bias = radial.shrinkage_effect(at * axis, *law, kind is BiasedBound)
            terms[:, i] += square[1, 1], bias[1]
    shares[:, seen] = terms * exp(log_p)
    return shares


@lru_cache(maxsize=64)
def _tabulated(gamma: Any, kind: type, interpretation: str) -> Callable[[Array], Array]:
    threshold, scale = float(gamma) ** 0.5, 1 + float(gamma)
    low, high = max(threshold - BELOW, 0), threshold + ABOVE

    def packed(delta: Array) -> Array:
        """Both shares ride in one table, as the parts of a complex number."""
        return np.dot([1, 1j], kept_share(gamma, kind, interpretation, delta, None)) / scale

    table = Table(packed, low, high, int(32 * (high - low)), depth=2)

    def shares(delta: Array) -> Array:
        values = table(delta.clip(low, high)) * scale
        return np.array([values.real, values.imag])

    return shares


class Product(Solver):
    """`always` is a mask to keep whatever the data; the threshold is then zero."""

    def __init__(self, size: int, threshold: Any, sigma: Any, always: Array | None = None) -> None:
        self.size = self.dimension = size
        self.threshold, self.sigma = threshold, sigma
        self.always = np.ones(size, dtype=bool) if always is None and not threshold else always
        self.gamma = _square(threshold)

    @property
    def line(self) -> Spine:
        """One coordinate's spine. It is shared and not held, so that the problem pickles."""
        return radial.reduced_spine(1, 1, self.gamma)

    @cached_property
    def count(self) -> int:  # type: ignore[override]
        return 1 << self.size

    def per_candidate(self, build: Callable[[Any], Any], dps: int | None = None) -> ByMask:
        return ByMask(self.size, build, dps)

    def _sigma(self, like: Array) -> Any:
        return to_mpmath(self.sigma).item() if is_exact(like) else float(self.sigma)

    def _effective(self, interpretation: str) -> str:
        return interpretation if self.always is None else "naive"

    def _couples(self, interpretation: str) -> bool:
        return self._effective(interpretation) == "normalized" and self.size > 1

    def _limit_psml(self, interpretation: str) -> None:
        if interpretation == "selective" and self.threshold > MAX_THRESHOLD_IN_BULK:
            raise InputError(
                f"PSML's risk, and over {radial.TABULATE_FROM:,} estimates near the threshold, "
                f"are limited to threshold ≤ {MAX_THRESHOLD_IN_BULK}"
            )

    def check_phi(self, phi: Array) -> None:
        if np.abs(phi).max() > radial.MAX_RHO * float(self.sigma):
            raise InputError(f"phi is more than {radial.MAX_RHO:g} sigma from zero")

    def select(self, x: Array) -> Array:
        if self.always is not None:
            return np.tile(self.always, (len(x), 1))
        threshold = to_mpmath(self.threshold).item() if is_exact(x) else float(self.threshold)
        return np.abs(x) > threshold * self._sigma(x)

    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        return rng.normal(scale=float(self.sigma), size=(count, self.size)) + phi

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        selected, sigma = self.select(x), self._sigma(x)
        phi = np.where(selected, x, 0 * sigma)
        corrected = self._effective(interpretation) != "naive"
        if corrected and selected.any():
            with np.errstate(over="ignore"):
                t = np.abs(x[selected]) / sigma
            if not is_exact(x):  # Rounding may have put t below the threshold, or at infinity.
                t = t.clip(float(self.gamma) ** 0.5, float(self.threshold) + 2 * ABOVE)
            if self._couples(interpretation):
                shrink = Coupled(self.line, self.size).solve(selected, t, effort.dps).shift / t
            else:
                near = int(np.sum(t < float(self.threshold) + MARGIN))
                tabulate = near >= radial.TABULATE_FROM or effort.rough
                if tabulate:
                    self._limit_psml(interpretation)
                shrink = radial.shrinkage(1, self.gamma, interpretation)(t, effort.dps, tabulate)
            phi[selected] *= 1 - shrink
        return Estimate(
            selected,
            phi,
            self.per_candidate(lambda mask: phi[(selected == mask).all(axis=1)][:, mask]),
            np.ones(len(x), dtype=bool),
            "Newton's method, coordinate by coordinate" if corrected else "closed form",
            exact_accuracy(effort.dps),
        )

    def log_p(self, delta: Array) -> Array:
        """(2, n): the log probabilities of dropping and of keeping each coordinate."""
        if self.always is not None:
            logs = np.where([~self.always, self.always], 0, -np.inf)
            return to_mpmath(logs) if is_exact(delta) else logs
        return np.array([p.value(delta[:, None]) for p in self.line.true_log_p])

    def probabilities(self, phi: Array, effort: Effort) -> SupportProbabilities:
        return self._probabilities(self.log_p(phi / self._sigma(phi)), effort.dps)

    def _probabilities(self, log_p: Array, dps: int | None) -> SupportProbabilities:
        log = self.per_candidate(lambda mask: np.where(mask, log_p[1], log_p[0]).sum(), dps)
        value = self.per_candidate(lambda mask: exp(log[mask]), dps)
        return SupportProbabilities(value, log, exp(log_p[1]), "closed form", exact_accuracy(dps))

    def _moments(
        self, kind: type, delta: Array, log_p: Array, interpretation: str, dps: int | None
    ) -> Array:
        """(2, n): the diagonal of the MSE or of the bound, and the bias."""
        distinct, which = np.unique(np.abs(delta), return_inverse=True)
        if len(distinct) >= radial.TABULATE_FROM and dps is None:
            shares = _tabulated(self.gamma, kind, interpretation)(np.abs(delta))
        else:
            shares = kept_share(self.gamma, kind, interpretation, distinct, dps)[:, which]
        if self.always is not None:
            shares = shares * self.always
        dropped = exp(log_p[0]) * delta
        return np.array([shares[0] + dropped * delta, shares[1] * np.sign(delta) - dropped])

    def _total(self, kind: type, phi: Array, interpretation: str, effort: Effort) -> Any:
        sigma, dps = self._sigma(phi), effort.dps
        delta, couples = phi / sigma, self._couples(interpretation)
        log_p, own = self.log_p(delta), "naive" if couples else self._effective(interpretation)
        coupled = Coupled(self.line, self.size)
        couples = couples and coupled.matters(kind, log_p, dps)
        if kind is not Bound:
            self._limit_psml(own)
        moments = self._moments(kind, delta, log_p, own, dps)
        fields: dict[str, Any] = {"estimator": INTERPRETATIONS[interpretation]}
        if kind is Bound:
            fields = {
                "interpretation": interpretation,
                "probabilities": self._probabilities(log_p, dps),
                "models": self.per_candidate(
                    lambda mask: self._region(mask, delta, log_p, interpretation, dps), dps
                ),
            }
        if couples:
            naive = _independent(moments), moments[1]
            return coupled.total(kind, fields, delta, log_p, naive, sigma, effort)
        closed = kind is Bound or own == "naive"
        return kind(
            parts={"matrix": Quantity(moments), "bias": Quantity(moments[1] * sigma)},
            lift=Lift(
                matrix=lambda core: _independent(core) * sigma**2,
                trace=lambda core: core[0].sum() * sigma**2,
            ),
            method="closed form" if closed else "quadrature",
            accuracy=exact_accuracy(dps) if closed else "about 1e-9, relative",
            dps=dps,
            **fields,
        )

    def _region(
        self, mask: Array, delta: Array, log_p: Array, interpretation: str, dps: int | None
    ) -> RegionBound:
        if np.where(mask, log_p[1], log_p[0]).sum() == -np.inf:
            raise DerivationError("this support is never selected, so it has no bound")
        sigma, couples = self._sigma(delta), self._couples(interpretation) and mask.any()
        own = "naive" if couples else self._effective(interpretation)
        delta, log_p = delta[mask], log_p[1, mask]
        parts, far = np.empty((4, len(delta)), dtype=delta.dtype), log_p < bounds.FAR_TAIL
        if not far.all():
            parts[:, ~far] = kept_parts(self.gamma, delta[~far], own, dps)
        for at in np.unique(delta[far]):
            same = delta == at
            found = bounds.far_tail_parts(
                self.line, 1, np.array([at]), float(log_p[same][0]), own, dps
            )
            parts[:, same] = [[found[name].value.item()] for name in PARTS]
        # Each matrix is held as its diagonal part d and two vectors: diag(d) + u vᵀ + v uᵀ.
        cores = [parts[0], *(np.array([part, 0 * part, 0 * part]) for part in parts[1:])]
        if couples:
            cores[0], cores[1], cores[3] = Coupled(self.line, self.size).parts(
                mask[None], parts, dps
            )
        scales = (sigma, sigma**-2, sigma**-2, sigma**2)
        lift = Lift(matrix=_dense, trace=lambda core: np.sum(core[0] + 2 * core[1] * core[2]))
        return RegionBound(
            parts={
                name: Quantity(core * scale if core.ndim == 1 else core * [[scale], [scale], [1]])
                for name, core, scale in zip(PARTS, cores, scales, strict=True)
            },
            lift=lift,
            information_lift=lift,
            method="closed form",
            accuracy=exact_accuracy(dps),
            dps=dps,
        )

    def bound(self, phi: Array, interpretation: str, effort: Effort) -> Bound:
        return self._total(Bound, phi, interpretation, effort)

    def risk(self, phi: Array, interpretation: str, effort: Effort) -> Risk:
        return self._total(Risk, phi, interpretation, effort)

    def biased_bound(self, phi: Array, interpretation: str, effort: Effort) -> BiasedBound:
        return self._total(BiasedBound, phi, interpretation, effort)

    def derive(self, interpretation: str) -> ByMask:
        def build(mask: Array) -> Any:
            if self.always is not None and (mask != self.always).any():
                raise DerivationError("this support is never selected, so it has no formulas")
            return product_formulas.derivation(mask, self.sigma, self.gamma, interpretation)

        return self.per_candidate(build)

    def fixed(self, k: Any) -> "Product":
        return Product(self.size, 0, self.sigma, as_mask(k, self.size))

    def true_candidate(self, phi: Array) -> Array:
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


def _square(number: Any) -> Any:
    """Without rounding, so that `dps` starts from the threshold's own digits."""
    if isinstance(number, Rational | float | Decimal):
        return Fraction(number) ** 2
    with working_digits(MAX_DIGITS):  # Enough for any dps, if it is π or √2.
        return to_mpmath(number).item() ** 2
