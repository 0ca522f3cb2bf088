"""Points where a statement that is true in general is likeliest to fail."""

import itertools
from collections.abc import Iterator
from fractions import Fraction
from typing import Any

import sympy as sp
from mpmath import mp

from postselect.checking.landmarks import roots, turning_parts
from postselect.checking.matrix_draws import FORMS
from postselect.checking.noise import inexact
from postselect.checking.points import SMALL, SPECIAL, WHOLE, WIDE, Points
from postselect.checking.values import Values, as_point, value
from postselect.symbolic.matrices import structure
from postselect.symbolic.matrices.trees import children, is_matrix

_MOST_TERMS = 2500


def many(points: Points) -> Iterator[Values]:
    """For a statement that is quick to evaluate."""
    count = 3 if points.statement.of_kind(sp.MatrixExpr) else 12 + 12 * (len(points.open) > 1)
    yield from _structured(
        points, list(FORMS)[1:], mixtures=12 if points.statement.is_inequality else 3
    )
    yield from points.drawn([SPECIAL] * count)
    yield from ties(points)
    yield from itertools.islice(_landmarks(points, points.scalars), 150)
    yield from _irrational(points)
    yield from points.drawn([WIDE] * 2 * count + [points.constants] * count)
    if points.statement.is_inequality:
        yield from _each_at(points, [sp.S(10) ** power for power in (12, -12, 100, -100)])
    yield from _long_sums(points)
    yield from _large_matrices(points)


def few(points: Points) -> Iterator[Values]:
    """For a statement that takes quadrature, a series or a limit."""
    yield from _structured(points, ["identity", "rank one"], mixtures=0)
    yield from points.drawn([SPECIAL])
    others = [symbol for symbol in points.scalars if symbol not in _whole(points)]
    yield from itertools.islice(_landmarks(points, others), 6)
    yield from itertools.islice(_past_corners(points), 8)


def _whole(points: Points) -> list[Any]:
    return [s for s in points.scalars if s.is_integer or points.is_count(s)]


def ties(points: Points) -> Iterator[Values]:
    """Whole numbers at zero or one, equal or opposite, and where waves resonate."""
    whole = _whole(points)
    for base in points.drawn([SMALL] * bool(whole)):
        moves = [(s, sp.S(k)) for s in whole for k in (0, 1) if k or s not in points.sizes]
        for a, b in itertools.permutations(whole, 2):
            moves += [(a, base[b]), (a, -base[b])] * (whole.index(a) < whole.index(b))
        marks = ((s, x) for s in whole for x in _marks(points, s, base))
        moves += [(symbol, x) for symbol, x in marks if x.is_Integer]
        for move in itertools.islice(dict.fromkeys(moves), 24):
            yield from points.moved(base, *move)
        if len(whole) > 1:
            for k in 0, 2:
                yield from points.resized(dict.fromkeys(whole, k))


def edges(points: Points) -> Iterator[Values]:
    """Each number in turn small, large and negative, within what quadrature can take."""
    far = ["1/60", 60, "-1/10", 0] * points.statement.is_inequality
    return _each_at(points, ["1/10", 12, -3, *far])


def _each_at(points: Points, numbers: list[Any]) -> Iterator[Values]:
    symbols = (s for s in points.open if isinstance(s, sp.Symbol) and not s.is_imaginary)
    movable = [symbol for symbol in symbols if symbol not in points.sizes]
    for base in points.drawn([WHOLE] * bool(movable)):
        for number, symbol in itertools.product(numbers, movable):
            yield from points.moved(base, symbol, sp.Rational(number))


def _structured(points: Points, forms: list[str], mixtures: int) -> Iterator[Values]:
    """All the matrices in one form, two of them equal or opposite, and then mixtures of forms."""
    sequences = [symbol for symbol in points.open if isinstance(symbol, sp.IndexedBase)]
    yield from points.drawn([SMALL] * bool(sequences), forms=dict.fromkeys(sequences, "ones"))
    matrices, pick = points.matrices, points.random.choice
    plans = [dict.fromkeys(matrices, form) for form in forms] * bool(matrices)
    if len(matrices) > 1:
        plans += [{symbol: pick(list(FORMS)) for symbol in matrices} for _ in range(mixtures)]
    for plan in plans:
        yield from points.drawn([WHOLE], tries=3, forms=plan)
    pairs = [(a, b) for a, b in itertools.combinations(matrices, 2) if _is_alike(points, a, b)]
    for base in points.drawn([WHOLE] * bool(pairs and mixtures)):
        for (a, b), sign in itertools.product(pairs[:3], (1, -1)):
            values = base | {b: sign * base[a]}
            if (sign > 0 or not structure.is_positive_definite(b)) and points.admits(values):
                yield values


def _is_alike(points: Points, a: Any, b: Any) -> bool:
    """Whether a value of one is a value of the other, and nothing else is drawn from them."""
    same = (
        type(a) is type(b) and a.shape == b.shape and points.is_complex(a) == points.is_complex(b)
    )
    return same and not any(map(structure.is_projector, points.matrices))


