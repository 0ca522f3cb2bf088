"""MSNL and PSML after the F test, where they only shorten the part z of the fit that is tested.

The estimate takes d·z from the fit, and adds d·‖z‖² to the RSS. The share d depends on t alone,
which is ‖z‖ over MSL's estimate of σ.
"""

from functools import cached_property, lru_cache

import numpy as np

from postselect.numeric import formulas
from postselect.numeric.arrays import Array, is_exact, to_mpmath, working_digits
from postselect.numeric.events.ratio import Test, reduced
from postselect.numeric.panels import integrate
from postselect.numeric.routes import Effort
from postselect.numeric.selection.bounds import UNDERFLOW
from postselect.numeric.selection.fits import climb, difference, normaliser
from postselect.numeric.table import Table
from postselect.numeric.tails import special
from postselect.symbolic.errors import ConvergenceError

MARGIN = 9.0
"""Standard deviations of ‖z‖ − slope·√RSS, past which selection is certain and d is zero."""


class Shortening:
    def __init__(self, test: Test, interpretation: str) -> None:
        self.test, self.interpretation, self.line = test, interpretation, reduced(2, test)
        self.event, self.first = self.line.known[1], test.slope * np.sqrt(test.size)
        self.reach = MARGIN * np.hypot(1, test.slope)
        # The likelihood is flat along a ridge, to within 1/slope² of its terms.
        self.tolerance = 2e-11 * max(1, test.slope**2 / 100)

    def __call__(self, t: Array, dps: int | None = None, tabulate: bool = False) -> Array:
        """d(t), for t at or past the threshold."""
        if is_exact(t):
            return self._solve(t, dps)
        d, near = np.zeros(len(t)), t < self.first + self.reach
        if tabulate:
            d[near] = self._table(np.sqrt(1e-3 + (t[near] - self.first).clip(0) / self.reach))
        elif near.any():
            d[near] = self._solve(t[near], None)
        return d

    @cached_property
    def _table(self) -> Table:
        """Over a root, as d bends most just past the threshold."""

        def at(root: Array) -> Array:
            return self._solve(self.first + (root**2 - 1e-3) * self.reach, None)

        return Table(at, 1e-3**0.5, 1.001**0.5, 100, self.tolerance / 2)

    def _floor(self, like: Array) -> Array:
        return self.line.log_floor(self.event, like[:, None], Effort()).value

    @cached_property
    def _forward(self) -> tuple[Array, Array]:
        """On a grid of √λ, the t that gives it. Newton's method starts from these."""
        last, size = self.first + 2 * self.reach, self.test.size
        rho = np.r_[0, np.geomspace(1e-3 / (1 + self.first), last, 600)]
        log_pi = self.event.pi(np.c_[rho, np.ones(len(rho))])
        pull = formulas.log_normaliser(self.interpretation, log_pi, self._floor(rho))[1][:, 0]
        return rho, (rho + pull) / np.sqrt(1 - (rho + pull) * pull / size)

    def _solve(self, t: Array, dps: int | None) -> Array:
        (rho, at), size, plain = self._forward, self.test.size, t.astype(float)
        rho = np.where(plain < at[-1], np.interp(plain, at, rho), plain)
        # At a fixed λ, the best σ solves a quadratic.
        half = plain * rho / 2
        sigma = (plain**2 + size) / (half + np.sqrt(half**2 + size * (plain**2 + size)))
        law = self.event.observed(np.c_[t, (0 * t + size) ** 0.5])
        log_z = normaliser(self.event.pi, self.interpretation, self._floor(t))
        start, objective = np.c_[rho * sigma, sigma**2], difference(law.likelihood, log_z)
        theta, converged = climb(objective, start, Effort(dps), corrects=True)
        d = 1 - theta[:, 0] / t
        if not converged.all():
            if dps is not None:
                raise ConvergenceError(f"no estimate was found at t = {t[~converged][0]}")
            with working_digits(8):
                d[~converged] = self._solve(to_mpmath(t[~converged]), 8).astype(float)
        return d

    def moments(self, phi: Array, log_p: float) -> Array:
        """E[d | 1] and E[d² | 1], with (2, 0), (4, 0) and (2, 2) more degrees of freedom in F.

        For z ~ N(δ, I) and h a function of ‖z‖², E[h z] = δ E₂h and E[h z zᵀ] = I E₂h + δδᵀ E₄h.
        """
        test, (weights, tails) = self.test, reduced(4, self.test).known[1].mixture(phi)
        (terms,) = np.nonzero(weights + tails[0, :-2] > log_p - 40)
        dfn = test.dfn + np.array([2, 4, 2])[:, None, None]
        dfd = test.dfd + np.array([0, 0, 2])[:, None, None] + 2 * terms[:, None]

        def integrand(t: Array) -> Array:
            F = t**2 * dfd / (test.size * dfn)
            logs = special.ncf_logpdf(F, dfn, dfd, phi[1] ** 2) + weights[terms, None]
            d = self(t)
            once = d * np.sum(2 * F / t * np.exp(logs - log_p), axis=1)
            return np.stack([once, once * d])

        # A large denominator draws the mass in towards the threshold.
        steps = np.r_[0, 4.0 ** np.arange(-5 - int(np.log(dfd.max()) / 2), -1), 0.125:1.1:0.125]
        return integrate(integrand, self.first + self.reach * steps, 5 * self.tolerance, 1e-13)

    def effect(self, phi: Array, as_bound: bool) -> tuple[Array, Array]:
        """What taking D = d·z from MSL adds to the MSE (or the biased bound), and to the bias."""
        law, log_p = reduced(4, self.test).known[1].law(phi)
        if log_p < UNDERFLOW:
            return np.zeros((4, 4)), np.zeros(4)
        (d2, d4, d_out), (dd2, dd4, _) = self.moments(phi, float(log_p))
        fitted, tested = np.diag([1.0, 1, 1, 0]), np.diag([0.0, 1, 1, 0])
        delta, missed, T = tested @ phi, phi - fitted @ phi, law.mean[0]
        mean, offset = d2 * delta, fitted @ T[:-1] - missed
        cross = d2 * tested + np.outer(delta, (d4 - d2) * delta + (d_out - d2) * missed)
        # E[D·q] follows from E[D·e], since E[D] scales with φ and σ together.
        cross = np.c_[cross, (self.test.size + 1) * mean - cross @ phi] - np.outer(mean, T)
        spread = dd2 * tested + dd4 * np.outer(delta, delta) - np.outer(mean, mean)
        if as_bound:
            assert law.cov is not None
            spread = cross @ np.linalg.solve(law.cov, cross.T)
        half = cross[:, :-1] @ fitted + np.outer(mean, offset)
        change = spread + np.outer(mean, mean) - half - half.T
        return np.exp(log_p) * change, -np.exp(log_p) * mean


shortening = lru_cache(maxsize=256)(Shortening)
