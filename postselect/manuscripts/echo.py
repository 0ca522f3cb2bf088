"""An expression as it was read, on one line, with defined symbols left under their names."""

import contextlib
import re
import unicodedata
from typing import Any

import sympy as sp
from sympy.core.symbol import Str
from sympy.printing.precedence import PRECEDENCE

from postselect.checking.nodes import Pending, Shaped, shaped_like
from postselect.symbolic.matrices.trees import holds, is_matrix, mapped, remembered
from postselect.symbolic.names import GREEK
from postselect.symbolic.printers import Text

_ACCENTS = {
    "hat": "\u0302", "tilde": "\u0303", "bar": "\u0304", "ddot": "\u0308", "dot": "\u0307",
    "check": "\u030c", "breve": "\u0306", "mathring": "\u030a",
}  # fmt: skip
_LETTERS = GREEK | {"ell": "ℓ", "varepsilon": "ε", "perp": "⊥"}


class Named(Pending):
    """Named(value, text, role): a value that is echoed as the text."""


def named(value: sp.Expr, text: str, role: str = "") -> sp.Expr:
    return shaped_like(Named(value, Str(text), Str(role)), value)


def role_of(expr: sp.Basic) -> str | None:
    node = expr.args[0] if isinstance(expr, Shaped) else expr
    return node.args[2].name if isinstance(node, Named) else None


@remembered
def unnamed(expr: sp.Basic) -> Any:
    """`expr` with each name's value in its place."""
    if role_of(expr) is not None:
        return unnamed((expr.args[0] if is_matrix(expr) else expr).args[0])
    if not holds(expr, Named):
        return expr
    found = mapped(unnamed, expr)
    if isinstance(found, sp.log) and isinstance(found.args[0], sp.exp) and not found.has(sp.I):
        return found.args[0].exp
    return found


def _in_font(match: re.Match[str]) -> str:
    """The second symbol to take a letter shows its font."""
    letter, font = _LETTERS.get(match[2], match[2]), "ITALIC" if match[1] == "mathit" else "BOLD"
    with contextlib.suppress(KeyError, TypeError):
        plain = re.sub("LATIN |GREEK |LETTER ", "", unicodedata.name(letter))
        return unicodedata.lookup(f"MATHEMATICAL {font} {plain}")
    return f"{font.lower()}({letter})"


def readable(name: str) -> str:
    """θ̂_1 for thetahat_1."""

    def word(match: re.Match[str]) -> str:
        text, marks = match[0], ""
        while accent := next((a for a in _ACCENTS if text.endswith(a) and text != a), None):
            text, marks = text.removesuffix(accent), _ACCENTS[accent] + marks
        is_letter = len(text) == 1 or text in _LETTERS
        return _LETTERS.get(text, text) + marks if is_letter else match[0]

    name = re.sub(r"\\(mathbf|boldsymbol|mathit)\{\\?(\w+)\}", _in_font, name)
    name = name.replace(",•", "").replace("_•", "")
    name = re.sub(r"([_^])([^_^{(]*[-+,|][^_^]*)", r"\1{\2}", name)
    name = re.sub("[A-Za-z]+", word, name).replace("^′", "′")
    return name


def echo(expr: sp.Basic) -> str:
    return str(_Echo({"order": "none"}).doprint(expr))


class _Echo(Text):
    """Each node is shown as it stands, since the reader has not simplified it."""

    def _print(self, expr: Any, **settings: Any) -> str:
        if isinstance(expr, Shaped):
            return self._print(expr.args[0])
        if isinstance(expr, Pending | sp.Limit):
            return getattr(self, f"_show_{type(expr).__name__}")(*expr.args)
        return super()._print(expr, **settings)

    def _show_Named(self, value: sp.Expr, text: Str, role: Str) -> str:
        return text.name

    def _show_Expected(self, body: sp.Expr, event: sp.Basic) -> str:
        return f"E[{self._print(body)}]"

    def _show_Eigenvalue(self, matrix: sp.Expr, place: sp.Expr) -> str:
        return f"λ_{'max' if place else 'min'}({self._print(matrix)})"

    def _show_Differentiated(self, body: sp.Expr, variable: sp.Expr) -> str:
        return f"∂/∂{self._factor(variable)}[{self._print(body)}]"

    def _show_Approximation(self, body: sp.Expr, order: sp.Expr) -> str:
        return f"{self._print(body)} + {self._print(order)}"

    def _show_Limit(self, body: sp.Expr, variable: sp.Expr, point: sp.Expr, side: sp.Expr) -> str:
        mark = str(side) if len(str(side)) == 1 and point.is_finite else ""
        return f"lim({self._print(body)}; {self._print(variable)} → {self._print(point)}{mark})"

    def _print_Symbol(self, expr: Any) -> str:
        return readable(expr.name)

    _print_Dummy = _print_MatrixSymbol = _print_Symbol

    def _print_AppliedUndef(self, expr: Any) -> str:
        return f"{readable(expr.name)}({', '.join(map(self._print, expr.args))})"

    def _print_Infinity(self, expr: Any) -> str:
        return "∞"

    def _print_NegativeInfinity(self, expr: Any) -> str:
        return "-∞"

    def _print_Product(self, expr: Any) -> str:
        return "Π" + self._print_Sum(expr)[1:]

    def _sized(self, expr: Any) -> str:
        return self._print(expr) if isinstance(expr, sp.Identity) else super()._sized(expr)

    def _print_Identity(self, expr: Any) -> str:
        return f"I_{self.parenthesize(expr.rows, PRECEDENCE['Pow'])}"

    def _print_Transpose(self, expr: Any) -> str:
        return self._factor(expr.arg, True) + "ᵀ"

    def _print_MatAdd(self, expr: Any, order: Any = None) -> str:
        return " + ".join(map(self._term, expr.args)).replace(" + -", " - ")

    def _print_KroneckerProduct(self, expr: Any) -> str:
        return " ⊗ ".join(map(self._factor, expr.args))

    def _print_MatPow(self, expr: Any) -> str:
        return f"{self._factor(expr.base, True)}^{self.parenthesize(expr.exp, PRECEDENCE['Pow'])}"

    def _print_Integral(self, expr: Any) -> str:
        ranges = ("{}={}..{}".format(*map(self._print, limit)) for limit in expr.limits)
        return f"∫({self._print(expr.function)}; {', '.join(ranges)})"