def _long_sums(points: Points) -> Iterator[Values]:
    statement = points.statement
    depth = max(_nesting(statement.lhs), _nesting(statement.rhs), 1)
    most = int(_MOST_TERMS ** (1 / depth)) // (20 if points.matrices else 1)
    counts = [n for n in ((40, 150, 600, 2500) if statement.is_inequality else (40,)) if n <= most]
    ends = [symbol for symbol in points.scalars if symbol in points.ends - points.sizes]
    for count, symbol in itertools.product(counts, ends):
        yield from points.resized({symbol: count})


def _nesting(expr: Any) -> int:
    own = len(expr.limits) if isinstance(expr, sp.Sum | sp.Product) else 0
    return own + max(map(_nesting, children(expr)), default=0)


def _large_matrices(points: Points) -> Iterator[Values]:
    """An inequality may hold up to a size that one of its constants sets."""
    statement, sizes = points.statement, [s for s in points.scalars if s in points.sizes]
    is_plain = all(size.is_Symbol for size in statement.sizes)
    for symbol in sizes if is_plain and not points.is_constrained else ():
        yield from points.resized({symbol: 8})
        if statement.is_inequality and not is_matrix(statement.lhs):
            beyond = {int(c) + 1 for c in points.constants if 5 <= c < 64}
            for size, form in itertools.product(sorted(beyond)[:3] + [24], ("identity", "ones")):
                yield from points.resized({symbol: size}, dict.fromkeys(points.matrices, form))


def _marks(points: Points, symbol: Any, base: Values) -> list[Any]:
    statement = points.statement
    is_scalar = not (is_matrix(statement.lhs) or is_matrix(statement.rhs))
    whole = [statement.lhs - statement.rhs] if is_scalar else [statement.lhs, statement.rhs]
    parts = [part for e in (*whole, statement.assuming) for part in turning_parts(e, symbol)]
    point = as_point(base)
    return sorted({_rational(x) for part in parts for x in roots(part, point, value)})


def _landmarks(points: Points, symbols: list[Any]) -> Iterator[Values]:
    """At, between and on both sides of the corners, poles and roots in each symbol."""
    count = 1 if points.statement.is_costly or points.sizes else 2
    for base in points.drawn([SMALL] * min(count, len(symbols))):
        for symbol in symbols:
            numbers = _around(_marks(points, symbol, base))
            if symbol in _whole(points):
                numbers = sorted(set(map(sp.floor, numbers)))
            for number in numbers:
                yield from points.moved(base, symbol, number)


def _irrational(points: Points) -> Iterator[Values]:
    """Where waves and parabolas turn. No fraction lands there, so a strict bound looks safe."""
    statement = points.statement
    if statement.of_kind(sp.MatrixExpr | sp.Indexed) or statement.rounded:
        return
    numbers = [sp.E] * bool(statement.of_kind(sp.exp | sp.log))
    if sp.pi in statement.nodes or statement.of_kind(sp.sin | sp.cos | sp.arg):
        numbers += [sp.pi * k / 2 for k in (1, -1, 2, -2, 4)]
    for base in points.drawn([WHOLE]):
        for symbol in (s for s in points.scalars if s not in _whole(points)):
            parts = turning_parts(statement.lhs - statement.rhs, symbol)
            parabolas = (sp.Tuple(*part).xreplace(base) for part in parts if len(part) == 3)
            zeros = [x for p in parabolas if all(c.is_Rational for c in p) for x in sp.roots([*p])]
            for number in numbers + [x for x in zeros if x.is_real and x.is_irrational]:
                values = base | {symbol: number}
                if points.allows(symbol, number) and _is_met(statement.assuming, values):
                    yield values


def _is_met(condition: Any, values: Values) -> bool:
    try:
        return condition.xreplace(values) is sp.true
    except (TypeError, ValueError):  # SymPy refuses to order what is not real.
        return False


def _past_corners(points: Points) -> Iterator[Values]:
    """Symbols beyond the constants at corners, which the ends of an integral may then pass."""
    corners = points.statement.of_kind(sp.Abs | sp.Max | sp.Min | sp.Rel | sp.Heaviside)
    constants = {abs(c) for corner in corners for c in corner.atoms(sp.Rational)} - {0, 1}
    for base in points.drawn([SMALL] * bool(constants)):
        numbers = 2 * max(constants), -2 * max(constants), min(constants) / 2
        for number, symbol in itertools.product(numbers, points.scalars):
            yield from points.moved(base, symbol, number)


def _rational(number: Any) -> Any:
    return sp.Rational(number if isinstance(number, Fraction) else mp.nstr(inexact(number), 12))


def _around(marks: list[Any]) -> list[Any]:
    if not marks:
        return []
    between = [(a + b) / 2 for a, b in itertools.pairwise(marks)]
    near = [x + side * max(abs(x), sp.S.One) / 1000 for x in marks for side in (-1, 1)]
    return [marks[0] - 1, marks[-1] + 1, *between, *marks, *near]
