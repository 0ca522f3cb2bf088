"""Lepski's rule: the coarsest estimate that agrees with every finer one."""

import math
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import numpy as np

from postselect.lepski_results import Benchmark, Selection, Smoothed, TargetRisk
from postselect.numeric.arrays import Array, as_array, positive_number, whole_number
from postselect.numeric.lepski import (
    Norm,
    checked_delta,
    checked_thresholds,
    first_passing,
    positive,
    simulate_errors,
    thresholds,
)
from postselect.numeric.noise import checked_covariance
from postselect.smoothing import smooth
from postselect.symbolic.errors import InputError

if TYPE_CHECKING:
    from postselect.problem import Problem

__all__ = ["benchmark", "linear_smoothers", "problem", "risk", "select", "smooth", "thresholds"]

NORMS = {"l1": 1, "l2": 2, "euclidean": 2, "rms": 2, "sup": np.inf, "max": np.inf, "inf": np.inf}


def select(
    estimates: Any,
    thresholds: Any,
    constant: float = 4.0,
    *,
    norm: str | float | Callable[[Array], float] | None = None,
    axis: int | None = None,
) -> Selection:
    """The smallest j with |T_j − T_k| ≤ constant·s_k for every finer k.

    `estimates` is (..., J), coarse to fine, and `thresholds` is (J,) or one row per sequence.
    With a `norm`, each estimate is a vector or a function's values on a grid: (..., J, points).
    The norm is "l1", "l2", "rms", "sup", a number p ≥ 1, or a function of one difference.
    `axis` names another coarse-to-fine axis; with a norm, the axes after it make one estimate.
    """
    T = as_array(estimates, "estimates", allow_complex=True)
    least = 1 if norm is None else 2
    if T.ndim < least:
        wanted = "a sequence" if norm is None else "one row per candidate when a norm is given"
        raise InputError(f"estimates has shape {T.shape}; give {wanted}, coarse to fine")
    axis = whole_number(-least if axis is None else axis, "axis", least=-T.ndim, most=T.ndim - 1)
    axis %= T.ndim
    place = T.ndim - 1 if norm is None else min(axis, T.ndim - 2)
    T = np.moveaxis(T, axis, place).copy()
    batch, shape = T.shape[:place], T.shape[place:]
    if 0 in shape:
        raise InputError("estimates is empty; give at least one candidate")
    s = checked_thresholds(thresholds, T.shape[: place + 1])
    constant = positive_number(constant, "constant")
    size = np.abs if norm is None else _norm(norm)
    rows = T.reshape(-1, *shape)
    allowed = np.broadcast_to(constant * s, (*batch, shape[0]))
    index = first_passing(rows, allowed.reshape(-1, shape[0]), size)
    chosen = rows[np.arange(len(rows)), index].reshape(batch + shape[1:])[()]
    found = index.reshape(batch) if batch else int(index[0])
    return Selection(found, chosen, T, np.broadcast_to(s, allowed.shape), constant, size)


def benchmark(
    bias_bounds: Any,
    thresholds: Any,
    *,
    sd: Any = None,
    delta: float | None = None,
    constant: float = 4.0,
) -> Benchmark:
    """The coarsest j* with B_j ≤ s_j, and the guarantee |T_selected − θ| ≤ (constant + 2)·s_j*.

    The guarantee holds whenever every estimate is within its threshold of its mean. For a lower
    bound on the probability of that, give the Gaussian estimates' `sd`, or the `delta` that the
    thresholds were made with. With both, `sd` decides.
    """
    B = as_array(bias_bounds, "bias_bounds")
    if B.ndim != 1 or not B.size or (B < 0).any() or (np.diff(B) > 0).any():
        raise InputError(
            "bias_bounds must be one sequence, not negative, that never rises from coarse to fine"
        )
    s = checked_thresholds(thresholds, B.shape, "bias_bounds")
    if positive_number(constant, "constant") < 4:
        raise InputError(f"constant is {constant}; the guarantee needs 4 or more")
    probability = None if delta is None else 1 - checked_delta(delta)
    if sd is not None:
        sd = positive(sd, "sd")
        if sd.shape != s.shape:
            raise InputError(f"sd has shape {sd.shape}; give {len(s)} numbers, one per candidate")
        probability = max(0.0, 1 - sum(math.erfc(z / math.sqrt(2)) for z in s / sd))
    if not (s >= B).any():
        note = "no benchmark exists: every bias bound is above its threshold; add finer candidates"
        return Benchmark(None, None, None, note)
    j = int(np.argmax(s >= B))
    note = "holds whenever every estimate is within its threshold of its mean"
    note += "; give sd or delta for the probability" if probability is None else ""
    return Benchmark(j, float((constant + 2) * s[j]), probability, note)


