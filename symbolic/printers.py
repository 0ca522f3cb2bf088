"""The LaTeX and Unicode printers, which set matrix formulas as a paper does."""

import re
from typing import Any

import sympy as sp
from sympy.printing.latex import LatexPrinter
from sympy.printing.precedence import PRECEDENCE
from sympy.printing.pretty.pretty_symbology import greek_unicode
from sympy.printing.str import StrPrinter

from postselect.symbolic.matrices.algebra import joined
from postselect.symbolic.matrices.indices import is_delta
from postselect.symbolic.matrices.normal import canonical, conjugate
from postselect.symbolic.matrices.trees import Explicit, free, is_matrix, nodes, raw

_SUPERSCRIPTS = str.maketrans("-0123456789", "⁻⁰¹²³⁴⁵⁶⁷⁸⁹")
_SUBSCRIPTS = str.maketrans("₀₁₂₃₄₅₆₇₈₉", "0123456789")
GREEK = {**greek_unicode, "lambda": "λ", "Lambda": "Λ", "vartheta": "ϑ", "varphi": "φ"}
_MATH = {letter: name for name, letter in GREEK.items() if name.lower() != "lamda"}
_MATH = {letter: sp.latex(sp.Symbol(name)) for letter, name in _MATH.items()} | {
    "⊥": r"\perp", "∇": r"\nabla", "²": "{}^2", "ᵀ": r"{}^\top", "−": "-", "×": r"\times",
    "≤": r"\le", "≥": r"\ge", "∞": r"\infty", "→": r"\to", "≈": r"\approx", "∂": r"\partial",
    "χ": r"\chi", "·": r"\cdot", "‖": r"\|", "|": "|", "<": "<", ">": ">", "\\": r"\backslash",
    "~": r"\sim", "^": r"\hat{\ }", **{chr(0x2080 + k): f"{{}}_{k}" for k in range(10)},
}  # fmt: skip
# A name may be typed in LaTeX, as \hat{\theta}, so long as it uses only these commands.
_COMMANDS = {*GREEK, "hat", "bar", "tilde", "perp", "mathbf", "boldsymbol", "mathrm", "ell"}
_COMMANDS |= {"varepsilon", "star", "prime", "mathcal", "widehat", "overline"}


def escape(words: str) -> str:
    """Plain text for LaTeX's text mode, with nothing in it left to run."""

    def one(letter: str) -> str:
        if letter in _MATH:
            return f"${_MATH[letter]}$"
        if letter in "#$%&_{}":
            return "\\" + letter
        return " " if letter.isspace() else letter if " " < letter < "ſ" else "?"

    return "".join(map(one, words))


def _is_safe(name: str) -> bool:
    """Whether SymPy may set this name as mathematics."""
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([_^]{1,2}[A-Za-z0-9]+)*", name) and "^^" not in name:
        return True
    flat = name
    while (inner := re.sub(r"\{[^{}]*\}", "x", flat)) != flat:
        flat = inner
    shaped = re.fullmatch(r"[A-Za-z0-9\\]+(_\\?[A-Za-z0-9]+)?(\^\\?[A-Za-z0-9]+)?'*", flat)
    commands = set(re.findall(r"\\([A-Za-z]*)", name))
    letters = re.fullmatch(r"[\w\\{}^,+\-() ']+", name, re.ASCII) and "^^" not in name
    return bool(shaped and letters) and commands <= _COMMANDS


def signed_parts(expr: Any) -> tuple[bool, Any, list[Any]]:
    """Whether a term is negative, its scalar without the sign, and its matrices."""
    args = expr.args if isinstance(expr, sp.MatMul) else (expr,)
    scalar = sp.Mul(*(arg for arg in args if not is_matrix(arg)))
    parts = sp.Add.make_args(scalar)
    negative = all(part.could_extract_minus_sign() for part in parts)
    return negative, -scalar if negative else scalar, [arg for arg in args if is_matrix(arg)]


def signed_terms(expr: Any) -> list[tuple[bool, Any]]:
    """The terms of a sum as (negative, size), with a positive one first if there is one."""
    parts = expr.args if is_matrix(expr) else expr.as_ordered_terms()
    found = []
    for part in parts if isinstance(expr, sp.Add) else [expr]:
        negative, scalar, matrices = signed_parts(part)
        factors = ([] if scalar == 1 and matrices else [scalar]) + matrices
        found.append((negative, joined(tuple(factors))))
    first = next((k for k, (negative, _) in enumerate(found) if not negative), 0)
    if isinstance(expr, sp.MatAdd) and expr.shape[1] != 1:
        return found
    return [found[first], *found[:first], *found[first + 1 :]]


