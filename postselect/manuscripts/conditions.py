"""Conditions: N > M, ‖a‖ = 1, x ∈ (0, 1) and k = 1, …, K."""

import sympy as sp

from postselect.manuscripts.arrays import items
from postselect.manuscripts.context import Context
from postselect.manuscripts.echo import unnamed
from postselect.manuscripts.equations import chain
from postselect.manuscripts.glyphs import Row, Unread
from postselect.manuscripts.layout import split, written
from postselect.manuscripts.scripts import index_value
from postselect.manuscripts.shapes import Misfit, described, scalar, shape
from postselect.symbolic.matrices.trees import is_matrix, raw

ORDERS = {
    "=": "==", "≜": "==", "=:": "==", "≠": "!=", "<": "<", ">": ">", "≤": "<=", "≥": ">=",
    "⪯": "<=", "⪰": ">=", "≺": "<", "≻": ">",
}  # fmt: skip


def comparable(ctx: Context, left: sp.Expr, sign: str, right: sp.Expr) -> bool:
    """Whether the shapes agree."""
    if sign not in ORDERS:
        raise Unread(f"{sign.replace('=!', '= with a mark')} states no identity or inequality")
    has_vector = any(is_matrix(side) and 1 in shape(side) for side in (left, right))
    if has_vector and ORDERS[sign] not in ("==", "!="):
        raise Unread(f"{sign} between vectors is not read")
    return left is sp.S.Zero or right is sp.S.Zero or ctx.sizes.same_shape(left, right)


def relation(ctx: Context, left: sp.Expr, sign: str, right: sp.Expr) -> sp.Basic:
    if not comparable(ctx, left, sign, right):
        raise Misfit(f"the sides differ in shape: {described(left)}, but {described(right)}")
    if is_matrix(left) or is_matrix(right):
        zero = sp.ZeroMatrix(*shape(left if is_matrix(left) else right))
        left, right = (side if is_matrix(side) else zero for side in (left, right))
    return raw(sp.Rel.ValidRelationOperator[ORDERS[sign]], unnamed(left), unnamed(right))


def conditions(ctx: Context, row: Row) -> list[sp.Basic]:
    found = chain(row)
    if found.relations == ["∈"]:
        return _in_set(ctx, *found.sides)
    if found.relations == ["="] and any(node.is_sign(",", "…") for node in found.sides[1]):
        return _in_list(ctx, found.sides[0], items(found.sides[1]))
    if not found.relations and not all(n.kind == "letter" or n.is_sign(",") for n in row):
        raise Unread(f"{written(row)} is no equality or inequality")
    # "For all x" restricts nothing, and a, b > 0 is two conditions.
    values = [list(map(ctx.value, split(side, ","))) for side in found.sides if found.relations]
    return [
        relation(ctx, left, sign, right)
        for k, sign in enumerate(found.relations)
        for left in values[k]
        for right in values[k + 1]
    ]


def _number(ctx: Context, row: Row) -> sp.Expr:
    return unnamed(scalar(ctx.value(row), "a member of a set"))


def _in_set(ctx: Context, letters: Row, values: Row) -> list[sp.Basic]:
    """An interval is taken without its ends."""
    if len(values) != 1 or values[0].kind not in ("fence", "interval") or not values[0].parts:
        raise Unread(f"the set {written(values)} is not read")
    rows = items(values[0].parts[0])
    if values[0].text == "{" or len(rows) != 2:
        return _in_list(ctx, letters, rows)
    low, high = (_number(ctx, row) for row in rows)
    members = [_number(ctx, letter) for letter in split(letters, ",")]
    pairs = [pair for x in members for pair in ((low, x), (x, high))]
    return [
        sp.Lt(*pair, evaluate=False) for pair in pairs if not sp.Tuple(*pair).has(sp.oo, -sp.oo)
    ]


def _in_list(ctx: Context, letters: Row, rows: list[Row]) -> list[sp.Basic]:
    values = [None if written(row) == "…" else _number(ctx, row) for row in rows]
    if None not in values:
        members = [_number(ctx, letter) for letter in split(letters, ",")]
        return [sp.Or(*(sp.Eq(x, value, evaluate=False) for value in values)) for x in members]
    start = [value for value in values[:2] if value is not None]
    if start[1:] and start[1] - start[0] != 1:
        raise Unread(f"the values of {written(letters)} do not go up in ones")
    members = [index_value(ctx, letter) for letter in split(letters, ",")]
    pairs = [pair for k in members for pair in ((values[0], k), (k, values[-1]))]
    return [sp.Le(*pair, evaluate=False) for pair in pairs if None not in pair]
