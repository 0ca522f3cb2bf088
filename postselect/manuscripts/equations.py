"""Cutting a display into equations, and an equation into statements and their qualifiers."""

import itertools
import re
from dataclasses import dataclass, field

from postselect.manuscripts.glyphs import (
    LOOSE_RELATIONS,
    OPERATORS,
    RELATIONS,
    Node,
    Row,
    Unread,
    glyphs,
)
from postselect.manuscripts.layout import (
    SPACING,
    parsed,
    split,
    unpunctuated,
    with_bars,
    without_spacing,
)
from postselect.manuscripts.macros import Token
from postselect.manuscripts.scope import label_of
from postselect.manuscripts.source import Display

_WHERE = re.compile(r"and|(where|with|in which)\b[^.]{0,120}", re.IGNORECASE)
_ANY_RELATION = (*RELATIONS, *LOOSE_RELATIONS)
_JOINING = (*OPERATORS, *_ANY_RELATION)
_ONE_EQUATION = ("equation", "multline", "displaymath", "dmath")
_CONDITIONAL = {"for", "if", "when", "whenever", "all", "as", "∀", "any", "every", "each"}
_NEUTRAL = {"where", "with", "and", "so", "thus", "hence", "then", ""}


@dataclass
class Chain:
    """Sides, with a relation between each and the next."""

    sides: list[Row]
    relations: list[str]

    @property
    def law(self) -> str:
        """The N of x ∼ N(0, C), or its complex form; nothing for any other chain."""
        family = "".join(node.text + label_of(node.script("_")) for node in self.sides[-1][:-1])
        return family * (self.relations == ["∼"] and family in ("N", "CN", "NC", "Nc"))


@dataclass
class Statements:
    chains: list[Chain] = field(default_factory=list)
    conditions: list[Row] = field(default_factory=list)
    doubts: list[str] = field(default_factory=list)
    """What was not understood, and might make a false statement true."""


@dataclass
class Equation:
    line: int
    file: str
    rows: list[list[Node]] = field(default_factory=list)
    """The glyphs of each statement, which may span several lines."""
    declarations: list[list[Token]] = field(default_factory=list)
    label: str = ""
    continues: bool = False
    """Whether it goes on with the chain of the equation before."""
    explains: bool = False
    """Whether "where" leads to it, so that it defines what the equation before has used."""
    begin: int = 0
    """The line of the display, for its first equation."""
    problem: str = ""
    doubts: list[str] = field(default_factory=list)

    @property
    def id(self) -> str:
        return self.label or (f"{self.file}:{self.line}" if self.file else str(self.line))

    def is_called(self, name: str) -> bool:
        """By its label, or by any of its lines, as in 120 and model.tex:35."""
        file, _, line = name.rpartition(":")
        if name == self.label or file != self.file or not line.isdecimal():
            return name == self.label
        last = max((node.line for row in self.rows for node in row), default=self.line)
        return (self.begin or self.line) <= int(line[:9]) <= last


def equations_in(display: Display) -> list[Equation]:
    start = display.start
    first = Equation(
        start.line, start.file, [], list(display.declarations), problem=display.problem
    )
    first.begin = start.line
    first.explains = bool(_WHERE.fullmatch(display.lead))
    tokens, inner = _without_declarations(display.tokens)
    found = glyphs(tokens)
    lines = _lines(found, display.environment == "multline")
    if display.problem or not lines:
        first.label = next((node.text for node in found if node.kind == "label"), "")
        return [first] if display.problem or first.declarations else []
    is_one = display.environment in _ONE_EQUATION
    equations = [first]
    first.line = first.line if is_one else _content(lines[0])[0].line
    for k, line in enumerate(lines):
        last, content = equations[-1], _content(line)
        label = next((node.text for node in line if node.kind == "label"), "")
        is_new = not last.rows or _starts_anew(last.rows[-1], line, last.doubts)
        is_step = not is_new and content[0].is_sign(*_ANY_RELATION) and _has_relation(last.rows[-1])
        is_step = is_step and bool(last.label) and _is_labelled_later(lines[k:])
        if last.rows and (is_step or is_new) and not (is_one and not (label and last.label)):
            last = Equation(content[0].line, start.file, continues=is_step, explains=last.explains)
            equations.append(last)
        if is_new or not last.rows:
            last.rows.append([])
        last.rows[-1] += [*line, Node("sign", "\\\\")]
        last.label = last.label or label
        while inner and inner[0][0].line <= content[0].line:
            last.declarations.append(inner.pop(0))
    equations[-1].declarations += inner
    return equations


