"""Estimation after detection: Section VII."""

from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from postselect.numeric.arrays import Array, as_array, as_given, noise_level, positive_number
from postselect.numeric.structures.frames import Frame
from postselect.numeric.structures.radial import Radial
from postselect.problem import Problem
from postselect.symbolic.errors import InputError

MAX_THRESHOLD = 1e12


def subspace_detection(
    H: ArrayLike,
    threshold: Any = None,
    sigma: Any = 1.0,
    *,
    false_alarm: float | None = None,
    cov: ArrayLike | None = None,
    complex: bool | None = None,
) -> Problem:
    """x = φ + noise. Candidate 0 is φ = Hθ and candidate 1 is any φ; (80)-(82).

    Candidate 1 is selected when ‖P⊥x‖²/σ² exceeds the threshold.

    Args:
        H: (N, M), of full column rank, with M < N. No columns gives the energy detector.
        threshold: γ of (82).
        sigma: The noise's standard deviation.
        false_alarm: In place of `threshold`: the probability of selecting 1 when φ = Hθ.
        cov: For coloured noise, of covariance sigma²·cov. The test runs on whitened data.
        complex: Circular complex data, with E|w|² = sigma² in each entry. The statistic is then
            2‖P⊥x‖²/σ², which is χ² with 2(N − M) degrees of freedom. By default, whether H or
            cov is complex.
    """
    matrix = as_array(H, "H", allow_complex=complex is not False)
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or matrix.shape[0] <= matrix.shape[1]:
        raise InputError(
            f"H must be an N × M matrix with fewer columns than rows, but has shape {matrix.shape}"
        )
    C = None if cov is None else _covariance(cov, len(matrix), complex is not False)
    is_complex = bool(complex) or np.iscomplexobj(matrix) or np.iscomplexobj(C)  # type: ignore[arg-type]
    frame = Frame(matrix.copy(), noise_level(sigma), C, is_complex)
    threshold = _threshold(threshold, false_alarm, frame.size - frame.columns)
    given = (np.array(H), sigma, None if cov is None else np.array(cov))
    settings = {"N": len(matrix), "M": matrix.shape[1], "threshold": threshold, "sigma": sigma}
    return Problem.from_solver(Radial(frame, threshold, given), "subspace_detection", settings)


def _threshold(threshold: Any, false_alarm: float | None, df: int) -> Any:
    if (threshold is None) == (false_alarm is None):
        raise InputError("give either threshold or false_alarm, and not both")
    if false_alarm is not None:
        if not positive_number(false_alarm, "false_alarm") < 1:
            raise InputError(f"false_alarm must be a probability below 1, not {false_alarm}")
        return float(chdtri(df, float(false_alarm)))
    value = positive_number(threshold, "threshold", allow_zero=True)
    if value > MAX_THRESHOLD:
        raise InputError(f"threshold is {value:g}, past the limit of {MAX_THRESHOLD:g}")
    return as_given(threshold, "threshold")


def _covariance(cov: ArrayLike, size: int, allow_complex: bool) -> Array:
    C = as_array(cov, "cov", allow_complex=allow_complex)
    if C.shape != (size, size):
        raise InputError(f"cov must have shape {(size, size)} to match H, not {C.shape}")
    if np.abs(C - C.conj().T).max() > 1e-12 * np.abs(C).max():
        raise InputError("cov must be symmetric (Hermitian, if complex)")
    try:
        np.linalg.cholesky(C)
    except np.linalg.LinAlgError:
        raise InputError("cov must be positive definite") from None
    return C.copy()
