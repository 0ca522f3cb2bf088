"""Symbols' names and plain words in LaTeX that compiles, and that holds nothing to run."""

import re
import unicodedata

import sympy as sp
from sympy.printing.latex import LatexPrinter
from sympy.printing.pretty.pretty_symbology import greek_unicode

GREEK = {**greek_unicode, "lambda": "λ", "Lambda": "Λ", "vartheta": "ϑ", "varphi": "φ"}
GREEK |= {"varrho": "ϱ", "varpi": "ϖ", "varsigma": "ς", "ell": "ℓ"}
_LETTERS = {letter: sp.latex(sp.Symbol(name)) for name, letter in GREEK.items()} | {
    "ϕ": r"\phi", "ε": r"\varepsilon", "ϵ": r"\epsilon", "ϰ": r"\varkappa", "µ": r"\mu",
    "ℏ": r"\hbar", "ℵ": r"\aleph", "∆": r"\Delta", "Ω": r"\Omega", "∇": r"\nabla",
    "∂": r"\partial", "∞": r"\infty", "⊥": r"\perp", "†": r"\dagger", "∗": r"\ast",
}  # fmt: skip
_SUBSCRIPTS = dict(
    zip("₀₁₂₃₄₅₆₇₈₉₊₋ₐₑₒₓₕₖₗₘₙₚₛₜᵢⱼᵣᵤᵥ", "0123456789+-aeoxhklmnpstijruv", strict=True)
)
_SUPERSCRIPTS = dict(zip("⁰¹²³⁴⁵⁶⁷⁸⁹⁺⁻⁽⁾ⁱⁿ", "0123456789+-()in", strict=True))
_SUPERSCRIPTS |= {"ᵀ": r"\top", "ᴴ": r"\mathsf{H}", "′": r"\prime"}
_SIGNS = {
    "−": "-", "×": r"\times", "≤": r"\le", "≥": r"\ge", "≠": r"\ne", "→": r"\to", "≈": r"\approx",
    "·": r"\cdot", "‖": r"\|", "|": "|", "<": "<", ">": ">", "\\": r"\backslash", "~": r"\sim",
    "^": r"\hat{\ }", **{k: f"{{}}_{v}" for k, v in _SUBSCRIPTS.items()},
    **{k: f"{{}}^{{{v}}}" for k, v in _SUPERSCRIPTS.items()},
}  # fmt: skip
_ACCENTS = {
    "\u0302": "hat", "\u0303": "tilde", "\u0304": "bar", "\u0305": "bar", "\u0306": "breve",
    "\u0307": "dot", "\u0308": "ddot", "\u030c": "check", "\u20d7": "vec",
}  # fmt: skip
# Of the Latin letters, TeX's default font lacks the first group, and every one lacks the second.
_ONLY_IN_T1, _IN_NO_FONT = "«»ÐÞðþĄąĐđĘęĮįŊŋŲų", "ĦħĸĿŀŉŦŧ"
# Commands that read, write or define. A name that holds one is not mathematics.
_ACTIVE = re.compile(
    r"\\(?:[A-Za-z]*(?:input|include|write|file|def|command|csname|code|lua|pdf|package|verb|tokens"
    r"|shell|environment|syntax)|(?:use|make|open|close|read|new|if|every|document)"
    r"|(?:let|futurelet|begin|end|special|loop|expandafter|par|font|lowercase|uppercase)(?![a-z]))",
    re.IGNORECASE,
)


def escape(words: str) -> str:
    """Plain text for LaTeX's text mode. A letter that TeX has no font for shows as its number."""

    def one(letter: str) -> str:
        if letter in _LETTERS or letter in _SIGNS:
            return f"${_LETTERS.get(letter) or _SIGNS[letter]}$"
        if letter in "#$%&_{}":
            return "\\" + letter
        if letter in _ONLY_IN_T1:
            return rf"{{\fontencoding{{T1}}\selectfont {letter}}}"
        if letter.isspace():
            return " "
        known = letter.isprintable() and letter < "ſ" and letter not in _IN_NO_FONT
        return letter if known or letter in "–—‘’“”…€" else f"[U+{ord(letter):04X}]"

    source = "".join(map(one, unicodedata.normalize("NFC", words)))
    return re.sub(r"(?<!\\)\$\$", " ", source)


def name_in_latex(name: str) -> str:
    """A name that is a word or TeX as SymPy sets it, likewise one in Unicode, and else as text."""
    spelled = _in_tex(name)
    if not _is_mathematics(spelled):
        return rf"\text{{{escape(name)}}}"
    source = LatexPrinter()._deal_with_super_sub(spelled)
    return re.sub(r"(?<![\\a-z])perp\b", r"\\perp", source)


def _in_tex(name: str) -> str:
    name = re.sub(f"(.)([{''.join(_ACCENTS)}])", lambda m: rf"\{_ACCENTS[m[2]]}{{{m[1]}}}", name)
    name = re.sub("(?<=[^_^{])⊥", "_perp", name)
    for mark, table in [("_", _SUBSCRIPTS), ("^", _SUPERSCRIPTS)]:
        for run in sorted(re.findall(f"[{''.join(table)}]+", name), key=len, reverse=True):
            script = "".join(table[letter] + " " * (len(table[letter]) > 1) for letter in run)
            name = name.replace(run, f"{mark}{{{script.strip()}}}")
    ends = f"([{''.join(_LETTERS)}])(?=([A-Za-z]?))"
    return re.sub(ends, lambda m: _LETTERS[m[1]] + " " * bool(m[2]), name)


def _is_mathematics(name: str) -> bool:
    if "^^" in name or _ACTIVE.search(name):
        return False
    if re.fullmatch(r"[A-Za-z][A-Za-z0-9]*([_^]{1,2}[A-Za-z0-9]+)*", name):
        return True
    if len(re.findall(r"\\left\b", name)) != len(re.findall(r"\\right\b", name)):
        return False
    if not re.search(r"[\\{^']", name) or not re.fullmatch(r"[ -~]+", name):
        return False
    flat = re.sub(r"\\([A-Za-z]+ *|[{}|,;! ])", "x", name)
    groups = []
    while found := re.findall(r"\{([^{}]*)\}", flat):
        groups += found
        flat = re.sub(r"\{[^{}]*\}", "x", flat)
    # TeX refuses these characters, a script with nothing in it, and two scripts of one kind.
    faults = r"[\\{}#$%&@]|[_^] *([_^]|$)|_.(\^.|'+)?_|\^.(_.)?['^]"
    return not any(re.search(faults, part) for part in [*groups, flat])