def _without_declarations(tokens: list[Token]) -> tuple[list[Token], list[list[Token]]]:
    """The declarations inside a display stand between two tokens that begin with "%"."""
    pieces: list[list[Token]] = [[]]
    for token in tokens:
        if token.text.startswith("%"):
            pieces.append([])
        else:
            pieces[-1].append(token)
    return list(itertools.chain(*pieces[::2])), [piece for piece in pieces[1::2] if piece]


def _content(line: list[Node]) -> list[Node]:
    hidden = ("label", "lbrace", "rbrace")
    return [node for node in line if node.kind not in hidden and not node.is_sign(*SPACING)]


def _outermost(line: list[Node]) -> list[Node]:
    found, depth = [], 0
    for node in line:
        depth -= node.kind in ("close", "rbrace", "end")
        found += [node] * (depth <= 0)
        depth += node.kind in ("open", "lbrace", "begin")
    return found


def _has_relation(line: list[Node]) -> bool:
    return any(node.is_sign(*_ANY_RELATION) for node in _outermost(line))


def _is_labelled_later(lines: list[list[Node]]) -> bool:
    chain = itertools.takewhile(lambda line: _content(line)[0].is_sign(*_JOINING), lines)
    return any(node.kind == "label" for line in chain for node in line)


def _lines(found: list[Node], is_one_line: bool) -> list[list[Node]]:
    """The lines of a display, out of any table that only lines them up."""
    lines: list[list[Node]] = [[]]
    opened: list[bool] = []
    for k, node in enumerate(found):
        content = _content(lines[-1][:20])
        if node.kind == "begin":
            is_braced = [(n.kind, n.text) for n in content] == [("open", "{")]
            is_layout = node.text in ("aligned", "array", "cases") and (not content or is_braced)
            cells = split(found[k + 1 : k + 400], "&")
            is_layout = is_layout and _has_relation([*cells[0], *sum(cells[1:2], ())[:1]])
            opened.append(not is_layout or any(opened))
            if not opened[-1]:
                lines[-1] = [n for n in lines[-1] if n.kind != "open"]
                continue
        elif node.kind == "lbrace":
            opened.append(True)
        elif node.kind in ("end", "rbrace") and opened and not opened.pop():
            continue
        is_break = node.is_sign("\\\\") and not any(opened)
        if is_break and content and not is_one_line:
            lines.append([])
        else:
            lines[-1].append(node)
    if len(lines) > 1 and all(node.is_sign(".", ",") for node in _content(lines[-1])):
        lines[-2:] = [lines[-2] + lines[-1]]
    return [line for line in lines if _content(line)]


def _starts_anew(before: list[Node], line: list[Node], doubts: list[str]) -> bool:
    last, first = _content(before)[-1], _content(line)[0]
    if last.is_sign(*_JOINING) or first.is_sign(*_ANY_RELATION) or not _has_relation(before):
        return False
    if first.is_sign("∀") or (first.kind == "text" and first.text.lower() in _CONDITIONAL):
        return False
    is_on_left = line[0] is first and any(node.is_sign("&") for node in before)
    if last.is_sign(",", ".", ";") and not first.is_sign("+"):
        return not _is_qualifier(tuple(line))
    if not first.is_sign(*OPERATORS):
        if not _has_relation(line) and not is_on_left:
            doubts.append(f"line {first.line} was taken as more factors of the line before")
        return _has_relation(line) or is_on_left
    if first.is_sign("-") and _has_relation(line) and line[0] is not first:
        doubts.append(f"line {first.line} was taken as more terms of the line before")
    return first.is_sign("-") and _has_relation(line) and line[0] is first


def _is_qualifier(row: Row) -> bool:
    """Whether it is like k = 1, …, K."""
    cells = split([n for n in _outermost(list(row)) if not n.is_sign(*SPACING)], "=")
    is_list = len(cells) == 2 and any(node.is_sign("…") for node in cells[1])
    return is_list and any(node.is_sign(",") for node in cells[1][:-1])


def statements(equation: Equation) -> Statements:
    if equation.problem:
        raise Unread(equation.problem)
    found = Statements(doubts=list(equation.doubts))
    for glyph_row in equation.rows:
        is_first, is_condition = True, False
        for words, row in _clauses(with_bars(_parsed(glyph_row, found.doubts))):
            is_remark = not row and words[:1] in (["("], ["by"])
            if not is_remark and not set(words) <= _NEUTRAL | _CONDITIONAL:
                found.doubts.append(f'it depends on the words "{" ".join(words)}"')
            is_condition = is_condition or (not is_first and bool(set(words) & _CONDITIONAL))
            if len(row) == 1 and row[0].kind == "fence" and not is_first:
                found.conditions.append(without_spacing(row[0].parts[0]))
            elif not row:
                continue
            elif is_first or chain(row).law or not (is_condition or _is_condition(row)):
                found.chains.append(chain(row))
            else:
                found.conditions.append(row)
            is_first = is_first and not row
    return found


