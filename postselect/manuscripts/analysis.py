"""Sums, products, integrals and limits."""

import contextlib
from dataclasses import replace

import sympy as sp

from postselect.checking import nodes
from postselect.manuscripts.context import Context, Rest
from postselect.manuscripts.echo import unnamed
from postselect.manuscripts.glyphs import Node, Row, Unread
from postselect.manuscripts.layout import split, walk, without_spacing, written
from postselect.manuscripts.scope import Kind, Name, label_of, letter_of, stem_of
from postselect.manuscripts.shapes import (
    Again,
    scalar,
)
from postselect.symbolic.matrices.trees import free, is_matrix, raw


def _name(row: Row, use: str) -> Name:
    if (
        len(row) != 1
        or row[0].kind != "letter"
        or any(label_of(s) != "′" for m, s in row[0].scripts if m == "^")
    ):
        raise Unread(f"{use} must be one letter, not {written(row) or 'nothing'}")
    return Name(stem_of(row[0]), label_of(row[0].script("_")), label_of(row[0].script("^")))


def remaining(ctx: Context, rest: Rest) -> sp.Expr:
    """The rest of the term, which is the body of a sum or a limit."""
    if any(
        a.is_sign("/") and b.is_sign("∑", "∏") for a, b in zip(rest, list(rest)[1:], strict=False)
    ):
        raise Unread("a slash between two sums is ambiguous; write a fraction")
    row = tuple(rest)
    rest.clear()
    return ctx.value(row)


def series(ctx: Context, node: Node, rest: Rest) -> sp.Expr:
    below, above = without_spacing(node.script("_")), node.script("^")
    if len(parts := split(below, "≤")) == 3 and not above:
        letters, ends = parts[1], [parts[0], parts[2]]
    elif len(parts := split(below, "=")) == 2 and above:
        letters, ends = parts[0], [parts[1], above]
    elif len(parts := split(below, "≥")) == 2 and not above:
        letters, ends = parts[0], [parts[1], (Node("sign", "∞"),)]
    elif above:
        letters, ends = (), []
    else:
        letters, ends = below or _only_index(ctx, rest), []
    if any(n.kind == "sign" and n.text != "," for n in letters) or not letters:
        raise Unread(f"the range of {written([node])} is not read; it needs an index and two ends")
    names = [_name(row, "the index of a sum") for row in split(letters, ",")]
    limits = []
    with contextlib.ExitStack() as stack:
        for name in names:
            kind = ctx.scope.kinds.get(name)
            if not (rows := ends or (kind and kind.span)):
                raise Unread(f"the sum over {name} has no range", f"%ps {name}: 1..N")
            low, high = (unnamed(scalar(ctx.value(row), "the end of a sum")) for row in rows)
            _require_whole(ctx, low, high)
            limits.append(sp.Tuple(stack.enter_context(ctx.variable(name, (low, high))), low, high))
        body = remaining(ctx, rest)
    ctx.summed |= set(names)
    if node.text == "∏":
        return raw(sp.Product, scalar(body, "each factor of a product"), *reversed(limits))
    return summed(body, limits)


def _only_index(ctx: Context, rest: Rest) -> Row:
    """For a bare ∑: the one index in its body that has a declared range."""
    letters = {letter_of(n): n for node in walk(tuple(rest)) for n in node.script("_")}
    spanned = [n for name, n in letters.items() if ctx.scope.kinds.get(name, Kind()).span]
    found = tuple(n for n in spanned if letter_of(n) not in ctx.bindings)
    return found if len(found) == 1 else ()


def summed(body: sp.Expr, limits: list[sp.Tuple]) -> sp.Expr:
    return nodes.shaped_like(raw(sp.Sum, body, *reversed(limits)), body)


def _require_whole(ctx: Context, *ends: sp.Expr) -> None:
    """An undeclared letter at the end of a sum is a size."""
    if new := {ctx.undeclared[s] for s in free(sp.Tuple(*ends)) if s in ctx.undeclared}:
        ctx.learnt.counts |= new
        raise Again


def with_integrals(ctx: Context, row: Row) -> Row:
    """Each ∫ … dx as one node, since its body may be a sum."""
    found: list[Node] = []
    opened: list[int] = []
    k = 0
    while k < len(row):
        node, k = row[k], k + 1
        if opened and _is_differential(ctx, row[k - 1 : k + 2]):
            start = opened.pop()
            body, variable, k = tuple(found[start + 1 :]), row[k : k + 1], k + 1
            if not body and k < len(row) and not opened:
                if any(n.is_sign("+", "-") for n in row[k:]):
                    raise Unread("an integral that starts with its differential has no clear end")
                body, k = row[k:], len(row)
            found[start:] = [replace(found[start], kind="integral", parts=(body, variable))]
        elif opened and node.kind == "frac" and _is_differential(ctx, (top := node.parts[0])[-2:]):
            found.append(replace(node, parts=(top[:-2] or (Node("number", "1"),), node.parts[1])))
            row = (*row[:k], *top[-2:], *row[k:])
        else:
            opened += [len(found)] * node.is_sign("∫")
            found.append(node)
    if opened:
        raise Unread("an integral has no differential, such as dx")
    return tuple(found)


def _is_differential(ctx: Context, row: Row) -> bool:
    if len(row) < 2 or (row[0].kind, row[0].text) != ("letter", "d") or row[0].scripts:
        return False
    is_last = len(row) == 2 or row[2].kind == "sign" or row[2].text == "d"
    is_free = "rm" in row[0].font or not ctx.knows(Name("d"))
    return row[1].kind == "letter" and not row[0].font & {"bold"} and (is_last or is_free)


def integral(ctx: Context, node: Node) -> sp.Expr:
    name = _name(node.parts[1], "the variable of an integral")
    if name.is_bold or getattr(ctx.scope.kinds.get(name), "shape", None):
        raise Unread(f"an integral over the vector {name} is not read")
    if stem_of(Node("letter", "R", frozenset(["bb"]))) == written(node.script("_")):
        low, high = -sp.oo, sp.oo
    elif node.script("_") and node.script("^"):
        low, high = (
            scalar(ctx.value(node.script(mark)), "the end of an integral") for mark in "_^"
        )
    else:
        raise Unread("an integral has no limits")
    with ctx.variable(name) as variable:
        body = ctx.value(node.parts[0]) if node.parts[0] else sp.S.One
    span = sp.Tuple(variable, low, high)
    return (
        nodes.shaped_like(raw(sp.Integral, body, span), body)
        if is_matrix(body)
        else sp.Integral(body, span)
    )


def destination(ctx: Context, row: Row) -> tuple[sp.Expr, sp.Expr, str]:
    """The variable, the point and the side in x → 0⁺."""
    halves = split(without_spacing(row), "→")
    if len(halves) != 2 or not halves[1]:
        raise Unread("a limit needs a subscript such as x \\to 0")
    *point, last = halves[1]
    side = label_of(last.script("^"))
    if side in ("+", "-"):
        last = last.bare()
    variable, end = ctx.value(halves[0]), scalar(ctx.value((*point, last)), "the point of a limit")
    if not variable.is_Symbol or is_matrix(variable):
        raise Unread(f"the variable of a limit must be a free scalar, not {written(halves[0])}")
    is_one_sided = not end.is_finite or (end == 0 and variable.is_positive)
    return variable, unnamed(end), side if side in ("+", "-") else "+" if is_one_sided else "+-"


def limit(ctx: Context, node: Node, rest: Rest) -> sp.Expr:
    variable, point, side = destination(ctx, node.script("_"))
    return nodes.limit(remaining(ctx, rest), variable, point, side)
