"""`verify_manuscript`: a verdict on each displayed equation of a LaTeX file."""

import contextlib
import re
from collections import Counter
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

from postselect.files.output import printable
from postselect.manuscripts import declarations
from postselect.manuscripts.declarations import declare, direction, place
from postselect.manuscripts.equations import Chain, Equation, Statements, equations_in, statements
from postselect.manuscripts.glyphs import Node, Row, Unread, glyphs
from postselect.manuscripts.layout import parsed, split, walk, without_spacing, written
from postselect.manuscripts.links import Outcome, unread
from postselect.manuscripts.macros import Token
from postselect.manuscripts.reader import guarded
from postselect.manuscripts.scope import Scope, label_of
from postselect.manuscripts.source import Source, scan
from postselect.manuscripts.verdicts import Judge
from postselect.numeric.progress import mapped
from postselect.numeric.report import Report, plain
from postselect.symbolic.errors import InputError

_LAWS_AHEAD = 3
"""How many equations after a model the laws of its symbols are sought."""


@dataclass(frozen=True, repr=False, eq=False)
class Finding(Report):
    """The verdict on one equation.

    Attributes:
        id: Its label, or else its line.
        read: The equation as it was read.
        step: In a chain, the link that the verdict is about, counted from 1.
        declare: For an unread equation, declarations of which one may settle it.
    """

    id: str
    line: int
    file: str
    verdict: str
    read: str = ""
    step: int | None = None
    reason: str = ""
    repair: str | None = None
    difference: str = ""
    counterexample: dict[str, object] | None = None
    declare: tuple[str, ...] | None = None
    notes: tuple[str, ...] | None = None

    shown = (
        "id", "line", "file", "verdict", "read", "step", "reason", "repair", "difference",
        "counterexample", "declare", "notes",
    )  # fmt: skip

    def __str__(self) -> str:
        where = f"{self.file} line {self.line}".strip()
        title = f"{self.id} ({where})" if not self.id.endswith(str(self.line)) else where
        point = ", ".join(
            f"{name} = {value}" for name, value in (self.counterexample or {}).items()
        )
        details = {
            "read": self.read, "why": self.reason, "repair": self.repair or self.difference,
            "at": point.replace("'", ""), "add": "  or  ".join(self.declare or ()),
            "with": "; ".join(self.notes or ()),
        }  # fmt: skip
        lines = [f"{title}: {self.verdict}" + f" at step {self.step}" * bool(self.step)]
        lines += [f"    {key:<6}  {text}" for key, text in details.items() if text]
        return "\n".join(map(printable, lines))


def summary(findings: list[Finding]) -> str:
    counts = Counter(finding.verdict for finding in findings)
    total = f"{len(findings)} equation{'s' * (len(findings) != 1)}"
    return f"{total}: " + ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())


def verify_manuscript(
    path: Path, declare: Path | None = None, only: tuple[str, ...] = (), seconds: float = 10.0
) -> list[Finding]:
    """With `only`, the other equations still give their definitions."""
    source = scan(path, declare)
    equations = [equation for display in source.displays for equation in equations_in(display)]
    if not any(equation.rows or equation.problem for equation in equations):
        raise InputError(f"{path.name} has no displayed equation")
    paper = _Paper(source, equations, only, seconds)
    if unknown := sorted(set(only) - {equation.id for equation in equations}):
        raise InputError(f"--only names no equation: {', '.join(unknown)}")
    found = list(mapped(paper.finding, range(len(equations)), None, None, "Checking equations"))
    for tokens in source.trailing:
        if not direction(tokens):
            declarations.declare(paper.scope, tokens)
    return [finding for finding in found if finding and (finding.id in only or not only)]


