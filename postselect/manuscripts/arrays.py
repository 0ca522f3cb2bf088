"""What stands between brackets and bars: matrices, lists with dots, cases, norms."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import sympy as sp

from postselect.checking.nodes import Eigenvalue
from postselect.manuscripts.context import Ambiguous, Context
from postselect.manuscripts.echo import echo, named, unnamed
from postselect.manuscripts.glyphs import OPERATORS, Node, Row, Unread
from postselect.manuscripts.layout import (
    split,
    substituted,
    unpunctuated,
    walk,
    with_bars,
    without_spacing,
    written,
)
from postselect.manuscripts.scope import Name, label_of, letter_of, stem_of
from postselect.manuscripts.scripts import require_declared, scripted
from postselect.manuscripts.shapes import (
    ONE,
    Misfit,
    adjoint,
    described,
    entry,
    part,
    scalar,
    shape,
    table,
    transposed,
)
from postselect.symbolic.matrices.structure import is_complex
from postselect.symbolic.matrices.trees import closed, index, is_matrix, rename, replaced

_MOST_ENTRIES = 1_000
_COUNTER = Node("letter", "k", frozenset(["counter"]))


def fenced(ctx: Context, node: Node) -> sp.Expr:
    row, scripts = node.parts[0], node.scripts
    if node.text == "‖":
        powers = [script for script in scripts if script[0] == "^"]
        return scripted(ctx, _norm(ctx, ctx.value(row), node.script("_")), powers)
    if node.text == "[" and node.script("^") and any(n.is_sign("=") for n in node.script("_")):
        return _entrywise(ctx, node)
    if node.text == "|":
        value = _magnitude(ctx, ctx.value(row))
    elif node.text in "⌊⌈":
        value = (sp.floor if node.text == "⌊" else sp.ceiling)(scalar(ctx.value(row), "a floor"))
    elif node.text == "⟨":
        value = _inner(ctx, [ctx.value(item) for item in split(row, ",")])
    elif node.text != "{" and (len(lines := split(row, ";")) > 1 or len(items(row)) > 1):
        value = _grid(ctx, list(map(items, lines)), node.serial)
    else:
        if len(_spaced(row, "thin")) > 1 and not any(n.is_sign("+", "-") for n in row[1:]):
            ctx.doubt(f"{written([node])} was taken as a product, and may be a row")
        value = ctx.value(row)
    return scripted(ctx, value, scripts)


def _entrywise(ctx: Context, node: Node) -> sp.Expr:
    """[a_ij] with the ranges of i and j as scripts."""
    starts = [split(row, "=") for row in split(without_spacing(node.script("_")), ",")]
    ends = split(node.script("^"), ",")
    is_range = all(len(s) == 2 and len(s[0]) == 1 and s[0][0].kind == "letter" for s in starts)
    is_range = is_range and all(ctx.is_index(s[0][0]) or ctx.scope.is_printed for s in starts)
    if not is_range or len(starts) != len(ends) or len(ends) > 2:
        raise Unread(f"the scripts on {written([node.bare()])} are not ranges of indices")
    spans = [
        (unnamed(ctx.value(s[1])), unnamed(ctx.value(end)))
        for s, end in zip(starts, ends, strict=True)
    ]
    with ExitStack() as stack:
        letters = [
            stack.enter_context(ctx.variable(letter_of(s[0][0]), span))
            for s, span in zip(starts, spans, strict=True)
        ]
        body = scalar(ctx.value(node.parts[0]), "an entry")

    def at(*places: sp.Expr) -> sp.Expr:
        moves = zip(letters, places, spans, strict=False)
        return replaced(unnamed(body), {k: place + span[0] for k, place, span in moves})

    size = [high - low + 1 for low, high in spans] + [ONE]
    return named(table(size[:2], at), f"[{echo(body)} for {', '.join(map(echo, letters))}]")


def items(row: Row) -> list[Row]:
    """The entries of a list, parted by commas or else by wide spaces."""
    found = split(with_bars(row), ",")
    found = found if len(found) > 1 else _spaced(found[0], "quad")
    return [piece for item in found for piece in _around_dots(without_spacing(item))]


def _around_dots(row: Row) -> list[Row]:
    halves = split(row, "…")
    if len(halves) != 2 or any(node.is_sign(*OPERATORS) for node in halves[0][-1:] + halves[1][:1]):
        return [row]
    return [piece for piece in (halves[0], (Node("sign", "…"),), halves[1]) if piece]


def _spaced(row: Row, gap: str) -> list[Row]:
    if any(node.is_sign("\\\\") for node in row):
        return [row]
    found: list[Row] = []
    for piece in filter(None, map(without_spacing, split(row, gap))):
        is_negative = piece[0].is_sign("-") and gap == "quad"
        if found and (
            found[-1][-1].is_sign(*OPERATORS)
            or (piece[0].is_sign(*OPERATORS) and not is_negative)
            or found[-1][-1].kind == "word"
        ):
            found[-1] += piece
        else:
            found.append(piece)
    return found or [()]


def _magnitude(ctx: Context, value: sp.Expr) -> sp.Expr:
    if not is_matrix(value):
        name = ctx.undeclared.get(value)
        if name and name.stem.lstrip("\\")[0].isupper() and not ctx.scope.uses_bold:
            require_declared(ctx, value, "stands between bars")
        return part(sp.Abs, value)
    if 1 in shape(value):
        ctx.doubt(f"|{echo(value)}| was taken as the vector's length")
        return _norm(ctx, value, ())
    return sp.Determinant(ctx.sizes.square(value, "a determinant"))


def _turned(value: sp.Expr) -> sp.Expr:
    return adjoint(value) if is_complex(unnamed(value)) else transposed(value)


def _norm(ctx: Context, value: sp.Expr, sub: Row) -> sp.Expr:
    label, text = label_of(sub).removeprefix(r"\ell").strip("_{}"), f"‖{echo(value)}‖"
    if not is_matrix(value):
        require_declared(ctx, value, "stands in a norm")
        return part(sp.Abs, value)
    is_vector = 1 in shape(value)
    if not is_vector and not label and not ctx.convention(r"\|"):
        raise Ambiguous(r"\|", f"{text} does not say which norm of a matrix it is")
    if label in ("", "F", "Fro", "fro") or (label == "2" and is_vector):
        pair = [_turned(value), value][:: 1 if value.rows != 1 else -1]
        square = ctx.sizes.multiply(pair)
        return named(sp.sqrt(sp.Trace(square) if is_matrix(square) else square), text)
    if label == "1" and is_vector:
        k = index(sp.Mul(*shape(value)))
        item = entry(unnamed(value), *((k, 0) if value.cols == 1 else (0, k)))
        return named(closed(sp.Sum, part(sp.Abs, item), k), text + "₁")
    if label == "2" or (label == "∞" and is_vector):
        # The largest entry of a vector is the spectral norm of its diagonal matrix.
        matrix = sp.DiagMatrix(unnamed(value)) if is_vector else value
        largest = Eigenvalue(ctx.sizes.multiply([_turned(matrix), matrix]), sp.S.NegativeOne)
        return named(sp.sqrt(largest), f"{text}_{label}")
    if value.cols == 1 and sub[0].kind == "letter" and is_matrix(weight := ctx.value(sub)):
        ctx.doubt(f"{text} was weighted by {echo(weight)}, and some authors mean its inverse")
        return sp.sqrt(ctx.sizes.multiply([_turned(value), weight, value]))
    raise Unread(f"the norm {text}_{label} is not read")


def _inner(ctx: Context, values: list[sp.Expr]) -> sp.Expr:
    if len(values) != 2 or not ctx.sizes.same_shape(*values) or not is_matrix(values[0]):
        raise Unread("angle brackets are read only as the inner product of two arrays")
    if any(is_complex(unnamed(value)) for value in values):
        ctx.doubt("the inner product was taken to conjugate its first array")
    product = ctx.sizes.multiply([_turned(values[0]), values[1]])
    return sp.Trace(product) if is_matrix(product) else product


def tabular(ctx: Context, node: Node) -> sp.Expr:
    lines = [line for line in split(node.parts[0], "\\\\") if without_spacing(line)]
    if not lines or len(node.parts[0]) > 20 * _MOST_ENTRIES:
        raise Unread("a matrix is empty or too large")
    if node.text.endswith("cases"):
        return scripted(ctx, _cases(ctx, lines), node.scripts)
    if not node.text.endswith(("matrix", "array")):
        raise Unread(f"the environment {node.text} is not known")
    grid = [[without_spacing(cell) for cell in split(line, "&")] for line in lines]
    return scripted(ctx, _grid(ctx, grid, node.serial), node.scripts)


def _cell(ctx: Context, row: Row) -> sp.Expr:
    row = unpunctuated(row)
    return sp.S.Zero if written(row) == "O" and not ctx.knows(Name("O")) else ctx.value(row)


def _is_dots(row: Row) -> bool:
    return len(row) == 1 and row[0].is_sign("…")


def _grid(ctx: Context, grid: list[list[Row]], key: int) -> sp.Expr:
    flat = [cell for line in grid for cell in line]
    if not any(map(_is_dots, flat)):
        return ctx.sizes.blocks([[_cell(ctx, cell) for cell in line] for line in grid], key)
    if len(grid) > 1 and len(flat) > len(grid):
        raise Unread("a matrix with dots in both directions is not read")
    is_row = len(grid) == 1
    with progression(ctx, flat) as (term, k, low, high):
        shown, term = echo(term), unnamed(term)
        if shape(term)[is_row] != 1:
            raise Unread(
                f"a list with dots needs {'columns' if is_row else 'rows'}, and {described(term)}"
            )
    length, count = shape(term)[not is_row], high - low + 1
    if is_row:
        found = table((length, count), lambda i, j: rename(entry(term, i, 0), k, j + low))
    else:
        found = table((count, length), lambda i, j: rename(entry(term, 0, j), k, i + low))
    return named(found, f"[{shown}{', ' if is_row else '; '}… for {echo(k)}={low}..{echo(high)}]")


@contextmanager
def progression(
    ctx: Context, rows: list[Row]
) -> Iterator[tuple[sp.Expr, sp.Expr, sp.Expr, sp.Expr]]:
    """The general term of a₁, a₂, …, a_N, its index and its two ends.

    The term is the last one with a size made to vary. It must give each term that is written.
    """
    dots = [k for k, row in enumerate(rows) if _is_dots(row)]
    first, last = rows[: dots[0]], rows[dots[0] + 1 :]
    if len(dots) > 1 or not first or not last:
        raise Unread("dots need terms before and after them")
    letters = [stem_of(n) for n in walk(last[-1]) if n.kind == "letter" and ctx.is_index(n.bare())]
    counter = Name(stem_of(_COUNTER))
    for stem in dict.fromkeys(letters):
        if not ctx.knows(Name(stem)) or (
            letters.count(stem) > 1 and len(first) < 2 and _in_formula(last[-1], stem)
        ):
            continue
        general, high = (
            substituted(last[-1], stem, _COUNTER),
            unnamed(ctx.value((Node("letter", stem),))),
        )
        for low in map(sp.Integer, (1, 0, 2)):
            with ctx.variable(counter, (low, high)) as k:
                places = [low + m for m in range(len(first))] + [
                    high - m for m in range(len(last))
                ][::-1]
                origins = dict(ctx.origins)
                if all(
                    _is_term(ctx, general, counter, at, row)
                    for at, row in zip(places, first + last, strict=True)
                ):
                    yield ctx.value(general), k, low, high
                    return
                ctx.origins = origins
    listed = ", ".join(map(written, rows))
    raise Unread(f"no rule with a declared size gives the terms {listed}")


def _in_formula(row: Row, stem: str) -> bool:
    """Whether the letter stands outside subscripts too."""
    below = [n for node in walk(row) for n in walk(node.script("_")) if stem_of(n) == stem]
    return len(below) < sum(stem_of(n) == stem for n in walk(row))


def _is_term(ctx: Context, general: Row, counter: Name, at: sp.Expr, row: Row) -> bool:
    given = unnamed(ctx.value(row))
    try:
        with ctx.bound({counter: at}):
            found = unnamed(ctx.value(general))
    except Unread:
        return False
    is_scalar = not is_matrix(found) and not is_matrix(given)
    return bool(
        found == given
        or (is_scalar and not found.has(sp.MatrixExpr) and sp.expand(found - given) == 0)
    )


def diagonal(ctx: Context, rows: list[Row], key: int) -> sp.Expr:
    """diag(a, b, …), of scalars or of blocks."""
    if any(map(_is_dots, rows)):
        return diagonal_of(ctx, _grid(ctx, [rows], key), None)
    values = [ctx.value(row) for row in rows]
    count = range(len(values))
    return ctx.sizes.blocks(
        [[values[i] if i == j else sp.S.Zero for j in count] for i in count], key
    )


def diagonal_of(ctx: Context, value: sp.Expr, node: Node | None) -> sp.Expr:
    """The diagonal matrix of a vector, or the diagonal of a matrix as a column."""
    if 1 in shape(value):
        column = value if value.cols == 1 else transposed(value)
        return named(sp.DiagMatrix(unnamed(column)), f"diag({echo(value)})")
    if node is None:
        raise Misfit(f"diag with dots needs scalars, and {described(value)}")
    ctx.sizes.square(value, "diag")
    ctx.doubt(f"diag({echo(value)}) was taken as a column, and may be a diagonal matrix")
    return named(table((value.rows, ONE), lambda i, _: entry(value, i, i)), f"diag({echo(value)})")


def _case(ctx: Context, line: Row) -> tuple[sp.Expr, sp.Basic]:
    ends = (k for k, n in enumerate(line) if n.is_sign("&", ",", "quad") or n.kind == "text")
    end = next((k for k in ends if without_spacing(line[:k])), len(line))
    signs = {"and": ",", "or": "∨", "if": "quad", "for": "quad", "when": "quad"}
    words = [n.text.lower() if n.kind in ("text", "word") else "" for n in line[end:]]
    if {"otherwise", "else", "elsewhere"} & set(words):
        return ctx.value(line[:end]), sp.true
    row = [
        Node("sign", signs[w]) if w in signs else n for n, w in zip(line[end:], words, strict=True)
    ]
    options = [
        [p for p in split(each, ",", "∧") if p]
        for each in split(unpunctuated(without_spacing(row)), "∨")
    ]
    if not all(options):
        raise Unread(f"the case {written(line)} has no condition")
    where = sp.Or(*(sp.And(*(c for p in each for c in ctx.condition(p))) for each in options))
    return ctx.value(line[:end]), where


def _cases(ctx: Context, lines: list[Row]) -> sp.Expr:
    pieces = [_case(ctx, line) for line in lines]
    example = next((value for value, _ in pieces if is_matrix(value)), None)
    if example is None:
        return sp.Piecewise(*pieces, evaluate=False)
    if not all(value is sp.S.Zero or ctx.sizes.same_shape(example, value) for value, _ in pieces):
        raise Misfit("the cases have different shapes")
    found = table(
        shape(example),
        lambda i, j: sp.Piecewise(*((entry(v, i, j), c) for v, c in pieces), evaluate=False),
    )
    return named(found, "{" + "; ".join(f"{echo(v)} if {echo(c)}" for v, c in pieces) + "}")
