"""The LaTeX and Unicode printers, which set matrix formulas as a paper does."""

import re
from typing import Any

import sympy as sp
from sympy.printing.latex import LatexPrinter
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.str import StrPrinter

from postselect.symbolic.layout import Layout, is_derivative
from postselect.symbolic.matrices.trees import nodes
from postselect.symbolic.names import GREEK, name_in_latex

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_WORD = re.compile(r"\\[A-Za-z]+|[A-Za-z]+")


def _as_base(name: str) -> str:
    """TeX drops the braces around an accented letter, and would then see two scripts on it."""
    return (
        "{}" * bool(re.match(r"\\(wide)?(hat|tilde|bar|d?dot|vec|check|breve)\b.*[_^]", name))
        + name
    )


class Latex(Layout, LatexPrinter):
    forms = {
        "group": r"\left(%s\right)",
        "transpose": r"{%s}^{\top}",
        "adjoint": r"{%s}^{\mathsf{H}}",
        "conjugate": "{%s}^{*}",
        "inverse": "{%s}^{-1}",
        "inverse transpose": r"{%s}^{-\top}",
        "trace": r"\operatorname{tr}\left(%s\right)",
        "determinant": r"\det\left(%s\right)",
        "diagonal": r"\operatorname{diag}\left(%s\right)",
        "hadamard": r" \odot ",
        "kronecker": r" \otimes ",
        "khatri-rao": r" \diamond ",
        "vec": r"\operatorname{vec}\left(%s\right)",
        "unvec": r"\operatorname{unvec}_{%s, %s}\left(%s\right)",
        "commutation": r"\mathbf{K}_{%s, %s}",
        "pseudo-inverse": r"{%s}^{\dagger}",
        "exponential": r"\operatorname{expm}\left(%s\right)",
        "re": r"\operatorname{Re}\left\{%s\right\}",
        "im": r"\operatorname{Im}\left\{%s\right\}",
        "partial": r"\partial %s",
        "fraction": r"\frac{%s}{%s}",
        "long fraction": r"\frac{%s}{%s}",
        "sized": "%s_{%s}",
        "by": r"%s \times %s",
        "entry": "{%s}_{%s}",
        "table": r"\left[%s\right]_{%s}^{%s}",
    }

    def __init__(self, whole: Any) -> None:
        """`whole` is the formula. Where it has its own i or e, the constants are set upright."""
        self._letters = {str(node) for node in nodes(whole) if isinstance(node, sp.Symbol)}
        super().__init__({"imaginary_unit": "ri" if "i" in self._letters else "i"})

    def _print(self, expr: Any, **settings: Any) -> str:
        # The constant e would print itself.
        clashes = expr is sp.E and "e" in self._letters
        return r"\mathrm{e}" if clashes else str(LatexPrinter._print(self, expr, **settings))

    def _factor(self, expr: Any, tight: bool = False) -> str:
        # A table's range takes the place of a superscript.
        source = super()._factor(expr, tight)
        ranged = tight and isinstance(expr, sp.FunctionMatrix) and source.startswith(r"\left[")
        return self._form("group", source) if ranged else source

    def _table(self, body: Any, indices: list[str], sizes: tuple[Any, ...]) -> str:
        starts, ends = (f"{k}=0" for k in indices), (self._print(n - 1) for n in sizes)
        return self._form("table", body, ", ".join(starts), ", ".join(ends))

    def _print_IndexedBase(self, expr: Any) -> str:
        return _as_base(self._print(expr.label))

    def _form(self, name: str, *parts: Any) -> str:
        if self.forms[name].startswith("{%s}") and isinstance(parts[0], str):
            parts = (_as_base(parts[0]), *parts[1:])
        return super()._form(name, *parts)

    def parenthesize_super(self, s: str) -> str:
        return self._form("group", s) if re.search("'.*_", s) else super().parenthesize_super(s)

    def _raised(self, base: str, exponent: Any) -> str:
        return f"{{{_as_base(base)}}}^{{{self._print(exponent)}}}"

    def _print_Symbol(self, expr: Any, style: str = "plain") -> str:
        # A word must not look like a product of its letters.
        name = name_in_latex(expr.name)
        return name if "{" in expr.name else re.sub("^[A-Za-z]{2,}", r"\\mathrm{\g<0>}", name)

    def _print_MatrixSymbol(self, expr: Any) -> str:
        name = name_in_latex(expr.name)
        if re.search(r"\\(mathbf|boldsymbol|bm|vec)\b", name):
            return name
        base, scripts = re.fullmatch(
            r"(\\?[A-Za-z]+(?:\{[^{}]*\})?(?=[_^])|.*)(.*)", name, re.S
        ).groups()  # type: ignore[union-attr]
        return (r"\boldsymbol{%s}%s" if base.startswith("\\") else r"\mathbf{%s}%s") % (
            base,
            scripts,
        )

    def _print_AppliedUndef(self, expr: Any, exp: str | None = None) -> str:
        name = name_in_latex(expr.name)
        name = name if exp is None else f"{{{_as_base(name)}}}^{{{exp}}}"
        return name + self._form("group", ", ".join(map(self._print, expr.args)))

    def _print_Identity(self, expr: Any) -> str:
        return r"\mathbf{I}"

    def _print_ZeroMatrix(self, expr: Any) -> str:
        return r"\mathbf{0}"

    def _print_OneMatrix(self, expr: Any) -> str:
        return (
            r"\mathbf{1}"
            if expr.cols == 1
            else r"\mathbf{1}" * (expr.rows != 1) + r"\mathbf{1}^{\top}"
        )

    def _print_MatrixBase(self, expr: Any) -> str:
        if expr.shape == (1, 1):
            return self._term(expr[0])
        rows = r" \\[3pt] ".join(map(" & ".join, self._blocks(expr)))
        return rf"\left[\begin{{array}}{{{'c' * max(expr.cols, 1)}}}{rows}\end{{array}}\right]"

    def _print_BlockMatrix(self, expr: Any) -> str:
        return self._print_MatrixBase(expr.blocks)

    def parenthesize(
        self, item: Any, level: int, is_neg: bool = False, strict: bool = False
    ) -> str:
        if self._is_quadratic(item) and level >= PRECEDENCE["Pow"]:
            return self._form("group", item)
        return LatexPrinter.parenthesize(self, item, level, is_neg, strict)

    def _needs_mul_brackets(self, expr: Any, first: bool = False, last: bool = False) -> bool:
        return not self._is_quadratic(expr) and super()._needs_mul_brackets(expr, first, last)

    def _print_ExpBase(self, expr: Any, exp: str | None = None) -> str:
        if width(self._print(expr.args[0])) < 16 and "e" not in self._letters:
            return super()._print_ExpBase(expr, exp)
        return self._do_exponent(r"\exp" + self._form("group", expr.args[0]), exp)


