"""The modulus of z ~ N(δ, I) with |δ| = d, in one real part or two: a folded normal, or Rice."""

import numpy as np
from scipy.special import erfcx, i0e, i1e, log_ndtr

from postselect.numeric.arrays import Array
from postselect.numeric.tails import special

LEAST = 1e-9
"""A complex mean is taken to be this long at least, so that it has a direction."""


def lengths(delta: Array, parts: int) -> Array:
    """Of each coordinate's mean, whose parts lie side by side."""
    return np.abs(delta) if parts == 1 else np.hypot(delta[..., ::2], delta[..., 1::2]).clip(LEAST)


def folding(z: Array, d: Array | float, parts: int) -> Array:
    """The density of the modulus at z, over exp(−(z − d)²/2)."""
    return (1 + np.exp(-2 * z * d)) / np.sqrt(2 * np.pi) if parts == 1 else z * i0e(z * d)


def cosine(z: Array, d: Array, parts: int) -> Array:
    """The mean cosine of the angle between z and δ, given the modulus."""
    return np.tanh(z * d) if parts == 1 else i1e(z * d) / i0e(z * d)


def log_beyond(y: Array, d: Array | float, parts: int) -> Array:
    """log P(|z| > y)."""
    if parts == 1:
        return np.logaddexp(log_ndtr(d - y), log_ndtr(-d - y))
    return special.ncx2_logsf(y**2, 2, d**2)


def beyond_slopes(y: Array, d: Array, parts: int, log_p: Array) -> tuple[Array, Array]:
    """The first two derivatives of P(|z| > y) in d, each over that probability."""
    if parts == 1:
        ends = np.stack([y - d, y + d])
        shares = np.exp(log_ndtr(-ends) - log_p)
        densities = shares * np.sqrt(2 / np.pi) / erfcx(np.maximum(ends, -30) / np.sqrt(2))
        return densities[0] - densities[1], (ends * densities).sum(axis=0)
    edge, first = y * np.exp(-((y - d) ** 2) / 2 - log_p), i1e(y * d)
    return edge * first, edge * (y * i0e(y * d) - (d + 1 / d) * first)


def lifted(delta: Array, slope: Array, bend: Array, parts: int) -> tuple[Array, Array]:
    """A gradient and a Hessian in the lengths, as those in the means."""
    if parts == 1:
        signs = np.where(delta < 0, -1.0, 1.0)
        return slope * signs, bend * signs[:, :, None] * signs[:, None, :]
    angles, (rows, count) = np.arctan2(delta[:, 1::2], delta[:, ::2]), slope.shape
    along = np.stack([np.cos(angles), np.sin(angles)], axis=-1)
    across, own = along[..., ::-1] * [-1, 1], np.arange(count)
    whole = np.einsum("bjk,bjp,bkq->bjpkq", bend, along, along)
    whole[:, own, :, own] += np.einsum(
        "bj,bjp,bjq->jbpq", slope / lengths(delta, 2), across, across
    )
    return (slope[..., None] * along).reshape(delta.shape), whole.reshape(rows, *[2 * count] * 2)


def across(delta: Array, mu: Array, theta: Array, A: Array, B: Array) -> Array:
    """A, B and the MCRB across δ, from E[z], ϑ, A and B along it, where the rule sees only |z|.

    A function of the length alone bends, across, by its slope over the length.
    """
    at_zero = (delta == 0) | (theta == 0)
    A = np.where(at_zero, A, -mu / np.where(at_zero, 1, theta))
    B = np.where(at_zero, B, mu / np.where(at_zero, 1, delta))
    return np.array([A, B, B / A**2])


def draw_beyond(cut: float, d: float, levels: Array, rng: np.random.Generator) -> Array:
    """Complex z with mean d, given |z| > cut. Its modulus lies at these levels of its law."""
    low, high = max(cut, d - 7), max(cut, d) + 25 / max(cut - d, 3)
    grid = np.linspace(low, high, 1024)
    logs = log_beyond(grid, d, 2)
    length = np.interp(levels, -np.expm1(logs - logs[0]), grid)
    return length * np.exp(1j * rng.vonmises(0, length * d))
