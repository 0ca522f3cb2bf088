"""Lines and arcs in one form, for rules that read the residual as well as the fit.

At w ≥ 0 a path is at origin + s·step + g·residual. Its homogeneous coordinates (1, s, g)·D are
quadratics in w, so a margin that is linear in the data is a quadratic in w, and one that is
quadratic is a quartic. On a line s = w. On an arc w/2 is the radius times tan(angle/2).
"""

from typing import NamedTuple

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.inference.pieces import Lines

FAR = 1e60
HALVINGS = 64


class Paths(NamedTuple):
    """Every line forwards, and then every line backwards."""

    coefficients: Array
    """(paths, coordinate, power of w)."""
    stop: Array
    length: Array

    @classmethod
    def of(cls, lines: Lines, part: Array) -> "Paths":
        """`part` numbers some of the lines. With `lines.rss`, they are arcs."""

        def twice(values: Array) -> Array:
            return np.tile(np.broadcast_to(values, lines.shape).flat[part], 2)

        way = np.repeat([1.0, -1.0], len(part))
        terms = np.zeros((len(way), 3, 3))
        terms[:, 0, 0], terms[:, 1, 1] = 1, way
        if lines.rss is None:
            return cls(terms, np.full(len(way), np.inf), twice(lines.length))
        value, rate = map(twice, lines.rss)
        height, centre = np.sqrt(value), way * rate / 2
        radius = np.hypot(height, centre)
        terms[:, 0, 2] = 1 / (2 * radius) ** 2
        terms[:, 1, 1:] = (way * [height / radius, centre / (2 * radius**2)]).T
        terms[:, 2, 1:] = np.transpose([centre / (height * radius), -1 / (2 * radius**2)])
        slope = ((radius + np.abs(centre)) / height) ** np.where(centre > 0, 1, -1)
        return cls(terms, 2 * radius * slope, twice(lines.length))

    def about(self, paths: Array, at: Array) -> Array:
        """The coefficients, in powers of w − at."""
        terms, at = self.coefficients[paths], at[:, None]
        rate = terms[..., 1] + at * terms[..., 2]
        terms[..., 0] += at * rate
        terms[..., 1] = rate + at * terms[..., 2]
        return terms

    def distance(self, paths: Array, at: Array) -> Array:
        """|s|. The end of a path counts as infinitely far."""
        ended = at >= self.stop[paths]
        point = self.about(paths, np.where(ended, 0, at))[..., 0]
        return np.where(ended, np.inf, np.abs(point[:, 1]) / point[:, 0])

    def negative(self, paths: Array, forms: Array, start: Array, end: Array) -> tuple[Array, ...]:
        """Where each 3 × 3 quadratic form is negative between its ends: which, from and to."""
        terms = self.about(paths, start)
        products, quartic = terms.mT @ forms @ terms, np.zeros((5, len(paths)))
        for i, j in np.ndindex(3, 3):
            quartic[i + j] += products[:, i, j]
        length = np.minimum(end - start, FAR)
        near = np.flatnonzero(_value(np.r_[quartic[:1], quartic[1:].clip(max=0)], length) < 0)
        cuts = _sign_changes(quartic[:, near], length[near])
        below = _value(quartic[:, near], np.sinh(np.arcsinh([cuts[1:], cuts[:-1]]).mean(0))) < 0
        cuts = np.where(cuts < length[near], start[near] + cuts, end[near])
        place, which = np.nonzero(below & (cuts[1:] > cuts[:-1]))
        return near[which], cuts[place, which], cuts[place + 1, which]


def _value(polynomials: Array, at: Array) -> Array:
    return np.polynomial.polynomial.polyval(at, polynomials, tensor=False)


def _sign_changes(polynomials: Array, length: Array) -> Array:
    """Points from 0 to `length`, in order, between which each polynomial keeps its sign.

    It is monotone between its derivative's, so each of those stretches holds one root at most.
    """
    if len(polynomials) == 1:
        return np.stack([0 * length, length])
    cuts = _sign_changes(np.polynomial.polynomial.polyder(polynomials), length)
    signs, roots = _value(polynomials, cuts) < 0, cuts[1:].copy()
    place, which = np.nonzero(signs[1:] != signs[:-1])
    if len(which):
        # Halving the bits of a positive float finds a root of any size to its last digit.
        low, high = (cuts[place + side, which].view(np.int64) for side in (0, 1))
        own, sign = polynomials[:, which], signs[place, which]
        for _ in range(HALVINGS):
            middle = low + (high - low) // 2
            before = (_value(own, middle.view(float)) < 0) == sign
            low, high = np.where(before, middle, low), np.where(before, high, middle)
        roots[place, which] = low.view(float)
    return np.vstack([cuts[0], roots, length])
