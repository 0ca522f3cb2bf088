"""What `assuming` may hold, as relations between scalars and a few conditions on matrices."""

from collections.abc import Callable
from typing import Any

import sympy as sp

from postselect.checking.nodes import Definite, Equal, FullRank, Semidefinite
from postselect.symbolic.errors import InputError
from postselect.symbolic.matrices.trees import as_expression, is_matrix, raw


def conditions(assuming: Any) -> Any:
    """One condition, from a relation, a SymPy predicate, or a list of those."""
    given = assuming if isinstance(assuming, list | tuple) else [assuming]
    parts = [as_expression(each, "assuming") for each in given if each is not None]
    if any(isinstance(each, sp.Expr) for each in parts):
        raise InputError("assuming must hold SymPy relations, such as x < 1")
    return sp.And(*map(_condition, parts))


def _condition(part: Any) -> Any:
    if isinstance(part, sp.And | sp.Or | sp.Not):
        return part.func(*map(_condition, part.args))
    if isinstance(part, sp.AppliedPredicate):
        subject = part.arguments[0]
        table = _OF_MATRICES if is_matrix(subject) else _OF_SCALARS
        if part.function.name not in table:
            raise InputError(
                f"assuming cannot use {part}; give a relation, or one of Q.{', Q.'.join(table)}"
            )
        return table[part.function.name](subject)
    if not isinstance(part, sp.Rel) or not any(map(is_matrix, part.args)):
        return part
    if part.rel_op in ("==", "!="):
        return Equal(*part.args) if part.rel_op == "==" else sp.Not(Equal(*part.args))
    return (Semidefinite if "=" in part.rel_op else Definite)(part.gts, part.lts)


def _square(condition: Callable[[Any], Any]) -> Callable[[Any], Any]:
    return lambda a: sp.And(sp.Eq(*a.shape), condition(a))


def _orthonormal(flip: type) -> Callable[[Any], Any]:
    return _square(lambda a: Equal(raw(sp.MatMul, raw(flip, a), a), sp.Identity(a.cols)))


def _zero_unless(keeps: Callable[[Any, Any], Any]) -> Callable[[Any], Any]:
    i, j = sp.symbols("i j", integer=True, cls=sp.Dummy)
    mask = sp.Lambda((i, j), sp.Piecewise((1, keeps(i, j)), (0, True)))
    return lambda a: Equal(a, raw(sp.HadamardProduct, a, sp.FunctionMatrix(*a.shape, mask)))


_OF_MATRICES: dict[str, Callable[[Any], Any]] = {
    "square": _square(lambda a: sp.true),
    "symmetric": _square(lambda a: Equal(a, raw(sp.Transpose, a))),
    "hermitian": _square(lambda a: Equal(a, raw(sp.Adjoint, a))),
    "orthogonal": _orthonormal(sp.Transpose),
    "unitary": _orthonormal(sp.Adjoint),
    "positive_definite": _square(lambda a: Definite(a, sp.S.Zero)),
    "invertible": _square(FullRank),
    "fullrank": FullRank,
    "diagonal": _zero_unless(sp.Eq),
    "lower_triangular": _zero_unless(sp.Ge),
    "upper_triangular": _zero_unless(sp.Le),
    "real_elements": lambda a: Equal(raw(sp.Transpose, a), raw(sp.Adjoint, a)),
}
_OF_SCALARS: dict[str, Callable[[Any], Any]] = {
    "positive": lambda x: x > 0,
    "negative": lambda x: x < 0,
    "nonnegative": lambda x: x >= 0,
    "nonpositive": lambda x: x <= 0,
    "nonzero": lambda x: sp.Ne(x, 0),
}
