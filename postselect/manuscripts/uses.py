"""A name where it stands: its labels, its indices, and the brackets after it."""

import re
from dataclasses import replace
from typing import NamedTuple

import sympy as sp

from postselect.manuscripts import members
from postselect.manuscripts.context import Context, Rest
from postselect.manuscripts.glyphs import Node, Row
from postselect.manuscripts.layout import split, without_spacing, written
from postselect.manuscripts.scope import (
    SLOT,
    Kind,
    Name,
    arguments_of,
    label_of,
    letter_of,
    other_font,
    stem_of,
)
from postselect.manuscripts.scripts import (
    cells,
    index_value,
    is_index_row,
)


class Use(NamedTuple):
    """A name where it is used: its family, and its indices, if it has any."""

    name: Name
    family: Name
    rows: list[Row]
    indices: list[sp.Expr]


def use_of(ctx: Context, stem: str, sub: Row, sup: Row) -> Use:
    rows: list[Row] = []

    def pattern(row: Row) -> str:
        found = []
        for half in split(row, "|"):
            parts = cells(ctx, half)
            rows.extend(part for part in parts if is_index_row(ctx, part))
            found.append(",".join(SLOT if is_index_row(ctx, p) else label_of(p) for p in parts))
        return "|".join(found)

    is_counter = len(sup) == 1 and sup[0].kind == "fence"
    family = Name(
        stem, pattern(sub), f"({pattern(sup[0].parts[0])})" if is_counter else label_of(sup)
    )
    # A letter that is only a label, as in σ_n for noise, is not thereby made an index.
    is_plain = all(len(row) == 1 and letter_of(row[0]) not in ctx.bindings for row in rows)
    indices = [_letter(ctx, row[0]) if is_plain else index_value(ctx, row) for row in rows]
    return Use(family.filled(list(map(index_text, indices))), family, rows, indices)


def index_text(index: sp.Expr) -> str:
    return re.sub(r"\\mathit\{(\w+)\}", r"\1", str(index)).replace(" ", "")


def _letter(ctx: Context, node: Node) -> sp.Expr:
    if node.kind == "number":
        return sp.Integer(node.text)
    return members.declared_scalar(
        ctx, Name(node.text), ctx.scope.kinds.get(Name(node.text), Kind("integer"))
    )


def with_index(ctx: Context, node: Node, rest: Rest) -> Node:
    """x[n] as x with the subscript n, and likewise x(n) where x is an entry or is random."""
    if not rest or rest[0].kind != "fence" or rest[0].text not in "[(":
        return node
    if rest[0].text == "(" and not _takes_index(ctx, node, rest[0]):
        return node
    inside, sub = rest[0].parts[0], node.script("_")
    if not all(is_index_row(ctx, row) for row in split(inside, ",", "|")):
        return node
    kind = ctx.scope.kinds.get(Name(stem_of(node), label_of(sub)))
    if kind and not kind.shape and len(inside) > 1:
        return node
    powers = [script for script in node.scripts if script[0] == "^"]
    inside = (*sub, Node("sign", ","), *inside) if sub else inside
    return replace(node, scripts=(("_", inside), *powers, *rest.popleft().scripts))


def _takes_index(ctx: Context, node: Node, fence: Node) -> bool:
    own, kinds = Name(stem_of(node)), ctx.scope.kinds
    if node.script("_") or own in ctx.scope.definitions:
        return False
    if kind := kinds.get(own):
        return bool(kind.shape) and not kind.is_function and len(arguments_of(fence)) == 2
    array = kinds.get(other_font(node)[0])
    return bool(array and (array.shape or array.law) and not array.is_function)


def is_known(ctx: Context, use: Use) -> bool:
    return ctx.knows(use.name) or ctx.scope.knows(use.family)


def brackets(rest: Rest) -> Node | None:
    return rest[0] if rest and rest[0].kind == "fence" and rest[0].text == "(" else None


def could_be_arguments(fence: Node) -> bool:
    """Whether a product would have had no need of these brackets."""
    rows = arguments_of(fence)
    return len(rows) > 1 or (
        len(rows[0]) == 1
        and rows[0][0].kind in ("letter", "number")
        and (not fence.scripts or not rows[0][0].script("^"))
        and label_of(rows[0][0].script("^")) in ("", "2")
    )


def is_density(name: Name, signature: str) -> bool:
    """Whether other arguments may mean another function, as in p(x) and p(y), or CRB(θ)."""
    is_word = name.stem.startswith(r"\mathrm")
    return (
        is_word
        or name.stem in ("p", "P")
        or (name.stem == "f" and bool(re.search("[;|]", signature)))
    )


def signature_of(fence: Node) -> str:
    return written(without_spacing(fence.parts[0]))


def suggestion(name: Name, call: str = "") -> str:
    letter = re.sub(r"\\[a-z]+\{|[\\{}]", "", name.stem)[:1]
    kind = ("real N x M" if letter.isupper() else "real N") if name.is_bold else "real"
    return f"%ps {name}{call}: {kind}"
