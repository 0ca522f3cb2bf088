"""A user's design matrix: checked, named, and made orthonormal in either arithmetic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import mpmath
import numpy as np
from numpy.typing import ArrayLike

from postselect.numeric.arrays import Array, as_given, is_exact, to_mpmath, working_digits
from postselect.numeric.linalg import solve
from postselect.symbolic.errors import InputError

SINGULAR = 1e14
ILL_CONDITIONED = 1e6


def column_names(table: object) -> list[str] | None:
    """Of a DataFrame."""
    columns = getattr(table, "columns", None)
    return None if columns is None else list(map(str, columns))


def _check_table(table: Any) -> None:
    """Name the column of a DataFrame that is at fault."""
    if not hasattr(table, "select_dtypes"):
        return
    for name, column in table.items():
        if column.isna().any():
            raise InputError(
                f"column {name!r} of X has no value in row {column.isna().idxmax()!r}; drop such "
                "rows from X and the data, as with dropna()"
            )
        if column.dtype.kind == "O" and any(isinstance(cell, str) for cell in column):
            raise InputError(
                f"column {name!r} of X holds text; drop it, or make indicators with pd.get_dummies"
            )


def check_rows(x: object, labels: Sequence[object] | None) -> None:
    """Data that carry an index must have the design's, since rows are paired by position."""
    if labels is None or not (axes := getattr(x, "axes", None)):
        return
    own = axes[0] if len(axes[-1]) == 1 else axes[-1]
    if len(own) == len(labels) and not own.equals(labels):
        raise InputError(
            "the index of x differs from that of the design's rows; align them with "
            "x.loc[X.index], or pass x.to_numpy() to pair the rows by position"
        )


@dataclass(frozen=True, eq=False)
class Design:
    matrix: Array
    given: Array
    """With all the user's digits, for `dps` to start from."""
    names: Sequence[str] | None
    row_labels: Sequence[object] | None = None

    @classmethod
    def of(cls, X: ArrayLike) -> "Design":
        """A vector is one column."""
        _check_table(X)
        given = as_given(X, "X")
        if np.ndim(given) not in (1, 2) or not given.size:
            raise InputError(f"X must be an N × M matrix with some entries, not {np.shape(given)}")
        given = given.reshape(len(given), -1)
        matrix = given.astype(float, copy=False)
        matrix.flags.writeable = False
        return cls(matrix, given, column_names(X), getattr(X, "axes", [None])[0])


def condition(R: Array) -> float:
    """The condition number, once the columns are of like size."""
    if not R.size:
        return 1.0
    largest = np.abs(R).max(axis=0)
    values = np.linalg.svd(R / np.where(largest > 0, largest, 1), compute_uv=False)
    return values[0] / values[-1] if len(values) == R.shape[1] and values[-1] else np.inf


def orthonormalise(matrix: Array, name: str) -> tuple[Array, Array]:
    """Q and upper triangular R, with a positive diagonal, such that matrix = Q R."""
    if not matrix.shape[1]:
        return matrix, np.empty((0, 0), dtype=matrix.dtype)
    if is_exact(matrix):
        # Through the Gram matrix, which squares the condition number.
        with mpmath.extradps(2 * int(np.log10(SINGULAR))):
            lengths = np.array([mpmath.norm(column) for column in matrix.T.tolist()])
            unit = matrix / lengths
            R = cholesky(unit.T @ unit).T
            return solve(R.T, unit.T).T, R * lengths
    Q, R = np.linalg.qr(matrix)
    if (number := condition(R)) >= SINGULAR:
        raise InputError(
            f"{name} is rank-deficient: its {matrix.shape[1]} columns are linearly dependent; "
            "drop or rescale the redundant ones"
        )
    if number > ILL_CONDITIONED:
        with working_digits(16):
            Q, R = orthonormalise(to_mpmath(matrix), name)
        return Q.astype(float), R.astype(float)
    signs = np.sign(np.diagonal(R))
    return Q * signs, R * signs[:, None]


def cholesky(matrix: Array) -> Array:
    if not is_exact(matrix):
        return np.linalg.cholesky(matrix)
    return np.array(mpmath.cholesky(mpmath.matrix(matrix.tolist()), tol=0).tolist(), dtype=object)
