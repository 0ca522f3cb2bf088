"""Estimation after detection: Section VII."""

from typing import Annotated

import numpy as np
from scipy.special import chdtri

from postselect.numeric.arrays import as_array, as_given, positive_number
from postselect.numeric.candidates.designs import column_names
from postselect.numeric.candidates.frames import Frame
from postselect.numeric.noise import Noise
from postselect.options import Columns, Covariance, Kind, Option, Sigmas
from postselect.problem import Problem, ReadyMade
from postselect.symbolic.errors import InputError, LimitError

MAX_THRESHOLD = 1e12


def subspace_detection(
    H: Annotated[
        Columns, Option(Kind.DESIGN, "there is no design, so this is the energy detector")
    ],
    threshold: Annotated[float | None, Option(Kind.NUMBER, "γ.")] = None,
    sigma: Sigmas = None,
    *,
    false_alarm: Annotated[
        float | None, Option(Kind.NUMBER, "A probability in place of γ.")
    ] = None,
    cov: Covariance = None,
    complex: Annotated[bool | None, Option(Kind.IS_COMPLEX)] = None,
) -> Problem:
    """x = φ + noise. Candidate 0 is φ = Hθ and candidate 1 is any φ; (80)-(82).

    Candidate 1 is selected when ‖P⊥x‖²/σ² exceeds the threshold.

    Args:
        H: (N, M), of full column rank, with M < N. No columns gives the energy detector.
        threshold: γ of (82).
        sigma: The noise's standard deviation: one number, or one for each entry.
        false_alarm: In place of `threshold`: the probability of selecting 1 when φ = Hθ.
        cov: For coloured noise, of covariance sigma²·cov. The test runs on whitened data.
        complex: Circular complex data, with E|w|² = sigma² in each entry. The statistic is then
            2‖P⊥x‖²/σ², which is χ² with 2(N − M) degrees of freedom. By default, whether H or
            cov is complex.
    """
    from postselect.numeric.events.quadric import Radial

    matrix = as_array(H, "H", allow_complex=complex is not False)
    matrix = matrix[:, None] if matrix.ndim == 1 else matrix
    if matrix.ndim != 2 or matrix.shape[0] <= matrix.shape[1]:
        raise InputError(
            f"H must be an N × M matrix with fewer columns than rows, but has shape {matrix.shape}"
        )
    noise = Noise.of(len(matrix), sigma, cov, real=complex is False)
    C = None if noise.shape is None else noise.matrix_shape
    is_complex = bool(complex) or np.iscomplexobj(matrix) or np.iscomplexobj(C)  # type: ignore[arg-type]
    frame = Frame(matrix.copy(), noise.sigma, C, is_complex)
    threshold = _threshold(threshold, false_alarm, frame.size - frame.columns)
    given = np.array(H), C if cov is None else np.array(cov)
    settings = {
        "N": len(matrix),
        "M": matrix.shape[1],
        "threshold": threshold,
        "sigma": noise.given,
    }
    solver = Radial(frame, noise, threshold, given, column_names(H))
    return ReadyMade(solver, "subspace_detection", settings)


def _threshold(threshold: float | None, false_alarm: float | None, df: int) -> float:
    if (threshold is None) == (false_alarm is None):
        raise InputError("give either threshold or false_alarm, and not both")
    if false_alarm is not None:
        if not positive_number(false_alarm, "false_alarm") < 1:
            raise InputError(f"false_alarm must be a probability below 1, not {false_alarm}")
        return float(chdtri(df, float(false_alarm)))
    value = positive_number(threshold, "threshold", allow_zero=True)
    if value > MAX_THRESHOLD:
        raise LimitError(f"threshold is {value:g}, past the limit of {MAX_THRESHOLD:g}")
    return as_given(threshold, "threshold")