class Text(Layout, StrPrinter):
    printmethod = "_sympystr"
    forms = {
        "group": "(%s)",
        "transpose": "%sᵀ",
        "adjoint": "%sᴴ",
        "conjugate": "conj(%s)",
        "inverse": "%s⁻¹",
        "inverse transpose": "%s⁻ᵀ",
        "trace": "tr(%s)",
        "determinant": "det(%s)",
        "diagonal": "diag(%s)",
        "hadamard": " ⊙ ",
        "kronecker": " ⊗ ",
        "khatri-rao": " ⋄ ",
        "vec": "vec(%s)",
        "unvec": "unvec[%s, %s](%s)",
        "commutation": "K[%s, %s]",
        "pseudo-inverse": "%s†",
        "exponential": "expm(%s)",
        "re": "Re{%s}",
        "im": "Im{%s}",
        "partial": "∂%s",
        "fraction": "%s/%s",
        "long fraction": "%s/(%s)",
        "sized": "%s_{%s}",
        "by": "%s×%s",
        "entry": "%s[%s]",
        "table": "[%s for %s]",
    }

    def _print(self, expr: Any, **settings: Any) -> str:
        # These classes would print themselves.
        if isinstance(expr, sp.MatrixBase):
            if expr.shape == (1, 1):
                return self._term(expr[0])
            return "[" + "; ".join(map(", ".join, self._blocks(expr))) + "]"
        return StrPrinter._print(self, expr, **settings)

    def _print_Symbol(self, expr: Any) -> str:
        name = _WORD.sub(
            lambda m: GREEK.get(m[0].lstrip("\\"), m[0]), expr.name.replace("_perp", "⊥")
        )
        return "".join(letter if letter.isprintable() else "?" for letter in name)

    _print_Dummy = _print_MatrixSymbol = _print_Symbol

    def _factor(self, expr: Any, tight: bool = False) -> str:
        return super()._factor(expr, tight or is_derivative(expr))

    def _print_BlockMatrix(self, expr: Any) -> str:
        return self._print(expr.blocks)

    def _print_conjugate(self, expr: Any) -> str:
        return self._form("conjugate", expr.args[0])

    def _print_Abs(self, expr: Any) -> str:
        return f"|{self._print(expr.args[0])}|"

    def _print_Pi(self, expr: Any) -> str:
        return "π"

    def _print_ImaginaryUnit(self, expr: Any) -> str:
        return "ⅈ"

    def _print_Sum(self, expr: Any) -> str:
        ranges = (f"{self._print(k)}={self._print(a)}..{self._print(b)}" for k, a, b in expr.limits)
        return f"Σ({self._print(expr.function)}; {', '.join(ranges)})"

    def parenthesize(self, item: Any, level: int, strict: bool = False) -> str:
        if self._is_quadratic(item) and level:
            return self._form("group", item)
        return StrPrinter.parenthesize(self, item, level, strict)

    def _print_Mul(self, expr: Any) -> str:
        return re.sub(r"(?<!\*)\*(?!\*)", "·", super()._print_Mul(expr))

    def _print_Pow(self, expr: Any, rational: bool = False) -> str:
        base = self.parenthesize(expr.base, PRECEDENCE["Pow"])
        if expr.exp.is_Integer and expr.exp < 0:
            return "1/" + (base if expr.exp == -1 else self._raised(base, -expr.exp))
        return (
            super()._print_Pow(expr) if abs(expr.exp) == sp.S.Half else self._raised(base, expr.exp)
        )

    def _raised(self, base: str, exponent: Any) -> str:
        if exponent.is_Integer:
            return base + str(exponent).translate(_SUPERSCRIPTS)
        return f"{base}^{self.parenthesize(exponent, PRECEDENCE['Pow'])}"

    def _scaled(self, scalar: Any, matrices: str) -> str:
        factors = sp.Mul.make_args(scalar)
        bottom = sp.Mul(*(sp.fraction(f)[1] for f in factors if not isinstance(f, sp.exp)))
        top = scalar * bottom
        if bottom == 1 or scalar.is_Add:
            return super()._scaled(scalar, matrices)
        return f"{super()._scaled(top, matrices)}/{self.parenthesize(bottom, PRECEDENCE['Mul'])}"


def width(source: str) -> int:
    """Roughly how many letters wide this LaTeX is."""
    source = re.sub(
        r"\\(left|right|mathbf|boldsymbol|frac|operatorname|mathsf|mathrm)|[{}^_ ]", "", source
    )
    return len(re.sub(r"\\[A-Za-z]+", "x", source))