class _Paper:
    def __init__(
        self, source: Source, equations: list[Equation], only: tuple[str, ...], seconds: float
    ):
        self.source, self.equations, self.only, self.seconds = source, equations, only, seconds
        self.parsed = [_statements(equation) for equation in equations]
        self.scope = _habits(
            [
                side
                for each in self.parsed
                if isinstance(each, Statements)
                for chain in each.chains
                for side in chain.sides
            ]
        )
        self.directions: dict[int, str] = {}
        self.lines: dict[int, list[list[Token]]] = {k: [] for k in range(len(equations))}
        self.last: Row = ()
        start = 0
        for tokens in source.declared:
            start = self._file(tokens, start, is_in_place=False)
        for k, equation in enumerate(equations):
            for tokens in equation.declarations:
                self._file(tokens, k, is_in_place=True)

    def _file(self, tokens: list[Token], start: int, is_in_place: bool) -> int:
        """Put a declaration before the equation `start`, and give the place for the next."""
        if (found := direction(tokens)) is None:
            self.lines[start].append(tokens)
            return start
        if not found.ids and (found.word == "from" or not is_in_place):
            raise InputError(
                f"{place(tokens[0])}: {found.word} needs the label or the line of an equation"
            )
        targets = [k for name in found.ids for k in self._named(name, tokens[0])] or [start]
        if found.word == "from":
            return targets[0]
        for k in targets:
            self.directions[k] = found.word
            while k + 1 < len(self.equations) and self.equations[k + 1].continues and not found.ids:
                self.directions[k := k + 1] = found.word
        return start

    def _named(self, name: str, token: Token) -> list[int]:
        found = [k for k, equation in enumerate(self.equations) if equation.is_called(name)]
        if not found:
            raise InputError(f"{place(token)}: no equation has the label or the line {name}")
        return found

    def finding(self, k: int) -> Finding | None:
        equation = self.equations[k]
        for tokens in self.lines.pop(k, []):
            declare(self.scope, tokens)
        if not equation.rows and not equation.problem:
            return None
        outcome = self._outcome(k)
        found = Finding(
            equation.id, equation.line, equation.file, outcome.verdict, " ".join(outcome.read)
        )
        remedies = tuple(self._from_text(remedy) for remedy in outcome.remedies)
        found = replace(found, step=outcome.step, reason=outcome.reason, declare=remedies or None)
        if outcome.check is not None:
            result = outcome.check
            point = plain(result.to_dict().get("counterexample"))
            found = replace(
                found, repair=result.repair, difference=result.difference, counterexample=point
            )
        return replace(found, notes=tuple(outcome.notes) or None)

    def _judge(self, k: int, found: Statements) -> Judge:
        equation = self.equations[k]
        where = equation.label or f"{equation.file} line {equation.line}".strip()
        seconds = self.seconds if equation.id in self.only or not self.only else 1e-3
        return Judge(self.scope, found, where, seconds, self.directions.get(k) == "define")

    def _outcome(self, k: int) -> Outcome:
        found, before = self.parsed[k], self.last
        self.last = (
            found.chains[-1].sides[-1] if isinstance(found, Statements) and found.chains else ()
        )
        if self.directions.get(k) == "skip":
            return Outcome("skipped")
        if isinstance(found, Unread):
            return unread(found)
        # A display that opens with a relation goes on from the one before.
        if found.chains and not found.chains[0].sides[0] and before:
            found.chains[0] = Chain([before, *found.chains[0].sides[1:]], found.chains[0].relations)
            if not self.equations[k].continues:
                found.doubts.append("it was taken to go on from the display before")
        if self.directions.get(k) == "assume":
            return self._assumed(found)
        is_explained = not self.equations[k].explains
        subjects = {written(chain.sides[0]) for chain in found.chains}
        for later in range(k + 1, len(self.equations)):
            is_explained = is_explained and self.equations[later].explains
            if not is_explained and later > k + _LAWS_AHEAD:
                break
            following = self.parsed[later]
            if (
                isinstance(following, Statements)
                and not self.directions.get(later)
                and not self.lines[later]
            ):
                judge = self._judge(later, following)
                for chain in following.chains:
                    if is_explained:
                        judge.announce(chain)
                    # The law of x after x = Hθ + w is a consequence, and no declaration.
                    if written(chain.sides[0]) not in subjects:
                        judge.announce_law(chain)
                    subjects.add(written(chain.sides[0]))
        return self._judge(k, found).outcome()

    def _assumed(self, found: Statements) -> Outcome:
        try:
            for chain in found.chains:
                signs = [(), *((Node("sign", sign),) for sign in chain.relations)]
                row = tuple(
                    n for sign, side in zip(signs, chain.sides, strict=True) for n in sign + side
                )
                guarded(partial(declarations.assume, self.scope, row))
        except Unread as error:
            return unread(error)
        return Outcome("skipped", notes=["assumed from here on"])

    def _from_text(self, remedy: str) -> str:
        """A suggestion with the sizes that the prose gives, as in $H \\in \\mathbb{C}^{N×M}$."""
        name = re.sub(r"\(.*", "", remedy.partition(": ")[0].removeprefix("%ps "))
        for tokens in self.source.inline:
            with contextlib.suppress(InputError):
                *left, right = split(without_spacing(parsed(glyphs(tokens))), "∈")
                names = [
                    written(row).partition("(")[0] for row in split(left[0] if left else (), ",")
                ]
                if name in names and len(right) == 1 and right[0].text in ("R", "C"):
                    sizes = written(right[0].script("^")).replace("×", " x ")
                    domain = "real" if right[0].text == "R" else "complex"
                    return f"{remedy.partition(': ')[0]}: {domain} {sizes}".strip()
        return remedy


def _statements(equation: Equation) -> Statements | Unread:
    try:
        return statements(equation)
    except Unread as error:
        return error


def _habits(rows: list[Row]) -> Scope:
    """What the whole manuscript shows of its author's conventions."""
    found = [node for row in rows for node in walk(row)]
    marks = {
        label_of(row).lstrip("-") for node in found for mark, row in node.scripts if mark == "^"
    }
    scope = Scope(uses_bold=any("bold" in node.font and node.kind == "letter" for node in found))
    if "H" in marks:
        scope.conventions |= {"^*": "conjugate", r"^\dagger": "pseudoinverse"}
    is_primed = any(n.kind == "fence" and label_of(n.script("^")) == "′" for n in found)
    is_primed = is_primed or any(
        re.search(r"([A-Z]\}?)\^\{′\}(\\\w+\{)?\1", written(row)) for row in rows
    )
    if is_primed and not marks & {"T", "⊤", "H"}:
        scope.conventions["'"] = "transpose of real matrices"
    return scope
