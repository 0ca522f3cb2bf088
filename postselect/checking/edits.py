"""The single slips that a writer makes, as changes to one part of an expression."""

import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import sympy as sp
from sympy.matrices.expressions.matexpr import MatrixElement

from postselect.checking.derivatives import DERIVATIVES
from postselect.checking.nodes import Expected, Shaped
from postselect.symbolic.matrices import structure
from postselect.symbolic.matrices.operators import AppliedMatrix
from postselect.symbolic.matrices.trees import children, is_matrix, raw, replaced, with_children

Change = tuple[str, Any]
"""The kind of slip, in words, and the part as it should be."""

_COMMON = [sp.S(2), sp.S.Half]
_RARE = [-sp.S(2), -sp.S.Half, sp.I, -sp.I] + [
    sp.S(base) ** power
    for base in (3, 4, sp.pi, 2 * sp.pi, sp.sqrt(2), sp.sqrt(sp.pi), sp.sqrt(2 * sp.pi))
    for power in (1, -1)
]
_CONFUSED = [(sp.sin, sp.cos), (sp.sinh, sp.cosh), (sp.erf, sp.erfc), (sp.re, sp.im)]
_OPERATIONS = (*DERIVATIVES, Expected, sp.Integral, sp.Limit)
# A factor inside one of these is a factor of the whole.
_TRANSPARENT = (sp.Mul, sp.Trace, sp.Transpose, sp.Adjoint, sp.Sum, sp.Integral, Shaped, Expected)


class Place(NamedTuple):
    """A part of an expression, with each (ancestor, child number) on the way down to it."""

    part: Any
    path: tuple[tuple[Any, int], ...]

    @property
    def parent(self) -> Any:
        return self.path[-1][0] if self.path else None

    @property
    def is_deep(self) -> bool:
        """Whether a change here means a new derivative, expectation, integral or limit."""
        return any(isinstance(node, _OPERATIONS) for node, _ in self.path)

    def whole_with(self, new: Any) -> Any:
        for node, k in reversed(self.path):
            parts = children(node)
            new = with_children(node, [*parts[:k], new, *parts[k + 1 :]])
        return new


def places(expr: Any, path: tuple[tuple[Any, int], ...] = ()) -> Iterator[Place]:
    """Every part that a writer types, the outer ones first. Sizes and variables are not such."""
    if isinstance(expr, sp.Expr):
        yield Place(expr, path)
    parts = list(enumerate(children(expr)))
    if isinstance(expr, sp.Identity | sp.ZeroMatrix | sp.OneMatrix | AppliedMatrix | sp.Indexed):
        parts = []
    elif isinstance(expr, (*DERIVATIVES, Shaped, Expected, sp.Limit, sp.Inverse, MatrixElement)):
        parts = parts[:1]
    elif isinstance(expr, sp.Tuple | sp.Lambda):
        parts = parts[1:]
    elif isinstance(expr, sp.FunctionMatrix):
        parts = parts[2:]
    for k, part in parts:
        yield from places(part, (*path, (expr, k)))


def signs(place: Place, symbols: list[Any]) -> Iterator[Change]:
    if _takes_a_factor(place):
        yield "a sign", _scaled(place.part, sp.S.NegativeOne)


def common_changes(place: Place, symbols: list[Any]) -> Iterator[Change]:
    part = place.part
    if _takes_a_factor(place):
        yield from (("a factor", _scaled(part, factor)) for factor in _COMMON)
    if is_matrix(part):
        yield from _of_a_matrix(part)
    if isinstance(part, sp.MatMul | sp.KroneckerProduct):
        yield from _of_a_product(part)
    if isinstance(part, sp.Pow | sp.MatPow) and not isinstance(part, sp.Inverse):
        base, power = part.args
        for other in dict.fromkeys([power + 1, power - 1, 2 * power, power / 2, -power]):
            yield "an exponent", raw(sp.MatPow, base, other) if is_matrix(base) else base**other
    if isinstance(part, sp.Symbol) and part.is_integer or _is_an_end(place):
        yield from (("off by one", part + step) for step in (-1, 1))