def _parsed(line: list[Node], doubts: list[str]) -> Row:
    """If brackets do not match, only the sides that hold them are lost."""
    marks = [k for k, node in enumerate(line) if not node.is_sign("&", "quad")]
    for before, dots, end in zip(marks, marks[1:], marks[2:], strict=False):
        is_last = line[dots].is_sign("…") and line[end].is_sign("\\") and line[end + 1 :]
        if is_last and line[before].kind != "sign" and not _is_in_table(line[:dots]):
            doubts.append(f"the dots on line {line[dots].line} were taken to say that it goes on")
            return _parsed(line[:dots] + line[dots + 1 :], doubts)
    try:
        return parsed(line)
    except Unread:
        depths = itertools.accumulate((n.kind == "lbrace") - (n.kind == "rbrace") for n in line)
        cuts = [k for k, depth in enumerate(depths) if not depth and line[k].is_sign(*RELATIONS)]
        if len(cuts) < 2:
            raise
    found: list[Node] = []
    for start, end in itertools.pairwise([-1, *cuts, len(line)]):
        try:
            found += parsed(line[start + 1 : end])
        except Unread:
            found.append(Node("interval"))
        found += line[end : end + 1]
    return tuple(found)


def _is_in_table(line: list[Node]) -> bool:
    return sum((node.kind == "begin") - (node.kind == "end") for node in line) > 0


def _is_condition(row: Row) -> bool:
    """Whether a clause after the first restricts it, as |x| < 1 and k = 1, …, K do."""
    left, *rest = split(row, *_ANY_RELATION)
    is_equality = any(node.is_sign("=", "≜", "=:") for node in row)
    is_short = min(map(len, [left, *rest])) <= 2 and len(row) <= 9
    return _is_qualifier(row) or not rest or (not is_equality and is_short)


def _clauses(row: Row) -> list[tuple[list[str], Row]]:
    """Each clause with the words before it. A comma or a wide space parts two relations."""
    clauses: list[tuple[list[str], list[Node]]] = [([], [])]
    gaps = (",", ";", "quad", "&", "\\\\")
    pieces = [list(g) for _, g in itertools.groupby(row, lambda n: n.is_sign(*gaps) or _is_word(n))]
    for k, piece in enumerate(pieces):
        if not (piece[0].is_sign(*gaps) or _is_word(piece[0])):
            clauses[-1][1].extend(piece)
            continue
        words = [node.text.lower() for node in piece if _is_word(node)]
        before, after = clauses[-1][1], pieces[k + 1] if k + 1 < len(pieces) else []
        ahead = [node for later in pieces[k + 1 : k + 4] for node in later]
        is_comma = any(node.is_sign(",", ";") for node in piece)
        is_wide = is_comma and any(node.is_sign("quad", "&") for node in piece)
        is_joined = bool(before and after) and (
            after[0].is_sign(*_ANY_RELATION)
            or before[-1].is_sign(*_JOINING)
            or (after[0].is_sign(*OPERATORS) and not is_comma)
        )
        # The relation of the next clause may stand behind an alignment mark.
        follows = _has_relation(after) or (
            ahead[len(after) :][:1] != []
            and ahead[len(after)].is_sign("&")
            and ahead[len(after) + 1 :][:1] != []
            and ahead[len(after) + 1].is_sign(*_ANY_RELATION)
        )
        is_aside = len(after) == 1 and after[0].kind == "fence" and _is_aside(after[0])
        is_break = not is_joined and _has_relation(before) and (follows or is_wide or is_aside)
        if is_break and not is_comma and all(node.is_sign("\\\\", "&") for node in piece):
            is_break = not any(node.is_sign("\\\\") for node in piece)
        if words and is_joined and after[0].is_sign(*_ANY_RELATION) and _has_relation(before):
            clauses.insert(-1, (words, []))
        elif words or is_break:
            clauses.append((words, []))
        elif after and before:
            before += [node for node in piece if not (is_joined and node.is_sign(",", ";"))]
    return [(words, unpunctuated(without_spacing(nodes))) for words, nodes in clauses]


def _is_aside(fence: Node) -> bool:
    """Whether it is like (k = 1, 2) or (by linearity), and so no factor."""
    return any(node.kind == "text" or node.is_sign(*_ANY_RELATION) for node in fence.parts[0])


def _is_word(node: Node) -> bool:
    return node.kind == "text" or node.is_sign("∀", "⇒")


def chain(row: Row) -> Chain:
    relations = [node.text for node in row if node.is_sign(*_ANY_RELATION)]
    return Chain([unpunctuated(side) for side in split(row, *_ANY_RELATION)], relations)
