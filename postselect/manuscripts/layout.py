"""The grammar of a formula's layout: scripts, fractions, brackets and tables.

What the layout means depends on the declarations, and is left to the reader.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache
from typing import Any

import lark

from postselect.manuscripts.glyphs import (
    LOOSE_RELATIONS,
    MOST_DEPTH,
    OPERATORS,
    RELATIONS,
    Node,
    Row,
    Unread,
    too_deep,
)

_GRAMMAR = """
row: item*
?item: atom | item SCRIPT braced -> scripted
?atom: LEAF
     | braced                 -> group
     | OPEN row CLOSE         -> fence
     | PAIR braced braced     -> pair
     | ACCENT braced          -> accent
     | UNDERBRACE braced      -> underbrace
     | BEGIN row END          -> table
?braced: _LBRACE row _RBRACE
%declare LEAF SCRIPT OPEN CLOSE PAIR ACCENT UNDERBRACE BEGIN END _LBRACE _RBRACE
"""
_TERMINALS = {"lbrace": "_LBRACE", "rbrace": "_RBRACE"} | {
    kind: kind.upper()
    for kind in ("script", "open", "close", "pair", "accent", "underbrace", "begin", "end")
}
CLOSING = dict(zip("([{⟨⌊⌈|‖", ")]}⟩⌋⌉|‖", strict=True))
SPACING = ("&", "\\\\", "quad", "thin")
_BARS = ("|", "‖", "left|", "left‖", "right|", "right‖")
_BETWEEN = (*OPERATORS, *RELATIONS, *LOOSE_RELATIONS, ",", ";", *SPACING)
_FENCE_OF = {"vmatrix": "|", "Vmatrix": "‖"}


def parsed(found: Sequence[Node]) -> Row:
    depth = 0
    for node in found:
        depth += (node.kind in ("open", "lbrace", "begin")) - (
            node.kind in ("close", "rbrace", "end")
        )
        if depth > MOST_DEPTH:
            raise too_deep(node.line)
    try:
        return _parser().parse(list(_with_cases(found)))  # type: ignore[return-value]
    except lark.UnexpectedToken as error:
        is_script = error.token.type == "SCRIPT"
        raise Unread("a script has no base" if is_script else "its brackets do not match") from None


def _with_cases(found: Sequence[Node]) -> Iterator[Node]:
    """A table with a brace on its left alone is a list of cases."""
    opened: list[int] = []
    braces = set()
    for k, node in enumerate(found):
        if node.kind == "begin":
            opened.append(k)
        elif node.kind == "end" and opened:
            before = opened.pop() - 1
            while before > 0 and found[before].kind == "lbrace":
                before -= 1
            after = next((n for n in found[k + 1 : k + 9] if n.kind != "rbrace"), node)
            if (found[before].kind, found[before].text) == ("open", "{") and after.text != "{":
                braces.add(before)
    is_next = False
    for k, node in enumerate(found):
        if k not in braces:
            yield replace(node, text="cases") if is_next and node.kind == "begin" else node
        is_next = k in braces or (is_next and node.kind != "begin")


class _Lexer(lark.lexer.Lexer):
    def __init__(self, settings: Any):
        pass

    def lex(self, found: list[Node]) -> Iterator[lark.Token]:  # type: ignore[override]
        for node in found:
            token = lark.Token(_TERMINALS.get(node.kind, "LEAF"), node.text)
            token.value = node
            yield token


def _node(item: Any) -> Node:
    return item.value if isinstance(item, lark.Token) else item


@lark.v_args(inline=True)
class _Builder(lark.Transformer[lark.Token, Row]):
    def row(self, *items: Any) -> Row:
        found: list[Node] = []
        for node in map(_node, items):
            if node.kind == "group":
                _ungroup(node, found)
            elif node.kind != "label":
                found.append(node)
        for word, kind in ("over", "frac"), ("choose", "binom"):
            if len(halves := split(found, word)) == 2:
                return (Node(kind, parts=tuple(halves)),)
        return tuple(found)

    def scripted(self, item: Any, mark: lark.Token, script: Row) -> Node:
        node = _node(item)
        return replace(node, scripts=(*node.scripts, (str(mark), script))) if script else node

    def group(self, row: Row) -> Node:
        return Node("group", parts=(row,))

    def underbrace(self, mark: lark.Token, row: Row) -> Node:
        return Node("underbrace", parts=(row,))

    def fence(self, left: lark.Token, row: Row, right: lark.Token) -> Node:
        return replace(
            _node(left), kind="fence" if str(left) == str(right) else "interval", parts=(row,)
        )

    def pair(self, command: lark.Token, first: Row, second: Row) -> Node:
        return replace(_node(command), kind=str(command), text="", parts=(first, second))

    def accent(self, mark: lark.Token, row: Row) -> Node:
        if len(row) == 1 and row[0].kind in ("letter", "word"):
            return replace(row[0], accents=(*row[0].accents, str(mark)))
        return replace(_node(mark), parts=(row,))

    def table(self, begin: lark.Token, row: Row, end: lark.Token) -> Node:
        node = replace(_node(begin), kind="table", parts=(row,))
        if str(begin) in _FENCE_OF:
            return Node("fence", _FENCE_OF[begin], parts=((replace(node, text="matrix"),),))
        return Node("group", parts=(without_spacing(row),)) if begin == "aligned" else node


def _ungroup(node: Node, found: list[Node]) -> None:
    """Braces are not brackets. They matter only after an operator, and under a script."""
    (row,) = node.parts
    previous = found[-1] if found else None
    if previous and previous.kind == "word" and len(row) > 1 and not _is_one_factor(row):
        found.append(replace(node, kind="fence", text="("))
    elif node.scripts and len(row) > 1 and not _is_one_factor(row):
        found.append(node)
    elif node.scripts and (row or found):
        found += row
        found[-1] = replace(found[-1], scripts=found[-1].scripts + node.scripts)
    else:
        found += [node] if node.scripts else row


def _is_one_factor(row: Row) -> bool:
    if row[0].is_sign(*_BARS):
        return len(with_bars(row)) == 1
    return len(row) == 2 and row[0].kind in ("letter", "word") and row[1].kind == "fence"


@cache
def _parser() -> lark.Lark:
    return lark.Lark(_GRAMMAR, start="row", parser="lalr", lexer=_Lexer, transformer=_Builder())


def split(row: Sequence[Node], *signs: str) -> list[Row]:
    pieces: list[list[Node]] = [[]]
    for node in row:
        if node.is_sign(*signs):
            pieces.append([])
        else:
            pieces[-1].append(node)
    return list(map(tuple, pieces))


def without_spacing(row: Sequence[Node]) -> Row:
    """A sign that is repeated after a line break counts once."""
    found: list[Node] = []
    is_broken = False
    for node in row:
        if node.is_sign(*SPACING) and not node.scripts:
            is_broken = is_broken or node.text == "\\\\"
            continue
        is_repeat = is_broken and found and node.is_sign(*_BETWEEN) and found[-1].is_sign(node.text)
        if is_repeat and node.text == "-":
            raise Unread("a minus sign stands both before and after a line break")
        found += [] if is_repeat else [node]
        is_broken = False
    return tuple(found)


def unpunctuated(row: Row) -> Row:
    while row and row[-1].is_sign(".", ",", ";", ":", r"\square", r"\blacksquare", r"\qed"):
        row = row[:-1]
    return row


def with_bars(row: Row) -> Row:
    """Pairs of bars as fences. A bar that has no partner, as in p(x | θ), stays a sign."""
    if not any(node.is_sign(*_BARS) for node in row):
        return row
    readings = [_paired(_doubled(row)), _paired(row)]
    return min(readings, key=lambda nodes: sum(n.is_sign(*_BARS) for n in _shallow(nodes)))


def _shallow(row: Row) -> Iterator[Node]:
    for node in row:
        yield node
        if node.kind == "fence" and node.text in "|‖":
            yield from _shallow(node.parts[0])


def _doubled(row: Row) -> Row:
    found: list[Node] = []
    for node in row:
        last = found[-1] if found else node.bare()
        if (
            found
            and node.is_sign("|", "left|", "right|")
            and last.is_sign(node.text)
            and not last.scripts
        ):
            found[-1] = replace(node, text=node.text.replace("|", "‖"))
            continue
        found.append(node)
    return tuple(found)


def _paired(row: Row) -> Row:
    found: list[Node] = []
    opened: list[int] = []
    for node in row:
        if node.is_sign(*RELATIONS):
            opened = []
        if not node.is_sign(*_BARS):
            found.append(node)
            continue
        partner = found[opened[-1]].text if opened and opened[-1] < len(found) - 1 else ""
        is_after_operand = bool(found) and not found[-1].is_sign(*_BETWEEN)
        if (
            partner == node.text.replace("right", "left")
            and "left" not in node.text
            and (is_after_operand or "right" in node.text)
        ):
            start = opened.pop()
            inside = tuple(found[start + 1 :])
            found[start:] = [replace(node, kind="fence", text=node.text[-1], parts=(inside,))]
            continue
        if not node.scripts and "right" not in node.text:
            opened.append(len(found))
        if len(opened) > MOST_DEPTH:
            raise too_deep(node.line)
        found.append(node)
    return tuple(found)


def walk(row: Row) -> Iterator[Node]:
    """Every node, those in scripts included."""
    for node in row:
        yield node
        for part in (*node.parts, *(script for _, script in node.scripts)):
            yield from walk(part)


def written(row: Sequence[Node], fonts: bool = True) -> str:
    """LaTeX for these nodes, in one spelling."""
    text = ""
    for node in row:
        parts = [written(part, fonts) for part in node.parts]
        if node.kind in ("letter", "word", "number"):
            piece = (
                _styled(node) if fonts else _styled(replace(node, font=frozenset(), kind="letter"))
            )
        elif node.kind == "fence":
            piece = node.text + parts[0] + CLOSING[node.text]
        elif node.parts:
            piece = f"\\{node.text or node.kind}" + "".join(f"{{{part}}}" for part in parts)
        else:
            piece = node.text.removeprefix("left").removeprefix("right")
        piece += "".join(f"{mark}{{{written(script, fonts)}}}" for mark, script in node.scripts)
        is_after_command = text.rpartition("\\")[2].isalpha() and "\\" in text
        text += " " * (is_after_command and piece[:1].isalpha()) + piece
    return text


def _styled(node: Node) -> str:
    text = rf"\mathrm{{{node.text}}}" if node.kind == "word" else node.text
    for style in sorted(node.font - {"rm", "bold"}):
        text = rf"\math{style}{{{text}}}"
    if "bold" in node.font:
        text = rf"\{'boldsymbol' if text.startswith(chr(92)) else 'mathbf'}{{{text}}}"
    for accent in node.accents:
        text = rf"\{accent}{{{text}}}"
    return text


def substituted(row: Row, stem: str, new: Node) -> Row:
    """`row` with `new` for each letter that is written as `stem`."""

    def one(node: Node) -> Node:
        is_it = node.kind == "letter" and written([node.bare()]) == stem
        parts = tuple(substituted(part, stem, new) for part in node.parts)
        scripts = tuple((mark, substituted(script, stem, new)) for mark, script in node.scripts)
        return replace(new if is_it else node, parts=parts, scripts=scripts)

    return tuple(map(one, row))