def missing_symbols(place: Place, symbols: list[Any]) -> Iterator[Change]:
    part = place.part
    if not _takes_a_factor(place):
        return
    for symbol in symbols:
        if isinstance(symbol, sp.Symbol):
            for power in (1, -1, 2, -2):
                yield f"a missing factor {symbol**power}", _scaled(part, symbol**power)
        elif symbol.rows == symbol.cols:
            volume = raw(sp.Determinant, symbol)
            yield f"a missing factor {volume}", _scaled(part, volume)


def rare_changes(place: Place, symbols: list[Any]) -> Iterator[Change]:
    part = place.part
    if isinstance(part, sp.Add | sp.Mul | sp.HadamardProduct):
        for k in range(len(part.args)):
            kind = "an extra term" if isinstance(part, sp.Add) else "an extra factor"
            yield kind, _joined(type(part), [*part.args[:k], *part.args[k + 1 :]])
    if isinstance(part, sp.MatMul) or is_matrix(part) and not isinstance(place.parent, sp.MatMul):
        yield from _insertions(part, symbols)
    if _takes_a_factor(place):
        yield from (("a factor", _scaled(part, factor)) for factor in _RARE)
    for other in symbols if part in symbols else ():
        if other != part and getattr(other, "shape", ()) == getattr(part, "shape", ()):
            yield "a wrong symbol", other
    if part.is_Integer and isinstance(place.parent, sp.Add | sp.Mul):
        yield from (("off by one", part + step) for step in (-1, 1))
    if isinstance(part, sp.Symbol) and part.is_integer:
        yield from (("off by two", part + step) for step in (-2, 2))
        counts = (s for s in symbols if isinstance(s, sp.Symbol) and s.is_integer and s != part)
        yield from (("a missing term", part + k * other) for other in counts for k in (-1, 1))
    if not is_matrix(part) and not part.is_Rational:
        yield from _of_a_scalar(part)


def changes_throughout(side: Any, symbols: list[Any]) -> Iterator[tuple[str, Any, Any, Any]]:
    """The same slip wherever a part occurs: the kind, the part, its change, and the new side."""
    found = [place.part for place in places(side)]
    for part in dict.fromkeys(each for each in found if found.count(each) > 1):
        if part in symbols or isinstance(part, sp.Transpose | sp.Inverse | sp.Pow):
            here = Place(part, ())
            for kind, new in (*signs(here, []), *common_changes(here, []), *_squares(part)):
                yield kind, part, new, replaced(side, {part: new})


def _squares(part: Any) -> Iterator[Change]:
    if isinstance(part, sp.Symbol):
        yield from (("an exponent", part**power) for power in (2, sp.S.Half, -1))


def _takes_a_factor(place: Place) -> bool:
    is_whole_sum = isinstance(place.parent, sp.Add)
    return place.part != 0 and (is_whole_sum or not isinstance(place.parent, _TRANSPARENT))


def _is_an_end(place: Place) -> bool:
    total = place.path[-2][0] if len(place.path) > 1 else None
    is_limit = isinstance(place.parent, sp.Tuple) and isinstance(total, sp.Sum | sp.Product)
    return is_limit and not place.part.is_infinite


def _scaled(part: Any, factor: Any) -> Any:
    if not is_matrix(part):
        return factor * part
    factors = part.args if isinstance(part, sp.MatMul) else [part]
    scalar = sp.Mul(factor, *(each for each in factors if not is_matrix(each)))
    return _joined(sp.MatMul, [scalar] * (scalar != 1) + list(filter(is_matrix, factors)))


def _joined(kind: Any, parts: list[Any]) -> Any:
    if len(parts) == 1:
        return parts[0]
    if any(map(is_matrix, parts)):
        return raw(kind, *parts)
    return (sp.Add if issubclass(kind, sp.Add) else sp.Mul)(*parts)


def _inverted(matrix: Any) -> Any:
    if isinstance(matrix, sp.Inverse):
        return matrix.args[0]
    return raw(sp.Inverse, matrix, sp.S.NegativeOne)