def _adjoint_of(expr: Any) -> Any:
    """M, if `expr` is the transposed sum of conjugates that the normal form makes of Mᴴ."""

    def marks(matrix: Any) -> int:
        return sum(isinstance(node, sp.Adjoint) for node in nodes(matrix))

    if isinstance(expr.arg, sp.MatAdd) and marks(expr.arg):
        plain = conjugate(canonical(expr.arg))
        return plain if marks(plain) < marks(expr.arg) else None
    return None


class _Layout:
    """What both printers share. They differ in the templates and in how scalars are set."""

    forms: dict[str, str]
    _print: Any

    def _form(self, name: str, *parts: Any) -> str:
        return self.forms[name] % tuple(p if isinstance(p, str) else self._print(p) for p in parts)

    def _factor(self, expr: Any, tight: bool = False) -> str:
        loose = (sp.Add, sp.Mul, sp.HadamardProduct) + (sp.Transpose, sp.Adjoint, sp.MatPow) * tight
        if isinstance(expr, sp.MatAdd) and expr.rows == 1 and expr.cols != 1 and not tight:
            # SymPy multiplies out the transpose of x − Hθ.
            return self._print(raw(sp.Transpose, expr.T))
        loosely = isinstance(expr, loose) or isinstance(expr, Explicit) and expr.shape == (1, 1)
        return self._form("group", expr) if loosely else self._print(expr)

    def _print_Add(self, expr: Any, order: Any = None) -> str:
        terms = signed_terms(expr)
        text = "".join(f" {'-' if minus else '+'} {self._term(size)}" for minus, size in terms)
        return ("-" if terms[0][0] else "") + text[3:]

    _print_MatAdd = _print_Add

    def _cell(self, expr: Any) -> str:
        return self._print(expr[0] if isinstance(expr, Explicit) and len(expr) == 1 else expr)

    def _term(self, expr: Any) -> str:
        return self._form("group", expr) if isinstance(expr, sp.Add) else self._print(expr)

    def _print_MatMul(self, expr: Any) -> str:
        negative, scalar, matrices = signed_parts(expr)
        factors = [self._factor(matrix) for matrix in matrices]
        return ("-" if negative else "") + self._scaled(scalar, " ".join(factors))

    def _scaled(self, scalar: Any, matrices: str) -> str:
        if scalar == 1:
            return matrices
        factors = sp.Mul.make_args(scalar)
        ends_open = isinstance(factors[-1], sp.Sum | sp.Product) or self._is_quadratic(scalar)
        loose = scalar.is_Add or ends_open
        return f"{self._form('group', scalar) if loose else self._print(scalar)} {matrices}"

    def _print_Transpose(self, expr: Any) -> str:
        if (plain := _adjoint_of(expr)) is not None:
            return self._form("adjoint", self._factor(plain, True))
        return self._form("transpose", self._factor(expr.arg, True))

    def _print_Adjoint(self, expr: Any) -> str:
        if isinstance(expr.arg, sp.Transpose):
            return self._form("conjugate", self._factor(expr.arg.arg, True))
        return self._form("adjoint", self._factor(expr.arg, True))

    def _print_Inverse(self, expr: Any) -> str:
        if isinstance(expr.arg, sp.Transpose):
            return self._form("inverse transpose", self._factor(expr.arg.arg, True))
        return self._form("inverse", self._factor(expr.arg, True))

    def _print_Trace(self, expr: Any) -> str:
        if expr.arg.shape != (1, 1):
            return self._form("trace", expr.arg)
        bare = isinstance(expr.arg, sp.MatMul) and all(map(is_matrix, expr.arg.args))
        return self._print(expr.arg) if bare else self._factor(expr.arg)

    def _print_Determinant(self, expr: Any) -> str:
        return self._form("determinant", expr.arg)

    def _print_DiagMatrix(self, expr: Any) -> str:
        return self._form("diagonal", expr.args[0])

    def _print_HadamardProduct(self, expr: Any) -> str:
        return self.forms["hadamard"].join(map(self._factor, expr.args))

    def _print_MatrixElement(self, expr: Any) -> str:
        matrix, i, j = expr.args
        if matrix.shape == (1, 1) and not isinstance(matrix, sp.MatrixSymbol):
            return self._form("group", matrix)
        where = ", ".join(map(self._print, (i,) if matrix.shape[1] == 1 else (i, j)))
        if isinstance(matrix, sp.Identity):
            return self._form("entry", self._print(sp.Symbol("delta")), where)
        name = self._print(matrix)
        plain = isinstance(matrix, sp.MatrixSymbol | Explicit)
        return self._form("entry", name if plain else self._form("group", name), where)

    def _print_FunctionMatrix(self, expr: Any) -> str:
        variables, body = expr.lamda.args
        if isinstance(body, sp.Indexed) and set(body.indices) == set(variables):
            straight = tuple(body.indices) == tuple(variables)
            return self._print(body.base) if straight else self._form("transpose", body.base)
        if expr.cols == 1 and is_delta(body) and variables[0] in body.args[1:]:
            place = body.i if body.j == variables[0] else body.j
            if variables[0] not in free(place):
                return self._form("entry", sp.MatrixSymbol("e", expr.rows, 1), place)
        where = ", ".join(map(self._print, variables[: 1 if expr.shape[1] == 1 else 2]))
        return self._form("table", body, where)

    def _is_quadratic(self, expr: Any) -> bool:
        return isinstance(expr, sp.Trace) and expr.arg.shape == (1, 1)


