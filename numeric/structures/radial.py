"""Section VII at any size. The rule sees only ‖P⊥x‖, so the spine runs in three coordinates.

There σ = 1, H is the first axis and φ lies along the second. The rule keeps its r degrees of
freedom, and the third axis stands for the r − 1 directions across φ.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any

import numpy as np

from postselect.numeric.arrays import Array, is_exact, to_mpmath
from postselect.numeric.panels import integrate
from postselect.numeric.quantities import Quantity
from postselect.numeric.selection import bounds
from postselect.numeric.selection.derivation import Derivations
from postselect.numeric.selection.results import BiasedBound, Bound, Estimate, RegionBound, Risk
from postselect.numeric.selection.sampled_risk import biased_term
from postselect.numeric.selection.solver import Effort, Solver, exact_accuracy
from postselect.numeric.selection.spine import Spine
from postselect.numeric.structures.frames import Frame, Ray
from postselect.numeric.structures.shrinkage import MARGIN, Shrinkage
from postselect.numeric.tails.special import IMPLEMENTATIONS
from postselect.symbolic.errors import InputError
from postselect.symbolic.selection import subspace
from postselect.symbolic.selection.interpretations import INTERPRETATIONS
from postselect.symbolic.selection.rules import Rule, always
from postselect.symbolic.special import Ncx2LogPdf

BLOCK = 2**17
TABULATE_FROM = 2000
MAX_RHO = 1e50


def radial_rule(threshold: Any, select: Any = None) -> Rule:
    if not 0 < threshold < np.inf:
        return always(int(threshold <= 0))
    return Rule(select, subspace.log_probability, subspace.log_minimum, outer_edge=False)


@lru_cache(maxsize=256)
def reduced_spine(size: int, df: int, threshold: Any) -> Spine:
    """The problem in three coordinates, or in the one along the residual."""
    inside = np.eye(size)[:, : size // 3]
    values = {subspace.H: inside, subspace.P: np.eye(size) - inside @ inside.T}
    values |= {subspace.sigma: 1, subspace.r: df}
    if 0 < threshold < np.inf:
        values[subspace.gamma] = threshold
    candidates, truth = subspace.models()
    return Spine(candidates, radial_rule(threshold), truth, values)


@lru_cache(maxsize=256)
def shrinkage(df: int, threshold: Any, interpretation: str) -> Shrinkage:
    return Shrinkage(reduced_spine(1, df, threshold), float(threshold), interpretation)


def shrinkage_moments(shrink: Shrinkage, df: int, nc: Any, log_p: Any) -> Array:
    """E[d | 1] and E[d² | 1], each with χ²_{r+2}(λ) and χ²_{r+4}(λ) for the law of t².

    For z ~ N(δ, I) and h a function of ‖z‖², E[h z] = δ E₂h and E[h z zᵀ] = I E₂h + δδᵀ E₄h.
    `nc` and `log_p` may be a batch, which comes last in the result.
    """
    nc, log_p = np.asarray(nc), np.asarray(log_p)[..., None]

    def integrand(t: Array) -> Array:
        logs = [IMPLEMENTATIONS[Ncx2LogPdf](t**2, df + more, nc[..., None]) for more in (2, 4)]
        d = shrink(t)
        once = 2 * t * d * np.exp(np.stack(logs) - log_p)
        return np.stack([once, once * d])

    edges = shrink.first + MARGIN * np.array([0, 1 / 128, 1 / 32, 1 / 8, 1 / 4, 1 / 2, 3 / 4, 1])
    return integrate(integrand, edges, 1e-10, 1e-13)


class Radial(Solver):
    """`given` holds H, σ and C as the user gave them, so that `dps` starts from their digits."""

    count = 2

    def __init__(self, frame: Frame, threshold: Any, given: tuple[Any, Any, Any]) -> None:
        self.frame, self.threshold, self.given = frame, threshold, given
        self.complex_data = self.complex_phi = frame.is_complex
        self.size = self.dimension = frame.size // (1 + frame.is_complex)
        self.df = frame.size - frame.columns
        self.reduced = reduced_spine(3, self.df, threshold)

    def _frame_for(self, values: Array) -> Frame:
        return self._exact_frame() if is_exact(values) else self.frame

    def _exact_frame(self) -> Frame:
        H, sigma, C = (None if part is None else to_mpmath(part) for part in self.given)
        assert H is not None and sigma is not None
        return Frame(H.reshape(self.size, -1), sigma.item(), C, self.frame.is_complex)

    def _ray(self, phi: Array) -> Ray:
        ray = Ray(self._frame_for(phi), phi)
        if ray.rho > MAX_RHO:
            raise InputError(f"phi is more than {MAX_RHO:g} sigma from the columns of H")
        return ray

    def _is_corrected(self, interpretation: str) -> bool:
        return self.reduced.regions[1].is_corrected(interpretation)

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
        frame, selected = self._frame_for(x), np.empty(len(x), dtype=int)
        for rows, _, _, chosen in self._blocks(frame, frame.to_real(x)):
            selected[rows] = chosen
        return selected

    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        return self.frame.noise(count, rng) + phi

    def probabilities(self, phi: Array, effort: Effort) -> Any:
        return self.reduced.probabilities(self._ray(phi).reduced, effort)

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        frame, corrected = self._frame_for(x), self._is_corrected(interpretation)
        x, tabulate = frame.to_real(x), len(x) >= TABULATE_FROM or effort.rough
        phi, selected = np.empty(x.shape, dtype=x.dtype), np.empty(len(x), dtype=int)
        for rows, residual, statistic, chosen in self._blocks(frame, x):
            selected[rows], d = chosen, (~chosen).astype(x.dtype)
            if corrected and chosen.any():
                shrink = shrinkage(self.df, self.threshold, interpretation)
                free = chosen.nonzero()[0]
                d[free] = shrink(statistic.take(free) ** 0.5, effort.dps, tabulate)
            residual *= d[:, None]
            np.subtract(x[rows].T, residual.T, out=phi[rows].T)

        def theta(k: int) -> Array:
            rows = phi[selected == k]
            return frame.from_real(rows if k else frame.coefficients(rows))

        thetas = self.per_candidate(theta)
        return Estimate(
            selected,
            frame.from_real(phi),
            list(thetas) if is_exact(x) else thetas,  # Now, while the precision is raised.
            np.ones(len(x), dtype=bool),
            "Newton's method along the residual" if corrected else "closed form",
            exact_accuracy(effort.dps),
        )

    def bound(self, phi: Array, interpretation: str, effort: Effort) -> Bound:
        ray = self._ray(phi)
        small = self.reduced.bound(ray.reduced, interpretation, effort)

        def model(k: int) -> RegionBound:
            lift, information_lift = ray.parameters(k)
            return replace(small.models[k], lift=lift, information_lift=information_lift)

        return replace(small, lift=ray.errors(), models=self.per_candidate(model))

    def risk(self, phi: Array, interpretation: str, effort: Effort) -> Risk:
        return Risk(**self._total(phi, interpretation, as_bound=False))

    def biased_bound(self, phi: Array, interpretation: str, effort: Effort) -> BiasedBound:
        return BiasedBound(**self._total(phi, interpretation, as_bound=True))

    def _total(self, phi: Array, interpretation: str, as_bound: bool) -> dict[str, Any]:
        """MSL's MSE is the naive bound. The others differ from it on region 1 alone."""
        ray = self._ray(phi)
        naive = self.reduced.bound(ray.reduced, "naive", Effort())
        fields = {**naive.as_total(), "lift": ray.errors()}
        log_p = naive.probabilities.log[1]
        if self._is_corrected(interpretation) and log_p > bounds.UNDERFLOW:
            law = bounds.exact_law(self.reduced, 1, ray.reduced[None])
            shrink = shrinkage(self.df, self.threshold, interpretation)
            moments = shrinkage_moments(shrink, self.df, ray.rho**2, log_p)
            matrix, bias = shrinkage_effect(ray.reduced, law.mu[0], law.Sigma[0], moments, as_bound)
            fields["parts"] = {
                "matrix": Quantity(naive.matrix + np.exp(log_p) * matrix),
                "bias": Quantity(naive.bias + np.exp(log_p) * bias),
            }
            fields |= {"method": "quadrature", "accuracy": "about 1e-9, relative"}
        return {"estimator": INTERPRETATIONS[interpretation], **fields}

    @cached_property
    def spine(self) -> Spine:
        """The same problem at full size, for its formulas."""
        return self._full_size(self.frame)

    def _full_size(self, frame: Frame) -> Spine:
        coloured = frame.C is not None
        values = {subspace.H: frame.H, subspace.sigma: frame.sigma, subspace.r: self.df}
        values[subspace.W if coloured else subspace.P] = frame.residual_form()
        values |= {subspace.C: frame.C} if coloured else {}
        values |= {subspace.gamma: self.threshold} if 0 < self.threshold < np.inf else {}
        candidates, truth = subspace.models(coloured)
        rule = radial_rule(self.threshold, lambda x: self.select(frame.from_real(x)))
        return Spine(candidates, rule, truth, values)

    def derive(self, interpretation: str) -> Derivations:
        candidates, truth = subspace.models(self.frame.C is not None)

        def spine(exact: bool) -> Spine:
            return self._full_size(self._exact_frame()) if exact else self.spine

        return Derivations(candidates, radial_rule(self.threshold), truth, interpretation, spine)

    def fixed(self, k: int) -> "Radial":
        return Radial(self.frame, (np.inf, -np.inf)[self.reduced.regions[k].k], self.given)

    def true_candidate(self, phi: Array) -> int:
        ray = self._ray(phi)
        return int(ray.rho > 1e-10 * self.frame.statistic(ray.phi) ** 0.5)


def shrinkage_effect(
    delta: Array, mu: Array, Sigma: Array, moments: Array, as_bound: bool
) -> tuple[Array, Array]:
    """On region 1, what taking D = d·P⊥z from z does to the MSE (or biased bound) and the bias."""
    (d2, d4), (dd2, dd4) = moments
    across, along = np.diag([0.0, 1, 1]), np.outer(delta, delta)
    mean, offset = d2 * delta, mu - delta
    cross = d2 * across + d4 * along - np.outer(mean, mu)
    b = offset - mean
    if as_bound:
        term = biased_term(b, Sigma - cross, Sigma)
    else:
        spread = dd2 * across + dd4 * along - np.outer(mean, mean)
        term = Sigma - 2 * cross + spread + np.outer(b, b)
    return term - Sigma - np.outer(offset, offset), -mean
