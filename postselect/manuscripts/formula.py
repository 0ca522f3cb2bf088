"""`read_latex`: one formula as a SymPy expression."""

import re

import sympy as sp

from postselect.manuscripts import declarations
from postselect.manuscripts.conditions import relation
from postselect.manuscripts.echo import unnamed
from postselect.manuscripts.equations import equations_in, statements
from postselect.manuscripts.glyphs import Unread
from postselect.manuscripts.layout import walk
from postselect.manuscripts.macros import Macros, Token, tokenized
from postselect.manuscripts.reader import Reader, guarded, reading
from postselect.manuscripts.scope import Scope
from postselect.manuscripts.shapes import Unknown
from postselect.manuscripts.source import DISPLAY, MOST_BYTES, Display, declarations_in
from postselect.symbolic.errors import InputError, LimitError

_AS_PRINTED = {
    "^*": "conjugate",
    r"^\dagger": "pseudoinverse",
    r"\bar": "conjugate",
    "f(x)^2": "outer",
}
"""The conventions of `latex`."""
_PRINTED = re.compile(
    r"\{\\(mathbf|boldsymbol)\{[^ ]*\}\}_\{|\\right\)\}_\{"
    r"|\\right\]_\{\w+=0|\\mathbf\{K\}_\{[\w ]+, "
)
"""An entry as `latex` prints it, with braces around the array. It counts from 0."""


def read_latex(text: str, declare: str = "") -> sp.Basic:
    r"""The SymPy expression or relation that a LaTeX formula stands for.

    Args:
        text: One formula, with or without its dollars or its environment.
        declare: Declarations and macros, one on each line, as in "\mathbf{H}: real N x M".

    Raises:
        InputError: If anything is unknown or ambiguous. The message says what to declare.
    """
    for name, value in ("text", text), ("declare", declare):
        if not isinstance(value, str):
            raise InputError(f"{name} must be a string of LaTeX, not {type(value).__name__}")
        if len(value) > MOST_BYTES:
            raise LimitError(f"{name} is longer than {MOST_BYTES:,} characters")
    macros, scope = Macros(), Scope(conventions=dict(_AS_PRINTED), shares_names=True)
    scope.is_printed = bool(_PRINTED.search(text))
    scope.origin = 0 if scope.is_printed else None
    lines = declarations_in(declare, macros, "declare")
    tokens = macros.expanded(tokenized(text))
    lines += [
        macros.expanded(tokenized(t.text[1:], line=t.line)) for t in tokens if t.text[0] == "%"
    ]
    for line in filter(None, lines):
        declarations.declare(scope, line)
    tokens = [token for token in tokens if not _is_wrapper(token.text)]
    found = [statements(e) for e in equations_in(Display("multline", Token(""), tokens, []))]
    if len(found) != 1 or len(found[0].chains) != 1 or found[0].conditions or found[0].doubts:
        raise InputError("text must hold one formula, and no words or conditions")
    (chain,) = found[0].chains
    scope.uses_bold = any("bold" in node.font for side in chain.sides for node in walk(side))

    def work(reader: Reader) -> sp.Basic:
        values = [reader.side(side) for side in chain.sides]
        links = [
            relation(reader, *link)
            for link in zip(values, chain.relations, values[1:], strict=False)
        ]
        return sp.And(*links) if links[1:] else links[0] if links else unnamed(values[0])

    value, reader = guarded(lambda: reading(scope, chain.sides, work))
    if value.has(Unknown):
        raise Unread("nothing gives the size of an I, a 0 or a 1; write it as a subscript")
    for doubt in reader.doubts[:1]:
        raise doubt
    return value


def _is_wrapper(text: str) -> bool:
    is_environment = bool(DISPLAY.fullmatch(text.replace(r"\end", r"\begin")))
    return is_environment or text in ("$$", r"\[", r"\]") or text.startswith("%")
