"""The displayed formulas of a manuscript, in order, each with the declarations before it."""

import re
from dataclasses import dataclass, field
from pathlib import Path

from postselect.manuscripts.macros import Macro, Macros, Stream, Token, spelled, tokenized
from postselect.symbolic.errors import InputError, LimitError

MOST_BYTES, MOST_FILES, MOST_DISPLAYS = 2_000_000, 200, 5_000
_MOST_EXPANDED_IN_ALL = 2_000_000
DISPLAY = re.compile(
    r"\\begin\{(equation|align|alignat|flalign|eqnarray|IEEEeqnarray|gather|multline"
    r"|displaymath|dmath)\*?\}"
)
_INPUTS = (r"\input", r"\include", r"\subfile")
_STRUCTURE = re.compile(r"\\begin|\\end|\\\[|\$\$|\\input|\\include$|\\(re)?newcommand|\\def$")
_CONDITIONAL = re.compile(r"\\if(x|num|dim|case|cat|odd|mmode|defined|csname|pdf|CLASS\w+)?")


@dataclass
class Display:
    environment: str
    start: Token
    tokens: list[Token]
    declarations: list[list[Token]]
    lead: str = ""
    """The last words before it, such as "where"."""
    problem: str = ""


@dataclass
class Source:
    displays: list[Display] = field(default_factory=list)
    inline: list[list[Token]] = field(default_factory=list)
    declared: list[list[Token]] = field(default_factory=list)
    """The lines of the file of declarations."""
    trailing: list[list[Token]] = field(default_factory=list)
    """The declarations after the last display."""


def text_of(path: Path) -> str:
    if path.stat().st_size > MOST_BYTES:
        raise LimitError(f"{path.name} is larger than {MOST_BYTES:,} bytes; check it in parts")
    text = path.read_text("utf-8-sig", errors="replace")
    if "\0" in text:
        raise InputError(f"{path.name} is not UTF-8 text; save it as UTF-8")
    return text


def declarations_in(text: str, macros: Macros, file: str = "") -> list[list[Token]]:
    """Each line of `text` that is no comment, with or without its "%ps"."""
    lines = (re.sub(r"^\s*%+\s?ps\s", "", line) for line in text.splitlines())
    found = (macros.expanded(tokenized(line, file, k)) for k, line in enumerate(lines, 1))
    return [tokens for tokens in found if spelled(tokens)]


def scan(path: Path, declare: Path | None = None) -> Source:
    return _Scanner(path, declare).run()


