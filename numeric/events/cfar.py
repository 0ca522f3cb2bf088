"""The F test of H inside G at any size. The engine solves it in a few coordinates."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from postselect.numeric.arrays import Array, is_exact, noise_level, to_mpmath
from postselect.numeric.candidates.designs import Design, condition
from postselect.numeric.candidates.frames import Frame
from postselect.numeric.candidates.free_variance import EXACT_FIT
from postselect.numeric.events.quadric import QUADRATURE, TABULATE_FROM, lifted
from postselect.numeric.events.ratio import FTest, Test, reduced
from postselect.numeric.events.ratio_shrinkage import shortening
from postselect.numeric.inference.pieces import PARALLEL, Pieces, Region, Rss, quadratic, rounded
from postselect.numeric.inference.targets import EXACT_REGION, Chosen, Targets, directions
from postselect.numeric.noise import Noise
from postselect.numeric.quantities import Lift, Quantity, check_dense
from postselect.numeric.routes import CLOSED_FORM, ROUNDING, Effort, Route
from postselect.numeric.selection.derivation import Derivation, Derivations, Values
from postselect.numeric.selection.engine import Engine
from postselect.numeric.selection.keys import ByLabel, Indices, Label
from postselect.numeric.selection.results import (
    Bound,
    Estimate,
    Probabilities,
    SupportProbabilities,
    Total,
)
from postselect.numeric.selection.solver import Solver
from postselect.symbolic.errors import DerivationError, InputError, LimitError

MAX_SIGNAL = 1e7
MAX_SLOPE = 1e4
"""Of `Test.slope`. A corrected likelihood loses twice as many digits as this has."""
NESTED = 1e-9
"""A unit column of H must be this near to the span of G."""


class Nest:
    """x has whitened coordinates y in G, and y has a part z that is orthogonal to H."""

    def __init__(self, H: Array, G: Array, C: Array | None) -> None:
        self.outer = Frame(G, 1, C, False, "within")
        left = self.outer.statistic(self.outer.residual(H.T))
        if np.any(left > NESTED**2 * self.outer.statistic(H.T)):
            raise InputError(
                "within= is the larger model, and must span every column of H; give H's columns "
                "and the tested ones together, as np.hstack([H, tested])"
            )
        self.inner = Frame(self.outer.dual.T @ H, 1, None, False)

    def split(self, x: Array) -> tuple[Array, Array, Array, Array]:
        """y, z, ‖z‖² and the RSS. What is only the rounding of x is zero."""
        y = x @ self.outer.dual
        z = self.inner.residual(y)
        tested, rss = self.inner.statistic(z), self.outer.statistic(x - y @ self.outer.basis.T)
        if is_exact(x):
            return y, z, tested, rss
        energy = self.inner.statistic(y) + rss
        if x[~((energy > 1e-250) & (energy < 1e250))].any():
            raise LimitError("the data must be between 1e-125 and 1e125 in size; change units")
        least = EXACT_FIT**2 * energy
        return y, z, tested * (tested > least), rss * (rss > least)

    def inverse(self, k: int) -> Array:
        """From y to candidate k's coefficients."""
        return self.outer.inverse_R if k else self.inner.inverse_R @ self.inner.dual.T


class Placed:
    """A φ, as a point in the four coordinates of `reduced`, and the ways back from those."""

    def __init__(self, nest: Nest, phi: Array, sigma: float) -> None:
        (self.y,), (z,), *squares = nest.split(phi[None])
        rho, missed = (square[0] ** 0.5 for square in squares)
        if max(rho, missed) > MAX_SIGNAL * sigma:
            raise LimitError(f"phi is more than {MAX_SIGNAL:g} sigma from the columns of H")
        self.nest, self.sigma, self.along = nest, sigma, z / rho if rho else 0 * z
        self.out = nest.outer.residual(phi) / missed if missed else 0 * phi
        self.point = np.array([0 * rho, rho, 0 * rho, missed]) / sigma

    def _spread(self, core: Array) -> Array:
        """In y, from the diagonal within H, along z and across both."""
        (a, c, b), inside = np.diagonal(core)[:3], self.nest.inner.basis
        whole, along = np.eye(len(inside), dtype=int), np.outer(self.along, self.along)
        return whole * b + inside @ inside.T * (a - b) + along * (c - b)

    def _bordered(self, core: Array) -> Array:
        """The same, with the core's last row and column."""
        edge = self.along * core[1, 3]
        return np.block([[self._spread(core), edge[:, None]], [edge, core[3:, 3]]])

    def errors(self) -> Lift:
        basis = self.sigma * np.c_[self.nest.outer.basis, self.out]
        lift = Lift.along(basis)
        return Lift(
            lambda core: basis @ np.r_[self.along * core[1], core[3]],
            lambda core: lift.matrix(self._bordered(core)),
            lambda core: lift.trace(self._bordered(core)),
        )

    def parameters(self, k: int) -> tuple[Lift, Lift]:
        """For candidate k's θ and its covariance; and for its information matrices."""
        frame, sigma = self.nest.outer if k else self.nest.inner, self.sigma

        def point(core: Array) -> Array:
            y = self.y + self.along * (sigma * (core[1] - self.point[1])) if k else self.y
            return np.r_[self.nest.inverse(k) @ y, core[-1] * sigma**2]

        def through(root: Array, last: float) -> Callable[[Array], Array]:
            scale = np.zeros((len(root) + 1,) * 2, dtype=root.dtype)
            scale[:-1, :-1], scale[-1, -1] = root, last
            if k:
                return lambda core: scale @ self._bordered(core) @ scale.T
            return lambda core: scale * np.diagonal(core)[[0] * len(root) + [1]] @ scale.T

        covariance = through(frame.inverse_R * sigma, sigma**2)
        lift = Lift(point, covariance, lambda core: np.trace(covariance(core)))
        return lift, Lift(matrix=through(frame.R.T / sigma, sigma**-2))


