"""The global maximum of a line array's likelihood, for a batch of sample covariances.

A climb starts from ESPRIT. Unless it nearly attains what any covariance of that rank could, others
start from adding sources one at a time, and from moving each source to where one would gain most.
"""

import numpy as np

from postselect.numeric.arrays import Array
from postselect.numeric.models.wishart import LineArray, coordinates, matrices
from postselect.numeric.newton import Jet, Objective, approach, maximise

GRID = 16
"""Directions scanned for each sensor."""
PEAKS = 2
ROUNDS = 8
STEPS = 60
NEARLY = 0.25
"""A fit is kept if it falls short by less than this share of what the weakest source brings."""
BLOCK = 2**20


def likeliest(model: LineArray, y: Array) -> tuple[Array, Array]:
    """θ for each row, and whether it is a strict maximum."""
    if not model.count or not len(y):
        noise = y[:, : model.sensors].mean(axis=1, keepdims=True)
        return noise.repeat(model.dimension, axis=1), np.ones(len(y), dtype=bool)
    blocks = np.array_split(y, 1 + y.size * model.dimension // BLOCK)
    with np.errstate(all="ignore"):
        theta, converged = zip(*(_search(model, own) for own in blocks if len(own)), strict=True)
    return model.nearest(np.concatenate(theta)), np.concatenate(converged)


def _search(model: LineArray, y: Array) -> tuple[Array, Array]:
    k, unit = model.count, y[:, : model.sensors].mean(axis=1, keepdims=True)
    y = y / unit
    values, vectors = np.linalg.eigh(matrices(y))
    theta, height = _climb(model, y, _esprit(values, vectors, k))
    fewer, most = (_ceiling(values, rank) * model.snapshots for rank in (k - 1, k))

    def improved(rows: Array, starts: list[Array]) -> Array:
        found, heights = _climb(model, np.tile(y[rows], (len(starts), 1)), np.concatenate(starts))
        best = heights.reshape(len(starts), -1).argmax(axis=0) * len(rows) + np.arange(len(rows))
        gains = heights[best] > height[rows] + 1e-5
        theta[rows[gains]], height[rows[gains]] = found[best[gains]], heights[best[gains]]
        return rows[gains]

    rows = np.flatnonzero(~(most - height < NEARLY * (most - fewer)))
    if len(rows):
        start = values[rows, :-k].mean(axis=1, keepdims=True)
        for _ in range(k - 1):
            start = _additions(y[rows], start)[0]
        improved(rows, _additions(y[rows], start))
    for _ in range(ROUNDS * (k > 1)):
        if len(rows):
            rows = improved(rows, _moves(y[rows], theta[rows]))
    # The last step is still taken, and rounding blurs the noise by the spread of the eigenvalues.
    tolerance = np.clip(1e-15 * np.max(values[:, -1] / values[:, 0]), 1e-7, 1e-4)
    found, converged = maximise(_in_logs(model, y), _logs(theta), tolerance)
    theta = _logs(found, undo=True)
    theta[:, k:] *= unit
    return theta, converged


def _ceiling(values: Array, rank: int) -> Array:
    """The most that a snapshot's log-likelihood can be, with noise and any signal of this rank."""
    size = values.shape[1]
    noise, signal = np.split(values, [size - rank], axis=1)
    volume = (size - rank) * np.log(noise.mean(axis=1)) + np.log(signal).sum(axis=1)
    return -volume - size * np.log(np.e * np.pi)


def _steering(omegas: Array, size: int) -> Array:
    return np.exp(1j * np.arange(size)[:, None] * omegas[..., None, :])


def _esprit(values: Array, vectors: Array, k: int) -> Array:
    signal, size = vectors[..., -k:], values.shape[1]
    omegas = np.angle(np.linalg.eigvals(np.linalg.pinv(signal[:, :-1]) @ signal[:, 1:]))
    A, noise = _steering(omegas, size), values[:, :-k].mean(axis=1, keepdims=True)
    powers = np.matvec(np.abs(np.linalg.pinv(A) @ signal) ** 2, values[:, -k:] - noise)
    # Close directions make least squares wild; Bartlett's spectrum lies above the power.
    most = np.matvec(np.abs(A.conj().mT @ vectors) ** 2, values) / size**2
    return np.c_[omegas, np.clip(powers, 0.01 * noise / size, most), noise]


def _additions(y: Array, theta: Array) -> list[Array]:
    """θ with one more source, at each of the directions where it would gain most."""
    S, k = matrices(y), theta.shape[1] // 2
    size, rows = S.shape[-1], np.arange(len(y))
    A = _steering(theta[:, :k], size)
    W = np.linalg.inv(A * theta[:, None, k:-1] @ A.conj().mT + theta[:, -1:, None] * np.eye(size))
    grid = np.linspace(-np.pi, np.pi, GRID * size, endpoint=False)
    beams = _steering(grid[:, None], size)
    beams = coordinates(beams @ beams.conj().mT).T
    expected = coordinates(W) @ beams
    ratio = coordinates(W @ S @ W) @ beams / expected
    is_peak = (ratio > np.roll(ratio, 1, axis=1)) & (ratio >= np.roll(ratio, -1, axis=1))
    found = []
    for place in np.argsort(-ratio * is_peak, axis=1)[:, :PEAKS].T:
        power = np.maximum(ratio[rows, place] - 1, 0.02) / expected[rows, place]
        found.append(np.c_[theta[:, :k], grid[place], theta[:, k:-1], power, theta[:, -1]])
    return found


def _moves(y: Array, theta: Array) -> list[Array]:
    """Each source in turn goes to where one more would gain most."""
    k = theta.shape[1] // 2
    return [
        np.delete(more, [own, k + 1 + own], axis=1)
        for more in _additions(y, theta)
        for own in range(k)
    ]


def _climb(model: LineArray, y: Array, start: Array) -> tuple[Array, Array]:
    found, heights = approach(_in_logs(model, y), _logs(start), STEPS, 0, 1e-6)
    return _logs(found, undo=True), heights


def _logs(theta: Array, undo: bool = False) -> Array:
    k = theta.shape[1] // 2
    return np.c_[theta[:, :k], (np.exp if undo else np.log)(theta[:, k:])]


def _in_logs(model: LineArray, y: Array) -> Objective:
    """The likelihood in the logarithms of the powers, in which it is more nearly concave."""
    is_power, own = np.arange(model.dimension) >= model.count, np.arange(model.dimension)

    def objective(point: Array, rows: Array) -> Jet:
        theta = _logs(point, undo=True)
        value, score, hessian = model.jet(y[rows], theta)
        scale = np.where(is_power, theta, 1)
        score, hessian = score * scale, hessian * scale[:, None] * scale[..., None]
        hessian[:, own, own] += score * is_power
        return value, score, hessian

    return objective
