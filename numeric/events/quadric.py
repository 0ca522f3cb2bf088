"""Section VII at any size. The rule sees only ‖P⊥x‖, so the engine runs in three coordinates.

There σ = 1, H is the first axis and φ lies along the second. The rule keeps its r degrees of
freedom, and the third axis stands for the r − 1 directions across φ.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from postselect.numeric.arrays import Array, is_exact, to_mpmath
from postselect.numeric.candidates.designs import condition
from postselect.numeric.candidates.frames import Frame, Ray
from postselect.numeric.candidates.stated import Stated
from postselect.numeric.events import shrinkage as shrink
from postselect.numeric.events.rules import RuleSelector
from postselect.numeric.inference.pieces import PARALLEL, Pieces, quadratic
from postselect.numeric.inference.targets import (
    EXACT_REGION,
    Chosen,
    Targets,
    blocks,
    directions,
    in_parts,
)
from postselect.numeric.noise import MAX_SIGNAL, Noise
from postselect.numeric.quantities import Lift, Quantity
from postselect.numeric.routes import CLOSED_FORM, ROUNDING, Effort, Route
from postselect.numeric.sampling.clouds import Select
from postselect.numeric.selection.bounds import UNDERFLOW
from postselect.numeric.selection.derivation import Derivation, derivations
from postselect.numeric.selection.engine import Engine
from postselect.numeric.selection.keys import ByLabel, Indices, Label
from postselect.numeric.selection.results import (
    Bound,
    Estimate,
    Probabilities,
    RegionBound,
    SupportProbabilities,
    Total,
)
from postselect.numeric.selection.solver import Solver
from postselect.symbolic.errors import InputError
from postselect.symbolic.selection import randomised, subspace
from postselect.symbolic.selection.rules import Rule, always

BLOCK = 2**17
TABULATE_FROM = 2000
QUADRATURE = Route("quadrature", 1e-10)


def _selector(cut: shrink.Cut, values: dict[object, object], select: Select) -> RuleSelector:
    candidates, truth = subspace.models(subspace.C in values)
    rule = always(int(cut.gamma <= 0))
    if 0 < cut.gamma < np.inf:
        rule = Rule(select, subspace.log_probability, subspace.log_minimum, outer_edge=False)
        rule = randomised.softened(rule) if cut.scale else rule
        values = values | {subspace.gamma: cut.gamma, randomised.scale: cut.scale}
    return RuleSelector(Stated(candidates, truth, values), rule)


@lru_cache(maxsize=256)
def reduced(size: int, df: int, cut: shrink.Cut) -> RuleSelector:
    """The problem in three coordinates, or in the one along the residual. It is never drawn."""
    inside = np.eye(size)[:, : size // 3]
    values = {subspace.H: inside, subspace.P: np.eye(size) - inside @ inside.T}
    return _selector(cut, values | {subspace.sigma: 1, subspace.r: df}, np.asarray)


@lru_cache(maxsize=256)
def shrinkage(df: int, cut: shrink.Cut, interpretation: str) -> shrink.Shrinkage:
    return shrink.Shrinkage(reduced(1, df, cut), cut, interpretation)


def lifted(
    small: Bound,
    errors: Lift,
    parameters: Callable[[int], tuple[Lift, Lift]],
    rounding: float,
    dps: int | None,
) -> Bound:
    """A reduced problem's bound in the user's terms. `rounding` is what the way back loses."""

    def model(k: Label) -> RegionBound:
        own, (lift, information_lift) = small.models.at(k), parameters(int(k))
        route = own.route.plus(rounding)
        return replace(own, lift=lift, information_lift=information_lift, route=route)

    models = Indices(2).lookup(model, dps)
    return replace(small, lift=errors, models=models, route=small.route.plus(rounding))


class Radial(Solver):
    """`given` holds H and C as the user gave them, so that `dps` starts from their digits."""

    keys = Indices(2)
    noise: Noise

    def __init__(
        self,
        frame: Frame,
        noise: Noise,
        threshold: float,
        given: tuple[Array, Array | None],
        names: Sequence[str] | None,
        scale: float = 0.0,
    ) -> None:
        self.frame, self.noise, self.threshold = frame, noise, threshold
        self.given, self.names, self.cut = given, names, shrink.Cut(threshold, scale)
        self.complex_data = self.complex_phi = frame.is_complex
        self.size = self.dimension = noise.size
        self.df, self.is_fixed = frame.size - frame.columns, not 0 < threshold < np.inf
        self.reads_noise = not self.is_fixed

    @property
    def engine(self) -> Engine:
        return Engine(reduced(3, self.df, self.cut))

    @cached_property
    def rounding(self) -> float:
        return ROUNDING * condition(self.frame.R)

    def _frame(self, exact: bool) -> Frame:
        if not exact:
            return self.frame
        H, C = (None if part is None else to_mpmath(part) for part in self.given)
        assert H is not None
        sigma = to_mpmath(self.noise.exact_sigma).item()
        return Frame(H.reshape(self.size, -1), sigma, C, self.frame.is_complex)

    def _ray(self, phi: Array) -> Ray:
        ray = Ray(self._frame(is_exact(phi)), phi)
        if ray.rho > MAX_SIGNAL:
            raise InputError(f"phi is more than {MAX_SIGNAL:g} sigma from the columns of H")
        return ray

    def _blocks(self, frame: Frame, x: Array) -> Iterator[tuple[slice, Array, Array, Array]]:
        """Rows that fit in the cache, with their residuals, statistics and selections."""
        threshold = to_mpmath(self.threshold).item() if is_exact(x) else float(self.threshold)
        step = max(1, BLOCK // frame.size)
        for start in range(0, len(x), step):
            rows = slice(start, start + step)
            residual = frame.residual(x[rows])
            statistic = frame.statistic(residual)
            yield rows, residual, statistic, statistic > threshold

    def select(self, x: Array) -> Array:
        frame, selected = self._frame(is_exact(x)), np.empty(len(x), dtype=int)
        for rows, _, _, chosen in self._blocks(frame, frame.to_real(x)):
            selected[rows] = chosen
        return selected

    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        return self.frame.noise(count, rng) + phi

    def probabilities(self, phi: Array, effort: Effort) -> Probabilities | SupportProbabilities:
        return self.engine.probabilities(self._ray(phi).reduced, effort)

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        return self.estimate_given(x, None, interpretation, effort)

    def estimate_given(
        self, x: Array, keys: Array | None, interpretation: str, effort: Effort
    ) -> Estimate:
        frame, corrected = self._frame(is_exact(x)), interpretation != "naive" and not self.is_fixed
        x, tabulate = frame.to_real(x), len(x) >= TABULATE_FROM or effort.rough
        phi, selected = np.empty(x.shape, dtype=x.dtype), np.empty(len(x), dtype=int)
        for rows, residual, statistic, chosen in self._blocks(frame, x):
            chosen = chosen if keys is None else keys[rows] > 0
            selected[rows], d = chosen, (~chosen).astype(x.dtype)
            if corrected and chosen.any():
                own, free = shrinkage(self.df, self.cut, interpretation), chosen.nonzero()[0]
                d[free] = own(statistic.take(free) ** 0.5, effort.dps, tabulate)
            residual *= d[:, None]
            np.subtract(x[rows].T, residual.T, out=phi[rows].T)

        def theta(k: Label) -> Array:
            rows = phi[selected == k]
            return frame.from_real(rows if k else frame.coefficients(rows))

        route = CLOSED_FORM
        if corrected and selected.any():
            route = Route("Newton's method along the residual", shrink.TOLERANCE)
        return Estimate(
            selected=selected,
            phi=frame.from_real(phi),
            theta=self.keys.lookup(theta, effort.dps),
            converged=np.ones(len(x), dtype=bool),
            route=route.plus(self.rounding).to_digits(effort.dps),
        )

    def bound(self, phi: Array, interpretation: str, effort: Effort) -> Bound:
        ray = self._ray(phi)
        small = self.engine.bound(ray.reduced, interpretation, effort)
        return lifted(small, ray.errors(), ray.parameters, self.rounding, effort.dps)

    def risk(self, phi: Array, interpretation: str, as_bound: bool, effort: Effort) -> Total:
        """MSL's MSE is the naive bound. The others differ from it on region 1 alone."""
        naive = self.bound(phi, "naive", Effort())
        if interpretation == "naive" or self.is_fixed:
            return naive
        delta = self._ray(phi).reduced
        law, (log_p,) = reduced(3, self.df, self.cut).known[1].exact_law(delta[None])
        if log_p < UNDERFLOW:
            return naive
        own = shrinkage(self.df, self.cut, interpretation)
        moments = shrink.shrinkage_moments(own, self.df, delta[1] ** 2, log_p)
        assert law.Sigma is not None
        effect = shrink.shrinkage_effect(delta, law.typical[0], law.Sigma[0], moments, as_bound)
        parts = {
            name: Quantity(naive.parts[name].value + np.exp(log_p) * change)
            for name, change in zip(("matrix", "bias"), effect, strict=True)
        }
        return replace(naive, parts=parts, route=QUADRATURE.plus(naive.route.error))

    def chosen(self, key: Array) -> Chosen:
        """H's coefficients under candidate 0, and every entry of the mean under candidate 1."""
        count = self.size if key else self.frame.columns // (1 + self.complex_data)
        return Chosen("theta", np.arange(count), bool(key), None if key else self.names)

    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Pieces]]:
        frame, x = self.frame, self.frame.to_real(x)
        sigma, C, route = frame.sigma, frame.C, EXACT_REGION.plus(self.rounding)

        def spread(rows: Array) -> Array:
            return sigma**2 * (rows if C is None else rows @ C)

        if contrasts is not None:
            contrasts = in_parts(contrasts) if frame.is_complex else contrasts
            sd, steps = directions(contrasts, spread)
            moved = frame.residual(steps)
            for rows in blocks(np.arange(len(x)), frame.size + len(sd)):
                rate = 2 * frame.whiten(frame.residual(x[rows])) @ frame.whiten(moved).T / sigma**2
                pieces = self._along(x[rows], keys[rows], rate, frame.statistic(moved))
                yield Targets(rows, x[rows] @ contrasts.T, sd, route), pieces
            return
        # The coefficients are independent of the residual that the rule sees.
        rows, weights = np.flatnonzero(keys == 0), frame.inverse_R @ frame.dual.T
        targets = Targets(rows, x[rows] @ weights.T, directions(weights, spread)[0], route)
        yield targets, Pieces.whole(targets.estimate.shape)
        # The same line for each entry, without an N × N matrix of steps.
        rows, variance = np.flatnonzero(keys), np.ones(frame.size) if C is None else np.diagonal(C)
        sd, curvature = sigma * np.sqrt(variance), 1 - (frame.basis**2).sum(axis=1) / variance
        pieces = self._along(x[rows], keys[rows], 2 * frame.residual(x[rows]) / sd, curvature)
        yield Targets(rows, x[rows], sd, route), pieces

    def _along(self, x: Array, keys: Array, rate: Array, curvature: Array) -> Pieces:
        """Where statistic + s·rate + s²·curvature stays on its side of the threshold."""
        if self.is_fixed:
            return Pieces.whole(rate.shape)
        statistic = self.frame.statistic(self.frame.residual(x))[:, None, None]
        sign = np.where(keys, 1, -1)[:, None, None]
        moves = sign * (curvature > PARALLEL**2)[:, None]
        size = 2 * np.sqrt(statistic * self.frame.statistic(x)[:, None, None])
        slack = sign * (statistic - float(self.threshold))
        return quadratic(slack, moves * rate[..., None], moves * curvature[:, None], size)

    def full_size(self, exact: bool) -> RuleSelector:
        """The same problem in the user's coordinates, for the values of its formulas."""
        frame = self._frame(exact)
        values = {subspace.H: frame.H, subspace.sigma: frame.sigma, subspace.r: self.df}
        values[subspace.P if frame.C is None else subspace.W] = frame.residual_form()
        values |= {} if frame.C is None else {subspace.C: frame.C}
        return _selector(self.cut, values, lambda x: self.select(frame.from_real(x)))

    def derive(self, interpretation: str) -> ByLabel[Derivation]:
        # The formulas keep every size as a symbol, so a small instance has the same ones.
        small = self.engine.selector if self.frame.C is None else self.full_size(False)
        return derivations(small, interpretation, self.noise, self.full_size)

    def softened(self, scale: float) -> "Radial":
        return Radial(self.frame, self.noise, self.threshold, self.given, self.names, scale)

    def fixed(self, label: Label) -> "Radial":
        return Radial(self.frame, self.noise, (np.inf, -np.inf)[label], self.given, self.names)

    def true_label(self, phi: Array) -> int:
        ray = self._ray(phi)
        return int(ray.rho > 1e-10 * self.frame.statistic(ray.phi) ** 0.5)
