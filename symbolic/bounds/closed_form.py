"""A bound's formula, and the generalised inverse that most of them end in."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import sympy as sp

from postselect.symbolic.errors import DerivationError
from postselect.symbolic.matrices.algebra import joined
from postselect.symbolic.matrices.calculus import jacobian
from postselect.symbolic.matrices.trees import Explicit, raw
from postselect.symbolic.models.closed_forms import (
    Singular,
    inverse,
    resummed,
    tidy,
    without_oscillation,
)
from postselect.symbolic.models.derivation import derivation
from postselect.symbolic.models.information import unidentified
from postselect.symbolic.models.model import Model
from postselect.symbolic.models.named import Named

LARGEST_EXPLICIT = 6


@dataclass(frozen=True)
class ClosedForm:
    bound: Named
    conditions: Sequence[Any] = ()
    parts: Mapping[str, Any] = field(default_factory=dict)
    """A, B and the pseudo-true vector, where they are not those of the plain bound."""


def plain(name: str, model: Model, truth: Model | None = None, of: Any = None) -> Any:
    """One formula of the plain CRB or MCRB."""
    return getattr(derivation(model, truth, of), name)


def information(model: Model, truth: Model | None, large_n: bool) -> Any:
    """B; if it is small, written out with equal sums spelt alike."""
    B = plain("B", model, truth)
    if sp.S(B.rows).is_Integer and B.rows <= LARGEST_EXPLICIT:
        B = tidy(resummed(explicit(B)))
    return without_oscillation(B) if large_n else B


@lru_cache(maxsize=256)
def slope_of(functions: Any, model: Model) -> Any:
    """The Jacobian in the parameters; of the parameters themselves if `functions` is None."""
    if functions is not None:
        return jacobian(functions, model.params, complex=False)
    return sp.Identity(sum(1 if block.is_Symbol else block.rows for block in model.blocks))


def names_of(model: Model) -> list[Any]:
    return [name for b in model.blocks for name in ([b] if b.is_Symbol else b.as_explicit())]


def inverse_along(J: Any, basis: Any, slope: Any, model: Model) -> Any:
    """U(UᵀJU)⁻Uᵀ, for explicit matrices. Functions with Jacobian `slope` must be estimable."""
    while basis.cols:
        try:
            return basis * inverse(tidy(basis.T * J * basis)) * basis.T
        except Singular as error:
            (null,) = error.args
        direction = tidy(basis * null)
        if any(sp.simplify(entry) != 0 for entry in tidy(slope * direction)):
            raise unidentified(names_of(model), direction)
        spare = max(k for k, weight in enumerate(null) if weight != 0)
        basis = basis[:, [k for k in range(basis.cols) if k != spare]]
    return sp.zeros(J.rows)


def around(slope: Any, middle: Any) -> Any:
    """slope · middle · slopeᵀ"""
    if isinstance(slope, sp.Identity):
        return tidy(middle) if isinstance(middle, sp.MatrixBase) else middle
    if isinstance(middle, sp.MatrixBase) and isinstance(slope, sp.MatrixBase):
        return tidy(slope * middle * slope.T)
    return joined((slope, middle, raw(sp.Transpose, slope)))


def inverted(matrix: Any) -> Any:
    return raw(sp.Inverse, matrix, -sp.S.One)


def explicit(matrix: Any) -> Any:
    """Written out, which needs numeric sizes."""
    if not all(sp.S(size).is_Integer for size in matrix.shape):
        raise DerivationError("this formula needs parameters of a numeric size")
    return Explicit(matrix.as_explicit())
