"""Small concrete problems, worked out by brute force from the paper's definitions alone.

Integrals are Gauss–Legendre sums, derivatives are numerical and maxima are searched for, so none
of the formulas under audit is used here. Each is good to about ten digits.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any

import numpy as np
from numpy.polynomial.legendre import leggauss

from postselect.numeric.arrays import Array
from postselect.symbolic.errors import ConvergenceError

NAIVE, NORMALIZED, SELECTIVE = INTERPRETATIONS = ("naive", "normalized", "selective")
Function = Callable[[Array], Any]


def gradient(f: Function, theta: Array) -> Array:
    """By a complex step, along a new last axis."""
    return np.stack([np.imag(f(theta + 1e-30j * e)) * 1e30 for e in np.eye(len(theta))], axis=-1)


def hessian(f: Function, theta: Array, h: float = 1e-3) -> Array:
    def slope(step: Array) -> Array:
        return gradient(f, theta + step) - gradient(f, theta - step)

    columns = [(8 * slope(h * e) - slope(2 * h * e)) / (12 * h) for e in np.eye(len(theta))]
    return np.stack(columns, axis=-1)


def argmax(f: Function, start: Array) -> Array:
    from scipy.optimize import minimize

    theta = minimize(lambda t: -f(t), start, jac=lambda t: -gradient(f, t), tol=1e-7).x
    newton = np.linalg.pinv(hessian(f, theta), rcond=1e-8)
    for _ in range(3):
        theta = theta - newton @ gradient(f, theta)
    if not np.abs(gradient(f, theta)).max() < 1e-7:
        raise ConvergenceError("the audit's own search found no maximum")
    return theta


def outer(a: Array, b: Array | None = None) -> Array:
    return a[..., :, None] * (a if b is None else b)[..., None, :]


def rule(*edges: float, count: int = 40) -> tuple[Array, Array]:
    """Nodes (n, 1) and weights over the intervals (edges[0], edges[1]), (edges[2], edges[3]), …"""
    nodes, weights = leggauss(count)
    spans = list(zip(edges[::2], edges[1::2], strict=True))
    x = np.concatenate([(a + b + (b - a) * nodes) / 2 for a, b in spans])
    return x[:, None], np.concatenate([weights * (b - a) / 2 for a, b in spans])


@dataclass(frozen=True, eq=False)
class Region:
    """A_k with its candidate: quadrature nodes `x` and weights, log f_k(x, θ), and φ_k(θ).

    `observed` is one x in the region, `theta` a generic parameter, and `far` one that is seldom
    selected, from which the least π_k is sought.
    """

    x: Array
    weights: Array
    log_f: Callable[[Array, Array], Array]
    phi: Function
    observed: Array
    theta: Array
    far: Array

    def integral(self, values: Array) -> Array:
        return np.tensordot(self.weights, values, 1)

    def f(self, theta: Array, x: Array | None = None) -> Array:
        return np.exp(self.log_f(self.x if x is None else x, theta))

    def pi(self, theta: Array) -> Any:
        """(11)."""
        return self.integral(self.f(theta))

    def log_pi(self, theta: Array) -> Any:
        return np.log(self.pi(theta))

    @cached_property
    def least(self) -> Array:
        """Where π_k is least; `far` itself if it is flat there."""
        is_flat = np.abs(gradient(self.pi, self.far)).max() < 1e-11
        return self.far if is_flat else argmax(lambda t: -self.pi(t), self.far)


@dataclass(frozen=True, eq=False)
class Bench:
    """A true density, a rule and candidates. `theta` always means all candidates' parameters."""

    log_p: Function
    phi: Array
    select: Function
    regions: Sequence[Region]

    def each(self, f: Callable[[int, Region], Any]) -> Array:
        """f's entries for every k in turn, as one vector."""
        return np.concatenate([np.ravel(f(k, region)) for k, region in enumerate(self.regions)])

    def total(self, f: Callable[[int, Region], Any]) -> Any:
        return sum(f(k, region) for k, region in enumerate(self.regions))

    def integral(self, f: Function) -> Any:
        """Over the whole observation space."""
        return self.total(lambda _, region: region.integral(f(region.x)))

    def mean(self, f: Function) -> Any:
        return self.integral(lambda x: (f(x).T * np.exp(self.log_p(x))).T)

    @cached_property
    def p(self) -> Array:
        """(10)."""
        return self.each(lambda _, region: region.integral(np.exp(self.log_p(region.x))))

    @cached_property
    def _given(self) -> list[Array]:
        masses = [region.weights * np.exp(self.log_p(region.x)) for region in self.regions]
        return [mass / mass.sum() for mass in masses]

    def given(self, k: int, f: Function) -> Any:
        """E_p[f(x) | Ψ = k]."""
        return np.tensordot(self._given[k], f(self.regions[k].x), 1)

    def mse(self, k: int, error: Function) -> Array:
        """(39) and (44), from θ̂ less its target; with one candidate, (4)."""
        return self.given(k, lambda x: outer(error(x)))

    @cached_property
    def theta(self) -> Array:
        return self.each(lambda _, region: region.theta)

    @cached_property
    def c(self) -> Array:
        """Constants that meet C.1 to C.3, and are not the p_k."""
        counts = np.arange(1.0, len(self.regions) + 1)
        return counts / counts.sum()

    def split(self, theta: Array) -> list[Array]:
        return np.split(theta, np.cumsum([len(region.theta) for region in self.regions])[:-1])

    def stacked(self, k: int, own: Array) -> Array:
        """θ with `own` for candidate k, and the others where they are least often selected."""
        return self.each(lambda j, region: own if j == k else region.least)

    def pis(self, theta: Array) -> Array:
        return np.array([r.pi(t) for r, t in zip(self.regions, self.split(theta), strict=True)])

    def log_assumed(self, name: str, theta: Array, c: Array | None = None) -> Function:
        """log f_I of (14), f_II of (17) or f_III of (21), as a function of x."""
        shifts = np.zeros(len(self.regions))
        if name != NAIVE:
            pis, c = self.pis(theta), self.c if c is None else c
            shifts = shifts + np.log(c / pis if name == SELECTIVE else 1 / pis.sum())

        def log_f(x: Array) -> Array:
            chosen, found = self.select(x), np.empty(len(x), dtype=theta.dtype)
            for k, (region, own) in enumerate(zip(self.regions, self.split(theta), strict=True)):
                if (inside := chosen == k).any():
                    found[inside] = region.log_f(x[inside], own) + shifts[k]
            return found

        return log_f

    def assumed(self, name: str, c: Array | None = None) -> Function:
        return lambda x: np.exp(self.log_assumed(name, self.theta, c)(x))

    def _best(self, name: str, k: int, objective: Function) -> Array:
        """The θ that maximises: all of it for f_II, and otherwise the part that matters."""
        start = self.regions[k].theta
        if name == NORMALIZED:
            return argmax(objective, self.stacked(k, start) + 0.05)
        return self.stacked(k, argmax(lambda own: objective(self.stacked(k, own)), start))

    @cache  # noqa: B019 (the benches live as long as the module)
    def estimate(self, name: str, k: int) -> Array:
        """(28), (30) or (36) at the region's observed x."""
        x = self.regions[k].observed
        return self._best(name, k, lambda theta: self.log_assumed(name, theta)(x)[0])

    def divergence(self, k: int, log_f: Function) -> Any:
        """(2), from the truth given Ψ = k."""
        mass = self._given[k]
        density = mass / self.regions[k].weights
        return mass @ np.log(density / np.exp(log_f(self.regions[k].x)))

    @cache  # noqa: B019
    def pseudo_true(self, name: str, k: int) -> Array:
        """(40)."""
        return self._best(name, k, lambda t: -self.divergence(k, self.log_assumed(name, t)))

    @cache  # noqa: B019
    def overall_pseudo_true(self, name: str) -> Array:
        """(1)."""

        def divergence(theta: Array) -> Any:
            log_f = self.log_assumed(name, theta)
            return self.mean(lambda x: np.log(np.exp(self.log_p(x)) / np.exp(log_f(x))))

        return argmax(lambda theta: -divergence(theta), self.theta)

    def own(self, theta: Array, k: int) -> Array:
        return self.split(theta)[k]

    def _in_own(self, name: str, k: int, x: Array) -> Function:
        return lambda own: self.log_assumed(name, self.stacked(k, own))(x)

    def score(self, name: str, k: int, own: Array) -> Function:
        return lambda x: gradient(self._in_own(name, k, x), own)

    def A(self, name: str, k: int, own: Array) -> Array:
        """(56)."""
        return self.given(k, lambda x: hessian(self._in_own(name, k, x), own))

    def B(self, name: str, k: int, own: Array) -> Array:
        """(59)."""
        return self.given(k, lambda x: outer(self.score(name, k, own)(x)))

    def vartheta(self, name: str, k: int) -> Array:
        return self.own(self.pseudo_true(name, k), k)

    @cache  # noqa: B019
    def mcrb(self, name: str, k: int) -> Array:
        """(58)."""
        inverse = np.linalg.inv(self.A(name, k, self.vartheta(name, k)))
        return inverse @ self.B(name, k, self.vartheta(name, k)) @ inverse
