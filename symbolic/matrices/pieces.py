"""The derivative of a Piecewise on a piece with no interior, as sin(x)/x has at x = 0.

Such a piece's own formula says nothing of the slope across it. The slope there is the limit of its
neighbours' slopes, or NaN if that is not found or differs between the sides.
"""

from collections.abc import Iterator
from typing import Any

import sympy as sp
from sympy.core.function import PoleError
from sympy.core.relational import Relational

from postselect.symbolic.deadline import within
from postselect.symbolic.matrices.normal import canonical
from postselect.symbolic.matrices.structure import is_complex
from postselect.symbolic.matrices.trees import (
    children,
    free,
    is_matrix,
    nodes,
    remembered,
    replaced,
)

Pieces = list[tuple[Any, Any]]
_STEP = sp.Dummy("h", positive=True)
_NO_LIMIT = (sp.Limit, sp.AccumBounds, sp.oo, -sp.oo, sp.zoo, sp.nan, sp.Derivative, sp.Subs, _STEP)
_KINKS = (sp.Abs, sp.sign, sp.Heaviside, sp.Max, sp.Min, sp.floor, sp.ceiling, sp.arg, sp.atan2)
_HIGHEST_ORDER, _SECONDS = 8, 3


def across(slopes: Pieces, symbol: Any) -> Any:
    """The Piecewise of each piece's slope by `symbol`, mended where a piece has no interior."""
    if not any(symbol in free(where) for _, where in slopes):
        return sp.Piecewise(*slopes)
    masks = _masks([part for piece in slopes for part in piece])
    varying = {symbol, *(mask for node, mask in masks.items() if symbol in free(node))}
    masked = [
        (replaced(sp.S(slope), masks), _split(replaced(where, masks))) for slope, where in slopes
    ]
    limits, unknown = [], []
    for gap in sp.ordered({_gap(relation) for relation in _relations(masked)}):
        varies = list(sp.ordered(free(gap) & varying))
        thin = bool(varies) and _is_thin(gap, masked)
        for limit, place in (
            _limits_on(gap, masked, varies) if thin else _touching(gap, masked, varies)
        ):
            limits += [(value, place & where) for value, where in _pieces(limit)]
        # A line that does not cross the piece lies in it.
        if thin and (varies[1:] or gap.diff(varies[0]).has(varies[0])):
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
    """The condition with ab = 0 and a² + b² = 0 taken apart, and with |a| > 0 as a ≠ 0."""

    def zero(expr: Any) -> Any:
        if expr.is_Mul:
            return sp.Or(*map(zero, expr.args))
        if isinstance(expr, sp.Abs) or expr.is_Pow and expr.exp.is_positive:
            return zero(expr.args[0])
        squares = expr.is_Add and all(_is_square(part) for part in expr.args)
        if squares and not is_complex(expr):
            return sp.And(*map(zero, expr.args))
        return sp.false if expr.is_Pow and expr.exp.is_negative else sp.Eq(expr, 0)

    def one(relation: Any) -> Any:
        gap = relation.lhs - relation.rhs
        reals = {s: sp.Dummy(real=True) for s in free(gap) if s.is_real is None}
        real = sp.Mul(*gap.as_numer_denom()).xreplace(reals)
        signs = [sign for sign in (1, -1) if not (sign * real).is_nonpositive]
        on, off = relation.func(0, 0), {relation.func(sign, 0) for sign in signs}
        if off != {~on}:
            return relation
        return zero(sp.factor_terms(gap)) if on else ~zero(sp.factor_terms(gap))

    return condition.xreplace({relation: one(relation) for relation in condition.atoms(Relational)})


def _is_square(expr: Any) -> bool:
    number, rest = expr.as_coeff_Mul()
    return bool(number > 0 and rest.is_Pow and rest.exp == 2)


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
    """Limits where gap = 0, each with the condition under which it holds."""
    straight = [x for x in varying if not gap.diff(x).has(x)]
    # A smooth slope has the same limit from any direction, so a constant may serve to move along.
    others = [x for x in sp.ordered(free(gap)) if gap.diff(x).is_number and not x.is_integer]
    for x in straight or others[:1]:
        slope = gap.diff(x)
        root = -gap.subs(x, 0) / slope
        if slope.is_number:
            for place, values in _corners(sp.Eq(x, root), pieces):
                along = [(value.subs(values), where.subs(values)) for value, where in pieces]
                yield _limit(along, x, root.subs(values), _STEP), place
            return
        yield _limit(pieces, x, root, _STEP / slope), sp.Eq(gap, 0) & sp.Ne(slope, 0)
    for root in _roots(gap) if not straight else ():
        yield _limit(pieces, varying[0], root, _STEP), sp.Eq(varying[0], root)


