"""Estimation after detection: Section VII."""

from collections.abc import Callable
from functools import partial
from typing import Annotated, Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import chdtri

from postselect.numeric.arrays import Array, as_array, as_given, positive_number
from postselect.numeric.candidates.complex_regression import (
    InParts,
    design_in_parts,
    noise_in_parts,
)
from postselect.numeric.candidates.designs import Design, column_names
from postselect.numeric.candidates.frames import Frame, as_real
from postselect.numeric.noise import Noise
from postselect.numeric.selection.solver import Solver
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
    within: Annotated[
        ArrayLike | None, Option(Kind.MATRIX, "The larger model's columns, for the F test.")
    ] = None,
    cov: Covariance = None,
    complex: Annotated[bool | None, Option(Kind.IS_COMPLEX)] = None,
) -> Problem:
    """x = φ + noise. Candidate 0 is φ = Hθ and candidate 1 is any φ; (80)-(82).

    Candidate 1 is selected when ‖P⊥x‖²/σ² exceeds the threshold. With sigma="unknown" and
    `within`, this is the F test: candidate 1 is φ = Gθ, and each θ ends with σ².

    Args:
        H: (N, M), of full column rank, with M < N. No columns gives the energy detector.
        threshold: γ of (82), or the threshold on F.
        sigma: The noise's standard deviation: one number, one for each entry, or "unknown".
        false_alarm: In place of `threshold`: the probability of selecting 1 when φ = Hθ.
        within: G, (N, K), of full column rank, with M < K < N. Its span holds H's.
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
    noise = Noise.of(len(matrix), sigma, cov, real=complex is False, unknown=True)
    C = None if noise.shape is None else noise.matrix_shape
    is_complex = bool(complex) or np.iscomplexobj(matrix) or np.iscomplexobj(C)  # type: ignore[arg-type]
    if noise.is_unknown or within is not None:
        G = _larger_model(within, noise, matrix.shape, complex is not False)
        settings = {"N": len(G), "M": matrix.shape[1], "K": G.shape[1]}
        parts = 2 if is_complex or np.iscomplexobj(G) else 1
        degrees = parts * (G.shape[1] - matrix.shape[1]), parts * (len(G) - G.shape[1])
        threshold = _threshold(threshold, false_alarm, partial(_f_quantile, *degrees))
        test = _f_test((H, within), C, noise, threshold, parts)
        settings |= {"threshold": threshold, "sigma": noise.given}
        return ReadyMade(test, "subspace_detection", settings)
    frame = Frame(matrix.copy(), noise.sigma, C, is_complex)
    threshold = _threshold(threshold, false_alarm, partial(chdtri, frame.size - frame.columns))
    given = np.array(H), C if cov is None else np.array(cov)
    settings = {
        "N": len(matrix),
        "M": matrix.shape[1],
        "threshold": threshold,
        "sigma": noise.given,
    }
    solver = Radial(frame, noise, threshold, given, column_names(H))
    return ReadyMade(solver, "subspace_detection", settings)


def _larger_model(
    within: ArrayLike | None, noise: Noise, shape: tuple[int, ...], allow_complex: bool
) -> Array:
    if within is None:
        raise InputError(
            'sigma="unknown" needs residuals, and a free mean leaves none; give the columns of a '
            "larger model as within=, for the F test, or a number for sigma"
        )
    if not noise.is_unknown:
        raise InputError(
            'within= makes the F test, which needs sigma="unknown". With a known sigma, leave '
            "it out, and give Q.T @ H and Q.T @ x, for an orthonormal basis Q of the larger model"
        )
    G = as_array(within, "within", allow_complex=allow_complex)
    G = G[:, None] if G.ndim == 1 else G
    if G.ndim != 2 or len(G) != shape[0] or not shape[1] < G.shape[1] < shape[0]:
        raise InputError(
            f"within must have H's {shape[0]} rows, and more columns than H's {shape[1]} but fewer "
            f"than the rows, not shape {G.shape}; give H's columns and the tested ones together"
        )
    return G


def _f_test(
    given: tuple[Any, Any], C: Array | None, noise: Noise, threshold: float, parts: int
) -> Solver:
    from postselect.numeric.events.cfar import Cfar, Nest

    none = np.empty((parts * noise.size, 0))
    H, G = (
        (Design.of, design_in_parts)[parts - 1](X) if np.size(X) else Design(none, none, None)
        for X in given
    )
    nest = Nest(H.matrix, G.matrix, C if C is None or parts == 1 else as_real(C))
    if parts == 1:
        return Cfar((H, G), nest, noise, threshold)
    return InParts(Cfar((H, G), nest, noise_in_parts(noise), threshold), noise)


def _f_quantile(dfn: int, dfd: int, probability: float) -> float:
    from postselect.numeric.tails.checked import ncf_isf

    return float(ncf_isf(probability, dfn, dfd, 0))


def _threshold(
    threshold: float | None, false_alarm: float | None, quantile: Callable[[float], float]
) -> float:
    if (threshold is None) == (false_alarm is None):
        raise InputError("give either threshold or false_alarm, and not both")
    if false_alarm is not None:
        if not positive_number(false_alarm, "false_alarm") < 1:
            raise InputError(f"false_alarm must be a probability below 1, not {false_alarm}")
        threshold = float(quantile(float(false_alarm)))
    value = positive_number(threshold, "threshold", allow_zero=True)
    if value > MAX_THRESHOLD:
        raise LimitError(f"threshold is {value:g}, past the limit of {MAX_THRESHOLD:g}")
    return as_given(threshold, "threshold")
