"""Each ready-made rule's targets at one vector x: its own, or the rows of `contrasts`."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from postselect.numeric.arrays import Array, stack_parts
from postselect.numeric.inference import lines
from postselect.numeric.inference.intervals import Targets
from postselect.numeric.inference.offsets import Offsets
from postselect.numeric.structures.frames import Frame
from postselect.symbolic.errors import InputError


def named(stem: str, indices: Iterable[int]) -> list[str]:
    return [f"{stem}[{i}]" for i in indices]


def along(
    x: Array,
    contrasts: Array,
    spread: Callable[[Array], Array] | float,
    line: Callable[[Array], Offsets],
    names: Sequence[str] | None = None,
) -> Targets:
    """Targets `contrasts @ E[x]`. `spread` is σ, or multiplies rows by the noise covariance."""
    scale = np.abs(contrasts).max(axis=1, initial=0)
    unit = contrasts / np.where(scale > 0, scale, 1)[:, None]
    moved = spread(unit) if callable(spread) else spread**2 * unit
    variance = np.einsum("ij,ij->i", unit, moved)
    for row in np.flatnonzero(variance <= 1e-14 * np.einsum("ij,ij->i", abs(unit), abs(moved)))[:1]:
        raise InputError(f"row {row} of contrasts has no variance; leave it out")
    sd = np.sqrt(variance)
    names = named("contrast", range(len(sd))) if names is None else names
    return Targets(names, contrasts @ x, scale * sd, line(moved / sd[:, None]))


def in_parts(contrasts: Array) -> Array:
    """Rows that give Re and then Im of `contrasts @ x`, from x's real and imaginary parts."""
    return np.vstack([stack_parts(contrasts.conj()), stack_parts(1j * contrasts.conj())])


def part_names(names: Sequence[str]) -> list[str]:
    return [f"{part} {name}" for part in ("Re", "Im") for name in names]


def subspace(frame: Frame, threshold: float, k: int, x: Array, contrasts: Array | None) -> Targets:
    """H's coefficients under candidate 0, and every entry of the mean under candidate 1."""
    count = (frame.size if k else frame.columns) // (1 + frame.is_complex)
    names = named("theta", range(count))
    if contrasts is not None:
        names = named("contrast", range(len(contrasts)))
        contrasts = in_parts(contrasts) if frame.is_complex else contrasts
    names = part_names(names) if frame.is_complex else names
    x, sigma = frame.to_real(x), frame.sigma
    residual = frame.residual(x)
    statistic, length = float(frame.statistic(residual)), float(np.sqrt(frame.statistic(x)))

    def spread(rows: Array) -> Array:
        return sigma**2 * (rows if frame.C is None else rows @ frame.C)

    def line(steps: Array) -> Offsets:
        moved = frame.residual(steps)
        rate = 2 * frame.whiten(moved) @ frame.whiten(residual) / sigma**2
        return lines.energy(statistic, rate, frame.statistic(moved), threshold, k, length)

    if contrasts is not None:
        return along(x, contrasts, spread, line, names)
    if k == 0:  # The coefficients are independent of the residual that the rule sees.
        rows = frame.inverse_R @ frame.dual.T
        return along(x, rows, spread, lambda steps: lines.whole(len(steps)), names)
    # The same line for each coordinate, without an N × N matrix of steps.
    variance = np.ones(frame.size) if frame.C is None else np.diagonal(frame.C)
    sd, curvature = sigma * np.sqrt(variance), 1 - (frame.basis**2).sum(axis=1) / variance
    offsets = lines.energy(statistic, 2 * residual / sd, curvature, threshold, k, length)
    return Targets(names, x.copy(), sd, offsets)


def order(
    Q: Array, R: Array, penalty: float, sigma: float, k: int, x: Array, contrasts: Array | None
) -> Targets:
    """The least-squares coefficients of the first k columns of Q R."""

    def line(steps: Array) -> Offsets:
        return lines.order(x @ Q / sigma, steps @ Q / sigma, penalty, k)

    if contrasts is not None:
        return along(x, contrasts, sigma, line)
    return along(x, np.linalg.solve(R[:k, :k], Q[:, :k].T), sigma, line, named("theta", range(k)))


def thresholding(
    cut: float, sigma: float, kept: Array, x: Array, contrasts: Array | None
) -> Targets:
    """The means of the coordinates whose size exceeds `cut`."""
    if contrasts is not None:
        return along(x, contrasts, sigma, partial(lines.thresholding, x, cut=cut, kept=kept))
    value = x[kept]
    end = np.full(len(value), np.inf)
    offsets = Offsets(np.c_[-end, (cut - value) / sigma], np.c_[(-cut - value) / sigma, end])
    return Targets(named("phi", np.flatnonzero(kept)), value, np.full(len(value), sigma), offsets)


def winner(sigma: float, k: int, x: Array, contrasts: Array | None) -> Targets:
    line = partial(lines.winner, x, k=k)
    if contrasts is not None:
        return along(x, contrasts, sigma, line)
    return along(x, np.eye(1, len(x), k), sigma, line, named("phi", [k]))


def lasso(
    X: Array, penalty: float, sigma: float, signs: Array, y: Array, contrasts: Array | None
) -> Targets:
    """The least-squares coefficients of the active columns, given the support and `signs`."""
    line = partial(lines.lasso, y, X=X, penalty=penalty, signs=signs)
    if contrasts is not None:
        return along(y, contrasts, sigma, line)
    Q, R = np.linalg.qr(X[:, signs != 0])
    return along(y, np.linalg.solve(R, Q.T), sigma, line, named("beta", np.flatnonzero(signs)))


def lepski(cov: Array, allowed: Array, j: int, T: Array, contrasts: Array | None) -> Targets:
    line = partial(lines.lepski, T, allowed=allowed, j=j)
    if contrasts is not None:
        return along(T, contrasts, lambda rows: rows @ cov, line)
    return replace(
        along(T, np.eye(1, len(T), j), lambda rows: rows @ cov, line, [f"E[T_{j}]"]),
        note=f"the interval is for E[T_{j}]; only the one widened by bias bounds covers θ",
        bias_index=(j, len(T)),
    )
