"""The concrete problems that general statements are tried on."""

from collections.abc import Callable
from typing import Any

import numpy as np

from postselect.audit.bench import Bench, Region, rule
from postselect.checking.claims import Claim
from postselect.numeric.arrays import Array

SIGMA, GAMMA = 0.7, 1.5
H = np.array([[1.0], [2.0]])
PHI = np.array([0.9, -0.2])
TOLERANCE = 1e-7


def _normal(x: Array, mean: Any, sigma: Any = SIGMA) -> Array:
    return -(((x - mean) / sigma) ** 2 + np.log(2 * np.pi * sigma**2)).sum(axis=-1) / 2


def _region(
    grid: tuple[Array, Array], log_f: Any, phi: Any, x: Any, theta: Any, far: Any
) -> Region:
    return Region(*grid, log_f, phi, np.array([x], float), np.array(theta), np.array(far, float))


def _detection() -> Bench:
    """Section VII with N = 2 and M = 1."""
    along, across = H[:, 0] / np.sqrt(5), np.array([2.0, -1.0]) / np.sqrt(5)
    edge = SIGMA * np.sqrt(GAMMA)

    def plane(*edges: float, count: int) -> tuple[Array, Array]:
        (u, du), (v, dv) = rule(-6, 7, count=44), rule(*edges, count=count)
        return (u[:, None] * along + v * across).reshape(-1, 2), np.outer(du, dv).ravel()

    inner, outer = plane(-edge, edge, count=14), plane(-7, -edge, edge, 8, count=26)
    return Bench(
        lambda x: _normal(x, PHI),
        PHI,
        lambda x: (np.abs(x @ across) > edge).astype(int),
        [
            _region(inner, lambda x, t: _normal(x, H @ t), lambda t: H @ t, [0.6, 0.5], [0.3], [0]),
            _region(outer, _normal, lambda t: t, [1.7, -0.4], [0.5, -0.3], [0, 0]),
        ],
    )


def _von_mises(kappa: float) -> Callable[[Array, Array], Array]:
    return lambda x, t: kappa * np.cos(x[:, 0] - t[0]) - np.log(2 * np.pi * np.i0(kappa))


def _arcs(*edges: float) -> Bench:
    """An angle with a cardioid density; each arc selects a von Mises model of its direction."""
    regions = [
        _region(rule(a, b), _von_mises(kappa), lambda t: 2 * t + 1, [x], [x], [x + 3])
        for a, b, kappa in zip(edges, edges[1:], (3.0, 2.0, 4.0), strict=False)
        for x in [0.45 * a + 0.55 * b]
    ]
    return Bench(
        lambda x: np.log((1 + 0.6 * np.cos(x[:, 0] - 2.5)) / (2 * np.pi)),
        np.array([2.5]),
        lambda x: np.searchsorted(edges[1:-1], x[:, 0]),
        regions,
    )


def _line(*regions: Region) -> Bench:
    """One observation of a skewed mixture, and with two regions, selection by its sign."""
    return Bench(
        lambda x: np.logaddexp(_normal(x, -0.4, 0.6), _normal(x, 1.0, 0.9)) - np.log(2),
        np.array([0.3]),
        lambda x: (x[:, 0] > 0) * (len(regions) - 1),
        regions,
    )


def _spread(x: Array, t: Array) -> Array:
    return _normal(x, 0, np.exp(t[0]))


_LEFT, _RIGHT = rule(-12, 0, count=80), rule(0, 12, count=80)

DETECTION = _detection()
GENERAL = {
    "subspace detection (N = 2, M = 1, σ = 0.7)": DETECTION,
    "three von Mises candidates for a cardioid angle": _arcs(0, 1.7, 4.2, 2 * np.pi),
}
ONE_CANDIDATE = {
    "a von Mises fit to a cardioid angle": _arcs(0, 2 * np.pi),
    "a Gaussian mean (σ = 0.7) fitted to a mixture": _line(
        _region(rule(-12, 0, 0, 12, count=80), _normal, lambda t: t, [0.8], [0.1], [0])
    ),
}
CONSTANT_PI = {
    "subspace detection, first candidate": DETECTION,
    "a Gaussian scale, selected by sign": _line(
        _region(_LEFT, _spread, lambda t: t, [-0.8], [-0.1], [0]),
        _region(_RIGHT, _normal, lambda t: t, [0.9], [0.4], [-8]),
    ),
}
VANISHING_PI = {
    f"Gaussian means (σ = {sigma}), selected by sign": _line(
        _region(_LEFT, log_f, lambda t: t, [-1.1], [-0.5], [9]),
        _region(_RIGHT, log_f, lambda t: t, [0.9], [0.4], [-9]),
    )
    for sigma in (0.7, 1.2)
    for log_f in [lambda x, t, sigma=sigma: _normal(x, t, sigma)]
}


def tried(id: str | int, says: str, lhs: Any, rhs: Any = None, *more: Any, **options: Any) -> Claim:
    """A general statement, with sides that are functions of a Bench."""
    options.setdefault("on", GENERAL)
    options.setdefault("tolerance", TOLERANCE)
    return Claim(id, lhs, rhs, *more, says=says, **options)


def defined(id: int, says: str, name: str, **options: Any) -> Claim:
    return Claim(id, says=says, defines=f"postselect.{name}", **options)


def per_region(f: Callable[[Bench, int, Region], Any]) -> Callable[[Bench], Array]:
    """A side that is stated for each k."""
    return lambda b: b.each(lambda k, region: f(b, k, region))
