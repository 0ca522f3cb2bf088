"""The derivative of a Piecewise on a piece with no interior, as sin(x)/x has at x = 0.

Such a piece's own formula says nothing of the slope across it. The slope there is the limit of its
neighbours' slopes, or NaN if that is not found or differs between the sides.
"""

from collections.abc import Iterator
from typing import Any

import sympy as sp
from sympy.core.function import PoleError
from sympy.core.relational import Relational

from postselect.symbolic.matrices.normal import canonical
from postselect.symbolic.matrices.trees import children, free, is_matrix, nodes, replaced

Pieces = list[tuple[Any, Any]]
_STEP = sp.Dummy("h", positive=True)
_NO_LIMIT = (sp.Limit, sp.AccumBounds, sp.oo, -sp.oo, sp.zoo, sp.nan, sp.Derivative, sp.Subs, _STEP)


def across(slopes: Pieces, symbol: Any) -> Any:
    """The Piecewise of each piece's slope by `symbol`, mended where a piece has no interior."""
    if not any(symbol in free(where) for _, where in slopes):
        return sp.Piecewise(*slopes)
    masks = _masks([part for piece in slopes for part in piece])
    varying = {symbol, *(mask for node, mask in masks.items() if symbol in free(node))}
    masked = [
        (replaced(sp.S(slope), masks), _split(replaced(where, masks))) for slope, where in slopes
    ]
    gaps = sp.ordered({_gap(relation) for relation in _relations(masked)})
    limits, unknown = [], []
    for gap in gaps:
        if free(gap) & varying and _is_thin(gap, masked):
            varies = list(sp.ordered(free(gap) & varying))
            for limit, place in _limits_on(gap, masked, varies):
                limits += [(value, place & where) for value, where in _pieces(limit)]
            if all(gap.diff(x).has(x) for x in varies):
                unknown.append((sp.nan, sp.Eq(gap, 0)))
    names = {mask: node for node, mask in masks.items()}
    mended = [
        (canonical(replaced(value, names)), replaced(where, names))
        for value, where in limits + unknown
    ]
    return sp.Piecewise(*mended, *slopes)


def _pieces(expr: Any) -> Pieces:
    return list(expr.args) if isinstance(expr, sp.Piecewise) else [(expr, sp.true)]


def _masks(exprs: list[Any]) -> dict[Any, Any]:
    """A symbol for each entry, trace or sum, which SymPy's limits do not know."""

    def is_opaque(node: Any) -> bool:
        return isinstance(node, sp.Indexed | sp.Sum | sp.Product) or any(
            map(is_matrix, children(node))
        )

    found = {node for expr in exprs for node in nodes(sp.S(expr)) if is_opaque(node)}
    return {node: sp.Dummy() for node in sp.ordered(found) if not is_matrix(node)}


def _relations(pieces: Pieces) -> set[Any]:
    return {relation for _, where in pieces for relation in where.atoms(Relational)}


def _gap(relation: Any) -> Any:
    """The difference of the two sides, up to a numerical factor."""
    gap = (relation.lhs - relation.rhs).as_content_primitive()[1]
    return -gap if gap.could_extract_minus_sign() else gap


def _split(condition: Any) -> Any:
    """The condition with ab = 0 as a = 0 or b = 0, and with |a| > 0 as a ≠ 0."""

    def zero(expr: Any) -> Any:
        if expr.is_Mul:
            return sp.Or(*map(zero, expr.args))
        if isinstance(expr, sp.Abs) or expr.is_Pow and expr.exp.is_positive:
            return zero(expr.args[0])
        return sp.false if expr.is_Pow and expr.exp.is_negative else sp.Eq(expr, 0)

    def one(relation: Any) -> Any:
        gap = relation.lhs - relation.rhs
        real = gap.xreplace({s: sp.Dummy(real=True) for s in free(gap) if s.is_real is None})
        signs = [sign for sign in (1, -1) if not (sign * real).is_nonpositive]
        on, off = relation.func(0, 0), {relation.func(sign, 0) for sign in signs}
        if off != {~on}:
            return relation
        return zero(sp.factor_terms(gap)) if on else ~zero(sp.factor_terms(gap))

    return condition.xreplace({relation: one(relation) for relation in condition.atoms(Relational)})


def _is_thin(gap: Any, pieces: Pieces) -> bool:
    """Whether the piece that holds where gap = 0 may hold on neither side of it."""

    def choice(sign: int) -> Any:
        same = (relation for relation in _relations(pieces) if _gap(relation) == gap)
        facts = {r: r.func(sign * sp.cancel((r.lhs - r.rhs) / gap), 0) for r in same}
        return sp.Piecewise(
            *((k, where.xreplace(facts)) for k, (_, where) in enumerate(pieces)), (-1, True)
        )

    return choice(0) not in (choice(1), choice(-1), -1)


def _limits_on(gap: Any, pieces: Pieces, varying: list[Any]) -> Iterator[tuple[Any, Any]]:
    for x in varying:
        slope = gap.diff(x)
        if not slope.has(x):
            root = -gap.subs(x, 0) / slope
            yield _limit(pieces, x, root), sp.Eq(x, root) if slope.is_number else sp.Eq(gap, 0)
            return
    try:
        roots = sp.solve(gap, varying[0]) if len(free(gap)) == 1 else []
    except NotImplementedError:
        return
    for root in roots:
        if root.is_real:
            yield _limit(pieces, varying[0], root), sp.Eq(varying[0], root)


def _limit(pieces: Pieces, x: Any, root: Any) -> Any:
    """The limit of the Piecewise as x tends to the root, from each side on which it is defined."""
    found = set()
    for step in [_STEP] if x.is_nonnegative and root == 0 else [_STEP, -_STEP]:
        try:
            near = [(value, _near(where, x, root + step)) for value, where in pieces]
            side = sp.Piecewise(*((k, w) for k, (_, w) in enumerate(near)), (-1, True))
            if side != -1:
                values = [value for value, _ in near] + [sp.nan]
                ends = [(_end(values[k].subs(x, root + step)), where) for k, where in _pieces(side)]
                found.add(sp.Piecewise(*ends))
        except (NotImplementedError, PoleError, ValueError, TypeError):
            return sp.nan
    return found.pop() if len(found) == 1 else sp.nan


def _near(condition: Any, x: Any, place: Any) -> Any:
    """The condition at x = `place`, for an arbitrarily short step."""
    facts = {}
    for relation in condition.atoms(Relational):
        if relation.has(x):
            gap = (relation.lhs - relation.rhs).subs(x, place)
            lead = 1 if isinstance(relation, sp.Eq | sp.Ne) else gap.leadterm(_STEP)[0]
            facts[relation] = relation.func(lead, 0)
    return condition.xreplace(facts)


def _end(expr: Any) -> Any:
    # SymPy's limit of a Piecewise is its value at the point.
    if expr.has(sp.nan) or any(inner.has(_STEP) for inner in expr.atoms(sp.Piecewise)):
        return sp.nan
    value = sp.limit(expr, _STEP, 0)
    return sp.nan if value.has(*_NO_LIMIT) else sp.expand_mul(value)
