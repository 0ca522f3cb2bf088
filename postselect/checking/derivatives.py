"""Derivatives, δ functions and unspecified functions worked out, so that points can be tried."""

from collections.abc import Callable
from typing import Any

import sympy as sp
from sympy.core.function import AppliedUndef

from postselect.checking.failures import Unsettled
from postselect.checking.nodes import Differentiated, Expected, FullRank, GaussianMean, Shaped
from postselect.symbolic.matrices import calculus, structure
from postselect.symbolic.matrices.normal import canonical
from postselect.symbolic.matrices.operators import AppliedMatrix, PseudoInverse
from postselect.symbolic.matrices.trees import (
    LEAVES,
    free,
    holds,
    is_matrix,
    mapped,
    nodes,
    raw,
    remembered,
    rename,
)

DERIVATIVES = (sp.Derivative, Differentiated)


def is_plain(symbol: Any) -> bool:
    """Whether nothing says if this Symbol is real or complex."""
    return type(symbol) in (sp.Symbol, sp.Dummy) and symbol.is_complex is None


def with_functions(expr: Any, functions: dict[Any, Any]) -> Any:
    """`expr` with a Lambda in place of each unspecified function, scalar or matrix."""
    if not holds(expr, (AppliedUndef, AppliedMatrix)):
        return expr
    if isinstance(expr, AppliedMatrix):
        call = mapped(lambda part: with_functions(part, functions), expr)
        return calculus.specified(call, {expr.symbol: _applying(functions[expr.symbol])})
    if isinstance(expr, AppliedUndef):
        return functions[expr.func](*(with_functions(arg, functions) for arg in expr.args))
    return mapped(lambda part: with_functions(part, functions), expr)


def _applying(function: sp.Lambda) -> Callable[..., Any]:
    def applied(*arguments: Any) -> Any:
        body = function.expr
        for variable, argument in zip(function.variables, arguments, strict=True):
            body = rename(body, variable, argument)
        return body

    return applied


@remembered
def worked_out(expr: Any) -> Any:
    if not holds(expr, (*DERIVATIVES, sp.Subs, sp.DiracDelta, sp.Limit)):
        return expr
    if isinstance(expr, sp.Subs):
        table = dict(zip(expr.variables, expr.point, strict=True))
        return worked_out(expr.expr).subs(table, simultaneous=True)
    if isinstance(expr, DERIVATIVES):
        result = worked_out(expr.args[0])
        for variable in expr.variables if isinstance(expr, sp.Derivative) else expr.args[1:]:
            result = _derivative(result, variable)
        return result
    if isinstance(expr, Shaped) and isinstance(expr.args[0], DERIVATIVES):
        result = worked_out(expr.args[0])
        return result if is_matrix(result) else sp.ImmutableMatrix([[result]])
    expr = mapped(worked_out, expr)
    if isinstance(expr, sp.Integral) and holds(expr, sp.DiracDelta):
        return _sifted(expr)
    return _limit(expr) if isinstance(expr, sp.Limit) else expr


def where_smooth(expr: Any) -> list[Any]:
    """A pseudo-inverse or a fractional power has a derivative only where its rank is steady."""
    inside = {n for d in nodes(expr) if isinstance(d, DERIVATIVES) for n in nodes(d)}
    rough = (
        node.args[0]
        for node in sp.ordered(inside)
        if isinstance(node, PseudoInverse) or (type(node) is sp.MatPow and not node.exp.is_integer)
    )
    return list(map(FullRank, rough))


