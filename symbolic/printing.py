"""Formulas as a paper would write them: LaTeX, and one line of Unicode for terminals."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

import sympy as sp

from postselect.symbolic.layout import LOOSE, signed_parts, signed_terms
from postselect.symbolic.matrices.normal import canonical
from postselect.symbolic.matrices.projectors import is_orthogonal_complement
from postselect.symbolic.matrices.trees import (
    Explicit,
    as_expression,
    children,
    free,
    is_matrix,
    mapped,
    nodes,
    replaced,
)
from postselect.symbolic.names import GREEK, escape
from postselect.symbolic.printers import Latex, Text, width

__all__ = ["Formulas", "escape", "latex", "latex_document", "text"]

_LINE_WIDTH = 62


def _distinct_indices(expr: Any) -> Any:
    """`expr` with other letters for bound indices whose own letters are taken."""
    dummies = sorted(
        (n for n in nodes(expr) if isinstance(n, sp.Dummy)), key=lambda d: d.dummy_index
    )
    bound = [dummy for dummy in dummies if dummy not in free(expr)]
    taken = {str(getattr(n, "name", "")) for n in nodes(expr) if n not in bound}
    if any(node is sp.I for node in nodes(expr)):
        taken.add("i")
    letters = [letter for letter in "ijklmpquv" if letter not in taken]
    letters += [f"i{k}" for k in range(1, len(bound) + 1)]
    return replaced(
        expr,
        {d: sp.Symbol(letter, integer=True) for d, letter in zip(bound, letters, strict=False)},
    )


def latex(expr: Any) -> str:
    """LaTeX for an expression (amsmath is enough), or for a result that has `.latex()`."""
    if not isinstance(expr, sp.Basic) and callable(getattr(expr, "latex", None)):
        return expr.latex()
    expr = _distinct_indices(as_expression(expr))
    return Latex(expr).doprint(expr)


def text(expr: Any) -> str:
    """An expression on one line of Unicode."""
    return Text().doprint(_distinct_indices(as_expression(expr)))


def _pieces(expr: Any, printer: Latex) -> list[str]:
    """LaTeX for `expr`, cut where a line may break: between terms, then inside long brackets."""
    whole = printer.doprint(expr)
    if width(whole) <= _LINE_WIDTH or not isinstance(expr, sp.Add | sp.Mul):
        return [whole]
    if isinstance(expr, sp.Add):
        pieces = []
        for k, (minus, size) in enumerate(signed_terms(expr)):
            first, *rest = _bracketed(size, printer)
            pieces += [("- " if minus else "+ " if k else "") + first, *rest]
        return pieces
    negative, scalar, matrices = signed_parts(expr)
    factors = sp.Mul.make_args(scalar)
    long = [f for f in factors if f.is_Add and width(printer.doprint(f)) > _LINE_WIDTH / 3]
    short = sp.Mul(*(factor for factor in factors if factor not in long))
    if not long and not matrices:
        return [whole]
    groups = [_bracketed(factor, printer) for factor in [short] * (short != 1) + long + matrices]
    pieces = [
        _TIMES * (k > 0 and m == 0) + p for k, g in enumerate(groups) for m, p in enumerate(g)
    ]
    return ["-" * negative + pieces[0], *pieces[1:]]


_TIMES = r"\times "


def _bracketed(expr: Any, printer: Latex) -> list[str]:
    pieces = _pieces(expr, printer)
    if isinstance(expr, LOOSE) and not isinstance(expr, sp.Mul):
        pieces[0] = r"\Bigl(" + pieces[0]
        pieces[-1] += r"\Bigr)"
    return pieces


def _aligned(name: str, expr: Any) -> list[str]:
    """Rows of an align block. A matrix that is too wide is given entry by entry."""
    if isinstance(expr, Explicit | sp.BlockMatrix):
        grid = expr.blocks if isinstance(expr, sp.BlockMatrix) else expr
        widths = [width(latex(entry)) for entry in children(expr)]
        if grid.cols * max(widths, default=0) > _LINE_WIDTH and len(widths) > 1:
            cells = [(i, j) for i in range(grid.rows) for j in range(grid.cols)]
            where = [f"{i + 1}" + f",{j + 1}" * (grid.cols > 1) for i, j in cells]
            names = [rf"\left[{name}\right]_{{{place}}}" for place in where]
            rows: list[str] = []
            seen: dict[Any, str] = {}
            for label, entry in zip(names, children(expr), strict=True):
                repeated = entry in seen and width(latex(entry)) > _LINE_WIDTH / 3
                rows += [f"{label} &= {seen[entry]}"] if repeated else _aligned(label, entry)
                seen.setdefault(entry, label)
            return rows
        expr = children(expr)[0] if len(widths) == 1 else expr
    lines = [""]
    expr = _distinct_indices(expr)
    for piece in _pieces(expr, Latex(expr)):
        if lines[-1] and width(lines[-1] + piece) > _LINE_WIDTH:
            lines.append(piece)
        else:
            lines[-1] += " " + piece.removeprefix(_TIMES)
    return [f"{name} &={lines[0]}", *(rf"&\quad {{}}{line}" for line in lines[1:])]


@dataclass(frozen=True, repr=False, eq=False)
class Formulas:
    """Named formulas under a title. Each expression in `where` is shown as its symbol."""

    title: str
    entries: Mapping[Any, Any]
    where: Mapping[Any, Any] = field(default_factory=dict)
    is_abbreviated: bool = False
    """Whether the formulas already hold the symbols of `where`."""

    def _rows(self) -> tuple[list[tuple[Any, Any]], list[tuple[Any, Any]]]:
        def short(expr: Any, skip: Any = None) -> Any:
            expr = as_expression(expr)
            for symbol, value in () if self.is_abbreviated else self.where.items():
                expr = expr if symbol == skip else _abbreviated(expr, as_expression(value), symbol)
            return expr

        main = [(name, short(expr)) for name, expr in self.entries.items()]
        where = [(symbol, short(value, symbol)) for symbol, value in self.where.items()]
        names = _projector_names([*main, *where])
        main, where = ([(n, replaced(e, names)) for n, e in rows] for rows in (main, where))
        return main, where + [
            (name, mapped(lambda part: replaced(part, names), P)) for P, name in names.items()
        ]

    def __str__(self) -> str:
        main, where = ([f"{_label(n, text)} = {text(e)}" for n, e in rows] for rows in self._rows())
        where = [("where " if k == 0 else "      ") + line for k, line in enumerate(where)]
        return "\n  ".join([self.title, *main, *where])

    __repr__ = __str__

    def latex(self) -> str:
        """An align* block, with long lines broken."""
        main, where = self._rows()
        rows = [row for name, expr in main for row in _aligned(_label(name, latex), expr)]
        for k, (name, expr) in enumerate(where):
            rows += _aligned(r"\text{where } " * (k == 0) + _label(name, latex), expr)
        return "\\begin{align*}\n" + " \\\\\n".join(rows) + "\n\\end{align*}"

    def _repr_latex_(self) -> str:
        return f"$\\textbf{{{escape(self.title)}}}$\n\n{self.latex()}"

    def to_dict(self) -> dict[str, Any]:
        main, where = (
            {_label(n, str): {"text": text(e), "latex": latex(e)} for n, e in rows}
            for rows in self._rows()
        )
        return {"title": self.title, "formulas": main, "where": where}


def _projector_names(rows: list[tuple[Any, Any]]) -> dict[Any, Any]:
    """P⊥ for each I − A(AᴴA)⁻¹Aᴴ that is part of a formula."""
    parts = frozenset().union(*(nodes(expr) for _, expr in rows))
    outside = frozenset().union(*(free(expr) for _, expr in rows))
    found = [
        P
        for P in parts - {expr for _, expr in rows}
        if is_orthogonal_complement(P) and free(P) <= outside
    ]
    taken = {str(symbol) for symbol in outside} | {str(name) for name, _ in rows}
    labels = (f"P{k or ''}_perp" for k in itertools.count(int(len(found) > 1)))
    unused = (label for label in labels if label not in taken)
    return {P: sp.MatrixSymbol(next(unused), *P.shape) for P in sp.ordered(found)}


def _label(name: Any, printer: Any) -> str:
    if not isinstance(name, str):
        return printer(name)
    if printer is not latex:
        return name
    return (
        latex(sp.Symbol(name)) if len(name) == 1 or name in GREEK else rf"\text{{{escape(name)}}}"
    )


def _abbreviated(expr: Any, value: Any, symbol: Any) -> Any:
    """`expr` with `symbol` for `value`, also where `value` is some of a product's factors."""
    if not isinstance(symbol, sp.Basic) or value.is_Atom:
        return expr
    table = {}
    for form in (value, canonical(value)):
        table[form] = symbol
        if form.is_Mul and not is_matrix(form):
            core = max(form.args, key=lambda factor: len(nodes(factor)))
            if not core.is_Atom and not core.is_Pow:
                table[core] = symbol * core / form
    return replaced(expr, table)


def latex_document(sections: Iterable[Formulas]) -> str:
    """A whole LaTeX document, with one section for each group of formulas."""
    head = [
        r"\documentclass{article}",
        r"\usepackage[margin=2cm]{geometry}",
        r"\usepackage{amsmath,amssymb}",
        r"\allowdisplaybreaks",
        r"\begin{document}",
    ]
    body = [f"\\section*{{{escape(section.title)}}}\n{section.latex()}" for section in sections]
    return "\n".join([*head, *body, r"\end{document}", ""])