class _Scanner:
    def __init__(self, path: Path, declare: Path | None):
        self.folder, self.declare = path.parent.resolve(), declare
        self.macros, self.stream, self.source = Macros(), Stream(), Source()
        self.waiting: list[Token] = []
        self.prose: list[str] = []
        self.switches = {r"\iftrue": True, r"\iffalse": False}
        self.branches: list[bool] = []
        """For each open conditional, whether its value is known."""
        self.groups: list[dict[str, Macro]] | None = None
        self.packages: set[str] = set()
        self.bytes = self.files = self.expanded = 0
        self._open(path, "")

    def run(self) -> Source:
        while self.stream:
            if len((token := self.stream.stack[-1]).text) == 1 and token.text not in "${}":
                self.prose.append(self.stream.pop().text)
                continue
            token = self.macros.next(self.stream)
            if token.text == r"\end{document}" and not token.file:
                break
            if not self._is_instruction(token):
                self._in_prose(token)
        self.source.trailing = self._declarations()
        return self.source

    def _open(self, path: Path, name: str) -> None:
        text = text_of(path)
        self.bytes, self.files = self.bytes + len(text), self.files + 1
        if self.bytes > MOST_BYTES or self.files > MOST_FILES:
            raise LimitError(
                f"the manuscript takes in more than {MOST_FILES} files or {MOST_BYTES:,} bytes; "
                f"see whether {path.name} takes in itself"
            )
        self.stream.push(list(tokenized(text, name)))

    def _input(self, token: Token, name: str, suffix: str) -> None:
        paths = [(self.folder / (name + end)).resolve() for end in (suffix, "") if len(name) < 200]
        inside = [path for path in paths if path.is_relative_to(self.folder)]
        if found := [path for path in inside if path.is_file()]:
            self._open(found[0], found[0].relative_to(self.folder).as_posix())
        elif suffix == ".tex":
            why = "was not found" if inside else "is outside the manuscript's folder"
            self.source.displays.append(Display("", token, [], [], problem=f"{name} {why}"))

    def _is_instruction(self, token: Token) -> bool:
        """Act on what means the same in prose and in a formula."""
        text, stream = token.text, self.stream
        if text.startswith("%"):
            self.waiting.append(token)
        elif text in _INPUTS:
            stream.peek()
            self._input(token, spelled(stream.until("}" if stream.accept("{") else " ")), ".tex")
        elif text in (r"\usepackage", r"\RequirePackage"):
            stream.optional()
            for name in sorted(set(spelled(stream.argument()).split(",")) - self.packages):
                self.packages.add(name)
                self._input(token, name.strip(), ".sty")
        elif text == r"\newif":
            self.switches[spelled(stream.argument())] = False
        elif (turn := re.fullmatch(r"\\(\w+)(true|false)", text)) and (
            rf"\if{turn[1]}" in self.switches
        ):
            self.switches[rf"\if{turn[1]}"] = turn[2] == "true"
        elif text in self.switches or _CONDITIONAL.fullmatch(text):
            if self.switches.get(text, True) or self._skip_branch() == r"\else":
                self.branches.append(text in self.switches)
            return text in self.switches
        elif text in (r"\else", r"\fi") and self.branches:
            is_known = self.branches[-1]
            if text == r"\fi" or (is_known and self._skip_branch()):
                self.branches.pop()
            return is_known
        else:
            if self.groups and text.endswith(("command", "def", "let")):
                self.macros.table = dict(self.macros.table)
            return self.macros.define(token, stream)
        return True

    def _skip_branch(self) -> str:
        depth = 0
        while (text := self.stream.pop().text) and (depth or text not in (r"\else", r"\fi")):
            depth += bool(text in self.switches or _CONDITIONAL.fullmatch(text)) - (text == r"\fi")
        return text

    def _in_prose(self, token: Token) -> None:
        text = token.text
        if opening := DISPLAY.fullmatch(text):
            self._display(opening[1], token, text.replace("begin", "end", 1))
        elif text in (r"\[", "$$"):
            self._display("equation", token, r"\]" if text == r"\[" else text)
        elif text in ("$", r"\("):
            self._inline("$" if text == "$" else r"\)")
        elif text in self.macros.table:
            if self.macros.reaches(text, _STRUCTURE):
                self._expand(token)
        elif text == r"\begin{document}":
            self.groups = []
        elif self.groups is not None and (text == "{" or text.startswith(r"\begin")):
            self.groups.append(self.macros.table)
        elif self.groups and (text == "}" or text.startswith(r"\end")):
            self.macros.table = self.groups.pop()

    def _expand(self, token: Token) -> bool:
        before = self.macros.produced
        is_macro = self.macros.expand(token, self.stream)
        self.expanded += self.macros.produced - before
        if self.expanded > _MOST_EXPANDED_IN_ALL:
            raise LimitError(f"the macros expand to more than {_MOST_EXPANDED_IN_ALL:,} tokens")
        return is_macro

    def _inline(self, end: str) -> None:
        tokens, depth = [], 0
        while self.stream:
            text = self.stream.stack[-1].text
            # A stray dollar must not swallow a display.
            if text == r"\[" or text[0] == "%" or (text == r"\begin" and self._at_display()):
                return
            token = self.stream.pop()
            if text == "$$":
                self.stream.push([token._replace(text="$")])
            if (depth := depth + (text == "{") - (text == "}")) < 0:
                return
            if depth == 0 and text in (end, "$$"):
                break
            tokens.append(token)
        self.prose.append("$")
        if any(token.text == r"\in" for token in tokens):
            self.source.inline.append(self.macros.expanded(tokens))
            self.expanded += self.macros.produced

    def _at_display(self) -> bool:
        return bool(DISPLAY.match(spelled(self.stream.stack[:-20:-1])))

    def _declarations(self) -> list[list[Token]]:
        """Those that wait. They are expanded late, since they may stand above their macros."""
        if self.declare:
            text, name = text_of(self.declare), self.declare.name
            self.source.declared, self.declare = declarations_in(text, self.macros, name), None
        found = list(map(self._words, self.waiting))
        self.waiting = []
        return [tokens for tokens in found if spelled(tokens)]

    def _display(self, environment: str, start: Token, end: str) -> None:
        if len(self.source.displays) >= MOST_DISPLAYS:
            raise LimitError(f"there are more than {MOST_DISPLAYS:,} displays; check it in parts")
        lead = "".join(self.prose[-200:]).strip(" ,.:~")
        display = Display(environment, start, [], self._declarations(), lead)
        self.prose, self.macros.produced = [], 0
        if environment in ("alignat", "IEEEeqnarray"):
            self.stream.argument()
        while (token := self.macros.next(self.stream)).text != end:
            if token.text in ("", r"\end{document}") or DISPLAY.fullmatch(token.text):
                display.problem = f"it does not end with {end}"
                self.stream.push([token] if token.text else [])
                break
            if token.text.startswith("%"):
                display.tokens += [token, *self._words(token), token._replace(text="%")]
            elif not (self._is_instruction(token) or self._expand(token)):
                display.tokens.append(token)
        self.source.displays.append(display)
        self.macros.produced = 0

    def _words(self, declaration: Token) -> list[Token]:
        return self.macros.expanded(
            tokenized(declaration.text[1:], declaration.file, declaration.line)
        )