def _corners(line: Any, pieces: Pieces) -> Iterator[tuple[Any, dict[Any, Any]]]:
    """Where other equations hold with this one, and what they fix; last, the line by itself."""
    conditions = sp.Tuple(*(sp.to_nnf(c, False) for _, where in pieces for c in (where, ~where)))
    for both in sp.ordered(conditions.atoms(sp.And)):
        gaps = {_gap(part) for part in both.args if isinstance(part, sp.Eq)}
        rest = [gap for gap in sp.ordered(gaps) if not gap.has(line.lhs)]
        if _gap(line) in gaps and rest:
            for values in _solved(rest):
                yield sp.And(line, *(sp.Eq(*pair) for pair in values.items())), values
    yield line, {}


def _touching(gap: Any, pieces: Pieces, varying: list[Any]) -> Iterator[tuple[Any, Any]]:
    """Limits where the gap reaches 0 and may keep its sign, as 1 − cos x does."""
    for x in varying if not gap.has(*_KINKS) else ():
        for root in _roots(gap) if gap.diff(x).has(x) else ():
            if gap.diff(x).subs(x, root) == 0:
                yield _limit(pieces, x, root, _STEP), sp.Eq(x, root)


def _roots(gap: Any) -> list[Any]:
    solutions = _solved([gap]) if len(free(gap)) == 1 else []
    return [root for solution in solutions for root in solution.values() if root.is_real]


def _solved(gaps: list[Any]) -> list[dict[Any, Any]]:
    try:
        return within(_SECONDS, lambda: list(sp.solve(gaps, dict=True)))
    except (NotImplementedError, TimeoutError):
        return []


def _limit(pieces: Pieces, x: Any, root: Any, stride: Any) -> Any:
    """The limit of the Piecewise as x tends to the root, from each side on which it is defined."""
    found = []
    for step in [_STEP] if x.is_nonnegative and root == 0 else [stride, -stride]:
        try:
            near = [(value, _near(where, x, root + step)) for value, where in pieces]
            side = sp.Piecewise(*((k, w) for k, (_, w) in enumerate(near)), (-1, True))
            if side != -1:
                values = [value for value, _ in near] + [sp.nan]
                ends = [
                    (_end(_moved(values[k], x, root + step)), where) for k, where in _pieces(side)
                ]
                found.append(sp.Piecewise(*ends))
        except (NotImplementedError, PoleError, ValueError, TypeError, TimeoutError):
            return sp.nan
    agree = found and (found[0] == found[-1] or sp.simplify(found[0] - found[-1]) == 0)
    return found[0] if agree else sp.nan


def _moved(expr: Any, x: Any, place: Any) -> Any:
    """`expr` at x = `place`, with the sums that vanish there reduced to multiples of the step."""
    return expr.subs(x, place).replace(
        lambda part: part.is_Add and part.has(_STEP) and part.is_rational_function(), sp.cancel
    )


def _near(condition: Any, x: Any, place: Any) -> Any:
    """The condition at x = `place`, for an arbitrarily short step."""
    facts = {}
    for relation in condition.atoms(Relational):
        if relation.has(x):
            gap = _moved(relation.lhs - relation.rhs, x, place)
            lead = 1 if isinstance(relation, sp.Eq | sp.Ne) else gap.leadterm(_STEP)[0]
            facts[relation] = relation.func(lead, 0)
    return condition.xreplace(facts)


@remembered
def _end(expr: Any) -> Any:
    """The limit as the step shrinks."""
    # SymPy's limit of a Piecewise is its value at the point.
    if expr.has(sp.nan) or any(inner.has(_STEP) for inner in expr.atoms(sp.Piecewise)):
        return sp.nan
    value = _by_lhopital(expr)
    if value is None:
        value = within(_SECONDS, lambda: sp.limit(expr, _STEP, 0))
    return sp.nan if value.has(*_NO_LIMIT) else sp.expand_mul(value)


def _by_lhopital(expr: Any) -> Any:
    """The limit of a ratio of smooth functions, or None. SymPy's own can take minutes."""
    if any(kink.has(_STEP) for kink in expr.atoms(*_KINKS)):
        return None
    ratio = sp.together(expr).as_numer_denom()
    for _ in range(_HIGHEST_ORDER + 1):
        top, bottom = (sp.expand(part.subs(_STEP, 0)) for part in ratio)
        both = sp.Tuple(top, bottom)
        if both.has(*_NO_LIMIT) or any(power.base == 0 for power in both.atoms(sp.Pow)):
            return None
        if bottom != 0:
            return sp.cancel(top / bottom) if bottom.equals(0) is False else None
        if top != 0:
            return None
        ratio = [part.diff(_STEP) for part in ratio]
    return None