def _of_a_matrix(part: Any) -> Iterator[Change]:
    is_flipped = isinstance(part, sp.Transpose | sp.Adjoint)
    plain = part.args[0] if is_flipped else part
    if isinstance(part, sp.Identity | sp.ZeroMatrix):
        return
    if structure.is_complex(part) or isinstance(part, sp.Adjoint):
        if not isinstance(part, sp.Adjoint):
            kind = "a conjugate transpose" + " for a transpose" * is_flipped
            yield kind, raw(sp.Adjoint, plain)
        else:
            yield "a transpose for a conjugate transpose", raw(sp.Transpose, plain)
        if not is_flipped:
            yield "a conjugate", raw(sp.Adjoint, raw(sp.Transpose, part))
        elif isinstance(plain, sp.Transpose | sp.Adjoint):
            yield "a conjugate", plain.args[0]
    yield "a transpose", plain if is_flipped else raw(sp.Transpose, part)
    if part.rows == part.cols:
        yield "an inverse", _inverted(part)


def _of_a_product(part: Any) -> Iterator[Change]:
    scalars, chain = [f for f in part.args if not is_matrix(f)], []
    for factor in filter(is_matrix, part.args):
        # SymPy writes two equal neighbours as a square.
        is_square = (
            isinstance(part, sp.MatMul) and type(factor) is sp.MatPow and abs(factor.exp) == 2
        )
        if is_square:
            chain += [factor.base if factor.exp > 0 else _inverted(factor.base)] * 2
        else:
            chain.append(factor)

    def with_run(start: int, stop: int, new: list[Any]) -> Any:
        return _joined(type(part), [*scalars, *chain[:start], *new, *chain[stop:]])

    for start, stop in itertools.combinations(range(len(chain) + 1), 2):
        run = chain[start:stop]
        if len(run) < 2:
            continue
        for cut in range(1, len(run)) if len(run) <= 4 else ():
            yield "the order", with_run(start, stop, run[cut:] + run[:cut])
        if len(run) > 2:
            yield "the order", with_run(start, stop, [run[-1], *run[1:-1], run[0]])
        is_proper = isinstance(part, sp.MatMul) and len(run) < len(chain) + len(scalars)
        if is_proper and run[0].rows == run[-1].cols:
            yield "an inverse", with_run(start, stop, [_inverted(raw(sp.MatMul, *run))])


def _insertions(part: Any, symbols: list[Any]) -> Iterator[Change]:
    factors = list(part.args) if isinstance(part, sp.MatMul) else [part]
    scalars, chain = [f for f in factors if not is_matrix(f)], list(filter(is_matrix, factors))
    for symbol in filter(is_matrix, symbols):
        flip = sp.Adjoint if structure.is_complex(symbol) else sp.Transpose
        forms = [symbol] + [raw(flip, symbol)] * (not structure.is_hermitian(symbol))
        forms += [_inverted(symbol)] * (symbol.rows == symbol.cols)
        for new, k in itertools.product(forms, range(len(chain) + 1)):
            fits_before = k == 0 or chain[k - 1].cols == new.rows
            if fits_before and (k == len(chain) or new.cols == chain[k].rows):
                yield f"a missing {new}", raw(sp.MatMul, *scalars, *chain[:k], new, *chain[k:])


def _of_a_scalar(part: Any) -> Iterator[Change]:
    yield from (("an exponent", part**power) for power in (2, sp.S.Half))
    yield "an inverse", 1 / part
    if not isinstance(part, sp.Abs) and not part.is_positive:
        yield "a missing absolute value", sp.Abs(part, evaluate=False)
    if isinstance(part, sp.conjugate | sp.re | sp.Abs):
        yield f"an extra {type(part).__name__}", part.args[0]
    elif structure.is_complex(part) and not part.is_Add:
        yield "a conjugate", sp.conjugate(part, evaluate=False)
        yield "a missing real part", sp.re(part, evaluate=False)
    for pair in _CONFUSED:
        if part.func in pair:
            other = pair[part.func is pair[0]]
            yield "a wrong function", other(*part.args, evaluate=False)
    if isinstance(part, sp.Trace | sp.Determinant):
        other = sp.Determinant if isinstance(part, sp.Trace) else sp.Trace
        yield "a wrong function", raw(other, *part.args)
