"""The value of one matrix operation, from the values of its arguments."""

import operator
from collections.abc import Callable
from fractions import Fraction
from functools import cache, lru_cache, reduce
from typing import Any

import numpy as np
import sympy as sp
from mpmath import mp

from postselect.checking import arrays
from postselect.checking.failures import Undefined
from postselect.checking.noise import shaken, whole
from postselect.numeric.arrays import Array, to_mpmath
from postselect.numeric.bridge.functions import lambdify
from postselect.symbolic.matrices import operators
from postselect.symbolic.matrices.trees import children, free, is_matrix, mapped, nodes


def matrix_value(node: Any, value: Callable[[Any], Any]) -> Any:
    """`value` evaluates any other expression at the same point."""
    if isinstance(node, sp.BlockMatrix):
        return np.block([[value(block) for block in row] for row in node.blocks.tolist()])
    if (rule := _rule(node.__class__)) is None:
        return _compiled(node, value)
    return rule(*map(value, children(node)))


@cache
def _rule(kind: type) -> Callable[..., Any] | None:
    return next((rule for kinds, rule in _RULES if issubclass(kind, kinds)), None)


def _entrywise(operation: Any) -> Callable[..., Array]:
    def rule(*parts: Array) -> Array:
        parts = tuple(map(np.atleast_2d, parts))
        arrays.require_shape(len({part.shape for part in parts}) == 1)
        return arrays.combined(operation, *parts)

    return rule


def _product(*parts: Any) -> Array:
    scalars = [part for part in parts if not np.ndim(part)]
    chain = reduce(arrays.product, (part for part in parts if np.ndim(part)))
    return arrays.combined(operator.mul, *scalars, chain) if scalars else chain


def _khatri_rao(a: Array, b: Array) -> Array:
    arrays.require_shape(a.shape[1] == b.shape[1])
    return arrays.combined(operator.mul, a[:, None], b[None]).reshape(-1, a.shape[1])


def _commutation(rows: Any, cols: Any) -> Array:
    order = np.arange(whole(rows * cols)).reshape(whole(cols), whole(rows)).T.ravel()
    return np.asarray(arrays.identity(len(order))[order])


_RULES: list[tuple[Any, Callable[..., Any]]] = [
    (sp.MatAdd, _entrywise(operator.add)),
    (sp.HadamardProduct, _entrywise(operator.mul)),
    (sp.MatMul, _product),
    (sp.MatPow, lambda a, exponent=Fraction(-1): arrays.power(a, exponent)),
    (sp.Transpose, np.transpose),
    (sp.Adjoint, lambda a: arrays.conjugate(a.T)),
    (sp.Trace, arrays.trace),
    (sp.Determinant, arrays.determinant),
    (sp.Identity, lambda n: arrays.identity(whole(n))),
    (sp.ZeroMatrix, lambda n, m: arrays.filled((whole(n), whole(m)), 0)),
    (sp.OneMatrix, lambda n, m: arrays.filled((whole(n), whole(m)), 1)),
    (sp.DiagMatrix, lambda v: arrays.diagonal(v.ravel())),
    (sp.KroneckerProduct, lambda *parts: arrays.combined(np.kron, *parts)),
    (operators.Vec, lambda a: a.T.reshape(-1, 1)),
    (operators.Unvec, lambda v, n, m: v.reshape(whole(m), whole(n)).T),
    (operators.Commutation, _commutation),
    (operators.KhatriRao, _khatri_rao),
    (operators.PseudoInverse, arrays.pseudo_inverse),
    (operators.MatrixExponential, arrays.exponential),
]


def _compiled(node: Any, value: Callable[[Any], Any]) -> Array:
    """Rarer operations, such as slices, go through `lambdify`."""
    function, parts = _lowered(node)
    inputs = [
        to_mpmath(value(part)[:, 0] if is_matrix(part) and part.cols == 1 else value(part))
        for part in parts
    ]
    entries = [mp.mpmathify(x) for x in np.asarray(function(*inputs), dtype=object).flat]
    if any(map(mp.isnan, entries)):
        raise Undefined("an entry has no value")
    shape = [whole(value(sp.S(length))) for length in node.shape]
    return np.array(list(map(shaken, entries)), dtype=object).reshape(shape)


@lru_cache(maxsize=1024)
def _lowered(node: Any) -> tuple[Callable[..., Any], list[Any]]:
    """Plain symbols stand for the arguments, so that no declared structure is taken on trust."""
    table: dict[Any, Any] = {}

    def lifted(part: Any) -> Any:
        if not is_matrix(part):
            return part
        return table.setdefault(part, sp.MatrixSymbol(f"part{len(table)}", *part.shape))

    expr = mapped(lifted, node)
    shapes = [sp.S(size) for part in nodes(expr) if is_matrix(part) for size in part.shape]
    table |= {s: s for s in sp.ordered(free(sp.Tuple(expr, *shapes)) - set(table.values()))}
    return lambdify(list(table.values()), expr).unchecked, list(table)