def linear_smoothers(weights: Any, y: Any, sigma: Any = None, *, noise_cov: Any = None) -> Smoothed:
    """The estimates `weights[j] @ y` and their covariance, with the candidates on the last axis.

    `weights[j]` is the j-th smoother, coarse to fine: N weights, or a (points, N) matrix.
    `y` is (N,) or (batch, N). Give the noise as `sigma`, one deviation or one per observation,
    or as an N×N `noise_cov`.
    """
    if isinstance(weights, list | tuple):
        weights = [one.toarray() if hasattr(one, "toarray") else one for one in weights]
    W, y = as_array(weights, "weights"), as_array(y, "y")
    y = y[:, 0] if y.shape == (*W.shape[-1:], 1) and y.size > 1 else y
    if W.ndim < 2 or y.shape[-1:] != W.shape[-1:]:
        raise InputError(
            f"weights has shape {W.shape} and y has {y.shape}; give (J, N) or (J, points, N) "
            "weights for N observations"
        )
    if (sigma is None) == (noise_cov is None):
        raise InputError("give the noise as either sigma or noise_cov")
    W = np.moveaxis(W, 0, -2)
    noise = positive(sigma, "sigma") if noise_cov is None else _covariance(noise_cov, "noise_cov")
    N = y.shape[-1]
    if noise.shape not in ([(), (N,)] if noise_cov is None else [(N, N)]):
        raise InputError(
            f"the noise has shape {noise.shape}; give sigma as 1 or {N} numbers, "
            f"or noise_cov as {N}×{N}"
        )
    cov = (W * noise**2 if noise_cov is None else W @ noise) @ W.mT
    sd = np.sqrt(np.diagonal(cov, axis1=-2, axis2=-1).clip(min=0))
    return Smoothed(np.tensordot(y, W, (-1, -1)), (cov + cov.mT) / 2, sd)


def problem(cov: Any, thresholds: Any, constant: float = 4.0) -> "Problem":
    """Lepski's rule on T ~ N(φ, cov), where every candidate is the model with free means.

    Its estimates, risks and bounds are about φ = E[T]. For T_j as an estimate of θ, see `risk`.
    """
    # The rule itself needs none of the engine, so that waits until a Problem is asked for.
    from postselect.problems.lepski import lepski

    return lepski(cov, as_array(thresholds, "thresholds"), constant=constant)


def risk(
    mean: Any,
    cov: Any,
    thresholds: Any,
    target: Any,
    *,
    constant: float = 4.0,
    trials: int = 10**5,
    seed: int | None = 0,
) -> TargetRisk:
    """The MSE and bias of Lepski's estimate about `target`, for T ~ N(mean, cov), by simulation.

    `mean` is (..., J); leading axes are separate problems, simulated independently.
    """
    mean, target = np.atleast_1d(as_array(mean, "mean")), as_array(target, "target")
    cov, batch, J = _covariance(cov, "cov"), mean.shape[:-1], mean.shape[-1]
    if cov.shape not in [(J, J), (*batch, J, J)] or target.shape not in [(), batch]:
        raise InputError(
            f"mean has shape {mean.shape}, cov {cov.shape} and target {target.shape}; "
            f"give a {J}×{J} cov and one target for each sequence of means"
        )
    s = checked_thresholds(thresholds, mean.shape, "mean")
    allowed = np.broadcast_to(positive_number(constant, "constant") * s, mean.shape)
    trials = whole_number(trials, "trials", least=2)
    rng = np.random.default_rng(seed and whole_number(seed, "seed", least=0))
    bias, cov = mean - target[..., None], np.broadcast_to(cov, (*batch, J, J))
    moments, errors, p = np.empty((2, *batch)), np.empty((2, *batch)), np.empty(mean.shape)
    for i in np.ndindex(batch):
        moments[:, *i], errors[:, *i], p[i] = simulate_errors(
            bias[i], cov[i], allowed[i], trials, rng
        )
    return TargetRisk(
        mse=moments[1],
        mse_se=errors[1],
        bias=moments[0],
        bias_se=errors[0],
        probabilities=p,
        # A candidate that no trial selected is rare, not impossible.
        probabilities_se=np.sqrt(np.maximum(p * (1 - p), 1 / trials) / trials),
        fixed_mse=bias**2 + np.diagonal(cov, axis1=-2, axis2=-1),
        method=f"sampling, {trials:,} trials",
    )


def _covariance(value: Any, name: str) -> Array:
    return checked_covariance(as_array(value, name), name, definite=False)


def _norm(norm: Any) -> Norm:
    if callable(norm):

        def each(differences: Array) -> Array:
            sizes = [[norm(one) for one in row] for row in differences]
            size = as_array(sizes, "the value of norm")
            if size.shape != differences.shape[:2] or (size < 0).any():
                raise InputError("norm must give one number, not negative, for one difference")
            return size

        return each
    p = NORMS.get(norm.lower()) if isinstance(norm, str) else norm
    if not isinstance(p, int | float | np.number) or not p >= 1:
        raise InputError(f"norm must be one of {', '.join(NORMS)}, a number p ≥ 1 or a function")

    def p_norm(differences: Array) -> Array:
        flat = differences.reshape(*differences.shape[:2], math.prod(differences.shape[2:]))
        if 2 < p < np.inf:  # High powers of ordinary numbers overflow, or vanish.
            top = np.abs(flat).max(axis=-1, keepdims=True).clip(min=np.finfo(float).tiny)
            return top[..., 0] * np.linalg.norm(flat / top, float(p), axis=-1)
        size = np.linalg.norm(flat, float(p), axis=-1)
        return size / math.sqrt(flat.shape[-1]) if str(norm).lower() == "rms" else size

    return p_norm