class Latex(_Layout, LatexPrinter):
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
        "entry": "{%s}_{%s}",
        "table": r"\left[%s\right]_{%s}",
    }

    def _name(self, name: str) -> str:
        spelled = (
            re.sub("[α-ωΑ-Ω]", lambda m: _MATH.get(m[0], "?").lstrip("\\"), name[:1]) + name[1:]
        )
        spelled = spelled.translate(_SUBSCRIPTS).replace("⊥", "_perp")
        if not _is_safe(spelled):
            return rf"\text{{{escape(name)}}}"
        return re.sub(r"(?<![\\a-z])perp\b", r"\\perp", self._deal_with_super_sub(spelled))

    def _print_Symbol(self, expr: Any, style: str = "plain") -> str:
        return self._name(expr.name)

    def _print_MatrixSymbol(self, expr: Any) -> str:
        name = self._name(expr.name)
        base, scripts = re.fullmatch(r"(\\?[A-Za-z]+(?=[_^])|.*)(.*)", name, re.S).groups()  # type: ignore[union-attr]
        return (r"\boldsymbol{%s}%s" if base.startswith("\\") else r"\mathbf{%s}%s") % (
            base,
            scripts,
        )

    def _print_AppliedUndef(self, expr: Any, exp: str | None = None) -> str:
        name = self._name(expr.name)
        name = name if exp is None else f"{{{name}}}^{{{exp}}}"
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
        rows = r" \\[3pt] ".join(" & ".join(map(self._cell, row)) for row in expr.tolist())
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
        if width(self._print(expr.args[0])) < 16:
            return super()._print_ExpBase(expr, exp)
        return self._do_exponent(r"\exp" + self._form("group", expr.args[0]), exp)


class Text(_Layout, StrPrinter):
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
        "entry": "%s[%s]",
        "table": "[%s for %s]",
    }

    def _print(self, expr: Any, **settings: Any) -> str:
        # These classes would print themselves.
        if isinstance(expr, sp.MatrixBase):
            if expr.shape == (1, 1):
                return self._term(expr[0])
            return "[" + "; ".join(", ".join(map(self._cell, row)) for row in expr.tolist()) + "]"
        return StrPrinter._print(self, expr, **settings)

    def _print_Symbol(self, expr: Any) -> str:
        name = re.sub("[A-Za-z]+", lambda m: GREEK.get(m[0], m[0]), expr.name.replace("_perp", "⊥"))
        return "".join(letter if letter.isprintable() else "?" for letter in name)

    _print_Dummy = _print_MatrixSymbol = _print_Symbol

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
        if expr.exp.is_Integer:
            power = str(abs(expr.exp)).translate(_SUPERSCRIPTS) if expr.exp != -1 else ""
            return f"{'1/' if expr.exp < 0 else ''}{base}{power}"
        if abs(expr.exp) == sp.S.Half:
            return super()._print_Pow(expr)
        return f"{base}^{self.parenthesize(expr.exp, PRECEDENCE['Pow'])}"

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
        r"\\(left|right|mathbf|boldsymbol|frac|operatorname|mathsf)|[{}^_ ]", "", source
    )
    return len(re.sub(r"\\[A-Za-z]+", "x", source))