def _derivative(expr: Any, variable: Any) -> Any:
    """By a complex z this is ∂/∂z, whether z is a scalar or a matrix; by z̄ it is ∂/∂z̄."""
    for node in nodes(expr):
        if isinstance(node, Expected | GaussianMean | sp.Limit) and free(node) & free(variable):
            raise Unsettled("a limit, or an expectation with no formula, is differentiated")
    expr = _without_wrappers(expr)
    if not isinstance(variable, LEAVES) and holds(variable, (sp.conjugate, sp.Adjoint)):
        z = canonical(_conjugate(variable))
        return canonical(_conjugate(_by(canonical(_conjugate(expr)), z, True)))
    conjugated = (n for n in nodes(expr) if isinstance(n, sp.Adjoint | sp.conjugate))
    is_undeclared = type(variable) is sp.MatrixSymbol
    is_complex = structure.is_complex(variable) or (
        is_undeclared and any(variable in free(node) for node in conjugated)
    )
    if is_complex or holds(sp.Tuple(expr, variable), (sp.MatrixExpr, sp.Piecewise)):
        return _by(expr, variable, is_complex)
    return _as_real(sp.diff, expr, variable)


def _by(expr: Any, variable: Any, is_complex: bool) -> Any:
    option = {"complex": True} if is_complex else {}
    if not is_matrix(variable):
        return calculus.derivative(expr, variable, **option)
    if is_matrix(expr) and expr.shape != (1, 1):
        return calculus.jacobian(expr, variable, **option)
    if not is_complex or structure.is_hermitian(variable):
        return calculus.gradient(expr, variable)
    # The calculus's gradient is ∂/∂z̄.
    return canonical(_conjugate(calculus.gradient(_conjugate(expr), variable, **option)))


def _conjugate(expr: Any) -> Any:
    if is_matrix(expr):
        return raw(sp.Adjoint, raw(sp.Transpose, expr))
    return sp.conjugate(expr, evaluate=False)


def _without_wrappers(expr: Any) -> Any:
    """Sums of matrices in the calculus's own form."""
    if not holds(expr, Shaped):
        return expr
    expr = mapped(_without_wrappers, expr)
    is_sum = isinstance(expr, Shaped) and isinstance(expr.args[0], sp.Sum)
    return canonical(expr.args[0]) if is_sum else expr


def _as_real(operation: Callable[..., Any], expr: Any, *more: Any) -> Any:
    real = {s: sp.Dummy(real=True) for s in expr.free_symbols if is_plain(s)}
    result = operation(*(each.xreplace(real) for each in (expr, *more)))
    return result.xreplace({new: old for old, new in real.items()})


def _sifted(integral: sp.Integral) -> Any:
    """∫g(t)·δ(at + b)dt in closed form. Any other δ is left, and quadrature then refuses it."""
    body, inner, *outer = integral.args
    if len(inner) < 3:
        return integral
    t, low, high = inner
    total = sp.S.Zero
    for term in sp.Add.make_args(sp.expand_mul(body.expand(diracdelta=True, wrt=t))):
        spikes = [f for f in sp.Mul.make_args(term) if isinstance(f, sp.DiracDelta) and f.has(t)]
        if len(spikes) != 1 or (slope := spikes[0].args[0].diff(t)).has(t):
            total += sp.Integral(term, inner)
            continue
        line, order = (*spikes[0].args, sp.S.Zero)[:2]
        root, weight = -line.subs(t, 0) / slope, term / spikes[0]
        height = _as_real(lambda g, u, k=order: g.diff(u, k), weight, t).subs(t, root)
        inside = sum(
            sign * (int(end == sp.oo) if end.is_infinite else sp.Heaviside(end - root))
            for sign, end in ((1, high), (-1, low))
        )
        total += height * inside / ((-slope) ** order * abs(slope))
    return worked_out(sp.Integral(total, *outer)) if outer and total != 0 else total


def _limit(node: sp.Limit) -> Any:
    """A limit that only moves the ends of an integral or a sum is that integral or sum."""
    body, t, target = node.args[:3]
    if any(t in free(sp.Tuple(*part.shape)) for part in nodes(body) if is_matrix(part)):
        raise Unsettled("a limit is taken in the size of a matrix")
    if isinstance(body, sp.Integral | sp.Sum | sp.Product) and t not in free(body.function):
        moving = [end for limits in body.limits for end in limits[1:] if end.has(t)]
        if len(moving) == 1 and moving[0].is_polynomial(t):
            return body.xreplace({t: target})
    return node
