"""From a user's description to the fields of a Model: its data and their log-density."""

from itertools import combinations
from typing import Any

import numpy as np
import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices.structure import complex_matrix
from postselect.symbolic.matrices.trees import as_expression
from postselect.symbolic.models.draws import INDEX, VALUE, Draws, Support, entry_of, per_draw
from postselect.symbolic.models.parameters import named_symbols


def as_count(n: Any, snapshots: Any) -> Any:
    if n is not None and snapshots is not None:
        raise InputError("n and snapshots mean the same; give one")
    if n is None and snapshots is None:
        return None
    count = as_expression(snapshots if n is None else n, "n")
    count = sp.Integer(count) if count.is_Float and count % 1 == 0.0 else count
    if count.is_Matrix or (count.is_number and not (count.is_Integer and count > 0)):
        raise InputError(f"n must be a positive whole number or a symbol, not {count}")
    return count


def as_scalar(expr: Any) -> sp.Expr:
    if expr.is_Matrix and expr.shape != (1, 1):
        raise InputError(f"log_pdf must be a scalar, not a {expr.shape} matrix")
    if isinstance(expr, sp.MatrixBase):
        return expr[0, 0]
    return sp.Trace(expr) if expr.is_Matrix else expr


def as_matrix(value: Any, name: str) -> Any:
    """A matrix expression or a scalar, from those or from nested lists and arrays."""
    if isinstance(value, list | tuple | np.ndarray) or hasattr(value, "to_numpy"):
        array = np.array(value, dtype=object)
        entries = [as_expression(entry, name) for entry in array.flat]
        if array.ndim > 2 or not entries:
            raise InputError(f"{name} must be a vector or a matrix, not of shape {array.shape}")
        rows = len(array) if array.ndim else 1
        value = sp.ImmutableMatrix(rows, len(entries) // rows, entries)
    value = as_expression(value, name)
    if value.has(sp.nan, sp.oo, -sp.oo):
        raise InputError(f"{name} holds NaN or infinity")
    return value


def variance_of(cov: Any) -> sp.Expr | None:
    if not cov.is_Matrix:
        return cov
    if isinstance(cov, sp.MatrixBase):
        return cov[0] if cov.is_square and cov == cov[0] * sp.eye(cov.rows) else None
    scale, matrix = cov.as_coeff_mmul()
    return scale if matrix.doit().is_Identity else None


def require_symmetric(cov: sp.MatrixBase) -> None:
    """Refuse entries that plainly differ from their mirror images, beyond rounding."""

    def size(expr: sp.Expr) -> Any:
        return max(map(abs, expr.as_coefficients_dict().values()))

    for i, j in combinations(range(cov.rows), 2):
        gap = sp.expand(cov[i, j] - cov[j, i])
        is_plain = gap != 0 and not gap.has(sp.Function) and gap.is_polynomial()
        if is_plain and size(gap) > 1e-9 * size(sp.expand(cov[i, i] + cov[j, j])):
            raise InputError(
                f"cov is not symmetric at [{i}, {j}]; declare an unknown one with ps.symmetric"
            )


def _unused(name: str, *exprs: Any) -> str:
    """A name for the data that no symbol of the model has."""
    taken = set(map(str, named_symbols(*exprs)))
    names = [name, "y", "z", *(f"{name}_{k}" for k in range(len(taken)))]
    return next(name for name in names if name not in taken)


def independent_fields(
    term: sp.Expr, count: Any, support: Support, name: str, covariates: Any, index: Any
) -> dict[str, Any]:
    both = sp.Tuple(term, support.formulas)
    (term, formulas), count, constants = per_draw(both, count, covariates, index)
    support = support.with_formulas(formulas)
    data = sp.MatrixSymbol(_unused(name, term), count, 1)
    return {
        "log_pdf": sp.Sum(
            term.xreplace({VALUE: MatrixElement(data, INDEX, 0)}), (INDEX, 0, count - 1)
        ),
        "data": data,
        "draws": Draws(term, count, support),
        "support": support,
        "constants": tuple(constants),
    }


def repeated_fields(single: Any, count: sp.Expr) -> dict[str, Any]:
    """Independent copies of a vector of data, side by side."""
    one, copy = single.data, sp.Dummy("t", integer=True)
    if isinstance(one, sp.IndexedBase) or one.cols != 1 or not sp.S(one.rows).is_Integer:
        raise InputError("n needs data that is a list of Symbols, or a column of a known size")
    data = sp.MatrixSymbol(_unused("X", single.log_pdf), one.rows, count)
    column = sp.ImmutableMatrix([MatrixElement(data, k, copy) for k in range(one.rows)])
    changes = (
        dict(zip(one, column, strict=True)) if isinstance(one, sp.MatrixBase) else {one: column}
    )
    log_pdf = sp.Sum(single.log_pdf.xreplace(changes), (copy, 0, count - 1))
    return {
        "log_pdf": log_pdf,
        "data": data,
        "single": single,
        "repeats": count,
        "support": single.support,
    }


def gaussian_fields(
    mean: Any, cov: Any, variance: Any, circular: bool, columns: Any
) -> dict[str, Any]:
    rows, entry = mean.rows, entry_of(mean)
    name = _unused("x", mean, cov)
    data = (complex_matrix if circular else sp.MatrixSymbol)(name, rows, columns)
    half, unit = (sp.S.One, sp.pi) if circular else (sp.S.Half, 2 * sp.pi)
    spread = mean if mean.cols == columns else sp.MatMul(mean, sp.OneMatrix(1, columns))
    residual = data if entry == 0 else sp.MatAdd(data, -spread)
    left = sp.Adjoint(residual) if circular else sp.Transpose(residual)
    if variance is None:
        misfit = sp.Trace(sp.MatMul(left, sp.Inverse(cov), residual))
        volume = rows * sp.log(unit) + sp.log(sp.Determinant(cov))
    else:
        cov, volume = variance * sp.Identity(rows), rows * sp.log(unit * variance)
        misfit = sp.Trace(sp.MatMul(left, residual)) / variance
        if entry is not None and columns == 1 and not isinstance(mean, sp.MatrixBase):
            error = MatrixElement(data, INDEX, 0) - entry
            square = error * sp.conjugate(error, evaluate=False) if circular else error**2
            misfit = sp.Sum(square, (INDEX, 0, rows - 1)) / variance
    return {
        "log_pdf": -half * columns * volume - half * misfit,
        "data": data,
        "mean": mean,
        "cov": cov,
        "variance": variance,
        "complex": circular,
    }


def normal_term(mean: sp.Expr, variance: sp.Expr) -> sp.Expr:
    return -((VALUE - mean) ** 2 / variance + sp.log(2 * sp.pi * variance)) / 2
