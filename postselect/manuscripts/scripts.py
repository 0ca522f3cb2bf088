"""Superscripts and subscripts on a value: powers, transposes, adjoints and entries."""

from collections.abc import Sequence
from dataclasses import replace

import sympy as sp
from sympy.core.function import AppliedUndef

from postselect.manuscripts.context import Ambiguous, Context
from postselect.manuscripts.echo import echo, named, role_of, unnamed
from postselect.manuscripts.glyphs import Node, Row, Unread
from postselect.manuscripts.layout import split, without_spacing, written
from postselect.manuscripts.scope import CONVENTIONS, Name, label_of, stem_of
from postselect.manuscripts.shapes import (
    Again,
    adjoint,
    conjugated,
    described,
    entry,
    entrywise,
    scalar,
    shape,
    transposed,
)
from postselect.symbolic.matrices.operators import PseudoInverse
from postselect.symbolic.matrices.structure import is_complex, is_hermitian
from postselect.symbolic.matrices.trees import free, is_matrix

Scripts = Sequence[tuple[str, Row]]
_MARKS = ("T", "⊤", "H", "*", "†", "′", "+", "#")


def scripted(ctx: Context, value: sp.Expr, scripts: Scripts) -> sp.Expr:
    marks = [mark for mark, _ in scripts]
    if marks == ["^", "_"] and is_matrix(value):
        ctx.doubt(f"an entry of {echo(value)} was taken after its superscript was applied")
    for mark, row in scripts:
        row = without_spacing(row)
        value = raised(ctx, value, row) if mark == "^" else picked(ctx, value, cells(ctx, row))
    return value


def mark_of(ctx: Context, row: Row, on_matrix: bool = True) -> str:
    """Which of T, H, *, † and ′ this superscript is, if it is one."""
    if len(row) != 1 or row[0].scripts or row[0].accents:
        return ""
    node = row[0]
    if node.kind == "letter" and not node.font and not on_matrix and ctx.knows(Name(node.text)):
        return ""
    if node.text == "t" and on_matrix and (node.font or not ctx.knows(Name("t"))):
        return "T"
    return node.text.replace("⊤", "T") if node.text in _MARKS else ""


def raised(ctx: Context, base: sp.Expr, row: Row) -> sp.Expr:
    def is_mark(node: Node) -> bool:
        return bool(mark_of(ctx, (node,), is_matrix(base)))

    if len(row) == 1 and is_mark(row[0]):
        return _marked(ctx, base, mark_of(ctx, row), row[0])
    if is_matrix(base) and len(row) > 1:
        if row[0].is_sign("∘", "⊙"):
            power = scalar(ctx.value(row[1:]), "an exponent")
            return entrywise(lambda x: ctx.sizes.power(x, power), base, f"({{}})^∘{echo(power)}")
        if row[0].is_sign("-") and is_mark(row[1]):
            return ctx.sizes.power(raised(ctx, base, row[1:]), sp.S.NegativeOne)
        if is_mark(row[0]) and label_of(row[1:]) == "/2":
            return raised(ctx, ctx.sizes.power(base, sp.S.Half), row[:1])
    if len(row) > 1 and row[0].is_sign("*", "⊤", "†", "′") or (row[1:] and all(map(is_mark, row))):
        return raised(ctx, raised(ctx, base, row[:1]), row[1:])
    exponent = ctx.value(row)
    if is_matrix(base):
        if unknown := free(exponent) & set(ctx.undeclared):
            letter = ctx.undeclared[min(unknown, key=str)]
            raise Unread(
                f"the superscript {letter} on {echo(base)} may be a power or a label",
                f"%ps {letter}: integer",
            )
        if not unnamed(exponent).is_integer and not getattr(base, "definite", False):
            ctx.doubt(f"the root of {echo(base)} was taken as its principal root")
    return ctx.sizes.power(base, exponent)


def _marked(ctx: Context, base: sp.Expr, mark: str, node: Node) -> sp.Expr:
    value = unnamed(base)
    if not is_matrix(base):
        require_declared(ctx, base, f"carries {node.text}")
        if mark in "TH" and node.kind == "letter" and not node.font and base.is_Symbol:
            ctx.doubt(
                f"{mark} on the scalar {echo(base)} was taken as a transpose", f"%ps {mark}: size"
            )
    if mark == "T":
        return transposed(base)
    if mark == "H":
        return adjoint(base)
    if mark == "*":
        if not is_complex(value) and (
            role_of(base) == "" or isinstance(base, sp.Symbol | sp.MatrixSymbol)
        ):
            ctx.doubt(f"the star on the real {echo(base)} was not taken as part of a name")
        if not is_matrix(base) or (way := ctx.convention("^*")) == "conjugate":
            return conjugated(base)
        if way is None:
            raise Ambiguous("^*", f"the star on {echo(base)} may be a conjugate or an adjoint")
        return adjoint(base)
    if mark == "†" and ctx.convention(r"^\dagger") == "adjoint":
        return adjoint(base)
    way = ctx.scope.conventions.get("'")
    if mark == "′" and (is_matrix(base) or isinstance(base, sp.Trace) or way in CONVENTIONS["'"]):
        if way is None or (way not in CONVENTIONS["'"] and is_complex(value)):
            raise Ambiguous("'", f"the prime on {echo(base)} may be a transpose or part of a name")
        return adjoint(base) if way == "adjoint" else transposed(base)
    if not is_matrix(base):
        raise Unread(f"{node.text} on the scalar {echo(base)} is not known notation")
    if (
        mark == "†"
        and ctx.convention(r"^\dagger") is None
        and is_complex(value)
        and (not is_hermitian(value) or not ctx.scope.uses_bold)
    ):
        raise Ambiguous(r"^\dagger", f"† on {echo(base)} may be a pseudoinverse or an adjoint")
    if mark == "+" and (value.rows == value.cols or 1 in value.shape) and not ctx.convention("^+"):
        ctx.doubt(f"the + on {echo(base)} may be part of a name", "%ps ^+: pseudoinverse")
    if isinstance(value, sp.MatrixSymbol) and value.rows != value.cols:
        ctx.conditions.append(sp.Q.fullrank(value))
        ctx.notes.append(f"{echo(base)} of full rank")
    return PseudoInverse(base)