class AtSigma(Derivation):
    def at(self, *args: Any, sigma: float | None = None, **named: Any) -> Values:
        """As for a known σ. A and B also need its true value, `sigma`, which is 1 by default."""
        source = partial(self._source, sigma=sigma)  # type: ignore[call-arg]
        noise = self._noise if sigma is None else None
        return Derivation(self._formulas, source, self._label, noise).at(*args, **named)


class Cfar(Solver):
    """`sigma` is the true noise level, if it was given."""

    keys = Indices(2)
    noise: Noise
    reads_noise = False

    def __init__(
        self,
        designs: tuple[Design, Design],
        nest: Nest,
        noise: Noise,
        threshold: float,
        sigma: float | None = None,
    ) -> None:
        self.designs, self.nest, self.noise, self.sigma = designs, nest, noise, sigma
        self.size = self.dimension = noise.size
        (larger, smaller), self.row_labels = nest.inner.H.shape, designs[1].row_labels
        self.test = Test(self.size, larger - smaller, self.size - larger, threshold)
        self.is_fixed = not 0 < threshold < np.inf

    @property
    def units(self) -> str:
        return "" if self.sigma else self.noise.units

    def at_sigma(self, sigma: float | None) -> Cfar:
        if sigma is None:
            return self
        noise_level(sigma)
        return Cfar(self.designs, self.nest, self.noise, self.test.threshold, sigma)

    def fixed(self, label: Label) -> Cfar:
        return Cfar(self.designs, self.nest, self.noise, (np.inf, -np.inf)[label], self.sigma)

    @cached_property
    def rounding(self) -> float:
        return ROUNDING * max(condition(self.nest.outer.R), condition(self.nest.inner.R))

    def _nest(self, exact: bool) -> Nest:
        if not exact:
            return self.nest
        C, (H, G) = self.nest.outer.C, (to_mpmath(design.given) for design in self.designs)
        return Nest(H, G, None if C is None else to_mpmath(C))

    def _place(self, phi: Array) -> Placed:
        sigma = to_mpmath(self.sigma or 1).item() if is_exact(phi) else float(self.sigma or 1)
        return Placed(self._nest(is_exact(phi)), phi, sigma)

    def _corrects(self, interpretation: str) -> bool:
        if interpretation == "naive" or self.is_fixed:
            return False
        if self.test.slope > MAX_SLOPE:
            raise LimitError(
                f"MSNL, PSML and their bounds need threshold·(K − M)/(N − K) ≤ {MAX_SLOPE**2:g}; "
                "lower the threshold, or leave more residual degrees of freedom"
            )
        return True

    def _selected(self, tested: Array, rss: Array) -> Array:
        test = self.test
        if self.is_fixed:
            return np.full(len(rss), int(test.threshold <= 0))
        threshold = to_mpmath(test.threshold).item() if is_exact(rss) else float(test.threshold)
        return (tested * test.dfd > rss * (threshold * test.dfn)).astype(int)

    def select(self, x: Array) -> Array:
        return self._selected(*self._nest(is_exact(x)).split(x)[2:])

    def draw(self, phi: Array, count: int, rng: np.random.Generator) -> Array:
        return float(self.sigma or 1) * self.nest.outer.noise(count, rng) + phi

    def probabilities(self, phi: Array, effort: Effort) -> Probabilities | SupportProbabilities:
        return Engine(reduced(4, self.test)).probabilities(self._place(phi).point, effort)

    def estimate(self, x: Array, interpretation: str, effort: Effort) -> Estimate:
        nest, route = self._nest(is_exact(x)), CLOSED_FORM
        y, z, tested, rss = nest.split(x)
        selected = self._selected(tested, rss)
        d, free = (1 - selected).astype(x.dtype), np.flatnonzero(selected & (rss > 0))
        if self._corrects(interpretation) and len(free):
            own = shortening(self.test, interpretation)
            t = (self.size * tested[free] / rss[free]) ** 0.5
            d[free] = own(t, effort.dps, len(x) >= TABULATE_FROM or effort.rough)
            route = Route("Newton's method along the tested part", own.tolerance)
        y, variance = y - d[:, None] * z, (rss + d * tested) / self.size
        # With no residual, the likelihood grows without bound as the variance falls.
        converged = variance > 0
        y[~converged] = variance[~converged] = np.nan

        def theta(k: Label) -> Array:
            return np.c_[y[selected == k] @ nest.inverse(int(k)).T, variance[selected == k]]

        return Estimate(
            selected=selected,
            phi=y @ nest.outer.basis.T,
            theta=self.keys.lookup(theta, effort.dps),
            converged=converged,
            route=route.plus(self.rounding).to_digits(effort.dps),
        )

    def bound(self, phi: Array, interpretation: str, effort: Effort) -> Bound:
        placed, lost = self._place(phi), self.rounding
        if self._corrects(interpretation) and not effort.dps:
            lost += 1e-15 * self.test.slope**2
        small = Engine(reduced(4, self.test)).bound(placed.point, interpretation, effort)
        return lifted(small, placed.errors(), placed.parameters, lost, effort.dps)

    def risk(self, phi: Array, interpretation: str, as_bound: bool, effort: Effort) -> Total:
        """MSL's MSE is the naive bound. The others differ from it on region 1 alone."""
        naive = self.bound(phi, "naive", Effort())
        if not self._corrects(interpretation):
            return naive
        own = shortening(self.test, interpretation)
        effect = own.effect(self._place(phi).point, as_bound)
        parts = {
            name: Quantity(naive.parts[name].value + change)
            for name, change in zip(("matrix", "bias"), effect, strict=True)
        }
        return replace(naive, parts=parts, route=QUADRATURE.plus(naive.route.error + own.tolerance))

    def chosen(self, key: Array) -> Chosen:
        design = self.designs[int(key)]
        return Chosen("theta", np.arange(design.matrix.shape[1]), False, design.names)

    def targets(
        self, x: Array, keys: Array, contrasts: Array | None
    ) -> Iterator[tuple[Targets, Region]]:
        """E[x] is taken to lie in G, so a contrast is one of the fit."""
        y, z, tested, rss = self.nest.split(x)
        if not rss.all():
            raise InputError(
                "the columns of within= fit x exactly, which leaves no estimate of the noise"
            )
        route, scale = EXACT_REGION.plus(self.rounding), np.sqrt(rss / self.test.dfd)[:, None]
        for k in np.unique(keys).tolist():
            rows, weights = np.flatnonzero(keys == k), self.nest.inverse(k)
            if contrasts is not None:
                size = np.abs(contrasts) @ np.abs(self.nest.outer.basis)
                weights = rounded(contrasts @ self.nest.outer.basis, size, PARALLEL)
            sd, steps = directions(weights, np.asarray)
            targets = Targets(rows, y[rows] @ weights.T, sd, route, self.test.dfd, scale[rows])
            moved = rounded(self.nest.inner.residual(steps), 1, PARALLEL)
            terms = tested[rows, None], 2 * z[rows] @ moved.T, np.sum(moved**2, axis=1)
            whole = self.is_fixed or not len(sd)
            region = partial(self._along, 2 * k - 1, *terms)
            yield targets, Pieces.whole(targets.estimate.shape) if whole else region

    def _along(
        self, sign: int, tested: Array, rate: Array, curvature: Array, among: Array, rss: Rss
    ) -> Pieces:
        """Where ‖z‖² stays on its side of slope²·RSS, as both move."""
        share, size = self.test.slope**2, tested[among]
        terms = size - share * rss.value, rate[among] - share * rss.rate, curvature + share
        slack, rate, curvature = (sign * part[..., None] for part in terms)
        return quadratic(slack, rate, curvature, size[..., None])

    def _full_size(self, exact: bool, sigma: float | None = None) -> FTest:
        """In the user's coordinates, for the values of the formulas."""
        check_dense(self.size)
        nest, level = self._nest(exact), self.at_sigma(sigma).sigma or 1
        H, G = (design.given for design in self.designs)
        return self.test.on(H, G, nest.outer.basis @ nest.inner.basis, nest.outer.basis, level)

    def derive(self, interpretation: str) -> ByLabel[Derivation]:
        if self.nest.outer.C is not None:
            raise DerivationError(
                "the F test's formulas are for white noise; whiten x, H and within=, and leave "
                "out cov="
            )
        small = reduced(4, self.test)

        def build(k: int) -> Derivation:
            return AtSigma(small.formulas(k, interpretation), self._full_size, k, self.noise)

        return Derivations(small, interpretation, build)

    def true_label(self, phi: Array) -> int:
        (y,), _, (tested,), (rss,) = self.nest.split(phi[None])
        if rss > 1e-20 * (y @ y):
            raise InputError(
                "phi lies outside the columns of within=, so no candidate is true and there is "
                "no oracle; use fixed(k) for a chosen one"
            )
        return int(tested > 1e-20 * (y @ y))