def require_declared(ctx: Context, value: sp.Expr, use: str) -> None:
    """An undeclared letter is a real scalar, unless it is used as no real scalar would be."""
    if not value.has(sp.I, sp.MatrixSymbol, AppliedUndef) and not is_complex(value):
        for symbol in sp.ordered(free(value) & set(ctx.undeclared)):
            name = ctx.undeclared[symbol]
            ways = (
                ["complex"] if "*" in use else ["real N x M" if name.stem.isupper() else "real N"]
            )
            raise Unread(f"{name} {use}, and is not declared", *(f"%ps {name}: {w}" for w in ways))


def is_index_row(ctx: Context, row: Row) -> bool:
    """Whether it is like k, 2 or n − 1. Letters side by side are a label, or several indices."""
    kinds = "".join(
        "1" if n.kind == "number" and not n.scripts and n.text.isdigit()
        else "+" if n.is_sign("+", "-")
        else "k" if ctx.is_index(n)
        else "?"
        for n in row
    )  # fmt: skip
    return kinds[-1:] in ("1", "k") and not any(bad in kinds for bad in ("?", "kk", "k1", "++"))


def cells(ctx: Context, row: Row) -> list[Row]:
    """The indices in a subscript: i, j and ij are both two."""
    found = split(without_spacing(row), ",")
    if len(found) == 1 and len(found[0]) == 2 and all(is_index_row(ctx, (n,)) for n in found[0]):
        is_multiple = found[0][0].kind == "number" and found[0][0].text != "1"
        return found if is_multiple else [(node,) for node in found[0]]
    return found


def index_value(ctx: Context, row: Row) -> sp.Expr:
    """Its undeclared letters are whole numbers, there and in the rest of the statement."""
    row = tuple(replace(node, font=node.font - {"bold"}) for node in row)
    for node in row:
        name = Name(stem_of(node))
        if ctx.is_index(node) and not ctx.knows(name) and name not in ctx.learnt.integers:
            ctx.learnt.integers.add(name)
            raise Again
    doubts = len(ctx.doubts)
    value = unnamed(scalar(ctx.value(row), "an index"))
    del ctx.doubts[doubts:]
    if not value.is_integer:
        raise Unread(
            f"the index {written(row)} is not known to be whole", f"%ps {written(row)}: integer"
        )
    return value


def picked(ctx: Context, value: sp.Expr, rows: list[Row]) -> sp.Expr:
    """An entry, a row or a column of a matrix."""
    if not is_matrix(value):
        raise Unread(f"the scalar {echo(value)} has a subscript")
    axes = [k for k, size in enumerate(shape(value)) if size != 1]
    if len(axes) == 2 and len(rows) == 1 and len(text := label_of(rows[0])) == 2:
        rows = [(Node("number", digit),) for digit in text] if text.isdigit() else rows
    axes = [0, 1] if len(rows) == 2 else axes
    if len(rows) != len(axes):
        raise Unread(f"{described(value)}, and has {len(rows)} of its {len(axes)} indices")
    places, shown = [sp.S.Zero] * 2, []
    for axis, row in zip(axes, rows, strict=True):
        shown.append(at := index_value(ctx, row))
        places[axis] = at - _origin(ctx, value, at, shape(value)[axis])
        if places[axis].is_negative or (places[axis] - shape(value)[axis]).is_nonnegative:
            raise Unread(f"{described(value)}, and has no entry {at}", "%ps indices from 0")
    text = text if (text := echo(value)).isalnum() else f"({text})"
    return named(entry(value, *places), f"{text}[{', '.join(map(echo, shown))}]", "entry")


def covers(ctx: Context, at: sp.Expr, length: sp.Expr) -> int | None:
    """The first value of an index that a sum takes through all of `length` entries."""
    indices = free(at) & set(ctx.spans)
    if len(indices) != 1:
        return None
    (k,) = indices
    low, high = (sp.expand(at.subs(k, end)) for end in ctx.spans[k])
    return int(low) if low in (0, 1) and sp.expand(high - low + 1 - length) == 0 else None


def _origin(ctx: Context, value: sp.Expr, at: sp.Expr, length: sp.Expr) -> int:
    """Whether entries count from 0 or 1: as declared, or as the sums over them show."""
    if ctx.scope.origin is not None:
        return ctx.scope.origin
    key = Name(echo(length))
    lowest = at.subs({k: low for k, (low, _) in ctx.spans.items()})
    shown = 0 if lowest == 0 else covers(ctx, at, length)
    if shown is None:
        return ctx.scope.origins.get(key, 1)
    if ctx.origins.setdefault(key, shown) != shown:
        raise Unread(f"the entries of {echo(value)} count from both 0 and 1", "%ps indices from 1")
    if ctx.scope.origins.get(key, 1) != shown:
        ctx.scope.origins[key] = shown
        raise Again
    return shown
